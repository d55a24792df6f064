//! A kubelet's pod-resources API on a Unix socket, which fails on demand.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::{fs, future};

use prost::encoding::{bytes, string};
use tokio::net::UnixListener;
use tokio::sync::oneshot;
use tonic::codegen::tokio_stream::Stream;
use tonic::codegen::{BoxFuture, Context, Pin, Poll, Service, http};
use tonic::server::{Grpc, UnaryService};
use tonic::{Code, Request, Response, Status};
use tonic_prost::ProstCodec;

#[derive(Clone, Copy, Default)]
pub enum Mood {
    #[default]
    Fine,
    /// Adds pods without a GPU, so many MiB of them.
    Wordy(usize),
    Fail(Code),
    Hang,
}

#[derive(Default)]
struct State {
    mood: Mood,
    pods: Vec<Vec<u8>>,
    calls: usize,
}

#[derive(Clone, Default)]
struct Lister(Arc<Mutex<State>>);

#[derive(prost::Message)]
struct Reply {
    #[prost(bytes = "vec", repeated, tag = "1")]
    pods: Vec<Vec<u8>>,
}

/// Dropping it stops it.
pub struct Kubelet {
    socket: PathBuf,
    lister: Lister,
    serving: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Kubelet {
    /// It does not listen yet.
    pub fn new(socket: &Path) -> Self {
        Self { socket: socket.into(), lister: Lister::default(), serving: None }
    }

    pub fn start(&mut self) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let incoming =
            Incoming(runtime.block_on(async { UnixListener::bind(&self.socket) }).unwrap());
        let (lister, (stop, stopped)) = (self.lister.clone(), oneshot::channel());
        runtime.spawn(tonic::transport::Server::builder().serve_with_incoming(lister, incoming));
        self.serving = Some((stop, thread::spawn(move || drop(runtime.block_on(stopped)))));
    }

    pub fn stop(&mut self) {
        if let Some((stop, thread)) = self.serving.take() {
            drop(stop);
            thread.join().unwrap();
            fs::remove_file(&self.socket).unwrap();
        }
    }

    pub fn set_mood(&self, mood: Mood) {
        self.lister.0.lock().unwrap().mood = mood;
    }

    pub fn calls(&self) -> usize {
        self.lister.0.lock().unwrap().calls
    }

    /// Lists a pod from now on, even once it has ended.
    pub fn list(&self, namespace: &str, name: &str, containers: &[Vec<u8>]) {
        let pod = message(&[(1, name), (2, namespace)], 3, containers);
        self.lister.0.lock().unwrap().pods.push(pod);
    }

    pub fn unlist_last(&self) {
        self.lister.0.lock().unwrap().pods.pop();
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A container with a device plugin's devices.
pub fn given(resource: &str, ids: &[impl AsRef<str>]) -> Vec<u8> {
    let ids: Vec<_> = ids.iter().map(|id| id.as_ref().as_bytes().to_vec()).collect();
    message(&[(1, "main")], 2, &[message(&[(1, resource)], 2, &ids)])
}

/// A container with a device through DRA.
pub fn claimed(driver: &str, pool: &str, device: &str) -> Vec<u8> {
    let device = message(&[(2, driver), (3, pool), (4, device)], 0, &[]);
    message(&[(1, "main")], 5, &[message(&[(2, "claim")], 4, &[device])])
}

/// By field number, so that it shares no declaration with the agent.
fn message(texts: &[(u32, &str)], field: u32, repeated: &[Vec<u8>]) -> Vec<u8> {
    let mut encoded = Vec::new();
    texts.iter().for_each(|(tag, text)| string::encode(*tag, &text.to_string(), &mut encoded));
    bytes::encode_repeated(field, repeated, &mut encoded);
    encoded
}

impl UnaryService<()> for Lister {
    type Response = Reply;
    type Future = BoxFuture<Response<Reply>, Status>;

    fn call(&mut self, _: Request<()>) -> Self::Future {
        let mut state = self.0.lock().unwrap();
        state.calls += 1;
        let mut pods = state.pods.clone();
        match state.mood {
            Mood::Fine => {}
            Mood::Wordy(mib) => {
                let cards = given("example.com/nic", &vec!["n".repeat(1022); 1024]);
                pods.splice(..0, vec![message(&[(1, "filler")], 3, &[cards]); mib]);
            }
            Mood::Fail(code) => {
                return Box::pin(future::ready(Err(Status::new(code, "on purpose"))));
            }
            Mood::Hang => return Box::pin(future::pending()),
        }
        Box::pin(future::ready(Ok(Response::new(Reply { pods }))))
    }
}

impl Service<http::Request<tonic::body::Body>> for Lister {
    type Response = http::Response<tonic::body::Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<tonic::body::Body>) -> Self::Future {
        assert_eq!(request.uri().path(), "/v1.PodResourcesLister/List");
        let lister = self.clone();
        Box::pin(async { Ok(Grpc::new(ProstCodec::default()).unary(lister, request).await) })
    }
}

struct Incoming(UnixListener);

impl Stream for Incoming {
    type Item = std::io::Result<tokio::net::UnixStream>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        self.0.poll_accept(context).map(|accepted| Some(accepted.map(|(stream, _)| stream)))
    }
}
