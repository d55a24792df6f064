//! `POST /v1/traces`. An exporter may hold up its program until it has the answer.

use std::collections::HashMap;
use std::io::Read;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::header::CONTENT_ENCODING;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use futures_util::StreamExt;
use nix::time::ClockId;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

use super::answer::{Encoding, Failure, Rejected};
use super::spans::Batch;
use super::{Delivery, PATH, Tray, json, peer, protobuf};
use crate::clock::{self, SECOND_NS};
use crate::marks::limits::{Allowance, Now, Refusal};
use crate::marks::sender::Sender;
use crate::proc::files;

/// Before and after it is unpacked.
const MOST_BODY_BYTES: usize = 4 << 20;
/// Of all the bodies that are being read.
const MOST_HELD_BYTES: usize = 2 * MOST_BODY_BYTES;
const MOST_MARKS_IN_THE_TRAY: usize = 16_384;
const MOST_CALLERS: usize = 256;
const VERDICT_PATIENCE: Duration = Duration::from_secs(1);
/// The thread takes one part in this many of a core, once it has used what it had saved.
const PAUSE_PER_COST: u64 = 10;
const SAVED_NS: u64 = 10 * SECOND_NS;

#[derive(Clone)]
pub struct Service {
    tray: Tray,
    room: Arc<Semaphore>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    callers: HashMap<i32, Caller>,
    /// The thread's CPU time so far, and the time at which that is paid for.
    used_ns: u64,
    paid_ns: u64,
}

#[derive(Default)]
struct Caller {
    sender: Arc<Sender>,
    allowance: Allowance,
    /// Its marks have been kept before, so it need not wait for that verdict again.
    is_welcome: bool,
    seen_ns: u64,
}

impl Service {
    pub fn new(tray: Tray) -> Self {
        Self { tray, room: Arc::new(Semaphore::new(MOST_HELD_BYTES)), state: Arc::default() }
    }

    /// For one connection.
    pub fn routes(&self, peer: SocketAddr, own: SocketAddr) -> Router {
        let service = self.clone();
        let export = move |request: Request| async move {
            let encoding = Encoding::of(request.headers());
            let outcome = service.export(request, encoding, (peer, own)).await;
            encoding.unwrap_or(Encoding::Json).answer(outcome)
        };
        let elsewhere = || async { (StatusCode::NOT_FOUND, "whyidle takes only /v1/traces\n") };
        Router::new().route(PATH, post(export)).fallback(elsewhere)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn export(
        &self,
        request: Request,
        encoding: Option<Encoding>,
        (peer, own): (SocketAddr, SocketAddr),
    ) -> Result<Option<Rejected>, Failure> {
        self.state().rest();
        // Before the body, after which the caller may hang up.
        let sender = self.state().identify(peer, own);
        let (head, body) = request.into_parts();
        let body = self.receive(body).await?;
        let kinds = "give the Content-Type application/x-protobuf or application/json";
        let encoding = encoding.ok_or((StatusCode::UNSUPPORTED_MEDIA_TYPE, kinds.into()))?;
        if self.tray.lock().iter().map(|one| one.batch.marks.len() + 1).sum::<usize>()
            > MOST_MARKS_IN_THE_TRAY
        {
            return Err(busy());
        }
        let (batch, is_welcome) =
            self.state().decode(&sender, encoding, &unpack(&head.headers, body)?)?;
        let (rejected, (verdict, heard), pid) =
            (Rejected::of(&batch), oneshot::channel(), sender.pid);
        self.tray.lock().push(Delivery { sender, batch, verdict });
        if !is_welcome && let Ok(Ok(is_kept)) = timeout(VERDICT_PATIENCE, heard).await {
            if !is_kept {
                let why = format!("the spans were dropped: {}", Refusal::Outsider.reason());
                return Err((StatusCode::FORBIDDEN, why));
            }
            self.state().callers.entry(pid).and_modify(|caller| caller.is_welcome = true);
        }
        Ok(rejected)
    }

    async fn receive(&self, body: Body) -> Result<Vec<u8>, Failure> {
        let promised = body.size_hint().lower();
        let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
        let mut held = self.room.try_acquire_many(0).map_err(|_| busy())?;
        let mut failure = (promised > MOST_BODY_BYTES as u64).then(too_large);
        let mut total = 0;
        // A caller that is cut off as it writes never sees the answer, and tries again. So a body
        // that is refused is still read, unless it is far too large.
        while total.max(promised) <= 4 * MOST_BODY_BYTES as u64
            && let Some(chunk) = chunks.next().await
        {
            let chunk =
                chunk.map_err(|_| (StatusCode::BAD_REQUEST, "the body broke off".into()))?;
            total += chunk.len() as u64;
            match self.room.try_acquire_many(chunk.len() as u32) {
                _ if failure.is_some() => {}
                _ if total > MOST_BODY_BYTES as u64 => failure = Some(too_large()),
                Err(_) => failure = Some(busy()),
                Ok(room) => {
                    held.merge(room);
                    bytes.extend_from_slice(&chunk);
                }
            }
        }
        failure.map_or(Ok(bytes), Err)
    }
}

impl State {
    /// Blocks the whole thread, so that callers are served in turn.
    fn rest(&mut self) {
        let (used_ns, now_ns) = (clock::read_ns(ClockId::CLOCK_THREAD_CPUTIME_ID), clock::now_ns());
        let cost_ns = used_ns.saturating_sub(std::mem::replace(&mut self.used_ns, used_ns));
        self.paid_ns = self.paid_ns.max(now_ns) + cost_ns * PAUSE_PER_COST;
        std::thread::sleep(Duration::from_nanos(self.paid_ns.saturating_sub(now_ns + SAVED_NS)));
    }

