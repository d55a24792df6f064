//! What programs said of their own state.

use crate::Timestamp;
use crate::schema::tables;

tables! {
    /// A state or a moment that a program named itself. Of the rows of one mark and `ts`, a closed one
    /// is current, else the longest.
    Mark in marks, superseded by [mark, ts], until end_ts {
        /// Start of the interval, or of the day.
        ts: Timestamp,
        /// End of the interval, or of what is known of it. For a moment, it equals `ts`.
        end_ts: Timestamp,
        /// Its number in the recording. Never reused.
        mark: i64,
        /// The sender's name for it. `first_token` and `request` are known to the rules.
        name: String,
        /// The run of its sender.
        run: String,
        /// The row in `processes` that it is about; NULL if it is about the whole run, or its sender was not traced.
        process: Option<i64>,
        /// `python`, `otlp`, or `command` for `whyidle mark` and any other sender on the socket.
        source: String,
        /// Whether it still held at `end_ts`.
        is_open: bool,
    }
}
