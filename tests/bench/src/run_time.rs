//! The kernel's own account of the time that BPF programs take.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, ensure};
use aya::sys::{Stats, enable_stats};

/// The nanoseconds that all the BPF programs of a process ran for, on any core, during `work`.
///
/// The kernel counts only meanwhile. Counting reads the clock twice in every run, and one of those reads is in the result.
pub fn of_programs<T>(pid: u32, work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let _counting = enable_stats(Stats::RunTime).context("cannot turn on BPF statistics")?;
    let before = total_ns(pid)?;
    let result = work()?;
    Ok(((total_ns(pid)? - before) as f64, result))
}

fn total_ns(pid: u32) -> Result<u64> {
    let program = |text: String| {
        let field =
            |name| text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
        field("prog_id:").zip(field("run_time_ns:"))
    };
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo"))?;
    let texts = descriptors.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok());
    let programs: BTreeMap<u64, u64> = texts.filter_map(program).collect();
    ensure!(!programs.is_empty(), "process {pid} has no BPF programs");
    Ok(programs.values().sum())
}
