//! Docker's and Podman's containers. An engine is asked once about each container that has a
//! process, from a thread of its own, and never otherwise.

mod engine;
mod guests;
mod workload;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use self::engine::{Answer, Inspection};
pub use self::guests::Guests;
use super::inventory::Device;
use super::kubernetes::AllowList;
use super::{Claim, Owner, Profile};
use crate::patience::Later;

const USUAL_SOCKETS: [&str; 2] = ["/var/run/docker.sock", "/run/podman/podman.sock"];
const NAME_PATIENCE: Duration = Duration::from_secs(2);
/// It doubles with each failure.
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
const MAX_TEXT_CHARS: usize = 256;
const MAX_LABELS: usize = 64;

#[derive(Clone)]
pub struct Settings {
    pub is_enabled: bool,
    /// By default, the usual ones that exist.
    pub socket: Option<PathBuf>,
    pub labels: AllowList,
}

impl Default for Settings {
    fn default() -> Self {
        Self { is_enabled: true, socket: None, labels: AllowList::default() }
    }
}

enum Outcome {
    Known(Profile, Vec<Device>),
    /// No engine knows it, as with containerd's and rootless ones.
    Foreign,
    NoEngine,
    Failed(String),
}

struct Container {
    seen: Instant,
    outcome: Later<Outcome>,
    /// Of the attempt before this one.
    problem: Option<String>,
    retry_at: Instant,
    retry_after: Duration,
}

pub struct Docker {
    settings: Settings,
    containers: HashMap<String, Container>,
    questions: Option<Sender<(String, Later<Outcome>)>>,
    /// How many containers had no outcome at the last survey.
    unanswered: usize,
    has_answered: bool,
}

impl Docker {
    pub fn new(settings: Settings) -> Self {
        let containers = HashMap::new();
        Self { settings, containers, questions: None, unanswered: 0, has_answered: false }
    }

    pub fn is_on(&self) -> bool {
        self.settings.is_enabled
    }

    pub fn has_news(&self) -> bool {
        self.count_unanswered() != self.unanswered
    }

    pub fn has_seen(&self, id: &str) -> bool {
        self.containers.contains_key(id)
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.state(), Some(Err(_)))
    }

    fn count_unanswered(&self) -> usize {
        self.containers.values().filter(|container| container.outcome.get().is_none()).count()
    }

    pub fn survey<'a>(&mut self, owners: impl Iterator<Item = &'a Owner>) {
        let ids = owners.filter(|_| self.settings.is_enabled).filter_map(|owner| match owner {
            Owner::Container(id) => Some(id),
            _ => None,
        });
        let (ids, now): (HashSet<_>, _) = (ids.collect(), Instant::now());
        self.containers.retain(|id, _| ids.contains(id));
        // Counted first: an answer that comes during the survey must still be news.
        self.unanswered = self.count_unanswered();
        for id in ids {
            let (seen, problem, retry_after) = match self.containers.get(id) {
                None => (now, None, FIRST_RETRY),
                Some(old) => match old.outcome.get() {
                    Some(Outcome::Failed(problem)) if old.retry_at <= now => {
                        (old.seen, Some(problem.clone()), LONGEST_RETRY.min(2 * old.retry_after))
                    }
                    // A restarting engine has no socket, and its containers can live on.
                    Some(Outcome::NoEngine) if old.retry_at <= now => {
                        (old.seen, None, LONGEST_RETRY.min(2 * old.retry_after))
                    }
                    Some(Outcome::Known(..) | Outcome::Foreign) => {
                        self.has_answered = true;
                        continue;
                    }
                    _ => continue,
                },
            };
            let (outcome, retry_at) = (Later::default(), now + retry_after);
            let questions = self.questions.get_or_insert_with(|| serve(self.settings.clone()));
            if questions.send((id.clone(), Arc::clone(&outcome))).is_err() {
                let _ = outcome.set(Outcome::Failed("cannot start a thread to ask Docker".into()));
                self.questions = None;
            }
            self.unanswered += 1;
            let container = Container { seen, outcome, problem, retry_at, retry_after };
            self.containers.insert(id.clone(), container);
        }
    }

    pub fn is_awaited(&self, id: &str) -> bool {
        let container = self.containers.get(id).filter(|one| one.outcome.get().is_none());
        container.is_some_and(|container| container.seen.elapsed() < NAME_PATIENCE)
    }

    fn known(&self, id: &str) -> Option<(&Profile, &[Device])> {
        let Outcome::Known(profile, devices) = self.containers.get(id)?.outcome.get()? else {
            return None;
        };
        Some((profile, devices))
    }

    pub fn claims(&self) -> Vec<Claim> {
        let claims = self.containers.keys().flat_map(|id| {
            self.known(id).into_iter().flat_map(|(_, devices)| devices).map(|device| Claim {
                owner: Owner::Container(id.clone()),
                device: device.clone(),
                units: 1,
                sharing: None,
                earliest_ns: 0,
            })
        });
        claims.collect()
    }

    pub fn profile(&self, id: &str) -> Profile {
        let unknown = || Profile { run: format!("container-{}", &id[..12]), ..Profile::default() };
        self.known(id).map_or_else(unknown, |(profile, _)| profile.clone())
    }

    /// `None` until an engine has answered or failed.
    pub fn state(&self) -> Option<Result<(), String>> {
        let problems = self.containers.values().filter_map(|one| match one.outcome.get() {
            Some(Outcome::Failed(problem)) => Some(problem),
            Some(_) => None,
            None => one.problem.as_ref(),
        });
        problems.min().cloned().map(Err).or(self.has_answered.then_some(Ok(())))
    }
}

