//! A statement with all that its reader needs to trust it. Its field names are the JSON keys.

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use whyidle_queries::chargeback::{Key, Policy, Statement, Unpriced, Usage};
use whyidle_queries::{Basis, RULE_VERSION, Session};

use super::notes;
use super::period::Period;
use crate::render::json;
use crate::render::text::iso_time;
use crate::selection::Selection;

#[derive(Serialize)]
pub struct Document {
    #[serde(skip)]
    pub period: Period,
    #[serde(skip)]
    pub is_in_progress: bool,
    #[serde(skip)]
    pub earlier: Option<Earlier>,
    #[serde(skip)]
    pub cutoff: Option<Timestamp>,
    #[serde(skip)]
    pub has_bill: bool,
    /// Of one line's statement: others' time has no price, so they took too little of what is shared.
    #[serde(skip)]
    pub has_skewed_share: bool,
    pub rule_version: u32,
    pub price_hash: Option<String>,
    pub teams_hash: Option<String>,
    pub currency: Option<String>,
    pub basis: Basis,
    pub unallocated_policy: &'static str,
    pub group_by: Vec<Key>,
    pub only: Option<String>,
    pub filter: Filter,
    pub simulated: bool,
    pub unpriced_hours: f64,
    /// Empty in the statement of one line, as it is about all of them.
    pub unpriced: Vec<Unpriced>,
    pub warnings: Vec<String>,
    #[serde(flatten)]
    pub statement: Statement,
}

/// The period that a statement is compared with.
pub struct Earlier {
    pub period: Period,
    /// Absent if it has no data.
    pub usage: Option<Usage>,
    /// Why it could not be read.
    pub failure: Option<String>,
}

#[derive(Serialize)]
pub struct Filter {
    cluster: Option<String>,
    host: Option<String>,
    run: Option<String>,
}

/// What a statement takes from its session.
pub struct Source {
    pub usage: Usage,
    price_hash: Option<String>,
    teams_hash: Option<String>,
    currency: Option<String>,
    has_bill: bool,
    warnings: Vec<String>,
}

/// What was asked for.
pub struct Order<'a> {
    pub selection: &'a Selection,
    pub period: Period,
    pub keys: Vec<Key>,
    pub policy: Policy,
    pub only: Option<String>,
    pub now: Timestamp,
}

impl Source {
    pub fn read(session: &Session, keys: &[Key]) -> Result<Self> {
        Ok(Self {
            usage: session.usage(keys)?,
            price_hash: session.price_hash(),
            teams_hash: session.teams_hash(),
            currency: session.currency(),
            has_bill: session.has_bill(),
            warnings: [session.skipped(), session.warnings()].concat(),
        })
    }
}

impl Earlier {
    /// A period that cannot be read does not hold up the next one's statement.
    pub fn new(period: Period, found: Result<Usage>) -> Self {
        let failure = found.as_ref().err().map(|error| format!("{error:#}"));
        Self { period, usage: found.ok().filter(|usage| !usage.is_empty()), failure }
    }
}

impl Document {
    pub fn new(
        order: Order,
        source: Source,
        earlier: Option<Earlier>,
        statement: Statement,
    ) -> Self {
        let Order { selection, period, keys, policy, only, now } = order;
        let Source { usage, .. } = source;
        let has_share = statement.total.parts.iter().any(|p| p.is_shared && !p.amount.is_empty());
        let mut document = Self {
            has_skewed_share: only.is_some()
                && has_share
                && policy == Policy::Proportional
                && !usage.unpriced.is_empty(),
            is_in_progress: period.end > now,
            period,
            earlier,
            cutoff: usage.extent.cutoff_us.and_then(|us| Timestamp::from_microsecond(us).ok()),
            has_bill: source.has_bill,
            rule_version: RULE_VERSION,
            price_hash: source.price_hash,
            teams_hash: source.teams_hash,
            currency: source.currency,
            basis: selection.basis(),
            unallocated_policy: policy.name(),
            group_by: keys,
            filter: Filter {
                cluster: selection.cluster.clone(),
                host: selection.host.clone(),
                run: selection.run.clone(),
            },
            simulated: usage.extent.is_simulated,
            unpriced_hours: statement.total.amount.unpriced_hours(),
            unpriced: if only.is_some() { Vec::new() } else { usage.unpriced.clone() },
            only,
            warnings: Vec::new(),
            statement,
        };
        document.warnings = notes::all(&document, &usage, source.warnings, policy, now);
        document
    }

    pub fn time(&self, time: Timestamp) -> String {
        iso_time(time, &self.period.zone)
    }

    pub fn basis_name(&self) -> &'static str {
        if self.basis == Basis::Used { "used" } else { "reserved" }
    }

    /// Such as `cluster prod, host n1`; empty if all was read.
    pub fn filter_text(&self) -> String {
        let Filter { cluster, host, run } = &self.filter;
        let given = [("cluster", cluster), ("host", host), ("run", run)].into_iter();
        let given = given.filter_map(|(name, value)| Some(format!("{name} {}", value.as_ref()?)));
        given.collect::<Vec<_>>().join(", ")
    }

    /// How it was made, in words.
    pub fn provenance(&self) -> Vec<(&'static str, String)> {
        let or = |value: &Option<String>, other: &str| value.clone().unwrap_or(other.into());
        let cutoff = self.cutoff.map(|time| self.time(time));
        let is_priced = self.statement.total.amount.exact_cost().is_some_and(|cost| cost != 0.0);
        let no_hash = if is_priced { "none, as `record --price` gave the prices" } else { "none" };
        let facts = [
            (
                "period",
                format!("{} to {}", self.time(self.period.start), self.time(self.period.end)),
            ),
            ("limited to", self.filter_text()),
            ("data cut-off", or(&cutoff, "no evidence")),
            ("basis", self.basis_name().into()),
            ("unallocated", self.unallocated_policy.into()),
            ("currency", or(&self.currency, "not named")),
            ("unpriced GPU-hours", super::layout::hours(self.unpriced_hours)),
            ("rule version", self.rule_version.to_string()),
            ("price hash", or(&self.price_hash, no_hash)),
            ("teams hash", or(&self.teams_hash, "")),
        ];
        facts.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }

    pub fn json(&self) -> Result<String> {
        #[derive(Serialize)]
        struct Bounds<'a> {
            name: Option<String>,
            start: String,
            end: String,
            time_zone: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            is_in_progress: Option<bool>,
            #[serde(skip_serializing_if = "Option::is_none")]
            has_data: Option<bool>,
        }
        #[derive(Serialize)]
        struct Json<'a> {
            period: Bounds<'a>,
            previous_period: Option<Bounds<'a>>,
            data_cutoff: Option<String>,
            #[serde(flatten)]
            document: &'a Document,
        }
        let bounds = |period: &Period, is_in_progress, has_data| Bounds {
            name: period.name(),
            start: self.time(period.start),
            end: self.time(period.end),
            time_zone: self.period.zone_name(),
            is_in_progress,
            has_data,
        };
        json::pretty(&Json {
            period: bounds(&self.period, Some(self.is_in_progress), None),
            previous_period: (self.earlier.as_ref())
                .map(|earlier| bounds(&earlier.period, None, Some(earlier.usage.is_some()))),
            data_cutoff: self.cutoff.map(|time| self.time(time)),
            document: self,
        })
    }
}
