//! Builds evidence in a few lines. Times are milliseconds from [`Scene::epoch_us`].

use std::collections::BTreeMap;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use tempfile::TempDir;
use whyidle_pipeline::tables::*;
use whyidle_pipeline::{Caching, Data, Evidence, Origin, Row, Timestamp, Writer};
use whyidle_queries::{Accounting, Request, Session};

pub const GPU: &str = "GPU-0";
pub const FEEDER: i64 = 1;
/// A UTC midnight.
pub const MIDNIGHT_US: i64 = 20_000 * 86_400_000_000;

/// One recording, whose run has the recording's id.
pub struct Scene {
    id: String,
    epoch_us: i64,
    span_ms: Range<i64>,
    /// Of its samples.
    method: &'static str,
    evidence: Evidence,
}

impl Scene {
    pub fn new(id: &str, epoch_us: i64, span_ms: Range<i64>, price: Option<f64>) -> Self {
        let origin = Origin { cluster: "c".into(), host: "h".into() };
        let evidence = Evidence::new(id, &origin);
        let mut scene = Self { id: id.into(), epoch_us, span_ms, method: "ring", evidence };
        let (ts, end_ts) = (scene.at(scene.span_ms.start), scene.at(scene.span_ms.end));
        scene.add(Recording { ts, end_ts, price_per_hour: price, ..Recording::default() });
        scene.add(Run {
            ts,
            run: id.into(),
            workload: id.into(),
            started_at: ts,
            ..Run::default()
        });
        scene
    }

    /// An import, with no GPU yet.
    pub fn imported(id: &str, epoch_us: i64, span_ms: Range<i64>, price: Option<f64>) -> Self {
        let origin = Origin { cluster: "c".into(), host: "h".into() };
        let evidence = Evidence::new(id, &origin);
        let mut scene = Self { id: id.into(), epoch_us, span_ms, method: "import", evidence };
        let (ts, end_ts) = (scene.at(scene.span_ms.start), scene.at(scene.span_ms.end));
        let row = Recording { ts, end_ts, price_per_hour: price, ..Recording::default() };
        scene.add(Recording { kind: "import".into(), source: "import".into(), ..row });
        scene
    }

    /// `seconds` of one GPU that is `busy_percent` busy, held throughout by the traced [`FEEDER`].
    pub fn job(seconds: i64, busy_percent: i32) -> Self {
        let mut scene = Self::held(seconds);
        scene.sample(GPU, 0..seconds * 1000, Some(busy_percent));
        scene
    }

    /// The same, with no samples yet.
    pub fn held(seconds: i64) -> Self {
        let mut scene = Self::new("job", MIDNIGHT_US, 0..seconds * 1000, None);
        scene.gpu(GPU).process(FEEDER, true);
        (0..seconds).for_each(|second| _ = scene.poll(GPU, second * 1000, &[(FEEDER, Some(1))]));
        scene
    }

    pub fn at(&self, ms: i64) -> Timestamp {
        Timestamp(self.epoch_us + ms * 1000)
    }

    pub fn evidence(&self) -> &Evidence {
        &self.evidence
    }

    pub fn add(&mut self, row: impl Row) -> &mut Self {
        self.evidence.add([row]);
        self
    }

    pub fn gpu(&mut self, gpu: &str) -> &mut Self {
        self.add(Gpu { ts: self.at(self.span_ms.start), gpu_uuid: gpu.into(), ..Gpu::default() })
    }

    pub fn sample(&mut self, gpu: &str, ms: Range<i64>, busy_percent: Option<i32>) -> &mut Self {
        let (ts, end_ts, gpu_uuid) = (self.at(ms.start), self.at(ms.end), gpu.into());
        self.add(GpuSample {
            ts,
            end_ts,
            gpu_uuid,
            busy_percent,
            method: self.method.into(),
            ..GpuSample::default()
        })
    }

    /// One poll, with each holder's process and memory.
    pub fn poll(&mut self, gpu: &str, ms: i64, holders: &[(i64, Option<i64>)]) -> &mut Self {
        let (ts, holder_count) = (self.at(ms), Some(holders.len() as i32));
        for &(process, memory_bytes) in holders {
            self.add(GpuHolder {
                ts,
                gpu_uuid: gpu.into(),
                process,
                memory_bytes,
                ..GpuHolder::default()
            });
        }
        self.add(GpuState { ts, gpu_uuid: gpu.into(), holder_count, ..GpuState::default() })
    }

