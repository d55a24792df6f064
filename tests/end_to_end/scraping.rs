//! Model servers are read within limits, each token is counted once, and goes to the right GPUs.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use whyidle_gpu_sim::Config;
use whyidle_testkit::{python_with, skip};

use crate::agent::{Agent, Job, agent_path, pause};
use crate::bench::{Bench, assert_has, clean, is_root, number, stderr, stdout, succeed, workload};
use crate::metered::{Metered, ask, free_ports};
use crate::unprivileged::without_privilege;

/// One row for each life of a server that gave a page or was called, by its port and then its age.
const SERVERS: &str = "
    SELECT port, source, kind, peer, caller IS NOT NULL AS is_called,
           EXISTS (FROM evidence.runs WHERE runs.run = lives.run) AS has_run,
           (SELECT list(DISTINCT model) FILTER (missing IS NULL) FROM evidence.server_samples AS samples
            WHERE samples.server = lives.server) AS models,
           (SELECT sum(output_tokens)::INT FROM evidence.server_samples AS samples
            WHERE samples.server = lives.server) AS tokens,
           (SELECT list(DISTINCT missing ORDER BY missing) FILTER (missing IS NOT NULL)
            FROM evidence.server_samples AS samples WHERE samples.server = lives.server) AS missing,
           (SELECT list(DISTINCT gpu_index ORDER BY gpu_index)
            FROM evidence.server_holders AS tied JOIN evidence.gpu_holders USING (process)
            JOIN evidence.gpus USING (gpu_uuid) WHERE tied.server = lives.server) AS gpus
    FROM rules.model_servers AS lives WHERE kind IS NOT NULL OR caller IS NOT NULL ORDER BY server";

fn on_port(rows: &[Value], port: u16, columns: &[&str]) -> Value {
    let of_port = rows.iter().filter(|row| row["port"] == port);
    of_port.map(|row| Value::from_iter(columns.iter().map(|name| row[name].clone()))).collect()
}

#[test]
fn servers_keep_their_own_tokens_and_gpus_through_a_restart() {
    let Some(python) = python_with(&[]) else { return };
    let bench = Bench::shared_with(&Config { gpus: 4, ..Config::default() });
    let old = bench.metered(&python, "--page llama --own-gpu 3 --tokens 5000");
    let ([wide, small, absent], old) = (free_ports(), old.port);
    let targets = [
        wide.to_string(),
        format!("localhost:{wide}"),
        format!("mine={small}"),
        old.to_string(),
        absent.to_string(),
    ];
    let flags = targets.iter().flat_map(|target| ["--scrape", target]);
    let flags = Vec::from_iter(flags.chain(["--quiet", "--scrape-interval", "0.2"]));
    let steps = format!(
        "ask {old} 11;start --port {small} --page llama --gpus 2 --loading 1;\
         start --port {wide} --gpus 0,1 --tokens 100;ask {wide} 20;ask {small} 7;rest 1.5;\
         scraped {wide};scraped {wide};stop {wide};start --port {wide} --gpus 1 --tokens 300;\
         rest 1.5;scraped {wide};scraped {small};ask {old} 2"
    );
    let mut record = bench.record(&flags);
    record.arg(&python).arg(workload("metered.py")).arg("drive").args(steps.split(';'));
    let said = stderr(&succeed(&mut record));
    assert_has(&said, &[&format!("{absent}/metrics never gave metrics: not listening; check")]);
    assert_eq!(said.matches("/metrics").count(), 1, "{said}");

    let rows = bench.rows(SERVERS);
    let columns = ["kind", "models", "tokens", "gpus", "has_run", "is_called"];
    let expected = json!([
        ["vllm", ["tiny"], 120, [0, 1], true, false],
        ["vllm", ["tiny"], 300, [1], true, false]
    ]);
    assert_eq!(on_port(&rows, wide, &columns), expected, "{rows:#?}");
    let expected = json!([["llama.cpp", ["mine"], 7, [2], true, false]]);
    assert_eq!(on_port(&rows, small, &columns), expected);
    // It may end in the middle of a scrape.
    let outcomes = [
        json!([[["loading", "not listening"]]]),
        json!([[["hung up", "loading", "not listening"]]]),
    ];
    assert!(outcomes.contains(&on_port(&rows, small, &["missing"])), "{rows:#?}");
    // Its first request follows the first scrape, and only the last scrape can see its last.
    let expected = json!([["llama.cpp", ["small.gguf"], 13, [3], false, true]]);
    assert_eq!(on_port(&rows, old, &columns), expected);
    let seen = ask(old, "/seen");
    assert!(seen["connections"] == 1 && number(&seen["scrapes"]) > 5.0, "{seen}");
}

