//! The `whyidle` binary on real programs and a real kernel. Only the GPU is simulated.

#![cfg(target_os = "linux")]

mod accuracy;
mod advise;
mod agent;
mod batching;
mod bench;
mod calm;
mod causes;
mod doctor;
mod downtime;
mod drivers;
mod guest;
mod hardware_kit;
mod job;
mod kernels;
mod llama;
mod marks;
mod metered;
mod owners;
mod phases;
mod probes;
mod programs;
mod reading;
mod released;
mod scope;
mod scraping;
mod steal;
mod storage;
mod turn;
mod unprivileged;
