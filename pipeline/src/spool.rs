//! The spool: append-only segment files that hold evidence until it is stored as Parquet.
//!
//! A segment is [`MAGIC`], a line with its writer's boot id, and then a frame for each append: length and CRC-32 of the payload
//! (little-endian `u32`), then the payload. The payload is, for each batch, its partition's folder
//! and an Arrow IPC stream, each preceded by its length. Reading stops at the first frame that is
//! cut short or fails its checksum, so an append is there whole or not at all.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;

use crate::layout::Partition;
use crate::{Error, Evidence, folders};

const MAGIC: &[u8] = b"whyidle spool v1\n";
const EXTENSION: &str = "spool";
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

/// The segment being written. Its lock tells other writers that its owner is alive.
pub(crate) struct Segment {
    file: File,
    pub path: PathBuf,
    pub bytes: u64,
}

impl Segment {
    pub fn create(spool: &Path, name: &str) -> Result<Self, Error> {
        // Named only once it is locked, or another writer could take it for an orphan.
        let unnamed = spool.join(format!("{name}.new"));
        let create = || {
            let mut file = loop {
                folders::create_like_parent(spool)?;
                match File::create_new(&unnamed) {
                    // Another writer finished just now, and removed the empty spool.
                    Err(error) if error.kind() == io::ErrorKind::NotFound && !spool.exists() => {}
                    file => break file?,
                }
            };
            // Where the file system has no locks, nobody can lock it to adopt it either.
            let _ = file.try_lock();
            let (header, path) = (header(), unnamed.with_extension(EXTENSION));
            file.write_all(&header)?;
            fs::rename(&unnamed, &path)?;
            // Some network and FUSE file systems cannot sync a folder.
            let _ = File::open(spool).and_then(|folder| folder.sync_all());
            Ok(Self { file, path, bytes: header.len() as u64 })
        };
        create().map_err(|cause| {
            let _ = fs::remove_file(&unnamed);
            Error::Write { path: spool.to_owned(), cause }
        })
    }

    /// Appends and syncs. After a failure, the next frame overwrites the broken one.
    pub fn append(&mut self, frame: &[u8]) -> io::Result<()> {
        self.file.write_all_at(frame, self.bytes)?;
        self.file.sync_data()?;
        self.bytes += frame.len() as u64;
        Ok(())
    }
}

fn header() -> Vec<u8> {
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    [MAGIC, boot_id.trim().as_bytes(), b"\n"].concat()
}

/// Locks a segment whose writer is gone. On some network file systems a lock holds only within one
/// machine, so a segment from elsewhere must also have been left alone for a while.
pub(crate) fn adopt(segment: &Path) -> Option<File> {
    let mut file = File::options().read(true).write(true).open(segment).ok()?;
    file.try_lock().ok()?;
    let (ours, age) = (header(), file.metadata().ok()?.modified().ok()?.elapsed());
    let mut found = vec![0; ours.len()];
    let is_from_here = file.read_exact(&mut found).is_ok() && found == ours;
    (is_from_here || age.is_ok_and(|age| age > ABANDONED_AFTER)).then_some(file)
}

pub(crate) fn frame(evidence: &Evidence) -> Result<Vec<u8>, Error> {
    let mut payload = Vec::new();
    for (partition, batch) in &evidence.batches {
        let mut stream = StreamWriter::try_new(Vec::new(), &batch.schema())?;
        stream.write(batch)?;
        for part in [partition.folder().into_bytes(), stream.into_inner()?] {
            payload.extend((part.len() as u32).to_le_bytes());
            payload.extend(part);
        }
    }
    let header = [payload.len() as u32, crc32fast::hash(&payload)].map(u32::to_le_bytes);
    Ok([header.as_flattened(), &payload].concat())
}

/// The segments in a spool, oldest first within each writer.
pub(crate) fn segments(spool: &Path) -> Result<Vec<PathBuf>, Error> {
    let entries = match fs::read_dir(spool) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(Error::reading(spool))?,
    };
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == EXTENSION));
    paths.sort();
    Ok(paths)
}

/// The batches of every whole frame.
pub(crate) fn read(segment: &Path) -> Result<Vec<(Partition, RecordBatch)>, Error> {
    let bytes = fs::read(segment).map_err(Error::reading(segment))?;
    let unknown = || {
        let cause = io::Error::other("it is not a spool segment that this version can read");
        Error::Read { path: segment.to_owned(), cause }
    };
    let mut rest = match bytes.strip_prefix(MAGIC) {
        Some(rest) => rest.splitn(2, |byte| *byte == b'\n').nth(1).unwrap_or_default(),
        None if MAGIC.starts_with(&bytes) => &[],
        None => return Err(unknown()),
    };
    let mut batches = Vec::new();
    while let Some(mut payload) = take_frame(&mut rest) {
        while let Some(folder) = take_part(&mut payload) {
            let partition = str::from_utf8(folder).ok().and_then(Partition::parse);
            let (partition, stream) = partition.zip(take_part(&mut payload)).ok_or_else(unknown)?;
            for batch in StreamReader::try_new(stream, None)? {
                batches.push((partition.clone(), batch?));
            }
        }
    }
    Ok(batches)
}

fn take_frame<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, checksum) = (take_number(rest)?, take_number(rest)?);
    rest.split_off(..length as usize).filter(|payload| crc32fast::hash(payload) == checksum)
}

fn take_part<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_number(rest)?;
    rest.split_off(..length as usize)
}

fn take_number(rest: &mut &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?))
}
