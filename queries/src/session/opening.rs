//! The steps of opening a session. Evidence takes them all here; `books` and `compaction` take some.

use std::cell::Cell;
use std::path::Path;

use duckdb::params;
use tempfile::TempDir;
use whyidle_pipeline::{Caching, Catalog, Data, Filter, Progress, Shelf, Timestamp};

use super::{Request, Session};
use crate::connection::Connection;
use crate::pricing::Pricing;
use crate::{Accounting, Basis, Error, Need, evidence, memory, parallelism, rules};

impl Session {
    /// Fails rather than open on nothing: an empty ledger would look like an answer.
    pub fn open(data: &Data, request: &Request) -> Result<Self, Error> {
        Self::open_with(data, request, &Caching::default(), &|_| {})
    }

    /// `caching` and `progress` matter only for a bucket.
    pub fn open_with(
        data: &Data,
        request: &Request,
        caching: &Caching,
        progress: &dyn Fn(Progress),
    ) -> Result<Self, Error> {
        Self::open_for(data, request, &Accounting::default(), caching, progress)
    }

    /// The same, with a choice of who pays.
    pub fn open_for(
        data: &Data,
        request: &Request,
        accounting: &Accounting,
        caching: &Caching,
        progress: &dyn Fn(Progress),
    ) -> Result<Self, Error> {
        Self::begin(request, accounting)?
            .read_evidence(data, request, accounting, caching, progress)
    }

    /// A session with no evidence yet. It has read the files of prices and teams, and so found their faults.
    pub(crate) fn begin(request: &Request, accounting: &Accounting) -> Result<Self, Error> {
        let scratch = TempDir::with_prefix("whyidle-").map_err(Error::Scratch)?;
        let connection = Connection::open_in_memory()?;
        rules::run(&connection, rules::SETUP)?;
        connection
            .execute("SET temp_directory = ?", [scratch.path().join("spill").to_string_lossy()])?;
        connection.execute("SET TimeZone = 'UTC'", [])?;
        let pricing = Pricing::load(&connection, request, accounting)?;
        let zone = request.time_zone.as_deref().unwrap_or("UTC");
        connection.execute("SET TimeZone = ?", [zone]).map_err(|_| Error::TimeZone(zone.into()))?;
        connection.execute("SET VARIABLE whyidle_by_use = ?", [accounting.basis == Basis::Used])?;
        Ok(Self {
            connection,
            pricing,
            has_evidence: false,
            is_attributed: Cell::new(false),
            has_payers: Cell::new(false),
            has_phases: Cell::new(false),
            has_tokens: Cell::new(false),
            has_stalls: Cell::new(false),
            catalog: Catalog::default(),
            answers: Need::EVIDENCE,
            can_read_evidence: true,
            _shelf: None,
            scratch,
        })
    }

    pub(crate) fn read_evidence(
        mut self,
        data: &Data,
        request: &Request,
        accounting: &Accounting,
        caching: &Caching,
        progress: &dyn Fn(Progress),
    ) -> Result<Self, Error> {
        let around = TempDir::new_in(self.scratch()).map_err(Error::Scratch)?;
        let find = |filter: &Filter, scratch: &Path| {
            Catalog::open_with(data, filter, scratch, caching, progress).map_err(Error::from)
        };
        let catalog = match find(&request.filter, self.scratch()) {
            Err(error) if accounting.allow_empty && error.is_empty_selection() => {
                Catalog::default()
            }
            found => found?,
        };
        self.pricing.warnings.extend(expiry(&catalog));
        self.set_scope(&request.filter, request)?;
        self.take_stock(catalog, accounting)?;
        self.check(data, request, accounting)?;
        self.price(|connection, [since, until]| {
            let filter =
                Filter { since: Some(since), until: Some(until), ..request.filter.clone() };
            match find(&filter, around.path()) {
                Err(Error::Data(whyidle_pipeline::Error::Expired(_))) => Ok(false),
                Err(error) if error.is_empty_selection() => Ok(false),
                found => evidence::add_recordings_around(connection, &found?),
            }
        })?;
        self.connection.offer(rules::VIEWS);
        Ok(self)
    }