    fn identify(&mut self, peer: SocketAddr, own: SocketAddr) -> Arc<Sender> {
        let mut recent: Vec<_> =
            self.callers.iter().map(|(pid, one)| (one.seen_ns, *pid)).collect();
        recent.sort_unstable();
        let pid = peer::holder(peer, own, recent.iter().rev().map(|(_, pid)| *pid)).unwrap_or(0);
        let start_ticks = files::stat(pid).map(|stat| stat.start_ticks);
        let known = self.callers.remove(&pid).filter(|one| one.sender.start_ticks == start_ticks);
        if self.callers.len() >= MOST_CALLERS {
            self.callers.remove(&recent[0].1);
        }
        let caller = known
            .unwrap_or_else(|| Caller { sender: Arc::new(Sender::read(pid)), ..Caller::default() });
        let sender = Arc::clone(&caller.sender);
        self.callers.insert(pid, Caller { seen_ns: clock::now_ns(), ..caller });
        sender
    }

    /// Also says whether the sender is welcome.
    fn decode(
        &mut self,
        sender: &Sender,
        encoding: Encoding,
        body: &[u8],
    ) -> Result<(Batch, bool), Failure> {
        let caller = self.callers.get_mut(&sender.pid).ok_or_else(busy)?;
        let (mut batch, now) = (Batch::default(), Now::read());
        let read = match encoding {
            Encoding::Protobuf => protobuf::read,
            Encoding::Json => json::read,
        };
        let outcome = read(body, &mut |span| batch.add(span, &mut caller.allowance, now));
        outcome.map_err(|why| (StatusCode::BAD_REQUEST, why))?;
        Ok((batch, caller.is_welcome))
    }
}

fn unpack(headers: &HeaderMap, body: Vec<u8>) -> Result<Vec<u8>, Failure> {
    let packing = headers.get(CONTENT_ENCODING).map(|name| name.as_bytes().to_ascii_lowercase());
    let reader: Box<dyn Read> = match packing.as_deref() {
        None | Some(b"identity") => return Ok(body),
        Some(b"gzip") => Box::new(MultiGzDecoder::new(&body[..])),
        Some(b"deflate") => Box::new(ZlibDecoder::new(&body[..])),
        Some(_) => {
            let advice = "give the Content-Encoding gzip or deflate, or none";
            return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, advice.into()));
        }
    };
    let mut unpacked = Vec::new();
    let read = reader.take(MOST_BODY_BYTES as u64 + 1).read_to_end(&mut unpacked);
    read.map_err(|why| (StatusCode::BAD_REQUEST, format!("the body cannot be unpacked: {why}")))?;
    if unpacked.len() > MOST_BODY_BYTES { Err(too_large()) } else { Ok(unpacked) }
}

fn too_large() -> Failure {
    let why =
        format!("a request may have {} MiB, unpacked; send smaller batches", MOST_BODY_BYTES >> 20);
    (StatusCode::PAYLOAD_TOO_LARGE, why)
}

fn busy() -> Failure {
    (StatusCode::SERVICE_UNAVAILABLE, "too many spans are coming in; try again".into())
}
