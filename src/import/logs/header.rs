//! The names of a log's columns: from a line of it, from `--columns`, or from its cells.

use anyhow::{Result, bail};

use super::NotALog;
use super::fields::{Field, Meaning, meaning, number};
use super::lines::Cells;
use super::prefixes;
use super::stamp::{self, Stamp};
use crate::render::text::shortened;

#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    pub names: Vec<String>,
    pub meanings: Vec<Option<Meaning>>,
    pub delimiter: u8,
    /// How many of the first cells are a time that a wrapper such as `ts` put before each line.
    pub prefix: usize,
    pub is_dmon: bool,
}

impl Header {
    pub fn new(mut names: Vec<String>, delimiter: u8, prefix: usize) -> Self {
        // dcgmi writes `GPU 0` under this.
        if delimiter == b' ' && names.first().is_some_and(|name| name == "Entity") {
            names.insert(1, "index".into());
        }
        names.splice(..0, vec![String::new(); prefix]);
        let has = |wanted: &str| names.iter().any(|name| name == wanted);
        let is_dmon =
            has("Entity") || has("gpu") && ["sm", "pwr", "fb", "mclk"].into_iter().any(has);
        let meanings = names.iter().map(|name| meaning(name, is_dmon)).collect();
        Self { names, meanings, delimiter, prefix, is_dmon }
    }

    /// `None` unless the line has no numbers, and names the utilization or two other fields.
    pub fn parse(line: &[u8]) -> Option<Self> {
        Self::read(line).filter(|header| header.known() >= 2 || header.has(Field::Busy))
    }

    /// Any line without numbers, cut at the delimiter that makes most sense of it.
    pub fn read(line: &[u8]) -> Option<Self> {
        let time_length = prefixes::time_length(line);
        let (before, line) = match line.iter().position(|byte| *byte == b'#') {
            Some(mark) if !line[..mark].iter().any(|byte| b",;".contains(byte)) => {
                (&line[..mark], &line[mark + 1..])
            }
            _ => line.split_at(time_length.unwrap_or(0)),
        };
        let readings = Cells::DELIMITERS.into_iter().rev().filter_map(|delimiter| {
            let cells = Cells::of(line, delimiter);
            let is_whole = cells.len() > 1 || !line.iter().any(|byte| b",;\t|".contains(byte));
            if !is_whole || cells.iter().any(|cell| number(cell).is_some_and(|it| it.1.len() < 4)) {
                return None;
            }
            let mut names: Vec<String> =
                cells.iter().map(|cell| String::from_utf8_lossy(cell).into()).collect();
            while names.pop_if(|name| name.is_empty()).is_some() {}
            let prefix = match delimiter {
                b' ' => Cells::of(before, b' ').len(),
                _ => time_length.is_some().into(),
            };
            let header = Self::new(names, delimiter, prefix);
            // Prose has spaces too.
            (delimiter != b' ' || header.is_dmon || header.is_nvidias()).then_some(header)
        });
        // Cut at its spaces, a CSV's header falls into more pieces, such as `[MHz]`.
        readings.max_by_key(|it| (it.delimiter != b' ' && it.known() >= 2, it.known()))
    }

    /// Names from `--columns`, with the delimiter that gives most lines that many cells.
    pub fn given(names: &[String], sample: &[&[u8]]) -> Result<Self> {
        let fitting = |delimiter: &u8| {
            sample.iter().filter(|line| Cells::of(line, *delimiter).len() == names.len()).count()
        };
        let delimiter = Cells::DELIMITERS.into_iter().rev().max_by_key(fitting).unwrap_or(b',');
        if fitting(&delimiter) * 20 <= sample.len() {
            let line = sample.get(sample.len() / 2).ok_or(NotALog::Other)?;
            bail!(
                "--columns has {} names, but the rows have {} cells, as in \"{}\"; name each, \
                 with - for one to ignore",
                names.len(),
                Cells::of(line, usual_delimiter(line)).len(),
                shown(line)
            );
        }
        Ok(Self::new(names.to_vec(), delimiter, 0))
    }

