//! Evidence goes only when its ledger is confirmed, and nothing then overwrites that ledger.

use std::fs;

use whyidle_pipeline::Part;

use crate::fleet::{Fleet, assert_has};
use crate::rig::{copy, day, shared_host};

const RETAIN: [&str; 2] = ["--retain", "30d"];

#[test]
fn old_evidence_goes_after_a_dry_run_and_its_ledger_stays_whatever_comes_later() {
    let lately = (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * 29))
        .strftime("%FT12:00Z")
        .to_string();
    let fleet =
        Fleet::new(&[shared_host("n1", "2026-03-10T08:00Z", 2), shared_host("n2", &lately, 1)]);
    let (before, all) = (fleet.twin(), fleet.evidence());
    let old = all.iter().filter(|path| path.to_str().unwrap().contains("2026-03-10")).count();
    let screen =
        String::from_utf8(fleet.run("compact", &["--retain", "30d", "--dry-run"]).stdout).unwrap();
    assert_has(
        &screen,
        &["Would store the ledger of 2 host-days", &format!("lab/n1 on 2026-03-10: {old} objects")],
    );
    assert_eq!(crate::rig::files(&fleet.path("data/v1")), all);

    assert_eq!(fleet.compact(&RETAIN)["deleted_objects"], old);
    assert_eq!(fleet.evidence().len(), all.len() - old);
    fleet.assert_answers_as(&before, "report", &[]);
    let (_, warnings) = fleet.json("sql", &["SELECT count(*) FROM timeline"]);
    assert_has(
        &warnings,
        &["leaves out the host-days whose evidence has expired (1, up to 2026-03-10)"],
    );
    let refusal = fleet.run("advise", &["--until", "2026-04-01"]).stderr;
    assert_has(&String::from_utf8(refusal).unwrap(), &["has expired; its ledger is left"]);

    // An upload that is repeated is in the ledger already. One that is new overlaps it by a minute.
    copy(&before.path("data/v1/recordings"), &fleet.path("data/v1/recordings"));
    fleet.receive(&[shared_host("n1", "2026-03-10T08:01Z", 2)]);
    let (done, warnings) =
        fleet.json("compact", &["--retain", "30d", "--force", "--until", "2026-04-01"]);
    assert_eq!((&done["stored"], &done["deleted_objects"]), (&0.into(), &1.into()));
    assert_has(&warnings, &["arrived after that day had expired"]);
    assert_eq!(fleet.gpu_seconds(&[]).0, 360.0 + 120.0);
}

#[test]
fn evidence_is_kept_while_it_is_unread_or_its_ledger_cannot_be_stored() {
    let fleet = Fleet::new(&[
        shared_host("n1", "2026-03-10T08:00Z", 1),
        shared_host("n2", "2026-03-10T08:00Z", 1),
    ]);
    let all = fleet.evidence();
    let samples = all.iter().find(|it| it.to_str().unwrap().contains("gpu_samples/")).unwrap();
    let sound = fs::read(samples).unwrap();
    fs::write(samples, vec![0; sound.len()]).unwrap();
    let in_the_way = fleet.stored(&day("n2", "2026-03-10"), Part::Hours);
    fs::create_dir_all(&in_the_way).unwrap();

    let output = fleet.run("compact", &RETAIN);
    assert!(!output.status.success());
    let warnings = String::from_utf8(output.stderr).unwrap();
    assert_has(
        &warnings,
        &[
            "lab/n1 on 2026-03-10: its evidence is kept",
            "lab/n2 on 2026-03-10: cannot write",
            "1 host-day failed",
        ],
    );
    assert_eq!(fleet.evidence(), all);
    assert_has(&fleet.gpu_seconds(&["--compacted"]).1, &["is cut short, or is not Parquet"]);

    fs::write(samples, sound).unwrap();
    fs::remove_dir(in_the_way).unwrap();
    assert_eq!(fleet.compact(&RETAIN)["deleted_objects"], all.len());
    assert_eq!(fleet.json("report", &[]).0["totals"]["unobserved_seconds"], 0.0);
}

