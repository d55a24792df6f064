//! What the kernel's hooks came too late for in a process that was running already: the waits that
//! its threads were in, and the ports that it listened on. Both are read from `/proc`.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use bytemuck::Zeroable;
use whyidle_agent_ebpf::{Landmarks, Life, State, Traffic};
use whyidle_pipeline::tables::ThreadSpan;

use crate::census::{Census, Edition};
use crate::clock::SECOND_NS;
use crate::memory::{self, QuickMap};
use crate::proc::glance::{Glance, Holdings};

/// Sockets are looked up at a limited rate, so a first look may not name them all.
const UNSURE_FOR_NS: u64 = 5 * SECOND_NS;
const PORTS_CHECKED_EVERY_NS: u64 = 10 * SECOND_NS;

static UNSEEN_WAIT: LazyLock<ThreadSpan> = LazyLock::new(|| ThreadSpan {
    state: State::FOUND.name().into(),
    resource: Some("a wait that began before tracing".into()),
    ..ThreadSpan::default()
});

struct Listener {
    life: Life,
    ports: HashSet<u16>,
    /// While this holds, a port that shows is taken to have been there all along.
    is_new: bool,
    due_ns: u64,
}

#[derive(Default)]
pub struct Found {
    glance: Glance,
    /// By thread.
    waits: QuickMap<u64, Arc<ThreadSpan>>,
    /// The threads of a pool all wait alike, and share one description.
    last_wait: Arc<ThreadSpan>,
    /// Of the census, when `waits` was last compared with it.
    edition: Edition,
    unsure: Vec<(Life, Landmarks)>,
    listeners: Vec<Listener>,
}

impl Found {
    pub fn seed(&mut self, threads: &[Life], landmarks_of: impl Fn(u64) -> Landmarks) {
        for life in threads {
            self.look(*life, landmarks_of(life.process));
            if life.thread == life.process {
                let ports = HashSet::new();
                self.listeners.push(Listener { life: *life, ports, is_new: true, due_ns: 0 });
            }
        }
    }

    fn look(&mut self, life: Life, landmarks: Landmarks) {
        if let Some((wait, is_unsure)) = self.glance.wait(&life, landmarks) {
            if *self.last_wait != wait {
                self.last_wait = Arc::new(wait);
            }
            self.waits.insert(life.thread, Arc::clone(&self.last_wait));
            self.unsure.extend(is_unsure.then_some((life, landmarks)));
        }
    }

    /// The columns that describe the wait in which a thread was found.
    pub fn first_wait(&self, thread: u64) -> &ThreadSpan {
        self.waits.get(&thread).map_or(&UNSEEN_WAIT, |wait| wait)
    }

    /// Forgets what has ended, and returns the steps that the kernel would have reported.
    pub fn review(&mut self, now_ns: u64, census: &Census) -> Vec<Traffic> {
        if std::mem::replace(&mut self.edition, census.edition()) != self.edition {
            self.waits.retain(|thread, _| census.thread(*thread).is_some());
            memory::shrink(&mut self.waits);
        }
        for (life, landmarks) in std::mem::take(&mut self.unsure) {
            if now_ns < life.at_ns + UNSURE_FOR_NS {
                self.look(life, landmarks);
            }
        }
        let mut steps = Vec::new();
        for listener in &mut self.listeners {
            let life = listener.life;
            let step = |change, at_ns, port: u16| Traffic {
                // No kernel address looks like this.
                socket: u64::from(life.pid) << 16 | u64::from(port),
                thread: life.thread,
                port: port.into(),
                at_ns,
                change,
                ..Traffic::zeroed()
            };
            let is_living = census.is_living(life.thread);
            if is_living && now_ns < listener.due_ns {
                continue;
            }
            let held =
                if is_living { self.glance.holdings(life.pid as i32) } else { Holdings::default() };
            if listener.is_new {
                let new = held.ports.iter().filter(|port| listener.ports.insert(**port));
                steps.extend(new.map(|port| step(Traffic::LISTENED, life.at_ns, *port)));
                let calls = held.called_ports.iter();
                steps.extend(calls.map(|port| step(Traffic::CONNECTED, life.at_ns, *port)));
            }
            listener.is_new &= held.is_unsure && now_ns < life.at_ns + UNSURE_FOR_NS;
            if !held.is_unsure {
                let closed = listener.ports.extract_if(|port| !held.ports.contains(port));
                steps.extend(closed.map(|port| step(Traffic::CLOSED, now_ns, port)));
            }
            listener.due_ns = if listener.is_new { 0 } else { now_ns + PORTS_CHECKED_EVERY_NS };
        }
        self.listeners.retain(|listener| listener.is_new || !listener.ports.is_empty());
        // As in the kernel, a connection counts only if a traced process listens there.
        let listens = |port| self.listeners.iter().any(|found| found.ports.contains(&port));
        steps.retain(|step| step.change != Traffic::CONNECTED || listens(step.port as u16));
        steps
    }
}
