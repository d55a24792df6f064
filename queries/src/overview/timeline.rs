//! The ledger and the readings of some GPUs, summed into buckets of time.

use duckdb::{Row, params};
use serde::Serialize;

use super::first;
use crate::report::{result_row, rows};
use crate::rules::{self, scripts};
use crate::{Error, Session};

/// What to sum. Bucket `n` begins `n * step_seconds - offset_seconds` after 1970.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Grid {
    /// The GPU of each lane.
    pub gpu_uuids: Vec<String>,
    pub step_seconds: i64,
    pub offset_seconds: i64,
    pub max_names: u16,
    /// Of each sort.
    pub max_notes: u32,
}

/// One lane in one bucket.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Cell {
    pub lane: u32,
    pub bucket: i64,
    pub busy_seconds: f64,
    pub idle_seconds: f64,
    pub unobserved_seconds: f64,
    /// The three largest idle causes at most, with their seconds.
    pub causes: Vec<(String, f64)>,
    /// A place in [`Timeline::names`], from 1; 0 for none, and `u16::MAX` for one that is not there.
    pub workload: u16,
    /// That of the first cause, or else why it is unobserved; 0 for none, or one that is not there.
    pub resource: u16,
    /// From 1: `startup`, `model_load`, `work`, `tail`.
    pub phase: u8,
    /// The means of memory in GiB, watts, degrees Celsius, and output tokens a second.
    pub readings: [Option<f64>; 4],
}

result_row! {
    #[non_exhaustive]
    Note {
        /// `mark`, `event` or `stall`.
        sort: String,
        text: String,
        start_us: i64,
        seconds: f64,
        is_grave: bool,
        /// Their numbers, with commas between.
        lanes: String,
        /// Of its sort, before the list was cut.
        total: i64,
    }
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Timeline {
    pub cells: Vec<Cell>,
    pub names: Vec<String>,
    pub names_left_out: usize,
    /// By sort, and the most telling first.
    pub notes: Vec<Note>,
}

impl Session {
    /// Call [`Session::overview`] first, whose sums this builds on.
    pub fn overview_timeline(&self, grid: &Grid) -> Result<Timeline, Error> {
        let connection = &self.connection;
        connection.execute("DELETE FROM overview.lanes", [])?;
        let mut lanes = connection.appender_to_db("lanes", "overview")?;
        for (lane, gpu_uuid) in (0..).zip(&grid.gpu_uuids) {
            lanes.append_row(params![lane, gpu_uuid])?;
        }
        lanes.flush()?;
        connection.execute("SET VARIABLE whyidle_step = ?", [grid.step_seconds])?;
        connection.execute("SET VARIABLE whyidle_offset = ?", [grid.offset_seconds])?;
        connection.execute("SET VARIABLE whyidle_names = ?", [i64::from(grid.max_names)])?;
        let [names, name_list, cells, notes] =
            scripts!("overview": "names", "name_list", "cells", "notes");
        rules::run(connection, &[names])?;
        let names: Vec<(String, i64)> = rows(connection, &name_list, |row| row.try_into())?;
        Ok(Timeline {
            cells: rows(connection, &cells, cell)?,
            names_left_out: names.first().map_or(0, |(_, total)| *total as usize - names.len()),
            names: names.into_iter().map(|(name, _)| name).collect(),
            notes: first(connection, &notes, grid.max_notes, Note::from_row)?,
        })
    }
}

/// By position, since finding a column by its name would take most of the time.
fn cell(row: &Row) -> duckdb::Result<Cell> {
    let mut causes = Vec::new();
    for column in [5, 7, 9] {
        let Some(cause) = row.get::<_, Option<String>>(column)? else { break };
        causes.push((cause, row.get(column + 1)?));
    }
    Ok(Cell {
        lane: row.get(0)?,
        bucket: row.get(1)?,
        busy_seconds: row.get(2)?,
        idle_seconds: row.get(3)?,
        unobserved_seconds: row.get(4)?,
        causes,
        workload: row.get(11)?,
        resource: row.get(12)?,
        phase: row.get(13)?,
        readings: [row.get(14)?, row.get(15)?, row.get(16)?, row.get(17)?],
    })
}
