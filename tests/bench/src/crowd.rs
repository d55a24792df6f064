//! A job with many threads, which costs its machine little: a feeder, workers and sleepers.

use std::ffi::c_void;
use std::sync::mpsc;
use std::time::Duration;
use std::{env, io, ptr, thread};

use anyhow::{Context, Result, ensure};
use libloading::Library;

const KERNEL_US: u64 = 60_000;
const WORKERS_WAIT: Duration = Duration::from_millis(40);
const BLOCKING_SYNC: u32 = 4;

type Handle = *mut c_void;
type Launch =
    unsafe extern "C" fn(Handle, u32, u32, u32, u32, u32, u32, u32, Handle, Handle, Handle) -> i32;

/// Says `ready`, and goes on until its input closes.
///
/// Ten times a second, the feeder runs a kernel and then wakes each worker, which waits for a timer and
/// answers. So every active thread has several states in every second.
pub fn run(active: usize, sleeping: usize) -> Result<()> {
    let step = open_gpu()?;
    let small = || thread::Builder::new().stack_size(64 << 10);
    small().spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(0)
    })?;
    for _ in 1..sleeping {
        small().spawn(|| thread::sleep(Duration::MAX))?;
    }
    let ((done, answers), mut workers) = (mpsc::channel(), Vec::new());
    for _ in 1..active {
        let ((worker, orders), done) = (mpsc::channel(), done.clone());
        workers.push(worker);
        small().spawn(move || {
            orders.iter().try_for_each(|()| {
                thread::sleep(WORKERS_WAIT);
                done.send(())
            })
        })?;
    }
    println!("ready");
    loop {
        step()?;
        workers.iter().try_for_each(|worker| worker.send(()))?;
        answers.iter().take(workers.len()).for_each(drop);
    }
}

/// Returns what runs one kernel and waits for it.
pub fn open_gpu() -> Result<impl Fn() -> Result<()>> {
    let path = env::var_os("CUDA").context("CUDA must name the simulated libcuda")?;
    // SAFETY: the simulator has the driver API's signatures, and each pointer is to a live value.
    unsafe {
        let cuda = Library::new(path)?;
        let init = cuda.get::<unsafe extern "C" fn(u32) -> i32>(b"cuInit")?;
        let create =
            cuda.get::<unsafe extern "C" fn(&mut Handle, u32, i32) -> i32>(b"cuCtxCreate_v2")?;
        ensure!(init(0) == 0 && create(&mut ptr::null_mut(), BLOCKING_SYNC, 0) == 0, "no GPU");
        let launch = *cuda.get::<Launch>(b"cuLaunchKernel")?;
        let wait = *cuda.get::<unsafe extern "C" fn() -> i32>(b"cuCtxSynchronize")?;
        std::mem::forget(cuda);
        Ok(move || {
            let (mut parameters, none) = ([&KERNEL_US], ptr::null_mut());
            let status =
                launch(none, 1, 1, 1, 1, 1, 1, 0, none, (&raw mut parameters).cast(), none);
            ensure!(status == 0 && wait() == 0, "the kernel did not run");
            Ok(())
        })
    }
}
