//! A segment: one append-only file of the spool.
//!
//! It is [`MAGIC`], a line with its [`Header`], and then a frame for each append: length and
//! CRC-32 of the payload (little-endian `u32`), then the payload. The payload is, for each batch,
//! its partition's folder and an Arrow IPC stream, each preceded by its length. A frame that is cut
//! short or fails its checksum is passed over, so an append is there whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;

use super::locked::Locked;
use crate::layout::{Partition, VERSION, escape, unescape};
use crate::{Error, folders};

const MAGIC: &[u8] = b"whyidle spool v1\n";
const ANY_VERSION: &[u8] = b"whyidle spool v";
pub(crate) const EXTENSION: &str = "spool";
/// Of a segment that is not locked yet.
pub(crate) const UNNAMED: &str = "new";
const FRAME_HEADER_BYTES: usize = 8;
/// About what a batch takes beside its values.
const SCHEMA_BYTES: usize = 2048;
/// From a frame's start to its first folder.
const FOLDER_OFFSET: usize = 12;

pub(crate) type Batches = Vec<(Partition, RecordBatch)>;

#[derive(Clone, Default)]
pub(crate) struct Header {
    pub boot_id: String,
    /// The DATA that it is for. `None` in DATA's own spool, which moves with DATA.
    pub destination: Option<String>,
}

impl Header {
    pub fn to_bytes(&self) -> Vec<u8> {
        let destination = self.destination.as_ref().map(|data| format!(" {}", escape(data)));
        [MAGIC, self.boot_id.as_bytes(), destination.unwrap_or_default().as_bytes(), b"\n"].concat()
    }

    /// `None` if the file does not begin with a whole one.
    pub fn read(file: &File) -> Option<Self> {
        let mut start = Vec::new();
        file.take(16 << 10).read_to_end(&mut start).ok()?;
        let rest = start.strip_prefix(MAGIC)?;
        let line = str::from_utf8(&rest[..rest.iter().position(|byte| *byte == b'\n')?]).ok()?;
        let mut words = line.split(' ');
        Some(Self { boot_id: words.next()?.into(), destination: words.next().and_then(unescape) })
    }
}

/// The segment being written. Its lock tells other writers that its owner is alive.
pub(crate) struct Segment {
    file: Locked,
    pub path: PathBuf,
    pub bytes: u64,
    pub frames: u64,
}

impl Segment {
    pub fn create(spool: &Path, name: &str, header: &Header) -> io::Result<Self> {
        // Named only once it is locked, or another writer could take it for an orphan.
        let unnamed = spool.join(format!("{name}.{UNNAMED}"));
        let create = || {
            let mut tries = 0..100;
            let mut file = loop {
                folders::create_like_parent(spool)?;
                match File::create_new(&unnamed) {
                    // Another writer finished just now, and removed the empty spool. A third may have
                    // made it again already.
                    Err(error)
                        if error.kind() == io::ErrorKind::NotFound && tries.next().is_some() => {}
                    file => break file?,
                }
            };
            // Where the file system has no locks, nobody can lock it to adopt it either.
            let _ = file.try_lock();
            let (header, path) = (header.to_bytes(), unnamed.with_extension(EXTENSION));
            file.write_all(&header)?;
            fs::rename(&unnamed, &path)?;
            // Some network and FUSE file systems cannot sync a folder.
            for folder in spool.ancestors().take(2) {
                let _ = File::open(folder).and_then(|folder| folder.sync_all());
            }
            Ok(Self { file: Locked(file), path, bytes: header.len() as u64, frames: 0 })
        };
        create().inspect_err(|_| drop(fs::remove_file(&unnamed)))
    }

    /// Appends and syncs. After a failure, nothing of the frame is kept.
    pub fn append(&mut self, frame: &[u8]) -> io::Result<()> {
        let written =
            self.file.write_all_at(frame, self.bytes).and_then(|()| self.file.sync_data());
        written.inspect_err(|_| drop(self.file.set_len(self.bytes)))?;
        self.bytes += frame.len() as u64;
        self.frames += 1;
        Ok(())
    }
}

pub(crate) fn frame<'a>(
    batches: impl Iterator<Item = &'a (Partition, RecordBatch)>,
) -> Result<Vec<u8>, Error> {
    let batches = Vec::from_iter(batches);
    let room = batches.iter().map(|(_, batch)| batch.get_array_memory_size() + SCHEMA_BYTES);
    let mut frame = Vec::with_capacity(room.sum());
    frame.resize(FRAME_HEADER_BYTES, 0);
    for (partition, batch) in batches {
        let folder = partition.folder();
        frame.extend((folder.len() as u32).to_le_bytes().iter().chain(folder.as_bytes()));
        let start = frame.len() + 4;
        frame.resize(start, 0);
        let mut stream = StreamWriter::try_new(&mut frame, batch.schema_ref())?;
        stream.write(batch)?;
        stream.into_inner()?;
        let length = (frame.len() - start) as u32;
        frame[start - 4..start].copy_from_slice(&length.to_le_bytes());
    }
    let (header, payload) = frame.split_at_mut(FRAME_HEADER_BYTES);
    let numbers = [payload.len() as u32, crc32fast::hash(payload)].map(u32::to_le_bytes);
    header.copy_from_slice(numbers.as_flattened());
    Ok(frame)
}

