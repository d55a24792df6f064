//! What a GPU has run and is about to run: an append-only list of spans without gaps.
//!
//! A span is one word, holding its end and its holder; it starts where the one before it ends. The
//! last span may grow until it is sealed, and must be sealed before another follows. Recent spans are
//! in a shared ring. Older ones are copied to the archive just before they are overwritten.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::clock::Clock;
use super::holders::HolderId;

/// Covers NVML's 72 samples at up to 70,000 kernels a second, each followed by a gap.
const RING_SPANS: u64 = 1 << 21;
const CHUNK_SPANS: u64 = 1 << 13;
const SPAN_BYTES: usize = size_of::<u64>();

const IDLE: HolderId = 0;

/// From the lowest bit: 46 bits of end time (two years), 9 of holder, the seal, and 8 of lap.
#[derive(Clone, Copy)]
struct Span(u64);

impl Span {
    const MAX_END: u64 = (1 << 46) - 1;
    const SEALED: u64 = 1 << 55;

    fn new(index: u64, holder: HolderId, end: u64) -> Span {
        Span(end.min(Span::MAX_END) | u64::from(holder) << 46 | u64::from(lap(index)) << 56)
    }

    fn end(self) -> u64 {
        self.0 & Span::MAX_END
    }

    fn holder(self) -> HolderId {
        (self.0 >> 46) as HolderId & 0x1ff
    }

    fn is_sealed(self) -> bool {
        self.0 & Span::SEALED != 0
    }

    fn lap(self) -> u8 {
        (self.0 >> 56) as u8
    }
}

/// Tells a span from the others that use its cell. Starts at 1, as a new file is all zeros.
fn lap(index: u64) -> u8 {
    (index / RING_SPANS + 1) as u8
}

#[repr(C)]
pub struct Ring {
    /// The last span's index, or less if its writer has not got that far.
    last_hint: AtomicU64,
    launched_us: AtomicU64,
    cells: [AtomicU64; RING_SPANS as usize],
}

#[derive(Clone, Copy)]
pub struct Timeline<'a> {
    pub ring: &'a Ring,
    pub clock: Clock,
    pub archive: &'a Path,
    pub archive_offset: u64,
}

/// A stretch of the timeline. Its holder is `None` if the GPU was idle.
pub struct Stretch {
    pub time: Range<u64>,
    pub holder: Option<HolderId>,
}

impl<'a> Timeline<'a> {
    /// Writes the first span. Called once, before the GPU has clients.
    pub fn begin(self) {
        self.cell(0).store(Span::new(0, IDLE, 0).0, SeqCst);
    }

    /// Queues a kernel behind all earlier work, and returns when it will end.
    pub fn launch(self, holder: HolderId, duration_us: u64) -> u64 {
        loop {
            let (index, last) = self.idle_until(self.clock.now());
            if let Some((_, span)) = self.extend(index, last, holder, last.end() + duration_us) {
                self.ring.launched_us.fetch_add(duration_us, SeqCst);
                return span.end();
            }
        }
    }

    /// Returns the present time, and fixes everything before it. Without that, a launcher that was
    /// preempted after reading the clock could change a sample that has been reported.
    pub fn settle(self) -> u64 {
        let now = self.clock.now();
        self.idle_until(now);
        now
    }

