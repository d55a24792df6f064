//! What was installed, and the file that tells the libraries.

use std::path::Path;

use super::clock::Clock;

pub const FILE: &str = "gpu-sim.conf";

/// The machine to simulate, and its faults. By default there are none.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Config {
    pub gpus: u32,
    /// The product name. "Simulated " is put in front of one that lacks the word.
    pub model: String,
    /// NVML exports only init, shutdown, count, handle by index, UUID and utilization rates.
    pub minimal_nvml: bool,
    /// NVML symbols that do nothing but return the given code.
    pub failing: Vec<(String, u32)>,
    /// NVML symbols that never return.
    pub hanging: Vec<String>,
    /// NVML symbols that abort the process.
    pub crashing: Vec<String>,
    /// Samples are dated from boot, not from the Unix epoch.
    pub boot_clock_samples: bool,
    /// Periods without work add no utilization sample, as reported on the GB10.
    pub ring_stops_when_idle: bool,
    /// How long it takes to create a context.
    pub context_create_us: u64,
    /// How long it takes to load a module.
    pub module_load_us: u64,
    /// How long it takes to allocate 1 GiB of device memory.
    pub alloc_us_per_gib: u64,
    /// How long it takes to copy 1 GiB to or from the device.
    pub copy_us_per_gib: u64,
}

impl Default for Config {
    fn default() -> Config {
        Config {
            gpus: 1,
            model: "Simulated A100-SXM4-80GB".to_owned(),
            minimal_nvml: false,
            failing: Vec::new(),
            hanging: Vec::new(),
            crashing: Vec::new(),
            boot_clock_samples: false,
            ring_stops_when_idle: false,
            context_create_us: 0,
            module_load_us: 0,
            alloc_us_per_gib: 0,
            copy_us_per_gib: 0,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Installation {
    /// Random, so that no two installations share a GPU UUID.
    pub id: u128,
    pub clock: Clock,
    pub config: Config,
}

impl Installation {
    /// The product name, which always says that it is simulated.
    pub fn gpu_name(&self) -> String {
        let model = &self.config.model;
        if model.contains("Simulated") { model.clone() } else { format!("Simulated {model}") }
    }

    /// GPUs differ in the first group, which is all that an abbreviated UUID shows.
    pub fn uuid(&self, index: u32) -> u128 {
        self.id ^ (u128::from(index.wrapping_mul(0x9e37_79b9)) << 96)
    }

    pub fn uuid_text(&self, index: u32) -> String {
        let hex = format!("{:032x}", self.uuid(index));
        let groups = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]];
        format!("GPU-{}", groups.join("-"))
    }

    pub fn to_text(&self) -> String {
        let Installation { id, clock, config } = self;
        let mut lines = vec![
            format!("id {id}"),
            format!("origin_boot_us {}", clock.origin_boot_us),
            format!("origin_utc_us {}", clock.origin_utc_us),
            format!("gpus {}", config.gpus),
            format!("model {}", config.model),
            format!("minimal_nvml {}", config.minimal_nvml),
            format!("boot_clock_samples {}", config.boot_clock_samples),
            format!("ring_stops_when_idle {}", config.ring_stops_when_idle),
            format!("context_create_us {}", config.context_create_us),
            format!("module_load_us {}", config.module_load_us),
            format!("alloc_us_per_gib {}", config.alloc_us_per_gib),
            format!("copy_us_per_gib {}", config.copy_us_per_gib),
        ];
        lines.extend(config.failing.iter().map(|(name, code)| format!("failing {name} {code}")));
        lines.extend(config.hanging.iter().map(|name| format!("hanging {name}")));
        lines.extend(config.crashing.iter().map(|name| format!("crashing {name}")));
        lines.join("\n") + "\n"
    }

    pub fn read(dir: &Path) -> Option<Installation> {
        let text = std::fs::read_to_string(dir.join(FILE)).ok()?;
        let Installation { mut id, mut clock, mut config } = Installation::default();
        for line in text.lines() {
            let (key, value) = line.split_once(' ')?;
            match key {
                "id" => id = value.parse().ok()?,
                "origin_boot_us" => clock.origin_boot_us = value.parse().ok()?,
                "origin_utc_us" => clock.origin_utc_us = value.parse().ok()?,
                "gpus" => config.gpus = value.parse().ok()?,
                "model" => config.model = value.to_owned(),
                "minimal_nvml" => config.minimal_nvml = value.parse().ok()?,
                "boot_clock_samples" => config.boot_clock_samples = value.parse().ok()?,
                "ring_stops_when_idle" => config.ring_stops_when_idle = value.parse().ok()?,
                "context_create_us" => config.context_create_us = value.parse().ok()?,
                "module_load_us" => config.module_load_us = value.parse().ok()?,
                "alloc_us_per_gib" => config.alloc_us_per_gib = value.parse().ok()?,
                "copy_us_per_gib" => config.copy_us_per_gib = value.parse().ok()?,
                "failing" => {
                    let (name, code) = value.split_once(' ')?;
                    config.failing.push((name.to_owned(), code.parse().ok()?));
                }
                "hanging" => config.hanging.push(value.to_owned()),
                "crashing" => config.crashing.push(value.to_owned()),
                _ => return None,
            }
        }
        Some(Installation { id, clock, config })
    }
}
