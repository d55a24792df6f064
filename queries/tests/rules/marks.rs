//! Marks divide the ledger's time, and neither add to it nor change a cause.

use std::collections::BTreeMap;
use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use whyidle_pipeline::tables::{GpuProcessSample, Mark, Process, Run};
use whyidle_queries::Request;

use crate::conservation;
use crate::scene::{FEEDER, GPU, MIDNIGHT_US, Scene, Stored, assert_close, spent};

/// Numbers the marks of one run of a scene.
struct Sender<'a> {
    scene: &'a mut Scene,
    run: &'a str,
    sent: i64,
}

impl<'a> Sender<'a> {
    fn new(scene: &'a mut Scene, run: &'a str) -> Self {
        Self { scene, run, sent: 0 }
    }

    fn row(&mut self, name: &str, ms: Range<i64>) -> Mark {
        self.sent += 1;
        let (ts, end_ts) = (self.scene.at(ms.start), self.scene.at(ms.end));
        let (name, run, source) = (name.into(), self.run.into(), "python".into());
        Mark { ts, end_ts, mark: self.sent, name, run, source, ..Mark::default() }
    }

    fn send(&mut self, name: &str, process: Option<i64>, ms: Range<i64>) -> &mut Self {
        let row = Mark { process, ..self.row(name, ms) };
        self.scene.add(row);
        self
    }
}

/// A run's GPU-seconds by an expression on `marked_time`.
fn seconds_by(stored: &Stored, key: &str, condition: &str) -> BTreeMap<String, f64> {
    stored.sums(&format!(
        "SELECT {key}, sum(gpu_seconds) FROM marked_time WHERE {condition} GROUP BY 1"
    ))
}

/// A recording whose run holds a GPU of the same name, and sleeps.
fn holding(id: &str, process: i64, ms: Range<i64>) -> Scene {
    let mut scene = Scene::new(id, MIDNIGHT_US, ms.clone(), Some(3600.0));
    scene.gpu(id).process(process, true).always(process, &[spent("timer", 1000)]);
    ms.step_by(1000).for_each(|ms| _ = scene.poll(id, ms, &[(process, Some(1))]));
    scene
}

/// From before a midnight until after it, on an idle GPU.
fn nested() -> Scene {
    let mut scene = holding("nested", 10, -10_000..20_000);
    scene.sample("nested", -10_000..20_000, Some(0));
    let mut sender = Sender::new(&mut scene, "nested");
    sender.send("epoch", None, -8000..8000).send("load", Some(10), -8000..-5500);
    sender.send("first_token", None, 1000..1000);
    // A request that arrives during another's decoding does not take over from it.
    for start in (0..3000).step_by(10) {
        sender.send("request", Some(10), start..start + 3010);
    }
    sender.send("decode", Some(10), 1005..2005);
    for index in 0..100 {
        sender.send(&format!("GET /{index:03}"), None, 10_000 + index..12_000);
    }
    // The checkpoint of a mark that was closed later, and of one that never was.
    let closed = sender.row("save", 13_000..14_000);
    let (end_ts, hung) = (sender.scene.at(13_500), sender.row("hung", 16_000..17_000));
    scene.add(Mark { is_open: true, end_ts, ..closed.clone() }).add(closed);
    scene.add(Mark { is_open: true, ..hung });
    scene
}

/// The GPU rests during a mark in each 1.01 s, which drifts across the driver's 200 ms samples.
fn pulsed(id: &str, process: i64, rest_ms: i64) -> Scene {
    let mut scene = holding(id, process, 0..20_000);
    for start in (0..20_000).step_by(200) {
        let busy_ms = (start..start + 200).filter(|ms| (ms + 1010 - 30) % 1010 >= rest_ms).count();
        scene.sample(id, start..start + 200, Some(busy_ms as i32 / 2));
    }
    let mut sender = Sender::new(&mut scene, id);
    (30..20_000).step_by(1010).for_each(|ms| _ = sender.send("io", None, ms..ms + rest_ms));
    scene
}

