//! The model server of `tests/workloads/metered.py`.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::agent::Job;
use crate::bench::{Bench, clean, workload};

/// Dropping it kills the server.
pub struct Metered {
    pub port: u16,
    pub job: Job,
}

impl Bench {
    pub fn metered_command(&self, python: &Path, options: &str) -> Command {
        let mut command = clean(python);
        command.arg(workload("metered.py")).arg("serve").args(options.split_whitespace());
        self.prepare(&mut command);
        command
    }

    pub fn metered(&self, python: &Path, options: &str) -> Metered {
        Metered::of(Job::spawn(&mut self.metered_command(python, options)))
    }
}

impl Metered {
    /// Returns once it listens.
    pub fn of(mut job: Job) -> Self {
        Self { port: job.line().parse().unwrap(), job }
    }
}

/// `/generate?TOKENS`, or `/seen` for the counts of what a server was asked.
pub fn ask(port: u16, path: &str) -> Value {
    let (mut server, mut answer) =
        (TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap(), String::new());
    write!(server, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    server.read_to_string(&mut answer).unwrap();
    serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap()
}

pub fn free_ports<const N: usize>() -> [u16; N] {
    let sockets = [(); N].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    sockets.map(|socket| socket.local_addr().unwrap().port())
}
