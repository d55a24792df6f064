//! Decides when the NVML process starts and ends.
//!
//! A process that is stuck in the driver survives SIGKILL. Those are counted, and no new one
//! starts beside two of them.

use std::process::{Child, Command};
use std::sync::mpsc::TryRecvError;
use std::time::{Duration, Instant};

use super::child::NvmlProcess;
use super::messages::Message;

const CLOSE_PATIENCE: Duration = Duration::from_secs(3);
const MAX_STUCK: usize = 2;
/// So many failures in a row are retried at once, and so many more soon.
const PROMPT_RETRIES: u32 = 3;
const SOON_RETRIES: u32 = 30;
const SOON: Duration = Duration::from_secs(1);
/// Within the history of the sample ring.
const LATER: Duration = Duration::from_secs(10);
/// A process that ran this long had been working.
const STEADY: Duration = Duration::from_secs(60);

pub enum Heard {
    Started,
    Message(Message),
    /// It ended unasked, and has now done so too often to be started again at once.
    KeepsCrashing,
    CannotStart(String),
}

pub struct Keeper {
    command: Command,
    process: Option<NvmlProcess>,
    started: Instant,
    /// When a process that was asked to end is killed.
    deadline: Option<Instant>,
    killed: Vec<Child>,
    next_start: Instant,
    failures: u32,
    /// Whether a process should run.
    pub is_wanted: bool,
    pub starts: u64,
}

impl Keeper {
    pub fn new(command: Command) -> Self {
        Self {
            command,
            process: None,
            started: Instant::now(),
            deadline: None,
            killed: Vec::new(),
            next_start: Instant::now(),
            failures: 0,
            is_wanted: true,
            starts: 0,
        }
    }

    /// The next thing that has happened, if any. It never waits.
    pub fn next(&mut self) -> Option<Heard> {
        self.killed.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
        let Some(process) = &mut self.process else { return self.start() };
        match process.try_recv() {
            Ok(message) => {
                if matches!(message, Message::Failed(_)) {
                    self.failures = self.failures.max(PROMPT_RETRIES);
                    self.fail();
                }
                Some(Heard::Message(message))
            }
            Err(TryRecvError::Disconnected) if self.deadline.is_none() => {
                self.fail();
                (self.failures > PROMPT_RETRIES).then_some(Heard::KeepsCrashing)
            }
            Err(TryRecvError::Empty) if self.deadline.is_none_or(|at| Instant::now() < at) => None,
            Err(_) => {
                self.kill();
                None
            }
        }
    }

    fn start(&mut self) -> Option<Heard> {
        if !self.is_wanted || Instant::now() < self.next_start || self.killed.len() >= MAX_STUCK {
            return None;
        }
        self.started = Instant::now();
        match NvmlProcess::spawn(&mut self.command) {
            Ok(process) => {
                (self.process, self.starts) = (Some(process), self.starts + 1);
                Some(Heard::Started)
            }
            Err(error) => {
                self.failures = self.failures.max(PROMPT_RETRIES);
                self.fail();
                Some(Heard::CannotStart(format!("cannot start the NVML reader: {error}")))
            }
        }
    }

    fn fail(&mut self) {
        self.kill();
        self.failures = if self.started.elapsed() > STEADY { 1 } else { self.failures + 1 };
        self.next_start = Instant::now()
            + match self.failures {
                ..=PROMPT_RETRIES => Duration::ZERO,
                count if count <= SOON_RETRIES => SOON,
                _ => LATER,
            };
    }

    fn kill(&mut self) {
        self.killed.extend(self.process.take().and_then(NvmlProcess::kill));
        self.deadline = None;
    }

    /// Asks the process for its last samples and to shut NVML down. If one is wanted, another follows.
    pub fn close(&mut self) {
        if let Some(process) = &mut self.process {
            process.close();
            self.deadline.get_or_insert(Instant::now() + CLOSE_PATIENCE);
        }
    }

    pub fn resume(&mut self) {
        (self.is_wanted, self.failures, self.next_start) = (true, 0, Instant::now());
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn is_closing(&self) -> bool {
        self.deadline.is_some()
    }

    /// Whether a process that was killed has yet to die.
    pub fn has_stuck(&self) -> bool {
        !self.killed.is_empty()
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        for mut child in self.killed.drain(..) {
            let _ = std::thread::Builder::new().spawn(move || child.wait());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processes_that_do_not_die_never_pile_up() {
        let mut keeper = Keeper::new(Command::new("cat"));
        // To the keeper, a living child is one that has not died of its SIGKILL.
        let stuck = || Command::new("sleep").arg("60").spawn().unwrap();
        keeper.killed = vec![stuck(), stuck()];
        assert!(keeper.next().is_none() && !keeper.is_running());
        keeper.killed[0].kill().unwrap();
        keeper.killed[0].wait().unwrap();
        assert!(matches!(keeper.next(), Some(Heard::Started)) && keeper.has_stuck());
        keeper.killed[0].kill().unwrap();
    }
}
