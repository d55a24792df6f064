//! `libcuda.so.1`: the part of the CUDA driver API that a program needs to keep a GPU busy.
#![cfg(target_os = "linux")]

#[path = "../library.rs"]
mod library;
#[allow(dead_code, reason = "NVML and the installer use the rest")]
#[path = "../machine/mod.rs"]
mod machine;

/// Exports functions whose bodies give a `Result<()>`, as functions that return a `CUresult`.
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            // Identical functions would share an address, and a uprobe on one would fire for all.
            std::hint::black_box(stringify!($name));
            crate::status(|| $body)
        }
    )*};
}

mod context;
mod device;
mod event;
mod kernel;
mod memory;
mod work;

/// The `CUresult` values that can occur.
#[derive(Clone, Copy)]
enum Error {
    InvalidValue = 1,
    OutOfMemory = 2,
    NotInitialized = 3,
    NoDevice = 100,
    InvalidDevice = 101,
    InvalidContext = 201,
    InvalidHandle = 400,
    NotReady = 600,
    ContextIsDestroyed = 709,
}

type Result<T> = std::result::Result<T, Error>;

fn status(call: impl FnOnce() -> Result<()>) -> u32 {
    call().map_or_else(|error| error as u32, |()| 0)
}

fn put<T>(out: library::Out<T>, value: T) -> Result<()> {
    out.ok_or(Error::InvalidValue)?.write(value);
    Ok(())
}
