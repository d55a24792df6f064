//! The report's first screen: the verdict, the evidence, and the next command.

use jiff::tz::TimeZone;
use whyidle_pipeline::Timestamp;
use whyidle_queries::{Finding, Report, Totals};

use super::text::{amount, columns, duration, percent, printable, wrapped};

const BAR_CELLS: f64 = 24.0;
const GPUS_SHOWN: usize = 8;

pub fn screen(report: &Report, zone: &TimeZone, next_command: &str) -> String {
    let next = vec![format!("Next: {}", printable(next_command))];
    let sections = [heading(report, zone), causes(report), findings(report), gpus(report), next];
    let sections = sections.iter().filter(|lines| !lines.is_empty());
    sections.map(|lines| lines.join("\n") + "\n").collect::<Vec<_>>().join("\n")
}

fn heading(report: &Report, zone: &TimeZone) -> Vec<String> {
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
    let [start, end] = [totals.start_us, totals.end_us]
        .map(|us| Timestamp(us).to_jiff().to_zoned_datetime(zone.clone()));
    let end = end.strftime(if start.date() == end.date() { "%T %Z" } else { "%F %T %Z" });
    let scope = format!("{what} on {place}, {} to {end}", start.strftime("%F %T"));
    let mut lines = vec![verdict(totals), printable(&scope).into()];
    if totals.simulated {
        lines.push("SIMULATED: these figures come from a simulated GPU, not from hardware.".into());
    }
    lines
}

fn verdict(totals: &Totals) -> String {
    let part = |name, seconds: f64| {
        format!("{name} {} ({})", duration(seconds), percent(seconds / totals.gpu_seconds))
    };
    let mut parts = vec![part("busy", totals.busy_seconds), part("idle", totals.idle_seconds)];
    // A recording's edges always leave a few milliseconds.
    if totals.unobserved_seconds >= 0.005 {
        parts.push(part("unobserved", totals.unobserved_seconds));
    }
    let held = match [totals.held_seconds, totals.gpu_seconds].map(duration) {
        [held, all] if held == all => format!("GPU held {held}"),
        [held, all] => format!("GPU held {held} of {all}"),
    };
    let unpriced = format!("{} GPU-hours unpriced", amount(totals.unpriced_hours));
    let cost = match (totals.cost.map(amount), totals.idle_cost.map(amount)) {
        (Some(cost), Some(idle)) if totals.unpriced_hours > 0.0 => {
            format!("Cost {cost}, of which idle {idle}; {unpriced}.")
        }
        (Some(cost), Some(idle)) => format!("Cost {cost}, of which idle {idle}."),
        _ => format!("Cost unknown: {unpriced} (see --prices)."),
    };
    format!("{held}: {}. {cost}", parts.join(", "))
}

fn causes(report: &Report) -> Vec<String> {
    let has_cost = report.totals.cost.is_some();
    let header = ["CAUSE", "", "TIME", "OF ALL", "OF IDLE", if has_cost { "COST" } else { "" }];
    let mut rows = vec![header.map(String::from).to_vec()];
    let notable = report.causes.iter().filter(|cause| cause.share >= 0.001);
    rows.extend(notable.map(|cause| {
        vec![
            cause.cause.clone(),
            bar(cause.share),
            duration(cause.gpu_seconds),
            percent(cause.share),
            cause.share_of_idle.map(percent).unwrap_or_default(),
            cause.cost.map(amount).unwrap_or_default(),
        ]
    }));
    columns(&rows, &[2, 3, 4, 5])
}

fn bar(share: f64) -> String {
    let eighths = ((share * BAR_CELLS * 8.0).round() as usize).max(1);
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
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
    let mut title = finding.cause.clone();
    title.extend(finding.resource.iter().map(|resource| format!(" ({resource})")));
    title.extend(finding.workload.iter().map(|workload| format!(" in {workload}")));
    title += &format!(": {}", duration(finding.gpu_seconds));
    if finding.cause != "unobserved" {
        title += &format!(", {} of idle time", percent(finding.gpu_seconds / totals.idle_seconds));
    }
    title.extend(finding.cost.map(|cost| format!(", cost {}", amount(cost))));
    if finding.confidence != "high" && !["unknown", "unobserved"].contains(&finding.cause.as_str())
    {
        title += &format!(" ({} confidence)", finding.confidence);
    }
    title
}

fn capitalized(text: &str) -> String {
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
