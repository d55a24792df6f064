//! The server rule, its gate, and `--treat`.

use whyidle_pipeline::tables::{CpuSample, Thread, ThreadSpan, ThreadSum};

use crate::scene::{FEEDER, GPU, Scene, Stored, assert_close, spent, waited_for, waited_on};

const FRONT: i64 = 2;
const PORT: &str = "port 8000";
const SECONDS: i64 = 6;

fn in_loop(wait: ThreadSum) -> ThreadSum {
    ThreadSum { detail: Some("event_loop".into()), ..wait }
}

fn tick(ms: i32) -> ThreadSum {
    in_loop(ThreadSum { ended_by: Some("interrupt".into()), ..spent("epoll", ms) })
}

/// An engine that works from 400 to 600 ms of each second, behind a front end that listens.
fn engine() -> Scene {
    let mut scene = Scene::held(SECONDS);
    for at in (0..SECONDS * 1000).step_by(200) {
        scene.sample(GPU, at..at + 200, Some(if at % 1000 == 400 { 100 } else { 0 }));
    }
    scene.always(FEEDER, &[spent("running", 200), waited_for(FRONT, 800)]);
    scene.process(FRONT, true).socket(FRONT, "listen", PORT, 0..SECONDS * 1000);
    scene
}

fn each_second(scene: &mut Scene, kind: &str, resource: &str, from_ms: i64, to_ms: i64) {
    for at in (0..SECONDS * 1000).step_by(1000) {
        scene.socket(FRONT, kind, resource, at + from_ms..at + to_ms);
    }
}

#[test]
fn timers_telemetry_and_slow_scrapes_between_requests_are_no_demand() {
    let mut scene = engine();
    let telemetry = in_loop(waited_on("outbound_socket", "10.0.0.9:4317", 400));
    scene.always(FRONT, &[tick(500), telemetry, spent("running", 100)]);
    each_second(&mut scene, "request", PORT, 400, 600);
    each_second(&mut scene, "request", PORT, 800, 900);
    let found = scene.idle_by("concat_ws(' ', cause, resource, confidence)");
    assert_close(&found, &[("no_demand port 8000 high", 4.8)]);
}

#[test]
fn with_a_request_open_its_call_is_network_and_the_rest_follows_the_threads() {
    let mut scene = engine();
    scene.always(FRONT, &[tick(900), spent("running", 100)]);
    each_second(&mut scene, "request", PORT, 0, 600);
    each_second(&mut scene, "call", "10.0.0.5:443", 0, 300);
    let found = scene.idle_by("cause || ' ' || resource");
    assert_close(
        &found,
        &[("no_demand port 8000", 2.4), ("network 10.0.0.5:443", 1.8), ("cpu t2", 0.6)],
    );
}

#[test]
fn a_message_that_needs_no_answer_is_not_a_request() {
    let mut scene = engine();
    scene.always(FRONT, &[tick(1000)]).socket(FRONT, "request", PORT, 0..SECONDS * 1000);
    each_second(&mut scene, "request", PORT, 400, 600);
    assert_close(&scene.idle(), &[("no_demand", 4.8)]);
}

#[test]
fn a_long_request_that_is_served_stays_one_though_others_overtake_it() {
    let mut scene = engine();
    scene.always(FRONT, &[spent("running", 1000)]).socket(FRONT, "request", PORT, 0..4600);
    each_second(&mut scene, "request", PORT, 400, 600);
    assert_close(&scene.idle(), &[("cpu", 3.6), ("no_demand", 1.2)]);
}

#[test]
fn so_does_one_that_still_awaits_its_call_when_the_recording_ends() {
    let mut scene = engine();
    scene.always(FRONT, &[tick(1000)]).socket(FRONT, "request", PORT, 0..SECONDS * 1000);
    scene.socket(FRONT, "call", "10.0.0.5:5432", 1..SECONDS * 1000);
    each_second(&mut scene, "request", PORT, 400, 600);
    assert!(scene.idle()["network"] > 4.7);
}

#[test]
fn a_health_checks_call_is_no_demand() {
    let mut scene = engine();
    each_second(scene.always(FRONT, &[tick(1000)]), "request", PORT, 400, 600);
    each_second(&mut scene, "request", PORT, 700, 900);
    each_second(&mut scene, "call", "10.0.0.5:5432", 700, 900);
    assert_close(&scene.idle(), &[("no_demand", 4.8)]);
}

#[test]
fn a_request_that_hangs_is_not_a_lack_of_demand() {
    let mut scene = Scene::job(SECONDS, 0);
    scene.process(FRONT, true).always(FRONT, &[tick(1000)]).during(
        0,
        FEEDER,
        &[waited_for(FRONT, 1000)],
    );
    (1..SECONDS).for_each(|second| _ = scene.during(second, FEEDER, &[spent("file_lock", 1000)]));
    scene.socket(FRONT, "listen", PORT, 0..6000).socket(FRONT, "request", PORT, 999..6000);
    assert_close(&scene.idle(), &[("no_demand", 0.999), ("sleep", 0.001), ("lock", 5.0)]);
}

