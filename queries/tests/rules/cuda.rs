//! What time on a CPU and inside `libcuda` is, and waits that the GPU's work hides.

use whyidle_pipeline::tables::{CpuSample, ThreadSum};

use crate::scene::{FEEDER, GPU, MIDNIGHT_US, Scene, assert_close, spent};

const GRADED: &str = "cause || ' ' || confidence";

/// The feeder's samples in every second. `call` is `cuda_call`, or empty for a stale address.
fn sampled(scene: &mut Scene, seconds: i64, state: &str, call: Option<&str>, samples: i32) {
    for second in 0..seconds {
        scene.add(CpuSample {
            ts: scene.at(second * 1000),
            thread: FEEDER,
            state: state.into(),
            in_cuda: call.is_some(),
            cuda_call: call.filter(|call| !call.is_empty()).map(String::from),
            samples,
            ..CpuSample::default()
        });
    }
}

fn computing(busy_percent: i32, call: &str, in_cuda: i32) -> Scene {
    let mut scene = Scene::job(8, busy_percent);
    scene.always(FEEDER, &[spent("running", 1000)]);
    sampled(&mut scene, 8, "running", Some(call), in_cuda);
    sampled(&mut scene, 8, "running", None, 50 - in_cuda);
    scene
}

#[test]
fn time_in_cuda_is_the_drivers_only_beyond_chance_and_with_a_live_address() {
    assert_close(&computing(20, "other", 40).idle(), &[("driver", 4.8), ("cpu", 1.6)]);
    assert_close(&computing(20, "other", 12).idle(), &[("cpu", 6.4)]);
    assert_close(&computing(20, "", 40).idle(), &[("cpu", 6.4)]);
}

#[test]
fn driver_time_is_allocation_only_while_the_holders_memory_grows() {
    let mut scene = Scene::new("job", MIDNIGHT_US, 0..4000, None);
    scene.gpu(GPU).sample(GPU, 0..4000, Some(0)).process(FEEDER, true).poll(GPU, 0, &[]);
    for (ms, bytes) in [(1000, 400), (2000, 900), (3000, 900), (3999, 100)] {
        scene.poll(GPU, ms, &[(FEEDER, Some(bytes))]);
    }
    scene.always(
        FEEDER,
        &[ThreadSum { in_cuda: true, cuda_call: Some("other".into()), ..spent("futex", 1000) }],
    );
    assert_close(&scene.idle(), &[("vram_alloc", 1.0), ("driver", 3.0)]);
}

#[test]
fn a_loop_that_yields_is_polling_and_a_stray_sample_is_not() {
    for (yields, expected) in
        [(20, [("polling", 1.0), ("cpu", 0.0)]), (2, [("cpu", 0.8), ("cpu_contention", 0.2)])]
    {
        let mut scene = Scene::job(1, 0);
        scene.always(FEEDER, &[spent("running", 800), spent("runnable", 200)]);
        sampled(&mut scene, 1, "yield", None, yields);
        sampled(&mut scene, 1, "running", None, 40 - yields);
        assert_close(&scene.idle(), &expected);
    }
}

#[test]
fn overlap_lowers_confidence_only_where_it_could_change_the_cause() {
    let mut hidden = Scene::job(8, 60);
    hidden.always(FEEDER, &[spent("running", 600), spent("outbound_socket", 400)]);
    sampled(&mut hidden, 8, "running", Some("other"), 10);
    sampled(&mut hidden, 8, "running", None, 20);
    assert_close(&hidden.idle_by("confidence"), &[("low", 3.2)]);

    let mut only_one_cause = Scene::job(8, 60);
    only_one_cause.always(FEEDER, &[spent("running", 10), spent("outbound_socket", 990)]);
    sampled(&mut only_one_cause, 8, "running", Some("other"), 1);
    assert_close(&only_one_cause.idle_by(GRADED), &[("network high", 3.2)]);
}

#[test]
fn with_probes_a_synchronize_call_that_outlasts_the_kernels_waited_for_copies() {
    let sync = ThreadSum { in_cuda: true, cuda_call: Some("sync".into()), ..spent("running", 900) };
    let mut scene = Scene::job(2, 20);
    scene.always(FEEDER, &[ThreadSum { sync_step: Some(1), ..spent("running", 100) }, sync]);
    assert_close(&scene.idle(), &[("driver", 1.4), ("cpu", 0.2)]);
}

#[test]
fn with_probes_the_gpus_work_hides_the_last_steps_before_a_synchronize_call() {
    let step = |step, part| ThreadSum { sync_step: Some(step), ..part };
    let sync = ThreadSum { in_cuda: true, cuda_call: Some("sync".into()), ..spent("running", 200) };
    let alloc =
        ThreadSum { in_cuda: true, cuda_call: Some("alloc".into()), ..spent("running", 100) };
    let mut scene = Scene::job(2, 60);
    scene.always(
        FEEDER,
        &[
            step(1, spent("running", 300)),
            step(2, alloc),
            step(3, spent("outbound_socket", 400)),
            sync,
        ],
    );
    assert_close(&scene.idle_by(GRADED), &[("cpu high", 0.6), ("vram_alloc high", 0.2)]);
}
