//! A statement as CSV with the columns of FOCUS 1.2, for the tools that read cloud bills.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use jiff::{RoundMode, Timestamp, TimestampRound, Unit};
use whyidle_queries::chargeback::Category;

use super::document::Document;
use super::layout;
use super::sheet::{self, Cell, Cells, Entry, hours, named, text, value};

/// ISO 4217's code for no currency. FOCUS allows no empty one.
const NO_CURRENCY: &str = "XXX";
const NAME: &str = "whyidle";
const UNIT: &str = "GPU-Hours";

pub fn rows(document: &Document) -> Result<String> {
    let mut entries = Entry::all(document);
    // FOCUS has no empty cost, and zero would be a lie.
    entries.retain(|Entry { part, .. }| !part.amount.is_empty() && part.amount.cost().is_some());
    ensure!(
        !entries.is_empty(),
        "each FOCUS row needs a cost, and nothing here has one; give --prices or --bill, or another --format"
    );
    sheet::write(entries.iter().map(|entry| row(document, entry)))
}

pub fn caveats(document: &Document) -> Vec<String> {
    let mut caveats = vec![format!("this export is {}", conformance(document))];
    if document.currency.is_none() {
        caveats.push(format!(
            "BillingCurrency is {NO_CURRENCY}; name the currency in the price file's column `currency`"
        ));
    }
    caveats
}

fn conformance(document: &Document) -> &'static str {
    match document.has_bill {
        true => {
            "FOCUS-shaped, not conformant: its costs are shares of a bill, and it is no invoice"
        }
        false => {
            "FOCUS-shaped, not conformant: its costs are estimates from prices, not an invoice"
        }
    }
}

fn row(document: &Document, entry: &Entry) -> Cells {
    let (part, period) = (entry.part, &document.period);
    let (start, end) = ((period.start, RoundMode::Floor), (period.end, RoundMode::Ceil));
    let cost = || value(part.amount.cost());
    let priced_hours = part.amount.gpu_hours() - part.amount.unpriced_hours();
    let is_other = part.category == Category::Other;
    let charge_category = match part.amount.exact_cost() {
        Some(cost) if cost < 0.0 => "Credit",
        // A charge for usage must have a quantity.
        _ if priced_hours <= 0.0 => "Adjustment",
        _ => "Usage",
    };
    // FOCUS lets only usage have a consumed quantity.
    let is_usage = charge_category == "Usage";
    let quantity = || if is_usage { hours(priced_hours) } else { text(None::<String>) };
    let unit = || text(is_usage.then_some(UNIT));
    let tags = document.group_by.iter().filter_map(|key| {
        // A label may be named like a column that is a key too.
        let clashes =
            document.group_by.iter().any(|other| other != key && other.as_str() == key.noun());
        Some((if clashes { key.as_str() } else { key.noun() }, entry.name(key)?))
    });
    let tags = serde_json::to_string(&tags.collect::<BTreeMap<_, _>>()).ok();
    named([
        ("BilledCost", cost()),
        ("BillingAccountId", text(Some(NAME))),
        ("BillingAccountName", text(Some(NAME))),
        ("BillingCurrency", text(Some(document.currency.as_deref().unwrap_or(NO_CURRENCY)))),
        ("BillingPeriodEnd", utc(end)),
        ("BillingPeriodStart", utc(start)),
        ("ChargeCategory", text(Some(charge_category))),
        ("ChargeClass", text(None::<String>)),
        ("ChargeDescription", text(Some(layout::part_title(part)))),
        ("ChargeFrequency", text(Some(if is_other { "One-Time" } else { "Usage-Based" }))),
        ("ChargePeriodEnd", utc(end)),
        ("ChargePeriodStart", utc(start)),
        ("ConsumedQuantity", quantity()),
        ("ConsumedUnit", unit()),
        ("ContractedCost", cost()),
        ("EffectiveCost", cost()),
        ("InvoiceIssuerName", text(Some(NAME))),
        ("ListCost", cost()),
        ("PricingQuantity", quantity()),
        ("PricingUnit", unit()),
        ("ProviderName", text(Some(NAME))),
        ("PublisherName", text(Some(NAME))),
        ("ServiceCategory", text(Some(if is_other { "Other" } else { "Compute" }))),
        ("ServiceName", text(Some(if is_other { "Other charges" } else { "GPU" }))),
        ("Tags", text(tags)),
        ("x_Line", text(Some(entry.title()))),
        ("x_Kind", text(Some(entry.kind().name()))),
        ("x_Category", text(Some(part.category.name()))),
        ("x_Cause", text(Some(&part.cause))),
        ("x_IsShared", value(Some(part.is_shared))),
        ("x_StatementUnpricedHours", hours(document.unpriced_hours)),
        ("x_IsInProgress", value(Some(document.is_in_progress))),
        (
            "x_DataCutoff",
            document.cutoff.map_or(text(None::<String>), |at| utc((at, RoundMode::Floor))),
        ),
        ("x_Filter", text(Some(document.filter_text()))),
        ("x_Basis", text(Some(document.basis_name()))),
        ("x_UnallocatedPolicy", text(Some(document.unallocated_policy))),
        ("x_RuleVersion", value(Some(document.rule_version))),
        ("x_PriceHash", text(document.price_hash.as_ref())),
        ("x_TeamsHash", text(document.teams_hash.as_ref())),
        ("x_Simulated", value(Some(document.simulated))),
        ("x_Conformance", text(Some(conformance(document)))),
    ])
}

/// FOCUS has whole seconds, in UTC.
fn utc((time, mode): (Timestamp, RoundMode)) -> Cell {
    value(Some(time.round(TimestampRound::new().smallest(Unit::Second).mode(mode)).unwrap_or(time)))
}
