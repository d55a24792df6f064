//! Everything is measured on the monotonic clock, as the kernel does, and stored as UTC.

use nix::time::ClockId;
use whyidle_pipeline::Timestamp;

pub const SECOND_NS: u64 = 1_000_000_000;
pub const MILLISECOND_NS: u64 = 1_000_000;

pub fn read_ns(clock: ClockId) -> u64 {
    clock.now().map_or(0, |time| time.tv_sec() as u64 * SECOND_NS + time.tv_nsec() as u64)
}

pub fn now_ns() -> u64 {
    read_ns(ClockId::CLOCK_MONOTONIC)
}

/// A fixed mapping from the monotonic clock to UTC. NTP's slewing moves both clocks alike.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Clock {
    offset_ns: i64,
}

impl Clock {
    pub fn read() -> Self {
        // The least of three, since being preempted between the two reads only makes it larger.
        let offset = |_| {
            let monotonic = now_ns();
            read_ns(ClockId::CLOCK_REALTIME) as i64 - monotonic as i64
        };
        Self { offset_ns: (0..3).map(offset).min().unwrap_or_default() }
    }

    pub fn utc(self, ns: u64) -> Timestamp {
        Timestamp((ns as i64 + self.offset_ns).div_euclid(1000))
    }

    /// Zero for a time before this boot.
    pub fn ns_of(self, time: Timestamp) -> u64 {
        time.0.saturating_mul(1000).saturating_sub(self.offset_ns).max(0) as u64
    }

    /// What the kernel adds to its clock so that windows are UTC seconds.
    pub fn phase_ns(self) -> u64 {
        self.offset_ns.rem_euclid(SECOND_NS as i64) as u64
    }

    pub fn window_of(self, ns: u64) -> u64 {
        (ns + self.phase_ns()) / SECOND_NS
    }

    pub fn window_start_ns(self, window: u64) -> u64 {
        (window * SECOND_NS).saturating_sub(self.phase_ns())
    }

    /// The clock to go on with if UTC has stepped by a second or more, as it does on resume from
    /// suspend. It moves by whole seconds, because the kernel's windows cannot move.
    pub fn stepped_to(self, current: Self) -> Option<Self> {
        let seconds = (current.offset_ns - self.offset_ns) as f64 / SECOND_NS as f64;
        let offset_ns = self.offset_ns + seconds.round() as i64 * SECOND_NS as i64;
        (seconds.abs() >= 1.0).then_some(Self { offset_ns })
    }

    #[cfg(test)]
    pub fn with_offset(offset_ns: i64) -> Self {
        Self { offset_ns }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_are_utc_seconds_before_and_after_a_step() {
        let clock = Clock::with_offset(1_700_000_000_123_456_789);
        assert_eq!(clock.stepped_to(Clock::with_offset(clock.offset_ns + 900_000_000)), None);
        let stepped =
            clock.stepped_to(Clock::with_offset(clock.offset_ns - 7_600_000_000)).unwrap();
        assert_eq!(stepped.offset_ns, clock.offset_ns - 8_000_000_000);
        for clock in [clock, stepped] {
            let start = clock.window_start_ns(clock.window_of(55_555_555_555));
            assert_eq!(clock.utc(start).0 % 1_000_000, 0);
            assert!((start..start + SECOND_NS).contains(&55_555_555_555));
        }
    }
}
