//! Reads the evidence again and again, in a thread of its own, so that keys never wait for it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use ratatui::crossterm::event::Event;
use tempfile::TempDir;
use whyidle_pipeline::{Data, Tail};

use super::Args;
use super::reading::Reading;
use crate::say;
use crate::selection::Selection;

const PAUSE: Duration = Duration::from_secs(3);
/// A bucket gains objects only every few minutes.
const BUCKET_PAUSE: Duration = Duration::from_secs(60);
/// Until there is anything to show.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// A spool is empty from an upload to the next flush, and a new recording until its first.
const EMPTY_PATIENCE: Duration = Duration::from_secs(3);
/// A dead disk or bucket must not keep the program from ending.
const STOP_PATIENCE: Duration = Duration::from_secs(10);

/// What the main thread waits for.
pub enum News {
    Reading(Reading),
    /// The evidence was still the same at this time.
    Unchanged(Timestamp),
    /// There is no evidence yet, or this refresh failed. Another follows.
    Problem(String),
    /// No more follows.
    Failed(String),
    Input(Event),
}

/// Where the evidence is.
pub struct Source {
    pub data: PathBuf,
    /// For the screen.
    pub name: String,
    /// How long it takes to have a few seconds of evidence.
    pub warm_up: Duration,
    pub notes: Box<dyn Fn() -> Vec<String>>,
}

impl Source {
    pub fn at(data: PathBuf, name: String) -> Self {
        Self { data, name, warm_up: Duration::ZERO, notes: Box::new(Vec::new) }
    }
}

type Interrupt = Arc<Mutex<Option<Box<dyn Fn() + Send>>>>;

/// Dropping it ends the thread, and removes its files.
pub struct Feed {
    stop: Option<Sender<()>>,
    interrupt: Interrupt,
    thread: JoinHandle<()>,
    _scratch: TempDir,
}

struct Worker {
    selection: Selection,
    nvml_lib: Option<PathBuf>,
    interval: Option<Duration>,
    repeats: bool,
    scratch: PathBuf,
    stop: Receiver<()>,
    interrupt: Interrupt,
    news: Sender<News>,
}

impl Feed {
    /// A `selection` without DATA stands for this host.
    pub fn start(
        args: &Args,
        selection: Selection,
        repeats: bool,
        news: Sender<News>,
    ) -> Result<Self> {
        let scratch = TempDir::with_prefix("whyidle-top-")
            .context("cannot make a temporary folder; point TMPDIR at one that you can write to")?;
        let ((stop, stopped), interrupt) = (mpsc::channel(), Interrupt::default());
        let worker = Worker {
            selection,
            nvml_lib: args.nvml_lib.clone(),
            interval: args.interval,
            repeats,
            scratch: scratch.path().into(),
            stop: stopped,
            interrupt: Arc::clone(&interrupt),
            news,
        };
        let thread = thread::Builder::new().name("whyidle-feed".into()).spawn(move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| worker.run()));
            let crashed = |_| Err(anyhow!("the reader crashed; please report this"));
            if let Err(error) = outcome.unwrap_or_else(crashed) {
                let _ = worker.news.send(News::Failed(format!("{error:#}")));
            }
        })?;
        Ok(Self { stop: Some(stop), interrupt, thread, _scratch: scratch })
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.stop = None;
        let asked = Instant::now();
        // The rules are many statements, and an interrupt between two of them is forgotten.
        while !self.thread.is_finished() && asked.elapsed() < STOP_PATIENCE {
            if let Ok(Some(interrupt)) = self.interrupt.lock().as_deref() {
                interrupt();
            }
            thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Worker {
    fn run(&self) -> Result<()> {
        let source = self.source()?;
        let data = Data::parse(&source.data)?;
        let mut tail = Tail::new(&data, &self.selection.caching(), &self.scratch);
        let (started, mut pause) = (Instant::now(), source.warm_up);
        let (mut has_read, mut is_current) = (false, false);
        if !self.repeats && !pause.is_zero() {
            say("watching the GPUs for a few seconds");
        }
        while self.stop.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            let read_at = Timestamp::now();
            // `record` may be about to make the folder.
            if started.elapsed() < EMPTY_PATIENCE && !data.is_bucket() && !data.folder().exists() {
                pause = FIRST_PAUSE;
                continue;
            }
            let is_patient =
                self.repeats || started.elapsed() < EMPTY_PATIENCE + 4 * source.warm_up;
            let has_changed = self.selection.filter().and_then(|it| Ok(tail.refresh(&it)?));
            let news = match has_changed {
                Ok(false) if is_current => Ok(News::Unchanged(read_at)),
                outcome => outcome.and_then(|_| self.read(&tail, &source, read_at)),
            };
            is_current = news.is_ok();
            has_read |= is_current;
            let news = news.or_else(|error| {
                let problem = as_of(&source.data, &tail.folder(), &format!("{error:#}"));
                ensure!(has_read || (is_patient && may_come(&error)), problem);
                Ok(News::Problem(problem))
            })?;
            if self.news.send(news).is_err() || (has_read && !self.repeats) {
                break;
            }
            pause = match self.interval {
                _ if !has_read => FIRST_PAUSE,
                Some(interval) => interval,
                None if data.is_bucket() => BUCKET_PAUSE,
                None => PAUSE,
            };
        }
        Ok(())
    }

    fn source(&self) -> Result<Source> {
        let data = &self.selection.data;
        if !data.as_os_str().is_empty() {
            return Ok(Source::at(data.clone(), Data::parse(data)?.to_string()));
        }
        #[cfg(target_os = "linux")]
        return super::local::source(self.nvml_lib.clone(), self.scratch.join("watch"));
        #[cfg(not(target_os = "linux"))]
        anyhow::bail!("watching GPUs needs Linux; give --data DATA")
    }

    fn read(&self, tail: &Tail, source: &Source, read_at: Timestamp) -> Result<News> {
        let session = Selection { data: tail.folder(), ..self.selection.clone() }.open()?;
        if let Ok(mut interrupt) = self.interrupt.lock() {
            *interrupt = Some(Box::new(session.interrupter()));
        }
        let mut moments = session.into_last_moments()?;
        let warnings = moments.warnings.iter().map(|it| as_of(&source.data, &tail.folder(), it));
        moments.warnings = warnings.chain((source.notes)()).collect();
        Ok(News::Reading(Reading { source: source.name.clone(), read_at, moments }))
    }
}

/// A message about the copy of DATA's end, with DATA's own name.
fn as_of(data: &Path, copy: &Path, message: &str) -> String {
    message.replace(&*copy.to_string_lossy(), data.to_string_lossy().trim_end_matches('/'))
}

/// Whether a writer that has just begun would explain it.
fn may_come(error: &anyhow::Error) -> bool {
    use whyidle_queries::Error::{Data, NoGpu};
    matches!(error.downcast_ref(), Some(Data(whyidle_pipeline::Error::Empty(_)) | NoGpu(_)))
}
