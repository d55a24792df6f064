//! Who owns a GPU-second, and which recording speaks for it.

use whyidle_pipeline::tables::{GpuProcessSample, Process};

use crate::scene::{FEEDER, GPU, MIDNIGHT_US, Scene, Stored, assert_close, spent};

const BY_OWNER_AND_CAUSE: &str =
    "SELECT concat_ws(' ', workload, cause), sum(gpu_seconds) FROM ledger GROUP BY 1";

fn idle_gpu(id: &str, seconds: i64) -> Scene {
    let mut scene = Scene::new(id, MIDNIGHT_US, 0..seconds * 1000, None);
    scene.gpu(GPU).sample(GPU, 0..seconds * 1000, Some(0));
    scene
}

#[test]
fn a_run_owns_its_gpu_from_its_start_except_while_another_holds_it_and_not_after_it_lets_go() {
    let mut scene = idle_gpu("job", 10);
    scene.process(FEEDER, true).process(2, false).always(FEEDER, &[spent("timer", 1000)]);
    for second in 0..10 {
        let holders = [(second < 2).then_some((2, None)), (second == 6).then_some((FEEDER, None))];
        scene.poll(GPU, second * 1000, &holders.into_iter().flatten().collect::<Vec<_>>());
    }
    let expected = [("p2 unknown", 2.0), ("job sleep", 5.0), ("unallocated", 3.0)];
    assert_close(&Stored::new([&scene]).sums(BY_OWNER_AND_CAUSE), &expected);
}

#[test]
fn a_shared_gpu_is_split_by_memory_and_each_owner_has_its_own_causes() {
    let mut scene = Scene::new("job", MIDNIGHT_US, 0..1000, None);
    scene.gpu(GPU).sample(GPU, 0..1000, Some(20)).poll(GPU, 0, &[(FEEDER, Some(3)), (2, Some(1))]);
    scene.process(FEEDER, true).process(2, false).always(FEEDER, &[spent("file", 1000)]);
    let expected =
        [("job busy", 0.15), ("job storage", 0.6), ("p2 busy", 0.05), ("p2 unknown", 0.2)];
    assert_close(&Stored::new([&scene]).sums(BY_OWNER_AND_CAUSE), &expected);
}

#[test]
fn work_with_an_empty_list_of_holders_is_never_unallocated() {
    let mut scene = Scene::new("job", MIDNIGHT_US, 0..3000, None);
    scene.gpu(GPU).sample(GPU, 0..1000, Some(90)).sample(GPU, 1000..3000, Some(0)).poll(
        GPU,
        0,
        &[],
    );
    let found = Stored::new([&scene]).sums(
        "SELECT concat_ws(': ', run, cause, resource), sum(gpu_seconds) FROM ledger GROUP BY 1",
    );
    let hint = "unknown: NVML hides the holder; run whyidle in the host PID namespace";
    assert_close(&found, &[("busy", 0.9), (hint, 2.1)]);
}

#[test]
fn a_gap_in_the_samples_is_unobserved_and_keeps_its_owner() {
    let mut scene = Scene::new("job", MIDNIGHT_US, 0..3000, None);
    scene.gpu(GPU).sample(GPU, 0..500, Some(100)).sample(GPU, 2000..3000, None);
    scene.process(FEEDER, true).poll(GPU, 0, &[(FEEDER, None)]);
    assert_close(
        &Stored::new([&scene]).sums(BY_OWNER_AND_CAUSE),
        &[("job busy", 0.5), ("job unobserved", 2.5)],
    );
}

#[test]
fn the_recording_that_traced_the_holder_wins() {
    let mut traced = Scene::job(2, 0);
    traced.always(FEEDER, &[spent("timer", 1000)]);
    for id in ["before", "later"] {
        let mut bystander = idle_gpu(id, 3);
        bystander.process(2, false).poll(GPU, 0, &[(2, None)]);
        let found = Stored::new([&traced, &bystander]).sums(BY_OWNER_AND_CAUSE);
        assert_close(&found, &[("job sleep", 2.0), ("p2 unknown", 1.0)]);
    }
}

#[test]
fn a_sample_across_the_end_had_its_work_inside_only_if_the_gpu_was_then_free() {
    for (left_holding, busy) in [(&[][..], 0.1), (&[(2, None)], 0.05)] {
        let mut scene = Scene::new("job", MIDNIGHT_US, 0..100, None);
        scene.gpu(GPU).sample(GPU, 0..200, Some(50)).process(2, false);
        scene.poll(GPU, 0, &[(2, None)]).poll(GPU, 250, left_holding);
        let found = Stored::new([&scene]).sums(BY_OWNER_AND_CAUSE);
        assert_close(&found, &[("p2 busy", busy), ("p2 unknown", 0.1 - busy)]);
    }
}

#[test]
fn two_recorded_runs_on_one_gpu_each_keep_their_name_and_causes() {
    let scenes =
        [("a", 10, 20, "timer"), ("b", 20, 10, "file")].map(|(id, own_pid, other_pid, state)| {
            let mut scene = idle_gpu(id, 2);
            let (ts, started_at) = (scene.at(0), Some(scene.at(0)));
            let own = Process {
                ts,
                started_at,
                process: FEEDER,
                pid: own_pid,
                traced: true,
                ..Process::default()
            };
            scene.add(Process { process: 2, pid: other_pid, traced: false, ..own.clone() });
            scene.add(Process { run: Some(id.into()), ..own }).thread(FEEDER, FEEDER);
            scene.poll(GPU, 0, &[(FEEDER, None), (2, None)]).always(FEEDER, &[spent(state, 1000)]);
            scene
        });
    assert_close(
        &Stored::new(&scenes).sums(BY_OWNER_AND_CAUSE),
        &[("a sleep", 1.0), ("b storage", 1.0)],
    );
}

#[test]
fn a_process_that_lets_go_does_not_share_the_next_holders_time() {
    let mut scene = idle_gpu("job", 9);
    scene.process(FEEDER, true).process(2, false).always(FEEDER, &[spent("timer", 1000)]);
    for (second, holder) in (0..).zip([FEEDER, 0, 0, 0, 2, 0, 0, 0, FEEDER]) {
        scene.poll(GPU, second * 1000, Some((holder, None)).filter(|_| holder != 0).as_slice());
    }
    let expected = [("job sleep", 7.0), ("p2 unknown", 2.0)];
    assert_close(&Stored::new([&scene]).sums(BY_OWNER_AND_CAUSE), &expected);
}

#[test]
fn working_holders_of_one_run_share_its_idle_time_by_their_work() {
    let mut scene = idle_gpu("job", 1);
    for (process, state, busy_percent) in
        [(FEEDER, "timer", 0), (2, "file", 74), (3, "outbound_socket", 24)]
    {
        let (ts, gpu_uuid) = (scene.at(500), GPU.into());
        scene.add(GpuProcessSample {
            ts,
            gpu_uuid,
            process,
            busy_percent,
            ..GpuProcessSample::default()
        });
        scene.process(process, true).always(process, &[spent(state, 1000)]);
    }
    scene.poll(GPU, 0, &[(FEEDER, None), (2, None), (3, None)]);
    assert_close(&scene.idle(), &[("storage", 0.75), ("network", 0.25)]);
}
