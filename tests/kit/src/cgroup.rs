//! A control group of a test's own, on cgroup v1 or v2.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{fs, thread};

/// Dropping it removes the group, which must be empty by then.
pub struct Cgroup(PathBuf);

impl Cgroup {
    /// In the hierarchy that has `controller`. Its name ends in `ending`.
    pub fn create(controller: &str, ending: &str) -> Option<Self> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let (base, number) = (Path::new("/sys/fs/cgroup"), MADE.fetch_add(1, Ordering::Relaxed));
        let offers = |root: &PathBuf| {
            let enabled = fs::read_to_string(root.join("cgroup.subtree_control"));
            enabled.is_ok_and(|names| names.split_whitespace().any(|name| name == controller))
        };
        let own = Some(base.join(controller)).filter(|root| root.join("cgroup.procs").exists());
        let root = own.or_else(|| [base.into(), base.join("unified")].into_iter().find(offers))?;
        let path = root.join(format!("whyidle-test-{}-{number}{ending}", std::process::id()));
        fs::create_dir(&path).ok().map(|()| Self(path))
    }

    /// Drop it before its parent.
    pub fn child(&self, name: &str) -> Self {
        fs::create_dir(self.0.join(name)).unwrap();
        Self(self.0.join(name))
    }

    pub fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Writes those of the files that this version has. False if it has none.
    pub fn set(&self, settings: &[(&str, &str)]) -> bool {
        let present = settings.iter().filter(|(file, _)| self.0.join(file).exists());
        present.filter(|(file, value)| fs::write(self.0.join(file), value).is_ok()).count() > 0
    }

    /// Put before a command, this runs it in the group.
    pub fn launcher(&self) -> [OsString; 4] {
        let script = r#"echo $$ > "$0" && exec "$@""#;
        ["sh".into(), "-c".into(), script.into(), self.0.join("cgroup.procs").into()]
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // Killed processes take a moment to leave.
        for _ in 0..250 {
            if fs::remove_dir(&self.0).is_ok() {
                return;
            }
            thread::sleep(Duration::from_millis(20));
        }
        eprintln!("cannot remove the cgroup {}", self.0.display());
    }
}
