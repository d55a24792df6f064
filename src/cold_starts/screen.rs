//! Cold starts on a screen: the verdict, each group's phases, and the next command.

use jiff::tz::TimeZone;
use whyidle_pipeline::Timestamp;
use whyidle_queries::cold_starts::{ColdStarts, Group, LeftOut, Totals};

use super::check::{Check, Comparison, Outcome};
use super::measure::{self, COST, MODEL_LOAD, Measure, Percentile, READY, SPEED};
use crate::advise::words::some_of;
use crate::render::report::SIMULATED;
use crate::render::text::{
    amount, columns, count, duration, paragraphs, percent, printable, shell_word, signed, wrapped,
};

/// With fewer starts than this, none need lie beyond the p95.
const ENOUGH_FOR_P95: i64 = 20;
const GROUPS_IN_FULL: usize = 10;

pub fn screen(found: &ColdStarts, check: Option<&Check>, zone: &TimeZone, flags: &str) -> String {
    let whole: Vec<_> = found.groups.iter().filter(|group| group.starts > 0).collect();
    let mut heading = wrapped(&check.map_or_else(|| verdict(&whole), check_verdict), "");
    heading.extend(scope(found, zone).iter().flat_map(|sentence| wrapped(sentence, "")));
    let mut sections = vec![heading];
    let mut run = whole.first().and_then(|group| group.slowest_run.as_ref());
    match check {
        Some(check) => {
            sections.push(comparisons(check));
            sections.push(check_notes(check).iter().flat_map(|note| wrapped(note, "")).collect());
            run = check.comparisons.first().map_or(run, |worst| worst.slowest_run.as_ref());
        }
        None => {
            sections.push(overview(found, &whole));
            sections.extend(whole.iter().take(GROUPS_IN_FULL).map(|group| phases(group)));
            sections.push(notes(&whole).iter().flat_map(|note| wrapped(note, "")).collect());
        }
    }
    let next = match run.or(found.left_out.first().map(|start| &start.run)) {
        Some(run) => format!("whyidle job {flags} {}", shell_word(run)),
        None => format!("whyidle sql {flags} 'FROM phases'"),
    };
    sections.push(vec![format!("Next: {}", printable(&next))]);
    paragraphs(&sections)
}

fn verdict(whole: &[&Group]) -> String {
    let Some(slowest) = whole.first() else {
        return "No start was seen whole. A start counts if the recording has it from the run's beginning to its first work on a GPU.".into();
    };
    let p50 = |measure: Measure| measure.figure(slowest).map_or(0.0, |figure| figure.p50);
    let longest = measure::STAGES.into_iter().max_by(|a, b| p50(*a).total_cmp(&p50(*b)));
    let longest = longest.unwrap_or(MODEL_LOAD);
    format!(
        "{}{}: ready in {} ({}); the longest phase is {}, at {}.",
        if whole.len() > 1 { "Slowest to start is " } else { "" },
        slowest.title,
        duration(p50(READY)),
        if slowest.starts == 1 { "one start".into() } else { format!("p50 of {}", slowest.starts) },
        longest.name,
        duration(p50(longest)),
    )
}

fn scope(found: &ColdStarts, zone: &TimeZone) -> Vec<String> {
    let totals = &found.totals;
    let mut sentences = Vec::new();
    if let Some((first, last)) = totals.first_start_us.zip(totals.last_start_us) {
        let [first, last] = [first, last].map(|us| {
            Timestamp(us).to_jiff().to_zoned_datetime(zone.clone()).strftime("%F %R %Z").to_string()
        });
        let when =
            if first == last { format!("at {first}") } else { format!("from {first} to {last}") };
        let all = count(totals.starts + totals.failed + totals.partial, "start");
        let (time, cost) = (duration(totals.gpu_seconds), cost(totals, found.currency.as_deref()));
        sentences.push(format!("{all} {when} took {time} of GPU time. {cost}"));
    }
    sentences.extend(left_out(found));
    sentences.extend(totals.simulated.then(|| SIMULATED.into()));
    sentences
}

