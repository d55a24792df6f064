//! What can change while clients run. NVML looks for a new file at every call.

use std::path::Path;

pub const FILE: &str = "gpu-sim.live";
/// Grows by a `+` for each `nvmlInit` and a `-` for each `nvmlShutdown`.
pub const CLIENTS_FILE: &str = "gpu-sim.clients";

/// The machine's present condition. GPUs are named by the index that they were installed with.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Live {
    /// The GPUs that NVML lists, in its order. By default, all that are not a slice's engine.
    pub listed: Option<Vec<u32>>,
    /// NVML symbols that do nothing but return the given code.
    pub failing: Vec<(String, u32)>,
    /// NVML symbols that do not return while they are named here.
    pub hanging: Vec<String>,
    /// GPUs on which no call returns while they are named here.
    pub hung: Vec<u32>,
    /// GPUs on which every call gives `GPU_IS_LOST`.
    pub lost: Vec<u32>,
    /// The device time of the driver's last reload: see `Simulator::reload`.
    pub reloaded_us: u64,
    /// Added to every GPU's clock event reasons.
    pub clock_reasons: u64,
    /// Per-process utilization comes with impossible values, pids and times.
    pub garbage_uses: bool,
    /// Process lists have the 32-byte entries of drivers 535.43 to 535.86.
    pub wide_entries: bool,
    /// Holders are left out, as they are for a caller in another PID namespace.
    pub hides_holders: bool,
    /// Added to every pid, as if the caller were in another PID namespace.
    pub pid_offset: u32,
    /// GPUs in MIG mode.
    pub mig: Vec<u32>,
    pub slices: Vec<Slice>,
    pub has_gpm: bool,
    /// Every Xid so far, in order. Only ever add to it.
    pub xids: Vec<Xid>,
}

/// A MIG slice. Its work and holders are those of `engine`, a GPU that CUDA sees and NVML does not list.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Slice {
    pub card: u32,
    pub slot: u32,
    pub sevenths: u32,
    pub engine: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Xid {
    pub gpu: u32,
    pub number: u32,
    pub times: u32,
}

impl Slice {
    /// Ids are reused with their slots.
    pub fn gpu_instance_id(self) -> u32 {
        self.slot + 1
    }
}

impl Live {
    pub fn listed(&self, installed: u32) -> Vec<u32> {
        let is_card = |gpu: &u32| self.slices.iter().all(|slice| slice.engine != *gpu);
        self.listed.clone().unwrap_or_else(|| (0..installed).filter(is_card).collect())
    }

    pub fn to_text(&self) -> String {
        let line = |key: &str, numbers: &[u32]| {
            numbers.iter().fold(key.to_owned(), |line, number| format!("{line} {number}"))
        };
        let flags = [self.garbage_uses, self.wide_entries, self.hides_holders, self.has_gpm];
        let mut lines = vec![
            line("hung", &self.hung),
            line("lost", &self.lost),
            line("mig", &self.mig),
            line("flags", &flags.map(u32::from)),
            line("pid_offset", &[self.pid_offset]),
            format!("reloaded_us {}", self.reloaded_us),
            format!("clock_reasons {}", self.clock_reasons),
        ];
        lines.extend(self.listed.iter().map(|listed| line("listed", listed)));
        lines.extend(self.failing.iter().map(|(name, code)| format!("failing {name} {code}")));
        lines.extend(self.hanging.iter().map(|name| format!("hanging {name}")));
        let slice = |it: &Slice| line("slice", &[it.card, it.slot, it.sevenths, it.engine]);
        lines.extend(self.slices.iter().map(slice));
        lines.extend(self.xids.iter().map(|it| line("xid", &[it.gpu, it.number, it.times])));
        lines.join("\n") + "\n"
    }

    pub fn read(dir: &Path) -> Live {
        Live::parse(&std::fs::read_to_string(dir.join(FILE)).unwrap_or_default())
    }

    pub fn parse(text: &str) -> Live {
        let mut live = Live::default();
        for line in text.lines() {
            let words: Vec<&str> = line.split(' ').collect();
            let numbers: Vec<u32> = words.iter().filter_map(|word| word.parse().ok()).collect();
            match (&words[..], &numbers[..]) {
                (["hung", ..], _) => live.hung = numbers,
                (["lost", ..], _) => live.lost = numbers,
                (["mig", ..], _) => live.mig = numbers,
                (["listed", ..], _) => live.listed = Some(numbers),
                (["flags", ..], &[garbage, wide, hides, gpm]) => {
                    (live.garbage_uses, live.wide_entries) = (garbage == 1, wide == 1);
                    (live.hides_holders, live.has_gpm) = (hides == 1, gpm == 1);
                }
                (["pid_offset", _], &[offset]) => live.pid_offset = offset,
                (["reloaded_us", time], _) => live.reloaded_us = time.parse().unwrap_or(0),
                (["clock_reasons", bits], _) => live.clock_reasons = bits.parse().unwrap_or(0),
                (["failing", name, _], &[code]) => live.failing.push(((*name).into(), code)),
                (["hanging", name], _) => live.hanging.push((*name).into()),
                (["slice", ..], &[card, slot, sevenths, engine]) => {
                    live.slices.push(Slice { card, slot, sevenths, engine });
                }
                (["xid", ..], &[gpu, number, times]) => live.xids.push(Xid { gpu, number, times }),
                _ => {}
            }
        }
        live
    }
}
