//! What could make a statement differ from the invoice, one sentence each.

use jiff::Timestamp;
use whyidle_queries::chargeback::{Category, Kind, LastSeen, Line, Policy, Unpriced, Usage};

use super::document::Document;
use super::layout::hours;

/// Three uploads: a host that is later than this is not merely between two.
const SILENCE_US: i64 = 15 * 60_000_000;
const NAMES_SHOWN: usize = 5;
pub const SKEWED_SHARE: &str =
    "some of the period's GPU time has no price, so this share of unallocated time may be wrong";

/// `of_files` are about the files that were read. Like hosts, they may name other teams' things.
pub fn all(
    document: &Document,
    usage: &Usage,
    of_files: Vec<String>,
    policy: Policy,
    now: Timestamp,
) -> Vec<String> {
    let mut notes = Vec::new();
    if document.is_in_progress {
        let end = document.period.show(document.period.end);
        notes.push(format!("the period is not over until {end}, so its figures will grow"));
    }
    if document.unpriced_hours > 0.0 {
        notes.push(format!("{}; no cost includes them", unpriced(document)));
    }
    notes.extend(document.has_skewed_share.then(|| SKEWED_SHARE.into()));
    notes.extend(silence(document, &usage.last_seen, now));
    if policy != Policy::Separate && has_unallocated(&document.statement.lines) {
        notes.push("some unallocated time has no owner to share it, so it keeps its line".into());
    }
    if policy != Policy::Separate && document.group_by.iter().all(|key| key.is_place()) {
        notes.push("--unallocated shares nothing, as no key of --by is an owner".into());
    }
    notes.extend(comparison(document, usage));
    if document.only.is_none() {
        notes.extend(of_files);
    } else if !of_files.is_empty() {
        notes.push("the whole statement has warnings about the files that were read".into());
    }
    notes
}

pub fn unpriced(document: &Document) -> String {
    let model = |unpriced: &Unpriced| {
        let model = unpriced.gpu_model.as_deref().unwrap_or("a GPU without a name");
        let place = match unpriced.hosts {
            1 => unpriced.first_host.clone(),
            hosts => format!("{hosts} hosts"),
        };
        format!("{model} on {place} ({} h)", hours(unpriced.gpu_hours))
    };
    let sentence = format!("{} GPU-hours have no price", hours(document.unpriced_hours));
    match document.unpriced.iter().map(model).collect::<Vec<_>>() {
        models if models.is_empty() => sentence,
        models => format!("{sentence}: {}", some_of(models)),
    }
}

pub fn some_of(mut names: Vec<String>) -> String {
    let rest = names.split_off(names.len().min(NAMES_SHOWN));
    let more = (!rest.is_empty()).then(|| format!(" and {} more", rest.len()));
    names.join(", ") + &more.unwrap_or_default()
}

fn silence(document: &Document, hosts: &[LastSeen], now: Timestamp) -> Option<String> {
    let due_us = document.period.end.min(now).as_microsecond() - SILENCE_US;
    let silent: Vec<_> = hosts.iter().filter(|host| host.last_us < due_us).collect();
    let name = |host: &&LastSeen| {
        let last = Timestamp::from_microsecond(host.last_us).unwrap_or_default();
        format!("{} (since {})", host.host, document.period.show(last))
    };
    let who = match silent.len() {
        0 => return None,
        1 => "1 host went silent".into(),
        count => format!("{count} hosts went silent"),
    };
    let names = match document.only {
        None => format!(": {}", some_of(silent.iter().map(name).collect())),
        Some(_) => String::new(),
    };
    let outcome = if document.has_bill { "is billed with no agent" } else { "is in no line" };
    Some(format!("{who} before the period's end{names}; running time after that {outcome}"))
}

fn has_unallocated(lines: &[Line]) -> bool {
    lines.iter().any(|line| {
        let is_left = !line.figures.amount.is_empty() && line.kind == Kind::Unallocated;
        is_left || has_unallocated(&line.lines)
    })
}

fn comparison(document: &Document, usage: &Usage) -> Vec<String> {
    let Some(earlier) = &document.earlier else { return Vec::new() };
    let Some(before) = &earlier.usage else {
        let why = |failure| match document.only {
            None => format!("the period before cannot be read: {failure}"),
            Some(_) => "the period before cannot be read".into(),
        };
        return earlier.failure.iter().map(why).collect();
    };
    let mut notes = Vec::new();
    if !before.unpriced.is_empty() {
        notes.push("the period before has time without a price, which its cost leaves out".into());
    }
    // Recorded commands start when they like.
    let is_late = |us: &i64| {
        !usage.last_seen.is_empty() && *us > earlier.period.start.as_microsecond() + SILENCE_US
    };
    let is_billed = document.statement.total.parts.iter().any(|p| p.category == Category::NoAgent);
    let first = before.extent.first_us.filter(|us| is_late(us) && !is_billed);
    notes.extend(first.and_then(|us| Timestamp::from_microsecond(us).ok()).map(|first| {
        format!("the period before has evidence only from {}", document.period.show(first))
    }));
    notes
}
