//! Builds the accuracy benchmark and the product, and runs one on the other.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::run;

pub fn benchmark(root: &Path, flags: &[OsString]) -> Result<()> {
    let mut build = Command::new(env!("CARGO"));
    build.current_dir(root).args(["build", "--bins", "--package", "whyidle-accuracy"]);
    if !flags.iter().any(|flag| flag.as_encoded_bytes().starts_with(b"--whyidle")) {
        build.args(["--package", "whyidle"]);
    }
    run(&mut build)?;
    // Cargo puts them beside this program, which was built with the same profile.
    run(Command::new(std::env::current_exe()?.with_file_name("whyidle-accuracy")).args(flags))
}
