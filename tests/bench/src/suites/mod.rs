//! One module for each group of measures.

mod agent;
mod attribution;
mod fleet;
mod import;
mod jobs;
mod long_range;
mod requests;
mod short_report;
mod stored;
mod switches;

use std::fmt;

use anyhow::Result;
use clap::ValueEnum;

use crate::bench::Bench;
use crate::row::Row;

#[derive(Clone, Copy, ValueEnum)]
pub enum Suite {
    /// Time added to a context switch, beside offcputime and runqlat
    Switches,
    /// Slowdown of a DataLoader job and of a launch loop
    Jobs,
    /// The agent's CPU and memory
    Agent,
    /// Stored bytes per GPU-day
    Stored,
    /// Working out the ledger from evidence
    Attribution,
    /// Its memory on a day of 8 GPUs
    LongRange,
    /// report on a short recording
    ShortReport,
    /// report and chargeback on a compacted fleet
    Fleet,
    /// The requests of a cold report to MinIO
    Requests,
    /// import of a large nvidia-smi log
    Import,
}

impl Suite {
    pub fn run(self, bench: &Bench) -> Result<Vec<Row>> {
        match self {
            Self::Switches => switches::run(bench),
            Self::Jobs => jobs::run(bench),
            Self::Agent => agent::run(bench),
            Self::Stored => stored::run(bench),
            Self::Attribution => attribution::run(bench),
            Self::LongRange => long_range::run(bench),
            Self::ShortReport => short_report::run(bench),
            Self::Fleet => fleet::run(bench),
            Self::Requests => requests::run(bench),
            Self::Import => import::run(bench),
        }
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| out.write_str(value.get_name()))
    }
}