/// Two marks meet within a second, and a third is too short to have a second of its own.
fn changing() -> Scene {
    let mut scene = Scene::new("changing", MIDNIGHT_US, 0..5000, None);
    scene.gpu("c").process(50, true).sample("c", 0..5000, Some(0)).poll("c", 0, &[(50, None)]);
    for second in [0, 1] {
        scene.during(second, 50, &[spent("file", 1000)]);
        scene.during(second + 3, 50, &[spent("timer", 1000)]);
    }
    scene.during(2, 50, &[spent("file", 500), spent("running", 200), spent("timer", 300)]);
    let mut sender = Sender::new(&mut scene, "changing");
    sender.send("read", None, 0..2500).send("parse", None, 2500..2700);
    sender.send("rest", None, 2700..5000);
    scene
}

/// Two marks take turns, and neither ever has a whole second.
fn alternating() -> Scene {
    let mut scene = Scene::new("turns", MIDNIGHT_US, 0..18_000, None);
    scene.gpu("t").process(60, true).sample("t", 0..18_000, Some(0)).poll("t", 0, &[(60, None)]);
    for second in 0..18 {
        let reading = (0..1000).filter(|ms| (second * 1000 + ms) % 1800 < 900).count() as i32;
        scene.during(second, 60, &[spent("file", reading), spent("timer", 1000 - reading)]);
    }
    let mut sender = Sender::new(&mut scene, "turns");
    for ms in (0..18_000).step_by(1800) {
        sender.send("read", None, ms..ms + 900).send("rest", None, ms + 900..ms + 1800);
    }
    scene
}

/// A command lets go of its GPU and goes on. Then a stranger takes it. A second GPU is never used.
fn releasing() -> Scene {
    let mut scene = Scene::new("releasing", MIDNIGHT_US, 0..12_000, None);
    let (ts, name) = (scene.at(0), Some("stranger".into()));
    scene.process(70, true).add(Process { ts, process: 71, pid: 71, name, ..Process::default() });
    for gpu in ["r", "spare"] {
        scene.gpu(gpu).sample(gpu, 0..12_000, Some(0));
    }
    for ms in (0..12_000).step_by(1000) {
        let holder = [Some((70, None)), None, Some((71, None))][ms as usize / 4000];
        scene.poll("r", ms, holder.as_slice()).poll("spare", ms, &[]);
    }
    Sender::new(&mut scene, "releasing").send("upload", None, 2000..12_000);
    scene
}

/// A launcher, a rank on each of two GPUs, and a data loader of the second rank. That rank also has an
/// unused context on the first GPU.
fn ranks() -> Scene {
    let mut scene = Scene::new("ranks", MIDNIGHT_US, 0..10_000, None);
    for (process, parent) in [(40, None), (41, Some(40)), (42, Some(40)), (43, Some(42))] {
        let (ts, name, run) = (scene.at(0), Some("python".into()), Some("ranks".into()));
        scene.add(Process {
            ts,
            process,
            parent,
            pid: process as i32,
            name,
            run,
            ..Process::default()
        });
    }
    for (gpu, process, holders) in
        [("a", 41, &[(41, None), (42, None)][..]), ("b", 42, &[(42, None)])]
    {
        scene.gpu(gpu).sample(gpu, 0..10_000, Some(50)).poll(gpu, 0, holders);
        let (ts, gpu_uuid) = (scene.at(5000), gpu.into());
        scene.add(GpuProcessSample {
            ts,
            gpu_uuid,
            process,
            busy_percent: 50,
            ..Default::default()
        });
    }
    let mut sender = Sender::new(&mut scene, "ranks");
    sender.send("launch", Some(40), 0..1000).send("first", Some(41), 1000..3000);
    sender.send("second", Some(42), 2000..5000).send("loader", Some(43), 6000..10_000);
    scene
}

