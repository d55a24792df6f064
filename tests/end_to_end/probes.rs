//! `--cuda-probes` reaches the library that a process mapped, wherever that is by now.

use std::path::Path;

use whyidle_testkit::python_with;

use crate::bench::{Bench, assert_has, number, stderr, succeed, workload};

/// The calls that were timed, and the share of idle time that is `cpu` with high confidence.
fn timed_calls_and_cpu(bench: &Bench) -> (serde_json::Value, f64) {
    let mut row = bench.row(
        "SELECT (SELECT list(DISTINCT cuda_call ORDER BY cuda_call) FROM evidence.thread_sums
                 WHERE cuda_call <> 'other') AS calls,
                sum(if(cause = 'cpu' AND confidence = 'high', gpu_seconds, 0)) / sum(gpu_seconds) AS cpu
         FROM ledger WHERE state = 'idle' AND cause <> 'cpu_contention'",
    );
    (row["calls"].take(), number(&row["cpu"]))
}

/// Runs the job in a mount namespace, from a copy of the library that only exists there, in a folder
/// with a space in its name. The job deletes that copy once it is loaded.
fn record_prefetch(bench: &Bench, python: &Path, flags: &[&str]) -> String {
    let folder = bench.path("my driver");
    std::fs::create_dir(&folder).unwrap();
    let script = r#"mount -t tmpfs none "$0" && ln -s "${CUDA%/*}"/* "$0" &&
        cp --remove-destination "$CUDA" "$0" && CUDA="$0/libcuda.so.1" exec "$@""#;
    let mut record = bench.record(flags);
    record.args(["unshare", "--mount", "sh", "-c", script]).arg(folder);
    stderr(&succeed(record.arg(python).arg(workload("shapes.py")).arg("prefetch")))
}

#[test]
fn probes_find_the_cause_behind_a_hidden_wait_in_a_deleted_library() {
    let Some((bench, python)) = Bench::traced().zip(python_with(&[])) else { return };
    let said = record_prefetch(&bench, &python, &["--cuda-probes"]);
    let (calls, cpu) = timed_calls_and_cpu(&bench);
    assert_eq!(calls, serde_json::json!(["alloc", "sync"]), "{said}");
    assert!(cpu > 0.6, "{said}");
}

#[test]
fn by_default_nothing_is_probed_and_the_report_admits_its_doubt() {
    let Some((bench, python)) = Bench::traced().zip(python_with(&[])) else { return };
    let said = record_prefetch(&bench, &python, &[]);
    assert!(timed_calls_and_cpu(&bench).0.is_null());
    assert_has(&said, &["(low confidence)", "--cuda-probes", "feeder python"]);
}
