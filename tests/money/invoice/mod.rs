//! Any mix of sharing, gaps, overlaps, price changes and bills adds up to an invoice that is worked
//! out here in integers, with no help from the product.

mod case;

use std::collections::{BTreeMap, BTreeSet};

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use whyidle_pipeline::{Caching, Filter, Timestamp};
use whyidle_queries::chargeback::{Amount, Figures, Kind, Line, Policy, Statement, Terms};
use whyidle_queries::{Accounting, Basis, Bill, BillCost, PriceList, Request, Session};

use self::case::{BILLED_HOURS, Case, HOUR_MS, Host, LENGTH_MS, Pricing, case, time};
use crate::fleet::Fleet;

const GROUPINGS: [&str; 9] = [
    "team",
    "team,workload",
    "namespace",
    "workload",
    "label:project",
    "user,run",
    "host",
    "gpu_model,team",
    "cluster,team,host",
];

fn decimal(cents: i64) -> String {
    format!("{}{}.{:02}", if cents < 0 { "-" } else { "" }, cents.abs() / 100, cents.abs() % 100)
}

impl Case {
    fn price_file(&self) -> String {
        let mut text =
            format!("host,valid_from,valid_to,price_per_hour\nplain,,,{}\n", decimal(self.plain.0));
        for (index, host) in self.hosts.iter().enumerate() {
            let Pricing::Listed(prices) = &host.pricing else { continue };
            let ends = prices.keys().skip(1).copied().chain([LENGTH_MS / 1000]);
            for ((from, cents), to) in prices.iter().zip(ends) {
                let (from, to) = (time(from * 1000), time(to * 1000));
                text += &format!("h{index},{from},{to},{}\n", decimal(*cents));
            }
        }
        text
    }

    /// Resource, category, the start of its hour, and cents.
    fn charges(&self) -> Vec<(String, &str, i64, i64)> {
        let Some([unseen, tax, credit]) = self.extras else { return Vec::new() };
        let mut charges = vec![
            ("i-unseen".into(), "Usage", BILLED_HOURS[0], unseen),
            (String::new(), "Tax", BILLED_HOURS[0], tax),
            (String::new(), "Credit", BILLED_HOURS[0], -credit),
        ];
        for (index, host) in self.hosts.iter().enumerate() {
            let Pricing::Billed(cents) = host.pricing else { continue };
            let hours = BILLED_HOURS.into_iter().zip(cents);
            charges.extend(hours.map(|(ms, cents)| (format!("i-{index}"), "Usage", ms, cents)));
        }
        charges
    }

    fn bill(&self) -> String {
        let rows = self.charges().into_iter().map(|(resource, category, ms, cents)| {
            format!(
                "{resource},{category},{},{},{},USD\n",
                time(ms),
                time(ms + HOUR_MS),
                decimal(cents)
            )
        });
        "ResourceId,ChargeCategory,ChargePeriodStart,ChargePeriodEnd,BilledCost,BillingCurrency\n"
            .to_owned()
            + &rows.collect::<String>()
    }

    fn asked_ms(&self) -> std::ops::Range<i64> {
        self.asked.start.max(0)..self.asked.end.min(LENGTH_MS)
    }

    /// What the price file charges for a host, in cents an hour times milliseconds; and its
    /// GPU-milliseconds that have no price.
    fn listed(&self, host: &Host) -> (i128, i64) {
        let (covered, gpus) = (self.asked_ms().filter(|ms| host.is_covered(*ms)), host.gpus as i64);
        match &host.pricing {
            Pricing::None => (0, covered.count() as i64 * gpus),
            Pricing::Listed(prices) => {
                let cents = |ms| prices.range(..=ms / 1000).next_back().unwrap().1 * gpus;
                (covered.map(cents).sum::<i64>().into(), 0)
            }
            Pricing::Billed(_) => (0, 0),
        }
    }

    fn plain_cent_ms(&self) -> i128 {
        (self.plain.0 * (self.asked_ms().end - self.asked_ms().start)).into()
    }

