//! Logs that other people recorded on real GPUs.

use std::collections::HashMap;
use std::fs;

use whyidle_testkit::shared_data;

use super::Desk;
use crate::fleet::assert_has;

/// The logs without a header, as the folder's SOURCES.md describes them.
const COLUMNS: [(&str, &str); 2] = [
    (
        "1gpu-noheader-units.csv",
        "timestamp,utilization.gpu,utilization.memory,memory.used,memory.free,temperature.gpu,power.draw",
    ),
    ("4gpu-noheader-nounits-noindex.csv", "timestamp,utilization.gpu,memory.used"),
];

#[test]
fn each_csv_log_has_the_busy_share_that_is_expected() {
    let Some(folder) = shared_data("nvidia-smi-csv") else { return };
    let mut expected = csv::Reader::from_path(folder.join("expected.csv")).unwrap();
    let mut logs: Vec<HashMap<String, String>> = expected.deserialize().flatten().collect();
    logs.retain(|log| log["gpu"] == "all");
    assert!(!logs.is_empty());

    let desk = Desk::new();
    for log in &logs {
        let columns = COLUMNS.iter().find(|(file, _)| *file == log["file"]);
        let path = folder.join(&log["file"]);
        let mut args = vec![path.to_str().unwrap()];
        args.extend(columns.iter().flat_map(|(_, columns)| ["--columns", columns]));
        desk.import(&args);
    }
    let ledger = desk.ledger();
    for log in &logs {
        let totals = &ledger[log["file"].trim_end_matches(".csv")];
        let (number, [busy, idle, _]) =
            (|name: &str| log[name].parse::<f64>().ok(), totals.seconds);
        assert_eq!(totals.gpus.to_string(), log["gpus"], "{log:?}");
        // A lone sample counts as one second.
        let seconds = number("gpu_seconds").or(number("valid_rows")).unwrap();
        assert!((busy + idle - seconds).abs() < 0.05, "{totals:?} for {log:?}");
        match number("tw_mean_util_hold_forward").or(number("mean_util")) {
            Some(percent) => assert!((100.0 * busy / seconds - percent).abs() < 0.01, "{totals:?}"),
            None => totals.assert(&log["file"], 1, [0.0, 0.0, 1.0]),
        }
    }
}

#[test]
fn each_dmon_log_has_a_second_for_each_row() {
    let Some(folder) = shared_data("dmon") else { return };
    let desk = Desk::new();
    let said = desk.import(&["--start", "2025-06-13 12:00", folder.to_str().unwrap()]);
    assert_has(&said, &["with no times, the samples are 1 s apart"]);
    assert!(!said.contains("skipped"), "{said}");

    let ledger = desk.ledger();
    for (host, column, full) in [
        ("smi-dmon-k520-2017", 3, 100.0),
        ("smi-dmon-v100-2017", 3, 100.0),
        ("smi-dmon-windows-rtx2080", 4, 100.0),
        ("dcgmi-dmon-prof", 2, 1.0),
    ] {
        let text = fs::read_to_string(folder.join(format!("{host}.txt"))).unwrap();
        let rows = text.lines().filter(|line| !line.starts_with('#'));
        let cells = rows.filter_map(|row| row.split_whitespace().nth(column));
        // Evidence is in whole percents.
        let shares: Vec<_> = cells
            .map(|cell| (cell.parse::<f64>().unwrap() / full * 100.0).round() / 100.0)
            .collect();
        let busy: f64 = shares.iter().sum();
        ledger[host].assert(host, 1, [busy, shares.len() as f64 - busy, 0.0]);
    }
    ledger["smi-dmon-h100-mig-dashes"].assert("MIG", 1, [0.0, 0.0, 5.0]);
}
