//! Polls the processes of one run, quickly while it is young.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, Thread};
use std::time::Duration;

use super::counters::{Io, Memory};
use super::mapped::{LARGE_BYTES, Maps};
use crate::clock::{self, MILLISECOND_NS, SECOND_NS};
use crate::proc::files;

const LEAST_PAUSE_NS: u64 = 200 * MILLISECOND_NS;
const LONGEST_PAUSE_NS: u64 = 30 * SECOND_NS;
/// A poll then dates a read to half a percent of the run's age.
const AGE_PER_PAUSE: u64 = 200;
/// A process takes some 30 µs to read, so that a run of any size costs under 0.2% of a core.
const PAUSE_PER_PROCESS_NS: u64 = 20 * MILLISECOND_NS;
/// A run that keeps a GPU working, and has read nothing for this long, is not loading a model. It is
/// left to rest between polls, until its work stops: the kernel adds up every thread for each poll.
const SETTLED_NS: u64 = 10 * SECOND_NS;
const REST_NS: u64 = 6 * SECOND_NS;
/// NVML names those that work once a second.
const WORK_LASTS_NS: u64 = 2 * SECOND_NS;
const LEAST_BYTES: u64 = 16 << 10;

#[derive(Clone, Copy)]
pub struct Member {
    pub process: i64,
    pub parent: Option<i64>,
    pub pid: i32,
    pub started_ns: u64,
}

#[derive(Default)]
pub struct Reading {
    pub run: String,
    pub process: i64,
    pub since_ns: u64,
    pub at_ns: u64,
    pub io: Io,
    pub growth: Memory,
    pub mapped_mount: Option<String>,
}

impl Reading {
    /// In whichever way it read most.
    fn bytes_read(&self) -> u64 {
        let Self { io, growth, .. } = self;
        io.storage_bytes.max(io.call_bytes).max(growth.file_bytes).max(growth.code_bytes)
    }
}

/// What a run's thread is told.
#[derive(Default)]
struct Roster {
    /// The latest list, until the thread takes it.
    members: Mutex<Option<Vec<Member>>>,
    worked_ns: AtomicU64,
    /// Whether the thread sleeps for longer because of that work.
    is_resting: AtomicBool,
}

impl Roster {
    fn is_working(&self, now_ns: u64) -> bool {
        now_ns < self.worked_ns.load(Relaxed) + WORK_LASTS_NS
    }
}

/// A run's thread, which ends when this is dropped.
pub struct Watcher {
    roster: Option<Arc<Roster>>,
    thread: Option<Thread>,
}

impl Watcher {
    pub fn start(run: &str, start_ns: u64, readings: SyncSender<Box<Reading>>) -> Self {
        let roster = Arc::default();
        let (family, shared) = (Family::new(run, start_ns), Arc::downgrade(&roster));
        let builder = thread::Builder::new().name("whyidle-reads".into());
        let spawned = builder.spawn(move || family.watch(&shared, &readings));
        Self { roster: Some(roster), thread: spawned.ok().map(|handle| handle.thread().clone()) }
    }

    pub fn tell(&self, members: Vec<Member>) {
        if let Some(Ok(mut roster)) = self.roster.as_ref().map(|roster| roster.members.lock()) {
            *roster = Some(members);
        }
    }

    pub fn note_work(&self, now_ns: u64) {
        self.roster.iter().for_each(|roster| roster.worked_ns.store(now_ns, Relaxed));
    }

    pub fn wake_if_work_has_stopped(&self, now_ns: u64) {
        let has_stopped =
            |it: &Arc<Roster>| !it.is_working(now_ns) && it.is_resting.swap(false, Relaxed);
        if self.roster.as_ref().is_some_and(has_stopped) {
            self.thread.iter().for_each(Thread::unpark);
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.roster = None;
        self.thread.iter().for_each(Thread::unpark);
    }
}

/// What `/proc` has of a process that has not been reaped.
struct Look {
    io: Option<Io>,
    memory: Option<Memory>,
}

impl Look {
    fn at(pid: i32) -> Option<Self> {
        // In this order, a process that is reaped in between reads as gone.
        let io = Io::parse(&files::text(&format!("/proc/{pid}/io")));
        let status = files::text(&format!("/proc/{pid}/status"));
        (!status.is_empty()).then(|| Self { io, memory: Memory::parse(&status) })
    }
}

struct Watched {
    member: Member,
    is_listed: bool,
    /// `None` until the first look at a process that is older than the recording.
    polled_ns: Option<u64>,
    io: Io,
    memory: Memory,
    /// What its ended children were credited with, which its counters will show again. The second
    /// is from the round before, in which a child was reaped just after the parent was read.
    owed: [Io; 2],
    /// `other_bytes` when its mappings were last read, and what they gave.
    mapped: (u64, Option<String>),
}

struct Family {
    run: String,
    start_ns: u64,
    /// By number, so that parents come first.
    processes: BTreeMap<i64, Watched>,
    maps: Maps,
}

impl Family {
    fn new(run: &str, start_ns: u64) -> Self {
        Self { run: run.into(), start_ns, processes: BTreeMap::new(), maps: Maps::default() }
    }

