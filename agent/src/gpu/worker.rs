//! The process that talks to NVML. It reports on stdout until its stdin closes.

use std::error::Error as _;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::SigSet;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use super::device::Reader;
use super::messages::Message;
use crate::clock;

const LIBRARY: &str = "libnvidia-ml.so.1";
const POINT_EVERY: Duration = Duration::from_millis(100);
const POLL_EVERY: Duration = Duration::from_secs(1);
/// A short job should not come and go between two polls.
const EARLY_POLL_EVERY: Duration = Duration::from_millis(200);
const EARLY: Duration = Duration::from_secs(5);

/// The whole of the NVML process. `library` defaults to the driver's own.
pub fn serve_nvml(library: Option<&Path>) -> io::Result<()> {
    // A scheduler signals every process of a job at once; the last samples are still wanted.
    SigSet::all().thread_block()?;
    let _ = nix::sys::prctl::set_name(c"whyidle-nvml");
    // Whatever the library prints must not end up among the messages.
    let mut out = Output(BufWriter::new(io::stdout().as_fd().try_clone_to_owned()?.into()));
    nix::unistd::dup2_stdout(File::options().write(true).open("/dev/null")?)?;

    // To the loader, a name without a slash means a search; a user means the file beside them.
    let given =
        library.map(|path| if path.is_file() { Path::new(".").join(path) } else { path.into() });
    let path = given.as_deref().unwrap_or(Path::new(LIBRARY));
    let opened = Nvml::builder().lib_path(path.as_os_str()).init();
    match opened.and_then(|nvml| Ok((nvml.device_count()?, nvml))) {
        Ok((count, nvml)) => serve(&nvml, count, &mut out),
        Err(error) => out.send([Message::Failed(explain(&error, library))]),
    }
}

fn serve(nvml: &Nvml, count: u32, out: &mut Output) -> io::Result<()> {
    let (mut readers, mut problems) = (Vec::new(), Vec::new());
    for index in 0..count {
        match Reader::open(nvml, index) {
            Ok(reader) => readers.push(reader),
            Err(error) => problems.push(format!("GPU {index} cannot be read: {error}")),
        }
    }
    if readers.is_empty() {
        let why = problems.pop().unwrap_or("NVML lists no GPU".into());
        return out.send([Message::Failed(format!("{why}; check that `nvidia-smi` shows one"))]);
    }
    let gpus = readers.iter().map(|reader| reader.gpu.clone()).collect();
    out.send([Message::Devices { gpus, problems }])?;

    let (closing, closed) = mpsc::channel::<()>();
    thread::Builder::new().spawn(move || {
        let _closing = closing;
        io::copy(&mut io::stdin(), &mut io::sink())
    })?;
    let (started, mut next_poll) = (Instant::now(), Instant::now());
    loop {
        readers.iter_mut().for_each(Reader::take_point);
        if Instant::now() >= next_poll {
            next_poll = Instant::now()
                + if started.elapsed() < EARLY { EARLY_POLL_EVERY } else { POLL_EVERY };
            for reader in &mut readers {
                out.send([samples(reader), Message::Poll(reader.poll())])?;
            }
        }
        let mut pause = next_poll.saturating_duration_since(Instant::now());
        if readers.iter().any(|reader| reader.utilization.relies_on_points()) {
            pause = pause.min(POINT_EVERY);
        }
        if closed.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
            return finish(&mut readers, out);
        }
    }
}

/// Waits for the sample period in which the job ended.
fn finish(readers: &mut [Reader], out: &mut Output) -> io::Result<()> {
    let end_ns = clock::now_ns();
    let is_waiting = |reader: &Reader| {
        let series = &reader.utilization;
        series.covered_ns() < end_ns && clock::now_ns() < end_ns + series.period_ns() * 3 / 2
    };
    loop {
        let was_waiting = readers.iter().any(is_waiting);
        for reader in &mut *readers {
            reader.take_point();
            out.send([samples(reader)])?;
        }
        if !was_waiting || readers.iter().all(|reader| reader.utilization.covered_ns() >= end_ns) {
            break;
        }
        thread::sleep(POINT_EVERY / 2);
    }
    for reader in readers {
        let intervals = reader.utilization.settle_points(u64::MAX);
        let rest = Message::Utilization { gpu_uuid: reader.gpu.gpu_uuid.clone(), intervals };
        out.send([rest, Message::Poll(reader.poll())])?;
    }
    Ok(())
}

fn samples(reader: &mut Reader) -> Message {
    Message::Utilization { intervals: reader.take_samples(), gpu_uuid: reader.gpu.gpu_uuid.clone() }
}

struct Output(BufWriter<File>);

impl Output {
    fn send(&mut self, messages: impl IntoIterator<Item = Message>) -> io::Result<()> {
        for message in messages {
            serde_json::to_writer(&mut self.0, &message)?;
            self.0.write_all(b"\n")?;
        }
        self.0.flush()
    }
}

fn explain(error: &NvmlError, given: Option<&Path>) -> String {
    let name = given.unwrap_or(Path::new(LIBRARY)).display();
    let advice = match error {
        NvmlError::LibloadingError(cause) => {
            let cause = cause.source().map_or_else(|| cause.to_string(), ToString::to_string);
            let advice = match given {
                Some(_) => "give --nvml-lib the path of the driver's libnvidia-ml.so.1",
                None => "install the NVIDIA driver, or give the library's path with --nvml-lib",
            };
            return format!("cannot load NVML ({cause}); {advice}. `whyidle demo` needs no GPU");
        }
        NvmlError::FailedToLoadSymbol(_) => {
            return format!("{name} is not NVML; give --nvml-lib the driver's {LIBRARY}");
        }
        NvmlError::DriverNotLoaded => "load it with `sudo modprobe nvidia`",
        NvmlError::LibRmVersionMismatch => {
            "the driver was upgraded while loaded, so reboot or reload it"
        }
        NvmlError::NoPermission => "give this user access to /dev/nvidia*",
        NvmlError::Unknown => "in a container, check that it still has access to /dev/nvidia*",
        _ => "check that `nvidia-smi` works",
    };
    format!("NVML did not start ({error}); {advice}")
}
