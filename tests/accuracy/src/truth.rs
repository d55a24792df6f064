//! The true causes of idle time: the programs' phases crossed with the simulator's busy log.

use std::collections::HashMap;
use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::mix::Mix;
use crate::phases::{self, Phase, SECOND_US};

const UNEXPLAINED: &str = "unexplained";
const MAX_UNEXPLAINED_SHARE: f64 = 0.03;

/// What is known of one GPU in one period, without the product's rules.
#[derive(Debug, Deserialize, Serialize)]
pub struct Truth {
    pub gpu_uuid: String,
    /// The period, which is the whole window in most scenarios.
    pub window_us: Range<i64>,
    /// Idle seconds by cause.
    pub causes: Mix,
    /// Idle seconds that no phase accounts for. They are not in `causes`.
    pub unexplained_s: f64,
    /// The plain method's answer, which depends on the evidence alone.
    pub plain: Mix,
}

impl Truth {
    pub fn check(&self) -> Result<()> {
        let share = self.unexplained_s / (self.causes.total() + self.unexplained_s);
        ensure!(
            share <= MAX_UNEXPLAINED_SHARE,
            "the program's log leaves {:.1}% of idle time unexplained; is the machine quiet?",
            share * 100.0
        );
        Ok(())
    }
}

pub struct Logs {
    tracks: HashMap<String, Vec<Phase>>,
    /// The cause of run-queue time. The kernel counts throttled time as such.
    queued: &'static str,
}

impl Logs {
    pub fn read(folder: &Path, has_quota: bool) -> Result<Logs> {
        let mut tracks = HashMap::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(".track") {
                tracks.insert(name.to_owned(), phases::read(&entry.path())?);
            }
        }
        Ok(Logs { tracks, queued: if has_quota { "cpu_throttled" } else { "cpu_contention" } })
    }

    /// Idle seconds by cause, and the idle seconds that have none.
    pub fn cross(&self, gpu: u32, window: &Range<i64>, busy: &[Range<i64>]) -> Result<(Mix, f64)> {
        let (mut causes, mut idle_s) = (Mix::default(), 0.0);
        for idle in gaps(window, busy) {
            causes.merge(&self.explain(&format!("gpu{gpu}"), &idle)?);
            idle_s += seconds(idle.end - idle.start);
        }
        let causes = causes.without(&[UNEXPLAINED]);
        let unexplained_s = (idle_s - causes.total()).max(0.0);
        Ok((causes, unexplained_s))
    }

    /// What a thread did during `time`, without its rests.
    fn explain(&self, track: &str, time: &Range<i64>) -> Result<Mix> {
        let phases = self.tracks.get(track).with_context(|| format!("{track} kept no log"))?;
        let first = phases.partition_point(|phase| phase.time.end <= time.start);
        let mut mix = Mix::default();
        for phase in phases[first..].iter().take_while(|phase| phase.time.start < time.end) {
            let part = phase.time.start.max(time.start)..phase.time.end.min(time.end);
            if !part.is_empty() {
                self.explain_part(phase, &part, &mut mix)?;
            }
        }
        Ok(mix)
    }

    fn explain_part(&self, phase: &Phase, part: &Range<i64>, mix: &mut Mix) -> Result<()> {
        let length = seconds(part.end - part.start);
        let fraction = length / seconds(phase.time.end - phase.time.start);
        let mut queued = (seconds(phase.queued_us) * fraction).min(length);
        let running = (seconds(phase.cpu_us) * fraction).min(length - queued);
        let blocked = length - queued - running;
        let (kind, other) = phase.label.split_once(':').unwrap_or((&phase.label, ""));
        match kind {
            // With nothing to do, the thread loses nothing by having no core.
            "no_demand" | "batching" | "polling" => {
                mix.add(kind, length);
                return Ok(());
            }
            "spin" => return self.follow(other, part, length, mix),
            // The GPU is idle only at the end of such a wait, when the thread is late to notice.
            "gpu" | "gpu+gil" => {
                queued = seconds(phase.queued_us).min(length);
                mix.add(if kind == "gpu" { "driver" } else { "gil" }, length - queued);
            }
            "storage" | "driver" | "vram_alloc" => mix.add(kind, running + blocked),
            _ => {
                mix.add("cpu", running);
                match kind {
                    "network" | "peer_wait" | "sleep" | "lock" | "gil" => mix.add(kind, blocked),
                    "cpu" => mix.add(UNEXPLAINED, blocked),
                    "rest" => {}
                    "after" => self.follow(other, part, blocked, mix)?,
                    // All of a stage's work delays the next batch, not only what it does meanwhile.
                    "stage" => {
                        let start = part.start / SECOND_US * SECOND_US;
                        let end = ((part.end - 1) / SECOND_US + 1) * SECOND_US;
                        self.follow(other, &(start..end), blocked, mix)?;
                    }
                    _ => bail!("a phase has the unknown label {kind}"),
                }
            }
        }
        mix.add(self.queued, queued);
        Ok(())
    }

    /// Shares `waited` seconds as another thread spent `time`.
    fn follow(&self, track: &str, time: &Range<i64>, waited: f64, mix: &mut Mix) -> Result<()> {
        mix.merge(&self.explain(track, time)?.scaled_to(waited));
        Ok(())
    }
}

