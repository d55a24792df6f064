//! Writes what an importer has read as ordinary evidence, one recording for each host.
//!
//! Objects are named after a hash of the input, and `recordings` is stored last. So a second import
//! writes nothing, and an interrupted one is not read until the next attempt has completed it.

use std::any::Any;
use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use super::errands::Errands;
use super::series::{self, Sample, Series, State};
use crate::render::text::hex;
use anyhow::{Result, ensure};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use sha2::{Digest, Sha256};
use whyidle_pipeline::tables::{self, Gpu, Label, Run, Server};
use whyidle_pipeline::{Data, DirectWriter, Evidence, Origin, Row, Timestamp, check_writable};

/// Change this when the same input comes to give other objects, which then need other names.
const EDITION: &str = "whyidle import 1";
/// Shared between the recordings that are open. A row takes about 500 bytes until it is stored,
/// unless it is in a series.
const BUFFERED_ROWS: usize = 250_000;
const SMALLEST_BUFFER_ROWS: usize = 1_000;
const LONGEST_YEARS: i64 = 10;
const YEAR_US: i64 = 366 * 86_400_000_000;

/// A hash of everything that decides an import's rows.
#[derive(Clone, Default)]
pub struct Fingerprint(Sha256);

impl Fingerprint {
    pub fn add(&mut self, part: impl AsRef<[u8]>) -> &mut Self {
        self.0.update((part.as_ref().len() as u64).to_le_bytes());
        self.0.update(part);
        self
    }

    /// 32 hexadecimal digits.
    fn of(&self, origin: &Origin) -> String {
        let mut all = self.clone();
        all.add(&origin.cluster).add(&origin.host);
        hex(&all.0.finalize()[..16])
    }
}

#[cfg(test)]
impl PartialEq for Fingerprint {
    fn eq(&self, other: &Self) -> bool {
        self.0.clone().finalize() == other.0.clone().finalize()
    }
}

impl io::Write for Fingerprint {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The start of each day that has recordings, in order, with their folder. None for a bucket.
pub fn recorded_days(data: &Data) -> Vec<(Timestamp, PathBuf)> {
    let table = data.folder().join("v1").join(tables::Recording::TABLE.name);
    let entries = (!data.is_bucket()).then(|| table.read_dir().ok()).flatten();
    let days = entries.into_iter().flatten().flatten().filter_map(|entry| {
        let date: Date = entry.file_name().to_str()?.strip_prefix("date=")?.parse().ok()?;
        let start = TimeZone::UTC.to_timestamp(date.into()).ok()?;
        Some((Timestamp(start.as_microsecond()), entry.path()))
    });
    let mut days: Vec<_> = days.collect();
    days.sort();
    days
}

/// The DATA that an import goes to.
pub struct Store {
    pub data: Data,
    cluster: String,
    writer: OnceCell<Arc<DirectWriter>>,
    /// They store the series of all its recordings.
    errands: RefCell<Errands>,
    /// Each open recording holds a clone, which counts them.
    open: Rc<()>,
    made_up: RefCell<BTreeSet<String>>,
}

impl Store {
    /// Fails if DATA cannot be written. Nothing is created until a row is stored.
    pub fn open(data: &Data, cluster: &str) -> Result<Self> {
        check_writable(data)?;
        let (data, cluster) = (data.clone(), cluster.into());
        Ok(Self {
            data,
            cluster,
            writer: OnceCell::new(),
            errands: RefCell::default(),
            open: Rc::default(),
            made_up: RefCell::default(),
        })
    }

    /// A UUID for a card that `key` names within its host, the same in every import.
    pub fn made_up_uuid(&self, host: &str, key: &str) -> String {
        let hex = Fingerprint::default().add(key).of(&self.origin(host));
        let groups = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]];
        let uuid = format!("GPU-{}", groups.join("-"));
        self.made_up.borrow_mut().insert(uuid.clone());
        uuid
    }

    pub fn begin(&self, host: &str, input: &Fingerprint) -> Recording<'_> {
        let origin = self.origin(host);
        Recording {
            store: self,
            open: Rc::clone(&self.open),
            id: input.clone().add(EDITION).of(&origin),
            origin,
            extent: None,
            buffers: Vec::new(),
            series: Vec::new(),
            buffered_rows: 0,
            parts: 0,
            gpus: BTreeMap::new(),
            runs: Vec::new(),
            labels: Vec::new(),
            servers: Vec::new(),
        }
    }

    /// The host under which a folder has this input already, which covers `ts`.
    pub fn host_of(&self, input: &Fingerprint, ts: Timestamp) -> Option<String> {
        let writer = self.writer().ok()?;
        writer.hosts(&self.cluster, ts).into_iter().find(|host| {
            let recording = self.begin(host, input);
            writer.has_recording(&recording.name(), &recording.origin, ts)
        })
    }

    fn origin(&self, host: &str) -> Origin {
        Origin { cluster: self.cluster.clone(), host: host.into() }
    }

    fn writer(&self) -> Result<&Arc<DirectWriter>> {
        if let Some(writer) = self.writer.get() {
            return Ok(writer);
        }
        let writer = Arc::new(DirectWriter::open(&self.data)?);
        Ok(self.writer.get_or_init(|| writer))
    }
}

