//! Sorts series into hosts, ties model servers to GPUs, and writes a recording for each host.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result};
use whyidle_metrics::pod;
use whyidle_pipeline::Timestamp;
use whyidle_pipeline::tables::{Gap, Label, Run};

use super::archive::{Series, joined, overlap};
use super::card::{Card, Gauge, Missing};
use super::fields::Field;
use super::labels::{Labels, Owner};
use super::naming::Naming;
use super::sensors;
use super::serving::ModelServer;
use crate::import::store::{Fingerprint, Store, Stored};

/// GPUs that were in one host at one time.
pub struct Host<'a> {
    pub name: String,
    cards: Vec<Card<'a>>,
    extent: Range<i64>,
    /// Whether its exporter names owners, so that a GPU without one was free.
    knows_owners: bool,
    servers: Vec<&'a ModelServer<'a>>,
}

/// `given` is `--host`. Assumptions are added to `notes`.
pub fn sort<'a>(
    all: &'a [Series],
    given: Option<&str>,
    store: &Store,
    notes: &mut BTreeSet<String>,
) -> Result<Vec<Host<'a>>> {
    let of_gpus = all.iter().filter_map(|series| Some((series, Field::named(&series.name)?)));
    let of_gpus: Vec<_> = of_gpus.collect();
    // The metrics of one device and owner have the same labels, and follow each other.
    let alike = || {
        let groups = of_gpus.chunk_by(|(a, _), (b, _)| a.labels == b.labels);
        groups.map(|group| (&*group[0].0.labels, group))
    };
    let labels = || alike().map(|(labels, _)| labels);
    let exporting: BTreeSet<_> =
        labels().filter(|labels| labels.has_exported_pod()).map(Labels::job).collect();
    let naming = Naming::new(labels(), given, store, notes);

    let (mut hosts, mut owning) = (BTreeMap::<_, BTreeMap<_, Vec<_>>>::new(), BTreeSet::new());
    for (labels, group) in alike() {
        let uuid = naming.uuid(labels, notes).with_context(|| {
            let name = &group[0].0.name;
            format!("a series of {name} has no label UUID or gpu; query it without sum or avg")
        })?;
        let owner = labels.gpu_owner(exporting.contains(labels.job())).map(Rc::new);
        if owner.is_some() && labels.has_doubtful_team() {
            notes.insert(
                "the label `team` is taken as each pod's team, though it may be the exporter's"
                    .into(),
            );
        }
        owning.extend(owner.as_ref().map(|_| labels.job()));
        let instance = labels.get("GPU_I_ID").map(|id| (id, labels.get("GPU_I_PROFILE")));
        let gauge = |&(series, field): &_| Gauge { series, field, instance, owner: owner.clone() };
        let cards = hosts.entry(naming.host(labels)).or_default();
        cards.entry(uuid).or_default().extend(group.iter().map(gauge));
    }
    let machines = hosts.into_iter().flat_map(|(name, cards)| {
        let cards = cards.into_iter().map(|(uuid, gauges)| Card { uuid, gauges });
        machines(name, cards.collect(), &owning)
    });
    Ok(machines.collect())
}

/// An autoscaler gives a name to one machine after another. `owning` are the jobs that name owners.
fn machines<'a>(name: &str, mut cards: Vec<Card<'a>>, owning: &BTreeSet<&str>) -> Vec<Host<'a>> {
    cards.sort_by_cached_key(|card| card.extent().start);
    let mut hosts = Vec::<Host>::new();
    for card in cards {
        let extent = card.extent();
        let knows_owners = card.gauges.iter().any(|it| owning.contains(it.series.labels.job()));
        match hosts.last_mut().filter(|host| overlap(&host.extent, &extent)) {
            Some(host) => {
                host.extent.end = host.extent.end.max(extent.end);
                host.knows_owners |= knows_owners;
                host.cards.push(card);
            }
            None => {
                let (name, cards) = (name.into(), vec![card]);
                hosts.push(Host { name, cards, extent, knows_owners, servers: Vec::new() });
            }
        }
    }
    hosts
}

