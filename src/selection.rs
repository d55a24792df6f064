//! The flags that every reading command takes.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, civil};
use whyidle_pipeline::{Data, Filter};
use whyidle_queries::{PriceList, Request, Session, Treatment};

use crate::render::text::shell_word;

#[derive(clap::Args, Default)]
pub struct Selection {
    /// The folder that `whyidle record --out` wrote
    #[arg(long, env = "WHYIDLE_DATA", value_name = "DATA")]
    pub data: PathBuf,
    /// A CSV file with the columns gpu_model and price_per_hour; overrides `record --price`
    #[arg(long, value_name = "FILE")]
    pub prices: Option<PathBuf>,
    /// Read from this time on: 2026-03-01, '2026-03-01 14:30', 2026-03-01T14:30Z, or 2h for two hours ago
    #[arg(long, value_name = "TIME")]
    pub since: Option<String>,
    /// Read up to this time, not including it
    #[arg(long, value_name = "TIME")]
    pub until: Option<String>,
    /// The time zone of times that are given and shown: an IANA name, or `local` [default: UTC]
    #[arg(long, value_name = "ZONE")]
    pub tz: Option<String>,
    /// Read only this cluster
    #[arg(long, value_name = "NAME")]
    pub cluster: Option<String>,
    /// Read only this host
    #[arg(long, value_name = "NAME")]
    pub host: Option<String>,
    /// Read only the time of this run, and only the GPUs that it used
    #[arg(long, value_name = "ID")]
    pub run: Option<String>,
    /// Say what a port or peer is for: demand, data, rank or monitoring. For example 10.0.0.5:6379=demand
    #[arg(long, env = "WHYIDLE_TREAT", value_name = "PORT|PEER=ROLE", value_delimiter = ',', value_parser = parse_treatment)]
    pub treat: Vec<Option<Treatment>>,
}

impl Selection {
    pub fn time_zone(&self) -> Result<TimeZone> {
        match self.tz.as_deref() {
            None | Some("UTC") => Ok(TimeZone::UTC),
            Some("local") => Ok(TimeZone::system()),
            Some(name) => TimeZone::get(name).ok().with_context(|| {
                format!("--tz {name} is no known time zone; give a name such as Europe/Paris")
            }),
        }
    }

    pub fn open(&self) -> Result<Session> {
        let (zone, now) = (self.time_zone()?, Timestamp::now());
        let time = |flag, text: &Option<String>| {
            let parsed = text.as_deref().map(|text| parse_time(text, &zone, now).context(flag));
            parsed.transpose().map(|time| time.map(whyidle_pipeline::Timestamp::from))
        };
        let (since, until) = (time("--since", &self.since)?, time("--until", &self.until)?);
        ensure!(since.zip(until).is_none_or(|(a, b)| a < b), "--since must be before --until");
        let zone_name =
            zone.iana_name().context("the local time zone has no name; give one to --tz")?;
        let request = Request {
            filter: Filter { since, until, cluster: self.cluster.clone(), host: self.host.clone() },
            run: self.run.clone(),
            prices: self.prices.as_deref().map(PriceList::read).transpose()?,
            time_zone: Some(zone_name.into()),
            treatments: self.treat.iter().flatten().cloned().collect(),
        };
        Ok(Session::open(&Data::parse(&self.data)?, &request)?)
    }

    /// These flags again, for a command that the user can paste.
    pub fn flags(&self) -> String {
        let path = |path: &PathBuf| path.to_string_lossy().into_owned();
        let treat: Vec<_> = self.treat.iter().flatten().map(Treatment::to_string).collect();
        let flags = [
            ("data", &Some(path(&self.data))),
            ("prices", &self.prices.as_ref().map(path)),
            ("since", &self.since),
            ("until", &self.until),
            ("tz", &self.tz),
            ("cluster", &self.cluster),
            ("host", &self.host),
            ("run", &self.run),
            ("treat", &(!treat.is_empty()).then(|| treat.join(","))),
        ];
        let given =
            flags.iter().filter_map(|(flag, value)| Some((flag, shell_word(value.as_ref()?))));
        given.map(|(flag, value)| format!("--{flag} {value}")).collect::<Vec<_>>().join(" ")
    }
}

/// An empty variable or a trailing comma is no entry.
fn parse_treatment(text: &str) -> Result<Option<Treatment>, String> {
    (!text.trim().is_empty()).then(|| text.parse()).transpose()
}

fn parse_time(text: &str, zone: &TimeZone, now: Timestamp) -> Result<Timestamp> {
    if let Ok(time) = text.parse::<Timestamp>() {
        return Ok(time);
    }
    if let Ok(time) = text.parse::<civil::DateTime>() {
        return zone
            .to_timestamp(time)
            .ok()
            .with_context(|| format!("{text} is out of range; give a nearer time"));
    }
    match text.parse::<Span>() {
        Ok(ago) => Ok(now.to_zoned_datetime(zone.clone()).checked_sub(ago.abs())?.timestamp()),
        Err(_) if text == "now" => Ok(now),
        Err(_) => bail!(
            "\"{text}\" is not a time; give 2026-03-01, '2026-03-01 14:30', or 2h for two hours ago"
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_in_the_given_zone_unless_they_name_their_own() {
        let zone = TimeZone::fixed(jiff::tz::offset(2));
        let now = "2026-03-01T12:00:00Z".parse().unwrap();
        for (text, utc) in [
            ("2026-03-01", "2026-02-28T22:00:00Z"),
            ("2026-03-01 14:30", "2026-03-01T12:30:00Z"),
            ("2026-03-01T14:30Z", "2026-03-01T14:30:00Z"),
            ("90m", "2026-03-01T10:30:00Z"),
            ("2 days ago", "2026-02-27T12:00:00Z"),
        ] {
            assert_eq!(parse_time(text, &zone, now).unwrap().to_string(), utc);
        }
        assert!(parse_time("01/02/2026", &zone, now).is_err());
    }
}
