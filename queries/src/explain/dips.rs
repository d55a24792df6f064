//! Describes the falls, and the unobserved times, of one GPU or slice.

use std::collections::BTreeMap;
use std::ops::Range;

use duckdb::Row;
use serde::Serialize;

use super::episodes::RESTFUL;
use super::falls::{Fall, Reading, SHORTEST_SECONDS, WORKING, edge, falls};
use super::{BASELINE_US, Stall};
use crate::report::result_row;

/// A fall may go on through this much unobserved time.
const BRIDGE_US: i64 = 600_000_000;

result_row! {
    Step {
        device: String,
        start_us: i64,
        gpu_uuid: String,
        host: String,
        gpu_seconds: f64,
        busy_seconds: f64,
        unobserved_seconds: f64,
        cost: Option<f64>,
        run: Option<String>,
        job: Option<String>,
        cause: String,
        resource: Option<String>,
    }
}

impl Step {
    pub fn is_observed(&self) -> bool {
        self.unobserved_seconds < self.gpu_seconds / 2.0
    }

    pub fn share(&self) -> f64 {
        self.busy_seconds / (self.gpu_seconds - self.unobserved_seconds).max(1e-9)
    }
}

/// One GPU's or slice's part in an episode.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Dip {
    /// The slice's UUID, else the card's.
    pub device: String,
    pub gpu_uuid: String,
    pub host: String,
    pub run: Option<String>,
    /// The namespace and workload.
    pub job: Option<String>,
    pub start_us: i64,
    pub end_us: i64,
    /// The start of the work that it fell from. `None` if no work was seen before it.
    pub baseline_us: Option<i64>,
    /// Whether it lasts to the end of what was read.
    pub is_open: bool,
    /// Whether it is a run that works, and was under half busy all along.
    pub is_steady: bool,
    /// Whether it is a stall after which the GPU only rested.
    pub ends_in_rest: bool,
    pub cause: String,
    pub resource: Option<String>,
    /// The GPU that it seemed to wait for, while it read busy.
    pub late_gpu_uuid: Option<String>,
    pub gpu_seconds: f64,
    pub(super) cost: Option<f64>,
    /// The busy share before it, and in it.
    pub(super) levels: (f64, f64),
}

/// Takes the time of suspected stalls out of the busy time.
pub fn discount(steps: &mut [Step], step_us: i64, stalls: &[&Stall]) {
    for stall in stalls {
        let first = steps.partition_point(|step| step.start_us + step_us <= stall.start_us);
        for step in steps[first..].iter_mut().take_while(|step| step.start_us < stall.end_us) {
            let overlap_us =
                stall.end_us.min(step.start_us + step_us) - stall.start_us.max(step.start_us);
            step.busy_seconds = (step.busy_seconds - overlap_us as f64 / 1e6).max(0.0);
            if overlap_us * 2 >= step_us {
                (step.cause, step.resource) =
                    (super::STALL.into(), Some(stall.late_gpu_uuid.clone()));
            }
        }
    }
}

pub fn dips(steps: &[Step], step_us: i64) -> Vec<Dip> {
    let mut found = Vec::new();
    for recorded in steps.chunk_by(|a, b| b.start_us - a.start_us <= step_us) {
        let observed = Vec::from_iter(recorded.iter().filter(|step| step.is_observed()));
        let watches = observed.chunk_by(|a, b| b.start_us - a.start_us <= BRIDGE_US);
        let idle = Vec::from_iter(watches.flat_map(|watch| idle_dips(watch, step_us)));
        found.extend(unobserved_dips(recorded, &idle, step_us));
        found.extend(idle);
    }
    found
}

fn idle_dips(steps: &[&Step], step_us: i64) -> Vec<Dip> {
    let readings =
        steps.iter().map(|step| Reading { share: step.share(), run: step.run.as_deref() });
    let all = falls(&Vec::from_iter(readings), step_us as f64 / 1e6);
    let parts = all.into_iter().flat_map(|fall| by_run(steps, fall, step_us));
    let mut found = Vec::from_iter(parts.map(|fall| match stalled_part(steps, &fall, step_us) {
        Some(readings) => {
            Dip { ends_in_rest: true, ..describe(steps, Fall { readings, ..fall }, step_us) }
        }
        None => describe(steps, fall, step_us),
    }));
    let runs = steps.chunk_by(|a, b| a.run == b.run);
    found.extend(Vec::from_iter(runs.filter_map(|run| steady(run, &found, step_us))));
    found
}

