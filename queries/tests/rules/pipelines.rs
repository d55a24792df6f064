//! Workers of unequal speed, ranks, and the paths that `wait_chains` keeps.

use whyidle_pipeline::tables::{GpuHolder, ThreadSum};

use crate::scene::{
    FEEDER, GPU, MIDNIGHT_US, Scene, Stored, assert_close, spent, waited_for, waited_on,
};

#[test]
fn a_worker_with_time_to_spare_is_not_blamed_beside_one_with_none() {
    let mut scene = Scene::job(1, 0);
    scene.always(FEEDER, &[waited_for(2, 750), waited_for(3, 250)]);
    scene.process(2, true).always(2, &[spent("outbound_socket", 1000)]);
    scene.process(3, true).always(3, &[spent("running", 300), waited_for(FEEDER, 700)]);
    assert_close(&scene.idle(), &[("network", 1.0)]);
}

#[test]
fn a_hang_goes_to_the_worker_that_is_stuck_and_not_to_the_last_that_delivered() {
    let mut scene = Scene::job(3, 0);
    let on_pipe = |wait| ThreadSum { state: "pipe".into(), token: Some(7), ..wait };
    scene.during(0, FEEDER, &[on_pipe(waited_for(2, 100)), on_pipe(waited_for(3, 900))]);
    for worker in [2, 3] {
        scene.process(worker, true).during(0, worker, &[spent("running", 1000)]);
    }
    for second in 1..3 {
        let timed_out =
            ThreadSum { ended_by: Some("interrupt".into()), ..on_pipe(spent("pipe", 1000)) };
        scene.during(second, FEEDER, &[timed_out]).during(second, 2, &[spent("file", 1000)]);
        scene.during(second, 3, &[waited_for(FEEDER, 1000)]);
    }
    assert_close(
        &scene.idle_by("cause || ' ' || confidence"),
        &[("cpu high", 1.0), ("storage medium", 2.0)],
    );
}

#[test]
fn a_pipe_that_never_delivered_is_guessed_to_come_from_a_child() {
    let mut scene = Scene::job(1, 0);
    scene.always(FEEDER, &[ThreadSum { token: Some(7), ended_by: None, ..spent("pipe", 1000) }]);
    scene.process(2, true).always(2, &[spent("outbound_socket", 1000)]);
    assert_close(&scene.idle_by("cause || ' ' || confidence"), &[("network low", 1.0)]);
}

#[test]
fn an_early_rank_waits_for_its_peer_and_the_late_one_has_its_own_cause() {
    let mut scene = Scene::job(1, 0);
    scene.gpu("GPU-1").sample("GPU-1", 0..1000, Some(0)).process(2, true).poll(
        "GPU-1",
        0,
        &[(2, None)],
    );
    scene
        .always(FEEDER, &[waited_for(3, 1000)])
        .thread(3, FEEDER)
        .always(3, &[waited_for(2, 1000)]);
    scene.always(2, &[spent("file", 1000)]);
    let found = scene.idle_by("concat_ws(' ', gpu_uuid, cause, resource)");
    assert_close(&found, &[("GPU-0 peer_wait p2 on GPU GPU-1", 1.0), ("GPU-1 storage", 1.0)]);
}

#[test]
fn a_wait_for_a_holder_of_the_same_gpu_is_followed() {
    let mut scene = Scene::new("job", MIDNIGHT_US, 0..1000, None);
    scene.gpu(GPU).sample(GPU, 0..1000, Some(0)).process(FEEDER, true).process(2, true).poll(
        GPU,
        0,
        &[(FEEDER, None)],
    );
    scene.add(GpuHolder {
        ts: scene.at(0),
        gpu_uuid: GPU.into(),
        process: 2,
        ..GpuHolder::default()
    });
    scene.always(FEEDER, &[waited_for(2, 1000)]).always(2, &[spent("file", 1000)]);
    assert_close(&scene.idle(), &[("storage", 1.0)]);
}

#[test]
fn chains_keep_the_path_and_add_up_to_the_ledger() {
    let mut scene = Scene::job(2, 0);
    scene.always(FEEDER, &[waited_for(2, 900), spent("timer", 100)]);
    scene.thread(2, FEEDER).always(2, &[waited_for(3, 1000)]);
    let read = ThreadSum { detail: Some("read".into()), ..waited_on("file", "/data", 800) };
    scene.process(3, true).always(3, &[read, waited_for(2, 200)]);
    let stored = Stored::new([&scene]);
    let chains = stored.sums("SELECT chain, sum(gpu_seconds) FROM wait_chains GROUP BY 1");
    assert_close(
        &chains,
        &[("feeder t1 <- t2 <- t3 <- read on /data", 1.8), ("feeder t1 <- timer", 0.2)],
    );
    assert_close(&stored.idle_by("cause"), &[("storage", 1.8), ("sleep", 0.2)]);
}
