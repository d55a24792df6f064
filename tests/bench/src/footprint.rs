//! What a running agent takes of its machine, with its NVML process, as the kernel counts it.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use nix::time::ClockId;
use nix::unistd::Pid;

const MEGABYTES_PER_KIB: f64 = 1024.0 / 1e6;

pub struct Footprint {
    pids: Vec<u32>,
}

impl Footprint {
    pub fn of(agent: u32) -> Result<Self> {
        let children = texts(agent, "task", "children").join(" ");
        let children = children.split_whitespace().filter_map(|pid| pid.parse().ok());
        let pids = Vec::from_iter([agent].into_iter().chain(children));
        ensure!(pids.len() > 1, "the agent has no NVML process");
        Ok(Self { pids })
    }

    /// User and system time, with that of threads that have ended.
    pub fn cpu_s(&self) -> Result<f64> {
        let of = |pid: &u32| {
            let time = ClockId::pid_cpu_clock_id(Pid::from_raw(*pid as i32))?.now()?;
            Ok(std::time::Duration::from(time).as_secs_f64())
        };
        self.pids.iter().map(of).sum()
    }

    /// The part of that in the agent's living threads of one name.
    pub fn thread_cpu_s(&self, name: &str) -> Result<f64> {
        let read = |task: &PathBuf, file| fs::read_to_string(task.join(file)).unwrap_or_default();
        let tasks = entries(self.pids[0], "task").filter(|task| read(task, "comm").trim() == name);
        let times =
            tasks.filter_map(|task| read(&task, "schedstat").split(' ').next()?.parse().ok());
        let total_ns = times.reduce(|a: f64, b| a + b);
        Ok(total_ns.with_context(|| format!("no thread is named {name}"))? / 1e9)
    }

    /// The sum of a field of `smaps`, and the BPF maps. Those count once, though the agent has some in
    /// its own memory, and a ring buffer twice over.
    pub fn megabytes(&self, name: &str) -> Result<f64> {
        Ok(self.mapped_megabytes(name, false)? + self.maps_megabytes())
    }

    /// The same for each process's highest RSS.
    pub fn peak_megabytes(&self) -> Result<f64> {
        let of = |pid| {
            let text = fs::read_to_string(format!("/proc/{pid}/status"))?;
            field(&text, "VmHWM").with_context(|| format!("process {pid} has ended"))
        };
        let peak = self.pids.iter().map(of).sum::<Result<f64>>()? * MEGABYTES_PER_KIB;
        Ok(peak - self.mapped_megabytes("Rss", true)? + self.maps_megabytes())
    }

    fn mapped_megabytes(&self, name: &str, of_bpf_maps: bool) -> Result<f64> {
        let (mut kib, mut is_bpf_map) = (0.0, false);
        for pid in &self.pids {
            for line in fs::read_to_string(format!("/proc/{pid}/smaps"))?.lines() {
                // A mapping begins with its addresses, and its fields with a capital.
                if !line.starts_with(char::is_uppercase) {
                    is_bpf_map = line.ends_with("anon_inode:bpf-map");
                }
                kib += field(line, name).filter(|_| is_bpf_map == of_bpf_maps).unwrap_or(0.0);
            }
        }
        Ok(kib * MEGABYTES_PER_KIB)
    }

    pub fn maps_megabytes(&self) -> f64 {
        let descriptors = texts(self.pids[0], "fdinfo", "");
        let sizes = descriptors
            .iter()
            .filter_map(|text| Some((field(text, "map_id")? as u64, field(text, "memlock")?)));
        HashMap::<_, _>::from_iter(sizes).values().sum::<f64>() / 1e6
    }

    /// Makes the peak start again from the present size.
    pub fn forget_peak(&self) -> Result<()> {
        self.pids.iter().try_for_each(|pid| Ok(fs::write(format!("/proc/{pid}/clear_refs"), "5")?))
    }
}

fn entries(pid: u32, folder: &str) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(format!("/proc/{pid}/{folder}"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|it| it.path())
}

/// Of `file` in each entry of the folder; with no name, of the entries themselves.
fn texts(pid: u32, folder: &str, file: &str) -> Vec<String> {
    let paths =
        entries(pid, folder).map(|path| if file.is_empty() { path } else { path.join(file) });
    paths.filter_map(|path| fs::read_to_string(path).ok()).collect()
}

fn field(text: &str, name: &str) -> Option<f64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    rest.split_whitespace().next()?.parse().ok()
}
