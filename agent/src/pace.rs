//! How often a recording polls its sources. Waking up is most of what a poll costs, and a host whose jobs are
//! in their stride has nothing that cannot wait.

use std::time::Duration;

use crate::clock::{MILLISECOND_NS, SECOND_NS};

pub const QUICK: Duration = Duration::from_millis(100);
const SLOW_NS: u64 = 500 * MILLISECOND_NS;
/// The GPUs are polled on the monotonic clock's seconds, and have mostly answered by then.
const AFTER_THE_BEAT_NS: u64 = 100 * MILLISECOND_NS;
/// By then no process is young enough to be searched for `libcuda` more often than the slow pace allows.
const CALM_AFTER_NS: u64 = 25 * SECOND_NS;

pub struct Pace {
    news_ns: u64,
}

impl Pace {
    pub fn new(now_ns: u64) -> Self {
        Self { news_ns: now_ns }
    }

    pub fn quicken(&mut self, now_ns: u64) {
        self.news_ns = now_ns;
    }

    pub fn pause(&self, now_ns: u64) -> Duration {
        if now_ns < self.news_ns + CALM_AFTER_NS {
            return QUICK;
        }
        Duration::from_nanos(SLOW_NS - (now_ns - AFTER_THE_BEAT_NS) % SLOW_NS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_calm_host_is_polled_just_after_its_gpus_until_there_is_news() {
        let mut pace = Pace::new(0);
        let pause_ms = |pace: &Pace, ms| pace.pause(ms * MILLISECOND_NS).as_millis();
        let times = [24_000, 26_000, 26_100, 26_130, 26_610];
        assert_eq!(times.map(|ms| pause_ms(&pace, ms)), [100, 100, 500, 470, 490]);
        pace.quicken(30 * SECOND_NS);
        assert_eq!([30_100, 54_100, 55_100].map(|ms| pause_ms(&pace, ms)), [100, 100, 500]);
    }
}