#[test]
fn no_first_tokens_are_lost_and_lost_last_ones_are_reported() {
    let Some(python) = python_with(&[]) else { return };
    let bench = Bench::shared_with(&Config { gpus: 3, ..Config::default() });
    let servers = ["--page tgi --own-gpu 0", "--path /metrics/ --own-gpu 1 --tokens 70"]
        .map(|options| bench.metered(&python, options));
    let ([hasty], [empty, moved]) = (free_ports(), servers.each_ref().map(|server| server.port));
    let flags = format!("--quiet --scrape {empty} --scrape {moved} --scrape {hasty}");
    let flags = Vec::from_iter(flags.split(' ').chain(["--scrape-interval", "0.2"]));
    let steps = format!(
        "ask {empty} 9;ask {moved} 4;start --port {hasty} --own-gpu 2 --running 1;rest 1.5;\
         scraped {hasty};stop {hasty}"
    );
    let mut record = bench.record(&flags);
    record.arg(&python).arg(workload("metered.py")).arg("drive").args(steps.split(';'));
    let said = stderr(&succeed(&mut record));
    assert_has(&said, &[&format!("{hasty}/metrics was at work when it was last read")]);
    assert_eq!(said.matches("/metrics").count(), 1, "{said}");

    let (rows, columns) = (bench.rows(SERVERS), ["kind", "tokens", "gpus", "missing"]);
    assert_eq!(on_port(&rows, empty, &columns), json!([["tgi", 9, [0], ["empty page"]]]));
    assert_eq!(on_port(&rows, moved, &columns), json!([["vllm", 4, [1], null]]));
}

#[test]
fn a_server_that_is_the_command_is_counted_from_its_start() {
    let Some(python) = python_with(&[]) else { return };
    let (bench, [port]) = (Bench::shared(), free_ports());
    let mut record = bench.record(&["--scrape", &port.to_string(), "--quiet"]);
    let options = format!("serve --port {port} --own-gpu 0 --tokens 100");
    record.arg(&python).arg(workload("metered.py")).args(options.split(' '));
    let mut server = Metered::of(Job::spawn(&mut record));
    while number(&ask(port, "/seen")["scrapes"]) < 3.0 {
        pause(0.1);
    }
    // Closing its input ends it.
    assert!(server.job.child.wait().unwrap().success());
    assert_eq!(on_port(&bench.rows(SERVERS), port, &["tokens", "gpus"]), json!([[100, [0]]]));
}

#[test]
fn servers_on_one_port_of_two_networks_are_told_apart() {
    let Some(python) = python_with(&[]).filter(|_| is_root()) else { return };
    if Command::new("ip").arg("-V").output().is_err() {
        return skip("needs iproute2");
    }
    let bench = Bench::shared_with(&Config { gpus: 3, ..Config::default() });
    let under = |launcher: &str, command: &Command| {
        let mut words = launcher.split(' ');
        let mut whole = clean(words.next().unwrap());
        whole.args(words).arg(command.get_program()).args(command.get_args());
        whole.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        whole
    };
    let servers = ["--own-gpu 0", "--gpus 1,2"].map(|gpus| {
        let server = bench.metered_command(&python, &format!("--host 0.0.0.0 --port 80 {gpus}"));
        Metered::of(Job::spawn(&mut under("unshare --net", &server)))
    });
    let [near, far] = servers.each_ref().map(|server| server.job.child.id());
    let inside = |pid: u32, command: &Command| under(&format!("nsenter -n -t {pid}"), command);
    let pair = format!("ip link set lo up && ip link add end type veth peer name end netns {far}");
    succeed(&mut inside(near, Command::new("sh").args(["-c", &pair])));
    for (pid, host) in [(near, 1), (far, 2)] {
        let up = format!("ip address add 198.51.100.{host}/24 dev end && ip link set dev end up");
        succeed(&mut inside(pid, Command::new("sh").args(["-c", &up])));
    }
    let mut record = bench.record(&["--quiet", "--scrape", "80", "--scrape", "198.51.100.2:80"]);
    record.arg(&python).arg(workload("metered.py"));
    succeed(&mut inside(near, record.args(["drive", "ask 80 30", "ask 198.51.100.2:80 50"])));

    let mut found = on_port(&bench.rows(SERVERS), 80, &["tokens", "gpus", "peer"]);
    found.as_array_mut().unwrap().sort_by_key(|row| row[0].as_i64());
    assert_eq!(found, json!([[30, [0], "127.0.0.1:80"], [50, [1, 2], "198.51.100.2:80"]]));
}

