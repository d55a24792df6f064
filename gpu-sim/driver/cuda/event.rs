//! Events: points in a context's work that a thread can wait for.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::context::{Context, lock};
use crate::device::driver;
use crate::kernel::{Wait, context_of};
use crate::library::Out;
use crate::machine::clock::Clock;
use crate::{Error, Result};

const CU_EVENT_BLOCKING_SYNC: u32 = 1;
/// Blocking, without timing, and between processes.
const KNOWN_FLAGS: u32 = 0x7;

/// A `CUevent`. Handles are never reused.
type Handle = usize;

#[derive(Clone, Copy)]
struct Event {
    clock: Clock,
    wait: Wait,
    /// When the work before it ends. An event that was never recorded is complete.
    end: u64,
}

static EVENTS: Mutex<BTreeMap<Handle, Event>> = Mutex::new(BTreeMap::new());
static NEXT_HANDLE: AtomicUsize = AtomicUsize::new(0x3000);

fn record(handle: Handle, stream: usize) -> Result<()> {
    let end = context_of(stream)?.queue.last_end();
    lock(&EVENTS).get_mut(&handle).ok_or(Error::InvalidHandle)?.end = end;
    Ok(())
}

export! {
    fn cuEventCreate(handle: Out<Handle>, flags: u32) {
        let clock = Context::current()?.gpu.clock;
        let handle = handle.filter(|_| flags & !KNOWN_FLAGS == 0).ok_or(Error::InvalidValue)?;
        let wait = if flags & CU_EVENT_BLOCKING_SYNC == 0 { Wait::Spin } else { Wait::Block };
        let handle = *handle.write(NEXT_HANDLE.fetch_add(1, SeqCst));
        lock(&EVENTS).insert(handle, Event { clock, wait, end: 0 });
        Ok(())
    }

    fn cuEventRecord(handle: Handle, stream: usize) {
        record(handle, stream)
    }

    fn cuEventRecord_ptsz(handle: Handle, stream: usize) {
        record(handle, stream)
    }

    fn cuEventSynchronize(handle: Handle) {
        driver()?;
        let event = lock(&EVENTS).get(&handle).copied().ok_or(Error::InvalidHandle)?;
        event.wait.until(event.clock, event.end);
        Ok(())
    }

    fn cuEventDestroy_v2(handle: Handle) {
        driver()?;
        lock(&EVENTS).remove(&handle).map(drop).ok_or(Error::InvalidHandle)
    }
}
