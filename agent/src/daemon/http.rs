//! `/healthz` and `/metrics`, on a thread of their own. Nothing here can change the agent.

use std::collections::VecDeque;
use std::net::{SocketAddr, TcpListener};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::config::Config;
use super::health::{Board, Health};
use super::metrics::Metrics;

const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const CONNECTION_LIFE: Duration = Duration::from_secs(5);
const BIND_AGAIN_AFTER: Duration = Duration::from_secs(2);

/// The default port may be another agent's, as in a rolling upgrade: it is taken when it is free.
pub fn serve(config: &Config, board: Board) -> Result<()> {
    let Some(address) = config.listen else { return Ok(()) };
    let bound = match bind(address) {
        Err(error) if config.listens_by_default() => {
            tracing::warn!("no /healthz or /metrics until {address} can be used: {error}");
            None
        }
        bound => Some(bound.with_context(|| {
            format!("cannot listen on {address} (give --listen another address, or off)")
        })?),
    };
    let router = routes(Metrics::new(config, board.clone()), board);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let work = async move {
        accept(when_bound(bound, || bind(address)).await, |_| router.clone()).await;
    };
    thread::Builder::new().name("whyidle-http".into()).spawn(move || runtime.block_on(work))?;
    Ok(())
}

/// The listener that is `bound`, or else the first that `bind` gives.
pub async fn when_bound(
    mut bound: Option<TcpListener>,
    bind: impl Fn() -> std::io::Result<TcpListener>,
) -> tokio::net::TcpListener {
    loop {
        match bound.take().map(tokio::net::TcpListener::from_std) {
            Some(Ok(listener)) => return listener,
            _ => sleep(BIND_AGAIN_AFTER).await,
        }
        bound = bind().ok();
    }
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let listener = TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    tracing::info!("listening on http://{address}");
    Ok(listener)
}

/// `axum::serve` would keep any number of connections, for any time.
pub async fn accept(listener: tokio::net::TcpListener, router_for: impl Fn(SocketAddr) -> Router) {
    let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        tracing::debug!(%peer, "accepted a connection");
        open.retain(|task| !task.is_finished());
        // The oldest makes room, so that idle clients cannot lock out a health check.
        if open.len() >= MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
            let _ = oldest.await;
        }
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(MAX_REQUEST_BYTES)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router_for(peer)));
        open.push_back(tokio::spawn(async { drop(timeout(CONNECTION_LIFE, connection).await) }));
    }
}

fn routes(metrics: Metrics, board: Board) -> Router {
    let text = [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    Router::new()
        .route("/healthz", get(move || async move { health(&board) }))
        .route("/metrics", get(move || async move { (text, metrics.text()) }))
        .fallback(|| async { (StatusCode::NOT_FOUND, "whyidle-agent has /healthz and /metrics\n") })
}

fn health(board: &Board) -> impl IntoResponse + use<> {
    let health = Health::of(board.read().as_deref());
    let code = if health.passes() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let body = serde_json::to_string(&health).unwrap_or_default() + "\n";
    (code, [(CONTENT_TYPE, "application/json")], body)
}
