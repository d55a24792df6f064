//! Builds the committed BPF object, and checks that it matches its source.
//!
//! The check compares checksums that the build recorded. Rebuilding and comparing would need the
//! BPF toolchain, and would fail whenever LLVM's patch level differs.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::{run, setup};

const OBJECT: &str = "whyidle.bpf.o";
const CHECKSUMS: &str = "whyidle.bpf.sha256";
const MANIFESTS: &[&str] = &["programs/Cargo.toml", "programs/Cargo.lock"];
const SOURCE_FOLDERS: &[&str] = &["src", "programs/src"];

pub fn build(root: &Path) -> Result<()> {
    let folder = root.join("agent-ebpf");
    run(Command::new("bpf-linker").arg("--version"))
        .context("bpf-linker is needed; docs/development.md says how to install it")?;
    let source = setup::rust_source()?;
    let target = root.join("target/bpf");
    // aya-ebpf wants an architecture for its register accessors, which the programs do not use.
    // Without debug information the object holds no paths and no BTF, and needs neither.
    let flags = ["--cfg=bpf_target_arch=\"x86_64\"", "-Cdebuginfo=0", "-Zlocation-detail=none"];
    run(Command::new(env!("CARGO"))
        .current_dir(folder.join("programs"))
        .args(["build", "--release", "--target", "bpfel-unknown-none", "-Zbuild-std=core"])
        .env("CARGO_TARGET_DIR", &target)
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", source)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))?;
    let built = target.join("bpfel-unknown-none/release/libwhyidle_bpf_programs.so");
    fs::write(folder.join(OBJECT), fs::read(built)?)?;
    Ok(fs::write(folder.join(CHECKSUMS), checksums(&folder)?)?)
}

pub fn check(root: &Path) -> Result<()> {
    let folder = root.join("agent-ebpf");
    let recorded = fs::read_to_string(folder.join(CHECKSUMS))?;
    ensure!(
        recorded == checksums(&folder)?,
        "agent-ebpf/{OBJECT} was not built from this source; run `cargo xtask ebpf` and commit it"
    );
    Ok(())
}

/// The object and its inputs, in the form that `sha256sum --check` reads.
fn checksums(folder: &Path) -> Result<String> {
    let mut files: Vec<PathBuf> = MANIFESTS.iter().chain([&OBJECT]).map(PathBuf::from).collect();
    let mut pending: Vec<PathBuf> = SOURCE_FOLDERS.iter().map(PathBuf::from).collect();
    while let Some(next) = pending.pop() {
        for entry in fs::read_dir(folder.join(&next))? {
            let entry = entry?;
            let list = if entry.file_type()?.is_dir() { &mut pending } else { &mut files };
            list.push(next.join(entry.file_name()));
        }
    }
    files.sort();
    let mut lines = String::new();
    for file in files {
        for byte in Sha256::digest(fs::read(folder.join(&file))?) {
            write!(lines, "{byte:02x}")?;
        }
        writeln!(lines, "  {}", file.display())?;
    }
    Ok(lines)
}
