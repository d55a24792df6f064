//! Reads a log from its first line to its last: follows its headers, and turns lines into rows.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use memchr::memmem;

use super::clock::{Clock, Notation};
use super::collector::Collector;
use super::fields::{Field, absence, number, value};
use super::header::{Header, is_units};
use super::layout::{Group, Layout, index, time_line};
use super::lines::{Cells, Line, Lines, split};
use super::rounds::Row;
use super::sorter::Reading;
use super::stamp::{self, DateOrder, SECOND_US};
use super::{NotALog, Settings};
use crate::render::text::shortened;

const SAMPLE_LINES: usize = 64;
const BAD_TIME: &str = "a time that cannot be read";
/// How zip (and so .xlsx), xz, zstd, bzip2 and 7z begin.
const PACKED: [&[u8]; 5] = [b"PK\x03\x04", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh", b"7z\xbc\xaf"];

/// What only a whole pass can show to be wrong, after which the log is read again.
#[derive(Clone, Copy, PartialEq)]
pub struct Guesses {
    pub date_order: Option<DateOrder>,
    /// Whether the utilization goes from 0 to 1.
    pub is_ratio: bool,
}

pub struct Reader<'a> {
    pub clock: Clock,
    pub collector: Collector,
    /// The notation and the format of the first rows.
    pub notation: Notation,
    pub format: &'static str,
    pub unread_time: Option<String>,
    /// Whether the first header only hints at a utilization.
    pub is_loose: bool,
    /// Whether a utilization was between 0 and 1; and whether one was over 1 or had a unit.
    pub has_fractions: bool,
    pub has_percents: bool,
    settings: &'a Settings<'a>,
    busy_scale: f64,
    cells: Cells,
    last_header: Vec<u8>,
    /// Under a header that names no utilization.
    is_in_other_table: bool,
    begins_round: bool,
    last_us: Option<i64>,
    /// The last byte of the last row, unless that is a digit.
    last_unit: Option<u8>,
}

impl<'a> Reader<'a> {
    pub fn read(source: impl Read, settings: &'a Settings, guesses: Guesses) -> Result<Self> {
        let mut lines = Lines::new(source);
        let mut collector = Collector::default();
        let mut layout = first_layout(lines.ahead()?, settings, &mut collector)?;
        collector.round_size = settings.args.gpus.map(usize::from);
        collector.tick_us = (layout.notation == Notation::Absent)
            .then(|| settings.args.interval.unwrap_or(SECOND_US));
        let mut reader = Self {
            clock: Clock::new(settings.zone, guesses.date_order),
            collector,
            notation: layout.notation,
            format: if layout.header.is_dmon { "dmon" } else { "CSV" },
            unread_time: layout.unread_time.take(),
            is_loose: layout.header.is_loose(),
            has_fractions: false,
            has_percents: layout.header.is_dmon,
            settings,
            busy_scale: if guesses.is_ratio { 100.0 } else { 1.0 },
            cells: Cells::default(),
            last_header: Vec::new(),
            is_in_other_table: false,
            begins_round: true,
            last_us: None,
            last_unit: None,
        };
        reader.describe(&layout);
        while let Some(line) = lines.next()? {
            if let Some(reason) = reader.row(&layout, &line)?
                && !reader.header(&mut layout, &line)
            {
                reader.collector.notes.skip(reason, 1, line.number, line.text);
            }
        }
        reader.collector.finish()?;
        Ok(reader)
    }

    /// Keeps a line, or says why it is no row.
    fn row(&mut self, layout: &Layout, line: &Line) -> Result<Option<&'static str>> {
        let text = line.text;
        self.cells.cut(text, layout.header.delimiter);
        let mut us = None;
        if layout.has_time_lines {
            let stamp = time_line(text, self.cells.len());
            if let Some(us) = stamp.and_then(|stamp| self.clock.read(stamp, layout.notation)) {
                (self.last_us, self.begins_round) = (Some(us), true);
                return Ok(None);
            }
            us = self.last_us;
        }
        let is_timeless = layout.has_timeless_rows && self.cells.len() + 1 == layout.width;
        if is_timeless && line.is_ended && self.last_us.is_some() {
            self.cells.indent();
            us = self.last_us;
        }
        // `9` may be what is left of `97 %`.
        let unit = text.trim_ascii_end().last().copied().filter(|byte| !byte.is_ascii_digit());
        let lacks_unit = unit != self.last_unit && unit != Some(b']') && self.last_us.is_some();
        let is_odd_one =
            || split(line.ahead).next().is_none_or(|next| !next[next.len() - 1].is_ascii_digit());
        let has_width = self.cells.has_width(text, layout.width);
        let flaw = match () {
            _ if self.is_in_other_table => Some("under a header without utilization or time"),
            _ if !line.is_ended && (!has_width || lacks_unit) => Some("cut short"),
            _ if has_width && unit.is_none() && self.last_unit == Some(b'%') && is_odd_one() => {
                Some("cut short")
            }
            _ if has_width => None,
            _ if self.cells.len() > layout.width => {
                Some("too many cells, as where rows are spliced")
            }
            _ if text.trim_ascii()[0].is_ascii_digit() => Some("too few cells"),
            _ => Some("not a sample"),
        };
        if flaw.is_some() {
            return Ok(flaw);
        }

