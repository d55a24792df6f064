//! The ledger and the unrecorded charges add up to a FOCUS bill.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use whyidle_pipeline::Filter;
use whyidle_queries::{Accounting, Bill, BillCost, PriceList, Request, Session};

use crate::fleet::{Fleet, assert_says, at, costs, machine};
use crate::scene::{assert_close, sums};

const A10G: (usize, &str) = (1, "NVIDIA A10G");
const HEADER: &str = "ResourceId,ChargePeriodStart,ChargePeriodEnd,BilledCost,EffectiveCost,ConsumedQuantity,\
                      ConsumedUnit,ChargeCategory,ChargeDescription,BillingCurrency,ResourceName,x_SkuDetails";
const HOUR: &str = "DAYT00:00:00Z,DAYT01:00:00Z";
const DAY_S: i64 = 86_400;

/// Rows may leave out their last cells, and write `HOUR` for the day's first.
fn bill(fleet: &Fleet, name: &str, rows: &str) -> PathBuf {
    let rows = rows.replace("HOUR", HOUR);
    let filled =
        rows.lines().map(|row| format!("\n{row}{}", ",".repeat(11 - row.matches(',').count())));
    fleet.file(name, &filled.fold(HEADER.to_owned(), |text, row| text + &row))
}

fn accounting(bill: &Path, cost: BillCost) -> Accounting {
    let mut accounting = Accounting::default();
    (accounting.bill, accounting.allow_empty) = (Some(Bill::open(bill, cost).unwrap()), true);
    accounting
}

fn open(fleet: &Fleet, bill: &Path, request: &Request) -> Session {
    fleet.open(request, &accounting(bill, BillCost::Billed)).unwrap()
}

fn extra(session: &Session) -> BTreeMap<String, f64> {
    sums(
        session,
        "SELECT kind || ' ' || coalesce(host, description), sum(cost) FROM unrecorded_charges GROUP BY 1",
    )
}

