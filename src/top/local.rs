//! The evidence of this host, when no DATA is named.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use whyidle_agent::NvmlState;
use whyidle_agent::daemon::local;

use super::feed::Source;

/// Three flushes, of which the newest is not explained yet.
const WARM_UP: Duration = Duration::from_millis(6500);
const NOTES_KEPT: usize = 5;

/// The watch's warnings, which would spoil the screen on stderr.
static NOTES: Mutex<Vec<String>> = Mutex::new(Vec::new());

fn note(text: &str) {
    if let Ok(mut notes) = NOTES.lock() {
        notes.retain(|note| note != text);
        notes.insert(0, text.into());
        notes.truncate(NOTES_KEPT);
    }
}

/// A running agent's evidence, or else that of a watch into `folder`, which lasts as long as the source.
pub fn source(nvml_lib: Option<PathBuf>, folder: PathBuf) -> Result<Source> {
    if nvml_lib.is_none() {
        match local::find_evidence() {
            Ok(Some(data)) => {
                let name = format!("the agent's {}", data.display());
                return Ok(Source::at(data, name));
            }
            Ok(None) => {}
            Err(error) => note(&error.to_string()),
        }
    }
    let ((stop, stopped), (report, started), data) =
        (mpsc::channel(), mpsc::channel(), folder.clone());
    let thread = thread::Builder::new().name("whyidle-watch".into()).spawn(move || {
        if let Err(error) = watch(&folder, nvml_lib.as_deref(), &report, &stopped) {
            let _ = report.send(Err(error));
        }
    })?;
    let watcher = Watcher { stop: Some(stop), thread: Some(thread) };
    started.recv()?.context("cannot watch this host's GPUs, and no --data was given")?;
    let notes = Box::new(move || watcher.notes());
    Ok(Source { data, name: "this host, watched by top".into(), warm_up: WARM_UP, notes })
}

/// Reports once NVML has answered.
fn watch(
    folder: &Path,
    nvml_lib: Option<&Path>,
    report: &Sender<Result<()>>,
    stop: &Receiver<()>,
) -> Result<()> {
    let (mut watch, mut is_starting) = (local::watch(folder, nvml_lib, note)?, true);
    while stop.recv_timeout(watch.pause()) == Err(RecvTimeoutError::Timeout) {
        watch.step();
        match is_starting.then(|| watch.status().gpus) {
            Some(gpus) if gpus.state == NvmlState::Unavailable => {
                watch.finish()?;
                bail!(gpus.problem.unwrap_or_else(|| "NVML finds none".into()));
            }
            Some(gpus) if gpus.state != NvmlState::Starting => {
                is_starting = false;
                let _ = report.send(Ok(()));
            }
            _ => {}
        }
    }
    watch.finish()
}

/// Dropping it ends the watch.
struct Watcher {
    stop: Option<Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Watcher {
    fn notes(&self) -> Vec<String> {
        NOTES.lock().map(|notes| notes.clone()).unwrap_or_default()
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.stop = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
