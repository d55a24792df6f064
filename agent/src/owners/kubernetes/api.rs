//! Follows the API server's objects. Each kind has its own watch, so a missing right costs only that.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use kube::Api;
use kube::core::{ApiResource, GroupVersionKind, ObjectMeta};
use kube::runtime::watcher::{self, Event, watcher};
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use super::Shared;
use super::client::{self, Server, brief, root_cause};
use super::knowledge::Knowledge;
use super::node::{Namespaces, Nodes};
use super::pod::Pods;
use super::problems::Topic;
use super::settings::Settings;
use super::slices::Slices;

/// For a connection, or a page of a list.
pub const PATIENCE: Duration = Duration::from_secs(10);
const WATCH_SECONDS: u32 = 120;
/// The server ends each watch in time, so a longer silence means that it hangs.
pub const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 3);
/// A watch that has not been refused by then has been accepted.
const ACCEPTED_AFTER: Duration = Duration::from_millis(500);
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// Of an object's spec and status, only the fields that its [`Kind`] declares are read.
pub type Object<K> = kube::core::Object<Option<<K as Kind>::Spec>, <K as Kind>::Status>;

pub trait Kind: Sized + 'static {
    type Spec: Clone + Debug + DeserializeOwned + Send;
    type Status: Clone + Debug + Default + DeserializeOwned + Send;
    /// What is kept of an object.
    type Kept: Send;

    const TOPIC: Topic;
    const GROUP: &str = "";
    /// The one to try first comes first.
    const VERSIONS: &[&str] = &["v1"];
    const PLURAL: &str;
    /// The field that holds the node's name, if only this node's objects are wanted.
    const NODE_FIELD: Option<&str>;
    /// What the user loses without these objects.
    const LOSS: &str;

    fn keep(object: Object<Self>, settings: &Settings) -> Self::Kept;

    /// `objects` is all that there are, by UID.
    fn store(objects: &BTreeMap<String, Self::Kept>, node_name: &str, knowledge: &mut Knowledge);
}

pub async fn follow_all(shared: Arc<Shared>) {
    let mut backoff = Backoff::default();
    let server = loop {
        let outcome = client::connect(&shared.settings).await;
        let problem = outcome.as_ref().err().cloned();
        shared.learn(|knowledge| knowledge.problems.report(Topic::Client, problem));
        match outcome {
            Ok(server) => break server,
            Err(_) => backoff.wait().await,
        }
    };
    tokio::spawn(follow::<Pods>(Arc::clone(&shared), server.clone()));
    tokio::spawn(follow::<Nodes>(Arc::clone(&shared), server.clone()));
    tokio::spawn(follow::<Namespaces>(Arc::clone(&shared), server.clone()));
    // A cluster without DRA need not grant this right.
    shared.claim_seen.notified().await;
    follow::<Slices>(shared, server).await;
}