fn cost(totals: &Totals, currency: Option<&str>) -> String {
    let unpriced = format!("{} GPU-hours unpriced", amount(totals.unpriced_hours));
    let currency = currency.map(|code| format!(" {code}")).unwrap_or_default();
    match totals.cost.map(amount) {
        Some(cost) if totals.unpriced_hours > 0.0 => format!("Cost {cost}{currency}; {unpriced}."),
        Some(cost) => format!("Cost {cost}{currency}."),
        None => format!("Cost unknown: {unpriced} (see --prices)."),
    }
}

/// The starts that no percentile has, by name.
pub fn left_out(found: &ColdStarts) -> Option<String> {
    let name = |start: &LeftOut| match start.exit_code.filter(|_| start.outcome == "failed") {
        Some(code) => format!("{}, exit code {code}", start.run),
        None => start.run.clone(),
    };
    let part = |(outcome, words): (&str, &str)| {
        let those = found.left_out.iter().filter(|start| start.outcome == outcome);
        let names: Vec<_> = those.map(name).collect();
        (!names.is_empty()).then(|| format!("{} {words} ({})", names.len(), some_of(&names)))
    };
    let parts = [("failed", "failed"), ("partial", "only partly seen")].into_iter();
    let parts: Vec<_> = parts.filter_map(part).collect();
    (!parts.is_empty()).then(|| format!("Left out of the percentiles: {}.", parts.join(" and ")))
}

fn overview(found: &ColdStarts, whole: &[&Group]) -> Vec<String> {
    if whole.len() < 2 {
        return Vec::new();
    }
    let (p50, p95) = (Percentile::P50, Percentile::P95);
    let mut shown = vec![
        ("READY P50", READY, p50),
        ("P95", READY, p95),
        ("LOAD P50", MODEL_LOAD, p50),
        ("P95", MODEL_LOAD, p95),
        ("MB/S", SPEED, p50),
        ("COST", COST, p50),
    ];
    shown.retain(|(_, measure, _)| whole.iter().any(|group| measure.figure(group).is_some()));
    let keys = found.by.iter().map(|key| key.as_str().to_uppercase().replace('_', " "));
    let titles = ["STARTS"].into_iter().chain(shown.iter().map(|column| column.0));
    let mut rows = vec![keys.chain(titles.map(String::from)).collect::<Vec<_>>()];
    for group in whole {
        let cells = shown.iter().map(|(_, measure, percentile)| {
            measure.figure(group).map_or("-".into(), |figure| measure.show(percentile.of(figure)))
        });
        rows.push(
            group.names.iter().cloned().chain([group.starts.to_string()]).chain(cells).collect(),
        );
    }
    columns(&rows, &Vec::from_iter(found.by.len()..rows[0].len()))
}

fn phases(group: &Group) -> Vec<String> {
    let mut rows = vec![["", "PHASE", "P50", "P95", "MAX"].map(String::from).to_vec()];
    for measure in measure::ALL {
        // Such as the download of a model that is on the disk.
        let Some(figure) = measure.figure(group).filter(|it| it.max > 0.0) else { continue };
        let mut row = vec![String::new(), measure.title.into()];
        row.extend([figure.p50, figure.p95, figure.max].map(|it| measure.show(it)));
        let is_of_some = figure.starts < group.starts;
        row.extend(is_of_some.then(|| format!("of {}", count(figure.starts, "start"))));
        rows.push(row);
    }
    let title = format!("{}: {}", group.title, count(group.starts, "start"));
    [vec![printable(&title).into()], columns(&rows, &[2, 3, 4])].concat()
}

fn notes(whole: &[&Group]) -> Vec<String> {
    let mut notes = Vec::new();
    if whole.len() > GROUPS_IN_FULL {
        notes.push(format!(
            "The phases of the {GROUPS_IN_FULL} slowest groups are shown; --model picks others, and --format csv has all."
        ));
    }
    notes.extend(small_samples(whole.iter().map(|group| group.starts)));
    notes
}

