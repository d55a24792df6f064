//! Finds the ready-made DuckDB library, fetching it once per user if need be, and links it.

mod fetch;

use std::env;
use std::path::PathBuf;

fn main() {
    println!("cargo::rerun-if-env-changed=DUCKDB_LIB_DIR");
    if env::var_os("CARGO_FEATURE_BUNDLED").is_some() {
        return;
    }
    let folder = match env::var_os("DUCKDB_LIB_DIR") {
        Some(folder) => Ok(PathBuf::from(folder)),
        None => fetch::library_folder(),
    };
    match folder {
        Ok(folder) => {
            let folder = folder.display();
            // If the folder is cleaned away, this script runs again and fills it.
            println!("cargo::rerun-if-changed={folder}");
            println!("cargo::rustc-link-search=native={folder}");
            println!("cargo::rustc-link-arg=-Wl,-rpath,{folder}");
            println!("cargo::metadata=lib_dir={folder}");
        }
        Err(why) => {
            let version = fetch::VERSION;
            println!("cargo::error=cannot get DuckDB {version}: {why}. Do one of these:");
            println!("cargo::error=- install npm or curl, and build again with a network");
            println!("cargo::error=- set DUCKDB_LIB_DIR to a folder with libduckdb {version}");
            println!("cargo::error=- compile it with `--features bundled` (90 CPU-minutes)");
        }
    }
}
