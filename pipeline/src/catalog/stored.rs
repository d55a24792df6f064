//! Reads and replaces the objects of stored ledgers, which unlike evidence can change.

use std::fs::{self, File};
use std::io::{self, Write};
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use object_store::{GetOptions, GetRange, ObjectMeta, PutMode, PutPayload, UpdateVersion};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::metadata::ParquetMetaDataReader;
use sha2::{Digest, Sha256};

use super::cache::link_or_copy;
use super::download::cached_name;
use super::inspect::{MAX_BYTES, on_every_core};
use super::listing::PARALLEL_REQUESTS;
use super::shelf::Source;
use super::{Entry, Lease, Progress, Shelf};
use crate::bucket::{Client, Purpose, status_of};
use crate::encode::NOTE_KEY;
use crate::{Error, HostDay, Part, checksum, folders, to_noted_parquet};

/// Holds the footer of nearly every object.
const TAIL_BYTES: u64 = 64 << 10;
/// Threads that link into one folder wait for each other.
const LINKS_PER_FOLDER: usize = 256;
/// object_store does not repeat a conditional put whose connection broke.
const PUT_ATTEMPTS: usize = 3;

/// An object of a stored ledger, as it was when it was read. The default is one that was not there.
#[derive(Clone, Debug, Default)]
pub struct Stored {
    note: Option<String>,
    path: Option<PathBuf>,
    version: Option<Version>,
}

#[derive(Clone, Debug, PartialEq)]
enum Version {
    File([u8; 32]),
    Object(UpdateVersion),
}

impl Stored {
    /// What [`to_noted_parquet`] was given. `None` if the object is absent or damaged.
    pub fn note(&self) -> Option<&str> {
        self.note.as_deref()
    }

    pub fn exists(&self) -> bool {
        self.version.is_some() || self.path.is_some()
    }

    /// A copy that no writer replaces, if [`Shelf::fetch`] found it sound.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref().filter(|_| self.note.is_some())
    }
}

impl Shelf {
    /// Brings listed objects to this machine, through the cache, and checks them.
    pub fn fetch(
        &self,
        entries: &[&Entry],
        progress: &dyn Fn(Progress),
    ) -> Result<Vec<Stored>, Error> {
        let Some(client) = &self.reader else {
            let folders = entries.chunks(LINKS_PER_FOLDER).map(|_| self.new_folder());
            let folders = folders.collect::<Result<Vec<_>, _>>()?;
            let copy = |(number, entry): &(usize, &&Entry)| {
                let from = self.data.folder().join(&entry.key);
                let to = folders[number / LINKS_PER_FOLDER].join(format!("{number}.parquet"));
                let real = if from.is_symlink() { from.canonicalize() } else { Ok(from.clone()) };
                match real.and_then(|from| link_or_copy(&from, &to)) {
                    Ok(()) => checked(to),
                    Err(error) if error.kind() == io::ErrorKind::NotFound => Stored::default(),
                    // With no room for a copy it is read in place. Without the right to, it seems damaged.
                    Err(_) => checked(from),
                }
            };
            return Ok(on_every_core(&Vec::from_iter(entries.iter().enumerate()), copy));
        };
        let mut lease = self.lease.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let lease = match &mut *lease {
            Some(lease) => lease,
            none => none.insert(Lease::take(&self.caching, &self.scratch)?),
        };
        let (done, total_bytes) = (std::cell::Cell::new(0), entries.iter().map(|it| it.size).sum());
        let fetch = async |entry: &&Entry| {
            let Source::Object(object) = &entry.source else { return Ok(Stored::default()) };
            let stored = download(client, lease, &entry.key, object).await;
            done.set(done.get() + entry.size);
            progress(Progress::Downloading { bytes: done.get(), total_bytes });
            stored
        };
        let all = stream::iter(entries).map(fetch).buffered(PARALLEL_REQUESTS);
        client.runtime.block_on(all.try_collect())
    }

