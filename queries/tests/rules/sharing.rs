//! Cards that were given to runs, or that several share: who pays on each basis, and for what.

use std::collections::BTreeMap;
use std::ops::Range;

use whyidle_pipeline::tables::{
    Allocation, GpuHolder, GpuProcessSample, GpuState, MigSample, Process, Recording, Run, Thread,
};
use whyidle_queries::{Accounting, Basis, Request};

use crate::scene::{FEEDER, GPU, MIDNIGHT_US, Scene, Stored, assert_close, spent};

pub const BY_RUN_AND_CAUSE: &str =
    "SELECT concat_ws(' ', run, cause), sum(gpu_seconds) FROM ledger GROUP BY 1";
pub const BUSY: &str = "SELECT concat_ws(' ', run, share_method), sum(gpu_seconds) FROM ledger
                    WHERE state = 'busy' GROUP BY 1";

/// Ten seconds of one card, and the runs `a`, `b` and `c`.
pub fn card(busy_percent: i32) -> Scene {
    let mut scene = Scene::new("daemon", MIDNIGHT_US, 0..10_000, Some(3600.0));
    scene.gpu(GPU).sample(GPU, 0..10_000, Some(busy_percent));
    ["a", "b", "c"].iter().for_each(|run| _ = scene.run(run, run, &[]));
    scene
}

pub fn member(scene: &mut Scene, process: i64, run: &str, name: &str) {
    let (ts, run, name) = (scene.at(0), Some(run.into()), Some(name.into()));
    scene.add(Process {
        ts,
        process,
        pid: process as i32,
        run,
        name,
        traced: true,
        ..Process::default()
    });
    scene.thread(process, process);
}

/// Each holder is a process, NVML's list and its memory.
pub fn hold(scene: &mut Scene, seconds: Range<i64>, holders: &[(i64, &str, i64)]) {
    for ts in Vec::from_iter(seconds.map(|second| scene.at(second * 1000))) {
        for &(process, kind, bytes) in holders {
            let (gpu_uuid, kind, memory_bytes) = (GPU.into(), kind.into(), Some(bytes));
            scene.add(GpuHolder { ts, gpu_uuid, process, kind, memory_bytes, mig_uuid: None });
        }
        let holder_count = Some(holders.len() as i32);
        scene.add(GpuState { ts, gpu_uuid: GPU.into(), holder_count, ..GpuState::default() });
    }
}

pub fn work(
    scene: &mut Scene,
    process: i64,
    busy_percent: i32,
    seconds: impl Iterator<Item = i64>,
) {
    for second in seconds {
        let (since_ts, ts) = (Some(scene.at(second * 1000)), scene.at(second * 1000 + 1000));
        let row = GpuProcessSample { ts, since_ts, process, busy_percent, ..Default::default() };
        scene.add(GpuProcessSample { gpu_uuid: GPU.into(), ..row });
    }
}

pub fn by_use(scenes: &[&Scene], sql: &str) -> BTreeMap<String, f64> {
    let mut accounting = Accounting::default();
    accounting.basis = Basis::Used;
    Stored::accounted(scenes.iter().copied(), &Request::default(), &accounting).sums(sql)
}

