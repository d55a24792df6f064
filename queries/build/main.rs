//! Finds the ready-made DuckDB library, fetching it once per user if need be, and links it.

mod fetch;

use std::path::{Path, PathBuf};
use std::{env, fs};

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
            let folders = [Some(folder.clone()), link_into_build(&folder)];
            let rpath = folders.iter().flatten().map(|folder| folder.display().to_string());
            let rpath = rpath.collect::<Vec<_>>();
            let folder = folder.display();
            // If the folder is cleaned away, this script runs again and fills it.
            println!("cargo::rerun-if-changed={folder}");
            println!("cargo::rustc-link-search=native={folder}");
            for entry in &rpath {
                println!("cargo::rustc-link-arg=-Wl,-rpath,{entry}");
            }
            println!("cargo::metadata=rpath={}", rpath.join(":"));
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

/// A second way to the library, for a user who can reach the build's binaries but not the builder's
/// home. It is relative to the binary, so that an installed one never looks in a dead build folder.
fn link_into_build(folder: &Path) -> Option<PathBuf> {
    let out = PathBuf::from(env::var_os("OUT_DIR")?);
    let (library, link) = (folder.join("libduckdb.so"), out.join("libduckdb.so"));
    let _ = fs::remove_file(&link);
    fs::hard_link(&library, &link).or_else(|_| fs::copy(&library, &link).map(drop)).ok()?;
    let binaries = out.ancestors().find(|path| path.ends_with("build"))?.parent()?;
    Some(Path::new("$ORIGIN").join(out.strip_prefix(binaries).ok()?))
}
