//! Hands a period's rounded total down to its lines, one key at a time.
//!
//! Each level is settled before the next is looked at, and own costs before shares of unallocated
//! time. So a line keeps its cents under further keys, and its own cost under every policy.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::charges::Charge;
use super::money::Coin;
use super::{Amount, Figures, Key, Kind, Line, Money, Part, Policy, Usage, Waste};

/// A key, with its place in a charge's names.
type Level<'a> = (usize, &'a Key);

/// A line before it is divided.
struct Claim<'a> {
    kind: Kind,
    name: Option<&'a str>,
    charges: Vec<&'a Charge>,
    /// The sum of `charges`.
    own: Amount,
    shares: Vec<Part>,
}

struct Splitter {
    coin: Coin,
    policy: Policy,
}

pub(super) fn whole(usage: &Usage, coin: Coin, policy: Policy) -> (Figures, Vec<Line>) {
    let mut all = Claim::new(Kind::Named, None, usage.charges.iter().collect());
    all.own.rounded = coin.round(all.own.exact, usage.gross());
    Splitter { coin, policy }.divide(all, &usage.keys.iter().enumerate().collect::<Vec<_>>())
}

impl<'a> Claim<'a> {
    fn new(kind: Kind, name: Option<&'a str>, charges: Vec<&'a Charge>) -> Self {
        let own = charges.iter().map(|charge| charge.amount).sum();
        Self { kind, name, charges, own, shares: Vec::new() }
    }

    /// A bill's own lines are rounded first, and then those without an owner, as no key changes them.
    fn ranks(&self) -> Vec<usize> {
        match self.kind {
            Kind::Named | Kind::Unnamed => vec![0, 0],
            Kind::OwnerUnknown | Kind::Unallocated => vec![0, self.kind as usize],
            Kind::NoAgent | Kind::Other => vec![self.kind as usize],
        }
    }

    fn takes_shares(&self) -> bool {
        matches!(self.kind, Kind::Named | Kind::Unnamed)
    }
}

impl Splitter {
    fn divide(&self, claim: Claim, levels: &[Level]) -> (Figures, Vec<Line>) {
        let (parts, lines) = match levels.split_first() {
            None => ([self.parts(&claim), claim.shares.clone()].concat(), Vec::new()),
            Some((level, deeper)) => {
                let claims = self.claims(&claim, *level).into_iter();
                let mut lines: Vec<_> =
                    claims.map(|claim| self.line(claim, level.1, deeper)).collect();
                lines.sort_by_key(|line| (line.kind, Reverse(line.figures.amount.size())));
                (lines.iter().flat_map(|line| line.figures.parts.clone()).collect(), lines)
            }
        };
        let mut figures = Figures::of(parts, self.coin.times(0));
        figures.largest_waste = self.largest_waste(&claim.charges, &figures.parts);
        (figures, lines)
    }

    fn line(&self, claim: Claim, key: &Key, deeper: &[Level]) -> Line {
        let applies = |(_, key): &Level| match claim.kind {
            Kind::Named | Kind::Unnamed => true,
            Kind::OwnerUnknown | Kind::Unallocated => key.is_place(),
            Kind::NoAgent | Kind::Other => false,
        };
        let deeper: Vec<_> = deeper.iter().copied().filter(applies).collect();
        let (kind, name) = (claim.kind, claim.name.map(Into::into));
        let (figures, lines) = self.divide(claim, &deeper);
        Line { kind, key: key.clone(), name, figures, lines }
    }

