//! Hosts whose ranks do as they are told. Times are seconds from the epoch.

use std::ops::Range;

use serde_json::Value;
use whyidle_pipeline::tables::*;

use crate::fleet::{Fleet, Node};

/// What a GPU reads: percent busy, percent of memory activity, and watts of a limit of 400.
#[derive(Clone, Copy)]
pub struct Load(pub i32, pub Option<i32>, pub Option<i32>);

pub const WORK: Load = Load(95, Some(45), Some(340));
pub const SPIN: Load = Load(100, Some(0), Some(95));
pub const IDLE: Load = Load(0, Some(0), Some(60));

pub struct Host {
    pub node: Node,
    /// Of samples and polls.
    pub period: i64,
    method: &'static str,
}

impl Host {
    /// Every GPU costs 1 a second.
    pub fn new(name: &str, epoch: &str, span: Range<i64>, source: &str) -> Self {
        let (kind, method) =
            if source == "import" { ("import", "import") } else { ("agent", "ring") };
        let recording = Recording {
            kind: kind.into(),
            source: source.into(),
            price_per_hour: Some(3600.0),
            cpu_sample_hz: Some(49),
            ..Recording::default()
        };
        Self {
            node: Node::new(&format!("{name} {epoch}"), name, epoch, ms(&span), recording),
            period: 1,
            method,
        }
    }

    /// A GPU that reads each load until the next one's time, from `start`. Its holder has its index.
    pub fn gpu(
        &mut self,
        gpu: usize,
        held: Range<i64>,
        start: i64,
        loads: &[(Load, i64)],
    ) -> &mut Self {
        let (node, mut from) = (&mut self.node, start);
        let gpu_uuid = node.uuid(gpu);
        for &(Load(busy, memory_busy_percent, watts), to) in loads {
            for second in (from..to).step_by(self.period as usize) {
                let (ts, end_ts) = (node.at(second * 1000), node.at((second + self.period) * 1000));
                let (is_held, is_polled) = (held.contains(&second), self.method == "ring");
                node.add(GpuSample {
                    ts,
                    end_ts,
                    gpu_uuid: gpu_uuid.clone(),
                    busy_percent: Some(busy),
                    memory_busy_percent,
                    method: self.method.into(),
                    missing: None,
                });
                node.add(GpuState {
                    ts,
                    gpu_uuid: gpu_uuid.clone(),
                    power_mw: watts.map(|watts| watts * 1000),
                    memory_used_bytes: Some(if is_held { 30 << 30 } else { 0 }),
                    holder_count: is_polled.then_some(is_held.into()),
                    ..GpuState::default()
                });
                if is_held && is_polled {
                    let (gpu_uuid, process) = (gpu_uuid.clone(), gpu as i64);
                    node.add(GpuHolder {
                        ts,
                        gpu_uuid,
                        process,
                        kind: "compute".into(),
                        ..GpuHolder::default()
                    });
                }
            }
            from = to;
        }
        for second in [start, from - 1] {
            node.add(Gpu {
                ts: node.at(second * 1000),
                gpu_uuid: gpu_uuid.clone(),
                gpu_model: Some("A100".into()),
                gpu_index: Some(gpu as i32),
                power_limit_mw: Some(400_000),
                ..Gpu::default()
            });
        }
        self
    }

    /// A run that holds these GPUs, with a traced thread for each.
    pub fn run(&mut self, run: &str, gpus: &[i64], labels: &[(&str, &str)]) -> &mut Self {
        let ts = self.node.at(0);
        self.node.pod(run, labels);
        for &process in gpus {
            let (name, run) = (Some("python".into()), Some(run.into()));
            self.node.add(Process { ts, process, name, run, traced: true, ..Process::default() });
            let name = "python".into();
            self.node.add(Thread {
                ts,
                thread: process,
                process,
                name,
                started_at: ts,
                ..Thread::default()
            });
        }
        self
    }

    pub fn thread(
        &mut self,
        thread: i64,
        span: Range<i64>,
        state: &str,
        resource: Option<&str>,
    ) -> &mut Self {
        let span = ms(&span);
        self.node.add(ThreadSpan {
            ts: self.node.at(span.start),
            end_ts: self.node.at(span.end),
            thread,
            state: state.into(),
            resource: resource.map(Into::into),
            detail: (state == "file").then(|| "read".into()),
            ..ThreadSpan::default()
        });
        self
    }

    /// The thread spins in a synchronize call.
    pub fn synchronizes(&mut self, thread: i64, span: Range<i64>) -> &mut Self {
        for second in span.clone() {
            let (ts, state) = (self.node.at(second * 1000), "running".into());
            self.node.add(CpuSample {
                ts,
                thread,
                state,
                in_cuda: true,
                samples: 49,
                ..CpuSample::default()
            });
        }
        self.thread(thread, span, "running", None)
    }

    pub fn listens(&mut self, thread: i64, port: u16) -> &mut Self {
        let (ts, end_ts) = (self.node.at(0), self.node.at(1000));
        let (kind, resource) = ("listen".into(), format!("port {port}"));
        self.node.add(SocketSpan { ts, end_ts, thread, kind, resource, is_answered: false });
        self
    }
}

fn ms(span: &Range<i64>) -> Range<i64> {
    span.start * 1000..span.end * 1000
}

pub fn fleet(hosts: impl IntoIterator<Item = Host>) -> Fleet {
    Fleet::new(&Vec::from_iter(hosts.into_iter().map(|host| host.node)))
}

#[track_caller]
pub fn screen(fleet: &Fleet, subcommand: &str, flags: &[&str]) -> String {
    let output = fleet.run(subcommand, flags);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn json(fleet: &Fleet, subcommand: &str, flags: &[&str]) -> Value {
    serde_json::from_str(&screen(fleet, subcommand, &[&["--format", "json"], flags].concat()))
        .unwrap()
}
