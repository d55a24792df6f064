//! Finds the threads that have called `libcuda`, by the return addresses left on their stacks.
//!
//! A thread that only launches kernels spends too little time there to be sampled.

use crate::proc::files::Memory;

/// A call from Python or C++ goes this much deeper than the place where a thread usually is.
const DEPTH_BYTES: u64 = 16 << 10;
const PAGE_BYTES: u64 = 4096;

pub fn has_called(pid: i32, stack_pointer: u64, [start, length]: [u64; 2]) -> bool {
    let mut memory = Memory::of(pid);
    let top = stack_pointer & !(PAGE_BYTES - 1);
    // Downwards, up to the guard page.
    let pages =
        (0..=DEPTH_BYTES / PAGE_BYTES).map_while(|index| top.checked_sub(index * PAGE_BYTES));
    pages
        .map(|address| memory.words(address, PAGE_BYTES as usize / 8))
        .take_while(|words| !words.is_empty())
        .flatten()
        .any(|word| word.wrapping_sub(start) < length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_below_the_stack_pointer_is_found_and_one_too_deep_is_not() {
        let mut stack = vec![0_u64; 8192];
        let (code, pid) = ([0x7123_0000_0000, 0x1000], std::process::id() as i32);
        let pointer = (&raw const stack[8000]).addr() as u64;
        stack[100] = code[0] + 8;
        std::hint::black_box(&stack);
        assert!(!has_called(pid, pointer, code));
        stack[7000] = code[0] + 8;
        std::hint::black_box(&stack);
        assert!(has_called(pid, pointer, code));
    }
}
