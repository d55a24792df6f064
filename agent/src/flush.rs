//! The stretch of time that one flush completes.

use whyidle_pipeline::Timestamp;
use whyidle_pipeline::tables::Event;

use crate::clock::Clock;

/// What every source needs to know about one flush.
pub struct Flush {
    pub clock: Clock,
    pub now_ns: u64,
    /// Start of the recording; nothing earlier is written.
    pub start_ns: u64,
    /// This flush completes the evidence from `from_ns` to `to_ns`.
    pub from_ns: u64,
    pub to_ns: u64,
    /// Rows that others refer to must be written again: a day or a recording has begun, or a
    /// flush was lost.
    pub repeat: bool,
}

impl Flush {
    /// Dates descriptive rows, with a copy for each day that this flush touches.
    pub fn stamp<Row: Clone>(
        &self,
        rows: impl IntoIterator<Item = Row>,
        ts: fn(&mut Row) -> &mut Timestamp,
    ) -> Vec<Row> {
        let now = self.clock.utc(self.now_ns);
        let day_before = Timestamp(now.day_start().0 - 1);
        let times = [self.crosses_midnight().then_some(day_before), Some(now)];
        let copies = |row: Row| {
            times.into_iter().flatten().map(move |time| {
                let mut copy = row.clone();
                *ts(&mut copy) = time;
                copy
            })
        };
        rows.into_iter().flat_map(copies).collect()
    }

    /// The `ts` of an interval that is still growing. Days that are over have their part already.
    pub fn growing_since(&self, start_ns: u64) -> Timestamp {
        self.clock.utc(start_ns.max(self.start_ns)).max(self.clock.utc(self.from_ns).day_start())
    }

    pub fn crosses_midnight(&self) -> bool {
        self.clock.utc(self.from_ns) < self.clock.utc(self.now_ns).day_start()
    }

    pub fn event(&self, kind: &str, detail: String, count: u64) -> Event {
        let ts = self.clock.utc(self.now_ns);
        Event { ts, kind: kind.into(), detail, count: count as i64, ..Event::default() }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::clock::SECOND_NS;

    pub const MIDNIGHT_US: i64 = 20_000 * 86_400_000_000;

    /// The recording starts at second 10 of the monotonic clock, and midnight falls at second 100.
    pub fn flush(from: u64, now: u64) -> Flush {
        Flush {
            clock: Clock::with_offset(MIDNIGHT_US * 1000 - 100 * SECOND_NS as i64),
            now_ns: now * SECOND_NS,
            start_ns: 10 * SECOND_NS,
            from_ns: from * SECOND_NS,
            to_ns: now * SECOND_NS,
            repeat: false,
        }
    }

    #[test]
    fn both_days_get_the_descriptions_of_a_flush_across_midnight() {
        let times = |flush: Flush| flush.stamp([Timestamp(0)], |row| row);
        assert_eq!(
            times(flush(99, 101)),
            [MIDNIGHT_US - 1, MIDNIGHT_US + 1_000_000].map(Timestamp)
        );
        assert_eq!(times(flush(101, 103)), [Timestamp(MIDNIGHT_US + 3_000_000)]);
    }

    #[test]
    fn a_growing_interval_is_not_written_again_for_a_finished_day() {
        assert_eq!(flush(99, 101).growing_since(0), Timestamp(MIDNIGHT_US - 90_000_000));
        assert_eq!(flush(101, 103).growing_since(0), Timestamp(MIDNIGHT_US));
    }
}