#[test]
fn time_goes_to_the_innermost_mark_of_whoever_holds_the_gpu() {
    let scenes = [nested(), pulsed("long", 20, 300), pulsed("short", 30, 100), changing(), ranks()];
    let stored = Stored::new(scenes.iter().chain(&[alternating(), releasing()]));

    let by_mark = seconds_by(&stored, "if(mark LIKE 'GET %', 'GET', mark)", "run = 'nested'");
    let expected = [
        ("epoch", 7.5),
        ("load", 2.5),
        ("request", 5.0),
        ("decode", 1.0),
        ("GET", 0.032),
        ("(others)", 1.968),
        ("save", 1.0),
        ("hung", 4.0),
        ("NULL", 7.0),
    ];
    assert_close(&by_mark, &expected);
    let under_epoch = seconds_by(&stored, "cause", "list_contains(marks, 'epoch')");
    assert_close(&under_epoch, &[("sleep", 16.0)]);
    let lists = seconds_by(&stored, "array_to_string(marks, '>')", "mark IN ('load', 'decode')");
    assert_close(&lists, &[("epoch>load", 2.5), ("epoch>request>decode", 1.0)]);

    let pulses = seconds_by(&stored, "run || ' ' || state", "mark = 'io'");
    assert_close(&pulses, &[("long idle", 6.0), ("short idle", 2.0)]);

    let causes = seconds_by(&stored, "mark || ' ' || cause", "run = 'changing'");
    assert_close(&causes, &[("read storage", 2.5), ("parse cpu", 0.2), ("rest sleep", 2.3)]);

    // Dividing each second by length alone would give them two thirds.
    let turns = seconds_by(&stored, "mark || ' ' || cause", "run = 'turns'");
    assert!(turns["read storage"].min(turns["rest sleep"]) > 0.85 * 9.0, "{turns:?}");

    let whose = "concat_ws(' ', gpu_uuid, if(cause = 'unallocated', 'free', workload))";
    let uploading = seconds_by(&stored, whose, "mark = 'upload'");
    assert_eq!(Vec::from_iter(uploading.keys()), ["r free", "r releasing"]);

    let by_gpu = seconds_by(&stored, "mark || ' ' || gpu_uuid", "run = 'ranks' AND mark NOT NULL");
    let expected = [
        ("launch a", 1.0),
        ("launch b", 1.0),
        ("first a", 2.0),
        ("second b", 3.0),
        ("loader b", 4.0),
    ];
    assert_close(&by_gpu, &expected);

    let listed = stored.sums(
        "SELECT concat_ws(' ', mark, run, source, is_moment, is_open, ended_at IS NULL), seconds
         FROM marks WHERE mark IN ('epoch', 'first_token', 'save', 'hung')",
    );
    let keys: Vec<_> = listed.iter().map(|(row, seconds)| format!("{row} {seconds}")).collect();
    assert_eq!(
        keys,
        [
            "epoch nested python false false false 16",
            "first_token nested python true false false 0",
            "hung nested python false true true 4",
            "save nested python false false false 1",
        ]
    );

    let under = stored.session.marks(Some("nested"), Some("request")).unwrap();
    let rows = under.marks.iter().map(|mark| &mark.figures);
    let rows: Vec<_> =
        rows.map(|row| (row.mark.as_deref().unwrap(), row.spans, row.moments)).collect();
    assert_eq!(rows, [("request", 300, 0), ("decode", 1, 0), ("first_token", 0, 1)]);
    assert!((under.marks[0].figures.inclusive_gpu_seconds - 6.0).abs() < 1e-6);

    let columns = stored.sums(
        "SELECT 'extra: ' || replace(marked.columns, plain.columns, ''), 1.0::DOUBLE
         FROM views AS marked, views AS plain WHERE marked.name = 'marked_time' AND plain.name = 'timeline'",
    );
    assert_close(&columns, &[("extra: , mark, marks", 1.0)]);
}

