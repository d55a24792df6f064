//! A log's samples and states, held as plain numbers and stored as columns. A large log has tens of millions, and
//! as the tables' own rows each would carry its GPU's name, and be sorted by it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{
    ArrayRef, DictionaryArray, Int32Array, Int64Array, StringArray, TimestampMicrosecondArray,
};
use whyidle_pipeline::tables::{GpuSample, GpuState};
use whyidle_pipeline::{DirectWriter, Error, Evidence, Row, Timestamp};

/// Why a sample has no utilization.
pub const ABSENCES: [&str; 2] =
    ["the log gives no utilization (N/A)", "the log gives an error in place of utilization"];

/// The numbers of a [`GpuSample`]. Here and below, a negative one is none.
#[derive(Clone, Copy)]
pub struct Sample {
    pub ts: Timestamp,
    pub end_ts: Timestamp,
    /// Or `-1` less an index of [`ABSENCES`].
    pub busy_percent: i32,
    pub memory_busy_percent: i32,
}

/// The numbers of a [`GpuState`].
#[derive(Clone, Copy)]
pub struct State {
    pub ts: Timestamp,
    pub memory_used_mib: i32,
    pub power_mw: i32,
    pub temperature_c: i32,
    pub sm_clock_mhz: i32,
    pub memory_clock_mhz: i32,
    pub clock_event_reasons: i32,
}

/// The rows of one GPU.
pub struct Series {
    pub uuid: String,
    pub samples: Vec<Sample>,
    pub states: Vec<State>,
}

impl Series {
    pub fn new(uuid: &str) -> Self {
        Self { uuid: uuid.into(), samples: Vec::new(), states: Vec::new() }
    }

    /// Leaves room for as many rows again.
    pub fn take(&mut self) -> Self {
        let samples = Vec::with_capacity(self.samples.len());
        let states = Vec::with_capacity(self.states.len());
        std::mem::replace(self, Self { uuid: self.uuid.clone(), samples, states })
    }

    /// Puts both in order, with each sample within one day.
    fn arrange(&mut self) {
        let mut at = 0;
        while let Some(&sample) = self.samples.get(at) {
            let midnight = sample.ts.next_day_start();
            if sample.end_ts > midnight {
                self.samples[at].end_ts = midnight;
                self.samples.insert(at + 1, Sample { ts: midnight, ..sample });
            }
            at += 1;
        }
        self.samples.sort_by_key(|sample| sample.ts);
        self.states.sort_by_key(|state| state.ts);
    }
}

/// Stores the same rows under the same names as `writer.put` would, had they been added to `recording`.
pub fn store(
    mut all: Vec<Series>,
    writer: &DirectWriter,
    name: &str,
    recording: &Evidence,
) -> Result<(), Error> {
    all.sort_by(|one, other| one.uuid.cmp(&other.uuid));
    all.iter_mut().for_each(Series::arrange);
    for (day, rows) in by_day(&all, |series| &series.samples, |sample| sample.ts) {
        let columns = [
            ("ts", rows.times(|row| row.ts)),
            ("end_ts", rows.times(|row| row.end_ts)),
            ("gpu_uuid", rows.uuids()),
            ("busy_percent", Arc::new(rows.numbers(|row| row.busy_percent))),
            ("memory_busy_percent", Arc::new(rows.numbers(|row| row.memory_busy_percent))),
            ("method", texts(rows.numbers(|_| 0), ["import"])),
            ("missing", texts(rows.numbers(|row| -1 - row.busy_percent), ABSENCES)),
        ];
        writer.put_columns(name, recording, GpuSample::TABLE, day, &columns)?;
    }
    for (day, rows) in by_day(&all, |series| &series.states, |state| state.ts) {
        let bytes: Int64Array =
            rows.numbers(|row| row.memory_used_mib).unary(|mib| i64::from(mib) << 20);
        let reasons: Int64Array = rows.numbers(|row| row.clock_event_reasons).unary(i64::from);
        let columns = [
            ("ts", rows.times(|row| row.ts)),
            ("gpu_uuid", rows.uuids()),
            ("memory_used_bytes", Arc::new(bytes)),
            ("power_mw", Arc::new(rows.numbers(|row| row.power_mw))),
            ("temperature_c", Arc::new(rows.numbers(|row| row.temperature_c))),
            ("sm_clock_mhz", Arc::new(rows.numbers(|row| row.sm_clock_mhz))),
            ("memory_clock_mhz", Arc::new(rows.numbers(|row| row.memory_clock_mhz))),
            ("clock_event_reasons", Arc::new(reasons)),
        ];
        writer.put_columns(name, recording, GpuState::TABLE, day, &columns)?;
    }
    Ok(())
}

/// Those of one day, for each GPU that has any.
struct Rows<'a, T>(Vec<(&'a str, &'a [T])>);

fn by_day<T>(
    all: &[Series],
    rows: fn(&Series) -> &[T],
    ts: fn(&T) -> Timestamp,
) -> BTreeMap<Timestamp, Rows<'_, T>> {
    let mut days = BTreeMap::new();
    for series in all {
        let mut rest = rows(series);
        while let Some(first) = rest.first().map(ts) {
            let today;
            (today, rest) =
                rest.split_at(rest.partition_point(|it| ts(it) < first.next_day_start()));
            let day = days.entry(first.day_start()).or_insert(Rows(Vec::new()));
            day.0.push((series.uuid.as_str(), today));
        }
    }
    days
}

impl<T> Rows<'_, T> {
    fn values<V>(&self, value: impl Fn(usize, &T) -> V) -> Vec<V> {
        let mut values = Vec::with_capacity(self.0.iter().map(|(_, rows)| rows.len()).sum());
        for (gpu, (_, rows)) in self.0.iter().enumerate() {
            values.extend(rows.iter().map(|row| value(gpu, row)));
        }
        values
    }

    fn times(&self, time: impl Fn(&T) -> Timestamp) -> ArrayRef {
        let times = TimestampMicrosecondArray::from(self.values(|_, row| time(row).0));
        Arc::new(times.with_timezone("UTC"))
    }

    fn numbers(&self, number: impl Fn(&T) -> i32) -> Int32Array {
        let numbers = self.values(|_, row| number(row));
        match numbers.iter().filter(|number| **number < 0).count() {
            0 => numbers.into(),
            absent if absent == numbers.len() => Int32Array::new_null(absent),
            _ => numbers.into_iter().map(|number| (number >= 0).then_some(number)).collect(),
        }
    }

    fn uuids(&self) -> ArrayRef {
        texts(self.values(|gpu, _| gpu as i32).into(), self.0.iter().map(|(uuid, _)| *uuid))
    }
}

fn texts<'a>(indexes: Int32Array, texts: impl IntoIterator<Item = &'a str>) -> ArrayRef {
    Arc::new(DictionaryArray::new(indexes, Arc::new(StringArray::from_iter_values(texts))))
}
