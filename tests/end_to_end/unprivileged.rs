//! The causes that `record` finds without privilege, by sampling `/proc`.
//!
//! Each test prints its figures; `--nocapture` shows them.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use whyidle_testkit::python_with;

use crate::bench::{
    Bench, assert_has, clean, number, serve, stderr, stdout, succeed, whyidle, workload,
};
use crate::causes::assert_first_of;
use crate::steal::{alone, apply};

/// The same command with no capabilities. Root keeps its uid, so that it can still read its files.
pub fn without_privilege(command: &Command) -> Command {
    let mut plain = clean(command.get_program());
    if nix::unistd::geteuid().is_root() {
        plain = clean("setpriv");
        plain.args(["--bounding-set=-all", "--inh-caps=-all"]).arg(command.get_program());
    }
    plain.args(command.get_args());
    plain.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    plain
}

/// Checks that `cause` ranks first, and returns its largest resource.
#[track_caller]
fn assert_first(bench: &Bench, cause: &str) -> String {
    bench.share();
    assert_first_of(&bench.idle_causes(), cause).0
}

fn shape(shape: &[&str], cause: &str) {
    let Some(python) = python_with(&[]) else { return };
    let bench = Bench::new();
    if cause == "storage" {
        bench.write_dataset();
    }
    let mut record = bench.record(&["--quiet"]);
    succeed(&mut without_privilege(record.arg(python).arg(workload("shapes.py")).args(shape)));
    let resource = assert_first(&bench, cause);
    if cause == "network" {
        assert_eq!(resource, format!("127.0.0.1:{}", bench.server_port));
    }
    let lost = bench.row(
        "SELECT coalesce(sum(gpu_seconds), 0) AS seconds FROM ledger WHERE resource LIKE '%was lost'",
    );
    assert!(number(&lost["seconds"]) < 0.05, "{lost}");
}

macro_rules! scenarios {
    ($($name:ident: $shape:expr => $cause:literal;)*) => {$(
        #[apply(alone!)]
        fn $name() {
            shape(&$shape, $cause)
        }
    )*};
}

scenarios! {
    pools_network: ["pools", "network"] => "network";
    pools_cpu: ["pools", "cpu"] => "cpu";
    child_program_disk: ["child", "disk"] => "storage";
    blocking_sync_is_not_a_lock: ["blocking", "cpu"] => "cpu";
    cold_mapped_file: ["serial", "mapped"] => "storage";
    shell_for_each_batch: ["shell"] => "sleep";
    polled_child_and_timed_join: ["impatient"] => "network";
    event_loop_network: ["event_loop"] => "network";
    hogged_interpreter: ["gil"] => "gil";
    crowded_core: ["crowded"] => "cpu_contention";
}

#[apply(alone!)]
fn a_wait_that_never_ends_keeps_its_last_guess() {
    let Some(python) = python_with(&[]) else { return };
    let bench = Bench::new();
    let silent_port = serve(Duration::from_secs(3600)).to_string();
    let mut record = bench.record(&["--quiet"]);
    record.arg(python).arg(workload("shapes.py")).arg("hang").env("SERVER", &silent_port);
    let mut job = without_privilege(&record).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(job.stdout.take().unwrap()).lines();
    assert_eq!(lines.by_ref().take(14).count(), 14);
    kill(Pid::from_raw(job.id() as i32), Signal::SIGTERM).unwrap();
    job.wait().unwrap();
    assert_eq!(assert_first(&bench, "network"), format!("127.0.0.1:{silent_port}"));
}

#[apply(alone!)]
fn orphans_and_listening_ports_are_recorded_even_with_few_descriptors() {
    let Some(python) = python_with(&[]) else { return };
    let bench = Bench::new();
    let program = "import socket, threading, time
server = socket.create_server(('127.0.0.1', 0))
print(server.getsockname()[1])
for _ in range(100): threading.Thread(target=time.sleep, args=[3]).start()";
    let mut record = bench.record(&["--quiet"]);
    record.args(["sh", "-c", r#"("$0" -c "$1" & sleep 0.3); sleep 4"#]).arg(python).arg(program);
    let mut limited = clean("prlimit");
    limited.arg("--nofile=160").arg(record.get_program()).args(record.get_args());
    let port = stdout(&succeed(&mut without_privilege(&limited)));
    bench.share();
    let listened = bench.row("SELECT DISTINCT kind, resource FROM evidence.socket_spans");
    assert_eq!(listened, json!({"kind": "listen", "resource": format!("port {}", port.trim())}));
    let slept = bench.row(
        "SELECT count(DISTINCT thread) AS threads FROM evidence.thread_spans
         JOIN evidence.threads USING (thread)
         WHERE state = 'timer' AND name LIKE 'python%' AND ended_at IS NOT NULL",
    );
    assert_eq!(slept["threads"], 100);
}

#[apply(alone!)]
fn the_demo_finds_its_planted_causes_and_says_that_it_used_proc() {
    let bench = Bench::new();
    let output =
        succeed(&mut without_privilege(whyidle().args(["demo", "--out"]).arg(&bench.data)));
    bench.share();
    assert_has(&stderr(&output), &["estimated from /proc"]);
    assert_eq!(bench.top_causes_by_workload(), json!(["cpu", "network", "storage"]));
    assert_eq!(bench.row("SELECT DISTINCT source FROM ledger")["source"], "proc");
}
