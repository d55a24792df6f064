//! The rows of `sql/advise/findings/`. Money is `None` where none of its time has a price, and shares
//! run from 0 to 1.

use duckdb::Row;
use serde::Serialize;

use crate::report::result_row;

result_row! {
    /// The evidence. Waiting, free, stalled and warm-pool hours add up to the idle ones.
    #[non_exhaustive]
    Totals {
        #[serde(skip)]
        start_us: i64,
        #[serde(skip)]
        end_us: i64,
        gpus: i64,
        hosts: i64,
        gpu_hours: f64,
        cost: Option<f64>,
        unpriced_hours: f64,
        idle_gpu_hours: f64,
        idle_cost: Option<f64>,
        waiting_gpu_hours: f64,
        free_gpu_hours: f64,
        /// Idle for any reason but a lack of demand.
        stalled_gpu_hours: f64,
        /// The part of those that was imported without an owner, and so may have had any reason.
        ownerless_gpu_hours: f64,
        warm_pool_gpu_hours: f64,
        /// Whether or not it was worth scaling down in, with its workload's cold start.
        longest_lull_seconds: Option<i64>,
        longest_lull_cold_start_seconds: Option<i64>,
        /// How many more it takes to find off-peak windows at all hours.
        weekdays_needed: i64,
        weekend_days_needed: i64,
        workloads_too_new_to_size: i64,
        simulated: bool,
    }
}

result_row! {
    /// What one cool-down would have saved, net of every start.
    #[non_exhaustive]
    Saving {
        cool_down_seconds: i64,
        gpu_hours_freed: f64,
        /// The GPU-hours of whole nodes that could be gone: only these save money.
        node_gpu_hours: f64,
        money_saved: Option<f64>,
        /// Those of `node_gpu_hours` without a price.
        unpriced_hours: f64,
        cold_starts: i64,
        low_confidence_gpu_hours: f64,
        low_confidence_money: Option<f64>,
    }
}

result_row! {
    #[non_exhaustive]
    ScaleToZero {
        cluster: String,
        namespace: Option<String>,
        workload: String,
        /// Of its runs, such as `pod`.
        kind: String,
        controller: Option<String>,
        /// The most that ran at once.
        replicas: i64,
        has_worked: bool,
        confidence: String,
        gpu_hours_freed: f64,
        node_gpu_hours: f64,
        money_saved: Option<f64>,
        unpriced_hours: f64,
        /// Whether its money also takes other workloads on its nodes scaling to zero.
        needs_others: bool,
        /// Whether a node is ever left empty, even too briefly to pay for starting it again.
        empties_a_node: bool,
        cold_starts: i64,
        cold_start_seconds: i64,
        /// `measured`, `given` or `default`.
        cold_start_source: String,
        measured_runs: i64,
    }
}

result_row! {
    /// A node that could be gone for a time. The figures are of the time that it was empty already.
    #[non_exhaustive]
    Node {
        cluster: String,
        host: String,
        /// Karpenter's.
        node_pool: Option<String>,
        is_kubernetes: bool,
        gpus: i64,
        gpu_hours_freed: f64,
        money_saved: Option<f64>,
        unpriced_hours: f64,
        node_starts: i64,
        is_emptied_by_scaling: bool,
    }
}

result_row! {
    /// A time of day at which a workload, or else a host, is usually quiet.
    #[non_exhaustive]
    OffPeak {
        cluster: String,
        host: Option<String>,
        namespace: Option<String>,
        workload: Option<String>,
        kind: Option<String>,
        controller: Option<String>,
        replicas: Option<i64>,
        cold_start_seconds: Option<i64>,
        /// `daily`, `weekdays` or `weekends`.
        days: String,
        from: String,
        to: String,
        /// From local midnight.
        start_minute: i64,
        minutes: i64,
        /// The fewest of any of its quarters of an hour.
        observed_days: i64,
        quiet_days: i64,
        /// How often one of those quarters was not quiet.
        busy_quarters: i64,
    }
}

result_row! {
    /// A workload that fits a MIG slice of its card.
    #[non_exhaustive]
    Slice {
        cluster: String,
        namespace: Option<String>,
        workload: String,
        kind: String,
        gpu_model: String,
        memory_total_bytes: i64,
        peak_memory_bytes: i64,
        /// In its busiest minute.
        peak_busy: f64,
        mean_busy: f64,
        observed_hours: f64,
        profile: String,
        slices_per_gpu: i64,
    }
}

result_row! {
    /// One card, and what it would carry.
    #[non_exhaustive]
    Pack {
        #[serde(skip)]
        id: i64,
        cluster: String,
        gpu_model: Option<String>,
        is_kubernetes: bool,
        gpus_freed: i64,
        memory_total_bytes: i64,
        peak_memory_bytes: i64,
        peak_busy: f64,
        /// Of the minutes in which any tenant worked, those in which several did.
        overlap: f64,
        observed_hours: f64,
        /// `time-slicing` or `mps`.
        sharing: String,
    }
}

result_row! {
    #[non_exhaustive]
    Tenant {
        #[serde(skip)]
        pack: i64,
        host: String,
        gpu_uuid: String,
        namespace: Option<String>,
        workload: String,
        peak_memory_bytes: i64,
        peak_busy: f64,
    }
}

result_row! {
    /// A workload that asks for more GPUs than it uses.
    #[non_exhaustive]
    UnusedGpus {
        cluster: String,
        namespace: Option<String>,
        workload: String,
        kind: String,
        gpus_per_run: i64,
        gpu_hours: f64,
    }
}

result_row! {
    /// A workload that is kept warm on purpose, or else a host's free GPUs.
    #[non_exhaustive]
    WarmPool {
        cluster: String,
        host: Option<String>,
        namespace: Option<String>,
        workload: Option<String>,
        gpu_hours: f64,
        idle_gpu_hours: f64,
        cost: Option<f64>,
        idle_cost: Option<f64>,
        unpriced_hours: f64,
    }
}
