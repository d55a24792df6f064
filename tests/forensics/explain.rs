//! `whyidle explain`, and the stalls that it follows.

pub mod stage;
mod stalls;

use serde_json::{Value, json};
use whyidle_pipeline::tables::{Event, Mark};

use self::stage::*;
use crate::fleet::{Fleet, assert_has};

const AT: &str = "2026-03-03 04:12";
const SLOW: Load = Load(30, Some(10), Some(150));

/// A job that reads /data slowly from 03:12:10 UTC. Another host's rank follows, and a third reads busy.
fn incident() -> Fleet {
    let host = |name| Host::new(name, "2026-03-03T03:11Z", 0..180, "ebpf");
    let (mut a, mut b, mut c) = (host("a"), host("b"), host("c"));
    a.gpu(0, 0..180, 0, &[(WORK, 73), (IDLE, 130), (WORK, 180)]).thread(
        0,
        73..130,
        "outbound_socket",
        Some("10.0.0.2:29500"),
    );
    a.gpu(1, 0..180, 0, &[(WORK, 72), (SPIN, 130), (WORK, 180)]).synchronizes(1, 72..130).run(
        "slurm-7",
        &[0, 1],
        &[],
    );
    b.gpu(0, 0..180, 0, &[(WORK, 70), (IDLE, 130), (WORK, 180)]).run("slurm-7", &[0], &[]).thread(
        0,
        70..130,
        "file",
        Some("/data"),
    );
    let (ts, end_ts) = (b.node.at(69_000), b.node.at(130_000));
    b.node.add(Mark {
        ts,
        end_ts,
        name: "epoch\x1b[2J".into(),
        run: "slurm-7".into(),
        ..Mark::default()
    });
    b.node.add(Event {
        ts,
        kind: "oom_kill".into(),
        detail: "killed cache".into(),
        count: 1,
        ..Event::default()
    });
    // Bystanders: a free GPU, a notebook that never works, and a job that slows down later.
    c.gpu(0, 0..0, 0, &[(IDLE, 180)])
        .gpu(1, 0..180, 0, &[(IDLE, 180)])
        .run("notebook", &[1], &[])
        .thread(1, 0..180, "terminal", None);
    c.gpu(2, 0..180, 0, &[(WORK, 150), (SLOW, 180)]).run("etl", &[2], &[]).thread(
        2,
        150..180,
        "outbound_socket",
        Some("10.0.0.9:443"),
    );
    fleet([a, b, c])
}

fn pick(object: &Value, keys: &[&str]) -> Value {
    keys.iter()
        .map(|key| object[key].as_f64().map_or(object[key].clone(), |it| json!(it.round() as i64)))
        .collect()
}

#[test]
fn an_incident_is_followed_to_its_mount_and_the_queries_can_be_pasted() {
    let fleet = incident();
    let flags = ["--at", AT, "--tz", "Europe/Paris", "--treat", "29500=rank"];
    let script = screen(&fleet, "explain", &[&flags[..], &["--show-sql"]].concat());
    let said =
        script.lines().filter_map(|line| line.strip_prefix("--")).collect::<Vec<_>>().join("\n");
    assert_has(
        &said,
        &[
            "3 GPUs in slurm-7 were in a suspected stall for 60.0 s: storage (/data) on the late rank, GPU 0 of b.",
            "From 2026-03-03 04:12:10 CET (03:12:10 UTC) to 04:13:10.",
            "<- GPU 0 of b: feeder python <- read on /data",
            "04:12:10 first b 0 GPU-b-0 95% 0% storage (/data) 04:12:12 +2.0 s a 1 GPU-a-1 95% >99% suspected_stall",
            "04:12:13 +3.0 s a 0 GPU-a-0 95% 5% peer_wait (10.0.0.2:29500)",
            "70.0 s BEFORE",
            "power per GPU 340 W",
            r"04:12:09 b mark epoch\u{1b}[2J",
            "oom_kill killed cache",
            "c 1 GPU etl network (10.0.0.9:443)",
            "Left out: 2 GPUs",
            "Why /data was slow",
            "Each host has its own clock",
            "cost 175.",
        ],
    );
    // The last statement is the one whose rows are shown.
    let pasted = json(&fleet, "sql", &["--treat", "29500=rank", &script]);
    let kinds =
        Vec::from_iter(pasted.as_array().unwrap().iter().map(|row| row["kind"].as_str().unwrap()));
    assert_eq!(kinds, ["run_started", "mark", "oom_kill", "suspected_stall"]);
}

