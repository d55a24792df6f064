//! The order in which a table's rows are stored.

use std::collections::HashMap;
use std::hash::Hash;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int32Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, RecordBatch};
use arrow_schema::{ArrowError, DataType, TimeUnit};

use super::column::is_uniform;
use crate::Table;
use crate::schema::RECORDING_ID;

/// The rows of all the batches by number: sorted, NULL first, without those that a later one supersedes.
///
/// Each row's place in the sort columns is folded into one integer, so that sorting copies no column.
pub(super) fn arrange(table: &Table, batches: &[RecordBatch]) -> Result<Vec<u32>, ArrowError> {
    let mut keys = vec![0_u64; batches.iter().map(RecordBatch::num_rows).sum()];
    let mut bound = 1_u64;
    for name in [&RECORDING_ID.name].into_iter().chain(table.order) {
        let parts = batches.iter().filter_map(|batch| Some(&**batch.column_by_name(name)?));
        let Some((ranks, count)) = rank_column(&Vec::from_iter(parts))? else { continue };
        if bound.checked_mul(count).is_none() {
            let (dense, count) = rank(keys.iter().copied());
            (keys, bound) = (dense.into_iter().map(u64::from).collect(), count);
        }
        keys.iter_mut().zip(ranks).for_each(|(key, rank)| *key = *key * count + u64::from(rank));
        bound *= count;
    }
    let key = |row: &u32| keys[*row as usize];
    let mut rows: Vec<u32> = (0..keys.len() as u32).collect();
    rows.sort_by_key(key);
    if table.supersedes {
        let versions = rows.chunk_by(|a, b| key(a) == key(b));
        rows = versions.filter_map(|same| same.last().copied()).collect();
    }
    Ok(rows)
}

/// `None` if the column cannot change the order.
fn rank_column(parts: &[&dyn Array]) -> Result<Option<(Vec<u32>, u64)>, ArrowError> {
    let Some(some) = parts.first().filter(|_| !is_uniform(parts)) else { return Ok(None) };
    let parts = parts.iter().copied();
    Ok(Some(match some.data_type() {
        DataType::Utf8 => rank(parts.flat_map(|part| part.as_string::<i32>())),
        DataType::Boolean => rank(parts.flat_map(|part| part.as_boolean())),
        DataType::Int32 => rank(parts.flat_map(|part| part.as_primitive::<Int32Type>())),
        DataType::Int64 => rank(parts.flat_map(|part| part.as_primitive::<Int64Type>())),
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            rank(parts.flat_map(|part| part.as_primitive::<TimestampMicrosecondType>()))
        }
        DataType::Float64 => {
            let values = parts.flat_map(|part| part.as_primitive::<Float64Type>());
            // As `f64::total_cmp` orders them.
            let bits = values.map(|value| value.map(|value| value.to_bits() as i64));
            rank(bits.map(|bits| bits.map(|bits| bits ^ ((bits >> 63) as u64 >> 1) as i64)))
        }
        other => return Err(ArrowError::SchemaError(format!("cannot sort by a {other}"))),
    }))
}

/// Each value's position among the distinct ones, and how many those are.
fn rank<T: Ord + Hash + Copy>(values: impl Iterator<Item = T>) -> (Vec<u32>, u64) {
    let (mut seen, mut last) = (Vec::new(), None);
    let mut known = HashMap::with_hasher(foldhash::fast::RandomState::default());
    let mut places = Vec::from_iter(values.map(|value| {
        let place = last.filter(|place| seen[*place as usize] == value).unwrap_or_else(|| {
            *known.entry(value).or_insert_with(|| {
                seen.push(value);
                seen.len() as u32 - 1
            })
        });
        *last.insert(place)
    }));
    let mut sorted: Vec<u32> = (0..seen.len() as u32).collect();
    sorted.sort_unstable_by_key(|place| seen[*place as usize]);
    let mut ranks = vec![0; seen.len()];
    (0..).zip(sorted).for_each(|(rank, place)| ranks[place as usize] = rank);
    places.iter_mut().for_each(|place| *place = ranks[*place as usize]);
    (places, seen.len() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::to_batch;
    use crate::tables::ThreadSum;
    use crate::{Row, Timestamp};

    #[test]
    fn rows_are_sorted_even_if_their_columns_have_more_combinations_than_an_integer() {
        let mut random = fastrand::Rng::with_seed(1);
        let row = |_| ThreadSum {
            state: random.u8(..3).to_string(),
            thread: random.i64(-900..900),
            waker: random.bool().then(|| random.i64(..)),
            resource: Some(random.u32(..).to_string()),
            token: Some(random.i32(..)),
            detail: Some(random.u32(..).to_string()),
            ts: Timestamp(random.i64(..)),
            ..ThreadSum::default()
        };
        let rows = Vec::from_iter((0..5000).map(row));
        let batches = Vec::from_iter(rows.chunks(700).map(|rows| to_batch("id", rows).unwrap()));
        let order = arrange(ThreadSum::TABLE, &batches).unwrap();
        let found = order.iter().map(|at| &rows[*at as usize]);
        assert!(found.is_sorted_by_key(|row| (&row.state, row.thread, row.waker, &row.resource)));
        assert_eq!(order.len(), rows.len());
    }
}
