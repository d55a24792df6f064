//! Puts readings in the order of time, in bounded memory: sorted runs wait in a temporary file.
//! Another thread hashes, sorts and writes each run while the next is read.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::mem;
use std::ops::Range;
use std::panic::resume_unwind;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};

use super::fields::Field;
use crate::import::store::Fingerprint;

const RUN_READINGS: usize = if cfg!(test) { 300 } else { 250_000 };
const PAGE_READINGS: usize = 256;
const READING_BYTES: usize = 12 + 4 * Field::MEASURES;

/// What one row says of one GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub us: i64,
    pub gpu: u32,
    /// Negative where the row has none.
    pub values: [i32; Field::MEASURES],
}

impl Reading {
    pub fn get(&self, field: Field) -> Option<i32> {
        Some(self.values[field as usize]).filter(|value| *value >= 0)
    }

    #[inline]
    fn to_bytes(self) -> [u8; READING_BYTES] {
        let mut bytes = [0; READING_BYTES];
        bytes[..8].copy_from_slice(&self.us.to_le_bytes());
        bytes[8..12].copy_from_slice(&self.gpu.to_le_bytes());
        for (slot, value) in bytes[12..].as_chunks_mut().0.iter_mut().zip(self.values) {
            *slot = value.to_le_bytes();
        }
        bytes
    }

    fn from_bytes(bytes: &[u8; READING_BYTES]) -> Self {
        let (wide, narrow) = (bytes.as_chunks().0, bytes.as_chunks().0);
        Self {
            us: i64::from_le_bytes(wide[0]),
            gpu: u32::from_le_bytes(narrow[2]),
            values: std::array::from_fn(|at| i32::from_le_bytes(narrow[3 + at])),
        }
    }
}

#[derive(Default)]
pub struct Sorter {
    readings: Vec<Reading>,
    /// Away while another thread adds a run to them.
    runs: Runs,
    spilling: Option<Spill>,
}

/// It gives the runs back, with its emptied buffer.
type Spill = JoinHandle<io::Result<(Runs, Vec<Reading>)>>;

#[derive(Default)]
struct Runs {
    file: Option<File>,
    /// The bytes of each.
    places: Vec<Range<u64>>,
    fingerprint: Fingerprint,
}

impl Runs {
    fn add(&mut self, readings: &mut Vec<Reading>) -> io::Result<()> {
        write(readings, &mut self.fingerprint)?;
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
        let start = self.places.last().map_or(0, |run| run.end);
        self.places.push(start..start + (readings.len() * READING_BYTES) as u64);
        readings.sort_by_key(|reading| reading.us);
        write(readings, self.file.insert(file)).map(|()| readings.clear())
    }
}

fn write(readings: &[Reading], out: impl Write) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 18, out);
    readings.iter().try_for_each(|reading| out.write_all(&reading.to_bytes()))?;
    out.flush()
}

impl Sorter {
    #[inline]
    pub fn push(&mut self, reading: Reading) -> Result<()> {
        self.readings.push(reading);
        if self.readings.len() < RUN_READINGS { Ok(()) } else { self.spill().with_context(no_room) }
    }

    /// Of all readings, in the order in which they came.
    pub fn fingerprint(&mut self) -> Result<Fingerprint> {
        self.wait().with_context(no_room)?;
        let mut fingerprint = self.runs.fingerprint.clone();
        write(&self.readings, &mut fingerprint)?;
        Ok(fingerprint)
    }

    fn spill(&mut self) -> io::Result<()> {
        let spare = self.wait()?;
        let mut full = mem::replace(&mut self.readings, spare);
        let mut runs = mem::take(&mut self.runs);
        let add = move || runs.add(&mut full).map(|()| (runs, full));
        self.spilling = Some(thread::Builder::new().spawn(add)?);
        Ok(())
    }

    /// Returns an empty buffer.
    fn wait(&mut self) -> io::Result<Vec<Reading>> {
        let Some(spilling) = self.spilling.take() else { return Ok(Vec::new()) };
        let spare;
        (self.runs, spare) = spilling.join().unwrap_or_else(|panic| resume_unwind(panic))?;
        Ok(spare)
    }

    /// Readings of the same time keep their order.
    pub fn drain(mut self, mut take: impl FnMut(Reading) -> Result<()>) -> Result<()> {
        self.wait().with_context(no_room)?;
        if self.runs.file.is_some() {
            self.runs.add(&mut self.readings).with_context(no_room)?;
        }
        self.readings.sort_by_key(|reading| reading.us);
        let Runs { file, mut places, .. } = self.runs;
        let Some(file) = file else { return self.readings.into_iter().try_for_each(take) };
        drop(self.readings);

        // Each run's next readings, the earliest last.
        let mut pages = vec![Vec::new(); places.len()];
        let mut heads: BinaryHeap<_> = (0..pages.len()).map(|at| Reverse((i64::MIN, at))).collect();
        while let Some(mut head) = heads.peek_mut() {
            let run = head.0.1;
            let page = &mut pages[run];
            page.pop().map(&mut take).transpose()?;
            if page.is_empty() {
                read_page(&file, &mut places[run], page).with_context(no_room)?;
            }
            match page.last() {
                Some(next) => *head = Reverse((next.us, run)),
                None => drop(PeekMut::pop(head)),
            }
        }
        Ok(())
    }
}

fn read_page(mut file: &File, run: &mut Range<u64>, page: &mut Vec<Reading>) -> io::Result<()> {
    let mut bytes = [0; PAGE_READINGS * READING_BYTES];
    let length = (run.end - run.start).min(bytes.len() as u64);
    let bytes = &mut bytes[..length as usize];
    file.seek(SeekFrom::Start(run.start))?;
    file.read_exact(bytes)?;
    run.start += length;
    page.extend(bytes.as_chunks().0.iter().rev().map(Reading::from_bytes));
    Ok(())
}

fn no_room() -> String {
    format!("cannot sort the log in {}; set TMPDIR", std::env::temp_dir().display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_merge_as_one_stable_sort_would_have_it() {
        for count in [0, 299, 600, 1234] {
            let reading = |at: u32| Reading {
                us: i64::from(at * 7919 % 101),
                gpu: at,
                values: std::array::from_fn(|field| at as i32 - field as i32),
            };
            let mut readings: Vec<_> = (0..count).map(reading).collect();
            let (mut sorter, mut sorted) = (Sorter::default(), Vec::new());
            readings.iter().for_each(|reading| sorter.push(*reading).unwrap());
            let mut whole = Fingerprint::default();
            write(&readings, &mut whole).unwrap();
            assert!(sorter.fingerprint().unwrap() == whole);
            let take = |reading| {
                sorted.push(reading);
                Ok(())
            };
            sorter.drain(take).unwrap();
            readings.sort_by_key(|reading| reading.us);
            assert_eq!(sorted, readings);
        }
    }
}
