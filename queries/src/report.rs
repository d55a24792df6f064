//! The figures of `whyidle report`. Their names are its JSON keys.

use duckdb::Row;
use serde::Serialize;

use crate::connection::Connection;
use crate::rules::{self, Script, holds, scripts};
use crate::{Error, Session};

/// Declares a struct whose fields are the columns of a query.
macro_rules! result_row {
    ($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, Serialize)]
        pub struct $name {
            $($(#[$attribute])* pub $field: $type,)+
        }

        impl $name {
            pub(crate) fn from_row(row: &Row) -> duckdb::Result<Self> {
                Ok(Self { $($field: row.get(stringify!($field))?,)+ })
            }
        }
    };
}
pub(crate) use result_row;

result_row! {
    /// Busy, idle and unobserved seconds add up to `gpu_seconds`; so do held and unallocated.
    Totals {
        #[serde(skip)]
        start_us: i64,
        #[serde(skip)]
        end_us: i64,
        gpus: i64,
        hosts: i64,
        gpu_seconds: f64,
        held_seconds: f64,
        busy_seconds: f64,
        idle_seconds: f64,
        unallocated_seconds: f64,
        unobserved_seconds: f64,
        cost: Option<f64>,
        idle_cost: Option<f64>,
        unpriced_hours: f64,
        /// Whether any GPU names itself as simulated.
        simulated: bool,
    }
}

result_row! {
    CauseTotal {
        cause: String,
        state: String,
        gpu_seconds: f64,
        /// Of all time, from 0 to 1.
        share: f64,
        share_of_idle: Option<f64>,
        cost: Option<f64>,
    }
}

result_row! {
    Finding {
        cause: String,
        resource: Option<String>,
        workload: Option<String>,
        run: Option<String>,
        confidence: String,
        gpu_seconds: f64,
        cost: Option<f64>,
        /// From the feeder to the cause.
        wait_chain: Option<String>,
        meaning: String,
        advice: String,
    }
}

result_row! {
    GpuTotal {
        gpu_uuid: String,
        host: String,
        gpu_model: Option<String>,
        gpu_index: Option<i32>,
        gpu_seconds: f64,
        busy_seconds: f64,
        idle_seconds: f64,
        cost: Option<f64>,
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub totals: Totals,
    pub causes: Vec<CauseTotal>,
    pub findings: Vec<Finding>,
    pub gpus: Vec<GpuTotal>,
    /// Skipped files, and whatever made the evidence poorer.
    pub warnings: Vec<String>,
}

const IMPORTED: &str = "imported idle time has no kernel evidence, so it shows when GPUs were idle \
    and not why; for causes, run `whyidle-agent` on those hosts, or one job under `sudo whyidle record`";

impl Report {
    /// Whether any of its time was imported. An import need not say whether anyone held a GPU.
    pub fn has_imports(&self) -> bool {
        self.warnings.iter().any(|warning| warning == IMPORTED)
    }
}

impl Session {
    pub fn report(&self) -> Result<Report, Error> {
        let connection = &self.connection;
        self.sum_ledger(|| {
            rules::run(connection, &scripts!("report": "sums"))?;
            Ok(((), holds(connection, "SELECT NOT EXISTS (FROM rules.sums WHERE NOT has_payers)")?))
        })?;
        crate::memory::within_limit(connection, || self.read_report(connection))
    }

    fn read_report(&self, connection: &Connection) -> Result<Report, Error> {
        let [totals, causes, findings, gpus] =
            scripts!("report": "totals", "causes", "findings", "gpus");
        let totals = connection.query_row(totals.sql, [], Totals::from_row)?;
        let mut findings = rows(connection, &findings, Finding::from_row)?;
        crate::stalls::add_findings(connection, &mut findings, totals.busy_seconds)?;
        Ok(Report {
            totals,
            causes: rows(connection, &causes, CauseTotal::from_row)?,
            findings,
            gpus: rows(connection, &gpus, GpuTotal::from_row)?,
            warnings: self.caveats()?,
        })
    }

    /// Skipped files, and whatever made the evidence or the prices poorer.
    pub(crate) fn caveats(&self) -> Result<Vec<String>, Error> {
        let connection = self.attributed()?;
        let mut found = rows(connection, &scripts!("report": "caveats")[0], |row| row.get(0))?;
        if holds(connection, "SELECT EXISTS (FROM rules.imports)")?
            && holds(connection, "SELECT EXISTS (FROM rules.blocks WHERE source = 'import')")?
        {
            found.insert(0, IMPORTED.into());
        }
        Ok([self.skipped(), self.warnings(), &found].concat())
    }
}

pub(crate) fn rows<T>(
    connection: &Connection,
    script: &Script,
    read: fn(&Row) -> duckdb::Result<T>,
) -> duckdb::Result<Vec<T>> {
    connection.prepare(script.sql)?.query_map([], read)?.collect()
}
