//! Random fleets, and the evidence that their agents would write.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use proptest::collection::vec;
use proptest::prelude::*;
use whyidle_pipeline::Timestamp;
use whyidle_pipeline::tables::*;

use crate::fleet::Node;

/// All happens within two minutes, with a midnight after the first.
const EPOCH: &str = "2026-12-13T23:59:00Z";
pub const LENGTH_MS: i64 = 120_000;
pub const HOUR_MS: i64 = 3_600_000;
/// The two hours that a bill charges for.
pub const BILLED_HOURS: [i64; 2] = [60_000 - HOUR_MS, 60_000];
const MODELS: [&str; 2] = ["NVIDIA A10G", "NVIDIA H100"];
const PODS: [&[(&str, &str)]; 5] = [
    &[("team", "red"), ("namespace", "one"), ("project", "p")],
    &[("team", "red"), ("namespace", "two"), ("whyidle/warm-pool", "true")],
    &[("team", "blue"), ("namespace", "two"), ("project", "p")],
    &[("team", "unallocated"), ("project", "q")],
    &[],
];

#[derive(Clone, Debug)]
pub struct Host {
    pub gpus: usize,
    pub pricing: Pricing,
    pub takes: Vec<Take>,
}

#[derive(Clone, Debug)]
pub enum Pricing {
    None,
    /// Cents for an hour of one GPU, from each second on.
    Listed(BTreeMap<i64, i64>),
    /// Cents for the whole machine, in each of [`BILLED_HOURS`].
    Billed([i64; 2]),
}

/// One recording. Its intervals are in thousandths of its length.
#[derive(Clone, Debug)]
pub struct Take {
    pub span: Range<i64>,
    /// That of a daemon; a recorded command has none.
    pub boot: Option<u8>,
    is_mps: bool,
    samples: Vec<(Range<i64>, Option<i32>)>,
    /// GPU, pod, units and when.
    grants: Vec<(usize, usize, i32, Range<i64>)>,
    /// GPU, process, its memory, its use and when. The last process is not visible.
    holds: Vec<(usize, usize, i64, i32, Range<i64>)>,
    /// Of the first GPU: when it is carved, and into what.
    mig: Option<(Range<i64>, Vec<Slice>)>,
}

/// Its sevenths of the card, and its pod.
type Slice = (u8, usize);

#[derive(Clone, Debug)]
pub struct Case {
    pub hosts: Vec<Host>,
    /// Cents in the first billed hour: a machine that never had an agent, tax, and a credit.
    pub extras: Option<[i64; 3]>,
    pub asked: Range<i64>,
    /// One more card, whose teams have nothing else: its cents for an hour, and each team's units.
    pub plain: (i64, Vec<i32>),
}

fn interval(limit: i64) -> impl Strategy<Value = Range<i64>> {
    prop_oneof![
        1 => Just(0..limit),
        3 => (0..limit, 0..limit).prop_map(|(a, b)| a.min(b)..a.max(b) + 1),
    ]
}

fn take() -> impl Strategy<Value = Take> {
    let short = (0..LENGTH_MS - 20_000, 1..20_000_i64).prop_map(|(start, ms)| start..start + ms);
    let span = prop_oneof![interval(LENGTH_MS), short];
    let busy = prop::option::weighted(0.85, prop_oneof![Just(0), 0..=100]);
    (
        (span, prop::option::weighted(0.6, prop_oneof![3 => Just(0), 1 => Just(1)])),
        prop::bool::weighted(0.25),
        vec((interval(1000), busy), 1..5),
        vec((0..2_usize, 0..PODS.len(), 1..4, interval(1000)), 0..5),
        vec((0..2_usize, 0..=PODS.len(), 1..1000_i64, 0..=100, interval(1000)), 0..5),
        prop::option::weighted(0.3, (interval(1000), vec((1..=2_u8, 0..PODS.len()), 1..4))),
    )
        .prop_map(|((span, boot), is_mps, samples, grants, holds, mig)| Take {
            span,
            boot,
            is_mps,
            samples,
            grants,
            holds,
            mig,
        })
}

