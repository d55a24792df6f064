//! Reads one GPU. Only its UUID is required: any other call may be missing or unsupported.

use nix::time::ClockId;
use nvml_wrapper::enum_wrappers::device::{Clock, Sampling, TemperatureSensor};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use whyidle_pipeline::tables::{Gpu, GpuState};

use super::messages::{Interval, NO_UTILIZATION, Poll, ProcessUse, Reading, Trouble};
use super::mig::Slices;
use super::raw;
use super::utilization::Utilization;
use crate::clock::{self, MILLISECOND_NS, SECOND_NS};

/// Longer than any ring's history.
const OLDEST_SAMPLE_NS: u64 = 180 * SECOND_NS;
const CLOCK_SLACK_NS: u64 = 100 * MILLISECOND_NS;

pub struct Reader<'nvml> {
    nvml: &'nvml Nvml,
    pub device: Device<'nvml>,
    pub gpu: Gpu,
    pub utilization: Utilization,
    /// From the latest point reading.
    pub trouble: Option<Trouble>,
    slices: Slices<'nvml>,
    /// Cursors are the driver's own timestamps, of samples that made sense.
    sample_cursor: u64,
    use_cursor: Option<u64>,
    discarded: u64,
}

impl<'nvml> Reader<'nvml> {
    pub fn open(nvml: &'nvml Nvml, index: u32) -> Result<Self, NvmlError> {
        let device = nvml.device_by_index(index)?;
        let gpu = Gpu { gpu_uuid: device.uuid()?, gpu_index: Some(index as i32), ..Gpu::default() };
        Ok(Self {
            nvml,
            device,
            gpu,
            utilization: Utilization::default(),
            trouble: None,
            slices: Slices::new(nvml),
            sample_cursor: 0,
            use_cursor: None,
            discarded: 0,
        })
    }

    pub fn describe(&mut self) -> Gpu {
        let device = &self.device;
        self.gpu = Gpu {
            gpu_model: device.name().ok(),
            minor_number: number(device.minor_number()),
            pci_bus_id: device.pci_info().ok().map(|pci| pci.bus_id),
            driver_version: self.nvml.sys_driver_version().ok(),
            memory_total_bytes: memory(self.nvml, device).total,
            power_limit_mw: number(device.enforced_power_limit()),
            mig_enabled: self.mig_mode(),
            ..self.gpu.clone()
        };
        self.gpu.clone()
    }

    pub fn mig_mode(&self) -> Option<bool> {
        self.device.mig_mode().ok().map(|mode| mode.current == 1)
    }

    pub fn is_in_mig_mode(&self) -> bool {
        self.gpu.mig_enabled == Some(true)
    }

    pub fn take_point(&mut self) {
        let rates = self.device.utilization_rates();
        self.trouble = rates.as_ref().err().and_then(trouble);
        let reading = match rates {
            Ok(rates) => reading(rates.gpu, Some(rates.memory)).ok_or("NVML gave nonsense".into()),
            Err(NvmlError::NotSupported) if self.is_in_mig_mode() => {
                Err("NVML has no utilization in MIG mode".into())
            }
            Err(NvmlError::NotSupported) => Err(NO_UTILIZATION.into()),
            Err(NvmlError::FunctionNotFound | NvmlError::FailedToLoadSymbol(_))
                if !self.is_in_mig_mode() =>
            {
                Err(NO_UTILIZATION.into())
            }
            Err(error) => Err(why(&error)),
        };
        self.utilization.add_point(clock::now_ns(), reading);
    }

