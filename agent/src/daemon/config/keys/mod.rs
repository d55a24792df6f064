//! Every setting, declared once: the file, the variables, `config` and the manual follow from it.

mod marks;
mod owners;
mod servers;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use tracing::Level;
use whyidle_pipeline::Data;

use super::value::Value;
use super::{Config, LogFormat};
use crate::Tracing;
use crate::daemon::program::parse_name;
use crate::gpu::dcgm;

pub const LISTEN: &str = "http.listen";

const MODES: &[(&str, Tracing)] = &[
    ("auto", Tracing::Auto),
    ("ebpf", Tracing::Ebpf),
    ("proc", Tracing::Proc),
    ("off", Tracing::Off),
];
const LEVELS: &[(&str, Level)] = &[
    ("error", Level::ERROR),
    ("warn", Level::WARN),
    ("info", Level::INFO),
    ("debug", Level::DEBUG),
];
const FORMATS: &[(&str, LogFormat)] = &[("text", LogFormat::Text), ("json", LogFormat::Json)];

#[derive(Clone)]
pub struct Key {
    pub name: &'static str,
    /// Empty where it has none.
    pub flag: &'static str,
    #[cfg_attr(not(test), expect(dead_code, reason = "a test writes it into the manual"))]
    meaning: &'static str,
    pub set: fn(&mut Config, &Value) -> Result<(), String>,
    pub get: fn(&Config) -> Option<Value>,
}

pub static KEYS: LazyLock<Vec<Key>> =
    LazyLock::new(|| [GENERAL, owners::KEYS, servers::KEYS, marks::KEYS].concat());

const GENERAL: &[Key] = &[
    Key {
        name: "data",
        flag: "--out",
        meaning: "DATA: a folder, or an `s3://`, `gs://` or `az://` URL. Required",
        set: |config, value| {
            let data = Data::parse(&value.path()?).map_err(|error| error.to_string())?;
            put(&mut config.data, Some(data))
        },
        get: |config| Some(Value::Text(config.data.as_ref()?.to_string())),
    },
    Key {
        name: "cluster",
        flag: "--cluster",
        meaning: "The cluster to store evidence under",
        set: |config, value| put(&mut config.origin.cluster, parse_name(value.text()?)?),
        get: |config| Some(Value::Text(config.origin.cluster.clone())),
    },
    Key {
        name: "host",
        flag: "--host",
        meaning: "The host to store it under. By default, the machine's name",
        set: |config, value| put(&mut config.origin.host, parse_name(value.text()?)?),
        get: |config| Some(Value::Text(config.origin.host.clone())),
    },
    Key {
        name: "price_per_hour",
        flag: "",
        meaning: "The price of one of this host's GPUs for an hour",
        set: |config, value| {
            put(&mut config.price_per_hour, Some(value.number(0.0..=1e9, "a number")?.abs()))
        },
        get: |config| config.price_per_hour.map(Value::Number),
    },
    Key {
        name: "nvml.library",
        flag: "--nvml-lib",
        meaning: "The driver's `libnvidia-ml.so.1`. By default, it is [searched for](gpus.md)",
        set: |config, value| put(&mut config.nvml_library, Some(value.path()?)),
        get: |config| path(config.nvml_library.as_ref()),
    },
    Key {
        name: "dcgm.url",
        flag: "",
        meaning: "This host's [dcgm-exporter](gpus.md#dcgm-exporter), read where NVML has no utilization, or `off`",
        set: |config, value| put(&mut config.dcgm.url, dcgm::parse_url(value.text()?)?),
        get: |config| {
            Some(Value::Text(config.dcgm.url.as_ref().map_or("off", |url| url.as_str()).into()))
        },
    },
    Key {
        name: "dcgm.interval_seconds",
        flag: "",
        meaning: "How often that exporter collects: its `--collect-interval`, but in seconds",
        set: |config, value| {
            let seconds = value.number(0.1..=300.0, "a number of seconds")?;
            put(&mut config.dcgm.interval, Duration::from_secs_f64(seconds))
        },
        get: |config| Some(Value::Number(config.dcgm.interval.as_secs_f64())),
    },
    Key {
        name: "spool.dir",
        flag: "--spool",
        meaning: "Where evidence waits to be uploaded. The default [depends on DATA](storage.md)",
        set: |config, value| {
            let folder = value.path()?;
            if folder.to_string_lossy().contains("://") {
                return Err("give a folder on this host, not a URL".into());
            }
            put(&mut config.spooling.folder, Some(folder))
        },
        get: |config| {
            let usual = config.data.as_ref().map(|data| config.spooling.folder_for(data));
            path(config.spooling.folder.as_ref().or(usual.as_ref()))
        },
    },
    Key {
        name: "spool.max_bytes",
        flag: "",
        meaning: "The spool's cap. What does not fit is dropped, and becomes `unobserved`",
        // Helm writes large numbers as 1.073741824e+09, so any number will do.
        set: |config, value| {
            let bytes = value.number(4096.0..=1e15, "a number of bytes")?;
            put(&mut config.spooling.max_bytes, bytes as u64)
        },
        get: |config| Some(Value::Number(config.spooling.max_bytes as f64)),
    },
    Key {
        name: "upload.every_seconds",
        flag: "",
        meaning: "Time between uploads. Fractions are allowed",
        set: |config, value| {
            let seconds = value.number(0.01..=86_400.0, "a number of seconds")?;
            put(&mut config.spooling.upload_every, Duration::from_secs_f64(seconds))
        },
        get: |config| Some(Value::Number(config.spooling.upload_every.as_secs_f64())),
    },
    Key {
        name: "trace.mode",
        flag: "",
        meaning: "How causes are found: `ebpf` (or refuse to start), `proc`, `off`, or `auto` for the best that works",
        set: |config, value| put(&mut config.tracing, value.choice(MODES)?),
        get: |config| Value::naming(config.tracing, MODES),
    },
    Key {
        name: "trace.cuda_probes",
        flag: "",
        meaning: "Time CUDA's synchronize and allocation calls, as [`record --cuda-probes`](record.md) does",
        set: |config, value| put(&mut config.cuda_probes, value.switch()?),
        get: |config| Some(Value::Switch(config.cuda_probes)),
    },
    Key {
        name: LISTEN,
        flag: "--listen",
        meaning: "`IP:PORT` for `/healthz` and `/metrics`, or `off`. Port 0 takes a free one, which is logged",
        set: |config, value| put(&mut config.listen, address(value)?),
        get: |config| Some(Value::Text(config.listen.map_or("off".into(), |at| at.to_string()))),
    },
    Key {
        name: "metrics.dcgm_names",
        flag: "",
        meaning: "Also serve the GPUs' readings under dcgm-exporter's names",
        set: |config, value| put(&mut config.dcgm_names, value.switch()?),
        get: |config| Some(Value::Switch(config.dcgm_names)),
    },
    Key {
        name: "log.level",
        flag: "",
        meaning: "`error`, `warn`, `info` or `debug`",
        set: |config, value| put(&mut config.log_level, value.choice(LEVELS)?),
        get: |config| Value::naming(config.log_level, LEVELS),
    },
    Key {
        name: "log.format",
        flag: "",
        meaning: "`text`, or `json` for one object a line",
        set: |config, value| put(&mut config.log_format, value.choice(FORMATS)?),
        get: |config| Value::naming(config.log_format, FORMATS),
    },
];

