//! The time that the driver itself takes, during which it runs no kernel.

use crate::kernel::Wait;
use crate::machine::{clock::Clock, config::Config};

/// A real driver alternates between its own code and calls that block in the kernel.
const SLICE_US: u64 = 4_000;

#[derive(Clone, Copy)]
pub enum Work {
    CreateContext,
    LoadModule,
    Allocate { bytes: u64 },
    Copy { bytes: u64 },
}

impl Work {
    pub fn perform(self, clock: Clock, config: &Config) {
        let for_bytes = |us_per_gib: u64, bytes: u64| us_per_gib.saturating_mul(bytes) >> 30;
        let (duration_us, spinning_percent) = match self {
            Work::CreateContext => (config.context_create_us, 50),
            Work::LoadModule => (config.module_load_us, 75),
            Work::Allocate { bytes } => (for_bytes(config.alloc_us_per_gib, bytes), 25),
            Work::Copy { bytes } => (for_bytes(config.copy_us_per_gib, bytes), 75),
        };
        let end = clock.now().saturating_add(duration_us);
        while let start = clock.now()
            && start < end
        {
            let slice_us = SLICE_US.min(end - start);
            Wait::Spin.until(clock, start + slice_us * spinning_percent / 100);
            Wait::Block.until(clock, start + slice_us);
        }
    }
}
