//! Tasks for people who work on whyidle: `cargo xtask --help`.

mod accuracy;
mod bench;
mod ebpf;
mod fleet;
mod hardware_kit;
mod kernels;
mod release;
mod setup;
mod soak;

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Score the causes that whyidle names against programs whose true causes are known
    #[command(disable_help_flag = true)]
    Accuracy {
        /// `--help` lists them
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        flags: Vec<OsString>,
    },
    /// Measure the agent's overhead and the commands' speed, beside their peers
    #[command(disable_help_flag = true)]
    Bench {
        /// `--help` lists them
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        flags: Vec<OsString>,
    },
    /// Rebuild the committed BPF object from agent-ebpf/programs
    Ebpf {
        /// Build nothing; fail if the object is older than its source. Needs no BPF toolchain
        #[arg(long)]
        check: bool,
    },
    /// Make up a fleet's data, for tests and benchmarks
    #[command(disable_help_flag = true)]
    Fleet {
        /// `--help` lists them
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        flags: Vec<OsString>,
    },
    /// Pack a bundle that tries whyidle on a real GPU, or analyze what it left
    HardwareKit(hardware_kit::Flags),
    /// Build the Debian packages and the tarball, and try them away from this checkout
    Release(release::Flags),
    /// Install what the tests and linters need (PyTorch, ruff, QEMU, other kernels and more)
    Setup,
    /// Put the daemon through storms for half an hour, and watch it for leaks
    #[command(disable_help_flag = true)]
    Soak {
        /// `--help` lists them
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        flags: Vec<OsString>,
    },
}

fn main() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("no workspace folder")?;
    match Task::parse() {
        Task::Accuracy { flags } => accuracy::benchmark(root, &flags),
        Task::Bench { flags } => bench::benchmark(root, &flags),
        Task::Ebpf { check: true } => ebpf::check(root),
        Task::Ebpf { check: false } => ebpf::build(root),
        Task::Fleet { flags } => fleet::generate(root, &flags),
        Task::Soak { flags } => soak::benchmark(root, &flags),
        Task::HardwareKit(flags) => hardware_kit::main(root, flags),
        Task::Release(flags) => release::main(root, &flags),
        Task::Setup => setup::test_tools().and_then(|()| kernels::fetch()),
    }
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} failed ({status})");
    Ok(())
}

fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.stdout(Stdio::piped()).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{command:?} failed ({})", output.status);
    Ok(output.stdout)
}
