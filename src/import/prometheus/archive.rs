//! Keeps samples in a temporary file. Answers come metric by metric or page by page, and rows are
//! made GPU by GPU, so everything is read before anything is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};

use super::labels::Labels;
use crate::import::store::Fingerprint;

pub const ALWAYS: Range<i64> = i64::MIN..i64::MAX;
/// Each keeps its labels and the places of its samples in memory.
const MOST_SERIES: usize = 1_000_000;
const CHUNK_POINTS: usize = 4096;
const POINT_BYTES: usize = 16;
const NO_ROOM: &str = "cannot keep samples in a temporary file; make room, or set TMPDIR";

#[derive(Clone, Copy)]
pub struct Point {
    /// Since 1970.
    pub us: i64,
    pub value: f64,
}

fn encoded(points: &[Point]) -> Vec<u8> {
    let words = points.iter().map(|point| [point.us.to_le_bytes(), point.value.to_le_bytes()]);
    words.collect::<Vec<_>>().into_flattened().into_flattened()
}

struct Chunk {
    offset: u64,
    points: usize,
    times: Range<i64>,
}

pub struct Archive {
    file: File,
    length: u64,
    /// The metrics of one GPU have the same labels.
    label_sets: BTreeSet<Rc<Labels>>,
    chunks: BTreeMap<(Rc<Labels>, String), Vec<Chunk>>,
}

impl Archive {
    pub fn new() -> Result<Self> {
        let file = tempfile::tempfile().context(NO_ROOM)?;
        Ok(Self { file, length: 0, label_sets: BTreeSet::new(), chunks: BTreeMap::new() })
    }

    pub fn add(&mut self, name: String, labels: Labels, mut points: Vec<Point>) -> Result<()> {
        let labels = self.label_sets.get(&labels).cloned().unwrap_or_else(|| Rc::new(labels));
        self.label_sets.insert(Rc::clone(&labels));
        points.sort_unstable_by_key(|point| point.us);
        let chunks = self.chunks.entry((labels, name)).or_default();
        for points in points.chunks(CHUNK_POINTS) {
            let bytes = encoded(points);
            self.file.write_all(&bytes).context(NO_ROOM)?;
            let times = points[0].us..points[points.len() - 1].us + 1;
            chunks.push(Chunk { offset: self.length, points: points.len(), times });
            self.length += bytes.len() as u64;
        }
        ensure!(
            self.chunks.len() <= MOST_SERIES,
            "there are over {MOST_SERIES} series; import a shorter time with --since and --until"
        );
        Ok(())
    }

    /// In an order that does not depend on that of the answers.
    pub fn into_series(self) -> Vec<Series> {
        let file = Rc::new(self.file);
        let series =
            |((labels, name), chunks)| Series { name, labels, chunks, file: Rc::clone(&file) };
        self.chunks.into_iter().map(series).collect()
    }
}

pub struct Series {
    pub name: String,
    pub labels: Rc<Labels>,
    chunks: Vec<Chunk>,
    file: Rc<File>,
}

impl Series {
    /// In order, and one for each time, however the answers overlapped.
    pub fn points(&self, times: &Range<i64>) -> Result<Vec<Point>> {
        let mut points = Vec::new();
        for chunk in self.chunks.iter().filter(|chunk| overlap(&chunk.times, times)) {
            let mut bytes = vec![0; chunk.points * POINT_BYTES];
            (&*self.file).seek(SeekFrom::Start(chunk.offset))?;
            (&*self.file).read_exact(&mut bytes)?;
            let read = bytes.as_chunks().0.chunks(2).map(|words| Point {
                us: i64::from_le_bytes(words[0]),
                value: f64::from_le_bytes(words[1]),
            });
            points.extend(read.filter(|point| times.contains(&point.us)));
        }
        points.sort_unstable_by(|a, b| a.us.cmp(&b.us).then(a.value.total_cmp(&b.value)));
        points.dedup_by_key(|point| point.us);
        Ok(points)
    }

    pub fn hash_into(&self, fingerprint: &mut Fingerprint) -> Result<()> {
        fingerprint.add(&self.name).add(self.labels.as_bytes());
        for points in self.points(&ALWAYS)?.chunks(CHUNK_POINTS) {
            fingerprint.add(encoded(points));
        }
        Ok(())
    }
}

/// From the first of their samples to just after the last.
pub fn extent<'a>(series: impl IntoIterator<Item = &'a Series>) -> Range<i64> {
    let chunks = series.into_iter().flat_map(|series| &series.chunks);
    let times = chunks.map(|chunk| chunk.times.clone());
    times.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
}

pub fn overlap(a: &Range<i64>, b: &Range<i64>) -> bool {
    a.start < b.end && b.start < a.end
}

/// The same times, in order, with those that touch joined.
pub fn joined(mut spans: Vec<Range<i64>>) -> Vec<Range<i64>> {
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    spans
}
