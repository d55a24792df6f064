//! Checks a file before DuckDB sees it, since one bad file would fail every query.

use std::fs::{self, File};
use std::panic::catch_unwind;
use std::path::Path;
use std::thread;

use arrow_schema::{DataType, Schema};
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Compression;
use sha2::{Digest, Sha256};

use super::Candidate;
use crate::{Table, checksum};

/// A file is checked in memory. Ours come from 16 MiB segments.
pub(super) const MAX_BYTES: u64 = 1 << 30;
pub(super) const TOO_LARGE: &str = "it is far larger than anything that whyidle writes";
const DAMAGED: &str = "its content is damaged";

/// A sound file's hash, or why it is skipped.
pub(super) type Verdict = Result<[u8; 32], String>;

pub(super) fn all(files: &[Candidate]) -> Vec<Verdict> {
    on_every_core(files, one)
}

/// Keeps their order.
pub(super) fn on_every_core<T: Sync, R: Send>(
    files: &[T],
    check: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let check = |part: &[T]| part.iter().map(&check).collect::<Vec<_>>();
    thread::scope(|scope| {
        let parts = files.chunks(files.len().div_ceil(threads).max(1));
        let workers: Vec<_> = parts.map(|part| scope.spawn(move || check(part))).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("checks catch panics")).collect()
    })
}

/// The Parquet reader panics on some malformed files.
pub(super) fn one(file: &Candidate) -> Verdict {
    catch_unwind(|| inspect(&file.path, file.table)).unwrap_or_else(|_| Err(DAMAGED.into()))
}

fn inspect(path: &Path, table: &Table) -> Verdict {
    match path.metadata().map_err(|error| error.to_string())? {
        found if !found.is_file() => return Err("it is not a regular file".into()),
        found if found.len() > MAX_BYTES => return Err(TOO_LARGE.into()),
        _ => {}
    }
    let bytes = fs::read(path).map_err(|error| error.to_string())?;
    let is_intact = checksum::holds(&bytes);
    let file = File::open(path).map_err(|error| error.to_string())?;
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let reader = ParquetRecordBatchReaderBuilder::try_new_with_options(file, options);
    let reader = reader.map_err(|_| "it is cut short, or is not Parquet")?;
    let footer = reader.metadata();
    // Another program that rewrites a file can copy our checksum along.
    let is_as_written =
        footer.file_metadata().created_by().is_some_and(|by| by.starts_with("parquet-rs"));
    if is_intact == Some(false) && is_as_written {
        return Err(DAMAGED.into());
    }
    check_columns(reader.schema(), table)?;
    let mut chunks = footer.row_groups().iter().flat_map(|group| group.columns());
    let can_decode = chunks.all(|chunk| {
        matches!(chunk.compression(), Compression::ZSTD(_) | Compression::UNCOMPRESSED)
    });
    if is_intact != Some(true) && can_decode {
        let mut batches = reader.build().map_err(|_| DAMAGED)?;
        batches.try_for_each(|batch| batch.map(drop)).map_err(|_| DAMAGED)?;
    }
    Ok(Sha256::digest(&bytes).into())
}

fn check_columns(schema: &Schema, table: &Table) -> Result<(), String> {
    for column in table.columns {
        let (name, wanted) = (column.name, column.sql_type);
        match schema.field_with_name(name).map(|field| field.data_type()) {
            Ok(found) if sql_type(found) == Some(wanted) => {}
            Ok(found) => return Err(format!("its column {name} is {found}, and must be {wanted}")),
            // An earlier release did not have it.
            Err(_) if column.nullable => {}
            Err(_) => return Err(format!("whyidle did not write it: it has no column {name}")),
        }
    }
    Ok(())
}

fn sql_type(found: &DataType) -> Option<&'static str> {
    Some(match found {
        DataType::Boolean => "BOOLEAN",
        DataType::Int32 => "INTEGER",
        DataType::Int64 => "BIGINT",
        DataType::Float64 => "DOUBLE",
        DataType::Utf8 => "VARCHAR",
        DataType::Timestamp(_, Some(_)) => "TIMESTAMPTZ",
        _ => return None,
    })
}
