//! On a host where nothing starts or ends, the agent does less, and still misses nothing.

use std::fs;

use serde_json::json;
use whyidle_testkit::python_with;

use crate::agent::pause;
use crate::bench::{Bench, is_root};

#[test]
fn a_calm_host_is_polled_seldom_and_a_hang_there_outlives_a_killed_agent() {
    let Some(python) = python_with(&[]).filter(|_| is_root()) else { return };
    let bench = Bench::shared();
    let mut job = bench.job(&[], &python, &["fleet.py", "settled"], 90).ready();
    let agent = bench.agent("");
    agent.wait_for("whyidle_agent_traced_threads", |count| count > 100.0);
    let sleeps = || -> u32 {
        let status = fs::read_to_string(format!("/proc/{}/status", agent.pid())).unwrap();
        let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
        count.unwrap().trim().parse().unwrap()
    };
    pause(20.0);
    // At the quick pace it would sleep 20 times.
    agent.wait_until("a slower pace", |_| {
        let before = sleeps();
        pause(2.0);
        sleeps() - before <= 8
    });
    job.tell("sleep");
    pause(7.0);
    // Without a last flush, which writes every thread.
    drop(agent);
    drop(job);
    bench.agent("").stop();

    let found = bench.row(
        "SELECT list(DISTINCT cause) AS causes
         FROM timeline, (SELECT max(end_ts) AS last FROM evidence.recordings GROUP BY recording_id ORDER BY last LIMIT 1)
         WHERE ts >= last - INTERVAL 3 SECOND AND ts < last - INTERVAL 1 SECOND",
    );
    assert_eq!(found, json!({"causes": ["sleep"]}));
}
