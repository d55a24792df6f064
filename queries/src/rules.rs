//! The SQL files, in the order in which they run.

use crate::Error;
use crate::connection::Connection;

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
    "whole": "spans", "shifts", "known_wakers", "hidden_holders", "free_edges", "roles", "ranks", "growth", "faults",
    "sockets", "ports", "port_work", "port_feeders", "requests", "demand", "prompts", "servers", "readings"
);

/// Run once for each hour that an agent recorded, which bounds their memory.
const HOURLY: &[Script] = &scripts!(
    "hour": "claims", "holders", "reservations", "process_work", "owners", "gpu_time", "questions"
);

/// Next, in an hour in which a traced run left its GPU idle.
const HOURLY_THREADS: &[Script] =
    &scripts!("hour": "thread_time", "activities", "mixes", "busy_time", "exposed_steps", "delays");

/// Without a server their tables are empty, and need be made only once.
const HOURLY_SERVERS: &[Script] = &scripts!("hour": "traffic", "server_delays", "batches");

const HOURLY_CAUSES: &[Script] =
    &scripts!("hour": "first_steps", "links", "steps", "answers", "verdicts");

/// Divides each run into stages, once it is attributed.
pub const PHASES: &[Script] = &scripts!(
    "phases": "tenures", "lives", "kernels", "efforts", "load_signs", "contexts", "first_tokens", "moments", "stages",
    "stage_seconds"
);

pub fn run(connection: &Connection, scripts: &[Script]) -> Result<(), Error> {
    scripts.iter().try_for_each(|script| {
        let outcome = connection.execute_batch(script.sql);
        outcome.map_err(|error| Error::Engine(format!("{}.sql: {error}", script.name)))
    })
}

/// Fills the table behind `timeline` and `ledger`.
pub fn attribute(connection: &Connection) -> Result<(), Error> {
    run(connection, HISTORY)?;
    attribute_recordings(connection)?;
    if holds(connection, "SELECT EXISTS (FROM rules.imports)")? {
        attribute_imports(connection)?;
    }
    Ok(())
}

fn attribute_recordings(connection: &Connection) -> Result<(), Error> {
    let mut hours = connection.prepare(
        "SELECT DISTINCT unnest(rules.hours_of(start_us, end_us)) FROM rules.recorded ORDER BY 1",
    )?;
    let hours: Vec<i64> = hours.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
    let has_gauges = holds(connection, "SELECT EXISTS (FROM rules.readings)")?;
    let has_servers = has_gauges || holds(connection, "SELECT EXISTS (FROM rules.servers)")?;
    let mut has_server_tables = false;
    for hour in hours {
        connection.execute("SET VARIABLE whyidle_hour = ?", [hour])?;
        run(connection, HOURLY)?;
        if has_gauges {
            run(connection, &scripts!("hour": "queues"))?;
        }
        if holds(connection, "SELECT EXISTS (FROM rules.questions)")? {
            run(connection, HOURLY_THREADS)?;
            if has_servers || !has_server_tables {
                run(connection, HOURLY_SERVERS)?;
                has_server_tables = true;
            }
            run(connection, HOURLY_CAUSES)?;
        }
        run(connection, &scripts!("hour": "attributed"))?;
    }
    Ok(())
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
