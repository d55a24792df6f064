//! What `record` leaves on disk.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::Value;
use whyidle_testkit::python_with;

use crate::bench::{Bench, clean, is_root, number, succeed, workload};
use crate::steal::{alone, apply};

/// Each with its host, and the tables that a plain job leaves empty.
const FIXTURES: [(&str, &str, &[&str]); 3] = [
    ("v1-agent", "node-1", &["events", "mig_slices", "mig_samples"]),
    ("v1-pods", "vm", &["allocations"]),
    (
        "v1-serving",
        "node-1",
        &[
            "servers",
            "server_holders",
            "server_samples",
            "server_latencies",
            "marks",
            "mounts",
            "process_reads",
        ],
    ),
];

#[test]
fn pyarrow_reads_every_file() {
    let Some(python) = python_with(&["pyarrow"]).filter(|_| is_root()) else { return };
    let (bench, host) = (Bench::shared(), "a/b c=d%");
    bench.record_shape(&python, &["--label", "a=b", "--host", host], &["listening", "cpu"], "4");
    let read = succeed(clean(python).arg(workload("read_parquet.py")).arg(&bench.data).arg(host));
    let counts: Value = serde_json::from_slice(&read.stdout).unwrap();
    let in_a_fixture = FIXTURES.iter().flat_map(|(.., tables)| *tables);
    let needs_more_than_a_job: Vec<_> = in_a_fixture.chain(&["gaps"]).copied().collect();
    let (tables, ours) = (whyidle_pipeline::tables::ALL.iter(), bench.row_counts());
    for table in tables.filter(|table| !needs_more_than_a_job.contains(&table.name)) {
        assert_eq!(counts[table.name], ours[table.name], "{}", table.name);
    }
}

#[test]
fn pyarrow_reads_a_daemons_files() {
    let Some(python) = python_with(&["pyarrow"]) else { return };
    for (fixture, host, tables) in FIXTURES {
        let bench = Bench::shared();
        std::fs::create_dir(&bench.data).unwrap();
        let stored = format!("{}/tests/data/{fixture}/v1", env!("CARGO_MANIFEST_DIR"));
        succeed(clean("cp").args(["-r", &stored]).arg(&bench.data));
        let read =
            succeed(clean(&python).arg(workload("read_parquet.py")).arg(&bench.data).arg(host));
        let counts: Value = serde_json::from_slice(&read.stdout).unwrap();
        let ours = bench.row_counts();
        for table in tables {
            assert_eq!(counts[table], ours[table], "{table}");
        }
    }
}

#[apply(alone!)]
fn each_threads_time_adds_up_to_its_life() {
    let Some(python) = python_with(&[]).filter(|_| is_root()) else { return };
    let bench = Bench::new();
    bench.record_shape(&python, &[], &["pools", "network"], "4");
    bench.record_shape(&python, &[], &["shell"], "4");
    let row = bench.row(
        "SELECT count(*) AS threads, max(abs(end_us - start_us - recorded_us)) AS worst_us
         FROM rules.threads JOIN (
             SELECT recording_id, thread, sum(duration_us) AS recorded_us
             FROM (SELECT recording_id, thread, duration_us FROM evidence.thread_sums UNION ALL
                   SELECT recording_id, thread, end_us - start_us FROM rules.spans)
             GROUP BY ALL
         ) USING (recording_id, thread)",
    );
    assert!(number(&row["threads"]) > 20.0 && number(&row["worst_us"]) < 20_000.0, "{row}");
}

#[test]
fn a_killed_recorder_leaves_a_readable_spool_that_the_next_one_stores() {
    let bench = Bench::shared();
    let mut record = bench.record(&[]);
    record.args(["sh", "-c", "sleep 5; echo up; cat"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut recorder = record.spawn().unwrap();
    BufReader::new(recorder.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    recorder.kill().and_then(|()| recorder.wait()).unwrap();

    let first_run = "SELECT sum(gpu_seconds) AS s FROM timeline
                     WHERE ts < (SELECT min(end_ts) FROM evidence.recordings)";
    let spooled = number(&bench.row(first_run)["s"]);
    assert!((1.0..5.5).contains(&spooled), "{spooled}");
    succeed(bench.record(&[]).arg("true"));
    assert!(!bench.data.join("_spool").exists());
    assert!((number(&bench.row(first_run)["s"]) - spooled).abs() < 1e-6);
}

#[apply(alone!)]
fn two_recorders_in_one_folder_count_each_second_once() {
    let Some(python) = python_with(&[]).filter(|_| is_root()) else { return };
    let bench = Bench::new();
    let mut bystander = bench
        .record(&["--quiet"])
        .args(["sh", "-c", "echo up; cat"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(bystander.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    bench.record_shape(&python, &[], &["serial", "sleep"], "4");
    drop(bystander.stdin.take());
    assert!(bystander.wait().unwrap().success());
    bench.share();
    assert!((bench.busy_ratio(0) - 1.0).abs() <= 0.05);
    assert_eq!(bench.idle_causes()[0].0, "sleep");
}
