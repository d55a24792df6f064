//! Pods, grants and processes that change under a running agent.

use serde_json::{Value, json};
use whyidle_gpu_sim::Config;
use whyidle_pipeline::Timestamp;
use whyidle_testkit::python_with;

use crate::agent::{pause, words};
use crate::bench::{Bench, is_root, number};
use crate::cluster::{GPU, Node, api_server, can_make_cgroups, wait_for_runs};
use crate::kubelet::given;

#[test]
fn each_gpu_follows_its_grants_and_its_holders_cgroups() {
    let Some(python) = python_with(&[]).filter(|_| is_root() && can_make_cgroups()) else { return };
    let Some(api) = api_server() else { return };
    let bench = Bench::shared_with(&Config { gpus: 5, ..Config::default() });
    let uuid = |gpu| bench.simulator.gpu_uuid(gpu);
    let mut node = Node::new(api, &bench, "changing");
    node.kubectl("delete node changing");
    let team = |name| json!({"labels": {"team": name}});
    let [old, late, moved] =
        node.pods([("db-0", team("old")), ("late", team("before")), ("moved", team("guests"))]);
    // It has started long before its grant, and names the other pod's container as its own.
    let id = "c".repeat(64);
    let container = json!({"name": "main", "containerID": format!("containerd://{id}")});
    let status = json!({"startTime": "2020-01-01T00:00:00Z", "containerStatuses": [container]});
    node.set_status(&late, status);
    node.give(&old, &[given(GPU, &[uuid(0)])]);
    node.kubelet.start();
    let cgroups = moved.cgroups(&id);
    let visible = ["env", "CUDA_VISIBLE_DEVICES=4"];
    let job = bench.job(&words(&visible), &python, &["fleet.py", "idle"], 100).ready();
    let agent = node.agent("", api.port());
    wait_for_runs(&agent, 2);
    // Grants are written at each flush.
    pause(2.5);
    let calls = node.kubelet.calls();

    assert!(cgroups[0].set(&[("cgroup.procs", &job.child.id().to_string())]));
    node.kubectl("delete pod db-0 --force --grace-period=0");
    agent.wait_until("another listing", |_| node.kubelet.calls() > calls);
    // The old pod stays listed beside its namesake.
    node.kubelet.list(node.name, "db-0", &[given(GPU, &[uuid(1)])]);
    let [new] = node.pods([("db-0", team("new"))]);
    let given_at = Timestamp::now().0 as f64 / 1e6;
    node.give(&late, &[given(GPU, &[uuid(2)]), given(GPU, &[uuid(3)])]);
    wait_for_runs(&agent, 3);
    node.kubectl("label pod late --overwrite team=after");
    pause(2.5);
    wait_for_runs(&agent, 3);
    let log = agent.stop();
    drop(job);
    assert!(!log.contains("no node named"), "{log}");

    let rows = bench.rows(
        "SELECT gpu_uuid, list(DISTINCT concat(run, ' ', team)) AS runs, epoch(min(ts)) AS since,
                (SELECT epoch(min(ts)) FROM evidence.recordings) AS start
         FROM timeline WHERE run IS NOT NULL GROUP BY gpu_uuid",
    );
    let of = |gpu| rows.iter().find(|row| row["gpu_uuid"] == uuid(gpu)).unwrap_or(&Value::Null);
    let expected =
        [(&old, "old"), (&new, "new"), (&late, "after"), (&late, "after"), (&moved, "guests")];
    assert_eq!(
        [0, 1, 2, 3, 4].map(|gpu| of(gpu)["runs"].clone()),
        expected.map(|(pod, team)| json!([format!("{} {team}", pod.run())]))
    );
    let [since, start] = ["since", "start"].map(|column| number(&of(2)[column]));
    assert!(since > start && since < given_at + 2.0, "{rows:?} {given_at}");
}
