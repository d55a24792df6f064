//! The rows of the queries in `sql/explain`.

use duckdb::Row;
use serde::Serialize;

use crate::report::result_row;

result_row! {
    /// What a selection covers.
    #[non_exhaustive]
    Extent {
        start_us: i64,
        end_us: i64,
        gpu_seconds: f64,
        /// The nearest covered times on each side of a moment. Both are that moment if it is covered.
        earlier_us: Option<i64>,
        later_us: Option<i64>,
        is_simulated: bool,
        /// Whether all of it is.
        is_imported: bool,
    }
}

result_row! {
    /// The columns are those of the view `suspected_stalls`.
    #[non_exhaustive]
    Stall {
        gpu_uuid: String,
        start_us: i64,
        end_us: i64,
        late_host: String,
        late_gpu_uuid: String,
        late_gpu_index: Option<i32>,
        late_run: Option<String>,
        late_state: String,
        gpu_seconds: f64,
        cost: Option<f64>,
        confidence: String,
    }
}

result_row! {
    /// One GPU or slice of an episode, as the ledger has it.
    #[non_exhaustive]
    Gpu {
        #[serde(skip)]
        device: String,
        host: String,
        gpu_uuid: String,
        mig_uuid: Option<String>,
        gpu_index: Option<i32>,
        gpu_model: Option<String>,
        workload: Option<String>,
        #[serde(skip)]
        run_ended_us: Option<i64>,
        busy_before: Option<f64>,
        busy_during: Option<f64>,
        idle_seconds: f64,
        unobserved_seconds: f64,
        idle_cost: Option<f64>,
        #[serde(skip)]
        unpriced_seconds: f64,
        cause: Option<String>,
        resource: Option<String>,
        source: Option<String>,
        confidence: Option<String>,
        wait_chain: Option<String>,
    }
}

result_row! {
    #[non_exhaustive]
    Change {
        /// `share`, of a cause and resource, or the name of a measure.
        figure: String,
        cause: Option<String>,
        resource: Option<String>,
        before: Option<f64>,
        during: Option<f64>,
    }
}

result_row! {
    /// An event, a mark, or the start or end of a run.
    #[non_exhaustive]
    Happening {
        #[serde(skip)]
        at_us: i64,
        host: String,
        gpu_uuid: Option<String>,
        gpu_index: Option<i32>,
        kind: String,
        detail: String,
        count: i64,
    }
}

result_row! {
    /// A sign of trouble on one host that is no episode.
    #[non_exhaustive]
    Alarm {
        /// `spin` or `silence`.
        kind: String,
        host: String,
        gpus: i64,
        start_us: i64,
        end_us: i64,
        power_watts: Option<f64>,
    }
}

result_row! {
    #[non_exhaustive]
    Share {
        cause: String,
        resource: Option<String>,
        share: f64,
    }
}