#[test]
fn a_given_card_is_its_runs_before_while_and_after_it_is_held_and_only_for_that_long() {
    let mut scene = card(0);
    scene.give(GPU, "a", 1, 500..8000).give(GPU, "b", 1, 8000..9250);
    let ts = scene.at(500);
    scene.add(Run { ts, run: "a".into(), started_at: ts, ..Run::default() });
    // The pod's sandbox is there all along; its program from the third second to the sixth.
    member(&mut scene, 1, "a", "pause");
    scene.always(1, &[spent("timer", 1000)]).always(2, &[spent("file", 1000)]);
    let (started_at, ended_at) = (scene.at(2000), Some(scene.at(6000)));
    let row = Process { ts: started_at, process: 2, traced: true, ended_at, ..Process::default() };
    let (run, name) = (Some("a".into()), Some("python".into()));
    scene.add(Process { run, name, started_at: Some(started_at), ..row });
    let row = Thread { thread: 2, process: 2, ..Default::default() };
    scene.add(Thread { ts: started_at, started_at, ended_at, ..row });
    hold(&mut scene, 0..5, &[]);
    hold(&mut scene, 5..6, &[(2, "compute", 1)]);
    hold(&mut scene, 6..10, &[]);
    let expected = [("a storage", 4.0), ("b allocated_unused", 1.25)];
    let found = Stored::new([&scene]).sums(BY_RUN_AND_CAUSE);
    assert_close(
        &found,
        &[&expected[..], &[("a allocated_unused", 3.5), ("unallocated", 1.25)]].concat(),
    );

    let only_b = Request { run: Some("b".into()), ..Request::default() };
    assert_close(&Stored::asking([&scene], &only_b).sums(BY_RUN_AND_CAUSE), &expected[1..]);
}

#[test]
fn tenants_pay_by_request_or_by_use_and_each_has_its_own_causes() {
    let mut scene = card(40);
    scene.give(GPU, "a", 1, 0..10_000).give(GPU, "b", 2, 0..10_000).give(GPU, "c", 1, 0..10_000);
    member(&mut scene, 1, "a", "train");
    member(&mut scene, 2, "b", "prepare");
    hold(&mut scene, 0..10, &[(1, "compute", 9), (2, "compute", 1)]);
    // NVML leaves out some seconds.
    work(&mut scene, 1, 40, (0..10).step_by(3));
    scene.always(1, &[spent("running", 400), spent("file", 600)]);
    // Its neighbour's work must not absorb its time on a CPU.
    scene.always(2, &[spent("running", 500), spent("timer", 500)]);
    let idle = [("a storage", 1.5), ("b cpu", 1.5), ("b sleep", 1.5), ("c allocated_unused", 1.5)];
    let reserved = Stored::new([&scene]);
    let busy = [("a busy", 1.0), ("b busy", 2.0), ("c busy", 1.0)];
    assert_close(&reserved.sums(BY_RUN_AND_CAUSE), &[&idle[..], &busy].concat());
    assert_close(
        &reserved.sums(BUSY),
        &[("a request", 1.0), ("b request", 2.0), ("c request", 1.0)],
    );
    let methods =
        "SELECT concat_ws(' ', run, state, share_method), sum(cost) FROM ledger GROUP BY 1";
    let idle = [("a idle request", 1.5), ("b idle request", 3.0), ("c idle request", 1.5)];
    assert_close(&by_use(&[&scene], methods), &[&idle[..], &[("a busy used", 4.0)]].concat());
}

#[test]
fn who_uses_anothers_card_pays_only_for_its_work_and_only_by_use() {
    let mut scene = card(30);
    scene.give(GPU, "a", 1, 0..10_000);
    member(&mut scene, 1, "b", "train");
    hold(&mut scene, 0..10, &[(1, "compute", 1)]);
    work(&mut scene, 1, 30, 0..10);
    let unused = ("a allocated_unused", 7.0);
    assert_close(&Stored::new([&scene]).sums(BY_RUN_AND_CAUSE), &[unused, ("a busy", 3.0)]);
    assert_close(&by_use(&[&scene], BY_RUN_AND_CAUSE), &[unused, ("b busy", 3.0)]);
}

