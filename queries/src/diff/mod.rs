//! One side of a comparison. The rules are in `sql/diff/`.

use duckdb::{OptionalExt, Row};
use serde::Serialize;

use crate::report::{result_row, rows};
use crate::rules::{self, scripts};
use crate::runs::choose_runs;
use crate::sheet::Currency;
use crate::{Error, Session};

/// Whose time counts. The default is everyone's.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Owner {
    pub runs: Vec<String>,
    pub workload: Option<String>,
    pub team: Option<String>,
}

result_row! {
    #[non_exhaustive]
    Totals {
        start_us: i64,
        end_us: i64,
        /// Of the clock, in which it has any GPU time.
        seconds: f64,
        gpus: i64,
        runs: i64,
        gpu_models: Option<String>,
        gpu_seconds: f64,
        busy_seconds: f64,
        cost: Option<f64>,
        idle_cost: Option<f64>,
        unpriced_seconds: f64,
        simulated: bool,
    }
}

result_row! {
    /// A cause or a stage.
    #[non_exhaustive]
    Part {
        is_cause: bool,
        name: String,
        gpu_seconds: f64,
        cost: Option<f64>,
        unpriced_seconds: f64,
    }
}

result_row! {
    /// What the servers of one model did, or all of them.
    #[non_exhaustive]
    Served {
        is_total: bool,
        model: String,
        output_tokens: Option<f64>,
        output_tokens_per_second: Option<f64>,
        output_tokens_per_gpu_second: Option<f64>,
        cost_per_million_output_tokens: Option<f64>,
    }
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Side {
    pub totals: Totals,
    pub causes: Vec<Part>,
    pub stages: Vec<Part>,
    pub served: Option<Served>,
    pub models: Vec<Served>,
    pub warnings: Vec<String>,
    currency: Option<Currency>,
}

impl Side {
    /// Its code, or the sign where the prices have only that.
    pub fn currency(&self) -> Option<String> {
        self.currency.as_ref().map(Currency::to_string)
    }

    /// True unless they are known to differ.
    pub fn shares_currency_with(&self, other: &Self) -> bool {
        self.currency.as_ref().zip(other.currency.as_ref()).is_none_or(|(a, b)| a.agrees_with(b))
    }
}

impl Session {
    /// `None` if the owner has no GPU time.
    pub fn side(&self, owner: &Owner) -> Result<Option<Side>, Error> {
        self.with_tokens()?;
        let connection = self.with_phases()?;
        connection.execute("SET VARIABLE whyidle_workload = ?", [&owner.workload])?;
        connection.execute("SET VARIABLE whyidle_team = ?", [&owner.team])?;
        choose_runs(connection, &owner.runs)?;
        let [time, totals, parts, served] = scripts!("diff": "time", "totals", "parts", "served");
        rules::run(connection, &[time])?;
        let Some(totals) = connection.query_row(totals.sql, [], Totals::from_row).optional()?
        else {
            return Ok(None);
        };
        let parts = rows(connection, &parts, Part::from_row)?;
        let (causes, stages) = parts.into_iter().partition(|part| part.is_cause);
        let served = rows(connection, &served, Served::from_row)?;
        let (mut served, models): (Vec<_>, _) = served.into_iter().partition(|it| it.is_total);
        let currency = self.pricing.denomination.clone().filter(|_| totals.cost.is_some());
        let warnings = self.caveats()?;
        Ok(Some(Side { totals, causes, stages, served: served.pop(), models, warnings, currency }))
    }
}
