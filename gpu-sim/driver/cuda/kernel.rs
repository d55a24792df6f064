//! Launching kernels and waiting for them.

use std::collections::VecDeque;
use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use crate::context::{Context, lock};
use crate::device::driver;
use crate::library::Out;
use crate::machine::clock::Clock;
use crate::work::Work;
use crate::{Error, Result, put};

/// With this many kernels unfinished, a launch waits for the oldest.
const QUEUE_DEPTH: usize = 1024;
/// A longer kernel is taken for a wrong argument, which would block the GPU for everybody.
const MAX_KERNEL_US: u64 = 24 * 3600 * 1_000_000;

/// Every module and function is the same one.
const MODULE: usize = 0x1000;
const FUNCTION: usize = 0x2000;
/// The highest of the three handles that name a default stream. No others exist.
const CU_STREAM_PER_THREAD: usize = 2;

/// How a thread waits for the GPU.
#[derive(Clone, Copy)]
pub enum Wait {
    Spin,
    Yield,
    Block,
}

impl Wait {
    /// From the `CU_CTX_SCHED_*` bits of a context's flags.
    pub fn from_flags(flags: u32) -> Result<Wait> {
        match flags & 0x7 {
            0 | 1 => Ok(Wait::Spin),
            2 => Ok(Wait::Yield),
            4 => Ok(Wait::Block),
            _ => Err(Error::InvalidValue),
        }
    }

    pub fn until(self, clock: Clock, end: u64) {
        while let remaining_us @ 1.. = end.saturating_sub(clock.now()) {
            match self {
                Wait::Spin => std::hint::spin_loop(),
                Wait::Yield => std::thread::yield_now(),
                // A futex wait: to a tracer, `nanosleep` is a pause that the program chose.
                Wait::Block => {
                    let (never, mutex) = (Condvar::new(), Mutex::new(()));
                    drop(never.wait_timeout(lock(&mutex), Duration::from_micros(remaining_us)));
                }
            }
        }
    }
}

/// One context's work on its GPU.
pub struct Queue {
    wait: Wait,
    /// When each of the latest launches ends, oldest first.
    ends: Mutex<VecDeque<u64>>,
    last_end: AtomicU64,
}

impl Queue {
    pub fn new(wait: Wait) -> Queue {
        Queue { wait, ends: Mutex::default(), last_end: AtomicU64::new(0) }
    }

    pub fn close(&self, clock: Clock) {
        self.drain(clock);
        *lock(&self.ends) = VecDeque::new();
    }

    /// When the work launched so far will have ended.
    pub fn last_end(&self) -> u64 {
        self.last_end.load(SeqCst)
    }

    pub fn drain(&self, clock: Clock) {
        self.wait.until(clock, self.last_end());
    }
}

pub fn context_of(stream: usize) -> Result<&'static Context> {
    let context = Context::current()?;
    if stream > CU_STREAM_PER_THREAD { Err(Error::InvalidHandle) } else { Ok(context) }
}

/// `parameters[0]` points at the kernel's duration in microseconds.
fn launch(
    dimensions: [u32; 6],
    stream: usize,
    parameters: Option<&Option<&[u8; 8]>>,
) -> Result<()> {
    let Context { gpu, holder, queue, .. } = context_of(stream)?;
    let duration_us =
        u64::from_ne_bytes(*parameters.copied().flatten().ok_or(Error::InvalidValue)?);
    if dimensions.contains(&0) || duration_us > MAX_KERNEL_US {
        return Err(Error::InvalidValue);
    }
    let mut ends = lock(&queue.ends);
    if ends.len() == QUEUE_DEPTH
        && let Some(oldest) = ends.pop_front()
    {
        queue.wait.until(gpu.clock, oldest);
    }
    let end = gpu.timeline().launch(*holder, duration_us);
    ends.push_back(end);
    queue.last_end.store(end, SeqCst);
    Ok(())
}

fn synchronize(stream: usize) -> Result<()> {
    let context = context_of(stream)?;
    context.queue.drain(context.gpu.clock);
    Ok(())
}

export! {
    fn cuModuleLoadData(module: Out<usize>, image: *const c_void) {
        let context = Context::current()?;
        if image.is_null() {
            return Err(Error::InvalidValue);
        }
        Work::LoadModule.perform(context.gpu.clock, driver()?.config());
        put(module, MODULE)
    }

    fn cuModuleGetFunction(function: Out<usize>, module: usize, name: *const c_char) {
        Context::current()?;
        if module != MODULE {
            return Err(Error::InvalidHandle);
        }
        if name.is_null() { Err(Error::InvalidValue) } else { put(function, FUNCTION) }
    }

    fn cuLaunchKernel(
        _function: usize,
        grid_x: u32, grid_y: u32, grid_z: u32,
        block_x: u32, block_y: u32, block_z: u32,
        _shared_bytes: u32,
        stream: usize,
        parameters: Option<&Option<&[u8; 8]>>,
        _extra: *const c_void,
    ) {
        launch([grid_x, grid_y, grid_z, block_x, block_y, block_z], stream, parameters)
    }

    fn cuLaunchKernel_ptsz(
        _function: usize,
        grid_x: u32, grid_y: u32, grid_z: u32,
        block_x: u32, block_y: u32, block_z: u32,
        _shared_bytes: u32,
        stream: usize,
        parameters: Option<&Option<&[u8; 8]>>,
        _extra: *const c_void,
    ) {
        launch([grid_x, grid_y, grid_z, block_x, block_y, block_z], stream, parameters)
    }

    fn cuCtxSynchronize() {
        synchronize(0)
    }

    fn cuCtxSynchronize_v2(handle: usize) {
        driver()?;
        let context = if handle == 0 { Context::current() } else { Context::find(handle) }?;
        context.queue.drain(context.gpu.clock);
        Ok(())
    }

    fn cuStreamSynchronize(stream: usize) {
        synchronize(stream)
    }

    fn cuStreamSynchronize_ptsz(stream: usize) {
        synchronize(stream)
    }

    fn cuStreamQuery(stream: usize) {
        let Context { gpu, queue, .. } = context_of(stream)?;
        if gpu.clock.now() < queue.last_end() { Err(Error::NotReady) } else { Ok(()) }
    }
}