    pub fn take_samples(&mut self) -> Vec<Interval> {
        // After the clock has stepped back, a cursor would hide new samples until it was reached again.
        let now = Clocks::read();
        if now.monotonic_ns(self.sample_cursor).is_none() {
            self.sample_cursor = 0;
        }
        if let Some(cursor) = self.use_cursor.as_mut().filter(|it| now.monotonic_ns(**it).is_none())
        {
            *cursor = self.sample_cursor;
        }
        // NOT_FOUND is an empty ring; with any other error, point readings take over.
        let ring = |kind| self.device.samples(kind, self.sample_cursor).unwrap_or_default();
        let (busy, memory) = (ring(Sampling::GpuUtilization), ring(Sampling::MemoryUtilization));
        let (now, cursor) = (Clocks::read(), self.sample_cursor);
        let mut samples = Vec::new();
        for sample in busy.iter().filter(|sample| sample.timestamp > cursor) {
            // A ring that stopped long ago still holds its last samples.
            let Some(end_ns) = now.monotonic_ns(sample.timestamp) else { continue };
            self.sample_cursor = self.sample_cursor.max(sample.timestamp);
            let twin = memory.iter().find(|other| other.timestamp == sample.timestamp);
            match reading(percent(&sample.value), twin.map(|twin| percent(&twin.value))) {
                Some(reading) => samples.push((end_ns, reading)),
                None => self.discarded += 1,
            }
        }
        self.utilization.add_samples(now.monotonic, samples)
    }

    pub fn poll(&mut self) -> Poll {
        let mut holders = raw::holders(self.nvml, &self.device);
        let is_carved = self.is_in_mig_mode() && self.trouble.is_none();
        let layout = is_carved.then(|| self.slices.poll(&self.device, &mut holders)).flatten();
        let at_ns = clock::now_ns();
        let device = &self.device;
        let memory = memory(self.nvml, device);
        let state = GpuState {
            gpu_uuid: self.gpu.gpu_uuid.clone(),
            memory_used_bytes: memory.used,
            memory_reserved_bytes: memory.reserved,
            power_mw: number(device.power_usage()),
            energy_mj: number(device.total_energy_consumption()),
            temperature_c: number(device.temperature(TemperatureSensor::Gpu)),
            sm_clock_mhz: number(device.clock_info(Clock::SM)),
            memory_clock_mhz: number(device.clock_info(Clock::Memory)),
            clock_event_reasons: raw::clock_event_reasons(self.nvml, device),
            holder_count: holders.as_ref().map(|holders| holders.len() as i32),
            ..GpuState::default()
        };
        let uses = self.take_uses();
        let discarded = std::mem::take(&mut self.discarded);
        let (holders, trouble) = (holders.unwrap_or_default(), self.trouble.clone());
        Poll { at_ns, state, holders, uses, discarded, layout, trouble }
    }

    fn take_uses(&mut self) -> Vec<ProcessUse> {
        let entries = self.device.process_utilization_stats(self.use_cursor).unwrap_or_default();
        let now = Clocks::read();
        let since_ns = self.use_cursor.and_then(|cursor| now.monotonic_ns(cursor));
        let is_first = self.use_cursor.is_none();
        let cursor = self.use_cursor.get_or_insert(0);
        if entries.is_empty() {
            // Or the next answer would be a mean over all the idle time before it.
            *cursor = self.sample_cursor.max(*cursor);
        }
        let mut uses = Vec::new();
        for entry in entries {
            let at_ns = now.monotonic_ns(entry.timestamp);
            // Clamping garbage would turn it into "100% busy".
            match at_ns.zip(reading(entry.sm_util, Some(entry.mem_util))) {
                Some((at_ns, reading)) if (1..raw::MAX_PID).contains(&entry.pid) => {
                    *cursor = entry.timestamp.max(*cursor);
                    uses.push(ProcessUse { at_ns, since_ns, pid: entry.pid as i32, reading });
                }
                _ => self.discarded += 1,
            }
        }
        // One answer's figures are means over the same time, though each is dated by its process's
        // last turn. Kept apart, those dates would favour whoever ran last on a shared card.
        let newest_ns = uses.iter().map(|used| used.at_ns).max().unwrap_or_default();
        let new = uses.iter_mut().filter(|used| Some(used.at_ns) > since_ns);
        new.for_each(|used| used.at_ns = newest_ns);
        // With no cursor, the answer averages the ring's whole history.
        if is_first { Vec::new() } else { uses }
    }
}

