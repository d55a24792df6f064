//! `whyidle chargeback`, as a platform team meets it.

use serde_json::{Value, json};

use crate::fleet::{Fleet, Node, assert_has};

const A10G: &str = "NVIDIA A10G";
/// A minute of a GPU costs 100.00.
const PRICES: &str = "gpu_model,price_per_hour,currency\nA10G,6000,USD\n";
const W11: [&str; 6] = ["--prices", "prices.csv", "--tz", "Europe/Paris", "--week", "2026-W11"];

/// Two minutes across the midnight that begins 2026-W11 in Paris, and one more minute in that week.
fn two_weeks() -> Fleet {
    let mut across = Node::daemon("n1", "2026-03-08T22:59:00Z", 2);
    across.steady_gpu(0, A10G, Some(30)).steady_gpu(1, A10G, Some(0));
    across.tenant(0, "train", &[("team", "vision")]).tenant(0, "tune", &[("team", "vision")]);
    across.tenant(0, "chat", &[("team", "speech")]).process(0, "train");
    let mut before = Node::daemon("n2", "2026-03-03T12:00:00Z", 1);
    before.steady_gpu(0, A10G, Some(100)).tenant(0, "old", &[("team", "disbanded")]);
    let mut within = Node::daemon("n2", "2026-03-10T12:00:00Z", 1);
    within.steady_gpu(0, A10G, Some(10)).steady_gpu(1, A10G, Some(0)).steady_gpu(2, A10G, None);
    within.tenant(0, "standby", &[("team", "speech"), ("whyidle/warm-pool", "true")]);
    within.tenant(1, "stray", &[]);
    let fleet = Fleet::new(&[across, before, within]);
    fleet.write("prices.csv", PRICES);
    fleet
}

fn json(fleet: &Fleet, flags: &[&[&str]]) -> Value {
    let flags = [flags.concat(), vec!["--format", "json"]].concat();
    serde_json::from_str(&fleet.chargeback(&flags)).unwrap()
}

/// Each line's name, or else its kind, with the values at some pointers.
fn lines(parent: &Value, pointers: &[&str]) -> Value {
    let lines = parent["lines"].as_array().unwrap().iter().map(|line| {
        let name = if line["name"].is_null() { &line["kind"] } else { &line["name"] };
        let values = pointers.iter().map(|pointer| line.pointer(pointer).unwrap_or(&Value::Null));
        [name].into_iter().chain(values).cloned().collect::<Value>()
    });
    lines.collect()
}

#[test]
fn a_week_has_each_teams_cost_its_change_and_its_waste() {
    let statement = json(&two_weeks(), &[&W11]);
    assert_eq!(
        lines(&statement, &["/cost", "/busy/cost", "/idle/cost", "/warm_pool/cost", "/change"]),
        json!([
            ["speech", 133.33, 20.0, 23.33, 90.0, 100.0],
            ["vision", 66.67, 20.0, 46.67, 0.0, 0.0],
            ["disbanded", 0.0, 0.0, 0.0, 0.0, -100.0],
            ["unnamed", 100.0, 0.0, 100.0, 0.0, 100.0],
            ["owner_unknown", 100.0, 0.0, 0.0, 0.0, 100.0],
            ["unallocated", 100.0, 0.0, 0.0, 0.0, 0.0],
        ])
    );
    let total = &statement["total"];
    assert_eq!([&total["cost"], &total["previous_cost"], &total["change"]], [500.0, 300.0, 200.0]);
    // The warm pool idles more, and is no waste.
    let waste = &statement["lines"][0]["largest_waste"];
    assert_eq!([&waste["cause"], &waste["workload"]], ["allocated_unused", "chat"]);
    assert_eq!(waste["cost"], 23.33);
    assert_has(waste["advice"].as_str().unwrap(), &["fewer GPUs"]);

    assert_eq!(statement["period"]["start"], "2026-03-09T00:00:00+01:00");
    assert_eq!(statement["period"]["is_in_progress"], false);
    assert_eq!(statement["previous_period"]["name"], "2026-W10");
    assert_eq!(statement["data_cutoff"], "2026-03-10T13:01:00+01:00");
    assert_eq!(statement["rule_version"], whyidle_queries::RULE_VERSION);
    assert!(statement["price_hash"].is_string() && statement["currency"] == "USD");
    assert_has(
        &statement["warnings"].to_string(),
        &["2 hosts went silent", "n1 (since 2026-03-09 00:01"],
    );
}

