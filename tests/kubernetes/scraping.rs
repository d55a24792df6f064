//! A pod's annotations lead to its own model server, and to nothing else.

use std::fs;

use serde_json::json;
use whyidle_testkit::python_with;

use crate::bench::{Bench, assert_has, is_root};
use crate::cluster::{GPU, Node, api_server, can_make_cgroups};
use crate::kubelet::given;
use crate::metered::{ask, free_ports};
use crate::owners::a10g;

#[test]
fn annotated_pods_with_a_gpu_are_scraped_on_their_own_ports() {
    let Some(python) = python_with(&[]).filter(|_| is_root() && can_make_cgroups()) else { return };
    let Some(api) = api_server() else { return };
    let bench = Bench::shared_with(&a10g(5));
    let mut node = Node::new(api, &bench, "scraping");
    let ([own, common, web, cpu], stranger) = (free_ports(), bench.metered(&python, ""));
    let ours = |port: u16| json!({"annotations": {"whyidle.io/port": port.to_string(), "whyidle.io/model": "named"}});
    let theirs = |port: u16| json!({"annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": port.to_string()}});
    let pods = node.pods([
        ("own", ours(own)),
        ("common", theirs(common)),
        ("web", theirs(web)),
        ("pointer", ours(stranger.port)),
        ("typo", json!({"annotations": {"whyidle.io/port": "http"}})),
        ("cpu", ours(cpu)),
    ]);
    for (pod, gpu) in pods.iter().zip(0..) {
        node.set_status(pod, json!({"phase": "Running", "podIP": "127.0.0.1"}));
        if gpu < 5 {
            node.give(pod, &[given(GPU, &[bench.simulator.gpu_uuid(gpu)])]);
        }
    }
    node.kubelet.start();
    fs::write(bench.path("token"), "hunter2").unwrap();
    let config =
        format!("[scrape]\ninterval_seconds = 0.2\ntoken_file = {:?}", bench.path("token"));
    let agent = node.agent(&config, api.port());
    let servers = [
        (0, format!("--port {own} --page llama --gpus 0 --tokens 40")),
        (1, format!("--port {common} --own-gpu 0 --tokens 7")),
        (2, format!("--port {web} --page other")),
        (5, format!("--port {cpu}")),
    ];
    let _containers = servers.map(|(at, options)| {
        let line = Vec::from_iter(["metered.py", "serve"].into_iter().chain(options.split(' ')));
        let mut container = node.run(&pods[at], &python, at as u32, &line, 100);
        container.job.line();
        container
    });
    agent.wait_for("whyidle_agent_scrape_up", |count| count == 2.0);
    // A changed annotation makes a new target of a server that has been counted.
    node.kubectl("annotate pod own --overwrite whyidle.io/model=renamed");
    agent.wait_until("it connects again", |_| ask(own, "/seen")["connections"] == 2);
    agent.wait_until("the web page is tried", |_| ask(web, "/seen")["scrapes"] != 0);
    agent.wait_for("whyidle_agent_scrape_holders", |count| count >= 1.0);
    let health = agent.get("/healthz");
    assert!(health.contains("another's port") && !health.contains("scraping/web"), "{health}");
    assert_has(&agent.stop(), &["pod scraping/typo is not scraped: whyidle.io/port must be"]);

    let seen = [own, common, web, cpu, stranger.port].map(|port| ask(port, "/seen"));
    assert_eq!(seen.each_ref().map(|seen| seen["scrapes"] != 0), [true, true, true, false, false]);
    assert!(seen.iter().all(|seen| seen["keys"] == 0), "{seen:?}");
    let rows = bench.rows(
        "SELECT run, source, sum(output_tokens)::INT AS tokens, min(model) AS model,
                (SELECT list(DISTINCT gpu_index) FROM rules.server_gpus AS tied
                 JOIN evidence.gpus USING (gpu_uuid) WHERE tied.run = lives.run) AS gpus
         FROM rules.model_servers AS lives JOIN evidence.server_samples USING (recording_id, server)
         GROUP BY run, source ORDER BY run",
    );
    let row = |at: usize, tokens: Option<u32>, model: Option<&str>, gpus: Option<[u32; 1]>| json!({"run": pods[at].run(), "source": "annotation", "tokens": tokens, "model": model, "gpus": gpus});
    let expected = [
        row(1, Some(7), Some("tiny"), Some([1])),
        row(0, Some(40), Some("named"), Some([0])),
        row(3, None, None, None),
    ];
    assert_eq!(rows, expected);
}
