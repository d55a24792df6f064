//! Asks one Prometheus, within limits, and never shows the credentials.

use std::cell::Cell;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{StatusCode, Url, redirect};
use tokio::runtime::Runtime;

use super::Args;

pub const MOST_BYTES: usize = 64 << 20;
const TOKEN: &str = "WHYIDLE_PROMETHEUS_TOKEN";
const USER: &str = "WHYIDLE_PROMETHEUS_USER";
const PASSWORD: &str = "WHYIDLE_PROMETHEUS_PASSWORD";
/// More once the server has answered, when giving up loses what was read.
const FIRST_ATTEMPTS: u32 = 2;
const LATER_ATTEMPTS: u32 = 5;
/// How Prometheus, Thanos, Mimir and VictoriaMetrics say that a query asks for too much at once.
const TOO_MUCH: [&str; 5] = ["too many samples", "timed out", "exceeded", "exceeds", "more than"];

pub enum Reply {
    Answer(Vec<u8>),
    /// With the reason.
    TooMuch(String),
    NotFound,
}

pub struct Client {
    http: reqwest::Client,
    runtime: Runtime,
    basic: Option<(String, Option<String>)>,
    timeout: Duration,
    attempts: Cell<u32>,
}

impl Client {
    pub fn new(server: &Url, args: &Args) -> Result<Self> {
        // It fails only if one is installed already.
        #[allow(deprecated, reason = "the provider that the pipeline uses")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let timeout = Duration::from_secs(args.timeout.into());
        let mut http = reqwest::Client::builder()
            .default_headers(headers(args)?)
            .redirect(redirect::Policy::none())
            .connect_timeout(timeout.min(Duration::from_secs(10)))
            .timeout(timeout);
        if server.scheme() == "http" {
            // Or a container without root certificates would fail here.
            http = http.tls_certs_only([]);
        }
        // As after `kubectl port-forward`.
        if matches!(server.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            http = http.no_proxy();
        }
        // reqwest itself takes a user and password out of the URL.
        let user = variable(USER).filter(|_| server.username().is_empty());
        Ok(Self {
            http: http.build()?,
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
            basic: user.map(|user| (user, variable(PASSWORD))),
            timeout,
            attempts: Cell::new(FIRST_ATTEMPTS),
        })
    }

    pub fn get(&self, url: &Url) -> Result<Reply> {
        let mut fetched = self.runtime.block_on(self.fetch(url));
        for attempt in 1..self.attempts.get() {
            let may_pass = match &fetched {
                Ok(Some((status, body))) => {
                    matches!(status.as_u16(), 429 | 502..=504)
                        && !failure(body).contains("timed out")
                }
                Ok(None) => false,
                Err(error) => !error.is_timeout(),
            };
            if !may_pass {
                break;
            }
            thread::sleep(Duration::from_millis(500) * attempt.pow(2));
            fetched = self.runtime.block_on(self.fetch(url));
        }
        let Some((status, body)) = fetched.map_err(|error| self.explain(error))? else {
            return Ok(Reply::TooMuch(format!("the answer is over {} MiB", MOST_BYTES >> 20)));
        };
        if status.is_success() {
            let is_json = body.trim_ascii_start().starts_with(b"{");
            ensure!(is_json, "it answers, but not in JSON; check the URL's path");
            self.attempts.set(LATER_ATTEMPTS);
            return Ok(Reply::Answer(body));
        }
        let error = failure(&body);
        match status.as_u16() {
            401 | 403 => bail!("it answers {status}; check {TOKEN}, or {USER} and {PASSWORD}"),
            404 => Ok(Reply::NotFound),
            300..=399 => bail!("it redirects, perhaps to a login; give the URL of the API itself"),
            code if code != 429 && TOO_MUCH.iter().any(|words| error.contains(words)) => {
                Ok(Reply::TooMuch(error))
            }
            _ if error.is_empty() => bail!("it answers {status}"),
            _ => bail!("it answers {status}: {error}"),
        }
    }

    /// `None` if the answer is too large.
    async fn fetch(&self, url: &Url) -> reqwest::Result<Option<(StatusCode, Vec<u8>)>> {
        let mut request = self.http.get(url.clone());
        if let Some((user, password)) = &self.basic {
            request = request.basic_auth(user, password.as_ref());
        }
        let (mut answer, mut body) = (request.send().await?, Vec::new());
        while let Some(chunk) = answer.chunk().await? {
            if body.len() + chunk.len() > MOST_BYTES {
                return Ok(None);
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Some((answer.status(), body)))
    }

    fn explain(&self, error: reqwest::Error) -> anyhow::Error {
        if error.is_timeout() && !error.is_connect() {
            let seconds = self.timeout.as_secs();
            return anyhow!(
                "no whole answer came in {seconds} s; raise --timeout, or give --selector"
            );
        }
        let cause = anyhow::Error::from(error.without_url()).root_cause().to_string();
        match cause.contains("UnknownIssuer") {
            true => anyhow!("its certificate is of an unknown CA; name that in SSL_CERT_FILE"),
            false => anyhow!("{cause}; check the URL and the network"),
        }
    }
}

/// Only Prometheus's own errors are shown: a proxy's page can repeat the request.
fn failure(body: &[u8]) -> String {
    let answer: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    format!("{:.300}", answer["error"].as_str().unwrap_or_default())
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn headers(args: &Args) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    let token = match &args.token_file {
        Some(path) => Some(fs::read_to_string(path).context("cannot read --token-file")?),
        None => variable(TOKEN),
    };
    if let Some(token) = token {
        let value = HeaderValue::from_str(&format!("Bearer {}", token.trim()));
        let mut value = value.context("the token has a line break or a control character in it")?;
        value.set_sensitive(true);
        headers.insert(AUTHORIZATION, value);
    }
    if let Some(tenant) = &args.tenant {
        headers.insert("x-scope-orgid", tenant.parse().context("--tenant is not printable")?);
    }
    Ok(headers)
}
