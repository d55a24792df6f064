//! Threads that wait a lot, and that the GPU never waits for.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};

use super::{about, call, connect, setting};

pub fn start() -> Result<()> {
    for kind in setting::<String>("DECOYS")?.split(' ') {
        let decoy: fn() -> Result<()> = match kind {
            "poll" => poll,
            "timer" => || loop {
                thread::sleep(Duration::from_millis(about(100)));
            },
            "parked" => || loop {
                thread::park();
            },
            "logger" => logger,
            _ => bail!("there is no decoy named {kind}"),
        };
        thread::spawn(decoy);
    }
    Ok(())
}

fn poll() -> Result<()> {
    let mut server = connect("DECOY")?;
    loop {
        call(&mut server, 1_700)?;
    }
}

fn logger() -> Result<()> {
    let mut log = File::create(setting::<PathBuf>("SCRATCH")?.join("job.log"))?;
    loop {
        thread::park_timeout(Duration::from_millis(about(250)));
        log.write_all(b"still running\n")?;
    }
}
