//! Finds new imports that have the same seconds of a GPU as another one. Only one of them counts,
//! which is right for a log that has grown, and wrong for two machines' `gpu.csv`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use whyidle_pipeline::{Data, Filter, Timestamp};
use whyidle_queries::{Request, Session};

use super::store::{Stored, recorded_days};

pub struct Rivalry {
    /// The new one.
    pub stored: Stored,
    pub from: Timestamp,
    /// Whether the two have other utilizations at some time.
    pub differs: bool,
}

/// Those that differ first. None for a bucket, whose writers need no right to read it.
pub fn find(stored: &[Stored], data: &Data, cluster: &str) -> Result<Vec<Rivalry>> {
    let new = stored.iter().filter(|one| one.is_new).map(|one| (one.name.as_str(), one));
    let new: BTreeMap<_, _> = new.collect();
    let shared = shared_days(&new, data);
    let (Some((first, _)), Some((last, _))) = (shared.first(), shared.last()) else {
        return Ok(Vec::new());
    };
    let hosts: BTreeSet<_> = shared.iter().map(|(_, one)| &one.host).collect();
    let filter = Filter {
        since: Some(*first),
        until: Some(last.next_day_start()),
        cluster: Some(cluster.into()),
        host: hosts.first().filter(|_| hosts.len() == 1).map(|host| (*host).clone()),
    };
    let session = Session::open(data, &Request { filter, ..Request::default() })?;
    // A session's query binds no values. These are hashes of our own making.
    let names = Vec::from_iter(new.keys().copied()).join(" ");
    session.query(&format!("SET VARIABLE whyidle_new_imports = '{names}'"))?;

    let mut found = Vec::new();
    for batch in session.query(include_str!("rivals.sql"))?.batches {
        for row in 0..batch.num_rows() {
            let stored = new.get(batch.column(0).as_string::<i32>().value(row));
            found.extend(stored.map(|stored| Rivalry {
                stored: (*stored).clone(),
                from: Timestamp(batch.column(1).as_primitive::<Int64Type>().value(row)),
                differs: batch.column(2).as_boolean().value(row),
            }));
        }
    }
    Ok(found)
}

/// The days, in order, on which a new import is not the only one of its host. Names tell this, so
/// that most imports need not read any evidence.
fn shared_days<'a>(new: &BTreeMap<&str, &'a Stored>, data: &Data) -> Vec<(Timestamp, &'a Stored)> {
    let mut shared = Vec::new();
    for (day, folder) in recorded_days(data) {
        if !new.values().any(|one| (one.from.day_start()..=one.to).contains(&day)) {
            continue;
        }
        for host in entries(&folder).flat_map(|cluster| entries(&cluster)) {
            let files: Vec<_> = entries(&host).collect();
            let names = files.iter().filter_map(|file| file.file_stem()?.to_str());
            let names: Vec<_> = names.filter(|name| name.starts_with("import-")).collect();
            let own = names.iter().find_map(|name| new.get(name)).filter(|_| names.len() > 1);
            shared.extend(own.map(|one| (day, *one)));
        }
    }
    shared
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}
