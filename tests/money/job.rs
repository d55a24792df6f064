//! `whyidle job` and `whyidle marks`, on runs whose time and cost are known. A GPU costs 60 an hour, so
//! that money reads as GPU-minutes.

use std::ops::Range;

use serde_json::Value;
use unicode_width::UnicodeWidthStr;
use whyidle_pipeline::tables::*;

use crate::fleet::{Fleet, MINUTE, Node, assert_has};

const EPOCH: &str = "2026-03-02T10:00:00Z";
const MODEL: &str = "Simulated A10G";
const HOSTILE: &str = "=load\x1b[2J', \"x\"";

fn host(name: &str, minutes: i64) -> Node {
    let (kind, source) = ("agent".into(), "ebpf".into());
    let recording = Recording { kind, source, price_per_hour: Some(60.0), ..Recording::default() };
    Node::new(name, name, EPOCH, 0..minutes * MINUTE, recording)
}

/// A traced run of one process and thread, which has ended if it has an exit code.
fn start(node: &mut Node, process: i64, names: [&str; 2], ms: Range<i64>, exit_code: Option<i32>) {
    let (ts, ended_at) = (node.at(ms.start), exit_code.map(|_| node.at(ms.end)));
    let ([run, workload], kind) = (names.map(String::from), "group".into());
    let (name, started_at) = (Some("python".into()), Some(ts));
    node.add(Process {
        ts,
        process,
        pid: process as i32,
        name,
        run: Some(run.clone()),
        traced: true,
        started_at,
        ended_at,
        ..Process::default()
    });
    node.add(Run {
        ts,
        run,
        workload,
        kind,
        started_at: ts,
        ended_at,
        exit_code,
        ..Run::default()
    });
    node.add(Thread {
        ts,
        thread: process,
        process,
        started_at: ts,
        ended_at,
        ..Thread::default()
    });
}

fn spend(node: &mut Node, thread: i64, state: &str, resource: Option<&str>, ms: Range<i64>) {
    let (ts, end_ts, state) = (node.at(ms.start), node.at(ms.end), state.into());
    let resource = resource.map(Into::into);
    node.add(ThreadSpan { ts, end_ts, thread, state, resource, ..ThreadSpan::default() });
}

fn mark(node: &mut Node, run: &str, (mark, name): (i64, &str), ms: Range<i64>) {
    let (ts, end_ts) = (node.at(ms.start), node.at(ms.end));
    let (name, run, source) = (name.into(), run.into(), "command".into());
    node.add(Mark { ts, end_ts, mark, name, run, source, ..Mark::default() });
}

/// It imports for a minute, reads its model for five, works for two, and fails after another.
fn task() -> Node {
    let mut node = host("worker", 10);
    start(&mut node, 1, ["task-7", "airflow"], MINUTE..10 * MINUTE, Some(3));
    start(&mut node, 2, ["task-6", "airflow"], 0..MINUTE, Some(0));
    node.gpu(0, MODEL).sample(0, 0..7 * MINUTE, Some(0));
    node.sample(0, 7 * MINUTE..9 * MINUTE, Some(100)).sample(0, 9 * MINUTE..10 * MINUTE, Some(0));
    for ms in (0..10 * MINUTE).step_by(1000) {
        node.poll(0, ms, &Vec::from_iter((ms > 2 * MINUTE).then_some((1, 400 << 20, None))));
    }
    spend(&mut node, 1, "running", None, MINUTE..2 * MINUTE);
    spend(&mut node, 1, "file", Some("/models"), 2 * MINUTE..7 * MINUTE);
    spend(&mut node, 1, "timer", None, 7 * MINUTE..10 * MINUTE);
    mark(&mut node, "task-7", (1, HOSTILE), 2 * MINUTE..7 * MINUTE);
    mark(&mut node, "task-7", (2, "first_token"), 7 * MINUTE + 30_000..7 * MINUTE + 30_000);
    node
}

/// A client calls a server for two of its five minutes. Another server listens on another port.
fn client_and_servers() -> Node {
    let mut node = host("desk", 5);
    start(&mut node, 9, ["client-1", "client"], 2 * MINUTE..4 * MINUTE, Some(0));
    spend(&mut node, 9, "outbound_socket", Some("127.0.0.1:8000"), 2 * MINUTE..3 * MINUTE + 30_000);
    spend(&mut node, 9, "outbound_socket", Some("10.0.0.5:8001"), 3 * MINUTE + 30_000..4 * MINUTE);
    for (gpu, run, port) in [(1, "server-1", 8000), (2, "bystander", 8001)] {
        start(&mut node, gpu as i64, [run, "serve"], 0..5 * MINUTE, None);
        node.steady_gpu(gpu, MODEL, Some(75));
        for (kind, ms) in [("listen", 0..5 * MINUTE), ("request", 2 * MINUTE..3 * MINUTE)] {
            let (ts, end_ts, thread) = (node.at(ms.start), node.at(ms.end), gpu as i64);
            let (kind, resource) = (kind.into(), format!("port {port}"));
            node.add(SocketSpan { ts, end_ts, thread, kind, resource, is_answered: true });
        }
    }
    node
}

