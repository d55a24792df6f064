//! Finding the feeder, subtracting busy time, and following wakers.

use whyidle_pipeline::tables::{CpuSample, GpuProcessSample, Thread, ThreadSpan, ThreadSum};

use crate::scene::{FEEDER, GPU, Scene, assert_close, spent, waited_for};

#[test]
fn busy_time_absorbs_the_spin_and_decoys_count_for_nothing() {
    let mut scene = Scene::job(1, 40);
    scene.always(FEEDER, &[spent("running", 500), spent("file", 500)]);
    scene.thread(2, FEEDER).always(2, &[spent("outbound_socket", 1000)]);
    assert_close(&scene.idle(), &[("storage", 0.5), ("cpu", 0.1)]);
}

#[test]
fn busy_time_absorbs_waits_on_the_gpu_first_then_cpu_and_run_queue_pro_rata() {
    let mut scene = Scene::job(1, 60);
    let sync = ThreadSum { in_cuda: true, ..spent("futex", 200) };
    scene.always(FEEDER, &[sync, spent("running", 600), spent("runnable", 200)]);
    assert_close(&scene.idle(), &[("cpu", 0.3), ("cpu_contention", 0.1)]);
}

#[test]
fn a_wait_inside_cuda_is_on_the_gpu_only_if_the_drivers_thread_ends_it() {
    for (wakers_state, expected) in [("gpu_device", ("cpu", 0.5)), ("file", ("storage", 0.5))] {
        let mut scene = Scene::job(1, 50);
        scene.always(
            FEEDER,
            &[ThreadSum { in_cuda: true, ..waited_for(2, 500) }, spent("running", 500)],
        );
        scene.thread(2, FEEDER).always(2, &[spent(wakers_state, 1000)]);
        assert_close(&scene.idle(), &[expected]);
    }
}

#[test]
fn busy_time_that_a_sample_moved_across_a_second_is_not_cpu_work() {
    let mut scene = Scene::job(2, 30);
    scene.during(0, FEEDER, &[spent("running", 340), spent("file", 660)]);
    scene.during(1, FEEDER, &[spent("running", 260), spent("file", 740)]);
    assert_close(&scene.idle(), &[("storage", 1.4)]);
}

#[test]
fn cpu_time_that_is_left_is_what_the_samples_outside_cuda_say() {
    let mut scene = Scene::job(1, 50);
    scene.always(FEEDER, &[spent("running", 1000)]).cpu_samples(FEEDER, "running", true, 25);
    scene.cpu_samples(FEEDER, "file", false, 20).cpu_samples(FEEDER, "running", false, 5);
    assert_close(&scene.idle(), &[("storage", 0.4), ("cpu", 0.1)]);
}

#[test]
fn the_feeder_is_the_thread_inside_cuda() {
    let mut scene = Scene::job(1, 50);
    scene.always(FEEDER, &[spent("timer", 1000)]).thread(2, FEEDER);
    scene
        .always(2, &[spent("running", 500), spent("file", 500)])
        .cpu_samples(2, "running", true, 24);
    assert_close(&scene.idle(), &[("storage", 0.5)]);
}

#[test]
fn a_thread_that_only_launches_is_known_by_its_stack_and_without_that_the_answer_is_doubted() {
    for (has_called_cuda, expected) in [(Some(true), "network high"), (None, "sleep low")] {
        let mut scene = Scene::job(4, 1);
        let ts = scene.at(0);
        scene.add(Thread {
            ts,
            thread: 2,
            process: FEEDER,
            started_at: ts,
            has_called_cuda,
            ..Thread::default()
        });
        scene.add(GpuProcessSample {
            ts: scene.at(1000),
            gpu_uuid: GPU.into(),
            process: FEEDER,
            busy_percent: 1,
            ..GpuProcessSample::default()
        });
        scene
            .always(FEEDER, &[spent("timer", 1000)])
            .always(2, &[spent("running", 10), spent("outbound_socket", 990)]);
        assert_close(&scene.idle_by("cause || ' ' || confidence"), &[(expected, 3.96)]);
    }
}

#[test]
fn a_wait_goes_through_relays_to_the_workers_own_mix() {
    let mut scene = Scene::job(2, 0);
    scene
        .always(FEEDER, &[waited_for(2, 1000)])
        .thread(2, FEEDER)
        .always(2, &[waited_for(3, 1000)]);
    scene
        .process(3, true)
        .always(3, &[spent("outbound_socket", 700), spent("running", 200), spent("gil", 100)]);
    assert_close(&scene.idle(), &[("network", 1.4), ("cpu", 0.6)]);
}

#[test]
fn a_workers_wait_for_the_feeder_does_not_inflate_the_feeders_own_causes() {
    let mut scene = Scene::job(1, 0);
    scene.always(FEEDER, &[spent("timer", 400), waited_for(2, 300), waited_for(3, 300)]);
    scene.process(2, true).always(2, &[spent("file", 300), waited_for(FEEDER, 700)]);
    scene.process(3, true).always(3, &[spent("outbound_socket", 1000)]);
    assert_close(&scene.idle(), &[("sleep", 0.4), ("storage", 0.3), ("network", 0.3)]);
}

