//! The spool: append-only segment files that hold evidence until it is stored as Parquet.

mod locked;
pub(crate) mod segment;
mod settings;

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use self::locked::Locked;
use self::segment::{Batches, Header, Segment};
pub use self::settings::Spooling;
use crate::layout::SPOOL;
use crate::{Data, Error, Evidence};

/// A reader converts a segment in memory.
const SEGMENT_BYTES: u64 = 16 << 20;
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

/// One writer's side of a spool folder. One thread can append while another uploads.
pub struct Spool {
    folder: PathBuf,
    name: String,
    header: Header,
    destination: String,
    max_bytes: u64,
    is_shared: bool,
    head: Mutex<Head>,
    /// Dead writers' segments that this one has taken on.
    adopted: Mutex<HashSet<PathBuf>>,
    /// Made for another DATA. They never leave, so they must not use up the cap.
    strays: Mutex<HashSet<PathBuf>>,
    bytes: AtomicU64,
}

#[derive(Default)]
struct Head {
    segment: Option<Segment>,
    begun: u32,
    /// A recording and its latest `gpus` rows. Every segment gets them, or a spool whose earlier
    /// segments were uploaded could not be read alone.
    gpus: (String, Batches),
}

/// Whether a writer may upload a segment.
pub(crate) enum Claim {
    /// With its lock, where the file system has locks.
    Own(Option<Locked>),
    Adopted(Locked),
    /// Its writer may be alive.
    Busy,
    /// It was made for this other DATA.
    Stray(String),
}

impl Spool {
    /// Fails if the folder cannot be written. A full disk is no failure yet: it can pass.
    pub(crate) fn open(data: &Data, name: &str, spooling: &Spooling) -> Result<Self, Error> {
        let folder = spooling.folder_for(data);
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let destination = (!spooling.is_in(data)).then(|| data.identity());
        let prepared = if destination.is_some() { fs::create_dir_all(&folder) } else { Ok(()) };
        let spool = Self {
            folder,
            name: name.into(),
            header: Header { boot_id: boot_id.trim().into(), destination },
            destination: data.identity(),
            max_bytes: spooling.max_bytes,
            is_shared: spooling.is_shared(data),
            head: Mutex::default(),
            adopted: Mutex::default(),
            strays: Mutex::default(),
            bytes: AtomicU64::new(0),
        };
        match prepared.and_then(|()| spool.segment(&mut lock(&spool.head)).map(drop)) {
            Err(cause)
                if !matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) =>
            {
                return Err(Error::Write { path: spool.folder, cause });
            }
            _ => {}
        }
        // Leftovers count against the cap from the first append on.
        spool.sealed()?.iter().for_each(|path| drop(spool.claim(path)));
        spool.measure();
        Ok(spool)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Whether other users or machines may write to it.
    pub(crate) fn is_shared(&self) -> bool {
        self.is_shared
    }

    /// What counts against the cap, as of the last append or upload.
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    /// When this returns `Ok`, the evidence survives a crash. Otherwise none of it was kept.
    pub fn append(&self, evidence: &Evidence) -> Result<(), Error> {
        if evidence.batches.is_empty() {
            return Ok(());
        }
        let mut head = lock(&self.head);
        // Another writer can have adopted it, if this one was stopped for long.
        head.segment.take_if(|segment| self.is_ripe(segment) || !segment.path.exists());
        let gpus = evidence.batches.iter().filter(|(partition, _)| partition.table.name == "gpus");
        let gpus: Batches = gpus.cloned().collect();
        let is_first = head.segment.as_ref().is_none_or(|segment| segment.frames == 0);
        let carries = is_first && gpus.is_empty() && head.gpus.0 == evidence.recording_id;
        let frame =
            segment::frame(head.gpus.1.iter().filter(|_| carries).chain(&evidence.batches))?;
        if !gpus.is_empty() {
            head.gpus = (evidence.recording_id.clone(), gpus);
        }
        let header = if head.segment.is_none() { self.header.to_bytes().len() } else { 0 };
        let needed = self.measure() + (header + frame.len()) as u64;
        if needed > self.max_bytes {
            return Err(Error::SpoolFull(self.folder.clone()));
        }
        let appended = self.segment(&mut head).and_then(|segment| segment.append(&frame));
        appended.map_err(|cause| Error::Spool { path: self.folder.clone(), cause })?;
        self.bytes.store(needed, Ordering::Relaxed);
        Ok(())
    }

    /// How many appends the open segment holds, and whether it is as large as one should be.
    pub fn progress(&self) -> (u64, bool) {
        let head = lock(&self.head);
        head.segment.as_ref().map_or((0, false), |segment| (segment.frames, self.is_ripe(segment)))
    }

