//! One thread's time by UTC second: exact totals, and samples of its waits.

use std::collections::{BTreeMap, HashMap};

use whyidle_agent_ebpf::State;

use super::classify::Wait;
use super::odds::{History, Suspect};
use crate::clock::Clock;

/// One wait, from the first look that found it. A time-out that is only retried does not end it.
pub struct Episode {
    pub wait: Wait,
    pub since_ns: u64,
    /// The thread or child that it is known to be for.
    pub target: Option<u64>,
    pub was_retried: bool,
    pub end: End,
}

impl Episode {
    /// Goes on after a time-out, if `wait` is the same wait.
    pub fn retry(&mut self, wait: &Wait) -> bool {
        let is_same = (wait.state, &wait.resource) == (self.wait.state, &self.wait.resource);
        if is_same {
            (self.wait, self.was_retried, self.end) = (wait.clone(), true, End::Unseen);
        }
        is_same
    }
}

pub enum End {
    Unseen,
    TimedOut,
    Woken(Vec<Suspect>),
}

#[derive(Debug, Default)]
pub struct Second {
    pub life_ns: u64,
    pub running_ns: u64,
    pub queued_ns: u64,
    /// How long its cgroup was throttled, summed over the CPUs.
    pub throttled_ns: u64,
    /// The part of `running_ns` that the kernel spent on files.
    pub file_ns: u64,
    pub samples: Vec<Sample>,
}

/// A stretch of time next to a look that found the thread in an episode.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub episode: u64,
    pub end_ns: u64,
    pub length_ns: u64,
}

/// Whole seconds of one episode in which the thread never ran.
#[derive(Clone, Copy)]
pub struct Sleep {
    pub episode: u64,
    pub start_ns: u64,
    pub end_ns: u64,
}

#[derive(Default)]
pub struct Account {
    pub seconds: BTreeMap<u64, Second>,
    pub episodes: BTreeMap<u64, Episode>,
    pub histories: HashMap<State, History>,
    pub sleep: Option<Sleep>,
    /// Time on and queued for a CPU that the kernel reported too late to fit its interval.
    owed_ns: [u64; 2],
}

impl Account {
    pub fn begin(&mut self, episode: Episode) -> u64 {
        let number = self.episodes.last_key_value().map_or(0, |(number, _)| number + 1);
        self.episodes.insert(number, episode);
        number
    }

    /// Adds the interval between two looks, with its time on and queued for a CPU. Each half is a
    /// sample of the episode at its end, if the thread was blocked there.
    pub fn add(
        &mut self,
        clock: Clock,
        [start_ns, end_ns]: [u64; 2],
        active_ns: [u64; 2],
        episodes: [Option<u64>; 2],
    ) {
        let length_ns = end_ns.saturating_sub(start_ns);
        let mut room_ns = length_ns;
        let [running_ns, queued_ns] = [0, 1].map(|kind| {
            let due_ns = self.owed_ns[kind] + active_ns[kind];
            let paid_ns = due_ns.min(room_ns);
            room_ns -= paid_ns;
            // A thread that has blocked cannot still be queued: the debt is not for what follows.
            self.owed_ns[kind] = if episodes[1].is_some() { 0 } else { due_ns - paid_ns };
            self.backdate(kind, due_ns - paid_ns);
            paid_ns
        });
        let middle_ns = start_ns + length_ns / 2;
        for (half, episode) in [[start_ns, middle_ns], [middle_ns, end_ns]].iter().zip(episodes) {
            for window in clock.window_of(half[0])..=clock.window_of(half[1]) {
                let end_ns = half[1].min(clock.window_start_ns(window + 1));
                let part_ns = end_ns.saturating_sub(half[0].max(clock.window_start_ns(window)));
                if part_ns == 0 {
                    continue;
                }
                let part_of = |ns: u64| (ns as u128 * part_ns as u128 / length_ns as u128) as u64;
                let second = self.seconds.entry(window).or_default();
                second.life_ns += part_ns;
                second.running_ns += part_of(running_ns);
                second.queued_ns += part_of(queued_ns);
                let sample = |episode| Sample { episode, end_ns, length_ns: part_ns };
                second.samples.extend(episode.map(sample));
            }
        }
    }

    /// The kernel reports time in the queue when it ends, so the excess belongs to earlier time
    /// in which the thread was not seen blocked.
    fn backdate(&mut self, kind: usize, mut excess_ns: u64) {
        for second in self.seconds.values_mut().rev() {
            let sampled_ns: u64 = second.samples.iter().map(|sample| sample.length_ns).sum();
            let room_ns = second.blocked_ns().saturating_sub(sampled_ns / 2);
            let paid_ns = excess_ns.min(room_ns);
            *(if kind == 0 { &mut second.running_ns } else { &mut second.queued_ns }) += paid_ns;
            excess_ns -= paid_ns;
            self.owed_ns[kind] = self.owed_ns[kind].saturating_sub(paid_ns);
            if excess_ns == 0 {
                return;
            }
        }
    }

    /// Keeps the latest episode, and those that unwritten time refers to.
    pub fn forget_written(&mut self) {
        let samples = self.seconds.values().flat_map(|second| &second.samples);
        let needed = samples.map(|sample| sample.episode).chain(self.sleep.map(|s| s.episode));
        let first = needed.chain(self.episodes.keys().next_back().copied()).min();
        self.episodes = self.episodes.split_off(&first.unwrap_or(0));
    }
}

impl Second {
    pub fn blocked_ns(&self) -> u64 {
        self.life_ns.saturating_sub(self.running_ns + self.queued_ns)
    }

    /// The episode in which the thread slept through all of its time.
    pub fn slept_in(&self) -> Option<u64> {
        let episode = self.samples.first()?.episode;
        let is_one = self.samples.iter().all(|sample| sample.episode == episode);
        (is_one && self.running_ns + self.queued_ns == 0).then_some(episode)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::MILLISECOND_NS as MS;

    fn totals(account: &Account) -> Vec<[u64; 3]> {
        let seconds = account.seconds.values();
        seconds.map(|s| [s.life_ns / MS, s.running_ns / MS, s.queued_ns / MS]).collect()
    }

    #[test]
    fn an_interval_is_divided_at_the_second() {
        let mut account = Account::default();
        account.add(Clock::with_offset(0), [990 * MS, 1030 * MS], [20 * MS, 0], [Some(7), None]);
        assert_eq!(totals(&account), [[10, 5, 0], [30, 15, 0]]);
        let sample = Sample { episode: 7, end_ns: 1010 * MS, length_ns: 10 * MS };
        assert_eq!(account.seconds[&1].samples, [sample]);
    }

    #[test]
    fn a_long_time_in_the_queue_goes_back_to_when_it_was_spent() {
        let (mut account, clock) = (Account::default(), Clock::with_offset(0));
        account.add(clock, [920 * MS, 1000 * MS], [0, 0], [None, None]);
        account.add(clock, [1000 * MS, 1020 * MS], [10 * MS, 90 * MS], [None, None]);
        assert_eq!(totals(&account), [[80, 0, 80], [20, 10, 10]]);
    }
}
