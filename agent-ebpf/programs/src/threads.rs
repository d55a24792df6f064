//! The table of traced threads, behind a filter that spares other threads a hash look-up.

use aya_ebpf::bindings::{BPF_EXIST, BPF_NOEXIST};
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use whyidle_agent_ebpf::{MAX_THREADS, Thread};

const FILTER_SLOTS: usize = 1 << 16;

#[map]
static THREADS: HashMap<u32, Thread> = HashMap::with_max_entries(MAX_THREADS, 0);

/// At least as many as the traced threads whose ids end in these bits. When the agent removes an
/// entry the count stays, which costs a look-up and nothing else.
#[unsafe(no_mangle)]
static mut FILTER: [u32; FILTER_SLOTS] = [0; FILTER_SLOTS];

#[inline(always)]
pub fn may_be_traced(tid: u32) -> bool {
    // SAFETY: the slot is inside the filter.
    unsafe { slot(tid).read_volatile() != 0 }
}

/// The entry of a traced thread.
#[inline(always)]
pub fn traced(tid: u32) -> Option<&'static mut Thread> {
    if !may_be_traced(tid) {
        return None;
    }
    // SAFETY: entries are preallocated, so the pointer stays valid. A waker on another CPU may write at the
    // same time; every field is a plain number, and the worst case is one lost interval.
    THREADS.get_ptr_mut(tid).map(|thread| unsafe { &mut *thread })
}

/// False if the thread is traced already, or finds no room.
#[inline(always)]
pub fn add(tid: u32, thread: &Thread) -> bool {
    count(tid, 1);
    let is_added = THREADS.insert(tid, thread, BPF_NOEXIST.into()).is_ok();
    if !is_added {
        count(tid, -1);
    }
    is_added
}

/// False if it finds no room.
#[inline(always)]
pub fn add_or_replace(tid: u32, thread: &Thread) -> bool {
    add(tid, thread) || THREADS.insert(tid, thread, BPF_EXIST.into()).is_ok()
}

#[inline(always)]
pub fn remove(tid: u32) {
    if THREADS.remove(tid).is_ok() {
        count(tid, -1);
    }
}

#[inline(always)]
fn slot(tid: u32) -> *mut u32 {
    (&raw mut FILTER).cast::<u32>().wrapping_add(tid as usize % FILTER_SLOTS)
}

/// Rust has no atomic types for BPF. This is the one atomic instruction that every kernel has.
#[inline(always)]
fn count(tid: u32, change: i64) {
    #[cfg(target_arch = "bpf")]
    // SAFETY: the slot is inside the filter.
    unsafe {
        core::arch::asm!("lock *(u32 *)({0} + 0) += {1}", in(reg) slot(tid), in(reg) change);
    }
    #[cfg(not(target_arch = "bpf"))]
    let _ = (tid, change);
}
