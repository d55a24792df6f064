//! Finds the ranks that read busy while they wait for a late one. It needs no ledger.

use crate::connection::Connection;
use crate::report::rows;
use crate::rules::{self, holds, scripts};
use crate::{Error, Finding, stretch};

/// How far `spin_parts.sql` looks back.
const OLDEST_POLL_US: i64 = 300_000_000;

/// Fills the table behind `suspected_stalls`. Most data has no spin, and pays only for the search.
pub fn find(connection: &Connection) -> Result<(), Error> {
    rules::run(connection, &scripts!("stalls": "pegged"))?;
    let batches: Vec<(i64, i64, i64)> =
        rows(connection, &scripts!("stalls": "batches")[0], |row| row.try_into())?;
    if !batches.is_empty() {
        rules::run(connection, &scripts!("stalls": "power_levels"))?;
    }
    let reach = |batch: &(i64, i64, i64)| batch.0 - OLDEST_POLL_US..batch.1.max(batch.2);
    let tables = &["gpu_samples", "gpu_states"];
    stretch::for_each(connection, tables, &batches, reach, |(from_us, to_us, reach_us)| {
        connection.execute("SET VARIABLE whyidle_from_us = ?", [from_us])?;
        connection.execute("SET VARIABLE whyidle_to_us = ?", [to_us])?;
        connection.execute("SET VARIABLE whyidle_reach_us = ?", [reach_us])?;
        rules::run(connection, &scripts!("stalls": "spin_parts"))
    })?;
    rules::run(connection, &scripts!("stalls": "spins"))?;
    if holds(connection, "SELECT EXISTS (FROM rules.spins)")? {
        rules::run(connection, &scripts!("stalls": "seats", "stalls", "echoes"))?;
    }
    Ok(())
}

/// Adds the largest stalls to the report's findings. One that is small or doubtful comes after them.
pub fn add_findings(
    connection: &Connection,
    findings: &mut Vec<Finding>,
    busy_seconds: f64,
) -> Result<(), Error> {
    if !holds(connection, "SELECT EXISTS (FROM rules.stalls)")? {
        return Ok(());
    }
    let faults = findings.iter().take_while(|it| it.cause == "gpu_fault").count();
    let largest = findings.get(faults).map_or(0.0, |it| it.gpu_seconds);
    let leads = |stall: &Finding| {
        stall.gpu_seconds >= largest * 0.9
            || (stall.confidence != "low" && stall.gpu_seconds >= busy_seconds / 20.0)
    };
    let stalls = rows(connection, &scripts!("report": "stalls")[0], Finding::from_row)?;
    let (before, after): (Vec<_>, Vec<_>) = stalls.into_iter().partition(leads);
    findings.splice(faults..faults, before);
    findings.extend(after);
    Ok(())
}
