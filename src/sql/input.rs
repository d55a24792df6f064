//! Reads a script from a file or from stdin.

use std::fs::File;
use std::io::{self, BufRead, IsTerminal, Read};
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use encoding_rs::{Encoding, UTF_8};

use crate::say;

const MAX_BYTES: u64 = 16 << 20;
/// A script that lists the views can have a stdin that is open, and never written to. A query can
/// come through ssh.
const PATIENCE: Duration = Duration::from_secs(5);

pub fn name_of(path: &Path) -> String {
    if path == "-" { "stdin".into() } else { path.display().to_string() }
}

/// `-` is stdin.
pub fn read(path: &Path) -> Result<String> {
    let name = name_of(path);
    let bytes = if path == "-" { all(io::stdin()) } else { File::open(path).and_then(all) };
    let bytes = bytes.with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "{name} is over 16 MiB, which is too large for SQL");
    // PowerShell writes UTF-16, and Notepad a mark of UTF-8.
    let (encoding, mark) = Encoding::for_bom(&bytes).unwrap_or((UTF_8, 0));
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
    let text = text.filter(|text| !text.contains('\0'));
    Ok(text.with_context(|| format!("{name} is not text; save it as UTF-8"))?.into_owned())
}

fn all(input: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(MAX_BYTES + 1).read_to_end(&mut bytes).map(|_| bytes)
}

/// What stdin holds, if it begins to come soon and is not blank.
pub fn piped() -> Result<Option<String>> {
    if io::stdin().is_terminal() {
        return Ok(None);
    }
    let (report, begun) = mpsc::channel();
    thread::spawn(move || {
        let has_bytes = io::stdin().lock().fill_buf().is_ok_and(|bytes| !bytes.is_empty());
        report.send(has_bytes)
    });
    match begun.recv_timeout(PATIENCE) {
        Ok(true) => Ok(Some(read(Path::new("-"))?).filter(|text| !text.trim().is_empty())),
        Ok(false) => Ok(None),
        Err(_) => {
            say(
                "no SQL has come on stdin, so these are the views; to wait for it, give - as the query",
            );
            Ok(None)
        }
    }
}
