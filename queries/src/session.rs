//! An in-memory DuckDB on one selection of evidence.

mod opening;

use std::cell::Cell;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use tempfile::TempDir;
use whyidle_pipeline::{Catalog, Filter, Shelf};

pub(crate) use self::opening::expiry;
use crate::connection::Connection;
use crate::pricing::Pricing;
use crate::{Error, Need, PriceList, Treatment, memory, parallelism, rules};

// What a query does not name is not worked out for it. The phases and the tokens each need the ledger too.
const LEDGER_WORDS: &[&str] = &["wait_chains", "idle_episodes", "suspected_stalls"];
const PHASE_WORDS: &[&str] = &["ledger", "timeline", "phases", "cold_starts", "marked_time"];
const TOKEN_WORDS: &[&str] = &["serving"];
const STALL_WORDS: &[&str] = &["events"];
/// With these, a query can reach anything.
const OPEN_WORDS: &[&str] = &["rules", "query"];

/// What to read, and how to price and date it.
#[derive(Default)]
pub struct Request {
    pub filter: Filter,
    /// Only this run's recordings, and only the GPUs that it used.
    pub run: Option<String>,
    pub prices: Option<PriceList>,
    /// An IANA name; UTC if absent.
    pub time_zone: Option<String>,
    pub treatments: Vec<Treatment>,
}

pub struct Answer {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
}

pub struct Session {
    pub(crate) connection: Connection,
    pub(crate) pricing: Pricing,
    has_evidence: bool,
    is_attributed: Cell<bool>,
    /// Apart from the ledger, so that a tie in the teams file fails every query that it touches.
    has_payers: Cell<bool>,
    has_phases: Cell<bool>,
    has_tokens: Cell<bool>,
    has_stalls: Cell<bool>,
    pub(crate) catalog: Catalog,
    answers: Need,
    can_read_evidence: bool,
    /// Keeps the stored ledgers that were fetched.
    _shelf: Option<Shelf>,
    scratch: TempDir,
}

impl Session {
    /// False if it reads stored ledgers, and was opened for less than this.
    pub fn answers(&self, need: Need) -> bool {
        self.answers.includes(need)
    }

    /// Whether a session on the evidence would have all the time that this one has.
    pub fn can_read_evidence(&self) -> bool {
        self.can_read_evidence
    }

    /// False if nothing was recorded in the selection, which only [`Accounting::allow_empty`] lets pass.
    pub fn has_evidence(&self) -> bool {
        self.has_evidence
    }

    /// One sentence for each file that could not be read.
    pub fn skipped(&self) -> &[String] {
        &self.catalog.skipped
    }

    /// For a program that is about to end. It removes the session's files and leaves its memory, which takes long to
    /// free piece by piece.
    pub fn abandon(self) {
        std::mem::forget(self.connection);
    }

    /// Runs a user's SQL, and returns the result of its last statement.
    pub fn query(&self, sql: &str) -> Result<Answer, Error> {
        self.prepare_for(sql)?;
        parallelism::use_every_core(&self.connection)?;
        if is_plain_query(sql) {
            return memory::within_limit(&self.connection, || self.answer(sql));
        }
        memory::give_way_to(&self.connection, sql);
        self.connection.make_all()?;
        self.answer(sql)
    }

    fn answer(&self, sql: &str) -> Result<Answer, Error> {
        let refuse = |error| match error {
            // DuckDB gives no message for text that holds no statement.
            duckdb::Error::DuckDBFailure(_, None) => Error::Query("the query is empty".into()),
            error => Error::Query(error.to_string()),
        };
        // With every view there, DuckDB can suggest the one that was meant.
        let again = |_| self.connection.make_all().and_then(|()| self.connection.prepare(sql));
        let mut statement = match self.connection.prepare(sql) {
            Err(error) if is_plain_query(sql) => again(error),
            prepared => prepared,
        }
        .map_err(refuse)?;
        let result = statement.query_arrow([]).map_err(refuse)?;
        Ok(Answer { schema: result.get_schema(), batches: result.collect() })
    }

