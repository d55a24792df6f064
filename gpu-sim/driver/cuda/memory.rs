//! Device memory. It is counted, but has no contents.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::context::{Context, lock};
use crate::device::driver;
use crate::library::Out;
use crate::machine::gpu::{Gpu, MEMORY_RESERVED_BYTES, MEMORY_TOTAL_BYTES};
use crate::machine::holders::Slot;
use crate::work::Work;
use crate::{Error, Result};

const AVAILABLE_BYTES: u64 = MEMORY_TOTAL_BYTES - MEMORY_RESERVED_BYTES;
const ALIGNMENT_BYTES: u64 = 512;

/// Sizes by address.
pub type Allocations = BTreeMap<u64, u64>;

/// Addresses are never reused, so a double free is always an error.
static NEXT_ADDRESS: AtomicU64 = AtomicU64::new(0x7000_0000_0000);

pub fn reserve(gpu: &Gpu, slot: &Slot, bytes: u64) -> Result<()> {
    // Adding before checking means that two processes cannot both get the last free bytes.
    slot.memory_bytes.fetch_add(bytes, SeqCst);
    if gpu.holders().used_bytes() > AVAILABLE_BYTES {
        slot.memory_bytes.fetch_sub(bytes, SeqCst);
        return Err(Error::OutOfMemory);
    }
    Ok(())
}

/// A synchronous copy waits for the context's kernels first. The host's buffer is never touched.
fn copy(device: u64, host: *const c_void, bytes: usize) -> Result<()> {
    let context = Context::current()?;
    let bytes = bytes as u64;
    if bytes == 0 {
        return Ok(());
    }
    let last = lock(&context.allocations).range(..=device).next_back().map(|(at, size)| at + size);
    if host.is_null() || last.is_none_or(|end| device.saturating_add(bytes) > end) {
        return Err(Error::InvalidValue);
    }
    context.queue.drain(context.gpu.clock);
    Work::Copy { bytes }.perform(context.gpu.clock, driver()?.config());
    Ok(())
}

export! {
    fn cuMemcpyHtoD_v2(device: u64, host: *const c_void, bytes: usize) {
        copy(device, host, bytes)
    }

    fn cuMemcpyDtoH_v2(host: *mut c_void, device: u64, bytes: usize) {
        copy(device, host, bytes)
    }

    fn cuMemcpyHtoD_v2_ptds(device: u64, host: *const c_void, bytes: usize) {
        copy(device, host, bytes)
    }

    fn cuMemcpyDtoH_v2_ptds(host: *mut c_void, device: u64, bytes: usize) {
        copy(device, host, bytes)
    }

    fn cuMemAlloc_v2(pointer: Out<u64>, bytes: usize) {
        let context = Context::current()?;
        let pointer = pointer.ok_or(Error::InvalidValue)?;
        let bytes = match bytes as u64 {
            0 => return Err(Error::InvalidValue),
            bytes @ 1..=AVAILABLE_BYTES => bytes.next_multiple_of(ALIGNMENT_BYTES),
            _ => return Err(Error::OutOfMemory),
        };
        reserve(context.gpu, context.slot, bytes)?;
        Work::Allocate { bytes }.perform(context.gpu.clock, driver()?.config());
        let address = NEXT_ADDRESS.fetch_add(bytes, SeqCst);
        lock(&context.allocations).insert(address, bytes);
        pointer.write(address);
        Ok(())
    }

    fn cuMemFree_v2(address: u64) {
        let context = Context::current()?;
        if address != 0 {
            let bytes = lock(&context.allocations).remove(&address).ok_or(Error::InvalidValue)?;
            context.slot.memory_bytes.fetch_sub(bytes, SeqCst);
        }
        Ok(())
    }
}
