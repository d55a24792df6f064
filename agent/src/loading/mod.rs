//! Counts the bytes that traced processes read, and says what kind of storage each mount is.
//!
//! `/proc/PID/io` and `maps` take locks that a process can hold while it waits for a dead mount. So
//! each run is read by a thread of its own, and only that run's figures can stall.

mod counters;
mod family;
mod mapped;
mod storage;

use std::collections::{HashMap, HashSet};
use std::sync::mpsc::{self, Receiver, SyncSender};

use whyidle_pipeline::Evidence;
use whyidle_pipeline::tables::{Mount, ProcessRead};

use self::family::{Member, Reading, Watcher};
use crate::census::Census;
use crate::clock::{self, MILLISECOND_NS};
use crate::flush::Flush;
use crate::tracers::Tracers;

/// More readings than this between two flushes are dropped.
const MAX_READINGS: usize = 16_384;

pub struct ReadSource {
    watchers: HashMap<String, Watcher>,
    /// Boxed, since the channel takes room for all of them at once.
    sender: SyncSender<Box<Reading>>,
    readings: Receiver<Box<Reading>>,
    /// The census's last number when the watchers were last told of their members.
    told_of: i64,
    may_tell_ns: u64,
    /// By run and mount point.
    kinds: HashMap<(String, String), Option<String>>,
    /// The reading of a process that is older than this is only a baseline.
    start_ns: u64,
}

impl ReadSource {
    pub fn new(start_ns: u64) -> Self {
        let (sender, readings) = mpsc::sync_channel(MAX_READINGS);
        let (watchers, kinds) = Default::default();
        Self { watchers, sender, readings, told_of: 0, may_tell_ns: 0, kinds, start_ns }
    }

    pub fn poll(&mut self, census: &Census) {
        if census.last_number() != self.told_of && clock::now_ns() >= self.may_tell_ns {
            self.tell_watchers(census);
        }
    }

    /// Takes the pids that have just run kernels.
    pub fn note_work(&self, pids: impl Iterator<Item = i32>, census: &Census) {
        let runs = pids.filter_map(|pid| census.run_of_thread(census.traced(pid)?));
        runs.filter_map(|run| self.watchers.get(run)).for_each(|it| it.note_work(clock::now_ns()));
    }

    fn tell_watchers(&mut self, census: &Census) {
        let (mut runs, mut count) = (HashMap::<&String, Vec<Member>>::new(), 0);
        for (row, started_ns) in census.living_rows() {
            let Some(run) = &row.run else { continue };
            let (process, parent, pid) = (row.process, row.parent, row.pid);
            runs.entry(run).or_default().push(Member { process, parent, pid, started_ns });
            count += 1;
        }
        // A run that comes back, as a restarted container does, is polled quickly again.
        self.watchers.retain(|run, _| runs.contains_key(run));
        for (run, members) in runs {
            if !self.watchers.contains_key(run) {
                let watcher = Watcher::start(run, self.start_ns, self.sender.clone());
                self.watchers.insert(run.clone(), watcher);
            }
            self.watchers[run].tell(members);
        }
        self.told_of = census.last_number();
        self.may_tell_ns = clock::now_ns() + count * MILLISECOND_NS;
    }

    pub fn flush(
        &mut self,
        flush: &Flush,
        census: &Census,
        tracers: &Tracers,
        evidence: &mut Evidence,
    ) {
        self.tell_watchers(census);
        self.watchers.values().for_each(|watcher| watcher.wake_if_work_has_stopped(flush.now_ns));
        let mut named: HashSet<_> = tracers.named_mounts(census).collect();
        let rows = self.readings.try_iter().map(|reading| {
            named.extend(reading.mapped_mount.clone().map(|mount| (reading.run.clone(), mount)));
            let number = |count: u64| i64::try_from(count).ok();
            ProcessRead {
                ts: flush.clock.utc(reading.at_ns),
                since_ts: flush.clock.utc(reading.since_ns),
                process: reading.process,
                storage_bytes: number(reading.io.storage_bytes),
                call_bytes: number(reading.io.call_bytes),
                calls: number(reading.io.calls),
                written_bytes: number(reading.io.written_bytes),
                mapped_bytes: number(reading.growth.file_bytes),
                code_bytes: number(reading.growth.code_bytes),
                mapped_mount: reading.mapped_mount,
            }
        });
        evidence.add(rows);
        let mounts = self.describe(named, census, flush.repeat);
        evidence.add(flush.stamp(mounts, |row| &mut row.ts));
    }

    /// Rows for the mounts that are new, or with `repeat` for all of the living runs'.
    fn describe(
        &mut self,
        named: HashSet<(String, String)>,
        census: &Census,
        repeat: bool,
    ) -> Vec<Mount> {
        self.kinds.retain(|key, _| self.watchers.contains_key(&key.0) || named.contains(key));
        let mut due: HashSet<_> =
            named.into_iter().filter(|key| !self.kinds.contains_key(key)).collect();
        for key @ (run, mount) in &due {
            let members = census.living_processes().filter(|(_, of)| *of == Some(run));
            self.kinds.insert(key.clone(), storage::kind_at(mount, members.map(|(pid, _)| pid)));
        }
        if repeat {
            due.extend(self.kinds.keys().filter(|key| self.watchers.contains_key(&key.0)).cloned());
        }
        let row = |key| {
            let (kind, (run, mount)) = (self.kinds.get(&key)?.clone()?, key);
            Some(Mount { run, mount, kind, ..Mount::default() })
        };
        due.into_iter().filter_map(row).collect()
    }
}
