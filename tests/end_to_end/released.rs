//! Data that released versions stored must open, whole, for ever.

use serde_json::{Value, json};

use crate::bench::{Bench, number, stderr, succeed};

/// The demo's three jobs, and a fourth whose recorder was killed and left only its spool.
#[test]
fn format_v1_opens_whole() {
    let mut bench = Bench::shared();
    bench.data = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/v1").into();
    assert_eq!(stderr(&succeed(&mut bench.read("report"))), "");
    let stored = [
        ("cpu_samples", 46),
        ("gpu_holders", 95),
        ("gpu_process_samples", 93),
        ("gpu_samples", 113),
        ("gpu_states", 106),
        ("gpus", 4),
        ("labels", 4),
        ("processes", 7),
        ("recordings", 4),
        ("runs", 4),
        ("thread_spans", 11),
        ("thread_sums", 263),
        ("threads", 19),
    ];
    assert_rows(&bench, &stored);
    let totals = bench.row("SELECT sum(gpu_seconds) AS seconds, sum(cost) AS cost FROM ledger");
    assert!((number(&totals["seconds"]) - 21.581901).abs() < 1e-6, "{totals}");
    assert!((number(&totals["cost"]) - 18.211918 / 3600.0 * 3.67).abs() < 1e-9, "{totals}");
    assert_eq!(bench.top_causes_by_workload(), json!(["cpu", "sleep", "network", "storage"]));
}

/// Two runs of the daemon, on a whole card that meets Xid 79 and one in MIG mode. The second was
/// killed, and its spool was copied in.
#[test]
fn the_first_daemons_data_opens_whole() {
    let mut bench = Bench::shared();
    bench.data = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/v1-agent").into();
    assert!(!stderr(&succeed(&mut bench.read("report"))).contains("skipped"));
    let stored = [
        ("cpu_samples", 20),
        ("events", 5),
        ("gpu_holders", 100),
        ("gpu_process_samples", 41),
        ("gpu_samples", 121),
        ("gpu_states", 116),
        ("gpus", 6),
        ("labels", 2),
        ("mig_samples", 156),
        ("mig_slices", 9),
        ("processes", 6),
        ("recordings", 3),
        ("runs", 4),
        ("socket_spans", 3),
        ("thread_spans", 10),
        ("thread_sums", 73),
        ("threads", 10),
    ];
    assert_rows(&bench, &stored);
    let totals = bench.row(
        "SELECT round(sum(gpu_seconds), 6) AS seconds, round(sum(cost), 9) AS cost, count(DISTINCT mig_uuid) AS slices,
                round(sum(gpu_seconds) FILTER (state = 'busy'), 3) AS busy,
                round(sum(gpu_seconds) FILTER (state = 'unobserved'), 3) AS unobserved,
                round(sum(gpu_seconds) FILTER (cause = 'gpu_fault'), 3) AS faulty
         FROM ledger",
    );
    let expected = json!({"seconds": 35.103192, "cost": 0.035103192, "slices": 2, "busy": 3.409, "unobserved": 5.788, "faulty": 5.783});
    assert_eq!(totals, expected);
    assert_eq!(bench.top_causes_by_workload(), json!(["network", "no_demand", "unallocated"]));
}

/// Three pods of two teams time-slice one card, with one, one and two replicas. The last never works.
#[test]
fn the_first_allocations_open_whole() {
    let mut bench = Bench::shared();
    bench.data = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/v1-pods").into();
    let stored = [
        ("allocations", 3),
        ("cpu_samples", 34),
        ("events", 2),
        ("gpu_holders", 84),
        ("gpu_process_samples", 27),
        ("gpu_samples", 37),
        ("gpu_states", 30),
        ("gpus", 1),
        ("labels", 17),
        ("processes", 4),
        ("recordings", 1),
        ("runs", 3),
        ("socket_spans", 1),
        ("thread_spans", 15),
        ("thread_sums", 102),
        ("threads", 8),
    ];
    assert_rows(&bench, &stored);
    let sql =
        "SELECT team, round(sum(gpu_seconds), 3) AS seconds FROM ledger GROUP BY 1 ORDER BY 1";
    for (basis, [search, tenants]) in [("reserved", [3.591, 3.591]), ("used", [6.397, 0.786])] {
        let output = succeed(bench.read("sql").args(["--format", "json", "--basis", basis, sql]));
        let expected =
            json!([{"team": "search", "seconds": search}, {"team": "tenants", "seconds": tenants}]);
        assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap(), expected);
    }
    assert_eq!(bench.top_causes_by_workload(), json!(["network", "sleep", "no_demand"]));
}

/// A server loads a file, marks its states, and answers 51 requests in batches with 50 tokens each.
#[test]
fn the_first_scrapes_and_marks_open_whole() {
    let mut bench = Bench::shared();
    bench.data = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/v1-serving").into();
    let stored = [
        ("marks", 86),
        ("mounts", 1),
        ("process_reads", 16),
        ("server_holders", 1),
        ("server_latencies", 7),
        ("server_samples", 18),
        ("servers", 1),
    ];
    assert_rows(&bench, &stored);
    let found = bench.row(
        "SELECT sum(output_tokens)::INT AS tokens, sum(requests)::INT AS requests,
                round(1e6 * sum(cost) / sum(output_tokens), 2) AS per_million,
                (SELECT round(sum(gpu_seconds), 1) FROM ledger WHERE cause = 'batching') AS batching,
                (SELECT round(seconds) FROM phases WHERE stage = 'model_load') AS load,
                (SELECT count(*) FROM marks WHERE mark = 'batching') AS windows
         FROM serving",
    );
    let expected = json!({"tokens": 2550, "requests": 51, "per_million": 6.05, "batching": 3.4, "load": 4.0, "windows": 17});
    assert_eq!(found, expected);
}

/// A redacted pull, with its prices, of two made-up logs and a Prometheus answer. One log has a GPU
/// of the answer's under a made-up UUID.
#[test]
fn the_first_imports_and_pulled_folder_open_whole() {
    let mut bench = Bench::shared();
    bench.data = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/v1-import").into();
    // It fails unless the manifest's checksums hold.
    succeed(&mut bench.read("info"));
    let stored = [
        ("allocations", 1),
        ("gaps", 2),
        ("gpu_samples", 29),
        ("gpu_states", 96),
        ("recordings", 3),
        ("server_samples", 21),
    ];
    assert_rows(&bench, &stored);
    let found = bench.row(
        "SELECT round(sum(gpu_seconds)) AS seconds, round(sum(cost), 6) AS cost,
                round(sum(gpu_seconds) FILTER (cause = 'busy')) AS busy,
                round(sum(gpu_seconds) FILTER (cause = 'no_demand')) AS no_demand,
                round(sum(gpu_seconds) FILTER (cause = 'unobserved')) AS unobserved,
                (SELECT sum(output_tokens)::INT FROM serving) AS tokens
         FROM ledger",
    );
    let expected = json!({"seconds": 2640.0, "cost": 2.64, "busy": 375.0, "no_demand": 300.0, "unobserved": 1740.0, "tokens": 30000});
    assert_eq!(found, expected);
}

fn assert_rows(bench: &Bench, stored: &[(&str, u32)]) {
    let found = bench.row_counts();
    for &(table, rows) in stored {
        assert_eq!(found[table], rows, "{table}");
    }
}
