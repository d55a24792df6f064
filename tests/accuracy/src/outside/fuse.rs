//! A FUSE file system like an object store's: every name is a large file, and every read is slow.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use fuser::{
    BackgroundSession, Config, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation,
    INodeNo, LockOwner, OpenFlags, ReplyAttr, ReplyData, ReplyEntry, ReplyOpen, Request,
};

const READ_MS: u64 = 15;
const FILE: INodeNo = INodeNo(2);
const VALID_FOR: Duration = Duration::from_secs(60);

/// Dropping the session unmounts it.
pub fn mount(folder: &Path) -> Result<BackgroundSession> {
    fs::create_dir(folder)?;
    fuser::spawn_mount(SlowFiles, folder, &Config::default())
        .with_context(|| format!("cannot mount FUSE at {}", folder.display()))
}

struct SlowFiles;

fn attributes(ino: INodeNo) -> FileAttr {
    FileAttr {
        ino,
        size: 1 << 40,
        blocks: 0,
        atime: UNIX_EPOCH,
        mtime: UNIX_EPOCH,
        ctime: UNIX_EPOCH,
        crtime: UNIX_EPOCH,
        kind: if ino == FILE { FileType::RegularFile } else { FileType::Directory },
        perm: 0o555,
        nlink: 1,
        uid: 0,
        gid: 0,
        rdev: 0,
        flags: 0,
        blksize: 4096,
    }
}

impl Filesystem for SlowFiles {
    fn lookup(&self, _: &Request, _: INodeNo, _: &OsStr, reply: ReplyEntry) {
        reply.entry(&VALID_FOR, &attributes(FILE), Generation(0));
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply.attr(&VALID_FOR, &attributes(ino));
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.opened(FileHandle(0), FopenFlags::FOPEN_DIRECT_IO);
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        _: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        super::pause(READ_MS);
        reply.data(&vec![0; size as usize]);
    }
}
