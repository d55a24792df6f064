//! Asks the kubelet's pod-resources API which pod has which device. It has no watch.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::Endpoint;
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;

use super::client::{brief, root_cause};
use super::grants::{Holding, Offer};
use super::problems::Topic;
use super::{Shared, log_folders, slices};
use crate::owners::device::DeviceId;

const LIST: &str = "/v1.PodResourcesLister/List";
const MAX_REPLY_BYTES: usize = 64 << 20;
const PATIENCE: Duration = Duration::from_secs(5);
const POLL_EVERY: Duration = Duration::from_secs(2);
/// The kubelet's rate limit is shared with its other clients.
const SHORTEST_GAP: Duration = Duration::from_millis(250);
/// Up to so many in a row are no news.
const USUAL_REFUSALS: u32 = 2;

#[derive(prost::Message)]
struct Reply {
    #[prost(message, repeated, tag = "1")]
    pods: Vec<PodResources>,
}

#[derive(prost::Message)]
struct PodResources {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    namespace: String,
    #[prost(message, repeated, tag = "3")]
    containers: Vec<Container>,
}

#[derive(prost::Message)]
struct Container {
    #[prost(message, repeated, tag = "2")]
    devices: Vec<Devices>,
    #[prost(message, repeated, tag = "5")]
    claims: Vec<Claim>,
}

#[derive(prost::Message)]
struct Devices {
    #[prost(string, tag = "1")]
    resource: String,
    #[prost(string, repeated, tag = "2")]
    ids: Vec<String>,
}

#[derive(prost::Message)]
struct Claim {
    #[prost(message, repeated, tag = "4")]
    devices: Vec<ClaimedDevice>,
}

#[derive(prost::Message)]
struct ClaimedDevice {
    #[prost(string, tag = "2")]
    driver: String,
    #[prost(string, tag = "3")]
    pool: String,
    #[prost(string, tag = "4")]
    name: String,
}

pub async fn poll(shared: Arc<Shared>) {
    let mut refusals = 0;
    loop {
        // Before the call, which may hang, and after it, for a pod that has only just been admitted.
        let read_folders = || log_folders::read(&shared.settings.pod_logs_dir);
        let folders = read_folders();
        shared.learn(|knowledge| knowledge.folders = folders);
        let socket = shared.settings.socket();
        let late = || Status::deadline_exceeded(format!("no answer in {} s", PATIENCE.as_secs()));
        match timeout(PATIENCE, list(&socket)).await.unwrap_or_else(|_| Err(late())) {
            Ok(reply) => {
                refusals = 0;
                let holdings: Vec<_> = reply.pods.into_iter().filter_map(holding).collect();
                let mut offers = holdings.iter().flat_map(|holding| &holding.offers);
                if offers.any(|offer| matches!(offer, Offer::Claimed(_))) {
                    shared.claim_seen.notify_one();
                }
                let folders = read_folders();
                shared.learn(|knowledge| {
                    knowledge.folders = folders;
                    knowledge.set_holdings(holdings);
                });
            }
            Err(status)
                if status.code() == Code::ResourceExhausted && refusals < USUAL_REFUSALS =>
            {
                refusals += 1;
                sleep(refusals * SHORTEST_GAP).await;
                continue;
            }
            Err(status) => {
                let problem = explain(&socket, &status);
                shared.learn(|knowledge| knowledge.problems.report(Topic::Kubelet, Some(problem)));
            }
        }
        sleep(SHORTEST_GAP).await;
        let _ = timeout(POLL_EVERY - SHORTEST_GAP, shared.pods_changed.notified()).await;
    }
}

/// On a new connection each time: a kubelet that restarts makes a new socket.
async fn list(socket: &Path) -> Result<Reply, Status> {
    let unreachable = |error: tonic::transport::Error| Status::unavailable(root_cause(&error));
    let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display()));
    let channel = endpoint.map_err(unreachable)?.connect().await.map_err(unreachable)?;
    let mut client = Grpc::new(channel).max_decoding_message_size(MAX_REPLY_BYTES);
    client.ready().await.map_err(unreachable)?;
    let path = PathAndQuery::from_static(LIST);
    Ok(client.unary(Request::new(()), path, ProstCodec::default()).await?.into_inner())
}

fn explain(socket: &Path, status: &Status) -> String {
    let said = brief(status.message());
    let (why, fix) = match status.code() {
        Code::OutOfRange => {
            (format!("its reply is over {} MiB", MAX_REPLY_BYTES >> 20), "please report this")
        }
        Code::ResourceExhausted => (said, "make its other clients ask less often"),
        _ if said.contains("Permission denied") => (said, "run the agent as root"),
        _ if !socket.exists() => {
            (said, "mount the kubelet's pod-resources folder, or set kubernetes.kubelet_socket")
        }
        _ => (said, "check the kubelet's log"),
    };
    format!(
        "cannot ask the kubelet at {} ({why}), so a GPU given to a new pod has an owner only while \
         a process holds it; {fix}",
        socket.display()
    )
}

/// `None` for a pod without a GPU. A set, since a container reuses the devices of an init container.
fn holding(pod: PodResources) -> Option<Holding> {
    let mut offers = BTreeSet::new();
    for container in pod.containers {
        for Devices { resource, ids } in container.devices {
            offers.extend(ids.into_iter().filter_map(|id| offer(&resource, id)));
        }
        let claimed = container.claims.into_iter().flat_map(|claim| claim.devices);
        let claimed = claimed.filter(|device| device.driver == slices::DRIVER);
        offers.extend(claimed.map(|device| Offer::Claimed((device.pool, device.name))));
    }
    (!offers.is_empty()).then_some(Holding { namespace: pod.namespace, name: pod.name, offers })
}

/// A GPU resource can be renamed, as to `nvidia.com/a10g`. NVIDIA's network cards are under that
/// domain too, with numbers or PCI addresses for ids.
fn offer(resource: &str, id: String) -> Option<Offer> {
    let name = resource.strip_prefix("nvidia.com/")?;
    let is_gpu = matches!(name, "gpu" | "gpu.shared") || name.starts_with("mig-");
    match DeviceId::parse_offer(&id) {
        Some((DeviceId::Index(_), _)) | None if !is_gpu => None,
        Some((device, is_replica)) => {
            Some(Offer::Plugin { id, device, is_shared: is_replica || name.ends_with(".shared") })
        }
        None => Some(Offer::Unreadable(id)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_nvidias_gpus_count_and_each_id_once() {
        let container = |devices: &[(&str, &str)]| Container {
            devices: devices
                .iter()
                .map(|(resource, id)| Devices {
                    resource: (*resource).into(),
                    ids: vec![(*id).into()],
                })
                .collect(),
            claims: Vec::new(),
        };
        let offers = |containers| {
            let found = holding(PodResources { containers, ..PodResources::default() });
            found.map_or(Vec::new(), |holding| holding.offers.into_iter().collect())
        };
        let foreign = [
            ("amd.com/gpu", "GPU-a"),
            ("nvidia.com/rdma", "0"),
            ("nvidia.com/hostdev", "0000:3b:00.0"),
        ];
        assert_eq!(offers(vec![container(&foreign)]), []);
        let own = [("nvidia.com/a10g.shared", "GPU-a"), ("nvidia.com/gpu", "odd")];
        let device = DeviceId::Gpu("GPU-a".into());
        assert_eq!(
            offers(vec![container(&own), container(&own)]),
            [
                Offer::Plugin { id: "GPU-a".into(), device, is_shared: true },
                Offer::Unreadable("odd".into())
            ]
        );
    }
}
