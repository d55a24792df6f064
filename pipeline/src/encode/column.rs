//! One column of a row group, in whichever encoding makes it smallest.
//!
//! Only encodings that Spark's vectorized reader knows are tried, which rules out `BYTE_STREAM_SPLIT`.

use std::io;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, StringArray, UInt32Array};
use arrow_schema::{DataType, FieldRef, Schema};
use arrow_select::concat::concat;
use arrow_select::take::take;
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;

/// A column is copied this many rows at a time, and the first such slice decides its encoding.
const SLICE_ROWS: usize = 8192;
/// For longer columns. Their bytes are mostly durations, which no level shrinks.
const QUICK_ZSTD_LEVEL: i32 = 3;
const PAGE_ROWS: usize = 1 << 16;
/// Below this, zstd's own framing can cost more than it saves.
const TINY_BYTES: i64 = 200;
/// What a dictionary adds to the footer.
const DICTIONARY_BYTES: i64 = 5;

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Plain,
    Dictionary,
    Delta,
}

/// Whether the parts of a column are known to have one value throughout, as a recording's id has.
pub(super) fn is_uniform(parts: &[&dyn Array]) -> bool {
    let Some(first) = parts.first().filter(|first| !first.is_empty()) else { return false };
    if first.is_null(0) {
        return parts.iter().all(|part| part.null_count() == part.len());
    }
    let Some(text) = first.as_string_opt::<i32>().map(|first| first.value(0)) else { return false };
    parts.iter().all(|part| repeats(part.as_string(), text))
}

fn repeats(texts: &StringArray, text: &str) -> bool {
    let ends = texts.value_offsets();
    let bytes = &texts.value_data()[ends[0] as usize..ends[texts.len()] as usize];
    texts.null_count() == 0
        && texts.offsets().lengths().fold(true, |all, length| all & (length == text.len()))
        && (bytes.strip_prefix(text.as_bytes())).is_some_and(|rest| bytes.starts_with(rest))
}

/// The same values, in memory that is not their batch's. A uniform column shares that of `earlier`, if it can.
pub(super) fn detach(column: &ArrayRef, earlier: &mut Option<ArrayRef>) -> Result<ArrayRef> {
    let is_like =
        |it: &&ArrayRef| it.len() >= column.len() && is_uniform(&[&it.slice(0, 1), column]);
    if let Some(earlier) = earlier.as_ref().filter(is_like) {
        return Ok(earlier.slice(0, column.len()));
    }
    // One part alone would not be copied.
    let copy = concat(&[column, &column.slice(0, 0)])?;
    if is_uniform(&[&copy]) {
        *earlier = Some(copy.clone());
    }
    Ok(copy)
}

/// These `rows` of the joined `parts`, in that order.
pub(super) fn encode(
    field: &FieldRef,
    parts: &[&dyn Array],
    rows: &[u32],
) -> Result<ArrowColumnChunk> {
    let level = if rows.len() > SLICE_ROWS { QUICK_ZSTD_LEVEL } else { super::ZSTD_LEVEL };
    let zstd = Compression::ZSTD(ZstdLevel::try_new(level)?);
    let is_uniform = is_uniform(parts);
    let values = if is_uniform {
        take(parts[0], &UInt32Array::from(vec![0; rows.len().min(SLICE_ROWS)]), None)?
    } else {
        concat(parts)?
    };
    let slice = |rows: &[u32]| match is_uniform {
        true => Ok(values.slice(0, rows.len())),
        false => Ok(take(&values, &UInt32Array::from(rows.to_vec()), None)?),
    };
    let (head, rest) = rows.split_at(rows.len().min(SLICE_ROWS));
    let head = slice(head)?;
    let attempt = |style, compression| write(field, style, compression, [Ok(head.clone())]);

    let styles: &[Style] = match field.data_type() {
        _ if values.null_count() == values.len() || rows.len() == 1 => &[Style::Plain],
        DataType::Int32 | DataType::Int64 | DataType::Timestamp(..) => {
            &[Style::Delta, Style::Dictionary, Style::Plain]
        }
        DataType::Boolean => &[Style::Plain],
        // Readers are faster on a dictionary.
        DataType::Utf8 if rows.len() > 32 => &[Style::Dictionary],
        _ => &[Style::Dictionary, Style::Plain],
    };
    let mut tried = Vec::new();
    for &style in styles {
        let chunk = attempt(style, zstd)?;
        if rest.is_empty() && size(style, &chunk) < TINY_BYTES {
            tried.push((style, attempt(style, Compression::UNCOMPRESSED)?));
        }
        tried.push((style, chunk));
    }
    let best = tried.into_iter().min_by_key(|(style, chunk)| size(*style, chunk));
    let (style, chunk) = best.expect("every type has a style");
    if rest.is_empty() {
        return Ok(chunk);
    }
    write(field, style, zstd, [Ok(head)].into_iter().chain(rest.chunks(SLICE_ROWS).map(slice)))
}