#[test]
fn a_called_server_is_tied_to_its_gpus_and_is_sent_nothing() {
    let Some(python) = python_with(&[]) else { return };
    let bench = Bench::shared_with(&Config { gpus: 3, ..Config::default() });
    let [called, _uncalled, plain] = ["--gpus 0,1", "--own-gpu 2", ""].map(|options| {
        Metered::of(Job::spawn(&mut without_privilege(&bench.metered_command(&python, options))))
    });
    let mut record = bench.record(&["--quiet"]);
    record.arg(&python).arg(workload("metered.py")).arg("drive");
    record.args([called.port, plain.port].map(|port| format!("ask {port} 60")));
    succeed(&mut without_privilege(&record));
    succeed(&mut record);

    let rows = bench.rows(
        "SELECT source, model_servers.kind, peer, list(DISTINCT gpu_index ORDER BY gpu_index) AS gpus,
                bool_and(EXISTS (FROM evidence.runs WHERE runs.run = caller)) AS has_caller
         FROM rules.model_servers LEFT JOIN evidence.server_holders AS tied USING (recording_id, server)
         LEFT JOIN evidence.gpu_holders AS held ON (held.recording_id, held.process) = (tied.recording_id, tied.process)
         LEFT JOIN evidence.gpus USING (gpu_uuid) GROUP BY model_servers.recording_id, server, 1, 2, 3",
    );
    let peer = format!("127.0.0.1:{}", called.port);
    let expected =
        json!({"source": "call", "kind": null, "peer": peer, "gpus": [0, 1], "has_caller": true});
    assert_eq!(rows, [expected.clone(), expected]);
    let nothing = json!({"scrapes": 0, "keys": 0, "strange": 0, "connections": 0});
    assert_eq!(
        [called.port, plain.port].map(|port| ask(port, "/seen")),
        [(); 2].map(|()| nothing.clone())
    );
}

fn health(agent: &Agent) -> Value {
    serde_json::from_str(agent.get("/healthz").split_once("\r\n\r\n").unwrap().1).unwrap()
}

#[test]
fn bad_pages_cost_the_agent_and_a_good_server_nothing() {
    let Some(python) = python_with(&[]) else { return };
    let bench = Bench::shared();
    let good = bench.metered(&python, "--gpus 0 --tokens 5000 --key hunter2");
    let bad = ["endless", "huge", "slow", "redirect", "other"]
        .map(|page| bench.metered(&python, &format!("--page {page}")));
    let ports = [&good].into_iter().chain(&bad).map(|server| server.port.to_string());
    fs::write(bench.path("token"), "hunter2\n").unwrap();
    let config = format!(
        "[scrape]\ntargets = {:?}\ninterval_seconds = 0.2\ntimeout_seconds = 3\ntoken_file = {:?}\n",
        Vec::from_iter(ports),
        bench.path("token")
    );
    let scrapes = format!(r#"whyidle_agent_scrapes_total :{}/"#, good.port);
    let agent = bench.agent(&config);
    agent.wait_for(&scrapes, |count| count > 0.0);
    ask(good.port, "/generate?4");
    let mut doctor = clean(agent_path());
    doctor.args(["doctor", "--format", "json", "--config"]).arg(bench.path("agent.toml"));
    doctor.arg("--nvml-lib").arg(bench.simulator.nvml_path()).env("WHYIDLE_TRACE_MODE", "off");
    let found = stdout(&succeed(&mut doctor));
    let pid = good.job.child.id();
    assert_has(&found, &[&format!("vllm at http://127.0.0.1:{}/metrics (pid {pid})", good.port)]);
    assert_has(&found, &["too large (over 8 MiB)", "timed out", "this redirect is not followed"]);

    agent.wait_until("all are read", |agent| {
        health(agent)["servers"].as_array().unwrap().len() == 6
    });
    let health = health(&agent);
    let state = |at: usize| health["servers"][at]["state"].as_str().unwrap();
    assert_eq!(
        [0, 1, 2, 3, 4].map(state),
        ["up", "too large", "too large", "timed out", "HTTP 307"]
    );
    assert_ne!(state(5), "up");
    assert!(health["reasons"].as_array().unwrap().iter().all(|one| one["check"] == "tracing"));
    assert_eq!(agent.metric("whyidle_agent_scrape_up"), Some(1.0));
    let count = |at: usize| number(&health["servers"][at]["scrapes"]);
    assert!(count(0) > 2.0 * count(3), "the slow page held the good one up: {health}");
    let log = agent.stop();
    assert_eq!(log.matches("HTTP 307").count(), 1, "{log}");
    assert!(!log.contains("hunter2") && ask(bad[3].port, "/seen")["strange"] == 0);

    // What a server did before an agent, or between two, is not counted.
    ask(good.port, "/generate?9");
    let agent = bench.agent(&format!(
        "[scrape]\ntargets = {}\ntoken_file = {:?}",
        good.port,
        bench.path("token")
    ));
    agent.wait_for(&scrapes, |count| count > 0.0);
    ask(good.port, "/generate?2");
    agent.stop();
    let row = bench.row(
        "SELECT sum(output_tokens)::INT AS tokens, count(DISTINCT run) AS runs,
                (SELECT count(DISTINCT recording_id) FROM evidence.server_holders) AS tied
         FROM rules.server_samples WHERE kind = 'vllm'",
    );
    assert_eq!(row, json!({"tokens": 6, "runs": 1, "tied": 2}));
}