    /// A MIG layout of slices, each a name and sevenths of the card.
    pub fn layout(&mut self, gpu: &str, ms: Range<i64>, slices: &[(&str, u8)]) -> &mut Self {
        let (ts, end_ts) = (self.at(ms.start), self.at(ms.end));
        let rest = MigSlice { ts, end_ts, gpu_uuid: gpu.into(), ..MigSlice::default() };
        for &(name, sevenths) in slices {
            let fraction = f64::from(sevenths) / 7.0;
            self.add(MigSlice { mig_uuid: Some(name.into()), fraction, ..rest.clone() });
        }
        self.add(rest)
    }

    /// Of a slice, or of the uncarved rest.
    pub fn mig_sample(
        &mut self,
        (gpu, slice): (&str, Option<&str>),
        ms: Range<i64>,
        busy_percent: Option<i32>,
    ) -> &mut Self {
        self.add(MigSample {
            ts: self.at(ms.start),
            end_ts: self.at(ms.end),
            gpu_uuid: gpu.into(),
            mig_uuid: slice.map(Into::into),
            busy_percent,
            missing: busy_percent.is_none().then(|| "no GPM".into()),
            method: None,
        })
    }

    /// One poll, with each holder's process and slice.
    pub fn mig_poll(&mut self, gpu: &str, ms: i64, holders: &[(i64, &str)]) -> &mut Self {
        let (ts, holder_count) = (self.at(ms), Some(holders.len() as i32));
        for &(process, slice) in holders {
            let (gpu_uuid, mig_uuid) = (gpu.into(), Some(slice.into()));
            self.add(GpuHolder { ts, gpu_uuid, process, mig_uuid, ..GpuHolder::default() });
        }
        self.add(GpuState { ts, gpu_uuid: gpu.into(), holder_count, ..GpuState::default() })
    }

    /// Another run, with labels.
    pub fn run(&mut self, run: &str, workload: &str, labels: &[(&str, &str)]) -> &mut Self {
        let ts = self.at(self.span_ms.start);
        for &(key, value) in labels {
            self.add(Label { ts, run: Some(run.into()), key: key.into(), value: value.into() });
        }
        let (run, workload) = (run.into(), workload.into());
        self.add(Run { ts, run, workload, kind: "pod".into(), started_at: ts, ..Run::default() })
    }

    /// Gives a run some units of a card.
    pub fn give(&mut self, gpu: &str, run: &str, units: i32, ms: Range<i64>) -> &mut Self {
        self.add(Allocation {
            ts: self.at(ms.start),
            end_ts: self.at(ms.end),
            gpu_uuid: gpu.into(),
            run: run.into(),
            units,
            source: "kubelet".into(),
            is_identified: true,
            ..Allocation::default()
        })
    }

    /// An event of [`GPU`].
    pub fn event(&mut self, kind: &str, ms: i64, xid: Option<i64>) -> &mut Self {
        let (ts, gpu_uuid, detail) = (self.at(ms), Some(GPU.into()), format!("{kind} {xid:?}"));
        self.add(Event {
            ts,
            kind: kind.into(),
            gpu_uuid,
            detail,
            count: 1,
            xid,
            ..Event::default()
        })
    }

    /// A process of the run, with its first thread, or else an untraced stranger.
    pub fn process(&mut self, process: i64, traced: bool) -> &mut Self {
        let ts = self.at(self.span_ms.start);
        let (name, run) = (Some(format!("p{process}")), traced.then(|| self.id.clone()));
        let parent = (traced && process != FEEDER).then_some(FEEDER);
        self.add(Process {
            ts,
            process,
            parent,
            pid: process as i32,
            name,
            run,
            traced,
            ..Process::default()
        });
        if traced { self.thread(process, process) } else { self }
    }

    pub fn thread(&mut self, thread: i64, process: i64) -> &mut Self {
        let ts = self.at(self.span_ms.start);
        self.add(Thread {
            ts,
            thread,
            process,
            name: format!("t{thread}"),
            started_at: ts,
            ..Thread::default()
        })
    }

    pub fn socket(&mut self, thread: i64, kind: &str, resource: &str, ms: Range<i64>) -> &mut Self {
        let (ts, end_ts) = (self.at(ms.start), self.at(ms.end));
        self.add(SocketSpan {
            ts,
            end_ts,
            thread,
            kind: kind.into(),
            resource: resource.into(),
            is_answered: end_ts < self.at(self.span_ms.end),
        })
    }

    /// What a thread does in every second.
    pub fn always(&mut self, thread: i64, parts: &[ThreadSum]) -> &mut Self {
        for second in self.span_ms.start.div_euclid(1000)..(self.span_ms.end + 999).div_euclid(1000)
        {
            self.during(second, thread, parts);
        }
        self
    }

