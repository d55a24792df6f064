//! Reads a range of time from a server, in pages as long as its answers allow.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp};
use reqwest::Url;

use super::client::{Client, MOST_BYTES, Reply};
use super::{Args, fields};
use crate::say;

const FIRST_PAGE_SECONDS: i64 = 600;
const LONGEST_PAGE_SECONDS: i64 = 2 * 86_400;
/// An empty answer does not show how large the next can be, and a huge one strains the server.
const LONGEST_BLIND_PAGE_SECONDS: i64 = 6 * 3_600;
/// Prometheus gives at most 11,000.
const MOST_STEPS: i64 = 10_000;
const DEFAULT_DAYS: i64 = 30;
const LONGEST_SECONDS: i64 = 3_660 * 86_400;

/// A server, and what to ask it for.
pub struct Query<'a> {
    args: &'a Args,
    client: Client,
    /// Up to `/api/v1`, with any credentials and options.
    server: Url,
    /// The user's own.
    pub expression: Option<String>,
    /// `None` for the samples as they were scraped.
    step_seconds: Option<i64>,
    since: Option<i64>,
    until: i64,
}

impl<'a> Query<'a> {
    /// `url` is a server's, or that of a range query, whose expression and times then count.
    pub fn new(url: &str, args: &'a Args, since: Option<i64>, until: Option<i64>) -> Result<Self> {
        let server = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let mut server = server.context("a server's URL is one such as http://prometheus:9090")?;
        let pairs: Vec<_> = server.query_pairs().into_owned().collect();
        let (own, options): (Vec<_>, Vec<_>) = pairs.into_iter().partition(|(key, _)| {
            ["query", "start", "end", "step", "time"].contains(&key.as_str())
                || key.starts_with("g0.")
        });
        let given = |name| own.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str());
        let path = server.path().split("/api/v1").next().unwrap_or_default().trim_end_matches('/');
        let path = format!("{}/api/v1", path.trim_end_matches("/graph").trim_end_matches("/query"));
        server.set_path(&path);
        server.query_pairs_mut().clear().extend_pairs(options);

