//! The tables for an engineer: wait chains, stalls, marks, events, and what is not known.

use whyidle_queries::overview::Overview;

use super::table::{Cell, Table};
use super::words::{self, Units, grouped};
use crate::render::text::duration;

pub const MAX_ROWS: u32 = 50;

pub fn stalls(overview: &Overview, units: &Units) -> Option<Table> {
    let about = "These GPUs read as busy, but seem to have spun while they waited for a late rank of their job. \
        That time counts as busy everywhere else in this report. `whyidle explain --at TIME` shows why the rank was late.";
    let rows = overview.late_ranks.iter().map(|rank| {
        [
            ("Workload", Cell::name(rank.workload.as_deref(), "No known workload")),
            ("Late rank", Cell::name(rank.late.as_deref(), "Not recorded")),
            ("Its cause", rank.late_cause.as_deref().map_or_else(Cell::default, Cell::cause)),
            ("Longest at", Cell::number(units.moment(rank.longest_us))),
            ("Confidence", Cell::text(rank.confidence.clone())),
            ("GPUs waiting", Cell::number(grouped(rank.gpus))),
            (units.time_heading(), Cell::number(units.time(rank.gpu_seconds))),
            ("Cost", Cell::cost(rank.cost, units)),
        ]
    });
    let table = Table::new(("stalls", "Suspected stalls", about), units, rows)?;
    Some(table.out_of(overview.late_ranks[0].total))
}

pub fn chains(overview: &Overview, units: &Units) -> Option<Table> {
    let about =
        "The feeder is the thread that gives the GPU its work. Each arrow reads “waited for”.";
    let rows = overview.chains.iter().map(|chain| {
        [
            ("Chain", Cell::text(words::chain(&chain.chain))),
            ("Workload", Cell::name(chain.workload.as_deref(), "No known workload")),
            ("Cause", Cell::cause(&chain.cause)),
            ("Confidence", Cell::text(chain.confidence.clone())),
            (units.time_heading(), Cell::number(units.time(chain.gpu_seconds))),
            ("Cost", Cell::cost(chain.cost, units)),
        ]
    });
    let table = Table::new(("chains", "Wait chains", about), units, rows)?;
    Some(table.out_of(overview.chains[0].total))
}

pub fn marks(overview: &Overview, units: &Units) -> Option<Table> {
    let about =
        "States and moments that the jobs named. `whyidle marks` gives the GPU time under each.";
    let length = |seconds| Cell::number(if seconds > 0.0 { duration(seconds) } else { "".into() });
    let rows = overview.marks.iter().map(|mark| {
        [
            ("Mark", Cell::text(words::name(&mark.mark))),
            ("Workload", Cell::name(mark.workload.as_deref(), "No known workload")),
            ("Times", Cell::number(grouped(mark.times))),
            ("In all", length(mark.seconds)),
            ("Longest", length(mark.longest_seconds)),
        ]
    });
    Some(Table::new(("marks", "Marks", about), units, rows)?.out_of(overview.marks[0].total))
}

pub fn events(overview: &Overview, units: &Units) -> Option<Table> {
    let rows = overview.events.iter().map(|event| {
        [
            ("Event", Cell::text(words::sentence(&event.what)).with(words::name(&event.kind))),
            ("Host", Cell::name(event.host.as_deref(), "")),
            ("First at", Cell::number(units.moment(event.first_us))),
            ("Times", Cell::number(grouped(event.times))),
        ]
    });
    let table = Table::new(("events", "Events", "The gravest come first."), units, rows)?;
    Some(table.out_of(overview.events[0].total))
}

pub fn blind_spots(overview: &Overview, units: &Units) -> Option<Table> {
    let about = "Unknown time was idle for a reason that the evidence does not give. \
        Unobserved time was not measured, and is never counted as idle.";
    let rows = overview.blind_spots.iter().map(|spot| {
        [
            ("Why", Cell::name(spot.resource.as_deref(), "No reason was recorded")),
            ("Cause", Cell::cause(&spot.cause)),
            ("GPUs", Cell::number(grouped(spot.gpus))),
            (units.time_heading(), Cell::number(units.time(spot.gpu_seconds))),
            ("Of all", Cell::share(spot.gpu_seconds, units.gpu_seconds)),
            ("Cost", Cell::cost(spot.cost, units)),
        ]
    });
    let table = Table::new(("blind-spots", "What is not known", about), units, rows)?;
    Some(table.out_of(overview.blind_spots[0].total))
}
