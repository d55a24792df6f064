//! `whyidle advise`, as a person and a script meet it.

#[path = "../../queries/tests/rules/site.rs"]
mod site;

use std::fs;

use serde_json::{Value, json};

use crate::bench::{Bench, WHYIDLE, assert_has, clean, number, refusal, stderr, stdout, succeed};
use site::{Node, Pod, node, server, store};

const ODD_NAME: &str = "api\"\n\u{1b}[2J: x";

#[test]
fn advice_gives_a_verdict_settings_and_a_next_command_that_works() {
    let bench = Bench::shared();
    let sleepy = |name| server(name, &[0], 0..1800, &[(0, 60), (1740, 1800)]);
    let notebook = Pod { labels: &[], ..sleepy("notebook") };
    let labels = &[("karpenter.sh/nodepool", "gpus")];
    let nodes = [
        Node { labels, price: Some(3.6), ..node("one", 1, 0..1800, vec![sleepy(ODD_NAME)]) },
        Node { price: None, ..node("two", 1, 0..1800, vec![notebook]) },
        Node { price: Some(3.6), ..node("three", 1, 0..1800, vec![sleepy("standby")]) },
    ];
    store(&nodes, &bench.data);
    let advise = || {
        let mut command = bench.read("advise");
        command.args(["--cool-down", "10m", "--cold-start", "1m", "--warm-pool", "standby"]);
        command
    };

    // Each lull is 1680 s: less 600 and 60 it frees 1020, and less 120 for the node it saves 900.
    let screen = stdout(&succeed(&mut advise()));
    assert_has(
        screen.lines().next().unwrap(),
        &["after 10m", "0.57 GPU-hours", "saved 0.90 of 3.60"],
    );
    let parts = [
        "0.25 h unpriced",
        "1m (given)",
        "Warm pools",
        "record 3 more weekdays",
        "cooldownPeriod: 600",
        r#"name: "api\"\U0000000A\U0000001B[2J: x""#,
        "KEDA cannot scale them",
        "name: \"gpus\"",
        "consolidationPolicy: WhenEmpty",
    ];
    assert_has(&screen, &parts);
    assert!(!screen.contains('\u{1b}') && screen.matches("standby").count() == 1, "{screen}");
    let next = screen.lines().last().unwrap().strip_prefix("Next: whyidle").unwrap();
    let answer = succeed(clean("sh").arg("-c").arg(format!("\"$0\"{next}")).arg(WHYIDLE));
    assert_has(&stdout(&answer), &["ended_by", "1680", "no_demand"]);

    let advice: Value =
        serde_json::from_slice(&succeed(advise().args(["--format", "json"])).stdout).unwrap();
    assert!((number(&advice["saving"]["money_saved"]) - 0.9).abs() < 1e-9, "{advice}");
    let [first, second] = [0, 1].map(|index| &advice["scale_to_zero"][index]);
    assert_eq!([&first["workload"], &second["money_saved"]], [&json!(ODD_NAME), &Value::Null]);
    assert_eq!(advice["saving"]["cold_starts"], 2);
    assert!(
        advice["actions"][0]["settings"].is_string() && advice["actions"][1]["settings"].is_null()
    );

    // A bill prices the first two nodes, and the teams file makes the first a warm pool.
    let hour = "2024-10-07T00:00:00Z,2024-10-07T01:00:00Z";
    let header = "ChargePeriodStart,ChargePeriodEnd,ResourceId,ChargeCategory,EffectiveCost";
    let bill = format!("{header}\n{hour},i-one,Usage,100\n{hour},i-two,Usage,36\n");
    fs::write(bench.path("bill.csv"), bill).unwrap();
    fs::write(bench.path("teams.csv"), "team,host,warm_pool\nops,one,true\n").unwrap();
    let mut billed = advise();
    billed.arg("--bill").arg(bench.path("bill.csv")).arg("--teams").arg(bench.path("teams.csv"));
    let billed = succeed(billed.args(["--bill-cost", "effective"]));
    assert_has(&stdout(&billed), &["0.28 GPU-hours and saved 9.00 of 68.00", "46.67"]);
    assert_has(&stderr(&billed), &["includes commitments"]);

    let mut slow = bench.read("advise");
    let slow = stdout(&succeed(slow.args(["--host", "two", "--cold-start", "25m"])));
    assert_has(&slow.replace('\n', " "), &["Nothing to save", "was 28m, and cold starts of 25m"]);

    let refused = bench.read("advise").args(["--cool-down", "300"]).output().unwrap();
    assert_has(&String::from_utf8_lossy(&refused.stderr), &["--cool-down", "with its unit"]);
    assert_has(&refusal(advise().args(["--host", "four"])), &["whyidle: "]);
}
