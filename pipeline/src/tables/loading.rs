//! How much processes read, and from what kind of storage.

use crate::Timestamp;
use crate::schema::tables;

tables! {
    /// What a traced process read and wrote from `since_ts` to `ts`, with its children that ended before
    /// they were polled. Polls are 0.2 s apart as a run starts, and slow to 30 s. Under 16 KiB makes no row.
    ProcessRead in process_reads, ordered by [process, ts] {
        /// When it was polled.
        ts: Timestamp,
        /// The poll before, or the start of the process.
        since_ts: Timestamp,
        /// The row in `processes`.
        process: i64,
        /// Bytes that storage delivered, read-ahead included. The page cache and most FUSE mounts add none.
        storage_bytes: Option<i64>,
        /// Bytes that `read` and its like returned, from files, pipes and sockets. `recv` adds none.
        call_bytes: Option<i64>,
        /// How many such calls it made.
        calls: Option<i64>,
        /// Bytes that `write` and its like took.
        written_bytes: Option<i64>,
        /// Growth of the pages of mapped files that it has touched, cached or not.
        mapped_bytes: Option<i64>,
        /// Growth of its mapped libraries' code.
        code_bytes: Option<i64>,
        /// The mount point of the largest file of 8 MiB or more that it had mapped, other than a library.
        mapped_mount: Option<String>,
    }

    /// A mount point that a run's evidence names.
    Mount in mounts, superseded by [run, mount] {
        /// When the row was written.
        ts: Timestamp,
        /// The row in `runs`.
        run: String,
        /// The mount point, as the run sees it.
        mount: String,
        /// What is behind it: `nvme`, `ssd`, `hdd`, `ebs`, `nfs`, `lustre`, `fuse.s3fs`, `overlay` and so on.
        kind: String,
    }
}
