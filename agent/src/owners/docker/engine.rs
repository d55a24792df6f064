//! Asks a Docker or Podman engine about one container. Only `GET` is ever sent.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hyper::body::Body;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use tokio::net::UnixStream;

use crate::owners::device::DeviceId;
use crate::owners::inventory::Device;

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_BYTES: usize = 4 << 20;
const CDI_PREFIX: &str = "nvidia.com/gpu=";

/// The part of the answer that is kept. The rest has the container's environment and command.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Inspection {
    pub name: String,
    pub config: Option<Config>,
    host_config: Option<HostConfig>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Config {
    pub image: Option<String>,
    pub labels: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HostConfig {
    device_requests: Option<Vec<DeviceRequest>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DeviceRequest {
    driver: Option<String>,
    #[serde(rename = "DeviceIDs")]
    device_ids: Option<Vec<String>>,
}

pub enum Answer {
    Found(Inspection),
    /// The container is another engine's.
    NotFound,
    NotConnected(io::Error),
}

impl Inspection {
    /// Those that were named. `all`, or a count, lets a container see GPUs, and reserves none.
    pub fn devices(&self) -> Vec<Device> {
        let requests = self.host_config.iter().flat_map(|host| &host.device_requests).flatten();
        let ids = requests.flat_map(|request| {
            let is_nvidias = matches!(request.driver.as_deref(), None | Some("" | "nvidia"));
            let ids = request.device_ids.iter().flatten().map(String::as_str);
            ids.filter_map(move |id| id.strip_prefix(CDI_PREFIX).or(is_nvidias.then_some(id)))
        });
        let device = |id: &str| match id.split_once(':') {
            Some((index, position)) => {
                Some(Device::Slice { index: index.parse().ok()?, position: position.parse().ok()? })
            }
            None => DeviceId::parse(id).map(Device::Id),
        };
        ids.flat_map(|id| id.split(',')).map(str::trim).filter_map(device).collect()
    }
}

/// `id` is hex digits.
pub async fn inspect(socket: &Path, id: &str) -> Result<Answer> {
    let answer = tokio::time::timeout(PATIENCE, ask(socket, id)).await;
    answer.ok().with_context(|| format!("no answer in {} s", PATIENCE.as_secs()))?
}

async fn ask(socket: &Path, id: &str) -> Result<Answer> {
    let stream = match UnixStream::connect(socket).await {
        Ok(stream) => stream,
        Err(error) => return Ok(Answer::NotConnected(error)),
    };
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    // It ends when the sender and the answer are dropped.
    tokio::spawn(connection);
    let request = Request::get(format!("/containers/{id}/json")).header("host", "localhost");
    let response = sender.send_request(request.body(String::new())?).await?;
    match response.status() {
        StatusCode::OK => {}
        StatusCode::NOT_FOUND => return Ok(Answer::NotFound),
        status => bail!("it answered {status}"),
    }
    let (mut body, mut bytes) = (std::pin::pin!(response.into_body()), Vec::new());
    while let Some(frame) = std::future::poll_fn(|context| body.as_mut().poll_frame(context)).await
    {
        bytes.extend_from_slice(frame?.data_ref().map_or(&[], |data| &data[..]));
        ensure!(bytes.len() <= MAX_BYTES, "its answer is over {} MiB", MAX_BYTES >> 20);
    }
    // The parser's own message can quote the answer.
    let inspection = serde_json::from_slice(&bytes).ok();
    inspection.map(Answer::Found).context("its answer is not a container's description")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_gpus_that_are_named_are_reserved() {
        for (requests, expected) in [
            (r#"[{"Driver": "", "Count": 0, "DeviceIDs": ["1", "GPU-a"]}]"#, "GPU 1, GPU-a"),
            (r#"[{"Driver": "nvidia", "DeviceIDs": ["0:1", "MIG-b"]}]"#, "MIG device 0:1, MIG-b"),
            (r#"[{"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=2", "amd.com/gpu=0"]}]"#, "GPU 2"),
            (r#"[{"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=all"]}]"#, ""),
            (r#"[{"Driver": "amd", "DeviceIDs": ["0"]}]"#, ""),
            (r#"[{"Driver": "", "Count": -1, "DeviceIDs": null}]"#, ""),
            (r#"[{"Driver": "", "Count": 2}]"#, ""),
            ("null", ""),
        ] {
            let text =
                format!(r#"{{"Name": "/a", "HostConfig": {{"DeviceRequests": {requests}}}}}"#);
            let devices = serde_json::from_str::<Inspection>(&text).unwrap().devices();
            assert_eq!(Vec::from_iter(devices.iter().map(Device::to_string)).join(", "), expected);
        }
    }
}
