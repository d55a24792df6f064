//! Which model servers there were, and which processes worked for them.

use crate::Timestamp;
use crate::schema::tables;

tables! {
    /// One life of a server on this host that is scraped, or that the recorded command called. The latest
    /// row of a server is current.
    Server in servers, superseded by [server] {
        /// When the row was written.
        ts: Timestamp,
        /// Its number in the recording. Never reused.
        server: i64,
        /// `vllm`, `sglang`, `tgi`, `triton` or `llama.cpp`; NULL until a scrape has succeeded.
        kind: Option<String>,
        /// How it was found: `config`, `annotation` or `call`.
        source: String,
        /// The port of its metrics, or the one that was called.
        port: i32,
        /// The row in `processes` that listens on the port, if that is known.
        process: Option<i64>,
        /// The run that it belongs to.
        run: Option<String>,
        /// The run that called it, as `thread_sums.resource` names it in `peer`.
        caller: Option<String>,
        /// The address and port that `caller` called.
        peer: Option<String>,
    }

    /// A holder of a GPU that works for a server. A tensor-parallel server has several.
    ServerHolder in server_holders, superseded by [server, process] {
        /// When the row was written.
        ts: Timestamp,
        /// The row in `servers`.
        server: i64,
        /// The row in `processes`, as in `gpu_holders`.
        process: i64,
    }
}