pub fn case() -> impl Strategy<Value = Case> {
    let cents = || prop_oneof![1..5000_i64, 1..2_000_000_i64];
    let pricing = prop_oneof![
        1 => Just(Pricing::None),
        4 => (cents(), prop::collection::btree_map(1..LENGTH_MS / 1000, cents(), 0..3)).prop_map(
            |(first, later)| Pricing::Listed([(0, first)].into_iter().chain(later).collect())
        ),
        3 => [cents(), cents()].prop_map(Pricing::Billed),
    ];
    let host = (1..=2_usize, pricing, vec(take(), 1..4));
    let host = host.prop_map(|(gpus, pricing, takes)| Host { gpus, pricing, takes });
    let extras = prop::option::weighted(0.6, [cents(), cents(), cents()]);
    let asked = prop_oneof![
        Just(BILLED_HOURS[0]..BILLED_HOURS[1] + HOUR_MS),
        (0..40_000_i64, 80_000..LENGTH_MS).prop_map(|(a, b)| a..b)
    ];
    let plain = (100_000..2_000_000_i64, vec(1..9, 2..6));
    (vec(host, 7..10), extras, asked, plain).prop_map(|(mut hosts, extras, asked, plain)| {
        for host in hosts.iter_mut().filter(|_| extras.is_none()) {
            if let Pricing::Billed([cents, _]) = host.pricing {
                host.pricing = Pricing::Listed([(0, cents)].into());
            }
        }
        Case { hosts, extras, asked, plain }
    })
}

impl Host {
    /// Whether it is recorded, or lies between two recordings of a daemon in one boot.
    pub fn is_covered(&self, ms: i64) -> bool {
        self.pairs().any(|(a, b)| {
            a.boot.is_some() && a.boot == b.boot && (a.span.end..b.span.start).contains(&ms)
        }) || self.takes.iter().any(|take| take.span.contains(&ms))
    }

    fn pairs(&self) -> impl Iterator<Item = (&Take, &Take)> {
        self.takes.iter().flat_map(|a| self.takes.iter().map(move |b| (a, b)))
    }
}

impl Case {
    pub fn nodes(&self) -> Vec<Node> {
        let mut plain = Node::new("plain", "plain", EPOCH, 0..LENGTH_MS, Recording::default());
        plain.steady_gpu(0, MODELS[0], Some(0));
        for (index, units) in self.plain.1.iter().enumerate() {
            let name = format!("plain-{index}");
            let allocation = plain.allocation(0, &name, *units, 0..LENGTH_MS);
            plain.pod(&name, &[("team", &name)]).add(allocation);
        }
        let hosts = self.hosts.iter().enumerate();
        let nodes = hosts.flat_map(|(index, host)| {
            (0..host.takes.len()).map(move |take| node(index, host, take))
        });
        nodes.chain([plain]).collect()
    }

    /// Each hard thing that a case can have, and whether one of its priced hosts does.
    pub fn features(&self) -> BTreeSet<(&'static str, bool)> {
        let of_host = |host: &Host| {
            let any = |has: fn(&Take) -> bool| host.takes.iter().any(has);
            let is_apart = |a: &Take, b: &Take| a.span.end < b.span.start;
            let is_down =
                |ms| host.is_covered(ms) && !host.takes.iter().any(|take| take.span.contains(&ms));
            [
                (
                    "time-slicing",
                    any(|take| take.grants.iter().filter(|grant| grant.0 == 0).count() > 1),
                ),
                ("MPS", any(|take| take.is_mps && take.holds.len() > 1)),
                ("MIG", any(|take| take.mig.is_some())),
                ("lost samples", any(|take| take.samples.iter().any(|sample| sample.1.is_none()))),
                ("gap", host.pairs().any(|(a, b)| is_apart(a, b) && !host.is_covered(a.span.end))),
                ("downtime", host.takes.iter().any(|take| is_down(take.span.end))),
                (
                    "overlap",
                    host.pairs().any(|(a, b)| a.span != b.span && a.span.contains(&b.span.start)),
                ),
                (
                    "price change",
                    matches!(&host.pricing, Pricing::Listed(prices) if prices.len() > 1),
                ),
                ("bill", matches!(host.pricing, Pricing::Billed(_))),
                ("cut range", self.asked.start > 0),
            ]
        };
        let priced = self.hosts.iter().filter(|host| !matches!(host.pricing, Pricing::None));
        priced.flat_map(of_host).collect()
    }
}

