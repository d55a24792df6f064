//! Programs with a planted cause, and decoy threads that wait on a socket throughout.
//!
//! Each test prints its figures; `--nocapture` shows them.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use whyidle_gpu_sim::Config;
use whyidle_testkit::cgroup::Cgroup;
use whyidle_testkit::{python_with, skip};

use crate::bench::{Bench, assert_has, clean, is_root, number, serve, stdout, succeed, workload};
use crate::steal::{alone, apply};

fn set_up(modules: &[&str]) -> Option<(Bench, PathBuf)> {
    Some((Bench::traced()?, python_with(modules)?))
}

/// For a job that has ended.
#[track_caller]
fn assert_first(bench: &Bench, cause: &str) -> (String, f64) {
    bench.share();
    assert_first_of(&bench.idle_causes(), cause)
}

/// Checks that `cause` ranks first, and returns its largest resource with that one's share.
#[track_caller]
pub fn assert_first_of(found: &[(String, String, f64)], cause: &str) -> (String, f64) {
    let mut by_cause = HashMap::<&str, f64>::new();
    for (cause, _, share) in found {
        *by_cause.entry(cause).or_default() += share;
    }
    let mut ranked: Vec<_> = by_cause.into_iter().collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    println!("{}: {ranked:.3?}", thread::current().name().unwrap_or_default());
    assert_eq!(ranked[0].0, cause, "{found:.3?}");
    let (_, resource, share) = found.iter().find(|(found, ..)| found == cause).unwrap();
    (resource.clone(), *share)
}

#[track_caller]
fn assert_network(found: &[(String, String, f64)], port: u16) {
    let (peer, share) = assert_first_of(found, "network");
    assert_eq!(peer, format!("127.0.0.1:{port}"));
    assert!(share >= 0.85, "{found:.3?}");
}

#[track_caller]
fn assert_busy_time(bench: &Bench) {
    let ratio = bench.busy_ratio(0);
    println!("busy time over the simulator's: {ratio:.4}");
    assert!((ratio - 1.0).abs() <= 0.02, "{ratio}");
}

fn check_work(bench: &Bench, found: &[(String, String, f64)], work: &str) {
    match work {
        "network" => assert_network(found, bench.server_port),
        "cpu" | "sleep" => drop(assert_first_of(found, work)),
        _ => {
            let mount = stdout(&succeed(clean("stat").args(["-c", "%m"]).arg(bench.path(""))));
            assert_eq!(assert_first_of(found, "storage").0, mount.trim());
        }
    }
    assert_busy_time(bench);
}

fn shape(shape: &[&str], work: &str) {
    let Some((bench, python)) = set_up(&[]) else { return };
    if matches!(work, "disk" | "mapped") {
        bench.write_dataset();
    }
    bench.record_shape(&python, &[], shape, "6");
    bench.share();
    check_work(&bench, &bench.idle_causes(), work);
}

fn dataloader(work: &str) {
    let Some((bench, python)) = set_up(&["torch"]) else { return };
    if work == "disk" {
        bench.write_dataset();
    }
    let mut record = bench.record(&[]);
    record.arg(python).arg(workload("dataloader.py")).arg(work).env("SECONDS_TO_RUN", "8");
    let times = stdout(&succeed(&mut record));
    bench.share();
    // Loading and unloading PyTorch is idle time too, and rightly `cpu`. Leaving those seconds out
    // raises the planted cause's share, so more is asked of it than of the other shapes.
    let (start, end) = times.trim().split_once('\n').unwrap();
    let found = bench.idle_causes_where(&format!("epoch(ts) BETWEEN {start} AND {end} - 1"));
    check_work(&bench, &found, work);
    let cause = if work == "disk" { "storage" } else { work };
    let shares = found.iter().filter(|(found, ..)| found == cause).map(|(.., share)| share);
    assert!(shares.sum::<f64>() >= if work == "network" { 0.9 } else { 0.55 }, "{found:.3?}");
}

macro_rules! scenarios {
    ($($name:ident: $run:expr;)*) => {$(
        #[apply(alone!)]
        fn $name() {
            $run
        }
    )*};
}

scenarios! {
    dataloader_network: dataloader("network");
    dataloader_cpu: dataloader("cpu");
    dataloader_disk: dataloader("disk");
    pools_network: shape(&["pools", "network"], "network");
    pools_cpu: shape(&["pools", "cpu"], "cpu");
    pools_disk: shape(&["pools", "disk"], "disk");
    child_program_network: shape(&["child", "network"], "network");
    child_program_cpu: shape(&["child", "cpu"], "cpu");
    child_program_disk: shape(&["child", "disk"], "disk");
    spinning_sync_is_not_cpu: shape(&["serial", "sleep"], "sleep");
    blocking_sync_is_not_a_lock: shape(&["blocking", "cpu"], "cpu");
    cold_mapped_file: shape(&["serial", "mapped"], "mapped");
    shell_for_each_batch: shape(&["shell"], "sleep");
    polled_child_and_timed_join: shape(&["impatient"], "network");
    event_loop_network: shape(&["event_loop"], "network");
}

#[apply(alone!)]
fn a_crowded_core_is_contention() {
    let Some((bench, python)) = set_up(&[]) else { return };
    bench.record_shape(&python, &[], &["crowded"], "4");
    assert_first(&bench, "cpu_contention");
}

#[apply(alone!)]
fn a_thread_that_hogs_the_interpreter_is_the_gil() {
    let Some((bench, python)) = set_up(&[]) else { return };
    bench.record_shape(&python, &[], &["gil"], "4");
    assert_first(&bench, "gil");
}

