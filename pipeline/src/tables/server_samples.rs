//! What model servers said of themselves.

use crate::Timestamp;
use crate::schema::tables;

tables! {
    /// One scrape of one model of a server. Counts are the growth from `since_ts` to `ts`, and gauges
    /// are as of `ts`. What the server does not export is NULL.
    ServerSample in server_samples, ordered by [server, model, ts] {
        /// When the page was read.
        ts: Timestamp,
        /// When it was asked for.
        asked_ts: Option<Timestamp>,
        /// The last good scrape, or the server's start. NULL, as are the counts, where they have no known start.
        since_ts: Option<Timestamp>,
        /// The row in `servers`.
        server: i64,
        /// The model, if the server or the settings name it. Of a path, only the last part.
        model: Option<String>,
        /// Input tokens, with those that a cache supplied. Older builds of llama.cpp leave those out.
        prompt_tokens: Option<i64>,
        /// Generated tokens. vLLM counts them at each step, and the others when a request ends.
        output_tokens: Option<i64>,
        /// Requests that ended. TGI and Triton leave out those that failed.
        requests: Option<i64>,
        /// Requests that were being worked on.
        running: Option<i32>,
        /// Requests in the server's own queue.
        waiting: Option<i32>,
        /// The time that requests spent in that queue, summed.
        queue_us: Option<i64>,
        /// Share of the KV cache in use, from 0 to 1.
        kv_cache_fraction: Option<f64>,
        /// Whether the counters began again at zero since the scrape before.
        is_reset: bool,
        /// Why the scrape gave nothing: `not listening`, `loading`, or another reason.
        missing: Option<String>,
    }

    /// The growth of one bucket of a server's histogram. A bucket that did not grow has no row.
    ServerLatency in server_latencies, ordered by [server, model, metric, upper_us, ts] {
        /// The `ts` of the scrape in `server_samples`.
        ts: Timestamp,
        /// The row in `servers`.
        server: i64,
        /// As in `server_samples`.
        model: Option<String>,
        /// `first_token`, `inter_token` or `request`.
        metric: String,
        /// The bucket's lower bound.
        lower_us: i64,
        /// Its upper bound; NULL for the last. A server that gives only a mean has that as both bounds.
        upper_us: Option<i64>,
        /// How many observations fell into it.
        count: i64,
    }
}
