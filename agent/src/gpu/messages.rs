//! What the NVML process tells the agent, one JSON value a line. Times are monotonic nanoseconds.

use serde::{Deserialize, Serialize};
use whyidle_pipeline::tables::{Gpu, GpuState, MigSlice};

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// NVML cannot be used at all. The process ends.
    Failed(String),
    /// The file that was loaded.
    Opened(String),
    /// A GPU's UUID and index, ahead of the calls that describe it: any of those may hang.
    Found(Gpu),
    Described(Gpu),
    Unreadable {
        index: i32,
        why: String,
    },
    /// Every GPU has been described, or is unreadable.
    Listed,
    /// GPUs have come, gone or moved, which only a new process can follow.
    Changed,
    Poll(Box<Poll>),
    Utilization {
        gpu_uuid: String,
        intervals: Vec<Interval>,
    },
    Xid(Xid),
    /// The last samples of this GPU have been sent.
    Finished(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Poll {
    pub at_ns: u64,
    pub state: GpuState,
    pub holders: Vec<Holder>,
    pub uses: Vec<ProcessUse>,
    /// Samples whose values or times made no sense.
    pub discarded: u64,
    /// In MIG mode: each slice with its utilization since the last poll, then the uncarved rest.
    pub layout: Option<Vec<(MigSlice, Option<Interval>)>>,
    pub trouble: Option<Trouble>,
}

/// Why a GPU that was opened cannot be read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trouble {
    pub why: String,
    /// Only a reset brings it back.
    pub is_lost: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Xid {
    pub gpu_uuid: String,
    pub gpu_instance_id: Option<i32>,
    pub xid: u64,
    /// Of the first.
    pub at_ns: u64,
    pub count: u64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub pid: i32,
    pub kind: String,
    pub memory_bytes: Option<i64>,
    /// Its GPU instance and compute instance, -1 without MIG.
    #[serde(skip)]
    pub instance: Option<(i32, i32)>,
    pub mig_uuid: Option<String>,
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
    pub method: Method,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Method {
    Ring,
    /// Single readings, of a card or of a slice's GPM.
    Point,
    Dcgm,
}

impl Method {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ring => "ring",
            Self::Point => "point",
            Self::Dcgm => "dcgm",
        }
    }
}

pub const NO_UTILIZATION: &str = "NVML has no utilization for this GPU";
pub const NO_GPM: &str = "NVML has no utilization in MIG mode without GPM";
pub const NO_GPM_READING: &str = "GPM gave no utilization for this MIG slice";

impl Interval {
    /// Whether the device works, and only NVML cannot measure it.
    pub fn is_beyond_nvml(&self) -> bool {
        let reasons = [NO_UTILIZATION, NO_GPM, NO_GPM_READING];
        self.reading.as_ref().is_err_and(|why| reasons.contains(&why.as_str()))
    }
}
