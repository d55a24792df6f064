//! Tells the binary where to find DuckDB at run time: an rpath does not pass between crates.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let Ok(folders) = std::env::var("DEP_WHYIDLE_DUCKDB_RPATH") else { return };
    for folder in folders.split(':') {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{folder}");
    }
}
