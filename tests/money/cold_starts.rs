//! `whyidle cold-starts` and its view.

use serde_json::{Value, json};

use crate::fleet::{Fleet, assert_has};
use crate::starts::{IMPORT_SECONDS, START, Start, exits};

const LLAMA: &str = "meta/llama-3.1:8b";
/// Names that YAML, a template or a spreadsheet would take for something else.
const ODD: [&str; 4] = ["no", "1e3", "=${x} {{ .y }}: \"é\", #\n\u{85}z", "\"quoted\""];

fn llama(run: &'static str, minute: i64, load_seconds: i64) -> Start {
    let (label, instance_type) = (Some(LLAMA), Some("g6.xlarge"));
    Start { run, minute, load_seconds, label, instance_type, storage_kind: "nfs", ..START }
}

fn starts() -> Vec<Start> {
    let mut starts = vec![
        llama("a", 1, 10),
        llama("b", 2, 14),
        // A scraped name comes before the label.
        Start { label: Some("stale"), served: Some((LLAMA, 10)), ..llama("c", 3, 34) },
        Start { work_seconds: 0, ..llama("killed", 4, 50) },
        Start { run: "bare", gpus: 2, load_seconds: 4, ..START },
        Start { is_cut: true, ..llama("early", 5, 3) },
    ];
    let odd = ["o1", "o2", "o3", "o4"].into_iter().zip(ODD);
    starts.extend(odd.map(|(run, name)| Start {
        run,
        label: Some(name),
        load_seconds: 5,
        ..START
    }));
    starts
}

fn fleet(starts: &[Start]) -> Fleet {
    let fleet = Fleet::new(&Vec::from_iter(starts.iter().map(|start| start.node())));
    fleet.write("prices.csv", "gpu_model,price_per_hour,currency\nL4,3.6,USD\n");
    fleet
}

/// The context and the first kernel take a part of a second.
#[track_caller]
fn assert_near(found: &Value, expected: f64) {
    assert!((found.as_f64().unwrap() - expected).abs() < 0.3, "{found} for {expected}");
}

#[test]
fn the_view_has_each_start_with_its_names_and_outcome() {
    let flags = ["--prices", "prices.csv", "--format", "json", "FROM cold_starts ORDER BY run"];
    let rows: Vec<Value> =
        serde_json::from_str(&exits(0, fleet(&starts()).run("sql", &flags)).0).unwrap();
    let row = |run| rows.iter().find(|row| row["run"] == run).unwrap();
    let facts = |run| {
        json!(["model", "instance_type", "gpus", "storage_kind", "outcome"].map(|it| &row(run)[it]))
    };
    assert_eq!(facts("a"), json!([LLAMA, "g6.xlarge", 1, "nfs", "ready"]));
    assert_eq!(facts("c"), facts("a"));
    assert_eq!(facts("bare"), json!(["chat", "Simulated L4", 2, "local", "ready"]));
    assert_eq!(facts("killed"), json!([LLAMA, "g6.xlarge", 1, "nfs", "failed"]));
    assert!(
        row("killed")["ready_seconds"].is_null() && row("a")["to_first_token_seconds"].is_null()
    );

    // Two GPUs make a start no longer, and twice as dear.
    let bare = row("bare");
    for (column, seconds) in
        [("process_start", 2.0), ("model_load", 4.0), ("storage", 4.0), ("ready", 6.0)]
    {
        assert_near(&bare[format!("{column}_seconds")], seconds);
    }
    assert!((bare["cost"].as_f64().unwrap() - 0.012).abs() < 0.0006, "{bare}");
    assert_eq!(bare["read_bytes"], 400_000_000);
    assert!((bare["read_mb_per_second"].as_f64().unwrap() - 100.0).abs() < 2.0, "{bare}");
    let until_token = row("c")["to_first_token_seconds"].as_f64().unwrap();
    assert!((36.0..=37.01).contains(&until_token), "{until_token}");
}

#[test]
fn the_screen_gives_percentiles_of_whole_starts_and_names_the_rest() {
    let (screen, _) = exits(0, fleet(&starts()).run("cold_starts", &[]));
    assert!(
        screen.starts_with("Slowest to start is meta/llama-3.1:8b, g6.xlarge, nfs"),
        "{screen}"
    );
    assert_has(
        &screen,
        &[
            "nfs: 3 starts",
            "model_load 14.0 s 32.0 s 34.0 s",
            "1 failed (killed, exit code 137)",
            "GPU-hours unpriced",
            "SIMULATED",
            "Small sample",
            "Next: whyidle job --data data c",
        ],
    );
}

