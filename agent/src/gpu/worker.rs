//! The process that talks to NVML. It reports on stdout until its stdin closes.
//!
//! Any call can hang, so each GPU has a thread of its own, and the main thread makes no calls: it
//! ends the process, whatever the others are stuck in.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::SigSet;
use nvml_wrapper::Nvml;

use super::health::HUNG;
use super::messages::Message;
use super::sampler::Opening;
use super::xids::Xids;
use super::{library, sampler};

const RECOUNT_EVERY: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(10);
const LIST_LOOK_EVERY: Duration = Duration::from_millis(100);
const OPEN_PATIENCE: Duration = Duration::from_secs(7);
/// After stdin closes: for the last samples, and for all that and `nvmlShutdown`.
const SAMPLE_PATIENCE: Duration = Duration::from_secs(2);
const EXIT_PATIENCE: Duration = Duration::from_millis(2800);

/// The threads' line to the agent.
pub struct Link {
    out: Mutex<BufWriter<File>>,
    closed: Mutex<Option<Instant>>,
    closing: Condvar,
}

impl Link {
    /// A failure means that the agent has gone, which stdin shows too.
    pub fn send(&self, messages: impl IntoIterator<Item = Message>) {
        let mut out = self.out.lock().unwrap_or_else(PoisonError::into_inner);
        for message in messages {
            let _ = serde_json::to_writer(&mut *out, &message);
            let _ = out.write_all(b"\n");
        }
        let _ = out.flush();
    }

    /// Sleeps, unless the process is to end.
    pub fn closes_within(&self, pause: Duration) -> bool {
        let waited =
            self.closing.wait_timeout_while(self.closed(), pause, |closed| closed.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.is_some()
    }

    fn is_out_of_time(&self) -> bool {
        self.closed().is_some_and(|closed| closed.elapsed() > SAMPLE_PATIENCE)
    }

    fn closed(&self) -> MutexGuard<'_, Option<Instant>> {
        self.closed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn close(&self) {
        self.closed().get_or_insert_with(Instant::now);
        self.closing.notify_all();
    }
}

/// The whole of the NVML process. `library` is a file or a root to search, and defaults to the
/// driver's own. It returns only if it cannot begin.
pub fn serve_nvml(library: Option<&Path>) -> io::Result<()> {
    // A scheduler signals every process of a job at once; the last samples are still wanted.
    SigSet::all().thread_block()?;
    let _ = nix::sys::prctl::set_name(c"whyidle-nvml");
    // Whatever the library prints must not end up among the messages.
    let out = Mutex::new(BufWriter::new(io::stdout().as_fd().try_clone_to_owned()?.into()));
    nix::unistd::dup2_stdout(File::options().write(true).open("/dev/null")?)?;
    // A thread that died alone would look like a GPU that hangs.
    std::panic::set_hook(Box::new(|_| exit(101)));

    let link = Link { out, closed: Mutex::new(None), closing: Condvar::new() };
    let link: &Link = Box::leak(Box::new(link));
    let library = library.map(Path::to_owned);
    thread::Builder::new().spawn(move || {
        if let Err(why) = serve(library.as_deref(), link) {
            link.send([Message::Failed(why)]);
        }
        exit(0)
    })?;
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    link.close();
    thread::sleep(EXIT_PATIENCE);
    exit(0)
}

fn exit(code: i32) -> ! {
    // SAFETY: it takes an integer. Unlike `exit`, it runs none of the library's destructors, which
    // could wait for a thread that hangs.
    unsafe { libc::_exit(code) }
}

fn serve(library: Option<&Path>, link: &'static Link) -> Result<(), String> {
    let (nvml, name) = library::open(library)?;
    // A thread that hangs keeps its borrow.
    let nvml: &Nvml = Box::leak(Box::new(nvml));
    let count = nvml.device_count().map_err(|error| library::explain(&error, Path::new(&name)));
    link.send([Message::Opened(name)]);
    crate::memory::release_code();
    let outcome = count.and_then(|count| sample(nvml, count, link));
    if let Ok(shutdown) = &nvml.lib().nvmlShutdown {
        // SAFETY: it takes no arguments, and NVML is thread-safe.
        unsafe { shutdown() };
    }
    outcome
}

fn sample(nvml: &'static Nvml, count: u32, link: &'static Link) -> Result<(), String> {
    let in_kernel = gpus_in_kernel();
    let xids: &Xids = Box::leak(Box::new(Xids::new(nvml)));
    let (report, reports) = mpsc::channel();
    let mut threads = vec![thread::spawn(move || xids.watch(link))];
    for index in 0..count {
        let report = report.clone();
        threads.push(thread::spawn(move || sampler::run(nvml, index, xids, link, report)));
    }

    let listed = list(count, &reports, link);
    if listed.is_err() {
        link.close();
    }
    while !link.closes_within(RECOUNT_EVERY) {
        // NVML may keep the count that it had at its start.
        if gpus_in_kernel() != in_kernel || nvml.device_count().is_ok_and(|now| now != count) {
            link.send([Message::Changed]);
        }
    }
    while !link.is_out_of_time() && !threads.iter().all(|thread| thread.is_finished()) {
        thread::sleep(LOOK_EVERY);
    }
    listed
}

/// Waits for each GPU's first attempt. One that hangs as it is opened does not hold up the others.
fn list(count: u32, reports: &Receiver<Opening>, link: &Link) -> Result<(), String> {
    let (started, mut pending) = (Instant::now(), BTreeSet::from_iter(0..count));
    let mut outcome = Err("NVML lists no GPU".to_owned());
    while !pending.is_empty() && (outcome.is_err() || started.elapsed() < OPEN_PATIENCE) {
        if let Ok((index, why)) = reports.recv_timeout(LIST_LOOK_EVERY) {
            pending.remove(&index);
            let problem = why.map(|why| format!("GPU {index} cannot be read: {why}"));
            outcome = outcome.or(problem.map_or(Ok(()), Err));
        } else if link.is_out_of_time() {
            return Ok(());
        }
    }
    outcome.map_err(|why| format!("{why}; check that `nvidia-smi` shows one"))?;
    let hung = |index| Message::Unreadable { index: index as i32, why: HUNG.into() };
    link.send(pending.into_iter().map(hung).chain([Message::Listed]));
    Ok(())
}

fn gpus_in_kernel() -> usize {
    fs::read_dir("/proc/driver/nvidia/gpus").map_or(0, Iterator::count)
}
