//! `record` is invisible to the job: its streams, signals, user and exit status are its own.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use whyidle_testkit::python_with;

use crate::bench::{
    Bench, NOBODY, assert_has, clean, is_root, number, stderr, stdout, succeed, workload,
};
use crate::steal::{alone, apply};
use crate::unprivileged::without_privilege;

#[test]
fn the_exit_status_is_the_commands() {
    let bench = Bench::shared();
    let status = |command: &[&str]| bench.record(&[]).args(command).output().unwrap().status;
    assert_eq!(status(&["sh", "-c", "exit 42"]).code(), Some(42));
    assert_eq!(status(&["sh", "-c", "kill -TERM $$"]).signal(), Some(15));
    assert_eq!(status(&["sh", "-c", "kill -KILL $$"]).signal(), Some(9));
    assert_eq!(status(&["no-such-program"]).code(), Some(127));
    assert_eq!(status(&["/etc/passwd"]).code(), Some(126));
    let runs = bench.row("SELECT list(exit_code ORDER BY started_at) AS codes FROM runs");
    assert_eq!(runs["codes"], serde_json::json!([42, 143, 137]));
}

#[test]
fn the_job_inherits_just_what_it_would_without_whyidle() {
    const INHERITED: [&str; 2] = ["--ignore-signal=HUP,PIPE", "--block-signal=CHLD,USR1"];
    let bench = Bench::shared();
    // The last seven digits of a mask leave out the two signals that belong to the C library.
    let probe = ["sed", "-nE", r"s/^(Sig(Blk|Ign)):.*(.{7})$/\1 \3/p", "/proc/self/status"];
    let script = ["sh", "-c", "ls /proc/self/fd; umask; ulimit -c; cat"];
    let run = |before: &[&std::ffi::OsStr], job: &[&str]| {
        let input = fs::File::open(workload("common.py")).unwrap();
        stdout(&succeed(clean("env").args(INHERITED).args(before).args(job).stdin(input)))
    };
    let record = bench.record(&[]);
    let recorder: Vec<_> = [record.get_program()].into_iter().chain(record.get_args()).collect();
    assert_has(&run(&[], &probe), &["SigBlk 0010200", "SigIgn"]);
    for job in [&probe[..], &script] {
        assert_eq!(run(&recorder, job), run(&[], job));
    }
}

#[test]
fn signals_are_passed_on() {
    let bench = Bench::shared();
    let script = "trap 'echo usr1' USR1; trap 'echo hup' HUP; trap 'exit 5' TERM; echo ready
                  for _ in $(seq 600); do sleep 0.1; done";
    let mut job = bench
        .record(&["--quiet"])
        .args(["sh", "-c", script])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(job.stdout.take().unwrap()).lines();
    for (seen, signal) in
        [("ready", Signal::SIGUSR1), ("usr1", Signal::SIGHUP), ("hup", Signal::SIGTERM)]
    {
        assert_eq!(lines.next().unwrap().unwrap(), seen);
        kill(Pid::from_raw(job.id() as i32), signal).unwrap();
    }
    assert_eq!(job.wait().unwrap().code(), Some(5));
    assert_eq!(bench.row("FROM runs")["exit_code"], 5);
}