    /// The note and the version that an object has now. Of a bucket it reads only the footer.
    pub fn peek(&self, day: &HostDay, part: Part, listed: Option<&Entry>) -> Result<Stored, Error> {
        if let (Some(client), Some(Entry { size, .. })) = (&self.reader, listed)
            && *size > TAIL_BYTES
        {
            let key = day.key(part);
            let tail = get(client, &key, Some(GetRange::Offset(size - TAIL_BYTES)));
            // If it has been replaced by a shorter one, that is read whole.
            if let Ok(Some((bytes, object))) = client.runtime.block_on(tail)
                && let Some(note) = note_in(&bytes, object.size)
            {
                return Ok(Stored {
                    note: Some(note),
                    path: None,
                    version: Some(version_of(object)),
                });
            }
        }
        Ok(self.read(day, part)?.0)
    }

    /// All of an object as it is now, past the cache.
    pub fn read(&self, day: &HostDay, part: Part) -> Result<(Stored, Bytes), Error> {
        let key = day.key(part);
        let found = match &self.reader {
            Some(client) => {
                let found = client.runtime.block_on(get(client, &key, None))?;
                found.map(|(bytes, object)| (bytes, version_of(object)))
            }
            None => read_file(&self.data.folder().join(key))?,
        };
        Ok(found.map_or_else(Default::default, |(bytes, version)| {
            (Stored { note: sound_note(&bytes), path: None, version: Some(version) }, bytes)
        }))
    }

    /// Stores an object, unless it is no longer as `seen` by [`Self::peek`] or [`Self::read`].
    pub fn replace(
        &self,
        day: &HostDay,
        part: Part,
        bytes: Vec<u8>,
        seen: &Stored,
    ) -> Result<bool, Error> {
        let key = day.key(part);
        let Some(bucket) = &self.data.bucket else {
            return replace_file(&self.data.folder().join(key), &bytes, seen);
        };
        let client = match self.writer.get() {
            Some(client) => client,
            None => {
                let client = bucket.connect(Purpose::Write)?;
                self.writer.get_or_init(|| client)
            }
        };
        let mode = match &seen.version {
            Some(Version::Object(version)) => PutMode::Update(version.clone()),
            _ => PutMode::Create,
        };
        let (payload, mut attempts) = (PutPayload::from(bytes.clone()), 0);
        loop {
            let put = async {
                client
                    .store
                    .put_opts(&bucket.locate(&key)?, payload.clone(), mode.clone().into())
                    .await
            };
            let Err(error) = client.runtime.block_on(put) else { return Ok(true) };
            // With 409, S3 tells of a rival that has not finished yet.
            let is_contended = status_of(&error) == Some(409);
            let (error, (now, stored)) = (client.explain(error), self.read(day, part)?);
            // What is there now may be of this very put, whose answer was lost.
            if stored == bytes || now.version != seen.version {
                return Ok(stored == bytes);
            }
            attempts += 1;
            if attempts == PUT_ATTEMPTS || !(is_contended || error.may_pass()) {
                return Err(error);
            }
            std::thread::sleep(std::time::Duration::from_millis(300));
        }
    }

    /// Stores what [`Self::read`] gave again with another note, which decodes all of it.
    pub fn renote(
        &self,
        day: &HostDay,
        part: Part,
        (seen, bytes): &(Stored, Bytes),
        note: &str,
    ) -> Result<bool, Error> {
        let reader = ParquetRecordBatchReaderBuilder::try_new(bytes.clone())?;
        let empty = arrow_array::RecordBatch::new_empty(reader.schema().clone());
        let batches: Vec<_> =
            [Ok(empty)].into_iter().chain(reader.build()?).collect::<Result<_, _>>()?;
        self.replace(day, part, to_noted_parquet(&batches, note)?, seen)
    }
}

async fn get(
    client: &Client,
    key: &str,
    range: Option<GetRange>,
) -> Result<Option<(Bytes, ObjectMeta)>, Error> {
    let get = async {
        let options = GetOptions { range, ..GetOptions::default() };
        let reply = client.store.get_opts(&client.bucket.locate(key)?, options).await?;
        let object = reply.meta.clone();
        let bytes = if object.size > MAX_BYTES { Bytes::new() } else { reply.bytes().await? };
        Ok((bytes, object))
    };
    match get.await {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        outcome => outcome.map(Some).map_err(|error| client.explain(error)),
    }
}

