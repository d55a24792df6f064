//! How imported logs and Prometheus series enter the ledger.

use std::ops::Range;

use whyidle_pipeline::Filter;
use whyidle_pipeline::tables::{Gap, Gpu, GpuSample, GpuState, Label, Server, ServerSample};
use whyidle_queries::advice::Options;
use whyidle_queries::{Accounting, PriceList, Request, TeamList};

use crate::fleet::{Fleet, at};
use crate::scene::{GPU, MIDNIGHT_US, Scene, Stored, assert_close, sums};

const HOUR: i64 = 3_600_000;
const UNKNOWN: &str = "unknown imported: no kernel evidence low";
const BY_CAUSE: &str =
    "SELECT concat_ws(' ', cause, resource, confidence), sum(gpu_seconds) FROM ledger GROUP BY 1";

fn log(id: &str, ms: Range<i64>) -> Scene {
    let mut scene = Scene::imported(id, MIDNIGHT_US, ms, None);
    scene.gpu(GPU);
    scene
}

/// From an exporter that names the pod of each GPU.
fn series(id: &str, ms: Range<i64>) -> Scene {
    let mut scene = log(id, ms);
    let (key, value) = ("whyidle.allocations".into(), "known".into());
    scene.add(Label { ts: at(0), run: None, key, value });
    scene
}

/// A server of the run `pod`, scraped each minute: its requests running, and its output tokens.
fn serve(scene: &mut Scene, scrapes: &[(i32, i64)]) {
    let (kind, run) = (Some("vllm".into()), Some("pod".into()));
    scene.add(Server { ts: at(0), server: 1, kind, port: 8000, run, ..Server::default() });
    for (minute, &(running, tokens)) in (1..).zip(scrapes) {
        scene.add(ServerSample {
            ts: at(minute * 60),
            since_ts: Some(at(minute * 60 - 60)),
            server: 1,
            running: Some(running),
            waiting: Some(0),
            output_tokens: Some(tokens),
            ..ServerSample::default()
        });
    }
}

#[test]
fn a_logs_idle_time_is_unknown_and_what_it_lacks_is_unobserved_with_its_reason() {
    // It crosses midnight, and then pauses for ten days.
    let back = 10 * 24 * HOUR;
    let mut scene = log("log", -10_000..back + 10_000);
    scene.sample(GPU, -10_000..10_000, Some(25)).sample(GPU, 10_000..20_000, Some(0));
    scene.sample(GPU, back..back + 10_000, Some(100));
    let missing = Some("[N/A]".into());
    let (gpu_uuid, method) = (GPU.into(), "import".into());
    let (ts, end_ts) = (at(20), at(23));
    scene.add(GpuSample { ts, end_ts, gpu_uuid, method, missing, ..GpuSample::default() });
    scene.add(Gap { ts: at(30), end_ts: scene.at(back), reason: "a pause".into() });
    let stored = Stored::new([&scene]);
    assert_close(
        &stored.sums(BY_CAUSE),
        &[
            ("busy medium", 15.0),
            (UNKNOWN, 25.0),
            ("unobserved [N/A] low", 3.0),
            ("unobserved the import has no sample low", 7.0),
            ("unobserved a pause low", (back / 1000 - 30) as f64),
        ],
    );
    // It is no agent's loss of evidence, and it takes rows by the hour.
    let counts = "SELECT 'events', count(*)::DOUBLE FROM events
                  UNION ALL SELECT 'blocks', count(*) // 10 FROM rules.blocks";
    assert_close(&stored.sums(counts), &[("events", 0.0), ("blocks", 24.0)]);
}

#[test]
fn an_import_has_the_seconds_and_episodes_that_an_agent_would_have_had() {
    let span = 59_300..200_700;
    let mut agent = Scene::new("agent", MIDNIGHT_US, span.clone(), Some(3.0));
    let mut import = Scene::imported("import", MIDNIGHT_US, span, Some(3.0));
    for (scene, gpu) in [(&mut agent, "GPU-agent"), (&mut import, "GPU-import")] {
        scene.gpu(gpu).run("a", "a", &[]).run("b", "b", &[]);
        scene.give(gpu, "a", 1, 59_300..200_700).give(gpu, "b", 3, 100_000..190_000);
        let samples = [(400, 100), (1000, 0), (300, 37), (65_200, 0), (2000, 90), (50_123, 12)];
        let end = samples.iter().fold(59_300, |ms, (length_ms, busy_percent)| {
            scene.sample(gpu, ms..ms + length_ms, Some(*busy_percent));
            ms + length_ms
        });
        scene.sample(gpu, end + 3500..200_700, Some(0));
    }
    let stored = Stored::new([&agent, &import]);
    for (view, key, value) in [
        ("timeline", "ts, run, state, share_method", "gpu_seconds + 1000 * cost"),
        ("ledger", "ts, run, state", "gpu_seconds"),
        ("marked_time", "ts, run, state, marks", "gpu_seconds"),
        ("idle_episodes", "started_at, ended_at, run, ended_by", "gpu_seconds"),
    ] {
        let found = stored.sums(&format!(
            "SELECT concat_ws(' ', gpu_uuid, {key}), sum({value}) FROM {view} GROUP BY 1"
        ));
        let of = |gpu| {
            let rows = found.iter().filter_map(|(key, sum)| Some((key.strip_prefix(gpu)?, *sum)));
            rows.collect::<Vec<_>>()
        };
        let imported = of("GPU-import").into_iter().map(|(key, sum)| (key.into(), sum)).collect();
        assert!(of("GPU-agent").len() > 3, "{view}: {found:?}");
        assert_close(&imported, &of("GPU-agent"));
    }
    let repeated = "SELECT cause, count(*)::DOUBLE FROM ledger WHERE source = 'import'
                    GROUP BY ts, run, cause, resource, share_method HAVING count(*) > 1";
    assert_close(&stored.sums(repeated), &[]);
}

