//! From shared GPU to statement. Its name sorts first: it needs the machine alone, and its queries
//! can then run beside the other tests.

use serde_json::{Value, json};
use whyidle_testkit::python_with;

use crate::agent::pause;
use crate::bench::{Bench, is_root, number};
use crate::cluster::{Node, api_server, can_make_cgroups, owned_by, wait_for_runs};
use crate::kubelet::given;
use crate::owners::{a10g, json_of};
use crate::steal::{alone, apply};

#[apply(alone!)]
fn three_pods_of_two_teams_time_slice_one_a10g() {
    let Some(python) = python_with(&[]).filter(|_| is_root() && can_make_cgroups()) else { return };
    let Some(api) = api_server() else { return };
    let bench = Bench::with(&a10g(1));
    let mut node = Node::new(api, &bench, "sliced");
    let search = json!({"team": "search", "pod-template-hash": "5d8f7c9b4", "secret": "hunter2"});
    let pods = node.pods([
        ("embed-5d8f7c9b4-x7k2p", owned_by("ReplicaSet", "embed-5d8f7c9b4", search)),
        ("etl-task", json!({"labels": {"team": "search", "dag_id": "etl", "task_id": "rank"}})),
        ("llm-0", owned_by("StatefulSet", "llm", json!({}))),
    ]);
    let replicas = |numbers: &[u32]| {
        let ids = numbers.iter().map(|number| format!("{}::{number}", bench.simulator.gpu_uuid(0)));
        given("nvidia.com/gpu.shared", &ids.collect::<Vec<_>>())
    };
    node.give(&pods[0], &[replicas(&[0]), replicas(&[0])]);
    node.give(&pods[1], &[replicas(&[1])]);
    node.give(&pods[2], &[replicas(&[2, 3])]);
    pods.iter().for_each(|pod| node.set_phase(pod, "Running"));
    node.kubelet.start();
    let containers = [
        node.run(&pods[0], &python, 0, &["shapes.py", "serial", "network"], 60),
        node.run(&pods[1], &python, 0, &["shapes.py", "serial", "sleep"], 60),
        node.run(&pods[2], &python, 0, &["fleet.py", "front"], 60),
    ];
    let agent = node.agent("", api.port());
    wait_for_runs(&agent, 3);
    pause(7.0);
    let log = agent.stop();
    drop(containers);
    bench.share();
    assert!(!log.contains("ubernetes") && !log.contains("kubelet"), "{log}");

    let query = "WITH causes AS (
            SELECT run, cause, sum(gpu_seconds) AS seconds FROM ledger
            WHERE state = 'idle' AND resource IS DISTINCT FROM 'the job was not traced yet' GROUP BY ALL)
        SELECT run, workload, team, namespace, sum(cost) AS cost,
               coalesce(sum(cost) FILTER (state = 'busy'), 0) AS busy,
               (SELECT arg_max(cause, seconds) FROM causes WHERE causes.run = ledger.run) AS cause,
               (SELECT epoch(max(end_ts)) - epoch(min(ts)) FROM evidence.recordings) AS price
        FROM ledger GROUP BY run, workload, team, namespace ORDER BY run";
    for basis in ["reserved", "used"] {
        let rows = json_of(&bench, "sql", &["--basis", basis, query]);
        let rows = rows.as_array().unwrap();
        let (price, total) =
            (number(&rows[0]["price"]), rows.iter().map(|row| number(&row["cost"])));
        assert!((total.sum::<f64>() - price).abs() < 1e-4, "{basis}: {rows:?}");
        let expected = [
            ("embed", "search", "network"),
            ("etl.rank", "search", "sleep"),
            ("llm", "tenants", "no_demand"),
        ];
        for ((row, pod), (workload, team, cause)) in rows.iter().zip(&pods).zip(expected) {
            let found =
                ["run", "namespace", "workload", "team", "cause"].map(|column| &row[column]);
            assert_eq!(
                json!(found),
                json!([pod.run(), "sliced", workload, team, cause]),
                "{basis}: {rows:?}"
            );
        }
        let statement =
            json_of(&bench, "chargeback", &["--basis", basis, "--since", "1h", "--decimals", "2"]);
        let cents = |line: &Value| (100.0 * number(&line["cost"])).round();
        let teams = statement["lines"].as_array().unwrap();
        let sums = [teams.iter().map(cents).sum(), cents(&statement["total"])];
        assert_eq!(sums, [(100.0 * price).round(); 2], "{statement}");
        let search = teams.iter().find(|line| line["name"] == "search").unwrap();
        let owed = number(&rows[0]["cost"]) + number(&rows[1]["cost"]);
        assert!((number(&search["cost"]) - owed).abs() < 0.011, "{statement}");

        let share = |row: usize, of: &str| number(&rows[row][of]) / price;
        if basis == "reserved" {
            let shares = [0, 1, 2].map(|row| (share(row, "cost") * 100.0).round());
            assert_eq!(shares, [25.0, 25.0, 50.0], "{rows:?}");
        } else {
            assert!(
                share(0, "busy") > 0.15 && share(1, "busy") > 0.15 && share(2, "busy") < 0.03,
                "{rows:?}"
            );
        }
    }
    let host = bench.row(
        "SELECT max(instance_type) AS type, max(instance_id) AS id, max(capacity_type) AS capacity, max(region) AS region,
                (SELECT list(DISTINCT key ORDER BY key) FROM evidence.labels) AS keys
         FROM evidence.recordings",
    );
    let keys = [
        "controller",
        "dag_id",
        "karpenter.sh/nodepool",
        "namespace",
        "pod",
        "pod_uid",
        "task_id",
        "team",
    ];
    assert_eq!(
        host,
        json!({"type": "g5.xlarge", "id": "i-0abc", "capacity": "spot", "region": "us-east-1", "keys": keys})
    );
}
