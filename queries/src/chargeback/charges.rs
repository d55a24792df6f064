//! Reads a period's exact sums from the ledger and the bill.

use duckdb::Row;
use duckdb::types::Value;
use serde::Serialize;

use super::{Amount, Category, Key, Kind};
use crate::report::rows;
use crate::rules::scripts;
use crate::{Error, Session};

/// A row of `charges.sql`.
#[derive(Debug)]
pub(super) struct Charge {
    /// `Named` if it has an owner, whichever names that has.
    pub kind: Kind,
    pub names: Vec<Option<String>>,
    pub category: Category,
    pub cause: String,
    pub resource: Option<String>,
    pub workload: Option<String>,
    pub meaning: Option<String>,
    pub advice: Option<String>,
    pub amount: Amount,
}

/// Times are microseconds since 1970.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Extent {
    /// As asked for, else as far as the evidence and the bill reach.
    pub start_us: Option<i64>,
    pub end_us: Option<i64>,
    /// Of the evidence; absent if there is only a bill.
    pub first_us: Option<i64>,
    pub cutoff_us: Option<i64>,
    /// Whether any GPU names itself as simulated.
    pub is_simulated: bool,
}

/// The end of one host's evidence.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LastSeen {
    pub host: String,
    pub last_us: i64,
}

/// A GPU model's time without a price.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Unpriced {
    pub gpu_model: Option<String>,
    pub hosts: i64,
    pub first_host: String,
    pub gpu_hours: f64,
}

/// All that a period cost, not rounded yet.
#[derive(Debug)]
pub struct Usage {
    pub extent: Extent,
    /// Earliest first.
    pub last_seen: Vec<LastSeen>,
    pub unpriced: Vec<Unpriced>,
    pub(super) keys: Vec<Key>,
    pub(super) charges: Vec<Charge>,
}

impl Usage {
    pub fn is_empty(&self) -> bool {
        self.charges.is_empty()
    }

    /// The sum of all magnitudes, in which credits cancel nothing.
    pub(super) fn gross(&self) -> i128 {
        self.charges.iter().map(|charge| charge.amount.exact.abs()).sum()
    }
}

impl Session {
    /// What the selected time cost, grouped by `keys`, for a [`Statement`](super::Statement).
    pub fn usage(&self, keys: &[Key]) -> Result<Usage, Error> {
        let connection = &self.connection;
        let [charges, extent, last_seen, unpriced] =
            scripts!("chargeback": "charges", "extent", "last_seen", "unpriced");
        let listed = keys.iter().map(Key::as_str).collect::<Vec<_>>().join(",");
        connection.execute("SET VARIABLE whyidle_by = ?", [listed])?;
        let charges = self.sum_ledger(|| {
            let read = |row: &Row| Ok((charge(row)?, row.get::<_, bool>("has_payers")?));
            let (charges, have_payers): (Vec<_>, Vec<_>) =
                rows(connection, &charges, read)?.into_iter().unzip();
            Ok((charges, !have_payers.contains(&false)))
        })?;
        let extent = connection.query_row(extent.sql, [], |row| {
            let (start_us, end_us, first_us, cutoff_us, is_simulated) = row.try_into()?;
            Ok(Extent { start_us, end_us, first_us, cutoff_us, is_simulated })
        })?;
        let host = |row: &Row| Ok(LastSeen { host: row.get(0)?, last_us: row.get(1)? });
        let last_seen =
            connection.prepare(last_seen.sql)?.query_map([], host)?.collect::<Result<_, _>>()?;
        let model = |row: &Row| {
            let (gpu_model, hosts, first_host, gpu_hours) = row.try_into()?;
            Ok(Unpriced { gpu_model, hosts, first_host, gpu_hours })
        };
        let unpriced = if charges.iter().any(|charge| charge.amount.unpriced_time > 0) {
            connection.prepare(unpriced.sql)?.query_map([], model)?.collect::<Result<_, _>>()?
        } else {
            Vec::new()
        };
        Ok(Usage { extent, last_seen, unpriced, keys: keys.to_vec(), charges })
    }
}

fn charge(row: &Row) -> duckdb::Result<Charge> {
    let text = |value| if let Value::Text(text) = value { Some(text) } else { None };
    let (kind, category): (String, String) = (row.get("kind")?, row.get("category")?);
    Ok(Charge {
        kind: Kind::ALL.into_iter().find(|known| known.name() == kind).unwrap_or(Kind::Other),
        names: match row.get("names")? {
            Value::List(names) => names.into_iter().map(text).collect(),
            _ => Vec::new(),
        },
        category: (Category::ALL.iter().copied().find(|known| known.name() == category))
            .unwrap_or(Category::Other),
        cause: row.get("cause")?,
        resource: row.get("resource")?,
        workload: row.get("workload")?,
        meaning: row.get("meaning")?,
        advice: row.get("advice")?,
        amount: Amount {
            time: row.get("time")?,
            unpriced_time: row.get("unpriced_time")?,
            exact: row.get("exact_cost")?,
            is_priced: row.get("is_priced")?,
            ..Amount::default()
        },
    })
}
