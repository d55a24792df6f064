//! Brings prices, the bill and teams into a session.

use std::path::{Path, PathBuf};

use duckdb::{OptionalExt, params};
use jiff::tz::TimeZone;
use whyidle_pipeline::Timestamp;

use crate::connection::Connection;
use crate::rules::{self, scripts};
use crate::sheet::{self, Currency};
use crate::{Accounting, Answer, Error, Request, Session};

/// What a session remembers of its price file, bill and teams file.
#[derive(Default)]
pub(crate) struct Pricing {
    currency: Option<String>,
    /// Also where it is only a sign.
    pub denomination: Option<Currency>,
    price_hash: Option<String>,
    teams_hash: Option<String>,
    has_bill: bool,
    prices_path: PathBuf,
    teams_path: PathBuf,
    /// Those about the files themselves come first.
    pub warnings: Vec<String>,
}

impl Pricing {
    /// Reads the files, and so finds their faults before any evidence is fetched.
    pub fn load(
        connection: &Connection,
        request: &Request,
        accounting: &Accounting,
    ) -> Result<Self, Error> {
        let zone = |has_dates| match request.time_zone.as_deref() {
            Some(name) if has_dates && name != "UTC" => {
                TimeZone::get(name).map_err(|_| Error::TimeZone(name.into()))
            }
            _ => Ok(TimeZone::UTC),
        };
        let (mut pricing, mut hashes, mut currency) = (Self::default(), Vec::new(), None);
        if let Some(list) = &request.prices {
            list.load(connection, &zone(list.has_dates())?)?;
            pricing.warn(&list.path, &list.warnings);
            (pricing.prices_path, currency) = (list.path.clone(), list.currency.clone());
            hashes.push(list.fingerprint());
        }
        if let Some(bill) = &accounting.bill {
            let contents = bill.load(connection)?;
            if let (Some(listed), Some(billed)) = (&currency, &contents.currency)
                && !listed.agrees_with(billed)
            {
                let bill = bill.path.display();
                let problem =
                    format!("it is in {listed}, and {bill} is in {billed}; use one currency");
                return Err(Error::Prices { path: pricing.prices_path, problem });
            }
            (pricing.has_bill, currency) = (true, contents.currency.or(currency));
            hashes.push(contents.fingerprint);
        }
        if let Some(teams) = &accounting.teams {
            teams.load(connection, &zone(teams.has_dates())?)?;
            pricing.warn(&teams.path, &teams.warnings);
            (pricing.teams_path, pricing.teams_hash) =
                (teams.path.clone(), Some(teams.fingerprint()));
        }
        let default = ["team".to_owned()];
        let keys =
            if accounting.team_labels.is_empty() { &default[..] } else { &accounting.team_labels };
        for (position, key) in (0..).zip(keys) {
            connection
                .execute("INSERT INTO rules.team_labels VALUES (?, ?)", params![position, key])?;
        }
        pricing.price_hash = (!hashes.is_empty()).then(|| sheet::fingerprint(hashes));
        pricing.currency = currency.as_ref().and_then(Currency::code).map(str::to_owned);
        pricing.denomination = currency;
        let is_narrowed = request.filter.host.is_some()
            || request.filter.cluster.is_some()
            || request.run.is_some();
        connection.execute("SET VARIABLE whyidle_currency = ?", [&pricing.currency])?;
        connection.execute("SET VARIABLE whyidle_has_bill = ?", [pricing.has_bill])?;
        connection.execute("SET VARIABLE whyidle_is_narrowed = ?", [is_narrowed])?;
        Ok(pricing)
    }

    /// Gives each GPU its price, and each run its team. `look_around` adds the recordings of another
    /// range, for a charge that reaches beyond the days that were read, and says whether it had any.
    pub fn apply(
        &mut self,
        connection: &Connection,
        look_around: impl FnOnce(&Connection, [Timestamp; 2]) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        rules::run(connection, &scripts!("prices": "machines"))?;
        if self.has_bill {
            let matching = scripts!("bill": "sightings", "resources", "charges");
            let [reach, rates, extra] =
                scripts!("bill": "reach", "instance_rates", "extra_charges");
            rules::run(connection, &matching)?;
            if let (Some(since), Some(until)) =
                connection.query_row(reach.sql, [], |row| row.try_into())?
                && look_around(connection, [Timestamp(since), Timestamp(until)])?
            {
                rules::run(connection, &matching)?;
            }
            rules::run(connection, &[rates, extra])?;
        }
        rules::run(
            connection,
            &scripts!("prices": "price_matches", "price_spans", "price_pieces", "rates"),
        )?;
        if self.price_hash.is_some() {
            let [tie, warnings] = scripts!("prices": "price_tie", "warnings");
            if let Some(problem) = connection.query_row(tie.sql, [], |row| row.get(0)).optional()? {
                return Err(Error::Prices {
                    path: self.prices_path.clone(),
                    problem: self.explain(problem),
                });
            }
            for warning in connection.prepare(warnings.sql)?.query_map([], |row| row.get(0))? {
                self.warnings.push(warning?);
            }
        }
        self.find_payers(connection)
    }

    pub fn find_payers(&self, connection: &Connection) -> Result<(), Error> {
        let [payers, tie] = scripts!("prices": "payers", "team_tie");
        rules::run(connection, &[payers])?;
        match connection.query_row(tie.sql, [], |row| row.get(0)).optional()? {
            Some(problem) => {
                Err(Error::Teams { path: self.teams_path.clone(), problem: self.explain(problem) })
            }
            None => Ok(()),
        }
    }

    fn warn(&mut self, path: &Path, warnings: &[String]) {
        self.warnings
            .extend(warnings.iter().map(|warning| format!("{}: {warning}", path.display())));
    }

    /// A column that was ignored is a likely cause of a tie.
    fn explain(&self, tie: String) -> String {
        let ignored = self.warnings.iter().filter(|warning| warning.contains("is ignored"));
        ignored.fold(tie, |text, warning| text + "\n" + warning)
    }
}

impl Session {
    /// The code that the price file or the bill names, if one does.
    pub fn currency(&self) -> Option<String> {
        self.pricing.currency.clone()
    }

    /// Stands for what the price file and the bill say, however they were saved.
    pub fn price_hash(&self) -> Option<String> {
        self.pricing.price_hash.clone()
    }

    /// The same for the teams file.
    pub fn teams_hash(&self) -> Option<String> {
        self.pricing.teams_hash.clone()
    }

    pub fn has_bill(&self) -> bool {
        self.pricing.has_bill
    }

    /// One sentence for each doubt about the price file, the bill or the teams file, and for days that are left out.
    pub fn warnings(&self) -> &[String] {
        &self.pricing.warnings
    }

    /// Each kind of GPU with its hours, its price and where that comes from.
    pub fn price_listing(&self) -> Result<Answer, Error> {
        self.priced(scripts!("prices": "listing")[0].sql)
    }

    /// The rows of a price file for all that has no price.
    pub fn price_template(&self) -> Result<Answer, Error> {
        self.priced(scripts!("prices": "template")[0].sql)
    }

    fn priced(&self, sql: &str) -> Result<Answer, Error> {
        rules::run(&self.connection, &scripts!("prices": "priced_time"))?;
        let mut statement = self.connection.prepare(sql)?;
        let result = statement.query_arrow([])?;
        Ok(Answer { schema: result.get_schema(), batches: result.collect() })
    }
}
