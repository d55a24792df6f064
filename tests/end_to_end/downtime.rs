//! The daemon through restarts, midnight and clock steps. Only its own clock is moved.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::{Value, json};
use whyidle_testkit::python_with;

use crate::agent::{Agent, pause};
use crate::bench::{Bench, number, succeed, workload};

const IDLE: &str = r#"whyidle_gpu_seconds_total state="idle""#;
const DAY: i64 = 86_400;

pub fn now() -> f64 {
    jiff::Timestamp::now().as_microsecond() as f64 / 1e6
}

pub fn shift_clock(bench: &Bench, seconds: i64) {
    symlink(seconds.to_string(), bench.path("next-shift")).unwrap();
    fs::rename(bench.path("next-shift"), bench.path("shift")).unwrap();
}

pub fn shifted_agent(bench: &Bench) -> Agent {
    bench.start_agent(&mut shifted_command(bench, ""))
}

pub fn shifted_command(bench: &Bench, config: &str) -> Command {
    let library = bench.path("shifted_clock.so");
    if !library.exists() {
        succeed(
            Command::new("cc")
                .args(["-shared", "-fPIC", "-o"])
                .arg(&library)
                .arg(workload("shifted_clock.c")),
        );
    }
    let mut command = bench.agent_command(&[], config);
    command.env("LD_PRELOAD", library).env("CLOCK_SHIFT", bench.path("shift"));
    command
}

/// Shifts the clock so that midnight is this near, and returns that midnight and its true time.
pub fn approach_midnight(bench: &Bench, seconds: i64) -> (jiff::Timestamp, f64) {
    let due = now() as i64 + seconds;
    let midnight = (due / DAY + 1) * DAY;
    shift_clock(bench, midnight - due);
    (jiff::Timestamp::from_second(midnight).unwrap(), due as f64)
}

fn totals(bench: &Bench, flags: &[&str]) -> Value {
    let sql = "SELECT sum(gpu_seconds) AS total, count(DISTINCT run) AS runs,
                      sum(gpu_seconds) FILTER (run IS NOT NULL) AS owned,
                      coalesce(sum(gpu_seconds) FILTER (resource = 'the agent was down'), 0) AS down,
                      arg_max(cause, gpu_seconds) FILTER (state = 'idle' AND cause <> 'unknown') AS cause
               FROM ledger";
    let output = succeed(bench.read("sql").args(flags).args(["--format", "json", sql]));
    serde_json::from_slice::<Value>(&output.stdout).unwrap()[0].take()
}

fn span_of_recordings(bench: &Bench) -> f64 {
    number(
        &bench.row("SELECT epoch(max(end_ts)) - epoch(min(ts)) AS span FROM evidence.recordings")["span"],
    )
}

#[track_caller]
fn assert_near(value: &Value, expected: f64, tolerance: f64) {
    assert!((number(value) - expected).abs() < tolerance, "{value} is not {expected}");
}

#[test]
fn downtime_is_unobserved_and_keeps_its_owner() {
    let Some(python) = python_with(&[]) else { return };
    let bench = Bench::shared();
    let _job = bench.job(&[], &python, &["fleet.py", "idle"], 100).ready();
    let first = bench.agent("");
    first.wait_for(IDLE, |seconds| seconds > 8.0);
    drop(first);
    pause(3.0);
    let second = bench.agent("");
    // A rolling upgrade: for a while, two agents record the same GPU.
    let third = bench.agent("");
    second.stop();
    pause(1.0);
    third.stop();

    let (found, span) = (totals(&bench, &[]), span_of_recordings(&bench));
    assert_near(&found["total"], span, 1e-4);
    assert_near(&found["owned"], span, 1e-4);
    assert!(number(&found["down"]) > 3.0, "{found}");
    assert_eq!((&found["runs"], &found["cause"]), (&json!(1), &json!("sleep")));
    // The job had slept for long when the first agent was killed.
    let causes = bench.idle_causes_where("resource IS DISTINCT FROM 'the job was not traced yet'");
    assert!(causes[0].2 > 0.95, "{causes:?}");
    let events = bench.row("SELECT list(kind ORDER BY ts) AS kinds, (SELECT count(*) FROM runs) AS runs FROM events WHERE kind LIKE 'agent%'");
    let kinds =
        ["agent_started", "agent_restarted", "agent_restarted", "agent_stopped", "agent_stopped"];
    assert_eq!(events, json!({"kinds": kinds, "runs": 1}));
}

fn each_side_of_midnight_reads_alone(is_down: bool) {
    let Some(python) = python_with(&[]) else { return };
    let bench = Bench::shared();
    let _job = bench.job(&[], &python, &["fleet.py", "idle"], 100).ready();
    let (midnight, due) = approach_midnight(&bench, 12);
    let mut agent = Some(shifted_agent(&bench));
    agent.as_ref().unwrap().wait_for(IDLE, |seconds| seconds > 3.0);
    if let Some(agent) = agent.take_if(|_| is_down) {
        agent.stop();
    }
    pause((due - now()).max(0.0) + 1.0);
    let agent = agent.unwrap_or_else(|| shifted_agent(&bench));
    pause(4.0);
    agent.stop();

    let midnight = midnight.to_string();
    let [before, after] = ["--until", "--since"].map(|flag| totals(&bench, &[flag, &midnight]));
    let (whole, span) = (totals(&bench, &[]), span_of_recordings(&bench));
    assert_near(&whole["total"], span, 1e-4);
    for column in ["total", "down"] {
        assert_near(&whole[column], number(&before[column]) + number(&after[column]), 1e-4);
    }
    assert_eq!(number(&after["down"]) > 0.9, is_down, "{after}");
    for day in [before, after] {
        assert_eq!((&day["runs"], &day["cause"]), (&json!(1), &json!("sleep")));
    }
}

