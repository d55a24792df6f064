//! Rows become Arrow batches, one for each table and day.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_schema::ArrowError;

use crate::layout::Partition;
use crate::schema::{RECORDING_ID, batch_of_columns, to_batch};
use crate::{Origin, Row, Timestamp};

/// Rows of one recording that are written to the spool together.
#[derive(Debug)]
pub struct Evidence {
    pub(crate) recording_id: String,
    pub(crate) origin: Origin,
    covered: Option<(Timestamp, Timestamp)>,
    pub(crate) batches: Vec<(Partition, RecordBatch)>,
}

impl Evidence {
    pub fn new(recording_id: &str, origin: &Origin) -> Self {
        let (recording_id, origin) = (recording_id.into(), origin.clone());
        Self { recording_id, origin, covered: None, batches: Vec::new() }
    }

    /// Says what time goes unobserved if these rows are dropped.
    pub fn covers(&mut self, from: Timestamp, to: Timestamp) -> &mut Self {
        self.covered = Some((from, to));
        self
    }

    pub fn covered(&self) -> Option<(Timestamp, Timestamp)> {
        self.covered
    }

    /// Adds rows. An interval is cut at midnight, so that each day can be read alone.
    pub fn add<R: Row>(&mut self, rows: impl IntoIterator<Item = R>) -> &mut Self {
        let mut days = BTreeMap::<Timestamp, Vec<R>>::new();
        let mut rows = Vec::from_iter(rows);
        let Some(first) = rows.first().map(|row| row.ts().day_start()) else { return self };
        let midnight = first.next_day_start();
        let is_within = |row: &mut R| {
            (first..midnight).contains(&row.ts())
                && row.interval().is_none_or(|(_, end)| *end <= midnight)
        };
        // Nearly always so, and then no row is moved.
        if rows.iter_mut().all(is_within) {
            days.insert(first, std::mem::take(&mut rows));
        }
        for row in rows {
            let mut next = Some(row);
            while let Some(mut row) = next {
                next = cut_at_midnight(&mut row);
                days.entry(row.ts().day_start()).or_default().push(row);
            }
        }
        for (day, rows) in days {
            let origin = self.origin.clone();
            let batch = to_batch(&self.recording_id, &rows).expect("one macro makes both sides");
            self.batches.push((Partition { table: R::TABLE, date: day.date(), origin }, batch));
        }
        self
    }

    /// Adds rows that all lie in the day of `day`, as columns by name. Those that are left out are NULL.
    pub fn add_columns<R: Row>(
        &mut self,
        day: Timestamp,
        columns: &[(&str, ArrayRef)],
    ) -> Result<(), ArrowError> {
        let rows = columns.first().map_or(0, |(_, array)| array.len());
        let ids: ArrayRef = Arc::new(StringArray::new_repeated(&self.recording_id, rows));
        let columns = [columns, &[(RECORDING_ID.name, ids)]].concat();
        let batch = batch_of_columns(R::TABLE, &self.recording_id, &columns)?;
        if batch.schema() != to_batch::<R>("", &[])?.schema() {
            return Err(ArrowError::SchemaError(format!(
                "these are not the types of {}",
                R::TABLE.name
            )));
        }
        self.batches.push((
            Partition { table: R::TABLE, date: day.date(), origin: self.origin.clone() },
            batch,
        ));
        Ok(())
    }
}

/// Shortens `row` to its first day, and returns the rest.
fn cut_at_midnight<R: Row>(row: &mut R) -> Option<R> {
    let midnight = row.ts().next_day_start();
    if *row.interval()?.1 <= midnight {
        return None;
    }
    let mut rest = row.clone();
    *row.interval()?.1 = midnight;
    *rest.interval()?.0 = midnight;
    Some(rest)
}