    fn watch(mut self, roster: &Weak<Roster>, readings: &SyncSender<Box<Reading>>) {
        let take = || Some(roster.upgrade()?.members.lock().ok()?.take());
        let mut read_ns = clock::now_ns();
        while let Some(members) = take() {
            members.iter().for_each(|members| self.list(members));
            for reading in self.round(clock::now_ns(), Look::at) {
                read_ns = if reading.bytes_read() >= LEAST_BYTES { reading.at_ns } else { read_ns };
                let _ = readings.try_send(reading.into());
            }
            let Some(roster) = roster.upgrade() else { return };
            let now_ns = clock::now_ns();
            let (pause_ns, rest_ns) =
                (self.pause_ns(now_ns), rest_ns(now_ns - read_ns, roster.is_working(now_ns)));
            roster.is_resting.store(rest_ns > pause_ns, Relaxed);
            drop(roster);
            thread::park_timeout(Duration::from_nanos(pause_ns.max(rest_ns)));
        }
    }

    fn list(&mut self, members: &[Member]) {
        self.processes.values_mut().for_each(|watched| watched.is_listed = false);
        for &member in members {
            let new = || Watched {
                member,
                is_listed: true,
                polled_ns: Some(member.started_ns).filter(|ns| *ns >= self.start_ns),
                io: Io::default(),
                memory: Memory::default(),
                owed: Default::default(),
                mapped: (0, None),
            };
            self.processes.entry(member.process).or_insert_with(new).is_listed = true;
        }
    }

    fn pause_ns(&self, now_ns: u64) -> u64 {
        let first_ns = self.processes.values().map(|watched| watched.member.started_ns).min();
        let age_ns = now_ns.saturating_sub(first_ns.unwrap_or(now_ns));
        let by_size_ns = self.processes.len() as u64 * PAUSE_PER_PROCESS_NS;
        (age_ns / AGE_PER_PAUSE).clamp(LEAST_PAUSE_NS, LONGEST_PAUSE_NS).max(by_size_ns)
    }

