//! `report` and `chargeback` on a compacted fleet, beside one group-by on its hourly files.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::bench::Bench;
use crate::cost::Cost;
use crate::figure::Figure;
use crate::parts;
use crate::row::Row;

const GROUP_BY: &str = "
    COPY (
        SELECT sum(gpu_seconds), team, cause
        FROM read_parquet('data/v1/ledger_hourly/*/*/*/*.parquet', hive_partitioning = false) GROUP BY ALL
    ) TO '/dev/stdout' (HEADER false)";
const PRICE: &str = "
    COPY (
        SELECT fsum(gpu_seconds * price_per_hour) / 3600
        FROM 'data/v1/ledger_hourly/*/*/*/*.parquet' JOIN 'prices.csv' USING (gpu_model)
    ) TO '/dev/stdout' (HEADER false)";
const MOST_TIMES_THE_GROUP_BY: f64 = 5.0;

struct Fleet {
    folder: PathBuf,
    gpus: u32,
    days: u32,
}

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let ([few, many], gpus, days) =
        if bench.is_smoke { ([1, 10], 1, 1) } else { ([13, 125], 8, 30) };
    let name = |hosts| format!("fleet-{hosts}-hosts-{days}-days");
    let all = bench.input(&name(many), |folder| {
        let flags = format!(
            "--out data --prices prices.csv --compacted --distinct 4 --until 2026-03-01 \
             --hosts {many} --gpus {gpus} --days {days}"
        );
        let mut generator = bench.program("whyidle-fleet");
        Cost::of(generator.current_dir(folder).args(flags.split(' '))).map(drop)
    })?;
    let some = bench.input(&name(few), |folder| link_first_hosts(&all, folder, few))?;
    let fleets = [(some, few), (all, many)];
    let [small, large] = fleets.map(|(folder, hosts)| Fleet { folder, gpus: hosts * gpus, days });
    let (small_runs, large_runs) = (small.measure(bench)?, large.measure(bench)?);

    let mut rows = Vec::new();
    for (fleet, [bare, runs @ ..]) in [(&small, &small_runs), (&large, &large_runs)] {
        let size = format!("{} GPUs for {} days", fleet.gpus, fleet.days);
        rows.push(Row::new(format!("Group-by, {size}, s"), Figure::of(bare, |it| it.wall_s)));
        for (name, runs) in ["report", "chargeback"].into_iter().zip(runs) {
            let ratio = Figure::of_pairs(runs, bare, |own, bare| own.wall_s / bare.wall_s);
            let ratio = Row::new(format!("`{name}`, {size}, times the group-by"), ratio);
            rows.extend([
                Row::new(format!("`{name}`, {size}, s"), Figure::of(runs, |it| it.wall_s)),
                Row::new(format!("`{name}`, {size}, MB"), Figure::of(runs, |it| it.megabytes)),
                if fleet.gpus == large.gpus {
                    ratio.at_most(MOST_TIMES_THE_GROUP_BY)
                } else {
                    ratio
                },
            ]);
        }
    }
    let work = f64::from(large.gpus) / f64::from(small.gpus);
    for (arm, name) in [(1, "report"), (2, "chargeback")] {
        let growth = |what: &str, of: fn(&Cost) -> f64| {
            let per_work = |large: &Cost, small: &Cost| of(large) / of(small) / work;
            let figure = Figure::of_pairs(&large_runs[arm], &small_runs[arm], per_work);
            Row::new(format!("`{name}`, {what} per GPU, large fleet to small"), figure).at_most(1.0)
        };
        rows.extend([growth("time", |it| it.wall_s), growth("memory", |it| it.megabytes)]);
    }
    Ok(rows)
}

impl Fleet {
    /// The runs of the group-by, of `report` and of `chargeback`, each of which found all the time.
    fn measure(&self, bench: &Bench) -> Result<[Vec<Cost>; 3]> {
        let duckdb = |sql| Cost::of(parts::command(["duckdb", sql])?.current_dir(&self.folder));
        // This also brings the hourly files into the page cache.
        let price: f64 = duckdb(PRICE)?.stdout.trim().parse()?;
        let gpu_hours = f64::from(self.gpus * self.days * 24);
        let check = |what: &str, found: f64, wanted: f64| {
            ensure!((found - wanted).abs() < 0.01, "{what} is {found}, and must be {wanted}");
            Ok(())
        };
        bench.interleave([None, Some("report"), Some("chargeback")], |arm| {
            let Some(name) = *arm else {
                let run = duckdb(GROUP_BY)?;
                let sums = run.stdout.lines().filter_map(|line| line.split(',').next());
                let seconds: f64 = sums.map(str::parse::<f64>).sum::<Result<_, _>>()?;
                return check("the group-by's time", seconds / 3600.0, gpu_hours).map(|()| run);
            };
            let mut command = bench.program("whyidle");
            command.args([name, "--data=data", "--prices=prices.csv", "--format=json", "--tz=UTC"]);
            let run = Cost::of(command.current_dir(&self.folder))?;
            let answer: Value = serde_json::from_str(&run.stdout)?;
            let number = |at| {
                let found = answer.pointer(at).and_then(Value::as_f64);
                found.with_context(|| format!("{name} gave no {at}"))
            };
            let (hours, cost) = match name {
                "report" => (number("/totals/gpu_seconds")? / 3600.0, number("/totals/cost")?),
                _ => (number("/total/gpu_hours")?, number("/total/cost")?),
            };
            check(&format!("{name}'s time"), hours, gpu_hours)?;
            check(&format!("{name}'s cost"), cost, price).map(|()| run)
        })
    }
}

/// Fills `to` with hard links to the files in `from`, without those of the later hosts.
fn link_first_hosts(from: &Path, to: &Path, hosts: u32) -> Result<()> {
    for entry in from.read_dir()? {
        let entry = entry?;
        let name = entry.file_name();
        let number =
            name.to_str().and_then(|it| it.strip_prefix("host=node-")?.parse::<u32>().ok());
        if entry.file_type()?.is_file() {
            fs::hard_link(entry.path(), to.join(name))?;
        } else if number.is_none_or(|number| number < hosts) {
            fs::create_dir(to.join(&name))?;
            link_first_hosts(&entry.path(), &to.join(name), hosts)?;
        }
    }
    Ok(())
}
