//! The daemon names pods, Slurm jobs, containers, units and users from real processes in cgroups of
//! the test's own. Pods' names come from Kubernetes, which `tests/kubernetes` runs.

mod docker;
mod slurm;
mod tree;

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use self::tree::{Host, RUNS, id};
use crate::agent::pause;
use crate::bench::{NOBODY, number};

/// Each run's row of `runs`, with its kind, its labels as text, and its time by cause.
const OWNERS: &str = "
    SELECT run, kind, runs.workload, user_name, team, ended_at IS NOT NULL AS has_ended,
           array_to_string([entry.key || '=' || entry.value FOR entry IN map_entries(labels)], ' ') AS labels,
           (SELECT sum(gpu_seconds) FROM ledger WHERE ledger.run = runs.run) AS seconds,
           (SELECT sum(gpu_seconds) FROM ledger WHERE ledger.run = runs.run AND cause = 'allocated_unused') AS unused,
           (SELECT list(DISTINCT name ORDER BY name) FROM evidence.processes AS p WHERE p.run = runs.run AND traced) AS traced,
           (SELECT list(DISTINCT pid) FROM evidence.processes AS p WHERE p.run = runs.run) AS pids,
           (SELECT string_agg(DISTINCT given, ', ' ORDER BY given) FROM (
                SELECT a.run, concat_ws(' ', source, 'GPU', gpu_index, 'x' || units, sharing) AS given
                FROM evidence.allocations AS a JOIN evidence.gpus USING (gpu_uuid)
            ) AS a WHERE a.run = runs.run) AS given,
           (SELECT list(kind ORDER BY kind) FROM evidence.events AS e WHERE e.run = runs.run) AS events
    FROM runs JOIN (SELECT DISTINCT run, kind FROM evidence.runs) USING (run) ORDER BY run";

fn columns(row: &Value, names: &[&str]) -> Value {
    names.iter().map(|name| row[name].clone()).collect()
}

#[track_caller]
fn run_named<'a>(rows: &'a [Value], run: &str) -> &'a Value {
    rows.iter().find(|row| row["run"] == run).unwrap_or_else(|| panic!("no {run} in {rows:#?}"))
}

#[test]
fn fault_16_every_form_of_cgroup_yields_its_owner_and_an_unknown_one_keeps_its_time() {
    let Some(host) = Host::with_gpus(4) else { return };
    let uid = |digit: u32| format!("{digit}0000000-1111-2222-3333-444444444444");
    let slice = |digit| format!("kubepods-burstable-pod{}.slice", uid(digit).replace('-', "_"));
    let pod = |digit| (format!("pod-{}", uid(digit)), "pod", format!("pod_uid={}", uid(digit)));
    let container = |digit| (format!("container-{}", &id(digit)[..12]), "container", String::new());
    let job = |id: &str, labels: &str| (format!("slurm-{id}"), "slurm", labels.to_owned());
    let other = |labels: &str| ("job-".to_owned(), "cgroup", labels.to_owned());
    let raw = format!("cgroup=/{}/lsf/job.17:a", host.name());
    let forms = [
        (
            format!(
                "kubepods.slice/kubepods-burstable.slice/{}/cri-containerd-{}.scope",
                slice(1),
                id(1)
            ),
            pod(1),
        ),
        (format!("kubepods/burstable/pod{}/{}", uid(2), id(2)), pod(2)),
        (format!("kubepods/pod{}/{}", uid(3).replace('-', ""), id(3)), pod(3)),
        (format!("containerd.service/{}:cri-containerd:{}", slice(4), id(4)), pod(4)),
        (
            format!(
                "docker/{}/kubelet.slice/kubelet-{}/crio-{}.scope/container",
                id(0),
                slice(5),
                id(5)
            ),
            pod(5),
        ),
        (format!("docker/{}", id(6)), container(6)),
        (format!("machine.slice/libpod-{}.scope/container", id(7)), container(7)),
        ("slurm_n1/uid_0/job_12/step_0/task_0".into(), job("12", "job_id=12")),
        ("n1_slurmstepd.scope/s5K1KKYAYG5D00/step_0/user".into(), job("s5K1KKYAYG5D00", "")),
        ("system-worker.slice/worker@2.service".into(), other("unit=worker@2.service")),
        ("user@0.service/app.slice/run-r0f3a.scope".into(), other("unit=run-r0f3a.scope")),
        ("lsf/job.17:a".into(), other(&raw)),
    ];
    let holders = forms.iter().zip(0..).map(|((path, _), n)| host.holder(path, n % 4, &[]));
    let holders: Vec<_> = Vec::from_iter(holders).into_iter().map(|job| job.ready()).collect();
    let as_nobody = format!("--ruid={NOBODY}");
    let person =
        host.holder("user-65534.slice/session-3.scope", 0, &["setpriv", &as_nobody]).ready();
    let agent = host.bench.agent("");
    agent.wait_for(RUNS, |runs| runs == forms.len() as f64 + 1.0);
    pause(3.0);
    agent.stop();

    let rows = host.bench.rows(OWNERS);
    let of = |pid: u32| rows.iter().find(|row| row["pids"] == json!([pid])).unwrap();
    for ((path, (run, kind, labels)), holder) in forms.iter().zip(&holders) {
        let row = of(holder.child.id());
        let found = (row["kind"].as_str(), row["labels"].as_str().unwrap_or_default());
        assert_eq!(found, (Some(*kind), &**labels), "{path}");
        assert!(row["run"].as_str().unwrap().starts_with(run), "{path}: {row}");
        assert!(number(&row["seconds"]) > 0.5 && row["user_name"] == "root", "{path}: {row}");
        let workload = if path.ends_with(".service") { "worker@2.service" } else { " fleet.py" };
        assert!(row["workload"].as_str().unwrap().ends_with(workload), "{path}: {row}");
    }
    let found = columns(of(person.child.id()), &["kind", "user_name"]);
    assert_eq!(found, json!(["group", "nobody"]));
}