#[test]
fn midnight_passes_while_the_agent_is_up() {
    each_side_of_midnight_reads_alone(false);
}

#[test]
fn midnight_passes_while_the_agent_is_down() {
    each_side_of_midnight_reads_alone(true);
}

#[test]
fn a_clock_step_neither_invents_time_nor_counts_it_twice() {
    let bench = Bench::shared();
    shift_clock(&bench, -400 * DAY);
    let started = now();
    let agent = shifted_agent(&bench);
    for (shift, steps) in [(0, 1), (-3, 2)] {
        pause(4.0);
        shift_clock(&bench, shift);
        let count = |agent: &Agent| agent.log().matches("clock stepped").count() >= steps;
        agent.wait_until("the step", count);
    }
    pause(4.0);
    agent.stop();
    let elapsed = now() - started;

    let found = bench.row(
        "SELECT sum(gpu_seconds) AS total, max(gpu_seconds) AS most, sum(unobserved) AS unobserved,
                (SELECT list(detail ORDER BY ts) FROM events WHERE kind = 'clock_stepped') AS steps,
                (SELECT sum(length) FROM (
                    SELECT epoch(max(end_ts)) - epoch(min(ts)) AS length FROM evidence.recordings GROUP BY recording_id
                )) AS recorded
         FROM (SELECT sum(gpu_seconds) AS gpu_seconds, sum(if(state = 'unobserved', gpu_seconds, 0)) AS unobserved
               FROM timeline GROUP BY ts)",
    );
    // The three seconds that the clock showed twice hold one second each.
    assert_near(&found["total"], number(&found["recorded"]) - 3.0, 1e-4);
    assert!(number(&found["recorded"]) < elapsed && number(&found["most"]) < 1.0 + 1e-6, "{found}");
    assert!(number(&found["unobserved"]) < 1.0, "{found}");
    assert_eq!(found["steps"].as_array().unwrap().len(), 2, "{found}");
}

#[test]
fn what_a_full_spool_drops_is_unobserved_and_says_why() {
    let bench = Bench::shared();
    let agent = bench.agent("[spool]\nmax_bytes = 40000");
    // With a file in the place of DATA, nothing leaves the spool.
    fs::rename(&bench.data, bench.path("aside")).and_then(|()| fs::write(&bench.data, "")).unwrap();
    agent.wait_for("whyidle_agent_dropped_flushes_total", |count| count >= 2.0);
    assert!(agent.get("/healthz").contains(" 503 "));
    fs::remove_file(&bench.data)
        .and_then(|()| fs::rename(bench.path("aside"), &bench.data))
        .unwrap();
    let uploads = agent.metric("whyidle_agent_uploads_total").unwrap();
    agent.wait_for("whyidle_agent_uploads_total", |count| count > uploads + 1.0);
    agent.stop();

    let found = bench.row(
        "SELECT sum(gpu_seconds) AS total, sum(gpu_seconds) FILTER (state = 'unobserved') AS unobserved,
                sum(gpu_seconds) FILTER (state = 'unobserved' AND resource LIKE '%spool%') AS dropped,
                (SELECT count(*) FROM events WHERE kind = 'evidence_dropped') AS events
         FROM ledger",
    );
    assert_near(&found["total"], span_of_recordings(&bench), 1e-4);
    assert!(number(&found["dropped"]) > 2.5 && number(&found["events"]) >= 1.0, "{found}");
    // NVML's samples arrive a little before or after the flush that covers their time.
    assert_near(&found["unobserved"], number(&found["dropped"]), 1.5 * number(&found["events"]));
}

#[test]
fn gpus_stay_in_the_ledger_when_the_agent_restarts_into_a_broken_driver() {
    let bench = Bench::shared();
    let config = "price_per_hour = 3600";
    bench.agent(config).stop();
    fs::remove_file(bench.simulator.nvml_path()).unwrap();
    let agent = Agent::spawn(&mut bench.agent_command(&[], config), &bench.path("log"));
    agent.wait_for(r#"whyidle_gpu_seconds_total state="unobserved""#, |seconds| seconds > 3.0);
    agent.stop();
    let found = bench.row(
        "SELECT sum(cost) AS cost, sum(gpu_seconds) FILTER (resource = 'NVML did not start') AS broken FROM ledger",
    );
    assert_near(&found["cost"], span_of_recordings(&bench), 1e-4);
    assert!(number(&found["broken"]) > 3.0, "{found}");
}

#[test]
fn a_command_recorded_beside_the_daemon_keeps_its_price_and_other_jobs_get_its_labels() {
    let Some(python) = python_with(&[]) else { return };
    let bench = Bench::shared();
    let agent = bench.agent("price_per_hour = 3600\n[labels]\nteam = \"vision\"");
    bench.record_shape(&python, &["--quiet", "--label", "team=speech"], &["serial", "sleep"], "3");
    let job = bench.job(&[], &python, &["fleet.py", "idle"], 100).ready();
    pause(3.0);
    agent.stop();
    drop(job);
    let found = bench
        .row("SELECT sum(cost) AS cost, list_sort(list_distinct(list(team))) AS teams FROM ledger");
    assert_near(&found["cost"], span_of_recordings(&bench), 1e-4);
    assert_eq!(found["teams"], json!(["speech", "vision"]));
}
