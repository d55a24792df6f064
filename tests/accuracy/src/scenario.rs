//! What a scenario is made of.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::outside::{Outside, cgroup};

#[derive(Clone)]
pub enum Program {
    /// A file in `programs/`, then its arguments.
    Python(&'static str),
    /// The arguments of `native-job`.
    Native(&'static str),
    /// `native-job` on the trace of this name.
    Replay(&'static str),
    /// Python's own prompt.
    Repl,
    /// A Jupyter kernel.
    Notebook,
}

#[derive(Clone)]
pub struct Scenario {
    pub name: &'static str,
    /// It waits while kernels run, so it is scored with `--cuda-probes`.
    pub overlapped: bool,
    /// Each has its own `whyidle record`, and starts on the GPU of its index.
    pub(crate) programs: Vec<Program>,
    pub(crate) gpus: u32,
    /// The window is cut into this many periods, which are scored apart.
    pub(crate) periods: u32,
    pub(crate) outside: Vec<Outside>,
    pub(crate) modules: &'static [&'static str],
    /// It runs until it gets SIGTERM.
    pub(crate) endless: bool,
    /// The recorder scrapes the port that the program is given.
    pub(crate) is_scraped: bool,
    pub(crate) has_quota: bool,
    pub(crate) compiles: bool,
}

impl Scenario {
    pub(crate) fn new(name: &'static str, program: Program) -> Scenario {
        Scenario {
            name,
            overlapped: false,
            programs: vec![program],
            gpus: 1,
            periods: 1,
            outside: Vec::new(),
            modules: &[],
            endless: false,
            is_scraped: false,
            has_quota: false,
            compiles: false,
        }
    }

    pub(crate) fn with(mut self, outside: Outside) -> Scenario {
        self.outside.push(outside);
        self
    }

    pub(crate) fn scraped(self) -> Scenario {
        Scenario { is_scraped: true, ..self }
    }

    /// The decoy threads. They vary between scenarios, but not between runs.
    pub(crate) fn decoys(&self) -> &'static str {
        const SETS: [&str; 4] = [
            "poll poll timer",
            "poll parked logger",
            "poll timer parked logger",
            "poll poll parked",
        ];
        SETS[self.name.bytes().map(usize::from).sum::<usize>() % SETS.len()]
    }

    /// The data from outside the repository that it needs and lacks.
    fn missing_data(&self) -> Option<String> {
        self.programs.iter().find_map(|program| match program {
            Program::Replay(name) if !traces().join(format!("{name}.timeline.csv")).exists() => {
                Some(format!("needs {name}.timeline.csv in {}", traces().display()))
            }
            _ => None,
        })
    }

    /// Why this machine cannot run it.
    pub fn obstacle(&self) -> Option<String> {
        let has_fuse = self.outside.iter().any(|outside| matches!(outside, Outside::Fuse));
        let has_ring = |program: &Program| matches!(program, Program::Native(kind) if kind.starts_with("uring"));
        let obstacle = if (self.has_quota || has_fuse) && !nix::unistd::geteuid().is_root() {
            "needs root"
        } else if has_fuse && !Path::new("/dev/fuse").exists() {
            "needs /dev/fuse"
        } else if self.has_quota && cgroup::hierarchy().is_none() {
            "needs a writable cgroup hierarchy with the cpu controller"
        } else if self.programs.iter().any(has_ring) && io_uring::IoUring::new(1).is_err() {
            "needs io_uring"
        } else if self.compiles && Command::new("cc").arg("--version").output().is_err() {
            "needs cc"
        } else {
            return self.missing_data().or(whyidle_testkit::find_python(self.modules).err());
        };
        Some(obstacle.to_owned())
    }
}

pub fn programs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("programs")
}

pub fn traces() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/kineto")
}
