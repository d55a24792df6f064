//! What happens on each host, whichever way it is then written. Times are minutes since 1970.

use std::ops::Range;

use fastrand::Rng;
use whyidle_pipeline::{Origin, Timestamp};

use crate::cast::{MACHINES, Machine, Role, USES, Use, Workload};

pub const DAY: i64 = 1440;
const MINUTE_US: i64 = 60_000_000;

pub type Minutes = Range<i64>;

pub fn at(minute: i64) -> Timestamp {
    Timestamp(minute * MINUTE_US)
}

pub fn minute_of(time: Timestamp) -> i64 {
    time.0.div_euclid(MINUTE_US)
}

pub fn overlap(one: &Minutes, other: &Minutes) -> Option<Minutes> {
    Some(one.start.max(other.start)..one.end.min(other.end)).filter(|both| !both.is_empty())
}

/// Cuts at every multiple of `step`.
pub fn cut(span: &Minutes, step: i64) -> impl Iterator<Item = Minutes> {
    (span.start / step..=span.end / step)
        .filter_map(move |index| overlap(span, &(index * step..(index + 1) * step)))
}

pub struct Host {
    pub origin: Origin,
    pub machine: &'static Machine,
    pub span: Minutes,
    pub gpu_uuids: Vec<String>,
    pub lives: Vec<Life>,
    pub stints: Vec<Stint>,
}

/// One recording.
pub struct Life {
    pub id: String,
    /// The end of the one before it.
    pub down_since: i64,
    pub span: Minutes,
}

/// A time in which one card has the same tenants. The last can outlast the fleet.
pub struct Stint {
    pub gpu: usize,
    pub span: Minutes,
    pub pods: Vec<Pod>,
    busy_percents: Vec<u8>,
}

pub struct Pod {
    pub run: String,
    pub workload: &'static Workload,
    /// Also its first thread; the next number is its worker's.
    pub process: i64,
}

impl Host {
    /// Each with the part of `span` that it has.
    pub fn stints_in(&self, span: &Minutes) -> impl Iterator<Item = (&Stint, Minutes)> {
        self.stints.iter().filter_map(|stint| Some((stint, overlap(&stint.span, span)?)))
    }
}

impl Stint {
    pub fn busy_percent(&self, minute: i64) -> u8 {
        self.busy_percents[(minute - self.span.start) as usize]
    }

    pub fn holder(&self) -> Option<&Pod> {
        self.pods.first().filter(|pod| pod.workload.role != Role::Absent)
    }
}

pub struct Planner {
    random: Rng,
    span: Minutes,
    gpus: u32,
    clusters: u32,
    /// Uses are dealt, not drawn, so that even a small fleet has them all.
    deck: Vec<Use>,
}

impl Planner {
    pub fn new(seed: u64, span: Minutes, gpus: u32, clusters: u32) -> Self {
        Self { random: Rng::with_seed(seed), span, gpus, clusters, deck: Vec::new() }
    }

    pub fn origin(&self, index: u32) -> Origin {
        Origin {
            cluster: format!("cluster-{}", index % self.clusters),
            host: format!("node-{index:03}"),
        }
    }

    pub fn host(&mut self, index: u32) -> Host {
        let mut stints = Vec::new();
        for gpu in 0..self.gpus as usize {
            let mut start = self.span.start;
            while start < self.span.end {
                let stint = self.stint(gpu, start, stints.len() as i64);
                start = stint.span.end;
                stints.push(stint);
            }
        }
        Host {
            origin: self.origin(index),
            machine: &MACHINES[index as usize % MACHINES.len()],
            span: self.span.clone(),
            gpu_uuids: (0..self.gpus).map(|_| self.uuid()).collect(),
            lives: self.lives(index.is_multiple_of(4)),
            stints,
        }
    }

    /// One whose agent never stops, and whose GPUs each have one trainer throughout.
    pub fn steady_host(&mut self, index: u32) -> Host {
        let (span, gpus) = (self.span.clone(), self.gpus as usize);
        let stint = |gpu| {
            self.deck = vec![USES[0]];
            let stint = self.stint(gpu, span.start, gpu as i64);
            Stint { span: span.clone(), busy_percents: Vec::new(), ..stint }
        };
        let stints = (0..gpus).map(stint).collect();
        Host { stints, lives: self.lives(false), ..self.host(index) }
    }

    fn stint(&mut self, gpu: usize, start: i64, number: i64) -> Stint {
        if self.deck.is_empty() {
            self.deck = USES.to_vec();
            self.random.shuffle(&mut self.deck);
        }
        let Use { tenants, busy_percent: usual } = self.deck.remove(0);
        // Shorter in a short fleet, so that jobs start and end there too.
        let shortest = ((self.span.end - self.span.start) / 8).clamp(1, 90);
        let span = start..start + self.random.i64(shortest..=shortest * 6);
        let busy = |_| if usual == 0 { 0 } else { self.random.u8(usual - 8..=usual + 8) };
        let busy_percents = span.clone().map(busy).collect();
        let pod = |workload: &'static Workload| Pod {
            run: format!("{}-{:012x}", workload.name, self.random.u64(..1 << 48)),
            workload,
            process: number * 2 + 1,
        };
        Stint { gpu, span, pods: tenants.iter().map(pod).collect(), busy_percents }
    }

    /// An agent that restarts does so once a day, and is back on the same day.
    fn lives(&mut self, restarts: bool) -> Vec<Life> {
        let span = self.span.clone();
        let (mut lives, mut down) = (Vec::new(), span.start..span.start);
        for day in cut(&span, DAY).filter(|day| restarts && day.end - day.start >= 3) {
            let length = self.random.i64(1..=((day.end - day.start) / 20).clamp(1, 10));
            let stop = self.random.i64(day.start + 1..day.end - length);
            lives.push(self.life(&down, stop));
            down = stop..stop + length;
        }
        lives.push(self.life(&down, span.end));
        lives
    }

    fn life(&mut self, down: &Minutes, end: i64) -> Life {
        let started = at(down.end).to_jiff().strftime("%Y%m%dT%H%M%S");
        let id = format!("{started}-{:012x}", self.random.u64(..1 << 48));
        Life { id, down_since: down.start, span: down.end..end }
    }

    fn uuid(&mut self) -> String {
        let hex = format!("{:032x}", self.random.u128(..));
        format!(
            "GPU-{}",
            [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
        )
    }
}
