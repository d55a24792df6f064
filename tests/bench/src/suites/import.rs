//! `import` of an nvidia-smi log, beside DuckDB's `read_csv` into Parquet.

use std::os::unix::fs::symlink;
use std::process::Command;

use anyhow::{Result, anyhow, ensure};
use whyidle_testkit::find_python;

use crate::bench::Bench;
use crate::cost::Cost;
use crate::figure::Figure;
use crate::parts;
use crate::row::Row;

const GENERATOR: &str = include_str!("../../../forensics/smi_log.py");
const LOG: &str = "node.csv";
const CONVERT: &str = "COPY (FROM read_csv('node.csv')) TO 'node.parquet'";
/// These two give the GPU-seconds and their sum of percents. The log's last second only marks its end.
const SUM_CONVERTED: &str = "
    COPY (
        WITH log AS (SELECT #1 AS ts, rtrim(#4, '%')::INTEGER AS percent FROM 'node.parquet')
        SELECT count(*), sum(percent) FROM log WHERE ts < (SELECT max(#1) FROM 'node.parquet')
    ) TO '/dev/stdout' (HEADER false)";
const SUM_IMPORTED: &str = "
    COPY (
        SELECT sum(us) // 1000000, sum(us * busy_percent) // 1000000
        FROM (SELECT epoch_us(end_ts) - epoch_us(ts) AS us, busy_percent FROM 'data/v1/gpu_samples/*/*/*/*.parquet')
    ) TO '/dev/stdout' (HEADER false)";
const MOST_TIMES_READ_CSV: f64 = 2.0;

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let sizes = if bench.is_smoke { [1, 2] } else { [47, 470] };
    let (mut rows, mut imports) = (Vec::new(), Vec::new());
    for hours in sizes {
        let (megabytes, [bare, own]) = measure(bench, hours)?;
        let size = format!("{megabytes:.0} MB");
        let ratio = Figure::of_pairs(&own, &bare, |own, bare| own.wall_s / bare.wall_s);
        let ratio = Row::new(format!("`import`, {size}, times `read_csv`"), ratio);
        for (name, runs) in [("read_csv", &bare), ("import", &own)] {
            rows.extend([
                Row::new(format!("`{name}`, {size}, s"), Figure::of(runs, |it| it.wall_s)),
                Row::new(format!("`{name}`, {size}, CPU s"), Figure::of(runs, |it| it.cpu_s)),
                Row::new(format!("`{name}`, {size}, peak MB"), Figure::of(runs, |it| it.megabytes)),
            ]);
        }
        rows.push(if hours == sizes[1] { ratio.at_most(MOST_TIMES_READ_CSV) } else { ratio });
        imports.push(own);
    }
    let work = f64::from(sizes[1] / sizes[0]);
    let growth = |what: &str, of: fn(&Cost) -> f64| {
        let per_work = |large: &Cost, small: &Cost| of(large) / of(small) / work;
        let figure = Figure::of_pairs(&imports[1], &imports[0], per_work);
        Row::new(format!("`import`, {what} per row, large log to small"), figure)
    };
    // Nearly all its time is in proportion to the rows, so this leaves room for noise.
    rows.push(growth("time", |it| it.wall_s).at_most(1.1));
    rows.push(growth("memory", |it| it.megabytes).at_most(1.0));
    Ok(rows)
}

/// The log's megabytes, and the runs of `read_csv` and of `import`. All wrote the same sums.
fn measure(bench: &Bench, hours: u32) -> Result<(f64, [Vec<Cost>; 2])> {
    let folder = bench.input(&format!("log-{hours}-hours"), |folder| {
        let mut python = Command::new(find_python(&[]).map_err(|why| anyhow!(why))?);
        python.args(["-c", GENERATOR, LOG, &(hours * 3600).to_string()]);
        Cost::of(python.current_dir(folder)).map(drop)
    })?;
    let (log, mut first_sums) = (folder.join(LOG), None);
    let runs = bench.interleave([false, true], |&is_import| {
        let out = bench.folder()?;
        symlink(&log, out.path().join(LOG))?;
        let duckdb = |sql| Cost::of(parts::command(["duckdb", sql])?.current_dir(&out));
        let (run, sums) = if is_import {
            let mut command = bench.program("whyidle");
            command.args(["import", "--out=data", "--tz=UTC", LOG]).current_dir(&out);
            (Cost::of(&mut command)?, duckdb(SUM_IMPORTED)?.stdout)
        } else {
            (duckdb(CONVERT)?, duckdb(SUM_CONVERTED)?.stdout)
        };
        let wanted = first_sums.get_or_insert_with(|| sums.clone());
        ensure!(sums == *wanted, "one run's sums are {sums:?}, and another's {wanted:?}");
        Ok(run)
    })?;
    Ok((log.metadata()?.len() as f64 / 1e6, runs))
}
