//! The report's first screen: the verdict, the evidence, and the next command.

use jiff::tz::TimeZone;
use whyidle_pipeline::Timestamp;
use whyidle_queries::explain::STALL;
use whyidle_queries::{Finding, Report, Totals};

use super::text::{
    amount, bar, columns, duration, paragraphs, percent, printable, with_resource, wrapped,
};

pub const SIMULATED: &str =
    "SIMULATED: these figures come from a simulated GPU, not from hardware.";
/// The resource of imported idle time that nothing explains.
const IMPORTED: &str = "imported: no kernel evidence";
const BAR_CELLS: f64 = 24.0;
const GPUS_SHOWN: usize = 8;

pub fn screen(report: &Report, zone: &TimeZone, next_command: &str) -> String {
    let mut sections = sections(report, zone);
    sections.push(vec![format!("Next: {}", printable(next_command))]);
    paragraphs(&sections)
}

/// All but the next command.
pub fn sections(report: &Report, zone: &TimeZone) -> Vec<Vec<String>> {
    vec![heading(report, zone), causes(report), findings(report), gpus(report)]
}

/// The verdict is its first line.
pub fn heading(report: &Report, zone: &TimeZone) -> Vec<String> {
    let totals = &report.totals;
    let scope = scope(report, zone);
    let mut lines = vec![verdict(report), printable(&scope).into()];
    if has_notable_stall(report) {
        lines.insert(1, "Not all of the busy time is work: some is a suspected stall.".into());
    }
    let is_told = |finding: &Finding| finding.resource.as_deref() == Some(IMPORTED);
    if report.has_imports() && !report.findings.iter().any(is_told) {
        lines.push("Imported idle time has no kernel evidence.".into());
    }
    if totals.simulated {
        lines.push(SIMULATED.into());
    }
    lines
}

/// Whether one leads the findings, or they take a twentieth of the busy time.
pub fn has_notable_stall(report: &Report) -> bool {
    let stalls = report.findings.iter().filter(|finding| finding.cause == STALL);
    report.findings.first().is_some_and(|finding| finding.cause == STALL)
        || stalls.map(|it| it.gpu_seconds).sum::<f64>() > report.totals.busy_seconds / 20.0
}

/// Which GPUs, where and when.
pub fn scope(report: &Report, zone: &TimeZone) -> String {
    let totals = &report.totals;
    let mut models: Vec<_> = report.gpus.iter().map(|gpu| gpu.gpu_model.as_deref()).collect();
    models.dedup();
    let what = match models[..] {
        [Some(model)] => format!("{} × {model}", totals.gpus),
        _ if totals.gpus == 1 => "1 GPU".into(),
        _ => format!("{} GPUs", totals.gpus),
    };
    let place = match report.gpus.first() {
        Some(gpu) if totals.hosts == 1 => gpu.host.clone(),
        _ => format!("{} hosts", totals.hosts),
    };
    format!("{what} on {place}, {}", period(totals.start_us, totals.end_us, zone))
}

pub fn period(start_us: i64, end_us: i64, zone: &TimeZone) -> String {
    let [start, end] =
        [start_us, end_us].map(|us| Timestamp(us).to_jiff().to_zoned_datetime(zone.clone()));
    let from = start.strftime(if start.offset() == end.offset() { "%F %T" } else { "%F %T %Z" });
    let to = end.strftime(if start.date() == end.date() { "%T %Z" } else { "%F %T %Z" });
    format!("{from} to {to}")
}

/// Each of the three in seconds, with its share of them all.
pub fn by_state(busy: f64, idle: f64, unobserved: f64) -> String {
    let part = |name, seconds: f64| {
        format!("{name} {} ({})", duration(seconds), percent(seconds / (busy + idle + unobserved)))
    };
    let mut parts = vec![part("busy", busy), part("idle", idle)];
    // A recording's edges always leave a few milliseconds.
    if unobserved >= 0.005 {
        parts.push(part("unobserved", unobserved));
    }
    parts.join(", ")
}