fn seconds(duration_us: i64) -> f64 {
    duration_us as f64 / SECOND_US as f64
}

fn gaps(window: &Range<i64>, busy: &[Range<i64>]) -> Vec<Range<i64>> {
    let starts = [window.start].into_iter().chain(busy.iter().map(|busy| busy.end));
    let ends = busy.iter().map(|busy| busy.start).chain([window.end]);
    let gaps = starts.zip(ends).map(|(start, end)| start.max(window.start)..end.min(window.end));
    gaps.filter(|gap| !gap.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A label, then its length, CPU time and run-queue time in milliseconds.
    type Row = (&'static str, i64, i64, i64);

    /// The truth of the first second, in which the GPU is busy for the first `busy_ms`.
    fn truth(tracks: &[(&str, &[Row])], busy_ms: i64) -> String {
        let phases = |rows: &[Row]| {
            let mut now = 0;
            let phase = |&(label, length, cpu, queued): &Row| {
                let time = now..now + length * 1000;
                now = time.end;
                Phase { time, label: label.into(), cpu_us: cpu * 1000, queued_us: queued * 1000 }
            };
            rows.iter().map(phase).collect()
        };
        let tracks = tracks.iter().map(|(name, rows)| (name.to_string(), phases(rows))).collect();
        let logs = Logs { tracks, queued: "cpu_contention" };
        let busy = [-9..-5, 0..busy_ms * 1000];
        let (mut causes, unexplained_s) = logs.cross(0, &(0..SECOND_US), &busy).unwrap();
        causes.add(UNEXPLAINED, unexplained_s);
        causes.to_string()
    }

    #[test]
    fn a_wait_behind_a_kernel_does_not_count() {
        let feeder = [("network", 400, 0, 0), ("gpu", 200, 100, 100), ("cpu", 400, 400, 0)];
        assert_eq!(truth(&[("gpu0", &feeder)], 500), "cpu 80.0%, cpu_contention 20.0%");
    }

    #[test]
    fn a_stage_gives_its_whole_mix_and_a_hand_over_what_happened_meanwhile() {
        let worker = [("cpu", 300, 300, 0), ("rest", 200, 0, 0), ("network", 500, 0, 0)];
        let waiting = |label| {
            let feeder = [("gpu", 500, 500, 0), (label, 500, 0, 0)];
            truth(&[("gpu0", &feeder), ("worker", &worker)], 500)
        };
        assert_eq!(waiting("stage:worker"), "network 62.5%, cpu 37.5%");
        assert_eq!(waiting("after:worker"), "network 100.0%");
    }

    #[test]
    fn unlogged_time_and_waits_inside_cpu_work_are_unexplained() {
        assert_eq!(truth(&[("gpu0", &[("cpu", 900, 700, 0)])], 0), "cpu 70.0%, unexplained 30.0%");
    }
}
