//! Which metric of each server feeds which column.

use Latency::{FirstToken, InterToken, Request};
use Role::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Latency {
    FirstToken,
    InterToken,
    Request,
}

impl Latency {
    pub fn name(self) -> &'static str {
        match self {
            FirstToken => "first_token",
            InterToken => "inter_token",
            Request => "request",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    PromptTokens,
    OutputTokens,
    Requests,
    QueueTime,
    /// The sum of all observations, which gives a mean where there are no buckets.
    TimeOf(Latency),
    Buckets(Latency),
    Running,
    Waiting,
    KvFraction,
    KvBlocksUsed,
    KvBlocks,
    /// When an engine's counters began at zero.
    Created,
}

impl Role {
    pub fn is_gauge(self) -> bool {
        matches!(self, Running | Waiting | KvFraction | KvBlocksUsed | KvBlocks)
    }

    pub fn is_time(self) -> bool {
        matches!(self, QueueTime | TimeOf(_))
    }
}

pub struct Metric {
    /// Without the dialect's prefix, or `_total`. It must match whole: several names are the start
    /// of another that breaks them down.
    name: &'static str,
    pub role: Role,
    /// Only the series with this label.
    pub only: Option<(&'static str, &'static str)>,
    /// Of a model's metrics in one role, those of the lowest rank are added up.
    pub rank: u8,
    /// The unit of a time, or of a bucket's bound.
    pub unit_us: f64,
}

const fn metric(name: &'static str, role: Role) -> Metric {
    Metric { name, role, only: None, rank: 0, unit_us: 1e6 }
}

impl Metric {
    const fn only(self, label: &'static str, value: &'static str) -> Self {
        Self { only: Some((label, value)), ..self }
    }

    const fn fallback(self) -> Self {
        Self { rank: self.rank + 1, ..self }
    }

