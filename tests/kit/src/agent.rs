//! A running `whyidle-agent`, seen as an operator sees it: through its log and its metrics.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(60);

/// Dropping it kills the agent.
pub struct Agent {
    child: Child,
    log: PathBuf,
    pub port: u16,
}

impl Agent {
    /// `command` must have `--listen 127.0.0.1:0`. Returns once the agent answers.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        if command.get_envs().all(|(name, _)| name != "WHYIDLE_MARKS_SOCKET") {
            // Not the socket of this machine's own agent.
            command.env("WHYIDLE_MARKS_SOCKET", "off");
        }
        let child = command.stderr(File::create(log).unwrap()).spawn().unwrap();
        let mut agent = Self { child, log: log.into(), port: 0 };
        let port = |agent: &Self| {
            let log = agent.log();
            let line = log.lines().find(|line| line.contains("listening on"))?;
            let rest = line.split_once("127.0.0.1:")?.1;
            rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
        };
        agent.wait_until("it listens", |agent| port(agent).is_some());
        agent.port = port(&agent).unwrap();
        agent
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// The whole answer, with its status line.
    pub fn get(&self, path: &str) -> String {
        let mut answer = String::new();
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).and_then(|mut server| {
            write!(server, "GET {path} HTTP/1.0\r\n\r\n")?;
            server.read_to_string(&mut answer)
        });
        answer
    }

    /// The sum of a metric's series, or with `name label="value"` of those with that label.
    pub fn metric(&self, series: &str) -> Option<f64> {
        let (metrics, (name, label)) =
            (self.get("/metrics"), series.split_once(' ').unwrap_or((series, "")));
        let rests = metrics.lines().filter_map(|line| line.strip_prefix(name));
        let rests = rests.filter(|rest| rest.starts_with([' ', '{']) && rest.contains(label));
        rests.filter_map(|rest| rest.rsplit(' ').next()?.parse().ok()).reduce(|a: f64, b| a + b)
    }

    #[track_caller]
    pub fn wait_for(&self, series: &str, is_reached: impl Fn(f64) -> bool) {
        self.wait_until(series, |agent| agent.metric(series).is_some_and(&is_reached));
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, is_reached: impl Fn(&Self) -> bool) {
        let started = Instant::now();
        while !is_reached(self) {
            let is_in_time = started.elapsed() < PATIENCE;
            assert!(is_in_time, "gave up on {what}:\n{}\n{}", self.log(), self.get("/metrics"));
            thread::sleep(Duration::from_millis(100));
        }
    }

    /// `name` is as `kill` takes it.
    pub fn signal(&self, name: &str) {
        assert!(crate::kill(name, self.pid().into()));
    }

    /// Sends SIGTERM, which must end it well, and returns its log.
    #[track_caller]
    pub fn stop(mut self) -> String {
        self.signal("TERM");
        let status = self.child.wait().unwrap();
        assert!(status.success(), "the agent ended with {status}:\n{}", self.log());
        self.log()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
