//! What the NVML process tells the agent, one JSON value a line. Times are monotonic nanoseconds.

use serde::{Deserialize, Serialize};
use whyidle_pipeline::tables::{Gpu, GpuState};

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// NVML cannot be used at all. The process ends.
    Failed(String),
    /// Sent once. `problems` has a sentence for each GPU that could not be opened.
    Devices {
        gpus: Vec<Gpu>,
        problems: Vec<String>,
    },
    Poll(Poll),
    Utilization {
        gpu_uuid: String,
        intervals: Vec<Interval>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Poll {
    pub at_ns: u64,
    pub state: GpuState,
    pub holders: Vec<Holder>,
    pub uses: Vec<ProcessUse>,
    /// Samples whose values or times made no sense.
    pub discarded: u64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub pid: i32,
    pub kind: String,
    pub memory_bytes: Option<i64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ProcessUse {
    pub at_ns: u64,
    pub since_ns: Option<u64>,
    pub pid: i32,
    pub reading: Reading,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub busy_percent: i32,
    pub memory_busy_percent: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    pub start_ns: u64,
    pub end_ns: u64,
    /// Or why there is none.
    pub reading: Result<Reading, String>,
    pub from_ring: bool,
}
