//! A card's evidence since the last flush.

use whyidle_pipeline::Evidence;
use whyidle_pipeline::tables::{Event, GpuSample, MigSample, MigSlice};

use super::{Card, XidKey};
use crate::flush::Flush;
use crate::gpu::messages::Method;
use crate::gpu::series::Series;

impl Card {
    /// All cards' samples are gathered in `all`, since each batch has a price.
    pub fn flush(&mut self, flush: &Flush, all: &mut Vec<GpuSample>, evidence: &mut Evidence) {
        if std::mem::take(&mut self.is_unwritten) || flush.repeat {
            evidence.add(flush.stamp([self.gpu.clone()], |row| &mut row.ts));
        }
        let gpu_uuid = &self.gpu.gpu_uuid;
        all.extend(samples(&mut self.series, gpu_uuid, flush));
        for layout in &mut self.layouts {
            let end_ts = flush.clock.utc(layout.end_ns.unwrap_or(flush.to_ns));
            let ts = flush.growing_since(layout.start_ns);
            for (row, series) in &mut layout.slices {
                let dated = MigSlice { ts, end_ts, gpu_uuid: gpu_uuid.clone(), ..row.clone() };
                evidence.add((ts < end_ts).then_some(dated));
                evidence.add(samples(series, gpu_uuid, flush).map(|sample| MigSample {
                    method: Some(sample.method).filter(|name| name == Method::Dcgm.name()),
                    ts: sample.ts,
                    end_ts: sample.end_ts,
                    gpu_uuid: sample.gpu_uuid,
                    mig_uuid: row.mig_uuid.clone(),
                    busy_percent: sample.busy_percent,
                    missing: sample.missing,
                }));
            }
        }
        self.layouts.retain(|layout| layout.end_ns.is_none());
        self.laid_out_ns = self.laid_out_ns.map(|laid_ns| laid_ns.max(flush.to_ns));
        self.flush_events(flush, evidence);
    }

    fn flush_events(&mut self, flush: &Flush, evidence: &mut Evidence) {
        let (name, gpu_uuid) = (self.name(), Some(self.gpu.gpu_uuid.clone()));
        let event = |ts, kind, detail, count| Event {
            ts,
            gpu_uuid: gpu_uuid.clone(),
            ..flush.event(kind, detail, count)
        };
        let xid_event = |ts, kind, (mig_uuid, xid): XidKey, count| Event {
            mig_uuid,
            xid: Some(xid as i64),
            ..event(ts, kind, format!("{name} reported Xid {xid}"), count)
        };
        let utc = |ns| flush.clock.utc(ns);
        evidence
            .add(self.events.drain(..).map(|(ns, kind, detail)| event(utc(ns), kind, detail, 1)));
        let new = std::mem::take(&mut self.new_xids).into_iter();
        evidence.add(new.map(|(key, (ns, count))| xid_event(utc(ns), "xid", key, count)));
        // A day that is read alone must still know of the fault.
        let day_start = utc(flush.now_ns).day_start();
        let standing = self.standing_xids.iter().filter(|_| flush.repeat).map(|(key, ns)| {
            xid_event(utc(flush.start_ns.max(*ns)).max(day_start), "xid_standing", key.clone(), 1)
        });
        evidence.add(standing);
    }
}

fn samples(series: &mut Series, gpu_uuid: &str, flush: &Flush) -> impl Iterator<Item = GpuSample> {
    let recorded = series.unwritten.drain(..).filter(|interval| interval.end_ns > flush.start_ns);
    let rows = recorded.map(|interval| {
        let reading = interval.reading.as_ref().ok();
        GpuSample {
            // A driver can be missing for longer than the recording has run.
            ts: flush.clock.utc(interval.start_ns.max(reading.map_or(flush.start_ns, |_| 0))),
            end_ts: flush.clock.utc(interval.end_ns),
            gpu_uuid: gpu_uuid.into(),
            busy_percent: reading.map(|reading| reading.busy_percent),
            memory_busy_percent: reading.and_then(|reading| reading.memory_busy_percent),
            method: interval.method.name().into(),
            missing: interval.reading.err(),
        }
    });
    rows.filter(|row| row.ts < row.end_ts)
}
