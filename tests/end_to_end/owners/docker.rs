//! Containers, against a stand-in for the engine's API. No engine runs.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

use super::tree::{Host, RUNS, id};
use super::{OWNERS, columns, run_named};
use crate::agent::pause;
use crate::bench::{assert_has, number, succeed};
use crate::downtime::{approach_midnight, now, shift_clock, shifted_command};

const UP: &str = r#"whyidle_agent_source_up source="docker""#;
const NOT_FOUND: &str = "404 Not Found\r\nContent-Length: 0\r\n\r\n";

fn inspection(name: &str, labels: Value, request: Value) -> String {
    let body = json!({
        "Name": format!("/{name}"),
        "Config": {"Image": "vllm/vllm-openai:v1", "Labels": labels, "Env": ["TOKEN=hunter2"]},
        "HostConfig": {"DeviceRequests": [request]},
    });
    let body = body.to_string();
    // As Docker sends its longer answers.
    format!("200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n", body.len())
}

/// The answer to the `nth` question about a container.
fn answer(container: &str, nth: usize) -> String {
    let labels = json!({"com.docker.compose.service": "llm", "team": "search", "shop.tier": "gold", "key": "hunter2"});
    match (0..16).find(|digit| id(*digit) == container) {
        Some(8) => inspection("shop-llm-1", labels, json!({"Count": -1, "DeviceIDs": null})),
        Some(9) => inspection("notebook", Value::Null, json!({"Driver": "", "DeviceIDs": ["1"]})),
        Some(10) => inspection("sees-all", Value::Null, json!({"Count": -1})),
        Some(11) if nth == 0 => "500 Oops\r\nContent-Length: 0\r\n\r\n".into(),
        Some(11) if nth == 1 => format!("200 OK\r\n\r\n{}", " ".repeat(5 << 20)),
        Some(11) => inspection("late", Value::Null, json!({"DeviceIDs": ["2"]})),
        Some(14) => inspection("lender", Value::Null, json!({"DeviceIDs": ["3"]})),
        _ => NOT_FOUND.into(),
    }
}

/// Returns the first lines of the requests. It ends with the test process.
fn serve(socket: &Path, answer: fn(&str, usize) -> String) -> Arc<Mutex<Vec<String>>> {
    let (listener, requests) =
        (UnixListener::bind(socket).unwrap(), Arc::<Mutex<Vec<_>>>::default());
    let seen = Arc::clone(&requests);
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let Some(first) = head.first() else { continue };
            let mut seen = seen.lock().unwrap();
            let nth = seen.iter().filter(|line| *line == first).count();
            seen.push(first.clone());
            let container = first.split('/').nth(2).unwrap_or_default();
            let _ = write!(client, "HTTP/1.1 {}", answer(container, nth));
        }
    });
    requests
}

