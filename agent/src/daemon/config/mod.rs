//! The agent's settings. A flag overrides the environment, which overrides the file.

mod environment;
mod file;
mod keys;
mod value;

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fmt::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use tracing::Level;
use whyidle_pipeline::{Data, Origin, Spooling};

#[cfg(test)]
pub use self::keys::reference;
use self::keys::{KEYS, Key};
use self::value::Value;
use super::program::{self, printable};
use crate::Tracing;
use crate::owners::{docker, kubernetes, slurm};

/// Prometheus's own range for exporters, 9100 to 9999, is fully allocated.
const DEFAULT_PORT: u16 = 19410;
const LABELS: &str = "labels";

#[derive(clap::Args, Default)]
pub struct Flags {
    /// A folder, or an s3://, gs:// or az:// URL. Many agents can share one [env: WHYIDLE_DATA]
    #[arg(long, value_name = "DATA")]
    out: Option<OsString>,
    /// The driver's libnvidia-ml.so.1, if it is in none of the usual places
    #[arg(long, value_name = "FILE")]
    nvml_lib: Option<OsString>,
    /// The folder in which evidence waits to be uploaded
    #[arg(long, value_name = "DIR")]
    spool: Option<OsString>,
    /// Settings in TOML [env: WHYIDLE_CONFIG]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The cluster to store it under [default: default]
    #[arg(long, value_name = "NAME")]
    cluster: Option<OsString>,
    /// The host to store it under [default: this machine's name]
    #[arg(long, value_name = "NAME")]
    host: Option<OsString>,
    /// IP:PORT for /healthz and /metrics, or off [default: 127.0.0.1:19410]
    #[arg(long, value_name = "ADDR")]
    listen: Option<OsString>,
}

/// Names where a bad setting is, and what to put there.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

#[derive(Clone, Copy, PartialEq)]
pub enum LogFormat {
    Text,
    Json,
}

pub struct Config {
    pub data: Option<Data>,
    pub origin: Origin,
    pub price_per_hour: Option<f64>,
    pub labels: BTreeMap<String, String>,
    pub nvml_library: Option<PathBuf>,
    pub dcgm: crate::gpu::dcgm::Settings,
    pub kubernetes: kubernetes::Settings,
    pub slurm: slurm::Settings,
    pub docker: docker::Settings,
    pub servers: crate::servers::Settings,
    pub marks: crate::marks::Settings,
    pub spooling: Spooling,
    pub tracing: Tracing,
    pub cuda_probes: bool,
    pub log_level: Level,
    pub log_format: LogFormat,
    pub listen: Option<SocketAddr>,
    pub dcgm_names: bool,
    /// About variables that look misspelt.
    pub warnings: Vec<String>,
    /// Where each key that was set came from.
    sources: HashMap<String, String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            data: None,
            origin: Origin { cluster: "default".into(), host: program::host_name() },
            price_per_hour: None,
            labels: BTreeMap::new(),
            nvml_library: None,
            dcgm: Default::default(),
            kubernetes: Default::default(),
            slurm: Default::default(),
            docker: Default::default(),
            servers: Default::default(),
            marks: Default::default(),
            spooling: Spooling::default(),
            tracing: Tracing::Auto,
            cuda_probes: false,
            log_level: Level::INFO,
            log_format: LogFormat::Text,
            listen: Some((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into()),
            dcgm_names: false,
            warnings: Vec::new(),
            sources: HashMap::new(),
        }
    }
}

impl Config {
    pub fn load(flags: &Flags) -> Result<Self, Error> {
        let mut config = Self::default();
        if let Some(path) = flags.config.clone().or_else(environment::config_file) {
            file::apply(&path, &mut config)?;
        }
        environment::apply(&mut config)?;
        let given = [
            ("--out", &flags.out),
            ("--nvml-lib", &flags.nvml_lib),
            ("--spool", &flags.spool),
            ("--cluster", &flags.cluster),
            ("--host", &flags.host),
            ("--listen", &flags.listen),
        ];
        for (flag, text) in given {
            if let (Some(text), Some(key)) = (text, KEYS.iter().find(|key| key.flag == flag)) {
                config.set(key, &Value::Untyped(text.clone()), flag.into())?;
            }
        }
        Ok(config)
    }

    pub fn required_data(&self) -> Result<Data, Error> {
        let advice = "give --out DATA, set WHYIDLE_DATA, or put `data` in the --config file";
        self.data.clone().ok_or_else(|| Error(format!("there is nowhere to write to; {advice}")))
    }

    pub fn listens_by_default(&self) -> bool {
        !self.sources.contains_key(keys::LISTEN)
    }

    fn set(&mut self, key: &Key, value: &Value, source: String) -> Result<(), Error> {
        (key.set)(self, value).map_err(|why| {
            let may_hold_keys =
                value.text().is_ok_and(|text| text.contains("://") || text.contains(['@', '?']));
            let value = match value {
                _ if may_hold_keys => &Value::Other("this URL"),
                Value::List(_) => &Value::Other("this array"),
                value => value,
            };
            Error(format!("{source}: `{}` cannot be {value}: {why}", key.name))
        })?;
        self.sources.insert(key.name.into(), source);
        Ok(())
    }

    fn set_label(&mut self, name: &str, value: &Value, source: String) -> Result<(), Error> {
        if name.is_empty() {
            return Err(Error(format!("{source}: a label needs a name, such as team")));
        }
        let key = format!("{LABELS}.{name}");
        let text = value.text();
        let text =
            text.map_err(|why| Error(format!("{source}: `{key}` cannot be {value}: {why}")))?;
        self.labels.insert(name.into(), text.into());
        self.sources.insert(key, source);
        Ok(())
    }

    /// A file that gives these settings.
    pub fn to_toml(&self) -> String {
        let (mut text, mut section) = (String::new(), "");
        let source = |key: &str| printable(self.sources.get(key).map_or("default", String::as_str));
        for key in KEYS.iter() {
            let (its_section, name) = key.name.split_once('.').unwrap_or(("", key.name));
            if std::mem::replace(&mut section, its_section) != its_section {
                let _ = writeln!(text, "\n[{section}]");
            }
            let _ = match ((key.get)(self), self.sources.contains_key(key.name)) {
                (Some(value), true) => writeln!(text, "{name} = {value}  # {}", source(key.name)),
                // Left as comments, since a default host or port means more than its value.
                (Some(value), false) => writeln!(text, "# {name} = {value}  (default)"),
                (None, _) => writeln!(text, "# {name} is not set"),
            };
        }
        let _ = writeln!(text, "\n[{LABELS}]");
        for (name, value) in &self.labels {
            let source = source(&format!("{LABELS}.{name}"));
            let [name, value] = [name, value].map(|text| Value::Text(text.clone()));
            let _ = writeln!(text, "{name} = {value}  # {source}");
        }
        text
    }
}

/// The candidate that `typed` most likely misspells.
fn nearest<T: AsRef<str>>(typed: &str, candidates: impl Iterator<Item = T>) -> Option<T> {
    let typed: String = typed.to_lowercase().chars().take(100).collect();
    let distance = |known: &T| strsim::damerau_levenshtein(&typed, &known.as_ref().to_lowercase());
    let best = candidates.min_by_key(distance)?;
    (distance(&best) <= best.as_ref().len().div_ceil(4).min(3)).then_some(best)
}
