//! The kernel's sums and spans as rows, with numbers for threads and names for resources.

use std::collections::{BTreeMap, HashSet};
use std::net::{Ipv6Addr, SocketAddr};

use whyidle_agent_ebpf::{
    Activity, Cuda, Detail, EndedBy, ONE_INTERVAL, Span, State, SumKey, Thread,
};
use whyidle_pipeline::tables::{CpuSample, ThreadSpan};
use whyidle_pipeline::{Evidence, Timestamp};

use super::found::Found;
use super::mounts::Mounts;
use super::sum_columns::SumColumns;
use crate::census::Census;
use crate::flush::Flush;

/// The columns that sums, spans and samples share.
pub struct Described<'a> {
    pub thread: i64,
    pub state: &'a str,
    pub resource: Option<String>,
    pub token: Option<i32>,
    pub in_cuda: bool,
    pub ended_by: Option<&'static str>,
    pub waker: Option<i64>,
    pub detail: Option<&'a str>,
    pub cuda_call: Option<&'a str>,
    pub sync_step: Option<i32>,
}

impl Described<'_> {
    fn into_span(self, ts: Timestamp, end_ts: Timestamp, is_open: bool) -> ThreadSpan {
        ThreadSpan {
            ts,
            end_ts,
            is_open,
            thread: self.thread,
            state: self.state.into(),
            resource: self.resource,
            token: self.token,
            in_cuda: self.in_cuda,
            ended_by: self.ended_by.map(Into::into),
            waker: self.waker,
            detail: self.detail.map(Into::into),
            cuda_call: self.cuda_call.map(Into::into),
            sync_step: self.sync_step,
        }
    }
}

pub struct Rows<'a> {
    flush: &'a Flush,
    census: &'a Census,
    found: &'a Found,
    mounts: &'a mut Mounts,
    /// By day.
    sums: BTreeMap<Timestamp, SumColumns>,
    spans: Vec<ThreadSpan>,
    samples: Vec<CpuSample>,
    peers: HashSet<SocketAddr>,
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
            sums: BTreeMap::new(),
            spans: Vec::new(),
            samples: Vec::new(),
            peers: HashSet::new(),
        }
    }

    pub fn add_sum(&mut self, key: &SumKey, amount: u64) {
        let Some(row) = self.describe(key.thread, &key.activity) else { return };
        let ts = self.flush.clock.utc(self.flush.clock.window_start_ns(key.window));
        let count = (amount / ONE_INTERVAL) as i32;
        let duration_us = ((amount % ONE_INTERVAL + 500) / 1000) as i32;
        if key.activity.sampled == 1 {
            self.samples.push(CpuSample {
                ts,
                thread: row.thread,
                state: row.state.into(),
                resource: row.resource,
                in_cuda: row.in_cuda,
                samples: count,
                detail: row.detail.map(Into::into),
                cuda_call: row.cuda_call.map(Into::into),
            });
        } else if duration_us > 0 {
            let waits =
                (row.token.is_some() || key.activity.state == State::FUTEX).then_some(count);
            self.note_peer(&row);
            self.sums.entry(ts.day_start()).or_default().push(ts, &row, duration_us, waits);
        }
    }

    pub fn add_closed(&mut self, span: &Span) {
        let ts = self.flush.clock.utc(span.start_ns.max(self.flush.start_ns));
        let end_ts = self.flush.clock.utc(span.end_ns);
        self.add_span(span.thread, &span.activity, [ts, end_ts], false);
    }

    /// A checkpoint of what a thread is still doing. A hung job has nothing else.
    pub fn add_open(&mut self, thread: &Thread) {
        let ts = self.flush.growing_since(thread.since_ns);
        let end_ts = self.flush.clock.utc(self.flush.to_ns);
        let mut activity = thread.activity;
        if thread.probed.call != Cuda::OUTSIDE {
            activity.cuda = thread.probed.call;
        }
        self.add_span(thread.id, &activity, [ts, end_ts], true);
    }

    fn add_span(
        &mut self,
        id: u64,
        activity: &Activity,
        [ts, end_ts]: [Timestamp; 2],
        is_open: bool,
    ) {
        if let Some(row) = self.describe(id, activity).filter(|_| ts < end_ts) {
            self.note_peer(&row);
            self.spans.push(row.into_span(ts, end_ts, is_open));
        }
    }

    fn note_peer(&mut self, row: &Described) {
        let peer = row.resource.as_ref().filter(|_| row.state == State::OUTBOUND.name());
        self.peers.extend(peer.and_then(|peer| peer.parse::<SocketAddr>().ok()));
    }

    /// Returns the far ends of the calls that the rows name.
    pub fn write(self, evidence: &mut Evidence) -> HashSet<SocketAddr> {
        self.sums.into_iter().for_each(|(day, sums)| sums.write(day, evidence));
        evidence.add(self.spans).add(self.samples);
        self.peers
    }

    /// `None` if the thread's birth was lost.
    fn describe(&mut self, id: u64, activity: &Activity) -> Option<Described<'a>> {
        let (thread, pid) = self.census.thread(id)?;
        let waker = self.census.thread(activity.waker).map(|(waker, _)| waker);
        // A job that calls another one waits for that call, whether or not the other is traced.
        let (waker, ended_by) = match waker {
            Some(_) if !self.census.share_a_run(id, activity.waker) => (None, EndedBy::OUTSIDER),
            _ => (waker, activity.ended_by),
        };
        let ended_by = (ended_by != EndedBy::UNSEEN).then(|| ended_by.name());
        if activity.state == State::FOUND {
            let wait = self.found.first_wait(id);
            return Some(Described {
                thread,
                state: &wait.state,
                resource: wait.resource.clone(),
                token: wait.token,
                in_cuda: wait.in_cuda,
                ended_by,
                waker,
                detail: wait.detail.as_deref(),
                cuda_call: wait.cuda_call.as_deref(),
                sync_step: wait.sync_step,
            });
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
        Some(Described {
            thread,
            state: activity.state.name(),
            resource,
            token: has_token.then_some(first as i32),
            in_cuda: activity.cuda != Cuda::OUTSIDE,
            cuda_call: (!matches!(activity.cuda, Cuda::OUTSIDE | Cuda::ON_STACK))
                .then(|| activity.cuda.name()),
            detail: (activity.detail != Detail::NONE).then(|| activity.detail.name()),
            sync_step: (activity.step != 0).then_some(activity.step.into()),
            ended_by,
            waker,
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
