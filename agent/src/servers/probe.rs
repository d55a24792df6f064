//! Asks one server for its page, over a connection that it keeps.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderValue, LOCATION};
use reqwest::{Client, Response, StatusCode, Url};
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use whyidle_metrics::model;

use super::settings::{Settings, Target};
use super::token::TokenFile;
use crate::http::{self, Failure, MAX_BYTES};

pub const NOT_LISTENING: &str = "not listening";
pub const LOADING: &str = "loading";
pub const TIMED_OUT: &str = "timed out";
pub const TOO_LARGE: &str = "too large";
pub const HUNG_UP: &str = "hung up";
const EMPTY: &str = "empty page";
const NO_TOKEN: &str = "no token";
const NAME_PATIENCE: Duration = Duration::from_secs(1);
const ENABLE: &str = "check the port and the path: llama.cpp needs --metrics, SGLang needs \
    --enable-metrics, and Triton's port is 8002";

/// Only a few large pages are read at once, so that many endless ones cannot fill the memory.
static LARGE_PAGES: Semaphore = Semaphore::const_new(2);

/// Why a scrape gave nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct Miss {
    /// As in `server_samples.missing`.
    pub reason: String,
    detail: Option<String>,
    fix: &'static str,
}

impl Miss {
    pub fn new(reason: impl Into<String>, fix: &'static str) -> Self {
        Self { reason: reason.into(), detail: None, fix }
    }

    pub fn not_listening() -> Self {
        Self::new(NOT_LISTENING, "check the port, and that the server runs")
    }

    pub fn empty() -> Self {
        Self::new(EMPTY, "check the path, or send a request: TGI's page is empty until its first")
    }

    /// `why` is the meter's.
    pub fn useless(why: &str) -> Self {
        Self::new(String::from_iter(why.chars().take(100)), ENABLE)
    }

    /// Whether a sound server does this while it starts, or under load.
    pub fn is_passing(&self) -> bool {
        [NOT_LISTENING, LOADING, TIMED_OUT, HUNG_UP, EMPTY].contains(&&*self.reason)
    }

    /// Whether a flag is wrong, of the server's or of ours.
    pub fn is_mistake(&self) -> bool {
        self.reason.starts_with("HTTP") || self.reason == NO_TOKEN
    }

    /// Whether the kernel answered, and no program was bothered.
    pub fn is_refusal(&self) -> bool {
        *self == Self::not_listening()
    }

    /// Whether a server that is exiting, or has, does this.
    pub fn is_departure(&self) -> bool {
        [NOT_LISTENING, HUNG_UP].contains(&&*self.reason)
    }

    /// As "cause; fix".
    pub fn explain(&self) -> String {
        let detail = self.detail.as_ref().map(|detail| format!(" ({detail})"));
        format!("{}{}; {}", self.reason, detail.unwrap_or_default(), self.fix)
    }

    pub fn with(self, detail: impl ToString) -> Self {
        Self { detail: Some(detail.to_string()), ..self }
    }

    fn of(failure: Failure) -> Self {
        match failure {
            Failure::TooLarge => Self::new(TOO_LARGE, "give one server's own page of metrics")
                .with(format!("over {} MiB", MAX_BYTES >> 20)),
            Failure::Status(StatusCode::SERVICE_UNAVAILABLE) => {
                Self::new(LOADING, "wait for the server, or look in its log").with("HTTP 503")
            }
            Failure::Status(status) => {
                let fix = match status.as_u16() {
                    300..400 => "give the final address, since this redirect is not followed",
                    401 | 403 => "give its key with --scrape-token-file or scrape.token_file",
                    400..=499 | 501 => ENABLE,
                    _ => "look in the server's log",
                };
                Self::new(format!("HTTP {}", status.as_u16()), fix)
            }
            Failure::Unanswered(error) if error.is_timeout() => {
                Self::new(TIMED_OUT, "check that the server is not stuck, and any firewall")
            }
            Failure::Unanswered(error) => {
                let cause = http::root_cause(&error);
                let kind = cause.downcast_ref::<io::Error>().map(io::Error::kind);
                if kind == Some(ErrorKind::ConnectionRefused) {
                    Self::not_listening()
                } else if error.is_connect() {
                    Self::new("no connection", "check the address").with(cause)
                } else {
                    Self::new(HUNG_UP, "check that the port speaks HTTP").with(cause)
                }
            }
        }
    }
}

