//! Runs the NVML process and passes on its messages.

use std::io::{self, BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc::{RecvTimeoutError, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::messages::Message;

/// Two minutes of 8 GPUs' messages, for while the agent is held up.
const PIPE_BYTES: i32 = 1 << 20;
const LOOK_EVERY: Duration = Duration::from_millis(2);

/// The agent's loop reads the pipe itself: a thread for that would be woken by every message.
pub struct NvmlProcess {
    child: Option<Child>,
    output: BufReader<ChildStdout>,
    /// As much of the next message as has come.
    line: Vec<u8>,
}

impl NvmlProcess {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        // Stuck in the driver, it must not hold the job's stderr open. Nor is Ctrl-C meant for it.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
        let mut child = command.spawn()?;
        let output = BufReader::new(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
        let process = Self { child: Some(child), output, line: Vec::new() };
        fcntl(process.output.get_ref(), FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let _ = fcntl(process.output.get_ref(), FcntlArg::F_SETPIPE_SZ(PIPE_BYTES));
        Ok(process)
    }

    /// It never waits. `Disconnected` means that the process has ended.
    pub fn try_recv(&mut self) -> Result<Message, TryRecvError> {
        loop {
            match self.output.read_until(b'\n', &mut self.line) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    return Err(TryRecvError::Empty);
                }
                Err(_) | Ok(0) => return Err(TryRecvError::Disconnected),
                Ok(_) => {}
            }
            let parsed =
                str::from_utf8(&self.line).ok().and_then(|line| serde_json::from_str(line).ok());
            self.line.clear();
            if let Some(message) = parsed {
                return Ok(message);
            }
        }
    }

    pub fn recv_until(&mut self, deadline: Instant) -> Result<Message, RecvTimeoutError> {
        loop {
            match self.try_recv() {
                Ok(message) => return Ok(message),
                Err(TryRecvError::Disconnected) => return Err(RecvTimeoutError::Disconnected),
                Err(_) if Instant::now() >= deadline => return Err(RecvTimeoutError::Timeout),
                Err(_) => thread::sleep(LOOK_EVERY),
            }
        }
    }

    /// Asks it for its last samples, after which it ends.
    pub fn close(&mut self) {
        if let Some(child) = &mut self.child {
            child.stdin = None;
        }
    }

    /// Kills it. A caller that is stuck in the driver dies only when its call returns.
    pub fn kill(mut self) -> Option<Child> {
        let mut child = self.child.take()?;
        let _ = child.kill();
        Some(child)
    }
}

impl Drop for NvmlProcess {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            // A caller that is stuck in the driver does not die, so nobody waits for the wait.
            let _ = thread::Builder::new().spawn(move || child.wait());
        }
    }
}
