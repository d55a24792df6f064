//! Where each field is in the rows under one header. The first rows settle what names leave open.

use std::collections::BTreeSet;

use super::clock::Notation;
use super::fields::{Field, Meaning, absence, number, value};
use super::header::Header;
use super::lines::Cells;
use super::rounds::MOST_GPUS;
use super::stamp::{self, Stamp};

/// More than any host has.
const MOST_INDEX: f64 = 63.0;

#[derive(Clone, Copy, Debug)]
pub struct Column {
    pub at: usize,
    pub scale: f64,
}

/// The columns of one GPU.
#[derive(Debug)]
pub struct Group {
    /// Its index, if the columns' names give it.
    pub index: Option<i32>,
    pub busy: Column,
    columns: [Option<Column>; Field::COUNT],
}

impl Group {
    pub fn column(&self, field: Field) -> Option<Column> {
        self.columns[field as usize]
    }
}

#[derive(Debug)]
pub struct Layout {
    pub header: Header,
    pub width: usize,
    /// The cells that together give the time.
    pub time: Vec<usize>,
    pub notation: Notation,
    /// The first cell of a column that is named as the time, if none can be read.
    pub unread_time: Option<String>,
    /// A script that echoes `$(date),$(nvidia-smi ...)` gives the time to the first GPU only.
    pub has_timeless_rows: bool,
    /// One that runs `date; nvidia-smi ...` gives it a line of its own.
    pub has_time_lines: bool,
    /// One, unless a row has all GPUs.
    pub groups: Vec<Group>,
}

type Rows<'a> = [Vec<&'a [u8]>];

impl Layout {
    /// `None` if the header names no utilization, or the lines of `sample` have none.
    pub fn new(header: &Header, sample: &[&[u8]]) -> Option<Self> {
        let (mut all, mut time_lines) = (Vec::new(), Vec::new());
        for line in sample {
            let cells = Cells::of(line, header.delimiter);
            match time_line(line, cells.len()) {
                Some(stamp) => time_lines.push(stamp),
                None => all.push(cells),
            }
        }
        let with = |width: usize| {
            let fits = |cells: &&Vec<&[u8]>| {
                cells.get(width..).is_some_and(|more| more.iter().all(|cell| cell.is_empty()))
            };
            all.iter().filter(fits).cloned().collect::<Vec<_>>()
        };
        // A header that a script echoes need not be as long as its rows.
        let (named, widths) = (header.names.len(), BTreeSet::from_iter(all.iter().map(Vec::len)));
        let usual = widths.into_iter().rev().max_by_key(|width| with(*width).len())?;
        let is_outvoted = usual > named && with(usual).len() > 8 * with(named).len();
        let width = if with(named).is_empty() || is_outvoted { usual } else { named };
        let mut rows = with(width);

        let meanings = settled(header, &rows, width);
        let mut groups = groups(&meanings);
        let is_busy = |Group { busy, .. }: &Group, cells: &[&[u8]]| {
            let percent = value(cells[busy.at], Field::Busy, busy.scale);
            percent.map_or(absence(cells[busy.at]).is_some(), |percent| percent <= 100.0)
        };
        groups.retain(|group| {
            let fitting = rows.iter().filter(|cells| is_busy(group, cells)).count();
            fitting * 2 >= rows.len() || fitting > 0 && header.is_nvidias()
        });
        // Another query's rows, such as those of processes, can have as many cells.
        let first = groups.first()?;
        rows.retain(|cells| is_busy(first, cells));
        let (time, mut notation) = time(header.prefix, &meanings, &rows);
        let has_time_lines = time.is_empty() && time_lines.len() * MOST_GPUS >= rows.len();
        if has_time_lines {
            notation = Notation::of(time_lines[0], 0.0);
        }
        let lacks_time = |cells: &Vec<&[u8]>| {
            let stamp = stamp::parse(cells.iter().copied().take(1));
            cells.len() + 1 == width && stamp.is_none_or(|it| Notation::of(it, 0.0) != notation)
        };
        let timeless = all.iter().filter(|cells| lacks_time(cells)).count();
        let has_timeless_rows = time == [0] && timeless > 0 && timeless + 2 >= rows.len();
        let named = meanings.iter().position(|it| it.is_some_and(|it| it.field == Field::Time));
        let unread = named.zip(rows.first()).filter(|_| notation == Notation::Absent);
        let unread_time = unread.map(|(at, cells)| String::from_utf8_lossy(cells[at]).into());
        let header = header.clone();
        Some(Self {
            header,
            width,
            time,
            notation,
            unread_time,
            has_timeless_rows,
            has_time_lines,
            groups,
        })
    }
}

/// The time of a line, of so many cells, that has nothing else.
pub fn time_line(line: &[u8], cells: usize) -> Option<Stamp> {
    let stamp = (cells == 1).then(|| stamp::parse([line].into_iter()))??;
    (!matches!(Notation::of(stamp, 0.0), Notation::Elapsed(_))).then_some(stamp)
}

