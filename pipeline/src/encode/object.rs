//! The Parquet file of one partition, built a row group and a column at a time.

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{ArrowError, SchemaRef};
use parquet::arrow::ArrowSchemaConverter;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use super::{column, order};
use crate::layout::Partition;
use crate::{Error, checksum};

const MOST_GROUP_ROWS: usize = 1 << 20;
/// A smaller batch is not worth copying to save memory.
const MANY_ROWS: usize = 128;

pub(super) struct Draft {
    pub partition: Partition,
    schema: SchemaRef,
    waiting: Vec<RecordBatch>,
    pub waiting_rows: usize,
    /// For each column, an array of one value throughout. Half of a row's bytes are in such columns.
    uniform: Vec<Option<ArrayRef>>,
    file: SerializedFileWriter<Vec<u8>>,
}

impl Draft {
    pub fn new(partition: Partition, schema: SchemaRef) -> Result<Self, Error> {
        let root = ArrowSchemaConverter::new().convert(&schema)?.root_schema_ptr();
        let properties = WriterProperties::builder().set_offset_index_disabled(true).build();
        let file = SerializedFileWriter::new(Vec::new(), root, properties.into())?;
        let uniform = vec![None; schema.fields().len()];
        Ok(Self { partition, schema, waiting: Vec::new(), waiting_rows: 0, uniform, file })
    }

    pub fn add(&mut self, batch: RecordBatch) -> Result<(), Error> {
        if batch.schema_ref() != &self.schema {
            let table = self.partition.table.name;
            return Err(ArrowError::SchemaError(format!("{table} has two sets of columns")).into());
        }
        self.waiting_rows += batch.num_rows();
        // Every batch that is read has a copy of the schema, which can be larger than its rows.
        let mut batch = batch.with_schema(self.schema.clone())?;
        if batch.num_rows() >= MANY_ROWS {
            let columns = batch.columns().iter().zip(&mut self.uniform);
            let columns = columns.map(|(column, earlier)| column::detach(column, earlier));
            batch = RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_, _>>()?)?;
        }
        self.waiting.push(batch);
        Ok(())
    }

    /// Sorts and writes the rows that wait.
    pub fn write_group(&mut self) -> Result<(), Error> {
        let batches = std::mem::take(&mut self.waiting);
        self.waiting_rows = 0;
        for rows in order::arrange(self.partition.table, &batches)?.chunks(MOST_GROUP_ROWS) {
            let mut group = self.file.next_row_group()?;
            for (index, field) in self.schema.fields().iter().enumerate() {
                let parts = Vec::from_iter(batches.iter().map(|batch| &**batch.column(index)));
                column::encode(field, &parts, rows)?.append_to_row_group(&mut group)?;
            }
            group.close()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<u8>, Error> {
        self.write_group()?;
        self.file.append_key_value_metadata(checksum::blank());
        Ok(checksum::fill_in(self.file.into_inner()?))
    }
}