/// Gives each server to the hosts of its pod's GPUs; else to its own host, if nobody is known to
/// own the GPUs there.
pub fn tie<'a>(hosts: &mut [Host<'a>], servers: &'a [ModelServer], notes: &mut BTreeSet<String>) {
    let mut by_run = BTreeMap::<String, BTreeSet<usize>>::new();
    let mut by_name = BTreeMap::<String, BTreeSet<usize>>::new();
    for (place, host) in hosts.iter().enumerate() {
        for gauge in host.gauges() {
            if let Some(owner) = &gauge.owner {
                by_run.entry(owner.run.clone()).or_default().insert(place);
            }
            for name in names_of(&gauge.series.labels).filter(|_| !host.knows_owners) {
                by_name.entry(name.into()).or_default().insert(place);
            }
        }
    }
    let mut untied = Vec::new();
    for server in servers {
        let on_host = || {
            let mut names = server.series.iter().flat_map(|series| names_of(&series.labels));
            // As in Docker Compose, where each container has a name of its own.
            let is_alone = hosts.len() == 1 && servers.len() == 1 && !hosts[0].knows_owners;
            let named = names.find_map(|name| by_name.get(name)).cloned();
            let places = named.or(is_alone.then(|| BTreeSet::from([0])))?;
            notes.insert(
                "no pod label ties model servers to GPUs, so each is taken to have all of its host's, \
                 shared equally with the others there"
                    .into(),
            );
            Some(places)
        };
        match by_run.get(&server.owner.run).cloned().or_else(on_host) {
            Some(places) => places.into_iter().for_each(|place| hosts[place].servers.push(server)),
            None => untied.push(&server.owner.run),
        }
    }
    let serving: BTreeSet<_> = servers.iter().map(|server| server.owner.run.as_str()).collect();
    let workers = by_run.keys().filter(|run| !serving.contains(run.as_str()));
    let mut led = workers.filter_map(|run| Some((run, *serving.get(leader_of(run)?.as_str())?)));
    if let Some((worker, leader)) = led.next() {
        notes.insert(format!(
            "warning: the cost of a token is too low where a model server spans pods, since only \
             the GPUs of the pod with the metrics count for it. Pods that look like workers: {}, \
             such as {worker} of {leader}",
            1 + led.count()
        ));
    }
    if let Some(first) = untied.first() {
        notes.insert(format!(
            "model servers left out, since no GPU has their pod or host: {}, such as {first}",
            untied.len()
        ));
    }
}

/// A LeaderWorkerSet calls the workers of `llm-0` `llm-0-1`, `llm-0-2` and so on.
fn leader_of(run: &str) -> Option<String> {
    let (pod, namespace) = run.split_at(run.find('@').unwrap_or(run.len()));
    let is_ordinal = |end: &str| end.parse::<u16>().is_ok();
    let leader = pod::without(pod, is_ordinal)?;
    pod::without(leader, is_ordinal).map(|_| format!("{leader}{namespace}"))
}

fn names_of(labels: &Labels) -> impl Iterator<Item = &str> {
    labels.host().into_iter().chain(labels.address().map(|(host, _)| host))
}

impl<'a> Host<'a> {
    pub fn gauges(&self) -> impl Iterator<Item = &Gauge<'a>> {
        self.cards.iter().flat_map(|card| &card.gauges)
    }

    /// Of the samples and not of their JSON, so that pages, files and their order do not count.
    fn fingerprint(&self) -> Result<Fingerprint> {
        let mut fingerprint = Fingerprint::default();
        fingerprint.add("prometheus").add([u8::from(self.knows_owners)]);
        for gauge in self.gauges() {
            fingerprint.add(gauge.owner.as_ref().map_or("", |owner| &owner.run));
            gauge.series.hash_into(&mut fingerprint)?;
        }
        for series in self.servers.iter().flat_map(|server| &server.series) {
            series.hash_into(&mut fingerprint)?;
        }
        Ok(fingerprint)
    }

    pub fn write(&self, store: &Store, missing: &mut Missing) -> Result<Option<Stored>> {
        let mut recording = store.begin(&self.name, &self.fingerprint()?);
        let mut runs = BTreeMap::<&str, (&Owner, Vec<Range<i64>>)>::new();
        let mut scraped = Vec::new();
        for card in &self.cards {
            let seen = card.write(&mut recording, missing)?;
            sensors::write(card, &seen.scrapes, &mut recording)?;
            scraped.extend(joined(seen.scrapes));
            for (owner, span) in seen.owned {
                runs.entry(&owner.run).or_insert((owner, Vec::new())).1.push(span);
            }
        }
        let scraped = joined(scraped);
        let (Some(first), Some(last)) = (scraped.first(), scraped.last()) else { return Ok(None) };
        for pair in scraped.windows(2) {
            let (ts, end_ts) = (Timestamp(pair[0].end), Timestamp(pair[1].start));
            recording.add(Gap { ts, end_ts, reason: "Prometheus has no samples".into() })?;
        }
        for (number, server) in (1..).zip(&self.servers) {
            let owner = &server.owner;
            let life = server.life()?;
            let life = life.start.max(first.start)..life.end.min(last.end);
            if !self.knows_owners && !life.is_empty() {
                let mut cards = self.cards.iter();
                cards.try_for_each(|card| recording.add(card.allocation(owner, &life)))?;
                runs.entry(&owner.run).or_insert((owner, Vec::new())).1.push(life);
            }
            if let Some((_, spans)) = runs.get(owner.run.as_str()) {
                server.write(number, &joined(spans.clone()), &mut recording)?;
            }
        }
        let label = |run: Option<&str>, key: &str, value: &str| {
            let (run, key, value) = (run.map(String::from), key.into(), value.into());
            Label { run, key, value, ..Label::default() }
        };
        for (run, (owner, spans)) in runs {
            let spans = joined(spans);
            recording.run(Run {
                run: run.into(),
                kind: owner.kind.into(),
                workload: owner.workload.clone(),
                started_at: Timestamp(spans[0].start),
                ended_at: Some(Timestamp(spans[spans.len() - 1].end)),
                ..Run::default()
            });
            for (key, value) in &owner.labels {
                recording.label(label(Some(run), key, value));
            }
        }
        if self.knows_owners {
            recording.label(label(None, "whyidle.allocations", "known"));
        }
        recording.finish()
    }
}