#[apply(alone!)]
fn a_pipe_from_outside_is_a_lock() {
    let Some((bench, python)) = set_up(&[]) else { return };
    let mut record = bench.record(&["--quiet"]);
    let mut job = record
        .arg(python)
        .arg(workload("shapes.py"))
        .arg("stdin")
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    for _ in 0..15 {
        thread::sleep(Duration::from_millis(300));
        writeln!(job.stdin.as_mut().unwrap()).unwrap();
    }
    assert!(job.wait().unwrap().success());
    assert_eq!(assert_first(&bench, "lock").0, "pipe");
}

#[apply(alone!)]
fn a_hung_job_is_explained_while_it_hangs_and_after_it_is_killed() {
    let Some((bench, python)) = set_up(&[]) else { return };
    let silent_port = serve(Duration::from_secs(3600));
    let mut record = bench.record(&["--quiet"]);
    record
        .arg(python)
        .arg(workload("shapes.py"))
        .arg("hang")
        .env("SERVER", silent_port.to_string());
    let mut job = record.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(job.stdout.take().unwrap()).lines();
    assert_eq!(lines.by_ref().take(20).count(), 20);
    // If this fails, the job ends on its closed pipe.
    assert_network(&bench.idle_causes(), silent_port);
    kill(Pid::from_raw(job.id() as i32), Signal::SIGTERM).unwrap();
    job.wait().unwrap();
    assert_network(&bench.idle_causes(), silent_port);
}

#[apply(alone!)]
fn a_run_owns_its_gpu_from_its_start_and_the_other_gpu_is_unallocated() {
    let Some(python) = python_with(&[]).filter(|_| is_root()) else { return };
    let bench = Bench::with(&Config { gpus: 2, ..Config::default() });
    let summary = bench.record_shape(&python, &[], &["late", "1"], "2");
    bench.share();
    assert_has(&summary, &["1 × Simulated", "network (127.0.0.1:", "sleep"]);
    assert!(!summary.contains("unallocated"), "{summary}");
    let of_gpu = |index| {
        bench.row(&format!(
            "SELECT count(run) = count(*) AS owned, bool_and(cause = 'unallocated') AS free,
                    sum(if(cause = 'network', gpu_seconds, 0)) AS network
             FROM ledger WHERE gpu_uuid = '{}'",
            bench.simulator.gpu_uuid(index)
        ))
    };
    assert_eq!(of_gpu(0)["free"], true);
    let used = of_gpu(1);
    assert!(used["owned"] == true && number(&used["network"]) > 1.6, "{used}");
}

#[apply(alone!)]
fn a_cpu_quota_is_throttling() {
    let Some((bench, python)) = set_up(&[]) else { return };
    let group = Limit::create("cpu", ["cpu.cfs_quota_us", "cpu.max"], "20000");
    let Some(group) = group else { return skip("needs a writable CPU cgroup") };
    group.record(&bench, &python, &["serial", "cpu"]);
    let name = group.0.name();
    assert_has(&assert_first(&bench, "cpu_throttled").0, &[&name]);
}

#[apply(alone!)]
fn reclaim_is_memory_pressure_and_the_same_reads_with_room_are_not() {
    let pressure = |limit| {
        let (bench, python) = set_up(&[])?;
        let group = Limit::create("memory", ["memory.limit_in_bytes", "memory.max"], limit);
        group
            .or_else(|| {
                skip("needs a writable memory cgroup");
                None
            })?
            .record(&bench, &python, &["scan"]);
        let causes = bench.idle_causes().into_iter();
        Some(
            causes
                .filter(|(cause, ..)| cause == "memory_pressure")
                .map(|(.., share)| share)
                .sum::<f64>(),
        )
    };
    let Some((tight, roomy)) = pressure("48M").zip(pressure("1G")) else { return };
    println!("memory_pressure: {tight:.3} within 48 MiB, {roomy:.3} within 1 GiB");
    assert!(tight > 0.03 && roomy < tight / 3.0, "{tight} {roomy}");
}

/// A cgroup of this test's own.
struct Limit(Cgroup);

impl Limit {
    /// `files` hold the limit in versions 1 and 2.
    fn create(controller: &str, files: [&str; 2], limit: &str) -> Option<Self> {
        let group = Cgroup::create(controller, "")?;
        group.set(&files.map(|file| (file, limit))).then_some(Self(group))
    }

    fn record(&self, bench: &Bench, python: &Path, shape: &[&str]) {
        let mut record = bench.record(&[]);
        succeed(record.args(self.0.launcher()).arg(python).arg(workload("shapes.py")).args(shape));
    }
}

#[apply(alone!)]
fn tracing_works_inside_a_pid_namespace() {
    let Some((bench, python)) = set_up(&[]) else { return };
    let record = bench.record(&[]);
    let mut contained = clean("unshare");
    contained
        .args(["--pid", "--fork", "--mount-proc"])
        .arg(record.get_program())
        .args(record.get_args());
    bench.prepare(contained.arg(python).arg(workload("shapes.py")).args(["child", "network"]));
    succeed(&mut contained);
    assert_network(&bench.idle_causes(), bench.server_port);
}

#[apply(alone!)]
fn the_demo_finds_its_planted_causes() {
    let Some(bench) = Bench::traced() else { return };
    let output = succeed(crate::bench::whyidle().arg("demo").arg("--out").arg(&bench.data));
    bench.share();
    assert_has(&stdout(&output), &["SIMULATED", "GPU held", "Next: whyidle sql"]);
    assert_eq!(bench.top_causes_by_workload(), serde_json::json!(["cpu", "network", "storage"]));
}
