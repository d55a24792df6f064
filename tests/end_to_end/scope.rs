//! The daemon finds holders and their kin, names their causes, and traces nothing else.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};

use serde_json::json;
use whyidle_gpu_sim::Config;
use whyidle_testkit::cgroup::Cgroup;
use whyidle_testkit::{python_with, skip};

use crate::agent::{Job, pause, words};
use crate::bench::{Bench, assert_has, clean, is_root, number};
use crate::steal::{alone, apply};

const PROC: &str = "[trace]\nmode = \"proc\"";
const RUNS: &str = "whyidle_agent_runs";
/// Time before a job is found has no cause.
const TRACED: &str = "resource IS DISTINCT FROM 'the job was not traced yet'";

fn gpus(count: u32) -> Config {
    Config { gpus: count, ..Config::default() }
}

fn python_as_root() -> Option<PathBuf> {
    python_with(&[]).filter(|_| is_root())
}

fn cgroup(controller: &str, ending: &str) -> Option<Cgroup> {
    Cgroup::create(controller, ending).or_else(|| {
        skip(&format!("needs a writable {controller} cgroup"));
        None
    })
}

fn on_gpu(index: u32) -> [String; 2] {
    ["env".into(), format!("CUDA_VISIBLE_DEVICES={index}")]
}

#[track_caller]
fn assert_cause(bench: &Bench, gpu: u32, expected: (&str, &str), least: f64) {
    let uuid = bench.simulator.gpu_uuid(gpu);
    let causes =
        bench.idle_causes_where(&format!("gpu_uuid = '{uuid}' AND run IS NOT NULL AND {TRACED}"));
    let (cause, resource, share) = &causes[0];
    assert!(
        cause == expected.0 && resource.starts_with(expected.1) && *share > least,
        "{causes:?}"
    );
}

fn jobs_come_and_go(bench: &Bench, python: &Path, config: &str, least: f64) {
    let mut before = bench.job(&words(&on_gpu(0)), python, &["shapes.py", "child", "network"], 8);
    pause(1.0);
    let agent = bench.agent(config);
    let mut after = bench.job(&words(&on_gpu(1)), python, &["shapes.py", "serial", "sleep"], 6);
    let stranger = Job::spawn(clean("sleep").arg("60"));
    agent.wait_for(RUNS, |runs| runs == 2.0);
    assert!(before.child.wait().unwrap().success() && after.child.wait().unwrap().success());
    agent.wait_for(RUNS, |runs| runs == 0.0);
    // Well before the five minutes are up.
    agent.wait_until("an upload", |_| bench.data.join("v1/gpu_holders").exists());
    agent.stop();
    bench.share();

    assert_cause(bench, 0, ("network", &format!("127.0.0.1:{}", bench.server_port)), least);
    assert_cause(bench, 1, ("sleep", ""), least);
    assert!((bench.busy_ratio(1) - 1.0).abs() < 0.02);
    let found = bench.row(&format!(
        "SELECT (SELECT list(DISTINCT workload) FROM ledger WHERE run IS NOT NULL)[1] LIKE 'python% shapes.py' AS named,
                (SELECT count(ended_at) FROM runs) AS ended,
                count(DISTINCT pid) AS traced, count(*) FILTER (pid = {}) AS strangers
         FROM evidence.processes WHERE traced",
        stranger.child.id()
    ));
    assert_eq!(found, json!({"named": true, "ended": 2, "traced": 3, "strangers": 0}));
}

#[apply(alone!)]
fn jobs_are_found_before_and_after_the_agent_starts() {
    let Some(python) = python_as_root() else { return };
    jobs_come_and_go(&Bench::with(&gpus(2)), &python, "", 0.85);
}

#[apply(alone!)]
fn jobs_are_found_from_proc_alone() {
    let Some(python) = python_with(&[]) else { return };
    jobs_come_and_go(&Bench::with(&gpus(2)), &python, PROC, 0.7);
}

/// As nobody, with these capabilities alone.
fn confined(capabilities: &[&str]) -> Vec<String> {
    let added: String = capabilities.iter().map(|name| format!(",+{}", &name[4..])).collect();
    let sets = ["inh-caps", "ambient-caps", "bounding-set"];
    let sets = sets.map(|set| format!("--{set}=-all{}", added.to_lowercase()));
    let user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--no-new-privs"];
    user.map(String::from).into_iter().chain(sets).collect()
}

fn needed() -> Vec<&'static str> {
    whyidle_agent::privilege::NEEDED.iter().map(|capability| capability.name).collect()
}