    /// In cents, rounded once, half away from zero; and the GPU-milliseconds that have no price.
    fn invoice(&self) -> (i128, i64) {
        let (mut cent_ms, mut unpriced_ms) = (self.plain_cent_ms(), 0);
        for (priced, unpriced) in self.hosts.iter().map(|host| self.listed(host)) {
            (cent_ms, unpriced_ms) = (cent_ms + priced, unpriced_ms + unpriced);
        }
        for (.., start, cents) in self.charges() {
            let overlap = self.asked.end.min(start + HOUR_MS) - self.asked.start.max(start);
            cent_ms += i128::from(cents * overlap);
        }
        let hour = i128::from(HOUR_MS);
        (cent_ms.signum() * ((cent_ms.abs() + hour / 2) / hour), unpriced_ms)
    }

    fn open(&self, fleet: &Fleet, basis: Basis) -> Session {
        let [since, until] =
            [self.asked.start, self.asked.end].map(|ms| Some(Timestamp::from(time(ms))));
        let request = Request {
            filter: Filter { since, until, ..Filter::default() },
            prices: Some(PriceList::read(&fleet.write("prices.csv", &self.price_file())).unwrap()),
            ..Request::default()
        };
        let bill =
            |_| Bill::open(&fleet.write("bill.csv", &self.bill()), BillCost::Billed).unwrap();
        let mut accounting = Accounting::default();
        (accounting.basis, accounting.bill) = (basis, self.extras.map(bill));
        Session::open_for(&fleet.data(), &request, &accounting, &Caching::default(), &|_| {})
            .unwrap()
    }
}

fn cents(amount: &Amount) -> i128 {
    amount.cost().map_or(0, |cost| cost.units())
}

/// Each way to divide the figures adds up, in cents and in hours, at every depth.
fn assert_adds_up(figures: &Figures, lines: &[Line]) {
    let same = |whole: &Amount, parts: Vec<Amount>| {
        assert_eq!(cents(whole), parts.iter().map(cents).sum(), "{whole:?} is not {parts:?}");
        assert!(
            (whole.gpu_hours() - parts.iter().map(Amount::gpu_hours).sum::<f64>()).abs() < 1e-9
        );
    };
    same(&figures.amount, figures.parts.iter().map(|part| part.amount).collect());
    same(&figures.amount, figures.categories.values().copied().collect());
    if lines.is_empty() {
        for part in &figures.parts {
            let exact = part.amount.exact_cost().unwrap_or(0.0) * 100.0;
            assert!((cents(&part.amount) as f64 - exact).abs() < 1.0 + 1e-6, "{part:?}");
        }
        return;
    }
    for (category, whole) in &figures.categories {
        same(whole, lines.iter().map(|line| line.figures.categories[category]).collect());
    }
    lines.iter().for_each(|line| assert_adds_up(&line.figures, &line.lines));
}

/// The cents of each top-level line, with or without its share of unallocated time.
fn owed(statement: &Statement, with_shares: bool) -> BTreeMap<(Kind, Option<String>), i128> {
    let lines = statement.lines.iter().filter(|line| with_shares || line.kind != Kind::Unallocated);
    let owed = |line: &Line| {
        let parts = line.figures.parts.iter().filter(|part| with_shares || !part.is_shared);
        ((line.kind, line.name.clone()), parts.map(|part| cents(&part.amount)).sum())
    };
    lines.map(owed).collect()
}

fn line<'a>(statement: &'a Statement, name: &str) -> Option<&'a Figures> {
    let line = statement.lines.iter().find(|line| line.name.as_deref() == Some(name));
    line.map(|line| &line.figures)
}

#[track_caller]
fn assert_within_a_cent(found: i128, due: f64, whose: &str) {
    assert!((found as f64 - due).abs() < 1.0 + 1e-6, "{whose} pays {found} cents, not {due}");
}

