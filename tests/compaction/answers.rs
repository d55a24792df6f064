//! Readers give the same answer before and after, from the coarsest table that has it.

use std::fs;

use whyidle_pipeline::Part;
use whyidle_pipeline::tables::{Gpu, GpuSample, Process, Recording};

use crate::fleet::{Fleet, MINUTE, Node, assert_has};
use crate::rig::{ALL_ROWS, day, shared_host};

const PRICES: &str = "gpu_model,price_per_hour,valid_from,valid_to\n";

/// One host across midnight and the next hour's start, and another for a few minutes.
fn before_and_after() -> (Fleet, Fleet) {
    let before = Fleet::new(&[
        shared_host("n1", "2026-03-09T23:57Z", 66),
        shared_host("n 2/é", "2026-03-10T00:20Z", 3),
    ]);
    let after = before.twin();
    assert_eq!(after.stores(&[]), 3);
    for fleet in [&before, &after] {
        let prices = |at| format!("{PRICES}A10G,1.01,,{at}\nA10G,7.77,{at},\n");
        fleet.write("minute.csv", &prices("2026-03-10 00:21"));
        fleet.write("second.csv", &prices("2026-03-10 00:21:17"));
        fleet.write("teams.csv", "workload,team,valid_from\ntrain,robots,2026-03-10 00:44\n");
        fleet.write(
            "bill.csv",
            "ResourceId,ChargePeriodStart,ChargePeriodEnd,BilledCost\ni-n1,2026-03-09T00:00:00Z,2026-03-11T00:00:00Z,100.01\n",
        );
    }
    (before, after)
}

#[test]
fn any_period_price_team_and_basis_gives_what_the_evidence_does() {
    let (before, after) = before_and_after();
    let cases: &[(&str, &[&str])] = &[
        ("sql", &[ALL_ROWS]),
        ("sql", &["--basis", "used", "--prices", "second.csv", "--teams", "teams.csv", ALL_ROWS]),
        ("report", &["--prices", "minute.csv", "--since", "2026-03-10 00:07", "--tz", "UTC"]),
        ("report", &["--since", "2026-03-09 23:58:12.5", "--until", "2026-03-10 01:00"]),
        ("chargeback", &["--teams", "teams.csv", "--basis", "used", "--by", "team,host"]),
        ("chargeback", &["--bill", "bill.csv", "--since", "2026-03-10", "--host", "n1"]),
        ("prices", &["--prices", "minute.csv"]),
    ];
    for (subcommand, flags) in cases {
        after.assert_answers_as(&before, subcommand, flags);
    }

    assert_has(
        &String::from_utf8(after.run("report", &["--html", "-"]).stdout).unwrap(),
        &["\"step\":1,"],
    );

    // Those came from the stored ledgers, as this shows.
    after.evidence().iter().for_each(|file| fs::remove_file(file).unwrap());
    for (subcommand, flags) in [cases[2], cases[5]] {
        after.assert_answers_as(&before, subcommand, flags);
    }
    let markdown = |fleet: &Fleet| {
        String::from_utf8(fleet.run("report", &["--format", "markdown"]).stdout).unwrap()
    };
    assert_has(&markdown(&after), &["vision", "speech"]);
    let (stored, worked_out) = (markdown(&after), markdown(&before));
    let (stored, next) = stored.split_once("Next:").unwrap();
    assert!(
        stored.lines().eq(worked_out.split_once("Next:").unwrap().0.lines()),
        "{stored}{worked_out}"
    );
    assert_has(next, &["FROM ledger"]);
    let page = String::from_utf8(after.run("report", &["--html", "-"]).stdout).unwrap();
    assert_has(&page, &["\"step\":60", "vision"]);
    let (seconds, warnings) = after.gpu_seconds(&["--until", "2026-03-09 23:58:30"]);
    assert_eq!(seconds, 120.0);
    assert_has(&warnings, &["--until is taken as 2026-03-09T23:58:00Z"]);
    assert_has(&after.gpu_seconds(&["--prices", "second.csv"]).1, &["changes within a minute"]);
}

/// With no teams file and no recorded price, it leaves the runs' facts unread.
#[test]
fn a_report_names_runs_and_their_cost_from_the_rows_alone() {
    let mut node = Node::daemon("n1", "2026-03-10T08:00Z", 2);
    node.gpu(0, "A10G").sample(0, 0..2 * MINUTE, Some(0));
    node.tenant(0, "notebook", &[("team", "speech"), ("workload", "labelled")]);
    (0..2 * MINUTE).step_by(1000).for_each(|ms| _ = node.poll(0, ms, &[]));
    let before = Fleet::new(&[node]);
    let after = before.twin();
    after.stores(&[]);
    after.evidence().iter().for_each(|file| fs::remove_file(file).unwrap());
    for fleet in [&before, &after] {
        fleet.write("prices.csv", "gpu_model,price_per_hour\nA10G,30\n");
    }
    let report = after.assert_answers_as(&before, "report", &["--prices", "prices.csv"]);
    let finding = &report["findings"][0];
    assert_eq!([&finding["run"], &finding["workload"]], ["notebook", "labelled"]);
    assert!((finding["cost"].as_f64().unwrap() - 1.0).abs() < 1e-9, "{finding}");
}

