//! Whether a thread is inside `libcuda`, from its registers and the top of its stack.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use whyidle_agent_ebpf::Cuda;

use crate::kernel::Registers;
use crate::maps::{STACK_COPY, STACK_WORDS, at, landmarks};

/// There are no frame pointers to follow, and a stack keeps stale return addresses. So the library
/// counts as the caller only below a system library, with none of the program's own code between.
#[inline(never)]
pub fn depth(registers: Registers, process: u64) -> Cuda {
    let Some(found) = landmarks(process).filter(|found| found.cuda[1] != 0) else {
        return Cuda::OUTSIDE;
    };
    let (cuda, [program, python]) = (found.cuda, found.program);
    let ip = registers.get(at!(regs_ip));
    if within(cuda, ip) {
        return Cuda::CALLER;
    }
    if within(program, ip) || within(python, ip) {
        return Cuda::OUTSIDE;
    }
    let Some(copy) = STACK_COPY.get_ptr_mut(0) else { return Cuda::OUTSIDE };
    let stack = registers.get(at!(regs_sp));
    // SAFETY: the copy is this CPU's and has that size; the helper zeroes it if the read fails.
    let words = unsafe {
        bpf_probe_read_user(copy.cast(), (STACK_WORDS * 8) as u32, stack as *const _);
        &*copy
    };
    // Plain arithmetic: a branch for each word would multiply the verifier's work.
    if !may_hold(words, cuda) {
        return Cuda::OUTSIDE;
    }
    let (mut on_stack, mut is_nearest, mut has_program) = (0, 0, 0);
    for word in words {
        let is_cuda = one_if_within(cuda, *word);
        on_stack |= is_cuda;
        is_nearest |= is_cuda & !has_program;
        has_program |= one_if_within(program, *word) | one_if_within(python, *word);
    }
    let in_system = found.system.iter().fold(0, |any, code| any | one_if_within(*code, ip));
    match (on_stack, is_nearest & in_system) {
        (0, _) => Cuda::OUTSIDE,
        (_, 0) => Cuda::ON_STACK,
        _ => Cuda::CALLER,
    }
}

/// Most stacks have no address of the library, and this tells so in a fifth of the instructions.
#[inline(always)]
fn may_hold(words: &[u64; STACK_WORDS], [start, length]: [u64; 2]) -> bool {
    // Halved, so that a borrow shows in the top bit. Volatile, or the compiler keeps all 48 for later.
    let borrow = |word: &u64| {
        // SAFETY: it is a reference.
        let word = unsafe { core::ptr::read_volatile(word) };
        (word.wrapping_sub(start) >> 1).wrapping_sub(length / 2 + 1)
    };
    words.iter().fold(0, |any, word| any | borrow(word)) >> 63 != 0
}

#[inline(always)]
pub fn within([start, length]: [u64; 2], address: u64) -> bool {
    address.wrapping_sub(start) < length
}

#[inline(always)]
fn one_if_within([start, length]: [u64; 2], address: u64) -> u64 {
    let distance = address.wrapping_sub(start);
    (!distance & distance.wrapping_sub(length)) >> 63
}
