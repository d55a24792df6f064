//! Puts stored ledgers where the rules would have put their conclusions, so that the same SQL reads both.

use std::collections::HashMap;

use whyidle_pipeline::{Catalog, Depth, Filter, HostDay, Part, Timestamp};

use super::plan::Book;
use super::{Need, Reader};
use crate::compaction::stamp::{Stamp, evidence as evidence_of};
use crate::compaction::work::MINUTE;
use crate::connection::Connection;
use crate::evidence::{self, list_files};
use crate::report::rows;
use crate::rules::{self, holds, scripts};
use crate::{Error, Session, parallelism};

/// The kinds of fact that stand in for a table of evidence, and for one of the rules.
const EVIDENCE: &[&str] = &["recordings", "gpus", "gaps", "events", "marks", "gpu_states"];
/// Most of a fleet's facts.
const OWNERS: &[&str] = &["runs", "labels"];
/// A teams file can be at fault, a run can bring its price from another recording, and an import's labels say
/// which cards it means.
const OWNERS_MATTER: &str = "SELECT EXISTS (FROM rules.team_list)
    OR EXISTS (FROM evidence.recordings WHERE price_per_hour IS NOT NULL OR source = 'import')";
const CONCLUSIONS: &[&str] = &["holds", "server_gpus", "server_samples", "stalls"];

