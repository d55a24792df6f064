//! A control group with a CPU quota, on cgroup v1 or v2.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::{AccessFlags, access};

const QUOTA_US: &str = "30000";
const PERIOD_US: &str = "100000";

/// The root under which a group gets the cpu controller.
pub fn hierarchy() -> Option<&'static Path> {
    let has_cpu = |root: &&Path| {
        let enabled = fs::read_to_string(root.join("cgroup.subtree_control")).unwrap_or_default();
        root.join("cpu.cfs_quota_us").exists()
            || enabled.split_whitespace().any(|name| name == "cpu")
    };
    let roots = ["/sys/fs/cgroup/cpu", "/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(Path::new);
    roots.into_iter().filter(has_cpu).find(|&root| access(root, AccessFlags::W_OK).is_ok())
}

/// Dropping it removes the group, which must be empty by then.
pub struct Quota(PathBuf);

impl Quota {
    pub fn create() -> Result<Quota> {
        let root = hierarchy().context("no cgroup hierarchy has the cpu controller")?;
        let path = root.join(format!("whyidle-accuracy-{}", std::process::id()));
        fs::create_dir(&path).with_context(|| format!("cannot create {}", path.display()))?;
        let quota = Quota(path);
        if quota.0.join("cpu.max").exists() {
            fs::write(quota.0.join("cpu.max"), format!("{QUOTA_US} {PERIOD_US}"))?;
        } else {
            fs::write(quota.0.join("cpu.cfs_period_us"), PERIOD_US)?;
            fs::write(quota.0.join("cpu.cfs_quota_us"), QUOTA_US)?;
        }
        Ok(quota)
    }

    /// Put before a command, this runs it in the group, and leaves the recorder outside.
    pub fn launcher(&self) -> [OsString; 4] {
        let script = r#"echo $$ > "$0" && exec "$@""#;
        ["sh".into(), "-c".into(), script.into(), self.0.join("cgroup.procs").into()]
    }
}

impl Drop for Quota {
    fn drop(&mut self) {
        // Killed processes take a moment to leave.
        for _ in 0..50 {
            if fs::remove_dir(&self.0).is_ok() {
                return;
            }
            super::pause(20);
        }
        eprintln!("cannot remove the cgroup {}", self.0.display());
    }
}
