//! Compiles the driver's libraries for `src/` to embed.
//!
//! Stable Cargo cannot depend on another package's cdylib, so this calls rustc itself. That is why
//! the source under `driver/` uses nothing but std.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=driver");
    println!("cargo::rustc-check-cfg=cfg(minimal)");
    if variable("CARGO_CFG_TARGET_OS") != "linux" {
        return;
    }
    compile("cuda", "libcuda.so.1", "cuda.so", &[]);
    compile("nvml", "libnvidia-ml.so.1", "nvml.so", &[]);
    // The minimal variant leaves most helpers without a caller.
    compile("nvml", "libnvidia-ml.so.1", "nvml-minimal.so", &["--cfg=minimal", "-Aunused"]);
}

fn compile(name: &str, soname: &str, output: &str, flags: &[&str]) {
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg(format!("driver/{name}/lib.rs")).args(["--crate-name", name]).args(flags);
    rustc.args(["--edition=2024", "--crate-type=cdylib", "--target"]).arg(variable("TARGET"));
    rustc.args(["-Copt-level=2", "-Ccodegen-units=1", "-Cpanic=abort", "-Cstrip=symbols"]);
    rustc.arg(format!("-Clink-arg=-Wl,-soname,{soname}"));
    // Statics own the shared mappings, and each unload would leak them.
    rustc.arg("-Clink-arg=-Wl,-z,nodelete");
    if let Some(linker) = env::var_os("RUSTC_LINKER") {
        let mut flag = OsString::from("-Clinker=");
        flag.push(linker);
        rustc.arg(flag);
    }
    rustc.arg("-o").arg(Path::new(&variable("OUT_DIR")).join(output));
    let status = rustc.status().unwrap_or_else(|error| panic!("cannot run {rustc:?}: {error}"));
    assert!(status.success(), "{rustc:?} failed: {status}");
}

fn variable(name: &str) -> OsString {
    env::var_os(name).unwrap_or_else(|| panic!("Cargo did not set {name}"))
}
