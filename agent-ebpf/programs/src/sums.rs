//! The sums of each window. Most have a seat in an array, which takes no call to reach; the rest are in a hash map.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};
use whyidle_agent_ebpf::{Activity, MAX_SUMS, SEATS, Seat, Sum, SumKey};

use crate::maps::setting;

#[map]
static SEATED_SUMS: Array<Seat> = Array::with_max_entries(SEATS as u32, BPF_F_MMAPABLE);

/// By the key's digest.
#[map]
static SUMS: HashMap<u64, Sum> = HashMap::with_max_entries(MAX_SUMS, 0);

/// Adds to a sum. False if the tables are full.
#[inline(always)]
pub fn add(thread: u64, window: u64, activity: &Activity, amount: u64) -> bool {
    let sum = Sum { key: SumKey { thread, window, activity: *activity }, amount };
    let digest = sum.key.digest();
    let Some(seat) = SEATED_SUMS.get_ptr_mut(Seat::of(digest) as u32) else { return false };
    // SAFETY: the seat is plain numbers, and a thread changes state on one CPU at a time.
    unsafe {
        if (*seat).digest == digest {
            (*seat).sum.amount += amount;
            return true;
        }
    }
    add_elsewhere(seat, digest, &sum)
}

#[inline(never)]
fn add_elsewhere(seat: *mut Seat, digest: u64, sum: &Sum) -> bool {
    let takes_seats = setting!(takes_seats) != 0;
    // SAFETY: the seat is this sum's alone once it is taken, and an entry outlasts the program's run.
    unsafe {
        if takes_seats && (*seat).digest == 0 && take(&raw mut (*seat).digest, digest) {
            (*seat).sum = *sum;
        } else if let Some(known) = SUMS.get_ptr_mut(digest) {
            (*known).amount += sum.amount;
        } else {
            return SUMS.insert(digest, sum, 0).is_ok();
        }
    }
    true
}

/// Sets a word if it is zero. Rust has no atomic types for BPF.
///
/// # Safety
/// The word must be in a map.
#[inline(always)]
unsafe fn take(word: *mut u64, value: u64) -> bool {
    #[cfg(target_arch = "bpf")]
    {
        let mut before = 0_u64;
        // SAFETY: the caller vouches for the word.
        unsafe {
            core::arch::asm!("r0 = cmpxchg_64(r1 + 0, r0, r2)", in("r1") word, in("r2") value, inout("r0") before)
        };
        before == 0
    }
    #[cfg(not(target_arch = "bpf"))]
    {
        let _ = (word, value);
        false
    }
}
