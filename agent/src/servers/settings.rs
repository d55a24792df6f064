//! Which servers to scrape, and how often.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;
use whyidle_metrics::model;

use super::token::TokenFile;
use crate::http;

/// Of the settings and the annotations together.
pub const MAX_TARGETS: usize = 64;
pub const INTERVAL_SECONDS: RangeInclusive<f64> = 0.1..=60.0;

/// Which annotations of pods make targets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Annotations {
    All,
    Own,
    Off,
}

#[derive(Clone)]
pub struct Settings {
    pub(crate) targets: Vec<Target>,
    pub(crate) interval: Duration,
    pub(crate) timeout: Duration,
    pub(crate) token_file: Option<TokenFile>,
    pub(crate) annotations: Annotations,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            targets: Vec::new(),
            interval: Duration::from_secs(1),
            timeout: Duration::from_secs(5),
            token_file: None,
            annotations: Annotations::All,
        }
    }
}

/// Those of `whyidle record`.
#[derive(clap::Args, Clone)]
#[group(id = "servers")]
pub struct Flags {
    /// Read a model server's metrics: vLLM, SGLang, TGI, Triton or llama.cpp. Can be repeated.
    /// MODEL names the model where the metrics do not
    #[arg(long, value_name = "[MODEL=]PORT|URL", value_parser = Target::parse)]
    scrape: Vec<Target>,
    /// The longest time between two reads of them [default: 1]
    #[arg(long, value_name = "SECONDS", requires = "scrape", value_parser = parse_interval)]
    scrape_interval: Option<Duration>,
    /// A file with a bearer token for those servers
    #[arg(long, value_name = "FILE", requires = "scrape")]
    scrape_token_file: Option<PathBuf>,
}

impl Flags {
    pub(crate) fn settings(&self) -> Settings {
        let usual = Settings::default();
        Settings {
            targets: self.scrape.clone(),
            interval: self.scrape_interval.unwrap_or(usual.interval),
            token_file: self.scrape_token_file.clone().map(TokenFile::at),
            ..usual
        }
    }
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| INTERVAL_SECONDS.contains(seconds));
    let (least, most) = INTERVAL_SECONDS.into_inner();
    seconds.map(Duration::from_secs_f64).ok_or(format!("give seconds from {least} to {most}"))
}

/// A page of metrics to read.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub url: Url,
    /// For rows whose metrics name none.
    pub model: Option<String>,
    pub pod: Option<OfPod>,
}

/// The pod whose annotations made a target.
#[derive(Clone, Debug, PartialEq)]
pub struct OfPod {
    pub uid: String,
    /// With its namespace.
    pub name: String,
    /// The annotation was not meant for this agent, so the page may be anything's.
    pub is_tentative: bool,
    /// Other programs listen on its address too.
    pub shares_address: bool,
}

impl Target {
    pub fn parse(text: &str) -> Result<Self, String> {
        // A query has `=` too.
        let named = text.split_once('=').filter(|(model, _)| !model.contains('?'));
        let named = named.filter(|(model, _)| !model.contains("://"));
        let model = named.map(|(name, _)| model::parse(name)).transpose()?;
        let address = named.map_or(text, |(_, address)| address).trim();
        let is_port = address.starts_with(|c: char| c.is_ascii_digit())
            && address.split('/').next().is_some_and(|port| port.parse::<u64>().is_ok());
        let host = if is_port { "127.0.0.1:" } else { "" };
        let advice =
            "give a port from 1 to 65535, or an address such as http://127.0.0.1:8000/metrics";
        let url = http::parse_url(&format!("{host}{address}"), advice)?;
        if url.port() == Some(0) {
            return Err(advice.into());
        }
        Ok(Self { url, model, pod: None })
    }

    pub fn port(&self) -> u16 {
        self.url.port_or_known_default().unwrap_or_default()
    }

    pub fn is_tentative(&self) -> bool {
        self.pod.as_ref().is_some_and(|pod| pod.is_tentative)
    }

    /// As in `servers.source`.
    pub fn source(&self) -> &'static str {
        if self.pod.is_some() { "annotation" } else { "config" }
    }

    /// llama.cpp's router has a page for each model.
    pub fn queried_model(&self) -> Option<String> {
        let (_, name) = self.url.query_pairs().find(|(key, _)| key == "model")?;
        model::parse(&name).ok()
    }

    /// The address, without what a query may hide.
    pub fn name(&self) -> String {
        let mut url = self.url.clone();
        url.set_query(None);
        url.set_fragment(None);
        if let Some(model) = self.queried_model() {
            url.query_pairs_mut().append_pair("model", &model);
        }
        url.into()
    }

    /// What tells two pages of one server apart.
    pub fn page(&self) -> String {
        let model = self.queried_model().unwrap_or_default();
        format!("{}?{model}", self.url.path().trim_end_matches('/'))
    }

    /// As it would be given.
    pub fn to_text(&self) -> String {
        let model = self.model.as_ref().map(|model| format!("{model}="));
        format!("{}{}", model.unwrap_or_default(), self.url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_completed_or_refused() {
        for (text, whole) in [
            ("8000", "http://127.0.0.1:8000/metrics"),
            ("8002/stats", "http://127.0.0.1:8002/stats"),
            ("org/llama3:8b = 8080", "org/llama3:8b=http://127.0.0.1:8080/metrics"),
            ("10.0.0.2:80", "http://10.0.0.2/metrics"),
            ("[::1]:81/metrics?model=a", "http://[::1]:81/metrics?model=a"),
            ("m=https://here/a=b", "m=https://here/a=b"),
            ("https://here/a=b", "https://here/a=b"),
        ] {
            assert_eq!(Target::parse(text).unwrap().to_text(), whole);
        }
        for text in ["", "0", "65536", "-1", "vllm", "=80", "a\x1b=80", "file:///x", "a:b@c:1"] {
            assert!(Target::parse(text).is_err(), "{text}");
        }
        let secret = Target::parse("80/metrics?key=hunter2&model=a").unwrap();
        assert_eq!(secret.name(), "http://127.0.0.1/metrics?model=a");
    }
}