#[test]
fn with_only_the_named_capabilities_old_waits_ports_and_whole_services_are_found() {
    let Some(python) = python_as_root() else { return };
    let Some(service) = cgroup("pids", ".service") else { return };
    let bench = Bench::shared_with(&gpus(3));
    let inside = service.launcher();
    let _stuck = bench.job(&words(&on_gpu(0)), &python, &["fleet.py", "stuck"], 40).ready();
    let mut server = bench.job(
        &[words(&inside), words(&on_gpu(1))].concat(),
        &python,
        &["fleet.py", "front"],
        0,
    );
    let port: u16 = server.line().strip_prefix("ready ").unwrap().parse().unwrap();
    let agent = bench.start_agent(&mut bench.agent_command(&words(&confined(&needed())), ""));
    agent.wait_for(RUNS, |runs| runs == 2.0);

    // No traced process starts this one, as with `docker exec`.
    let visitor = Job::spawn(clean(&inside[0]).args(&inside[1..]).args(["sleep", "60"]));
    for _ in 0..3 {
        pause(2.0);
        let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
        client.write_all(b"?").and_then(|()| client.read_exact(&mut [0])).unwrap();
    }
    let log = agent.stop();
    assert!(!log.contains("CAP_"), "{log}");

    assert_cause(&bench, 0, ("network", "127.0.0.1:"), 0.95);
    assert_cause(&bench, 1, ("no_demand", &format!("port {port}")), 0.85);
    let found = bench.row(&format!(
        "SELECT any_value(workload) AS workload, count(DISTINCT pid) AS processes,
                bool_or(pid = {}) AS has_visitor, (SELECT any_value(source) FROM evidence.recordings) AS source
         FROM evidence.processes JOIN evidence.runs USING (run) WHERE traced AND kind = 'cgroup'",
        visitor.child.id()
    ));
    let expected =
        json!({"workload": service.name(), "processes": 3, "has_visitor": true, "source": "ebpf"});
    assert_eq!(found, expected);
}

#[test]
fn with_fewer_capabilities_it_degrades_and_records_that() {
    let Some(python) = python_as_root() else { return };
    for (lacking, source) in [("CAP_BPF", "proc"), ("CAP_SYS_PTRACE", "ebpf")] {
        let bench = Bench::shared();
        let _job = bench.job(&[], &python, &["shapes.py", "serial", "sleep"], 60);
        let held: Vec<_> = needed().into_iter().filter(|name| *name != lacking).collect();
        let agent = bench.start_agent(&mut bench.agent_command(&words(&confined(&held)), ""));
        agent.wait_for(RUNS, |runs| runs == 1.0);
        pause(3.0);
        assert_has(&agent.stop(), &[lacking]);
        let event = bench.row("SELECT detail FROM events WHERE kind = 'degraded'");
        assert_has(event["detail"].as_str().unwrap(), &[lacking]);
        let largest = bench.row(&format!(
            "SELECT source, cause FROM ledger WHERE state = 'idle' AND run IS NOT NULL AND {TRACED}
             GROUP BY ALL ORDER BY sum(gpu_seconds) DESC LIMIT 1"
        ));
        assert_eq!(largest, json!({"source": source, "cause": "sleep"}));
    }
}

#[test]
fn a_call_to_another_job_of_the_host_is_a_wait_for_the_network() {
    let Some(python) = python_as_root() else { return };
    let bench = Bench::shared_with(&gpus(2));
    let mut server = bench.job(&words(&on_gpu(1)), &python, &["fleet.py", "front"], 0);
    let port = server.line().strip_prefix("ready ").unwrap().to_owned();
    let agent = bench.agent("");
    let launcher = ["env".into(), format!("SERVER={port}")];
    let mut caller = bench.job(&words(&launcher), &python, &["fleet.py", "caller"], 6);
    assert!(caller.child.wait().unwrap().success());
    agent.stop();
    assert_cause(&bench, 0, ("network", &format!("127.0.0.1:{port}")), 0.7);
}

#[test]
fn a_process_that_leaves_its_service_is_let_go_and_an_oom_kill_is_named() {
    let Some(python) = python_as_root() else { return };
    let Some((service, other)) = cgroup("memory", ".service").zip(cgroup("memory", "")) else {
        return;
    };
    assert!(service.set(&[("memory.limit_in_bytes", "64M"), ("memory.max", "64M")]));
    service.set(&[("memory.memsw.limit_in_bytes", "64M"), ("memory.swap.max", "0")]);
    let (bench, inside) = (Bench::shared(), service.launcher());
    let agent = bench.agent("");
    let mut greedy = bench.job(&words(&inside), &python, &["fleet.py", "greedy"], 0).ready();
    let leaver = Job::spawn(clean(&inside[0]).args(&inside[1..]).args(["sleep", "60"]));
    let threads = "whyidle_agent_traced_threads";
    agent.wait_for(threads, |count| count == 2.0);
    assert!(other.set(&[("cgroup.procs", &leaver.child.id().to_string())]));
    agent.wait_for(threads, |count| count == 1.0);
    greedy.tell("go");
    assert!(!greedy.child.wait().unwrap().success());
    agent.wait_for("whyidle_agent_bpf_map_entries", |entries| entries == 0.0);
    agent.stop();

    let event = bench.row("SELECT detail, workload FROM events WHERE kind = 'oom_kill'");
    assert_has(event["detail"].as_str().unwrap(), &[&format!("pid {}", greedy.child.id())]);
    assert_eq!(event["workload"], service.name());
    let left = format!(
        "SELECT count(ended_at) AS ends FROM evidence.processes WHERE pid = {}",
        leaver.child.id()
    );
    assert_eq!(bench.row(&left)["ends"], 0);
}