/// The right sum could still be paid by the wrong lines.
fn assert_each_pays_its_own(case: &Case, by_host: &Statement, by_team: &Statement) {
    let paid = |statement, name: &str| line(statement, name).map_or(0, |line| cents(&line.amount));
    for (index, host) in case.hosts.iter().enumerate() {
        if let Pricing::Listed(_) = host.pricing {
            let (name, due) = (format!("h{index}"), case.listed(host).0 as f64 / HOUR_MS as f64);
            assert_within_a_cent(paid(by_host, &name), due, &name);
        }
    }
    let units = &case.plain.1;
    let per_unit =
        case.plain_cent_ms() as f64 / HOUR_MS as f64 / f64::from(units.iter().sum::<i32>());
    for (index, units) in units.iter().enumerate() {
        let name = format!("plain-{index}");
        assert_within_a_cent(paid(by_team, &name), per_unit * f64::from(*units), &name);
    }
}

/// Each team's share of unallocated time, worked out from the statement that shares none.
fn assert_shares_follow(policy: Policy, shared: &Statement, separate: &Statement) {
    let exact = |line: &Line| line.figures.amount.exact_cost().unwrap_or(0.0) * 100.0;
    let of_kinds =
        |kinds: &'static [Kind]| separate.lines.iter().filter(|line| kinds.contains(&line.kind));
    let takers = of_kinds(&[Kind::Named, Kind::Unnamed]);
    let weight = |line| if policy == Policy::Even { 1.0 } else { exact(line) };
    let per_weight = of_kinds(&[Kind::Unallocated]).map(exact).sum::<f64>()
        / takers.clone().map(weight).sum::<f64>();
    let (with, without) = (owed(shared, true), owed(shared, false));
    for taker in takers {
        let id = (taker.kind, taker.name.clone());
        assert_within_a_cent(
            with[&id] - without[&id],
            per_weight * weight(taker),
            &format!("{id:?}"),
        );
    }
}

fn check(case: &Case) {
    let (fleet, (due, unpriced_ms)) = (Fleet::new(&case.nodes()), case.invoice());
    for basis in [Basis::Reserved, Basis::Used] {
        let (session, mut statements) = (case.open(&fleet, basis), BTreeMap::new());
        for grouping in GROUPINGS {
            let keys: Vec<_> = grouping.split(',').map(|key| key.parse().unwrap()).collect();
            let usage = session.usage(&keys).unwrap();
            for &policy in Policy::ALL {
                let mut terms = Terms::default();
                (terms.unallocated, terms.decimals) = (policy, Some(2));
                let statement = Statement::new(&usage, None, &terms);
                let paid: i128 =
                    statement.lines.iter().map(|line| cents(&line.figures.amount)).sum();
                assert_eq!(paid - due, 0, "by {grouping} on {basis:?}, {policy:?}");
                let unpriced_hours = statement.total.amount.unpriced_hours();
                assert!((unpriced_hours * HOUR_MS as f64 - unpriced_ms as f64).abs() < 1e-3);
                assert_adds_up(&statement.total, &statement.lines);
                statements.insert((grouping, policy.name()), statement);
            }
        }
        let separate = &statements[&("team", "separate")];
        assert_each_pays_its_own(case, &statements[&("host", "separate")], separate);
        for &policy in Policy::ALL {
            // A team keeps its cents when it is divided further, and its own cost under any policy.
            let [by_team, divided] =
                ["team", "team,workload"].map(|keys| &statements[&(keys, policy.name())]);
            assert_eq!(owed(by_team, true), owed(divided, true));
            assert_eq!(owed(by_team, false), owed(separate, false));
            if policy != Policy::Separate {
                assert_shares_follow(policy, by_team, separate);
            }
        }
    }
}

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` try others. A case takes seconds, so none is shrunk.
#[test]
fn every_statement_adds_up_to_the_invoice() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let rng_seed = RngSeed::Fixed(setting("PROPTEST_RNG_SEED", 5));
    let mut runner = TestRunner::new(Config { rng_seed, ..Config::default() });
    let cases =
        (0..setting("PROPTEST_CASES", 2)).map(|_| case().new_tree(&mut runner).unwrap().current());
    let cases: Vec<_> = cases.collect();
    for (index, case) in cases.iter().enumerate() {
        println!("case {index}: {case:?}");
        check(case);
    }
    let features: BTreeSet<_> = cases.iter().flat_map(Case::features).collect();
    for (feature, _) in &features {
        assert!(features.contains(&(feature, true)), "no case has: {feature}; try more cases");
    }
}
