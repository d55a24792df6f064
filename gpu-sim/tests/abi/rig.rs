//! An installed simulator with both libraries loaded, and the calls that most tests need.

use std::ops::Range;
use std::ptr::null;
use std::sync::Once;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use libloading::Library;
use tempfile::TempDir;
use whyidle_gpu_sim::{Config, Simulator};

pub const PERIOD_US: i64 = 200_000;
pub const NOT_FOUND: u32 = 6;
pub const INSUFFICIENT_SIZE: u32 = 7;

pub struct Rig {
    pub simulator: Simulator,
    pub cuda: Library,
    pub nvml: Library,
    pub dir: TempDir,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sample {
    pub timestamp: i64,
    pub value: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct ProcessInfo {
    pid: u32,
    used_bytes: u64,
    instance_ids: [u32; 2],
}

impl Rig {
    /// Neither library is initialized.
    pub fn load(config: Config) -> Rig {
        static UNMASK_GPUS: Once = Once::new();
        // SAFETY: every test passes here before it loads a library that reads the environment.
        UNMASK_GPUS.call_once(|| unsafe { std::env::remove_var("CUDA_VISIBLE_DEVICES") });

        let dir = tempfile::Builder::new().prefix("gpu sim").tempdir().unwrap();
        let simulator = Simulator::install(dir.path(), &config).unwrap();
        // SAFETY: loading either library only looks up its folder.
        let open = |path| unsafe { Library::new(path) }.unwrap();
        Rig { cuda: open(simulator.cuda_path()), nvml: open(simulator.nvml_path()), simulator, dir }
    }

    /// NVML is initialized. CUDA is not, so that forked children can use it.
    pub fn new(config: Config) -> Rig {
        let rig = Rig::load(config);
        assert_eq!(call!(rig.nvml, "nvmlInit_v2"), 0);
        rig
    }

    pub fn context(&self, flags: u32, device: i32) -> usize {
        let mut context = 0usize;
        assert_eq!(call!(self.cuda, "cuInit", 0u32), 0);
        assert_eq!(call!(self.cuda, "cuCtxCreate_v2", &raw mut context, flags, device), 0);
        context
    }

    pub fn launch(&self, duration_us: u64) -> u32 {
        let (parameters, one, none) = ([&raw const duration_us], 1u32, null::<u8>());
        let list = parameters.as_ptr();
        call!(
            self.cuda,
            "cuLaunchKernel",
            none,
            one,
            one,
            one,
            one,
            one,
            one,
            0u32,
            none,
            list,
            none
        )
    }

    pub fn synchronize(&self) {
        assert_eq!(call!(self.cuda, "cuCtxSynchronize"), 0);
    }

    pub fn run(&self, duration_us: u64) {
        assert_eq!(self.launch(duration_us), 0);
        self.synchronize();
    }

    pub fn device(&self, index: u32) -> usize {
        let mut device = 0usize;
        assert_eq!(call!(self.nvml, "nvmlDeviceGetHandleByIndex_v2", index, &raw mut device), 0);
        device
    }

    /// GPU 0's utilization samples, or the error code.
    pub fn samples(&self, last_seen: i64) -> Result<Vec<Sample>, u32> {
        let (device, mut samples) = (self.device(0), vec![Sample::default(); 200]);
        let (mut kind, mut count) = (0u32, samples.len() as u32);
        let (kind, size, buffer) = (&raw mut kind, &raw mut count, samples.as_mut_ptr());
        match call!(self.nvml, "nvmlDeviceGetSamples", device, 1u32, last_seen, kind, size, buffer)
        {
            0 => Ok(samples[..count as usize].to_vec()),
            code => Err(code),
        }
    }

    /// Each holder's pid and bytes.
    pub fn holders(&self, index: u32) -> Vec<(u32, u64)> {
        self.listed("nvmlDeviceGetComputeRunningProcesses_v3", index)
    }

    pub fn listed(&self, list: &str, index: u32) -> Vec<(u32, u64)> {
        let (device, mut infos, mut count) =
            (self.device(index), [ProcessInfo::default(); 8], 8u32);
        let (size, buffer) = (&raw mut count, infos.as_mut_ptr());
        assert_eq!(call!(self.nvml, list, device, size, buffer), 0);
        infos[..count as usize].iter().map(|info| (info.pid, info.used_bytes)).collect()
    }

    pub fn busy(&self, index: u32) -> Vec<Range<i64>> {
        self.simulator.busy_intervals(index).unwrap()
    }

    pub fn busy_us(&self, index: u32) -> i64 {
        self.busy(index).iter().map(|busy| busy.end - busy.start).sum()
    }

    /// What GPU 0's sample dated `end` must be, by the busy log.
    pub fn true_percent(&self, end: i64) -> u32 {
        let overlap =
            |busy: &Range<i64>| (busy.end.min(end) - busy.start.max(end - PERIOD_US)).max(0);
        let busy_us: i64 = self.busy(0).iter().map(overlap).sum();
        (busy_us as f64 * 100.0 / PERIOD_US as f64).round() as u32
    }
}

pub fn sleep_us(duration_us: i64) {
    std::thread::sleep(Duration::from_micros(duration_us as u64));
}

pub fn utc_us() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros() as i64
}

#[track_caller]
pub fn wait_for(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out");
        sleep_us(2_000);
    }
}
