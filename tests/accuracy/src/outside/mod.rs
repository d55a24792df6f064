//! The world around a scenario: servers, clients and neighbours that are not recorded.

pub mod cgroup;
mod fuse;
mod network;

use std::fs::File;
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::process::Group;
use network::SlowServer;

const DATASET_BYTES: usize = 64 << 20;
const NEIGHBOURS_PER_CORE: usize = 3;
const SECOND_LOOPBACK: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

#[derive(Clone, Copy)]
pub enum Outside {
    /// `dataset.bin`, on a disk.
    Dataset,
    /// A slow file system at `mount`.
    Fuse,
    /// Threads that keep every core busy.
    Neighbour,
    /// Holds `shared.lock` nearly all the time.
    LockHolder,
    /// Changes the byte in `flag` now and then.
    Flag,
    /// Gets `/metrics` from the program's port.
    Scraper,
    /// Sends the program one request at a time, and pauses after each answer.
    Client { path: &'static str, pause_ms: u64 },
    /// The same, through the Unix socket `socket`.
    LocalClient { pause_ms: u64 },
    /// The decoys' server has the upstream's port number, on another address.
    TwinDecoy,
}

/// Dropping it stops everything that it started.
pub struct World {
    upstream: SlowServer,
    decoy: SlowServer,
    mount: Option<fuser::BackgroundSession>,
    processes: Vec<Group>,
    stopped: Arc<AtomicBool>,
}

impl World {
    pub fn start(parts: &[Outside], scratch: &Path, logs: &Path) -> Result<World> {
        let mut world = World {
            upstream: SlowServer::start(Ipv4Addr::LOCALHOST, 0)?,
            decoy: SlowServer::start(Ipv4Addr::LOCALHOST, 0)?,
            mount: None,
            processes: Vec::new(),
            stopped: Arc::default(),
        };
        parts.iter().try_for_each(|&part| world.add(part, scratch, logs))?;
        Ok(world)
    }

    /// The environment that tells a program where the servers are.
    pub fn addresses(&self) -> [(&'static str, String); 2] {
        [("UPSTREAM", self.upstream.address.to_string()), ("DECOY", self.decoy.address.to_string())]
    }

    pub fn run(&mut self, command: &mut Command) -> Result<()> {
        self.processes.push(Group::spawn(command)?);
        Ok(())
    }

    /// A terminal at which somebody calls `cell()` now and then.
    pub fn typist(&self) -> Result<OwnedFd> {
        let terminal = nix::pty::openpty(None, None)?;
        // Unlike the originals, the copies are closed on exec.
        let mut keyboard = File::from(terminal.master.try_clone()?);
        let mut screen = keyboard.try_clone()?;
        thread::spawn(move || io::copy(&mut screen, &mut io::sink()));
        self.repeat(move || {
            pause(1_430);
            keyboard.write_all(b"cell()\n")
        });
        Ok(terminal.slave.try_clone()?)
    }

    fn add(&mut self, part: Outside, scratch: &Path, logs: &Path) -> Result<()> {
        let port_file = logs.join("port");
        match part {
            Outside::Dataset => {
                let mut file = File::create(scratch.join("dataset.bin"))?;
                file.write_all(&vec![7; DATASET_BYTES])?;
                file.sync_all()?;
            }
            Outside::Fuse => self.mount = Some(fuse::mount(&scratch.join("mount"))?),
            Outside::Neighbour => {
                for _ in 0..NEIGHBOURS_PER_CORE * thread::available_parallelism()?.get() {
                    self.repeat(|| Ok(()));
                }
            }
            Outside::LockHolder => {
                let file = File::create(scratch.join("shared.lock"))?;
                self.repeat(move || {
                    file.lock()?;
                    pause(137);
                    file.unlock()?;
                    pause(3);
                    Ok(())
                });
            }
            Outside::Flag => {
                let (file, mut value) = (File::create(logs.join("flag"))?, 0u8);
                file.set_len(1)?;
                self.repeat(move || {
                    pause(137);
                    value = value.wrapping_add(1);
                    file.write_all_at(&[value], 0)
                });
            }
            Outside::Scraper => self.repeat(move || {
                pause(470);
                network::scrape(&port_file)
            }),
            Outside::Client { path, pause_ms } => {
                let mut connection = None;
                self.repeat(move || {
                    pause(pause_ms);
                    network::post(&port_file, path, &mut connection)
                });
            }
            Outside::LocalClient { pause_ms } => {
                let socket = logs.join("socket");
                self.repeat(move || {
                    pause(pause_ms);
                    network::post_locally(&socket)
                });
            }
            Outside::TwinDecoy => {
                self.decoy = SlowServer::start(SECOND_LOOPBACK, self.upstream.address.port())?;
            }
        }
        Ok(())
    }

    /// Repeats `step` on a thread until it fails, as it does when its program has ended.
    fn repeat(&self, mut step: impl FnMut() -> io::Result<()> + Send + 'static) {
        let stopped = self.stopped.clone();
        thread::spawn(move || while !stopped.load(Relaxed) && step().is_ok() {});
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.stopped.store(true, Relaxed);
    }
}

fn pause(duration_ms: u64) {
    thread::sleep(Duration::from_millis(duration_ms));
}
