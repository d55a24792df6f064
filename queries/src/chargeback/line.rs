//! A statement's lines, and their change from the period before.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::{Amount, Key, Money};

/// What a line stands for. Only a `Named` one has a name, so no name can pass for another kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// One value of the key, such as a team.
    Named,
    /// What has no value for the key: "no team".
    Unnamed,
    /// Time that was not free, or not known to be, and has no run.
    OwnerUnknown,
    Unallocated,
    /// Billed instance time that no recording covers.
    NoAgent,
    /// The rest of a bill: storage, tax, credits.
    Other,
}

impl Kind {
    pub(super) const ALL: [Self; 6] = [
        Self::Named,
        Self::Unnamed,
        Self::OwnerUnknown,
        Self::Unallocated,
        Self::NoAgent,
        Self::Other,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Named => "named",
            Self::Unnamed => "unnamed",
            Self::OwnerUnknown => "owner_unknown",
            Self::Unallocated => "unallocated",
            Self::NoAgent => "no_agent",
            Self::Other => "other",
        }
    }
}

/// What was paid for. Every cent is in exactly one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Category {
    Busy,
    /// Held and idle.
    Idle,
    /// Idle on purpose.
    WarmPool,
    Unobserved,
    Unallocated,
    NoAgent,
    Other,
}

impl Category {
    pub const ALL: &[Self] = &[
        Self::Busy,
        Self::Idle,
        Self::WarmPool,
        Self::Unobserved,
        Self::Unallocated,
        Self::NoAgent,
        Self::Other,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Busy => "busy",
            Self::Idle => "idle",
            Self::WarmPool => "warm_pool",
            Self::Unobserved => "unobserved",
            Self::Unallocated => "unallocated",
            Self::NoAgent => "no_agent",
            Self::Other => "other",
        }
    }

    /// Whether it is idle, and not on purpose.
    pub fn is_waste(self) -> bool {
        matches!(self, Self::Idle | Self::Unallocated)
    }
}

/// The finest piece of a line.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Part {
    pub category: Category,
    /// A cause of the ledger; from a bill, the instance or the charge's description.
    pub cause: String,
    /// The cause in words.
    #[serde(skip)]
    pub meaning: Option<String>,
    /// Whether it is a share of unallocated time, given by the policy.
    pub is_shared: bool,
    #[serde(flatten)]
    pub amount: Amount,
    pub previous_cost: Option<Money>,
}

impl Part {
    pub(super) fn id(&self) -> (Category, bool, String) {
        (self.category, self.is_shared, self.cause.clone())
    }
}

/// The idle time of one cause, resource and workload.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Waste {
    pub cause: String,
    pub resource: Option<String>,
    pub workload: Option<String>,
    #[serde(flatten)]
    pub amount: Amount,
    pub advice: Option<String>,
}

/// A line's total, which both its categories and its parts add up to.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Figures {
    #[serde(flatten)]
    pub amount: Amount,
    /// Absent if the period before has no data, or no price.
    pub previous_cost: Option<Money>,
    pub change: Option<Money>,
    /// Has every category.
    #[serde(flatten)]
    pub categories: BTreeMap<Category, Amount>,
    pub parts: Vec<Part>,
    pub largest_waste: Option<Waste>,
}

impl Figures {
    /// `zero` has the statement's decimals.
    pub(super) fn of(parts: impl IntoIterator<Item = Part>, zero: Money) -> Self {
        let mut merged = BTreeMap::<_, Part>::new();
        for part in parts {
            let add = |same: &mut Part| same.amount = same.amount + part.amount;
            merged.entry(part.id()).and_modify(add).or_insert(part);
        }
        let mut parts: Vec<_> = merged.into_values().collect();
        parts.sort_by_key(|part| (part.category, Reverse(part.amount.size())));
        let nothing = Amount { rounded: zero, ..Amount::default() };
        let sum = |category| {
            let parts = parts.iter().filter(|part| part.category == category);
            nothing + parts.map(|part| part.amount).sum()
        };
        let categories: BTreeMap<_, _> =
            Category::ALL.iter().map(|category| (*category, sum(*category))).collect();
        let amount = categories.values().copied().sum();
        Self { amount, previous_cost: None, change: None, categories, parts, largest_waste: None }
    }

    fn emptied(&self) -> Self {
        Self::of([], self.amount.rounded.zero())
    }

    /// A part that only `before` has is added, so that the earlier costs add up too.
    pub(super) fn compare(&mut self, before: &Self) {
        let nothing = self.emptied().amount;
        self.previous_cost = before.amount.cost();
        self.change = self.amount.cost().zip(self.previous_cost).map(|(now, then)| now - then);
        let mut earlier: BTreeMap<_, _> = before.parts.iter().map(|p| (p.id(), p)).collect();
        for part in &mut self.parts {
            part.previous_cost = match earlier.remove(&part.id()) {
                Some(earlier) => earlier.amount.cost(),
                None => self.previous_cost.and(nothing.cost()),
            };
        }
        let ended = earlier.into_values().filter(|part| part.amount.rounded.units() != 0);
        self.parts.extend(ended.map(|part| Part {
            amount: nothing,
            previous_cost: part.amount.cost(),
            ..part.clone()
        }));
        self.parts.sort_by_key(|part| part.category);
    }
}

/// One payer. Its `lines`, if it has any, are by the next key and add up to it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Line {
    pub kind: Kind,
    pub key: Key,
    pub name: Option<String>,
    #[serde(flatten)]
    pub figures: Figures,
    pub lines: Vec<Line>,
}

impl Line {
    fn emptied(&self) -> Self {
        let (key, name) = (self.key.clone(), self.name.clone());
        Self { kind: self.kind, key, name, figures: self.figures.emptied(), lines: Vec::new() }
    }

    fn compare(&mut self, before: &Self) {
        self.figures.compare(&before.figures);
        compare(&mut self.lines, &before.lines);
    }
}

/// A line that only `before` has is added, so that the changes add up too.
pub(super) fn compare(lines: &mut Vec<Line>, before: &[Line]) {
    let mut earlier: BTreeMap<_, _> =
        before.iter().map(|line| ((line.kind, line.name.clone()), line)).collect();
    for line in lines.iter_mut() {
        match earlier.remove(&(line.kind, line.name.clone())) {
            Some(earlier) => line.compare(earlier),
            None => line.compare(&line.emptied()),
        }
    }
    lines.extend(earlier.into_values().map(|earlier| {
        let mut ended = earlier.emptied();
        ended.compare(earlier);
        ended
    }));
    lines.sort_by_key(|line| line.kind);
}