fn verdict(report: &Report) -> String {
    let totals = &report.totals;
    let states = by_state(totals.busy_seconds, totals.idle_seconds, totals.unobserved_seconds);
    let held = match [totals.held_seconds, totals.gpu_seconds].map(duration) {
        [_, all] if report.has_imports() => format!("GPU time {all}"),
        [held, all] if held == all => format!("GPU held {held}"),
        [held, all] => format!("GPU held {held} of {all}"),
    };
    let cost = cost_sentence(totals.cost, totals.idle_cost, totals.unpriced_hours);
    format!("{held}: {states}. {cost}")
}

pub fn cost_sentence(cost: Option<f64>, idle_cost: Option<f64>, unpriced_hours: f64) -> String {
    let unpriced = format!("{} GPU-hours unpriced", amount(unpriced_hours));
    match (cost.map(amount), idle_cost.map(amount)) {
        (Some(cost), Some(idle)) if unpriced_hours > 0.0 => {
            format!("Cost {cost}, of which idle {idle}; {unpriced}.")
        }
        (Some(cost), Some(idle)) => format!("Cost {cost}, of which idle {idle}."),
        _ => format!("Cost unknown: {unpriced} (see --prices)."),
    }
}

fn causes(report: &Report) -> Vec<String> {
    let has_cost = report.totals.cost.is_some();
    let header = ["CAUSE", "", "TIME", "OF ALL", "OF IDLE", if has_cost { "COST" } else { "" }];
    let mut rows = vec![header.map(String::from).to_vec()];
    let notable = report.causes.iter().filter(|cause| cause.share >= 0.001);
    rows.extend(notable.map(|cause| {
        vec![
            cause.cause.clone(),
            bar(cause.share, BAR_CELLS),
            duration(cause.gpu_seconds),
            percent(cause.share),
            cause.share_of_idle.map(percent).unwrap_or_default(),
            cause.cost.map(amount).unwrap_or_default(),
        ]
    }));
    columns(&rows, &[2, 3, 4, 5])
}

fn findings(report: &Report) -> Vec<String> {
    let lines = (1..).zip(&report.findings).flat_map(|(rank, finding)| {
        let title =
            printable(&format!("{rank}. {}", finding_title(finding, &report.totals))).into();
        let text = format!("{}. {}", capitalized(&finding.meaning), finding.advice);
        let chain = finding.wait_chain.iter().flat_map(|chain| wrapped(&printable(chain), "   "));
        [vec![title], chain.collect(), wrapped(&text, "   ")].concat()
    });
    lines.collect()
}

fn finding_title(finding: &Finding, totals: &Totals) -> String {
    let mut title = with_resource(&finding.cause, finding.resource.as_deref());
    title.extend(finding.workload.iter().map(|workload| format!(" in {workload}")));
    title += &format!(": {}", duration(finding.gpu_seconds));
    if finding.cause == STALL {
        title += &format!(", {} of busy time", percent(finding.gpu_seconds / totals.busy_seconds));
    } else if finding.cause != "unobserved" {
        title += &format!(", {} of idle time", percent(finding.gpu_seconds / totals.idle_seconds));
    }
    title.extend(finding.cost.map(|cost| format!(", cost {}", amount(cost))));
    if finding.confidence != "high" && !["unknown", "unobserved"].contains(&finding.cause.as_str())
    {
        title += &format!(" ({} confidence)", finding.confidence);
    }
    title
}

pub fn capitalized(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

fn gpus(report: &Report) -> Vec<String> {
    if report.gpus.len() < 2 {
        return Vec::new();
    }
    let mut rows =
        vec![["HOST", "GPU", "MODEL", "TIME", "BUSY", "IDLE"].map(String::from).to_vec()];
    rows.extend(report.gpus.iter().take(GPUS_SHOWN).map(|gpu| {
        vec![
            gpu.host.clone(),
            gpu.gpu_index.map_or(gpu.gpu_uuid.clone(), |index| index.to_string()),
            gpu.gpu_model.clone().unwrap_or_default(),
            duration(gpu.gpu_seconds),
            percent(gpu.busy_seconds / gpu.gpu_seconds),
            percent(gpu.idle_seconds / gpu.gpu_seconds),
        ]
    }));
    let mut lines = columns(&rows, &[1, 3, 4, 5]);
    if report.gpus.len() > GPUS_SHOWN {
        lines.push(format!("and {} with less idle time", report.gpus.len() - GPUS_SHOWN));
    }
    lines
}
