//! The requests that `report` makes to a real MinIO with an empty cache. They are counts, so one round is enough.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use whyidle_testkit::{Minio, Proxy};

use crate::bench::Bench;
use crate::cost::Cost;
use crate::row::Row;

const HOSTS: u32 = 4;
/// Both ranges end a day before their bucket does, and have a day before them too.
const BUCKET_END: &str = "2026-03-13";
const RANGE_END: u32 = 12;

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let minio = Minio::shared().context("it needs MinIO, which `cargo xtask setup` installs")?;
    let (buckets, ranges) = if bench.is_smoke { ([4, 6], [1, 2]) } else { ([12, 120], [1, 10]) };
    let (mut rows, mut totals) = (Vec::new(), Vec::new());
    for stored_days in buckets {
        let prefix = upload(bench, minio, stored_days)?;
        for days in ranges {
            let (lists, gets) = count(bench, minio, &prefix, days)?;
            let size = format!("{days} of {stored_days} days of {HOSTS} hosts");
            rows.push(Row::new(format!("Listings, {size}"), lists));
            rows.push(Row::new(format!("Downloads, {size}"), gets));
            totals.push(lists + gets);
        }
    }
    let by_bucket = f64::max(totals[2] / totals[0], totals[3] / totals[1]);
    rows.push(Row::new("Growth with ten times the bucket", by_bucket).at_most(1.0));
    rows.push(Row::new("Growth with ten times the range", totals[3] / totals[2]).at_most(10.0));
    Ok(rows)
}

/// Returns the bucket's name and the prefix.
fn upload(bench: &Bench, minio: &Minio, days: u32) -> Result<String> {
    let name = format!("bucket-{days}-days");
    let folder = bench.input(&name, |folder| {
        let flags = format!(
            "--out . --compacted --distinct 1 --gpus 1 --hosts {HOSTS} --days {days} --until {BUCKET_END}"
        );
        let mut generator = bench.program("whyidle-fleet");
        Cost::of(generator.current_dir(folder).args(flags.split(' '))).map(drop)
    })?;
    let prefix = format!("{}/{name}", Minio::BUCKET);
    let (from, to) = (folder.to_string_lossy(), format!("minio/{prefix}"));
    minio.mc(&["mirror", "--exclude", "*.lock", &from, &to]);
    Ok(prefix)
}

/// The listings, and all other requests.
fn count(bench: &Bench, minio: &Minio, prefix: &str, days: u32) -> Result<(f64, f64)> {
    let (proxy, home) = (Proxy::to(minio.port()), bench.folder()?);
    let mut command = bench.program("whyidle");
    command.env_clear().env("HOME", home.path()).env("AWS_ENDPOINT_URL", proxy.url());
    command.env("AWS_ACCESS_KEY_ID", Minio::KEY).env("AWS_SECRET_ACCESS_KEY", Minio::SECRET);
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    command.args(["report", "--format=json", "--tz=UTC", &format!("--data=s3://{prefix}")]);
    for (flag, day) in [("--since", RANGE_END - days), ("--until", RANGE_END)] {
        command.args([flag, &format!("2026-03-{day:02}T00:00Z")]);
    }
    let report: Value = serde_json::from_str(&Cost::of(&mut command)?.stdout)?;
    let (found, wanted) = (&report["totals"]["gpu_seconds"], f64::from(HOSTS * days * 86_400));
    let is_whole = found.as_f64().is_some_and(|found| (found - wanted).abs() < 0.01);
    ensure!(is_whole, "report found {found} GPU-seconds of {wanted}");
    let requests = proxy.take_requests();
    let lists = requests.iter().filter(|request| request.target.contains("list-type")).count();
    Ok((lists as f64, (requests.len() - lists) as f64))
}
