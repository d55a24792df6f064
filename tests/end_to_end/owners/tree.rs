//! A bench with a tree of cgroups, shaped as a runtime or scheduler would shape it.

use std::fs;
use std::path::{Path, PathBuf};

use whyidle_gpu_sim::Config;
use whyidle_testkit::cgroup::Cgroup;
use whyidle_testkit::{python_with, skip};

use crate::agent::{Job, pause, words};
use crate::bench::{Bench, clean, is_root};

pub const RUNS: &str = "whyidle_agent_runs";

/// Its jobs must be dropped first.
pub struct Host {
    pub bench: Bench,
    pub python: PathBuf,
    root: Cgroup,
}

/// A container's.
pub fn id(digit: u32) -> String {
    format!("{digit:x}c").repeat(32)
}

impl Host {
    pub fn with_gpus(gpus: u32) -> Option<Self> {
        let python = python_with(&[]).filter(|_| is_root())?;
        let Some(root) = Cgroup::create("pids", "") else {
            skip("needs a writable pids cgroup");
            return None;
        };
        Some(Self {
            bench: Bench::shared_with(&Config { gpus, ..Config::default() }),
            python,
            root,
        })
    }

    pub fn name(&self) -> String {
        self.root.name()
    }

    fn folder(&self) -> PathBuf {
        Path::new(&self.root.launcher()[3]).parent().unwrap().into()
    }

    fn launcher(&self, path: &str, more: &[&str]) -> Vec<std::ffi::OsString> {
        let (mut launcher, folder) = (self.root.launcher(), self.folder().join(path));
        fs::create_dir_all(&folder).unwrap();
        launcher[3] = folder.join("cgroup.procs").into();
        launcher.into_iter().chain(more.iter().map(Into::into)).collect()
    }

    /// Runs a command in the cgroup at `path`.
    pub fn start(&self, path: &str, command: &[&str]) -> Job {
        let line = self.launcher(path, command);
        let mut command = clean(&line[0]);
        self.bench.prepare(command.args(&line[1..]));
        Job::spawn(&mut command)
    }

    /// A job that holds a GPU and sleeps, started through the command `through`.
    pub fn holder(&self, path: &str, gpu: u32, through: &[&str]) -> Job {
        let visible = format!("CUDA_VISIBLE_DEVICES={gpu}");
        let launcher = self.launcher(path, &[&["env", &visible], through].concat());
        self.bench.job(&words(&launcher), &self.python, &["fleet.py", "idle"], 120)
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        remove_below(&self.folder());
    }
}

fn remove_below(folder: &Path) {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    for path in paths.filter(|path| path.is_dir()) {
        remove_below(&path);
        // Killed processes take a moment to leave.
        (0..250).take_while(|_| fs::remove_dir(&path).is_err()).for_each(|_| pause(0.02));
    }
}
