//! A simulated host for one test, and agents on it.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};
use whyidle_gpu_sim::{Config, Simulator};

const AGENT: &str = env!("CARGO_BIN_EXE_whyidle-agent");
pub const DUMMY_KEY: &str = "dummy-key";
const NOBODY: u32 = 65_534;

pub struct Rig {
    pub simulator: Simulator,
    folder: TempDir,
}

impl Rig {
    pub fn new() -> Self {
        Self::with(&Config::default())
    }

    pub fn with(config: &Config) -> Self {
        let folder = TempDir::with_prefix_in("whyidle-test-", "/var/tmp").unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        let simulator = Simulator::install(&folder.path().join("driver"), config).unwrap();
        Self { simulator, folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The binary, with none of the caller's settings.
    pub fn bare(&self, args: &[&str]) -> Command {
        self.program(AGENT.as_ref(), args)
    }

    /// The same as another user, who may not be able to reach the build folder.
    pub fn as_nobody(&self, args: &[&str]) -> Command {
        let copy = self.path("whyidle-agent");
        if !copy.exists() {
            // Were this process to write it, a fork in another test could keep it busy.
            assert!(Command::new("cp").arg(AGENT).arg(&copy).status().unwrap().success());
        }
        let mut command = self.program(&copy, args);
        command.uid(NOBODY).gid(NOBODY);
        command
    }

    fn program(&self, path: &Path, args: &[&str]) -> Command {
        let mut command = Command::new(path);
        command
            .env_clear()
            .envs(env::var_os("LLVM_PROFILE_FILE").map(|to| ("LLVM_PROFILE_FILE", to)));
        command.envs([("WHYIDLE_DOCKER_ENABLED", "false"), ("WHYIDLE_SLURM_ENABLED", "false")]);
        command.env("WHYIDLE_MARKS_SOCKET", "off");
        command.env("WHYIDLE_KUBERNETES_MODE", "off");
        command.args(args).current_dir(&self.folder).stdin(Stdio::null());
        command
    }

    /// An agent on a free port that traces nothing, so that tests can run side by side.
    pub fn agent(&self, args: &[&str]) -> Command {
        let mut command = self.bare(args);
        command.args(["--out", "data", "--nvml-lib"]).arg(self.simulator.nvml_path());
        command.env("WHYIDLE_TRACE_MODE", "off").env("WHYIDLE_HTTP_LISTEN", "127.0.0.1:0");
        command
    }

    /// Whether any process has this rig's NVML loaded.
    pub fn is_nvml_loaded(&self) -> bool {
        let library = self.simulator.nvml_path().display().to_string();
        let maps = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path().join("maps"));
        maps.filter_map(|path| fs::read_to_string(path).ok()).any(|maps| maps.contains(&library))
    }

    pub fn has_stored_samples(&self) -> bool {
        let files = files_under(&self.path("data/v1/gpu_samples"));
        files.iter().any(|path| path.extension().is_some_and(|ending| ending == "parquet"))
    }
}

/// Points it at a bucket on a loopback port that hangs up on everyone.
pub fn with_dead_bucket(command: &mut Command) -> &mut Command {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", server.local_addr().unwrap());
    thread::spawn(move || server.incoming().for_each(drop));
    command.args(["--out", "s3://bucket/x", "--spool", "spool"]);
    command.envs(["AWS_ENDPOINT", "AWS_METADATA_ENDPOINT"].map(|name| (name, &endpoint)));
    command.envs(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|name| (name, DUMMY_KEY)));
    command.envs([("AWS_ALLOW_HTTP", "true"), ("WHYIDLE_TRACE_MODE", "off")])
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

pub struct Agent {
    child: Child,
    log: NamedTempFile,
}

impl Agent {
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let file = File::options().append(true).open(&log).unwrap();
        Self { child: command.stderr(file).spawn().unwrap(), log }
    }

    pub fn with_stderr(command: &mut Command, stderr: impl Into<Stdio>) -> Self {
        Self { child: command.stderr(stderr).spawn().unwrap(), log: NamedTempFile::new().unwrap() }
    }

    pub fn sampling(command: &mut Command) -> Self {
        let agent = Self::spawn(command);
        agent.await_log("NVML is sampling");
        agent
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn await_log(&self, text: &str) {
        until(text, || self.log().contains(text));
    }

    pub fn address(&self) -> String {
        self.await_log("listening on http://");
        let log = self.log();
        let (_, rest) = log.split_once("listening on http://").unwrap();
        rest.split(['\n', '"']).next().unwrap().into()
    }

    pub fn request(&self, request: &[u8]) -> io::Result<(u16, String)> {
        let mut stream = TcpStream::connect(self.address())?;
        stream.set_read_timeout(Some(Duration::from_secs(20)))?;
        stream.write_all(request)?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer)?;
        let (head, body) = answer.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok((head[9..12].parse().unwrap(), body.into()))
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        self.request(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes()).unwrap()
    }

    pub fn health(&self) -> (u16, Value) {
        let (code, body) = self.get("/healthz");
        (code, serde_json::from_str(&body).unwrap())
    }

    /// The first sample of `name` whose labels contain `label`.
    pub fn metric(&self, name: &str, label: &str) -> Option<f64> {
        sample(&self.get("/metrics").1, name, label)
    }

    pub fn stop(&mut self, signal: Signal) -> Option<i32> {
        self.signal(signal);
        self.exit_code()
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        until("the agent's exit", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("The agent's log:\n{}", self.log());
        }
    }
}

pub fn sample(metrics: &str, name: &str, label: &str) -> Option<f64> {
    let is_it = |line: &&str| line.split(['{', ' ']).next() == Some(name) && line.contains(label);
    Some(metrics.lines().find(is_it)?.rsplit_once(' ')?.1.parse().unwrap())
}

#[track_caller]
pub fn until(what: &str, mut has_happened: impl FnMut() -> bool) {
    let started = Instant::now();
    while !has_happened() {
        assert!(started.elapsed() < Duration::from_secs(60), "waited in vain for: {what}");
        thread::sleep(Duration::from_millis(50));
    }
}

/// The exit code, stdout and stderr.
pub fn run(command: &mut Command) -> (i32, String, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code().unwrap(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

pub fn is_root() -> bool {
    let is_root = nix::unistd::geteuid().is_root();
    if !is_root {
        whyidle_testkit::skip("needs root");
    }
    is_root
}

/// Gives this thread and its children a network with only a loopback of their own, where the default
/// port is free and no other agent is found. False after a skip.
pub fn isolate_network() -> bool {
    // SAFETY: `unshare` takes a plain number.
    if unsafe { libc::unshare(libc::CLONE_NEWNET) } != 0 {
        whyidle_testkit::skip("needs root, to make a network namespace");
        return false;
    }
    let socket = std::os::unix::net::UnixDatagram::unbound().unwrap();
    // SAFETY: all zeros is a valid `ifreq`, which the call only reads.
    let outcome = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(std::os::fd::AsRawFd::as_raw_fd(&socket), libc::SIOCSIFFLAGS as _, &request)
    };
    assert_eq!(outcome, 0);
    true
}
