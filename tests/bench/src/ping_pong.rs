//! Threads on one core that pass a byte round a ring of pipes: one context switch for each pass.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::{mem, thread};

use anyhow::Result;
use nix::time::{ClockId, clock_gettime};

/// Reads a number of switches from each line of its input, and answers with the CPU nanoseconds that each took.
/// With `CUDA` set it holds a GPU, so the agent traces it and searches its stack for the library.
/// Each thread waits on `sites` descriptors in turn. With one, the agent need not search the stack every time.
pub fn run(threads: usize, sites: usize) -> Result<()> {
    let _step = std::env::var_os("CUDA").map(|_| crate::crowd::open_gpu()).transpose()?;
    stay_on_this_core()?;
    let (mut from, mut first) = io::pipe()?;
    for _ in 1..threads {
        let (next, to) = io::pipe()?;
        let from = copies(&mem::replace(&mut from, next), sites)?;
        thread::spawn(move || relay(&from, to));
    }
    let from = copies(&from, sites)?;
    println!("ready");
    let cpu_ns = || -> Result<f64> {
        let now = clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID)?;
        Ok(now.tv_sec() as f64 * 1e9 + now.tv_nsec() as f64)
    };
    for line in io::stdin().lines() {
        let (laps, started_ns) = (line?.parse::<usize>()? / threads, cpu_ns()?);
        for mut from in from.iter().cycle().take(laps) {
            first.write_all(&[0])?;
            from.read_exact(&mut [0])?;
        }
        println!("{}", (cpu_ns()? - started_ns) / (laps * threads) as f64);
    }
    Ok(())
}

fn copies(pipe: &PipeReader, count: usize) -> io::Result<Vec<PipeReader>> {
    (0..count).map(|_| pipe.try_clone()).collect()
}

fn relay(from: &[PipeReader], mut to: PipeWriter) -> io::Result<()> {
    from.iter().cycle().try_for_each(|mut from| {
        from.read_exact(&mut [0])?;
        to.write_all(&[0])
    })
}

/// Under `SCHED_BATCH` a woken thread does not preempt its waker, so every switch is from a thread that blocks.
fn stay_on_this_core() -> io::Result<()> {
    // SAFETY: both structures are plain numbers, and outlive the calls that read them.
    let has_failed = unsafe {
        let mut cores: libc::cpu_set_t = mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut cores);
        libc::sched_setaffinity(0, size_of_val(&cores), &cores) != 0
            || libc::sched_setscheduler(0, libc::SCHED_BATCH, &mem::zeroed()) != 0
    };
    if has_failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}