#[test]
fn a_card_is_not_called_unused_while_its_holder_could_be_the_runs_own() {
    let unidentified = |scene: &mut Scene, run: &str| {
        let (ts, end_ts, gpu_uuid) = (scene.at(0), scene.at(10_000), GPU.into());
        scene.add(Allocation {
            ts,
            end_ts,
            gpu_uuid,
            run: run.into(),
            units: 1,
            ..Default::default()
        });
    };
    let mut scene = card(0);
    member(&mut scene, 1, "c", "train");
    hold(&mut scene, 0..10, &[(1, "compute", 1)]);
    scene.always(1, &[spent("file", 1000)]);
    unidentified(&mut scene, "a");
    assert_close(&Stored::new([&scene]).sums(BY_RUN_AND_CAUSE), &[("a storage", 10.0)]);
    unidentified(&mut scene, "b");
    assert_close(
        &Stored::new([&scene]).sums(BY_RUN_AND_CAUSE),
        &[("a unknown", 5.0), ("b unknown", 5.0)],
    );

    // A holder that is not visible, and one that is not even listed.
    for holders in [&[(9, "compute", 1)][..], &[]] {
        let mut scene = card(20);
        hold(scene.give(GPU, "a", 1, 0..10_000), 0..10, holders);
        assert_close(&by_use(&[&scene], BY_RUN_AND_CAUSE), &[("a busy", 2.0), ("a unknown", 8.0)]);
    }
}

#[test]
fn a_command_recorded_inside_a_job_explains_the_jobs_time() {
    let mut daemon = card(0);
    hold(daemon.give(GPU, "a", 1, 0..10_000), 0..10, &[(9, "compute", 1)]);
    let mut command = Scene::job(4, 0);
    command.always(FEEDER, &[spent("file", 1000)]);
    let found = Stored::new([&daemon, &command]).sums(BY_RUN_AND_CAUSE);
    assert_close(&found, &[("a storage", 4.0), ("a unknown", 6.0)]);
}

#[test]
fn under_mps_the_clients_pay_and_the_server_does_not() {
    for server in ["nvidia-cuda-mps", "renamed"] {
        let mut scene = card(80);
        [(1, "a", "one"), (2, "b", "two"), (3, "c", server)]
            .iter()
            .for_each(|(process, run, name)| member(&mut scene, *process, run, name));
        hold(&mut scene, 0..10, &[(1, "mps", 30), (2, "mps", 10), (3, "compute", 10)]);
        work(&mut scene, 3, 80, 0..10);
        assert_close(&Stored::new([&scene]).sums(BUSY), &[("a memory", 6.0), ("b memory", 2.0)]);
        assert_close(&by_use(&[&scene], BUSY), &[("a mps_assumed", 6.0), ("b mps_assumed", 2.0)]);
    }

    let mut scene = card(0);
    member(&mut scene, 3, "c", "nvidia-cuda-mps");
    hold(&mut scene, 0..10, &[(3, "compute", 10)]);
    assert_close(&Stored::new([&scene]).sums(BY_RUN_AND_CAUSE), &[("unallocated", 10.0)]);

    // NVML names no client.
    let mut scene = card(50);
    member(&mut scene, 3, "c", "nvidia-cuda-mps");
    hold(
        scene.give(GPU, "a", 1, 0..10_000).give(GPU, "b", 4, 0..10_000),
        0..10,
        &[(3, "compute", 1)],
    );
    work(&mut scene, 3, 50, 0..10);
    let sql =
        "SELECT concat_ws(' ', run, cause, share_method), sum(gpu_seconds) FROM ledger GROUP BY 1";
    let busy = [("a busy mps_assumed", 1.0), ("b busy mps_assumed", 4.0)];
    let idle = [("a unknown request", 1.0), ("b unknown request", 4.0)];
    assert_close(&by_use(&[&scene], sql), &[busy, idle].concat());
}

#[test]
fn a_given_slice_is_its_runs_even_unmeasured_and_a_whole_card_brings_every_slice() {
    let mut scene = Scene::new("daemon", MIDNIGHT_US, 0..14_000, None);
    scene.gpu(GPU).run("a", "a", &[]).run("b", "b", &[]).mig_poll(GPU, 0, &[]);
    scene.layout(GPU, 0..14_000, &[("MIG-1", 3), ("MIG-2", 2)]).give(GPU, "b", 1, 7000..14_000);
    scene.mig_sample((GPU, Some("MIG-2")), 0..14_000, Some(0)).mig_sample(
        (GPU, None),
        0..14_000,
        Some(0),
    );
    let (ts, end_ts, mig_uuid) = (scene.at(0), scene.at(7000), Some("MIG-1".into()));
    let row = Allocation { ts, end_ts, mig_uuid, is_identified: true, ..Allocation::default() };
    scene.add(Allocation { gpu_uuid: GPU.into(), run: "a".into(), ..row });
    let expected = [
        ("a unobserved", 3.0),
        ("unallocated", 4.0),
        ("b unobserved", 3.0),
        ("b allocated_unused", 4.0),
    ];
    assert_close(&Stored::new([&scene]).sums(BY_RUN_AND_CAUSE), &expected);
}

