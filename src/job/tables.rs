//! The tables on the screen of `whyidle job`. Each shows only its largest rows.

use unicode_width::UnicodeWidthStr;
use whyidle_queries::job::{Phase, Usage};

use super::screen::{WIDTH, prose};
use super::story::Story;
use crate::marks::screen::{causes as causes_of, has_length, name};
use crate::render::text::{amount, bar, columns, duration, part_of, percent, shortened};

const BAR_CELLS: f64 = 8.0;
const CAUSES_SHOWN: usize = 4;
/// Of idle time. Less has no row.
const LEAST_SHARE: f64 = 0.01;
/// Less would read as 0.00 s.
const LEAST_SECONDS: f64 = 0.005;
const MARKS_SHOWN: usize = 4;
const MOMENTS_SHOWN: usize = 3;
const NAME_WIDTH: usize = 18;

fn cost(cost: Option<f64>, usage: &Usage) -> String {
    usage.totals.cost.zip(cost).map(|(whole, cost)| part_of(whole, cost)).unwrap_or_default()
}

/// Without a price there is no such column.
fn header(names: &[&str], usage: &Usage) -> Vec<String> {
    let is_shown = |name: &str| name != "COST" || usage.totals.cost.is_some();
    names.iter().map(|name| if is_shown(name) { name.to_string() } else { String::new() }).collect()
}

fn fitted(lines: Vec<String>) -> Vec<String> {
    lines.iter().map(|line| shortened(line, WIDTH)).collect()
}

pub fn phases(story: &Story) -> Vec<String> {
    let usage = &story.job.usage;
    let phases = Vec::from_iter(story.job.phases.iter().filter(|it| it.seconds >= LEAST_SECONDS));
    if phases.is_empty() {
        return Vec::new();
    }
    let longest = phases.iter().map(|phase| phase.seconds).fold(f64::MIN_POSITIVE, f64::max);
    let bar = |seconds: f64| bar((seconds / longest).min(1.0), BAR_CELLS);
    let names = ["PHASE", "START", "TIME", "", "BUSY", "COST", "IDLE CAUSE"];
    // Each row has an ending outside the columns. That of a phase is left off where it does not fit.
    let mut rows = vec![(header(&names, usage), String::new())];
    for phase in &phases {
        let busy =
            (phase.gpu_seconds > 0.0).then(|| percent(phase.busy_seconds / phase.gpu_seconds));
        let cells = vec![
            phase.stage.clone(),
            duration(story.offset(phase.start_us)),
            duration(phase.seconds),
            bar(phase.seconds),
            busy.unwrap_or_default(),
            cost(phase.cost, usage),
            phase.cause.clone().filter(|cause| cause != "busy").unwrap_or_default(),
        ];
        let resource = phase.resource.as_ref().map(|resource| format!(" ({resource})"));
        rows.push((cells, resource.unwrap_or_default()));
        let parts = if phase.stage == "model_load" { parts_of_load(phase) } else { Vec::new() };
        rows.extend(parts.into_iter().map(|(part, seconds, detail)| {
            let bar = format!("{:<1$}", bar(seconds), BAR_CELLS as usize);
            let padding = " ".repeat(bar.len() - bar.trim_end().len());
            let ending = if detail.is_empty() { detail } else { format!("{padding}  {detail}") };
            (vec![format!("  {part}"), String::new(), duration(seconds), bar], ending)
        }));
    }
    if phases.len() > 1 {
        let totals = &usage.totals;
        let life = duration(story.job.phases.iter().map(|phase| phase.seconds).sum());
        let busy = percent(totals.busy_seconds / totals.gpu_seconds);
        let cells =
            ["total".into(), String::new(), life, String::new(), busy, cost(totals.cost, usage)];
        rows.push((cells.into(), String::new()));
    }
    let (cells, endings): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    let lines = columns(&cells, &[1, 2, 4, 5]).into_iter().zip(endings);
    let finish = |(line, ending): (String, String)| {
        let is_part = line.starts_with(' ');
        if is_part || line.width() + ending.width() <= WIDTH { line + &ending } else { line }
    };
    fitted(lines.map(finish).collect())
}

/// They add up to the load.
fn parts_of_load(phase: &Phase) -> Vec<(&'static str, f64, String)> {
    let parts = [
        ("download", phase.download_seconds, String::new()),
        ("storage", phase.storage_seconds, reading(phase)),
        ("vram", phase.vram_seconds, String::new()),
        ("cpu", phase.cpu_seconds, String::new()),
    ];
    let parts = parts.map(|(part, seconds, detail)| (part, seconds.unwrap_or_default(), detail));
    let mut parts = Vec::from(parts);
    let is_notable = |seconds: f64| seconds >= (0.01 * phase.seconds).max(LEAST_SECONDS);
    parts.retain(|(_, seconds, detail)| is_notable(*seconds) || !detail.is_empty());
    let other = phase.seconds - parts.iter().map(|(_, seconds, _)| seconds).sum::<f64>();
    if !parts.is_empty() && is_notable(other) {
        parts.push(("other", other, String::new()));
    }
    parts
}

