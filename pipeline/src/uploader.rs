//! Stores sealed segments in DATA. A segment is removed only once all of its objects are there.

use std::collections::{HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use crate::encode::{self, Object};
use crate::spool::Claim;
use crate::spool::segment::Contents;
use crate::store::Store;
use crate::{Error, Spool};

pub struct Uploader {
    spool: Arc<Spool>,
    store: Store,
    /// How often each has failed. Those go last, so that none holds up the others.
    failures: HashMap<PathBuf, u32>,
    /// Segments that this writer will never store, and has said so.
    set_aside: HashSet<PathBuf>,
}

/// What came of one pass over the spool.
#[derive(Debug, Default)]
pub struct Round {
    /// Segments that were stored.
    pub segments: u64,
    /// Their size as Parquet.
    pub bytes: u64,
    /// Why some are still waiting.
    pub failure: Option<Error>,
    /// Sentences about segments that were damaged or set aside, each given once.
    pub notes: Vec<String>,
}

impl Uploader {
    pub(crate) fn new(spool: Arc<Spool>, store: Store) -> Self {
        Self { spool, store, failures: HashMap::new(), set_aside: HashSet::new() }
    }

    pub fn spool(&self) -> &Arc<Spool> {
        &self.spool
    }

    /// Stores every segment that nobody is writing, those of dead writers too.
    pub fn upload(&mut self) -> Round {
        let mut round = Round::default();
        let mut paths = self.spool.sealed().unwrap_or_else(|error| {
            round.failure = Some(error);
            Vec::new()
        });
        self.failures.retain(|path, _| paths.binary_search(path).is_ok());
        paths.retain(|path| !self.set_aside.contains(path));
        paths.sort_by_key(|path| self.failures.get(path).copied());
        for path in paths {
            let (_lock, is_own) = match self.spool.claim(&path) {
                Claim::Own(lock) => (lock, true),
                Claim::Adopted(lock) => (Some(lock), false),
                Claim::Busy => continue,
                Claim::Stray(data) => {
                    let why = format!(
                        "it was made for {data}; a writer to that DATA uploads it, and readers find it if it is copied into any DATA's _spool/"
                    );
                    self.put_aside(&path, &why, &mut round);
                    continue;
                }
            };
            // A panic in a library must not end this writer's uploads for good, and in silence.
            let stored = catch_unwind(AssertUnwindSafe(|| self.store_segment(&path, &mut round)));
            let Err(error) = stored.unwrap_or_else(|_| Err(Error::Crashed(path.clone()))) else {
                continue;
            };
            *self.failures.entry(path).or_default() += 1;
            if matches!(error, Error::Bucket { .. }) {
                // The others would most likely fail as slowly.
                round.failure = Some(error);
                break;
            }
            // In a shared spool, leftovers may be another user's: not our failure.
            if is_own || !self.spool.is_shared() {
                round.failure = Some(error);
            }
        }
        self.spool.tidy();
        round
    }

    /// Call after the last upload.
    pub fn close(self) {
        self.spool.remove_if_empty();
    }

    fn put_aside(&mut self, path: &Path, why: &str, round: &mut Round) {
        round.notes.push(format!("{} stays in the spool: {why}", path.display()));
        self.set_aside.insert(path.to_owned());
    }

    fn store_segment(&mut self, path: &Path, round: &mut Round) -> Result<(), Error> {
        let (objects, Contents { is_damaged, has_unknown_tables, .. }) = match encode::read(path) {
            Ok(encoded) => encoded,
            // Another writer adopted it between our listing and now.
            Err(_) if !path.exists() => return Ok(()),
            Err(error @ Error::Read { .. }) => return Err(error),
            Err(error) => {
                self.put_aside(path, &error.to_string(), round);
                return Ok(());
            }
        };
        let bytes: usize = objects.iter().map(|object| object.bytes.len()).sum();
        let vouches = |object: &Object| object.partition.table.name == "recordings";
        let (last, first) = objects.into_iter().partition(vouches);
        self.store.put_all(first)?;
        self.store.put_all(last)?;
        round.segments += u64::from(bytes > 0);
        round.bytes += bytes as u64;
        if is_damaged {
            round.notes.push(format!("part of {} was damaged; the rest is stored", path.display()));
        }
        if has_unknown_tables {
            self.put_aside(path, "it has tables that only a later whyidle can store", round);
            return Ok(());
        }
        match fs::remove_file(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(Error::writing(path)),
        }
    }
}