/// What the ledger gives as the reason for time that a failed call left unobserved.
pub fn why(error: &NvmlError) -> String {
    match error {
        NvmlError::GpuLost => "the GPU is lost".into(),
        NvmlError::ResetRequired => "the GPU needs a reset".into(),
        error => format!("NVML: {error}"),
    }
}

/// `None` if the error only says that this driver, card or user lacks the call.
fn trouble(error: &NvmlError) -> Option<Trouble> {
    use NvmlError::*;
    let is_lacking = matches!(
        error,
        NotSupported | NoPermission | NotFound | FunctionNotFound | FailedToLoadSymbol(_)
    );
    let is_lost = matches!(error, GpuLost | ResetRequired);
    (!is_lacking).then(|| Trouble { why: why(error), is_lost })
}

/// NVML does not say which clock its timestamps are on, and it differs between products.
struct Clocks {
    monotonic: u64,
    others: [u64; 2],
}

impl Clocks {
    fn read() -> Self {
        let others = [ClockId::CLOCK_REALTIME, ClockId::CLOCK_BOOTTIME].map(clock::read_ns);
        Self { monotonic: clock::now_ns(), others }
    }

    /// `None` if the timestamp is not recent on any clock.
    fn monotonic_ns(&self, timestamp_us: u64) -> Option<u64> {
        let stamp_ns = timestamp_us.checked_mul(1000)?;
        let clocks = self.others.into_iter().chain([self.monotonic]);
        let ages = clocks.filter(|now_ns| stamp_ns <= now_ns + CLOCK_SLACK_NS);
        let age_ns = ages.map(|now_ns| now_ns.saturating_sub(stamp_ns)).min()?;
        self.monotonic.checked_sub(age_ns).filter(|_| age_ns <= OLDEST_SAMPLE_NS)
    }
}

fn reading(busy: u32, memory: Option<u32>) -> Option<Reading> {
    let valid = |percent: u32| (percent <= 100).then_some(percent as i32);
    Some(Reading { busy_percent: valid(busy)?, memory_busy_percent: memory.and_then(valid) })
}

fn percent(value: &SampleValue) -> u32 {
    match *value {
        SampleValue::U32(value) => value,
        SampleValue::U64(value) => value.try_into().unwrap_or(u32::MAX),
        SampleValue::I64(value) => value.try_into().unwrap_or(u32::MAX),
        SampleValue::F64(value) if value >= 0.0 => value.round() as u32,
        SampleValue::F64(_) => u32::MAX,
    }
}

fn number<From, To: TryFrom<From>>(answer: Result<From, NvmlError>) -> Option<To> {
    answer.ok()?.try_into().ok()
}

#[derive(Default)]
struct Memory {
    total: Option<i64>,
    used: Option<i64>,
    reserved: Option<i64>,
}

fn memory(nvml: &Nvml, device: &Device) -> Memory {
    let bytes = |value: u64| value.try_into().ok();
    match device.memory_info() {
        Ok(found) => Memory {
            total: bytes(found.total),
            used: bytes(found.used),
            reserved: bytes(found.reserved),
        },
        Err(_) => raw::first_memory_info(nvml, device)
            .map(|(total, used)| Memory { total: bytes(total), used: bytes(used), reserved: None })
            .unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timestamp_is_placed_by_whichever_clock_it_is_recent_on() {
        let seconds = |n: u64| n * SECOND_NS;
        let now = Clocks { monotonic: seconds(5_000), others: [1_800_000_000, 9_000].map(seconds) };
        for second in [1_799_999_998, 8_998, 4_998] {
            assert_eq!(now.monotonic_ns(second * 1_000_000), Some(seconds(4_998)));
        }
        for second in [0, 1_700_000_000, 1_800_000_005, u64::MAX / 1_000_000] {
            assert_eq!(now.monotonic_ns(second * 1_000_000), None);
        }
    }
}
