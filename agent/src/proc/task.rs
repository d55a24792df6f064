//! One thread: looks at it, and keeps its account.

use std::collections::HashMap;

use whyidle_agent_ebpf::{Landmarks, Life, State};

use super::account::{Account, End, Episode};
use super::classify::{Classifier, Wait};
use super::descriptors::Names;
use super::files::{self, Held, Memory};
use super::parse::{self, Counters, Position, Stat};
use crate::clock::{Clock, MILLISECOND_NS, SECOND_NS};

/// More time on a CPU than it takes to retry a wait.
const WORK_NS: u64 = MILLISECOND_NS;
/// The same after a sleep a hundred times as long, which leaves the caches cold.
const COLD_WORK_NS: u64 = 4 * MILLISECOND_NS;
/// [`Task::run_rate`] is a mean of about this many looks.
const RATE_LOOKS: u32 = 128;
/// System time counts as file I/O only up to what the I/O could have cost.
const MOST_NS_PER_BYTE: u64 = 10;
const MOST_NS_PER_FAULT: u64 = 100_000;

pub struct Task {
    /// Its identity, as the census has it.
    pub life: Life,
    pub account: Account,
    pub looked_ns: u64,
    pub ended_ns: Option<u64>,
    /// The episode that it is blocked in.
    pub episode: Option<u64>,
    /// The last interval in which it ran.
    pub turn: Option<Turn>,
    /// The share of intervals in which it runs.
    pub run_rate: f64,
    /// When it last did more than sleep on a timer.
    pub worked_ns: u64,
    /// The mount of the last file that it waited for.
    pub mount: Option<String>,
    /// Whether it has run since its children were listed.
    pub may_have_forked: bool,
    /// The episode whose time-out the last look found it handling, and the time on a CPU that is left for a retry.
    timed_out: Option<(u64, u64)>,
    looks: u32,
    folder: String,
    schedstat: Option<Held>,
    syscall: Held,
    counters: Counters,
    /// As of the last review.
    stat: Stat,
    disk_bytes: u64,
    reviewed_ns: u64,
    /// Its last wait on each number of sockets that were all known.
    socket_waits: HashMap<usize, Wait>,
}

pub struct Turn {
    pub start_ns: u64,
    pub end_ns: u64,
    /// The episode that it woke from, with that one's wait; `None` if it was running already.
    pub woke_from: Option<(u64, Wait)>,
    /// Whether the wait may have timed out, and whether another thread may have ended it.
    pub by_timer: bool,
    pub by_thread: bool,
}

/// What a look at one thread needs from outside it.
pub struct Look<'a> {
    pub clock: Clock,
    pub now_ns: u64,
    pub landmarks: Landmarks,
    pub names: &'a mut Names,
}

enum Seen {
    Running,
    Blocked(Wait),
    Gone,
}

pub fn tick_ns() -> u64 {
    SECOND_NS / procfs::ticks_per_second()
}

impl Task {
    pub fn new(life: Life, stat: Stat, has_schedstat: bool) -> Self {
        let folder = format!("/proc/{}/task/{}", life.pid, life.tid);
        Self {
            life,
            account: Account::default(),
            looked_ns: life.born_ns,
            ended_ns: None,
            episode: None,
            turn: None,
            run_rate: 0.0,
            worked_ns: life.born_ns,
            mount: None,
            may_have_forked: true,
            timed_out: None,
            looks: 0,
            schedstat: has_schedstat.then(|| Held::new(format!("{folder}/schedstat"))),
            syscall: Held::new(format!("{folder}/syscall")),
            folder,
            counters: Counters::default(),
            stat: Stat { major_faults: 0, system_ticks: 0, ..stat },
            disk_bytes: 0,
            reviewed_ns: 0,
            socket_waits: HashMap::new(),
        }
    }

    /// For a thread that was running already: what it has used so far is not counted.
    pub fn found(life: Life, stat: Stat, has_schedstat: bool) -> Self {
        let mut task = Self::new(life, stat.clone(), has_schedstat);
        (task.looked_ns, task.worked_ns) = (life.at_ns, life.at_ns);
        task.counters = task.read_counters().unwrap_or_default();
        (task.stat, task.disk_bytes) = (stat, task.read_disk_bytes());
        task
    }

    /// What it is blocked on at this moment, if it is.
    pub fn wait(&mut self, look: &mut Look) -> Option<Wait> {
        if let Seen::Blocked(wait) = self.see(look) { Some(wait) } else { None }
    }

    fn read_disk_bytes(&self) -> u64 {
        let io = self.read("io");
        ["read_bytes:", "write_bytes:"].iter().filter_map(|name| parse::field(&io, name)).sum()
    }

    pub fn current(&self) -> Option<&Episode> {
        self.account.episodes.get(&self.episode?)
    }

