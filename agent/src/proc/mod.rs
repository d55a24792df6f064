//! Evidence from `/proc`, for when the kernel cannot be traced. It needs no privilege.
//!
//! Time on and queued for a CPU is exact. The rest of a thread's time is divided by samples of
//! what it was blocked on, and its wakers are guesses.

mod account;
mod calls;
mod classify;
mod descriptors;
pub(crate) mod files;
pub(crate) mod glance;
mod odds;
mod pace;
pub(crate) mod parse;
mod quotas;
mod rows;
mod sockets;
mod task;
mod tree;
mod wakers;

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::time::Duration;

use whyidle_agent_ebpf::{Life, State};
use whyidle_pipeline::Evidence;
use whyidle_pipeline::tables::SocketSpan;

use self::descriptors::Names;
use self::files::Held;
use self::pace::Pace;
use self::quotas::Quotas;
use self::rows::Rows;
use self::task::{Look, Task};
use self::tree::Tree;
use crate::census::{self, Census};
use crate::clock::{self, Clock, MILLISECOND_NS, SECOND_NS};
use crate::flush::Flush;
use crate::kernel::landmarks::{Survey, Surveyor};
use crate::kernel::local_port;

/// A thread that has slept this long is looked at in only one of so many samples.
const DORMANT_NS: u64 = 5 * SECOND_NS;
const SAMPLES_PER_DORMANT_LOOK: u64 = 8;
/// A new thread is reviewed at each sample, since it is about to take its own name.
const YOUNG_NS: u64 = 150 * MILLISECOND_NS;
/// A process's descriptors are listed each time that its age has doubled, and then this often.
const SURVEY_EVERY_NS: u64 = 2 * SECOND_NS;

pub struct ProcSource {
    /// Those that threads were seen to wait for, up to the last flush.
    pub peers: HashSet<SocketAddr>,
    clock: Clock,
    tree: Tree,
    names: Names,
    quotas: Quotas,
    surveyor: Surveyor,
    pace: Pace,
    samples: u64,
    /// The window of the last sample.
    window: u64,
    /// `/proc/loadavg` ends with the last id that any thread was given.
    loadavg: Held,
    last_tid: Option<String>,
    /// When each process was first seen to listen on a port.
    ports: HashMap<(u64, u16), u64>,
}

impl ProcSource {
    /// `None` if `/proc` is missing, or is that of another PID namespace.
    pub fn start(clock: Clock) -> Option<Self> {
        let own = std::fs::read_link("/proc/self").ok()?;
        parse::stat(&files::text("/proc/self/stat"))?;
        (own.as_os_str() == std::process::id().to_string().as_str()).then(|| Self {
            peers: HashSet::new(),
            clock,
            tree: Tree::new(),
            names: Names::default(),
            quotas: Quotas::new(),
            surveyor: Surveyor::default(),
            pace: Pace::default(),
            samples: 0,
            window: clock.window_of(clock::now_ns()),
            loadavg: Held::new("/proc/loadavg".into()),
            last_tid: None,
            ports: HashMap::new(),
        })
    }

    /// Samples this process and its descendants from now on.
    pub fn follow(&mut self, pid: i32, start_ns: u64) {
        self.tree.floor_ns = start_ns;
        self.tree.add_process(pid, 0);
    }

    /// Samples processes that are running already, parents first, and their descendants.
    pub fn adopt(&mut self, pids: &[i32]) {
        self.tree.add_running(pids);
    }

    /// Stops sampling processes that go on running.
    pub fn release(&mut self, pids: &[i32], census: &mut Census) {
        let now_ns = clock::now_ns();
        self.sample(now_ns, true);
        let released = self.tree.release(pids, now_ns);
        self.report_changes(census);
        released.into_iter().for_each(|pid| census.note_untraced(pid));
    }

    /// The time until the next sample.
    pub fn pause(&self) -> Duration {
        Duration::from_nanos(self.pace.due_ns.saturating_sub(clock::now_ns()))
    }

