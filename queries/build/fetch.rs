//! Fetches the pinned DuckDB library into a lasting per-user folder.

use std::error::Error;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use sha2::{Digest, Sha256};

pub const VERSION: &str = "2.0.0";
const NPM_VERSION: &str = "2.0.0-r.1";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

struct Platform {
    /// Its name in DuckDB's npm packages, and in DuckDB's release archives if it has one to itself.
    npm: &'static str,
    release: Option<&'static str>,
    library: &'static str,
    /// Of the library itself, whichever archive it came in.
    sha256: &'static str,
}

fn platform() -> Result<Platform> {
    let target = (env::var("CARGO_CFG_TARGET_OS")?, env::var("CARGO_CFG_TARGET_ARCH")?);
    let (npm, release, sha256) = match (target.0.as_str(), target.1.as_str()) {
        ("linux", "x86_64") => (
            "linux-x64",
            Some("linux-amd64"),
            "1f425596ada498cf1703d98768ba833d79254394c3581e5022b270ec7c2dee07",
        ),
        ("linux", "aarch64") => (
            "linux-arm64",
            Some("linux-arm64"),
            "e81ab176315947cc2000328571cf372f07071bb472f6d54abf8e61c530be4624",
        ),
        ("macos", "x86_64") => {
            ("darwin-x64", None, "7ca435043015f7d9a98333b5a9bd269216b253aa7d6a1dcd99d4aa281394bf14")
        }
        ("macos", "aarch64") => (
            "darwin-arm64",
            None,
            "72b50268165284d321ec0263b39fafa9551379e72558e443d4b4f1eeb4f4042c",
        ),
        (os, arch) => {
            return Err(format!("no ready-made library is pinned for {os} on {arch}").into());
        }
    };
    let library = if target.0 == "macos" { "libduckdb.dylib" } else { "libduckdb.so" };
    Ok(Platform { npm, release, library, sha256 })
}

/// The folder that holds the library. Installed binaries load it from there, so it is under the
/// user's data folder and not in a cache.
pub fn library_folder() -> Result<PathBuf> {
    let platform = platform()?;
    let data = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let data = data.or_else(|| Some(env::home_dir()?.join(".local/share")));
    let parent = data.ok_or("neither HOME nor XDG_DATA_HOME is set")?.join("whyidle");
    let folder = parent.join(format!("duckdb-{VERSION}-{}", platform.npm));
    let library = folder.join(platform.library);
    if verify(&library, &platform).is_ok() {
        return Ok(folder);
    }
    fs::create_dir_all(&folder).map_err(|error| format!("{}: {error}", folder.display()))?;
    let mut failures = Vec::new();
    for download in [npm_pack, curl_release] {
        let scratch = tempfile::tempdir_in(&parent)?;
        let unpacked = scratch.path().join(platform.library);
        let fetched = download(&platform, scratch.path())
            .and_then(|archive| unpack(&archive, &unpacked))
            .and_then(|()| verify(&unpacked, &platform));
        match fetched {
            Ok(()) => return Ok(fs::rename(unpacked, library).map(|()| folder)?),
            Err(why) => failures.push(why.to_string()),
        }
    }
    Err(failures.join("; ").into())
}

fn npm_pack(platform: &Platform, scratch: &Path) -> Result<PathBuf> {
    let package = format!("@duckdb/node-bindings-{}@{NPM_VERSION}", platform.npm);
    run(Command::new("npm").args(["pack", "--loglevel=error", &package]).current_dir(scratch))?;
    Ok(scratch.join(format!("duckdb-node-bindings-{}-{NPM_VERSION}.tgz", platform.npm)))
}

fn curl_release(platform: &Platform, scratch: &Path) -> Result<PathBuf> {
    let release = platform.release.ok_or("on this platform only npm has the library")?;
    let name = format!("duckdb-shared-libs-{release}.tar.gz");
    let url = format!("https://github.com/duckdb/duckdb/releases/download/v{VERSION}/{name}");
    let archive = scratch.join(name);
    run(Command::new("curl").args(["-fsSL", "--connect-timeout", "20", &url, "-o"]).arg(&archive))?;
    Ok(archive)
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let output = command.output().map_err(|error| format!("{program}: {error}"))?;
    if output.status.success() {
        return Ok(());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    Err(format!("{program} failed: {}", stderr.lines().next().unwrap_or_default()).into())
}

/// Copies the member that has the name of `to` out of a `.tar.gz`.
fn unpack(archive: &Path, to: &Path) -> Result<()> {
    let mut members = tar::Archive::new(flate2::read::GzDecoder::new(File::open(archive)?));
    for member in members.entries()? {
        let mut member = member?;
        if member.path()?.file_name() == to.file_name() {
            io::copy(&mut member, &mut File::create(to)?)?;
            return Ok(());
        }
    }
    Err(format!("{} does not hold the library", archive.display()).into())
}

fn verify(library: &Path, platform: &Platform) -> Result<()> {
    let digest = Sha256::digest(fs::read(library)?);
    let found: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    if found != platform.sha256 {
        return Err(format!("the download's SHA-256 is {found}, not {}", platform.sha256).into());
    }
    Ok(())
}