#[test]
fn a_slowdown_is_an_episode_and_a_good_time_or_an_unrecorded_one_is_none() {
    let fleet = incident();
    let slow = json(&fleet, "explain", &["--at", "03:13:50"]);
    assert_eq!(pick(&slow, &["status", "at_utc"]), json!(["episode", "2026-03-03T03:13:50Z"]));
    assert_eq!(
        pick(&slow["episode"], &["start_utc", "first_gpu_uuid", "resource", "cost", "is_over"]),
        json!(["2026-03-03T03:13:30Z", "GPU-c-2", "10.0.0.9:443", 21, false])
    );
    assert_has(&slow["not_known"].to_string(), &["It had not ended"]);

    let calm = screen(&fleet, "explain", &["--at", "2026-03-03 03:11:30", "--host", "b"]);
    assert_has(
        &calm,
        &["All was well at 2026-03-03 03:11:30 UTC", "95% busy", "The nearest episode: GPU 0 of b"],
    );

    let output = fleet.run("explain", &["--at", "2026-03-05 03:12"]);
    assert!(!output.status.success() && output.stdout.is_empty());
    assert_has(
        &String::from_utf8_lossy(&output.stderr),
        &["covers 2026-03-03 03:11:00 UTC to 2026-03-03 03:14:00 UTC"],
    );
}

#[test]
fn an_episode_is_found_however_long_before_it_began_and_no_further_day_is_read() {
    let mut log = Host::new("log", "2026-03-02T22:00Z", 0..11_400, "import");
    log.period = 60;
    log.gpu(0, 0..11_400, 0, &[(WORK, 1800), (SLOW, 11_100), (WORK, 11_400)]);
    let mut old = Host::new("log", "2026-02-27T00:00Z", 0..1, "import");
    old.gpu(0, 0..1, 0, &[(WORK, 1)]);
    let fleet = fleet([log, old]);
    std::fs::write(
        fleet.path("data/v1/gpus/date=2026-02-27/cluster=lab/host=log/x.parquet"),
        "damaged",
    )
    .unwrap();

    let found = json(&fleet, "explain", &["--at", "2026-03-03 01:00"]);
    assert_eq!(
        pick(&found["episode"], &["start_utc", "end_utc", "compared_from", "gpu_seconds"]),
        json!(["2026-03-02T22:30:00Z", "2026-03-03T01:05:00Z", "2026-03-02T22:20:00+00:00", 6510])
    );
    assert_has(&found["not_known"].to_string(), &["no kernel evidence"]);
    assert_eq!(found["warnings"], json!([]));
}

#[test]
fn without_a_time_days_are_searched_by_the_minute_and_the_longest_stop_is_placed_to_the_second() {
    let mut log = Host::new("log", "2026-03-01T00:00Z", 0..108_000, "import");
    log.period = 20;
    log.gpu(
        0,
        0..108_000,
        0,
        &[(WORK, 9000), (IDLE, 9300), (WORK, 90_040), (IDLE, 93_620), (WORK, 108_000)],
    );
    log.gpu(1, 0..108_000, 0, &[(WORK, 90_020), (IDLE, 93_620), (WORK, 108_000)]);
    let found = json(&fleet([log]), "explain", &[]);
    assert_eq!(
        pick(&found["episode"], &["start_utc", "end_utc", "first_gpu_uuid"]),
        json!(["2026-03-02T01:00:20Z", "2026-03-02T02:00:20Z", "GPU-log-1"])
    );
    assert_eq!(pick(&found["episode"]["gpus"][1], &["offset_seconds"]), json!([20]));
    assert_has(&found["not_known"].to_string(), &["searched by the minute"]);
}

#[test]
fn a_hang_ends_when_its_job_is_killed_and_trouble_that_is_no_fall_is_not_called_well() {
    let log = |name, end| {
        let mut log = Host::new(name, "2026-03-03T03:00Z", 0..end, "import");
        log.period = 10;
        log
    };
    let (mut killed, mut spinning, mut dead) =
        (log("killed", 3600), log("spinning", 3600), log("dead", 2990));
    killed.gpu(0, 0..1000, 0, &[(WORK, 720), (SPIN, 1000), (IDLE, 3600)]);
    killed.gpu(1, 0..720, 0, &[(WORK, 720), (IDLE, 3600)]);
    spinning.gpu(0, 0..3600, 0, &[(WORK, 2900), (SPIN, 3200), (WORK, 3600)]);
    dead.gpu(0, 0..2990, 0, &[(WORK, 2990)]);
    let fleet = fleet([killed, spinning, dead]);

    let hang = json(&fleet, "explain", &["--at", "2026-03-03"]);
    assert_eq!(
        pick(
            &hang["episode"],
            &["start_utc", "seconds", "is_over", "first_gpu_uuid", "late_gpu_uuid", "cost"]
        ),
        json!(["2026-03-03T03:12:00Z", 280, true, "GPU-killed-1", "GPU-killed-1", 560])
    );
    let later =
        json(&fleet, "explain", &["--at", "2026-03-03 03:50", "--since", "2026-03-03 03:30"]);
    assert_eq!(later["status"], "doubtful");
    assert_has(
        &later["alarms"].to_string(),
        &[
            "1 GPU of spinning read fully busy from 2026-03-03 03:48:20",
            "dead breaks off at 2026-03-03 03:49:50",
        ],
    );
}