async fn download(
    client: &Client,
    lease: &Lease,
    key: &str,
    listed: &ObjectMeta,
) -> Result<Stored, Error> {
    let path = lease.path(&cached_name(&client.bucket, key, listed));
    if path.exists() || lease.recall(&path, listed.size) {
        let stored = checked(path.clone());
        if stored.note.is_some() {
            return Ok(stored);
        }
        lease.forget(&path);
    }
    let Some((bytes, found)) = get(client, key, None).await? else { return Ok(Stored::default()) };
    fs::write(&path, &bytes).map_err(|cause| Error::Cache { path: path.clone(), cause })?;
    let note = sound_note(&bytes);
    // Listings and replies differ in whether they quote a tag.
    let tag = |object: &ObjectMeta| object.e_tag.as_ref().map(|tag| tag.replace('"', ""));
    if note.is_some() && tag(&found) == tag(listed) {
        lease.keep(&path);
    }
    Ok(Stored { note, path: Some(path), version: None })
}

fn checked(path: PathBuf) -> Stored {
    let note = bytes_of(&path).ok().and_then(|bytes| sound_note(&bytes));
    Stored { note, path: Some(path), version: None }
}

/// Nothing of one that is far larger than any ledger.
fn bytes_of(path: &Path) -> io::Result<Bytes> {
    let file = path.metadata()?;
    Ok(if file.is_file() && file.len() <= MAX_BYTES {
        fs::read(path)?.into()
    } else {
        Bytes::new()
    })
}

fn read_file(path: &Path) -> Result<Option<(Bytes, Version)>, Error> {
    match bytes_of(path) {
        Ok(bytes) => Ok(Some((bytes.clone(), Version::File(Sha256::digest(bytes).into())))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::reading(path)(error)),
    }
}

fn replace_file(path: &Path, bytes: &[u8], seen: &Stored) -> Result<bool, Error> {
    let folder = path.parent().unwrap_or(path);
    folders::create_like_parent(folder).map_err(Error::writing(folder))?;
    let (lock, draft) = (folder.join(".lock"), folder.join(".draft"));
    // Another user's lock file can only be read.
    let lock = File::create(&lock).or_else(|error| File::open(&lock).map_err(|_| error));
    let lock = lock.and_then(|lock| lock.lock().map(|()| lock)).map_err(Error::writing(folder))?;
    let is_as_seen = read_file(path)?.map(|(_, version)| version) == seen.version;
    let write = || {
        let _ = fs::remove_file(&draft);
        let mut file = File::create_new(&draft)?;
        file.write_all(bytes).and_then(|()| file.sync_all())?;
        fs::rename(&draft, path)?;
        // The host's folder and those above it may be new, and retention relies on their names.
        path.ancestors().skip(1).take(5).try_for_each(|folder| File::open(folder)?.sync_all())
    };
    let written = if is_as_seen { write().map_err(Error::writing(folder)) } else { Ok(()) };
    let _ = fs::remove_file(&draft);
    // A child that is being forked shares the lock, so closing might not release it.
    let _ = lock.unlock();
    written.map(|()| is_as_seen)
}

fn version_of(object: ObjectMeta) -> Version {
    Version::Object(UpdateVersion { e_tag: object.e_tag, version: object.version })
}

fn sound_note(file: &Bytes) -> Option<String> {
    checksum::holds(file)?.then(|| note_in(file, file.len() as u64))?
}

/// The Parquet reader panics on some malformed files.
fn note_in(tail: &Bytes, size: u64) -> Option<String> {
    let parse = || {
        let mut reader = ParquetMetaDataReader::new();
        reader.try_parse_sized(tail, size).ok()?;
        let footer = reader.finish().ok()?;
        let mut entries = footer.file_metadata().key_value_metadata()?.iter();
        entries.find(|entry| entry.key == NOTE_KEY)?.value.clone()
    };
    catch_unwind(parse).ok()?
}
