//! The ledger for other programs.

use std::path::Path;

use duckdb::Row;
use serde::Serialize;

use crate::report::result_row;
use crate::rules::scripts;
use crate::{Error, Session};

/// How finely a trace divides time.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Step {
    Second,
    Minute,
}

result_row! {
    /// A counter's new `value`; else a slice, if it has an end; else a moment.
    #[non_exhaustive]
    TraceItem {
        machine: String,
        /// A GPU or a run; none for the machine itself.
        owner: Option<String>,
        track: String,
        start_us: i64,
        end_us: Option<i64>,
        name: Option<String>,
        value: Option<f64>,
        /// A JSON object of text and numbers.
        details: Option<String>,
    }
}

impl Session {
    /// What `view` may be for [`Self::write_parquet`].
    pub fn view_names(&self) -> Result<Vec<String>, Error> {
        let mut names = self.connection.prepare("SELECT name FROM main.views")?;
        Ok(names.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    /// Replaces the file, and returns the number of rows.
    pub fn write_parquet(&self, view: &str, path: &Path) -> Result<u64, Error> {
        self.fill(view)?;
        self.connection
            .execute("SET VARIABLE whyidle_export_path = ?", [path.to_string_lossy()])?;
        Ok(self.connection.execute(scripts!("export": "parquet")[0].sql, [])? as u64)
    }

    /// The GPU-seconds and the marks that a trace would have. This does not work out the ledger.
    pub fn trace_size(&self) -> Result<(f64, u64), Error> {
        Ok(self
            .connection
            .query_row(scripts!("export": "size")[0].sql, [], |row| row.try_into())?)
    }

    /// Track by track, and in each by time.
    pub fn trace<E: From<Error>>(
        &self,
        step: Step,
        mut take: impl FnMut(TraceItem) -> Result<(), E>,
    ) -> Result<(), E> {
        let (view, step_us) =
            if step == Step::Second { ("timeline", 1_000_000) } else { ("ledger", 60_000_000) };
        self.fill(view)?;
        let prepare = || {
            self.connection.execute("SET VARIABLE whyidle_export_step_us = ?", [step_us])?;
            self.connection.prepare(scripts!("export": "trace")[0].sql)
        };
        let mut statement = prepare().map_err(Error::from)?;
        let mut items = statement.query_map([], TraceItem::from_row).map_err(Error::from)?;
        items.try_for_each(|item| take(item.map_err(Error::from)?))
    }

    /// Works out what the view needs, and makes it the one that the scripts read.
    fn fill(&self, view: &str) -> Result<(), Error> {
        self.prepare_for(view)?;
        self.connection.execute("SET VARIABLE whyidle_export_view = ?", [view])?;
        Ok(())
    }
}