#[test]
fn a_run_keeps_what_it_was_given_through_the_agents_downtime() {
    let scenes = [("first", 0..10_000), ("second", 60_000..70_000), ("third", 80_000..85_000)];
    let scenes = scenes.map(|(id, ms)| {
        let mut scene = Scene::new(id, MIDNIGHT_US, ms.clone(), None);
        let (ts, end_ts) = (scene.at(ms.start), scene.at(ms.end + 1));
        let (boot_id, booted_at) = (Some("boot".into()), Some(scene.at(0)));
        scene.add(Recording {
            ts,
            end_ts,
            kind: "agent".into(),
            boot_id,
            booted_at,
            ..Default::default()
        });
        scene.gpu(GPU).sample(GPU, ms.start..ms.end + 1, Some(0)).poll(GPU, ms.start, &[]);
        if id == "second" {
            scene.add(Run { ts, run: "a".into(), started_at: scene.at(30_000), ..Run::default() });
            scene.give(GPU, "a", 1, 60_000..65_000);
            scene.add(Run { ts, run: "b".into(), started_at: scene.at(20_000), ..Run::default() });
            scene.give(GPU, "b", 1, 65_000..70_001);
        } else if id == "third" {
            // It cannot learn when the run began.
            scene.run("a", "a", &[]).give(GPU, "a", 1, 80_000..85_001);
        }
        scene
    });
    let expected = [
        ("unallocated", 10.001),
        ("unobserved", 19.999),
        ("a unobserved", 39.999),
        ("a allocated_unused", 10.001),
        ("b allocated_unused", 5.001),
    ];
    assert_close(&Stored::new(&scenes).sums(BY_RUN_AND_CAUSE), &expected);
}

#[test]
fn a_run_that_comes_back_has_not_ended() {
    let mut scene = card(0);
    let row = Run { run: "a".into(), started_at: scene.at(0), ..Run::default() };
    // Rows of one day would be merged as they are stored.
    scene.add(Run { ts: scene.at(-1), ended_at: Some(scene.at(-1)), ..row.clone() });
    scene.add(Run { ts: scene.at(5000), ..row });
    let sql = "SELECT run, count(ended_at)::DOUBLE FROM runs WHERE run = 'a' GROUP BY 1";
    assert_eq!(Stored::new([&scene]).sums(sql)["a"], 0.0);
}

#[test]
fn idle_time_within_a_long_mean_is_not_certain() {
    for (method, confidence) in [(None, "high"), (Some("dcgm"), "medium")] {
        let mut scene = Scene::new("job", MIDNIGHT_US, 0..7000, None);
        scene.gpu(GPU).layout(GPU, 0..7000, &[("MIG-1", 7)]).mig_poll(GPU, 0, &[(FEEDER, "MIG-1")]);
        scene.process(FEEDER, true).always(FEEDER, &[spent("timer", 1000)]);
        let (ts, end_ts, mig_uuid) = (scene.at(0), scene.at(7000), Some("MIG-1".into()));
        let (gpu_uuid, method) = (GPU.into(), method.map(Into::into));
        scene.add(MigSample {
            ts,
            end_ts,
            gpu_uuid,
            mig_uuid,
            busy_percent: Some(0),
            missing: None,
            method,
        });
        assert_close(&scene.idle_by("confidence"), &[(confidence, 7.0)]);
    }
}
