//! Gives memory back after start-up or a storm, so that a daemon does not keep its worst moment for ever.

use std::collections::HashMap;
use std::ffi::{c_int, c_void};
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

/// Unmaps the pages of this program's file, of which start-up has touched many for the last time: the
/// relocations, the command line, the BPF loader. Those still needed come back from the page cache.
pub fn release_code() {
    unsafe extern "C" fn release(
        object: *mut libc::dl_phdr_info,
        _: usize,
        _: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a live description, with that many headers.
        let (base, headers) = unsafe {
            let object = &*object;
            (
                object.dlpi_addr,
                std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()),
            )
        };
        let page = procfs::page_size() as usize;
        for header in
            headers.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W == 0)
        {
            let start = (base + header.p_vaddr) as usize;
            let (from, to) = (start.next_multiple_of(page), start + header.p_filesz as usize);
            let length = to.saturating_sub(from) / page * page;
            // SAFETY: these whole pages are mapped from the file and never written, so they read the same again.
            unsafe { libc::madvise(from as *mut c_void, length, libc::MADV_DONTNEED) };
        }
        // The first object is the program itself.
        1
    }
    // SAFETY: the callback has the signature that the call expects, and uses no data.
    unsafe { libc::dl_iterate_phdr(Some(release), std::ptr::null_mut()) };
}
