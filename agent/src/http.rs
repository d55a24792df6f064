//! Fetches pages of metrics, within limits, from the given address and no other.

use std::error::Error;
use std::time::Duration;

use reqwest::{Client, ClientBuilder, Response, StatusCode, Url, redirect};
use tokio::sync::Semaphore;

/// Eight cards in seven slices each take under a megabyte, and so do eight engines of vLLM.
pub const MAX_BYTES: usize = 8 << 20;
const LARGE_BYTES: usize = 512 << 10;

pub enum Failure {
    Unanswered(reqwest::Error),
    Status(StatusCode),
    TooLarge,
}

/// It uses no proxy and follows no redirect.
pub fn client_for(url: &Url, timeout: Duration) -> ClientBuilder {
    // It fails only if one is installed already.
    #[allow(deprecated, reason = "the provider that the pipeline uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut client = Client::builder();
    if url.scheme() == "http" {
        // Or a container without root certificates would fail here.
        client = client.tls_certs_only([]);
    }
    client.no_proxy().redirect(redirect::Policy::none()).timeout(timeout)
}

/// A page that grows large waits for one of `turns`.
pub async fn text_of(mut answer: Response, turns: Option<&Semaphore>) -> Result<String, Failure> {
    if !answer.status().is_success() {
        return Err(Failure::Status(answer.status()));
    }
    if answer.content_length().is_some_and(|length| length > MAX_BYTES as u64) {
        return Err(Failure::TooLarge);
    }
    let (mut body, mut permit) = (Vec::new(), None);
    while let Some(chunk) = answer.chunk().await.map_err(Failure::Unanswered)? {
        let length = body.len() + chunk.len();
        if length > MAX_BYTES {
            return Err(Failure::TooLarge);
        }
        if let Some(turns) = turns.filter(|_| length > LARGE_BYTES && permit.is_none()) {
            permit = turns.acquire().await.ok();
        }
        body.extend_from_slice(&chunk);
    }
    Ok(String::from_utf8(body).unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into()))
}

/// The outer errors only repeat the address.
pub fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error)
}

/// The scheme and the path of `/metrics` may be left out. `advice` is for what is no address.
pub fn parse_url(text: &str, advice: &str) -> Result<Url, String> {
    // A lone word or number is more likely a switch or a port than a host.
    let is_address = text.split('/').next().is_some_and(|host| host.contains(':'));
    let scheme = if text.contains("://") { "" } else { "http://" };
    let url = Url::parse(&format!("{scheme}{text}")).ok().filter(|_| is_address);
    let mut url = url.filter(|url| matches!(url.scheme(), "http" | "https")).ok_or(advice)?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("take out the user and password, which logs and events would show".into());
    }
    if url.path() == "/" {
        url.set_path("/metrics");
    }
    Ok(url)
}