#[test]
fn each_charge_goes_to_the_ledger_or_beside_it() {
    let scale_set = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachineScaleSets/pool";
    let fleet = Fleet::new(&[
        machine("aws", "id=i-1 price=99", (2, A10G.1), 0..60),
        machine("aws", "kind=record", A10G, 30..40),
        machine("brief", "id=i-2", A10G, 100..136),
        machine("late", "id=i-3", A10G, 100..136),
        machine("gcp", "id=trainer", (2, A10G.1), 0..36),
        machine("azure", &format!("id={scale_set}/virtualMachines/3"), A10G, 0..36),
        machine("twin", "id=vm", A10G, 0..36),
        machine("edge", "id=aws:///zone/i-4 price=99", A10G, 3590..3610),
        machine("own", "", (1, "Tesla T4"), 0..36),
    ]);
    let google = "//compute.googleapis.com/projects/1/zones/z";
    let rows = format!(
        r#"arn:aws:ec2:r:1:instance/I-1,HOUR,50,0,1,Hrs,Usage,box,USD
        i-1,HOUR,16,0,3,GB,Usage,transfer
        i-1,HOUR,-6,0,1,Hrs,Usage,discount
        i-1,HOUR,-4,0,NULL,NULL,Credit,credit
        i-2,DAY,2024-10-05,5,0,0.01,Hours,Usage,box
        i-2,DAY,2024-10-05,1,0,0.01,Hours,Usage,licence
        i-2,2024-10-01,2024-11-01,-2,0,,,Usage,correction
        i-3,DAYT00:00Z,DAYT00:59:59Z,8,0,0.04,Hours,Usage,box
        i-3,DAY,2024-10-05,4,0,,,Usage,correction
        arn:aws:ec2:r:1:instance/i-4,HOUR,360,0
        i-5,HOUR,7,0,1,Hrs,Usage,stranger
        vol-1,HOUR,2,0,1,GB-Mo,Usage,volume
        ,DAY,DAY,3,0,,,Tax,tax
        {google}/instances/77,HOUR,9,0,72,seconds,Usage,Nvidia L4 GPU running in Paris,,trainer
        {google}/instances/77,HOUR,1,0,864,seconds,Usage,cores,,trainer
        {google}/disks/trainer,HOUR,0.5,0,9,byte-seconds,Usage,disk,,trainer
        {lower},HOUR,100,0,1,Hours,Usage,vm,,,"{{""VMName"":""pool_3""}}"
        /groups/a/virtualMachines/vm,HOUR,11,0,1,Hours,Usage,either
        /groups/b/virtualMachines/vm,HOUR,12,0,1,Hours,Usage,either"#,
        lower = scale_set.to_lowercase()
    );
    let prices = Some(
        PriceList::read(&fleet.file("prices.csv", "gpu_model,price_per_hour\nT4,$100")).unwrap(),
    );
    let session =
        open(&fleet, &bill(&fleet, "bill.csv", &rows), &Request { prices, ..Request::default() });
    let ledger = [
        ("aws", 1.0),
        ("brief", 4.0),
        ("late", 3.0),
        ("gcp", 10.0),
        ("azure", 1.0),
        ("twin", -1.0),
        ("edge", 1.0),
        ("own", 1.0),
    ];
    assert_close(&costs(&session, "host"), &ledger);
    let beside = [
        ("no_agent aws", 59.0),
        ("no_agent late", 9.0),
        ("no_agent edge", 359.0),
        ("no_agent azure", 99.0),
        ("no_agent stranger", 7.0),
        ("no_agent either", 23.0),
        ("other aws", -4.0),
        ("other volume", 2.0),
        ("other tax", 3.0),
        ("other disk", 0.5),
    ];
    assert_close(&extra(&session), &beside);
    let seconds = sums(
        &session,
        "SELECT host, sum(gpu_seconds) FROM unrecorded_charges WHERE gpu_seconds > 0 GROUP BY 1",
    );
    assert_close(
        &seconds,
        &[("aws", 7080.0), ("late", 108.0), ("edge", 3590.0), ("azure", 3564.0)],
    );
    assert_eq!(session.unpriced_hours().unwrap(), Some(46.0 / 3600.0));
    assert_eq!(session.currency().as_deref(), Some("USD"));
    assert_says(
        &session.warnings().join("\n"),
        &["instance vm, which could be any of", "does not reach"],
    );
}

#[test]
fn adjacent_ranges_add_up_to_the_bill_with_no_phantom_time() {
    let fleet = Fleet::new(&[
        machine("spot", "id=i-1", A10G, 0..27),
        machine("spot", "id=i-1", A10G, 10 * DAY_S..10 * DAY_S + 9),
        machine("steady", "id=i-2", A10G, 0..36),
    ]);
    let rows = "i-1,2024-10-01,2024-11-01,40,0,0.01,Hours
        i-2,2024-10-01,2024-11-01,74400,0,744,Hours
        ,2024-10-01,2024-11-01,31,0,,,Tax,tax";
    let bill = bill(&fleet, "bill.csv", rows);
    let mut total = 0.0;
    // The last range has no recording at all.
    for (since, until, spot) in
        [(-9 * DAY_S, 18, 20.0), (18, 12 * DAY_S, 20.0), (12 * DAY_S, 40 * DAY_S, 0.0)]
    {
        let filter = Filter { since: Some(at(since)), until: Some(at(until)), ..Filter::default() };
        let session = open(&fleet, &bill, &Request { filter, ..Request::default() });
        let (ledger, beside) = (costs(&session, "host"), extra_by_instance(&session));
        assert_eq!(session.has_evidence(), spot > 0.0);
        assert_close(&ledger, &[("spot", spot), ("steady", spot / 40.0)]);
        assert!(!beside.contains_key("i-1"), "{beside:?}");
        total += ledger.values().chain(beside.values()).sum::<f64>();
    }
    assert!((total - 74_471.0).abs() < 1e-7, "{total}");

    // Scenes are all stored under the host `h`.
    let filter = Filter { host: Some("h".into()), ..Filter::default() };
    let session = open(&fleet, &bill, &Request { filter, ..Request::default() });
    assert_close(&extra_by_instance(&session), &[("i-2", 74_399.0)]);

    let filter = Filter { since: Some(at(12 * DAY_S)), ..Filter::default() };
    let refused = fleet.open(&Request { filter, ..Request::default() }, &Accounting::default());
    assert!(refused.err().unwrap().is_empty_selection());
}