#[test]
fn sixteen_threads_that_all_wake_each_other_are_summed_without_listing_paths() {
    let mut scene = Scene::job(5, 0);
    scene.always(FEEDER, &[waited_for(2, 1000)]);
    for thread in 2..18 {
        let others = (2..18).filter(|other| *other != thread).map(|other| waited_for(other, 62));
        let parts: Vec<_> = others.chain([spent("file", 42), spent("running", 28)]).collect();
        scene.thread(thread, FEEDER).always(thread, &parts);
    }
    assert_close(&scene.idle(), &[("storage", 3.0), ("cpu", 2.0)]);
}

#[test]
fn threads_that_only_wait_for_each_other_are_a_lock() {
    let mut scene = Scene::job(1, 0);
    scene.always(FEEDER, &[waited_for(2, 1000)]);
    scene
        .thread(2, FEEDER)
        .always(2, &[waited_for(3, 1000)])
        .thread(3, FEEDER)
        .always(3, &[waited_for(2, 1000)]);
    assert_close(&scene.idle(), &[("lock", 1.0)]);
}

#[test]
fn a_timed_out_wait_borrows_a_regular_waker_but_a_timed_sleep_does_not() {
    for (wakes, expected) in
        [(3, [("network", 2.0), ("sleep", 0.0)]), (1, [("network", 1.0), ("sleep", 1.0)])]
    {
        let mut scene = Scene::job(2, 0);
        let timed_out = ThreadSum {
            token: Some(7),
            ended_by: Some("interrupt".into()),
            ..spent("futex", 1000)
        };
        let woken = ThreadSum { token: Some(7), waits: Some(wakes), ..waited_for(2, 1000) };
        scene.during(0, FEEDER, &[timed_out]).during(1, FEEDER, &[woken]);
        scene.process(2, true).always(2, &[spent("outbound_socket", 1000)]);
        assert_close(&scene.idle(), &expected);
    }
}

#[test]
fn a_closed_span_supersedes_its_checkpoints_and_an_open_one_counts() {
    let mut scene = Scene::job(4, 0);
    let span = |thread, state: &str, from_ms, to_ms, is_open| ThreadSpan {
        ts: scene.at(from_ms),
        end_ts: scene.at(to_ms),
        thread,
        state: state.into(),
        is_open,
        ..ThreadSpan::default()
    };
    let spans = [
        span(FEEDER, "pipe", 0, 2000, true),
        ThreadSpan {
            waker: Some(2),
            ended_by: Some("thread".into()),
            ..span(FEEDER, "pipe", 0, 2500, false)
        },
        span(FEEDER, "timer", 2500, 4000, true),
        span(2, "file", 0, 4000, true),
    ];
    spans.into_iter().for_each(|span| _ = scene.add(span));
    assert_close(&scene.process(2, true).idle(), &[("storage", 2.5), ("sleep", 1.5)]);
}

#[test]
fn a_wait_for_a_child_that_has_not_ended_goes_to_that_child() {
    let mut scene = Scene::job(1, 0);
    scene.always(FEEDER, &[ThreadSum { ended_by: None, ..spent("child", 1000) }]);
    scene.process(2, true).always(2, &[spent("outbound_socket", 1000)]);
    assert_close(&scene.idle(), &[("network", 1.0)]);
}

#[test]
fn lost_evidence_and_states_from_a_later_release_are_unknown() {
    let mut scene = Scene::job(1, 0);
    scene.always(
        FEEDER,
        &[spent("timer", 300), spent("teleporting", 100), waited_for(2, 200), waited_for(99, 100)],
    );
    scene.process(2, true).always(2, &[spent("file", 500)]);
    assert_close(&scene.idle(), &[("sleep", 0.3), ("storage", 0.1), ("unknown", 0.6)]);
}

#[test]
fn the_feeder_changes_when_another_thread_takes_over() {
    let mut scene = Scene::job(10, 50);
    scene
        .thread(2, FEEDER)
        .during(0, 2, &[spent("running", 1000)])
        .cpu_samples(2, "running", true, 999);
    scene.always(FEEDER, &[spent("running", 500), spent("file", 500)]);
    for second in 1..10 {
        let (ts, state) = (scene.at(second * 1000), "running".into());
        scene.add(CpuSample {
            ts,
            thread: FEEDER,
            state,
            in_cuda: true,
            samples: 24,
            ..CpuSample::default()
        });
        scene.during(second, 2, &[spent("timer", 1000)]);
    }
    assert_close(&scene.idle(), &[("cpu", 0.5), ("storage", 4.5)]);
}

/// Spans are left out for threads that no wait can lead to.
#[test]
fn a_thread_with_only_a_span_is_reached_as_a_waker_or_as_the_holder_of_the_gil() {
    for (wait, state, expected) in
        [(waited_for(2, 1000), "file", "storage"), (spent("gil", 1000), "running", "gil by name")]
    {
        let mut scene = Scene::job(2, 0);
        scene.always(FEEDER, &[wait]).thread(2, FEEDER);
        let (ts, end_ts) = (scene.at(0), scene.at(2000));
        scene.add(ThreadSpan {
            ts,
            end_ts,
            thread: 2,
            state: state.into(),
            ..ThreadSpan::default()
        });
        let key = "cause || if(cause = 'gil' AND resource IS NOT NULL, ' by name', '')";
        assert_close(&scene.idle_by(key), &[(expected, 2.0)]);
    }
}
