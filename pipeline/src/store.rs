//! Puts objects into DATA. `Ok` always means that the object is there.

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, io, thread};

use futures_util::future::join_all;
use object_store::local::LocalFileSystem;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use tokio::runtime::Runtime;

use crate::bucket::{Client, Purpose, status_of};
use crate::encode::Object;
use crate::layout::{SPOOL, VERSION};
use crate::{Data, Error, folders};

const CHECK_PATIENCE: Duration = Duration::from_secs(6);

pub(crate) enum Store {
    Folder { folder: PathBuf, files: LocalFileSystem, runtime: Runtime },
    Bucket(Client),
}

impl Store {
    /// Fails if a folder cannot be written, or a bucket's variables make no sense. A bucket is not
    /// asked anything, since it may be down for now.
    pub fn open(data: &Data, unique_name: &str) -> Result<Self, Error> {
        if let Some(bucket) = &data.bucket {
            return Ok(Self::Bucket(bucket.connect(Purpose::Write)?));
        }
        let folder = data.folder();
        fs::create_dir_all(folder).map_err(Error::writing(folder))?;
        let tables = folder.join(VERSION);
        folders::check_writable(&tables, unique_name).map_err(Error::writing(&tables))?;
        let files = LocalFileSystem::new_with_prefix(folder).map_err(io::Error::other);
        let runtime =
            tokio::runtime::Builder::new_current_thread().thread_name("whyidle-upload").build();
        Ok(Self::Folder {
            folder: folder.to_owned(),
            files: files.map_err(Error::writing(folder))?.with_fsync(true),
            runtime: runtime.map_err(Error::writing(folder))?,
        })
    }

    pub fn has(&self, key: &str) -> bool {
        match self {
            Self::Folder { folder, .. } => folder.join(key).is_file(),
            Self::Bucket(client) => {
                let head = async { client.store.head(&client.bucket.locate(key)?).await };
                client.runtime.block_on(head).is_ok()
            }
        }
    }

    pub fn put_all(&self, objects: Vec<Object>) -> Result<(), Error> {
        match self {
            Self::Folder { folder, files, runtime } => objects
                .into_iter()
                .try_for_each(|object| runtime.block_on(put_file(folder, files, object))),
            Self::Bucket(client) => {
                let put = async |object: Object| put(client, &object.key, object.bytes).await;
                let outcomes = client.runtime.block_on(join_all(objects.into_iter().map(put)));
                outcomes
                    .into_iter()
                    .collect::<Result<_, _>>()
                    .map_err(|error| client.explain(error))
            }
        }
    }
}

async fn put_file(folder: &Path, files: &LocalFileSystem, object: Object) -> Result<(), Error> {
    let Object { partition, key, bytes } = object;
    // If this fails, so does the upload, with the same cause.
    let _ = folders::create_like_parent(&folder.join(partition.folder()));
    // What a killed attempt had staged would trip up other readers of the folder.
    let _ = fs::remove_file(folder.join(format!("{key}#1")));
    let put = async { files.put(&object_store::path::Path::parse(&key)?, bytes.into()).await };
    put.await.map(drop).map_err(|cause| Error::Upload { key, cause: Box::new(cause) })
}

/// A plain put comes first: it is safe to repeat, needs no right to read, and every server has it.
async fn put(client: &Client, key: &str, bytes: Vec<u8>) -> object_store::Result<()> {
    let (store, location) = (&client.store, client.bucket.locate(key)?);
    let payload = PutPayload::from(bytes);
    let Err(refusal) = store.put(&location, payload.clone()).await else { return Ok(()) };
    if !matches!(status_of(&refusal), Some(403 | 409)) {
        return Err(refusal);
    }
    // Keys that may only create, and write-once buckets, refuse the repeat of a put that worked.
    let Err(error) = store.put_opts(&location, payload, PutMode::Create.into()).await else {
        return Ok(());
    };
    // object_store says `AlreadyExists` for both of these, but S3 answers 409 with nothing stored.
    match status_of(&error) {
        Some(412) => Ok(()),
        Some(409) if error.to_string().contains("<Code>BlobAlreadyExists</Code>") => Ok(()),
        // A name stands for its rows, which an earlier release may have encoded in other bytes.
        Some(409) if store.head(&location).await.is_ok() => Ok(()),
        _ => Err(refusal),
    }
}

/// Tries a write, for a few seconds at most. It leaves nothing, unless keys may not delete.
pub fn check_writable(data: &Data) -> Result<(), Error> {
    let (report, outcome) = mpsc::channel();
    let target = data.clone();
    let spawned = thread::Builder::new().spawn(move || report.send(try_writing(&target)));
    spawned.map_err(Error::writing(data.folder()))?;
    outcome.recv_timeout(CHECK_PATIENCE).unwrap_or_else(|_| {
        Err(match &data.bucket {
            Some(bucket) => {
                let problem = "it does not answer; check the network, the endpoint and the keys";
                bucket.error(Purpose::Write, problem, true)
            }
            None => Error::writing(data.folder())(io::ErrorKind::TimedOut.into()),
        })
    })
}

fn try_writing(data: &Data) -> Result<(), Error> {
    let Some(bucket) = &data.bucket else {
        let name = format!("write-check-{:016x}", fastrand::u64(..));
        let folder = std::path::absolute(data.folder()).map_err(Error::writing(data.folder()))?;
        return [VERSION, SPOOL].into_iter().try_for_each(|part| {
            let part = folder.join(part);
            let nearest = part.ancestors().find(|path| path.exists()).unwrap_or(&part);
            folders::check_writable(nearest, &name).map_err(Error::writing(data.folder()))
        });
    };
    let client = bucket.connect(Purpose::Write)?;
    // Under `v1/`, to which a policy may be limited.
    let key = format!("{VERSION}/_write_check");
    let check = async {
        put(&client, &key, b"whyidle\n".into()).await?;
        let location = bucket.locate(&key)?;
        let _ = tokio::time::timeout(CHECK_PATIENCE / 4, client.store.delete(&location)).await;
        Ok(())
    };
    client.runtime.block_on(check).map_err(|error| client.explain(error))
}
