//! Passes signals on to the command, and ends this process as the command ended.

use std::collections::BTreeSet;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use libc::{SIGPWR, c_int};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::SigSet;
use nix::unistd::{Pid, getpgid, getpgrp};
use signal_hook::consts::*;
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use super::witness::Witness;
use crate::say;

const ENDING: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
const OTHERS: [c_int; 10] =
    [SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGCONT, SIGXCPU, SIGPWR, SIGVTALRM, SIGPROF, SIGIO];
/// Time for a sender that signals a job's processes one by one to reach them all.
const SETTLING: Duration = Duration::from_millis(30);

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Runs before Rust's runtime, which ignores SIGPIPE here and resets it for every child.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        SIGPIPE_WAS_IGNORED.store(is_ignored(SIGPIPE), Ordering::Relaxed);
    }
    note
};

pub struct Relay {
    signals: Option<Signals>,
    /// Whether a signal has asked the job to end.
    pub was_asked_to_end: bool,
}

impl Relay {
    /// Call before `command` starts, so that no signal falls between. A signal that is ignored, as
    /// under `nohup`, stays ignored for the command.
    pub fn install(command: &mut Command) -> Self {
        let restored = [
            (SIGPIPE, SIGPIPE_WAS_IGNORED.load(Ordering::Relaxed)),
            (SIGCHLD, is_ignored(SIGCHLD)),
        ];
        let restore = move || {
            for (signal, _) in restored.iter().filter(|(_, was_ignored)| *was_ignored) {
                // SAFETY: ignoring a signal runs no code.
                unsafe { libc::signal(*signal, libc::SIG_IGN) };
            }
            Ok(())
        };
        if restored.iter().any(|(_, was_ignored)| *was_ignored) {
            // SAFETY: the closure makes system calls and allocates nothing.
            unsafe { command.pre_exec(restore) };
        }
        let passed_on = ENDING.into_iter().chain(OTHERS).chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
        let signals =
            Signals::new(passed_on.filter(|signal| !is_ignored(*signal)).chain([SIGCHLD]));
        let signals =
            signals.inspect_err(|error| say(&format!("signals are not passed on: {error}")));
        Self { signals: signals.ok(), was_asked_to_end: false }
    }

    /// Afterwards signals are swallowed, so that one which ended the job spares its recording.
    pub fn wait(&mut self, mut child: Child) -> Exit {
        // The command has inherited the mask by now. Here it could block SIGCHLD for ever.
        let _ = SigSet::empty().thread_set_mask();
        let pid = Pid::from_raw(child.id() as i32);
        let mut witness = Witness::start();
        // One thread both signals and reaps, so a signal never reaches a reused pid.
        while let (Some(signals), Ok(None)) = (&mut self.signals, child.try_wait()) {
            let mut received: BTreeSet<_> = signals.wait().collect();
            if received.iter().all(|signal| *signal == SIGCHLD) {
                continue;
            }
            thread::sleep(SETTLING);
            received.extend(signals.pending());
            self.was_asked_to_end |= ENDING.iter().any(|signal| received.contains(signal));
            // Ctrl-C, or a signal to the whole job, has reached the command already, and a second
            // one often means "skip the checkpoint".
            let shared = witness.take_signals();
            let in_our_group = getpgid(Some(pid)) == Ok(getpgrp());
            received
                .retain(|signal| *signal != SIGCHLD && !(in_our_group && shared.contains(signal)));
            for signal in received {
                // SAFETY: `kill` takes plain numbers.
                unsafe { libc::kill(pid.as_raw(), signal) };
            }
        }
        Exit(child.wait().unwrap_or(ExitStatus::from_raw(1 << 8)))
    }

    /// Whether `helper` succeeds before `patience` runs out or the user loses theirs.
    pub fn sees_through(&mut self, mut helper: Child, patience: Duration) -> bool {
        let started = Instant::now();
        // Those that came with the job's end are not meant for the helper.
        self.signals.iter_mut().flat_map(Signals::pending).for_each(drop);
        while started.elapsed() < patience {
            if let Ok(Some(status)) = helper.try_wait() {
                return status.success();
            }
            let mut pending = self.signals.iter_mut().flat_map(Signals::pending);
            if pending.any(|signal| ENDING.contains(&signal)) {
                break;
            }
            thread::sleep(Duration::from_millis(10));
        }
        let _ = helper.kill();
        false
    }
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current);
        current.sa_sigaction == libc::SIG_IGN
    }
}

/// Makes a write past `ulimit -f` fail, where it would kill this process.
pub fn survive_file_size_limit() {
    // The handler outlives its registration, and a program that is started does not inherit it.
    drop(Signals::new((!is_ignored(SIGXFSZ)).then_some(SIGXFSZ)));
}

#[derive(Clone, Copy)]
pub struct Exit(ExitStatus);

impl Exit {
    /// As a shell reports it.
    pub fn code(self) -> i32 {
        self.0.code().or(self.0.signal().map(|signal| 128 + signal)).unwrap_or(1)
    }

    pub fn now(self) -> ! {
        if let Some(signal) = self.0.signal() {
            // Our core would overwrite the command's.
            let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
            let _ = nix::sys::prctl::set_dumpable(false);
            // The first process of a container cannot die by its own signal.
            if std::process::id() != 1 {
                let _ = emulate_default_handler(signal);
            }
        }
        std::process::exit(self.code())
    }
}
