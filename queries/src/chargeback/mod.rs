//! Statements of who pays. SQL sums the ledger and the bill exactly; this rounds those sums so that
//! they add up. The names of public fields are the JSON keys of `whyidle chargeback`.

mod charges;
mod line;
mod money;
mod split;
mod terms;

pub use charges::{Extent, LastSeen, Unpriced, Usage};
pub use line::{Category, Figures, Kind, Line, Part, Waste};
pub use money::{Amount, Money};
pub use terms::{Key, Policy, Terms};

use money::Coin;
use serde::Serialize;

/// What each line owes for one period.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Statement {
    /// Of every cost.
    pub decimals: u8,
    pub total: Figures,
    pub lines: Vec<Line>,
}

impl Statement {
    /// `before` is the period to compare with, grouped by the same keys.
    pub fn new(usage: &Usage, before: Option<&Usage>, terms: &Terms) -> Self {
        let coin = terms.decimals.map_or_else(|| Coin::fit_for(usage.gross()), Coin::new);
        let whole = |usage| split::whole(usage, coin, terms.unallocated);
        let (mut total, mut lines) = whole(usage);
        if let Some((total_before, lines_before)) = before.map(whole) {
            total.compare(&total_before);
            line::compare(&mut lines, &lines_before);
        }
        Self { decimals: coin.decimals(), total, lines }
    }

    /// The statement of one top-level line, with the same cents and nothing of the others.
    pub fn only(&self, name: &str) -> Option<Self> {
        let line = self.lines.iter().find(|line| line.name.as_deref() == Some(name))?;
        Some(Self {
            decimals: self.decimals,
            total: line.figures.clone(),
            lines: vec![line.clone()],
        })
    }
}
