//! The overhead and speed benchmark. Each suite runs its arms in turn, round after round, and compares them within the run.

#[cfg(target_os = "linux")]
mod bench;
#[cfg(target_os = "linux")]
mod cost;
#[cfg(target_os = "linux")]
mod crowd;
#[cfg(target_os = "linux")]
mod daemon;
#[cfg(target_os = "linux")]
mod empty_hooks;
#[cfg(target_os = "linux")]
mod figure;
#[cfg(target_os = "linux")]
mod footprint;
#[cfg(target_os = "linux")]
mod parts;
#[cfg(target_os = "linux")]
mod peer;
#[cfg(target_os = "linux")]
mod ping_pong;
#[cfg(target_os = "linux")]
mod row;
#[cfg(target_os = "linux")]
mod run_time;
#[cfg(target_os = "linux")]
mod suites;

#[cfg(target_os = "linux")]
fn main() -> anyhow::Result<std::process::ExitCode> {
    bench::main(clap::Parser::parse())
}

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("the benchmark needs Linux");
    std::process::exit(1);
}
