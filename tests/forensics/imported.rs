//! What the reading commands make of imported time.

use whyidle_pipeline::tables::{GpuSample, Recording};

use crate::fleet::{Fleet, MINUTE, Node, assert_has};

/// Two days of one GPU that is half busy for the first and idle for the second.
fn log(host: &str) -> Node {
    let import = Recording { kind: "import".into(), source: "import".into(), ..Default::default() };
    let day = 1440 * MINUTE;
    let mut node = Node::new(host, host, "2025-03-03T00:00:00Z", 0..2 * day, import);
    node.gpu(0, "NVIDIA A10G");
    for (ms, busy_percent) in [(0, Some(50)), (day, Some(0))] {
        let (ts, end_ts, gpu_uuid) = (node.at(ms), node.at(ms + day), node.uuid(0));
        let method = "import".into();
        node.add(GpuSample { ts, end_ts, gpu_uuid, busy_percent, method, ..Default::default() });
    }
    node
}

#[track_caller]
fn run(fleet: &Fleet, command: &str, flags: &[&str]) -> (String, String) {
    let output = fleet.run(command, flags);
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{err}");
    (out, err)
}

#[test]
fn the_report_claims_no_holder_and_says_how_to_get_causes() {
    let fleet = Fleet::new(&[log("old")]);
    fleet.write("prices.csv", "gpu_model,price_per_hour\nA10G,1");
    let (screen, warnings) = run(&fleet, "report", &["--prices", "prices.csv"]);
    assert!(screen.starts_with("GPU time "), "{screen}");
    assert_has(&screen, &["(25%), idle", "Cost 48.00, of which idle 36.00"]);
    assert_has(&screen, &["1. unknown (imported: no kernel evidence)", "read 0% in 67% of"]);
    assert_has(&warnings, &["imported idle time has no kernel evidence"]);
}

#[test]
fn a_headline_on_patchy_data_is_of_the_measured_time() {
    let mut node = log("old");
    node.gpu(1, "NVIDIA A10G");
    let (text, _) = run(&Fleet::new(&[node]), "report", &["--format", "markdown"]);
    assert_has(
        &text,
        &["# 75% of measured GPU time was idle", "**Not measured:** 50% of the time"],
    );
}

#[test]
fn a_run_that_was_imported_has_its_time_in_job() {
    let mut node = log("old");
    node.tenant(0, "train", &[]);
    let (json, warnings) = run(&Fleet::new(&[node]), "job", &["train", "--format", "json"]);
    assert_has(&json, &["\"gpu_seconds\": 172800.0", "\"busy_seconds\": 43200.0"]);
    assert_has(&warnings, &["imported idle time has no kernel evidence"]);
}