/// From each group's number of starts.
pub fn small_samples(starts: impl Iterator<Item = i64>) -> Option<String> {
    let starts: Vec<_> = starts.filter(|starts| *starts > 0).collect();
    let which = match starts.iter().filter(|starts| **starts < ENOUGH_FOR_P95).count() {
        0 => return None,
        small if small == starts.len() => String::new(),
        small => format!(" in {small} of {} groups", starts.len()),
    };
    Some(format!(
        "Small sample{which}: with fewer than {ENOUGH_FOR_P95} starts, p95 is about the slowest one seen."
    ))
}

pub fn check_verdict(check: &Check) -> String {
    let over = check.comparisons.iter().filter(|it| it.is_regression).count();
    let made = count(check.comparisons.len(), "comparison");
    match (check.outcome, check.comparisons.first()) {
        (Outcome::Regressed, Some(worst)) => {
            let against = match worst.baseline_seconds {
                Some(was) => format!("up from {}", duration(was)),
                None => format!("over the limit of {}", duration(worst.allowed_seconds)),
            };
            let others = if over > 1 { format!(" {over} of {made} failed.") } else { "".into() };
            format!(
                "REGRESSED: {} of {} took {} ({}), {against}.{others}",
                worst.phase,
                worst.title,
                duration(worst.seconds),
                check.percentile.name()
            )
        }
        (Outcome::Passed, _) if check.not_compared.is_empty() => {
            format!("PASSED: no regression in {made}.")
        }
        (Outcome::Passed, _) => {
            format!("PASSED: no regression in {made}, but see what was not compared.")
        }
        (_, None) => {
            "NOT COMPARED: there is nothing to compare, so the check does not pass.".into()
        }
        _ => "NOT COMPARED: part of the check had nothing to compare, so it does not pass.".into(),
    }
}

fn comparisons(check: &Check) -> Vec<String> {
    let row = |it: &Comparison| {
        let was = match (it.baseline_seconds.map(duration), &it.baseline_storage_kind) {
            (Some(was), Some(kind)) => format!("({kind}) {was}"),
            (was, _) => was.unwrap_or("-".into()),
        };
        let change = it.baseline_seconds.filter(|was| *was > 0.0).map(|was| it.seconds / was - 1.0);
        vec![
            it.title.clone(),
            it.phase.into(),
            it.starts.to_string(),
            was,
            duration(it.seconds),
            change.map(|share| signed(share, percent)).unwrap_or_default(),
            duration(it.allowed_seconds),
            if it.is_regression { "REGRESSED" } else { "ok" }.into(),
        ]
    };
    let now = check.percentile.name().to_uppercase();
    let header = ["GROUP", "PHASE", "STARTS", "BASELINE", &now, "CHANGE", "ALLOWED", ""];
    let mut rows = vec![header.map(String::from).to_vec()];
    rows.extend(check.comparisons.iter().map(row));
    let mut numeric = 2..7;
    if check.comparisons.iter().all(|it| it.baseline_seconds.is_none()) {
        for row in &mut rows {
            row.remove(5);
            row.remove(3);
        }
        numeric.end -= 2;
    }
    if rows.len() == 1 { Vec::new() } else { columns(&rows, &Vec::from_iter(numeric)) }
}

pub fn check_notes(check: &Check) -> Vec<String> {
    let mut notes: Vec<_> =
        check.not_compared.iter().map(|why| format!("Not compared: {why}.")).collect();
    let counts = check.comparisons.iter().flat_map(|it| [Some(it.starts), it.baseline_starts]);
    let enough = if check.percentile == Percentile::P95 { ENOUGH_FOR_P95 } else { 3 };
    if let Some(fewest) = counts.flatten().min().filter(|fewest| *fewest < enough) {
        notes.push(format!(
            "Small sample: a {} rests on {}, so one slow start can decide the check.",
            check.percentile.name(),
            count(fewest, "start")
        ));
    }
    notes
}
