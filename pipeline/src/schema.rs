//! How a table is declared, once, for the writer, the SQL and the reference page.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, DictionaryArray, Float64Array, Int32Array, Int64Array, RecordBatch,
    StringArray, TimestampMicrosecondArray, new_null_array,
};
use arrow_schema::{ArrowError, Field, Schema};

use crate::Timestamp;

/// A table of evidence.
#[derive(Debug)]
pub struct Table {
    pub name: &'static str,
    pub doc: &'static str,
    pub columns: &'static [ColumnInfo],
    /// Rows are stored in this order within each recording, which makes them compress.
    pub(crate) order: &'static [&'static str],
    /// Whether a row replaces an earlier one that is equal in the `order` columns. Within an
    /// object the earlier one is dropped; across objects, readers choose.
    pub(crate) supersedes: bool,
}

#[derive(Debug)]
pub struct ColumnInfo {
    pub name: &'static str,
    pub sql_type: &'static str,
    pub nullable: bool,
    pub doc: &'static str,
}

pub(crate) const RECORDING_ID: ColumnInfo = ColumnInfo {
    name: "recording_id",
    sql_type: "VARCHAR",
    nullable: false,
    doc: "The recording that the row belongs to.",
};

/// A row of some [`Table`], without its `recording_id`.
pub trait Row: Clone {
    const TABLE: &'static Table;

    /// Its event time, which decides its partition.
    fn ts(&self) -> Timestamp;
    /// The start and end of a row that covers an interval.
    fn interval(&mut self) -> Option<(&mut Timestamp, &mut Timestamp)>;
    fn arrays(rows: &[Self]) -> Vec<ArrayRef>;
}

pub(crate) fn to_batch<R: Row>(recording_id: &str, rows: &[R]) -> Result<RecordBatch, ArrowError> {
    let ids = StringArray::from_iter_values(rows.iter().map(|_| recording_id));
    let arrays: Vec<ArrayRef> = [Arc::new(ids) as _].into_iter().chain(R::arrays(rows)).collect();
    let fields = R::TABLE.columns.iter().zip(&arrays);
    let fields =
        fields.map(|(info, array)| Field::new(info.name, array.data_type().clone(), info.nullable));
    RecordBatch::try_new(Arc::new(Schema::new(fields.collect::<Vec<_>>())), arrays)
}

/// As [`to_batch`], from columns by name. Those that are left out are NULL.
pub(crate) fn batch_of_columns(
    table: &Table,
    recording_id: &str,
    columns: &[(&str, ArrayRef)],
) -> Result<RecordBatch, ArrowError> {
    let rows = columns.first().map_or(0, |(_, array)| array.len());
    let id = Arc::new(StringArray::from_iter_values([recording_id]));
    let ids: ArrayRef = Arc::new(DictionaryArray::new(Int32Array::from(vec![0; rows]), id));
    let array = |info: &ColumnInfo| match columns.iter().find(|(name, _)| *name == info.name) {
        Some((_, array)) => array.clone(),
        None if info.name == RECORDING_ID.name => ids.clone(),
        None => nulls(info.sql_type, rows),
    };
    let arrays = table.columns.iter().map(|info| (info.name, array(info), info.nullable));
    RecordBatch::try_from_iter_with_nullable(arrays)
}

/// A type that a column can have. All are signed, since Spark and Hive have no unsigned types.
pub(crate) trait Column: Sized + 'static {
    const SQL_TYPE: &'static str;
    const NULLABLE: bool = false;

    fn array<'a>(values: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef;
}

macro_rules! column {
    ($($type:ty: $sql:literal, |$values:ident| $array:expr;)*) => {
        fn nulls(sql_type: &str, rows: usize) -> ArrayRef {
            let empty = match sql_type {
                $($sql => <$type>::array(std::iter::empty()),)*
                _ => unreachable!("each column has one of these types"),
            };
            new_null_array(empty.data_type(), rows)
        }

        $(impl Column for $type {
            const SQL_TYPE: &'static str = $sql;

            fn array<'a>($values: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef {
                Arc::new($array)
            }
        })*
    };
}

column! {
    bool: "BOOLEAN", |values| values.map(Option::<&_>::copied).collect::<BooleanArray>();
    i32: "INTEGER", |values| values.map(Option::<&_>::copied).collect::<Int32Array>();
    i64: "BIGINT", |values| values.map(Option::<&_>::copied).collect::<Int64Array>();
    f64: "DOUBLE", |values| values.map(Option::<&_>::copied).collect::<Float64Array>();
    String: "VARCHAR", |values| values.collect::<StringArray>();
    Timestamp: "TIMESTAMPTZ", |values| {
        let times = values.map(|time| time.map(|time| time.0));
        times.collect::<TimestampMicrosecondArray>().with_timezone("UTC")
    };
}

impl<T: Column> Column for Option<T> {
    const SQL_TYPE: &'static str = T::SQL_TYPE;
    const NULLABLE: bool = true;

    fn array<'a>(values: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef {
        T::array(values.map(|value| value?.as_ref()))
    }
}

/// Declares row types and their tables. Every row has a `ts`; one `until` a column is an interval.
macro_rules! tables {
    ($(
        $(#[doc = $doc:literal])+
        $row:ident in $name:ident, $kind:ident by [$($order:ident),+] $(, until $end:ident)? {
            $($(#[doc = $column_doc:literal])+ $column:ident: $type:ty,)+
        }
    )+) => {
        pub(super) const TABLES: &[&$crate::Table] = &[$(<$row as $crate::Row>::TABLE),+];

        $(
            $(#[doc = $doc])+
            #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
            pub struct $row {
                $($(#[doc = $column_doc])+ pub $column: $type,)+
            }

            impl $crate::Row for $row {
                const TABLE: &'static $crate::Table = &$crate::Table {
                    name: stringify!($name),
                    doc: concat!($($doc),+).trim_ascii(),
                    columns: &[$crate::schema::RECORDING_ID, $($crate::ColumnInfo {
                        name: stringify!($column),
                        sql_type: <$type as $crate::schema::Column>::SQL_TYPE,
                        nullable: <$type as $crate::schema::Column>::NULLABLE,
                        doc: concat!($($column_doc),+).trim_ascii(),
                    }),+],
                    order: &[$(stringify!($order)),+],
                    supersedes: tables!(@$kind),
                };

                fn ts(&self) -> $crate::Timestamp {
                    self.ts
                }

                fn interval(&mut self) -> Option<(&mut $crate::Timestamp, &mut $crate::Timestamp)> {
                    None $(.or(Some((&mut self.ts, &mut self.$end))))?
                }

                fn arrays(rows: &[Self]) -> Vec<arrow_array::ArrayRef> {
                    vec![$($crate::schema::Column::array(rows.iter().map(|row| Some(&row.$column)))),+]
                }
            }
        )+
    };
    (@ordered) => { false };
    (@superseded) => { true };
}
pub(crate) use tables;
