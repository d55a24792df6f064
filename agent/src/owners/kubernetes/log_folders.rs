//! The kubelet keeps each pod's logs in NAMESPACE_NAME_UID. Only those names are read.

use std::fs::{self, DirEntry};
use std::path::Path;
use std::time::SystemTime;

use whyidle_pipeline::Timestamp;

use super::pod::plain_uid;

/// A node runs a few hundred pods at most.
const MAX_FOLDERS: usize = 10_000;

#[derive(Clone, Debug)]
pub struct LogFolder {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// With its dashes.
    pub written_uid: String,
    pub made_at: Timestamp,
}

pub fn read(root: &Path) -> Vec<LogFolder> {
    let entries = fs::read_dir(root).into_iter().flatten().flatten().take(MAX_FOLDERS);
    let mut folders: Vec<_> = entries.filter_map(parse).collect();
    folders.sort_by(|a, b| a.uid.cmp(&b.uid));
    folders.dedup_by(|a, b| a.uid == b.uid);
    folders
}

fn parse(entry: DirEntry) -> Option<LogFolder> {
    let text = entry.file_name().into_string().ok()?;
    let [namespace, name, uid] = text.split('_').collect::<Vec<_>>()[..] else { return None };
    let metadata = entry.metadata().ok()?;
    // Not every file system knows when a folder was made.
    let times = [metadata.created(), metadata.modified()].into_iter().flatten();
    let since_epoch = times.min()?.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    Some(LogFolder {
        namespace: namespace.into(),
        name: name.into(),
        uid: plain_uid(uid)?,
        written_uid: uid.into(),
        made_at: Timestamp(since_epoch.as_micros() as i64),
    })
}
