//! Made-up evidence of small servers, many of which are judged by one query.

use std::collections::BTreeMap;
use std::ops::Range;

use whyidle_pipeline::tables::*;

use crate::scene::{FEEDER, GPU, MIDNIGHT_US, Scene, Stored};

pub const FRONT: i64 = 2;
pub const PORT: &str = "port 8000";
const SECONDS: i64 = 10;
pub const ALL: Range<i64> = 0..SECONDS;
pub const NEVER: Range<i64> = 0..0;

/// Ten seconds of a server, named as its run. In a second with traffic, a request is open from 200
/// to 600 ms, and the GPU works from 400.
pub struct Replica {
    pub scene: Scene,
    name: &'static str,
}

/// Replicas that follow one another on one GPU, and what each one's idle seconds must be.
#[derive(Default)]
pub struct Cases {
    scenes: Vec<Scene>,
    expected: BTreeMap<String, f64>,
}

impl Cases {
    pub fn untraced(&self, name: &'static str, traffic: Range<i64>) -> Replica {
        let epoch_us = MIDNIGHT_US + self.scenes.len() as i64 * 60_000_000;
        let mut scene = Scene::new(name, epoch_us, 0..SECONDS * 1000, None);
        scene.gpu(GPU);
        for at in (0..SECONDS * 1000).step_by(200) {
            let is_busy = at % 1000 == 400 && traffic.contains(&(at / 1000));
            scene.sample(GPU, at..at + 200, Some(if is_busy { 100 } else { 0 }));
        }
        ALL.for_each(|second| _ = scene.poll(GPU, second * 1000, &[(FEEDER, Some(1))]));
        Replica { scene, name }
    }

    /// The kernel sees its threads, and no socket.
    pub fn traced(&self, name: &'static str, traffic: Range<i64>) -> Replica {
        let mut replica = self.untraced(name, traffic);
        replica.scene.process(FEEDER, true).process(FRONT, true);
        replica
    }

    /// `reader` is the thread that reads the requests.
    pub fn listening(&self, name: &'static str, traffic: Range<i64>, reader: i64) -> Replica {
        let mut replica = self.traced(name, traffic.clone());
        replica.scene.socket(reader, "listen", PORT, 0..SECONDS * 1000);
        for at in traffic.map(|second| second * 1000) {
            replica.scene.socket(reader, "request", PORT, at + 200..at + 600);
        }
        replica
    }

    pub fn expect(&mut self, replica: Replica, idle: &[(&str, f64)]) {
        let named =
            idle.iter().map(|(key, seconds)| (format!("{}: {key}", replica.name), *seconds));
        self.expected.extend(named);
        self.scenes.push(replica.scene);
    }

    pub fn check(self) {
        let found = Stored::new(&self.scenes).sums(
            "SELECT recording_id || ': ' || cause || ' ' || confidence, sum(gpu_seconds)
             FROM rules.entries WHERE state = 'idle' GROUP BY 1",
        );
        let mut both = BTreeMap::<_, (f64, f64)>::new();
        found.into_iter().for_each(|(key, seconds)| both.entry(key).or_default().0 = seconds);
        self.expected
            .into_iter()
            .for_each(|(key, seconds)| both.entry(key).or_default().1 = seconds);
        both.retain(|_, (found, expected)| (*found - *expected).abs() > 0.005);
        assert!(both.is_empty(), "found, and expected: {both:#.3?}");
    }
}

impl Replica {
    pub fn feeder(self, seconds: Range<i64>, parts: &[ThreadSum]) -> Self {
        self.thread(FEEDER, seconds, parts)
    }

    pub fn front(self, parts: &[ThreadSum]) -> Self {
        self.thread(FRONT, ALL, parts)
    }

    pub fn thread(mut self, thread: i64, seconds: Range<i64>, parts: &[ThreadSum]) -> Self {
        seconds.for_each(|second| _ = self.scene.during(second, thread, parts));
        self
    }

    pub fn socket(mut self, thread: i64, kind: &str, resource: &str, ms: Range<i64>) -> Self {
        self.scene.socket(thread, kind, resource, ms);
        self
    }

    /// A scrape from 900 to 990 ms of each second.
    pub fn scraped(self, page: impl Fn(i64) -> ServerSample) -> Self {
        self.scraped_from(900, page)
    }

    pub fn scraped_from(mut self, asked_ms: i64, page: impl Fn(i64) -> ServerSample) -> Self {
        let (scene, kind) = (&mut self.scene, Some("vllm".into()));
        let ts = scene.at(0);
        scene.add(Server { ts, server: 1, kind, port: 8000, ..Server::default() });
        scene.add(ServerHolder { ts, server: 1, process: FEEDER });
        for (second, at) in ALL.map(|second| (second, second * 1000)) {
            let (asked_ts, ts) = (Some(scene.at(at + asked_ms)), scene.at(at + 990));
            let since_ts = Some(scene.at(at - 10));
            scene.add(ServerSample { ts, asked_ts, since_ts, server: 1, ..page(second) });
        }
        self
    }

    /// Its holder is known to NVML alone.
    pub fn stranger(mut self) -> Self {
        self.scene.process(FEEDER, false);
        self
    }
}