/// The stored facts name only runs.
#[test]
fn a_holder_that_is_no_run_is_found_by_the_teams_file() {
    let mut node = Node::daemon("n1", "2026-03-10T08:00Z", 1);
    let (ts, name) = (node.at(0), Some("stray".into()));
    node.gpu(0, "A10G").sample(0, 0..MINUTE, Some(0));
    node.add(Process { ts, process: 1, name, ..Process::default() });
    for ms in (0..MINUTE).step_by(1000) {
        node.poll(0, ms, &[(1, 1 << 30, None)]);
    }
    let before = Fleet::new(&[node]);
    let after = before.twin();
    after.stores(&[]);
    after.evidence().iter().for_each(|file| fs::remove_file(file).unwrap());
    for fleet in [&before, &after] {
        fleet.write("warm.csv", "workload,team,warm_pool\nstray,,true\n");
        fleet.write("tied.csv", "workload,team,warm_pool\nst*,,true\n*ay,,false\n");
        for subcommand in ["report", "chargeback"] {
            let output = fleet.run(subcommand, &["--teams", "tied.csv"]);
            assert!(!output.status.success());
            assert_has(&String::from_utf8(output.stderr).unwrap(), &["lines 2 and 3 disagree"]);
        }
    }
    let statement = after.assert_answers_as(&before, "chargeback", &["--teams", "warm.csv"]);
    assert!(statement["total"]["warm_pool"]["gpu_hours"].as_f64() > Some(0.0), "{statement}");
}

/// What is damaged is named if it is read.
#[test]
fn whole_hours_are_read_from_the_roll_up_and_damage_falls_back_on_evidence() {
    let before = Fleet::new(&[shared_host("n1", "2026-03-10T00:58Z", 4)]);
    let after = before.twin();
    after.compact(&[]);
    let minutes = after.stored(&day("n1", "2026-03-10"), Part::Minutes);
    let mut bytes = fs::read(&minutes).unwrap();
    bytes[100] ^= 1;
    fs::write(&minutes, bytes).unwrap();
    assert_eq!(after.gpu_seconds(&["--since", "2026-03-10 01:00"]), (240.0, String::new()));
    let (seconds, warnings) = after.gpu_seconds(&["--since", "2026-03-10 01:01"]);
    assert_eq!(seconds, 120.0);
    assert_has(
        &warnings,
        &["the stored ledger of lab/n1 on 2026-03-10 is damaged, so its evidence is read"],
    );
    assert_eq!(after.stores(&[]), 1);
    after.assert_answers_as(&before, "sql", &[ALL_ROWS]);
}

/// It has lost its spool, so it did not write the time that it missed.
#[test]
fn a_daemons_downtime_is_unobserved_across_midnight_and_across_whole_days() {
    let epochs = ["2026-03-09T23:50Z", "2026-03-10T00:05Z", "2026-03-12T00:05Z"];
    let nodes = epochs.map(|epoch| {
        let recording =
            Recording { kind: "agent".into(), boot_id: Some("one".into()), ..Recording::default() };
        let mut node = Node::new(epoch, "n1", epoch, 0..MINUTE, recording);
        node.steady_gpu(0, "A10G", Some(0));
        node
    });
    let fleet = Fleet::new(&nodes);
    assert_eq!(fleet.stores(&["--retain", "1d"]), 3);
    let sql = "SELECT state, sum(gpu_seconds) AS seconds, count(DISTINCT ts) AS minutes FROM ledger GROUP BY ALL ORDER BY ALL";
    let down = 48 * 60 + 13;
    assert_eq!(
        fleet.json("sql", &[sql]).0,
        serde_json::json!([
            {"state": "idle", "seconds": 180.0, "minutes": 3},
            {"state": "unobserved", "seconds": f64::from(down * 60), "minutes": down},
        ])
    );
}

#[test]
fn a_gpu_that_is_recorded_under_two_host_names_counts_once() {
    let mut alias =
        Node::new("alias", "container", "2026-03-10T00:01:30Z", 0..MINUTE, Recording::default());
    let (ts, end_ts, gpu_uuid) = (alias.at(0), alias.at(MINUTE), "GPU-n1-0".to_owned());
    alias.add(Gpu { ts, gpu_uuid: gpu_uuid.clone(), ..Gpu::default() });
    alias.add(GpuSample {
        ts,
        end_ts,
        gpu_uuid,
        busy_percent: Some(100),
        method: "ring".into(),
        ..GpuSample::default()
    });
    let before = Fleet::new(&[shared_host("n1", "2026-03-10T00:00Z", 2), alias]);
    let after = before.twin();
    assert_eq!(after.stores(&[]), 2);
    after.assert_answers_as(&before, "sql", &[ALL_ROWS]);
    after.compact(&["--retain", "1d"]);
    let sql = "SELECT round(sum(gpu_seconds), 6) AS it FROM ledger WHERE gpu_uuid = 'GPU-n1-0' GROUP BY ts ORDER BY ts";
    assert_eq!(
        after.json("sql", &[sql]).0,
        serde_json::json!([{"it": 60.0}, {"it": 60.0}, {"it": 30.0}])
    );
}
