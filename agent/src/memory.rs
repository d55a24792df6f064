//! Gives memory back after start-up or a storm, so that a daemon does not keep its worst moment for ever.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};

const LEAST_CAPACITY: usize = 1024;

/// For the tables that each row of evidence is looked up in. Their keys are the kernel's numbers.
pub type QuickMap<Key, Value> = HashMap<Key, Value, foldhash::fast::RandomState>;

/// Shrinks a table that is mostly empty.
pub fn shrink<Key: Eq + Hash, Value>(table: &mut HashMap<Key, Value, impl BuildHasher>) {
    if table.capacity() > 8 * table.len().max(LEAST_CAPACITY) {
        table.shrink_to(2 * table.len());
    }
}

/// glibc keeps what is freed in the middle of its heap until it is asked for it.
pub fn trim() {
    // SAFETY: the call takes no pointer, and may be made at any time.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// glibc would give each thread a heap of its own, whose free top [`trim`] does not reach. Call it
/// before there are threads.
pub fn use_one_heap() {
    // SAFETY: the call takes plain numbers.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}
