//! A spool segment becomes Parquet objects. Their names and bytes follow from the segment alone,
//! so storing one twice is harmless.

mod column;
mod object;
mod order;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::Path;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Schema};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use self::object::Draft;
use crate::layout::Partition;
use crate::spool::segment::{self, Batches, Contents};
use crate::{Error, checksum};

pub(crate) const NOTE_KEY: &str = "whyidle.ledger";
const ZSTD_LEVEL: i32 = 6;
/// Some 5 MB of `thread_sums` as Arrow. Smaller groups would cut each thread's series shorter.
const GROUP_ROWS: usize = 90_000;

pub(crate) struct Object {
    pub partition: Partition,
    pub key: String,
    pub bytes: Vec<u8>,
}

/// The objects of a segment. `recordings` comes last: it vouches for the others.
pub(crate) fn objects(segment: &Path, batches: Batches) -> Result<Vec<Object>, Error> {
    named(&segment.file_stem().unwrap_or_default().to_string_lossy(), batches)
}

pub(crate) fn named(name: &str, batches: Batches) -> Result<Vec<Object>, Error> {
    let mut drafts = Drafts::default();
    batches
        .into_iter()
        .try_for_each(|(partition, batch)| drafts.add(partition, batch).map(drop))?;
    drafts.finish(name)
}

/// As [`objects`], but it never holds all of a large segment. What it returns of the segment has no batches.
pub(crate) fn read(segment: &Path) -> Result<(Vec<Object>, Contents), Error> {
    let mut drafts = Drafts::default();
    let contents = segment::visit(segment, |partition, batch| {
        let draft = drafts.add(partition, batch)?;
        let is_full = draft.waiting_rows >= GROUP_ROWS && !draft.partition.table.supersedes;
        if is_full { draft.write_group() } else { Ok(()) }
    })?;
    Ok((drafts.finish(&segment.file_stem().unwrap_or_default().to_string_lossy())?, contents))
}

/// By whether it is of `recordings`, and then by folder.
#[derive(Default)]
struct Drafts(BTreeMap<(bool, String), Draft>);

impl Drafts {
    fn add(&mut self, partition: Partition, batch: RecordBatch) -> Result<&mut Draft, Error> {
        let draft = match self.0.entry((partition.table.name == "recordings", partition.folder())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(Draft::new(partition, batch.schema())?),
        };
        draft.add(batch)?;
        Ok(draft)
    }

    fn finish(self, name: &str) -> Result<Vec<Object>, Error> {
        let finish = |((_, folder), draft): ((_, String), Draft)| {
            let (partition, key) = (draft.partition.clone(), format!("{folder}/{name}.parquet"));
            Ok(Object { partition, key, bytes: draft.finish()? })
        };
        self.0.into_iter().map(finish).collect()
    }
}

/// The bytes of an object with these rows, as they come.
pub fn to_parquet(batches: &[RecordBatch]) -> Result<Vec<u8>, Error> {
    encode(batches, None)
}

/// The same, with a note in its footer that [`Stored::note`](crate::Stored::note) gives back.
pub fn to_noted_parquet(batches: &[RecordBatch], note: &str) -> Result<Vec<u8>, Error> {
    encode(batches, Some(note))
}

fn encode(batches: &[RecordBatch], note: Option<&str>) -> Result<Vec<u8>, Error> {
    let schema = batches.first().map_or(Schema::empty().into(), RecordBatch::schema);
    let options = ArrowWriterOptions::new()
        .with_properties(properties(&schema)?)
        .with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), schema, options)?;
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    if let Some(note) = note {
        writer.append_key_value_metadata(KeyValue::new(NOTE_KEY.into(), note.to_owned()));
    }
    writer.append_key_value_metadata(checksum::blank());
    Ok(checksum::fill_in(writer.into_inner()?))
}

/// Objects are small, so their footers count: only times, which readers prune by, get statistics.
fn properties(schema: &Schema) -> Result<WriterProperties, Error> {
    let mut builder = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL)?))
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true);
    for field in schema.fields() {
        let column = || field.name().as_str().into();
        let is_time = matches!(field.data_type(), DataType::Timestamp(..));
        if is_time {
            builder = builder.set_column_statistics_enabled(column(), EnabledStatistics::Chunk);
        }
        if is_time || field.data_type() == &DataType::Int64 {
            builder = builder
                .set_column_dictionary_enabled(column(), false)
                .set_column_encoding(column(), Encoding::DELTA_BINARY_PACKED);
        }
    }
    Ok(builder.build())
}
