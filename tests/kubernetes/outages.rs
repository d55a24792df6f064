//! A server that is down, hung or late costs names for a while, and never a sample.

use serde_json::{Value, json};
use tonic::Code;
use whyidle_gpu_sim::Config;
use whyidle_testkit::python_with;

use crate::agent::{Agent, pause};
use crate::bench::{Bench, assert_has, is_root, number};
use crate::cluster::{
    GPU, Node, api_server, can_make_cgroups, owned_by, wait_for_runs, wait_for_source,
};
use crate::kubelet::{Mood, given};
use crate::relay::{Line, Relay};

const PROC: &str = "[trace]\nmode = \"proc\"";

fn gpus(count: u32) -> Config {
    Config { gpus: count, ..Config::default() }
}

/// By installed GPU, its runs in order of time. None may lose its GPU for a second in between.
#[track_caller]
fn assert_sampled_and_owned(bench: &Bench, expected: &[Value]) {
    let rows = bench.rows(
        "WITH seconds AS (SELECT * FROM timeline WHERE ts > (SELECT min(ts) + INTERVAL 3 SECOND FROM evidence.gpu_samples))
         SELECT gpu_uuid,
                (SELECT coalesce(sum(gpu_seconds), 0) FROM seconds WHERE state = 'unobserved') AS unobserved,
                list(concat_ws(' ', run, workload, team) ORDER BY since) AS runs, max(missing) AS missing
         FROM (SELECT gpu_uuid, run, workload, team, min(ts) AS since,
                      epoch(max(ts) - min(ts)) + 1 - count(DISTINCT ts) AS missing
               FROM timeline WHERE run IS NOT NULL GROUP BY ALL)
         GROUP BY gpu_uuid",
    );
    for (gpu, expected) in (0..).zip(expected) {
        let row = rows.iter().find(|row| row["gpu_uuid"] == bench.simulator.gpu_uuid(gpu));
        let row = row.unwrap_or_else(|| panic!("GPU {gpu} has no owner: {rows:?}"));
        assert_eq!((&row["runs"], number(&row["missing"])), (expected, 0.0), "{rows:?}");
        // The last sampling period of each GPU is cut off by the agent's end.
        assert!(number(&row["unobserved"]) < 0.5 * rows.len() as f64, "{rows:?}");
    }
}

fn wait_for_log(agent: &Agent, text: &str) {
    agent.wait_until(text, |agent| agent.log().contains(text));
}

#[test]
fn fault_13_a_kubelet_that_is_late_wordy_failing_hung_and_restarted() {
    let Some(api) = api_server() else { return };
    let bench = Bench::shared_with(&gpus(3));
    let mut node = Node::new(api, &bench, "moody");
    let pods = node.pods(["steady", "ending", "late"].map(|name| (name, json!({}))));
    let give = |node: &Node, at: usize| {
        node.give(&pods[at], &[given(GPU, &[bench.simulator.gpu_uuid(at as u32)])]);
    };
    let agent = node.agent(PROC, api.port());
    wait_for_log(&agent, "set kubernetes.kubelet_socket");
    give(&node, 0);
    give(&node, 1);
    node.kubelet.set_mood(Mood::Wordy(5));
    node.kubelet.start();
    wait_for_runs(&agent, 2);
    for (mood, said) in [
        (Mood::Fail(Code::Internal), "(on purpose)"),
        (Mood::Fail(Code::ResourceExhausted), "ask less often"),
        (Mood::Wordy(65), "its reply is over 64 MiB"),
        (Mood::Hang, "no answer in 5 s"),
    ] {
        node.kubelet.set_mood(mood);
        // The agent asks at once when a pod changes.
        node.set_status(&pods[0], json!({"message": said}));
        wait_for_log(&agent, said);
    }
    node.kubelet.stop();
    node.set_phase(&pods[1], "Failed");
    wait_for_runs(&agent, 1);
    give(&node, 2);
    node.kubelet.set_mood(Mood::Fine);
    node.kubelet.start();
    wait_for_source(&agent, "kubelet", true);
    wait_for_runs(&agent, 2);
    let calls = node.kubelet.calls();
    pause(3.0);
    assert!(node.kubelet.calls() - calls <= 3, "it asks too often");
    let log = agent.stop();
    assert_eq!(log.matches("set kubernetes.kubelet_socket").count(), 1, "{log}");

    assert_sampled_and_owned(
        &bench,
        &pods.map(|pod| json!([format!("{} {} tenants", pod.run(), pod.name)])),
    );
    let ended = bench.row("SELECT list(workload) FILTER (ended_at < (SELECT max(end_ts) - INTERVAL 2 SECOND FROM evidence.recordings)) AS early FROM runs");
    assert_eq!(ended["early"], json!(["ending"]));
}

#[test]
fn an_api_server_that_hangs_comes_late_and_goes_away() {
    let Some(python) = python_with(&[]).filter(|_| is_root() && can_make_cgroups()) else { return };
    let Some(api) = api_server() else { return };
    let bench = Bench::shared_with(&gpus(3));
    let (mut node, relay) = (Node::new(api, &bench, "cut-off"), Relay::to(api.port(), Line::Hung));
    let whole = |gpu| [given(GPU, &[bench.simulator.gpu_uuid(gpu)])];
    let [finished, first, old, brief] = node.pods([
        ("finished", json!({})),
        ("train-0", owned_by("StatefulSet", "train", json!({"team": "vision"}))),
        ("old", json!({})),
        ("brief", owned_by("Job", "eval", json!({"team": "speech"}))),
    ]);
    node.set_phase(&finished, "Succeeded");
    for (pod, gpu) in [(&finished, 0), (&first, 0), (&old, 1), (&brief, 2)] {
        node.make_log_folder(pod);
        node.give(pod, &whole(gpu));
        // A file's time is only as fine as the kernel's tick.
        pause(0.05);
    }
    node.kubelet.start();
    let mut container = node.run(&first, &python, 0, &["fleet.py", "idle"], 100);
    assert_eq!(container.job.line(), "ready");
    let agent = node.agent(PROC, relay.port);
    wait_for_runs(&agent, 3);
    pause(2.5);
    node.kubelet.unlist_last();
    wait_for_runs(&agent, 2);
    wait_for_source(&agent, "kubernetes_api", false);
    relay.set(Line::Up);
    wait_for_source(&agent, "kubernetes_api", true);
    // Each kind has its own watch, and the namespace's team is due too.
    agent.wait_until("every watch", |agent| !agent.get("/healthz").contains("API server"));

    relay.set(Line::Down);
    wait_for_source(&agent, "kubernetes_api", false);
    node.set_phase(&old, "Succeeded");
    let [new] = node.pods([("web-5d8f7c9b4-x7k2p", json!({"labels": {"team": "unseen"}}))]);
    node.make_log_folder(&new);
    node.give(&new, &whole(1));
    let calls = node.kubelet.calls();
    agent.wait_until("two more listings", |_| node.kubelet.calls() >= calls + 2);
    pause(1.0);
    let log = agent.stop();
    drop(container);
    assert_has(
        &log,
        &[&format!("cannot read from the Kubernetes API server at 127.0.0.1:{}", relay.port)],
    );

    let second =
        json!([format!("{} old tenants", old.run()), format!("{} web tenants", new.run())]);
    let only = |run: String, rest| json!([format!("{run} {rest}")]);
    let expected = [only(first.run(), "train vision"), second, only(brief.run(), "eval speech")];
    assert_sampled_and_owned(&bench, &expected);
}
