//! Which row of a price file prices which GPU.

use std::collections::BTreeMap;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use whyidle_queries::{Accounting, Error, PriceList, Request, Session};

use crate::fleet::{Fleet, assert_says, costs, machine};
use crate::scene::{assert_close, sums};

const A10G: (usize, &str) = (1, "NVIDIA A10G");

fn request(fleet: &Fleet, prices: &str) -> Request {
    let prices = Some(PriceList::read(&fleet.file("prices.csv", prices)).unwrap());
    Request { prices, ..Request::default() }
}

fn open(fleet: &Fleet, prices: &str) -> Result<Session, Error> {
    fleet.open(&request(fleet, prices), &Accounting::default())
}

fn hourly(session: &Session) -> BTreeMap<String, f64> {
    sums(
        session,
        "SELECT gpu_uuid, coalesce(sum(cost) / sum(gpu_seconds) * 3600, -1) FROM ledger GROUP BY 1",
    )
}

#[test]
fn the_most_specific_row_wins() {
    let full = "type=g5.xlarge capacity=SPOT region=eu-west-1";
    let fleet = Fleet::new(&[
        machine("plain", "price=99", A10G, 0..10),
        machine("spot", "capacity=spot", A10G, 0..10),
        machine("typed", "type=g5.xlarge capacity=ON_DEMAND", A10G, 0..10),
        machine("full", full, A10G, 0..10),
        machine("lab-1", full, A10G, 0..10),
        machine("lab-2", full, A10G, 0..10),
        machine("lab-3", "id=aws:///eu-west-1a/i-3", A10G, 0..10),
        machine("node", "type=g5.12xlarge", (2, A10G.1), 0..10),
        // A command that saw one card of the node, and knew nothing of the machine.
        machine("node", "kind=record", A10G, 2..6),
        machine("far", "cluster=far", A10G, 0..10),
        machine("blank", "type=g5.2xlarge", A10G, 0..10),
        machine("recorded", "price=7.5", (1, "Tesla T4"), 0..10),
        machine("unknown", "", (1, "NVIDIA L4"), 0..10),
        machine("dated", "", (1, "NVIDIA H100"), 0..10),
        machine("wordy", "capacity=spot", (1, "NVIDIA H100 80GB"), 0..10),
        machine("most", "type=p5 capacity=spot region=ap", (1, "NVIDIA H100"), 0..10),
    ]);
    let prices =
        "gpu_model,host,instance_id,instance_type,capacity_type,region,cluster,per,price_per_hour,valid_from
        A10,,,,,,,,50
        a10g,,,,,,,,EUR 1
        A10G,,,,spot,,,,2
        ,,,g5.xlarge,,,,,3
        *,,,G5.xlarge,spot,eu-*,,,4
        ,lab-*,,,,,,,5
        ,lab-2,,,,,,,6
        ,,i-3,,,,,,7
        ,,,g5.12xlarge,,,,node,16
        A10G,,,,,,far,,9
        ,,,g5.2xlarge,,,,,
        NVIDIA H100,,,,,,,,10
        H100,,,,,,,,11,2024-01-01
        H100 80GB,,,,,,,,12
        H100,,,,spot,,,,13
        H100,,,,,ap,,,14
        H100,,,p5,spot,,,,15";
    let session = open(&fleet, prices).unwrap();
    let expected = [
        ("plain-0", 1.0),
        ("spot-0", 2.0),
        ("typed-0", 3.0),
        ("full-0", 4.0),
        ("lab-1-0", 5.0),
        ("lab-2-0", 6.0),
        ("lab-3-0", 7.0),
        ("node-0", 8.0),
        ("node-1", 8.0),
        ("far-0", 9.0),
        ("blank-0", -1.0),
        ("recorded-0", 7.5),
        ("unknown-0", -1.0),
        ("dated-0", 11.0),
        ("wordy-0", 13.0),
        ("most-0", 15.0),
    ];
    assert_close(&hourly(&session), &expected);
    let seconds = sums(&session, "SELECT currency, sum(gpu_seconds) FROM ledger GROUP BY 1");
    assert_close(&seconds, &[("EUR", 140.0), ("NULL", 20.0)]);
    assert_says(&session.warnings().join("\n"), &["line 12 has no price", "no row for NVIDIA L4"]);

    let listing = session.price_listing().unwrap().batches;
    let hours = |batch: &RecordBatch| {
        batch["gpu_hours"].as_primitive::<Float64Type>().values().iter().sum::<f64>()
    };
    assert!((listing.iter().map(hours).sum::<f64>() * 3600.0 - 160.0).abs() < 1e-6);
    assert_eq!(session.price_template().unwrap().batches[0].num_rows(), 2);
}

