//! The maps, and the settings that the agent fills in at load.

use core::mem::MaybeUninit;

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, PerCpuArray, RingBuf};
use whyidle_agent_ebpf::{EVENT_RING_BYTES, Landmarks, MAX_THREADS, Settings, loss};

/// A spin in `libcuda` mostly runs in libc or the vDSO, a few frames further down.
pub const STACK_WORDS: usize = 48;

#[unsafe(no_mangle)]
pub static SETTINGS: MaybeUninit<Settings> = MaybeUninit::zeroed();

#[map]
pub static LANDMARKS: HashMap<u64, Landmarks> = HashMap::with_max_entries(MAX_THREADS / 4, 0);

#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(EVENT_RING_BYTES, 0);

/// The agent's thread whose children are to be traced, or 0.
#[map]
pub static SPAWNER: Array<u32> = Array::with_max_entries(1, 0);

#[map]
static LOSSES: PerCpuArray<u64> = PerCpuArray::with_max_entries(loss::SLOTS, 0);

/// Too large for the BPF stack. Its users all run with interrupts off.
#[map]
pub static STACK_COPY: PerCpuArray<[u64; STACK_WORDS]> = PerCpuArray::with_max_entries(1, 0);

/// Reads one member of [`SETTINGS`]. The verifier sees it as a constant.
macro_rules! setting {
    ($($member:tt)+) => {
        // SAFETY: the static is initialized. Volatile, since the loader replaces its zeros.
        unsafe { (&raw const (*$crate::maps::SETTINGS.as_ptr()).$($member)+).read_volatile() }
    };
}
pub(crate) use setting;

/// The offset of a kernel field.
macro_rules! at {
    ($field:ident) => {
        $crate::maps::setting!(layout.$field)
    };
}
pub(crate) use at;

#[inline(always)]
pub fn landmarks(process: u64) -> Option<&'static Landmarks> {
    // SAFETY: entries are preallocated plain numbers.
    unsafe { LANDMARKS.get(process) }
}

/// Sends an event. The agent polls, because waking it from inside the scheduler would cost more.
#[inline(always)]
pub fn send<T>(event: &T) {
    if EVENTS.output::<T>(event, BPF_RB_NO_WAKEUP.into()).is_err() {
        count_loss(loss::EVENTS);
    }
}

#[inline(always)]
pub fn count_loss(slot: u32) {
    if let Some(count) = LOSSES.get_ptr_mut(slot) {
        // SAFETY: the slot belongs to this CPU.
        unsafe { *count += 1 };
    }
}
