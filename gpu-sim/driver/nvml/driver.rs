//! The library's state in one process: its reference count, its handles and its faults.
//!
//! There are no locks, so a forked child carries on, and a hanging call stalls no other.

use std::fs::File;
use std::io::Write;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use crate::machine::live::{self, Live, Slice};
use crate::machine::{Machine, config::Installation, gpu::Gpu};
pub use crate::watched::live;
use crate::{Error, Result, library, watched};

/// An `nvmlDevice_t`: this base plus the GPU's index.
pub type Device = usize;
const FIRST_DEVICE: Device = 0x1000;
/// The same for a MIG slice and its engine's index.
const FIRST_SLICE: Device = 0x2000;
const HANG_STEP: Duration = Duration::from_millis(50);

static REFERENCES: AtomicU32 = AtomicU32::new(0);
/// Device time of the first `nvmlInit`.
static STARTED_US: AtomicU64 = AtomicU64::new(0);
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
        STARTED_US
            .store(last_opened().map_or(0, |machine| machine.installation.clock.now()), SeqCst);
    }
    REFERENCES.fetch_add(1, SeqCst);
    log_client(b"+");
    Ok(())
}

pub fn shutdown() -> Result<()> {
    let released = REFERENCES.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    released.map(|_| log_client(b"-")).map_err(|_| Error::Uninitialized)
}

fn log_client(mark: &[u8]) {
    let open =
        |dir: &std::path::Path| File::options().append(true).open(dir.join(live::CLIENTS_FILE));
    let _ = library::folder().map(|dir| open(dir)?.write_all(mark));
}

/// The GPUs in NVML's order.
pub fn listed() -> Result<Vec<u32>> {
    Ok(live().listed(machine()?.installation.config.gpus))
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

pub fn slice_handle(slice: Slice) -> Device {
    FIRST_SLICE + slice.engine as usize
}

pub fn slice(device: Device) -> Option<Slice> {
    live().slices.into_iter().find(|slice| slice_handle(*slice) == device)
}

/// The card, or a slice's engine. It first suffers the card's faults.
pub fn gpu(device: Device) -> Result<&'static Gpu> {
    let (card, index) = match (device >= FIRST_SLICE).then(|| slice(device)).flatten() {
        Some(slice) => (slice.card as usize, slice.engine as usize),
        None => (device.wrapping_sub(FIRST_DEVICE), device.wrapping_sub(FIRST_DEVICE)),
    };
    let gpu = machine()?.gpus.get(index).ok_or(Error::InvalidArgument)?;
    let live = hang_while(|live| live.hung.contains(&(card as u32)));
    if live.reloaded_us > STARTED_US.load(SeqCst) {
        return Err(Error::Unknown);
    }
    if live.lost.contains(&(card as u32)) { Err(Error::GpuIsLost) } else { Ok(gpu) }
}

/// For the calls that MIG mode takes away.
pub fn whole_gpu(device: Device) -> Result<&'static Gpu> {
    let gpu = gpu(device)?;
    let is_mig = device >= FIRST_SLICE || live().mig.contains(&gpu.index);
    if is_mig { Err(Error::NotSupported) } else { Ok(gpu) }
}

fn hang_while(is_hanging: impl Fn(&Live) -> bool) -> Live {
    loop {
        match live() {
            live if is_hanging(&live) => std::thread::sleep(HANG_STEP),
            live => return live,
        }
        watched::refresh();
    }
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
            std::thread::sleep(Duration::from_secs(3600));
        }
    }
    watched::refresh();
    let live = hang_while(|live| live.hanging.iter().any(|name| name == symbol));
    config
        .failing
        .iter()
        .chain(&live.failing)
        .find(|(name, _)| name == symbol)
        .map(|&(_, code)| code)
}