    /// As much of the timeline as the ring holds, newest first. It includes queued work.
    pub fn recent(self) -> impl Iterator<Item = Stretch> + 'a {
        let (last_index, mut span) = self.last();
        (0..=last_index).rev().map_while(move |index| {
            let before = match index {
                0 => Span(0),
                _ => self.get(index - 1)?,
            };
            let holder = Some(span.holder()).filter(|&holder| holder != IDLE);
            let time = before.end()..span.end();
            span = before;
            Some(Stretch { time, holder })
        })
    }

    /// Busy time from the start until `now`. A launch in progress can make it a kernel short.
    pub fn total_busy_us(self, now: u64) -> u64 {
        let launched_us = self.ring.launched_us.load(SeqCst);
        let future = self.recent().take_while(|stretch| stretch.time.end > now);
        let queued = future.filter(|stretch| stretch.holder.is_some());
        let queued_us = queued.map(|Stretch { time, .. }| time.end - time.start.max(now)).sum();
        launched_us.saturating_sub(queued_us)
    }

    /// Every busy interval until now, merged and in order.
    pub fn history(self) -> io::Result<Vec<Range<u64>>> {
        let now = self.settle();
        let archive = File::open(self.archive)?;
        let mut busy: Vec<Range<u64>> = Vec::new();
        let mut start = 0;
        let count = self.last().0 + 1;
        for first in (0..count).step_by(CHUNK_SPANS as usize) {
            let indices = first..count.min(first + CHUNK_SPANS);
            let in_ring = indices.clone().map(|index| self.get(index)).collect();
            let spans = match in_ring {
                Some(spans) => spans,
                None => self.read_archived(&archive, indices)?,
            };
            for span in spans {
                let end = span.end().min(now);
                if span.holder() != IDLE && start < end {
                    match busy.last_mut() {
                        Some(previous) if previous.end == start => previous.end = end,
                        _ => busy.push(start..end),
                    }
                }
                start = end;
            }
        }
        Ok(busy)
    }

    /// Makes the timeline reach at least to `time`, and returns its last span.
    fn idle_until(self, time: u64) -> (u64, Span) {
        loop {
            let (index, last) = self.last();
            if last.end() >= time.min(Span::MAX_END) {
                return (index, last);
            }
            if let Some(idle) = self.extend(index, last, IDLE, time) {
                return idle;
            }
        }
    }

    /// Gives `holder` the time from `last` to `end`. Fails if another writer came first.
    fn extend(self, index: u64, last: Span, holder: HolderId, end: u64) -> Option<(u64, Span)> {
        let swap = |index, old: Span, new: Span| {
            let swapped = self.cell(index).compare_exchange(old.0, new.0, SeqCst, SeqCst);
            swapped.ok().map(|_| (index, new))
        };
        if last.holder() == holder && !last.is_sealed() {
            return swap(index, last, Span::new(index, holder, end));
        }
        swap(index, last, Span(last.0 | Span::SEALED))?;
        let next = index + 1;
        if next >= RING_SPANS && next.is_multiple_of(CHUNK_SPANS) {
            // A full disk must not stop the GPU. `history` notices the hole.
            let _ = self.write_archived(next - RING_SPANS);
        }
        let stale = Span(self.cell(next).load(SeqCst));
        if stale.lap() != lap(next).wrapping_sub(1) {
            return None;
        }
        let appended = swap(next, stale, Span::new(next, holder, end))?;
        self.ring.last_hint.fetch_max(next, SeqCst);
        Some(appended)
    }

    fn last(self) -> (u64, Span) {
        loop {
            let mut index = self.ring.last_hint.load(SeqCst);
            while self.get(index + 1).is_some() {
                index += 1;
            }
            if let Some(span) = self.get(index) {
                return (index, span);
            }
        }
    }

    /// `None` if the span is not written yet, or has been overwritten.
    fn get(self, index: u64) -> Option<Span> {
        Some(Span(self.cell(index).load(SeqCst))).filter(|span| span.lap() == lap(index))
    }

    fn cell(self, index: u64) -> &'a AtomicU64 {
        &self.ring.cells[(index % RING_SPANS) as usize]
    }

    /// Racing writers put the same bytes in the same place.
    fn write_archived(self, first: u64) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(CHUNK_SPANS as usize * SPAN_BYTES);
        for index in first..first + CHUNK_SPANS {
            // Whoever overwrote the span had archived it.
            let Some(span) = self.get(index) else { return Ok(()) };
            bytes.extend(span.0.to_ne_bytes());
        }
        let archive = File::options().write(true).open(self.archive)?;
        archive.write_all_at(&bytes, self.archive_position(first))
    }

    fn read_archived(self, archive: &File, indices: Range<u64>) -> io::Result<Vec<Span>> {
        let mut words = vec![[0; SPAN_BYTES]; (indices.end - indices.start) as usize];
        let position = self.archive_position(indices.start);
        let read = archive.read_exact_at(words.as_flattened_mut(), position);
        let spans: Vec<Span> = words.into_iter().map(u64::from_ne_bytes).map(Span).collect();
        if read.is_err() || !spans.iter().all(|span| span.is_sealed()) {
            let path = self.archive.display();
            return Err(io::Error::other(format!(
                "{path} lacks old intervals; was the disk full?"
            )));
        }
        Ok(spans)
    }

    fn archive_position(self, index: u64) -> u64 {
        self.archive_offset + index * SPAN_BYTES as u64
    }
}
