//! The real agent, killed while its bucket is up, down and silent.

use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use whyidle_gpu_sim::{Config, Simulator};
use whyidle_pipeline::Timestamp;
use whyidle_testkit::Fault;
use whyidle_testkit::agent::Agent;

use crate::place::{Place, WHYIDLE};

#[test]
fn a_killed_agent_loses_at_most_five_seconds_and_the_ledger_adds_up() {
    let Some(place) = Place::s3() else { return };
    let simulator = Simulator::install(&place.path("driver"), &Config::default()).unwrap();
    fs::write(place.path("agent.toml"), "[upload]\nevery_seconds = 1\n").unwrap();
    let start = |fault| {
        place.proxy.set(move |_| fault);
        let mut command = place.command(Path::new(WHYIDLE).with_file_name("whyidle-agent"));
        command.envs([("WHYIDLE_DOCKER_ENABLED", "false"), ("WHYIDLE_SLURM_ENABLED", "false")]);
        command.args(["--out", &place.url, "--listen", "127.0.0.1:0"]);
        command
            .arg("--config")
            .arg(place.path("agent.toml"))
            .arg("--spool")
            .arg(place.path("spool"));
        let agent =
            Agent::spawn(command.arg("--nvml-lib").arg(simulator.nvml_path()), &place.path("log"));
        agent.wait_for(r#"whyidle_agent_nvml_state state="sampling""#, |is| is == 1.0);
        agent
    };
    let lives = [
        (Fault::None, 5.3),
        (Fault::Silence, 7.9),
        (Fault::AnswerAfter(500), 6.6),
        (Fault::HangUp, 5.1),
    ];
    let kills = lives.map(|(fault, seconds)| {
        let agent = start(fault);
        thread::sleep(Duration::from_secs_f64(seconds));
        let killed_at = Timestamp::now();
        drop(agent);
        killed_at.0
    });
    let spool = place.path("spool").display().to_string();
    let idle = "SELECT sum(gpu_seconds) AS s FROM ledger WHERE state = 'idle'";
    assert!(place.row(&["--data", &spool], idle)["s"].as_f64() > Some(2.0));
    let last = start(Fault::None);
    thread::sleep(Duration::from_secs(2));
    last.stop();
    assert_eq!(place.segments(), [] as [&Path; 0]);

    let row = place.row(
        &[],
        &format!(
            "SELECT (SELECT list((kill - (SELECT max(epoch_us(end_ts)) FROM evidence.gpu_samples
                                          WHERE epoch_us(ts) < kill)) / 1e6)
                     FROM unnest({kills:?}) AS kills (kill)) AS lost,
                    (SELECT count(*) - count(DISTINCT (gpu_uuid, ts)) FROM evidence.gpu_samples) AS twice,
                    (SELECT epoch(max(end_ts)) - epoch(min(ts)) FROM evidence.recordings) AS length,
                    sum(gpu_seconds) AS total, sum(gpu_seconds) FILTER (state = 'idle') AS idle
             FROM ledger"
        ),
    );
    println!("{row}");
    let number = |value: &serde_json::Value| value.as_f64().unwrap();
    assert!((0..kills.len()).all(|kill| number(&row["lost"][kill]) <= 5.0), "{row}");
    assert!(row["twice"] == 0 && number(&row["idle"]) > 5.0, "{row}");
    assert!((number(&row["total"]) - number(&row["length"])).abs() < 1e-3, "{row}");
}
