//! When to take the next sample.

use std::hash::{BuildHasher, RandomState};

use nix::time::ClockId;

use crate::clock::{self, MILLISECOND_NS, SECOND_NS};

const USUAL_PAUSE_NS: u64 = 25 * MILLISECOND_NS;
/// Sampling slows down rather than take more than one part in this many of a core.
const PAUSE_PER_COST: u64 = 25;
/// Unused allowance is kept this long, so that one costly sample does not delay the next.
const SAVED_NS: u64 = 3 * SECOND_NS;

#[derive(Default)]
pub struct Pace {
    pub due_ns: u64,
    /// The sampling thread's CPU time at the last sample, and its mean for one.
    used_ns: Option<u64>,
    cost_ns: u64,
    /// When the CPU time that was used so far will have been earned.
    paid_ns: u64,
    random: RandomState,
}

impl Pace {
    /// Call after each sample, always from the same thread.
    pub fn schedule(&mut self) {
        let used_ns = clock::read_ns(ClockId::CLOCK_THREAD_CPUTIME_ID);
        let cost_ns = used_ns.saturating_sub(self.used_ns.replace(used_ns).unwrap_or(used_ns));
        self.cost_ns = (self.cost_ns * 31 + cost_ns) / 32;
        let now_ns = clock::now_ns();
        self.paid_ns = self.paid_ns.max(now_ns.saturating_sub(SAVED_NS)) + cost_ns * PAUSE_PER_COST;
        // The mean is slow to rise when a tree grows at once.
        let owed_ns = self.paid_ns.saturating_sub(now_ns) / PAUSE_PER_COST;
        self.due_ns = now_ns + pause_ns(self.cost_ns.max(owed_ns), self.random.hash_one(now_ns));
    }
}

/// Varies by 30% each way, so that sampling cannot fall into step with the job.
fn pause_ns(cost_ns: u64, random: u64) -> u64 {
    let mean_ns = (cost_ns * PAUSE_PER_COST).clamp(USUAL_PAUSE_NS, SECOND_NS);
    mean_ns * (700 + random % 601) / 1000
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_costly_tree_is_sampled_less_often() {
        assert_eq!(pause_ns(MILLISECOND_NS / 10, 300), USUAL_PAUSE_NS);
        assert_eq!(pause_ns(8 * MILLISECOND_NS, 300), 200 * MILLISECOND_NS);
    }
}