    const fn unit_us(self, unit_us: f64) -> Self {
        Self { unit_us, ..self }
    }
}

pub struct Dialect {
    pub kind: &'static str,
    prefix: &'static str,
    pub metrics: &'static [Metric],
}

/// The first on a page names the server, since Triton passes on the metrics of its back ends.
pub const DIALECTS: &[Dialect] = &[
    Dialect { kind: "triton", prefix: "nv_inference", metrics: TRITON },
    Dialect { kind: "triton", prefix: "nv_trt_llm", metrics: TENSORRT_LLM },
    Dialect { kind: "triton", prefix: "nv_llm", metrics: TENSORRT_LLM_TOKENS },
    Dialect { kind: "vllm", prefix: "vllm", metrics: VLLM },
    Dialect { kind: "sglang", prefix: "sglang", metrics: SGLANG },
    Dialect { kind: "tgi", prefix: "tgi", metrics: TGI },
    Dialect { kind: "llama.cpp", prefix: "llamacpp", metrics: LLAMA_CPP },
];

const TRITON: &[Metric] = &[
    metric("request_success", Requests),
    metric("pending_request_count", Waiting),
    metric("queue_duration_us", QueueTime).unit_us(1.0),
    metric("request_duration_us", TimeOf(Request)).unit_us(1.0),
    metric("first_response_histogram_ms_bucket", Buckets(FirstToken)).unit_us(1e3).fallback(),
];

const TENSORRT_LLM: &[Metric] = &[
    metric("request_metrics", Running).only("request_type", "active"),
    metric("request_metrics", Waiting).only("request_type", "waiting"),
    metric("kv_cache_block_metrics", KvFraction).only("kv_cache_block_type", "fraction"),
    metric("kv_cache_block_metrics", KvBlocksUsed).only("kv_cache_block_type", "used"),
    metric("kv_cache_block_metrics", KvBlocks).only("kv_cache_block_type", "max"),
];

const TENSORRT_LLM_TOKENS: &[Metric] =
    &[metric("input_token_len_sum", PromptTokens), metric("output_token_len_sum", OutputTokens)];

const VLLM: &[Metric] = &[
    metric("prompt_tokens", PromptTokens),
    metric("generation_tokens", OutputTokens),
    metric("generation_tokens_created", Created),
    metric("request_success", Requests),
    metric("e2e_request_latency_seconds_count", Requests).fallback(),
    metric("num_requests_running", Running),
    metric("num_requests_waiting", Waiting),
    metric("num_requests_swapped", Waiting),
    metric("request_queue_time_seconds_sum", QueueTime),
    metric("time_in_queue_requests_sum", QueueTime).fallback(),
    metric("kv_cache_usage_perc", KvFraction),
    metric("gpu_cache_usage_perc", KvFraction).fallback(),
    metric("time_to_first_token_seconds_bucket", Buckets(FirstToken)),
    metric("inter_token_latency_seconds_bucket", Buckets(InterToken)),
    metric("time_per_output_token_seconds_bucket", Buckets(InterToken)).fallback(),
    metric("e2e_request_latency_seconds_bucket", Buckets(Request)),
];

const SGLANG: &[Metric] = &[
    metric("prompt_tokens", PromptTokens),
    metric("generation_tokens", OutputTokens),
    metric("generation_tokens_created", Created),
    metric("num_requests", Requests),
    metric("e2e_request_latency_seconds_count", Requests).fallback(),
    metric("num_running_reqs", Running),
    metric("num_queue_reqs", Waiting),
    metric("queue_time_seconds_sum", QueueTime),
    metric("token_usage", KvFraction),
    metric("time_to_first_token_seconds_bucket", Buckets(FirstToken)),
    metric("inter_token_latency_seconds_bucket", Buckets(InterToken)),
    metric("time_per_output_token_seconds_bucket", Buckets(InterToken)).fallback(),
    metric("e2e_request_latency_seconds_bucket", Buckets(Request)),
];

const TGI: &[Metric] = &[
    metric("request_input_length_sum", PromptTokens),
    metric("request_generated_tokens_sum", OutputTokens),
    metric("request_success", Requests),
    metric("batch_current_size", Running),
    metric("queue_size", Waiting),
    metric("request_queue_duration_sum", QueueTime),
    metric("request_mean_time_per_token_duration_bucket", Buckets(InterToken)),
    metric("request_duration_bucket", Buckets(Request)),
];

const LLAMA_CPP: &[Metric] = &[
    // It leaves out what the cache supplied, which only newer builds export.
    metric("prompt_tokens", PromptTokens),
    metric("prompt_tokens_cached", PromptTokens),
    metric("tokens_predicted", OutputTokens),
    metric("tokens_predicted_seconds", TimeOf(InterToken)),
    metric("requests_processing", Running),
    metric("requests_deferred", Waiting),
    metric("kv_cache_usage_ratio", KvFraction),
];

/// A name's place in [`DIALECTS`], and the rest of it. Proxies rewrite the `:` after a prefix.
pub fn split(name: &str) -> Option<(usize, &str)> {
    DIALECTS.iter().enumerate().find_map(|(place, dialect)| {
        let rest = name.strip_prefix(dialect.prefix)?.strip_prefix([':', '_'])?;
        Some((place, rest.strip_suffix("_total").unwrap_or(rest)))
    })
}

/// Whether a metric of this name feeds any column.
pub fn is_read(name: &str) -> bool {
    split(name).is_some_and(|(dialect, name)| DIALECTS[dialect].named(name).next().is_some())
}

/// The same as a regular expression.
pub fn name_pattern() -> String {
    let of_dialect = |dialect: &Dialect| {
        let names: Vec<_> = dialect.metrics.iter().map(|metric| metric.name).collect();
        format!("{}[:_]({})(_total)?", dialect.prefix, names.join("|"))
    };
    DIALECTS.iter().map(of_dialect).collect::<Vec<_>>().join("|")
}

impl Dialect {
    /// The places in `metrics` of those of this name.
    pub fn named(&self, name: &str) -> impl Iterator<Item = usize> {
        (0..self.metrics.len()).filter(move |&place| self.metrics[place].name == name)
    }
}
