//! One run on one screen: the verdict, the evidence, and the next command.

use jiff::tz::TimeZone;
use whyidle_queries::job::{Served, Totals, Usage};

use super::servers::Server;
use super::story::Story;
use super::tables;
use crate::advise::words::{name, some_of};
use crate::render::report::{SIMULATED, by_state, cost_sentence, period};
use crate::render::text::{
    amount, count, duration, paragraphs, percent, printable, shell_word, shortened, wrapped_to,
};
use crate::selection::Selection;

pub const WIDTH: usize = 80;
const MODELS_SHOWN: usize = 3;
const SERVERS_SHOWN: usize = 2;
const NAME_WIDTH: usize = 48;

pub fn screen(story: &Story, zone: &TimeZone, next_command: &str) -> String {
    let usage = &story.job.usage;
    let mut sections = vec![
        [verdict(story), identity(story, zone)].concat(),
        tables::phases(story),
        tables::causes(usage, "CAUSE"),
        tables::marks(story),
        served(usage),
    ];
    sections.extend(servers(&story.servers));
    sections.push(not_known(story));
    sections.push(vec![format!("Next: {}", printable(next_command))]);
    paragraphs(&sections)
}

pub fn prose(text: &str) -> Vec<String> {
    wrapped_to(text, "", WIDTH).iter().map(|line| shortened(line, WIDTH)).collect()
}

fn verdict(story: &Story) -> Vec<String> {
    let totals = &story.job.usage.totals;
    let life = duration(story.offset(story.job.about.end_us));
    if totals.gpu_seconds <= 0.0 {
        return prose(&match story.servers.first() {
            None => {
                format!("Ran for {life}, and was not seen using a GPU or calling a server on one.")
            }
            Some(Server { peer, usage, .. }) => format!(
                "Ran for {life} with no GPU of its own. The server that it called, at {peer}, kept its GPU busy for {} of that time.",
                percent(usage.totals.busy_seconds / usage.totals.gpu_seconds)
            ),
        });
    }
    let held = match totals.gpus {
        1 if !totals.is_shared => format!("Held the GPU for {}", duration(totals.gpu_seconds)),
        _ => format!("Held {} of GPU time in {life}", duration(totals.gpu_seconds)),
    };
    let firsts = [("kernel", story.first_kernel()), ("token", story.first_token())];
    let firsts = firsts.iter().filter_map(|(what, seconds)| {
        Some(format!("First {what} after {}.", duration((*seconds)?)))
    });
    let firsts = firsts.collect::<Vec<_>>().join(" ");
    let lines = [format!("{held}: {}.", states(totals)), cost(totals), firsts, idlest(story)];
    lines.iter().filter(|line| !line.is_empty()).flat_map(|line| prose(line)).collect()
}

fn states(totals: &Totals) -> String {
    by_state(totals.busy_seconds, totals.idle_seconds, totals.unobserved_seconds)
}

fn cost(totals: &Totals) -> String {
    cost_sentence(totals.cost, totals.idle_cost, totals.unpriced_hours)
}

fn idlest(story: &Story) -> String {
    let phases = story.job.phases.iter().filter(|phase| phase.stage != "unknown");
    let idle = phases.filter(|phase| phase.cause.as_deref() != Some("busy"));
    let rest = idle.map(|phase| (phase, phase.gpu_seconds - phase.busy_seconds));
    let largest = rest.max_by(|a, b| a.1.total_cmp(&b.1));
    let Some((phase, seconds, cause)) =
        largest.and_then(|(phase, seconds)| Some((phase, seconds, phase.cause.as_ref()?)))
    else {
        return String::new();
    };
    let resource =
        phase.resource.as_ref().map(|name| format!(" ({})", shortened(name, NAME_WIDTH)));
    let (stage, time) = (&phase.stage, duration(seconds));
    format!("The idlest phase is {stage}: {time}, led by {cause}{}.", resource.unwrap_or_default())
}

fn gpus(totals: &Totals) -> String {
    let shared = if totals.is_shared { ", shared," } else { "" };
    match &totals.gpu_model {
        Some(model) => format!("{} × {model}{shared}", totals.gpus),
        None => count(totals.gpus, "GPU") + shared,
    }
}