    /// Works out what the views that `sql` names are made from.
    pub(crate) fn prepare_for(&self, sql: &str) -> Result<(), Error> {
        let lower = sql.to_lowercase();
        let names = |words: &[&str]| words.iter().chain(OPEN_WORDS).any(|it| lower.contains(it));
        if names(STALL_WORDS) {
            self.once(&self.has_stalls, crate::stalls::find)?;
        }
        if names(LEDGER_WORDS) {
            self.attributed()?;
        }
        if names(TOKEN_WORDS) {
            self.with_tokens()?;
        }
        if names(PHASE_WORDS) {
            self.with_phases()?;
        }
        Ok(())
    }

    /// For another thread to fail the statement that is running. If that is one of the rules', the error
    /// is [`Error::Engine`], and the session can give no ledger any more.
    pub fn interrupter(&self) -> impl Fn() + Send + use<> {
        let handle = self.connection.interrupt_handle();
        move || handle.interrupt()
    }

    /// GPU-hours without a price, if a query has needed the ledger.
    pub fn unpriced_hours(&self) -> Result<Option<f64>, Error> {
        if !self.is_attributed.get() {
            return Ok(None);
        }
        let sql = "SELECT sum(gpu_seconds) / 3600 FROM rules.priced_blocks WHERE cost IS NULL";
        let connection = self.attributed()?;
        memory::within_limit(connection, || Ok(connection.query_row(sql, [], |row| row.get(0))?))
    }

    /// The connection, with the ledger worked out. Its `phase` may be NULL throughout.
    pub(crate) fn attributed(&self) -> Result<&Connection, Error> {
        self.once(&self.has_stalls, crate::stalls::find)?;
        self.once(&self.is_attributed, rules::attribute)?;
        self.once(&self.has_payers, |connection| self.pricing.find_payers(connection))
    }

    /// Runs `sum` on the whole ledger. It also says whether each row had a payer. Most stored ledgers have no owners
    /// but their runs, which have theirs already, so this saves reading them once more to look for others.
    pub(crate) fn sum_ledger<T>(
        &self,
        sum: impl Fn() -> Result<(T, bool), Error>,
    ) -> Result<T, Error> {
        // DuckDB takes a fleet's ledger for smaller than its payers, and would hold all of it in memory to join them.
        let sum = || {
            self.connection.execute_batch("SET disabled_optimizers = 'build_side_probe_side'")?;
            let sums = sum();
            self.connection.execute_batch("RESET disabled_optimizers")?;
            sums
        };
        if self.is_attributed.get()
            && !self.has_payers.get()
            && !rules::holds(&self.connection, "SELECT EXISTS (FROM rules.payers WHERE may_tie)")?
            && let (sums, true) = sum()?
        {
            self.has_payers.set(true);
            return Ok(sums);
        }
        self.attributed()?;
        Ok(sum()?.0)
    }

    /// As [`Self::attributed`], with each run divided into stages.
    pub(crate) fn with_phases(&self) -> Result<&Connection, Error> {
        self.attributed()?;
        self.once(&self.has_phases, |connection| rules::run(connection, rules::PHASES))
    }

    /// The same, with the views `serving*` filled.
    pub(crate) fn with_tokens(&self) -> Result<&Connection, Error> {
        self.attributed()?;
        self.once(&self.has_tokens, crate::tokens::account)
    }

    fn once(
        &self,
        is_done: &Cell<bool>,
        work: impl FnOnce(&Connection) -> Result<(), Error>,
    ) -> Result<&Connection, Error> {
        if !is_done.get() {
            work(&self.connection)?;
            is_done.set(true);
        }
        Ok(&self.connection)
    }
}

/// Whether it is one query, which names each view that it reads and changes nothing that views are made under.
fn is_plain_query(sql: &str) -> bool {
    const INDIRECT: [&str; 11] = [
        ";",
        "/*",
        "query",
        "rules",
        "duckdb_",
        "information_schema",
        "pg_",
        "sqlite_",
        "pragma_",
        "show",
        "json_execute",
    ];
    let sql = sql.trim().trim_end_matches(';').to_lowercase();
    ["select", "from", "with"].iter().any(|word| sql.starts_with(word))
        && !INDIRECT.iter().any(|it| sql.contains(it))
}
