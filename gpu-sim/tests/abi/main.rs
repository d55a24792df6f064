//! The two libraries, driven through their C ABI as any client would drive them.
#![cfg(target_os = "linux")]

/// Calls a library function by name and gives its return code. The C signature is taken from the
/// arguments, so each must have the type that NVIDIA's header gives it.
macro_rules! call {
    ($library:expr, $name:expr $(, $argument:expr)*) => {
        // SAFETY: each test passes what the named function's C declaration requires.
        unsafe {
            let function: libloading::Symbol<unsafe extern "C" fn($(call!(@infer $argument)),*) -> u32> =
                $library.get($name.as_bytes()).unwrap();
            function($($argument),*)
        }
    };
    (@infer $argument:expr) => { _ };
}

mod child;
mod cuda;
mod driver_work;
mod faults;
mod nvml;
mod processes;
mod rig;
mod second_client;
