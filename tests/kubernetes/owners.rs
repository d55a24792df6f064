//! Each GPU-second goes to the pod that was given it, once.

use std::fs;

use serde_json::{Value, json};
use whyidle_gpu_sim::{Config, Slice};
use whyidle_testkit::python_with;

use crate::agent::pause;
use crate::bench::{Bench, is_root, stdout, succeed};
use crate::cluster::{GPU, Node, api_server, can_make_cgroups, create, wait_for_runs};
use crate::kubelet::{claimed, given};

/// One a second, so that a short test costs whole cents.
const PRICES: &str = "gpu_model,price_per_hour\nA10G,3600\n";

pub fn a10g(gpus: u32) -> Config {
    Config { gpus, model: "NVIDIA Simulated A10G".into(), ..Config::default() }
}

/// Of a priced reading command.
pub fn json_of(bench: &Bench, subcommand: &str, arguments: &[&str]) -> Value {
    fs::write(bench.path("prices.csv"), PRICES).unwrap();
    let mut command = bench.read(subcommand);
    command.arg("--prices").arg(bench.path("prices.csv")).args(["--format", "json"]);
    serde_json::from_slice(&succeed(command.args(arguments)).stdout).unwrap()
}

/// By installed GPU: its runs with their percentages of it, in the order of their names.
fn shares(bench: &Bench, gpus: &[u32]) -> Vec<Value> {
    let rows = bench.rows(
        "SELECT gpu_uuid, list(concat(split_part(run, '@', 1), ' ', percent, if(is_unused, ' unused', '')) ORDER BY run) AS runs
         FROM (SELECT gpu_uuid, run, bool_and(cause IN ('allocated_unused', 'busy', 'unobserved')) AS is_unused,
                      round(100 * sum(gpu_seconds) / (SELECT epoch(max(end_ts)) - epoch(min(ts)) FROM evidence.recordings))::INT AS percent
               FROM ledger GROUP BY gpu_uuid, run)
         WHERE percent > 0 GROUP BY gpu_uuid",
    );
    let of = |gpu: &u32| rows.iter().find(|row| row["gpu_uuid"] == bench.simulator.gpu_uuid(*gpu));
    gpus.iter().map(|gpu| of(gpu).unwrap()["runs"].clone()).collect()
}

#[test]
fn fault_12_four_pods_share_one_gpu_by_uuid_and_four_by_minor_number() {
    let Some(python) = python_with(&[]).filter(|_| is_root() && can_make_cgroups()) else { return };
    let Some(api) = api_server() else { return };
    let bench = Bench::shared_with(&a10g(2));
    bench.simulator.change(|live| live.listed = Some(vec![1, 0])).unwrap();
    let mut node = Node::new(api, &bench, "replicas");
    let pods =
        node.pods(["g0", "g1", "g2", "g3", "u0", "u1", "u2", "u3"].map(|name| (name, json!({}))));
    for replica in 0..4 {
        node.give(&pods[replica], &[given(GPU, &[format!("nvidia0/vgpu{replica}")])]);
        let id = format!("{}::{replica}", bench.simulator.gpu_uuid(1));
        node.give(&pods[4 + replica], &[given(GPU, &[id])]);
    }
    node.kubelet.start();
    let busy = [(1, 0), (6, 1)].map(|(pod, gpu)| {
        node.run(&pods[pod], &python, gpu, &["shapes.py", "blocking", "sleep"], 100)
    });
    let agent = node.agent("", api.port());
    wait_for_runs(&agent, 8);
    pause(4.0);
    agent.stop();
    drop(busy);

    let expected = [
        json!(["g0 25 unused", "g1 25", "g2 25 unused", "g3 25 unused"]),
        json!(["u0 25 unused", "u1 25 unused", "u2 25", "u3 25 unused"]),
    ];
    assert_eq!(shares(&bench, &[0, 1]), expected);
    let query = "SELECT list(DISTINCT workload ORDER BY workload) FILTER (state = 'busy' AND share_method = 'used') AS busy,
                        round(sum(cost) / (SELECT epoch(max(end_ts)) - epoch(min(ts)) FROM evidence.recordings), 4) AS gpus
                 FROM ledger";
    assert_eq!(
        json_of(&bench, "sql", &["--basis", "used", query]),
        json!([{"busy": ["g1", "u2"], "gpus": 2.0}])
    );
}

#[test]
fn fault_14_and_pods_that_never_touch_their_gpus_slices_and_claims() {
    let Some(api) = api_server() else { return };
    let bench = Bench::shared_with(&a10g(6));
    let slice = Slice { card: 4, slot: 0, sevenths: 7, engine: 5 };
    bench
        .simulator
        .change(|live| (live.mig, live.slices, live.has_gpm) = (vec![4], vec![slice], true))
        .unwrap();
    let uuid = |gpu| bench.simulator.gpu_uuid(gpu);
    let mut node = Node::new(api, &bench, "unused");
    let names = ["running", "finished", "dra", "amd", "mig", "index"];
    let [running, finished, dra, amd, mig, index] = node.pods(names.map(|name| (name, json!({}))));
    node.set_phase(&running, "Running");
    node.set_phase(&finished, "Succeeded");
    for pod in [&running, &finished] {
        node.give(pod, &[given(GPU, &[uuid(0)])]);
    }
    let device = json!({"name": "gpu-7", "attributes": {"uuid": {"string": uuid(1)}}});
    let pool = json!({"name": "pool", "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": "gpu.nvidia.com", "nodeName": node.name, "pool": pool, "devices": [device]});
    let metadata = json!({"name": node.name});
    create(
        api,
        &[
            json!({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": metadata, "spec": spec}),
        ],
    );
    node.give(&dra, &[claimed("gpu.nvidia.com", "pool", "gpu-7")]);
    node.give(&amd, &[given("amd.com/gpu", &[uuid(2)]), claimed("gpu.amd.com", "pool", "gpu-7")]);
    node.give(&index, &[given(GPU, &["3"])]);
    node.give(&mig, &[given("nvidia.com/mig-7g.80gb", &[bench.simulator.mig_uuid(5)])]);
    node.kubelet.start();
    let agent = node.agent("[trace]\nmode = \"proc\"", api.port());
    wait_for_runs(&agent, 4);
    pause(3.0);
    let log = agent.stop();
    assert!(!log.contains("ubernetes") && !log.contains("kubelet"), "{log}");

    let expected =
        ["running 100 unused", "dra 100 unused", " 100", "index 100 unused", "mig 100 unused"];
    assert_eq!(shares(&bench, &[0, 1, 2, 3, 4]), expected.map(|only| json!([only])));
    let query = "SELECT DISTINCT team, cause FROM ledger WHERE state = 'idle' AND run IS NOT NULL";
    let printed = stdout(&succeed(bench.read("sql").args(["--format", "csv", query])));
    assert_eq!(printed.lines().collect::<Vec<_>>(), ["team,cause", "tenants,allocated_unused"]);
}
