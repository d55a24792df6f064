//! Cuts a GPU's timeline into sample periods, from which every reading follows.

use std::collections::BTreeMap;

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
    /// The driver keeps one process for each period: whoever was running when it looked.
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
        let mut used_us = BTreeMap::new();
        loop {
            let stretch = stretches.peek()?;
            let overlap_us =
                stretch.time.end.min(period.end).saturating_sub(stretch.time.start.max(start));
            if let Some(holder) = stretch.holder.filter(|_| overlap_us > 0) {
                period.busy_us += overlap_us;
                *used_us.entry(holder).or_default() += overlap_us;
            }
            if stretch.time.start <= start {
                return Some(Period { holder: caught(number, &used_us), ..period });
            }
            stretches.next();
        }
    })
}

/// A real GPU switches between processes every few milliseconds, so the driver catches each by its
/// share of the period's work. Multiples of the golden ratio stand in for chance: every reader gets
/// the same answer, and no load can keep in step with them.
fn caught(period_number: u64, used_us: &BTreeMap<HolderId, u64>) -> Option<HolderId> {
    let chance = period_number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    let looked_us = (used_us.values().sum::<u64>() * chance) >> 32;
    let mut passed_us = 0;
    used_us.iter().find_map(|(holder, us)| {
        passed_us += us;
        (passed_us > looked_us).then_some(*holder)
    })
}