#[test]
fn one_teams_statement_has_its_share_and_nothing_of_the_others() {
    let fleet = two_weeks();
    let flags =
        ["--unallocated", "even", "--team", "vision", "--group-by", "workload", "--html", "v.html"];
    let screen = fleet.chargeback(&[&W11[..], &flags].concat());
    assert_has(
        &screen,
        &["for team vision", "Cost 100.00 USD", "share of unallocated", "train", "tune"],
    );
    // Each rounding alone would favour the first.
    assert_has(&screen, &["23.34 16.66 50.00", "23.33 16.67 50.00"]);
    for text in [screen, std::fs::read_to_string(fleet.path("v.html")).unwrap()] {
        for other in ["speech", "chat", "standby", "stray", "disbanded", "500.00", "n2"] {
            assert!(!text.contains(other), "{other} in {text}");
        }
    }
}

#[test]
fn the_table_fits_a_screen_and_its_next_command_runs() {
    let fleet = two_weeks();
    let screen = fleet.chargeback(&["--prices", "prices.csv", "--month", "2026-03"]);
    assert!(screen.starts_with(
        "GPU statement by team, 2026-03 (2026-03-01 through 2026-03-31, UTC)\nCost 800.00 USD"
    ));
    assert_has(
        &screen,
        &["No data for 2026-02", "no data", "(no team)", "(owner unknown)", "rule version"],
    );
    let (body, next) = screen.split_once("Next: whyidle chargeback --data data ").unwrap();
    assert!(body.lines().all(|line| line.chars().count() <= 100), "{screen}");
    assert!(!screen.contains("saving") && !screen.contains("SIMULATED"));
    let one = fleet.chargeback(&next.split_whitespace().collect::<Vec<_>>());
    assert_has(&one, &["for team speech, 2026-03", "Cost 166.67 USD"]);
}

#[test]
fn a_bill_is_paid_in_full_with_lines_for_what_no_agent_saw() {
    let mut node = Node::daemon("n1", "2026-03-10T12:00:00Z", 1);
    node.steady_gpu(0, A10G, Some(0)).label(None, &[("whyidle/warm-pool", "true")]);
    let fleet = Fleet::new(&[node]);
    let hour = "2026-03-10T12:00:00Z,2026-03-10T13:00:00Z,EUR";
    fleet.write("bill.csv", &format!(
        "ResourceId,ChargeCategory,ChargeDescription,BilledCost,ChargePeriodStart,ChargePeriodEnd,BillingCurrency\n\
         i-n1,Usage,g5,100.00,{hour}\ni-dark,Usage,g5,50.005,{hour}\n,Credit,Goodwill,-200.01,{hour}\n"
    ));
    let statement = json(&fleet, &[&["--bill", "bill.csv", "--unallocated", "proportional"]]);
    assert_eq!(
        lines(&statement, &["/cost", "/warm_pool/cost", "/largest_waste"]),
        json!([
            ["unallocated", 1.66, 1.66, null],
            ["no_agent", 148.34, 0.0, null],
            ["other", -200.01, 0.0, null]
        ])
    );
    // Of 1.6667 and 148.3383, the second has the larger remainder. The total is exactly -50.005.
    assert_eq!(statement["total"]["cost"], -50.01);
    assert_has(&statement["warnings"].to_string(), &["no owner to share it"]);
}

