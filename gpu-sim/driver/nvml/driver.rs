//! The library's state in one process: its reference count, its handles and its faults.
//!
//! There are no locks, so a forked child carries on, and a hanging call stalls no other.

use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::SeqCst};

use crate::machine::{Machine, config::Installation, gpu::Gpu};
use crate::{Error, Result, library};

/// An `nvmlDevice_t`: this base plus the GPU's index.
pub type Device = usize;
const FIRST_DEVICE: Device = 0x1000;

static REFERENCES: AtomicU32 = AtomicU32::new(0);
/// Null, or a leaked box: another thread may be inside a call during the last shutdown.
static MACHINE: AtomicPtr<Machine> = AtomicPtr::new(std::ptr::null_mut());

pub fn init() -> Result<()> {
    if REFERENCES.load(SeqCst) == 0 {
        let dir = library::folder().ok_or(Error::DriverNotLoaded)?;
        let installation = Installation::read(dir).ok_or(Error::DriverNotLoaded)?;
        if last_opened().is_none_or(|machine| machine.installation.id != installation.id) {
            let machine = Machine::open(dir, installation).map_err(|_| Error::DriverNotLoaded)?;
            MACHINE.store(Box::into_raw(Box::new(machine)), SeqCst);
        }
    }
    REFERENCES.fetch_add(1, SeqCst);
    Ok(())
}

pub fn shutdown() -> Result<()> {
    let released = REFERENCES.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    released.map(drop).map_err(|_| Error::Uninitialized)
}

pub fn machine() -> Result<&'static Machine> {
    last_opened().filter(|_| REFERENCES.load(SeqCst) > 0).ok_or(Error::Uninitialized)
}

fn last_opened() -> Option<&'static Machine> {
    // SAFETY: the pointer is null, or comes from a box that is never freed or written to.
    unsafe { MACHINE.load(SeqCst).as_ref() }
}

pub fn handle(gpu: &Gpu) -> Device {
    FIRST_DEVICE + gpu.index as usize
}

pub fn gpu(device: Device) -> Result<&'static Gpu> {
    machine()?.gpus.get(device.wrapping_sub(FIRST_DEVICE)).ok_or(Error::InvalidArgument)
}

/// Runs the body of the exported function `symbol`, unless a fault takes its place.
pub fn call(symbol: &str, body: impl FnOnce() -> Result<()>) -> u32 {
    suffer(symbol).unwrap_or_else(|| body().map_or_else(|error| error as u32, |()| 0))
}

/// Hangs, aborts, or gives the code that `symbol` must return, as configured.
pub fn suffer(symbol: &str) -> Option<u32> {
    let on_disk;
    let config = match machine() {
        Ok(machine) => &machine.installation.config,
        Err(_) => {
            on_disk = Installation::read(library::folder()?)?;
            &on_disk.config
        }
    };
    if config.crashing.iter().any(|name| name == symbol) {
        std::process::abort();
    }
    if config.hanging.iter().any(|name| name == symbol) {
        loop {
            std::thread::sleep(std::time::Duration::from_secs(3600));
        }
    }
    config.failing.iter().find(|(name, _)| name == symbol).map(|&(_, code)| code)
}