/// What a finished recording holds.
#[derive(Clone, Debug)]
pub struct Stored {
    /// What the names of its objects begin with.
    pub name: String,
    pub host: String,
    /// For messages: the log that it is from.
    pub source: String,
    pub gpus: usize,
    pub from: Timestamp,
    pub to: Timestamp,
    /// False if DATA had it already, so that nothing was written.
    pub is_new: bool,
}

/// One host's rows on their way to DATA. It covers the time from the earliest to the latest.
pub struct Recording<'a> {
    store: &'a Store,
    open: Rc<()>,
    id: String,
    origin: Origin,
    extent: Option<Extent>,
    /// One for each table.
    buffers: Vec<Box<dyn Buffer>>,
    series: Vec<Series>,
    buffered_rows: usize,
    parts: usize,
    gpus: BTreeMap<String, Gpu>,
    runs: Vec<Run>,
    labels: Vec<Label>,
    servers: Vec<Server>,
}

#[derive(Clone, Copy)]
struct Extent {
    from: Timestamp,
    to: Timestamp,
    /// The day of the first row. Its `recordings` object is the last to be stored, so it tells from
    /// the first row on whether an earlier import was completed.
    first_day: Timestamp,
    is_new: bool,
}

trait Buffer: Any {
    fn empty_into(&mut self, evidence: &mut Evidence);
}

impl<R: Row + 'static> Buffer for Vec<R> {
    fn empty_into(&mut self, evidence: &mut Evidence) {
        evidence.add(std::mem::take(self));
    }
}

