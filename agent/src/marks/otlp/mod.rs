//! Takes OpenTelemetry spans over OTLP/HTTP, on a thread of its own, and keeps their names and times.

mod answer;
mod json;
mod names;
mod peer;
mod protobuf;
mod server;
mod spans;

use std::net::{SocketAddr, TcpListener};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{env, thread};

use anyhow::{Context, Result};
use tokio::sync::oneshot;

use self::spans::Batch;
use super::book::{Author, Book, Until};
use super::limits::Refusal;
use super::sender::{Runs, Sender};
use crate::daemon::http;
use crate::{Warn, clock};

const PATH: &str = "/v1/traces";
const TRACES_ENDPOINT: &str = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT";
const TRACES_PROTOCOL: &str = "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL";
const ANY_ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
/// For a program that exports elsewhere already, and adds a second exporter.
const OWN_ENDPOINT: &str = "WHYIDLE_OTLP_ENDPOINT";

/// One request's marks.
struct Delivery {
    sender: Arc<Sender>,
    batch: Batch,
    /// Takes whether the sender's marks can be kept.
    verdict: oneshot::Sender<bool>,
}

/// Its lock is never held across a call that can block.
#[derive(Clone, Default)]
struct Tray(Arc<Mutex<Vec<Delivery>>>);

impl Tray {
    fn lock(&self) -> MutexGuard<'_, Vec<Delivery>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Receiver {
    tray: Tray,
    /// Dropping it stops the server.
    _stop: oneshot::Sender<()>,
}

impl Receiver {
    /// Tells `command` where to send, unless it has been told to send elsewhere.
    pub fn of_command(address: SocketAddr, command: &mut Command, warn: Warn) -> Result<Self> {
        let listener = bind(address).with_context(|| format!("no spans are taken on {address}"))?;
        let address = listener.local_addr()?;
        let (url, port) = (format!("http://{address}{PATH}"), format!(":{}", address.port()));
        let receiver = Self::start(address, Some(listener))?;
        let given = |name| env::var(name).ok().filter(|value| !value.is_empty());
        command.env(OWN_ENDPOINT, &url);
        match [TRACES_ENDPOINT, ANY_ENDPOINT]
            .into_iter()
            .find_map(|name| Some((name, given(name)?)))
        {
            Some((_, endpoint)) if endpoint.split('/').any(|part| part.ends_with(&port)) => {}
            Some((name, _)) => warn(&format!(
                "{name} is set, so the command's spans go there; unset it, or add an exporter to ${OWN_ENDPOINT}"
            )),
            // Not the variables of all signals: metrics and logs are not taken.
            None => {
                let protocol = given(TRACES_PROTOCOL).unwrap_or("http/protobuf".into());
                command.env(TRACES_ENDPOINT, url).env(TRACES_PROTOCOL, protocol);
            }
        }
        Ok(receiver)
    }

    /// The port may be another agent's, as in a rolling upgrade: it is taken when it is free.
    pub fn keep(address: SocketAddr, warn: Warn) -> Result<Self> {
        let tell = |error: &std::io::Error| {
            warn(&format!("no spans until {address} can be used: {error}"))
        };
        Self::start(address, bind(address).inspect_err(tell).ok())
    }

    fn start(address: SocketAddr, bound: Option<TcpListener>) -> Result<Self> {
        let (tray, (stop, stopped)) = (Tray::default(), oneshot::channel());
        let service = server::Service::new(tray.clone());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.spawn(async move {
            let listener = http::when_bound(bound, || bind(address)).await;
            let Ok(own) = listener.local_addr() else { return };
            http::accept(listener, |peer| service.routes(peer, own)).await;
        });
        let thread = thread::Builder::new().name("whyidle-otlp".into());
        thread.spawn(move || runtime.block_on(stopped)).context("no spans are taken")?;
        Ok(Self { tray, _stop: stop })
    }

    pub fn deliver(&self, book: &mut Book, runs: &Runs) {
        let deliveries = std::mem::take(&mut *self.tray.lock());
        for Delivery { sender, batch, verdict } in deliveries {
            let party = runs.party_of(&sender);
            let _ = verdict.send(party.is_some());
            let Some(party) = party else {
                book.drops.count(None, Refusal::Outsider, batch.len());
                continue;
            };
            let (author, now_ns) = (Author { sender, source: "otlp", party }, clock::now_ns());
            for (why, count) in batch.dropped {
                book.drops.count(author.party.run(), why, count);
            }
            for (name, start_ns, end_ns) in batch.marks {
                if let Err(why) = book.add(&author, (&name, start_ns, Until::Time(end_ns)), now_ns)
                {
                    book.drops.count(author.party.run(), why, 1);
                }
            }
        }
    }
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let listener = TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    tracing::info!("taking spans at http://{address}{PATH}");
    Ok(listener)
}
