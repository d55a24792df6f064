//! `whyidle diff`.

use std::process::Command;

use serde_json::Value;

use crate::fleet::{Fleet, assert_has};
use crate::starts::{START, Start, exits};

/// 40 s on one GPU, for 1,000 tokens.
const SLOW: Start = Start {
    run: "20260310T1200-aaa",
    load_seconds: 28,
    work_seconds: 10,
    served: Some(("llama", 100)),
    ..START
};
/// 20 s, for as many.
const FAST: Start =
    Start { run: "20260310T1210-bbb", minute: 10, load_seconds: 6, sleep_seconds: 2, ..SLOW };

fn fleet(starts: &[Start]) -> Fleet {
    let fleet = Fleet::new(&Vec::from_iter(starts.iter().map(|start| start.node())));
    fleet.write("prices.csv", "gpu_model,price_per_hour,currency\nL4,36,USD\n");
    fleet
}

#[test]
fn two_runs_are_compared_by_cause_phase_and_cost_per_token() {
    let fleet = fleet(&[SLOW, FAST]);
    let (screen, _) =
        exits(0, fleet.run("diff", &["--prices", "prices.csv", "20260310T120", "chat"]));
    assert!(
        screen.starts_with("B took 50% less GPU time than A, and cost 0.20 USD less"),
        "{screen}"
    );
    assert_has(
        &screen,
        &[
            "By cause, storage changed most: from 28.0 s (70%) to 6.0 s (30%), which cost 0.22 USD less.",
            "By phase, model_load changed most",
            "A million output tokens cost 400.00 USD in A, 200.00 USD in B (-50%)",
            "SIMULATED",
            "Time recorded 40.0 s 20.0 s",
            "per server 25.00 50.00 +100%",
            "storage 28.0 s 6.0 s -22.0 s 70% 30% 0.280 0.060 -0.220",
            "Next: whyidle job --data data --prices prices.csv 20260310T1210-bbb",
        ],
    );
}

#[test]
fn periods_of_different_sizes_are_compared_by_their_shares() {
    // B has twice the time, and so more storage time, though a smaller share of it.
    let wide = Start {
        run: "wide",
        minute: 10,
        gpus: 2,
        load_seconds: 16,
        work_seconds: 22,
        served: None,
        ..SLOW
    };
    let other = Start { run: "other", workload: "batch", minute: 11, ..START };
    let periods = ["2026-03-10..2026-03-10 12:05", "2026-03-10T12:05Z..2026-03-11"];
    let flags = [
        "--prices",
        "prices.csv",
        "--workload",
        "chat",
        "--format",
        "json",
        periods[0],
        periods[1],
    ];
    let found: Value =
        serde_json::from_str(&exits(0, fleet(&[SLOW, wide, other]).run("diff", &flags)).0).unwrap();
    let storage =
        found["causes"].as_array().unwrap().iter().find(|it| it["name"] == "storage").unwrap();
    for (figure, expected) in [
        (&found["totals"]["gpu_seconds"]["b"], 80.0),
        (&found["totals"]["gpus"]["change"], 1.0),
        (&found["totals"]["cost_per_gpu_hour"]["change"], 0.0),
        (&found["totals"]["cost_per_million_output_tokens"]["a"], 400.0),
        (&storage["gpu_seconds"]["change"], 4.0),
        (&storage["share"]["change"], -0.3),
        (&storage["cost_of_share_change"], -0.24),
    ] {
        assert!((figure.as_f64().unwrap() - expected).abs() < 1e-6, "no {expected} in {found:#}");
    }
    assert!(found["totals"]["cost_per_million_output_tokens"]["b"].is_null());
    assert_has(
        &found["verdict"].to_string(),
        &["storage changed most", "at B's size cost 0.24 USD less", "Only A served"],
    );
}

#[test]
fn two_folders_need_no_data_and_their_currencies_are_not_mixed() {
    let (before, after) = (fleet(&[SLOW]), fleet(&[FAST]));
    let euros = after.write("euros.csv", "gpu_model,price_per_hour\nL4,€18\n");
    let mut command = Command::new(env!("CARGO_BIN_EXE_whyidle"));
    command.env_remove("WHYIDLE_DATA").current_dir(before.path(""));
    command.args(["diff", "--prices", "prices.csv", "--format", "csv", "data"]);
    let (csv, errors) =
        exits(0, command.arg(after.path("data")).arg("--prices-b").arg(euros).output().unwrap());
    assert_has(&errors, &["A is priced in USD and B in €"]);
    let row = |start: &str| -> Vec<_> {
        let row = csv.lines().find_map(|line| line.strip_prefix(start)).unwrap().split(',');
        row.take(3).map(|cell| cell.parse().ok().map(|it: f64| (it * 1e6).round() / 1e6)).collect()
    };
    assert_eq!(row("total,,cost,"), [Some(0.4), Some(0.1), None]);
    assert_eq!(
        row("model,llama,cost_per_million_output_tokens,"),
        [Some(400.0), Some(100.0), None]
    );
    assert_eq!(row("cause,storage,gpu_seconds,"), [Some(28.0), Some(6.0), Some(-22.0)]);
}

#[test]
fn a_folder_with_more_runs_is_not_taken_for_a_slower_one() {
    let many = fleet(&[FAST, Start { run: "again", ..FAST }, Start { run: "more", ..FAST }]);
    let folder = many.path("data");
    let (screen, _) = exits(0, fleet(&[SLOW]).run("diff", &[folder.to_str().unwrap(), "last"]));
    assert_has(
        &screen,
        &["storage changed most: from 18.0 s (30%) to 28.0 s (70%)", "Runs 3 1", "+40.0 pt"],
    );
}

#[test]
fn a_side_that_is_ambiguous_unknown_or_empty_is_refused() {
    let fleet = fleet(&[SLOW, FAST]);
    let refusal = |a, b| {
        let (out, errors) = exits(1, fleet.run("diff", &[a, b]));
        assert_eq!(out, "");
        errors
    };
    assert_has(&refusal("20260310T12", "last"), &["could be 2 runs", SLOW.run, FAST.run]);
    assert_has(
        &refusal("last", "20260310T1210-bbx"),
        &["B: there is no run", "nearest are: 20260310T1210-bbb"],
    );
    assert_has(
        &refusal("2026-W10", "2026-W11"),
        &["A: 2026-W10 (2026-03-02 through", "has no GPU time"],
    );
    assert_has(&refusal("2026-02-30", "today"), &["2026-02-30 is no day"]);
}