    /// `filter` gives the times.
    pub(crate) fn set_scope(&self, filter: &Filter, request: &Request) -> Result<(), Error> {
        let Filter { since, until, .. } = filter;
        let scope = params![since.map(|time| time.0), until.map(|time| time.0), request.run];
        self.connection.execute("INSERT INTO rules.scope VALUES (?, ?, ?)", scope)?;
        for (position, entry) in (0..).zip(&request.treatments) {
            let row = params![position, entry.address(), entry.port, entry.role];
            self.connection.execute("INSERT INTO rules.treatments VALUES (?, ?, ?, ?)", row)?;
        }
        Ok(())
    }

    /// Finds what was recorded, and who held what.
    pub(crate) fn take_stock(
        &mut self,
        catalog: Catalog,
        accounting: &Accounting,
    ) -> Result<(), Error> {
        // A bill can be large whatever the evidence is.
        if accounting.bill.is_none() {
            parallelism::narrow_for_few_bytes(
                &self.connection,
                catalog.files().map(|(_, path)| path),
            )?;
        }
        if !parallelism::are_few_bytes(catalog.files().map(|(_, path)| path)) {
            memory::set_limit(&self.connection)?;
        }
        evidence::attach(&self.connection, &catalog)?;
        self.catalog = catalog;
        rules::run(&self.connection, rules::INVENTORY)?;
        parallelism::widen_for_much_time(&self.connection)
    }

    pub(crate) fn check(
        &mut self,
        data: &Data,
        request: &Request,
        accounting: &Accounting,
    ) -> Result<(), Error> {
        self.has_evidence = match check(&self.connection, &self.catalog, data, request) {
            Err(error) if accounting.allow_empty && error.is_empty_selection() => false,
            outcome => outcome.map(|()| true)?,
        };
        Ok(())
    }

    pub(crate) fn price(
        &mut self,
        look_around: impl FnOnce(&Connection, [Timestamp; 2]) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        self.pricing.apply(&self.connection, look_around)
    }

    pub(crate) fn set_has_payers(&self, has_payers: bool) {
        self.has_payers.set(has_payers);
    }

    /// For a session on stored ledgers, which has at most its payers left to work out.
    pub(crate) fn finish_stored(&mut self, answers: Need, can_read_evidence: bool, shelf: Shelf) {
        for is_done in [&self.is_attributed, &self.has_phases, &self.has_tokens, &self.has_stalls] {
            is_done.set(true);
        }
        (self.answers, self.can_read_evidence, self._shelf) =
            (answers, can_read_evidence, Some(shelf));
    }

    pub(crate) fn scratch(&self) -> &Path {
        self.scratch.path()
    }
}

pub(crate) fn expiry(catalog: &Catalog) -> Option<String> {
    let expired = catalog.expired();
    let last = expired.iter().map(|day| day.date).max()?;
    Some(format!(
        "this reads evidence, and leaves out the host-days whose evidence has expired ({}, up to {last}); `report`, `chargeback` and SQL on `ledger` have them",
        expired.len()
    ))
}

fn check(
    connection: &Connection,
    catalog: &Catalog,
    data: &Data,
    request: &Request,
) -> Result<(), Error> {
    let (recorded, covered, wanted): (bool, bool, bool) = connection.query_row(
        "SELECT EXISTS (FROM evidence.recordings), EXISTS (FROM rules.coverage), EXISTS (FROM rules.wanted)",
        [],
        |row| row.try_into(),
    )?;
    let path = data.folder().to_owned();
    match (&request.run, catalog.skipped.first()) {
        (_, Some(first)) if !covered => {
            Err(whyidle_pipeline::Error::Damaged { path, first: first.clone() }.into())
        }
        _ if !covered && (recorded || catalog.files().next().is_some()) => Err(Error::NoGpu(path)),
        (Some(run), _) if covered && !wanted => Err(Error::RunUsedNoGpu { run: run.clone(), path }),
        _ if !wanted => Err(whyidle_pipeline::Error::NothingMatches(path).into()),
        _ => Ok(()),
    }
}
