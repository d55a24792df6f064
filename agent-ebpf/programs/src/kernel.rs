//! Reads of kernel and user memory. A read that fails gives zero.

use aya_ebpf::helpers::{
    bpf_get_current_pid_tgid, bpf_get_current_task_btf, bpf_ktime_get_ns, bpf_probe_read_kernel,
    bpf_probe_read_user, bpf_task_pt_regs,
};
use whyidle_agent_ebpf::{ABSENT, CAST_PLACEHOLDER, Call, Detail, MAX_SYSTEM_CALLS};

use crate::maps::{at, setting};

/// The bit of [`Task::preempt_count`] that is set in a soft interrupt.
pub const SERVING_SOFTIRQ: u32 = 0x100;

#[inline(always)]
pub fn now_ns() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_ktime_get_ns() }
}

/// From the kernel itself, and not by an offset: so the self-check fails if [`Task::tid`] is wrong.
#[inline(always)]
pub fn current_tid() -> u32 {
    bpf_get_current_pid_tgid() as u32
}

/// A direct load where the kernel can cast any address, and else a helper's call.
#[inline(always)]
pub fn read<T: Copy + Default>(object: u64, offset: u32) -> T {
    let word_type = setting!(word_type);
    if size_of::<T>() <= size_of::<u64>() && word_type != 0 {
        // SAFETY: the agent makes this a call of `bpf_rdonly_cast`, which the verifier then removes.
        let cast: extern "C" fn(u64, u64) -> u64 =
            unsafe { core::mem::transmute(CAST_PLACEHOLDER as usize) };
        return load(cast(object + u64::from(offset), word_type.into()), 0);
    }
    // SAFETY: the helper survives a bad address, and every `T` used here is plain numbers.
    unsafe { bpf_probe_read_kernel((object + u64::from(offset)) as *const T) }.unwrap_or_default()
}

#[inline(always)]
pub fn read_user<T>(address: u64) -> Option<T> {
    // SAFETY: as in `read`.
    unsafe { bpf_probe_read_user(address as *const T) }.ok()
}

/// A direct load on every kernel, from an object whose type the verifier knows: a task, its
/// registers, or what was loaded from such an object. Behind a pointer to a pointer, it knows none.
#[inline(always)]
pub fn load<T: Copy>(object: u64, offset: u32) -> T {
    // SAFETY: the offset is a constant to the verifier, which checks it against the type, and the
    // kernel turns a load from a bad address into zero.
    unsafe { ((object + u64::from(offset)) as *const T).read_volatile() }
}

/// As [`load`], for a pointer. The verifier takes some to be possibly null.
#[inline(always)]
pub fn follow(object: u64, offset: u32) -> Option<u64> {
    Some(load(object, offset)).filter(|pointer| *pointer != 0)
}

/// A `task_struct` whose type the verifier knows.
#[derive(Clone, Copy)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper takes no arguments.
        Self(unsafe { bpf_get_current_task_btf() } as u64)
    }

    #[inline(always)]
    pub fn word(self, offset: u32) -> u32 {
        load(self.0, offset)
    }

    #[inline(always)]
    pub fn tid(self) -> u32 {
        self.word(at!(task_tid))
    }

    #[inline(always)]
    pub fn bit(self, bit_offset: u32) -> bool {
        bit_offset != ABSENT && (load::<u8>(self.0, bit_offset / 8) >> (bit_offset % 8)) & 1 == 1
    }

    /// Newer kernels throttle each task; older ones, its whole queue.
    #[inline(always)]
    pub fn is_throttled(self) -> bool {
        let (task, queue) = (at!(task_throttled), at!(cfs_rq_throttles));
        if task != ABSENT {
            return load::<u8>(self.0, task) != 0;
        }
        queue != ABSENT
            && follow(self.0, at!(task_cfs_rq)).is_some_and(|it| load::<u32>(it, queue) != 0)
    }

    /// Unlike `in_memstall`, this is kept even where pressure accounting is off.
    #[inline(always)]
    pub fn is_reclaiming(self) -> bool {
        const PF_MEMALLOC: u32 = 0x800;
        self.word(at!(task_flags)) & PF_MEMALLOC != 0
    }

    /// The kernel's own record of the current task's interrupt nesting, which spares a hook on every
    /// interrupt. On x86 it is a per-CPU variable, at a fixed distance from the CPU's run queue.
    #[inline(always)]
    pub fn preempt_count(self) -> u32 {
        if at!(task_preempt_count) != ABSENT {
            return read(self.0, at!(task_preempt_count));
        }
        let Some(queue) = follow(self.0, at!(task_cfs_rq)) else { return 0 };
        let Some(run_queue) = follow(queue, at!(cfs_rq_run_queue)) else { return 0 };
        read(run_queue.wrapping_add_signed(setting!(run_queue_to_preempt_count)), 0)
    }

    /// The user registers that were saved when it entered the kernel.
    #[inline(always)]
    pub fn registers(self) -> Registers {
        // SAFETY: the verifier checks that this is a task.
        Registers(unsafe { bpf_task_pt_regs(self.0 as *mut _) } as u64)
    }
}

#[derive(Clone, Copy)]
pub struct Registers(u64);

impl Registers {
    #[inline(always)]
    pub fn get(self, offset: u32) -> u64 {
        load(self.0, offset)
    }

    /// The system call in progress; negative in a page fault or an interrupt.
    #[inline(always)]
    pub fn call_number(self) -> i32 {
        load(self.0, at!(regs_call))
    }
}

#[inline(always)]
pub fn call_class(number: i32) -> Call {
    call_index(number).map_or(Call::OTHER, |index| setting!(calls[index]))
}

#[inline(always)]
pub fn call_detail(number: i32) -> Detail {
    call_index(number).map_or(Detail::NONE, |index| setting!(details[index]))
}

#[inline(always)]
fn call_index(number: i32) -> Option<usize> {
    // The verifier loses the first bound when the compiler keeps two copies of the number.
    ((number as usize) < MAX_SYSTEM_CALLS)
        .then(|| core::hint::black_box(number as usize) % MAX_SYSTEM_CALLS)
}
