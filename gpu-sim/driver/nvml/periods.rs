//! Cuts a GPU's timeline into sample periods, from which every reading follows.

use crate::machine::gpu::Gpu;
use crate::machine::holders::HolderId;

const PERIOD_US: u64 = 200_000;

pub const IDLE_POWER_MW: u64 = 60_000;
pub const BUSY_POWER_MW: u64 = 350_000;
/// The share of a kernel's time in which it reads or writes device memory.
const MEMORY_PERCENT_WHEN_BUSY: u32 = 40;

#[derive(Default)]
pub struct Period {
    pub end: u64,
    pub busy_us: u64,
    /// The driver keeps one process for each period: here, the last to run.
    pub holder: Option<HolderId>,
}

impl Period {
    pub fn gpu_percent(&self) -> u32 {
        self.scale(100)
    }

    pub fn memory_percent(&self) -> u32 {
        self.scale(MEMORY_PERCENT_WHEN_BUSY.into())
    }

    pub fn power_mw(&self) -> u32 {
        IDLE_POWER_MW as u32 + self.scale(BUSY_POWER_MW - IDLE_POWER_MW)
    }

    /// The busy share of `full`, rounded to the nearest integer.
    pub fn scale(&self, full: u64) -> u32 {
        ((self.busy_us * full + PERIOD_US / 2) / PERIOD_US) as u32
    }
}

/// The last full period.
pub fn latest(gpu: &Gpu) -> Period {
    newest_first(gpu).next().unwrap_or_default()
}

/// Full periods, as far back as the timeline is in memory.
pub fn newest_first(gpu: &Gpu) -> impl Iterator<Item = Period> {
    let now = gpu.timeline().settle();
    let mut stretches = gpu.timeline().recent().peekable();
    (0..now / PERIOD_US).rev().map_while(move |number| {
        let start = number * PERIOD_US;
        let mut period = Period { end: start + PERIOD_US, ..Period::default() };
        loop {
            let stretch = stretches.peek()?;
            let overlap_us =
                stretch.time.end.min(period.end).saturating_sub(stretch.time.start.max(start));
            if stretch.holder.is_some() && overlap_us > 0 {
                period.busy_us += overlap_us;
                period.holder = period.holder.or(stretch.holder);
            }
            if stretch.time.start <= start {
                return Some(period);
            }
            stretches.next();
        }
    })
}