        let cells = &self.cells;
        let us = us.or_else(|| match layout.notation {
            Notation::Absent => Some(0),
            notation => {
                let stamp = stamp::parse(layout.time.iter().map(|at| cells.get(text, *at)))?;
                self.clock.read(stamp, notation)
            }
        });
        let Some(us) = us else { return Ok(Some(BAD_TIME)) };
        self.begins_round |= layout.has_timeless_rows && !is_timeless;
        for group in &layout.groups {
            if let Some(flaw) = self.sample(group, line, us)? {
                return Ok(Some(flaw));
            }
        }
        (self.last_us, self.last_unit) = (Some(us), unit);
        Ok(None)
    }

    fn sample(&mut self, group: &Group, line: &Line, us: i64) -> Result<Option<&'static str>> {
        use Field::*;
        let cells = &self.cells;
        let cell = |field| Some(cells.get(line.text, group.column(field)?.at));
        if cell(Entity).is_some_and(|entity| entity != b"GPU") {
            return Ok(Some("not about a whole GPU"));
        }
        if cell(Index).is_some_and(|cell| index(cell).is_none()) {
            return Ok(Some("an index that cannot be read"));
        }
        let mut values = [-1; Field::MEASURES];
        for field in
            [MemoryBusy, MemoryUsed, Power, Temperature, SmClock, MemoryClock, ClockReasons]
        {
            let Some(column) = group.column(field) else { continue };
            let value = value(cells.get(line.text, column.at), field, column.scale);
            values[field as usize] = value.map_or(-1, |value| (value + 0.5) as i32);
        }
        let busy = cells.get(line.text, group.busy.at);
        values[Busy as usize] = match (number(busy), self.busy_scale * group.busy.scale) {
            (Some((percent @ 0.0..=100.0, b"%")), _) => {
                self.has_percents = true;
                (percent + 0.5) as i32
            }
            (Some((number, b"")), scale) if number * scale <= 100.0 => {
                self.has_percents |= number > 1.0;
                self.has_fractions |= number > 0.0 && number < 1.0;
                (number * scale + 0.5) as i32
            }
            _ => match absence(busy) {
                Some(code) => code,
                None => return Ok(Some("a utilization that is not from 0 to 100")),
            },
        };
        let takes_host = self.settings.host.is_none();
        self.collector.has_labels |= takes_host && line.label.is_some() && cell(Host).is_none();
        let naming = |field| match field {
            Host => cell(Host).or(line.label).filter(|_| takes_host),
            _ => cell(field),
        };
        let (gpu, is_named) = self.collector.gpus.card(group, naming)?;
        let (reading, begins_round) = (Reading { us, gpu, values }, self.begins_round);
        self.begins_round = false;
        self.collector.push(Row { reading, line: line.number, is_named, begins_round })?;
        Ok(None)
    }

    /// Whether the line is a header, which then holds from here on.
    fn header(&mut self, layout: &mut Layout, line: &Line) -> bool {
        if let Some(before) = line.text.strip_suffix(&self.last_header[..])
            && (before.is_empty() || !self.last_header.is_empty() && before[0].is_ascii_digit())
        {
            // A logger that is started again appends to the row that its end has cut.
            if !before.is_empty() {
                self.collector.notes.skip("cut short", 1, line.number, before);
            }
            self.begins_round = true;
            return true;
        }
        let Some(header) = Header::parse(line.text) else { return is_units(line.text) };
        if header != layout.header && (self.settings.args.columns.is_empty() || header.is_nvidias())
        {
            let sample = sample(line.ahead, &header);
            let fits = |new: &Layout| match (new.notation, self.notation) {
                (new, first) if first.has_dates() => new.has_dates(),
                (new, first) => new == first,
            };
            let Some(new) = Layout::new(&header, &sample).filter(fits) else {
                let width = |line: &&[u8]| Cells::of(line, header.delimiter).len();
                let is_table = header.names.len() > 1
                    && (header.has(Field::Time) || header.is_dmon)
                    && sample.first().map(width) == Some(header.names.len());
                if is_table {
                    (self.is_in_other_table, self.last_header) = (true, line.text.into());
                }
                return is_table || is_units(line.text);
            };
            self.describe(&new);
            *layout = new;
        }
        (self.is_in_other_table, self.begins_round) = (false, true);
        self.last_header = line.text.into();
        true
    }

    /// Says what was taken for granted about the columns.
    fn describe(&mut self, layout: &Layout) {
        let (names, notes) = (&layout.header.names, &mut self.collector.notes);
        let busy = shortened(&names[layout.groups[0].busy.at], 40);
        self.has_percents |= busy.contains('%') || busy.contains("pct") || busy.contains("percent");
        if !layout.header.is_nvidias() {
            notes.assume(format!("the column \"{busy}\" is a GPU's utilization (--columns)"));
        }
        if layout.width != names.len() {
            let (cells, names) = (layout.width, names.len());
            notes.assume(format!(
                "the header's {names} names go with a row's {cells} cells from the left (--columns)"
            ));
        }
        let namesakes = names.iter().filter(|name| **name == names[layout.groups[0].busy.at]);
        if namesakes.count() > 1 {
            notes.assume(format!("of the columns called \"{busy}\", the first counts (--columns)"));
        }
        if layout.has_timeless_rows || layout.has_time_lines {
            notes.assume("a row without a time has the last one before it".into());
        }
    }
}

