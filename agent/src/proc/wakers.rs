//! Guesses which thread a wait is for, which `/proc` does not say.
//!
//! When a wait ends, the suspects are the threads that ran in the same interval and are within its
//! reach: in the same process for a private futex, at the other end for a pipe. One that was itself
//! waiting for a thread only relayed the wake-up, or was woken by the waiter, so the search goes on
//! through its own reach. That leaves threads which were at work, or which a device or a timer woke.

use std::collections::HashSet;

use whyidle_agent_ebpf::State;

use super::account::{End, Episode};
use super::classify::{Reach, Wait};
use super::odds::{self, Guess, Suspect};
use super::task::Task;
use super::tree::Tree;
use crate::clock::MILLISECOND_NS;

/// A thread that starts a child or a thread only to wait for it does so this soon.
const SPAWN_NS: u64 = 100 * MILLISECOND_NS;
const LEAST_RUN_RATE: f64 = 0.02;
const MOST_SUSPECTS: usize = 32;
/// A thread that runs in fewer intervals than this is not at work.
const WORKING_RATE: f64 = 0.5;
/// An exit happens once, however much the thread ran before it.
const LEAST_EXIT_ODDS: f64 = 2.0;

/// Whether a thread of process `other` could end a wait of process `own`.
fn reaches(tree: &Tree, own: u64, wait: &Wait, other: u64) -> bool {
    let Some(process) = tree.processes.get(&other) else { return false };
    wait.reach.iter().any(|reach| match reach {
        Reach::OwnProcess => other == own,
        Reach::Children => process.parent == own,
        Reach::HolderOfPipe(end) => process.holdings.pipes.contains(end),
        Reach::HolderOfTcp(inode) => process.holdings.tcp_inodes.contains(inode),
        Reach::HolderOfUnixSocket => other == own || process.holdings.has_unix_socket,
        Reach::Anywhere => true,
    })
}

/// Whether a thread of the tree could end a wait of `task`.
fn passes_on(tree: &Tree, task: &Task, wait: &Wait) -> bool {
    !wait.reach.is_empty()
        && tree.processes.keys().any(|other| reaches(tree, task.life.process, wait, *other))
}

/// Whether it ended with its process, which wakes every thread for no reason of that thread's own.
fn was_cut_short(tree: &Tree, task: &Task) -> bool {
    let Some(first) = tree.tasks.get(&task.life.process) else { return false };
    let is_first = task.life.thread == task.life.process;
    let awaited_a_thread = || {
        let before = task.turn.as_ref().and_then(|turn| turn.woke_from.as_ref());
        before.is_some_and(|(_, wait)| wait.state == State::FUTEX)
    };
    task.ended_ns.is_some() && first.ended_ns.is_some() && (!is_first || awaited_a_thread())
}

/// Notes the suspects of the waits that the looks at `now_ns` found ended, and the targets of new ones.
pub fn observe(tree: &mut Tree, now_ns: u64) {
    let turned = || tree.tasks.values().filter(|task| task.ran_since(now_ns - 1));
    let woken: Vec<_> = turned()
        .filter(|task| !was_cut_short(tree, task))
        .filter_map(|task| {
            let turn = task.turn.as_ref().filter(|turn| turn.by_thread)?;
            let (episode, wait) = turn.woke_from.as_ref()?;
            let find = || suspects(tree, task, wait, turn.start_ns);
            passes_on(tree, task, wait).then(|| (task.life.thread, *episode, find()))
        })
        .collect();
    let targets: Vec<_> =
        turned().filter_map(|task| Some((task.life.thread, target(tree, task)?))).collect();
    for (id, episode, suspects) in woken {
        let Some(account) = tree.tasks.get_mut(&id).map(|task| &mut task.account) else { continue };
        if let Some(episode) = account.episodes.get_mut(&episode).filter(|e| e.target.is_none()) {
            account.histories.entry(episode.wait.state).or_default().add(suspects.clone());
            episode.was_retried |= matches!(episode.end, End::TimedOut);
            episode.end = End::Woken(suspects);
        }
    }
    for (id, target) in targets {
        let Some(task) = tree.tasks.get_mut(&id) else { continue };
        if let Some(episode) = task.episode.and_then(|n| task.account.episodes.get_mut(&n)) {
            episode.target = Some(target);
            if episode.wait.state == State::TIMER {
                episode.wait = Wait { state: State::CHILD_POLL, ..Wait::of(State::CHILD) };
            }
        }
    }
}

/// The thread or child that a thread's present wait is plainly for.
fn target(tree: &Tree, task: &Task) -> Option<u64> {
    let wait = &task.current()?.wait;
    let named = wait.awaited.and_then(|tid| tree.living(tid));
    let youngest_child = || {
        let is_child = |other: &&Task| {
            other.life.creator == task.life.thread && other.life.thread == other.life.process
        };
        tree.tasks.values().rev().filter(|other| other.ended_ns.is_none()).find(is_child)
    };
    let found = match wait.state {
        State::FUTEX => named.filter(|other| other.life.process == task.life.process),
        State::CHILD => named.or_else(youngest_child),
        // It has done nothing but sleep, again and again, since it started a child.
        State::TIMER if task.turn.as_ref()?.woke_from.is_some() => {
            youngest_child().filter(|child| task.worked_ns < child.life.born_ns + SPAWN_NS)
        }
        _ => None,
    };
    found.map(|other| other.life.thread)
}