#[test]
fn a_signal_to_the_whole_job_is_not_passed_on_again() {
    let bench = Bench::shared();
    // A signal fails one `read`, and the end of input the next.
    let script = "trap 'echo xcpu' XCPU; echo ready; while read -r _ || [ $((tries += 1)) -lt 2 ]; do :; done";
    let mut record = bench.record(&["--quiet"]);
    record.args(["sh", "-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut job = record.process_group(0).spawn().unwrap();
    let mut lines = BufReader::new(job.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "ready");
    thread::sleep(Duration::from_millis(500));
    killpg(Pid::from_raw(job.id() as i32), Signal::SIGXCPU).unwrap();
    thread::sleep(Duration::from_millis(500));
    assert!(job.wait().unwrap().success());
    assert_eq!(lines.collect::<Vec<_>>(), ["xcpu"]);
}

#[test]
fn users_who_share_a_folder_can_all_record_into_it() {
    let Some(bench) = is_root().then(Bench::shared) else { return };
    fs::create_dir(&bench.data).unwrap();
    fs::set_permissions(&bench.data, fs::Permissions::from_mode(0o1777)).unwrap();
    for uid in [0, NOBODY, NOBODY - 1].map(|uid| uid.to_string()) {
        let output = succeed(bench.record(&["--quiet"]).env("SUDO_UID", &uid).arg("true"));
        assert_eq!(stderr(&output), "");
        let own =
            succeed(clean("find").arg(&bench.data).args(["-name", "*.parquet", "-uid", &uid]));
        assert_has(&stdout(&own), &["recordings"]);
    }
}

#[test]
fn ctrl_c_reaches_the_job_once() {
    let Some(python) = python_with(&[]) else { return };
    let bench = Bench::shared();
    let record = bench.record(&["--quiet"]);
    let mut terminal = clean(python);
    terminal.arg(workload("terminal.py")).arg(record.get_program()).args(record.get_args());
    assert_has(&stdout(&succeed(&mut terminal)), &["interrupts: 1"]);
}

#[test]
fn under_sudo_the_job_and_the_files_are_the_users() {
    let Some(bench) = is_root().then(Bench::shared) else { return };
    let mut record = bench.record(&[]);
    record.env("SUDO_UID", NOBODY.to_string()).env("SUDO_GID", NOBODY.to_string());
    let script = "id -u; id -G; echo $USER; grep CapEff /proc/self/status";
    let said = stdout(&succeed(record.args(["sh", "-c", script])));
    assert_eq!(said, format!("{NOBODY}\n{NOBODY}\nnobody\nCapEff:\t0000000000000000\n"));
    let foreign = succeed(clean("find").arg(&bench.data).args(["!", "-uid", &NOBODY.to_string()]));
    assert_eq!(stdout(&foreign), "");
    assert_eq!(bench.row("SELECT DISTINCT source FROM evidence.recordings")["source"], "ebpf");

    // A folder that only root can write to still works.
    fs::remove_dir_all(&bench.data).and_then(|()| fs::create_dir(&bench.data)).unwrap();
    succeed(&mut record);
    assert_eq!(bench.data.join("v1").metadata().unwrap().uid(), 0);
}

#[apply(alone!)]
fn without_privilege_it_says_so_and_estimates_the_causes() {
    let Some(python) = python_with(&[]) else { return };
    let bench = Bench::new();
    let mut record = bench.record(&[]);
    record.arg(python).arg(workload("shapes.py")).args(["serial", "sleep"]);
    let said = stderr(&succeed(&mut without_privilege(&record)));
    bench.share();
    assert_eq!(said.matches("needs root").count(), 1, "{said}");
    assert_has(&said, &["estimated from /proc", "sudo", "sleep"]);
    assert!((bench.busy_ratio(0) - 1.0).abs() <= 0.02);
    assert_eq!(bench.row("SELECT DISTINCT source FROM ledger")["source"], "proc");
}

#[test]
fn a_folder_that_cannot_be_written_costs_only_the_recording() {
    let mut bench = Bench::shared();
    fs::write(bench.path("file"), "").unwrap();
    for (out, message) in
        [(bench.path("file/run"), "cannot write to"), ("ftp://bucket/runs".into(), "give a folder")]
    {
        bench.data = out;
        let output = succeed(bench.record(&[]).args(["echo", "ran"]));
        assert_eq!((stdout(&output).as_str(), stderr(&output).lines().count()), ("ran\n", 1));
        assert_has(&stderr(&output), &["runs unrecorded", message, &bench.data.to_string_lossy()]);
    }
}

#[test]
fn a_disk_that_fills_up_costs_only_the_recording() {
    let bench = Bench::shared();
    let mut record = bench.record(&[]);
    let limit = || {
        Ok(nix::sys::resource::setrlimit(nix::sys::resource::Resource::RLIMIT_FSIZE, 2000, 2000)?)
    };
    // SAFETY: the closure makes one system call.
    let output =
        unsafe { record.pre_exec(limit) }.args(["sh", "-c", "sleep 3; exit 9"]).output().unwrap();
    assert_eq!(output.status.code(), Some(9), "{}", stderr(&output));
    assert_has(&stderr(&output), &["cannot write to", "The job goes on", "incomplete"]);
}

#[test]
fn only_the_commands_tree_is_traced_and_no_arguments_are_stored() {
    let Some(python) = python_with(&[]).filter(|_| is_root()) else { return };
    let bench = Bench::shared();
    let mut neighbour = clean(python);
    bench.prepare(neighbour.arg(workload("shapes.py")).arg("stdin").stdin(Stdio::piped()));
    let mut neighbour = neighbour.spawn().unwrap();
    succeed(
        bench.record(&[]).args(["sh", "-c", "sleep 3; true", "hunter2"]).env("TOKEN", "hunter2"),
    );
    drop(neighbour.stdin.take());
    neighbour.wait().unwrap();

    let traced =
        bench.row("SELECT list(DISTINCT name ORDER BY name) AS names FROM evidence.threads");
    assert_eq!(traced["names"], serde_json::json!(["sh", "sleep"]));
    let held = bench.row("SELECT cause, resource, sum(gpu_seconds) AS s FROM ledger WHERE run IS NOT NULL GROUP BY ALL");
    assert!(held["resource"] == "the holder was not traced" && number(&held["s"]) > 1.0, "{held}");
    let tables = whyidle_pipeline::tables::ALL.iter();
    let rows = tables
        .map(|table| format!("SELECT stored::VARCHAR FROM evidence.{} AS stored", table.name));
    let everything = rows.collect::<Vec<_>>().join(" UNION ALL ");
    let text = stdout(&succeed(bench.read("sql").args(["--format", "csv", &everything])));
    assert!(text.contains("sleep") && !text.contains("hunter2"), "{text}");
}
