//! What the agent knows of one physical GPU, under its UUID, whichever NVML process told it.

mod rows;

use std::collections::BTreeMap;
use std::time::Duration;

use whyidle_pipeline::tables::{Gpu, GpuState, MigSlice};

use super::dcgm::Exporter;
use super::messages::{Interval, Poll, Trouble, Xid};
use super::overview::GpuFigures;
use super::series::{Seconds, Series};
use crate::clock::SECOND_NS;

/// Work that begins this long after an Xid shows that the GPU works. `faults.sql` agrees.
const XID_AFTERMATH_NS: u64 = SECOND_NS;

/// A slice, if it concerns one, and a number.
type XidKey = (Option<String>, u64);

struct Layout {
    start_ns: u64,
    end_ns: Option<u64>,
    slices: Vec<(MigSlice, Series)>,
}

pub struct Card {
    pub gpu: Gpu,
    pub is_unwritten: bool,
    /// Whether the present NVML process samples it.
    pub is_sampled: bool,
    /// How long nothing has been heard of it while the agent itself ran.
    pub silence: Duration,
    pub trouble: Option<Trouble>,
    since_ns: u64,
    series: Series,
    /// Oldest first. Only the last can be open.
    layouts: Vec<Layout>,
    /// Layouts are written up to here, so the next cannot begin earlier.
    laid_out_ns: Option<u64>,
    state: Option<GpuState>,
    energy_mj: Option<i64>,
    seconds: Seconds,
    last_xid: Option<u64>,
    /// The first time and the count, since the last flush.
    new_xids: BTreeMap<XidKey, (u64, u64)>,
    /// The time of each Xid that neither work nor a reset has followed.
    standing_xids: BTreeMap<XidKey, u64>,
    /// Time, kind and detail.
    events: Vec<(u64, &'static str, String)>,
}

impl Card {
    /// `gap` says why it was not seen from `since_ns` on.
    pub fn new(gpu: Gpu, since_ns: u64, gap: Option<String>) -> Self {
        Self {
            gpu,
            is_unwritten: true,
            is_sampled: false,
            silence: Duration::ZERO,
            trouble: None,
            since_ns,
            series: Series::new(since_ns, gap),
            layouts: Vec::new(),
            laid_out_ns: None,
            state: None,
            energy_mj: None,
            seconds: Seconds::default(),
            last_xid: None,
            new_xids: BTreeMap::new(),
            standing_xids: BTreeMap::new(),
            events: Vec::new(),
        }
    }

    pub fn name(&self) -> String {
        format!("GPU {} ({})", self.gpu.gpu_index.unwrap_or_default(), self.gpu.gpu_uuid)
    }

    fn slices(&mut self) -> &mut [(MigSlice, Series)] {
        let open = self.layouts.last_mut().filter(|layout| layout.end_ns.is_none());
        open.map_or(&mut [], |layout| &mut layout.slices)
    }

    /// Its present slices, without the capacity that is in none.
    pub fn carved(&self) -> Vec<MigSlice> {
        let open = self.layouts.last().filter(|layout| layout.end_ns.is_none());
        let rows = open.into_iter().flat_map(|layout| &layout.slices).map(|(row, _)| row);
        let named =
            |row: &MigSlice| MigSlice { gpu_uuid: self.gpu.gpu_uuid.clone(), ..row.clone() };
        rows.filter(|row| row.mig_uuid.is_some()).map(named).collect()
    }

    pub fn add_samples(&mut self, intervals: Vec<Interval>) {
        for interval in intervals {
            self.note_work(&None, &interval);
            self.series.add(interval);
        }
        self.count();
    }

    pub fn add_poll(&mut self, poll: &mut Poll) {
        let is_lost = |trouble: &Option<Trouble>| trouble.as_ref().is_some_and(|it| it.is_lost);
        let has_restarted = poll.state.energy_mj.is_some_and(|now| Some(now) < self.energy_mj);
        if has_restarted || (is_lost(&self.trouble) && poll.trouble.is_none()) {
            self.standing_xids.retain(|_, at_ns| *at_ns > poll.at_ns);
            let detail = format!("{} was reset, or its driver reloaded", self.name());
            self.events.push((poll.at_ns, "gpu_reset", detail));
        } else if let Some(trouble) = poll.trouble.as_ref().filter(|it| it.is_lost)
            && !is_lost(&self.trouble)
        {
            let detail = format!("{}: {}; reset it or reboot", self.name(), trouble.why);
            self.events.push((poll.at_ns, "gpu_lost", detail));
        }
        self.energy_mj = poll.state.energy_mj.or(self.energy_mj);
        (self.state, self.trouble) = (Some(poll.state.clone()), poll.trouble.clone());
        match &poll.trouble {
            Some(Trouble { why, .. }) => {
                self.slices().iter_mut().for_each(|(_, series)| series.give_up(poll.at_ns, why));
            }
            None => self.lay_out(poll.at_ns, poll.layout.take().unwrap_or_default()),
        }
        self.count();
    }

