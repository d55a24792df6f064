//! What a test needs from its machine. A test that lacks something says so and passes; with
//! `CI=true` it fails.

pub mod agent;
pub mod cgroup;
pub mod job;
mod kubernetes;
mod prometheus;
mod proxy;
mod servers;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use kubernetes::ApiServer;
pub use prometheus::Prometheus;
pub use proxy::{Fault, Proxy, Request};
pub use servers::{Azurite, Minio, free_port, installed};

/// Reports that the calling test is skipped. The caller then returns.
///
/// # Panics
/// With `CI=true`, where every test must run.
pub fn skip(why: &str) {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    let on_ci = std::env::var("CI").is_ok_and(|value| value == "true");
    assert!(!on_ci, "{test} cannot be skipped with CI=true: {why}");
    // The harness captures `eprintln!` from a passing test, but not a direct write.
    let _ = writeln!(std::io::stderr(), "SKIPPED {test}: {why}");
}

/// A folder of real recordings, in `shared/data` beside the checkout or above it; or `None` after a [`skip`].
pub fn shared_data(name: &str) -> Option<PathBuf> {
    let above = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    let found = above.map(|folder| folder.join("shared/data").join(name)).find(|it| it.is_dir());
    if found.is_none() {
        skip(&format!("needs ../shared/data/{name}"));
    }
    found
}

/// A Python that can import `modules`, or `None` after a [`skip`].
pub fn python_with(modules: &[&str]) -> Option<PathBuf> {
    find_python(modules).inspect_err(|why| skip(why)).ok()
}

/// The full path of a Python that can import `modules`, or how to get one.
///
/// Tries `WHYIDLE_TEST_PYTHON`, then the one that `cargo xtask setup` installs, then `python3`.
pub fn find_python(modules: &[&str]) -> Result<PathBuf, String> {
    let candidates = [
        std::env::var_os("WHYIDLE_TEST_PYTHON").map(PathBuf::from),
        tools_folder().map(|tools| tools.join("python/bin/python")),
        Some(PathBuf::from("python3")),
    ];
    let probe = "import sys, importlib.util as u; print(sys.executable, end='')
sys.exit(not all(map(u.find_spec, sys.argv[1:])))";
    let found = candidates.into_iter().flatten().find_map(|python| {
        let output = Command::new(python).args(["-c", probe]).args(modules).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned().into())
    });
    found.ok_or_else(|| format!("needs Python with {modules:?}; `cargo xtask setup` installs it"))
}

/// Signals a process, or with a negative id its group.
pub fn kill(signal: &str, id: i64) -> bool {
    let mut kill = Command::new("sh");
    kill.args(["-c", r#"kill -s "$0" -- "$1""#, signal, &id.to_string()]);
    kill.status().is_ok_and(|status| status.success())
}

/// Where `cargo xtask setup` puts the test tools.
pub fn tools_folder() -> Option<PathBuf> {
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.or_else(|| Some(std::env::home_dir()?.join(".cache")))?;
    Some(cache.join("whyidle/tools"))
}
