//! Makes further hosts out of the stored ledgers of a few, hundreds of times sooner than they are worked out.
//!
//! Names stand only in the footer and in the dictionaries of their columns. So a copy gets those anew, and keeps
//! every other page as compaction's writer encoded it.

use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use parquet::column::page::{CompressedPage, Page, PageReader, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader};
use parquet::file::properties::WriterProperties;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use tempfile::TempDir;
use whyidle_pipeline::{
    Caching, Data, Depth, Filter, HostDay, Origin, Part, Shelf, Stored, renew_checksum,
};

const NAMING: &[&str] =
    &["cluster_name", "host_name", "instance_id", "gpu_uuid", "run", "recording_id", "fact"];
/// Each made-up id ends in a hyphen and this many hexadecimal digits.
const ID_DIGITS: usize = 12;
/// They mostly wait for the disk.
const WRITERS: usize = 8;

/// A host that is another under its own names.
pub struct Twin {
    pub number: u32,
    pub origin: Origin,
    pub model: Origin,
}

pub fn store(data: &Data, twins: &[Twin]) -> Result<()> {
    let scratch = TempDir::with_prefix("whyidle-")?;
    let shelf = Shelf::open(data, &Caching::default(), scratch.path())?;
    let days =
        Vec::from_iter(shelf.list(&Filter::default(), Depth::None, &|_| {})?.days.into_keys());
    let copy = |day: &HostDay| -> Result<()> {
        for part in Part::ALL {
            let file = shelf.read(day, part)?.1;
            for twin in twins.iter().filter(|twin| twin.model.host == day.host) {
                let Origin { cluster, host } = twin.origin.clone();
                let day = HostDay { cluster, host, date: day.date };
                let is_stored = shelf.replace(&day, part, twin.copy(&file)?, &Stored::default())?;
                ensure!(is_stored, "{day} has a ledger already; give an empty DATA");
            }
        }
        Ok(())
    };
    thread::scope(|scope| {
        let shares = days.chunks(days.len().div_ceil(WRITERS).max(1));
        let writers = Vec::from_iter(shares.map(|it| scope.spawn(|| it.iter().try_for_each(copy))));
        writers.into_iter().try_for_each(|writer| writer.join().expect("it does not panic"))
    })
}

impl Twin {
    fn copy(&self, file: &Bytes) -> Result<Vec<u8>> {
        let footer = ParquetMetaDataReader::new().parse_and_finish(file)?;
        let mut notes = footer.file_metadata().key_value_metadata().cloned().unwrap_or_default();
        for note in &mut notes {
            note.value = note.value.as_deref().map(|text| self.rename(text));
        }
        let properties = WriterProperties::builder().set_key_value_metadata(Some(notes));
        let properties = Arc::new(properties.set_offset_index_disabled(true).build());
        let schema = footer.file_metadata().schema_descr().root_schema_ptr();
        let mut writer = SerializedFileWriter::new(Vec::new(), schema, properties)?;
        for group in footer.row_groups() {
            let mut out = writer.next_row_group()?;
            for chunk in group.columns() {
                let (bytes, metadata) = match NAMING.contains(&chunk.column_descr().name()) {
                    true => self.rename_chunk(file, chunk)?,
                    false => (file.clone(), chunk.clone()),
                };
                let chunk = ColumnCloseResult {
                    bytes_written: metadata.compressed_size() as u64,
                    rows_written: group.num_rows() as u64,
                    metadata,
                    bloom_filter: None,
                    column_index: None,
                    offset_index: None,
                };
                out.append_column(&bytes, chunk)?;
            }
            out.close()?;
        }
        Ok(renew_checksum(writer.into_inner()?))
    }

    /// The bytes of one column, and where its pages are in them.
    fn rename_chunk(
        &self,
        file: &Bytes,
        chunk: &ColumnChunkMetaData,
    ) -> Result<(Bytes, ColumnChunkMetaData)> {
        let mut pages = SerializedPageReader::new(Arc::new(file.clone()), chunk, 0, None)?;
        let Some(Page::DictionaryPage { buf: old, num_values, encoding, is_sorted }) =
            pages.get_next_page()?
        else {
            bail!("the column {} has no dictionary", chunk.column_path());
        };
        let (mut rest, mut plain) = (&old[..], Vec::new());
        while let Some((length, more)) = rest.split_first_chunk() {
            let parts = more.split_at_checked(u32::from_le_bytes(*length) as usize);
            let (value, more) = parts.context("a dictionary is cut short")?;
            let value = self.rename(str::from_utf8(value)?);
            plain.extend_from_slice(&(value.len() as u32).to_le_bytes());
            plain.extend_from_slice(value.as_bytes());
            rest = more;
        }
        let buf = zstd::bulk::compress(&plain, 1)?.into();
        let page = Page::DictionaryPage { buf, num_values, encoding, is_sorted };
        let mut out = TrackedWrite::new(Vec::new());
        SerializedPageWriter::new(&mut out).write_page(CompressedPage::new(page, plain.len()))?;
        let mut bytes = out.into_inner()?;
        let (data_offset, (start, length)) = (bytes.len() as i64, chunk.byte_range());
        bytes
            .extend_from_slice(&file[chunk.data_page_offset() as usize..(start + length) as usize]);
        let growth = plain.len() as i64 - old.len() as i64;
        let metadata = (chunk.clone().into_builder())
            .set_dictionary_page_offset(Some(0))
            .set_data_page_offset(data_offset)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(chunk.uncompressed_size() + growth);
        Ok((bytes.into(), metadata.build()?))
    }

    fn rename(&self, text: &str) -> String {
        let Self { number, origin, model } = self;
        let mask = u64::from(*number).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - 4 * ID_DIGITS);
        let mut renamed = String::with_capacity(text.len());
        let mut pieces = text.split('-');
        renamed.push_str(pieces.next().unwrap_or_default());
        for piece in pieces {
            let names = [(&model.host, &origin.host), (&model.cluster, &origin.cluster)];
            // Both are a word, a hyphen and a number.
            let name = names.into_iter().find_map(|(old, new)| {
                let ((word, old), (_, new)) = (old.split_once('-')?, new.split_once('-')?);
                Some((new.to_owned(), piece.strip_prefix(old).filter(|_| renamed.ends_with(word))?))
            });
            let id = || {
                let (digits, rest) = piece.split_at_checked(ID_DIGITS)?;
                Some((format!("{:012x}", u64::from_str_radix(digits, 16).ok()? ^ mask), rest))
            };
            let (start, rest) = name.or_else(id).unwrap_or((String::new(), piece));
            renamed.extend(["-", &start, rest]);
        }
        renamed
    }
}
