//! Builds the overhead benchmark and the product as a release does, and runs one on the other.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::run;

pub fn benchmark(root: &Path, flags: &[OsString]) -> Result<()> {
    let build = ["build", "--release", "--workspace", "--bins"];
    run(Command::new(env!("CARGO")).current_dir(root).args(build))?;
    let program = std::env::current_exe()?.with_file_name("../release/whyidle-bench");
    // Its status tells a missed target from a failure.
    std::process::exit(Command::new(program).args(flags).status()?.code().unwrap_or(1))
}
