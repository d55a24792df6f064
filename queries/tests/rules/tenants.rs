//! What a neighbour, or a second daemon, must not change about a run's time.

use whyidle_pipeline::tables::{CpuSample, Process, Thread, ThreadSum};
use whyidle_queries::Request;

use crate::scene::{GPU, MIDNIGHT_US, Scene, Stored, assert_close, spent};
use crate::sharing::{BUSY, BY_RUN_AND_CAUSE, by_use, card, hold, member, work};

const PORT: &str = "port 80";

fn in_cuda(scene: &mut Scene, thread: i64, samples: i32, seconds: impl Iterator<Item = i64>) {
    for ts in Vec::from_iter(seconds.map(|second| scene.at(second * 1000))) {
        let state = "running".into();
        scene.add(CpuSample { ts, thread, state, in_cuda: true, samples, ..Default::default() });
    }
}

#[test]
fn a_server_beside_a_trainer_has_no_demand_whatever_nvml_says_of_processes() {
    let figures = ["all", "some", "none", "mps"];
    let cases = figures.into_iter().flat_map(|figures| [(figures, 0), (figures, 4)]);
    let scenes = Vec::from_iter(cases.zip(0..).map(|((figures, requests), minute)| {
        let id = format!("{figures}-{requests}");
        let mut scene = Scene::new(&id, MIDNIGHT_US + minute * 60_000_000, 0..25_000, None);
        scene.gpu(GPU);
        (0..25_000).step_by(200).for_each(|ms| _ = scene.sample(GPU, ms..ms + 200, Some(60)));
        for (process, run) in [(1, "server"), (2, "trainer")] {
            member(scene.run(run, run, &[]).give(GPU, run, 1, 0..25_000), process, run, run);
            // The trainer's is for its metrics.
            scene.socket(process, "listen", PORT, 0..25_000);
        }
        scene.always(2, &[spent("running", 600), spent("timer", 400)]);
        in_cuda(&mut scene, 2, 25, 0..25);
        let asked = || (4..).step_by(6).take(requests);
        for second in 0..25 {
            let busy_ms = if asked().any(|at| at == second) { 100 } else { 0 };
            let (detail, ended_by) = (Some("event_loop".into()), Some("interrupt".into()));
            let waiting = ThreadSum { detail, ended_by, ..spent("epoll", 1000 - busy_ms) };
            scene.during(second, 1, &[spent("running", busy_ms), waiting]);
        }
        asked().for_each(|at| _ = scene.socket(1, "request", PORT, at * 1000..at * 1000 + 100));
        in_cuda(&mut scene, 1, 5, asked());
        if figures == "mps" {
            member(&mut scene, 3, "mps", "nvidia-cuda-mps");
            hold(&mut scene, 0..25, &[(1, "mps", 1), (2, "mps", 1), (3, "compute", 1)]);
            work(&mut scene, 3, 60, 0..25);
        } else {
            hold(&mut scene, 0..25, &[(1, "compute", 1), (2, "compute", 1)]);
        }
        if figures == "all" {
            work(&mut scene, 1, 10, asked());
            work(&mut scene, 2, 55, 0..25);
        } else if figures == "some" {
            work(&mut scene, 2, 55, (0..25).step_by(6));
        }
        scene
    }));
    let found = Stored::new(&scenes).sums(
        "SELECT concat_ws(' ', recording_id, run, cause), sum(gpu_seconds) FROM rules.entries
         WHERE (run, cause) IN (('server', 'no_demand'), ('trainer', 'sleep')) GROUP BY 1",
    );
    // Each has 5 s of idle time.
    assert!(found.len() == 16 && found.values().all(|seconds| *seconds > 4.8), "{found:?}");
}

#[test]
fn two_daemons_that_name_a_pod_differently_do_not_make_it_two_tenants() {
    let scenes = [("old", "pod-1234"), ("new", "train@1234")].map(|(id, run)| {
        let mut scene = Scene::new(id, MIDNIGHT_US, 0..10_000, None);
        scene.gpu(GPU).sample(GPU, 0..10_000, Some(0)).run(run, run, &[]);
        member(scene.give(GPU, run, 1, 0..10_000), 1, run, "train");
        hold(scene.always(1, &[spent("file", 1000)]), 0..10, &[(1, "compute", 1)]);
        scene
    });
    assert_close(&Stored::new(&scenes).idle_by("cause"), &[("storage", 10.0)]);
}

#[test]
fn a_pod_that_only_sleeps_until_a_program_is_started_in_it_leaves_its_card_unused() {
    let mut scene = card(0);
    scene.give(GPU, "b", 1, 0..300).give(GPU, "a", 1, 300..10_000);
    member(&mut scene, 1, "a", "sleep");
    let (ts, run) = (scene.at(6000), Some("a".into()));
    let row = Process { ts, process: 2, parent: Some(1), run, traced: true, ..Default::default() };
    scene.add(Process { name: Some("python".into()), started_at: Some(ts), ..row });
    scene.add(Thread { ts, started_at: ts, thread: 2, process: 2, ..Default::default() });
    scene.always(1, &[spent("timer", 1000)]).always(2, &[spent("timer", 1000)]);
    hold(&mut scene, 0..8, &[]);
    hold(&mut scene, 8..10, &[(2, "compute", 1)]);
    let expected = [
        ("b allocated_unused exclusive", 0.3),
        ("a allocated_unused exclusive", 5.7),
        ("a sleep exclusive", 4.0),
    ];
    assert_close(&scene.idle_by("concat_ws(' ', run, cause, share_method)"), &expected);
}

#[test]
fn by_use_work_goes_to_neither_a_tenant_that_has_let_go_nor_an_idle_unknown_holder() {
    let mut left = card(100);
    left.give(GPU, "a", 1, 0..10_000).give(GPU, "b", 1, 0..10_000);
    member(&mut left, 1, "a", "one");
    member(&mut left, 2, "b", "two");
    hold(&mut left, 0..3, &[(1, "compute", 1)]);
    hold(&mut left, 3..10, &[(2, "compute", 1)]);
    work(&mut left, 1, 100, 0..3);
    assert_close(&by_use(&[&left], BUSY), &[("a used", 3.0), ("b used", 7.0)]);

    let mut scene = card(100);
    scene.give(GPU, "a", 1, 0..10_000).give(GPU, "b", 1, 0..10_000);
    member(&mut scene, 1, "a", "one");
    hold(&mut scene, 0..10, &[(1, "compute", 1), (9, "compute", 1)]);
    work(&mut scene, 1, 100, 0..6);
    work(&mut scene, 9, 100, 6..10);
    let expected = [("a used", 6.0), ("a request", 2.0), ("b request", 2.0)];
    assert_close(&by_use(&[&scene], BUSY), &expected);
}

#[test]
fn a_report_on_one_tenant_begins_with_its_own_finding() {
    let mut scene = card(0);
    scene.give(GPU, "a", 3, 0..10_000).give(GPU, "b", 1, 0..10_000);
    member(&mut scene, 1, "a", "train");
    hold(scene.always(1, &[spent("file", 1000)]), 0..10, &[(1, "compute", 1)]);
    let only_b = Request { run: Some("b".into()), ..Request::default() };
    let stored = Stored::asking([&scene], &only_b);
    let expected = [("a storage", 7.5), ("b allocated_unused", 2.5)];
    assert_close(&stored.sums(BY_RUN_AND_CAUSE), &expected);
    let causes = stored.session.report().unwrap().findings.into_iter().map(|it| it.cause);
    assert_eq!(Vec::from_iter(causes), ["allocated_unused", "storage"]);
}
