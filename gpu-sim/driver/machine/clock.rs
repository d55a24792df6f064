//! Device time: microseconds on the monotonic clock since the driver was loaded.

use std::ffi::{c_int, c_long};
use std::time::{SystemTime, UNIX_EPOCH};

const CLOCK_MONOTONIC: c_int = 1;

/// A real driver is up long before its clients, so their first read finds full sample rings.
const UPTIME_AT_INSTALL_US: i64 = 30_000_000;

#[repr(C)]
struct Timespec {
    seconds: c_long,
    nanoseconds: c_long,
}

unsafe extern "C" {
    safe fn clock_gettime(clock: c_int, time: &mut Timespec) -> c_int;
}

/// Device time zero, on two other clocks.
#[derive(Debug, Clone, Copy, Default)]
pub struct Clock {
    pub origin_boot_us: i64,
    pub origin_utc_us: i64,
}

impl Clock {
    pub fn start() -> Clock {
        let utc = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Clock {
            origin_boot_us: monotonic_us() - UPTIME_AT_INSTALL_US,
            origin_utc_us: utc.as_micros() as i64 - UPTIME_AT_INSTALL_US,
        }
    }

    pub fn now(self) -> u64 {
        (monotonic_us() - self.origin_boot_us).max(0) as u64
    }

    pub fn utc_us(self, time: u64) -> i64 {
        self.origin_utc_us + time as i64
    }

    pub fn boot_us(self, time: u64) -> i64 {
        self.origin_boot_us + time as i64
    }
}

/// `Instant` reads the same clock, but its value cannot be passed between processes.
#[allow(clippy::unnecessary_cast, reason = "c_long is narrower on 32-bit targets")]
fn monotonic_us() -> i64 {
    let mut time = Timespec { seconds: 0, nanoseconds: 0 };
    clock_gettime(CLOCK_MONOTONIC, &mut time);
    time.seconds as i64 * 1_000_000 + time.nanoseconds as i64 / 1_000
}