#[test]
fn a_trainer_with_a_scraped_port_is_no_server_unless_the_user_says_so() {
    let mut scene = engine();
    scene.always(FRONT, &[spent("file", 1000)]);
    each_second(&mut scene, "request", PORT, 500, 502);
    assert_close(&scene.idle(), &[("storage", 4.8)]);
    let found = Stored::treating([&scene], &["8000=demand"]).idle_by("cause");
    assert!(found["no_demand"] > 4.7, "{found:?}");
}

#[test]
fn a_port_of_the_jobs_own_or_for_monitoring_brings_no_demand() {
    let serving = || {
        let mut scene = engine();
        each_second(scene.always(FRONT, &[spent("file", 1000)]), "request", PORT, 400, 600);
        scene
    };
    assert_close(&serving().idle(), &[("no_demand", 4.8)]);
    assert_close(&serving().socket(FEEDER, "connect", PORT, 1..2).idle(), &[("storage", 4.8)]);
    assert_close(
        &Stored::treating([&serving()], &["8000=monitoring"]).idle_by("cause"),
        &[("storage", 4.8)],
    );
}

#[test]
fn with_no_traffic_a_spin_is_no_demand_but_loading_is_not() {
    let mut spinning = Scene::job(SECONDS, 0);
    spinning.socket(FEEDER, "listen", PORT, 0..6000).always(FEEDER, &[spent("running", 1000)]);
    assert_close(&spinning.idle(), &[("no_demand", 6.0)]);

    let mut loading = Scene::job(SECONDS, 0);
    loading.socket(FEEDER, "listen", PORT, 0..6000);
    loading.during(0, FEEDER, &[spent("file", 1000)]).during(1, FEEDER, &[spent("running", 1000)]);
    (2..SECONDS).for_each(|second| _ = loading.during(second, FEEDER, &[tick(1000)]));
    assert_close(&loading.idle(), &[("storage", 1.0), ("cpu", 1.0), ("no_demand", 4.0)]);
}

#[test]
fn with_no_request_ever_a_producer_that_is_blocked_in_a_call_shows_a_stuck_trainer() {
    let call = waited_on("outbound_socket", "10.0.0.5:443", 1000);
    for (producer, expected) in
        [(call.clone(), "network"), (in_loop(call), "no_demand"), (tick(1000), "no_demand")]
    {
        let mut scene = Scene::job(SECONDS, 0);
        scene
            .process(FRONT, true)
            .socket(FRONT, "listen", PORT, 0..6000)
            .always(FRONT, &[producer]);
        let (ts, end_ts, state) = (scene.at(0), scene.at(6000), "pipe".into());
        let (ended_by, waker) = (Some("thread".into()), Some(FRONT));
        scene.add(ThreadSpan {
            ts,
            end_ts,
            thread: FEEDER,
            state,
            ended_by,
            waker,
            ..ThreadSpan::default()
        });
        assert_close(&scene.idle(), &[(expected, 6.0)]);
    }
}

#[test]
fn a_thread_for_each_request_is_one_feeder() {
    let mut scene = Scene::held(SECONDS);
    for at in (0..SECONDS * 1000).step_by(200) {
        scene.sample(GPU, at..at + 200, Some(if at % 1000 == 400 { 100 } else { 0 }));
    }
    scene
        .socket(FEEDER, "listen", PORT, 0..6000)
        .always(FEEDER, &[waited_on("inbound_socket", PORT, 1000)]);
    for second in 0..SECONDS {
        let (thread, at) = (10 + second, second * 1000);
        let (ts, ended_at) = (scene.at(at), Some(scene.at(at + 600)));
        scene.add(Thread {
            ts,
            thread,
            process: FEEDER,
            started_at: ts,
            ended_at,
            ..Thread::default()
        });
        scene.add(CpuSample {
            ts,
            thread,
            state: "running".into(),
            in_cuda: true,
            samples: 10,
            ..CpuSample::default()
        });
        scene.during(second, thread, &[spent("file", 400), spent("running", 200)]).socket(
            thread,
            "request",
            PORT,
            at..at + 600,
        );
    }
    assert_close(&scene.idle(), &[("storage", 2.4), ("no_demand", 2.4)]);
}

#[test]
fn the_most_specific_treatment_of_a_peer_wins() {
    let mut scene = Scene::job(1, 0);
    let peers = [
        ("10.0.0.5:6379", 100),
        ("10.0.0.5:29500", 200),
        ("10.0.0.55:80", 300),
        ("[fd00::1]:29500", 400),
    ];
    scene.always(FEEDER, &peers.map(|(peer, ms)| waited_on("outbound_socket", peer, ms)));
    let found =
        Stored::treating([&scene], &["10.0.0.5:29500=data", "10.0.0.5=demand", "29500=rank"])
            .idle_by("cause");
    assert_close(&found, &[("no_demand", 0.1), ("network", 0.5), ("peer_wait", 0.4)]);
}

#[test]
fn a_collective_librarys_socket_is_a_wait_for_a_rank_on_another_host() {
    let mut scene = engine();
    let ts = scene.at(1);
    let name = "gloo_tcp_loop".into();
    scene.add(Thread {
        ts,
        thread: FRONT,
        process: FRONT,
        name,
        started_at: scene.at(0),
        ..Thread::default()
    });
    scene.always(FRONT, &[tick(600), in_loop(waited_on("inbound_socket", PORT, 400))]);
    each_second(&mut scene, "request", PORT, 400, 600);
    assert_close(&scene.idle(), &[("peer_wait", 4.8)]);
}
