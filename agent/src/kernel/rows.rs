//! The kernel's sums and spans as rows, with numbers for threads and names for resources.

use std::net::{Ipv6Addr, SocketAddr};

use whyidle_agent_ebpf::{
    Activity, Cuda, Detail, EndedBy, ONE_INTERVAL, Span, State, SumKey, Thread,
};
use whyidle_pipeline::Evidence;
use whyidle_pipeline::tables::{CpuSample, ThreadSpan, ThreadSum};

use super::found::Found;
use super::mounts::Mounts;
use crate::census::Census;
use crate::flush::Flush;

/// Rows are wide, and growing a list of them would copy it again and again.
const USUAL_ROWS: usize = 4096;

pub struct Rows<'a> {
    flush: &'a Flush,
    census: &'a Census,
    found: &'a Found,
    mounts: &'a mut Mounts,
    sums: Vec<ThreadSum>,
    spans: Vec<ThreadSpan>,
    samples: Vec<CpuSample>,
}

impl<'a> Rows<'a> {
    pub fn new(
        flush: &'a Flush,
        census: &'a Census,
        found: &'a Found,
        mounts: &'a mut Mounts,
    ) -> Self {
        Self {
            flush,
            census,
            found,
            mounts,
            sums: Vec::with_capacity(USUAL_ROWS),
            spans: Vec::new(),
            samples: Vec::new(),
        }
    }

    pub fn add_sum(&mut self, key: &SumKey, amount: u64) {
        let Some(row) = self.describe(key.thread, &key.activity) else { return };
        let ThreadSpan {
            thread,
            state,
            resource,
            token,
            in_cuda,
            ended_by,
            waker,
            detail,
            cuda_call,
            sync_step,
            ..
        } = row;
        let ts = self.flush.clock.utc(self.flush.clock.window_start_ns(key.window));
        let count = (amount / ONE_INTERVAL) as i32;
        let duration_us = ((amount % ONE_INTERVAL + 500) / 1000) as i32;
        if key.activity.sampled == 1 {
            self.samples.push(CpuSample {
                ts,
                thread,
                state,
                resource,
                in_cuda,
                samples: count,
                detail,
                cuda_call,
            });
        } else if duration_us > 0 {
            let waits = (token.is_some() || key.activity.state == State::FUTEX).then_some(count);
            let sum = ThreadSum {
                ts,
                thread,
                state,
                resource,
                token,
                in_cuda,
                ended_by,
                waker,
                duration_us,
                waits,
                detail,
                cuda_call,
                sync_step,
            };
            self.sums.push(sum);
        }
    }

    pub fn add_closed(&mut self, span: &Span) {
        let ts = self.flush.clock.utc(span.start_ns.max(self.flush.start_ns));
        let end_ts = self.flush.clock.utc(span.end_ns);
        let row = self.describe(span.thread, &span.activity).filter(|_| ts < end_ts);
        self.spans.extend(row.map(|row| ThreadSpan { ts, end_ts, ..row }));
    }

    /// A checkpoint of what a thread is still doing. A hung job has nothing else.
    pub fn add_open(&mut self, thread: &Thread) {
        let ts = self.flush.growing_since(thread.since_ns);
        let end_ts = self.flush.clock.utc(self.flush.to_ns);
        let mut activity = thread.activity;
        if thread.probed.call != Cuda::OUTSIDE {
            activity.cuda = thread.probed.call;
        }
        let row = self.describe(thread.id, &activity).filter(|_| ts < end_ts);
        self.spans.extend(row.map(|row| ThreadSpan { ts, end_ts, is_open: true, ..row }));
    }

    pub fn peers(&self) -> impl Iterator<Item = SocketAddr> {
        let sums = self.sums.iter().map(|row| (&row.state, &row.resource));
        let waits = sums.chain(self.spans.iter().map(|row| (&row.state, &row.resource)));
        let calls = waits.filter(|(state, _)| *state == State::OUTBOUND.name());
        calls.filter_map(|(_, peer)| peer.as_ref()?.parse().ok())
    }

    pub fn write(self, evidence: &mut Evidence) {
        evidence.add(self.sums).add(self.spans).add(self.samples);
    }

    /// The columns that sums, spans and samples share. `None` if the thread's birth was lost.
    fn describe(&mut self, id: u64, activity: &Activity) -> Option<ThreadSpan> {
        let (thread, pid) = self.census.thread(id)?;
        let waker = self.census.thread(activity.waker).map(|(waker, _)| waker);
        // A job that calls another one waits for that call, whether or not the other is traced.
        let (waker, ended_by) = match waker {
            Some(_) if !self.census.share_a_run(id, activity.waker) => (None, EndedBy::OUTSIDER),
            _ => (waker, activity.ended_by),
        };
        let ended_by = (ended_by != EndedBy::UNSEEN).then(|| ended_by.name().into());
        if activity.state == State::FOUND {
            return Some(ThreadSpan { thread, ended_by, waker, ..self.found.first_wait(id) });
        }
        let [first, second, ..] = activity.resource;
        let resource = match activity.state {
            State::OUTBOUND => peer(activity.resource, activity.port),
            State::INBOUND => Some(local_port(activity.port)),
            State::FILE | State::FILE_LOCK => self.mounts.name(
                self.census.run_of_thread(id).unwrap_or_default(),
                pid,
                first,
                second,
            ),
            State::KERNEL if first == 0 => Some("page fault".into()),
            State::KERNEL => Some(format!("system call {}", first - 1)),
            _ => None,
        };
        let has_token = matches!(activity.state, State::FUTEX | State::PIPE) && first != 0;
        Some(ThreadSpan {
            thread,
            state: activity.state.name().into(),
            resource,
            token: has_token.then_some(first as i32),
            in_cuda: activity.cuda != Cuda::OUTSIDE,
            cuda_call: (!matches!(activity.cuda, Cuda::OUTSIDE | Cuda::ON_STACK))
                .then(|| activity.cuda.name().into()),
            detail: (activity.detail != Detail::NONE).then(|| activity.detail.name().into()),
            sync_step: (activity.step != 0).then_some(activity.step.into()),
            ended_by,
            waker,
            ..ThreadSpan::default()
        })
    }
}

/// `None` for a datagram socket that is not connected.
pub fn peer(address: [u32; 4], port: u16) -> Option<String> {
    let address = Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>(address));
    (port != 0).then(|| SocketAddr::new(address.to_canonical(), port).to_string())
}

pub fn local_port(port: u16) -> String {
    format!("port {port}")
}