/// The first rows of `text`, as far as the next header, and after what a broken driver has said.
fn sample<'a>(text: &'a [u8], header: &Header) -> Vec<&'a [u8]> {
    let lines = split(text).take(64 * SAMPLE_LINES).filter(|line| !is_units(line));
    let lines = lines.take_while(|line| Header::parse(line).is_none());
    let has_value = |line: &[u8]| {
        let cells = Cells::of(line, header.delimiter);
        cells.iter().any(|cell| number(cell).is_some() || absence(cell).is_some())
    };
    lines.skip_while(|line| !has_value(line)).take(SAMPLE_LINES).collect()
}

/// That of the first header, which also serves rows above it, as `tail` leaves them.
fn first_layout(text: &[u8], settings: &Settings, collector: &mut Collector) -> Result<Layout> {
    ensure!(split(text).next().is_some(), NotALog::Empty);
    ensure!(!PACKED.iter().any(|magic| text.starts_with(magic)), NotALog::Packed);
    let columns = &settings.args.columns;
    let mut unfit = None;
    // A job's output can say much before its logger begins.
    let may_be_header = |(at, line): &(usize, &[u8])| {
        *at < 8 * SAMPLE_LINES || memmem::find(line, b"utilization.gpu").is_some()
    };
    for (_, line) in split(text).enumerate().filter(may_be_header) {
        let Some(header) = Header::parse(line) else { continue };
        let is_pmon = header.is_dmon && header.names.iter().any(|name| name == "pid");
        ensure!(!is_pmon, NotALog::OfProcesses);
        let rest = &text[line.as_ptr_range().end.addr() - text.as_ptr().addr()..];
        let layout = Layout::new(&header, &sample(rest, &header));
        match layout.filter(|_| columns.is_empty() || header.is_nvidias()) {
            Some(layout) => return Ok(layout),
            None if header.names.len() > 1 && !is_units(line) => unfit = unfit.or(Some(header)),
            None => {}
        }
    }
    ensure!(memmem::find(text, b"\"resultType\"").is_none(), NotALog::WrappedAnswer);
    let is_timed = |header: &Header| header.names.len() > 1 && header.has(Field::Time);
    let unfit = unfit.or_else(|| split(text).next().and_then(Header::read).filter(is_timed));
    let rows = split(text).filter(|line| line.iter().any(u8::is_ascii_digit));
    let rows: Vec<_> = rows.take(SAMPLE_LINES).collect();
    let header = match unfit {
        Some(header) if header.has(Field::Busy) && rows.is_empty() => bail!(NotALog::OnlyHeader),
        _ if !columns.is_empty() => Header::given(columns, &rows)?,
        Some(header) if header.has(Field::Time) || header.is_dmon || header.has(Field::Busy) => {
            let names = header.names[header.prefix..].join(", ");
            bail!(NotALog::OfOtherFields(shortened(&names, 200)))
        }
        _ => {
            let header = Header::inferred(&rows)?;
            let names = header.names.join(",");
            collector.notes.assume(format!("with no header, the columns are {names} (--columns)"));
            header
        }
    };
    Layout::new(&header, &rows).with_context(|| {
        let names = header.names.join(",");
        format!("read as {names}, its rows have no utilization from 0 to 100; see --columns")
    })
}
