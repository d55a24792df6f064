//! Runs divided into stages. Each has GPUs of its own on one daemon's host, at a cost of 1 a second.

use std::ops::Range;

use whyidle_pipeline::tables::*;
use whyidle_pipeline::{Filter, Timestamp};
use whyidle_queries::{Request, cold_starts};

use crate::scene::{MIDNIGHT_US, Scene, Stored, assert_close, spent, waited_on};

const END: i64 = 130;
const MIB: i64 = 1 << 20;

/// A run with one GPU. Its times are in seconds.
struct Job<'a> {
    scene: &'a mut Scene,
    run: &'static str,
    gpu: String,
    process: i64,
    /// The holder and its memory in MiB at each second's poll.
    held: Vec<Option<(i64, i64)>>,
    busy_percent: Vec<i32>,
}

impl<'a> Job<'a> {
    fn new(scene: &'a mut Scene, run: &'static str, gpu: i64, life: Range<i64>) -> Self {
        let (ts, ended_at) = (scene.at(0), (life.end < END).then(|| scene.at(life.end * 1000)));
        scene.add(Run {
            ts,
            run: run.into(),
            workload: run.into(),
            kind: "pod".into(),
            started_at: scene.at(life.start * 1000),
            ended_at,
            ..Run::default()
        });
        let (process, gpu) = (100 * gpu, format!("GPU-{gpu}"));
        scene.gpu(&gpu).give(&gpu, run, 1, life.start.max(0) * 1000..life.end * 1000);
        let (held, busy_percent) = (vec![None; END as usize], vec![0; END as usize]);
        Self { scene, run, gpu, process, held, busy_percent }
    }

    fn at(&self, second: i64) -> Timestamp {
        self.scene.at(second * 1000)
    }

    fn spawn(&mut self, life: Range<i64>) -> &mut Self {
        self.process += 1;
        let (ts, process, started_at) = (self.at(0), self.process, self.at(life.start));
        let ended_at = (life.end < END).then(|| self.at(life.end));
        self.scene.add(Process {
            ts,
            process,
            pid: process as i32,
            name: Some("python".into()),
            run: Some(self.run.into()),
            traced: true,
            started_at: Some(started_at),
            ended_at,
            ..Process::default()
        });
        let thread = Thread { ts, thread: process, process, ..Thread::default() };
        self.scene.add(Thread { started_at, ended_at, ..thread });
        self
    }

    fn spends(&mut self, seconds: Range<i64>, way: ThreadSum) -> &mut Self {
        for second in seconds {
            self.scene.during(second, self.process, std::slice::from_ref(&way));
        }
        self
    }

    fn computes(&mut self, seconds: Range<i64>) -> &mut Self {
        self.spends(seconds, spent("running", 1000))
    }

    fn is_in_driver(&mut self, seconds: Range<i64>) -> &mut Self {
        let way = ThreadSum { cuda_call: Some("other".into()), ..spent("gpu_device", 1000) };
        self.spends(seconds, way)
    }

    fn downloads(&mut self, seconds: Range<i64>) -> &mut Self {
        self.spends(seconds, waited_on("outbound_socket", "10.0.0.1:443", 1000))
    }

    /// Faults in 500 MB a second, of weights on `/models` or else of libraries.
    fn faults(&mut self, seconds: Range<i64>, are_weights: bool) -> &mut Self {
        for second in seconds.clone() {
            self.scene.add(ProcessRead {
                ts: self.at(second + 1),
                since_ts: self.at(second),
                process: self.process,
                storage_bytes: Some(500_000_000),
                mapped_bytes: Some(400_000_000),
                mapped_mount: are_weights.then(|| "/models".into()),
                ..ProcessRead::default()
            });
        }
        let (ts, run) = (self.at(0), self.run.into());
        self.scene.add(Mount { ts, run, mount: "/models".into(), kind: "nfs".into() });
        self.spends(seconds, waited_on("file", if are_weights { "/models" } else { "/" }, 1000))
    }