fn node(index: usize, host: &Host, number: usize) -> Node {
    let (take, name) = (&host.takes[number], format!("h{index}"));
    let recording = Recording {
        kind: if take.boot.is_some() { "agent" } else { "record" }.into(),
        boot_id: take.boot.map(|boot| format!("{name}-boot-{boot}")),
        booted_at: Some(Timestamp::from(time(-HOUR_MS))),
        instance_id: Some(format!("i-{index}")),
        ..Recording::default()
    };
    let mut node =
        Node::new(&format!("{name}-{number}"), &name, EPOCH, take.span.clone(), recording);
    node.holder_kind = if take.is_mps { "mps" } else { "compute" };
    let at = |part: i64| take.span.start + (take.span.end - take.span.start) * part / 1000;
    let ms = |parts: &Range<i64>| at(parts.start)..at(parts.end);
    let pod = |pod: usize| format!("pod-{pod}");
    for (index, labels) in PODS.iter().enumerate() {
        node.pod(&pod(index), labels).process(index as i64, &pod(index));
    }
    let slice = |index: usize| format!("MIG-{name}-{index}");
    for gpu in 0..host.gpus {
        node.gpu(gpu, MODELS[(index + gpu) % 2]);
        take.samples.iter().fold(0, |free_from, (parts, busy)| {
            let parts = parts.start.max(free_from)..parts.end.max(free_from);
            if !ms(&parts).is_empty() {
                node.sample(gpu, ms(&parts), *busy);
            }
            parts.end
        });
        for now in take.span.clone().step_by(1000) {
            let carved = take.mig.as_ref().filter(|(when, _)| gpu == 0 && ms(when).contains(&now));
            let mut holders = BTreeMap::new();
            for (_, process, bytes, busy_percent, _) in take
                .holds
                .iter()
                .filter(|hold| hold.0 == gpu && ms(&hold.4).contains(&now))
                .cloned()
            {
                let mig_uuid = carved.map(|(_, slices)| slice(process % slices.len()));
                let (ts, gpu_uuid, process) = (node.at(now), node.uuid(gpu), process as i64);
                if holders.insert(process, (process, bytes, mig_uuid)).is_none() {
                    let since_ts = Some(node.at(now - 1000));
                    let sample = GpuProcessSample { ts, since_ts, gpu_uuid, ..Default::default() };
                    node.add(GpuProcessSample { process, busy_percent, ..sample });
                }
            }
            node.poll(gpu, now, &holders.into_values().collect::<Vec<_>>());
        }
    }
    for (gpu, owner, units, when) in take.grants.iter().filter(|grant| grant.0 < host.gpus) {
        node.add(node.allocation(*gpu, &pod(*owner), *units, ms(when)));
    }
    if let Some((when, slices)) = &take.mig {
        let (ts, end_ts, gpu_uuid) = (node.at(ms(when).start), node.at(ms(when).end), node.uuid(0));
        let rest = MigSlice { ts, end_ts, gpu_uuid: gpu_uuid.clone(), ..MigSlice::default() };
        for (index, (sevenths, owner)) in slices.iter().enumerate() {
            let (mig_uuid, fraction) = (Some(slice(index)), f64::from(*sevenths) / 7.0);
            let sample = MigSample { ts, end_ts, gpu_uuid: gpu_uuid.clone(), ..Default::default() };
            let (given, busy_percent) =
                (node.allocation(0, &pod(*owner), 1, ms(when)), take.samples[0].1);
            node.add(MigSlice { mig_uuid: mig_uuid.clone(), fraction, ..rest.clone() })
                .add(MigSample { mig_uuid: mig_uuid.clone(), busy_percent, ..sample })
                .add(Allocation { mig_uuid, ..given });
        }
        node.add(rest);
    }
    node
}

pub fn time(ms: i64) -> jiff::Timestamp {
    EPOCH.parse::<jiff::Timestamp>().unwrap() + jiff::SignedDuration::from_millis(ms)
}
