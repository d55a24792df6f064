//! Builds hours or days of a node with pods, from coarse evidence. Times are seconds from [`MONDAY_US`].

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use whyidle_pipeline::tables::*;
use whyidle_pipeline::{Data, Evidence, Origin, Timestamp, Writer};

/// 2024-10-07 00:00 UTC.
pub const MONDAY_US: i64 = 20_003 * 86_400_000_000;
pub const GIB: i64 = 1 << 30;

fn at(second: i64) -> Timestamp {
    Timestamp(MONDAY_US + second * 1_000_000)
}

/// One daemon's recording. A GPU costs 3600 an hour, so that money reads as GPU-seconds.
pub struct Node {
    pub host: &'static str,
    pub time: Range<i64>,
    pub gpus: usize,
    pub model: (&'static str, i64),
    pub price: Option<f64>,
    pub capacity_type: &'static str,
    pub labels: &'static [(&'static str, &'static str)],
    pub unobserved: Range<i64>,
    pub pods: Vec<Pod>,
}

#[derive(Clone)]
pub struct Pod {
    pub workload: &'static str,
    pub kind: &'static str,
    pub gpus: &'static [usize],
    pub time: Range<i64>,
    /// When it was started, if before it got its GPUs.
    pub started: i64,
    /// The state of its thread; `None` if it is not traced.
    pub waits_on: Option<&'static str>,
    /// On its first GPU, the only one that it opens: from, to and percent.
    pub work: Vec<(i64, i64, i32)>,
    pub memory_bytes: i64,
    pub labels: &'static [(&'static str, &'static str)],
}

/// A Deployment's pod that was running already, and waits for demand between its spells of work.
pub fn server(
    workload: &'static str,
    gpus: &'static [usize],
    time: Range<i64>,
    work: &[(i64, i64)],
) -> Pod {
    let work = work.iter().map(|&(from, to)| (from, to, 100)).collect();
    let (started, waits_on) = (time.start - 7200, Some("terminal"));
    let labels = &[("controller", "Deployment")];
    Pod {
        workload,
        kind: "pod",
        gpus,
        time,
        started,
        waits_on,
        work,
        memory_bytes: 20 * GIB,
        labels,
    }
}

pub fn node(host: &'static str, gpus: usize, time: Range<i64>, pods: Vec<Pod>) -> Node {
    let (model, price) = (("NVIDIA A10G", 24 * GIB), Some(3600.0));
    let capacity_type = "on-demand";
    Node { host, time, gpus, model, price, capacity_type, labels: &[], unobserved: 0..0, pods }
}

pub fn store(nodes: &[Node], folder: &Path) -> Data {
    let data = Data::parse(folder).unwrap();
    let mut writer = Writer::open(&data, "test").unwrap();
    nodes.iter().for_each(|node| writer.append(&node.evidence()).unwrap());
    writer.finish().unwrap();
    data
}

impl Node {
    fn evidence(&self) -> Evidence {
        let origin = Origin { cluster: "c".into(), host: self.host.into() };
        let mut evidence = Evidence::new(&format!("{}-{}", self.host, self.time.start), &origin);
        let ts = at(self.time.start);
        evidence.add([Recording {
            ts,
            end_ts: at(self.time.end),
            cluster_name: "c".into(),
            host_name: self.host.into(),
            kind: "agent".into(),
            price_per_hour: self.price,
            instance_id: Some(format!("i-{}", self.host)),
            capacity_type: Some(self.capacity_type.into()),
            ..Recording::default()
        }]);
        evidence.add(labels(ts, None, self.labels));
        (0..self.gpus).for_each(|gpu| self.add_gpu(gpu, &mut evidence));
        (1..).zip(&self.pods).for_each(|(process, pod)| self.add_pod(process, pod, &mut evidence));
        evidence
    }

    fn uuid(&self, gpu: usize) -> String {
        format!("{}/{gpu}", self.host)
    }

