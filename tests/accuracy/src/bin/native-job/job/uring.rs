//! Reads through io_uring, where the call that waits does not name the descriptor.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use io_uring::{IoUring, opcode, squeue::Entry, types::Fd};

use super::{WORK_MS, about, ask, connect, setting};

const READ_BYTES: usize = 1 << 20;
const DEPTH: usize = 4;
/// What `O_DIRECT` requires of a buffer.
const ALIGNMENT: usize = 4096;

pub fn file_reader() -> Result<impl FnMut() -> Result<()>> {
    let path = setting::<PathBuf>("SCRATCH")?.join("dataset.bin");
    let file = File::options().read(true).custom_flags(libc::O_DIRECT).open(path)?;
    let mut offsets = (0..file.metadata()?.len()).step_by(READ_BYTES).cycle();
    let mut ring = IoUring::new(DEPTH as u32)?;
    let memory = vec![0u8; DEPTH * READ_BYTES + ALIGNMENT].leak();
    let skipped = memory.as_ptr().align_offset(ALIGNMENT);
    Ok(move || {
        let end = Instant::now() + Duration::from_millis(about(WORK_MS));
        while Instant::now() < end {
            let buffers = memory[skipped..].chunks_exact_mut(READ_BYTES);
            let reads = buffers.zip(&mut offsets).map(|(buffer, offset)| {
                opcode::Read::new(Fd(file.as_raw_fd()), buffer.as_mut_ptr(), READ_BYTES as u32)
                    .offset(offset)
                    .build()
            });
            // SAFETY: the buffers are never freed, and nothing else uses them.
            unsafe { complete(&mut ring, &reads.collect::<Vec<_>>()) }?;
        }
        Ok(())
    })
}

pub fn socket_reader() -> Result<impl FnMut() -> Result<()>> {
    let (mut server, mut ring) = (connect("UPSTREAM")?, IoUring::new(1)?);
    let byte = Box::leak(Box::new(0u8));
    Ok(move || {
        ask(&mut server, WORK_MS)?;
        let receive = opcode::Recv::new(Fd(server.as_raw_fd()), &raw mut *byte, 1).build();
        // SAFETY: the byte is never freed, and nothing else uses it.
        unsafe { complete(&mut ring, &[receive]) }
    })
}

/// # Safety
/// The entries' buffers must stay valid and unshared until they complete.
unsafe fn complete(ring: &mut IoUring, entries: &[Entry]) -> Result<()> {
    // SAFETY: the caller vouches for the buffers.
    unsafe { ring.submission().push_multiple(entries) }?;
    while ring.completion().len() < entries.len() {
        match ring.submit_and_wait(entries.len()) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error.into()),
            _ => {}
        }
    }
    for completion in ring.completion() {
        ensure!(completion.result() > 0, "a read returned {}", completion.result());
    }
    Ok(())
}