/// Such as `8.1 GB at 412 MB/s (nfs) from /models`.
fn reading(phase: &Phase) -> String {
    let Some(megabytes) =
        phase.read_bytes.filter(|bytes| *bytes > 0).map(|bytes| bytes as f64 / 1e6)
    else {
        return String::new();
    };
    let mut text = match megabytes {
        ..10.0 => format!("{} MB", amount(megabytes)),
        ..1000.0 => format!("{megabytes:.0} MB"),
        _ => format!("{:.1} GB", megabytes / 1000.0),
    };
    text.extend(phase.read_mb_per_second.map(|rate| match rate {
        ..10.0 => format!(" at {} MB/s", amount(rate)),
        _ => format!(" at {rate:.0} MB/s"),
    }));
    text.extend(phase.storage_kind.as_ref().map(|kind| format!(" ({kind})")));
    text.extend(phase.mount.as_ref().map(|mount| format!(" from {mount}")));
    text
}

pub fn causes(usage: &Usage, title: &str) -> Vec<String> {
    let mut rows = vec![header(&[title, "GPU TIME", "OF IDLE", "COST", "RESOURCE"], usage)];
    let share = |seconds: f64| seconds / usage.totals.idle_seconds;
    let idle: Vec<_> = usage.causes.iter().filter(|cause| cause.state == "idle").collect();
    let notable = idle.iter().take_while(|cause| share(cause.gpu_seconds) >= LEAST_SHARE).count();
    // A last one takes no more room than "others" would.
    let (shown, rest) =
        idle.split_at(if notable > CAUSES_SHOWN + 1 { CAUSES_SHOWN } else { notable });
    let row = |name: &str, seconds, money, resource| {
        vec![name.into(), duration(seconds), percent(share(seconds)), cost(money, usage), resource]
    };
    rows.extend(shown.iter().map(|cause| {
        let is_doubtful = cause.confidence == "low" && cause.cause != "unknown";
        let doubt = is_doubtful.then(|| "(low confidence)".into());
        let resource: Vec<_> = cause.resource.clone().into_iter().chain(doubt).collect();
        row(&cause.cause, cause.gpu_seconds, cause.cost, resource.join(" "))
    }));
    let seconds = rest.iter().map(|cause| cause.gpu_seconds).sum();
    if share(seconds) >= LEAST_SHARE {
        let money = rest.iter().filter_map(|cause| cause.cost).reduce(|a, b| a + b);
        rows.push(row("others", seconds, money, String::new()));
    }
    if rows.len() > 1 { fitted(columns(&rows, &[1, 2, 3])) } else { Vec::new() }
}

pub fn marks(story: &Story) -> Vec<String> {
    let usage = &story.job.usage;
    let named = story.job.marks.iter().filter(|mark| mark.figures.mark.is_some());
    let mut spans: Vec<_> = named.filter(has_length).collect();
    let hidden = spans.drain(MARKS_SHOWN.min(spans.len())..).count();
    spans.sort_by_key(|mark| mark.figures.first_us);
    let has_gpu = usage.totals.gpus > 0;
    let names: &[_] = match has_gpu {
        true => &["MARK", "FIRST", "COUNT", "GPU TIME", "BUSY", "COST", "IDLE CAUSE"],
        false => &["MARK", "FIRST", "COUNT", "TIME"],
    };
    let mut rows = vec![header(names, usage)];
    rows.extend(spans.iter().map(|mark| {
        let figures = &mark.figures;
        let busy = (figures.gpu_seconds > 0.0).then(|| figures.busy_seconds / figures.gpu_seconds);
        vec![
            name(figures, NAME_WIDTH),
            figures.first_us.map(|us| duration(story.offset(us).max(0.0))).unwrap_or_default(),
            figures.spans.to_string(),
            duration(if has_gpu { figures.gpu_seconds } else { figures.seconds }),
            busy.map(percent).unwrap_or_default(),
            cost(figures.cost, usage),
            causes_of(mark, 1),
        ]
    }));
    let mut lines = if spans.is_empty() { Vec::new() } else { columns(&rows, &[1, 2, 3, 4, 5]) };
    lines.extend((hidden > 0).then(|| format!("and {hidden} more; `whyidle marks` shows them")));
    [fitted(lines), moments(story)].concat()
}

fn moments(story: &Story) -> Vec<String> {
    let all = story.job.marks.iter().map(|mark| &mark.figures);
    let mut moments: Vec<_> = all.filter(|mark| mark.moments > 0).collect();
    moments.sort_by_key(|mark| {
        (!matches!(mark.mark.as_deref(), Some("request" | "first_token")), mark.first_us)
    });
    let described = moments.iter().take(MOMENTS_SHOWN).map(|mark| {
        let name = name(mark, NAME_WIDTH);
        let at = duration(story.offset(mark.first_us.unwrap_or_default()).max(0.0));
        match mark.moments {
            1 => format!("{name} at {at}"),
            count => format!("{name} {count} times from {at}"),
        }
    });
    let more =
        (moments.len() > MOMENTS_SHOWN).then(|| format!("{} more", moments.len() - MOMENTS_SHOWN));
    let parts: Vec<_> = described.chain(more).collect();
    if parts.is_empty() { Vec::new() } else { prose(&format!("Moments: {}.", parts.join("; "))) }
}
