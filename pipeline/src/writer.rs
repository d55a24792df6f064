//! Writes evidence to DATA, by way of the spool.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use object_store::local::LocalFileSystem;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::runtime::Runtime;

use crate::layout::{SPOOL, VERSION};
use crate::spool::{self, Segment};
use crate::{Data, Error, Evidence, encode, folders};

const SEGMENT_AGE: Duration = Duration::from_secs(300);
/// A segment is converted in memory.
const SEGMENT_BYTES: u64 = 16 << 20;
const SPOOL_BYTES: u64 = 512 << 20;

/// One of any number of writers to one DATA. Its methods block, so give it a thread.
pub struct Writer {
    name: String,
    folder: PathBuf,
    spool: PathBuf,
    store: Box<dyn ObjectStore>,
    runtime: Runtime,
    segment: Option<Segment>,
    segments_begun: u32,
    last_upload: Instant,
    /// Bytes of the segments that the last upload had to leave behind.
    backlog_bytes: u64,
}

impl Writer {
    /// Fails at once if DATA cannot be written. No other writer may ever have the same `name`.
    pub fn open(data: &Data, name: &str) -> Result<Self, Error> {
        let folder = data.folder();
        fs::create_dir_all(folder).map_err(Error::writing(folder))?;
        let tables = folder.join(VERSION);
        folders::check_writable(&tables, name).map_err(Error::writing(&tables))?;
        let store = LocalFileSystem::new_with_prefix(folder).map_err(io::Error::other);
        let runtime = tokio::runtime::Builder::new_current_thread().build();
        let mut writer = Self {
            name: name.into(),
            folder: folder.to_owned(),
            spool: folder.join(SPOOL),
            store: Box::new(store.map_err(Error::writing(folder))?.with_fsync(true)),
            runtime: runtime.map_err(Error::writing(folder))?,
            segment: None,
            segments_begun: 0,
            last_upload: Instant::now(),
            backlog_bytes: 0,
        };
        writer.segment()?;
        Ok(writer)
    }

    /// When this returns `Ok`, the evidence survives a crash. Otherwise none of it was kept.
    pub fn append(&mut self, evidence: &Evidence) -> Result<(), Error> {
        if self.backlog_bytes > SPOOL_BYTES {
            return Err(Error::SpoolFull(self.spool.clone()));
        }
        let frame = spool::frame(evidence)?;
        self.segment()?.append(&frame).map_err(Error::writing(&self.spool))
    }

    pub fn upload_is_due(&self) -> bool {
        self.last_upload.elapsed() >= SEGMENT_AGE
            || self.segment.as_ref().is_some_and(|segment| segment.bytes >= SEGMENT_BYTES)
    }

    /// Stores as Parquet every segment that nobody is writing, those of dead writers too.
    pub fn upload(&mut self) -> Result<(), Error> {
        self.segment = None;
        self.last_upload = Instant::now();
        self.backlog_bytes = 0;
        let mut outcome = Ok(());
        for path in spool::segments(&self.spool)? {
            let is_own = path
                .file_name()
                .is_some_and(|name| name.to_string_lossy().starts_with(&format!("{}-", self.name)));
            let lock = if is_own { None } else { spool::adopt(&path) };
            if lock.is_none() && !is_own {
                continue;
            }
            // Another writer's leftovers may be another user's or another version's: not our failure.
            if let Err(error) = self.store_segment(&path)
                && is_own
            {
                self.backlog_bytes += path.metadata().map_or(0, |metadata| metadata.len());
                outcome = Err(error);
            }
        }
        outcome
    }

    /// Uploads the rest, and removes the spool if it is then empty.
    pub fn finish(mut self) -> Result<(), Error> {
        self.upload()?;
        let _ = fs::remove_dir(&self.spool);
        Ok(())
    }

    fn segment(&mut self) -> Result<&mut Segment, Error> {
        // Another writer can have adopted it, if this one was stopped for long.
        let segment = match self.segment.take().filter(|segment| segment.path.exists()) {
            Some(segment) => segment,
            None => {
                self.segments_begun += 1;
                Segment::create(&self.spool, &format!("{}-{:06}", self.name, self.segments_begun))?
            }
        };
        Ok(self.segment.insert(segment))
    }

    fn store_segment(&self, segment: &Path) -> Result<(), Error> {
        let objects = match encode::objects(segment) {
            // Another writer adopted it between our listing and now.
            Err(_) if !segment.exists() => return Ok(()),
            objects => objects?,
        };
        for object in objects {
            // If this fails, so does the upload, with the same cause.
            let _ = folders::create_like_parent(&self.folder.join(object.partition.folder()));
            let put = async {
                let location = object_store::path::Path::parse(&object.key)?;
                self.store.put(&location, object.bytes.into()).await
            };
            let stored = self.runtime.block_on(put);
            stored.map_err(|cause| Error::Upload { key: object.key, cause: Box::new(cause) })?;
        }
        match fs::remove_file(segment) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(Error::writing(segment)),
        }
    }
}