#[test]
fn a_ledger_outlasts_a_lifecycle_rule_that_takes_part_of_its_evidence() {
    let fleet = Fleet::new(&[shared_host("n1", "2026-03-10T08:00Z", 1)]);
    let before = fleet.twin();
    fleet.compact(&[]);
    fs::remove_dir_all(fleet.path("data/v1/gpu_samples")).unwrap();
    let (done, warnings) = fleet.json("compact", &["--force", "--retain", "1d"]);
    assert_eq!((&done["stored"], &done["deleted_objects"]), (&0.into(), &0.into()));
    assert_has(&warnings, &["has gone, so the ledger stays as it is"]);
    fleet.assert_answers_as(&before, "report", &[]);
    assert_eq!(fleet.stores(&["--force", "--host", "n1"]), 1);
    assert_eq!(fleet.json("report", &[]).0["totals"]["unobserved_seconds"], 120.0);
}

/// Ten minutes of one GPU, with its UUID or without.
fn import(fleet: &Fleet, hour: u32, has_uuid: bool) {
    let (column, uuid) = if has_uuid { (", uuid", ", GPU-1") } else { ("", "") };
    let rows = (0..60).map(|step| {
        format!("2026/03/10 {hour:02}:{:02}:{}0.000, 0{uuid}, 40 %\n", step / 6, step % 6)
    });
    let header = format!("timestamp, index{column}, utilization.gpu [%]\n");
    let log = fleet.write("n1.csv", &rows.fold(header, |text, row| text + &row));
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_whyidle"));
    command.args(["import", "--tz", "UTC", "--out"]).arg(fleet.path("data")).arg(log);
    assert!(command.output().unwrap().status.success());
}

#[test]
fn an_import_can_be_undone_is_not_expired_half_done_and_counts_once_under_any_uuid() {
    let fleet = Fleet::new(&[]);
    import(&fleet, 6, true);
    fleet.compact(&[]);
    fleet.evidence().iter().for_each(|file| fs::remove_file(file).unwrap());
    fleet.compact(&["--force", "--host", "n1"]);
    assert_eq!(
        crate::rig::files(&fleet.path("data/v1"))
            .iter()
            .filter(|it| it.ends_with("ledger.parquet"))
            .count(),
        0
    );

    import(&fleet, 8, true);
    let first = fleet.evidence();
    import(&fleet, 9, true);
    let is_last = |path: &std::path::PathBuf| {
        !first.contains(path) && path.to_str().unwrap().contains("/recordings/")
    };
    fs::remove_file(fleet.evidence().into_iter().find(is_last).unwrap()).unwrap();
    assert_has(&fleet.json("compact", &RETAIN).1, &["an import is under way, or was interrupted"]);
    import(&fleet, 9, true);
    import(&fleet, 9, false);
    let hours = fleet.compact(&RETAIN)["host_days"][0]["gpu_hours"].as_f64().unwrap();
    assert!(fleet.evidence().is_empty() && (0.32..0.34).contains(&hours), "{hours}");

    import(&fleet, 8, false);
    assert_eq!(fleet.gpu_seconds(&[]).0, (hours * 3600.0).round());
    let reported = fleet.json("report", &[]).0["totals"]["gpu_seconds"].as_f64().unwrap();
    assert_eq!(reported.round(), (hours * 3600.0).round());
}

#[test]
fn an_object_that_follows_its_upload_after_the_day_has_expired_is_kept() {
    let fleet = Fleet::new(&[shared_host("n1", "2026-03-10T08:00Z", 1)]);
    let (samples, aside) = (fleet.path("data/v1/gpu_samples"), fleet.path("aside"));
    fs::rename(&samples, &aside).unwrap();
    fleet.compact(&RETAIN);
    fs::rename(&aside, &samples).unwrap();
    assert_has(
        &fleet.json("compact", &RETAIN).1,
        &["arrived after that day had expired (objects: 1)"],
    );
    assert_eq!(fleet.evidence().len(), 1);

    fs::remove_dir_all(&samples).unwrap();
    fs::remove_file(fleet.stored(&day("n1", "2026-03-10"), Part::Facts)).unwrap();
    assert_has(&fleet.json("compact", &[]).1, &["its ledger lacks an object"]);
    assert_has(
        &String::from_utf8(fleet.run("report", &[]).stderr).unwrap(),
        &["lacks an object", "backup"],
    );
}
