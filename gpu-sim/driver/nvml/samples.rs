//! The driver's sample rings, read by device and by process.

use std::collections::BTreeMap;

use crate::driver::{Device, gpu, live, machine, whole_gpu};
use crate::library::{self, Out};
use crate::periods::{self, Period};
use crate::{Error, Result, put};

const VALUE_TYPE_UNSIGNED_INT: u32 = 1;
const YEAR_US: u64 = 365 * 86_400_000_000;

#[derive(Clone, Copy, PartialEq)]
enum Ring {
    Utilization,
    Power,
}

impl Ring {
    fn capacity(self) -> u32 {
        match self {
            Ring::Utilization => 72,
            Ring::Power => 120,
        }
    }

    /// The entries strictly newer than `last_seen`, oldest first, with their timestamps.
    fn read(self, device: Device, last_seen: u64) -> Result<Vec<(u64, Period)>> {
        let (config, gpu) = (&machine()?.installation.config, gpu(device)?);
        if self == Ring::Utilization {
            whole_gpu(device)?;
        }
        let keeps_idle = self == Ring::Power || !config.ring_stops_when_idle;
        let mut entries: Vec<_> = periods::newest_first(gpu)
            .map(|period| {
                let (boot, utc) = (gpu.clock.boot_us(period.end), gpu.clock.utc_us(period.end));
                let timestamp = if config.boot_clock_samples { boot } else { utc };
                (timestamp.max(0) as u64, period)
            })
            .take_while(|&(timestamp, _)| timestamp > last_seen)
            .filter(|(_, period)| keeps_idle || period.busy_us > 0)
            .take(self.capacity() as usize)
            .collect();
        entries.reverse();
        Ok(entries)
    }
}

/// `nvmlSample_t`, whose value is an 8-byte union.
#[repr(C)]
struct Sample {
    timestamp: u64,
    value: u32,
    padding: u32,
}

/// `nvmlProcessUtilizationSample_t`
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct ProcessSample {
    pid: u32,
    timestamp: u64,
    gpu_percent: u32,
    memory_percent: u32,
    encoder_percent: u32,
    decoder_percent: u32,
}

/// Each process's mean use since `last_seen`. A period goes wholly to the one process it names,
/// which under MPS is the server.
fn process_samples(device: Device, last_seen: u64) -> Result<Vec<ProcessSample>> {
    let holders = gpu(device)?.holders();
    let entries = Ring::Utilization.read(device, last_seen)?;
    let server = holders.mps_servers().min();
    let mut sums = BTreeMap::<u32, ProcessSample>::new();
    for (timestamp, period) in &entries {
        if let Some(pid) = period.holder.and_then(|holder| holders.pid_at(holder, period.end)) {
            let pid = server.unwrap_or(pid);
            let sum = sums.entry(pid).or_insert(ProcessSample { pid, ..Default::default() });
            sum.timestamp = *timestamp;
            sum.gpu_percent += period.gpu_percent();
            sum.memory_percent += period.memory_percent();
        }
    }
    let periods = entries.len() as u32;
    let mean = |sum| (sum + periods / 2) / periods;
    let means = sums.into_values().map(|sum| ProcessSample {
        gpu_percent: mean(sum.gpu_percent),
        memory_percent: mean(sum.memory_percent),
        ..sum
    });
    let live = live();
    let shown = means.filter(|sample| sample.gpu_percent > 0 && !live.hides_holders);
    let mut samples: Vec<_> =
        shown.map(|it| ProcessSample { pid: it.pid + live.pid_offset, ..it }).collect();
    if let Some(good) = samples.first().copied().filter(|_| live.garbage_uses) {
        samples.insert(0, ProcessSample { gpu_percent: 4_000_000_000, ..good });
        samples.push(ProcessSample { pid: 0, ..good });
        samples.push(ProcessSample { timestamp: good.timestamp + YEAR_US, ..good });
    }
    Ok(samples)
}

export! {
    fn nvmlDeviceGetSamples(
        device: Device,
        sampling_type: u32,
        last_seen: u64,
        value_type: Out<u32>,
        count: Option<&mut u32>,
        samples: *mut Sample,
    ) {
        gpu(device)?;
        let (ring, value): (Ring, fn(&Period) -> u32) = match sampling_type {
            0 => (Ring::Power, Period::power_mw),
            1 => (Ring::Utilization, Period::gpu_percent),
            2 => (Ring::Utilization, Period::memory_percent),
            3..=9 => return Err(Error::NotSupported),
            _ => return Err(Error::InvalidArgument),
        };
        let count = count.ok_or(Error::InvalidArgument)?;
        put(value_type, VALUE_TYPE_UNSIGNED_INT)?;
        // SAFETY: the API requires NULL, or room for `count` samples.
        let Some(samples) = (unsafe { library::array(samples, *count) }) else {
            *count = ring.capacity();
            return Ok(());
        };
        if samples.is_empty() {
            return Err(Error::InvalidArgument);
        }
        let entries = ring.read(device, last_seen)?;
        *count = entries.len().min(samples.len()) as u32;
        for (sample, (timestamp, period)) in samples.iter_mut().zip(&entries) {
            sample.write(Sample { timestamp: *timestamp, value: value(period), padding: 0 });
        }
        if entries.is_empty() { Err(Error::NotFound) } else { Ok(()) }
    }

    fn nvmlDeviceGetProcessUtilization(
        device: Device,
        samples: *mut ProcessSample,
        count: Option<&mut u32>,
        last_seen: u64,
    ) {
        let found = process_samples(device, last_seen)?;
        let count = count.ok_or(Error::InvalidArgument)?;
        // SAFETY: the API requires NULL, or room for `count` samples.
        let samples = unsafe { library::array(samples, *count) }.unwrap_or_default();
        if samples.is_empty() || samples.len() < found.len() {
            *count = Ring::Utilization.capacity();
            return Err(Error::InsufficientSize);
        }
        *count = found.len() as u32;
        for (sample, process) in samples.iter_mut().zip(found) {
            sample.write(process);
        }
        if *count == 0 { Err(Error::NotFound) } else { Ok(()) }
    }
}
