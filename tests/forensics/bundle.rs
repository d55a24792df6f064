//! `whyidle pull` and `whyidle info`.

#![cfg(target_os = "linux")]

pub mod laptop;
mod redaction;

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use whyidle_pipeline::tables::Gap;
use whyidle_testkit::{Minio, skip};

use self::laptop::*;
use crate::explain::stage::{Host, IDLE, SPIN, WORK};
use crate::fleet::{Fleet, MINUTE, Node, assert_has};

/// All under a folder.
fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// For a minute from 03:12:10 UTC, a rank on `b` waits for /data, and one on `a` spins for it.
/// Neither the day before nor the evening has anything to do with that.
pub fn incident() -> Fleet {
    let host = |name, epoch| Host::new(name, epoch, 0..180, "ebpf");
    let (mut a, mut b) = (host("a", "2026-03-03T03:11Z"), host("b", "2026-03-03T03:11Z"));
    a.gpu(0, 0..180, 0, &[(WORK, 72), (SPIN, 130), (WORK, 180)]).run("slurm-7", &[0], &[]);
    a.synchronizes(0, 72..130);
    b.gpu(0, 0..180, 0, &[(WORK, 70), (IDLE, 130), (WORK, 180)]).run("slurm-7", &[0], &[]);
    b.thread(0, 70..130, "file", Some("/data"));
    let (mut before, mut evening) =
        (host("b", "2026-03-02T03:11Z"), host("c", "2026-03-03T20:00Z"));
    before.gpu(0, 0..0, 0, &[(IDLE, 180)]);
    evening.gpu(0, 0..0, 0, &[(IDLE, 180)]);
    Fleet::new(&[a.node, b.node, before.node, evening.node])
}

#[test]
fn an_incident_is_pulled_from_minio_and_explained_with_no_network() {
    let Some(minio) = Minio::shared() else { return };
    let fleet = incident();
    let isolated = || {
        let mut unshare = command(&fleet, "unshare");
        unshare.args(["--map-root-user", "--net", WHYIDLE]);
        unshare
    };
    if !isolated().arg("--version").output().is_ok_and(|output| output.status.success()) {
        return skip("needs `unshare --map-root-user --net`");
    }
    let place = format!("{}/incident", Minio::BUCKET);
    minio.mc(&["mirror", fleet.path("data").to_str().unwrap(), &format!("minio/{place}")]);
    fleet.write("prices.csv", "gpu_model,price_per_hour\nA100,7200\n");

    let (endpoint, url) = (format!("http://127.0.0.1:{}", minio.port()), format!("s3://{place}"));
    let mut pull = command(&fleet, WHYIDLE);
    pull.envs([("AWS_ACCESS_KEY_ID", Minio::KEY), ("AWS_SECRET_ACCESS_KEY", Minio::SECRET)]);
    pull.envs([("AWS_ENDPOINT_URL", &endpoint), ("AWS_METADATA_ENDPOINT", &endpoint)]);
    pull.args(["pull", "--data", &url, "--prices", "prices.csv", "--out", "pulled"]);
    pull.args(["--at", "2026-03-03 04:12", "--tz", "Europe/Paris", "--around", "30m"]);
    let said = stdout(pull.output().unwrap());
    assert_has(&said, &["2 hosts", "from 2026-03-03 03:42:00 CET to 2026-03-03 04:42:00 CET"]);
    // The filter that the other commands pass does stop one that needs the network.
    fs::rename(fleet.path("pulled"), fleet.path("copy")).unwrap();
    assert_eq!(offline(&mut pull).status.signal(), Some(libc::SIGSYS));
    fs::remove_file(fleet.path("prices.csv")).unwrap();
    for folder in ["data", ".cache"] {
        fs::remove_dir_all(fleet.path(folder)).unwrap();
    }

    let flags = ["explain", "--data", "copy", "--format", "json"];
    let episode = &json(offline(isolated().args(flags)))["episode"];
    let found =
        ["start_utc", "end_utc", "first_gpu_uuid", "cause", "resource"].map(|it| &episode[it]);
    assert_eq!(
        found,
        ["2026-03-03T03:12:10Z", "2026-03-03T03:13:10Z", "GPU-b-0", "storage", "/data"]
    );
    // 60 idle seconds and 58 spinning, at the price that travelled along and not the recorded one.
    assert!((episode["cost"].as_f64().unwrap() - 2.0 * 118.0).abs() < 1.0, "{episode}");

    let manifest: Value =
        serde_json::from_slice(&fs::read(fleet.path("copy/manifest.json")).unwrap()).unwrap();
    let listed = manifest["files"].as_array().unwrap();
    assert_eq!(listed.len() + 1, files(&fleet.path("copy")).len());
    for entry in listed {
        let path = entry["path"].as_str().unwrap();
        let digest = Sha256::digest(fs::read(fleet.path("copy").join(path)).unwrap());
        assert_eq!(
            entry["sha256"],
            digest.iter().map(|it| format!("{it:02x}")).collect::<String>()
        );
        assert!(!path.contains("2026-03-02") && !path.contains("host=c"), "{path}");
    }
}