#[test]
fn containers_are_named_and_an_engine_that_fails_only_delays_that() {
    let Some(host) = Host::with_gpus(4) else { return };
    let socket = host.bench.path("engine.sock");
    let requests = serve(&socket, answer);
    let inside = |digit| format!("system.slice/docker-{}.scope", id(digit));
    let _holders = [(8, 0), (11, 2), (12, 0)]
        .map(|(digit, gpu)| host.holder(&inside(digit), gpu, &[]).ready());
    let guest = host.holder("guest.service", 3, &[]).ready();
    let _others = [9, 10, 14].map(|digit| host.start(&inside(digit), &["sleep", "120"]));
    let config = format!(
        "[docker]\nlabels = [\"team\", \"shop.*\"]\nsocket = \"unix://{}\"",
        socket.display()
    );
    let mut command = host.bench.agent_command(&[], &config);
    let agent = host.bench.start_agent(command.env_remove("WHYIDLE_DOCKER_ENABLED"));
    agent.wait_for(UP, |is| is == 0.0);
    assert_has(&agent.get("/healthz"), &["200 OK", r#""check":"owners""#, "engine.sock"]);
    pause(2.0);
    // The second in which an allocation resumes is all the container's, so the guest ends as one begins.
    pause(1.0 - now().fract());
    drop(guest);
    agent.wait_for(UP, |is| is == 1.0);
    assert_has(&agent.get("/healthz"), &[r#""status":"ok""#]);
    pause(2.0);
    let log = agent.stop();
    assert_has(&log, &["it answered 500", "over 4 MiB"]);

    let rows = host.bench.rows(OWNERS);
    let told = |run| columns(run_named(&rows, run), &["workload", "labels", "given"]);
    let image = "image=vllm/vllm-openai:v1";
    let labels = format!("container=shop-llm-1 {image} shop.tier=gold team=search");
    assert_eq!(told("shop-llm-1@8c8c8c8c8c8c"), json!(["llm", labels, null]));
    let (notebook, labels) = ("notebook@9c9c9c9c9c9c", format!("container=notebook {image}"));
    assert_eq!(told(notebook), json!(["notebook", labels, "docker GPU 1 x1"]));
    let labels = format!("container=late {image}");
    assert_eq!(told("container-bcbcbcbcbcbc"), json!(["late", labels, "docker GPU 2 x1"]));
    assert!(number(&run_named(&rows, "container-cccccccccccc")["seconds"]) > 1.0);
    assert!(number(&run_named(&rows, notebook)["unused"]) > 4.0 && rows.len() == 6, "{rows:#?}");
    // While another holds the GPU that a container has named, that one pays.
    let guest = rows.iter().find(|row| row["workload"] == "guest.service").unwrap();
    let lent = number(&run_named(&rows, "lender@ecececececec")["unused"]);
    assert!(number(&guest["seconds"]) > 1.5 && lent > 0.5, "{rows:#?}");
    let events = "SELECT count(*) AS count FROM events WHERE kind = 'owner_source_failed'";
    assert_eq!(host.bench.row(events)["count"], 2);
    let requests = requests.lock().unwrap();
    assert!(requests.iter().all(|line| line.starts_with("GET /containers/")), "{requests:?}");
    assert_eq!(requests.iter().filter(|line| line.contains(&id(8))).count(), 1);
}

#[test]
fn a_container_that_comes_to_an_idle_host_keeps_its_gpu_and_team_over_midnight_and_a_clock_step() {
    let Some(host) = Host::with_gpus(1) else { return };
    let (bench, socket) = (&host.bench, host.bench.path("engine.sock"));
    serve(&socket, |container, _| {
        let own = || inspection("owl", json!({"team": "night"}), json!({"DeviceIDs": ["0"]}));
        if container == id(13) { own() } else { NOT_FOUND.into() }
    });
    let mut command = shifted_command(bench, &format!("[docker]\nsocket = {socket:?}"));
    let (midnight, due) = approach_midnight(bench, 17);
    let agent = bench.start_agent(command.env_remove("WHYIDLE_DOCKER_ENABLED"));
    // By now it reads only new pids.
    pause(9.0);
    let started = now();
    let _container = host.start(&format!("docker/{}", id(13)), &["sleep", "120"]);
    agent.wait_for(RUNS, |runs| runs == 1.0);
    assert!(now() - started < 15.0, "it was found only by a look at all processes");
    pause((due - now()).max(0.0) + 2.0);
    shift_clock(bench, midnight.as_second() - due as i64 + 3600);
    agent.wait_until("the step", |agent| agent.log().contains("clock stepped"));
    pause(2.5);
    let stopped = now();
    agent.stop();

    let sql = "SELECT sum(gpu_seconds) AS seconds FROM ledger
               WHERE run = 'owl@dcdcdcdcdcdc' AND workload = 'owl' AND team = 'night'";
    for (flag, expected) in [("--until", due - started), ("--since", stopped - due)] {
        let flags = [flag, &midnight.to_string(), "--format", "json", sql];
        let rows: Value =
            serde_json::from_slice(&succeed(bench.read("sql").args(flags)).stdout).unwrap();
        assert!((number(&rows[0]["seconds"]) - expected).abs() < 1.0, "{flag}: {rows} {expected}");
    }
}