#[test]
fn a_pod_is_one_run_over_its_containers_and_restarts_and_its_keepers_are_not_in_it() {
    let Some(host) = Host::with_gpus(1) else { return };
    let pod = "kubepods.slice/kubepods-pod0a1b2c3d_4e5f_6071_8293_a4b5c6d7e8f9.slice";
    let inside = |runtime, digit| format!("{pod}/{runtime}-{}.scope", id(digit));
    let [pause_program, conmon] = ["pause", "conmon"].map(|name| host.bench.path(name));
    [&pause_program, &conmon].iter().for_each(|link| symlink("/bin/sleep", link).unwrap());
    let sandbox = host.start(&inside("crio", 1), &[pause_program.to_str().unwrap(), "120"]);
    let monitor = host.start(&inside("crio-conmon", 2), &[conmon.to_str().unwrap(), "120"]);
    let sidecar = host.start(&inside("crio", 3), &["sleep", "120"]);
    let first = host.holder(&inside("crio", 2), 0, &[]).ready();
    // So that the row that ends it is stored before the one that takes that back.
    let agent = host.bench.agent("[upload]\nevery_seconds = 0.5");
    let threads = "whyidle_agent_traced_threads";
    agent.wait_for(threads, |count| count == 2.0);

    // Only the sandbox is left, and then a new container is traced before it has a GPU.
    drop((first, sidecar, monitor));
    agent.wait_for(threads, |count| count == 0.0);
    pause(2.5);
    let second = host.start(&inside("crio", 4), &["cat"]);
    agent.wait_for(threads, |count| count == 1.0);
    // With nothing left it ends, and it comes back under its id.
    drop((second, sandbox));
    agent.wait_for(RUNS, |runs| runs == 0.0);
    pause(1.0);
    let _third = host.holder(&inside("crio", 5), 0, &[]).ready();
    agent.wait_for(RUNS, |runs| runs == 1.0);
    agent.stop();

    let row = host.bench.row(OWNERS);
    assert_eq!(row["run"], "pod-0a1b2c3d-4e5f-6071-8293-a4b5c6d7e8f9");
    assert!(row["workload"].as_str().unwrap().ends_with(" fleet.py"), "{row}");
    let traced = row["traced"].as_array().unwrap();
    let others =
        Vec::from_iter(traced.iter().filter(|name| !name.as_str().unwrap().starts_with("python")));
    assert_eq!((json!(others), &row["has_ended"]), (json!(["cat", "sleep"]), &json!(false)));
    assert_eq!(row["pids"].as_array().unwrap().len(), 4);
}
