//! Reads `/proc` cheaply. Nothing here touches a file of the job's, which could be on a dead mount.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::sys::resource::{Resource, getrlimit};

use super::parse::{self, Stat};

const MOST_HELD: u64 = 4096;
const MOST_FOR_MARKS: u64 = 1024;
const LEFT_FOR_OTHERS: u64 = 128;

/// How many descriptors the senders of marks may take.
pub static FOR_MARKS: LazyLock<u64> = LazyLock::new(|| MOST_FOR_MARKS.min(limit() / 4));
/// How many more descriptors may be held.
static SPARE: LazyLock<AtomicU64> = LazyLock::new(|| {
    AtomicU64::new(limit().saturating_sub(LEFT_FOR_OTHERS + *FOR_MARKS).min(MOST_HELD))
});

/// It is not raised for `record`, whose job would inherit it.
fn limit() -> u64 {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft)
}

/// A short file that is read often. It stays open if there is a descriptor to spare.
pub struct Held {
    path: String,
    file: Option<File>,
}

impl Held {
    pub fn new(path: String) -> Self {
        let take =
            || SPARE.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |n| n.checked_sub(1));
        Self { file: File::open(&path).ok().filter(|_| take().is_ok()), path }
    }

    pub fn read<T>(&self, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let mut bytes = [0; 512];
        let length = match &self.file {
            Some(file) => file.read_at(&mut bytes, 0),
            None => File::open(&self.path).and_then(|file| file.read_at(&mut bytes, 0)),
        };
        parse(&String::from_utf8_lossy(&bytes[..length.ok()?]))
    }

    pub fn release(&mut self) {
        SPARE.fetch_add(self.file.take().is_some().into(), Ordering::Relaxed);
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.release();
    }
}

/// Empty if the file cannot be read.
pub fn text(path: &str) -> String {
    // `fs::read` would first ask for a size, which `/proc` does not know, and then read in small steps.
    let mut bytes = Vec::with_capacity(1000);
    match File::open(path).and_then(|file| file.take(u64::MAX).read_to_end(&mut bytes)) {
        Ok(_) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(_) => String::new(),
    }
}

/// The entries of a folder that are numbers: processes, threads or descriptors.
pub fn numbers_in(folder: &str) -> impl Iterator<Item = i32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// A process's memory, for its stacks and the arguments of its system calls. None of it is stored.
pub struct Memory {
    pid: i32,
    file: Option<File>,
}

impl Memory {
    pub fn of(pid: i32) -> Self {
        Self { pid, file: None }
    }

    /// Up to `count` words: fewer at the end of a mapping, and none if reading is refused.
    pub fn words(&mut self, address: u64, count: usize) -> Vec<u64> {
        if self.file.is_none() {
            self.file = File::open(format!("/proc/{}/mem", self.pid)).ok();
        }
        let mut words = vec![0; count];
        let bytes = bytemuck::cast_slice_mut(&mut words);
        let length = self.file.as_ref().and_then(|file| file.read_at(bytes, address).ok());
        words.truncate(length.unwrap_or(0) / 8);
        words
    }
}

/// A zombie has one too. Its times and faults are those of its first thread: for the process's own
/// file, the kernel would add up every thread.
pub fn stat(pid: i32) -> Option<Stat> {
    parse::stat(&text(&format!("/proc/{pid}/task/{pid}/stat")))
}

/// `None` once the process has ended.
pub fn live_stat(pid: i32) -> Option<Stat> {
    stat(pid).filter(|stat| !matches!(stat.state, 'Z' | 'X'))
}