/// Its stdout, and its stderr.
#[track_caller]
fn printed(fleet: &Fleet, command: &str, flags: &[&str]) -> (String, String) {
    let output = fleet.run(command, flags);
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{stderr}");
    (String::from_utf8(output.stdout).unwrap(), stderr)
}

#[track_caller]
fn assert_fits(screen: &str) {
    let lines: Vec<_> = screen.lines().collect();
    assert!(lines.len() <= 40 && lines.iter().all(|line| line.width() <= 80), "{screen}");
    assert!(!screen.contains('\x1b'), "{screen}");
}

#[track_caller]
fn assert_near(value: &Value, expected: f64) {
    assert!((value.as_f64().unwrap() - expected).abs() < 1e-6, "{value} is not {expected}");
}

#[test]
fn a_run_is_told_phase_by_phase_with_its_marks() {
    let fleet = Fleet::new(&[task()]);
    let (screen, stderr) = printed(&fleet, "job", &[]);
    assert_fits(&screen);
    assert_has(&stderr, &["task-7, the latest run"]);
    assert!(
        screen.starts_with("Held the GPU for 9.0 min: busy 2.0 min (22%), idle 7.0 min (78%).")
    );
    let expected = [
        "Cost 9.00, of which idle 7.00.",
        "First kernel after 6.0 min. First token after 6.5 min.",
        "The idlest phase is model_load: 5.0 min, led by storage (/models).",
        "airflow, run task-7: FAILED with exit code 3",
        "SIMULATED",
        "tail 8.0 min 60.0 s",
        "total 9.0 min 22% 9.00",
        "60.0 s 1 5.0 min 0% 5.00 storage 100%",
        "Moments: first_token at 6.5 min.",
        "Next: whyidle report --data data --run task-7",
    ];
    assert_has(&screen, &expected);

    let (csv, stderr) = printed(&fleet, "marks", &["--format", "csv", "--run", "task-7"]);
    assert_has(&stderr, &["SIMULATED"]);
    let mut rows = csv::Reader::from_reader(csv.as_bytes());
    let rows: Vec<_> = rows.records().map(Result::unwrap).collect();
    let figure = |cell: &str| cell.parse::<f64>().unwrap().round();
    let rows: Vec<_> =
        rows.iter().map(|row| (&row[0], &row[2], figure(&row[4]), figure(&row[6]))).collect();
    let inert = format!("'{HOSTILE}");
    assert_eq!(
        rows,
        [(&*inert, "0", 300.0, 300.0), ("first_token", "1", 0.0, 0.0), ("", "0", 240.0, 120.0)]
    );
}

#[test]
fn a_client_is_shown_its_servers_gpu_and_is_not_charged_for_it() {
    let fleet = Fleet::new(&[client_and_servers()]);
    let (screen, _) = printed(&fleet, "job", &["client"]);
    assert_fits(&screen);
    let expected = [
        "Ran for 2.0 min with no GPU of its own.",
        "not in this job's time or cost",
        "serve at 127.0.0.1:8000, run server-1. The job waited 90.0 s on it.",
        "record with --scrape 127.0.0.1:8000",
        "for 2.0 min: busy 90.0 s (75%), idle 30.0 s (25%). Cost 2.00, of which idle 0.50.",
        "SIMULATED",
    ];
    assert_has(&screen, &expected);
    assert!(!screen.contains("bystander"), "{screen}");

    let (screen, _) = printed(&fleet, "diff", &["server-1", "client"]);
    assert_has(&screen, &["B: the server at 127.0.0.1:8000, during", "GPU time 5.0 min 2.0 min"]);
}

#[test]
fn the_tokens_of_a_client_are_its_servers_while_it_ran() {
    let mut node = client_and_servers();
    for (server, run) in [(1, "server-1"), (2, "bystander")] {
        let (ts, kind, port) = (node.at(0), Some("vllm".into()), 7999 + server as i32);
        let (process, run) = (Some(server), Some(run.into()));
        node.add(Server { ts, server, kind, port, process, run, ..Server::default() });
        let (since_ts, ts, output_tokens) = (Some(ts), node.at(5 * MINUTE), Some(5000));
        node.add(ServerSample { ts, since_ts, server, output_tokens, ..ServerSample::default() });
    }
    let fleet = Fleet::new(&[node]);
    let (screen, stderr) = printed(&fleet, "tokens", &["--run", "client"]);
    assert_has(&stderr, &["called 127.0.0.1:8000; showing that server"]);
    assert_has(&screen, &["1 server,", "cost 2.00", "Served 2000 output tokens"]);

    let refusal = fleet.run("marks", &["--run", "client-1"]).stderr;
    assert_has(&String::from_utf8_lossy(&refusal), &["`whyidle job --data data client-1` shows"]);
}