#[test]
fn time_without_a_price_is_never_free() {
    let mut node = Node::daemon("n1", "2026-03-10T12:00:00Z", 1);
    node.steady_gpu(0, A10G, Some(50)).tenant(0, "priced", &[("team", "a")]);
    node.steady_gpu(1, "NVIDIA Z9 (simulated)", Some(50)).tenant(1, "novel", &[("team", "b")]);
    let fleet = Fleet::new(&[node]);
    // A minute costs less than a cent.
    fleet.write("prices.csv", "gpu_model,price_per_hour\nA10G,0.50\n");
    let flags = ["--prices", "prices.csv", "--since", "2026-03-10", "--until", "2099-01-01"];
    let screen = fleet.chargeback(&[&flags[..], &["--html", "s.html"]].concat());
    assert_has(&screen, &["Cost 0.00833 for 0.033 GPU-hours, 0.017 of them unpriced", "SIMULATED"]);
    assert_has(
        &screen,
        &["b 0.017 0.017 unpriced unpriced unpriced", "in progress", "is not over"],
    );
    assert_has(&screen, &["Next: whyidle prices --template"]);
    let page = std::fs::read_to_string(fleet.path("s.html")).unwrap();
    assert_has(&page, &["SIMULATED", "0.017 GPU-hours have no price", "<td>unpriced</td>"]);

    let refusal = fleet.refusal(&["--prices", "prices.csv", "--strict"]);
    assert_has(&refusal, &["NVIDIA Z9 (simulated) on n1 (0.017 h)", "whyidle prices --template"]);
    let bare = json(&fleet, &[]);
    assert_eq!(lines(&bare, &["/cost"]), json!([["a", null], ["b", null]]));
    assert!(bare["total"]["cost"].is_null() && bare["previous_period"].is_null());
}

#[test]
fn a_team_is_told_when_it_pays_the_share_of_one_that_has_no_price() {
    let mut node = Node::daemon("n1", "2026-03-10T12:00:00Z", 1);
    node.steady_gpu(0, A10G, Some(0)).tenant(0, "priced", &[("team", "a")]);
    node.steady_gpu(1, "NVIDIA Z9", Some(0)).tenant(1, "novel", &[("team", "b")]);
    node.steady_gpu(2, A10G, Some(0));
    let fleet = Fleet::new(&[node]);
    fleet.write("prices.csv", PRICES);
    let flags = |more: &[&'static str]| [&["--prices", "prices.csv", "--team", "a"], more].concat();
    let page = fleet.chargeback(&flags(&["--unallocated", "proportional", "--format", "html"]));
    assert_has(&page, &["200.00 USD", "may be wrong", "given to a pod or job that ran nothing"]);
    assert!(!page.contains("Z9") && !page.contains("novel"), "{page}");
    let refusal = fleet.refusal(&flags(&["--unallocated", "proportional", "--strict"]));
    assert_has(&refusal, &["may be wrong", "whyidle prices --template"]);
    assert_has(&fleet.chargeback(&flags(&["--unallocated", "even", "--strict"])), &["150.00 USD"]);
}

#[test]
fn mistakes_are_refused_with_their_fix() {
    let fleet = two_weeks();
    for (flags, problem) in [
        (&["--week", "2025-W53"][..], "2025 has the weeks 1 to 52"),
        (&["--month", "March"], "give such as 2026-12"),
        (&["--week", "last", "--since", "2d"], "cannot be used with"),
        (&["--by", "squad"], "or label:KEY"),
        (&["--by", "team,team"], "twice"),
        (&["--unallocated", "fair"], "separate, proportional or even"),
        (&["--week", "2026-W20"], "no GPU time in 2026-W20"),
        (&["--team", "Vision"], "no team named \"Vision\"; it has"),
    ] {
        assert_has(&fleet.refusal(flags), &[problem]);
    }
}