    /// Takes a sample if one is due. `holders` must be in the census afterwards, if they are ours.
    pub fn poll(&mut self, census: &mut Census, holders: impl Iterator<Item = i32>) {
        holders.for_each(|pid| self.tree.adopt_descendant(pid));
        if self.pause().is_zero() {
            self.sample(clock::now_ns(), self.samples.is_multiple_of(SAMPLES_PER_DORMANT_LOOK));
        }
        self.report_changes(census);
    }

    pub fn note_holder(&mut self, process: u64) {
        self.surveyor.note_holder(process);
    }

    /// Each run with the mount points that its threads last used.
    pub fn named_mounts<'a>(
        &'a self,
        census: &'a Census,
    ) -> impl Iterator<Item = (&'a str, &'a str)> {
        let waited = self.tree.tasks.iter().map(|(id, task)| (id, &task.mount));
        let open = self.tree.processes.iter().map(|(id, process)| (id, &process.holdings.mount));
        waited.chain(open).filter_map(|(id, mount)| {
            let mount = mount.as_deref()?;
            Some((census.run_of_thread(*id)?, mount))
        })
    }

    /// Takes the last sample, which is dated to the end of the recording.
    pub fn stop(&mut self, end_ns: u64) {
        self.sample(end_ns, true);
        self.review(self.window, end_ns, true);
        self.pace.due_ns = u64::MAX;
    }

    fn report_changes(&mut self, census: &mut Census) {
        for life in self.tree.changes.drain(..) {
            census.observe(&life);
            if life.thread == life.process {
                self.surveyor.observe(&life);
            }
        }
    }

    fn sample(&mut self, now_ns: u64, with_dormant: bool) {
        let window = std::mem::replace(&mut self.window, self.clock.window_of(now_ns));
        let is_new_second = window != self.window;
        let is_awake = |task: &Task| task.ran_since(now_ns.saturating_sub(DORMANT_NS));
        self.look(now_ns, |task| with_dormant || is_new_second || is_awake(task));
        let last_tid = self.loadavg.read(|text| Some(text.rsplit(' ').next()?.to_owned()));
        if is_new_second {
            self.tree.search();
        }
        // A container may be shown a made-up `loadavg`.
        if with_dormant || is_new_second || last_tid.is_none() || last_tid != self.last_tid {
            self.last_tid = last_tid;
            self.tree.grow();
        }
        // What ends a long wait may have slept as long.
        let with_dormant = self.tree.tasks.values().any(|task| task.left_long_wait(now_ns));
        self.look(now_ns, |task| with_dormant || task.turn.is_none());
        self.survey(now_ns);
        wakers::observe(&mut self.tree, now_ns);
        self.review(window, now_ns, is_new_second);
        self.samples += 1;
        self.pace.schedule();
    }

    fn look(&mut self, now_ns: u64, is_due: impl Fn(&Task) -> bool) {
        let Tree { tasks, processes, changes, .. } = &mut self.tree;
        let living = tasks.values_mut().filter(|task| task.ended_ns.is_none());
        for task in living.filter(|task| task.looked_ns < now_ns && is_due(task)) {
            let process = processes.get(&task.life.process);
            let landmarks = process.map(|process| process.landmarks).unwrap_or_default();
            task.look(&mut Look { clock: self.clock, now_ns, landmarks, names: &mut self.names });
            if let Some(at_ns) = task.ended_ns {
                task.close();
                changes.push(Life { at_ns, change: Life::EXITED, ..task.life });
            }
        }
    }

    /// Renews what is known of the processes that are due.
    fn survey(&mut self, now_ns: u64) {
        for Survey { process: id, landmarks, .. } in self.surveyor.survey(now_ns) {
            self.tree.processes.entry(id).and_modify(|process| process.landmarks = landmarks);
        }
        let due = self.tree.processes.iter_mut().filter(|(_, found)| found.survey_due_ns <= now_ns);
        for (id, process) in due {
            let Some(first) = self.tree.tasks.get(id).filter(|t| t.ended_ns.is_none()) else {
                continue;
            };
            let age_ns = now_ns.saturating_sub(first.life.born_ns);
            process.survey_due_ns = now_ns + age_ns.min(SURVEY_EVERY_NS);
            process.cpu_groups = self.quotas.groups_of(process.pid);
            let mount = process.holdings.mount.take();
            process.holdings = self.names.holdings(process.pid);
            process.holdings.mount = process.holdings.mount.take().or(mount);
            for port in &process.holdings.ports {
                self.ports.entry((*id, *port)).or_insert(now_ns);
            }
        }
    }

    /// Adds names, file I/O and throttling. They go to `window`, which has just ended or still runs.
    fn review(&mut self, window: u64, now_ns: u64, with_all: bool) {
        let throttled_ns = if with_all { self.quotas.take_throttled_ns() } else { HashMap::new() };
        let Tree { tasks, processes, changes, .. } = &mut self.tree;
        for task in tasks.values_mut() {
            let is_due = with_all || now_ns < task.life.born_ns + YOUNG_NS;
            if let Some(name) =
                (is_due && task.ended_ns.is_none()).then(|| task.review(window)).flatten()
            {
                task.life.name = census::name_bytes(&name);
                // An exec cannot be told from a new name, and calls for new landmarks.
                let is_first = task.life.thread == task.life.process;
                let change = if is_first { Life::EXECUTED } else { Life::RENAMED };
                changes.push(Life { at_ns: now_ns, change, ..task.life });
            }
            if with_all
                && let Some(process) = processes.get(&task.life.process)
                && let Some(second) = task.account.seconds.get_mut(&window)
            {
                let times = process.cpu_groups.iter().filter_map(|group| throttled_ns.get(group));
                second.throttled_ns += times.max().unwrap_or(&0);
            }
        }
    }

    pub fn flush(&mut self, flush: &Flush, census: &mut Census, evidence: &mut Evidence) {
        // Only the last flush ends inside a window.
        let last_window = self.clock.window_of(flush.to_ns - 1);
        if self.window <= last_window && flush.to_ns < flush.now_ns {
            self.sample(flush.now_ns, true);
        }
        self.report_changes(census);
        let histories = self.tree.tasks.values_mut().flat_map(|t| t.account.histories.values_mut());
        histories.for_each(odds::History::fit);
        let episodes = self.tree.tasks.values().flat_map(|task| task.account.episodes.values());
        let calls = episodes.map(|one| &one.wait).filter(|wait| wait.state == State::OUTBOUND);
        self.peers = calls.filter_map(|wait| wait.resource.as_ref()?.parse().ok()).collect();
        let tree = &self.tree;
        let write = |task: &Task| {
            let (thread, _) = census.thread(task.life.thread)?;
            let (guesses, evidence) = (HashMap::new(), &mut *evidence);
            Rows { flush, census, tree, task, thread, guesses, evidence }.write(last_window)
        };
        let sleeps: Vec<_> = tree.tasks.values().map(write).collect();
        for (Task { account, .. }, sleep) in self.tree.tasks.values_mut().zip(sleeps) {
            account.sleep = sleep;
            account.seconds = account.seconds.split_off(&(last_window + 1));
            account.forget_written();
        }
        self.flush_ports(flush, census, evidence);
        self.tree.floor_ns = flush.to_ns;
        self.tree.forget(flush.from_ns);
    }

    fn flush_ports(&mut self, flush: &Flush, census: &Census, evidence: &mut Evidence) {
        self.ports.retain(|(id, port), start_ns| {
            let (first, process) = (self.tree.tasks.get(id), self.tree.processes.get(id));
            let ended_ns = first.and_then(|task| task.ended_ns);
            let ts = flush.growing_since(*start_ns);
            let end_ts = flush.clock.utc(ended_ns.unwrap_or(u64::MAX).min(flush.to_ns));
            let row = census.thread(*id).filter(|_| ts < end_ts).map(|(thread, _)| SocketSpan {
                is_answered: false,
                ts,
                end_ts,
                thread,
                kind: "listen".into(),
                resource: local_port(*port),
            });
            evidence.add(row);
            ended_ns.is_none_or(|ns| ns > flush.to_ns)
                && process.is_some_and(|process| process.holdings.ports.contains(port))
        });
    }
}