    /// Parents are read first and judged last, so a child whose totals a parent shows is known to be gone.
    fn round(&mut self, now_ns: u64, look_at: impl Fn(i32) -> Option<Look>) -> Vec<Reading> {
        let look = |(number, watched): (&i64, &Watched)| (*number, look_at(watched.member.pid));
        let looks: Vec<_> = self.processes.iter().map(look).collect();
        let mut readings = Vec::new();
        for (number, look) in looks.into_iter().rev() {
            let Some(mut watched) = self.processes.remove(&number) else { continue };
            match look {
                None => {
                    let parent = watched.member.parent.and_then(|id| self.processes.get_mut(&id));
                    if let Some(Watched { owed: [owed, _], .. }) = parent {
                        *owed = watched.owed.into_iter().fold(owed.plus(watched.io), Io::plus);
                    }
                }
                // It has left the run, or its pid is another's.
                Some(Look { memory: Some(_), .. }) if !watched.is_listed => {}
                Some(look) => {
                    let reading = watched.advance(now_ns, &look, &mut self.maps);
                    readings.extend(reading.map(|it| Reading { run: self.run.clone(), ..it }));
                    self.processes.insert(number, watched);
                }
            }
        }
        readings
    }
}

fn rest_ns(quiet_ns: u64, is_working: bool) -> u64 {
    if is_working && quiet_ns >= SETTLED_NS { REST_NS } else { 0 }
}

impl Watched {
    fn advance(&mut self, at_ns: u64, look: &Look, maps: &mut Maps) -> Option<Reading> {
        let (totals, memory) = (look.io.unwrap_or(self.io), look.memory.unwrap_or(self.memory));
        let mut io = totals.minus(std::mem::replace(&mut self.io, totals));
        let growth = memory.growth_since(std::mem::replace(&mut self.memory, memory));
        // The totals of a child that the kernel reaped, or another parent did, never come.
        let [fresh, older] = std::mem::take(&mut self.owed);
        if io.covers(older) {
            io = io.minus(older);
        }
        if io.covers(fresh) {
            io = io.minus(fresh);
        } else {
            self.owed[1] = fresh;
        }
        let since_ns = self.polled_ns.replace(at_ns)?;
        let paged_bytes = growth.file_bytes.max(io.storage_bytes);
        let earlier_mount = self.mapped.1.clone();
        if paged_bytes >= LEAST_BYTES
            && memory.other_bytes.abs_diff(self.mapped.0) >= LARGE_BYTES
            && let Some(mount) = maps.mount_of_largest_file(self.member.pid)
        {
            self.mapped = (memory.other_bytes, mount);
        }
        let reading = Reading {
            process: self.member.process,
            since_ns,
            at_ns,
            io,
            growth,
            mapped_mount: self.mapped.1.clone().or(earlier_mount).filter(|_| paged_bytes > 0),
            ..Reading::default()
        };
        (reading.bytes_read().max(io.written_bytes) >= LEAST_BYTES).then_some(reading)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: u64 = 1_000_000;

    /// Each process is the child of the one before it, and its pid is its number.
    fn lineage(count: i32, started_ns: u64) -> Family {
        let member = |pid: i32| Member {
            process: pid.into(),
            parent: Some((pid - 1).into()),
            pid,
            started_ns,
        };
        let mut family = Family::new("run", SECOND_NS);
        family.list(&Vec::from_iter((1..=count).map(member)));
        family
    }

    /// Takes each living process's total in megabytes, and gives what is credited to each.
    fn round(family: &mut Family, totals: &[u64]) -> Vec<(i64, u64)> {
        let look = |pid: i32| {
            let io = Io { call_bytes: totals.get(pid as usize - 1)? * MB, ..Io::default() };
            Some(Look { io: Some(io), memory: Some(Memory::default()) })
        };
        let readings = family.round(2 * SECOND_NS, look).into_iter().rev();
        readings.map(|reading| (reading.process, reading.io.call_bytes / MB)).collect()
    }

    #[test]
    fn what_reaped_children_read_is_counted_once() {
        let mut family = lineage(3, SECOND_NS);
        assert_eq!(round(&mut family, &[1, 20, 300]), [(1, 1), (2, 20), (3, 300)]);
        // The grandchild read 5 more before both ended.
        assert_eq!(round(&mut family, &[326]), [(1, 5)]);

        let mut family = lineage(2, SECOND_NS);
        round(&mut family, &[1, 300]);
        // The child is reaped between the two looks.
        assert_eq!(round(&mut family, &[3]), [(1, 2)]);
        assert_eq!(round(&mut family, &[307]), [(1, 4)]);
    }

    #[test]
    fn a_child_that_another_reaps_takes_nothing_from_its_parent() {
        let mut family = lineage(2, SECOND_NS);
        round(&mut family, &[1, 300]);
        let credited = [11, 21, 521].map(|total| round(&mut family, &[total]));
        assert_eq!(credited, [[(1, 10)], [(1, 10)], [(1, 500)]]);
    }

    #[test]
    fn what_was_read_before_the_recording_is_left_out() {
        let mut family = lineage(1, 0);
        assert_eq!(round(&mut family, &[900]), []);
        assert_eq!(round(&mut family, &[907]), [(1, 7)]);
    }

    #[test]
    fn only_a_run_that_works_and_reads_nothing_is_left_alone() {
        let rest_s = |quiet_s, is_working| rest_ns(quiet_s * SECOND_NS, is_working) / SECOND_NS;
        assert_eq!(
            [rest_s(9, true), rest_s(12, true), rest_s(99, true), rest_s(99, false)],
            [0, 6, 6, 0]
        );
    }

    #[test]
    fn old_runs_and_large_ones_are_polled_less_often() {
        let pause_ms =
            |count, age_s| lineage(count, 0).pause_ns(age_s * SECOND_NS) / MILLISECOND_NS;
        let found = [pause_ms(1, 5), pause_ms(1, 600), pause_ms(1, 86_400), pause_ms(5000, 5)];
        assert_eq!(found, [200, 3000, 30_000, 100_000]);
    }
}
