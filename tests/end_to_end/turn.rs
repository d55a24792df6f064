//! Who has the machine. Tests that judge causes need it alone, or they would measure each other as
//! `cpu_contention`. The others mostly sleep or query, and overlap.
//!
//! Unlike a `RwLock`, this lets those who need it alone go first and then lets all who share it go
//! together, so that they overlap in whatever order the tests started.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Condvar, Mutex};
use std::thread::{self, ThreadId};

use crate::steal::Meter;

const MOST_SHARING: usize = 6;

/// A test that waits for its turn keeps one of the harness's threads. With as few as the other suites have, the machine
/// would mostly be shared by one test. `--test-threads` still overrules this.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn ask_for_threads() {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var("RUST_TEST_THREADS", "32") };
    }
    ask_for_threads
};

static MACHINE: Mutex<Users> =
    Mutex::new(Users { is_taken: false, sharing: Vec::new(), queued: 0 });
static CHANGED: Condvar = Condvar::new();

struct Users {
    is_taken: bool,
    /// One test may have several turns.
    sharing: Vec<ThreadId>,
    /// Waiting to have it alone.
    queued: usize,
}

pub struct Turn {
    is_alone: AtomicBool,
    meter: Meter,
    test: ThreadId,
}

impl Turn {
    pub fn alone() -> Self {
        let mut users = MACHINE.lock().unwrap();
        users.queued += 1;
        users =
            CHANGED.wait_while(users, |users| users.is_taken || !users.sharing.is_empty()).unwrap();
        users.queued -= 1;
        users.is_taken = true;
        Self { is_alone: true.into(), meter: Meter::start(), test: thread::current().id() }
    }

    pub fn shared() -> Self {
        join(thread::current().id());
        Self { is_alone: false.into(), meter: Meter::start(), test: thread::current().id() }
    }

    /// Gives up having the machine alone. This can wait long, so no job may still be running.
    pub fn share(&self) {
        if self.is_alone.swap(false, Relaxed) {
            self.meter.stop();
            MACHINE.lock().unwrap().is_taken = false;
            CHANGED.notify_all();
            join(self.test);
        }
    }
}

fn join(test: ThreadId) {
    let must_wait = |users: &mut Users| {
        let is_full = users.sharing.len() >= MOST_SHARING && !users.sharing.contains(&test);
        users.is_taken || is_full || (users.sharing.is_empty() && users.queued > 0)
    };
    CHANGED.wait_while(MACHINE.lock().unwrap(), must_wait).unwrap().sharing.push(test);
    CHANGED.notify_all();
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut users = MACHINE.lock().unwrap();
        if *self.is_alone.get_mut() {
            self.meter.stop();
            users.is_taken = false;
        } else {
            let own = users.sharing.iter().position(|test| *test == self.test);
            users.sharing.swap_remove(own.unwrap());
        }
        CHANGED.notify_all();
    }
}
