//! Who has the machine. Tests that judge causes need it alone, or they would measure each other as
//! `cpu_contention`. The others mostly sleep or query, and overlap.
//!
//! Unlike a `RwLock`, this lets those who need it alone go first and then lets all who share it go
//! together, so that they overlap in whatever order the tests started.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Condvar, Mutex};

use crate::steal::Meter;

static MACHINE: Mutex<Users> = Mutex::new(Users { is_taken: false, sharing: 0, queued: 0 });
static CHANGED: Condvar = Condvar::new();

struct Users {
    is_taken: bool,
    sharing: usize,
    /// Waiting to have it alone.
    queued: usize,
}

pub struct Turn {
    is_alone: AtomicBool,
    meter: Meter,
}

impl Turn {
    pub fn alone() -> Self {
        let mut users = MACHINE.lock().unwrap();
        users.queued += 1;
        users = CHANGED.wait_while(users, |users| users.is_taken || users.sharing > 0).unwrap();
        users.queued -= 1;
        users.is_taken = true;
        Self { is_alone: true.into(), meter: Meter::start() }
    }

    pub fn shared() -> Self {
        join();
        Self { is_alone: false.into(), meter: Meter::start() }
    }

    /// Gives up having the machine alone. This can wait long, so no job may still be running.
    pub fn share(&self) {
        if self.is_alone.swap(false, Relaxed) {
            self.meter.stop();
            MACHINE.lock().unwrap().is_taken = false;
            CHANGED.notify_all();
            join();
        }
    }
}

fn join() {
    let must_wait = |users: &mut Users| users.is_taken || (users.sharing == 0 && users.queued > 0);
    CHANGED.wait_while(MACHINE.lock().unwrap(), must_wait).unwrap().sharing += 1;
    CHANGED.notify_all();
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut users = MACHINE.lock().unwrap();
        if *self.is_alone.get_mut() {
            self.meter.stop();
            users.is_taken = false;
        } else {
            users.sharing -= 1;
        }
        CHANGED.notify_all();
    }
}
