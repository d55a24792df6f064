//! The figures of `whyidle job`. Their names are its JSON keys.

use duckdb::Row;
use serde::Serialize;

use crate::marks::{self, Mark};
use crate::report::{result_row, rows};
use crate::rules::{self, scripts};
use crate::runs::choose_runs;
use crate::{Error, RunName, Session};

result_row! {
    #[non_exhaustive]
    About {
        run: String,
        workload: Option<String>,
        namespace: Option<String>,
        user_name: Option<String>,
        cluster: String,
        hosts: i64,
        /// `None` if it had several.
        host: Option<String>,
        #[serde(skip)]
        start_us: i64,
        /// Its end, or the last that was seen of it.
        #[serde(skip)]
        end_us: i64,
        has_ended: bool,
        exit_code: Option<i32>,
        /// Whether a part of its life lies outside the selected time.
        #[serde(skip)]
        is_cut: bool,
    }
}

result_row! {
    /// The run's own rows of the ledger.
    #[non_exhaustive]
    Totals {
        gpus: i64,
        /// `None` if they differ.
        gpu_model: Option<String>,
        team: Option<String>,
        #[serde(skip)]
        workload: Option<String>,
        gpu_seconds: f64,
        busy_seconds: f64,
        idle_seconds: f64,
        unobserved_seconds: f64,
        cost: Option<f64>,
        idle_cost: Option<f64>,
        unpriced_hours: f64,
        /// Whether others had a share of a device at the same time.
        is_shared: bool,
        /// Whether any causes come from `/proc`.
        is_estimated: bool,
        simulated: bool,
    }
}

result_row! {
    /// The columns are those of the view `phases`.
    #[non_exhaustive]
    Phase {
        stage: String,
        phase: Option<String>,
        #[serde(skip)]
        start_us: i64,
        #[serde(skip)]
        end_us: i64,
        seconds: f64,
        /// The one that took longest.
        host: String,
        gpu_seconds: f64,
        busy_seconds: f64,
        cost: Option<f64>,
        cause: Option<String>,
        resource: Option<String>,
        download_seconds: Option<f64>,
        storage_seconds: Option<f64>,
        vram_seconds: Option<f64>,
        cpu_seconds: Option<f64>,
        read_bytes: Option<i64>,
        read_mb_per_second: Option<f64>,
        mount: Option<String>,
        storage_kind: Option<String>,
        is_complete: bool,
        starts: Option<i64>,
        token_source: Option<String>,
        #[serde(skip)]
        first_kernel_us: Option<i64>,
        #[serde(skip)]
        first_token_us: Option<i64>,
    }
}

result_row! {
    /// Of time that was not busy.
    #[non_exhaustive]
    Cause {
        cause: String,
        state: String,
        resource: Option<String>,
        confidence: String,
        gpu_seconds: f64,
        cost: Option<f64>,
    }
}

result_row! {
    /// A model that the run served.
    #[non_exhaustive]
    Served {
        model: Option<String>,
        server: Option<String>,
        prompt_tokens: Option<f64>,
        output_tokens: Option<f64>,
        requests: Option<f64>,
        cost_per_million_output_tokens: Option<f64>,
        /// Of prompt and output tokens together.
        cost_per_million_tokens: Option<f64>,
    }
}

result_row! {
    /// A run that held a GPU of the same host, as a server that this one called.
    #[non_exhaustive]
    Call {
        run: String,
        cluster: String,
        host: String,
        /// The caller's life there, within the selected time.
        from_us: i64,
        to_us: i64,
        peer: String,
        kind: Option<String>,
        /// In which some thread of the caller waited for it.
        waited_seconds: Option<f64>,
    }
}

/// What became of some runs' GPU time.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Usage {
    /// Its code, if the prices name one.
    pub currency: Option<String>,
    pub totals: Totals,
    pub causes: Vec<Cause>,
    pub served: Vec<Served>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Job {
    pub about: About,
    pub usage: Usage,
    pub phases: Vec<Phase>,
    pub marks: Vec<Mark>,
    /// Skipped files, and whatever made the evidence poorer.
    pub warnings: Vec<String>,
}

impl Session {
    /// One of [`Session::runs`]. The ledger is worked out only if that run used a GPU.
    pub fn job(&self, run: &RunName) -> Result<Job, Error> {
        let connection = if run.uses_gpu { self.with_phases()? } else { &self.connection };
        connection.execute("SET VARIABLE whyidle_job = ?", [&run.run])?;
        let [about, phases] = scripts!("job": "about", "phases");
        let mut job = Job {
            about: connection.query_row(about.sql, [], About::from_row)?,
            usage: Usage::default(),
            phases: Vec::new(),
            marks: marks::read(connection, Some(&run.run), None)?.marks,
            warnings: [self.skipped(), self.warnings()].concat(),
        };
        if run.uses_gpu {
            job.usage = self.run_usage(std::slice::from_ref(&run.run))?;
            job.phases = rows(connection, &phases, Phase::from_row)?;
            job.warnings = self.caveats()?;
        }
        Ok(job)
    }

    /// These runs' own rows of the ledger, together.
    pub fn run_usage(&self, runs: &[String]) -> Result<Usage, Error> {
        let connection = self.with_tokens()?;
        choose_runs(connection, runs)?;
        let [time, totals, causes, served] = scripts!("job": "time", "totals", "causes", "served");
        rules::run(connection, &[time])?;
        Ok(Usage {
            currency: self.currency(),
            totals: connection.query_row(totals.sql, [], Totals::from_row)?,
            causes: rows(connection, &causes, Cause::from_row)?,
            served: rows(connection, &served, Served::from_row)?,
        })
    }

    /// The longest wait first, and one server's runs together. This does not work out the ledger.
    pub fn calls_of(&self, run: &str) -> Result<Vec<Call>, Error> {
        self.connection.execute("SET VARIABLE whyidle_job = ?", [run])?;
        Ok(rows(&self.connection, &scripts!("job": "calls")[0], Call::from_row)?)
    }
}