/// A hang ends when its run is killed, though the GPU stays idle. The free time after that is no part
/// of it, and the next run's start-up is a fall of its own.
fn by_run(steps: &[&Step], fall: Fall, step_us: i64) -> Vec<Fall> {
    let (mut parts, Range { mut start, end }) = (Vec::new(), fall.readings.clone());
    while start < end {
        let (rest, run) = (&steps[start..end], &steps[start].run);
        // Runs that share a GPU take turns to lead its steps.
        let length = match run {
            Some(_) => rest.iter().rposition(|step| step.run == *run).map_or(1, |last| last + 1),
            None => rest.iter().take_while(|step| step.run.is_none()).count(),
        };
        let length =
            length + rest[length..].iter().take_while(|it| it.cause == "gpu_fault").count();
        let is_first = parts.is_empty() && fall.from.is_some();
        let is_news = is_first || run.is_some() || length == fall.readings.len();
        if is_news && is_long(length, step_us) {
            // A run that ends within moments of its last work is followed by the free time.
            let (start, from) =
                if is_first { (fall.readings.start, fall.from) } else { (start, None) };
            parts.push(Fall { readings: start..end - (rest.len() - length), from });
        }
        start += length;
    }
    if parts.is_empty() { vec![fall] } else { parts }
}

/// A hang also ends when a watchdog kills its job, where no run's end shows that: in a log, or in a
/// pod that lives on. Then the fall begins with a stall, and goes on with nothing to wait for.
fn stalled_part(steps: &[&Step], fall: &Fall, step_us: i64) -> Option<Range<usize>> {
    let (own, is_stalled) =
        (&steps[fall.readings.clone()], |step: &&Step| step.cause == super::STALL);
    let (first, length) = (own.iter().position(is_stalled)?, own.iter().rposition(is_stalled)? + 1);
    let resting =
        own[length..].iter().filter(|step| RESTFUL.contains(&step.cause.as_str())).count();
    let is_rest =
        resting as i64 * step_us >= 2 * super::MINUTE_US && resting * 2 > own.len() - length;
    (is_rest && first * 2 < length).then(|| fall.readings.start..fall.readings.start + length)
}

/// Those that no idle dip has bridged.
fn unobserved_dips(steps: &[Step], idle: &[Dip], step_us: i64) -> Vec<Dip> {
    let (all, mut found, mut index) = (Vec::from_iter(steps), Vec::new(), 0_usize);
    for part in steps.chunk_by(|a, b| a.is_observed() == b.is_observed()) {
        let bridges = |dip: &Dip| (dip.start_us..dip.end_us).contains(&part[0].start_us);
        if !part[0].is_observed() && is_long(part.len(), step_us) && !idle.iter().any(bridges) {
            let from =
                (index > 0).then(|| (1.0, index.saturating_sub((BASELINE_US / step_us) as usize)));
            found.push(describe(&all, Fall { readings: index..index + part.len(), from }, step_us));
        }
        index += part.len();
    }
    found
}

fn is_long(steps: usize, step_us: i64) -> bool {
    (steps as i64 * step_us) as f64 >= SHORTEST_SECONDS * 1e6
}

/// A run's work as one dip, if it never had a higher level to fall from and has a cause to show.
fn steady(run: &[&Step], falls: &[Dip], step_us: i64) -> Option<Dip> {
    let first = run.iter().position(|step| step.run.is_some() && step.share() >= WORKING)?;
    let dip = Dip {
        is_steady: true,
        ..describe(run, Fall { readings: first..run.len(), from: None }, step_us)
    };
    let overlap_us =
        |fall: &Dip| (fall.end_us.min(dip.end_us) - fall.start_us.max(dip.start_us)).max(0);
    let (length_us, fallen_us) =
        (dip.end_us - dip.start_us, falls.iter().map(overlap_us).sum::<i64>());
    let is_low = dip.levels.1 < 0.5 && !RESTFUL.contains(&dip.cause.as_str());
    (is_low && length_us >= 5_000_000 && fallen_us * 5 < length_us).then_some(dip)
}