    /// Waits for storage all the time, and gets 200 kB a second.
    fn crawls(&mut self, seconds: Range<i64>, detail: &str) -> &mut Self {
        for second in seconds.clone() {
            self.scene.add(ProcessRead {
                ts: self.at(second + 1),
                since_ts: self.at(second),
                process: self.process,
                call_bytes: Some(200_000),
                calls: Some(25),
                code_bytes: Some(0),
                ..ProcessRead::default()
            });
        }
        let way = ThreadSum { detail: Some(detail.into()), ..waited_on("file", "/", 1000) };
        self.spends(seconds, way)
    }

    fn holds(&mut self, polls: Range<i64>, mib: i64) -> &mut Self {
        polls.for_each(|second| self.held[second as usize] = Some((self.process, mib)));
        self
    }

    fn works(&mut self, seconds: Range<i64>, busy_percent: i32) -> &mut Self {
        for second in seconds {
            self.busy_percent[second as usize] = busy_percent;
            self.scene.add(GpuProcessSample {
                ts: self.at(second + 1),
                gpu_uuid: self.gpu.clone(),
                process: self.process,
                busy_percent,
                ..GpuProcessSample::default()
            });
        }
        self
    }

    fn socket(&mut self, kind: &str, ms: Range<i64>) -> &mut Self {
        self.scene.socket(self.process, kind, "port 8000", ms);
        self
    }

    fn marks_token(&mut self, second: i64) -> &mut Self {
        let (ts, name, run) = (self.at(second), "first_token".into(), self.run.into());
        self.scene.add(Mark { ts, end_ts: ts, mark: self.process, name, run, ..Mark::default() });
        self
    }

    /// A scrape that counts a token, which took from 0.25 to 0.75 s.
    fn counts_token(&mut self, since: i64, second: i64) -> &mut Self {
        let (ts, server, run) = (self.at(second), self.process, Some(self.run.into()));
        let (since_ts, output_tokens) = (Some(self.at(since)), Some(9));
        self.scene.add(Server { ts, server, run, port: 8000, ..Server::default() });
        self.scene.add(ServerSample { ts, since_ts, server, output_tokens, ..Default::default() });
        self.scene.add(ServerLatency {
            ts,
            server,
            metric: "first_token".into(),
            lower_us: 250_000,
            upper_us: Some(750_000),
            count: 1,
            ..ServerLatency::default()
        });
        self
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        for (second, (held, busy_percent)) in (0..).zip(self.held.iter().zip(&self.busy_percent)) {
            let holders = Vec::from_iter(held.map(|(process, mib)| (process, Some(mib * MIB))));
            self.scene.poll(&self.gpu, second * 1000, &holders);
            self.scene.sample(&self.gpu, second * 1000..(second + 1) * 1000, Some(*busy_percent));
        }
    }
}

