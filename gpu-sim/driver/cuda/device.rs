//! Initialization, and the GPUs that this process may see.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::library::{self, Out};
use crate::machine::config::{Config, Installation};
use crate::machine::{Machine, gpu::Gpu};
use crate::{Error, Result, put};

type ForkHandler = Option<extern "C" fn()>;

unsafe extern "C" {
    safe fn pthread_atfork(prepare: ForkHandler, parent: ForkHandler, child: ForkHandler) -> c_int;
}

pub struct Driver {
    machine: Machine,
    /// NVML indices, in CUDA's order.
    visible: Vec<u32>,
}

static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();

/// CUDA is unusable in a child forked after `cuInit`. Checking that first also keeps the child away
/// from locks that its parent's other threads held.
static FORKED: AtomicBool = AtomicBool::new(false);

pub fn driver() -> Result<&'static Driver> {
    match DRIVER.get() {
        Some(Ok(driver)) if !FORKED.load(Relaxed) => Ok(driver),
        _ => Err(Error::NotInitialized),
    }
}

impl Driver {
    fn load() -> Result<Driver> {
        extern "C" fn note_fork() {
            FORKED.store(true, Relaxed);
        }
        pthread_atfork(None, None, Some(note_fork));

        let dir = library::folder().ok_or(Error::NoDevice)?;
        let installation = Installation::read(dir).ok_or(Error::NoDevice)?;
        let visible = visible_gpus(&installation);
        if visible.is_empty() {
            return Err(Error::NoDevice);
        }
        let machine = Machine::open(dir, installation).map_err(|_| Error::NoDevice)?;
        Ok(Driver { machine, visible })
    }

    pub fn config(&self) -> &Config {
        &self.machine.installation.config
    }

    pub fn gpu(&self, device: c_int) -> Result<&Gpu> {
        let index = usize::try_from(device).ok().and_then(|device| self.visible.get(device));
        Ok(&self.machine.gpus[*index.ok_or(Error::InvalidDevice)? as usize])
    }

    fn uuid(&self, device: c_int) -> Result<[u8; 16]> {
        Ok(self.machine.installation.uuid(self.gpu(device)?.index).to_be_bytes())
    }
}

/// `CUDA_VISIBLE_DEVICES` lists indices or UUID prefixes, and ends at its first invalid entry.
fn visible_gpus(installation: &Installation) -> Vec<u32> {
    let all = 0..installation.config.gpus;
    let Some(list) = std::env::var_os("CUDA_VISIBLE_DEVICES") else { return all.collect() };
    let mut visible = Vec::new();
    for entry in list.to_string_lossy().split(',').map(str::trim) {
        let named = all.clone().find(|&index| {
            let by_uuid =
                entry.len() > "GPU-".len() && installation.uuid_text(index).starts_with(entry);
            by_uuid || entry.parse() == Ok(index)
        });
        match named {
            Some(index) if !visible.contains(&index) => visible.push(index),
            _ => break,
        }
    }
    visible
}

export! {
    fn cuInit(flags: u32) {
        if flags != 0 {
            return Err(Error::InvalidValue);
        }
        if FORKED.load(Relaxed) {
            return Err(Error::NotInitialized);
        }
        DRIVER.get_or_init(Driver::load).as_ref().map(drop).map_err(|&error| error)
    }

    fn cuDriverGetVersion(version: Out<c_int>) {
        put(version, library::CUDA_VERSION)
    }

    fn cuDeviceGetCount(count: Out<c_int>) {
        put(count, driver()?.visible.len() as c_int)
    }

    fn cuDeviceGet(device: Out<c_int>, ordinal: c_int) {
        driver()?.gpu(ordinal)?;
        put(device, ordinal)
    }

    fn cuDeviceGetName(name: *mut u8, length: c_int, device: c_int) {
        let driver = driver()?;
        driver.gpu(device)?;
        let length = u32::try_from(length).map_err(|_| Error::InvalidValue)?;
        // SAFETY: the API requires a buffer of `length` bytes.
        let name = unsafe { library::array(name, length) }.ok_or(Error::InvalidValue)?;
        library::fill_c_string(name, &driver.machine.installation.gpu_name());
        Ok(())
    }

    fn cuDeviceGetUuid(uuid: Out<[u8; 16]>, device: c_int) {
        put(uuid, driver()?.uuid(device)?)
    }

    fn cuDeviceGetUuid_v2(uuid: Out<[u8; 16]>, device: c_int) {
        put(uuid, driver()?.uuid(device)?)
    }
}
