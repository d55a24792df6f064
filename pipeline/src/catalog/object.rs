//! A catalog's files with their places in DATA, for a program that copies or counts them.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Caching, Catalog, Filter, Progress};
use crate::layout::Partition;
use crate::{Data, Error, Origin, Table};

/// One file of a [`Catalog`].
#[derive(Debug)]
pub struct Object<'a> {
    partition: Partition,
    /// Its path under DATA.
    pub key: &'a str,
    /// Where it is on this machine.
    pub path: &'a Path,
}

impl Object<'_> {
    pub fn table(&self) -> &'static Table {
        self.partition.table
    }

    pub fn origin(&self) -> &Origin {
        &self.partition.origin
    }

    /// The same for all the objects of one segment.
    pub fn name(&self) -> &str {
        self.key.rsplit('/').next().unwrap_or_default().trim_end_matches(".parquet")
    }

    /// The key of another machine's object in the same table and day.
    pub fn key_as(&self, origin: Origin, name: &str) -> String {
        format!("{}/{name}.parquet", Partition { origin, ..self.partition.clone() }.folder())
    }
}

impl Catalog {
    /// As [`Self::open_with`], but of a bucket it downloads only `tables`, and counts the others.
    pub fn survey(
        data: &Data,
        filter: &Filter,
        tables: &'static [&'static str],
        scratch: &Path,
        caching: &Caching,
        progress: &dyn Fn(Progress),
    ) -> Result<Self, Error> {
        Self { only: Some(tables), ..Self::default() }
            .fill(data, filter, scratch, caching, progress)
    }

    pub fn objects(&self) -> impl Iterator<Item = Object<'_>> {
        self.files.iter().filter_map(|(key, (_, path))| {
            Some(Object { partition: Partition::parse(key.rsplit_once('/')?.0)?, key, path })
        })
    }

    /// How many files each table has, and how many bytes.
    pub fn sizes(&self) -> BTreeMap<&'static str, (u64, u64)> {
        let size = |path: &Path| path.metadata().map_or(0, |file| file.len());
        let here = self.files().map(|(table, path)| (table, size(path)));
        let mut sizes = BTreeMap::<_, (u64, u64)>::new();
        for (table, size) in here.chain(self.counted.iter().copied()) {
            let (files, bytes) = sizes.entry(table.name).or_default();
            (*files, *bytes) = (*files + 1, *bytes + size);
        }
        sizes
    }
}