fn extra_by_instance(session: &Session) -> BTreeMap<String, f64> {
    sums(session, "SELECT instance_id, sum(cost) FROM unrecorded_charges GROUP BY 1")
}

#[test]
fn a_folder_of_gzip_and_parquet_parts_is_the_same_bill() {
    let fleet = Fleet::new(&[machine("h", "id=i-1", A10G, 0..36)]);
    let whole = bill(
        &fleet,
        "bill.csv",
        "i-1,HOUR,0,100,1,Hours,Usage,a,EUR\ni-1,HOUR,0,200.5,1,Hours,Usage,b,EUR",
    );
    let from_sheet =
        fleet.open(&Request::default(), &accounting(&whole, BillCost::Effective)).unwrap();
    let folder = fleet.path("export [1]");
    fs::create_dir_all(folder.join("period=10")).unwrap();
    fs::write(folder.join("manifest.json"), "{}").unwrap();
    let copy = |which: &str, name: &str| {
        let (from, to) = (whole.display(), folder.join(name));
        let sql = format!(
            "COPY (FROM '{from}' WHERE ChargeDescription = '{which}') TO '{}'",
            to.display()
        );
        from_sheet.query(&sql).unwrap();
    };
    copy("a", "1.csv.gz");
    copy("b", "period=10/2.parquet");
    assert!(Bill::is_at(&whole) && Bill::is_at(&folder.join("1.csv.gz")));
    let from_parts =
        fleet.open(&Request::default(), &accounting(&folder, BillCost::Effective)).unwrap();
    assert_close(&costs(&from_parts, "currency"), &[("EUR", 3.005)]);
    assert_eq!(from_parts.price_hash(), from_sheet.price_hash());

    let billed = open(&fleet, &whole, &Request::default());
    assert_ne!(billed.price_hash(), from_sheet.price_hash());
    assert_says(&billed.warnings().join("\n"), &["--bill-cost effective"]);

    copy("b", "again.csv");
    let error =
        fleet.open(&Request::default(), &accounting(&folder, BillCost::Effective)).err().unwrap();
    assert_says(&error.to_string(), &["2.parquet", "same charges as", "again.csv"]);
}