impl Reader<'_> {
    pub fn load(&mut self, session: &mut Session, books: Vec<Book>) -> Result<(), Error> {
        let has_owners = self.load_facts(&session.connection, &books)?;
        session.set_has_payers(self.need.includes(Need::MINUTES) || !has_owners);
        session.price(|connection, range| self.look_around(connection, range))?;
        let connection = &session.connection;
        let books = self.refine(connection, books)?;
        rules::run(connection, &scripts!("books": "blocks"))?;
        let rows = |is_contested| {
            books
                .iter()
                .filter(move |it| it.is_contested == is_contested)
                .map(|it| it.rows.as_path())
        };
        if list_files(connection, "rows", rows(false))? {
            rules::run(connection, &scripts!("books": "rows"))?;
        }
        connection.offer(rules::VIEWS);
        if list_files(connection, "contested", rows(true))? {
            rules::run(connection, &scripts!("compaction": "cards"))?;
            rules::run(connection, &scripts!("books": "contested"))?;
        }
        parallelism::widen_for_much_time(connection)?;
        // Others leave it to the first question, which may do without.
        if self.need.includes(Need::MINUTES) {
            session.pricing.find_payers(connection)?;
        }
        if holds(connection, "SELECT EXISTS (FROM rules.stalls)")? {
            copy_facts(connection, "main", "suspected_stalls")?;
            rules::run(connection, &scripts!("books": "suspected_stalls"))?;
        }
        if self.need.includes(Need::METERS) {
            copy_facts(connection, "rules", "served")?;
            copy_facts(connection, "main", "cold_starts")?;
            rules::run(connection, &scripts!("books": "summaries"))?;
        }
        self.skipped.extend(books.into_iter().flat_map(|book| book.contents.skipped));
        Ok(())
    }

    /// False if it has left out the runs, since the answer is the same without them.
    fn load_facts(&self, connection: &Connection, books: &[Book]) -> Result<bool, Error> {
        parallelism::narrow_for_few_bytes(
            connection,
            books.iter().map(|book| book.rows.as_path()),
        )?;
        rules::run(connection, &scripts!("compaction": "tables"))?;
        connection.execute_batch("CREATE SCHEMA books")?;
        let details =
            [(Need::OVERVIEW, "marks,gpu_states,server_samples"), (Need::METERS, "served")];
        if list_files(connection, "facts", books.iter().map(|book| book.facts.as_path()))? {
            rules::run(connection, &scripts!("books": "facts"))?;
            for (_, kinds) in details.into_iter().filter(|(need, _)| self.need.includes(*need)) {
                connection.execute("SET VARIABLE whyidle_kinds = ?", [kinds])?;
                rules::run(connection, &scripts!("books": "details"))?;
            }
        }
        evidence::attach(connection, &Catalog::default())?;
        let stand_in = |kind: &&str| -> Result<(), Error> {
            copy_facts(connection, "evidence", kind)?;
            Ok(connection.execute_batch(&format!(
                "CREATE OR REPLACE VIEW evidence.{kind} AS FROM books.{kind}"
            ))?)
        };
        EVIDENCE.iter().try_for_each(stand_in)?;
        let has_owners = self.need.includes(Need::HOURS) || holds(connection, OWNERS_MATTER)?;
        if has_owners {
            OWNERS.iter().try_for_each(stand_in)?;
        }
        rules::run(connection, rules::INVENTORY)?;
        CONCLUSIONS.iter().try_for_each(|kind| insert_facts(connection, "rules", kind))?;
        Ok(has_owners)
    }

    /// Finds the recordings of days that were not asked for, but that a charge of the bill reaches.
    fn look_around(&self, connection: &Connection, range: [Timestamp; 2]) -> Result<bool, Error> {
        let filter = Filter { since: Some(range[0]), until: Some(range[1]), ..self.filter.clone() };
        let depth = if self.is_stored_only { Depth::None } else { Depth::Recordings };
        let stock = self.shelf.list(&filter, depth, self.progress)?;
        let listed: Vec<_> = stock.days.values().filter_map(|it| it.part(Part::Facts)).collect();
        let facts = self.shelf.fetch(&listed, self.progress)?;
        let facts =
            facts.iter().filter(|file| Stamp::of(file).is_some()).filter_map(|file| file.path());
        if list_files(connection, "facts_around", facts)? {
            rules::run(connection, &scripts!("books": "around"))?;
        }
        let entries = stock.days.keys().flat_map(|day| evidence_of(&stock, day));
        let catalog =
            self.shelf.catalog(entries.filter(|it| it.table() == "recordings"), self.progress)?;
        evidence::add_recordings_around(connection, &catalog).map(|_| true)
    }

    /// Takes finer rows of the host-days on which a price or a team changes within a row.
    fn refine(&mut self, connection: &Connection, books: Vec<Book>) -> Result<Vec<Book>, Error> {
        let mut steps = HashMap::<HostDay, i64>::new();
        let cuts: Vec<(String, String, i64)> =
            rows(connection, &scripts!("books": "cuts")[0], |row| row.try_into())?;
        for (cluster, host, second) in cuts {
            let date =
                jiff::tz::Offset::UTC.to_datetime(Timestamp(second * 1_000_000).to_jiff()).date();
            let step = steps.entry(HostDay { cluster, host, date }).or_insert(MINUTE);
            *step = if second % MINUTE == 0 { *step } else { 1 };
        }
        let (mut fine, mut finer, mut unmade) = (Vec::new(), Vec::new(), Vec::new());
        for book in books {
            let step = book
                .days
                .iter()
                .filter_map(|day| steps.get(day).copied())
                .min()
                .unwrap_or(book.step);
            if step < MINUTE && book.has_evidence {
                unmade.push(Book { step, ..book });
                continue;
            }
            if step < MINUTE {
                self.warnings.push(format!(
                    "a price or team of {} changes within a minute, and its stored ledger has whole ones; the change counts from the next",
                    book.days[0]
                ));
            }
            if step.max(MINUTE) < book.step {
                finer.push(Book { step: MINUTE, ..book })
            } else {
                fine.push(book)
            }
        }
        let (finer, failed) = self.with_rows(finer)?;
        unmade.extend(failed);
        Ok(fine.into_iter().chain(finer).chain(self.work_out(unmade)?).collect())
    }
}

/// Makes `books.<kind>`, with the columns of `<schema>.<kind>`. Both names are constants.
fn copy_facts(connection: &Connection, schema: &str, kind: &str) -> Result<(), Error> {
    connection
        .execute_batch(&format!("CREATE TABLE books.{kind} AS FROM {schema}.{kind} LIMIT 0"))?;
    insert_facts(connection, "books", kind)
}

/// A key that the table lacks is left out, and a column that the JSON lacks is NULL.
fn insert_facts(connection: &Connection, schema: &str, kind: &str) -> Result<(), Error> {
    Ok(connection.execute_batch(&format!(
        "SET VARIABLE whyidle_shape = (SELECT json_group_object(column_name, column_type)::VARCHAR FROM (DESCRIBE {schema}.{kind}));
         INSERT INTO {schema}.{kind} BY NAME
         SELECT unnest(json_transform(fact, getvariable('whyidle_shape'))) FROM compaction.facts WHERE kind = '{kind}';"
    ))?)
}