enum Failure {
    /// The watch fell too far behind, which is routine.
    Expired,
    NotServed,
    Forbidden(&'static str),
    Unauthorized,
    Other(String),
}

/// Lists again after every failure, so that a role that may only list still works, with a delay.
async fn follow<K: Kind>(shared: Arc<Shared>, mut server: Server) {
    let (mut backoff, mut version) = (Backoff::default(), 0);
    loop {
        let failure = watch::<K>(&shared, &server, K::VERSIONS[version], &mut backoff).await;
        if matches!(failure, Failure::NotServed) {
            version = (version + 1) % K::VERSIONS.len();
            if version > 0 {
                continue;
            }
        }
        let is_unauthorized = matches!(failure, Failure::Unauthorized);
        if let Some(problem) = explain::<K>(failure, &server.address) {
            shared.learn(|knowledge| knowledge.problems.report(K::TOPIC, Some(problem)));
        }
        backoff.wait().await;
        // The kubeconfig may have a new token or certificate by now.
        if is_unauthorized {
            server = client::connect(&shared.settings).await.unwrap_or(server);
        }
    }
}

async fn watch<K: Kind>(
    shared: &Shared,
    server: &Server,
    version: &str,
    backoff: &mut Backoff,
) -> Failure {
    let kind = GroupVersionKind::gvk(K::GROUP, version, "");
    let resource = ApiResource::from_gvk_with_plural(&kind, K::PLURAL);
    let api = Api::<Object<K>>::all_with(server.client.clone(), &resource);
    let config = watcher::Config::default().timeout(WATCH_SECONDS);
    // Only the server's cache has an index by node: any other list reads the whole cluster from etcd.
    let config = match K::NODE_FIELD {
        Some(field) => config.fields(&format!("{field}={}", shared.node_name)).any_semantic(),
        None => config.page_size(250),
    };
    let (mut events, mut objects) = (pin!(watcher(api, config)), BTreeMap::new());
    let (mut is_listed, mut is_accepted) = (false, false);
    loop {
        let patience = if is_listed && !is_accepted { ACCEPTED_AFTER } else { PATIENCE };
        let event = if is_accepted {
            Ok(events.next().await)
        } else {
            timeout(patience, events.next()).await
        };
        let event = match event {
            Ok(Some(Ok(event))) => event,
            Ok(Some(Err(error))) => return Failure::of(error),
            Ok(None) => return Failure::Expired,
            Err(_) if is_listed => {
                (is_accepted, *backoff) = (true, Backoff::default());
                shared.learn(|knowledge| knowledge.problems.report(K::TOPIC, None));
                continue;
            }
            Err(_) => return Failure::Other(format!("no answer in {} s", PATIENCE.as_secs())),
        };
        let is_change = matches!(event, Event::Apply(_) | Event::Delete(_));
        match event {
            Event::Init => (objects, is_listed) = (BTreeMap::new(), false),
            Event::InitDone => is_listed = true,
            Event::InitApply(object) | Event::Apply(object) => {
                objects.insert(key(&object.metadata), K::keep(object, &shared.settings));
            }
            Event::Delete(object) => drop(objects.remove(&key(&object.metadata))),
        }
        if !is_listed {
            continue;
        }
        is_accepted |= is_change;
        shared.learn(|knowledge| {
            knowledge.problems.answered(K::TOPIC);
            if is_accepted {
                knowledge.problems.report(K::TOPIC, None);
            }
            K::store(&objects, &shared.node_name, knowledge);
        });
        if K::TOPIC == Topic::Pods {
            shared.pods_changed.notify_one();
        }
    }
}

fn key(object: &ObjectMeta) -> String {
    object.uid.clone().or(object.name.clone()).unwrap_or_default()
}

impl Failure {
    fn of(error: watcher::Error) -> Self {
        use kube::Error::{Api, Auth};
        use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
        let (verb, status) = match error {
            InitialListFailed(Api(status)) => ("list", status),
            WatchStartFailed(Api(status)) | WatchFailed(Api(status)) | WatchError(status) => {
                ("watch", status)
            }
            InitialListFailed(Auth(_)) | WatchStartFailed(Auth(_)) => return Self::Unauthorized,
            error => return Self::Other(root_cause(&error)),
        };
        match status.code {
            401 => Self::Unauthorized,
            403 => Self::Forbidden(verb),
            404 => Self::NotServed,
            410 => Self::Expired,
            code => Self::Other(format!("status {code}, {}", brief(&status.message))),
        }
    }
}

/// An outage reads the same for every kind, so that it is one warning.
fn explain<K: Kind>(failure: Failure, address: &str) -> Option<String> {
    let (server, loss) = (format!("the Kubernetes API server at {address}"), K::LOSS);
    let resource = [K::PLURAL, K::GROUP].join(".").trim_end_matches('.').to_owned();
    let outage = "so new pods have no labels until it is back";
    Some(match failure {
        Failure::Expired => return None,
        Failure::Forbidden(verb) => {
            let loss = if verb == "list" { loss } else { "changes are seen late" };
            format!(
                "{server} does not let the agent {verb} {resource}, so {loss}; \
                 give its ClusterRole the verbs list and watch on {resource}"
            )
        }
        Failure::NotServed => format!(
            "{server} does not serve {resource}, so {loss}; check its address and its version"
        ),
        Failure::Unauthorized => format!(
            "{server} does not accept the agent's credentials, {outage}; \
             renew the kubeconfig or the service account's token"
        ),
        Failure::Other(why) => format!(
            "cannot read from {server} ({why}), {outage}; check that this node can reach it"
        ),
    })
}

struct Backoff(Duration);

impl Default for Backoff {
    fn default() -> Self {
        Self(SHORTEST_PAUSE)
    }
}

impl Backoff {
    /// With jitter: every node's agent loses the server at the same moment.
    async fn wait(&mut self) {
        let jitter = (RandomState::new().hash_one(0) % 1000) as f64 / 1000.0;
        sleep(self.0.mul_f64(0.5 + jitter)).await;
        self.0 = (2 * self.0).min(LONGEST_PAUSE);
    }
}