#[test]
fn pod_labels_gauges_slices_and_xids_say_more_where_the_data_has_them() {
    let mut scene = series("series", 0..600_000);
    scene.run("pod", "chat", &[]).give(GPU, "pod", 1, 0..360_000);
    // A request is seen at 3:00, and one comes and goes before 6:00.
    serve(&mut scene, &[(0, 0), (0, 0), (1, 0), (0, 0), (0, 0), (0, 9)]);
    scene.sample(GPU, 0..420_000, Some(0));
    // Something outside Kubernetes uses it.
    scene.sample(GPU, 420_000..480_000, Some(50)).sample(GPU, 480_000..600_000, Some(0));
    scene.event("xid", 570_000, Some(79));
    scene.gpu("GPU-1").layout("GPU-1", 0..600_000, &[("MIG-a", 3)]);
    scene.mig_sample(("GPU-1", Some("MIG-a")), 0..600_000, Some(100));
    scene.mig_sample(("GPU-1", None), 0..600_000, Some(0));
    let stored = Stored::new([&scene]);
    let sql = "SELECT concat_ws(' ', gpu_uuid, mig_uuid, workload, phase, cause, nullif(resource, 'imported: no kernel evidence')),
                      sum(gpu_seconds)
               FROM ledger GROUP BY 1";
    assert_close(
        &stored.sums(sql),
        &[
            ("GPU-0 chat no_demand port 8000", 180.0),
            ("GPU-0 chat unknown", 180.0),
            ("GPU-0 unallocated", 150.0),
            ("GPU-0 busy", 30.0),
            ("GPU-0 unknown", 30.0),
            ("GPU-0 gpu_fault Xid 79", 30.0),
            ("GPU-1 MIG-a busy", 600.0 * 3.0 / 7.0),
            ("GPU-1 unallocated", 600.0 * 4.0 / 7.0),
        ],
    );
}

#[test]
fn an_agent_wins_over_imports_and_of_those_one_with_a_reading_and_then_an_owner() {
    let mut agent = Scene::new("agent", MIDNIGHT_US, 0..60_000, None);
    agent.gpu(GPU).sample(GPU, 0..30_000, Some(0));
    let mut plain = log("z-log", 0..300_000);
    plain.sample(GPU, 0..250_000, Some(100));
    let mut scenes = vec![agent, plain];
    for id in ["series", "the same again"] {
        let mut scene = series(id, 0..240_000);
        scene.run("pod", "chat", &[]).give(GPU, "pod", 1, 0..240_000);
        scene.sample(GPU, 0..100_000, Some(100)).sample(GPU, 115_500..240_000, Some(100));
        serve(&mut scene, &[(1, 1), (1, 10), (1, 100), (1, 1000)]);
        scenes.push(scene);
    }
    for scene in &mut scenes[1..] {
        for ts in [at(10), at(120)] {
            scene.add(GpuState { ts, gpu_uuid: GPU.into(), ..GpuState::default() });
        }
    }
    let stored = Stored::new(&scenes);
    let sql = "SELECT concat_ws(' ', source, run, state), sum(gpu_seconds) FROM ledger GROUP BY 1
               UNION ALL SELECT 'tokens', sum(output_tokens) FROM serving
               UNION ALL SELECT 'served seconds', sum(gpu_seconds) FROM serving
               UNION ALL SELECT 'polls', count(*) FROM gpu_metrics";
    assert_close(
        &stored.sums(sql),
        &[
            ("nvml idle", 30.0),
            ("nvml unobserved", 30.0),
            ("import pod busy", 164.5),
            ("import busy", 25.5),
            ("import unobserved", 50.0),
            ("tokens", 1110.0),
            ("served seconds", 164.5),
            ("polls", 1.0),
        ],
    );
}

