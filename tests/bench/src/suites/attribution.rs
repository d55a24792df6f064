//! Working out the ledger from evidence, by `report` on one host.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::bench::Bench;
use crate::cost::Cost;
use crate::figure::Figure;
use crate::row::Row;

pub const MOST_MEGABYTES: f64 = 1000.0;

struct Case {
    title: &'static str,
    /// As the generator's `--job`.
    job: Option<&'static str>,
    gpus: u32,
    /// Of the smaller size.
    minutes: u32,
    /// In GPU-hours a CPU-second.
    target: f64,
}

#[rustfmt::skip]
const CASES: [Case; 4] = [
    Case { title: "DataLoader jobs", job: Some("dataloader"), gpus: 8, minutes: 9, target: 10.0 },
    Case { title: "The same with 2,000 sleeping threads", job: Some("crowd"), gpus: 8, minutes: 9, target: 10.0 },
    Case { title: "The made-up fleet's mix", job: None, gpus: 8, minutes: 24, target: 10.0 },
    Case { title: "16 threads that all wake each other", job: Some("dense"), gpus: 1, minutes: 12, target: 1.0 },
];

/// One host's made-up evidence.
pub struct Input {
    path: PathBuf,
    gpu_seconds: f64,
    is_traced: bool,
}

impl Input {
    pub fn new(bench: &Bench, job: Option<&str>, gpus: u32, minutes: u32) -> Result<Self> {
        let name = format!("evidence-{}-{gpus}-gpus-{minutes}-minutes", job.unwrap_or("mix"));
        let path = bench.input(&name, |folder| {
            let mut fleet = bench.program("whyidle-fleet");
            fleet.args(["--hosts", "1", "--until", "2026-03-01", "--out"]).arg(folder);
            fleet.args(["--gpus", &gpus.to_string(), "--minutes", &minutes.to_string()]);
            Cost::of(fleet.args(job.iter().flat_map(|job| ["--job", job]))).map(drop)
        })?;
        Ok(Self { path, gpu_seconds: f64::from(gpus * minutes * 60), is_traced: job.is_some() })
    }

    /// Fails unless the report has all the time, and found a cause for what was idle.
    pub fn report(&self, bench: &Bench) -> Result<Cost> {
        let mut whyidle = bench.program("whyidle");
        let cost =
            Cost::of(whyidle.args(["report", "--format", "json", "--data"]).arg(&self.path))?;
        check(&cost.stdout, self.gpu_seconds, self.is_traced, &self.path).map(|()| cost)
    }
}

fn check(report: &str, gpu_seconds: f64, is_traced: bool, path: &Path) -> Result<()> {
    let report: serde_json::Value = serde_json::from_str(report)?;
    let (path, total) = (path.display(), &report["totals"]["gpu_seconds"]);
    let is_whole = total.as_f64().is_some_and(|total| (total - gpu_seconds).abs() < 0.01);
    ensure!(is_whole, "the report on {path} has {total} GPU-seconds, and not {gpu_seconds}");
    let causes = report["causes"].as_array().into_iter().flatten();
    let unknown =
        causes.filter(|it| it["cause"] == "unknown" || (is_traced && it["cause"] == "unobserved"));
    let share: f64 = unknown.filter_map(|it| it["share"].as_f64()).sum();
    ensure!(share < 0.01, "the report on {path} has no cause for {share} of the time");
    Ok(())
}

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for Case { title, job, gpus, minutes, target } in
        CASES.into_iter().take(if bench.is_smoke { 1 } else { CASES.len() })
    {
        let (gpus, sizes) =
            if bench.is_smoke { (1, [1, 2]) } else { (gpus, [minutes, minutes * 10]) };
        let [small, large] = sizes.map(|minutes| Input::new(bench, job, gpus, minutes));
        let inputs = [&small?, &large?];
        let [small, large] = bench.interleave(inputs, |input| input.report(bench))?;
        for (input, costs, is_large) in [(inputs[0], &small, false), (inputs[1], &large, true)] {
            let hours = input.gpu_seconds / 3600.0;
            let measure = |what| format!("{title}, {hours:.1} GPU-hours: {what}");
            let rate = Row::new(
                measure("GPU-hours a CPU-second"),
                Figure::of(costs, |it| hours / it.cpu_s),
            );
            rows.push(if is_large { rate.at_least(target) } else { rate });
            let peak = Figure::of(costs, |it| it.megabytes);
            rows.push(Row::new(measure("peak memory, MB"), peak).at_most(MOST_MEGABYTES));
        }
        let growth = Figure::of_pairs(&large, &small, |large, small| large.cpu_s / small.cpu_s);
        rows.push(
            Row::new(format!("{title}: CPU time of the larger over the smaller"), growth)
                .at_most(10.0),
        );
    }
    Ok(rows)
}
