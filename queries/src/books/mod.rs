//! Opens a session on the ledgers that compaction has stored, with evidence only where they do not answer.

mod fresh;
mod load;
mod need;
mod plan;
mod ties;

use std::path::PathBuf;

use whyidle_pipeline::{
    Caching, Data, Depth, Filter, HostDay, Part, Progress, Shelf, Stock, Stored,
};

pub use self::need::Need;
use crate::{Accounting, Error, Request, Session, Treatment};

/// Where a session may find its answers. Start from the default, and set its fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Sources {
    pub need: Need,
    /// Takes stored ledgers as they are, and neither lists nor reads any evidence.
    pub is_stored_only: bool,
    pub caching: Caching,
}

struct Reader<'a> {
    shelf: Shelf,
    stock: Stock,
    filter: Filter,
    treatments: &'a [Treatment],
    need: Need,
    is_stored_only: bool,
    scratch: PathBuf,
    warnings: Vec<String>,
    /// One sentence for each object that could not be read.
    skipped: Vec<String>,
    progress: &'a dyn Fn(Progress),
    notice: &'a dyn Fn(&str),
}

impl Session {
    /// As [`Self::open_for`], but it answers only what `sources` needs. `notice` is told of a long wait.
    pub fn open_from(
        data: &Data,
        request: &Request,
        accounting: &Accounting,
        sources: &Sources,
        progress: &dyn Fn(Progress),
        notice: &dyn Fn(&str),
    ) -> Result<Self, Error> {
        let Sources { need, is_stored_only, ref caching } = *sources;
        let mut session = Self::begin(request, accounting)?;
        let from_evidence =
            |session: Self| session.read_evidence(data, request, accounting, caching, progress);
        if need == Need::EVIDENCE || request.run.is_some() {
            return if is_stored_only { Err(Error::NeedsEvidence) } else { from_evidence(session) };
        }
        let scratch = session.scratch().to_owned();
        let shelf = Shelf::open(data, caching, &scratch)?;
        let stock = match is_stored_only {
            true => shelf.list(&request.filter, Depth::None, progress)?,
            false if !shelf.may_have_ledgers(&request.filter)? => return from_evidence(session),
            false => shelf.list(&request.filter.widened(), Depth::Recordings, progress)?,
        };
        let mut days = stock.days.iter().filter(|(day, _)| request.filter.keeps_day(day));
        if !is_stored_only && !days.any(|(_, holdings)| holdings.has_ledger()) {
            return from_evidence(session);
        }
        let (filter, treatments) = (request.filter.clone(), &request.treatments[..]);
        let mut reader = Reader {
            shelf,
            stock,
            filter,
            treatments,
            need,
            is_stored_only,
            scratch,
            warnings: Vec::new(),
            skipped: Vec::new(),
            progress,
            notice,
        };
        let Some(books) = reader.plan()? else {
            let mut session =
                from_evidence(session).map_err(|error| match reader.skipped.first() {
                    Some(first) if !matches!(error, Error::Prices { .. } | Error::Teams { .. }) => {
                        Error::Ledger(format!("{first}\n{error}"))
                    }
                    _ => error,
                })?;
            session.catalog.skipped.extend(reader.skipped);
            return Ok(session);
        };
        let can_read_evidence = !is_stored_only && books.iter().all(|book| book.has_evidence);
        session.set_scope(&reader.filter, request)?;
        reader.load(&mut session, books)?;
        let Reader { shelf, stock, warnings, mut skipped, .. } = reader;
        // Strays of the neighbouring days are no concern of this reader.
        let others: Vec<_> = stock
            .days
            .keys()
            .filter(|day| !request.filter.keeps_day(day))
            .map(HostDay::place)
            .collect();
        skipped.extend(
            stock.skipped.into_iter().filter(|it| !others.iter().any(|place| it.contains(place))),
        );
        skipped.sort();
        skipped.dedup();
        session.catalog.skipped = skipped;
        session.pricing.warnings.extend(warnings);
        session.finish_stored(need, can_read_evidence, shelf);
        session.check(data, request, accounting).map_err(|error| match error {
            error if is_stored_only && error.is_empty_selection() => {
                Error::NotCompacted(data.folder().into())
            }
            error => error,
        })?;
        Ok(session)
    }
}

impl Reader<'_> {
    /// One for each that is asked for, whether it is there or not.
    fn fetch<'a>(
        &self,
        wanted: impl Iterator<Item = (&'a HostDay, Part)>,
    ) -> Result<Vec<Stored>, Error> {
        let listed: Vec<_> =
            wanted.map(|(day, part)| self.stock.days.get(day)?.part(part)).collect();
        let there: Vec<_> = listed.iter().flatten().copied().collect();
        let mut fetched = self.shelf.fetch(&there, self.progress)?.into_iter();
        Ok(listed
            .iter()
            .map(|entry| entry.and_then(|_| fetched.next()).unwrap_or_default())
            .collect())
    }
}
