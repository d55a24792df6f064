//! This node's pods, and the GPUs that they were given.
//!
//! The kubelet knows which pod has which device, but only by name. A cgroup has only the pod's UID.
//! The API server joins the two and adds the labels; without it, the kubelet's log folders join them.
//! All of that is asked on a thread of this module's, so no server ever holds up the caller.

mod api;
mod client;
mod grants;
mod knowledge;
mod kubelet;
mod log_folders;
mod node;
mod pod;
mod problems;
mod settings;
mod slices;
mod snapshot;
mod workload;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use tokio::sync::{Notify, oneshot};
use tokio::time::sleep;

use self::knowledge::Knowledge;
use self::problems::Topic;
pub use self::settings::{AllowList, Mode, Settings};
#[cfg(test)]
pub use self::snapshot::Grant;
pub use self::snapshot::{Node, Pod, Snapshot};
use crate::Warn;

/// How long a caller should wait for the first answers, which name its runs for good.
const READY_WITHIN: Duration = Duration::from_secs(3);
const LOOK_FOR_KUBELET_EVERY: Duration = Duration::from_secs(5);

/// Dropping it ends its thread.
pub struct Kubernetes {
    shared: Arc<Shared>,
    _stop: oneshot::Sender<()>,
}

struct Shared {
    settings: Settings,
    node_name: String,
    knowledge: Mutex<Knowledge>,
    /// Apart from the knowledge, so that a reader waits for no work on that.
    snapshot: Mutex<Arc<Snapshot>>,
    pods_changed: Notify,
    claim_seen: Notify,
}

impl Kubernetes {
    pub fn start(settings: Settings, host_name: &str, warn: Warn) -> Self {
        let (mode, is_on) = (settings.mode, settings.is_on());
        let shared = Arc::new(Shared {
            node_name: settings.node_name_or(host_name),
            settings,
            knowledge: Mutex::new(Knowledge::new(warn)),
            snapshot: Mutex::new(Arc::new(Snapshot { is_ready: !is_on, ..Snapshot::default() })),
            pods_changed: Notify::new(),
            claim_seen: Notify::new(),
        });
        let (stop, stopped) = oneshot::channel();
        if mode != Mode::Off
            && let Err(error) = spawn(Arc::clone(&shared), stopped)
        {
            shared.learn(|knowledge| {
                knowledge.has_waited = true;
                let problem = format!("no pod is known, as a thread did not start: {error}");
                knowledge.problems.report(Topic::Kubelet, Some(problem));
            });
        }
        Self { shared, _stop: stop }
    }

    /// The last good knowledge, kept through outages. It is the same `Arc` until something changes.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        Arc::clone(&lock(&self.shared.snapshot))
    }
}

/// What `doctor` reports.
pub struct Examination {
    pub node_name: String,
    pub snapshot: Arc<Snapshot>,
}

/// Asks each server once. `None` if Kubernetes is off.
pub fn examine(settings: Settings, host_name: &str) -> Option<Examination> {
    let kubernetes = settings.is_on().then(|| Kubernetes::start(settings, host_name, |_| ()))?;
    let deadline = Instant::now() + 2 * api::PATIENCE;
    while !lock(&kubernetes.shared.knowledge).is_settled() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(20));
    }
    let node_name = kubernetes.shared.node_name.clone();
    Some(Examination { node_name, snapshot: kubernetes.snapshot() })
}

fn spawn(shared: Arc<Shared>, stopped: oneshot::Receiver<()>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.spawn(run(shared));
    let work = move || {
        let _ = runtime.block_on(stopped);
        runtime.shutdown_background();
    };
    thread::Builder::new().name("whyidle-kube".into()).spawn(work).map(drop)
}

async fn run(shared: Arc<Shared>) {
    // As a service of the host, the agent may start before the kubelet.
    while !shared.settings.is_on() {
        sleep(LOOK_FOR_KUBELET_EVERY).await;
    }
    tokio::spawn(kubelet::poll(Arc::clone(&shared)));
    tokio::spawn(api::follow_all(Arc::clone(&shared)));
    sleep(READY_WITHIN).await;
    shared.learn(|knowledge| knowledge.has_waited = true);
}

impl Shared {
    /// Changes the knowledge, and publishes what follows from it.
    fn learn<T>(&self, change: impl FnOnce(&mut Knowledge) -> T) -> T {
        let mut knowledge = lock(&self.knowledge);
        let outcome = change(&mut knowledge);
        let (mut fresh, before) = (knowledge.snapshot(), Arc::clone(&lock(&self.snapshot)));
        fresh.is_ready |= before.is_ready;
        if fresh != *before {
            *lock(&self.snapshot) = Arc::new(fresh);
        }
        outcome
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