fn describe(steps: &[&Step], Fall { readings: range, from }: Fall, step_us: i64) -> Dip {
    let (own, first) = (&steps[range.clone()], steps[range.start]);
    let mut causes = BTreeMap::new();
    let mut lost = Vec::new();
    for step in own {
        let seconds = (step.gpu_seconds - step.busy_seconds).max(0.0);
        *causes.entry((&step.cause, &step.resource)).or_insert(0.0) += seconds;
        lost.push((seconds, step.cost.map(|cost| cost * seconds / step.gpu_seconds)));
    }
    let leading = causes.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
    let (cause, resource) = leading.map_or((&first.cause, &first.resource), |it| it.0);
    let share = |step: &&Step| if step.is_observed() { step.share() } else { 0.0 };
    let levels =
        (from.map_or(1.0, |it| it.0), own.iter().map(share).sum::<f64>() / own.len() as f64);
    // One that has crashed owned the step before.
    let since = range.start - usize::from(from.is_some());
    let owner = steps[since..range.end].iter().find(|step| step.run.is_some());
    let start_us = match from {
        Some(_)
            if first.is_observed()
                && steps[range.start - 1].start_us == first.start_us - step_us =>
        {
            let shares = [steps[range.start - 1].share(), first.share()];
            first.start_us + ((edge(&shares, levels.0, levels.1) - 1.0) * step_us as f64) as i64
        }
        _ => first.start_us,
    };
    Dip {
        device: first.device.clone(),
        gpu_uuid: first.gpu_uuid.clone(),
        host: first.host.clone(),
        run: owner.and_then(|step| step.run.clone()),
        job: owner.and_then(|step| step.job.clone()),
        start_us,
        end_us: own[own.len() - 1].start_us + step_us,
        baseline_us: from.map(|(_, index)| steps[index].start_us.max(first.start_us - BASELINE_US)),
        // The last step can be a sliver of the recording's end.
        is_open: range.end + 1 >= steps.len()
            && steps[range.end..].iter().all(|step| share(step) < levels.0 / 2.0),
        is_steady: false,
        ends_in_rest: false,
        cause: cause.clone(),
        resource: resource.clone(),
        late_gpu_uuid: resource.clone().filter(|_| cause == super::STALL),
        gpu_seconds: lost.iter().map(|it| it.0).sum(),
        cost: lost.iter().map(|it| it.1).sum(),
        levels,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From each part's run, cause and length in seconds.
    fn found(parts: &[(Option<&str>, &str, usize)]) -> Vec<String> {
        let seconds = parts.iter().flat_map(|part| std::iter::repeat_n(part, part.2));
        let steps = Vec::from_iter((0..).zip(seconds).map(|(second, (run, cause, _))| Step {
            start_us: second * 1_000_000,
            gpu_seconds: 1.0,
            busy_seconds: f64::from(*cause == "busy"),
            run: run.map(Into::into),
            cause: (*cause).into(),
            ..Step::default()
        }));
        let line = |dip: Dip| {
            let (start, end) = (dip.start_us / 1_000_000, dip.end_us / 1_000_000);
            format!("{} {start}..{end} {}", dip.run.unwrap_or_default(), dip.cause)
        };
        dips(&steps, 1_000_000).into_iter().map(line).collect()
    }

    #[test]
    fn a_hang_ends_with_its_run_and_a_fault_outlasts_it() {
        let (work, free) = ((Some("a"), "busy", 20), (None, "unallocated", 100));
        let restart = [(Some("b"), "cpu", 10), (Some("b"), "busy", 20)];
        assert_eq!(
            found(&[work, (Some("a"), "storage", 30), free, restart[0], restart[1]]),
            ["a 20..50 storage", "b 150..160 cpu"]
        );
        assert_eq!(found(&[work, (Some("a"), "cpu", 1), free]), ["a 20..121 unallocated"]);
        assert_eq!(
            found(&[work, (Some("a"), "gpu_fault", 5), (None, "gpu_fault", 50)]),
            ["a 20..75 gpu_fault"]
        );
    }
}