/// The thread ends when the sender is dropped.
fn serve(settings: Settings) -> Sender<(String, Later<Outcome>)> {
    let (sender, questions) = mpsc::channel::<(String, Later<Outcome>)>();
    if let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_all().build() {
        let answer = move || {
            let usual = USUAL_SOCKETS.map(Path::new);
            // Nobody waits for a container that has gone.
            for (id, outcome) in questions.iter().filter(|(_, to)| Arc::strong_count(to) > 1) {
                let _ = outcome.set(runtime.block_on(look_up(&settings, &usual, &id)));
            }
        };
        let _ = thread::Builder::new().name("whyidle-docker".into()).spawn(answer);
    }
    sender
}

async fn look_up(settings: &Settings, usual: &[&Path], id: &str) -> Outcome {
    let mut outcome = Outcome::NoEngine;
    for socket in settings.socket.as_deref().map_or(usual.into(), |socket| vec![socket]) {
        let why = match engine::inspect(socket, id).await {
            Ok(Answer::Found(found)) => return describe(id, found, &settings.labels),
            Ok(Answer::NotFound) if matches!(outcome, Outcome::NoEngine) => {
                outcome = Outcome::Foreign;
                continue;
            }
            // A usual socket may be stale, or closed to the agent on purpose.
            Ok(Answer::NotConnected(error)) if settings.socket.is_some() => error.to_string(),
            Ok(_) => continue,
            Err(error) => format!("{error:#}"),
        };
        outcome = Outcome::Failed(format!(
            "containers have no names, since the engine at {} cannot be asked: {why}; check `docker.socket`, or set `docker.enabled = false`",
            socket.display()
        ));
    }
    outcome
}

fn describe(id: &str, found: Inspection, allowed: &AllowList) -> Outcome {
    let short = |text: &str| text.chars().take(MAX_TEXT_CHARS).collect::<String>();
    let (devices, name) = (found.devices(), short(found.name.trim_start_matches('/')));
    if name.is_empty() {
        return Outcome::Foreign;
    }
    let config = found.config.unwrap_or_default();
    let mut labels = config.labels.unwrap_or_default();
    labels.retain(|_, value| !value.is_empty());
    let workload = workload::name(&name, &labels).map(short);
    labels.retain(|key, _| allowed.allows(key) && !["container", "image"].contains(&&**key));
    let own = [("container", Some(name.clone())), ("image", config.image)];
    let own = own.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
    let labels = own.chain(labels).take(MAX_LABELS);
    let profile = Profile {
        run: format!("{name}@{}", &id[..12]),
        workload,
        labels: labels.map(|(key, value)| (short(&key), short(&value))).collect(),
        ..Profile::default()
    };
    Outcome::Known(profile, devices)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_that_refuses_is_a_problem_only_if_it_was_chosen() {
        let folder = tempfile::tempdir().unwrap();
        let stale = folder.path().join("engine.sock");
        drop(std::os::unix::net::UnixListener::bind(&stale).unwrap());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let outcome = |socket| {
            runtime.block_on(look_up(&Settings { socket, ..Settings::default() }, &[&stale], "ab"))
        };
        assert!(matches!(outcome(None), Outcome::NoEngine));
        let chosen = outcome(Some(stale.clone()));
        assert!(matches!(chosen, Outcome::Failed(why) if why.contains("refused")));
    }
}