fn host() -> Scene {
    let mut host = Scene::new("daemon", MIDNIGHT_US, 0..END * 1000, Some(3600.0));
    let scene = &mut host;

    // An image is pulled. The context comes first, and small kernels convert the weights.
    (Job::new(scene, "server", 1, 2..120).spawn(10..120).computes(10..14).is_in_driver(14..15))
        .holds(15..120, 400)
        .downloads(15..18)
        .faults(18..22, true)
        .works(19..21, 1)
        .is_in_driver(22..24)
        .holds(23..120, 9000)
        .computes(24..30)
        .works(25..27, 90)
        .socket("listen", 30_000..120_000)
        .socket("request", 90_000..93_000)
        .works(90..93, 80)
        .counts_token(89, 95)
        .marks_token(97);

    // Cold imports, then weights, and only then the context.
    (Job::new(scene, "task", 2, 5..100).spawn(5..100).faults(5..9, false).faults(9..13, true))
        .is_in_driver(13..14)
        .holds(14..100, 400)
        .computes(14..17)
        .holds(16..100, 9000)
        .works(17..30, 70)
        .marks_token(19);

    // It reads its data for ever, has no model, and is still running.
    (Job::new(scene, "trainer", 3, 1..END).spawn(1..END).computes(1..3).is_in_driver(3..4))
        .holds(4..END, 400)
        .works(4..END, 4)
        .faults(5..END, true);

    (Job::new(scene, "no kernel", 4, 1..60).spawn(1..60).computes(1..3).is_in_driver(3..4))
        .holds(4..60, 400)
        .faults(4..7, true);

    Job::new(scene, "older", 5, -50..60).spawn(-50..60).holds(0..60, 9000).works(20..30, 50);

    let mut restarted = Job::new(scene, "restarted", 6, 1..90);
    for at in [1, 50] {
        (restarted.spawn(at..at + 30).computes(at..at + 2).is_in_driver(at + 2..at + 3))
            .holds(at + 3..at + 30, 400)
            .downloads(at + 3..at + 8)
            .works(at + 8..at + 28, 60);
    }
    drop(restarted);

    // The second rank is late, and its GPU works longer.
    for (gpu, late) in [(7, 0), (8, 2)] {
        (Job::new(scene, "ranks", gpu, 1..40).spawn(1..40).computes(1..3 + late))
            .is_in_driver(3 + late..4 + late)
            .holds(4 + late..40, 400)
            .faults(4 + late..10, true)
            .works(10..30 + late, 95);
    }

    // It loads its model when it is first asked.
    (Job::new(scene, "lazy", 9, 1..END).spawn(1..END).computes(1..3))
        .socket("listen", 3000..END * 1000)
        .socket("request", 60_000..70_000)
        .is_in_driver(61..62)
        .holds(62..END, 400)
        .faults(62..67, true)
        .works(67..70, 80);

    Job::new(scene, "unused", 10, 20..50);

    // Imports and weights both come slowly, and before the context.
    (Job::new(scene, "slow", 11, 1..40).spawn(1..40).crawls(1..6, "lookup").crawls(6..20, "read"))
        .is_in_driver(20..21)
        .holds(21..40, 400)
        .works(21..38, 60);

    // It listens at once, compiles after its load, has no warm-up, and is restarted.
    let mut eager = Job::new(scene, "eager", 12, 1..100);
    for at in [1, 50] {
        (eager.spawn(at..at + 40).computes(at..at + 2).is_in_driver(at + 2..at + 3))
            .socket("listen", (at + 1) * 1000..(at + 40) * 1000)
            .holds(at + 3..at + 40, 400)
            .faults(at + 3..at + 8, true)
            .computes(at + 8..at + 12)
            .spends(at + 12..at + 40, spent("epoll", 1000))
            .socket("request", (at + 20) * 1000..(at + 23) * 1000)
            .works(at + 20..at + 23, 80);
    }
    drop(eager);
    host
}

const STAGE_SECONDS: &[(&str, [f64; 9])] = &[
    // Unknown, allocated, process, context, load, kernel, token, work, tail.
    ("server", [0., 8., 4., 1., 10., 5., 0.5, 62.5, 27.]),
    ("task", [0., 0., 4., 1., 7., 0.2, 1.8, 11., 70.]),
    ("trainer", [0., 0., 2., 1., 0., 0.2, 0., 125.8, 0.]),
    ("no kernel", [0., 0., 2., 1., 3., 0., 0., 0., 53.]),
    ("older", [60., 0., 0., 0., 0., 0., 0., 0., 0.]),
    ("restarted", [0., 0., 4., 2., 10., 0.4, 0., 39.6, 33.]),
    ("ranks", [0., 0., 2., 1., 6., 0.2, 0., 21.8, 8.]),
    ("lazy", [0., 0., 3., 1., 5., 0.2, 2.8, 117., 0.]),
    ("unused", [0., 30., 0., 0., 0., 0., 0., 0., 0.]),
    ("eager", [0., 0., 4., 2., 18., 0., 6., 16., 53.]),
    ("slow", [0., 0., 5., 1., 14., 0.2, 0., 16.8, 2.]),
];