    fn add_gpu(&self, gpu: usize, evidence: &mut Evidence) {
        let gpu_uuid = || self.uuid(gpu);
        evidence.add([Gpu {
            ts: at(self.time.start),
            gpu_uuid: gpu_uuid(),
            gpu_model: Some(self.model.0.into()),
            memory_total_bytes: Some(self.model.1),
            ..Gpu::default()
        }]);
        let pods: Vec<_> = (1..).zip(&self.pods).filter(|(_, pod)| pod.gpus[0] == gpu).collect();
        let work: Vec<_> = pods.iter().flat_map(|(_, pod)| &pod.work).collect();
        let mut cuts = BTreeSet::from([
            self.time.start,
            self.time.end,
            self.unobserved.start,
            self.unobserved.end,
        ]);
        cuts.extend(work.iter().flat_map(|&&(from, to, _)| [from, to]));
        let cuts: Vec<_> = cuts.range(self.time.start..=self.time.end).copied().collect();
        evidence.add(cuts.windows(2).map(|cut| {
            let busy =
                work.iter().filter(|work| (work.0..work.1).contains(&cut[0])).map(|work| work.2);
            GpuSample {
                ts: at(cut[0]),
                end_ts: at(cut[1]),
                gpu_uuid: gpu_uuid(),
                busy_percent: (!self.unobserved.contains(&cut[0])).then(|| busy.sum()),
                method: "ring".into(),
                ..GpuSample::default()
            }
        }));

        let polls: BTreeSet<_> =
            pods.iter().map(|(_, pod)| pod.time.start).chain([self.time.start]).collect();
        for poll in polls {
            let holders = pods.iter().filter(|(_, pod)| pod.time.contains(&poll));
            let (ts, holder_count) = (at(poll), Some(holders.clone().count() as i32));
            evidence.add([GpuState {
                ts,
                gpu_uuid: gpu_uuid(),
                holder_count,
                ..GpuState::default()
            }]);
            evidence.add(holders.map(|&(process, pod)| {
                let memory_bytes = Some(pod.memory_bytes);
                GpuHolder {
                    ts,
                    gpu_uuid: gpu_uuid(),
                    process,
                    memory_bytes,
                    ..GpuHolder::default()
                }
            }));
        }
        // Who worked is in doubt only on a shared card.
        for &(process, pod) in pods.iter().filter(|_| pods.len() > 1) {
            let seconds = pod
                .work
                .iter()
                .flat_map(|&(from, to, percent)| (from..to).map(move |second| (second, percent)));
            evidence.add(seconds.map(|(second, busy_percent)| GpuProcessSample {
                ts: at(second + 1),
                since_ts: Some(at(second)),
                gpu_uuid: gpu_uuid(),
                process,
                busy_percent,
                memory_busy_percent: None,
            }));
        }
    }

    fn add_pod(&self, process: i64, pod: &Pod, evidence: &mut Evidence) {
        let run = format!("{}@{}{process}", pod.workload, self.host);
        let (ts, end_ts) = (at(pod.time.start), at(pod.time.end));
        let ended_at = (pod.time.end < self.time.end).then_some(end_ts);
        let (workload, started_at) = (pod.workload.into(), at(pod.started));
        evidence.add([Run {
            ts,
            run: run.clone(),
            kind: pod.kind.into(),
            workload,
            started_at,
            ended_at,
            ..Run::default()
        }]);
        evidence.add(labels(ts, Some(&run), &[pod.labels, &[("namespace", "ml")]].concat()));
        evidence.add(pod.gpus.iter().map(|&gpu| Allocation {
            ts,
            end_ts,
            gpu_uuid: self.uuid(gpu),
            run: run.clone(),
            units: 1,
            source: "kubelet".into(),
            is_identified: true,
            ..Allocation::default()
        }));
        evidence.add([Process {
            ts,
            process,
            pid: process as i32,
            name: Some("python".into()),
            run: Some(run),
            traced: pod.waits_on.is_some(),
            started_at: Some(ts),
            ended_at,
            ..Process::default()
        }]);
        if let Some(state) = pod.waits_on {
            let thread = process;
            evidence.add([Thread {
                ts,
                thread,
                process,
                started_at: ts,
                ended_at,
                ..Thread::default()
            }]);
            evidence.add([ThreadSpan {
                ts,
                end_ts,
                thread,
                state: state.into(),
                ..ThreadSpan::default()
            }]);
        }
    }
}

fn labels(ts: Timestamp, run: Option<&str>, labels: &[(&str, &str)]) -> Vec<Label> {
    let label = |&(key, value): &(&str, &str)| Label {
        ts,
        run: run.map(Into::into),
        key: key.into(),
        value: value.into(),
    };
    labels.iter().map(label).collect()
}