fn size(style: Style, chunk: &ArrowColumnChunk) -> i64 {
    chunk.close().metadata.compressed_size()
        + DICTIONARY_BYTES * i64::from(style == Style::Dictionary)
}

/// Objects are small, so their footers count: only times, which readers prune by, get statistics.
fn write(
    field: &FieldRef,
    style: Style,
    compression: Compression,
    slices: impl IntoIterator<Item = Result<ArrayRef>>,
) -> Result<ArrowColumnChunk> {
    let is_time = matches!(field.data_type(), DataType::Timestamp(..));
    let properties = WriterProperties::builder()
        .set_compression(compression)
        .set_dictionary_enabled(style == Style::Dictionary)
        .set_encoding(if style == Style::Delta {
            Encoding::DELTA_BINARY_PACKED
        } else {
            Encoding::PLAIN
        })
        .set_statistics_enabled(if is_time {
            EnabledStatistics::Chunk
        } else {
            EnabledStatistics::None
        })
        .set_offset_index_disabled(true)
        .set_data_page_row_count_limit(PAGE_ROWS);
    // A column's writer can only be had from a file's, whose properties it takes.
    let schema = Arc::new(Schema::new([field.clone()]));
    let root = ArrowSchemaConverter::new().convert(&schema)?.root_schema_ptr();
    let file = SerializedFileWriter::new(io::sink(), root, properties.build().into())?;
    let writers = ArrowRowGroupWriterFactory::try_new(&file, schema)?.create_column_writers(0)?;
    let Ok([mut writer]) = <[_; 1]>::try_from(writers) else {
        return Err(ParquetError::General(format!("the column {} is nested", field.name())));
    };
    for slice in slices {
        compute_leaves(field, &slice?)?.iter().try_for_each(|leaf| writer.write(leaf))?;
    }
    let mut chunk = writer.close()?;
    let metadata = &mut chunk.close_mut().metadata;
    *metadata = (metadata.clone().into_builder())
        .clear_page_encoding_stats()
        .set_unencoded_byte_array_data_bytes(None)
        .set_definition_level_histogram(None)
        .build()?;
    Ok(chunk)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts<const N: usize>(values: [Option<&str>; N]) -> ArrayRef {
        Arc::new(StringArray::from_iter(values))
    }

    #[test]
    fn a_column_shares_an_earlier_ones_memory_only_if_it_has_the_same_one_value() {
        let (ab, mut earlier) = (Some("ab"), None);
        let start = |column: &ArrayRef| column.as_string::<i32>().value_data().as_ptr();
        let first = detach(&texts([ab; 3]), &mut earlier).unwrap();
        for (column, is_shared) in [
            (texts([ab; 2]), true),
            (texts([ab, Some("ba")]), false),
            (texts([ab, Some("a"), Some("bab")]), false),
            (texts([ab, None]), false),
            (texts([None, ab, ab]).slice(1, 2), true),
            (texts([ab; 4]), false),
            (texts([None; 2]), false),
            (texts([Some(""); 2]), false),
        ] {
            let kept = detach(&column, &mut earlier).unwrap();
            assert_eq!((&kept, start(&kept) == start(&first)), (&column, is_shared));
        }
    }
}
