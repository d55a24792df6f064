//! Hands one line to the agent.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use whyidle_agent::marks::{DEFAULT_SOCKET, SOCKET_VARIABLE, socket_address};

const PATIENCE: Duration = Duration::from_secs(1);
const STRICT_PATIENCE: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: u64 = 1024;

/// Waits until the agent has identified this process, and if `is_strict`, until it has read the line.
pub fn send(line: &str, is_strict: bool) -> Result<()> {
    let socket = env::var_os(SOCKET_VARIABLE).filter(|socket| !socket.is_empty());
    let socket = socket.unwrap_or(DEFAULT_SOCKET.into());
    if socket.eq_ignore_ascii_case("off") {
        ensure!(!is_strict, "{SOCKET_VARIABLE} is off");
        return Ok(());
    }
    let shown = socket.display().to_string();
    let (text, (report, outcome)) = (format!("whyidle 1 command\n{line}\n"), mpsc::channel());
    // Even connecting blocks, once a hung agent's queue is full.
    thread::Builder::new().spawn(move || report.send(converse(&socket, &text, is_strict)))?;
    let answers = outcome.recv_timeout(if is_strict { STRICT_PATIENCE } else { PATIENCE }).ok();
    let answers = answers.with_context(|| format!("the agent at {shown} does not answer"))?;
    let answers = answers.with_context(|| {
        format!("no agent listens at {shown} (run the job under `whyidle record`, or start whyidle-agent)")
    })?;
    if let Some(why) = answers.iter().find_map(|answer| answer.strip_prefix("dropped ")) {
        bail!("the agent drops these marks: {why}");
    }
    let is_greeted = answers.first().is_some_and(|answer| answer.starts_with("whyidle "));
    ensure!(is_greeted, "what listens at {shown} did not take the mark");
    Ok(())
}

fn converse(socket: &OsStr, text: &str, is_strict: bool) -> io::Result<Vec<String>> {
    let mut stream = UnixStream::connect_addr(&socket_address(socket)?)?;
    stream.write_all(text.as_bytes())?;
    stream.shutdown(Shutdown::Write)?;
    let answers = BufReader::new(stream.take(MAX_ANSWER_BYTES)).lines();
    answers.take(if is_strict { usize::MAX } else { 1 }).collect()
}