#[test]
fn stages_tile_each_run_and_share_its_cost() {
    let stored = Stored::new([&host()]);
    stored.session.query("CREATE TABLE found AS FROM phases").unwrap();
    let of = |value: &str, condition: &str| {
        stored.sums(&format!("SELECT {value}::DOUBLE FROM found WHERE {condition}"))
    };
    for (run, seconds) in STAGE_SECONDS {
        let positions = ["0", "1", "2", "3", "4", "5", "6", "7", "8"];
        let expected: Vec<_> = positions.into_iter().zip(*seconds).collect();
        let gpus = if *run == "ranks" { 2 } else { 1 };
        for value in ["seconds".into(), format!("cost / {gpus}")] {
            println!("{run}: {value}");
            assert_close(
                &of(&format!("position::TEXT, {value}"), &format!("run = '{run}'")),
                &expected,
            );
        }
    }
    let ledger = |run: &str| {
        stored.sums(&format!("SELECT phase, sum(cost) FROM ledger WHERE run = '{run}' GROUP BY 1"))
    };
    let expected = [("startup", 13.), ("model_load", 15.), ("work", 63.), ("tail", 27.)];
    assert_close(&ledger("server"), &expected);
    assert_close(&ledger("older"), &[("NULL", 60.)]);

    let load = "run = 'server' AND stage = 'model_load'";
    let split = "unnest(['download', 'storage', 'vram', 'cpu', 'MB']),
         unnest([download_seconds, storage_seconds, vram_seconds, cpu_seconds, read_bytes / 1e6])";
    let expected = [("download", 3.), ("storage", 3.98), ("vram", 2.), ("cpu", 1.), ("MB", 2000.)];
    assert_close(&of(split, load), &expected);
    let rate = "concat_ws(' ', cause, mount, storage_kind), read_mb_per_second";
    assert_close(&of(rate, load), &[("storage /models nfs", 2000. / 3.98)]);

    let tokens = of("run || ' ' || token_source, 1", "stage = 'first_token'");
    let sources = ["server metrics", "task mark", "lazy request", "eager request"];
    assert_close(&tokens, &sources.map(|source| (source, 1.)));
    let open = of("run || ' ' || stage, 1", "NOT is_complete");
    assert_close(&open, &[("older unknown", 1.), ("trainer work", 1.), ("lazy work", 1.)]);
    assert_close(
        &of("run, starts", "stage = 'model_load' AND starts > 1"),
        &[("restarted", 2.), ("eager", 2.)],
    );

    let starts = stored
        .sums("SELECT concat_ws(' ', run, outcome), coalesce(ready_seconds, -1) FROM cold_starts");
    let expected = [
        ("server ready", 28.),
        ("task ready", 12.2),
        ("trainer ready", 3.2),
        ("no kernel failed", -1.),
        ("restarted ready", 8.2),
        ("ranks ready", 9.2),
        ("lazy ready", 9.2),
        ("unused failed", -1.),
        ("slow ready", 20.2),
        ("eager ready", 12.),
    ];
    assert_close(&starts, &expected);

    let mut options = cold_starts::Options::default();
    options.model = Some("restarted".into());
    let totals = stored.session.cold_starts(&options).unwrap().totals;
    let both_attempts = [("seconds", totals.gpu_seconds), ("cost", totals.cost.unwrap())];
    assert!(both_attempts.iter().all(|(_, sum)| (sum - 16.4).abs() < 1e-3), "{both_attempts:?}");
}

#[test]
fn a_narrower_period_cuts_the_cost_and_moves_no_boundary() {
    let scene = host();
    let (since, until) = (Some(scene.at(20_000)), Some(scene.at(28_000)));
    let request =
        Request { filter: Filter { since, until, ..Filter::default() }, ..Default::default() };
    let found = Stored::asking([&scene], &request).sums(
        "SELECT concat_ws(' ', stage, seconds, is_complete), cost FROM phases WHERE run = 'server'",
    );
    assert_close(&found, &[("model_load 10.0 false", 5.), ("first_kernel 5.0 false", 3.)]);
}