/// Each export is checked against the one before, so each is written once and read once.
#[test]
fn every_export_keeps_odd_names_and_is_a_baseline() {
    let fleet = fleet(&starts());
    let export = |format, flags: &[&str]| {
        let flags = [&["--prices", "prices.csv", "--format", format], flags].concat();
        let (text, errors) = exits(0, fleet.run("cold-starts", &flags));
        fleet.write(format, &text);
        (text, errors)
    };
    let (helm, errors) = export("helm", &[]);
    assert_has(&errors, &["1 failed", "Small sample"]);
    assert_has(
        &helm,
        &["\"no\":", "\"1e3\":", r#""=${x} {{ .y }}: \"é\", #\U0000000a\U00000085z":"#],
    );

    let (terraform, errors) = export("terraform", &["--baseline", "helm"]);
    assert_has(
        &errors,
        &["no regression in 12 comparisons", "no start is newer than the baseline"],
    );
    let variables: Value = serde_json::from_str(&terraform).unwrap();
    let table = &variables["cold_starts"]["table"];
    let entry = &table[LLAMA]["g6.xlarge"]["nfs"];
    assert_eq!([&entry["starts"], &entry["failed"]], [3, 1]);
    assert_near(&entry["model_load_p95_seconds"], 32.0);
    assert_near(&entry["ready_p50_seconds"], (IMPORT_SECONDS + 14) as f64);
    assert!(ODD.iter().all(|name| table[name]["Simulated L4"]["local"]["starts"] == 1), "{table}");
    assert_eq!(variables["cold_starts"]["currency"], "USD");

    let (csv, errors) = export("csv", &["--baseline", "terraform"]);
    assert_has(&errors, &["no regression in 12 comparisons"]);
    assert!(csv.contains("\n\"'=${x}"), "{csv}");
    let (json, _) = export("json", &["--baseline", "csv"]);
    let check = &serde_json::from_str::<Value>(&json).unwrap()["check"];
    let comparisons = check["comparisons"].as_array().unwrap();
    assert_eq!((comparisons.len(), &check["outcome"]), (12, &json!("passed")));
    assert!(comparisons.iter().all(|it| it["seconds"] == it["baseline_seconds"]), "{check}");
}

#[test]
fn a_regression_must_pass_both_the_tolerance_and_the_floor() {
    let named =
        |run, load_seconds| Start { run, label: Some(run), minute: 30, load_seconds, ..START };
    let later = [("slower", 13), ("tolerated", 23), ("noisy", 3), ("moved", 20), ("new", 9)];
    let mut starts = later.map(|(run, seconds)| named(run, seconds)).to_vec();
    // The baseline's own starts would bring the median back down.
    starts.extend(["old1", "old2"].map(|run| Start { run, minute: 0, ..named("slower", 10) }));
    let fleet = fleet(&starts);
    let saved = [
        ("slower", "local", 10),
        ("tolerated", "local", 20),
        ("noisy", "local", 2),
        ("moved", "tmpfs", 5),
    ];
    let groups = saved.map(|(model, kind, seconds)| {
        json!({"model": model, "storage_kind": kind, "starts": 5, "model_load_p50_seconds": seconds})
    });
    let baseline = json!({"by": ["model", "storage_kind"], "last_start": "2026-03-10T12:00:00Z", "groups": groups});
    fleet.write("base.json", &baseline.to_string());

    let flags = ["--baseline", "base.json", "--floor", "1.5s", "--limit", "ready=24s"];
    let (screen, errors) = exits(3, fleet.run("cold-starts", &flags));
    assert!(screen.starts_with("REGRESSED: model_load of moved, local took 20.0 s"), "{screen}");
    assert_has(
        &screen,
        &[
            "3 of 9 comparisons failed",
            "(tmpfs) 5.0 s 20.0 s +300% 6.5 s REGRESSED",
            "10.0 s 13.0 s +30% 12.0 s REGRESSED",
            "20.0 s 23.0 s +15% 24.0 s ok",
            "3.5 s ok",
            "24.0 s REGRESSED",
            "new, local: the baseline does not have it",
        ],
    );
    assert_has(&errors, &["leaves out 2 starts"]);
}

#[test]
fn nothing_to_compare_does_not_pass_and_an_error_is_no_regression() {
    let fleet = fleet(&[START]);
    fleet.write("other.csv", "model;model_load_p50_seconds\nmistral;12,5\n");
    // The limit alone would pass.
    let (screen, _) =
        exits(4, fleet.run("cold-starts", &["--baseline", "other.csv", "--limit", "1m"]));
    assert_has(
        &screen,
        &["NOT COMPARED", "chat: the baseline does not have it", "the baseline's (mistral)"],
    );

    for (text, problem) in [
        ("", "it is empty"),
        ("MODEL  STARTS  READY P50\n", "it is no baseline"),
        ("{\"totals\": {}}", "it is no baseline"),
        ("{\"by\": [\"model\"], \"table\": {\"a\": {", "not valid JSON"),
        ("coldStarts:\n  by: [model, host]\n  table: {a: {starts: 1}}\n", "one level for each key"),
        ("model,ready_p50_seconds\na,soon\n", "line 2: ready_p50_seconds is soon"),
        ("model,ready_p50_seconds,simulated\na,1", "may be cut short"),
        ("model,ready_p50_seconds\na,1\na,2\n", "it has a twice"),
    ] {
        fleet.write("bad", text);
        assert_has(
            &exits(1, fleet.run("cold-starts", &["--baseline", "bad"])).1,
            &["the baseline bad", problem],
        );
    }
    let regrouped = fleet.run("cold-starts", &["--baseline", "other.csv", "--by", "host"]);
    assert_has(&exits(1, regrouped).1, &["grouped by model"]);
    exits(2, fleet.run("cold-starts", &["--tolerance", "5%"]));
}
