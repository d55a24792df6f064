//! The four driver calls that the demo's training loop makes.

use std::ffi::{c_int, c_uint, c_void};
use std::path::Path;
use std::ptr::null_mut;
use std::time::Duration;

use anyhow::{Result, ensure};
use libloading::Library;

type Handle = *mut c_void;
type Init = unsafe extern "C" fn(c_uint) -> c_int;
type CreateContext = unsafe extern "C" fn(*mut Handle, c_uint, c_int) -> c_int;
type Synchronize = unsafe extern "C" fn() -> c_int;
#[rustfmt::skip]
type Launch = unsafe extern "C" fn(
    Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *mut Handle, *mut Handle,
) -> c_int;

pub struct Cuda(Library);

impl Cuda {
    /// Takes the first GPU.
    pub fn open(library: &Path) -> Result<Self> {
        // SAFETY: the library is the simulator's, and the signatures are those of CUDA's driver API.
        unsafe {
            let library = Library::new(library)?;
            check(library.get::<Init>(b"cuInit")?(0))?;
            check(library.get::<CreateContext>(b"cuCtxCreate_v2")?(&mut null_mut(), 0, 0))?;
            Ok(Self(library))
        }
    }

    /// Launches one kernel of that length, and waits for it.
    pub fn step(&self, length: Duration) -> Result<()> {
        let mut microseconds = length.as_micros() as u64;
        let mut parameters = [(&raw mut microseconds).cast()];
        // SAFETY: as in `open`; the parameters outlive the call.
        unsafe {
            let launch = self.0.get::<Launch>(b"cuLaunchKernel")?;
            check(launch(
                null_mut(),
                1,
                1,
                1,
                1,
                1,
                1,
                0,
                null_mut(),
                parameters.as_mut_ptr(),
                null_mut(),
            ))?;
            check(self.0.get::<Synchronize>(b"cuCtxSynchronize")?())
        }
    }
}

fn check(code: c_int) -> Result<()> {
    ensure!(code == 0, "the simulated driver gave CUDA error {code}");
    Ok(())
}
