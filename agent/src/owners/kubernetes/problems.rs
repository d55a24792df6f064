//! What is wrong with each source, and which of it the user has been told.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use crate::Warn;

/// A problem that comes back within this time is the same one.
const FORGET_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Kubelet,
    Client,
    Pods,
    Nodes,
    Namespaces,
    Slices,
    NodeName,
    Devices,
}

pub struct Problems {
    warn: Warn,
    /// `None` for a source that works.
    verdicts: BTreeMap<Topic, Option<String>>,
    answered: BTreeSet<Topic>,
    /// When each text was last true.
    told: HashMap<String, Instant>,
}

impl Problems {
    pub fn new(warn: Warn) -> Self {
        Self { warn, verdicts: BTreeMap::new(), answered: BTreeSet::new(), told: HashMap::new() }
    }

    pub fn report(&mut self, topic: Topic, problem: Option<String>) {
        self.answered(topic);
        self.told.retain(|_, at| at.elapsed() < FORGET_AFTER);
        if let Some(text) = &problem
            && self.told.insert(text.clone(), Instant::now()).is_none()
        {
            (self.warn)(text);
        }
        let is_mended = problem.is_none();
        if self.verdicts.insert(topic, problem).flatten().is_some() && is_mended {
            match topic {
                Topic::Kubelet => tracing::info!("the kubelet answers again"),
                Topic::Pods => tracing::info!("the Kubernetes API server lists pods again"),
                _ => {}
            }
        }
    }

    /// The source has said something, which may not be its last word.
    pub fn answered(&mut self, topic: Topic) {
        self.answered.insert(topic);
    }

    pub fn has_answered(&self, topic: Topic) -> bool {
        self.answered.contains(&topic)
    }

    pub fn is_judged(&self, topic: Topic) -> bool {
        self.verdicts.contains_key(&topic)
    }

    pub fn has(&self, topic: Topic) -> bool {
        self.verdicts.get(&topic).is_some_and(Option::is_some)
    }

    pub fn sources(&self) -> Vec<(&'static str, bool)> {
        let state = |topic| self.has_answered(topic).then(|| !self.has(topic));
        let api = if self.has(Topic::Client) { Some(false) } else { state(Topic::Pods) };
        let both = [("kubelet", state(Topic::Kubelet)), ("kubernetes_api", api)];
        both.into_iter().filter_map(|(name, is_up)| Some((name, is_up?))).collect()
    }

    pub fn all(&self) -> Vec<String> {
        let mut seen = BTreeSet::new();
        self.verdicts.values().flatten().filter(|text| seen.insert(*text)).cloned().collect()
    }
}
