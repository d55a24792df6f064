//! This host's GPUs for a viewer: a running agent's evidence, or a watch of the viewer's own.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use whyidle_pipeline::{Data, Spooling};

use super::config::{Config, Flags};
use super::program;
use crate::{Sources, Warn, Watch, WatchOptions};

/// After an upload, an agent has no segment open until its next flush.
const PATIENCE: Duration = Duration::from_secs(3);
/// Those of an agent that writes to a bucket as root, or under systemd.
const SYSTEM_SPOOLS: &str = "/var/lib/whyidle/spool";
const RECENT: Duration = Duration::from_secs(10);

/// The folder that a running agent writes to: DATA if the spool is its own, else the spool. `None` if
/// no agent runs, and an error if the caller may not look.
pub fn find_evidence() -> Result<Option<PathBuf>> {
    let (agents, started) = (agents(), Instant::now());
    if agents.is_empty() {
        return Ok(None);
    }
    loop {
        if let Some(spool) = agents.iter().find_map(|it| spool_of(it)).or_else(system_spool) {
            let data = spool.parent().filter(|_| spool.ends_with("_spool"));
            return Ok(Some(data.unwrap_or(&spool).to_owned()));
        }
        if started.elapsed() > PATIENCE {
            bail!("an agent is running, but its spool cannot be found; use sudo, or give --data");
        }
        thread::sleep(Duration::from_millis(100));
    }
}

/// Their folders in `/proc`. Anybody can give a process that name, so root's and our own come first.
fn agents() -> Vec<PathBuf> {
    let is_agent = |process: &PathBuf| {
        fs::read(process.join("comm")).is_ok_and(|name| name == b"whyidle-agent\n")
    };
    let mut agents: Vec<_> = paths_in(Path::new("/proc")).filter(is_agent).collect();
    let trusted = [0, nix::unistd::geteuid().as_raw()];
    agents.sort_by_key(|agent| !agent.metadata().is_ok_and(|it| trusted.contains(&it.uid())));
    agents
}

fn spool_of(agent: &Path) -> Option<PathBuf> {
    let mut open = paths_in(&agent.join("fd")).filter_map(|link| fs::read_link(link).ok());
    let segment = open.find(|path| is_segment(path))?;
    let spool = segment.parent()?;
    // In a container, the path means something else.
    let inside = agent.join("root").join(spool.strip_prefix("/").ok()?);
    let identity = |folder: &Path| folder.metadata().ok().map(|it| (it.dev(), it.ino()));
    Some(if identity(spool) == Some(identity(&inside)?) { spool.to_owned() } else { inside })
}

fn system_spool() -> Option<PathBuf> {
    let is_being_written = |path: PathBuf| {
        let changed = fs::File::open(&path).and_then(|file| file.metadata()?.modified());
        is_segment(&path) && changed.is_ok_and(|at| at.elapsed().is_ok_and(|age| age < RECENT))
    };
    paths_in(Path::new(SYSTEM_SPOOLS)).find(|spool| paths_in(spool).any(is_being_written))
}

fn is_segment(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "spool")
}

fn paths_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Records this host into `folder`, with the agent's settings from the environment. It listens on
/// nothing, so that an agent which starts later finds its sockets free.
pub fn watch(folder: &Path, nvml_library: Option<&Path>, warn: Warn) -> Result<Watch> {
    let config = Config::load(&Flags::default())?;
    program::raise_descriptor_limit();
    let options = WatchOptions {
        data: Data::parse(folder)?,
        origin: config.origin,
        spooling: Spooling::default(),
        nvml_process: program::nvml_process(nvml_library.or(config.nvml_library.as_deref())),
        labels: config.labels.into_iter().collect(),
        price_per_hour: config.price_per_hour,
        cuda_probes: false,
        tracing: config.tracing,
        warn,
    };
    let Config { dcgm, kubernetes, slurm, docker, servers, .. } = config;
    let marks = crate::marks::Settings { socket: None, otlp: None };
    Watch::start_with(options, Sources { dcgm, kubernetes, slurm, docker, servers, marks })
}