    /// Names the columns of a log that has no header, if one alone is in percent.
    pub fn inferred(sample: &[&[u8]]) -> Result<Self> {
        let line = sample.get(sample.len() / 2).ok_or(NotALog::Other)?;
        let delimiter = usual_delimiter(line);
        let width = Cells::of(line, delimiter).len();
        let rows = sample.iter().map(|line| Cells::of(line, delimiter));
        let rows: Vec<_> = rows.filter(|cells| cells.len() == width).collect();
        let mut names: Vec<_> = (0..width)
            .map(|at| guess(&rows.iter().map(|cells| cells[at]).collect::<Vec<_>>()))
            .collect();

        let count = |names: &[&str], wanted| names.iter().filter(|name| **name == wanted).count();
        let percents = count(&names, "utilization.gpu");
        let has_time = names.contains(&"timestamp");
        let numbers = rows[0].iter().filter(|cell| number(cell).is_some()).count();
        if rows.len() * 2 <= sample.len() || !has_time && numbers * 2 < width {
            bail!(NotALog::Other);
        }
        for name in ["utilization.gpu", "memory.used", "power.draw", "index"] {
            let is_in_doubt = count(&names, name) > 1;
            names.iter_mut().filter(|it| is_in_doubt && **it == name).for_each(|it| *it = "-");
        }
        if percents != 1 {
            bail!(
                "it has no header, and its cells do not show which one is the utilization, as in \
                 \"{}\".\nName the columns as --query-gpu did: in --columns {} put utilization.gpu \
                 in its place. A - is ignored",
                shown(line),
                names.join(",")
            );
        }
        Ok(Self::new(names.into_iter().map(String::from).collect(), delimiter, 0))
    }

    pub fn has(&self, field: Field) -> bool {
        self.meanings.iter().flatten().any(|meaning| meaning.field == field)
    }

    /// Whether NVIDIA's own tools named the utilization, so that it needs no `--columns`.
    pub fn is_nvidias(&self) -> bool {
        let is_busy = |name: &String| name.starts_with("utilization.gpu");
        self.names.iter().any(is_busy) || self.is_dmon && self.has(Field::Busy)
    }

    /// Whether only a word such as the `util` of `mean_util` hints at the utilization.
    pub fn is_loose(&self) -> bool {
        let mut busy = self.meanings.iter().flatten().filter(|it| it.field == Field::Busy);
        !self.is_dmon && self.has(Field::Busy) && busy.all(Meaning::is_loose)
    }

    fn known(&self) -> usize {
        self.meanings.iter().flatten().count()
    }
}

/// The second line of dmon's header.
pub fn is_units(line: &[u8]) -> bool {
    line.trim_ascii() == b"ID"
        || line.trim_ascii().starts_with(b"ID ")
        || line.split(|byte| b" ,#\t".contains(byte)).any(|word| word == b"Idx")
}

fn usual_delimiter(line: &[u8]) -> u8 {
    (*b";\t,|").into_iter().find(|delimiter| line.contains(delimiter)).unwrap_or(b' ')
}

fn shown(line: &[u8]) -> String {
    shortened(&String::from_utf8_lossy(&line[..line.len().min(400)]), 120)
}

/// The name of a column whose cells are such as nvidia-smi writes for only one field, or for few.
fn guess(cells: &[&[u8]]) -> &'static str {
    const BRANDS: [&str; 6] = ["NVIDIA", "Tesla", "GeForce", "Quadro", "TITAN", "GRID"];
    let mostly = |test: &dyn Fn(&[u8]) -> bool| {
        cells.iter().filter(|cell| test(cell)).count() * 2 > cells.len()
    };
    let is_in = |unit: &str| mostly(&|cell| number(cell).is_some_and(|it| it.1 == unit.as_bytes()));
    let is_time = |cell: &[u8]| match stamp::parse([cell].into_iter()) {
        Some(Stamp::Number(number)) => (1.4e9..2e9).contains(&number),
        stamp => stamp.is_some(),
    };
    // An index counts up from 0, and begins again.
    let numbers: Vec<_> = cells.iter().filter_map(|cell| number(cell)).map(|it| it.0).collect();
    let is_index = numbers.contains(&1.0)
        && numbers
            .windows(2)
            .all(|pair| pair[1] == pair[0] + 1.0 || pair[1] == 0.0 && pair[0] > 0.0)
        && numbers.iter().all(|number| *number < 16.0)
        && numbers.contains(&0.0);
    match () {
        _ if mostly(&is_time) => "timestamp",
        _ if is_in("%") => "utilization.gpu",
        _ if is_in("MiB") => "memory.used",
        _ if is_in("W") => "power.draw",
        _ if is_in("") && is_index => "index",
        _ if mostly(&|cell| cell.starts_with(b"GPU-")) => "uuid",
        _ if mostly(&|cell| BRANDS.iter().any(|it| cell.starts_with(it.as_bytes()))) => "name",
        _ => "-",
    }
}