    pub fn during(&mut self, second: i64, thread: i64, parts: &[ThreadSum]) -> &mut Self {
        let ts = self.at(second * 1000);
        self.evidence.add(parts.iter().map(|part| ThreadSum { ts, thread, ..part.clone() }));
        self
    }

    pub fn cpu_samples(
        &mut self,
        thread: i64,
        state: &str,
        in_cuda: bool,
        samples: i32,
    ) -> &mut Self {
        self.add(CpuSample {
            ts: self.at(0),
            thread,
            state: state.into(),
            in_cuda,
            samples,
            ..CpuSample::default()
        })
    }

    /// Idle seconds by cause.
    pub fn idle(&self) -> BTreeMap<String, f64> {
        self.idle_by("cause")
    }

    /// Idle seconds by an expression on the ledger.
    pub fn idle_by(&self, key: &str) -> BTreeMap<String, f64> {
        Stored::new([self]).idle_by(key)
    }
}

pub fn spent(state: &str, ms: i32) -> ThreadSum {
    ThreadSum {
        state: state.into(),
        duration_us: ms * 1000,
        ended_by: Some("kernel".into()),
        ..ThreadSum::default()
    }
}

pub fn waited_on(state: &str, resource: &str, ms: i32) -> ThreadSum {
    ThreadSum { resource: Some(resource.into()), ..spent(state, ms) }
}

pub fn waited_for(waker: i64, ms: i32) -> ThreadSum {
    ThreadSum { waker: Some(waker), ended_by: Some("thread".into()), ..spent("futex", ms) }
}

pub struct Stored {
    pub session: Session,
    _folder: TempDir,
}

impl Stored {
    pub fn new<'a>(scenes: impl IntoIterator<Item = &'a Scene>) -> Self {
        Self::treating(scenes, &[])
    }

    pub fn treating<'a>(scenes: impl IntoIterator<Item = &'a Scene>, treat: &[&str]) -> Self {
        let treatments = treat.iter().map(|text| text.parse().unwrap()).collect();
        Self::asking(scenes, &Request { treatments, ..Request::default() })
    }

    pub fn asking<'a>(scenes: impl IntoIterator<Item = &'a Scene>, request: &Request) -> Self {
        Self::accounted(scenes, request, &Accounting::default())
    }

    pub fn accounted<'a>(
        scenes: impl IntoIterator<Item = &'a Scene>,
        request: &Request,
        accounting: &Accounting,
    ) -> Self {
        let folder = TempDir::new().unwrap();
        let data = Data::parse(folder.path()).unwrap();
        let mut writer = Writer::open(&data, "test").unwrap();
        scenes.into_iter().for_each(|scene| writer.append(&scene.evidence).unwrap());
        writer.finish().unwrap();
        let session = Session::open_for(&data, request, accounting, &Caching::default(), &|_| {});
        Self { session: session.unwrap(), _folder: folder }
    }

    pub fn idle_by(&self, key: &str) -> BTreeMap<String, f64> {
        self.sums(&format!(
            "SELECT {key}, sum(gpu_seconds) FROM ledger WHERE state = 'idle' GROUP BY 1"
        ))
    }

    /// A query's rows of a name and a number.
    pub fn sums(&self, sql: &str) -> BTreeMap<String, f64> {
        sums(&self.session, sql)
    }
}

pub fn sums(session: &Session, sql: &str) -> BTreeMap<String, f64> {
    let batches = session.query(sql).unwrap().batches;
    let rows = batches.iter().flat_map(|batch| {
        let names =
            batch.column(0).as_string::<i32>().iter().map(|name| name.unwrap_or("NULL").to_owned());
        names.zip(batch.column(1).as_primitive::<Float64Type>().iter().map(Option::unwrap))
    });
    rows.collect()
}

/// Equal to a millisecond, a missing name counting as zero.
#[track_caller]
pub fn assert_close(found: &BTreeMap<String, f64>, expected: &[(&str, f64)]) {
    let expected: BTreeMap<_, _> =
        expected.iter().map(|(name, value)| (name.to_string(), *value)).collect();
    let value = |map: &BTreeMap<String, f64>, name| map.get(name).copied().unwrap_or(0.0);
    let is_close = found
        .keys()
        .chain(expected.keys())
        .all(|name| (value(found, name) - value(&expected, name)).abs() < 1e-3);
    assert!(is_close, "found {found:?}, expected {expected:?}");
}
