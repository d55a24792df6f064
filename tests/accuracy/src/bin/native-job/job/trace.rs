//! Turns a timeline from the PyTorch profiler into steps that the host can take again.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// A copy or a wait for a batch that took less is taken for the host's own work.
const BLOCKING_US: f64 = 500.0;

pub enum Action {
    Launch {
        duration_us: u64,
    },
    Synchronize,
    /// Waits for the GPU, and then copies.
    Copy {
        duration_us: u64,
    },
    /// Only the computing before it.
    Nothing,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Thread {
    Main,
    /// Any other thread that launches: autograd's.
    Backward,
    /// A DataLoader's worker.
    Loader,
}

pub struct Step {
    pub thread: Thread,
    /// How long the host computes first.
    pub compute_us: f64,
    pub action: Action,
}

#[derive(Deserialize)]
struct Event {
    kind: String,
    tid: u32,
    name: String,
    start_us: f64,
    dur_us: f64,
}

#[derive(Deserialize)]
struct Statistics {
    trace: String,
    window_start_us: f64,
    window_end_us: f64,
}

pub fn read(folder: &Path, name: &str) -> Result<Vec<Step>> {
    let statistics = rows::<Statistics>(&folder.join("stats.csv"))?;
    let row = statistics.iter().find(|row| row.trace == name).context("not in stats.csv")?;
    let mut events = rows::<Event>(&folder.join(format!("{name}.timeline.csv")))?;
    events.sort_by(|a, b| a.start_us.total_cmp(&b.start_us));
    Ok(steps(&events, row.window_start_us..row.window_end_us))
}

fn rows<Row: DeserializeOwned>(path: &Path) -> Result<Vec<Row>> {
    let rows = csv::Reader::from_path(path).and_then(|mut file| file.deserialize().collect());
    rows.with_context(|| format!("cannot read {}", path.display()))
}

fn steps(events: &[Event], window: Range<f64>) -> Vec<Step> {
    let mut kernels = kernel_durations(events).into_iter();
    let (mut steps, mut now) = (Vec::new(), window.start);
    for event in events {
        let kernel = if event.kind == "launch" { kernels.next() } else { None };
        if !window.contains(&event.start_us) {
            continue;
        }
        let thread = if event.tid == 1 { Thread::Main } else { Thread::Backward };
        let end = event.start_us + event.dur_us;
        let blocks = event.dur_us >= BLOCKING_US;
        let (action, resumes) = match (kernel, event.kind.as_str()) {
            (Some(duration_us), _) => (Action::Launch { duration_us }, event.start_us),
            (_, "sync") => (Action::Synchronize, end),
            (_, "api") if blocks && event.name.starts_with("cudaMemcpy") => {
                let during = |copy: &&Event| (event.start_us..end).contains(&copy.start_us);
                let copies = events.iter().filter(|copy| copy.kind == "memcpy").filter(during);
                let duration_us = copies.map(|copy| copy.dur_us as u64).max().unwrap_or(0);
                (Action::Copy { duration_us }, end)
            }
            (_, "dataloader") if blocks && event.name.starts_with("_Multi") => {
                (Action::Nothing, end)
            }
            _ => continue,
        };
        let waits_for_loader = matches!(action, Action::Nothing);
        steps.push(Step { thread, compute_us: (event.start_us - now).max(0.0), action });
        if waits_for_loader {
            let (thread, action) = (Thread::Loader, Action::Nothing);
            steps.push(Step { thread, compute_us: event.dur_us, action });
        }
        now = now.max(resumes);
    }
    let compute_us = (window.end - now).max(0.0);
    steps.push(Step { thread: Thread::Main, compute_us, action: Action::Nothing });
    steps
}

/// One duration for each launch. The files do not pair launches with kernels, so they are paired
/// in order, from the end. The simulator runs one kernel at a time, so overlap counts once.
fn kernel_durations(events: &[Event]) -> Vec<u64> {
    let (mut durations, mut busy_until, mut busy_us) = (Vec::new(), 0.0_f64, 0.0_f64);
    for kernel in events.iter().filter(|event| event.kind == "kernel") {
        let (end, before_us) = (kernel.start_us + kernel.dur_us, busy_us);
        busy_us += (end - kernel.start_us.max(busy_until)).max(0.0);
        busy_until = busy_until.max(end);
        durations.push(busy_us as u64 - before_us as u64);
    }
    let launches = events.iter().filter(|event| event.kind == "launch").count();
    durations.split_off(durations.len().saturating_sub(launches))
}