    /// Closes the open segment, so that it can be uploaded.
    pub fn seal(&self) {
        lock(&self.head).segment = None;
    }

    /// A small cap must not be reached while uploads work.
    fn is_ripe(&self, segment: &Segment) -> bool {
        segment.frames > 0 && segment.bytes >= SEGMENT_BYTES.min(self.max_bytes / 4)
    }

    fn segment<'a>(&self, head: &'a mut Head) -> std::io::Result<&'a mut Segment> {
        let segment = match head.segment.take() {
            Some(segment) => segment,
            None => {
                head.begun += 1;
                let name = format!("{}-{:06}", self.name, head.begun);
                Segment::create(&self.folder, &name, &self.header)?
            }
        };
        Ok(head.segment.insert(segment))
    }

    /// Every segment but the one that this writer has open.
    pub(crate) fn sealed(&self) -> Result<Vec<PathBuf>, Error> {
        // Listed first: what is not open afterwards will never be written again.
        let mut paths = segment::list(&self.folder)?;
        let open = lock(&self.head).segment.as_ref().map(|segment| segment.path.clone());
        paths.retain(|path| Some(path) != open.as_ref());
        Ok(paths)
    }

    fn is_own(&self, path: &Path) -> bool {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        stem.rsplit_once('-').is_some_and(|(writer, _)| writer == self.name)
    }

    pub(crate) fn claim(&self, path: &Path) -> Claim {
        let opened = File::options().read(true).write(true).open(path);
        if self.is_own(path) {
            // Once sealed, it is any writer's. Two at once would spoil each other's staged files.
            return Claim::Own(opened.ok().filter(|file| file.lock().is_ok()).map(Locked));
        }
        let Some(file) = opened.ok().filter(|file| file.try_lock().is_ok()).map(Locked) else {
            return Claim::Busy;
        };
        // A segment without a header has nothing that could go astray.
        let header = Header::read(&file).unwrap_or_else(|| self.header.clone());
        // One that names no DATA is for the DATA whose `_spool` holds it, or else is a copy.
        let is_ours = match &header.destination {
            Some(destination) => *destination == self.destination,
            None => self.header.destination.is_none() || !self.folder.ends_with(SPOOL),
        };
        if !is_ours {
            lock(&self.strays).insert(path.to_owned());
            let holder = self.folder.parent().unwrap_or(&self.folder);
            return Claim::Stray(
                header.destination.unwrap_or_else(|| holder.display().to_string()),
            );
        }
        // On some network file systems a lock holds only within one machine.
        if self.is_shared && header.boot_id != self.header.boot_id && !is_abandoned(path) {
            return Claim::Busy;
        }
        lock(&self.adopted).insert(path.to_owned());
        Claim::Adopted(file)
    }

    /// Adds up the files on disk. In a shared spool, other writers' do not count.
    pub(crate) fn measure(&self) -> u64 {
        let paths = segment::files(&self.folder).unwrap_or_default();
        let (adopted, strays) = (lock(&self.adopted).clone(), lock(&self.strays).clone());
        let counts = |path: &&PathBuf| {
            path.extension().is_some_and(|found| found == segment::EXTENSION)
                && !strays.contains(*path)
                && (!self.is_shared || self.is_own(path) || adopted.contains(*path))
        };
        let sizes =
            paths.iter().filter(counts).filter_map(|path| Some(path.metadata().ok()?.len()));
        let bytes = sizes.sum();
        self.bytes.store(bytes, Ordering::Relaxed);
        bytes
    }

    /// Forgets what is gone, and removes what writers that died while making a segment left.
    pub(crate) fn tidy(&self) {
        let paths = segment::files(&self.folder).unwrap_or_default();
        lock(&self.adopted).retain(|path| paths.binary_search(path).is_ok());
        let is_unnamed = |path: &&PathBuf| {
            path.extension().is_some_and(|found| found == segment::UNNAMED)
                && File::open(path).is_ok_and(|file| Header::read(&file).is_some())
        };
        for path in paths.iter().filter(is_unnamed).filter(|path| is_abandoned(path)) {
            let _ = fs::remove_file(path);
        }
        self.measure();
    }

    /// Removes DATA's own spool if it is empty. Any other folder is the user's.
    pub(crate) fn remove_if_empty(&self) {
        if self.header.destination.is_none() {
            let _ = fs::remove_dir(&self.folder);
        }
    }
}

fn is_abandoned(path: &Path) -> bool {
    let age =
        path.metadata().and_then(|found| found.modified()).ok().and_then(|at| at.elapsed().ok());
    age.is_some_and(|age| age > ABANDONED_AFTER)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
