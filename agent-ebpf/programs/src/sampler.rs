//! What on-CPU time is: a CPU-clock sampler, and the note of file faults that it needs.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::bpf_get_stack;
use aya_ebpf::macros::{btf_tracepoint, perf_event};
use aya_ebpf::programs::{BtfTracePointContext, PerfEventContext};
use whyidle_agent_ebpf::{Activity, Call, Cuda, Detail, ONE_INTERVAL, State, loss};

use crate::account::{confirm_running, window_of};
use crate::classify::{describe_path_walk, in_file_fault};
use crate::cuda;
use crate::files::{describe, file_of, is_in_memory};
use crate::kernel::{
    Registers, Task, call_class, call_detail, current_tid, now_ns, read, read_user,
};
use crate::maps::{at, count_loss};
use crate::sums::add;
use crate::threads::{may_be_traced, traced};

#[perf_event]
pub fn cpu_sample(context: PerfEventContext) -> u32 {
    let Some(thread) = traced(current_tid()) else { return 0 };
    confirm_running(thread);
    // The probes time such a call exactly.
    if thread.probed.call != Cuda::OUTSIDE {
        return 0;
    }
    let task = Task::current();
    let registers = task.registers();
    let number = registers.call_number();
    thread.stack_pointer = registers.get(at!(regs_sp));
    let mut sample = Activity::of(State::RUNNING);
    let call = call_class(number);
    match call {
        _ if task.is_reclaiming() || task.bit(at!(task_in_memstall)) => {
            sample.state = State::MEMORY
        }
        Call::YIELD | Call::POLL | Call::SELECT | Call::EPOLL => sample.state = State::YIELD,
        Call::PATH => describe_path_walk(task, &mut sample),
        Call::DESCRIPTOR | Call::ASYNC_IO => {
            let named = || file_of(task, registers.get(at!(regs_arg0)) as u32);
            describe(if call == Call::ASYNC_IO { thread.ring_file } else { named() }, &mut sample);
            if sample.state != State::FILE && sample.state != State::GPU_DEVICE {
                sample = Activity::of(State::RUNNING);
            }
        }
        _ if number < 0 && in_file_fault(registers, thread) && in_kernel(&context) => {
            sample.state = State::FILE;
            sample.resource[0] = thread.fault_device;
        }
        _ if number < 0 && has_just_paused(registers) => sample.state = State::SPIN,
        _ => {}
    }
    if sample.state == State::FILE {
        sample.detail = if number < 0 { Detail::FAULT } else { call_detail(number) };
    }
    sample.sampled = 1;
    sample.cuda = match cuda::depth(registers, thread.process) {
        // Nothing stands between `sched_yield` and its caller, so an address further up is a stale one.
        Cuda::ON_STACK if call == Call::YIELD => Cuda::OUTSIDE,
        depth => depth,
    };
    if !add(thread.id, window_of(now_ns()), &sample, ONE_INTERVAL) {
        count_loss(loss::EVENTS);
    }
    0
}

/// A spin-wait spends most of its time in one slow instruction, and the interrupt comes after it.
#[inline(always)]
fn has_just_paused(registers: Registers) -> bool {
    const X86_PAUSE: u32 = 0x90f3;
    const ARM_YIELD: u32 = 0xd503_203f;
    const ARM_ISB: u32 = 0xd503_3fdf;
    read_user::<u32>(registers.get(at!(regs_ip)).wrapping_sub(4))
        .is_some_and(|code| code >> 16 == X86_PAUSE || code == ARM_YIELD || code == ARM_ISB)
}

/// A sample of user code has no kernel stack.
#[inline(always)]
fn in_kernel(context: &PerfEventContext) -> bool {
    let mut frame = 0_u64;
    // SAFETY: the helper writes no more than the size that it is given.
    unsafe { bpf_get_stack(context.as_ptr(), (&raw mut frame).cast(), 8, 0) > 0 }
}

/// The saved registers do not hold a fault's address, so note the file as the fault begins.
#[btf_tracepoint(function = "mm_filemap_fault")]
pub fn mm_filemap_fault(context: BtfTracePointContext) -> i32 {
    note_fault(|| context.arg(0));
    0
}

/// Stands in for `mm_filemap_fault` on kernels that lack it.
#[btf_tracepoint(function = "mm_filemap_add_to_page_cache")]
pub fn mm_filemap_add_to_page_cache(context: BtfTracePointContext) -> i32 {
    note_fault(|| read(context.arg(0), at!(page_mapping)));
    0
}

#[inline(always)]
fn note_fault(mapping: impl FnOnce() -> u64) {
    let tid = current_tid();
    if !may_be_traced(tid) {
        return;
    }
    // Most of a DataLoader's faults are in shared memory, and these need no look-up.
    let file_system: u64 = read(read(mapping(), at!(mapping_inode)), at!(inode_super));
    if !is_in_memory(read(file_system, at!(super_magic)))
        && let Some(thread) = traced(tid)
    {
        thread.fault_ip = Task::current().registers().get(at!(regs_ip));
        thread.fault_device = read(file_system, at!(super_device));
    }
}
