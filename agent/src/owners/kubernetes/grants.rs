//! Follows the kubelet's listings, and decides which of the pods in them really have their devices.

use std::collections::{BTreeMap, BTreeSet};

use whyidle_pipeline::Timestamp;

use super::slices::Address;
use crate::owners::device::DeviceId;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Offer {
    /// The kubelet gives each `id` to one pod at a time.
    Plugin {
        id: String,
        device: DeviceId,
        is_shared: bool,
    },
    /// Through DRA, where pods may share a claim.
    Claimed(Address),
    Unreadable(String),
}

/// A pod as the kubelet lists it.
#[derive(Clone, Debug, PartialEq)]
pub struct Holding {
    pub namespace: String,
    pub name: String,
    pub offers: BTreeSet<Offer>,
}

pub struct Listed {
    pub holding: Holding,
    /// The number of the listing that first had it, from 1.
    pub since: u64,
    /// When the listing before that came, or 0.
    pub unlisted_ns: u64,
    pub uid: Option<String>,
    /// Earlier pods of its name, which it cannot be.
    pub predecessors: Vec<String>,
    /// Another pod has been given one of its devices, so it has ended.
    pub is_superseded: bool,
}

/// What the other sources say of a listed pod.
#[derive(Clone, Copy, Default)]
pub struct Standing {
    pub has_ended: bool,
    /// A working watch says that it has not ended.
    pub is_confirmed: bool,
    pub started_at: Option<Timestamp>,
}

pub struct Verdict {
    /// Indices of the pods that have their devices.
    pub holders: Vec<usize>,
    /// An id that goes to nobody, since nothing tells which of its pods is the finished one.
    pub disputed: Option<String>,
}

/// Some kubelets go on listing a finished pod with the devices that they have since given to another.
/// An id is only given anew once its pod has ended, so the later pod is the one that runs.
pub fn judge(listed: &mut [Listed], standings: &[Standing]) -> Verdict {
    let mut claimants = BTreeMap::<String, Vec<usize>>::new();
    for (index, entry) in listed.iter_mut().enumerate() {
        entry.is_superseded &= !standings[index].is_confirmed;
        for offer in &entry.holding.offers {
            if let Offer::Plugin { id, .. } = offer {
                claimants.entry(id.clone()).or_default().push(index);
            }
        }
    }
    let (mut losers, mut disputed) = (BTreeSet::new(), None);
    for (id, mut rivals) in claimants {
        rivals.retain(|&index| !standings[index].has_ended && !listed[index].is_superseded);
        let age = |index: usize| (listed[index].since, standings[index].started_at);
        let Some(latest) = rivals.iter().map(|&index| age(index)).max() else { continue };
        if rivals.len() == 1 || rivals.iter().all(|&index| standings[index].is_confirmed) {
            continue;
        }
        let (newest, older): (Vec<usize>, Vec<usize>) =
            rivals.iter().partition(|&&index| age(index) == latest);
        losers.extend(&older);
        if newest.len() > 1 {
            losers.extend(newest);
            disputed = Some(id);
        }
        // For good: it stays listed after its successor has gone. Not so on the strength of the
        // other's start alone, which may only have been learned first.
        for index in older {
            listed[index].is_superseded |=
                listed[index].since < latest.0 || standings[index].started_at.is_some();
        }
    }
    let holds = |index: &usize| {
        !(standings[*index].has_ended || listed[*index].is_superseded || losers.contains(index))
    };
    Verdict { holders: (0..listed.len()).filter(holds).collect(), disputed }
}
