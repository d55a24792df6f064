//! What a pulled folder adds to the flags.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Result, anyhow};
use whyidle_pipeline::Data;

use super::{Selection, given, parse_treatment};
use crate::pull::manifest::{BILL, Manifest, PRICES, TEAMS};
use crate::render::text::shell_word;
use crate::say;

impl Selection {
    /// The flags that apply. A pulled folder supplies those that were not given, and limits the
    /// time to its own. The first use of a damaged one gets a warning.
    pub fn settled(&self) -> Result<Self> {
        let Some(manifest) = Manifest::of(&self.data)? else { return Ok(self.clone()) };
        let data = shell_word(&self.data.to_string_lossy());
        if is_new(&data) {
            let details = format!("`whyidle info --data {data}` says more");
            if let Some(damage) = manifest.check(&self.data)?.damage() {
                say(&format!("{data} is damaged, so figures may be wrong: {damage}; {details}"));
            }
            if !manifest.unreadable.is_empty() {
                say(&format!("some files of the source could not be pulled; {details}"));
            }
        }
        self.completed_by(&manifest)
    }

    pub fn completed_by(&self, manifest: &Manifest) -> Result<Self> {
        let ([since, until], [from, to]) = (self.range()?, manifest.window()?);
        let (first, last) = (since.max(from), until.into_iter().chain(to).min());
        let held = format!(
            "{} was pulled for the time {}",
            self.data.display(),
            manifest.window_in_words(&self.time_zone()?)?
        );
        if first.zip(last).is_some_and(|(first, last)| first >= last) {
            // Of this type, so that a command which searches goes on to another time.
            let nothing = whyidle_pipeline::Error::NothingMatches(self.data.clone());
            return Err(anyhow!(whyidle_queries::Error::from(nothing)).context(held));
        }
        if (since.or(first), until.or(last)) != (first, last) && is_new(&held) {
            say(&format!("{held}, so only that is read"));
        }

        let mut settled = self.clone();
        [settled.since, settled.until] = [first, last].map(|time| Some(time?.to_string()));
        let data = Data::parse(&self.data)?;
        let file = |name| manifest.lists(name).then(|| data.folder().join(name));
        // The folder's bill would win over the user's price file.
        if given(&self.prices).or(given(&self.bill)).is_none() {
            (settled.prices, settled.bill) = (file(PRICES), file(BILL));
            let cost = self.bill_cost.clone().filter(|cost| !cost.trim().is_empty());
            settled.bill_cost = cost.or(manifest.bill_cost.clone());
        }
        if given(&self.teams).is_none() {
            settled.teams = file(TEAMS);
        }
        if self.team_labels().next().is_none() {
            settled.team_label.clone_from(&manifest.team_labels);
        }
        // Of two entries for one peer, the last wins.
        let own = manifest.treat.iter().map(|text| parse_treatment(text).map_err(|it| anyhow!(it)));
        settled.treat = own.chain(self.treat.iter().cloned().map(Ok)).collect::<Result<_>>()?;
        settled.cluster = settled.cluster.or(manifest.cluster.clone());
        settled.host = settled.host.or(manifest.host.clone());
        settled.run = settled.run.or(manifest.run.clone());
        settled.basis = settled.basis.or(manifest.basis.clone());
        Ok(settled)
    }
}

pub(super) fn basis(data: &Path) -> Option<String> {
    Manifest::of(data).ok()??.basis
}

/// One command can open DATA several times.
fn is_new(topic: &str) -> bool {
    static TOLD: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    TOLD.lock().is_ok_and(|mut told| told.insert(topic.into()))
}
