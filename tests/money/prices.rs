//! `whyidle prices`, and the flags that name a bill and teams.

use std::process::Output;

use serde_json::Value;

use crate::fleet::{Fleet, Node, assert_has};

fn fleet() -> Fleet {
    let mut node = Node::daemon("n1", "2026-03-10T12:00:00Z", 1);
    node.steady_gpu(0, "NVIDIA A100", Some(0)).tenant(0, "pod", &[("namespace", "ml")]);
    node.steady_gpu(1, "NVIDIA A100 80GB", Some(0)).steady_gpu(2, "=1+1, \"x\"", Some(0));
    Fleet::new(&[node])
}

#[track_caller]
fn texts(output: Output) -> (String, String) {
    assert!(output.status.success(), "{output:?}");
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn a_template_is_a_price_file_and_its_empty_rows_stay_unpriced() {
    let fleet = fleet();
    let (template, _) = texts(fleet.run("prices", &["--template"]));
    let [header, formula, small, large] = template.lines().collect::<Vec<_>>()[..] else {
        panic!("{template}")
    };
    assert!(formula.starts_with("\"'=1+1") && large.starts_with("NVIDIA A100 80GB,"), "{template}");
    fleet.write("prices.csv", &format!("{header}\n{formula}2\n{small}3.5\n{large}\n"));

    let (table, warnings) = texts(fleet.run("prices", &["--prices", "prices.csv"]));
    assert_has(
        &table,
        &[
            "\"x\" 1 0.017 2.0000 line 2",
            "A100 1 0.017 3.5000 line 3",
            "80GB 1 0.017 no price",
            "--template",
        ],
    );
    assert_has(&warnings, &["prices.csv: line 4 has no price"]);
    let (rest, _) = texts(fleet.run("prices", &["--prices", "prices.csv", "--template"]));
    assert_eq!(rest, format!("{header}\n{large}\n"));
}

#[test]
fn a_report_takes_a_bill_as_its_prices_and_repeats_the_flags() {
    let fleet = fleet();
    fleet.write(
        "bill.csv",
        "ResourceId,ChargePeriodStart,ChargePeriodEnd,BilledCost,ListCost\n\
         i-n1,2026-03-10T12:00:00Z,2026-03-10T13:00:00Z,60,180\n",
    );
    let flags = ["--prices", "bill.csv", "--bill-cost", "list", "--team-label", "owner,namespace"];
    let (screen, warnings) = texts(fleet.run("report", &flags));
    assert_has(&screen, &["Cost 3.00", &flags.join(" ")]);
    assert_has(&warnings, &["the bill has 177.00 more"]);

    fleet.write("teams.csv", "Namespace;Team\nml;vision\n");
    let query = "SELECT team, round(sum(cost), 6) AS cost FROM ledger WHERE run = 'pod' GROUP BY 1";
    let flags = ["--bill", "bill.csv", "--teams", "teams.csv", "--format", "json", query];
    let rows: Value = serde_json::from_str(&texts(fleet.run("sql", &flags)).0).unwrap();
    assert_eq!(rows, serde_json::json!([{"team": "vision", "cost": 0.333333}]));
}