#[test]
fn marks_hold_whichever_recording_wins_the_second() {
    // Both see the same process, each under a name of its own. Only one traces it, and so wins.
    let recording = |id: &'static str, traced| {
        let mut scene = Scene::new(id, MIDNIGHT_US, 0..10_000, None);
        let (ts, run, name) = (scene.at(0), Some(id.into()), Some("python".into()));
        let job = Process { ts, pid: 77, name, started_at: Some(ts), ..Process::default() };
        scene.add(Process { process: FEEDER, run, traced, ..job.clone() }).thread(FEEDER, FEEDER);
        scene.add(Process { process: 2, pid: 78, run: Some("neighbour".into()), ..job });
        scene.add(Run { ts, run: "neighbour".into(), started_at: ts, ..Run::default() });
        scene.gpu(GPU).sample(GPU, 0..10_000, Some(0)).poll(GPU, 0, &[(FEEDER, None), (2, None)]);
        scene
    };
    let (mut winner, mut loser) = (recording("winner", true), recording("loser", false));
    Sender::new(&mut winner, "winner").send("early", None, 0..2000);
    Sender::new(&mut loser, "loser").send("late", Some(FEEDER), 4000..10_000);

    let key = "run || ' ' || mark";
    let both = Stored::new([&winner, &loser]);
    let expected = [("winner early", 1.0), ("winner late", 3.0)];
    assert_close(&seconds_by(&both, key, "mark NOT NULL"), &expected);

    let request = Request { run: Some("loser".into()), ..Request::default() };
    let one = Stored::asking([&winner, &loser], &request);
    let expected = [("loser early", 1.0), ("loser late", 3.0)];
    assert_close(&seconds_by(&one, key, "mark NOT NULL"), &expected);
    assert_close(&one.sums("SELECT mark, seconds FROM marks"), &[("early", 2.0), ("late", 6.0)]);
}

/// Name, process, start after the recording's, and length.
fn marks() -> impl Strategy<Value = Vec<(u8, Option<i64>, i64, i64)>> {
    let length = prop_oneof![Just(0), 1..400_i64, 1..30_000_i64];
    prop::collection::vec((0..45_u8, prop::option::of(1..9_i64), -500..60_000_i64, length), 150)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3, rng_seed: RngSeed::Fixed(6), failure_persistence: None, max_shrink_iters: 10,
        ..ProptestConfig::default()
    })]

    #[test]
    fn marked_time_conserves(plans in prop::collection::vec((conservation::plan(), marks()), 6)) {
        let scenes = plans.iter().enumerate().map(|(id, (plan, marks))| {
            let (mut scene, run) = (conservation::scene(id, plan), id.to_string());
            let mut sender = Sender::new(&mut scene, &run);
            for &(name, process, ms, length_ms) in marks {
                let start_ms = plan.start_ms + ms;
                sender.send(&format!("m{name}"), process, start_ms..start_ms + length_ms);
            }
            scene
        });
        let stored = Stored::new(&scenes.collect::<Vec<_>>());
        let found = stored.sums(
            "WITH marked AS MATERIALIZED (FROM marked_time), differences AS (
                 SELECT * EXCLUDE (gpu_seconds, cost), abs(sum(gpu_seconds)) + 1000 * abs(sum(cost)) AS difference
                 FROM (SELECT * EXCLUDE (mark, marks) FROM marked
                       UNION ALL SELECT * REPLACE (-gpu_seconds AS gpu_seconds, -cost AS cost) FROM timeline)
                 GROUP BY ALL
             )
             SELECT 'difference', max(difference) FROM differences
             UNION ALL SELECT 'least', min(gpu_seconds) FROM marked
             UNION ALL SELECT 'marked', sum(gpu_seconds) FROM marked WHERE mark NOT NULL",
        );
        prop_assert!(found["difference"] < 1e-9 && found["least"] > 0.0 && found["marked"] > 1.0, "{found:?}");
    }
}
