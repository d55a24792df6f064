//! Writes Perfetto's protobuf trace: a group for each host, one in it for each GPU and run, and
//! their tracks. The messages have the few fields of `perfetto_trace.proto` that this takes.

use std::io::Write;

use anyhow::Result;
use prost::Message;
use serde_json::{Map, Value};
use whyidle_queries::export::TraceItem;

const SLICE_BEGIN: i32 = 1;
const SLICE_END: i32 = 2;
const INSTANT: i32 = 3;
const COUNTER: i32 = 4;
const EXPLICIT_ORDER: i32 = 3;
const REALTIME: u32 = 1;
const BOOTTIME: u32 = 6;

pub struct Trace<W> {
    out: W,
    tracks: u64,
    slices: usize,
    /// The names and ids of the groups that the last item was in.
    groups: Vec<(String, u64)>,
    track: String,
    /// Slices of one track must nest, so those that overlap get a further track of the same name,
    /// which the UI merges with it. Each has its id, and the time from which it is free.
    lanes: Vec<(u64, i64)>,
}

impl<W: Write> Trace<W> {
    pub fn new(out: W) -> Self {
        let (groups, track, lanes) = Default::default();
        Self { out, tracks: 0, slices: 0, groups, track, lanes }
    }

    /// Items must come track by track, and in each by time.
    pub fn add(&mut self, item: &TraceItem) -> Result<()> {
        if self.tracks == 0 {
            // Times are on the default clock. With this, the UI can show them as dates.
            let timestamp = nanoseconds(item.start_us);
            let clocks = [BOOTTIME, REALTIME].map(|clock_id| Clock { clock_id, timestamp }).into();
            self.write(Packet {
                clock_snapshot: Some(ClockSnapshot { clocks }),
                ..Packet::default()
            })?;
        }
        let track_uuid = self.lane(item)?;
        let kind = match (item.value, item.end_us) {
            (Some(_), _) => COUNTER,
            (None, Some(_)) => SLICE_BEGIN,
            (None, None) => INSTANT,
        };
        let details: Option<Map<_, _>> =
            item.details.as_deref().map(serde_json::from_str).transpose()?;
        let details = details.into_iter().flatten().filter(|(_, value)| !value.is_null());
        let annotation = |(name, value): (String, Value)| Annotation {
            name,
            double_value: value.as_f64(),
            string_value: value.as_str().map(Into::into),
        };
        let event = TrackEvent {
            kind,
            track_uuid,
            category: item.value.is_none().then(|| item.track.clone()),
            name: item.name.clone(),
            double_counter_value: item.value,
            annotations: details.map(annotation).collect(),
        };
        self.event(item.start_us, event)?;
        if let Some(end_us) = item.end_us {
            self.slices += 1;
            self.event(
                end_us,
                TrackEvent { kind: SLICE_END, track_uuid, ..TrackEvent::default() },
            )?;
        }
        Ok(())
    }

    /// Returns how many slices it has.
    pub fn finish(mut self) -> Result<usize> {
        self.out.flush()?;
        Ok(self.slices)
    }

    fn lane(&mut self, item: &TraceItem) -> Result<u64> {
        let path: Vec<_> = [&item.machine].into_iter().chain(&item.owner).collect();
        let shared =
            self.groups.iter().zip(&path).take_while(|(open, name)| open.0 == ***name).count();
        if shared < path.len().max(self.groups.len()) || self.track != item.track {
            self.groups.truncate(shared);
            for name in &path[shared..] {
                let id = self.describe(name, false)?;
                self.groups.push((name.to_string(), id));
            }
            (self.track, self.lanes) = (item.track.clone(), Vec::new());
        }
        let free_us = item.end_us.unwrap_or(item.start_us);
        if let Some(lane) = self.lanes.iter_mut().find(|lane| lane.1 <= item.start_us) {
            lane.1 = free_us;
            return Ok(lane.0);
        }
        let id = self.describe(&item.track, item.value.is_some())?;
        self.lanes.push((id, free_us));
        Ok(id)
    }

    fn describe(&mut self, name: &str, is_counter: bool) -> Result<u64> {
        self.tracks += 1;
        let track = TrackDescriptor {
            uuid: self.tracks,
            name: name.into(),
            parent_uuid: self.groups.last().map(|group| group.1),
            counter: is_counter.then_some(()),
            child_ordering: EXPLICIT_ORDER,
            sibling_order_rank: self.tracks as i32,
        };
        self.write(Packet { track_descriptor: Some(track), ..Packet::default() })?;
        Ok(self.tracks)
    }

    fn event(&mut self, at_us: i64, event: TrackEvent) -> Result<()> {
        let timestamp = Some(nanoseconds(at_us));
        self.write(Packet { timestamp, track_event: Some(event), ..Packet::default() })
    }

    /// A trace is a repeated field, so traces of one packet each add up to one.
    fn write(&mut self, packet: Packet) -> Result<()> {
        let packet = Some(Packet { trusted_packet_sequence_id: 1, ..packet });
        Ok(self.out.write_all(&File { packet }.encode_to_vec())?)
    }
}

fn nanoseconds(us: i64) -> u64 {
    us.max(0).saturating_mul(1000) as u64
}

#[derive(Message)]
struct File {
    #[prost(message, optional, tag = "1")]
    packet: Option<Packet>,
}

#[derive(Message)]
struct Packet {
    #[prost(message, optional, tag = "6")]
    clock_snapshot: Option<ClockSnapshot>,
    #[prost(uint64, optional, tag = "8")]
    timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = "11")]
    track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = "60")]
    track_descriptor: Option<TrackDescriptor>,
}

#[derive(Message)]
struct ClockSnapshot {
    #[prost(message, repeated, tag = "1")]
    clocks: Vec<Clock>,
}

#[derive(Message)]
struct Clock {
    #[prost(uint32, tag = "1")]
    clock_id: u32,
    #[prost(uint64, tag = "2")]
    timestamp: u64,
}

#[derive(Message)]
struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    uuid: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(uint64, optional, tag = "5")]
    parent_uuid: Option<u64>,
    #[prost(message, optional, tag = "8")]
    counter: Option<()>,
    #[prost(int32, tag = "11")]
    child_ordering: i32,
    #[prost(int32, tag = "12")]
    sibling_order_rank: i32,
}

#[derive(Message)]
struct TrackEvent {
    #[prost(message, repeated, tag = "4")]
    annotations: Vec<Annotation>,
    #[prost(int32, tag = "9")]
    kind: i32,
    #[prost(uint64, tag = "11")]
    track_uuid: u64,
    #[prost(string, optional, tag = "22")]
    category: Option<String>,
    #[prost(string, optional, tag = "23")]
    name: Option<String>,
    #[prost(double, optional, tag = "44")]
    double_counter_value: Option<f64>,
}

#[derive(Message)]
struct Annotation {
    #[prost(double, optional, tag = "5")]
    double_value: Option<f64>,
    #[prost(string, optional, tag = "6")]
    string_value: Option<String>,
    #[prost(string, tag = "10")]
    name: String,
}
