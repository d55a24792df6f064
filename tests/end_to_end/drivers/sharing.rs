//! The daemon on cards that real processes share, through MPS and by time slicing.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};
use whyidle_gpu_sim::Config;
use whyidle_testkit::python_with;

use super::daemon::await_more;
use crate::bench::{Bench, number, succeed};

#[test]
fn an_idle_tenant_pays_its_reserved_part_and_has_no_use_unless_mps_hides_that() {
    let Some(python) = python_with(&[]) else { return };
    let bench = Bench::shared_with(&Config { gpus: 3, ..Config::default() });
    let server = bench.path("nvidia-cuda-mps-server");
    symlink(&python, &server).unwrap();
    // GPU 0 has MPS. GPU 1 and GPU 2 are time-sliced, and on GPU 2 both tenants work.
    let tenants = [
        ("server", &server, ["0", "0", "1"]),
        ("mps busy", &python, ["0", "0.3", "0.1"]),
        ("mps idle", &python, ["0", "0", "1"]),
        ("sliced busy", &python, ["1", "0.3", "0.1"]),
        ("sliced idle", &python, ["1", "0", "1"]),
        ("large", &python, ["2", "0.15", "0"]),
        ("small", &python, ["2", "0.05", "0"]),
    ];
    let jobs = tenants.map(|(name, program, [gpu, busy, idle])| {
        (name, bench.job(&[], program, &["pulses.py", gpu, busy, idle], 600).ready())
    });
    let agent = bench.agent("");
    await_more(&agent, &bench.simulator.gpu_uuid(2), "busy", 8.0);
    agent.stop();

    let names = jobs.each_ref().map(|(name, job)| format!("('{name}', {})", job.child.id()));
    let tenants = format!(
        "(SELECT DISTINCT tenant, process, run
          FROM (VALUES {}) AS started(tenant, pid) JOIN evidence.processes USING (pid))",
        names.join(", ")
    );
    drop(jobs);
    let listed = bench.row(&format!(
        "SELECT list(DISTINCT tenant || ': ' || kind ORDER BY tenant || ': ' || kind) FILTER (tenant[1:3] IN ('mps', 'ser')) AS kinds,
                count(*) - count(DISTINCT (ts, gpu_uuid, process)) AS repeats,
                (SELECT list(DISTINCT tenant ORDER BY tenant)
                 FROM evidence.gpu_process_samples JOIN {tenants} USING (process)) AS credited,
                (SELECT sum(busy_percent * epoch(ts - since_ts)) / 100 / epoch(max(ts) - min(since_ts))
                 FROM evidence.gpu_process_samples WHERE gpu_uuid = '{}') AS accounted
         FROM evidence.gpu_holders JOIN {tenants} USING (process)",
        bench.simulator.gpu_uuid(2)
    ));
    assert_eq!(listed["kinds"], json!(["mps busy: mps", "mps idle: mps", "server: compute"]));
    assert_eq!(listed["credited"], json!(["large", "server", "sliced busy", "small"]));
    assert!(
        listed["repeats"] == 0 && (0.9..1.02).contains(&number(&listed["accounted"])),
        "{listed}"
    );

    let busy_shares = format!(
        "SELECT tenant, arg_max(share_method, seconds) AS method,
                sum(seconds) / sum(sum(seconds)) OVER (PARTITION BY gpu_uuid) AS share
         FROM (SELECT gpu_uuid, run, share_method, sum(gpu_seconds) AS seconds FROM ledger WHERE state = 'busy' GROUP BY ALL)
         LEFT JOIN {tenants} USING (run)
         GROUP BY gpu_uuid, tenant"
    );
    let reserved = ["mps busy", "mps idle", "sliced busy", "sliced idle", "large", "small"]
        .map(|tenant| (tenant, "memory", 0.5));
    let used = [
        ("mps busy", "mps_assumed", 0.5),
        ("mps idle", "mps_assumed", 0.5),
        ("sliced busy", "used", 1.0),
        ("large", "used", 0.75),
        ("small", "used", 0.25),
    ];
    for (basis, expected) in [("reserved", &reserved[..]), ("used", &used)] {
        let output =
            succeed(bench.read("sql").args(["--basis", basis, "--format", "json", &busy_shares]));
        let rows: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
        for (tenant, method, share) in expected {
            let is_right = |row: &Value| {
                row["tenant"] == *tenant
                    && row["method"] == *method
                    && (number(&row["share"]) - share).abs() < 0.12
            };
            assert!(rows.iter().any(is_right), "{tenant} on the {basis} basis: {rows:?}");
        }
        assert!(rows.iter().all(|row| row["tenant"] != "server"), "{rows:?}");
    }
}