        let expression = given("query").map(String::from);
        ensure!(
            expression.is_none() || args.selector.is_none(),
            "the URL has a query; put the labels of --selector into it"
        );
        let has_quotes = |text: &str| !text.contains('=') || text.contains(['"', '\'', '`']);
        ensure!(
            args.selector.as_deref().is_none_or(|text| text.ends_with('=') || has_quotes(text)),
            "the values in --selector need quotes that the shell keeps, as in 'cluster=\"prod\"'"
        );
        let step = given("step").map(parse_step).transpose()?;
        let step_seconds = args.step.or(step).or(expression.as_ref().map(|_| 60));
        let now = Timestamp::now().as_second();
        // A range query includes its end.
        let end = given("end").map(parse_moment).transpose()?.map(|end| end + 1);
        let until = until.or(end).unwrap_or(now).min(now);
        let since = since.or(given("start").map(parse_moment).transpose()?);
        if let Some(since) = since {
            ensure!(since < until, "--since must be in the past, and before --until");
            ensure!(until - since <= LONGEST_SECONDS, "--since is over 10 years ago");
        }
        let client = Client::new(&server, args)?;
        Ok(Self { args, client, server, expression, step_seconds, since, until })
    }

    /// Without what could be a secret.
    pub fn name(&self) -> String {
        let path = self.server.path().trim_end_matches("/api/v1");
        format!("{}{path}", self.server.origin().ascii_serialization())
    }

    /// The time to read. Without `--since` it asks the server, and says what it found.
    pub fn seconds(&self, zone: &TimeZone) -> Result<Range<i64>> {
        let start = match self.since {
            Some(since) => since,
            None => {
                let oldest = self.oldest()?;
                let start = oldest.unwrap_or(self.until - DEFAULT_DAYS * 86_400);
                let day = Timestamp::from_second(start)?.to_zoned_datetime(zone.clone()).date();
                let what = oldest.map_or(format!("{DEFAULT_DAYS} days"), |_| "all it has".into());
                say(&format!("{}: reading {what}, from {day}; --since changes that", self.name()));
                start
            }
        };
        // So that imports which overlap have the same steps.
        let step = self.step_seconds.filter(|_| self.expression.is_none()).unwrap_or(1);
        Ok(start + (-start).rem_euclid(step)..self.until)
    }

    /// A time just before the first sample, from the server's index. `None` if that does not tell.
    fn oldest(&self) -> Result<Option<i64>> {
        let earliest = (self.until - LONGEST_SECONDS).max(0);
        let has_any_until = |end: i64| -> Result<Option<bool>> {
            let (start, end) = (earliest.to_string(), end.to_string());
            let pairs = [("match[]", selector(self.args)), ("start", start), ("end", end)];
            let reply = self.client.get(&self.url("label/__name__/values", &pairs))?;
            let Reply::Answer(body) = reply else { return Ok(None) };
            let answer: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
            Ok(answer["data"].as_array().map(|names| !names.is_empty()))
        };
        if has_any_until(self.until)? != Some(true) {
            return Ok(None);
        }
        let (mut none, mut some) = (earliest, self.until);
        while some - none > FIRST_PAGE_SECONDS {
            let middle = none.midpoint(some);
            if has_any_until(middle)? == Some(true) { some = middle } else { none = middle }
        }
        Ok(Some(none))
    }

    /// Gives each answer to `take`, with the time up to which all has been read. `take` says whether
    /// it had samples.
    pub fn read(
        &self,
        seconds: &Range<i64>,
        mut take: impl FnMut(&[u8], i64) -> Result<bool>,
    ) -> Result<()> {
        let step = self.step_seconds.unwrap_or(1);
        let mut most_steps = self.step_seconds.map_or(LONGEST_PAGE_SECONDS, |_| MOST_STEPS);
        let (mut start, mut steps) = (seconds.start, (FIRST_PAGE_SECONDS / step).max(1));
        let quick = Duration::from_secs(self.args.timeout.into()) / 8;
        while start < seconds.end {
            let (end, asked) = (seconds.end.min(start + steps * step), Instant::now());
            match self.client.get(&self.page(start..end))? {
                Reply::Answer(body) => {
                    let was_easy = asked.elapsed() < quick && body.len() < MOST_BYTES / 4;
                    let had_samples = take(&body, end)?;
                    if was_easy && (had_samples || steps * step * 2 <= LONGEST_BLIND_PAGE_SECONDS) {
                        steps = most_steps.min(steps * 2);
                    }
                    start = end;
                }
                Reply::TooMuch(why) if steps == 1 => bail!("{why}; narrow it with --selector"),
                Reply::TooMuch(_) => (steps, most_steps) = (steps / 2, steps / 2),
                Reply::NotFound => {
                    bail!("it answers 404 Not Found; give the URL that /api/v1/query comes after")
                }
            }
        }
        Ok(())
    }

    fn page(&self, Range { start, end }: Range<i64>) -> Url {
        let selector = selector(self.args);
        let Some(step) = self.step_seconds else {
            // A second more, since Prometheus 3 leaves out a sample at the very start.
            let query = format!("{selector}[{}s]", end - start + 1);
            return self.url("query", &[("query", query), ("time", end.to_string())]);
        };
        // A bare selector would repeat a sample for five minutes, and so hide a gap.
        let latest = || format!("last_over_time({selector}[{step}s])");
        let pairs = [
            ("query", self.expression.clone().unwrap_or_else(latest)),
            ("start", start.to_string()),
            ("end", (end - 1).to_string()),
            ("step", step.to_string()),
        ];
        self.url("query_range", &pairs)
    }

    fn url(&self, endpoint: &str, pairs: &[(&str, String)]) -> Url {
        let mut url = self.server.clone();
        url.set_path(&format!("{}/{endpoint}", self.server.path()));
        url.query_pairs_mut().extend_pairs(pairs);
        url
    }
}

/// Of every metric that is read.
fn selector(args: &Args) -> String {
    let (gpus, servers) =
        (fields::NAMES.map(|(name, _)| name), whyidle_metrics::meter::name_pattern());
    let matchers = args.selector.as_deref().unwrap_or_default().trim();
    let matchers =
        matchers.strip_prefix('{').and_then(|it| it.strip_suffix('}')).unwrap_or(matchers);
    let comma = if matchers.is_empty() { "" } else { "," };
    format!("{{__name__=~\"{}|{servers}\"{comma}{matchers}}}", gpus.join("|"))
}

/// In whole seconds.
pub fn parse_step(text: &str) -> Result<i64> {
    let of_span = || {
        let duration = text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours());
        Some(duration.ok()?.as_secs_f64())
    };
    let seconds = text.parse().ok().or_else(of_span).filter(|it| (1.0..=86_400.0).contains(it));
    Ok(seconds.context("a step is from 1s to 1d, such as 5m")? as i64)
}

fn parse_moment(text: &str) -> Result<i64> {
    match text.parse::<f64>() {
        Ok(seconds) => Ok(seconds.clamp(0.0, 1e11) as i64),
        Err(_) => {
            Ok(crate::selection::parse_time(text, &TimeZone::UTC, Timestamp::now())?.as_second())
        }
    }
}
