//! Makes the API server's client, from a kubeconfig or the pod's service account.

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};

use kube::config::{Kubeconfig, KubeconfigError};
use kube::{Client, Config};

use super::api::{PATIENCE, SILENCE};
use super::settings::{Settings, is_in_pod};

const MAX_KUBECONFIG_BYTES: u64 = 4 << 20;
const LOSS: &str = "pods have no labels, and their workloads are guessed from their names";

#[derive(Clone)]
pub struct Server {
    pub client: Client,
    /// Host and port alone: a URL can hold a password.
    pub address: String,
}

/// The error is for the user.
pub async fn connect(settings: &Settings) -> Result<Server, String> {
    let settings = settings.clone();
    let outcome = tokio::task::spawn_blocking(move || build(&settings)).await;
    outcome.unwrap_or_else(|crash| Err(crash.to_string()))
}

/// Blocks while a kubeconfig's credential plugin runs.
fn build(settings: &Settings) -> Result<Server, String> {
    let paths = settings.kubeconfigs();
    let unusable = |why: String| {
        let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        match names.join(" with ").as_str() {
            "" => format!(
                "cannot use the pod's service account ({why}), so {LOSS}; \
                 set automountServiceAccountToken: true"
            ),
            names => format!(
                "cannot use the kubeconfig {names} ({why}), so {LOSS}; \
                 check it with `kubectl --kubeconfig FILE version`"
            ),
        }
    };
    let mut config = match (paths.is_empty(), is_in_pod()) {
        (false, _) => from_files(&paths).map_err(unusable)?,
        (true, true) => Config::incluster().map_err(|error| unusable(error.to_string()))?,
        (true, false) => {
            return Err(format!(
                "no Kubernetes API server is configured, so {LOSS}; set kubernetes.kubeconfig"
            ));
        }
    };
    // The watches have a back-off of their own, and tell the user meanwhile.
    config.default_retry = false;
    // HTTPS_PROXY is there for the bucket: a node reaches its API server directly.
    config.proxy_url = None;
    (config.connect_timeout, config.read_timeout) = (Some(2 * PATIENCE), Some(SILENCE));
    let authority = config.cluster_url.authority().map_or("", |authority| authority.as_str());
    let address = authority.rsplit('@').next().unwrap_or_default().into();
    #[expect(deprecated, reason = "ring builds without CMake, and the bucket's client uses it too")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = Client::try_from(config).map_err(|error| match error {
        // It would quote the plugin's environment and output.
        kube::Error::Auth(_) => unusable("its credentials cannot be had".into()),
        error => unusable(root_cause(&error)),
    })?;
    Ok(Server { client, address })
}

fn from_files(paths: &[PathBuf]) -> Result<Config, String> {
    // As for kubectl, a list may name files that do not exist.
    let present: Vec<_> = paths.iter().filter(|path| paths.len() == 1 || path.exists()).collect();
    let merged = present.into_iter().try_fold(Kubeconfig::default(), |merged, path| {
        merged.merge(read(path)?).map_err(|error| error.to_string())
    })?;
    Config::try_from(merged).map_err(|error| error.to_string())
}

fn read(path: &Path) -> Result<Kubeconfig, String> {
    let file = fs::metadata(path).map_err(|error| error.to_string())?;
    if !file.is_file() || file.len() > MAX_KUBECONFIG_BYTES {
        return Err(format!("it is not a file of at most {} MiB", MAX_KUBECONFIG_BYTES >> 20));
    }
    Kubeconfig::read_from(path).map_err(|error| match error {
        // The parser would quote the lines around the fault, and one of them may hold a token.
        KubeconfigError::Parse(error) => match error.location() {
            Some(place) => format!("line {} is not valid there", place.line()),
            None => "it is not a kubeconfig in YAML".into(),
        },
        error => root_cause(&error),
    })
}

/// Its first line. The errors around it only name the layers that it passed.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    brief(&crate::http::root_cause(error).to_string())
}

pub fn brief(text: &str) -> String {
    text.lines().next().unwrap_or_default().replace("; ", ", ").chars().take(200).collect()
}
