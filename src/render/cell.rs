//! One value of a query's result, whatever its Arrow type.

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef};
use arrow_cast::display::array_value_to_string;
use arrow_schema::{DataType, TimeUnit};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;
use serde::ser::Error as _;
use serde_json::value::RawValue;

use super::text::iso_time;

pub enum Cell {
    Null,
    Bool(bool),
    Float(f64),
    /// An integer or decimal, with all its digits.
    Exact(String),
    Text(String),
    /// A time, interval or the like, which DuckDB's own rules spell.
    Formatted(String),
    List(Vec<Cell>),
    Object(Vec<(String, Cell)>),
}

impl Cell {
    pub fn of(array: &dyn Array, row: usize, zone: &TimeZone) -> Result<Self> {
        let all = |items: &ArrayRef| {
            (0..items.len()).map(|index| Self::of(items, index, zone)).collect::<Result<Vec<_>>>()
        };
        Ok(match array.data_type() {
            DataType::Null => Self::Null,
            _ if array.is_null(row) => Self::Null,
            DataType::Boolean => Self::Bool(array.as_boolean().value(row)),
            DataType::Float64 => Self::Float(array.as_primitive::<Float64Type>().value(row)),
            // By way of its shortest spelling, or 0.1 would come out as 0.10000000149.
            DataType::Float32 => {
                Self::Float(array.as_primitive::<Float32Type>().value(row).to_string().parse()?)
            }
            kind if kind.is_numeric() => Self::Exact(array_value_to_string(array, row)?),
            DataType::Timestamp(unit, zoned) => {
                let ticks = arrow_cast::cast(&array.slice(row, 1), &DataType::Int64)?;
                let ticks = ticks.as_primitive::<Int64Type>().value(0);
                Self::Formatted(time(ticks, *unit, zoned.is_some().then_some(zone)))
            }
            kind if kind.is_temporal() => Self::Formatted(array_value_to_string(array, row)?),
            DataType::List(_) => Self::List(all(&array.as_list::<i32>().value(row))?),
            DataType::LargeList(_) => Self::List(all(&array.as_list::<i64>().value(row))?),
            DataType::FixedSizeList(..) => Self::List(all(&array.as_fixed_size_list().value(row))?),
            DataType::Map(..) => {
                let entries = array.as_map().value(row);
                let keys = all(entries.column(0))?.into_iter().map(|key| key.plain());
                Self::Object(keys.zip(all(entries.column(1))?).collect())
            }
            DataType::Struct(fields) => {
                let members = fields.iter().zip(array.as_struct().columns());
                let members = members.map(|(field, column)| {
                    Ok((field.name().clone(), Self::of(column, row, zone)?))
                });
                Self::Object(members.collect::<Result<_>>()?)
            }
            _ => Self::Text(array_value_to_string(array, row)?),
        })
    }

    /// Its full text. NULL is empty, and nested values are JSON.
    pub fn plain(&self) -> String {
        match self {
            Self::Null => String::new(),
            Self::Bool(value) => value.to_string(),
            Self::Float(value) => format!("{value:?}"),
            Self::Exact(text) | Self::Text(text) | Self::Formatted(text) => text.clone(),
            Self::List(_) | Self::Object(_) => serde_json::to_string(self).unwrap_or_default(),
        }
    }
}

fn time(ticks: i64, unit: TimeUnit, zone: Option<&TimeZone>) -> String {
    let time = match unit {
        TimeUnit::Second => Timestamp::from_second(ticks),
        TimeUnit::Millisecond => Timestamp::from_millisecond(ticks),
        TimeUnit::Microsecond => Timestamp::from_microsecond(ticks),
        TimeUnit::Nanosecond => Timestamp::from_nanosecond(ticks.into()),
    };
    match (time, zone) {
        (Ok(time), Some(zone)) => iso_time(time, zone),
        (Ok(time), None) => TimeZone::UTC.to_datetime(time).to_string(),
        (Err(_), _) => if ticks < 0 { "-infinity" } else { "infinity" }.into(),
    }
}

impl Serialize for Cell {
    fn serialize<S: serde::Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => json.serialize_none(),
            Self::Bool(value) => json.serialize_bool(*value),
            Self::Float(value) => json.serialize_f64(*value),
            Self::Exact(digits) => {
                RawValue::from_string(digits.clone()).map_err(S::Error::custom)?.serialize(json)
            }
            Self::Text(text) | Self::Formatted(text) => json.serialize_str(text),
            Self::List(items) => json.collect_seq(items),
            Self::Object(members) => {
                json.collect_map(members.iter().map(|(name, cell)| (name, cell)))
            }
        }
    }
}
