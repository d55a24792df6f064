//! `report` on a short recording of DataLoader jobs, beside `select 1` on a recording in which nothing happened.

use std::path::Path;

use anyhow::{Result, ensure};
use whyidle_gpu_sim::{Config, Simulator};

use super::attribution::Input;
use crate::bench::Bench;
use crate::cost::Cost;
use crate::figure::Figure;
use crate::row::Row;

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let empty = bench.input("empty-recording", |folder| record_nothing(bench, folder))?;
    let sizes = if bench.is_smoke { [(1, 1), (1, 2), (2, 1)] } else { [(1, 1), (1, 10), (8, 10)] };
    let [a, b, c] =
        sizes.map(|(gpus, minutes)| Input::new(bench, Some("dataloader"), gpus, minutes));
    let arms = [None, Some(&a?), Some(&b?), Some(&c?)];
    let [reference, reports @ ..] = bench.interleave(arms, |arm| match arm {
        Some(input) => input.report(bench),
        None => select_one(bench, &empty),
    })?;

    let wall = |costs: &[Cost]| Figure::of(costs, |it| it.wall_s);
    let over =
        |one: &[Cost], other: &[Cost]| Figure::of_pairs(one, other, |a, b| a.wall_s / b.wall_s);
    let mut rows = vec![Row::new("`select 1` on an empty recording, s", wall(&reference))];
    for ((gpus, minutes), costs) in sizes.iter().zip(&reports) {
        let title = format!("`report` on {gpus} × {minutes} GPU-minutes");
        rows.push(Row::new(format!("{title}, s"), wall(costs)));
        rows.push(
            Row::new(format!("{title}, over `select 1`"), over(costs, &reference)).at_most(10.0),
        );
    }
    let [short, long, _] = &reports;
    let memory = Figure::of_pairs(long, short, |long, short| long.megabytes / short.megabytes);
    rows.push(
        Row::new("One GPU: time of the longer over the shorter", over(long, short)).at_most(10.0),
    );
    rows.push(Row::new("One GPU: memory of the longer over the shorter", memory).at_most(10.0));
    Ok(rows)
}

fn record_nothing(bench: &Bench, folder: &Path) -> Result<()> {
    let driver = bench.folder()?;
    let simulator = Simulator::install(driver.path(), &Config::default())?;
    let mut whyidle = bench.program("whyidle");
    whyidle.args(["record", "--out"]).arg(folder).arg("--nvml-lib").arg(simulator.nvml_path());
    Cost::of(whyidle.args(["--", "true"])).map(drop)
}

fn select_one(bench: &Bench, data: &Path) -> Result<Cost> {
    let mut whyidle = bench.program("whyidle");
    let cost = Cost::of(whyidle.args(["sql", "--format", "csv", "select 1", "--data"]).arg(data))?;
    ensure!(cost.stdout.lines().last() == Some("1"), "`select 1` gave {:?}", cost.stdout);
    Ok(cost)
}
