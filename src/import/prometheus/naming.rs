//! Which host and which card a series is of, also where its labels do not say.

use std::collections::{BTreeMap, BTreeSet};

use super::labels::Labels;
use crate::import::MAX_NAME_BYTES;
use crate::import::store::Store;

const UNNAMED: &str = "unknown";
const UUID: [&str; 2] = ["UUID", "uuid"];
const PLACE: [&str; 3] = ["gpu", "pci_bus_id", "device"];

pub struct Naming<'a> {
    /// `--host`
    given: Option<&'a str>,
    has_several_hosts: bool,
    /// The cards that were seen in each place of each host.
    uuids: BTreeMap<(&'a str, &'a str), BTreeSet<&'a str>>,
    store: &'a Store,
}

impl<'a> Naming<'a> {
    /// Assumptions are added to `notes`, here and below.
    pub fn new(
        all: impl Iterator<Item = &'a Labels>,
        given: Option<&'a str>,
        store: &'a Store,
        notes: &mut BTreeSet<String>,
    ) -> Self {
        let all: Vec<_> = all.collect();
        let hosts: BTreeSet<_> = all.iter().copied().filter_map(host_or_address).collect();
        let has_several_hosts = hosts.len() > 1;
        if given.is_some() && has_several_hosts {
            notes
                .insert("the series name several hosts, so --host names only those without".into());
        }
        let clusters: BTreeSet<_> = all.iter().filter_map(|labels| labels.get("cluster")).collect();
        if clusters.len() > 1 {
            notes.insert(format!(
                "the series are of {} clusters, whose hosts and pods are mixed up if they have the \
                 same name; import each with its own --selector and --cluster",
                clusters.len()
            ));
        }
        let mut naming = Self { given, has_several_hosts, uuids: BTreeMap::new(), store };
        for labels in all {
            if given.is_none() && labels.host().is_none() {
                notes.insert(match labels.address() {
                    Some(_) => "hosts that no label names are called by their `instance`".into(),
                    None => format!("no label names a host, so it is `{UNNAMED}`; --host names it"),
                });
            }
            if let Some((uuid, place)) = labels.first(&UUID).zip(labels.first(&PLACE)) {
                naming.uuids.entry((naming.host(labels), place)).or_default().insert(uuid);
            }
        }
        naming
    }

    pub fn host(&self, labels: &'a Labels) -> &'a str {
        let forced = self.given.filter(|_| !self.has_several_hosts);
        let host = forced.or_else(|| host_or_address(labels)).or(self.given).unwrap_or(UNNAMED);
        &host[..host.floor_char_boundary(MAX_NAME_BYTES)]
    }

    /// One query may have kept the UUID, and another only the index. `None` if neither is there.
    pub fn uuid(&self, labels: &'a Labels, notes: &mut BTreeSet<String>) -> Option<String> {
        if let Some(uuid) = labels.first(&UUID) {
            return Some(uuid.into());
        }
        let (host, place) = (self.host(labels), labels.first(&PLACE)?);
        if let Some(only) = self.uuids.get(&(host, place)).filter(|uuids| uuids.len() == 1) {
            return only.first().map(|uuid| (*uuid).into());
        }
        notes.insert("GPUs without a UUID label get a made-up one".into());
        Some(self.store.made_up_uuid(host, place))
    }
}

fn host_or_address(labels: &Labels) -> Option<&str> {
    labels.host().or_else(|| Some(labels.address()?.0))
}
