//! A hypervisor can take the cores from a test that has the machine alone. The kernel goes on
//! showing the stopped thread as running, so the job really is not the one that was planted.
//!
//! Such a test is marked `#[apply(alone!)]`. It is run again only if it failed *and* `/proc/stat`
//! shows the theft. A failure on a quiet machine is final.

use std::cell::Cell;
use std::io::Write;
use std::panic::{UnwindSafe, catch_unwind, resume_unwind};
use std::time::Instant;

pub use macro_rules_attribute::apply;
use procfs::{CurrentSI, KernelStats};

/// In cores. A quiet host takes under 0.03 from a job; at 0.15 a DataLoader's `cpu` doubles.
const TOLERATED: f64 = 0.05;
const ATTEMPTS: usize = 4;

thread_local! {
    /// The most that was taken during one turn of this thread's test, in cores.
    static STOLEN: Cell<f64> = const { Cell::new(0.0) };
}

macro_rules! alone {
    ($(#[$attribute:meta])* fn $name:ident() $body:block) => {
        $(#[$attribute])*
        #[test]
        fn $name() {
            crate::steal::repeat_if_robbed(|| $body)
        }
    };
}
pub(crate) use alone;

pub fn repeat_if_robbed(test: impl Fn() + Copy + UnwindSafe) {
    // The harness captures `eprintln!` from a passing test, but not a direct write.
    repeat(test, &mut std::io::stderr());
}

fn repeat(test: impl Fn() + Copy + UnwindSafe, log: &mut impl Write) {
    for attempt in 1.. {
        STOLEN.set(0.0);
        let Err(failure) = catch_unwind(test) else { return };
        let cores = STOLEN.get();
        if cores <= TOLERATED || attempt == ATTEMPTS {
            println!("The hypervisor took {cores:.2} cores during attempt {attempt}.");
            resume_unwind(failure);
        }
        let thread = std::thread::current();
        let name = thread.name().unwrap_or("a test");
        let _ =
            writeln!(log, "REPEATED {name}: it failed while the hypervisor took {cores:.2} cores");
    }
}

/// Measures one turn.
pub struct Meter {
    start: Instant,
    stolen_ms: u64,
}

impl Meter {
    pub fn start() -> Self {
        Self { start: Instant::now(), stolen_ms: stolen_ms() }
    }

    pub fn stop(&self) {
        let seconds = stolen_ms().saturating_sub(self.stolen_ms) as f64 / 1000.0;
        // The counter moves in ticks, which would swamp a very short turn.
        let cores = seconds / self.start.elapsed().as_secs_f64().max(1.0);
        STOLEN.set(STOLEN.get().max(cores));
    }
}

fn stolen_ms() -> u64 {
    KernelStats::current().ok().and_then(|stats| stats.total.steal_ms()).unwrap_or(0)
}

#[test]
fn only_a_failure_with_stolen_cores_is_repeated_and_not_for_ever() {
    // Each attempt's stolen cores, and whether it passes. Gives the verdict and the repeats.
    let run = |attempts: &[(f64, bool)]| {
        let (left, mut log) = (std::sync::Mutex::new(attempts.iter()), Vec::new());
        let test = || {
            let &(cores, passes) = left.lock().unwrap().next().unwrap();
            STOLEN.set(STOLEN.get().max(cores));
            assert!(passes);
        };
        let passed = catch_unwind(std::panic::AssertUnwindSafe(|| repeat(test, &mut log))).is_ok();
        (passed, String::from_utf8(log).unwrap().matches("REPEATED steal::only_a").count())
    };
    assert_eq!(run(&[(0.3, true), (0.0, false)]), (true, 0));
    assert_eq!(run(&[(0.02, false), (0.0, true)]), (false, 0));
    assert_eq!(run(&[(0.3, false), (0.0, true)]), (true, 1));
    assert_eq!(run(&[(0.3, false), (0.0, false), (0.0, true)]), (false, 1));
    assert_eq!(run(&[[(0.3, false); 4].as_slice(), &[(0.0, true)]].concat()), (false, 3));
}