impl Recording<'_> {
    /// Takes a sample, an interval or an event, in any order.
    pub fn add<R: Row + 'static>(&mut self, mut row: R) -> Result<()> {
        let from = row.ts();
        let to = row.interval().map_or(from, |(_, end)| *end);
        if !self.extend(from, to)? {
            return Ok(());
        }
        let mut buffers = self.buffers.iter_mut().map(|buffer| buffer.as_mut() as &mut dyn Any);
        match buffers.find_map(|buffer| buffer.downcast_mut::<Vec<R>>()) {
            Some(rows) => rows.push(row),
            None => self.buffers.push(Box::new(vec![row])),
        }
        self.count_row()
    }

    /// A GPU's number for [`Self::add_sample`] and [`Self::add_state`].
    pub fn series(&mut self, uuid: &str) -> usize {
        self.series.iter().position(|series| series.uuid == uuid).unwrap_or_else(|| {
            self.series.push(Series::new(uuid));
            self.series.len() - 1
        })
    }

    /// Far quicker than [`Self::add`], which must then get no row of the same table.
    pub fn add_sample(&mut self, series: usize, sample: Sample) -> Result<()> {
        if !self.extend(sample.ts, sample.end_ts)? {
            return Ok(());
        }
        self.series[series].samples.push(sample);
        self.count_row()
    }

    pub fn add_state(&mut self, series: usize, state: State) -> Result<()> {
        if !self.extend(state.ts, state.ts)? {
            return Ok(());
        }
        self.series[series].states.push(state);
        self.count_row()
    }

    fn count_row(&mut self) -> Result<()> {
        self.buffered_rows += 1;
        let recordings = Rc::strong_count(&self.open) - 1;
        let has_its_share = (self.buffered_rows + 1) * recordings > BUFFERED_ROWS;
        if has_its_share && self.buffered_rows >= SMALLEST_BUFFER_ROWS {
            self.flush()?;
        }
        Ok(())
    }

    /// The latest description of a card counts. Here and below, the store sets `ts`.
    pub fn gpu(&mut self, gpu: Gpu) {
        self.gpus.insert(gpu.gpu_uuid.clone(), gpu);
    }

    pub fn run(&mut self, run: Run) {
        self.runs.push(run);
    }

    pub fn label(&mut self, label: Label) {
        self.labels.push(label);
    }

    pub fn server(&mut self, server: Server) {
        self.servers.push(server);
    }

    /// Makes the recording readable. `None` if it has no rows.
    pub fn finish(mut self) -> Result<Option<Stored>> {
        let Some(Extent { from, to, first_day, is_new }) = self.extent else { return Ok(None) };
        if is_new {
            self.flush()?;
            self.store.errands.borrow_mut().finish()?;
            let writer = self.store.writer()?;
            let starts = std::iter::successors(Some(from), |ts| Some(ts.next_day_start()));
            // A recording that ends at midnight has no time in the next day.
            let days: Vec<_> = starts
                .take_while(|ts| *ts < to || ts.day_start() <= first_day)
                .map(|ts| (ts, to.min(ts.next_day_start())))
                .collect();
            for (ts, end_ts) in &days {
                writer.put(&format!("{}-about", self.name()), self.about(*ts, *end_ts))?;
            }
            let (last, others): (Vec<_>, _) =
                days.into_iter().partition(|(ts, _)| ts.day_start() == first_day);
            for days in [others, last] {
                let mut evidence = self.evidence();
                evidence.add(days.into_iter().map(|(ts, end_ts)| self.itself(ts, end_ts)));
                writer.put(&self.name(), evidence)?;
            }
        }
        let (name, gpus) = (self.name(), self.gpus.len());
        let (host, source) = (self.origin.host, String::new());
        Ok(Some(Stored { name, host, source, gpus, from, to, is_new }))
    }

    /// Whether its rows are new to DATA.
    #[inline]
    fn extend(&mut self, from: Timestamp, to: Timestamp) -> Result<bool> {
        match self.extent {
            Some(old) if old.from <= from && to <= old.to => Ok(old.is_new),
            _ => self.widen(from, to),
        }
    }

    fn widen(&mut self, from: Timestamp, to: Timestamp) -> Result<bool> {
        let extent = match self.extent {
            Some(old) => Extent { from: old.from.min(from), to: old.to.max(to), ..old },
            None => {
                let is_known = self.store.writer()?.has_recording(&self.name(), &self.origin, from);
                Extent { from, to, first_day: from.day_start(), is_new: !is_known }
            }
        };
        ensure!(
            extent.to.0.saturating_sub(extent.from.0) <= LONGEST_YEARS * YEAR_US,
            "the times of {} run from {:.0} to {:.0}, which is over {LONGEST_YEARS} years; \
             remove the rows whose time is wrong",
            self.origin.host,
            extent.from.to_jiff(),
            extent.to.to_jiff(),
        );
        Ok(self.extent.insert(extent).is_new)
    }

    fn flush(&mut self) -> Result<()> {
        let mut evidence = self.evidence();
        self.buffers.iter_mut().for_each(|buffer| buffer.empty_into(&mut evidence));
        let (name, writer) = (format!("{}-{}", self.name(), self.parts), self.store.writer()?);
        writer.put(&name, evidence)?;
        if !self.series.is_empty() {
            let all = self.series.iter_mut().map(Series::take).collect();
            let (writer, recording) = (Arc::clone(writer), self.evidence());
            let errand = move || Ok(series::store(all, &writer, &name, &recording)?);
            self.store.errands.borrow_mut().start(errand)?;
        }
        (self.buffered_rows, self.parts) = (0, self.parts + 1);
        Ok(())
    }

    /// What the rows of one day refer to, so that it can be read alone.
    fn about(&self, ts: Timestamp, end_ts: Timestamp) -> Evidence {
        let is_on = |run: &&Run| run.started_at <= end_ts && run.ended_at.is_none_or(|at| at >= ts);
        let runs: BTreeMap<_, _> = self.runs.iter().filter(is_on).map(|r| (&r.run, r)).collect();
        let counts = |run: &Option<String>| run.as_ref().is_none_or(|run| runs.contains_key(run));
        let labels = self.labels.iter().filter(|label| counts(&label.run));
        let servers = self.servers.iter().filter(|server| counts(&server.run));
        let mut evidence = self.evidence();
        evidence
            .add(self.gpus.values().map(|gpu| Gpu { ts, ..gpu.clone() }))
            .add(runs.values().map(|&run| Run { ts, ..run.clone() }))
            .add(labels.map(|label| Label { ts, ..label.clone() }))
            .add(servers.map(|server| Server { ts, ..server.clone() }));
        if self.gpus.keys().all(|uuid| self.store.made_up.borrow().contains(uuid)) {
            let (key, value) = ("whyidle.made-up-uuids".into(), "true".into());
            evidence.add([Label { ts, run: None, key, value }]);
        }
        evidence
    }

    fn itself(&self, ts: Timestamp, end_ts: Timestamp) -> tables::Recording {
        tables::Recording {
            ts,
            end_ts,
            cluster_name: self.origin.cluster.clone(),
            host_name: self.origin.host.clone(),
            kind: "import".into(),
            source: "import".into(),
            agent_version: env!("CARGO_PKG_VERSION").into(),
            ..Default::default()
        }
    }

    fn name(&self) -> String {
        format!("import-{}", self.id)
    }

    fn evidence(&self) -> Evidence {
        Evidence::new(&self.id, &self.origin)
    }
}
