//! `--cuda-probes` reaches the library that a process mapped, wherever that is by now.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use whyidle_testkit::python_with;

use crate::bench::{Bench, assert_has, clean, is_root, number, stderr, succeed, workload};
use crate::steal::{alone, apply};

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
/// whose name has a space and is not UTF-8. The job deletes that copy once it is loaded.
fn prefetch(bench: &Bench, python: &Path, flags: &[&str]) -> Command {
    let folder = bench.path("").join(OsStr::from_bytes(b"my driver \xff"));
    std::fs::create_dir(&folder).unwrap();
    let script = r#"mount -t tmpfs none "$0" && ln -s "${CUDA%/*}"/* "$0" &&
        cp --remove-destination "$CUDA" "$0" && CUDA="$0/libcuda.so.1" exec "$@""#;
    let mut record = bench.record(flags);
    record.args(["unshare", "--mount", "sh", "-c", script]).arg(folder);
    record.arg(python).arg(workload("shapes.py")).arg("prefetch");
    record
}

fn record_prefetch(bench: &Bench, python: &Path, flags: &[&str]) -> String {
    let said = stderr(&succeed(&mut prefetch(bench, python, flags)));
    bench.share();
    said
}

#[apply(alone!)]
fn fault_21_probes_find_the_cause_behind_a_hidden_wait_in_a_deleted_library() {
    let Some((bench, python)) = Bench::traced().zip(python_with(&[])) else { return };
    let said = record_prefetch(&bench, &python, &["--cuda-probes"]);
    let (calls, cpu) = timed_calls_and_cpu(&bench);
    assert_eq!(calls, serde_json::json!(["alloc", "sync"]), "{said}");
    assert!(cpu > 0.6, "{said}");
}

#[apply(alone!)]
fn by_default_nothing_is_probed_and_the_report_admits_its_doubt() {
    let Some((bench, python)) = Bench::traced().zip(python_with(&[])) else { return };
    let said = record_prefetch(&bench, &python, &[]);
    assert!(timed_calls_and_cpu(&bench).0.is_null());
    assert_has(&said, &["(low confidence)", "--cuda-probes", "feeder python"]);
}

/// Without these two capabilities, nothing leads to a file that was deleted.
#[test]
fn fault_21_a_library_out_of_reach_costs_only_that_processs_probes() {
    let Some(python) = python_with(&[]).filter(|_| is_root()) else { return };
    let bench = Bench::shared();
    let library = bench.path("driver/libcuda.so.1");
    let mut record = bench.record(&["--quiet", "--cuda-probes"]);
    record.arg(python).arg(workload("shapes.py")).arg("prefetch");
    let mut limited = clean("setpriv");
    limited.arg("--bounding-set=-sys_admin,-checkpoint_restore").arg(record.get_program());
    bench.prepare(limited.args(record.get_args()));
    let said = stderr(&succeed(&mut limited));
    assert!(!library.exists());
    assert_has(&said, &["traced without --cuda-probes", "CAP_SYS_ADMIN"]);
    let row = bench.row(
        "SELECT (SELECT count(*) FROM evidence.events WHERE kind = 'probes_failed') AS failures,
                (SELECT sum(duration_us) / 1e6 FROM evidence.thread_sums WHERE state = 'running') AS ran",
    );
    assert!(row["failures"] == 1 && number(&row["ran"]) > 0.5, "{row}");
}