#[test]
fn a_bad_bill_is_refused_with_its_line() {
    let fleet = Fleet::new(&[machine("h", "id=i-1", A10G, 0..36)]);
    let refusal = |bill: &Path, cost, request: &Request| {
        fleet.open(request, &accounting(bill, cost)).err().unwrap().to_string()
    };
    let good = "i-1,HOUR,1,1,1,Hours,Usage,box,USD";
    for (row, problem) in [
        ("i-1,HOUR,free", "BilledCost is \"free\""),
        ("i-1,HOUR,NULL", "BilledCost is empty"),
        ("i-1,soon,DAY,1", "ChargePeriodStart: \"soon\""),
        ("i-1,DAY,2024-10-03,1", "after ChargePeriodStart"),
        ("i-1,HOUR,1,1,1,Hours,Usage,box,EUR", "EUR is a second currency"),
    ] {
        let bad = bill(&fleet, "bill.csv", &format!("{good}\n{row}"));
        assert_says(
            &refusal(&bad, BillCost::Billed, &Request::default()),
            &["bill.csv: line 3: ", problem],
        );
    }
    let undated = fleet.file("undated.csv", "ResourceId,BilledCost\ni-1,1");
    assert!(Bill::is_at(&undated), "it would be refused as a price file, for the wrong columns");
    let sound = bill(&fleet, "bill.csv", good);
    assert_says(&refusal(&sound, BillCost::List, &Request::default()), &["no column ListCost"]);
    let prices = Some(
        PriceList::read(&fleet.file("prices.csv", "gpu_model,price_per_hour\nT4,€1")).unwrap(),
    );
    assert_says(
        &refusal(&sound, BillCost::Billed, &Request { prices, ..Request::default() }),
        &["in €", "in USD"],
    );

    // Too large for a sheet.
    let rows = format!("{good},{}\n", "x".repeat(1000)).repeat(4200);
    let large = bill(&fleet, "large.csv", &format!("{rows}i-1,HOUR,free"));
    assert_says(
        &refusal(&large, BillCost::Billed, &Request::default()),
        &["row 4201: BilledCost is \"free\""],
    );
    let bytes = fs::read(&large).unwrap();
    fs::write(&large, &bytes[..bytes.len() - 20]).unwrap();
    assert_says(
        &refusal(&large, BillCost::Billed, &Request::default()),
        &["large.csv", "Line: 4202"],
    );
}

/// A recording's start, length and GPUs, within a minute on either side of a midnight.
type Recorded = (i64, i64, usize);
/// A charge's start and length in tens of seconds, its cents, and the seconds that it counts.
type Charged = (i64, i64, i64, Option<i64>);

fn instance() -> impl Strategy<Value = (Vec<Recorded>, Vec<Charged>)> {
    let charge = (-8..6_i64, 1..12_i64, -500..9000_i64, prop::option::of(1..90_i64));
    (
        prop::collection::vec((-60..40_i64, 1..40_i64, 1..4_usize), 0..4),
        prop::collection::vec(charge, 1..4),
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1, max_shrink_iters: 0, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_instance_adds_up_to_its_charges_over_any_cut(instances in prop::collection::vec(instance(), 40)) {
        let (mut scenes, mut rows, mut due) = (Vec::new(), Vec::new(), BTreeMap::new());
        for (number, (recordings, charges)) in instances.iter().enumerate() {
            let id = format!("i-{number}");
            let by_start: BTreeMap<_, _> = recordings.iter().map(|it| (it.0, it)).collect();
            for &(start, length, gpus) in by_start.into_values() {
                scenes.push(machine(&id, &format!("id={id}"), (gpus, "T4"), start..start + length));
            }
            for &(start, length, cents, seconds) in charges {
                let [from, to] = [start, start + length].map(|tens| at(tens * 10).to_jiff());
                let (cost, seconds) = (cents as f64 / 100.0, seconds.map_or("NULL".into(), |it| it.to_string()));
                rows.push(format!("{id},{from},{to},{cost},0,{seconds},Seconds"));
                *due.entry(id.clone()).or_insert(0.0) += cost;
            }
        }
        let fleet = Fleet::new(&scenes);
        let bill = bill(&fleet, "bill.csv", &rows.join("\n"));
        for (since, until) in [(None, Some(-17)), (Some(-17), Some(0)), (Some(0), None)] {
            let filter = Filter { since: since.map(at), until: until.map(at), ..Filter::default() };
            let session = open(&fleet, &bill, &Request { filter, ..Request::default() });
            let ledger = sums(&session, "SELECT host, sum(cost) FROM ledger WHERE cost IS NOT NULL GROUP BY 1");
            for (id, cost) in ledger.into_iter().chain(extra_by_instance(&session)) {
                *due.get_mut(&id).unwrap() -= cost;
            }
        }
        due.retain(|_, rest| rest.abs() > 1e-9);
        prop_assert!(due.is_empty(), "{due:?}");
    }
}
