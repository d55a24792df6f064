//! `whyidle top --format json`.

use anyhow::Result;
use jiff::tz::TimeZone;
use serde::Serialize;
use whyidle_queries::top::Gpu;

use super::reading::{Reading, Totals, age, end, why};
use crate::render::json;
use crate::render::text::iso_time;

#[derive(Serialize)]
struct Document<'a> {
    read_at: String,
    is_live: bool,
    simulated: bool,
    currency: Option<&'a str>,
    totals: Totals,
    gpus: Vec<Row<'a>>,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct Row<'a> {
    end: String,
    age_seconds: f64,
    is_live: bool,
    cause: Option<&'a str>,
    resource: Option<&'a str>,
    wait_chain: Option<&'a str>,
    #[serde(flatten)]
    gpu: &'a Gpu,
}

pub fn document(reading: &Reading, zone: &TimeZone) -> Result<String> {
    let now = reading.read_at;
    let rows = reading.moments.gpus.iter().map(|gpu| {
        let reason = why(gpu).map(|why| why.reason);
        Row {
            end: iso_time(end(gpu), zone),
            age_seconds: age(gpu, now),
            is_live: reading.is_live(gpu, now),
            cause: reason.map(|reason| reason.cause.as_str()),
            resource: reason.and_then(|reason| reason.resource.as_deref()),
            wait_chain: reason.and_then(|reason| reason.wait_chain.as_deref()),
            gpu,
        }
    });
    json::pretty(&Document {
        read_at: iso_time(now, zone),
        is_live: reading.is_all_live(now),
        simulated: reading.is_simulated(),
        currency: reading.moments.currency.as_deref(),
        totals: reading.totals(),
        gpus: rows.collect(),
        warnings: &reading.moments.warnings,
    })
}