impl Key {
    pub fn variable(&self) -> String {
        format!("WHYIDLE_{}", self.name.replace('.', "_").to_uppercase())
    }
}

fn put<T>(place: &mut T, value: T) -> Result<(), String> {
    *place = value;
    Ok(())
}

fn path(path: Option<&PathBuf>) -> Option<Value> {
    Some(Value::Untyped(path?.into()))
}

/// No name is looked up: DNS may be down when the agent starts.
fn address(value: &Value) -> Result<Option<SocketAddr>, String> {
    let text = value.text().unwrap_or_default().trim().to_lowercase();
    if text == "off" {
        return Ok(None);
    }
    let text =
        text.strip_prefix("localhost:").map_or(text.clone(), |port| format!("127.0.0.1:{port}"));
    let advice =
        "give \"127.0.0.1:PORT\" for this host, \"0.0.0.0:PORT\" for the network, or \"off\"";
    text.parse().map(Some).map_err(|_| advice.into())
}

#[cfg(test)]
pub fn reference() -> String {
    let defaults = Config::default();
    let row = |key: &Key| {
        let code = |text: String| if text.is_empty() { text } else { format!("`{text}`") };
        let default = (key.get)(&defaults).filter(|_| key.name != "host");
        let default = code(default.map(|value| value.to_string()).unwrap_or_default());
        let (variable, flag) = (key.variable(), code(key.flag.into()));
        format!("| `{}` | `{variable}` | {flag} | {default} | {} |\n", key.name, key.meaning)
    };
    let rows: String = KEYS.iter().map(row).collect();
    format!("| Key | Variable | Flag | Default | Meaning |\n|---|---|---|---|---|\n{rows}")
}