/// The header's meanings, without those that the cells deny.
fn settled(header: &Header, rows: &Rows, width: usize) -> Vec<Option<Meaning>> {
    let mut meanings = header.meanings.clone();
    meanings.resize(width, None);
    for (at, slot) in meanings.iter_mut().enumerate() {
        let Some(meaning) = slot else { continue };
        let cells = || rows.iter().map(|cells| cells[at]);
        let indexes = || cells().filter_map(index).collect::<Vec<_>>();
        if meaning.field == Field::Gpu {
            let is_numeric = indexes().len() * 2 > rows.len();
            meaning.field = match () {
                _ if cells().any(|cell| cell.starts_with(b"GPU-")) => Field::Uuid,
                _ if !header.has(Field::Busy) && header.has(Field::Time) && !header.is_dmon => {
                    // As in `time,cpu,gpu`; but not in `time,gpu,memory.used`.
                    let has_cpu = header.names.iter().any(|name| name.eq_ignore_ascii_case("cpu"));
                    let is_load = cells().filter_map(number).any(|it| it.0 > 16.0 || it.1 == b"%");
                    if has_cpu || is_load || meaning.gpu.is_some() {
                        Field::Busy
                    } else {
                        Field::Index
                    }
                }
                _ if is_numeric => Field::Index,
                _ => Field::Model,
            };
        }
        // A column that numbers the rows is no GPU's index.
        let is_unfit = || {
            let indexes = indexes();
            let distinct = BTreeSet::from_iter(&indexes).len();
            indexes.len() * 2 <= rows.len() || distinct > 16 && distinct == indexes.len()
        };
        if meaning.field == Field::Index && is_unfit() {
            *slot = None;
        }
    }
    meanings
}

/// `3`, `GPU 3` or `cuda:3`.
#[inline]
pub fn index(cell: &[u8]) -> Option<i32> {
    if let [digit @ b'0'..=b'9'] = cell {
        return Some((digit - b'0').into());
    }
    let prefix = [&b"gpu"[..], b"cuda", b""].into_iter().find(|prefix| {
        cell.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    })?;
    let digits = match &cell[prefix.len()..] {
        [b' ' | b':' | b'_', rest @ ..] | rest => rest,
    };
    number(digits).filter(|it| it.1.is_empty() && it.0 <= MOST_INDEX).map(|it| it.0 as i32)
}

fn groups(meanings: &[Option<Meaning>]) -> Vec<Group> {
    let known = || meanings.iter().enumerate().filter_map(|(at, meaning)| Some((at, (*meaning)?)));
    let busy = known().filter(|(_, meaning)| meaning.field == Field::Busy);
    let mut indexes: BTreeSet<_> = busy.map(|(_, meaning)| meaning.gpu).collect();
    // Beside columns for each GPU, a plain one is their mean.
    if indexes.len() > 1 {
        indexes.remove(&None);
    }
    let group = |&index: &Option<i32>| {
        let is_shared = |field| indexes.len() == 1 || field == Field::Host;
        let is_its = |it: &Meaning| it.gpu == index || it.gpu.is_none() && is_shared(it.field);
        let columns = std::array::from_fn(|field| {
            let all = known().filter(|(_, it)| it.field as usize == field && is_its(it));
            let best = all.min_by_key(|(_, it)| (it.gpu != index, it.doubt));
            best.map(|(at, it)| Column { at, scale: it.scale })
        });
        Some(Group { index, busy: columns[Field::Busy as usize]?, columns })
    };
    indexes.iter().filter_map(group).collect()
}

/// The best of the columns that read as times: one that moves, has dates, and is named as a time.
fn time(prefix: usize, meanings: &[Option<Meaning>], rows: &Rows) -> (Vec<usize>, Notation) {
    let named = |at: usize| meanings[at].filter(|it| matches!(it.field, Field::Time | Field::Date));
    let of = |field| {
        (0..meanings.len()).filter(move |at| named(*at).is_some_and(|it| it.field == field))
    };
    let pairs = of(Field::Date).flat_map(|date| of(Field::Time).map(move |time| vec![date, time]));
    let singles = (0..meanings.len()).map(|at| vec![at]);
    let prefix = Some(Vec::from_iter(0..prefix.min(meanings.len()))).filter(|all| !all.is_empty());

    let judged = pairs.chain(prefix.clone()).chain(singles).filter_map(|columns| {
        let stamp = |cells: &Vec<&[u8]>| stamp::parse(columns.iter().map(|at| cells[*at]));
        let stamps: Vec<_> = rows.iter().filter_map(stamp).collect();
        let name = named(columns[0]);
        let notation = notation(&stamps, name.map_or(1e6, |name| name.scale))?;
        let is_named = name.is_some() || prefix.as_ref() == Some(&columns);
        // dmon's `-o D` gives 20260301 and no time of day.
        let is_day = name.is_some_and(|name| name.field == Field::Date);
        if is_day && matches!(notation, Notation::Elapsed(_)) {
            return None;
        }
        let is_evident = matches!(notation, Notation::Dated { .. } | Notation::Cyclic { .. });
        let rank = (
            stamps.iter().all(|stamp| *stamp == stamps[0]),
            !notation.has_dates(),
            !is_evident,
            name.map_or(u8::MAX, |name| name.doubt),
        );
        (stamps.len() * 2 >= rows.len() && (is_named || is_evident))
            .then_some((rank, columns, notation))
    });
    let best = judged.min_by_key(|(rank, ..)| *rank);
    best.map_or((Vec::new(), Notation::Absent), |(_, columns, notation)| (columns, notation))
}

fn notation(stamps: &[Stamp], unit_us: f64) -> Option<Notation> {
    if let [Stamp::Number(first @ 36_526.0..73_000.0), .., Stamp::Number(last)] = stamps
        && (last - first).abs() < 0.01 * stamps.len() as f64
        && last.fract() != 0.0
    {
        return Some(Notation::Serial);
    }
    let all: Vec<_> = stamps.iter().map(|stamp| Notation::of(*stamp, unit_us)).collect();
    all.iter().copied().max_by_key(|one| all.iter().filter(|other| *other == one).count())
}
