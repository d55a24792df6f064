//! `whyidle export`, read back by programs that share no code with it.

#![cfg(target_os = "linux")]

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use whyidle_pipeline::tables::{Event, Mark};
use whyidle_testkit::{installed, python_with};

use crate::bundle::laptop::{json, refusal, run, stdout};
use crate::explain::stage::{Host, IDLE, SPIN, WORK};
use crate::fleet::{Fleet, assert_has};

const START: &str = "2026-03-03T03:11Z";

/// A job that waits for /data from its 20th second to its 50th, and another host's imported log.
fn fleet() -> Fleet {
    let (mut host, mut log) =
        (Host::new("a", START, 0..60, "ebpf"), Host::new("log", START, 0..120, "import"));
    host.gpu(0, 0..60, 0, &[(WORK, 20), (IDLE, 50), (WORK, 60)]).run("train", &[0, 1], &[]);
    host.gpu(1, 0..60, 0, &[(WORK, 21), (SPIN, 50), (WORK, 60)]);
    host.thread(0, 20..50, "file", Some("/data"));
    for (mark, name, from, to) in [(1, "epoch", 5, 30), (2, "save", 25, 40)] {
        let (ts, end_ts) = (host.node.at(from * 1000), host.node.at(to * 1000));
        host.node.add(Mark {
            ts,
            end_ts,
            mark,
            name: name.into(),
            run: "train".into(),
            ..Mark::default()
        });
    }
    let ts = host.node.at(20_000);
    host.node.add(Event { ts, kind: "oom_kill".into(), count: 1, ..Event::default() });
    log.period = 10;
    log.gpu(0, 0..120, 0, &[(WORK, 90), (IDLE, 120)]);
    Fleet::new(&[host.node, log.node])
}

#[test]
fn a_trace_is_what_perfettos_own_schema_says() {
    let Some((python, schema)) = python_with(&[]).zip(installed("perfetto")) else { return };
    let fleet = fleet();
    stdout(run(&fleet, "export --data data --out all.pftrace"));
    let mut read = Command::new(python);
    read.env("PYTHONPATH", schema)
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/forensics/read_trace.py"));
    let tracks = json(read.arg(fleet.path("all.pftrace")).output().unwrap());

    let start = START.parse::<jiff::Timestamp>().unwrap().as_second() as f64;
    let track = |path: &str| -> Value {
        let items = tracks[path].as_array().unwrap_or_else(|| panic!("no {path} in {tracks}"));
        let item =
            |it: &Value| json!([it["what"], it["at"].as_f64().unwrap() - start, it["seconds"]]);
        items.iter().map(item).collect()
    };
    let causes = "a (lab) / GPU 0 (A100, GPU-a-0) / cause";
    assert_eq!(
        track(causes),
        json!([["busy", 0.0, 20.0], ["storage: /data", 20.0, 30.0], ["busy", 50.0, 10.0]])
    );
    let details = &tracks[causes][1]["details"];
    assert_eq!((&details["run"], &details["gpu_seconds_storage"]), (&json!("train"), &json!(30.0)));
    assert!((details["cost"].as_f64().unwrap() - 30.0).abs() < 1e-6, "{details}");
    assert_eq!(
        track("a (lab) / GPU 0 (A100, GPU-a-0) / power (W)"),
        json!([[340.0, 0.0, null], [60.0, 20.0, null], [340.0, 50.0, null]])
    );
    assert_eq!(
        track("a (lab) / run train / marks"),
        json!([["epoch", 5.0, 25.0], ["save", 25.0, 15.0]])
    );
    assert_eq!(track("a (lab) / events"), json!([["oom_kill", 20.0, null]]));
    assert_eq!(
        track("a (lab) / GPU 1 (A100, GPU-a-1) / suspected stall"),
        json!([["waits for GPU 0 of a", 21.0, 29.0]])
    );
    assert_eq!(
        track("log (lab) / GPU 0 (A100, GPU-log-0) / utilization (%)"),
        json!([[95.0, 0.0, null], [0.0, 90.0, null]])
    );
}

#[test]
fn the_ledger_is_parquet_and_replaces_a_file_only_if_told_to() {
    let Some(python) = python_with(&["pyarrow"]) else { return };
    let fleet = fleet();
    let path = fleet.write("it's.parquet", "precious");
    for (flags, why) in [
        ("--out it's.parquet", "--force"),
        ("--out ledger.csv", ".pftrace or .parquet"),
        ("--out data --format parquet", "no regular file"),
        ("--out no/such.parquet", "cannot write no/such.parquet"),
        ("--out x.pftrace --view ledger", "only for Parquet"),
        ("--out it's.parquet --force --view ledger;", "there is no view ledger;"),
    ] {
        assert_has(&refusal(&fleet, &format!("export --data data {flags}")), &[why]);
    }
    assert_eq!(fs::read_to_string(&path).unwrap(), "precious");
    assert_eq!(fs::read_dir(fleet.path("")).unwrap().count(), 2);

    stdout(run(&fleet, "export --data data --out it's.parquet --force"));
    let script = "import sys, pyarrow.parquet as parquet
table = parquet.ParquetFile(sys.argv[1]).read()
print(table['ts'].type, *(round(sum(table[name].to_pylist())) for name in ['gpu_seconds', 'cost']))";
    let read = Command::new(python).args(["-c", script]).arg(path).output().unwrap();
    assert_eq!(stdout(read), "timestamp[us, tz=UTC] 240 240\n");
}