/// Two GPUs from 23:50 UTC for 20 minutes, of which two are lost; one of them again an hour later.
fn night() -> Fleet {
    let mut first = Node::daemon("a", "2026-03-02T23:50Z", 20);
    let mut later = Node::daemon("a", "2026-03-03T01:10Z", 10);
    let (ts, end_ts) = (first.at(9 * MINUTE), first.at(11 * MINUTE));
    first.gpu(0, "A100").gpu(1, "A100").tenant(0, "train", &[]);
    first.add(Gap { ts, end_ts, reason: "the spool is full".into() });
    later.gpu(0, "A100");
    Fleet::new(&[first, later])
}

#[test]
fn info_says_what_is_covered_and_what_is_not() {
    let fleet = night();
    assert_has(
        &stdout(run(&fleet, "info --data data --tz Europe/Paris")),
        &[
            "2 GPUs on 1 host in 1 cluster, from 2026-03-03 00:50:00 CET to 2026-03-03 02:20:00 CET: 0.83 GPU-hours, with 2 gaps.",
            "a 2026-03-03 01:10:00 2026-03-03 02:10:00 60.0 min between recordings",
            "a 2026-03-03 00:59:00 2026-03-03 01:01:00 2.0 min the spool is full",
            "Runs 1, of train",
            "Prices none",
        ],
    );
    let late = json(run(&fleet, "info --data data --since 2026-03-03T01:14Z --format json"));
    let found = json!([late["gpus"], late["gpu_hours"], late["gaps"], late["workloads"]]);
    assert_eq!(found, json!([1, 0.1, [], []]));
}

#[test]
fn a_pulled_folder_keeps_to_its_time_and_its_damage_is_named() {
    let fleet = night();
    stdout(run(&fleet, "pull --data data --at 2026-03-03T00:00Z --around 5m --out pulled"));
    fleet.write("pulled/notes.txt", "no damage");
    let sound = json(run(&fleet, "info --data pulled --format json"));
    let found = json!([sound["start"], sound["end"], sound["pulled"]["is_intact"]]);
    assert_eq!(found, json!(["2026-03-02T23:55:00+00:00", "2026-03-03T00:05:00+00:00", true]));
    let outside = refusal(&fleet, "report --data pulled --since 2026-03-03T00:07Z");
    assert_has(&outside, &["was pulled for the time from 2026-03-02 23:55:00 UTC"]);

    let of = |table: &str| files(&fleet.path("pulled/v1").join(table)).remove(0);
    fs::remove_file(of("gaps")).unwrap();
    fs::write(of("runs"), "PAR1").unwrap();
    fs::copy(of("gpus"), of("gpus").with_file_name("more.parquet")).unwrap();
    let manifest = fs::read_to_string(fleet.path("pulled/manifest.json")).unwrap();
    fleet.write("pulled/manifest.json", &manifest.replace("T00:05", "T00:06"));
    let damage = "1 file missing, 2 files changed, 1 file added to the evidence";
    let output = run(&fleet, "info --data pulled");
    assert_eq!(output.status.code(), Some(1));
    assert_has(
        &String::from_utf8_lossy(&output.stdout),
        &[
            damage,
            "missing v1/gaps/",
            "changed v1/runs/",
            "changed manifest.json",
            "added v1/gpus/",
        ],
    );
    assert_has(&refusal(&fleet, "report --data pulled --host none"), &["may be wrong", damage]);

    fleet.write("pulled/manifest.json", &manifest[..100]);
    assert_has(&refusal(&fleet, "report --data pulled"), &["manifest.json is damaged"]);
}

#[test]
fn a_pull_that_fails_says_why_and_leaves_nothing() {
    let fleet = night();
    fleet.write("taken.pseudonyms.csv", "a key");
    let before = fs::read_dir(fleet.path("")).unwrap().count();
    for (flags, why) in [
        ("--out data", "is not an empty folder"),
        ("--out s3://bucket/x", "is a bucket"),
        ("--out taken --redact", "may be the only key"),
        ("--out new --redact --pseudonyms new/key.csv", "would travel with the folder"),
        ("--out new --at 03:12 --around 30", "with its unit"),
        ("--out new --at 03:12 --around -5m", "more than nothing"),
        ("--out new --at teatime", "is not a time"),
        ("--out new/deep --redact --at 2026-04-01T00:00Z", "`whyidle info --data data` shows"),
    ] {
        assert_has(&refusal(&fleet, &format!("pull --data data {flags}")), &[why]);
    }
    assert_eq!(fs::read_dir(fleet.path("")).unwrap().count(), before);
}