fn suspects(tree: &Tree, waiter: &Task, wait: &Wait, since_ns: u64) -> Vec<Suspect> {
    let ran = |task: &&Task| task.ran_since(since_ns) && task.life.thread != waiter.life.thread;
    let mut unreached: Vec<_> = tree.tasks.values().filter(ran).collect();
    let (mut found, mut waits) = (Vec::new(), vec![(waiter.life.process, wait)]);
    while let Some((process, wait)) = waits.pop() {
        for task in unreached.extract_if(.., |task| reaches(tree, process, wait, task.life.process))
        {
            let Some(turn) = task.turn.as_ref().filter(|_| !was_cut_short(tree, task)) else {
                continue;
            };
            let before = turn.woke_from.as_ref().map(|(_, wait)| wait);
            let relayed = before.filter(|wait| passes_on(tree, task, wait));
            waits.extend(relayed.filter(|_| turn.by_thread).map(|wait| (task.life.process, wait)));
            // Where timing cannot tell threads apart, one at work is likelier than one that ticks.
            let prior = match before.map(|wait| wait.state) {
                _ if relayed.is_some() && !turn.by_timer => continue,
                _ if turn.by_timer && relayed.is_some() => 0.5,
                Some(State::TIMER | State::GIL) => 0.6,
                Some(State::OUTBOUND | State::INBOUND) => 0.9,
                _ => 1.0,
            };
            let (thread, has_exited) = (task.life.thread, task.ended_ns.is_some());
            let odds = prior / task.run_rate.max(LEAST_RUN_RATE);
            let odds = if has_exited { odds.max(LEAST_EXIT_ODDS) } else { odds };
            found.push(Suspect { thread, has_exited, odds });
        }
    }
    found.sort_by(|a, b| b.odds.total_cmp(&a.odds));
    found.truncate(MOST_SUSPECTS);
    found
}

/// The threads that an episode's time is for.
pub fn guess(tree: &Tree, task: &Task, episode: &Episode) -> Guess {
    if let Some(target) = episode.target {
        return vec![(target, 1.0)];
    }
    if episode.wait.reach.is_empty() || matches!(episode.end, End::TimedOut) {
        return Guess::new();
    }
    let history = task.account.histories.get(&episode.wait.state);
    let is_present =
        |id| tree.tasks.get(&id).is_some_and(|t| t.ended_ns.is_none_or(|ns| ns > episode.since_ns));
    let mut guess = match (&episode.end, history) {
        (End::Woken(suspects), Some(history)) => history.blame(suspects),
        _ => Guess::new(),
    };
    if guess.is_empty() {
        guess = history.map(|history| history.usual(is_present)).unwrap_or_default();
    }
    let may_be_a_sleep = episode.was_retried && matches!(episode.end, End::Woken(_));
    if guess.is_empty() && !may_be_a_sleep {
        guess = without_history(tree, task, episode);
    }
    guess
}

/// For a wait with no wake-ups to go by: the threads within reach that are at work, else the process
/// at the other end, else a thread that waits for a request or a person, else one that was started
/// just before the wait, as for a join.
fn without_history(tree: &Tree, task: &Task, episode: &Episode) -> Guess {
    let (own, wait) = (task.life.process, &episode.wait);
    let others = || {
        let living = tree.tasks.values().filter(|other| other.ended_ns.is_none());
        living.filter(|other| other.life.thread != task.life.thread)
    };
    let reached: HashSet<_> =
        tree.processes.keys().copied().filter(|id| reaches(tree, own, wait, *id)).collect();
    let within_reach = || others().filter(|other| reached.contains(&other.life.process));
    let is_working = |other: &&Task| {
        other.run_rate > WORKING_RATE && other.current().is_none_or(|e| e.wait.state == State::FILE)
    };
    let working = within_reach().filter(is_working).map(|other| (other.life.thread, 1.0));
    let working = odds::likeliest(working.take(MOST_SUSPECTS).collect());
    if !working.is_empty() || reached.is_empty() {
        return working;
    }
    let is_channel =
        |reach: &Reach| matches!(reach, Reach::HolderOfPipe(_) | Reach::HolderOfTcp(_));
    let other_end =
        within_reach().find(|other| other.life.process != own && wait.reach.iter().all(is_channel));
    let awaits_demand = |other: &&Task| {
        other.current().is_some_and(|e| matches!(e.wait.state, State::INBOUND | State::TERMINAL))
    };
    let is_new = |other: &&Task| {
        other.life.born_ns > task.life.born_ns
            && other.life.born_ns.abs_diff(episode.since_ns) < SPAWN_NS
    };
    let found = other_end
        .or_else(|| others().find(awaits_demand))
        .or_else(|| within_reach().filter(is_new).max_by_key(|other| other.life.thread));
    Vec::from_iter(found.map(|other| (other.life.thread, 1.0)))
}

/// The thread that stands for `waker` at `ns`: before its birth, its nearest older ancestor.
pub fn at_time(tree: &Tree, waiter: u64, mut waker: u64, ns: u64) -> u64 {
    while let Some(task) = tree.tasks.get(&waker)
        && task.life.born_ns > ns
        && task.life.creator != waiter
        && tree.tasks.contains_key(&task.life.creator)
    {
        waker = task.life.creator;
    }
    waker
}
