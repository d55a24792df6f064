//! Tells the binary where to find DuckDB at run time: an rpath does not pass between crates.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let Ok(folders) = env::var("DEP_WHYIDLE_DUCKDB_RPATH") else { return };
    let on_macos = env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "macos");
    let origin = if on_macos { "@executable_path" } else { "$ORIGIN" };
    println!("cargo::rustc-link-arg=-Wl,-rpath,{origin}/../lib/whyidle");
    for folder in folders.split(':') {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{folder}");
    }
}
