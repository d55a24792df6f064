//! The table of GPUs: its cells, and which of its columns fit a screen.

use jiff::Timestamp;
use unicode_width::UnicodeWidthStr;
use whyidle_queries::top::{Figures, Gpu};

use super::reading::{Reading, ago, owner, title, why};
use crate::render::text::{amount, columns, percent, printable, shortened};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const WIDE: usize = 130;

#[derive(Clone, Copy, PartialEq)]
pub enum Column {
    Host,
    Gpu,
    Seen,
    Model,
    Util,
    History,
    Memory,
    Power,
    Temperature,
    Cost,
    IdleCost,
    Owner,
    Why,
}

/// From left to right, with the width below which a column is not cut. Figures are never cut.
const COLUMNS: [(Column, &str, Option<usize>); 13] = [
    (Column::Host, "HOST", Some(10)),
    (Column::Gpu, "GPU", None),
    (Column::Seen, "LAST SEEN", Some(12)),
    (Column::Model, "MODEL", Some(9)),
    (Column::Util, "UTIL", None),
    (Column::History, "HISTORY", Some(8)),
    (Column::Memory, "MEMORY", None),
    (Column::Power, "POWER", None),
    (Column::Temperature, "TEMP", None),
    (Column::Cost, "COST/H", None),
    (Column::IdleCost, "IDLE/H", None),
    (Column::Owner, "OWNER", Some(12)),
    (Column::Why, "WHY", Some(30)),
];

/// The order in which a narrow screen loses them. The details have them all.
const DISPENSABLE: [Column; 9] = [
    Column::Cost,
    Column::Temperature,
    Column::Power,
    Column::Model,
    Column::Memory,
    Column::History,
    Column::Owner,
    Column::IdleCost,
    Column::Host,
];

/// A column with its title as its first cell.
struct Cells {
    column: Column,
    cells: Vec<String>,
    is_figure: bool,
    least: usize,
    most: usize,
}

/// Those that have something to show.
fn all(reading: &Reading, now: Timestamp) -> Vec<Cells> {
    let gpus = &reading.moments.gpus;
    let has_hosts = gpus.iter().any(|gpu| gpu.figures.host != gpus[0].figures.host);
    let has_ages = gpus.iter().any(|gpu| !reading.is_live(gpu, now))
        && gpus.iter().any(|gpu| (gpu.figures.last_us - gpus[0].figures.last_us).abs() > 1_000_000);
    let cell = |column, gpu: &Gpu| match column {
        Column::Host => has_hosts.then(|| gpu.figures.host.clone()),
        Column::Seen if reading.is_live(gpu, now) => has_ages.then(|| "live".into()),
        Column::Seen => has_ages.then(|| ago(gpu, now)),
        column => cell(column, gpu),
    };
    let shown = COLUMNS.into_iter().filter_map(|(column, title, least)| {
        let cells: Vec<_> = gpus.iter().map(|gpu| cell(column, gpu)).collect();
        cells.iter().flatten().next()?;
        let cells = cells.iter().map(|cell| printable(cell.as_deref().unwrap_or("-")).into());
        let cells: Vec<String> = [title.into()].into_iter().chain(cells).collect();
        let most = cells.iter().map(|cell| cell.width()).max()?;
        let is_figure = least.is_none();
        Some(Cells { column, cells, is_figure, least: least.unwrap_or(most).min(most), most })
    });
    shown.collect()
}

pub fn cell(column: Column, gpu: &Gpu) -> Option<String> {
    let figures = &gpu.figures;
    match column {
        Column::Host | Column::Seen => None,
        Column::Gpu => Some(figures.gpu_index.map_or("-".into(), |index| index.to_string())),
        Column::Model => figures.gpu_model.clone(),
        Column::Util => Some(figures.busy_share.map_or("-".into(), percent)),
        Column::History => Some(gpu.history.iter().map(|share| bar(*share)).collect()),
        Column::Memory => memory(figures),
        Column::Power => figures.power_watts.map(|watts| format!("{watts:.0}W")),
        Column::Temperature => figures.temperature_c.map(|degrees| format!("{degrees}C")),
        Column::Cost => figures.cost_per_hour.map(amount),
        Column::IdleCost => figures.idle_cost_per_hour.map(|cost| format!("{cost:.2}")),
        Column::Owner => owner(gpu),
        Column::Why => why(gpu).map(|why| match why.reason.cause.as_str() {
            "busy" => "busy".into(),
            _ => format!("{} {}", percent(why.share), title(why.reason)),
        }),
    }
}

