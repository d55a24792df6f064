//! Passes signals on to the command, and ends this process as the command ended.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::thread;

use libc::c_int;
use nix::sys::resource::{Resource, setrlimit};
use signal_hook::consts::*;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use signal_hook::iterator::{Signals, SignalsInfo};
use signal_hook::low_level::emulate_default_handler;

use crate::say;

const PASSED_ON: [c_int; 9] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGCONT];

pub struct Relay(Option<SignalsInfo<WithRawSiginfo>>);

impl Relay {
    /// Call before the command starts, so that no signal falls between.
    pub fn install() -> Self {
        let signals = SignalsInfo::new(heeded(&PASSED_ON).chain([SIGCHLD]));
        Self(signals.inspect_err(|error| say(&format!("signals are not passed on: {error}"))).ok())
    }

    /// Afterwards signals are swallowed, so that one which ended the job does not also cut off its recording.
    pub fn wait(mut self, mut child: Child) -> Exit {
        // One thread both signals and reaps, so a signal never reaches a reused pid.
        while let (Some(signals), Ok(None)) = (&mut self.0, child.try_wait()) {
            for signal in signals.wait().filter(is_ours_alone) {
                // SAFETY: `kill` takes plain numbers.
                unsafe { libc::kill(child.id() as i32, signal.si_signo) };
            }
        }
        Exit(child.wait().unwrap_or(ExitStatus::from_raw(1 << 8)))
    }
}

/// The terminal sends its signals to the command too, and a second Ctrl-C often means "skip the
/// checkpoint". A hang-up goes to the session's leader alone.
fn is_ours_alone(signal: &libc::siginfo_t) -> bool {
    let from_terminal =
        signal.si_code == libc::SI_KERNEL && !matches!(signal.si_signo, SIGHUP | SIGALRM);
    signal.si_signo != SIGCHLD && !from_terminal
}

/// Leaves out the signals that are ignored, as under `nohup`: the command must inherit that.
fn heeded(signals: &[c_int]) -> impl Iterator<Item = c_int> {
    signals.iter().copied().filter(|signal| {
        // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
        unsafe {
            let mut current: libc::sigaction = std::mem::zeroed();
            libc::sigaction(*signal, std::ptr::null(), &mut current);
            current.sa_sigaction != libc::SIG_IGN
        }
    })
}

/// Makes a write past `ulimit -f` fail, where it would kill this process.
pub fn survive_file_size_limit() {
    // The handler outlives its registration, and a program that is started does not inherit it.
    drop(Signals::new(heeded(&[SIGXFSZ])));
}

#[derive(Clone, Copy)]
pub struct Exit(ExitStatus);

impl Exit {
    /// As a shell reports it.
    pub fn code(self) -> i32 {
        self.0.code().or(self.0.signal().map(|signal| 128 + signal)).unwrap_or(1)
    }

    /// Lets the user cut the summary short.
    pub fn on_any_signal(self) {
        if let Ok(mut signals) = Signals::new(heeded(&[SIGHUP, SIGINT, SIGQUIT, SIGTERM])) {
            let _ =
                thread::Builder::new().spawn(move || signals.forever().next().map(|_| self.now()));
        }
    }

    pub fn now(self) -> ! {
        if let Some(signal) = self.0.signal() {
            // Our core would overwrite the command's.
            let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
            let _ = nix::sys::prctl::set_dumpable(false);
            let _ = emulate_default_handler(signal);
        }
        // Exit handlers could wait for a summary that is still being worked out.
        signal_hook::low_level::exit(self.code())
    }
}
