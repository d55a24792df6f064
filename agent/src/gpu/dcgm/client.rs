//! Fetches the exporter's page, and says how to mend what stands in the way.

use std::error::Error;
use std::time::Duration;

use reqwest::Url;
use tokio::runtime::{self, Runtime};

use super::Problem;
use super::page::Page;
use crate::http::{self, Failure, MAX_BYTES};

const TIMEOUT: Duration = Duration::from_secs(5);

const NO_ANSWER: &str = "dcgm-exporter does not answer";
const REFUSES: &str = "dcgm-exporter gives an HTTP error";
const TOO_LARGE: &str = "dcgm-exporter's answer is too large";

pub struct Client {
    url: Url,
    http: reqwest::Client,
    runtime: Runtime,
}

impl Client {
    pub fn new(url: &Url) -> Result<Self, Problem> {
        // Nothing runs between scrapes that would notice a kept connection being closed.
        let http = http::client_for(url, TIMEOUT).pool_max_idle_per_host(0).build();
        let runtime = runtime::Builder::new_current_thread().enable_all().build();
        Ok(Self {
            url: url.clone(),
            http: http.map_err(no_answer)?,
            runtime: runtime.map_err(no_answer)?,
        })
    }

    pub fn scrape(&self) -> Result<Page, Problem> {
        Page::parse(&self.runtime.block_on(self.fetch()).map_err(explain)?)
    }

    async fn fetch(&self) -> Result<String, Failure> {
        let answer = self.http.get(self.url.clone()).send().await;
        http::text_of(answer.map_err(Failure::Unanswered)?, None).await
    }
}

fn explain(failure: Failure) -> Problem {
    match failure {
        Failure::Unanswered(error) => no_answer(error),
        Failure::Status(status) if status.is_server_error() => {
            Problem::new(REFUSES, status.to_string(), "look in the exporter's log")
        }
        Failure::Status(status) => {
            let fix = "give the address of its /metrics, with no redirect and no password";
            Problem::new(REFUSES, status.to_string(), fix)
        }
        Failure::TooLarge => {
            let fix = "give the address of this host's exporter, not of a Prometheus";
            Problem::new(TOO_LARGE, format!("over {} MiB", MAX_BYTES >> 20), fix)
        }
    }
}

pub fn no_answer(error: impl Error + 'static) -> Problem {
    let detail = http::root_cause(&error).to_string();
    Problem::new(NO_ANSWER, detail, "check that it runs on this host, and dcgm.url")
}