/// The files in a spool, oldest first within each writer.
pub(crate) fn files(spool: &Path) -> Result<Vec<PathBuf>, Error> {
    let entries = match fs::read_dir(spool) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(Error::reading(spool))?,
    };
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    Ok(paths)
}

/// The segments among [`files`], without macOS's `._` copies.
pub(crate) fn list(spool: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut paths = files(spool)?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == EXTENSION));
    paths.retain(|path| !path.file_name().unwrap_or_default().to_string_lossy().starts_with("._"));
    Ok(paths)
}

#[derive(Default)]
pub(crate) struct Contents {
    pub batches: Batches,
    /// A frame before the last is broken, which no crash explains.
    pub is_damaged: bool,
    /// A later release wrote tables that are not among `batches`.
    pub has_unknown_tables: bool,
}

/// The batches of every whole frame.
pub(crate) fn read(segment: &Path) -> Result<Contents, Error> {
    let mut batches = Vec::new();
    let contents = visit(segment, |partition, batch| {
        batches.push((partition, batch));
        Ok(())
    })?;
    Ok(Contents { batches, ..contents })
}

/// The same, but it hands the batches to `take`, and holds only a frame at a time up to any damage.
pub(crate) fn visit(
    segment: &Path,
    mut take: impl FnMut(Partition, RecordBatch) -> Result<(), Error>,
) -> Result<Contents, Error> {
    let mut file = BufReader::new(File::open(segment).map_err(Error::reading(segment))?);
    let read = |file: &mut BufReader<File>, bytes: &mut Vec<u8>, most: u64| {
        file.take(most).read_to_end(bytes).map_err(Error::reading(segment))
    };
    let (mut contents, mut bytes) = (Contents::default(), Vec::new());
    read(&mut file, &mut bytes, MAGIC.len() as u64)?;
    if bytes != MAGIC {
        read(&mut file, &mut bytes, u64::MAX)?;
        // A power cut can leave zeros where nothing had been synced.
        let written =
            &bytes[..bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)];
        return if MAGIC.starts_with(written) {
            Ok(contents)
        } else {
            Err(refusal(segment, &bytes))
        };
    }
    file.skip_until(b'\n').map_err(Error::reading(segment))?;
    let mut open = |mut payload: &[u8]| {
        while let Some((folder, stream)) = take_part(&mut payload).zip(take_part(&mut payload)) {
            let Some(partition) = str::from_utf8(folder).ok().and_then(Partition::parse) else {
                contents.has_unknown_tables = true;
                continue;
            };
            for batch in StreamReader::try_new(stream, None)? {
                take(partition.clone(), batch?)?;
            }
        }
        Ok::<_, Error>(())
    };
    loop {
        bytes.clear();
        read(&mut file, &mut bytes, FRAME_HEADER_BYTES as u64)?;
        let length = take_number(&mut &bytes[..]).unwrap_or(0);
        read(&mut file, &mut bytes, length.into())?;
        let Some(payload) = take_frame(&mut &bytes[..]) else { break };
        open(payload)?;
    }
    read(&mut file, &mut bytes, u64::MAX)?;
    let mut rest = &bytes[..];
    while let Some((skipped, payload)) = next_frame(&mut rest) {
        contents.is_damaged |= skipped;
        open(payload)?;
    }
    Ok(contents)
}

fn refusal(segment: &Path, bytes: &[u8]) -> Error {
    let line = bytes.strip_prefix(ANY_VERSION).and_then(|rest| rest.split(|b| *b == b'\n').next());
    match line.and_then(|number| str::from_utf8(number).ok()?.parse::<u32>().ok()) {
        Some(number @ 2..) => {
            Error::NewerFormat { path: segment.to_owned(), version: format!("v{number}") }
        }
        _ => Error::NotASegment(segment.to_owned()),
    }
}

/// The next whole frame's payload, and whether broken bytes came before it.
fn next_frame<'a>(rest: &mut &'a [u8]) -> Option<(bool, &'a [u8])> {
    let all = *rest;
    let begins_with_folder =
        |start: &usize| all[start + FOLDER_OFFSET..].starts_with(VERSION.as_bytes());
    let later = (1..all.len().saturating_sub(FOLDER_OFFSET)).filter(begins_with_folder);
    [0].into_iter().chain(later).find_map(|start| {
        *rest = &all[start..];
        Some((start > 0, take_frame(rest)?))
    })
}

fn take_frame<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, checksum) = (take_number(rest)?, take_number(rest)?);
    let payload = rest.split_off(..length as usize)?;
    // Zeros would pass for an empty frame.
    (length > 0 && crc32fast::hash(payload) == checksum).then_some(payload)
}

fn take_part<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_number(rest)?;
    rest.split_off(..length as usize)
}

fn take_number(rest: &mut &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?))
}
