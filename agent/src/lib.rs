//! Records evidence about GPUs and the threads that feed them, and judges none of it.
//!
//! Each source of evidence is a module with the same two steps: `poll` often, `flush` rows every
//! few seconds. [`Recorder`] drives them for the life of one command, and [`Watch`] for a host.

#![cfg(target_os = "linux")]

mod census;
mod clock;
pub mod daemon;
pub mod doctor;
mod downtime;
mod flush;
mod gpu;
mod host;
mod http;
mod kernel;
mod loading;
pub mod marks;
mod memory;
mod owners;
mod pace;
mod patience;
pub mod privilege;
mod proc;
mod recorder;
mod recording;
mod scope;
pub mod servers;
mod sink;
mod tracers;
mod user;
mod watch;
mod workload;

pub use gpu::{GpuFigures, GpuOverview, NvmlState, check as check_nvml, serve_nvml};
pub use kernel::ProbeCost;
pub use recorder::{Options, Recorded, Recorder, Running};
pub use sink::{Sink, StorageHealth};
pub use tracers::Tracing;
pub use user::User;
pub use watch::{Sources, Status, Watch, WatchOptions};
pub use workload::name as workload_name;

/// Tells the user about something that makes the recording poorer.
pub type Warn = fn(&str);
