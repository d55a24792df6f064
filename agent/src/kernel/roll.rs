//! Chooses the threads that a flush looks at. Most sleep for hours, and copying them all from the kernel would be
//! the largest part of its work.

use whyidle_agent_ebpf::Thread;

use crate::clock::SECOND_NS;
use crate::flush::Flush;
use crate::memory::{self, QuickMap};

/// How often an interval that goes on is written again. `spans.sql` bridges the time since.
const CHECKPOINT_NS: u64 = 20 * SECOND_NS;
/// Asking for one thread costs about as much as walking past this many.
const WALKED_PER_ASKED: usize = 4;

#[derive(Default)]
pub struct Roll {
    /// Those with a sum or a span since the last flush. No other can have begun an interval.
    stirred: QuickMap<u64, ()>,
    /// As of the last walk, unless threads have come or gone since, or events were lost.
    count: Option<usize>,
}

impl Roll {
    pub fn stir(&mut self, thread: u64) {
        self.stirred.insert(thread, ());
    }

    pub fn doubt(&mut self) {
        self.count = None;
    }

    pub fn walked(&mut self, count: usize) {
        self.count = Some(count);
    }

    /// The threads to ask for, or `None` to walk them all.
    pub fn take(&mut self, flush: &Flush) -> Option<Vec<u64>> {
        let stirred = Vec::from_iter(self.stirred.drain().map(|(thread, ())| thread));
        memory::shrink(&mut self.stirred);
        let are_few = self.count.is_some_and(|count| stirred.len() * WALKED_PER_ASKED < count);
        (are_few && !checkpoints_all(flush)).then_some(stirred)
    }

    /// Whether to write what the thread is doing now.
    pub fn needs_checkpoint(&mut self, thread: &Thread, flush: &Flush) -> bool {
        if thread.since_ns >= flush.to_ns {
            self.stir(thread.id);
            return false;
        }
        thread.since_ns >= flush.from_ns || checkpoints_all(flush)
    }
}

fn checkpoints_all(flush: &Flush) -> bool {
    flush.repeat || flush.from_ns / CHECKPOINT_NS != flush.to_ns / CHECKPOINT_NS
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flush::tests::flush;

    #[test]
    fn sleepers_are_left_alone_between_checkpoints_unless_something_is_in_doubt() {
        let mut roll = Roll::default();
        assert_eq!(roll.take(&flush(30, 32)), None);
        roll.walked(100);
        roll.stir(7);
        assert_eq!(roll.take(&flush(32, 34)), Some(vec![7]));
        assert_eq!(roll.take(&flush(34, 36)), Some(vec![]));
        assert_eq!(roll.take(&Flush { repeat: true, ..flush(36, 38) }), None);
        assert_eq!(roll.take(&flush(38, 40)), None);
        (0..25).for_each(|thread| roll.stir(thread));
        assert_eq!(roll.take(&flush(40, 42)), None);
        roll.doubt();
        assert_eq!(roll.take(&flush(42, 44)), None);
    }

    #[test]
    fn a_wait_is_written_by_the_first_flush_that_reaches_it_and_then_every_twenty_seconds() {
        let mut roll = Roll::default();
        let thread = Thread { id: 7, since_ns: 32 * SECOND_NS + 1, ..Thread::BLANK };
        roll.walked(100);
        roll.stir(thread.id);
        let is_written = |to: &u64| {
            let flush = flush(to - 2, *to);
            roll.take(&flush).is_none_or(|threads| threads.contains(&thread.id))
                && roll.needs_checkpoint(&thread, &flush)
        };
        assert_eq!(Vec::from_iter((32..90).step_by(2).filter(is_written)), [34, 40, 60, 80]);
    }
}
