//! `whyidle tokens` on servers whose tokens and costs are known.

use serde_json::Value;
use whyidle_pipeline::tables::*;

use crate::fleet::{Fleet, MINUTE, Node, assert_has};

const EPOCH: &str = "2026-03-02T10:00:00Z";
const HOSTILE: &str = "=cmd|'/c calc'!A1\x1b[2J\x1b]0;title\x07";
const PRICES: &str = "gpu_model,price_per_hour\nL4,0.49\nA100,1.39\nH100,2.89\nSimulated B1,3.67\n";

/// A vLLM that has a GPU to itself for a minute, and has the GPU's index as its number.
fn server(
    node: &mut Node,
    gpu: usize,
    model: &str,
    card: &str,
    busy_percent: i32,
    output_tokens: i64,
) {
    let (run, server) = (format!("pod-{gpu}"), gpu as i64);
    node.steady_gpu(gpu, card, Some(busy_percent))
        .pod(&run, &[("team", "ml")])
        .process(server, &run);
    let (since_ts, ts, model) = (node.at(0), node.at(MINUTE), Some(model.to_owned()));
    let (kind, process) = (Some("vllm".into()), Some(server));
    node.add(Server { ts, server, kind, port: 8000, process, run: Some(run), ..Server::default() });
    node.add(ServerSample {
        ts,
        since_ts: Some(since_ts),
        server,
        model: model.clone(),
        prompt_tokens: Some(3 * output_tokens),
        output_tokens: Some(output_tokens),
        requests: Some(12),
        ..ServerSample::default()
    });
    for (lower_us, upper_us, count) in [(0, Some(100_000), 10), (100_000, Some(300_000), 10)] {
        let (model, metric) = (model.clone(), "first_token".into());
        node.add(ServerLatency { ts, server, model, metric, lower_us, upper_us, count });
    }
}

/// The rates are 16.017, 48.097, 87.282 and 80 tokens a second, to the nearest token in a minute.
fn fleet() -> Fleet {
    let mut node = Node::daemon("n1", EPOCH, 1);
    server(&mut node, 0, "llama", "L4", 100, 961);
    server(&mut node, 1, "llama", "A100", 100, 2886);
    server(&mut node, 2, "llama", "H100", 100, 5237);
    server(&mut node, 3, "always", "Simulated B1", 100, 4800);
    server(&mut node, 4, HOSTILE, "Simulated B1", 20, 960);
    let fleet = Fleet::new(&[node]);
    fleet.write("prices.csv", PRICES);
    fleet
}

fn tokens(fleet: &Fleet, flags: &[&str]) -> String {
    let output = fleet.run("tokens", &[&["--prices", "prices.csv"], flags].concat());
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_screen_has_the_arithmetic_that_write_ups_get_wrong() {
    let screen = tokens(&fleet(), &["--api-price", "1/17"]);
    assert_has(
        &screen,
        &[
            "A million output tokens cost from 8.03 all-in, for llama on A100 (vllm), to 63.72",
            "self-hosting is cheaper in 4 of 5 rows",
            "SIMULATED",
            "llama L4 16.0 16.0 100% 8.50 8.50 280 ms - self_hosting",
            "llama A100 48.1 48.1 100% 8.03 8.03",
            "llama H100 87.3 87.3 100% 9.20 9.20",
            "always Simulated B1 80.0 80.0 100% 12.74 12.74",
            "Simulated B1 16.0 16.0 20% 63.72 12.74 280 ms - api",
            "60.0 s of GPU time at 3.67 an hour = 0.061",
            "output tokens: 63.72 = busy 12.74 + unknown 50.98",
            "input and output together: 15.93 = busy 3.19 + unknown 12.74",
            "Per request 0.0051 Busy 12.0 s of GPU time, 20% of uptime; 0.0051 all-in for each busy GPU-second",
            "at least 400% more load, to 80.0 output tokens a second",
            "not known: it was not seen full",
            // 3.67 an hour buys 51 tokens a second at 20 a million: 17, and 1 for each of three input tokens.
            "wins above 51.0 output tokens a second for each server (203.9 with their input), 3.19 times this traffic, or busy 64% of the time",
            r"A1\u{1b}[2J",
        ],
    );
    assert!(!screen.contains(['\x1b', '\x07']), "{screen}");
}

#[test]
fn json_and_csv_keep_a_name_as_text_and_agree() {
    let fleet = fleet();
    let flags = ["--by", "team,hour", "--tz", "Asia/Kolkata", "--format"];
    let json: Value =
        serde_json::from_str(&tokens(&fleet, &[&flags[..], &["json"]].concat())).unwrap();
    let group =
        json["groups"].as_array().unwrap().iter().find(|group| group["model"] == HOSTILE).unwrap();
    assert_eq!(group["team"], "ml");
    assert_eq!(group["period"], "2026-03-02T15:00:00+05:30");
    assert_eq!(json["totals"]["output_tokens"], 14844.0);
    let figure = |value: &Value| value["cost_per_million_output_tokens"].as_f64().unwrap();
    let gap: f64 = group["gap"].as_array().unwrap().iter().map(figure).sum();
    let busy = group["busy_cost_per_million_output_tokens"].as_f64().unwrap();
    assert!(
        (figure(group) - 63.7153).abs() < 1e-4 && (busy + gap - figure(group)).abs() < 1e-9,
        "{group}"
    );

    let text = tokens(&fleet, &[&flags[..], &["csv"]].concat());
    let mut sheet = csv::Reader::from_reader(text.as_bytes());
    let header = sheet.headers().unwrap().clone();
    let column = |name| header.iter().position(|title| title == name).unwrap();
    let mut rows = sheet.records().map(Result::unwrap);
    let row = rows.find(|row| row[column("model")] == format!("'{HOSTILE}")).unwrap();
    let number = |name| row[column(name)].parse::<f64>().unwrap();
    assert!((number("cost_per_million_output_tokens") - figure(group)).abs() < 1e-9);
    assert!((number("first_token_p50_seconds") - 0.1).abs() < 1e-9);
    assert_eq!(
        (&row[column("period")], &row[column("simulated")]),
        ("2026-03-02T15:00:00+05:30", "true")
    );
}

#[test]
fn without_a_scraped_server_it_says_how_to_get_one() {
    let mut node = Node::daemon("n1", EPOCH, 1);
    let (ts, missing) = (node.at(0), Some("not listening".into()));
    node.steady_gpu(0, "L4", Some(0)).add(Server { ts, port: 8000, ..Server::default() });
    node.add(ServerSample { ts, missing, ..ServerSample::default() });
    let output = Fleet::new(&[node]).run("tokens", &[]);
    assert!(output.status.code() == Some(1) && output.stdout.is_empty(), "{output:?}");
    let said = [
        "port 8000 on n1 gave no metrics: not listening",
        "no model server was scraped",
        "annotations",
    ];
    assert_has(&String::from_utf8_lossy(&output.stderr), &said);
}
