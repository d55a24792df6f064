//! whyidle's BPF programs: follow a tree of threads and sum up what each one does.
//!
//! No program hooks system calls or interrupts. For a thread that is not traced, each costs one
//! read of a filter and nothing more.
//!
//! On the path of a context switch, calls cost more than anything else: with the kernel's defences
//! against speculation each return is mispredicted, and a helper makes about three. So that path is
//! inlined, loads directly, and keeps to arrays where it can.

#![no_std]
#![cfg_attr(target_arch = "bpf", feature(asm_experimental_arch))]

mod account;
mod adopt;
mod classify;
mod cuda;
mod event_loop;
mod files;
mod kernel;
mod life;
mod maps;
mod probes;
mod ring;
mod sampler;
mod scheduler;
mod sockets;
mod sums;
mod threads;
mod waker;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can reach this loop.
    loop {}
}
