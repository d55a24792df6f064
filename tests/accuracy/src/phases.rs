//! The logs that the programs keep of themselves. `programs/phases.py` writes the same format.
//!
//! A track is one thread's log, in a shared mapping, so that it outlasts a killed program. Each
//! mark in it ends a phase and begins the next: UTC, the thread's CPU time and its run-queue time,
//! as little-endian microseconds, and a label padded with NULs. The feeder of GPU N is `gpuN`.
//!
//! | Label | The thread is... |
//! |---|---|
//! | a cause | doing that |
//! | `gpu`, `gpu+gil` | waiting for the GPU, and in the second case then for the GIL |
//! | `stage:TRACK` | waiting for a pipeline stage that works ahead |
//! | `after:TRACK`, `spin:TRACK` | blocked or spinning until that thread has done something |
//! | `rest` | waiting for the thread that it serves |

use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use nix::time::ClockId;

const MARK_BYTES: usize = 48;
const LABEL_AT: usize = 24;
const LOG_BYTES: usize = 32 << 20;
const WARM_UP_US: i64 = 400_000;
const COOL_DOWN_US: i64 = 300_000;
pub const SECOND_US: i64 = 1_000_000;

pub fn utc_us() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64
}

pub struct Phase {
    pub time: Range<i64>,
    pub label: String,
    pub cpu_us: i64,
    pub queued_us: i64,
}

/// A track's phases. The last has not ended, and counts as blocked.
pub fn read(path: &Path) -> Result<Vec<Phase>> {
    let mut file = BufReader::new(File::open(path)?);
    let (mut phases, mut mark) = (Vec::<Phase>::new(), [0; MARK_BYTES]);
    let mut before = [0; 2];
    loop {
        file.read_exact(&mut mark).with_context(|| format!("{} is full", path.display()))?;
        let words = mark.as_chunks().0;
        let [now, cpu_us, queued_us] = [0, 1, 2].map(|index| i64::from_le_bytes(words[index]));
        if now == 0 {
            return Ok(phases);
        }
        if let Some(last) = phases.last_mut() {
            last.time.end = now;
            (last.cpu_us, last.queued_us) = (cpu_us - before[0], queued_us - before[1]);
        }
        before = [cpu_us, queued_us];
        let label = str::from_utf8(&mark[LABEL_AT..])?.trim_end_matches('\0').to_owned();
        phases.push(Phase { time: now..i64::MAX, label, cpu_us: 0, queued_us: 0 });
    }
}

/// The calling thread's log.
pub struct Track {
    marks: std::slice::IterMut<'static, [u8; MARK_BYTES]>,
    schedstat: File,
}

impl Track {
    pub fn begin(logs: &Path, name: &str, label: &str) -> Result<Track> {
        let file = File::create_new(logs.join(format!("{name}.track")))?;
        file.set_len(LOG_BYTES as u64)?;
        let (anywhere, access) = (std::ptr::null_mut(), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the file is new and this long, and its only mapping is never removed.
        let log: &mut [u8] = unsafe {
            let at = libc::mmap(anywhere, LOG_BYTES, access, libc::MAP_SHARED, file.as_raw_fd(), 0);
            ensure!(at != libc::MAP_FAILED, "cannot map the log of {name}");
            std::slice::from_raw_parts_mut(at.cast(), LOG_BYTES)
        };
        let schedstat = File::open("/proc/thread-self/schedstat")?;
        let mut track = Track { marks: log.as_chunks_mut().0.iter_mut(), schedstat };
        track.enter(label)?;
        Ok(track)
    }

    pub fn enter(&mut self, label: &str) -> Result<()> {
        // Reading the CPU clock can end the time slice, so it comes first.
        let cpu_us = Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now()?).as_micros() as i64;
        let mut text = [0; 96];
        let length = self.schedstat.read_at(&mut text, 0)?;
        let now = utc_us();
        let queued_ns = str::from_utf8(&text[..length])?.split(' ').nth(1);
        let queued_us = queued_ns.context("schedstat is empty")?.parse::<i64>()? / 1000;
        let mark = self.marks.next().context("the phase log is full")?;
        mark[..LABEL_AT]
            .copy_from_slice([now, cpu_us, queued_us].map(i64::to_le_bytes).as_flattened());
        mark[LABEL_AT..][..label.len()].copy_from_slice(label.as_bytes());
        Ok(())
    }

    /// Logs `work` as `label`, and what follows as `cpu`.
    pub fn doing<T>(&mut self, label: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.enter(label)?;
        let result = work()?;
        self.enter("cpu")?;
        Ok(result)
    }
}

/// The whole UTC seconds that are scored for one GPU, in microseconds.
pub struct Window(pub Range<i64>);

impl Window {
    pub fn publish(logs: &Path, gpu: u32, seconds: i64) -> Result<Window> {
        let start = (utc_us() + WARM_UP_US) / SECOND_US + 1;
        let path = Window::path(logs, gpu);
        let partial = path.with_added_extension("partial");
        fs::write(&partial, format!("{start} {}", start + seconds))?;
        fs::rename(partial, path)?;
        Window::read(logs, gpu).context("cannot read the window back")
    }

    /// `None` until the program has reached its steady state.
    pub fn read(logs: &Path, gpu: u32) -> Option<Window> {
        let text = fs::read_to_string(Window::path(logs, gpu)).ok()?;
        let (start, end) = text.split_once(' ')?;
        let time = |text: &str| Some(text.parse::<i64>().ok()? * SECOND_US);
        Some(Window(time(start)?..time(end)?))
    }

    pub fn is_open(&self) -> bool {
        utc_us() < self.0.end + COOL_DOWN_US
    }

    /// Nearly equal runs of whole seconds. There are fewer than `count` if it has fewer seconds.
    pub fn periods(&self, count: u32) -> Vec<Range<i64>> {
        let (seconds, count) = ((self.0.end - self.0.start) / SECOND_US, i64::from(count));
        let edge = |index| self.0.start + seconds * index / count * SECOND_US;
        let periods = (0..count).map(|index| edge(index)..edge(index + 1));
        periods.filter(|period| !period.is_empty()).collect()
    }

    fn path(logs: &Path, gpu: u32) -> PathBuf {
        logs.join(format!("gpu{gpu}.window"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_are_whole_seconds_and_never_empty() {
        let halves = |end| {
            let periods = Window(5 * SECOND_US..end * SECOND_US).periods(2);
            periods.iter().map(|period| (period.start, period.end)).collect::<Vec<_>>()
        };
        assert_eq!(halves(8), [(5_000_000, 6_000_000), (6_000_000, 8_000_000)]);
        assert_eq!(halves(6), [(5_000_000, 6_000_000)]);
    }
}
