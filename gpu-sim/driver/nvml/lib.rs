//! `libnvidia-ml.so.1`: NVML's view of the simulated GPUs.
//!
//! With `--cfg minimal`, only the calls in `essential` are exported.
#![cfg(target_os = "linux")]

#[path = "../library.rs"]
mod library;
#[allow(dead_code, reason = "CUDA and the installer use the rest")]
#[path = "../machine/mod.rs"]
mod machine;

/// Exports functions whose bodies give a `Result<()>`, as functions that return an `nvmlReturn_t`
/// and suffer the faults configured under their names.
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            crate::driver::call(stringify!($name), || $body)
        }
    )*};
}

mod driver;
mod essential;
#[cfg(not(minimal))]
mod events;
#[cfg(not(minimal))]
mod identity;
#[cfg(not(minimal))]
mod mig;
mod periods;
#[cfg(not(minimal))]
mod processes;
#[cfg(not(minimal))]
mod samples;
#[cfg(not(minimal))]
mod sensors;
mod watched;

/// The `nvmlReturn_t` values that the library gives of its own accord.
#[derive(Clone, Copy)]
enum Error {
    Uninitialized = 1,
    InvalidArgument = 2,
    NotSupported = 3,
    NotFound = 6,
    InsufficientSize = 7,
    DriverNotLoaded = 9,
    Timeout = 10,
    GpuIsLost = 15,
    ArgumentVersionMismatch = 25,
    Unknown = 999,
}

type Result<T> = std::result::Result<T, Error>;

fn put<T>(out: library::Out<T>, value: T) -> Result<()> {
    out.ok_or(Error::InvalidArgument)?.write(value);
    Ok(())
}

/// # Safety
/// `buffer` must be NULL, or valid for `length` writes.
unsafe fn put_text(buffer: *mut u8, length: u32, text: &str) -> Result<()> {
    // SAFETY: the caller vouches for the buffer.
    let buffer = unsafe { library::array(buffer, length) }.ok_or(Error::InvalidArgument)?;
    if buffer.len() <= text.len() {
        return Err(Error::InsufficientSize);
    }
    library::fill_c_string(buffer, text);
    Ok(())
}
