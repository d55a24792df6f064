//! The explanation as text: the verdict, the evidence, what is not known, and the next command.

use whyidle_queries::explain::{Change, STALL};

use super::clock::{Clock, utc};
use super::incident::{Incident, Member, gpu_name};
use super::story::{Status, Story};
use crate::render::report::SIMULATED;
use crate::render::text::{
    amount, columns, count, duration, paragraphs, percent, printable, with_resource, wrapped,
};
use crate::selection::Selection;

const GPUS_SHOWN: usize = 12;

pub fn screen(story: &Story, clock: &Clock, selection: &Selection) -> String {
    let mut sections = vec![heading(story, clock)];
    if let Some(incident) = &story.episode {
        sections.extend([
            chain(incident),
            gpus(incident, clock),
            changes(incident),
            nearby(incident, clock),
        ]);
    }
    sections.push(others(story, clock));
    let doubts = story.not_known.iter().flat_map(|doubt| item(doubt));
    sections.push(titled("Not known", doubts.collect()));
    sections.push(vec![format!("Next: {}", printable(&next_command(story, selection)))]);
    let text = paragraphs(&sections);
    if story.sql.is_empty() { text } else { script(&text, story) }
}

/// The screen as a comment above its queries, so that all of it can be pasted too.
fn script(screen: &str, story: &Story) -> String {
    let comment = screen.lines().map(|line| format!("-- {line}").trim_end().to_owned());
    let mut sections = vec![comment.collect()];
    for alike in story.sql.chunk_by(|a, b| a.flags == b.flags) {
        sections.push(vec![format!("-- For: whyidle sql {}", printable(&alike[0].flags))]);
        let statements = alike.iter().map(|it| format!("{};", it.query.sql));
        sections.extend(statements.map(|sql| sql.lines().map(|it| printable(it).into()).collect()));
    }
    paragraphs(&sections)
}

fn heading(story: &Story, clock: &Clock) -> Vec<String> {
    let at = story.at_us.map(|us| clock.both(us));
    let mut sentences = Vec::from_iter(match (story.status, &at) {
        (Status::Episode, _) => None,
        (Status::NoData, at) => Some(format!(
            "Nothing was recorded at {}. {}",
            at.as_deref().unwrap_or_default(),
            story.coverage
        )),
        (_, Some(at)) => Some(calm(story, at)),
        (_, None) => Some(format!("No GPU fell under its own level. {}", story.coverage)),
    });
    let (before, after) =
        story.alarms.split_at(if story.status == Status::Episode { 0 } else { story.alarms.len() });
    sentences.extend_from_slice(before);
    match &story.episode {
        Some(incident) => {
            let lead = if story.status == Status::Episode { "" } else { "The nearest episode: " };
            sentences.push(format!("{lead}{}", verdict(incident)));
            let (from, to) =
                (clock.both(incident.start_us), clock.time(incident.end_us, incident.start_us));
            sentences.push(match incident {
                Incident { ends_with_run: true, .. } => {
                    format!("From {from} to {to}, when its run ended.")
                }
                Incident { is_over: true, .. } => format!("From {from} to {to}."),
                _ => format!("From {from}, and still going at {to}."),
            });
            sentences.extend(
                at.filter(|_| story.status == Status::Episode).map(|at| format!("Asked for {at}.")),
            );
        }
        None => sentences.extend(at.map(|_| "No episode was found within 30 minutes.".into())),
    }
    sentences.extend_from_slice(after);
    sentences.extend(story.simulated.then(|| SIMULATED.into()));
    sentences.iter().flat_map(|sentence| wrapped(sentence, "")).collect()
}

fn calm(story: &Story, at: &str) -> String {
    let shown = story.shares.iter().filter(|it| it.cause == "busy" || it.share >= 0.05).take(4);
    let shares = Vec::from_iter(shown.map(|it| {
        format!("{} {}", percent(it.share), with_resource(&it.cause, it.resource.as_deref()))
    }));
    let is_busy = story.shares.iter().any(|it| it.cause == "busy" && it.share >= 0.5);
    let lead = match story.status {
        Status::Doubtful => "No GPU slowed down",
        _ if is_busy => "All was well",
        _ => "Nothing changed",
    };
    format!("{lead} at {at}: the GPUs' time was {}.", shares.join(", "))
}