#[test]
fn a_row_that_notes_what_the_machine_did_not_record_is_used_only_without_a_rival() {
    let fleet = Fleet::new(&[
        machine("noted", "", A10G, 0..10),
        machine("elsewhere", "region=ap capacity=on-demand", A10G, 0..10),
        machine("rivals", "", (1, "T4"), 0..10),
        machine("maybe-spot", "", (1, "L4"), 0..10),
        machine("bought", "cluster=default", (1, "H100"), 0..10),
        machine("general", "", (1, "A100 80GB"), 0..10),
    ]);
    let prices = "gpu_model,instance_type,region,capacity_type,price_per_hour,cluster
        A10G,g5.xlarge,us,on-demand,1
        A10G,,,reserved,0.5
        H100,,,reserved,7,prod
        T4,,us,,2
        T4,g4dn.xlarge,eu,,3
        L4,,,spot,4
        A100,,,,5
        A100 80GB,,us,,6";
    let session = open(&fleet, prices).unwrap();
    let unpriced = ["elsewhere-0", "rivals-0", "maybe-spot-0"].map(|gpu| (gpu, -1.0));
    assert_close(
        &hourly(&session),
        &[&unpriced[..], &[("noted-0", 1.0), ("general-0", 5.0), ("bought-0", 7.0)]].concat(),
    );
    assert_says(
        &session.warnings().join("\n"),
        &["line 2 of the price file is assumed to fit noted"],
    );
}

#[test]
fn a_tie_names_both_lines_unless_the_prices_agree_or_its_time_was_not_read() {
    let fleet = Fleet::new(&[machine("h", "capacity=spot region=eu", A10G, 0..10)]);
    let header = "gpu_model,capacity_type,region,valid_from,valid_to,regon,price_per_hour\n";
    for rows in ["A10G,spot,,,,,1\nA10G,,eu,,,,2", "A10G,,,2024-01-01,,,1\nA10G,,,DAY 00:00:05,,,2"]
    {
        let error = open(&fleet, &format!("{header}{rows}")).err().unwrap().to_string();
        assert_says(
            &error,
            &["prices.csv", "lines 2 and 3", "NVIDIA A10G on h", "\"regon\" is ignored"],
        );
    }
    let rows =
        "A10G,spot,,,,,1\nA10G,,eu,,,,1\nA10G,spot,eu,,2024-10-03,,2\nA10G,spot,eu,,2024-10-03,,3";
    assert_close(&hourly(&open(&fleet, &format!("{header}{rows}")).unwrap()), &[("h-0", 1.0)]);
}

#[test]
fn prices_change_on_the_second_and_days_are_those_of_the_zone() {
    // Midnight in Paris is at 22:00 UTC.
    let around_midnight = |host| machine(host, "", A10G, -7210..-7190);
    let fleet = Fleet::new(&["last-day", "handover", "minute", "gap"].map(around_midnight));
    let prices = "host,valid_from,valid_to,price_per_hour
        last-day,,2024-10-03,3600
        last-day,DAY,9999-12-31,7200
        handover,2024-09-01,DAY,3600
        handover,DAY,,7200
        minute,,,3600
        minute,DAY 00:00:03,2024-10-03T22:00:07Z,36000
        gap,DAY,DAY,3600";
    let request = Request { time_zone: Some("Europe/Paris".into()), ..request(&fleet, prices) };
    let session = fleet.open(&request, &Accounting::default()).unwrap();
    assert_close(
        &costs(&session, "host"),
        &[("last-day", 30.0), ("handover", 30.0), ("minute", 56.0), ("gap", 10.0)],
    );
    assert_eq!(session.unpriced_hours().unwrap(), Some(10.0 / 3600.0));
    let rated = sums(
        &session,
        "SELECT 'all', sum((end_us - start_us) * price_per_hour) / 3600e6 FROM rules.rates",
    );
    assert_close(&rated, &[("all", 126.0)]);
}

#[test]
fn a_nodes_price_is_split_among_all_its_gpus_whatever_run_is_read() {
    let mut node = machine("h", "", (4, A10G.1), 0..10);
    node.run("pod", "w", &[]).give("h-0", "pod", 1, 0..10_000);
    let fleet = Fleet::new(&[node]);
    let request =
        Request { run: Some("pod".into()), ..request(&fleet, "host,price_per_node_hour\nh,3600") };
    let session = fleet.open(&request, &Accounting::default()).unwrap();
    assert_close(&costs(&session, "run"), &[("pod", 2.5)]);
}

/// https://github.com/opencost/opencost/issues/2901
#[test]
fn four_replicas_cost_one_gpu_and_an_unknown_model_is_unpriced_not_free() {
    let mut shared = machine("h", "", A10G, 0..3600);
    for (pod, team) in [("a", "x"), ("b", "x"), ("c", "y"), ("d", "z")] {
        shared.run(pod, pod, &[("team", team)]).give("h-0", pod, 1, 0..3_600_000);
    }
    let fleet = Fleet::new(&[shared, machine("other", "", (1, "NVIDIA B200"), 0..36)]);
    let session = open(&fleet, "gpu_model,price_per_hour\nA10G,1.00").unwrap();
    for key in ["team", "run", "cause", "ts", "gpu_uuid"] {
        let sql = format!(
            "SELECT 'all', sum(cost) FROM (SELECT sum(cost) AS cost FROM ledger GROUP BY {key})"
        );
        assert!((sums(&session, &sql)["all"] - 1.0).abs() < 1e-9, "by {key}");
    }
    let by_team = costs(&session, "coalesce(team, gpu_model)");
    assert_close(&by_team, &[("x", 0.5), ("y", 0.25), ("z", 0.25), ("NVIDIA B200", -1.0)]);
    assert_eq!(session.unpriced_hours().unwrap(), Some(0.01));
}