    fn lay_out(&mut self, at_ns: u64, found: Vec<(MigSlice, Option<Interval>)>) {
        let is_same = self.slices().iter().map(|(row, _)| row).eq(found.iter().map(|(row, _)| row));
        if !is_same {
            // The slices that stay are measured up to this poll, so the change is dated here.
            let start_ns = self.laid_out_ns.map_or(self.since_ns, |laid_ns| laid_ns.max(at_ns));
            self.count();
            let gap = self.series.gap.clone();
            let new = |(row, _): &(MigSlice, _)| (row.clone(), Series::new(start_ns, gap.clone()));
            let slices: Vec<_> = found.iter().map(new).collect();
            self.measure(&found);
            self.count();
            if let Some(last) = self.layouts.last_mut() {
                last.end_ns.get_or_insert(start_ns);
            }
            if self.laid_out_ns.is_some() {
                let count = slices.len().saturating_sub(1);
                let detail = format!("the number of MIG slices on {} is now {count}", self.name());
                self.events.push((at_ns, "mig_changed", detail));
            }
            self.layouts.extend((!slices.is_empty()).then_some(Layout {
                start_ns,
                end_ns: None,
                slices,
            }));
        } else {
            self.measure(&found);
        }
        self.laid_out_ns = self.laid_out_ns.max(Some(at_ns));
    }

    fn measure(&mut self, found: &[(MigSlice, Option<Interval>)]) {
        for (row, interval) in found {
            let Some(interval) = interval else { continue };
            self.note_work(&row.mig_uuid, interval);
            let known = self.slices().iter_mut().find(|(known, _)| known.mig_uuid == row.mig_uuid);
            if let Some((_, series)) = known {
                series.add(interval.clone());
            }
        }
    }

    /// Decides the time that NVML cannot measure, as far as the exporter has got. With none, or with
    /// `is_last`, no time is left waiting.
    pub fn settle(&mut self, mut exporter: Option<&mut Exporter>, is_last: bool) {
        let mut filled = Vec::new();
        let mut settle = |series: &mut Series, slice: Option<&MigSlice>, is_last| {
            series.settle(|waiting| {
                // Without its id, a slice would be given the figure of its card.
                let instance = slice.map_or(Some(None), |it| it.gpu_instance_id.map(Some));
                let (Some(exporter), Some(instance)) = (&mut exporter, instance) else {
                    return Some(waiting.clone());
                };
                let part =
                    exporter.fill(&(self.gpu.gpu_uuid.clone(), instance), waiting, is_last)?;
                filled.push((slice.and_then(|it| it.mig_uuid.clone()), part.clone()));
                Some(part)
            });
        };
        settle(&mut self.series, None, is_last);
        for Layout { end_ns, slices, .. } in &mut self.layouts {
            for (row, series) in slices {
                // The next layout may give the same id to another instance.
                settle(series, Some(row), is_last || end_ns.is_some());
                self.seconds.add(series.take_seconds(), row.fraction);
            }
        }
        filled.iter().for_each(|(mig_uuid, part)| self.note_work(mig_uuid, part));
        self.count();
    }

    fn note_work(&mut self, mig_uuid: &Option<String>, interval: &Interval) {
        if interval.reading.as_ref().is_ok_and(|reading| reading.busy_percent > 0) {
            self.standing_xids.retain(|(slice, _), at_ns| {
                interval.start_ns < *at_ns + XID_AFTERMATH_NS
                    || (slice.is_some() && slice != mig_uuid)
            });
        }
    }

    /// Whether it differs from the one before: a storm is worth one line in the log.
    pub fn add_xid(&mut self, xid: &Xid) -> bool {
        let id = xid.gpu_instance_id;
        let hit = self.slices().iter().filter(|(row, _)| id.is_some() && row.gpu_instance_id == id);
        let slices: Vec<_> = hit.map(|(row, _)| row.mig_uuid.clone()).collect();
        for slice in if slices.is_empty() { vec![None] } else { slices } {
            let key = (slice, xid.xid);
            self.new_xids.entry(key.clone()).or_insert((xid.at_ns, 0)).1 += xid.count;
            self.standing_xids.insert(key, xid.at_ns);
        }
        self.last_xid.replace(xid.xid) != Some(xid.xid)
    }

    pub fn give_up(&mut self, until_ns: u64, why: &str) {
        self.series.give_up(until_ns, why);
        self.slices().iter_mut().for_each(|(_, series)| series.give_up(until_ns, why));
        self.state = None;
        self.count();
    }

    /// Adds new samples to the counters: the slices' where there are slices, else the card's.
    fn count(&mut self) {
        let whole = (1.0, self.series.take_seconds());
        let parts: Vec<_> = self
            .slices()
            .iter_mut()
            .map(|(row, series)| (row.fraction, series.take_seconds()))
            .collect();
        for (fraction, seconds) in if parts.is_empty() { vec![whole] } else { parts } {
            self.seconds.add(seconds, fraction);
        }
    }

    pub fn figures(&self, is_fresh: bool) -> GpuFigures {
        let latest = self.series.latest.filter(|_| is_fresh);
        let of_slices = self.layouts.last().filter(|layout| is_fresh && layout.end_ns.is_none());
        let of_slices = of_slices.and_then(|layout| {
            let busy = |(row, series): &(MigSlice, Series)| {
                Some(row.fraction * f64::from(series.latest?.busy_percent))
            };
            layout.slices.iter().map(busy).sum()
        });
        GpuFigures {
            gpu: self.gpu.clone(),
            state: self.state.clone().filter(|_| is_fresh),
            busy_percent: of_slices.or(latest.map(|reading| reading.busy_percent.into())),
            memory_busy_percent: latest.and_then(|it| it.memory_busy_percent).map(f64::from),
            busy_seconds: self.seconds.busy,
            idle_seconds: self.seconds.idle,
            unobserved_seconds: self.seconds.unobserved,
            last_xid: self.last_xid,
        }
    }
}
