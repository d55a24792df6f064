//! The demo's training job, shaped like one with a DataLoader: a loop that feeds the GPU, a relay
//! thread, and a worker process that holds the bottleneck. Two decoy threads wait on sockets throughout.

use std::fs::File;
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::JOB_SUBCOMMAND;
use super::cuda::Cuda;

const JOB_LENGTH: Duration = Duration::from_secs(6);
const KERNEL_LENGTH: Duration = Duration::from_millis(30);
const BATCH_LENGTH: Duration = Duration::from_millis(80);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Bottleneck {
    RemoteLoader,
    JpegDecoder,
    ShardWriter,
}

impl Bottleneck {
    pub const ALL: [Self; 3] = [Self::RemoteLoader, Self::JpegDecoder, Self::ShardWriter];

    pub fn workload(self) -> &'static str {
        match self {
            Self::RemoteLoader => "remote-loader",
            Self::JpegDecoder => "jpeg-decoder",
            Self::ShardWriter => "shard-writer",
        }
    }

    pub fn story(self) -> String {
        let work = match self {
            Self::RemoteLoader => "calls a slow server",
            Self::JpegDecoder => "computes",
            Self::ShardWriter => "syncs small writes to disk",
        };
        format!("{}, whose worker {work}", self.workload())
    }
}

#[derive(clap::Subcommand)]
pub enum Role {
    Train { bottleneck: Bottleneck, server: SocketAddr, scratch: PathBuf, cuda: PathBuf },
    Work { bottleneck: Bottleneck, server: SocketAddr, scratch: PathBuf },
}

impl Role {
    pub fn play(self) -> Result<()> {
        match self {
            Self::Train { bottleneck, server, scratch, cuda } => {
                train(bottleneck, server, &scratch, &cuda)
            }
            Self::Work { bottleneck, server, scratch } => work(bottleneck, server, &scratch),
        }
    }
}

fn train(bottleneck: Bottleneck, server: SocketAddr, scratch: &Path, cuda: &Path) -> Result<()> {
    nix::sys::prctl::set_name(c"train")?;
    let gpu = Cuda::open(cuda)?;
    for _ in 0..2 {
        let mut decoy = TcpStream::connect(server)?;
        thread::spawn(move || decoy.read(&mut [0]));
    }
    let mut command = Command::new(std::env::current_exe()?);
    command.args([JOB_SUBCOMMAND, "work", bottleneck.workload(), &server.to_string()]).arg(scratch);
    let mut worker = command.stdout(Stdio::piped()).spawn()?;
    let mut pipe = worker.stdout.take().context("the worker has no pipe")?;
    let (relay, batches) = mpsc::sync_channel(2);
    thread::spawn(move || while pipe.read_exact(&mut [0]).is_ok() && relay.send(()).is_ok() {});
    batches.iter().try_for_each(|()| gpu.step(KERNEL_LENGTH))?;
    anyhow::ensure!(worker.wait()?.success(), "the worker failed");
    Ok(())
}

fn work(bottleneck: Bottleneck, server: SocketAddr, scratch: &Path) -> Result<()> {
    nix::sys::prctl::set_name(c"data-worker")?;
    let mut remote = TcpStream::connect(server)?;
    let shard = File::create(scratch.join("shard"))?;
    let started = Instant::now();
    while started.elapsed() < JOB_LENGTH {
        let batch_started = Instant::now();
        while batch_started.elapsed() < BATCH_LENGTH {
            match bottleneck {
                Bottleneck::RemoteLoader => {
                    remote.write_all(&[0]).and_then(|()| remote.read_exact(&mut [0]))?
                }
                Bottleneck::JpegDecoder => {
                    black_box((0..black_box(10_000_u64)).fold(1, |a, b| a ^ (a << 3) ^ b));
                }
                Bottleneck::ShardWriter => {
                    shard.write_all_at(&[1; 1 << 16], 0).and_then(|()| shard.sync_all())?
                }
            }
        }
        io::stdout().write_all(b"\n")?;
    }
    Ok(())
}