#[test]
fn prices_teams_and_filters_can_change_in_the_middle_of_a_sample() {
    let mut scene = log("log", 0..2 * HOUR);
    scene.run("pod", "w", &[]).give(GPU, "pod", 1, 0..2 * HOUR).sample(GPU, 0..2 * HOUR, Some(50));
    let fleet = Fleet::new(&[scene]);
    let prices =
        "gpu_model,valid_from,valid_to,price_per_hour\n*,,DAY 00:00:20,3600\n*,DAY 00:00:20,,7200";
    let teams = "workload,valid_from,valid_to,team\nw,,DAY 00:00:45,old\nw,DAY 00:00:45,,new";
    let request = Request {
        filter: Filter { since: Some(at(5)), until: Some(at(3700)), ..Filter::default() },
        prices: Some(PriceList::read(&fleet.file("prices.csv", prices)).unwrap()),
        ..Request::default()
    };
    let mut accounting = Accounting::default();
    accounting.teams = Some(TeamList::read(&fleet.file("teams.csv", teams)).unwrap());
    let session = fleet.open(&request, &accounting).unwrap();
    let costs = sums(&session, "SELECT team, sum(cost) FROM ledger GROUP BY 1");
    assert_close(&costs, &[("old", 15.0 + 2.0 * 25.0), ("new", 2.0 * 3655.0)]);
}

#[test]
fn an_import_neither_begins_nor_ends_a_fault_where_an_agent_watched() {
    let mut agent = Scene::new("agent", MIDNIGHT_US, 0..60_000, None);
    agent.gpu(GPU).sample(GPU, 0..60_000, Some(0)).event("xid", 20_000, Some(79));
    // The exporter goes on giving the last value that it read.
    let mut stale = series("series", 0..60_000);
    stale.sample(GPU, 0..30_000, Some(0)).sample(GPU, 30_000..60_000, Some(100));
    stale.event("xid", 5000, Some(48));
    let sql = "SELECT resource, sum(gpu_seconds) FROM ledger WHERE cause = 'gpu_fault' GROUP BY 1";
    assert_close(&Stored::new([&agent, &stale]).sums(sql), &[("Xid 79", 40.0)]);
}

#[test]
fn advice_goes_by_gauges_where_there_are_any_and_frees_nothing_of_an_unknown_owner() {
    // The same hour without the server's series, which must lose whatever its name is.
    let mut scenes = [series("a", 0..HOUR), series("z", 0..HOUR), log("log", 0..HOUR)];
    for scene in &mut scenes[..2] {
        scene.gpu("GPU-1").run("pod", "chat", &[]).give("GPU-1", "pod", 1, 0..HOUR);
        scene.sample("GPU-1", 0..60_000, Some(80)).sample("GPU-1", 60_000..HOUR, Some(0));
    }
    // For twenty minutes, requests come and go between two readings of the GPU.
    serve(&mut scenes[0], &[[(0, 5); 20], [(0, 0); 20], [(0, 0); 20]].concat());
    scenes[2].sample(GPU, 0..HOUR, Some(0));
    let fleet = Fleet::new(&scenes);
    let session = fleet.open(&Request::default(), &Accounting::default()).unwrap();
    let advice = session.advise(&Options::default()).unwrap();
    let minutes = |hours: f64| (hours * 60.0).round();
    assert_eq!(minutes(advice.totals.waiting_gpu_hours), 40.0);
    assert_eq!(minutes(advice.totals.ownerless_gpu_hours), 60.0);
    assert_eq!(minutes(advice.saving.gpu_hours_freed), 35.0);
    assert_eq!(advice.scale_to_zero[0].cold_start_source, "default");
    assert!(advice.warnings.concat().contains("imported time"), "{:?}", advice.warnings);
}

#[test]
fn a_made_up_uuid_gives_way_to_a_real_one_of_the_same_host_and_index() {
    let scenes = [
        ("GPU-a", 0, 0..60_000),
        ("GPU-made-up", 0, 30_000..90_000),
        ("GPU-made-up-too", 1, 0..50_000),
        ("GPU-b", 0, 0..40_000),
    ];
    let scenes = scenes.map(|(uuid, index, ms)| {
        let mut scene = Scene::imported(uuid, MIDNIGHT_US, ms, None);
        let ts = scene.at(0);
        scene.add(Gpu { ts, gpu_uuid: uuid.into(), gpu_index: Some(index), ..Gpu::default() });
        if uuid.contains("made-up") {
            let (key, value) = ("whyidle.made-up-uuids".into(), "true".into());
            scene.add(Label { ts, run: None, key, value });
        }
        scene
    });
    let found = Stored::new(&scenes)
        .sums("SELECT gpu_uuid, round(sum(gpu_seconds)) FROM ledger GROUP BY 1");
    let expected =
        [("GPU-a", 60.0), ("GPU-b", 40.0), ("GPU-made-up", 30.0), ("GPU-made-up-too", 50.0)];
    assert_eq!(found, expected.map(|(uuid, seconds)| (uuid.to_owned(), seconds)).into());
}
