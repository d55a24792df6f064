//! One GPU's file: the state that clients map, followed by the archive of its timeline.

use std::ffi::{c_int, c_long, c_void};
use std::fs::{File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;

use super::clock::Clock;
use super::config::Installation;
use super::holders::Holders;
use super::timeline::{Ring, Timeline};

pub const MEMORY_TOTAL_BYTES: u64 = 80 << 30;
/// Kept by the driver, and never available to a process.
pub const MEMORY_RESERVED_BYTES: u64 = 512 << 20;

const PROT_READ_WRITE: c_int = 1 | 2;
const MAP_SHARED: c_int = 1;

unsafe extern "C" {
    fn mmap(
        address: *mut c_void,
        length: usize,
        protection: c_int,
        flags: c_int,
        fd: c_int,
        offset: c_long,
    ) -> *mut c_void;
    fn munmap(address: *mut c_void, length: usize) -> c_int;
}

/// Atomic integers throughout, so that any bytes are valid and other processes may write them.
#[repr(C)]
struct State {
    energy_mj: AtomicU64,
    holders: Holders,
    ring: Ring,
}

pub struct Gpu {
    pub index: u32,
    pub clock: Clock,
    path: PathBuf,
    state: *mut State,
}

// SAFETY: the mapping belongs to no thread, and holds only atomics.
unsafe impl Send for Gpu {}
// SAFETY: as for `Send`.
unsafe impl Sync for Gpu {}

impl Gpu {
    pub fn create(dir: &Path, installation: &Installation, index: u32) -> io::Result<()> {
        let file = File::create_new(state_path(dir, installation, index))?;
        file.set_len(size_of::<State>() as u64)?;
        // Open to every user, like /dev/nvidia0.
        file.set_permissions(Permissions::from_mode(0o666))?;
        Gpu::open(dir, installation, index)?.timeline().begin();
        Ok(())
    }

    pub fn open(dir: &Path, installation: &Installation, index: u32) -> io::Result<Gpu> {
        let path = state_path(dir, installation, index);
        let file = File::options().read(true).write(true).open(&path)?;
        let length = size_of::<State>();
        if file.metadata()?.len() < length as u64 {
            return Err(io::Error::other(format!("{} is truncated", path.display())));
        }
        let anywhere = std::ptr::null_mut();
        // SAFETY: a new mapping, at an address that the kernel picks, overlaps nothing.
        let state =
            unsafe { mmap(anywhere, length, PROT_READ_WRITE, MAP_SHARED, file.as_raw_fd(), 0) };
        if state as isize == -1 {
            return Err(io::Error::last_os_error());
        }
        Ok(Gpu { index, clock: installation.clock, path, state: state.cast() })
    }

    pub fn holders(&self) -> &Holders {
        &self.state().holders
    }

    pub fn timeline(&self) -> Timeline<'_> {
        Timeline {
            ring: &self.state().ring,
            clock: self.clock,
            archive: &self.path,
            archive_offset: size_of::<State>() as u64,
        }
    }

    /// The highest energy reading given to any client.
    pub fn energy_mj(&self) -> &AtomicU64 {
        &self.state().energy_mj
    }

    fn state(&self) -> &State {
        // SAFETY: the mapping is page-aligned, as long as a `State`, and lasts until `drop`.
        unsafe { &*self.state }
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // SAFETY: this is the mapping made in `open`, and every borrow of it has ended.
        unsafe { munmap(self.state.cast(), size_of::<State>()) };
    }
}

fn state_path(dir: &Path, installation: &Installation, index: u32) -> PathBuf {
    dir.join(installation.uuid_text(index) + ".state")
}
