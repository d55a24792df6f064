//! Stores evidence with no spool between, for a writer that can make the same rows again.

use arrow_array::ArrayRef;

use crate::encode::Object;
use crate::layout::{Partition, unescape};
use crate::schema::batch_of_columns;
use crate::store::Store;
use crate::tables::Recording;
use crate::{Data, Error, Evidence, Origin, Row, Table, Timestamp, encode};

const OBJECTS_AT_ONCE: usize = 16;

/// A writer whose source outlasts a crash, as an importer's does. Its methods block.
pub struct DirectWriter {
    data: Data,
    store: Store,
}

impl DirectWriter {
    pub fn open(data: &Data) -> Result<Self, Error> {
        let store = Store::open(data, &format!("write-check-{:016x}", fastrand::u64(..)))?;
        Ok(Self { data: data.clone(), store })
    }

    /// Stores one object called `name` for each table and day. A name stands for its rows: never
    /// give it others.
    pub fn put(&self, name: &str, evidence: Evidence) -> Result<(), Error> {
        self.put_objects(encode::named(name, evidence.batches)?)
    }

    /// Stores one object of `recording` with no sorting and no copying. The rows must be of the day of `ts`,
    /// and in the table's order. Text may come as a dictionary, and a column that is left out is NULL.
    pub fn put_columns(
        &self,
        name: &str,
        recording: &Evidence,
        table: &'static Table,
        ts: Timestamp,
        columns: &[(&str, ArrayRef)],
    ) -> Result<(), Error> {
        let partition = Partition { table, date: ts.date(), origin: recording.origin.clone() };
        let key = format!("{}/{name}.parquet", partition.folder());
        let batch = batch_of_columns(table, &recording.recording_id, columns)?;
        self.put_objects(vec![Object { partition, key, bytes: encode::to_parquet(&[batch])? }])
    }

    fn put_objects(&self, objects: Vec<Object>) -> Result<(), Error> {
        let mut objects = objects.into_iter().peekable();
        while objects.peek().is_some() {
            let stored = self.store.put_all(objects.by_ref().take(OBJECTS_AT_ONCE).collect());
            stored.map_err(|error| match error {
                // Its own message speaks of a spool.
                Error::Upload { cause, .. } => {
                    Error::writing(self.data.folder())(std::io::Error::other(cause))
                }
                error => error,
            })?;
        }
        Ok(())
    }

    /// The hosts that have recordings on the day of `ts`. None for a bucket, whose writers need no
    /// right to list it.
    pub fn hosts(&self, cluster: &str, ts: Timestamp) -> Vec<String> {
        let origin = Origin { cluster: cluster.into(), host: String::new() };
        let place = Partition { table: Recording::TABLE, date: ts.date(), origin };
        let folder = self.data.folder().join(place.folder()).with_file_name("");
        let entries = (!self.data.is_bucket()).then(|| folder.read_dir().ok()).flatten();
        let names = entries.into_iter().flatten().flatten().map(|entry| entry.file_name());
        names.filter_map(|name| unescape(name.to_str()?.strip_prefix("host=")?)).collect()
    }

    /// Whether the day of `ts` has a `recordings` object called `name`. False if DATA does not say.
    pub fn has_recording(&self, name: &str, origin: &Origin, ts: Timestamp) -> bool {
        let place = Partition { table: Recording::TABLE, date: ts.date(), origin: origin.clone() };
        self.store.has(&format!("{}/{name}.parquet", place.folder()))
    }
}
