//! Slurm's jobs, as its cgroups and variables show them. No Slurm runs.

use serde_json::json;
use whyidle_testkit::python_with;

use super::tree::{Host, RUNS};
use super::{OWNERS, columns, run_named};
use crate::agent::pause;
use crate::bench::{Bench, NOBODY, assert_has, number, succeed, workload};

fn job(variables: &str) -> Vec<&str> {
    ["env", "SECRET_TOKEN=hunter2"].into_iter().chain(variables.split_whitespace()).collect()
}

/// No other test may read Slurm's variables: each agent sees the whole machine's jobs.
#[test]
fn a_job_is_one_run_over_its_steps_and_pays_for_the_gpus_that_it_was_given() {
    let Some(host) = Host::with_gpus(5) else { return };
    let v2 = |rest: &str| format!("system.slice/slurmstepd.scope/{rest}/user/task_0");
    let sleeper =
        |path: &str, variables| host.start(path, &[job(variables), vec!["sleep", "120"]].concat());
    let _extern = host.start(&v2("job_101/step_extern"), &["sleep", "120"]);
    let _batch = sleeper(
        &v2("job_101/step_batch"),
        "SLURM_JOB_ID=101 SLURM_JOB_NAME==train SLURM_JOB_ACCOUNT=vision SLURM_JOB_USER=ada
         SLURM_JOB_PARTITION=a100 SLURM_JOB_GPUS=0,1",
    );
    // The cgroup's id and uid count, and not the job's word.
    let unused = sleeper(
        &format!("slurm/uid_{NOBODY}/job_102/step_batch/task_0"),
        "SLURM_JOB_ID=101 SLURM_JOB_NAME=forgotten SLURM_JOB_USER=ada SLURM_JOB_GPUS=2",
    );
    let _no_gpu = sleeper(&v2("job_103/step_batch"), "SLURM_JOB_ID=103 SLURM_JOB_NAME=cpu");
    let _impostor = sleeper(&v2("s5K1AAAAAAAA00/step_0"), "SLURM_JOB_ID=101 SLURM_STEP_GPUS=9");
    let _large = sleeper(
        &v2("s5K1BBBBBBBB00/step_0"),
        "SLURM_JOB_ID=104 SLURM_JOB_NAME=large SLURM_STEP_GPUS=3 SLURM_SHARDS_ON_NODE=3",
    );
    let _small = sleeper(
        "slurm/uid_0/job_105/step_batch",
        "SLURM_JOB_USER=bo SLURM_JOB_NAME=small SLURM_JOB_GPUS=3 SLURM_SHARDS_ON_NODE=1",
    );
    let mut command = host.bench.agent_command(&[], "[labels]\nteam = \"hpc\"");
    let agent = host.bench.start_agent(command.env_remove("WHYIDLE_SLURM_ENABLED"));
    let up = r#"whyidle_agent_source_up source="slurm""#;
    agent.wait_for(up, |is| is == 1.0);
    agent.wait_until("an unknown GPU", |agent| agent.log().contains("gave GPU 9 to slurm-s5K1A"));

    let later = job("SLURM_JOB_ID=101 SLURM_JOB_ACCOUNT=forged SLURM_STEP_GPUS=0");
    let _step = host.holder(&v2("job_101/step_0"), 0, &later).ready();
    drop(unused);
    pause(4.5);
    assert!(agent.metric(RUNS).is_some_and(|runs| runs >= 4.0));
    assert_has(&agent.get("/healthz"), &[r#""status":"ok""#]);
    assert!(!agent.stop().contains("hunter2"));

    let rows = host.bench.rows(OWNERS);
    let told = |run| columns(run_named(&rows, run), &["workload", "labels", "given", "has_ended"]);
    let labels = "account=vision job_id=101 partition=a100 team=hpc user=ada";
    assert_eq!(
        told("slurm-101"),
        json!(["=train", labels, "slurm GPU 0 x1, slurm GPU 1 x1", false])
    );
    let labels = "job_id=102 team=hpc user=nobody";
    assert_eq!(told("slurm-102"), json!(["forgotten", labels, "slurm GPU 2 x1", true]));
    let labels = "job_id=104 team=hpc user=root";
    assert_eq!(told("slurm-104"), json!(["large", labels, "slurm GPU 3 x3 time-slicing", false]));
    assert_eq!(run_named(&rows, "slurm-105")["user_name"], "bo");
    let impostor =
        columns(run_named(&rows, "slurm-s5K1AAAAAAAA00"), &["workload", "given", "events"]);
    assert_eq!(impostor, json!(["sleep", null, ["device_not_found"]]));
    assert!(rows.iter().all(|row| row["run"] != "slurm-103"), "{rows:#?}");

    let seconds = |run, column: &str| number(&run_named(&rows, run)[column]);
    let whole = seconds("slurm-104", "seconds") + seconds("slurm-105", "seconds");
    assert!((seconds("slurm-104", "unused") / whole - 0.75).abs() < 0.05, "{rows:#?}");
    assert!((seconds("slurm-101", "seconds") / whole - 2.0).abs() < 0.05, "{rows:#?}");
    assert!((2.0..whole - 4.0).contains(&seconds("slurm-102", "unused")), "{rows:#?}");
    assert_eq!(run_named(&rows, "slurm-101")["pids"].as_array().unwrap().len(), 3);
}

#[test]
fn record_takes_its_jobs_labels_from_its_own_environment() {
    let Some(python) = python_with(&[]) else { return };
    let bench = Bench::shared();
    let mut record = bench.record(&["--label", "account=mine"]);
    record.arg(python).arg(workload("fleet.py")).arg("idle").env("SECONDS_TO_RUN", "0");
    let variables = [("ID", "77"), ("ACCOUNT", "theirs"), ("PARTITION", "debug")];
    succeed(record.envs(variables.map(|(name, value)| (format!("SLURM_JOB_{name}"), value))));
    let row = bench.row(OWNERS);
    let user = row["user_name"].as_str().unwrap();
    assert_eq!(row["labels"], format!("account=mine job_id=77 partition=debug user={user}"));
}