#[test]
fn a_server_is_shown_before_the_daemon_has_stored_the_clients_time() {
    let mut daemon = host("desk", 1);
    start(&mut daemon, 1, ["server-1", "serve"], 0..MINUTE, None);
    daemon.steady_gpu(1, MODEL, Some(75));
    let recording = Recording { kind: "record".into(), ..Recording::default() };
    let mut node = Node::new("client-1", "desk", EPOCH, 2 * MINUTE..3 * MINUTE, recording);
    start(&mut node, 9, ["client-1", "client"], 2 * MINUTE..3 * MINUTE, Some(0));
    let (ts, started_at) = (node.at(2 * MINUTE), Some(node.at(0)));
    let (caller, peer) = (Some("client-1".into()), Some("127.0.0.1:8000".into()));
    node.steady_gpu(1, MODEL, Some(75))
        .add(Process { ts, process: 1, pid: 1, started_at, ..Process::default() })
        .add(Server { ts, server: 1, port: 8000, caller, peer, ..Server::default() })
        .add(ServerHolder { ts, server: 1, process: 1 });
    let (screen, _) = printed(&Fleet::new(&[daemon, node]), "job", &["client"]);
    assert_has(&screen, &["serve at 127.0.0.1:8000, run server-1", "busy 45.0 s (75%)"]);
}

/// Twice it loads for 5 s, sleeps for 10.5 s, and has its first token 2.5 s into its work.
#[test]
fn a_pause_is_no_part_of_the_load_and_a_restart_does_not_move_the_first_token() {
    let mut node = host("worker", 1);
    node.gpu(0, MODEL);
    for (process, from) in [(1, 0), (2, 30_000)] {
        let at = |ms: Range<i64>| from + ms.start..from + ms.end;
        start(&mut node, process, ["task", "task"], at(0..28_000), Some(0));
        spend(&mut node, process, "running", None, at(0..2000));
        spend(&mut node, process, "file", Some("/models"), at(2000..7000));
        spend(&mut node, process, "timer", None, at(7000..17_500));
        spend(&mut node, process, "running", None, at(17_500..28_000));
        node.sample(0, at(0..17_500), Some(0)).sample(0, at(17_500..27_000), Some(100));
        node.sample(0, at(27_000..30_000), Some(0));
        let (ts, gpu_uuid, busy_percent) = (node.at(from + 20_000), node.uuid(0), 100);
        node.add(GpuProcessSample { ts, gpu_uuid, process, busy_percent, ..Default::default() });
        mark(&mut node, "task", (process, "first_token"), at(20_000..20_000));
        for ms in (0..30_000).step_by(1000) {
            let holder = (2000..28_000).contains(&ms).then_some((process, 400 << 20, None));
            node.poll(0, from + ms, &Vec::from_iter(holder));
        }
    }
    let (ts, ended_at) = (node.at(MINUTE - 1), Some(node.at(58_000)));
    let (run, workload, started_at) = ("task".into(), "task".into(), node.at(0));
    node.add(Run { ts, run, workload, started_at, ended_at, ..Run::default() });
    let (screen, _) = printed(&Fleet::new(&[node]), "job", &[]);
    assert_has(&screen, &["First token after 20.0 s.", "It started 2 times", "2.0 s 10.0 s"]);
}

#[test]
fn a_run_on_two_hosts_pays_for_its_own_share_only() {
    let mut nodes = [host("a", 2), host("b", 3)];
    for node in &mut nodes {
        node.gpu(0, MODEL).sample(0, 0..3 * MINUTE, Some(0)).poll(0, 0, &[]).tenant(0, "wide", &[]);
    }
    nodes[1].tenant(0, "neighbour", &[]);
    let fleet = Fleet::new(&nodes);
    let (json, _) = printed(&fleet, "job", &["--run", "wi", "--format", "json"]);
    let job: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(
        (&job["run"], &job["hosts"], &job["has_ended"]),
        (&"wide".into(), &2.into(), &false.into())
    );
    assert_near(&job["totals"]["gpu_seconds"], 120.0 + 90.0);
    assert_near(&job["totals"]["cost"], 3.5);
    let costs =
        job["phases"].as_array().unwrap().iter().map(|phase| phase["cost"].as_f64().unwrap());
    assert_near(&costs.sum::<f64>().into(), 3.5);
    assert_eq!(
        (&job["first_kernel_seconds"], &job["servers"]),
        (&Value::Null, &Value::Array(vec![]))
    );
    assert_has(&job["not_known"].to_string(), &["still running"]);
}