    pub fn ran_since(&self, ns: u64) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.end_ns > ns)
    }

    /// Whether the look at `now_ns` found that some thread had ended a wait of over a second.
    pub fn left_long_wait(&self, now_ns: u64) -> bool {
        let turn = self.turn.as_ref().filter(|turn| turn.end_ns == now_ns && turn.by_thread);
        let left = turn.and_then(|turn| self.account.episodes.get(&turn.woke_from.as_ref()?.0));
        left.is_some_and(|left| !left.wait.reach.is_empty() && left.since_ns + SECOND_NS < now_ns)
    }

    pub fn children(&self) -> Vec<i32> {
        let list = self.read("children");
        list.split_ascii_whitespace().filter_map(|pid| pid.parse().ok()).collect()
    }

    fn read(&self, name: &str) -> String {
        files::text(&format!("{}/{name}", self.folder))
    }

    /// `None` once the thread has ended, even if its id is in use again.
    fn read_stat(&self) -> Option<Stat> {
        let stat = parse::stat(&self.read("stat"))?;
        (stat.start_ticks == self.stat.start_ticks && !matches!(stat.state, 'Z' | 'X'))
            .then_some(stat)
    }

    fn read_counters(&self) -> Option<Counters> {
        if let Some(schedstat) = &self.schedstat {
            return schedstat.read(parse::schedstat);
        }
        let stat = self.read_stat()?;
        Some(Counters {
            running_ns: (stat.user_ticks + stat.system_ticks) * tick_ns(),
            queued_ns: 0,
            // Without a count, it must be taken to have run.
            turns: parse::field(&self.read("status"), "voluntary_ctxt_switches:")
                .unwrap_or(self.counters.turns + 1),
        })
    }

    /// Accounts for the time since the last look.
    pub fn look(&mut self, look: &mut Look) {
        let (start_ns, before) = (self.looked_ns, self.episode);
        let counters = self.read_counters();
        let has_run = counters != Some(self.counters) || before.is_none();
        self.looks = (self.looks + 1).min(RATE_LOOKS);
        self.run_rate += (f64::from(u8::from(has_run)) - self.run_rate) / f64::from(self.looks);
        let previous = self.counters;
        self.counters = counters.unwrap_or(previous);
        let mut active_ns = [
            self.counters.running_ns.saturating_sub(previous.running_ns),
            self.counters.queued_ns.saturating_sub(previous.queued_ns),
        ];
        let mut end_ns = look.now_ns.max(start_ns);
        if has_run {
            let seen = if counters.is_some() { self.see(look) } else { Seen::Gone };
            if matches!(seen, Seen::Gone) {
                end_ns = end_ns
                    .min(start_ns + (active_ns[0] + active_ns[1]).max((end_ns - start_ns) / 2));
                self.ended_ns = Some(end_ns);
                if counters.is_none() && before.is_none() {
                    active_ns[0] = end_ns - start_ns;
                }
            }
            self.take_turn(seen, active_ns[0], look.now_ns);
        } else if self.current().is_some_and(|episode| episode.wait.is_unsure)
            && let Seen::Blocked(wait) = self.see(look)
            && let Some(episode) = before.and_then(|number| self.account.episodes.get_mut(&number))
        {
            episode.wait = Wait { deadline_ns: episode.wait.deadline_ns, ..wait };
        }
        self.account.add(look.clock, [start_ns, end_ns], active_ns, [before, self.episode]);
        self.looked_ns = end_ns;
    }

    fn take_turn(&mut self, seen: Seen, running_ns: u64, now_ns: u64) {
        let start_ns = self.looked_ns;
        let wait = if let Seen::Blocked(wait) = seen { Some(wait) } else { None };
        let has_worked = running_ns > WORK_NS;
        if has_worked || wait.as_ref().is_some_and(|wait| wait.state != State::TIMER) {
            self.worked_ns = now_ns;
        }
        self.may_have_forked = true;
        let mut turn =
            Turn { start_ns, end_ns: now_ns, woke_from: None, by_timer: false, by_thread: false };
        let (mut retried, timed_out) = (None, self.timed_out.take());
        if let Some(number) = self.episode
            && let Some(episode) = self.account.episodes.get_mut(&number)
        {
            turn.woke_from = Some((number, episode.wait.clone()));
            turn.by_timer = episode.wait.deadline_ns.is_some_and(|ns| ns <= now_ns);
            let slept_ns =
                self.turn.as_ref().map_or(0, |last| start_ns.saturating_sub(last.end_ns));
            let allowed_ns = (slept_ns / 100).clamp(WORK_NS, COLD_WORK_NS);
            let left_ns = allowed_ns.checked_sub(running_ns).filter(|_| turn.by_timer);
            if left_ns.is_some() && wait.as_ref().is_some_and(|wait| episode.retry(wait)) {
                retried = Some(number);
            } else {
                self.timed_out = left_ns.filter(|_| wait.is_none()).map(|ns| (number, ns));
                // A time-out that is shorter than an interval has always passed, whatever woke it.
                let is_brief = episode.since_ns == start_ns || episode.was_retried;
                turn.by_thread = !turn.by_timer || is_brief;
                episode.end = if turn.by_timer { End::TimedOut } else { End::Unseen };
            }
        } else if let Some((number, left_ns)) = timed_out
            && running_ns <= left_ns
            && let Some(episode) = self.account.episodes.get_mut(&number)
        {
            self.timed_out = wait.is_none().then_some((number, left_ns - running_ns));
            retried = wait.as_ref().is_some_and(|wait| episode.retry(wait)).then_some(number);
        }
        self.turn = Some(turn);
        self.episode = retried.or_else(|| {
            let (wait, end) = (wait?, End::Unseen);
            let episode = Episode { wait, since_ns: now_ns, target: None, was_retried: false, end };
            Some(self.account.begin(episode))
        });
    }

    fn see(&mut self, look: &mut Look) -> Seen {
        let position = self.syscall.read(parse::syscall);
        let known = match &position {
            Some(Position::Running) => return Seen::Running,
            Some(Position::InCall(call)) => {
                let (pid, landmarks, after_ns) =
                    (self.life.pid as i32, look.landmarks, self.looked_ns);
                let (names, memory) = (&mut *look.names, Memory::of(pid));
                Classifier { pid, landmarks, names, memory, after_ns }.wait_in(call)
            }
            _ => None,
        };
        let mut wait = match known {
            Some(wait) => wait,
            None => match self.read_stat() {
                None => return Seen::Gone,
                Some(Stat { state: 'R', .. }) if position.is_none() => return Seen::Running,
                // It has woken since, and only a page fault blocks outside a call.
                Some(Stat { state: 'R', .. }) if position == Some(Position::Elsewhere) => {
                    Wait::of(State::FILE)
                }
                Some(stat) => Wait::from_channel(&self.read("wchan"), stat.state),
            },
        };
        match (wait.state, &position) {
            (State::FILE, Some(Position::Elsewhere)) => wait.detail = Some("fault"),
            (State::FILE, _) if wait.resource.is_some() => {
                // A FIFO has a path and a mount, as a file does.
                match Wait::from_channel(&self.read("wchan"), 'S') {
                    fifo if fifo.state == State::PIPE => wait = fifo,
                    _ => self.mount = wait.resource.clone(),
                }
            }
            (State::KERNEL, Some(Position::InCall(call))) => {
                wait.resource = Some(format!("system call {}", call.number));
            }
            // Until it can be looked up, a new connection is taken for one more of the same.
            _ if wait.is_unsure => {
                if let Some(known) = self.socket_waits.get(&wait.sockets) {
                    let Wait { state, resource, reach, .. } = known.clone();
                    wait = Wait { state, resource, reach, ..wait };
                }
            }
            _ if wait.sockets > 0 => drop(self.socket_waits.insert(wait.sockets, wait.clone())),
            _ => {}
        }
        Seen::Blocked(wait)
    }

    /// Reads the slower counters, if it has run. Returns its name if that has changed.
    pub fn review(&mut self, window: u64) -> Option<String> {
        if !self.ran_since(self.reviewed_ns) {
            return None;
        }
        self.reviewed_ns = self.looked_ns;
        let (stat, disk_bytes) = (self.read_stat()?, self.read_disk_bytes());
        let bytes = disk_bytes.saturating_sub(std::mem::replace(&mut self.disk_bytes, disk_bytes));
        let faults = stat.major_faults.saturating_sub(self.stat.major_faults);
        let system_ns = stat.system_ticks.saturating_sub(self.stat.system_ticks) * tick_ns();
        if let Some(second) = self.account.seconds.get_mut(&window) {
            second.file_ns += system_ns.min(bytes * MOST_NS_PER_BYTE + faults * MOST_NS_PER_FAULT);
        }
        let old = std::mem::replace(&mut self.stat, stat);
        (old.name != self.stat.name).then(|| self.stat.name.clone())
    }

    /// Gives back the descriptors of a thread that has ended.
    pub fn close(&mut self) {
        self.schedstat = None;
        self.syscall.release();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The episode after each look: its time in ms, time on a CPU in µs, and whether it is blocked.
    fn episodes(looks: &[(u64, u64, bool)]) -> Vec<Option<u64>> {
        let mut task = Task::new(bytemuck::Zeroable::zeroed(), Stat::default(), false);
        let look = |&(at_ms, running_us, is_blocked): &(u64, u64, bool)| {
            let now_ns = at_ms * MILLISECOND_NS;
            let wait = Wait { deadline_ns: Some(now_ns + 1), ..Wait::of(State::FUTEX) };
            task.looked_ns = now_ns - 25 * MILLISECOND_NS;
            let seen = if is_blocked { Seen::Blocked(wait) } else { Seen::Running };
            task.take_turn(seen, running_us * 1000, now_ns);
            task.episode
        };
        looks.iter().map(look).collect()
    }

    #[test]
    fn a_retry_is_the_same_wait_even_if_a_look_catches_it_and_work_is_not() {
        let caught = [(100, 0, true), (500, 100, false), (525, 0, false), (550, 200, true)];
        assert_eq!(episodes(&caught), [Some(0), None, None, Some(0)]);
        let worked = [(100, 0, true), (500, 100, false), (525, 9000, true)];
        assert_eq!(episodes(&worked), [Some(0), None, Some(1)]);
        let cold = [(100, 0, true), (500, 2000, true), (550, 2000, true)];
        assert_eq!(episodes(&cold), [Some(0), Some(0), Some(1)]);
    }
}
