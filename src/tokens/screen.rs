//! The costs on a screen: the verdict, a table to compare by, each group's details, and the next command.

use jiff::tz::TimeZone;
use whyidle_pipeline::Timestamp;
use whyidle_queries::tokens::{Figures, Group, Options, Tokens};

use super::details::details;
use super::words::{NONE, cell, delay, name, rate};
use crate::render::report::SIMULATED;
use crate::render::text::{amount, columns, duration, paragraphs, percent, printable, wrapped};

const ROWS_SHOWN: usize = 60;
const DETAILS_SHOWN: usize = 8;

pub struct Screen<'a> {
    pub tokens: &'a Tokens,
    pub options: &'a Options,
    pub zone: &'a TimeZone,
    pub currency: Option<String>,
}

impl Screen<'_> {
    pub fn text(&self, flags: &str) -> String {
        let groups = &self.tokens.groups;
        let mut sections = vec![self.heading(), self.table()];
        sections.extend((1..).zip(groups).take(DETAILS_SHOWN).map(|(number, group)| {
            let title = printable(&format!("{number}. {}", self.title(&group.figures))).into();
            [vec![title], details(group)].concat()
        }));
        if groups.len() > DETAILS_SHOWN {
            let more = groups.len() - DETAILS_SHOWN;
            sections.push(vec![format!("The details of {more} more are in --format json or csv.")]);
        }
        let query = "SELECT ts, model, output_tokens_per_second, utilization, cost FROM serving ORDER BY ts";
        sections.push(vec![printable(&format!("Next: whyidle sql {flags} '{query}'")).into()]);
        paragraphs(&sections)
    }

    fn heading(&self) -> Vec<String> {
        let totals = &self.tokens.totals;
        let [start, end] = [totals.start_us, totals.end_us].map(|us| self.time(us, "%F %T"));
        let plural = if totals.servers == 1 { "" } else { "s" };
        let zone = self.time(totals.end_us, "%Z");
        let mut scope = format!("{} server{plural}, {start} to {end} {zone}", totals.servers);
        scope.extend(totals.cost.map(|cost| format!("; cost {}", self.money(cost))));
        if totals.unpriced_hours > 0.0 {
            scope +=
                &format!("; {} GPU-hours unpriced (see --prices)", amount(totals.unpriced_hours));
        }
        if totals.unscraped_seconds >= 0.005 {
            scope += &format!(
                "; {} of GPU time not scraped, and left out",
                duration(totals.unscraped_seconds)
            );
        }
        let sentences = [self.verdict()].into_iter().chain(self.api_verdict()).chain([scope + "."]);
        let mut lines: Vec<_> = sentences.flat_map(|text| wrapped(&text, "")).collect();
        lines.extend(totals.simulated.then(|| SIMULATED.into()));
        lines
    }

    fn verdict(&self) -> String {
        let Tokens { groups, totals, .. } = self.tokens;
        let known = groups
            .iter()
            .filter_map(|group| Some((group.figures.cost_per_million_output_tokens?, group)));
        let mut known: Vec<_> = known.collect();
        known.sort_by(|a, b| a.0.total_cmp(&b.0));
        let place = |group: &Group| self.title(&group.figures);
        match known[..] {
            [] if totals.output_tokens.is_none() && totals.requests.is_none() => {
                "No cost per token: no scrape has counted tokens or requests.".into()
            }
            [] if totals.output_tokens.is_none() => {
                "No cost per token: only requests are counted. The cost of each is below.".into()
            }
            [] if totals.output_tokens == Some(0.0) => {
                "No cost per output token: none was generated.".into()
            }
            [] if totals.gpu_seconds == 0.0 => {
                "No cost per token: no GPU time is tied to the tokens.".into()
            }
            [] => "No cost per token: the GPUs that made them have no price; give --prices FILE."
                .into(),
            [(cost, group)] => {
                let mut text = format!("A million output tokens cost {} all-in", self.money(cost));
                let busy = group.figures.busy_cost_per_million_output_tokens;
                text.extend(busy.map(|busy| format!(" and {} busy-only", self.money(busy))));
                text += &format!(": {}.", place(group));
                let gap = group
                    .gap
                    .first()
                    .and_then(|gap| Some((&gap.cause, gap.cost_per_million_output_tokens?)));
                let gap = gap.filter(|(_, part)| *part >= 0.01 * cost);
                text.extend(gap.map(|(cause, part)| {
                    format!(" The largest part of the gap is {cause}, {}.", self.money(part))
                }));
                text
            }
            [(least, cheapest), .., (most, dearest)] => format!(
                "A million output tokens cost from {} all-in, for {}, to {}, for {}.",
                self.money(least),
                place(cheapest),
                self.money(most),
                place(dearest)
            ),
        }
    }

    fn api_verdict(&self) -> Option<String> {
        let price = self.options.api_price?;
        let [input, output] = [price.input, price.output].map(|price| self.money(price));
        let winners =
            self.tokens.groups.iter().filter_map(|group| group.figures.cheaper.as_deref());
        let winners: Vec<_> = winners.collect();
        let count = |side| winners.iter().filter(|winner| **winner == side).count();
        let verdict = match (count("self_hosting"), count("api"), winners.len()) {
            (_, _, 0) => "nothing can be compared, for want of a cost or of token counters".into(),
            (0, 0, _) => "both cost the same".into(),
            (own, _, all) if own == all => "self-hosting is cheaper".into(),
            (_, api, all) if api == all => "the API is cheaper".into(),
            (own, _, all) => format!("self-hosting is cheaper in {own} of {all} rows"),
        };
        Some(format!(
            "Against an API at {input} per million input tokens and {output} per million output, {verdict}."
        ))
    }

    fn table(&self) -> Vec<String> {
        let groups = &self.tokens.groups;
        let has_api = self.options.api_price.is_some();
        let keys = self.keys(&groups[0].figures).into_iter().map(|(key, _)| key.to_uppercase());
        let mut header: Vec<_> =
            ["", "MODEL", "GPU"].map(String::from).into_iter().chain(keys).collect();
        let first = header.len();
        header.extend(
            ["TOK/S", "PER GPU", "UTIL", "ALL-IN", "BUSY-ONLY", "TTFT P95", "ITL P95"]
                .map(String::from),
        );
        let numeric: Vec<_> = (first..header.len()).chain([0]).collect();
        header.extend(has_api.then(|| "CHEAPER".into()));

        let row = |(number, Group { figures, latencies, .. }): (usize, &Group)| {
            let p95 = |metric: &str| {
                let latency = latencies.iter().find(|latency| latency.metric == metric);
                latency.map_or(NONE.into(), |latency| delay(latency, latency.p95_seconds))
            };
            let text = |name: &Option<String>| name.clone().unwrap_or(NONE.into());
            let mut row = vec![number.to_string(), text(&figures.model), text(&figures.gpu_model)];
            row.extend(self.keys(figures).into_iter().map(|(_, value)| value));
            row.extend([
                cell(figures.output_tokens_per_second, rate),
                cell(figures.output_tokens_per_gpu_second, rate),
                cell(figures.utilization, percent),
                cell(figures.cost_per_million_output_tokens, amount),
                cell(figures.busy_cost_per_million_output_tokens, amount),
                p95("first_token"),
                p95("inter_token"),
            ]);
            row.extend(has_api.then(|| text(&figures.cheaper)));
            row
        };
        let rows: Vec<_> =
            [header].into_iter().chain((1..).zip(groups).take(ROWS_SHOWN).map(row)).collect();
        let title =
            "Output tokens a second for each server and GPU, and the cost of a million of them";
        let mut lines = [vec![title.into()], columns(&rows, &numeric)].concat();
        lines.extend(
            (groups.len() > ROWS_SHOWN).then(|| format!("and {} more", groups.len() - ROWS_SHOWN)),
        );
        lines
    }

    /// The keys of `--by` with a group's values.
    fn keys(&self, figures: &Figures) -> Vec<(&'static str, String)> {
        let is_asked = |key: &str| self.options.by.iter().any(|asked| asked == key);
        let named = [
            ("cluster", &figures.cluster),
            ("host", &figures.host),
            ("team", &figures.team),
            ("namespace", &figures.namespace),
            ("workload", &figures.workload),
            ("run", &figures.run),
        ];
        let named = named.into_iter().filter(|(key, _)| is_asked(key));
        let named = named.map(|(key, value)| (key, value.clone().unwrap_or(NONE.into())));
        let format = if is_asked("hour") || is_asked("minute") { "%F %R" } else { "%F" };
        named.chain(figures.period_us.map(|us| ("from", self.time(us, format)))).collect()
    }

    fn title(&self, figures: &Figures) -> String {
        let keys = self.keys(figures).into_iter().map(|(key, value)| format!("{key} {value}"));
        let notes: Vec<_> = figures.server.clone().into_iter().chain(keys).collect();
        format!("{} ({})", name(figures), notes.join(", "))
    }

    fn time(&self, us: i64, format: &str) -> String {
        Timestamp(us).to_jiff().to_zoned_datetime(self.zone.clone()).strftime(format).to_string()
    }

    fn money(&self, value: f64) -> String {
        [Some(amount(value)), self.currency.clone()]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" ")
    }
}
