//! Every format has the same cents, and keeps hostile labels as text.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::fleet::{Fleet, Node, assert_has};

const TEAMS: [&str; 11] = [
    "=cmd|' /C calc'!A0",
    "+1",
    "-2",
    "@SUM(A1)",
    "\tt",
    "\rr",
    "<script>alert(1)</script>",
    "a\x1b[2J\u{9b}\u{202e}b",
    "x\",\n'); DROP TABLE y; --",
    "(no team)",
    "Total",
];
const LABEL: &str = "label:it's \"odd\"";

/// Each team, and one pod without any, share a card for a minute that costs 100.00.
fn print(format: &str) -> String {
    let mut node = Node::daemon("n1", "2026-03-10T12:00:00.25Z", 1);
    node.steady_gpu(0, "NVIDIA A10G", Some(30)).tenant(0, "plain", &[]);
    for (index, team) in TEAMS.into_iter().enumerate() {
        node.tenant(0, &format!("{team}{index}"), &[("team", team), (&LABEL[6..], team)]);
    }
    let fleet = Fleet::new(&[node]);
    fleet.write("prices.csv", "gpu_model,price_per_hour,currency\nA10G,6000,USD\n");
    fleet.chargeback(&["--prices", "prices.csv", "--by", "team", "--by", LABEL, "--format", format])
}

fn records(text: &str) -> Vec<BTreeMap<String, String>> {
    let records: Vec<BTreeMap<String, String>> =
        csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect();
    for cell in records.iter().flat_map(BTreeMap::values) {
        assert!(!cell.starts_with(['=', '+', '-', '@', '\t', '\r']), "{cell:?}");
    }
    records
}

fn cents(records: &[BTreeMap<String, String>], column: &str) -> i64 {
    records.iter().map(|record| record[column].replace('.', "").parse::<i64>().unwrap()).sum()
}

fn assert_steers_no_terminal(text: &str) {
    assert!(!text.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'), "{text:?}");
}

#[test]
fn csv_can_be_summed_and_has_no_formulas() {
    let records = records(&print("csv"));
    assert_eq!(cents(&records, "cost"), 10_000);
    let hours: f64 = records.iter().map(|record| record["gpu_hours"].parse::<f64>().unwrap()).sum();
    assert!((hours - 1.0 / 60.0).abs() < 1e-7);
    let found: BTreeSet<_> = (records.iter())
        .map(|record| (record["kind"].as_str(), record["team"].trim_start_matches('\'')))
        .collect();
    assert_eq!(
        found,
        TEAMS.map(|team| ("named", team)).into_iter().chain([("unnamed", "")]).collect()
    );
    for record in &records {
        assert_eq!(record[LABEL], record["team"]);
        assert_eq!(record["largest_waste"].is_empty(), record["category"] == "busy");
        for column in
            ["rule_version", "price_hash", "data_cutoff", "period_start", "basis", "currency"]
        {
            assert_ne!(record[column], "", "{column}");
        }
    }
}

#[test]
fn focus_has_every_mandatory_column() {
    let records = records(&print("focus"));
    for column in ["BilledCost", "EffectiveCost", "ListCost", "ContractedCost"] {
        assert_eq!(cents(&records, column), 10_000);
    }
    let never_null = "BillingAccountId BillingCurrency BillingPeriodStart BillingPeriodEnd ChargeCategory \
        InvoiceIssuerName ProviderName PublisherName ServiceCategory ServiceName x_PriceHash x_DataCutoff";
    let nullable = "BillingAccountName ChargeClass ChargeDescription PricingQuantity PricingUnit";
    let mut teams = BTreeSet::new();
    for record in &records {
        never_null.split(' ').for_each(|column| assert_ne!(record[column], "", "{column}"));
        assert!(nullable.split(' ').all(|column| record.contains_key(column)));
        assert_eq!(record["ChargePeriodStart"], "2026-03-10T12:00:00Z");
        assert_eq!(record["ChargePeriodEnd"], "2026-03-10T12:01:01Z");
        assert_has(&record["x_Conformance"], &["not conformant"]);
        let tags: BTreeMap<String, String> = serde_json::from_str(&record["Tags"]).unwrap();
        teams.extend(tags.get("team").cloned());
    }
    assert_eq!(teams, TEAMS.map(String::from).into());
}

#[test]
fn focus_adds_up_to_a_bill_and_gives_only_usage_a_quantity() {
    let nodes = ["n1", "n2"].map(|host| {
        let mut node = Node::daemon(host, "2026-03-10T12:00:00Z", 1);
        node.steady_gpu(0, "NVIDIA A10G", Some(0)).tenant(0, host, &[("team", host)]);
        node
    });
    let (fleet, hour) = (Fleet::new(&nodes), "2026-03-10T12:00:00Z,2026-03-10T13:00:00Z");
    fleet.write(
        "bill.csv",
        &format!(
            "ResourceId,ChargeCategory,BilledCost,ChargePeriodStart,ChargePeriodEnd\n\
         i-n1,Usage,100.00,{hour}\ni-n2,Usage,-30.00,{hour}\n,Tax,7.01,{hour}\n"
        ),
    );
    let text = fleet.chargeback(&["--bill", "bill.csv", "--format", "focus"]);
    let records: Vec<BTreeMap<String, String>> =
        csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect();
    assert_eq!(cents(&records, "BilledCost"), 7701);
    let categories: BTreeSet<_> =
        records.iter().map(|row| row["ChargeCategory"].as_str()).collect();
    assert_eq!(categories, ["Adjustment", "Credit", "Usage"].into());
    for row in &records {
        assert_eq!(row["ConsumedQuantity"].is_empty(), row["ChargeCategory"] != "Usage", "{row:?}");
    }
}

#[test]
fn json_keeps_each_name_as_it_is() {
    let text = print("json");
    assert_steers_no_terminal(&text);
    let statement: Value = serde_json::from_str(&text).unwrap();
    let lines = statement["lines"].as_array().unwrap();
    let names: BTreeSet<_> = lines.iter().filter_map(|line| line["name"].as_str()).collect();
    assert_eq!(names, TEAMS.into());
    let cents = lines.iter().map(|line| (line["cost"].as_f64().unwrap() * 100.0).round());
    assert_eq!(cents.sum::<f64>(), 10_000.0);
}

#[test]
fn html_runs_nothing_and_loads_nothing() {
    let page = print("html");
    assert_steers_no_terminal(&page);
    assert_has(&page, &["&#60;script&#62;alert(1)", "100.00 USD", "price hash", "data cut-off"]);
    for active in ["<script", "src=", "href=", "url(", "@import", "http:", "https:"] {
        assert!(!page.contains(active), "{active}");
    }
}

#[test]
fn the_table_tells_a_team_from_a_line_of_its_own() {
    let screen = print("table");
    assert_steers_no_terminal(&screen);
    assert_has(&screen, &[r"a\u{1b}[2J", "\"(no team)\"", "\"Total\"", "TOTAL 0.017"]);
    assert!(screen.lines().any(|line| line.starts_with("(no team) ")), "{screen}");
}
