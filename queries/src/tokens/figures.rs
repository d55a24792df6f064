//! The rows of `whyidle tokens`. Their fields are its JSON keys, which docs/tokens.md explains.

use duckdb::Row;
use serde::Serialize;

use crate::report::result_row;

result_row! {
    /// Times, costs and counts are of the time whose tokens are known, unless they are named `unscraped`.
    #[non_exhaustive]
    Totals {
        #[serde(skip)]
        start_us: i64,
        #[serde(skip)]
        end_us: i64,
        servers: i64,
        gpu_seconds: f64,
        busy_seconds: f64,
        cost: Option<f64>,
        busy_cost: Option<f64>,
        prompt_tokens: Option<f64>,
        output_tokens: Option<f64>,
        requests: Option<f64>,
        unpriced_hours: f64,
        unscraped_seconds: f64,
        unscraped_cost: Option<f64>,
        simulated: bool,
    }
}

result_row! {
    /// `tokens` alone means input and output together. A rate is of one server, over all its users.
    #[non_exhaustive]
    Figures {
        model: Option<String>,
        gpu_model: Option<String>,
        server: Option<String>,
        cluster: Option<String>,
        host: Option<String>,
        team: Option<String>,
        namespace: Option<String>,
        workload: Option<String>,
        run: Option<String>,
        #[serde(skip)]
        period_us: Option<i64>,
        servers: i64,
        replica_seconds: f64,
        gpu_seconds: f64,
        busy_seconds: f64,
        unobserved_seconds: f64,
        down_seconds: f64,
        unscraped_seconds: f64,
        unpriced_hours: f64,
        gpus_per_server: Option<f64>,
        price_per_gpu_hour: Option<f64>,
        cost: Option<f64>,
        busy_cost: Option<f64>,
        down_cost: Option<f64>,
        unscraped_cost: Option<f64>,
        prompt_tokens: Option<f64>,
        output_tokens: Option<f64>,
        requests: Option<f64>,
        priced_prompt_tokens: Option<f64>,
        priced_output_tokens: Option<f64>,
        priced_requests: Option<f64>,
        output_tokens_per_second: Option<f64>,
        output_tokens_per_gpu_second: Option<f64>,
        tokens_per_second: Option<f64>,
        requests_per_second: Option<f64>,
        utilization: Option<f64>,
        busy_share_of_uptime: Option<f64>,
        cost_per_million_output_tokens: Option<f64>,
        busy_cost_per_million_output_tokens: Option<f64>,
        cost_per_million_tokens: Option<f64>,
        busy_cost_per_million_tokens: Option<f64>,
        cost_per_busy_second: Option<f64>,
        cost_per_request: Option<f64>,
        energy_joules: Option<f64>,
        watts_per_gpu: Option<f64>,
        joules_per_output_token: Option<f64>,
        joules_per_token: Option<f64>,
        /// `measured`, `at_least` or `unknown`.
        headroom_method: String,
        /// `output tokens` or `requests`.
        load_unit: Option<String>,
        mean_load_per_second: Option<f64>,
        peak_load_per_second: Option<f64>,
        capacity_per_second: Option<f64>,
        /// By how much the mean load could grow: 1 is twice as much.
        headroom: Option<f64>,
        headroom_at_peak: Option<f64>,
        full_share: Option<f64>,
        peak_waiting: Option<i32>,
        peak_kv_cache_fraction: Option<f64>,
        /// `self_hosting`, `api` or `neither`.
        cheaper: Option<String>,
        api_cost: Option<f64>,
        api_cost_per_million_output_tokens: Option<f64>,
        /// As a multiple of the traffic that there was.
        break_even_traffic: Option<f64>,
        break_even_output_tokens_per_second: Option<f64>,
        break_even_tokens_per_second: Option<f64>,
        break_even_busy_share: Option<f64>,
        simulated: bool,
    }
}

result_row! {
    /// One cause of the time that was not busy.
    #[non_exhaustive]
    Gap {
        #[serde(skip)]
        place: i64,
        cause: String,
        gpu_seconds: f64,
        /// The part of `gpu_seconds` in which the server was starting, loading or stopped.
        down_seconds: f64,
        cost: Option<f64>,
        cost_per_million_output_tokens: Option<f64>,
        cost_per_million_tokens: Option<f64>,
        cost_per_request: Option<f64>,
    }
}

result_row! {
    #[non_exhaustive]
    Latency {
        #[serde(skip)]
        place: i64,
        /// `first_token`, `inter_token` or `request`.
        metric: String,
        count: f64,
        p50_seconds: f64,
        p95_seconds: f64,
        p99_seconds: f64,
        /// A percentile of this value is in the histogram's last bucket, and may be any larger one.
        open_from_seconds: Option<f64>,
        /// The server has no histogram, so these are percentiles of each scrape's mean.
        is_of_means: bool,
    }
}
