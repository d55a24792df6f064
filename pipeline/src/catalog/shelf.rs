//! DATA by host-day: what evidence each has, and whether its ledger is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::{fs, io};

use futures_util::stream::{self, StreamExt, TryStreamExt};
use object_store::{ObjectMeta, ObjectStoreExt};

use super::download::key_of;
use super::listing::{Listing, PARALLEL_REQUESTS, folders_in, is_segment};
use super::{Caching, Candidate, Catalog, Filter, Lease, Progress, Tables, folder, inspect};
use crate::bucket::{Client, Purpose, status_of};
use crate::layout::{SPOOL, VERSION, start_of, table_named};
use crate::spool::segment;
use crate::{Data, Error, HostDay, Part, Timestamp};

/// For compaction, and for readers of what it stores. Its methods block, and threads can share it.
pub struct Shelf {
    pub(super) data: Data,
    pub(super) reader: Option<Client>,
    pub(super) writer: OnceLock<Client>,
    pub(super) caching: Caching,
    pub(super) scratch: PathBuf,
    /// Keeps downloaded ledgers in place.
    pub(super) lease: Mutex<Option<Lease>>,
}

/// How much evidence to list beside the stored ledgers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Depth {
    None,
    /// Each upload ends with one of these, so they tell of new evidence in a tenth of the requests.
    /// Of a folder, all is listed.
    Recordings,
    All,
}

/// A listing of DATA.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Stock {
    pub days: BTreeMap<HostDay, Holdings>,
    /// One sentence for each stray file.
    pub skipped: Vec<String>,
    /// Whether every table of evidence was listed.
    pub is_whole: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Holdings {
    /// By key.
    pub evidence: Vec<Entry>,
    ledger: [Option<Entry>; 3],
}

/// A listed object.
#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub size: u64,
    pub(super) source: Source,
}

#[derive(Clone, Debug)]
pub(super) enum Source {
    File(PathBuf),
    /// Converted from a segment that has not been stored yet.
    Spooled(PathBuf),
    Object(ObjectMeta),
}

impl Holdings {
    pub fn part(&self, part: Part) -> Option<&Entry> {
        self.ledger[part as usize].as_ref()
    }

    pub fn has_ledger(&self) -> bool {
        self.ledger.iter().any(Option::is_some)
    }
}

impl Entry {
    pub fn table(&self) -> &str {
        self.key.split('/').nth(1).unwrap_or_default()
    }

    /// The same for all the objects of one upload.
    pub fn name(&self) -> &str {
        self.key.rsplit('/').next().unwrap_or_default().trim_end_matches(".parquet")
    }

    pub fn is_spooled(&self) -> bool {
        matches!(self.source, Source::Spooled(_))
    }
}

impl Shelf {
    /// What it fetches lasts as long as it and `scratch` do.
    pub fn open(data: &Data, caching: &Caching, scratch: &Path) -> Result<Self, Error> {
        Ok(Self {
            reader: data.bucket.as_ref().map(|it| it.connect(Purpose::Read)).transpose()?,
            writer: OnceLock::new(),
            data: data.clone(),
            caching: caching.clone(),
            scratch: scratch.to_owned(),
            lease: Mutex::new(None),
        })
    }

    /// The start of each day on which any host has a stored recording or ledger.
    pub fn dates(&self) -> Result<BTreeSet<Timestamp>, Error> {
        let mut dates = BTreeSet::new();
        if self.reader.is_some() || self.data.folder().is_dir() {
            for table in ["recordings", Part::Facts.table()] {
                let folders =
                    folders_in(&self.data, self.reader.as_ref(), &format!("{VERSION}/{table}"))?;
                dates.extend(folders.iter().filter_map(|folder| start_of(folder)));
            }
        }
        Ok(dates)
    }

