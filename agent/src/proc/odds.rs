//! Weighs the threads that could have ended a wait, by how well each explains the waits before it.
//!
//! Each wake-up had one cause. A thread that runs in a tenth of all intervals, and ran in this one,
//! makes the wake-up ten times as likely as chance; one that always runs says nothing. Expectation
//! maximization finds the shares of the causes that explain the recent wake-ups best. A thread that
//! was there by accident gets none, because the true one explains those wake-ups too.

use std::collections::VecDeque;

const REMEMBERED_WAKE_UPS: usize = 48;
const ROUNDS: usize = 16;
/// The odds of a cause that was not seen. Below those of any thread that runs all the time.
const UNSEEN_ODDS: f64 = 0.4;
/// A suspect with less than this part of the likeliest one's weight is dropped.
const LEAST_PART: f64 = 0.2;
/// Fewer wake-ups than this say too little about a wait that has not ended.
const ENOUGH_WAKE_UPS: usize = 3;

/// A thread that ran when a wait ended, and could have ended it.
#[derive(Clone, Copy, Debug)]
pub struct Suspect {
    pub thread: u64,
    /// Threads that exit as they wake the waiter are judged as one, since each is seen only once.
    pub has_exited: bool,
    pub odds: f64,
}

impl Suspect {
    fn class(&self) -> u64 {
        if self.has_exited { 0 } else { self.thread }
    }
}

/// Threads, with shares that add up to 1; or none.
pub type Guess = Vec<(u64, f64)>;

/// The latest wake-ups from one kind of wait of one thread.
#[derive(Default)]
pub struct History {
    wake_ups: VecDeque<Vec<Suspect>>,
    /// By [`Suspect::class`], in order.
    shares: Vec<(u64, f64)>,
    unseen_share: f64,
    is_stale: bool,
}

impl History {
    pub fn add(&mut self, suspects: Vec<Suspect>) {
        if self.wake_ups.len() == REMEMBERED_WAKE_UPS {
            self.wake_ups.pop_front();
        }
        self.wake_ups.push_back(suspects);
        self.is_stale = true;
    }

    /// Brings the shares up to date.
    pub fn fit(&mut self) {
        if !std::mem::take(&mut self.is_stale) {
            return;
        }
        let mut classes: Vec<_> = self.wake_ups.iter().flatten().map(Suspect::class).collect();
        classes.sort_unstable();
        classes.dedup();
        let index = |suspect: &Suspect| classes.partition_point(|class| *class < suspect.class());
        let unseen = classes.len();
        let rows = self.wake_ups.iter().map(|suspects| {
            let seen = suspects.iter().map(|suspect| (index(suspect), suspect.odds));
            seen.chain([(unseen, UNSEEN_ODDS)]).collect()
        });
        let rows: Vec<Vec<_>> = rows.collect();
        let mut shares = vec![1.0; unseen + 1];
        for _ in 0..ROUNDS {
            let mut next = vec![0.0; unseen + 1];
            for row in &rows {
                let total: f64 = row.iter().map(|(class, odds)| shares[*class] * odds).sum();
                for (class, odds) in row {
                    next[*class] += shares[*class] * odds / total / rows.len() as f64;
                }
            }
            shares = next;
        }
        self.unseen_share = shares[unseen];
        self.shares = classes.into_iter().zip(shares).collect();
    }

    /// Who ended a wait that had these suspects. None, if an unseen cause is likelier.
    pub fn blame(&self, suspects: &[Suspect]) -> Guess {
        let share = |class| self.shares.iter().find(|(known, _)| *known == class);
        let weigh = |s: &Suspect| Some((s.thread, share(s.class())?.1 * s.odds));
        let weights: Guess = suspects.iter().filter_map(weigh).collect();
        let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
        if total > self.unseen_share * UNSEEN_ODDS { likeliest(weights) } else { Guess::new() }
    }

    /// Who usually ends such waits, of the threads that are `present`.
    pub fn usual(&self, present: impl Fn(u64) -> bool) -> Guess {
        let shares: Guess = self.shares.iter().copied().filter(|(id, _)| present(*id)).collect();
        let total: f64 = shares.iter().map(|(_, share)| share).sum();
        let is_known = self.wake_ups.len() >= ENOUGH_WAKE_UPS && total > 0.3;
        if is_known { likeliest(shares) } else { Guess::new() }
    }
}

/// The largest weights, as shares.
pub fn likeliest(mut weights: Guess) -> Guess {
    let most = weights.iter().map(|(_, weight)| *weight).fold(0.0, f64::max);
    weights.retain(|(_, weight)| *weight > most * LEAST_PART);
    let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
    weights.into_iter().map(|(thread, weight)| (thread, weight / total)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn suspect(thread: u64, odds: f64) -> Suspect {
        Suspect { thread, has_exited: false, odds }
    }

    fn history(wake_up: impl Fn(u64) -> Vec<Suspect>) -> History {
        let mut history = History::default();
        (0..40).for_each(|index| history.add(wake_up(index)));
        history.fit();
        history
    }

    #[test]
    fn workers_that_take_turns_outweigh_a_ticker_and_a_coincidence() {
        let wake_up = |index: u64| {
            let mut suspects = vec![suspect(1 + index % 2, 8.0), suspect(8, 0.7)];
            suspects.extend(index.is_multiple_of(19).then(|| suspect(9, 20.0)));
            suspects
        };
        let history = history(wake_up);
        assert_eq!(history.blame(&wake_up(19)), [(2, 1.0)]);
        let usual: Vec<_> = history.usual(|_| true).iter().map(|(thread, _)| *thread).collect();
        assert_eq!(usual, [1, 2]);
    }

    #[test]
    fn a_new_child_for_each_batch_outweighs_a_thread_that_always_runs() {
        let child = |index| Suspect { has_exited: true, ..suspect(100 + index, 4.0) };
        let wake_up = |index| vec![child(index), suspect(8, 1.0)];
        assert_eq!(history(wake_up).blame(&wake_up(39)), [(139, 1.0)]);
    }

    #[test]
    fn nobody_is_blamed_for_wake_ups_that_no_thread_goes_with() {
        let history = history(|index| Vec::from_iter((index % 5 == 0).then(|| suspect(9, 1.0))));
        assert_eq!((history.blame(&[suspect(9, 1.0)]), history.usual(|_| true)), (vec![], vec![]));
    }
}
