//! What the evidence of an episode does not say.

use whyidle_queries::explain::{Alarm, BASELINE_US, MINUTE_US, STALL};

use super::clock::Clock;
use super::incident::Incident;
use crate::render::text::{amount, count, duration};

pub fn of(incident: &Incident) -> Vec<String> {
    [of_cause(incident), of_order(incident), of_extent(incident)].concat()
}

pub fn of_alarm(alarm: &Alarm, clock: &Clock) -> String {
    let (gpus, host) = (count(alarm.gpus, "GPU"), &alarm.host);
    let (from, to) =
        (clock.date_and_time(alarm.start_us), clock.time(alarm.end_us, alarm.start_us));
    match alarm.power_watts {
        Some(watts) => format!(
            "{gpus} of {host} read fully busy from {from} to {to}, with no memory activity and at {watts:.0} W. \
             That looks like a hang, but no late rank is in what was read."
        ),
        None => format!(
            "The data of {host} breaks off at {from}, with {gpus} at work, while other hosts' goes on. \
             It may have crashed or been taken away."
        ),
    }
}

fn of_cause(incident: &Incident) -> Vec<String> {
    let held = || incident.gpus.iter().filter(|it| it.cause() != "unallocated");
    let has_source = |source| held().any(|it| it.gpu.source.as_deref() == Some(source));
    let resource = |otherwise| incident.resource.as_deref().unwrap_or(otherwise);
    let mut said = Vec::from_iter(match incident.cause.as_str() {
        _ if incident.root.is_none() => Some(
            "Why the late rank was late: it is not in the data that was read, or its GPU did not slow down.".into(),
        ),
        "network" => Some(format!(
            "Why {} was slow to answer: only the caller's side is recorded.",
            resource("the peer")
        )),
        "storage" => Some(format!(
            "Why {} was slow, and which files were used: nothing below the mount is recorded.",
            resource("the storage")
        )),
        "unknown" if !has_source("import") => {
            Some(format!("Its cause is unknown: {}.", resource("the evidence does not say")))
        }
        _ => None,
    });
    if has_source("import") {
        said.push(
            "What the GPUs waited for: imported data has no kernel evidence. Its times are as coarse as its samples.".into(),
        );
    }
    if has_source("proc") {
        said.push("The causes are estimates from /proc. With root, eBPF measures them.".into());
    }
    let is_named = !["unknown", "unobserved", STALL].contains(&incident.cause.as_str());
    if let Some(level) = incident.confidence.as_ref().filter(|level| is_named && *level != "high") {
        said.push(format!("The cause has {level} confidence."));
    }
    let stalled = incident.gpus.iter().find(|it| it.cause() == STALL);
    if let Some(level) = stalled.and_then(|it| it.gpu.confidence.as_ref()) {
        said.push(format!(
            "The stall is suspected, with {level} confidence: NVML cannot tell a kernel that waits from one that works."
        ));
    }
    said
}

fn of_order(incident: &Incident) -> Vec<String> {
    let ([first, _, ..], Some(_)) = (&incident.gpus[..], incident.before_us) else {
        return Vec::new();
    };
    let mut said = Vec::new();
    if !incident.has_order() {
        said.push("Which GPU was first: the first two stopped too close together to tell.".into());
    }
    if let [_, _, ..] = incident.late_ranks[..] {
        let ranks = incident.late_ranks.join(", then ");
        said.push(format!("Which rank is to blame: the late one was {ranks}."));
    }
    if incident.gpus.iter().any(|it| it.gpu.host != first.gpu.host) {
        said.push(
            "Each host has its own clock, so the order between hosts is only as good as their synchronization.".into(),
        );
    }
    said
}

fn of_extent(incident: &Incident) -> Vec<String> {
    let mut said = Vec::from_iter(match incident.before_us.map(|us| incident.start_us - us) {
        None if !incident.gpus[0].dip.is_steady => Some(
            "No work was seen before it: it is a start-up, or it began before the data that was read.".into(),
        ),
        Some(us) if us < BASELINE_US - MINUTE_US => Some(format!(
            "How it ran ten minutes before: only {} of work was seen before it.",
            duration(us as f64 / 1e6)
        )),
        _ => None,
    });
    if !incident.is_over {
        said.push(
            "It had not ended when the data that was read did, so its length and cost are at least these.".into(),
        );
    }
    if incident.gpus.iter().any(|it| it.dip.ends_in_rest) {
        said.push("Why it ended: its GPUs then stayed idle, as when a job is killed. That time is not counted.".into());
    }
    let unobserved: f64 = incident.gpus.iter().map(|it| it.gpu.unobserved_seconds).sum();
    if unobserved >= 0.5 {
        let time = duration(unobserved);
        said.push(format!("{time} of its GPU time was unobserved, and is not counted as idle."));
    }
    if incident.unpriced_hours > 0.0 {
        let hours = amount(incident.unpriced_hours);
        said.push(format!("{hours} GPU-hours of it have no price; give --prices FILE."));
    }
    said
}