#[apply(alone!)]
fn too_many_threads_are_counted_and_a_fork_storm_leaves_nothing_behind() {
    let Some(python) = python_as_root() else { return };
    let bench = Bench::new();
    let agent = bench.agent("");
    let mut job = bench.job(&[], &python, &["fleet.py", "storms"], 0).ready();
    agent.wait_for(RUNS, |runs| runs == 1.0);
    let mut order = |order| {
        job.tell(order);
        assert_eq!(job.line(), "done");
    };
    order("threads 10000");
    agent.wait_for("whyidle_agent_traced_threads", |count| count == 10_001.0);
    assert_eq!(agent.metric("whyidle_agent_untraced_threads_total"), Some(0.0));
    order("threads 6500");
    agent.wait_for("whyidle_agent_untraced_threads_total", |count| count == 16_501.0 - 16_384.0);
    order("join");
    order("forks 2");
    agent.wait_for("whyidle_agent_traced_threads", |count| count == 1.0);
    drop(job);
    agent.wait_for("whyidle_agent_bpf_map_entries", |entries| entries == 0.0);
    let log = agent.stop();
    assert!(!log.contains("without shortcuts"), "{log}");
    bench.share();
    let lost =
        bench.row("SELECT sum(count) AS threads FROM events WHERE kind = 'threads_untraced'");
    assert_eq!(number(&lost["threads"]), 117.0);
}

#[apply(alone!)]
fn events_that_overflow_while_the_agent_is_stopped_are_counted_and_made_good() {
    let Some(python) = python_as_root() else { return };
    let bench = Bench::new();
    let agent = bench.agent("");
    let mut job = bench.job(&[], &python, &["fleet.py", "storms"], 0).ready();
    job.tell("threads 30");
    agent.wait_for("whyidle_agent_traced_threads", |count| count == 31.0);
    agent.signal("STOP");
    // These exits and births find the ring full.
    for order in ["churn 30000", "join", "threads 7"] {
        job.tell(order);
    }
    (0..4).for_each(|_| assert_eq!(job.line(), "done"));
    agent.signal("CONT");
    agent.wait_for("whyidle_agent_lost_kernel_events_total", |count| count > 0.0);
    agent.wait_for("whyidle_agent_traced_threads", |count| count == 8.0);
}

#[apply(alone!)]
fn a_pid_that_is_used_again_is_another_process_and_another_run() {
    let Some(python) = python_as_root() else { return };
    let bench = Bench::new();
    // In a PID namespace of its own, where the next pid can be chosen.
    let script = r#"
        "$@" & agent=$!
        as_500() { echo 499 > /proc/sys/kernel/ns_last_pid; setsid "$@"; }
        sleep 2
        as_500 "$PYTHON" "$SHAPES" serial sleep
        as_500 sleep 3
        as_500 "$PYTHON" "$SHAPES" serial network
        kill $agent; wait $agent"#;
    let launcher = ["unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-c", script, "sh"];
    let mut command = bench.agent_command(&words(&launcher), "");
    bench.prepare(command.env("PYTHON", python).env("SHAPES", crate::bench::workload("shapes.py")));
    crate::bench::succeed(&mut command);
    let runs = bench.rows(&format!(
        "SELECT run LIKE 'job-500-%' AS reused, arg_max(cause, seconds) AS cause FROM (
             SELECT run, cause, min(ts) AS ts, sum(gpu_seconds) AS seconds FROM timeline
             WHERE state = 'idle' AND run IS NOT NULL AND {TRACED} GROUP BY ALL
         ) GROUP BY run ORDER BY min(ts)"
    ));
    assert_eq!(
        json!(runs),
        json!([{"reused": true, "cause": "sleep"}, {"reused": true, "cause": "network"}])
    );
    let traced = bench.row("SELECT count(DISTINCT process) AS count FROM evidence.processes");
    assert_eq!(traced["count"], 2);
}
