//! Takes a trace's steps in a loop. The main thread waits while another has its turn.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use anyhow::Result;
use whyidle_accuracy::phases::Track;

use super::cuda::Gpu;
use super::trace::{Action, Step, Thread};
use super::{begin_feeding, compute_until, logs};

/// Run-queue time is spread evenly over a phase, so phases are kept this short.
const PHASE: Duration = Duration::from_millis(1);

pub fn run(gpu: &Gpu, steps: &[Step]) -> Result<()> {
    thread::scope(|scope| {
        let backward = Helper::start(scope, gpu, "backward");
        let loader = Helper::start(scope, gpu, "loader");
        let (mut track, window) = begin_feeding()?;
        let turns: Vec<_> = steps.chunk_by(|a, b| a.thread == b.thread).collect();
        for &turn in turns.iter().cycle().take_while(|_| window.is_open()) {
            match turn[0].thread {
                Thread::Main => take(gpu, turn, &mut track)?,
                Thread::Backward => track.doing("after:backward", || backward.take(turn))?,
                Thread::Loader => track.doing("after:loader", || loader.take(turn))?,
            }
        }
        Ok(())
    })
}

struct Helper<'a> {
    turns: Sender<&'a [Step]>,
    done: Receiver<Result<()>>,
}

impl<'a> Helper<'a> {
    fn start(scope: &'a Scope<'a, '_>, gpu: &'a Gpu, name: &'a str) -> Helper<'a> {
        let ((turns, orders), (results, done)) = (mpsc::channel(), mpsc::channel());
        scope.spawn(move || -> Result<()> {
            let mut track = Track::begin(&logs()?, name, "cpu")?;
            gpu.attach()?;
            loop {
                let turn = track.doing("rest", || Ok(orders.recv()?))?;
                results.send(take(gpu, turn, &mut track))?;
            }
        });
        Helper { turns, done }
    }

    fn take(&self, turn: &'a [Step]) -> Result<()> {
        // If the helper has gone, receiving says so.
        let _ = self.turns.send(turn);
        self.done.recv()?
    }
}

fn take(gpu: &Gpu, steps: &[Step], track: &mut Track) -> Result<()> {
    let (mut due, mut marked) = (Instant::now(), Instant::now());
    for step in steps {
        due += Duration::from_secs_f64(step.compute_us / 1e6);
        compute_until(due);
        if marked.elapsed() > PHASE {
            track.enter("cpu")?;
            marked = Instant::now();
        }
        match step.action {
            Action::Launch { duration_us } => gpu.launch(duration_us)?,
            Action::Nothing => {}
            Action::Synchronize | Action::Copy { .. } => {
                track.doing("gpu", || gpu.synchronize())?;
                if let Action::Copy { duration_us } = step.action {
                    track.doing("driver", || gpu.copy(duration_us))?;
                }
                due = Instant::now();
            }
        }
    }
    Ok(())
}
