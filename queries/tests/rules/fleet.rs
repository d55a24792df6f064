//! Machines with a daemon on them, and the files that price them.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use tempfile::TempDir;
use whyidle_pipeline::tables::{Gpu, Recording};
use whyidle_pipeline::{Caching, Data, Timestamp, Writer};
use whyidle_queries::{Accounting, Error, Request, Session};

use crate::scene::{MIDNIGHT_US, Scene, sums};

/// The day that begins at [`MIDNIGHT_US`].
pub const DAY: &str = "2024-10-04";

pub fn at(seconds: i64) -> Timestamp {
    Timestamp(MIDNIGHT_US + seconds * 1_000_000)
}

/// What a host's recordings say of it, from `key=value` words.
fn described(host: &str, facts: &str) -> Recording {
    let fact = |key| facts.split(' ').find_map(|it| it.strip_prefix(key)).map(str::to_owned);
    Recording {
        cluster_name: fact("cluster=").unwrap_or("c".into()),
        host_name: host.into(),
        kind: fact("kind=").unwrap_or("agent".into()),
        instance_id: fact("id="),
        instance_type: fact("type="),
        capacity_type: fact("capacity="),
        region: fact("region="),
        price_per_hour: fact("price=").map(|price| price.parse().unwrap()),
        ..Recording::default()
    }
}

/// One recording of idle GPUs, which are named `HOST-0` and so on.
pub fn machine(
    host: &str,
    facts: &str,
    (count, model): (usize, &str),
    seconds: Range<i64>,
) -> Scene {
    let ms = seconds.start * 1000..seconds.end * 1000;
    let mut scene =
        Scene::new(&format!("{host}-at-{}", seconds.start), MIDNIGHT_US, ms.clone(), None);
    let (ts, end_ts) = (at(seconds.start), at(seconds.end));
    scene.add(Recording { ts, end_ts, ..described(host, facts) });
    for gpu_uuid in (0..count).map(|index| format!("{host}-{index}")) {
        scene.sample(&gpu_uuid, ms.clone(), Some(0));
        scene.add(Gpu { ts, gpu_uuid, gpu_model: Some(model.into()), ..Gpu::default() });
    }
    scene
}

pub struct Fleet(TempDir);

impl Fleet {
    pub fn new(scenes: &[Scene]) -> Self {
        let fleet = Self(TempDir::new().unwrap());
        let mut writer = Writer::open(&fleet.data(), "test").unwrap();
        scenes.iter().for_each(|scene| writer.append(scene.evidence()).unwrap());
        writer.finish().unwrap();
        fleet
    }

    fn data(&self) -> Data {
        Data::parse(&self.path("data")).unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a file, with [`DAY`] for each `DAY`.
    pub fn file(&self, name: &str, text: &str) -> PathBuf {
        let lines: Vec<_> = text.lines().map(str::trim_start).collect();
        fs::write(self.path(name), lines.join("\n").replace("DAY", DAY)).unwrap();
        self.path(name)
    }

    pub fn open(&self, request: &Request, accounting: &Accounting) -> Result<Session, Error> {
        Session::open_for(&self.data(), request, accounting, &Caching::default(), &|_| {})
    }
}

/// The ledger's cost by an expression on `rules.entries`; -1 where it has none.
pub fn costs(session: &Session, key: &str) -> BTreeMap<String, f64> {
    sums(session, &format!("SELECT {key}, coalesce(sum(cost), -1) FROM rules.entries GROUP BY 1"))
}

#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks one of {parts:?}");
}
