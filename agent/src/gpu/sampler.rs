//! The thread that samples one GPU, in the NVML process.

use std::sync::mpsc::Sender;
use std::thread;
use std::time::{Duration, Instant};

use nvml_wrapper::Nvml;

use super::device::{self, Reader};
use super::messages::Message;
use super::worker::Link;
use super::xids::Xids;
use crate::clock::{self, MILLISECOND_NS, SECOND_NS};

const POINT_EVERY: Duration = Duration::from_millis(100);
const POLL_EVERY_NS: u64 = SECOND_NS;
/// A short job should not come and go between two polls.
const EARLY_POLL_EVERY_NS: u64 = 200 * MILLISECOND_NS;
const EARLY: Duration = Duration::from_secs(5);
const REOPEN_EVERY: Duration = Duration::from_secs(2);

/// A GPU's index, and why it could not be opened.
pub type Opening = (u32, Option<String>);

/// `report` hears how the first attempt to open the GPU went.
pub fn run(nvml: &Nvml, index: u32, xids: &Xids, link: &Link, report: Sender<Opening>) {
    let mut report = Some(report);
    let mut reader = loop {
        let why = match Reader::open(nvml, index) {
            Ok(reader) => break reader,
            Err(error) => device::why(&error),
        };
        if let Some(report) = report.take() {
            link.send([Message::Unreadable { index: index as i32, why: why.clone() }]);
            let _ = report.send((index, Some(why)));
        }
        if link.closes_within(REOPEN_EVERY) {
            return;
        }
    };
    link.send([Message::Found(reader.gpu.clone())]);
    link.send([Message::Described(reader.describe())]);
    if let Some(report) = report {
        let _ = report.send((index, None));
    }
    let mut is_registered = xids.register(&reader);

    let (started, mut next_poll_ns) = (Instant::now(), 0);
    loop {
        let now_ns = clock::now_ns();
        if now_ns >= next_poll_ns {
            let every_ns =
                if started.elapsed() < EARLY { EARLY_POLL_EVERY_NS } else { POLL_EVERY_NS };
            // All GPUs keep one beat: a CPU is woken once for them, and their messages are read at once.
            next_poll_ns = (now_ns + 1).next_multiple_of(every_ns);
            let had_trouble = reader.trouble.is_some();
            if !is_same_gpu(nvml, index, &mut reader) {
                return link.send([Message::Changed]);
            }
            if reader.mig_mode().is_some_and(|mode| Some(mode) != reader.gpu.mig_enabled) {
                link.send([Message::Described(reader.describe())]);
            }
            reader.take_point();
            is_registered &= !had_trouble;
            is_registered = is_registered || (reader.trouble.is_none() && xids.register(&reader));
            link.send([samples(&mut reader)]);
            link.send([Message::Poll(reader.poll().into())]);
        } else {
            reader.take_point();
        }
        let mut pause = Duration::from_nanos(next_poll_ns.saturating_sub(clock::now_ns()));
        if reader.utilization.relies_on_points() && !reader.is_in_mig_mode() {
            pause = pause.min(POINT_EVERY);
        }
        if link.closes_within(pause) {
            return finish(&mut reader, link);
        }
    }
}

/// A handle can go stale, and after a reset it can stand for another card.
fn is_same_gpu<'nvml>(nvml: &'nvml Nvml, index: u32, reader: &mut Reader<'nvml>) -> bool {
    if reader.trouble.is_some()
        && let Ok(device) = nvml.device_by_index(index)
    {
        reader.device = device;
    }
    !reader.device.uuid().is_ok_and(|uuid| uuid != reader.gpu.gpu_uuid)
}

/// Waits for the sample period in which the job ended.
fn finish(reader: &mut Reader, link: &Link) {
    let end_ns = clock::now_ns();
    loop {
        let is_late = clock::now_ns() >= end_ns + reader.utilization.period_ns() * 3 / 2;
        reader.take_point();
        link.send([samples(reader)]);
        if is_late || reader.utilization.covered_ns() >= end_ns {
            break;
        }
        thread::sleep(POINT_EVERY / 2);
    }
    let gpu_uuid = reader.gpu.gpu_uuid.clone();
    let intervals = reader.utilization.settle_points(u64::MAX);
    link.send([Message::Utilization { gpu_uuid: gpu_uuid.clone(), intervals }]);
    link.send([Message::Poll(reader.poll().into()), Message::Finished(gpu_uuid)]);
}

fn samples(reader: &mut Reader) -> Message {
    Message::Utilization { intervals: reader.take_samples(), gpu_uuid: reader.gpu.gpu_uuid.clone() }
}
