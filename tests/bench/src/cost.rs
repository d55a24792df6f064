//! What one command costs, as the kernel counts it.

use std::io::{Read, Seek};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Instant;
use std::{fs, io, mem};

use anyhow::{Context, Result, ensure};

pub struct Cost {
    pub wall_s: f64,
    /// User and system time, with that of the children that it waited for.
    pub cpu_s: f64,
    /// Peak resident memory.
    pub megabytes: f64,
    pub stdout: String,
}

impl Cost {
    /// Runs the command to its end. Fails, with what it said, if the command does.
    pub fn of(command: &mut Command) -> Result<Self> {
        let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        let started = Instant::now();
        let program = command.get_program().display().to_string();
        let pid = command.spawn().with_context(|| format!("cannot run {program}"))?.id() as i32;
        // SAFETY: the structure is plain numbers.
        let (mut status, mut usage) = (0, unsafe { mem::zeroed::<libc::rusage>() });
        // SAFETY: both pointers are to live values of the right types.
        if unsafe { libc::wait4(pid, &mut status, 0, &mut usage) } != pid {
            return Err(io::Error::last_os_error().into());
        }
        let wall_s = started.elapsed().as_secs_f64();
        let status = ExitStatus::from_raw(status);
        ensure!(status.success(), "{command:?} failed ({status}): {}", text(stderr)?);
        let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
        Ok(Self {
            wall_s,
            cpu_s: seconds(usage.ru_utime) + seconds(usage.ru_stime),
            megabytes: usage.ru_maxrss as f64 * 1024.0 / 1e6,
            stdout: text(stdout)?,
        })
    }
}

fn text(mut file: fs::File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