/// A second that was not observed is blank, unlike an idle one.
fn bar(share: Option<f64>) -> char {
    share.map_or(' ', |share| BARS[((share * 7.0).round() as usize).min(7)])
}

fn memory(figures: &Figures) -> Option<String> {
    let gib = |bytes: i64| bytes as f64 / f64::from(1 << 30);
    let total = figures.memory_total_bytes.map(|bytes| format!("/{:.0}", gib(bytes)));
    Some(format!("{:.1}{}G", gib(figures.memory_used_bytes?), total.unwrap_or_default()))
}

/// With nothing cut, and without the history.
pub fn plain(reading: &Reading, now: Timestamp) -> Vec<String> {
    let mut all = all(reading, now);
    all.retain(|it| it.column != Column::History);
    let row = |index: usize| all.iter().map(|it| it.cells[index].clone()).collect();
    let rows: Vec<_> = (0..=reading.moments.gpus.len()).map(row).collect();
    let figures: Vec<_> = (0..all.len()).filter(|index| all[*index].is_figure).collect();
    columns(&rows, &figures)
}

/// The titles, then a row for each GPU. Each cell is padded, and has the gap that follows it.
pub fn fitted(reading: &Reading, now: Timestamp, width: usize) -> Vec<Vec<(Column, String)>> {
    let (mut shown, gap) = (all(reading, now), if width >= WIDE { 2 } else { 1 });
    let needed =
        |shown: &[Cells]| shown.iter().map(|it| it.least + gap).sum::<usize>().saturating_sub(gap);
    for column in DISPENSABLE {
        if needed(&shown) > width {
            shown.retain(|it| it.column != column);
        }
    }
    // The spare room goes round the columns that were cut, twice to the reason.
    let mut spare = width.saturating_sub(needed(&shown));
    while spare > 0 && shown.iter().any(|it| it.least < it.most) {
        for it in shown.iter_mut().rev() {
            let turn = if it.column == Column::Why { 2 } else { 1 };
            let more = (it.most - it.least).min(turn).min(spare);
            (it.least, spare) = (it.least + more, spare - more);
        }
    }
    let row =
        |index| shown.iter().map(|it| (it.column, it.fit(index) + &" ".repeat(gap))).collect();
    (0..=reading.moments.gpus.len()).map(row).collect()
}

/// The hosts of a cloud's node pool differ only at their ends.
fn without_shared_start(host: &str, all: &[String]) -> String {
    let mut cuts = host.rmatch_indices(['-', '.']).map(|(at, _)| at);
    let cut = cuts.find(|at| all.iter().all(|other| other.starts_with(&host[..=*at])));
    cut.map_or(host.into(), |at| format!("…{}", &host[at..]))
}

impl Cells {
    fn fit(&self, index: usize) -> String {
        let (cell, width) = (self.cells[index].as_str(), self.least);
        let text = match self.column {
            Column::History if index > 0 => {
                cell.chars().skip(cell.chars().count().saturating_sub(width)).collect()
            }
            Column::Model if width < self.most => {
                shortened(cell.trim_start_matches("NVIDIA "), width)
            }
            Column::Host if index > 0 && width < self.most => {
                shortened(&without_shared_start(cell, &self.cells[1..]), width)
            }
            _ => shortened(cell, width),
        };
        let padding = " ".repeat(width.saturating_sub(text.width()));
        if self.is_figure { padding + &text } else { text + &padding }
    }
}
