//! Unpacks Debian's kernels, QEMU and busybox into the tools folder, for the tests that boot them.
//!
//! apt runs on a state folder of its own, so this needs no root and installs nothing.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{output, run};

/// Each series, and the package that names its newest build. Older builds leave the mirrors.
const KERNELS: [(&str, &str); 2] =
    [("6.1", "linux-image-cloud-amd64"), ("6.12", "linux-image-6.12-cloud-amd64")];
const PROGRAMS: [&str; 2] = ["qemu-system-x86", "busybox-static"];
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const SOURCES: [&str; 2] = [
    "http://deb.debian.org/debian bookworm main",
    "http://deb.debian.org/debian-security bookworm-security main",
];
/// QEMU comes with all its libraries, so the host's release does not matter.
const QEMU: &str = r#"#!/bin/sh
root=${0%/*}/root lib=lib/x86_64-linux-gnu
QEMU_MODULE_DIR=$root/usr/$lib/qemu exec "$root/$lib/ld-linux-x86-64.so.2" \
    --library-path "$root/$lib:$root/usr/$lib" "$root/usr/bin/qemu-system-x86_64" \
    -L "$root/usr/share/qemu" -L "$root/usr/share/seabios" "$@"
"#;

/// Leaves `qemu`, `busybox` and a `vmlinuz-SERIES` for each kernel in the tools folder's `kernels`.
pub fn fetch() -> Result<()> {
    let tools = whyidle_testkit::tools_folder().context("HOME is not set")?;
    let folder = tools.join("kernels");
    let wanted = format!("{KERNELS:?} {PROGRAMS:?}\n{QEMU}");
    if fs::read_to_string(folder.join("stamp")).is_ok_and(|stamp| stamp == wanted) {
        return Ok(());
    }
    if !has_apt() {
        eprintln!("The tests on other kernels will skip: they need x86-64, apt and {KEYRING}");
        return Ok(());
    }
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    let apt = Apt::start(folder.join("apt")).context("cannot read Debian's lists of packages")?;
    run(apt.command("apt-get").args(["install", "--download-only"]).args(PROGRAMS))?;
    for package in packages_in(&apt.0.join("archives"))? {
        run(Command::new("dpkg-deb").arg("--extract").arg(package).arg(folder.join("root")))?;
    }
    for (series, package) in KERNELS {
        let image = apt.kernel_image(package).with_context(|| format!("cannot fetch {package}"))?;
        fs::write(folder.join(format!("vmlinuz-{series}")), image)?;
    }
    fs::copy(folder.join("root/bin/busybox"), folder.join("busybox"))?;
    fs::write(folder.join("qemu"), QEMU)?;
    fs::set_permissions(folder.join("qemu"), fs::Permissions::from_mode(0o755))?;
    fs::remove_dir_all(&apt.0)?;
    // Written last, so an interrupted fetch is done again.
    Ok(fs::write(folder.join("stamp"), wanted)?)
}

pub fn has_apt() -> bool {
    cfg!(target_arch = "x86_64") && Path::new(KEYRING).exists()
}

/// Unpacks one package, without what it depends on, into `folder`.
pub fn unpack(package: &str, folder: &Path) -> Result<()> {
    let apt = Apt::start(folder.join("apt")).context("cannot read Debian's lists of packages")?;
    run(apt.command("apt-get").args(["download", package]))?;
    for file in packages_in(&apt.0)? {
        run(Command::new("dpkg-deb").arg("--extract").arg(file).arg(folder))?;
    }
    Ok(fs::remove_dir_all(&apt.0)?)
}

/// The state folder of an apt that believes that nothing is installed.
struct Apt(PathBuf);

impl Apt {
    fn start(folder: PathBuf) -> Result<Self> {
        for part in ["lists/partial", "archives/partial", "empty"] {
            fs::create_dir_all(folder.join(part))?;
        }
        let sources =
            SOURCES.map(|source| format!("deb [arch=amd64 signed-by={KEYRING}] {source}\n"));
        fs::write(folder.join("sources.list"), sources.concat())?;
        fs::write(folder.join("status"), "")?;
        // Read after the host's settings. It keeps their proxies, but not their hooks, which want root.
        let hooks = ["Pre-Invoke", "Post-Invoke", "Post-Invoke-Success"];
        let settings = hooks.map(|hook| format!("#clear APT::Update::{hook};\n"));
        fs::write(folder.join("apt.conf"), settings.concat())?;
        let apt = Self(folder);
        run(apt.command("apt-get").args(["update", "--error-on=any"]))?;
        Ok(apt)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.0).args(["-qq", "-c", "apt.conf"]).stdout(std::io::stderr());
        for (setting, path) in [
            ("Dir::State", ""),
            ("Dir::State::status", "status"),
            ("Dir::Cache", ""),
            ("Dir::Etc::SourceList", "sources.list"),
            ("Dir::Etc::SourceParts", "empty"),
            ("Dir::Etc::PreferencesParts", "empty"),
        ] {
            command.arg(format!("-o{setting}={}", self.0.join(path).display()));
        }
        command.args(["-oAPT::Install-Recommends=false", "-oAcquire::Retries=3"]);
        command.args(["-oAcquire::Languages=none", "-oDebug::NoLocking=true"]);
        command
    }

    fn kernel_image(&self, series_package: &str) -> Result<Vec<u8>> {
        let depends = output(self.command("apt-cache").args(["depends", series_package]))?;
        let depends = String::from_utf8(depends)?;
        let name =
            depends.lines().find_map(|line| line.trim().strip_prefix("Depends: linux-image-"));
        let name = name.context("it depends on no kernel")?;
        run(self.command("apt-get").arg("download").arg(format!("linux-image-{name}")))?;
        let package = packages_in(&self.0)?.pop().context("apt-get downloaded nothing")?;
        let script = r#"dpkg-deb --fsys-tarfile "$0" | tar -xO "./boot/vmlinuz-$1""#;
        let image = output(Command::new("sh").args(["-c", script]).arg(&package).arg(name))?;
        fs::remove_file(package)?;
        Ok(image)
    }
}

fn packages_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    Ok(paths.filter(|path| path.extension().is_some_and(|extension| extension == "deb")).collect())
}
