//! The thread that writes, so that a slow or dead disk holds up neither the job nor the sampling.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use whyidle_pipeline::{Data, Error, Evidence, Writer};

use crate::{User, Warn};

const QUEUED_FLUSHES: usize = 64;
const OPEN_PATIENCE: Duration = Duration::from_secs(2);
const CLOSE_PATIENCE: Duration = Duration::from_secs(20);

pub struct Sink {
    data: Data,
    queue: SyncSender<Evidence>,
    /// Gets one message when the writer is open, and one when it has finished.
    outcomes: Receiver<Result<(), Error>>,
    outcomes_due: usize,
    lost: Arc<AtomicBool>,
}

impl Sink {
    /// Fails if DATA cannot be written. If DATA is only slow, evidence queues up meanwhile.
    pub fn open(data: &Data, name: &str, user: Option<&User>, warn: Warn) -> Result<Self> {
        match Self::open_as(data, name, user.cloned(), warn) {
            // A folder that only root can write to is a fair thing to ask of sudo.
            Err(error) if user.is_some() && is_denial(&error) => {
                Self::open_as(data, name, None, warn)
            }
            sink => sink,
        }
    }

    fn open_as(data: &Data, name: &str, user: Option<User>, warn: Warn) -> Result<Self> {
        let (queue, flushes) = mpsc::sync_channel(QUEUED_FLUSHES);
        let (report, outcomes) = mpsc::channel();
        let lost = Arc::new(AtomicBool::new(false));
        let (target, name, flag) = (data.clone(), name.to_owned(), Arc::clone(&lost));
        let work = move || {
            if let Some(user) = user {
                user.own_files_of_this_thread();
            }
            let outcome = Writer::open(&target, &name).and_then(|writer| {
                let _ = report.send(Ok(()));
                write(writer, flushes, &flag, warn)
            });
            let _ = report.send(outcome);
        };
        thread::Builder::new().name("whyidle-writer".into()).spawn(work)?;
        let opened = outcomes.recv_timeout(OPEN_PATIENCE).ok().transpose()?.is_some();
        Ok(Self {
            data: data.clone(),
            queue,
            outcomes,
            outcomes_due: 2 - usize::from(opened),
            lost,
        })
    }

    /// Never blocks. False if this flush or an earlier one was lost.
    pub fn send(&self, evidence: Evidence) -> bool {
        let queued = self.queue.try_send(evidence).is_ok();
        !self.lost.swap(false, Ordering::Relaxed) && queued
    }

    pub fn finish(self) -> Result<()> {
        drop(self.queue);
        for _ in 0..self.outcomes_due {
            let Ok(outcome) = self.outcomes.recv_timeout(CLOSE_PATIENCE) else {
                bail!("{} does not answer; check its disk", self.data.folder().display());
            };
            outcome.context("the recording is incomplete")?;
        }
        Ok(())
    }
}

fn is_denial(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::Write { cause, .. }) if cause.kind() == ErrorKind::PermissionDenied)
}

fn write(
    mut writer: Writer,
    flushes: Receiver<Evidence>,
    lost: &AtomicBool,
    warn: Warn,
) -> Result<(), Error> {
    let (mut warned, mut last_append) = (false, Ok(()));
    for evidence in flushes {
        last_append = writer.append(&evidence);
        lost.fetch_or(last_append.is_err(), Ordering::Relaxed);
        let uploaded = if writer.upload_is_due() { writer.upload() } else { Ok(()) };
        if let Err(error) = last_append.as_ref().and(uploaded.as_ref())
            && !std::mem::replace(&mut warned, true)
        {
            warn(&format!("{error}. The job goes on"));
        }
    }
    writer.finish().and(last_append)
}
