//! The SQL files, in the order in which they run.

use std::mem;

use crate::connection::Connection;
use crate::{Error, memory, parallelism, stretch};

/// Raised whenever a change to the rules can change a ledger made from the same evidence.
pub const RULE_VERSION: u32 = 3;

pub struct Script {
    pub name: &'static str,
    pub sql: &'static str,
}

macro_rules! scripts {
    ($folder:literal: $($name:literal),+) => {
        [$($crate::rules::Script::new($name, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/sql/", $folder, "/", $name, ".sql")))),+]
    };
}
pub(crate) use scripts;

impl Script {
    pub const fn new(name: &'static str, sql: &'static str) -> Self {
        Self { name, sql }
    }
}

pub const SETUP: &[Script] =
    &scripts!("setup": "inputs", "sheets", "blocks", "served", "stages", "stalls", "meanings");

/// What was recorded, and who held what. These see all the evidence at once.
pub const INVENTORY: &[Script] = &scripts!(
    "whole": "coverage", "imports", "gaps", "runs", "processes", "identities", "threads", "cuda_signs", "crews",
    "slices", "samples", "working_seconds", "feeders",
    "mps_servers", "holds", "allocations", "wanted", "model_servers", "server_gpus", "server_samples", "marks"
);

/// Each is made when it is first named.
pub const VIEWS: &[Script] = &scripts!(
    "views": "priced_blocks", "attributed", "entries", "ledger_by", "timeline", "ledger", "ledger_hourly",
    "if_key", "chain", "wait_chains", "stretches", "idle_episodes", "runs", "gpu_metrics",
    "slowdowns", "events", "unrecorded_charges", "serving", "serving_causes", "serving_latencies", "phases", "cold_starts",
    "mark_reach", "marks", "mark_pieces", "mark_shares", "mark_causes", "marked_time", "suspected_stalls", "causes", "views"
);

/// Needed only for the ledger, and they too see all the evidence.
const HISTORY: &[Script] = &scripts!(
    "whole": "spans", "shifts", "stays", "changes", "tracers", "cuda_threads", "known_wakers", "hidden_holders", "free_edges",
    "roles", "ranks", "growth", "sockets"
);

/// Next, where a run has a port or a server was scraped.
const SERVERS: &[Script] =
    &scripts!("whole": "port_work", "port_feeders", "requests", "demand", "prompts", "servers");

/// Run once for each hour that an agent recorded, which bounds their memory.
const HOURLY: &[Script] = &scripts!(
    "hour": "turns", "claims", "holders", "reservations", "process_work", "owners", "gpu_time", "questions"
);

/// Next, in an hour in which a traced run left its GPU idle.
const HOURLY_THREADS: &[Script] = &scripts!(
    "hour": "actors", "habits", "presence", "activities", "mixes", "feeder_mixes", "busy_time", "exposed_steps", "delays"
);

const HOURLY_SERVERS: &[Script] =
    &scripts!("hour": "traffic", "server_delays", "batches", "server_steps");

const HOURLY_CAUSES: &[Script] = &scripts!("hour": "first_steps", "peers", "stops", "links", "steps", "arrivals", "answers", "verdicts", "tidy");

/// The evidence that the hourly rules read, up to a minute past their hour.
const HOURLY_TABLES: &[&str] =
    &["thread_sums", "cpu_samples", "gpu_samples", "mig_samples", "gpu_process_samples"];
const MINUTE_US: i64 = 60_000_000;
const HOUR_US: i64 = 60 * MINUTE_US;

/// Divides each run into stages, once it is attributed.
pub const PHASES: &[Script] = &scripts!(
    "phases": "tenures", "lives", "kernels", "efforts", "load_signs", "contexts", "first_tokens", "moments", "stages",
    "stage_seconds"
);

pub fn run(connection: &Connection, scripts: &[Script]) -> Result<(), Error> {
    for script in scripts {
        let failed = |error| Error::Engine(format!("{}.sql: {error}", script.name));
        for sql in statements(script.sql) {
            memory::within_limit(connection, || connection.execute_batch(sql).map_err(failed))?;
        }
    }
    Ok(())
}

/// A statement ends with a line that ends in a semicolon, and is no comment.
fn statements(sql: &str) -> impl Iterator<Item = &str> {
    let (mut start, mut end) = (0, 0);
    sql.split_inclusive('\n').filter_map(move |line| {
        end += line.len();
        let is_last = line.trim_end().ends_with(';') && !line.contains("--");
        (is_last || end == sql.len()).then(|| &sql[mem::replace(&mut start, end)..end])
    })
}

/// Fills the table behind `timeline` and `ledger`.
pub fn attribute(connection: &Connection) -> Result<(), Error> {
    run(connection, HISTORY)?;
    if holds(connection, "SELECT EXISTS (FROM evidence.events WHERE xid IS NOT NULL)")? {
        run(connection, &scripts!("whole": "faults"))?;
    } else {
        run(connection, &scripts!("setup": "no_faults"))?;
    }
    let has_gauges = find_servers(connection)?;
    parallelism::by_the_hour(connection, || attribute_recordings(connection, has_gauges))?;
    if holds(connection, "SELECT EXISTS (FROM rules.imports)")? {
        attribute_imports(connection)?;
    }
    Ok(())
}

/// True if there is a table `readings`, and it has rows.
fn find_servers(connection: &Connection) -> Result<bool, Error> {
    let has_scrapes = holds(connection, "SELECT EXISTS (FROM rules.server_samples)")?;
    let has_sockets = holds(connection, "SELECT EXISTS (FROM rules.sockets WHERE kind <> 'call')")?;
    if has_scrapes || has_sockets {
        run(connection, &scripts!("whole": "ports"))?;
    }
    if has_scrapes || (has_sockets && holds(connection, "SELECT EXISTS (FROM rules.ports)")?) {
        run(connection, SERVERS)?;
    } else {
        run(connection, &scripts!("setup": "no_servers"))?;
    }
    if !has_scrapes {
        return Ok(false);
    }
    run(connection, &scripts!("whole": "readings"))?;
    holds(connection, "SELECT EXISTS (FROM rules.readings)")
}

fn attribute_recordings(connection: &Connection, has_gauges: bool) -> Result<(), Error> {
    let mut hours = connection.prepare(
        "SELECT DISTINCT unnest(rules.hours_of(start_us, end_us)) FROM rules.recorded ORDER BY 1",
    )?;
    let hours: Vec<i64> = hours.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
    let reach_us = |hour: &i64| hour * HOUR_US..(hour + 1) * HOUR_US + MINUTE_US;
    stretch::for_each(connection, HOURLY_TABLES, &hours, reach_us, |hour| {
        connection.execute("SET VARIABLE whyidle_hour = ?", [hour])?;
        attribute_hour(connection, has_gauges)
    })
}

fn attribute_hour(connection: &Connection, has_gauges: bool) -> Result<(), Error> {
    run(connection, HOURLY)?;
    if has_gauges {
        run(connection, &scripts!("hour": "queues"))?;
    }
    if holds(connection, "SELECT EXISTS (FROM rules.questions)")? {
        run(connection, HOURLY_THREADS)?;
        let asks_about_servers = "SELECT EXISTS (FROM rules.queues)
            OR EXISTS (FROM rules.servers SEMI JOIN (SELECT recording_id, owner AS run FROM rules.questions) USING (recording_id, run))";
        if holds(connection, asks_about_servers)? {
            run(connection, HOURLY_SERVERS)?;
        } else {
            run(connection, &scripts!("setup": "no_traffic"))?;
        }
        run(connection, HOURLY_CAUSES)?;
    }
    run(connection, &scripts!("hour": "attributed"))
}

fn attribute_imports(connection: &Connection) -> Result<(), Error> {
    run(connection, &scripts!("imports": "lulls", "pieces", "owners"))?;
    let mut batches = connection.prepare(scripts!("imports": "batches")[0].sql)?;
    let batches: Vec<(i64, i64)> =
        batches.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
    for (from_us, to_us) in batches {
        connection.execute("SET VARIABLE whyidle_from_us = ?", [from_us])?;
        connection.execute("SET VARIABLE whyidle_to_us = ?", [to_us])?;
        run(connection, &scripts!("imports": "tiles", "blocks"))?;
    }
    Ok(())
}

pub fn holds(connection: &Connection, sql: &str) -> Result<bool, Error> {
    Ok(connection.query_row(sql, [], |row| row.get(0))?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_script_is_cut_only_between_statements() {
        let sql = "-- One;\nSELECT 1;\nSELECT 2 -- two;\n+ 3;\nSELECT 4";
        let statements = Vec::from_iter(super::statements(sql));
        assert_eq!(statements, ["-- One;\nSELECT 1;\n", "SELECT 2 -- two;\n+ 3;\n", "SELECT 4"]);
    }
}