    /// Whether any host has a stored ledger on the filter's days, as far as the names of their folders tell.
    pub fn may_have_ledgers(&self, filter: &Filter) -> Result<bool, Error> {
        if self.reader.is_none() && !self.data.folder().is_dir() {
            return Ok(false);
        }
        for part in Part::ALL {
            let table = format!("{VERSION}/{}", part.table());
            let days = folders_in(&self.data, self.reader.as_ref(), &table)?;
            if days.iter().any(|day| filter.enters(day)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn list(
        &self,
        filter: &Filter,
        depth: Depth,
        progress: &dyn Fn(Progress),
    ) -> Result<Stock, Error> {
        let is_whole = depth == Depth::All || (depth != Depth::None && self.reader.is_none());
        let tables: Tables = match depth {
            Depth::None => |table| Part::named(table).is_some(),
            _ if is_whole => |table| Part::named(table).is_some() || super::is_evidence(table),
            _ => |table| Part::named(table).is_some() || table == "recordings",
        };
        let mut strays = Catalog::default();
        let mut found = BTreeMap::new();
        let spooled = self.new_folder()?;
        let mut add = |key: &str, size, source| {
            found.insert(key.to_owned(), Entry { key: key.into(), size, source });
        };
        if let Some(client) = &self.reader {
            let listing = Listing::new(client, filter, tables, progress);
            let objects = client.runtime.block_on(listing.objects())?;
            let (segments, objects): (Vec<_>, _) = objects.into_iter().partition(is_segment);
            if depth != Depth::None && !segments.is_empty() {
                strays.fetch(client, segments, filter, &spooled, &self.caching, progress)?;
            }
            for object in objects {
                let Some(key) = key_of(&client.bucket, &object).map(str::to_owned) else {
                    continue;
                };
                add(&key, object.size, Source::Object(object));
            }
        } else {
            let root = self.data.folder();
            let loose = segment::list(root).unwrap_or_default();
            folder::check_is_ours(root, !loose.is_empty())?;
            if depth != Depth::None {
                for segment in segment::list(&root.join(SPOOL))?.iter().chain(&loose) {
                    strays.add_spooled(segment, filter, &spooled)?;
                }
            }
            let keys = folder::keys(root, filter, tables, &mut false)?;
            // Each stored object has one beside it.
            for key in keys.into_iter().filter(|key| !key.ends_with("/.lock")) {
                let path = root.join(&key);
                // One that has just gone was never there.
                if let Ok(file) = path.metadata() {
                    add(&key, file.len(), Source::File(path));
                }
            }
        }
        for (key, (_, path)) in std::mem::take(&mut strays.files) {
            let size = path.metadata().map_err(Error::reading(&path))?.len();
            let entry = Entry { key: key.clone(), size, source: Source::Spooled(path) };
            // A writer removes the segment once all its objects are stored.
            found.insert(key, entry);
        }
        let mut stock = Stock { is_whole, ..Stock::default() };
        let data = self.data.to_string();
        for (key, entry) in found {
            if let Some((day, part)) = Part::of_key(&key).filter(|(day, _)| filter.keeps_day(day)) {
                stock.days.entry(day).or_default().ledger[part as usize] = Some(entry);
            } else if strays.admit(&data, &key, filter).is_some()
                && let Some((day, table, _)) = HostDay::of_key(&key)
                && tables(table)
            {
                stock.days.entry(day).or_default().evidence.push(entry);
            }
        }
        stock.skipped = strays.skipped;
        Ok(stock)
    }

    /// Exactly this evidence, checked and on this machine. It may hold no recording.
    pub fn catalog<'a>(
        &self,
        entries: impl IntoIterator<Item = &'a Entry>,
        progress: &dyn Fn(Progress),
    ) -> Result<Catalog, Error> {
        let (mut catalog, mut here, mut objects) = (Catalog::default(), Vec::new(), Vec::new());
        for entry in entries {
            match (&entry.source, table_named(entry.table())) {
                (Source::Object(object), _) => objects.push(object.clone()),
                (Source::File(path) | Source::Spooled(path), Some(table)) => {
                    here.push(Candidate { key: entry.key.clone(), table, path: path.clone() });
                }
                _ => {}
            }
        }
        let verdicts = inspect::all(&here);
        let mut all: Vec<_> = here.into_iter().zip(verdicts).collect();
        if let Some(client) = self.reader.as_ref().filter(|_| !objects.is_empty()) {
            let (every, scratch) = (&Filter::default(), &self.scratch);
            all.extend(catalog.fetch(client, objects, every, scratch, &self.caching, progress)?);
        }
        catalog.add_stored(&self.data, all);
        Ok(catalog)
    }

    /// Of evidence, `recordings` goes first: without it, no reader sees the rest.
    pub fn delete(&self, entries: &[&Entry]) -> Result<(), Error> {
        let (first, rest): (Vec<&Entry>, _) =
            entries.iter().partition(|entry| entry.table() == "recordings");
        [first, rest].iter().try_for_each(|entries| match &self.reader {
            Some(client) => self.delete_objects(client, entries),
            None => delete_files(entries),
        })
    }

    fn delete_objects(&self, client: &Client, entries: &[&Entry]) -> Result<(), Error> {
        let delete = async |entry: &&Entry| match &entry.source {
            Source::Object(object) => match client.store.delete(&object.location).await {
                Err(object_store::Error::NotFound { .. }) => Ok(()),
                outcome => outcome,
            },
            _ => Ok(()),
        };
        let all = stream::iter(entries).map(delete).buffer_unordered(PARALLEL_REQUESTS);
        client.runtime.block_on(all.try_collect()).map_err(|error| {
            let is_denied = matches!(status_of(&error), Some(401 | 403))
                || error.to_string().contains("AccessDenied");
            if !is_denied {
                return client.explain(error);
            }
            let problem = "access is denied; --retain needs keys that may delete evidence".into();
            Error::Delete { path: self.data.folder().into(), problem }
        })
    }

    /// An empty folder in `scratch`.
    pub(super) fn new_folder(&self) -> Result<PathBuf, Error> {
        let folder = self.scratch.join(format!("{:016x}", fastrand::u64(..)));
        fs::create_dir(&folder).map_err(Error::writing(&folder))?;
        Ok(folder)
    }
}

fn delete_files(entries: &[&Entry]) -> Result<(), Error> {
    let mut folders = BTreeSet::new();
    for entry in entries {
        let Source::File(path) = &entry.source else { continue };
        match fs::remove_file(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(Error::Delete { path: path.clone(), problem: error.to_string() });
            }
            // The host's, the cluster's and the date's.
            _ => folders.extend(path.ancestors().skip(1).take(3)),
        }
    }
    // Only empty ones go, the deepest first.
    folders.iter().rev().for_each(|folder| drop(fs::remove_dir(folder)));
    Ok(())
}