fn verdict(incident: &Incident) -> String {
    let (first, count) = (&incident.gpus[0], incident.gpus.len());
    let who = if count == 1 { first.name() } else { format!("{count} GPUs") };
    let owner =
        incident.workload.as_ref().map(|workload| format!(" in {workload}")).unwrap_or_default();
    let length = format!(
        "{}{}",
        if incident.is_over && incident.has_begun_in_sight { "" } else { "at least " },
        duration(incident.seconds)
    );
    if incident.gpus.iter().all(|it| it.cause() == "unobserved") {
        let why = incident.resource.as_deref().unwrap_or("no reading");
        return format!(
            "{who}{owner} went unobserved for {length}: {why}. Whether any time was lost is not known."
        );
    }
    let shares = Vec::from_iter(incident.gpus.iter().filter_map(|it| it.gpu.busy_during));
    let mean = (!shares.is_empty()).then(|| shares.iter().sum::<f64>() / shares.len() as f64);
    let what = match mean {
        _ if incident.stalled_seconds > 0.0 && count == 1 => "was in a suspected stall".into(),
        _ if incident.stalled_seconds > 0.0 => "were in a suspected stall".into(),
        Some(share) if first.dip.is_steady => format!("stayed at {} busy", percent(share)),
        _ if incident.before_us.is_none() => "sat idle".into(),
        Some(share) if share >= 0.05 => format!("slowed to {} busy", percent(share)),
        _ => "stopped".into(),
    };
    let place = incident.root.filter(|_| count > 1).and_then(|root| {
        let name = incident.gpus[root].name();
        match incident.late_gpu_uuid {
            Some(_) => Some(format!(" on the late rank, {name}")),
            None => (root > 0 || incident.has_order()).then(|| format!(", beginning on {name}")),
        }
    });
    let cost = match incident.cost {
        Some(cost) => format!(
            "cost {}{}",
            amount(cost),
            incident.currency.as_ref().map(|code| format!(" {code}")).unwrap_or_default()
        ),
        None => "cost unknown".into(),
    };
    format!(
        "{who}{owner} {what} for {length}: {}{}. {} of GPU time lost, {cost}.",
        with_resource(&incident.cause, incident.resource.as_deref()),
        place.unwrap_or_default(),
        duration(incident.gpu_seconds)
    )
}

fn chain(incident: &Incident) -> Vec<String> {
    let links = incident.links.iter().enumerate();
    titled(
        "Wait chain",
        links
            .flat_map(|(index, link)| {
                wrapped(&format!("{}{link}", if index > 0 { "<- " } else { "" }), "  ")
            })
            .collect(),
    )
}

fn gpus(incident: &Incident, clock: &Clock) -> Vec<String> {
    let share = |share: Option<f64>| share.map_or("-".into(), percent);
    let row = |(index, it): (usize, &Member)| {
        let when = match index {
            _ if it.stopped_at.is_none() => "not seen".into(),
            0 => format!("{} first", clock.time(it.dip.start_us, incident.start_us)),
            _ => format!(
                "{} +{:.1} s",
                clock.time(it.dip.start_us, incident.start_us),
                it.offset_seconds.max(0.0)
            ),
        };
        let uuid = it.gpu.mig_uuid.clone().unwrap_or(it.gpu.gpu_uuid.clone());
        let index = it.gpu.gpu_index.map_or("-".into(), |index| index.to_string());
        let why =
            with_resource(it.cause(), it.gpu.resource.as_deref().filter(|_| it.cause() != STALL));
        vec![
            when,
            it.gpu.host.clone(),
            index,
            uuid,
            share(it.gpu.busy_before),
            share(it.gpu.busy_during),
            why,
        ]
    };
    let mut rows = vec![
        ["STOPPED", "HOST", "GPU", "UUID", "BEFORE", "DURING", "CAUSE"].map(String::from).to_vec(),
    ];
    rows.extend(incident.gpus.iter().enumerate().take(GPUS_SHOWN).map(row));
    let mut lines = columns(&rows, &[2, 4, 5]);
    if incident.gpus.len() > GPUS_SHOWN {
        lines.push(format!(
            "and {} more; --format json has them all",
            incident.gpus.len() - GPUS_SHOWN
        ));
    }
    lines
}

