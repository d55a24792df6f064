//! Contexts: what makes a process a GPU's holder.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::device::driver;
use crate::kernel::{Queue, Wait};
use crate::library::Out;
use crate::machine::gpu::Gpu;
use crate::machine::holders::{HolderId, Slot};
use crate::memory::{self, Allocations};
use crate::work::Work;
use crate::{Error, Result, put};

/// Device memory that a context takes before any allocation.
const CONTEXT_BYTES: u64 = 416 << 20;

/// Never freed, since another thread may still have a destroyed context as its current one.
pub struct Context {
    pub gpu: &'static Gpu,
    pub holder: HolderId,
    pub slot: &'static Slot,
    pub queue: Queue,
    pub allocations: Mutex<Allocations>,
    /// What was current when this was created, and becomes so again when this is destroyed.
    supplanted: Option<&'static Context>,
    destroyed: AtomicBool,
}

/// A `CUcontext`. It is looked up, never dereferenced.
type Handle = usize;

struct Primary {
    context: &'static Context,
    references: u32,
}

static LIVE: Mutex<BTreeMap<Handle, &Context>> = Mutex::new(BTreeMap::new());
static PRIMARY: Mutex<BTreeMap<c_int, Primary>> = Mutex::new(BTreeMap::new());

thread_local! {
    static CURRENT: Cell<Option<&'static Context>> = const { Cell::new(None) };
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Context {
    pub fn current() -> Result<&'static Context> {
        driver()?;
        let context = CURRENT.get().ok_or(Error::InvalidContext)?;
        if context.destroyed.load(SeqCst) { Err(Error::ContextIsDestroyed) } else { Ok(context) }
    }

    fn create(gpu: &'static Gpu, wait: Wait) -> Result<&'static Context> {
        let (holder, slot) = gpu.holders().claim(gpu.clock.now()).ok_or(Error::OutOfMemory)?;
        memory::reserve(gpu, slot, CONTEXT_BYTES).inspect_err(|_| slot.release())?;
        Work::CreateContext.perform(gpu.clock, driver()?.config());
        let context = Box::leak(Box::new(Context {
            gpu,
            holder,
            slot,
            queue: Queue::new(wait),
            allocations: Mutex::default(),
            supplanted: CURRENT.get(),
            destroyed: AtomicBool::new(false),
        }));
        lock(&LIVE).insert(context.handle(), context);
        Ok(context)
    }

    pub fn find(handle: Handle) -> Result<&'static Context> {
        lock(&LIVE).get(&handle).copied().ok_or(Error::InvalidContext)
    }

    fn destroy(&self) -> Result<()> {
        lock(&LIVE).remove(&self.handle()).ok_or(Error::InvalidContext)?;
        self.destroyed.store(true, SeqCst);
        self.queue.close(self.gpu.clock);
        lock(&self.allocations).clear();
        self.slot.release();
        Ok(())
    }

    fn handle(&self) -> Handle {
        std::ptr::from_ref(self).addr()
    }
}

export! {
    fn cuCtxCreate_v2(handle: Out<Handle>, flags: u32, device: c_int) {
        let gpu = driver()?.gpu(device)?;
        let handle = handle.ok_or(Error::InvalidValue)?;
        let context = Context::create(gpu, Wait::from_flags(flags)?)?;
        CURRENT.set(Some(context));
        handle.write(context.handle());
        Ok(())
    }

    fn cuCtxDestroy_v2(handle: Handle) {
        driver()?;
        if lock(&PRIMARY).values().any(|primary| primary.context.handle() == handle) {
            return Err(Error::InvalidContext);
        }
        let context = Context::find(handle)?;
        if CURRENT.get().map(Context::handle) == Some(handle) {
            CURRENT.set(context.supplanted);
        }
        context.destroy()
    }

    fn cuCtxSetCurrent(handle: Handle) {
        driver()?;
        CURRENT.set((handle != 0).then(|| Context::find(handle)).transpose()?);
        Ok(())
    }

    fn cuCtxGetCurrent(handle: Out<Handle>) {
        driver()?;
        put(handle, CURRENT.get().map_or(0, Context::handle))
    }

    fn cuDevicePrimaryCtxRetain(handle: Out<Handle>, device: c_int) {
        let gpu = driver()?.gpu(device)?;
        let handle = handle.ok_or(Error::InvalidValue)?;
        let mut primaries = lock(&PRIMARY);
        let (context, references) = match primaries.get(&device) {
            Some(primary) => (primary.context, primary.references + 1),
            None => (Context::create(gpu, Wait::Spin)?, 1),
        };
        primaries.insert(device, Primary { context, references });
        handle.write(context.handle());
        Ok(())
    }

    fn cuDevicePrimaryCtxRelease_v2(device: c_int) {
        driver()?.gpu(device)?;
        let mut primaries = lock(&PRIMARY);
        let primary = primaries.get_mut(&device).ok_or(Error::InvalidContext)?;
        primary.references -= 1;
        if primary.references == 0 {
            primary.context.destroy()?;
            primaries.remove(&device);
        }
        Ok(())
    }
}