    /// What `whole` falls into under one key, rounded, and with the shares that each takes.
    fn claims<'a>(&self, whole: &Claim<'a>, (index, key): Level) -> Vec<Claim<'a>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for &charge in &whole.charges {
            let id = match (charge.kind, charge.names.get(index).and_then(Option::as_deref)) {
                (kind @ (Kind::NoAgent | Kind::Other), _) => (kind, None),
                (kind @ (Kind::OwnerUnknown | Kind::Unallocated), _) if !key.is_place() => {
                    (kind, None)
                }
                (_, None) => (Kind::Unnamed, None),
                (_, name) => (Kind::Named, name),
            };
            groups.entry(id).or_default().push(charge);
        }
        let mut claims: Vec<_> =
            groups.into_iter().map(|((kind, name), list)| Claim::new(kind, name, list)).collect();
        let exact: Vec<_> = claims.iter().map(|claim| (claim.ranks(), claim.own.exact)).collect();
        for (claim, cost) in claims.iter_mut().zip(self.coin.hand_out(whole.own.rounded, &exact)) {
            claim.own.rounded = cost;
        }

        let mut shares = whole.shares.clone();
        if self.policy != Policy::Separate && claims.iter().any(Claim::takes_shares) {
            for free in claims.extract_if(.., |claim| claim.kind == Kind::Unallocated) {
                let parts = self.parts(&free).into_iter();
                shares.extend(parts.map(|part| Part { is_shared: true, ..part }));
            }
        }
        shares.iter().for_each(|part| self.share(part, &mut claims));
        claims
    }

    fn share(&self, part: &Part, claims: &mut [Claim]) {
        let mut takers: Vec<_> = claims.iter_mut().filter(|claim| claim.takes_shares()).collect();
        let by_cost = takers.iter().any(|taker| taker.own.exact > 0);
        let by_time = takers.iter().any(|taker| taker.own.time > 0);
        let weight = |taker: &Claim| match self.policy {
            Policy::Proportional if by_cost => taker.own.exact.max(0),
            Policy::Proportional if by_time => taker.own.time,
            _ => 1,
        };
        takers.retain(|taker| weight(taker) > 0);
        // A tie goes to whoever has been rounded down the most, so that equals stay within a cent.
        takers.sort_by_cached_key(|taker| {
            self.coin.excess(taker.shares.iter().fold(taker.own, |sum, part| sum + part.amount))
        });
        let all = takers.iter().map(|taker| weight(taker)).sum::<i128>() as f64;
        let amounts: Vec<_> =
            takers.iter().map(|taker| part.amount.times(weight(taker) as f64 / all)).collect();
        let exact: Vec<_> = amounts.iter().map(|amount| (Vec::new(), amount.exact)).collect();
        let costs = self.coin.hand_out(part.amount.rounded, &exact);
        for ((taker, amount), rounded) in takers.into_iter().zip(amounts).zip(costs) {
            taker.shares.push(Part { amount: Amount { rounded, ..amount }, ..part.clone() });
        }
    }

    /// A claim's own cost by category, and within each by cause.
    fn parts(&self, claim: &Claim) -> Vec<Part> {
        let sums = sums(&claim.charges, |charge| Some((charge.category, &charge.cause)));
        let exact: Vec<_> =
            sums.iter().map(|(first, sum)| (vec![first.category as usize], sum.exact)).collect();
        let part = |((first, sum), rounded): ((&Charge, Amount), Money)| Part {
            category: first.category,
            cause: first.cause.clone(),
            meaning: first.meaning.clone(),
            is_shared: false,
            amount: Amount { rounded, ..sum },
            previous_cost: None,
        };
        sums.into_iter().zip(self.coin.hand_out(claim.own.rounded, &exact)).map(part).collect()
    }

    fn largest_waste(&self, charges: &[&Charge], parts: &[Part]) -> Option<Waste> {
        let sums = sums(charges, |charge| {
            charge.category.is_waste().then_some((
                &charge.cause,
                &charge.resource,
                &charge.workload,
            ))
        });
        // Without the digits that are noise, so that the first of equals always wins.
        let size = |sum: &Amount| Reverse((sum.exact / 1_000_000_000, sum.time / 1_000_000));
        let (first, sum) = sums.into_iter().min_by_key(|(_, sum)| size(sum))?;
        let of_cause =
            parts.iter().filter(|p| (p.category, &p.cause) == (first.category, &first.cause));
        let of_cause: Amount = of_cause.map(|part| part.amount).sum();
        // It must agree with the cost that is shown for its whole cause.
        let rounded = if (sum.exact - of_cause.exact).abs() <= of_cause.exact / 1_000_000_000 {
            of_cause.rounded
        } else {
            self.coin.round(sum.exact, sum.exact).min(of_cause.rounded)
        };
        Some(Waste {
            cause: first.cause.clone(),
            resource: first.resource.clone(),
            workload: first.workload.clone(),
            amount: Amount { rounded, ..sum },
            advice: first.advice.clone(),
        })
    }
}

/// The sum of each group, with one of its charges, in the order of their ids.
fn sums<'a, Id: Ord>(
    charges: &[&'a Charge],
    id: impl Fn(&'a Charge) -> Option<Id>,
) -> Vec<(&'a Charge, Amount)> {
    let mut sums = BTreeMap::new();
    for &charge in charges {
        if let Some(id) = id(charge) {
            let (_, sum) = sums.entry(id).or_insert((charge, Amount::default()));
            *sum = *sum + charge.amount;
        }
    }
    sums.into_values().collect()
}