fn changes(incident: &Incident) -> Vec<String> {
    let row = |change: &Change| {
        let (name, show): (_, fn(f64) -> String) = match change.figure.as_str() {
            "share" => (
                with_resource(
                    change.cause.as_deref().unwrap_or_default(),
                    change.resource.as_deref(),
                ),
                percent,
            ),
            "power_watts" => ("power per GPU".into(), |watts| format!("{watts:.0} W")),
            "memory_used_bytes" => {
                ("memory per GPU".into(), |bytes| format!("{:.1} GiB", bytes / f64::from(1 << 30)))
            }
            "temperature_c" => ("temperature".into(), |degrees| format!("{degrees:.0} °C")),
            "sm_clock_mhz" => ("SM clock".into(), |mhz| format!("{mhz:.0} MHz")),
            other => (other.replace('_', " "), |value| format!("{value:.1}")),
        };
        vec![name, change.before.map_or("-".into(), show), change.during.map_or("-".into(), show)]
    };
    let before = incident
        .before_us
        .map(|us| format!("{} BEFORE", duration((incident.start_us - us) as f64 / 1e6)));
    let mut rows =
        vec![vec!["WHAT CHANGED".into(), before.unwrap_or("BEFORE".into()), "DURING".into()]];
    rows.extend(incident.changes.iter().map(row));
    if incident.stalled_seconds > 0.0 {
        let share = incident.stalled_seconds / incident.seconds / incident.gpus.len() as f64;
        let stalled = vec!["  in a suspected stall".into(), "-".into(), percent(share.min(1.0))];
        // Under the busy share, which comes first.
        rows.insert(rows.len().min(2), stalled);
    }
    columns(&rows, &[1, 2])
}

fn nearby(incident: &Incident, clock: &Clock) -> Vec<String> {
    let rows = incident.nearby.iter().map(|it| {
        let what = &it.what;
        let times = if what.count > 1 { format!(" ({} times)", what.count) } else { String::new() };
        vec![
            String::new(),
            clock.time(what.at_us, incident.start_us),
            what.gpu_index.map_or(what.host.clone(), |index| gpu_name(&what.host, Some(index), "")),
            what.kind.clone(),
            format!("{}{times}", what.detail),
        ]
    });
    match columns(&Vec::from_iter(rows), &[]) {
        lines if lines.is_empty() => vec!["Nearby events, marks and runs: none.".into()],
        lines => titled("Nearby events, marks and runs", lines),
    }
}

fn others(story: &Story, clock: &Clock) -> Vec<String> {
    let beside_us = story.episode.as_ref().map_or(0, |it| it.start_us);
    let rows = story.others.iter().map(|it| {
        vec![
            String::new(),
            clock.time(it.start_us, beside_us),
            duration(it.seconds),
            it.host.clone(),
            count(it.gpus, "GPU"),
            it.workload.clone().unwrap_or_default(),
            with_resource(&it.cause, it.resource.as_deref()),
        ]
    });
    let mut lines = titled("Other episodes", columns(&Vec::from_iter(rows), &[2]));
    if story.resting_gpus > 0 {
        lines.push(format!(
            "Left out: {} that did no work in all that was read.",
            count(story.resting_gpus, "GPU")
        ));
    }
    lines
}

fn titled(title: &str, lines: Vec<String>) -> Vec<String> {
    if lines.is_empty() { lines } else { [vec![format!("{title}:")], lines].concat() }
}

fn item(text: &str) -> Vec<String> {
    let mut lines = wrapped(text, "    ");
    lines[0].replace_range(2..3, "-");
    lines
}

/// The report on the episode's time.
fn next_command(story: &Story, selection: &Selection) -> String {
    let Some(incident) = &story.episode else {
        return format!("whyidle report {}", selection.flags());
    };
    let [since, until] = [incident.start_us, incident.end_us]
        .map(|us| Some(utc((us + 500_000) / 1_000_000 * 1_000_000)));
    format!("whyidle report {}", Selection { since, until, ..selection.clone() }.flags())
}