pub struct Answer {
    pub page: Result<String, Miss>,
    /// Who took the request, if anyone may have.
    pub address: Option<SocketAddr>,
}

pub struct Probe {
    url: Url,
    timeout: Duration,
    token_file: Option<TokenFile>,
    token: Option<HeaderValue>,
    client: Option<Client>,
}

impl Probe {
    pub fn new(target: &Target, settings: &Settings) -> Self {
        // Whoever can annotate a pod must not be sent the token.
        let token_file = settings.token_file.clone().filter(|_| target.pod.is_none());
        let (url, timeout) = (target.url.clone(), settings.timeout);
        Self { url, timeout, token_file, token: None, client: None }
    }

    /// `None` for a host's name.
    pub fn address(&self) -> Option<SocketAddr> {
        let ip = self.url.host_str()?.trim_matches(['[', ']']).parse().ok()?;
        Some(SocketAddr::new(ip, self.url.port_or_known_default()?))
    }

    /// A server that has given up its port can go on answering on an old connection.
    pub fn hang_up(&mut self) {
        self.client = None;
    }

    pub async fn fetch(&mut self) -> Answer {
        let mut sent = self.send(self.url.clone()).await;
        // The server may have closed the kept connection just then.
        if sent.as_ref().is_err_and(|miss| miss.reason == HUNG_UP) {
            sent = self.send(self.url.clone()).await;
        }
        if let Some(url) = sent.as_ref().ok().and_then(with_slash) {
            self.url = url;
            sent = self.send(self.url.clone()).await;
        }
        match sent {
            Ok(answer) => {
                if matches!(answer.status().as_u16(), 401 | 403) {
                    self.token = None;
                }
                let address = answer.remote_addr();
                Answer {
                    page: http::text_of(answer, Some(&LARGE_PAGES)).await.map_err(Miss::of),
                    address,
                }
            }
            Err(miss) => {
                let address = self.address().filter(|_| miss.reason == TIMED_OUT);
                Answer { page: Err(miss), address }
            }
        }
    }

    /// For a kind of server whose metrics name no model.
    pub async fn ask_model(&mut self, kind: &str) -> Option<String> {
        let (path, field) = match kind {
            "llama.cpp" => ("v1/models", "/data/0/id"),
            "tgi" => ("info", "/model_id"),
            _ => return None,
        };
        let mut url = self.url.clone();
        url.path_segments_mut().ok()?.pop_if_empty();
        let url = url.join(path).ok()?;
        let ask =
            async { http::text_of(self.send(url).await.ok()?, Some(&LARGE_PAGES)).await.ok() };
        let text = timeout(NAME_PATIENCE, ask).await.ok()??;
        // A parsed page is many times its size.
        let answer: Value =
            serde_json::from_str(Some(&text).filter(|t| t.len() < 1 << 18)?).ok()?;
        answer.pointer(field)?.as_str().filter(|name| !name.is_empty()).map(model::shorten)
    }

    async fn send(&mut self, url: Url) -> Result<Response, Miss> {
        let failed = |error| Miss::of(Failure::Unanswered(error));
        if let (Some(file), None) = (&self.token_file, &self.token) {
            let name = file.path.display();
            let read = timeout(self.timeout, file.header()).await.map_err(io::Error::from);
            let unreadable = |error| {
                Miss::new(NO_TOKEN, "check the token file").with(format!("{name}: {error}"))
            };
            self.token = Some(read.flatten().map_err(unreadable)?);
        }
        let client = match &mut self.client {
            Some(client) => client,
            none => {
                let client = http::client_for(&url, self.timeout).user_agent("whyidle");
                none.insert(client.build().map_err(failed)?)
            }
        };
        let mut request = client.get(url).header(ACCEPT, "text/plain;version=0.0.4, */*;q=0.1");
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, token);
        }
        request.send().await.map_err(failed)
    }
}

/// The one redirect that is followed: Starlette's, and so vLLM 0.4's, from `/metrics` to `/metrics/`.
fn with_slash(answer: &Response) -> Option<Url> {
    let mut url = answer.url().clone();
    let location = answer.headers().get(LOCATION).filter(|_| answer.status().is_redirection())?;
    let moved = url.join(location.to_str().ok()?).ok()?;
    url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
    (url == moved && url != *answer.url()).then_some(url)
}
