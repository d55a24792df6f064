//! A real llama-server with a real model. Only its GPU is simulated.

use std::process::Command;

use serde_json::{Value, json};
use whyidle_testkit::{free_port, installed, python_with};

use crate::bench::{Bench, number, stderr, succeed, workload};

#[test]
fn the_tokens_of_a_real_llama_server_equal_those_in_its_replies() {
    let Some(python) = python_with(&[]) else { return };
    let Some(server) = installed("llama/bin/llama-server") else { return };
    let Some(model) = installed("model/small.gguf") else { return };
    let (bench, port) = (Bench::shared(), free_port().to_string());
    let library = bench.path("llama_on_gpu.so");
    let mut compile = Command::new("cc");
    succeed(compile.args(["-shared", "-fPIC", "-o"]).arg(&library).arg(workload("llama_on_gpu.c")));

    let flags = ["--quiet", "--price", "3.6", "--scrape", &port, "--scrape-interval", "0.2"];
    let mut record = bench.record(&flags);
    record.arg(python).arg(workload("llama.py")).arg(&port).arg(library);
    record.arg(server).arg("--model").arg(model).args(["--host", "127.0.0.1", "--port", &port]);
    record.args("--metrics --offline --parallel 2 --ctx-size 512 --threads 1".split(' '));
    let output = succeed(record.env("LLAMA_CACHE", bench.path("cache")));
    assert!(!stderr(&output).contains("/metrics"), "{}", stderr(&output));

    let said: Value = serde_json::from_slice(&output.stdout).unwrap();
    let replies = said["replies"].as_array().unwrap();
    let total = |field| replies.iter().map(|one| number(one.pointer(field).unwrap())).sum::<f64>();
    let (made, given) = (total("/completion_tokens"), total("/prompt_tokens"));
    let cached = total("/prompt_tokens_details/cached_tokens");
    assert!(replies.len() == 9 && made > 50.0 && cached > 0.0, "{replies:?}");
    let row = bench.row(
        "SELECT (SELECT [sum(prompt_tokens), sum(output_tokens)]::DOUBLE[] FROM evidence.server_samples) AS scraped,
                [round(sum(prompt_tokens), 3), round(sum(output_tokens), 3)] AS served,
                (SELECT count(DISTINCT server) FROM evidence.server_holders) AS lives,
                list(DISTINCT model) FILTER (output_tokens > 0) AS models,
                max(peak_running) AS running, max(peak_waiting) AS waiting,
                sum(busy_cost) > 0 AND sum(cost) > sum(busy_cost) AS has_cost
         FROM serving",
    );
    println!("replies: {given} in, {cached} of them cached, {made} out; whyidle: {row}");
    // Older builds count only the prompt tokens that they computed.
    let tokens = json!([if said["counts_cached"] == true { given } else { given - cached }, made]);
    let expected = json!({
        "scraped": tokens, "served": tokens, "lives": 2, "models": ["small.gguf"],
        "running": 2, "waiting": 2, "has_cost": true
    });
    assert_eq!(row, expected);
}
