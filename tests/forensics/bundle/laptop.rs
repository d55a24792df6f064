//! Runs `whyidle` with none of the user's settings, and ends it if it so much as opens an IP socket.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Output};

use serde_json::Value;

use crate::fleet::Fleet;

pub const WHYIDLE: &str = env!("CARGO_BIN_EXE_whyidle");

/// In the fleet's folder, which is also its home.
pub fn command(fleet: &Fleet, program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("HOME", fleet.path("")).current_dir(fleet.path(""));
    command
}

/// A seccomp filter, which unlike a namespace also shows an attempt whose failure is ignored.
pub fn offline(command: &mut Command) -> Output {
    use libc::*;
    let step = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: usize| step(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0);
    let if_equal = |value, then, otherwise| step(BPF_JMP | BPF_JEQ | BPF_K, value, then, otherwise);
    let mut steps = [
        load(std::mem::offset_of!(seccomp_data, nr)),
        if_equal(SYS_socket as u32, 0, 3),
        load(std::mem::offset_of!(seccomp_data, args)),
        if_equal(AF_INET as u32, 2, 0),
        if_equal(AF_INET6 as u32, 1, 0),
        step(BPF_RET | BPF_K, SECCOMP_RET_ALLOW, 0, 0),
        step(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS, 0, 0),
    ];
    // SAFETY: between fork and exec this makes only system calls, on values that outlive them.
    unsafe {
        command.pre_exec(move || {
            let filter = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
            let is_set = setrlimit(RLIMIT_CORE, &rlimit { rlim_cur: 0, rlim_max: 0 }) == 0
                && prctl(PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64) == 0
                && prctl(PR_SET_SECCOMP, u64::from(SECCOMP_MODE_FILTER), &filter) == 0;
            if is_set { Ok(()) } else { Err(io::Error::last_os_error()) }
        });
    }
    command.output().unwrap()
}

/// `line` is split at its spaces.
pub fn run(fleet: &Fleet, line: &str) -> Output {
    offline(command(fleet, WHYIDLE).args(line.split(' ')))
}

#[track_caller]
pub fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{}: {}", output.status, stderr(&output));
    String::from_utf8(output.stdout).unwrap()
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into()
}

#[track_caller]
pub fn json(output: Output) -> Value {
    serde_json::from_str(&stdout(output)).unwrap()
}

/// The rows of a query.
#[track_caller]
pub fn query(fleet: &Fleet, flags: &str, sql: &str) -> Vec<Value> {
    let words = ["sql", "--format", "json", sql].into_iter().chain(flags.split(' '));
    json(offline(command(fleet, WHYIDLE).args(words))).as_array().unwrap().clone()
}

/// Why it fails.
#[track_caller]
pub fn refusal(fleet: &Fleet, line: &str) -> String {
    let output = run(fleet, line);
    assert!(matches!(output.status.code(), Some(1 | 2)), "{line}: {output:?}");
    stderr(&output)
}
