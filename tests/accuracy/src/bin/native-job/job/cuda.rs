//! The simulated GPU.

use std::ffi::c_void;
use std::path::PathBuf;
use std::ptr::null;

use anyhow::{Result, ensure};
use libloading::Library;

use super::setting;

const BUFFER_BYTES: usize = 256 << 20;

type Launch = unsafe extern "C" fn(
    usize,
    u32,
    u32,
    u32,
    u32,
    u32,
    u32,
    u32,
    usize,
    *const *const u64,
    *const c_void,
) -> u32;

/// Calls a driver function whose C signature is that of the arguments.
macro_rules! call {
    ($library:expr, $name:literal $(, $argument:expr)*) => {
        // SAFETY: each caller passes what the named function's C declaration requires.
        check($name, unsafe {
            $library.get::<unsafe extern "C" fn($(call!(@infer $argument)),*) -> u32>(
                $name.as_bytes(),
            )?($($argument),*)
        })
    };
    (@infer $argument:expr) => { _ };
}

pub struct Gpu {
    library: Library,
    /// Looked up once: a replay launches tens of thousands of kernels a second.
    launch: Launch,
    context: usize,
    device_buffer: u64,
    host_buffer: Vec<u8>,
}

impl Gpu {
    pub fn open() -> Result<Gpu> {
        // SAFETY: the library is the simulator's, and `Launch` is the function's C signature.
        let (launch, library) = unsafe {
            let library = Library::new(setting::<PathBuf>("CUDA")?)?;
            (*library.get::<Launch>(b"cuLaunchKernel")?, library)
        };
        let (mut context, mut device_buffer, index) = (0usize, 0u64, setting::<i32>("GPU")?);
        call!(library, "cuInit", 0u32)?;
        call!(library, "cuCtxCreate_v2", &raw mut context, 0u32, index)?;
        call!(library, "cuMemAlloc_v2", &raw mut device_buffer, BUFFER_BYTES)?;
        Ok(Gpu { library, launch, context, device_buffer, host_buffer: vec![0; BUFFER_BYTES] })
    }

    /// Lets the calling thread use the GPU too.
    pub fn attach(&self) -> Result<()> {
        call!(self.library, "cuCtxSetCurrent", self.context)
    }

    pub fn launch(&self, duration_us: u64) -> Result<()> {
        let parameters = [&raw const duration_us];
        // SAFETY: the one parameter points at the duration, as the simulator requires.
        let status =
            unsafe { (self.launch)(0, 1, 1, 1, 1, 1, 1, 0, 0, parameters.as_ptr(), null()) };
        check("cuLaunchKernel", status)
    }

    pub fn synchronize(&self) -> Result<()> {
        call!(self.library, "cuCtxSynchronize")
    }

    /// Copies as many bytes as take this long.
    pub fn copy(&self, duration_us: u64) -> Result<()> {
        let bytes = (duration_us << 30) / setting::<u64>("COPY_US_PER_GIB")?;
        let host = &self.host_buffer[..BUFFER_BYTES.min(bytes as usize)];
        call!(self.library, "cuMemcpyHtoD_v2", self.device_buffer, host.as_ptr(), host.len())
    }
}

fn check(name: &str, status: u32) -> Result<()> {
    ensure!(status == 0, "{name} returned {status}");
    Ok(())
}