fn identity(story: &Story, zone: &TimeZone) -> Vec<String> {
    let (about, totals) = (&story.job.about, &story.job.usage.totals);
    let workload = name(about.namespace.as_deref(), about.workload.as_deref().unwrap_or("a run"));
    let fate = match (about.has_ended, about.exit_code) {
        (false, _) => "not seen to end".into(),
        (true, None) => "ended".into(),
        (true, Some(0)) => "succeeded".into(),
        // SIGINT and SIGTERM, which are how a server is meant to end.
        (true, Some(code @ (130 | 143))) => format!("stopped, with exit code {code}"),
        (true, Some(code)) => format!("FAILED with exit code {code}"),
    };
    let place = about.host.clone().unwrap_or_else(|| format!("{} hosts", about.hosts));
    let what = if totals.gpus > 0 { gpus(totals) + " on" } else { "On".into() };
    let when = period(story.start_us(), about.end_us, zone);
    let mut lines =
        prose(&format!("{}, run {}: {fate}", shortened(&workload, NAME_WIDTH), about.run));
    lines.extend(prose(&format!("{what} {place}, {when}")));
    if about.hosts > 1 && !story.job.phases.is_empty() {
        lines.push(
            "Each phase has the times of the host that took longest, and the cost of all.".into(),
        );
    }
    let starts = story.job.phases.iter().filter_map(|phase| phase.starts).max();
    if let Some(starts) = starts.filter(|starts| *starts > 1) {
        lines.push(format!("It started {starts} times; each phase has the sum of them."));
    }
    lines.extend(story.simulated().then(|| SIMULATED.into()));
    lines
}

fn served(usage: &Usage) -> Vec<String> {
    let mut lines: Vec<_> = usage.served.iter().take(MODELS_SHOWN).flat_map(tokens).collect();
    if usage.served.len() > MODELS_SHOWN {
        let more = usage.served.len() - MODELS_SHOWN;
        lines.push(format!("and {more} more; `whyidle tokens` shows them"));
    }
    lines
}

fn tokens(served: &Served) -> Vec<String> {
    let model = served.model.as_deref().or(served.server.as_deref()).unwrap_or("a model");
    let model = shortened(model, NAME_WIDTH);
    let counts = [
        (served.output_tokens, "output token"),
        (served.prompt_tokens, "prompt token"),
        (served.requests, "request"),
    ];
    let counts =
        counts.iter().filter_map(|(number, noun)| Some(count((*number)?.round() as i64, noun)));
    let counts = counts.collect::<Vec<_>>().join(", ");
    let cost = match (served.cost_per_million_output_tokens, served.cost_per_million_tokens) {
        (Some(output), _) => Some(format!("A million output tokens cost {}.", amount(output))),
        (None, Some(all)) => Some(format!("A million tokens cost {}.", amount(all))),
        (None, None) => None,
    };
    prose(&format!("Served {model}: {counts}.")).into_iter().chain(cost).collect()
}

/// Sections of a screen.
pub fn servers(servers: &[Server]) -> Vec<Vec<String>> {
    let (shown, others) = servers.split_at(SERVERS_SHOWN.min(servers.len()));
    let peers: Vec<_> = others.iter().map(|server| server.peer.clone()).collect();
    let rest = (!peers.is_empty()).then(|| {
        prose(&format!("It also called {}; `whyidle job --format json` has all.", some_of(&peers)))
    });
    shown.iter().flat_map(server).chain(rest).collect()
}

fn server(server: &Server) -> [Vec<String>; 2] {
    let totals = &server.usage.totals;
    let what = server.kind.as_deref().or(server.workload.as_deref()).unwrap_or("a server");
    let waited =
        server.waited_seconds.map(|seconds| format!("The job waited {} on it.", duration(seconds)));
    let lines = [
        "The server's GPU, for all its callers; not in this job's time or cost:".into(),
        format!(
            "{} at {}, run {}.",
            shortened(what, NAME_WIDTH),
            server.peer,
            some_of(&server.runs)
        ),
        waited.unwrap_or_default(),
        format!("{} for {}: {}.", gpus(totals), duration(totals.gpu_seconds), states(totals)),
        cost(totals),
    ];
    let lines = lines.iter().filter(|line| !line.is_empty()).flat_map(|line| prose(line)).collect();
    [[lines, served(&server.usage)].concat(), tables::causes(&server.usage, "SERVER'S CAUSE")]
}

fn not_known(story: &Story) -> Vec<String> {
    let item = |gap: &String| {
        let mut lines = wrapped_to(gap, "  ", WIDTH);
        lines[0].replace_range(..1, "-");
        lines
    };
    let items: Vec<_> = story.not_known().iter().flat_map(item).collect();
    if items.is_empty() { items } else { [vec!["Not known:".into()], items].concat() }
}

pub fn next_command(story: &Story, selection: &Selection) -> String {
    let (job, flags) = (&story.job, selection.flags());
    let run = shell_word(&job.about.run);
    let tokens = format!("whyidle tokens {flags} --run {run}");
    match story.servers.first() {
        _ if !job.usage.served.is_empty() => tokens,
        _ if job.usage.totals.gpus > 0 => format!("whyidle report {flags} --run {run}"),
        Some(server) if !server.usage.served.is_empty() => tokens,
        Some(server) => format!("whyidle report {flags} --run {}", shell_word(&server.runs[0])),
        None => format!("whyidle report {flags}"),
    }
}
