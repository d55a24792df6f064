//! One test's DATA, on any back end, and numbered evidence to put in it.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;
use whyidle_agent::{Sink, StorageHealth};
use whyidle_pipeline::tables::{Gpu, GpuSample, Recording};
use whyidle_pipeline::{Data, Evidence, Origin, Spooling, Timestamp, Writer};
use whyidle_testkit::{Azurite, Fault, Minio, Proxy};

pub const WHYIDLE: &str = env!("CARGO_BIN_EXE_whyidle");
pub const DAY: i64 = 86_400;
/// Second 0 of the tests: 2024-10-04, at midnight.
const EPOCH: i64 = 20_000 * DAY;

pub struct Place {
    pub url: String,
    pub variables: Vec<(String, String)>,
    pub proxy: Proxy,
    folder: TempDir,
}

impl Place {
    fn behind(port: u16, bucket: &str) -> Self {
        let (folder, proxy) = (TempDir::with_prefix("whyidle-").unwrap(), Proxy::to(port));
        let url = format!("{bucket}/{}", folder.path().file_name().unwrap().display());
        let mut place = Self { url, variables: Vec::new(), proxy, folder };
        // So that no client can ever ask a real metadata address.
        let (metadata, host) = (place.proxy.url(), place.proxy.url().replace("http://", ""));
        place.set(&[("AWS_METADATA_ENDPOINT", &metadata), ("AZURE_MSI_ENDPOINT", &metadata)]);
        place.set(&[("GCE_METADATA_HOST", &host), ("GCE_METADATA_IP", &host)]);
        place
    }

    pub fn folder() -> Option<Self> {
        let mut place = Self::behind(0, "");
        place.url = place.path("data").display().to_string();
        Some(place)
    }

    pub fn s3() -> Option<Self> {
        let mut place = Self::behind(Minio::shared()?.port(), &format!("s3://{}", Minio::BUCKET));
        place.set(&[("AWS_ACCESS_KEY_ID", Minio::KEY), ("AWS_SECRET_ACCESS_KEY", Minio::SECRET)]);
        place.set(&[("AWS_ENDPOINT_URL", &place.proxy.url())]);
        Some(place)
    }

    /// GCS's XML API is S3's with a bearer token, so the proxy checks that and MinIO does the rest.
    pub fn gcs() -> Option<Self> {
        let minio = Minio::shared()?;
        minio.mc(&["mb", "--ignore-existing", "minio/public"]);
        minio.mc(&["anonymous", "set", "public", "minio/public"]);
        let mut place = Self::behind(minio.port(), "gs://public");
        place.set(&[
            ("GOOGLE_BASE_URL", &place.proxy.url()),
            ("GOOGLE_BEARER_TOKEN", "dummy-token"),
        ]);
        place.proxy.set(|request| match request.header("authorization") {
            Some("Bearer dummy-token") => Fault::Anonymous,
            _ => Fault::Answer(401),
        });
        Some(place)
    }

    pub fn azure() -> Option<Self> {
        let mut place =
            Self::behind(Azurite::shared()?.port(), &format!("az://{}", Azurite::CONTAINER));
        let (server, account, key) = (place.proxy.url(), Azurite::ACCOUNT, Azurite::KEY);
        let text =
            format!("AccountName={account};AccountKey={key};BlobEndpoint={server}/{account};");
        place.set(&[("AZURE_STORAGE_CONNECTION_STRING", &text)]);
        Some(place)
    }

    pub fn set(&mut self, variables: &[(&str, &str)]) {
        self.variables.retain(|(old, _)| variables.iter().all(|(new, _)| old != new));
        self.variables
            .extend(variables.iter().map(|(name, value)| (name.to_string(), value.to_string())));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn data(&self) -> Data {
        Data::parse(self.url.as_ref()).unwrap().with_variables(self.variables.clone())
    }

    pub fn spooling(&self) -> Spooling {
        Spooling { folder: Some(self.path("spool")), ..Spooling::default() }
    }

    pub fn writer(&self, name: &str) -> Writer {
        Writer::open_with(&self.data(), name, &self.spooling()).unwrap()
    }

    /// One that uploads all the time.
    pub fn sink(&self, name: &str, max_bytes: u64) -> Sink {
        let spooling =
            Spooling { max_bytes, upload_every: Duration::from_millis(100), ..self.spooling() };
        Sink::open(&self.data(), name, &spooling, None, |_| {}).unwrap()
    }

    /// Stores one recording of these seconds.
    pub fn store(&self, name: &str, host: &str, seconds: std::ops::Range<i64>) {
        let mut writer = self.writer(name);
        let start = seconds.start;
        seconds.for_each(|second| writer.append(&flush(name, host, start, second)).unwrap());
        writer.finish().unwrap();
    }

    pub fn segments(&self) -> Vec<PathBuf> {
        let mut found = files(&self.path("spool"));
        found.retain(|path| path.extension().is_some_and(|extension| extension == "spool"));
        found
    }

    /// What MinIO's client calls a key of this DATA.
    pub fn in_minio(&self, key: &str) -> String {
        format!("{}/{key}", self.url.replace("s3://", "minio/"))
    }

    /// Puts a file into a folder or S3, behind the product's back.
    pub fn plant(&self, key: &str, bytes: &[u8]) {
        let is_bucket = self.data().is_bucket();
        let path = if is_bucket { self.path("planted") } else { Path::new(&self.url).join(key) };
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, bytes)).unwrap();
        if is_bucket {
            Minio::shared().unwrap().mc(&["cp", path.to_str().unwrap(), &self.in_minio(key)]);
        }
    }

    /// A command with this place's variables, and none of the user's.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.variables.clone()).stdin(Stdio::null());
        command.envs(
            std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "LD_LIBRARY_PATH"),
        );
        command.env("HOME", self.path("home")).env("XDG_STATE_HOME", self.path("state"));
        command.env("WHYIDLE_DATA", &self.url).env("WHYIDLE_KUBERNETES_MODE", "off");
        command
    }

    pub fn whyidle(&self, arguments: &[&str]) -> Output {
        self.command(WHYIDLE).args(arguments).output().unwrap()
    }

    /// The one row of a query that must give no warning.
    pub fn row(&self, flags: &[&str], sql: &str) -> Value {
        let output = self.whyidle(&[&["sql", "--format", "json", sql], flags].concat());
        assert!(output.status.success() && output.stderr.is_empty(), "{}", stderr(&output));
        serde_json::from_slice::<Value>(&output.stdout).unwrap()[0].take()
    }

    /// The second of every sample, as often as it is read.
    pub fn seconds(&self, flags: &[&str]) -> Vec<i64> {
        let sql = format!(
            "SELECT list(epoch(ts)::BIGINT - {EPOCH} ORDER BY ts) AS l FROM evidence.gpu_samples"
        );
        serde_json::from_value(self.row(flags, &sql)["l"].take()).unwrap()
    }

    /// The message of a command that must fail cleanly.
    pub fn refusal(&self, arguments: &[&str]) -> String {
        let output = self.whyidle(arguments);
        assert_eq!(
            (output.status.code(), output.stdout.len()),
            (Some(1), 0),
            "{}",
            stderr(&output)
        );
        stderr(&output)
    }
}

pub fn at(second: i64) -> Timestamp {
    Timestamp((EPOCH + second) * 1_000_000)
}

/// One second of a recording that began at `start`. As an agent does, it describes the GPU only in
/// its first flush of each day.
pub fn flush(recording: &str, host: &str, start: i64, second: i64) -> Evidence {
    let mut evidence = Evidence::new(recording, &Origin { cluster: "c".into(), host: host.into() });
    let (ts, end_ts, gpu_uuid) = (at(second), at(second + 1), format!("GPU-{host}"));
    evidence.covers(ts, end_ts).add([Recording {
        ts: at(start).max(ts.day_start()),
        end_ts,
        cluster_name: "c".into(),
        host_name: host.into(),
        kind: "record".into(),
        source: "nvml".into(),
        ..Recording::default()
    }]);
    if second == start || ts == ts.day_start() {
        evidence.add([Gpu { ts, gpu_uuid: gpu_uuid.clone(), ..Gpu::default() }]);
    }
    evidence.add([GpuSample {
        ts,
        end_ts,
        gpu_uuid,
        busy_percent: Some(0),
        ..GpuSample::default()
    }]);
    evidence
}

/// Sends a flush, and says whether it was synced or dropped.
pub fn sync(sink: &Sink, evidence: Evidence) -> bool {
    let before = sink.health();
    sink.send(evidence);
    let handled = |health: &StorageHealth| health.synced_flushes + health.dropped_flushes;
    wait_until("the flush is handled", || handled(&sink.health()) > handled(&before));
    sink.health().synced_flushes > before.synced_flushes
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed().as_secs() < 60, "gave up waiting until {what}");
        sleep(Duration::from_millis(2));
    }
}

/// Every file under a folder, in order.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut found: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect();
    found.sort();
    found
}

pub fn bytes_in(folder: &Path) -> u64 {
    files(folder).iter().filter_map(|path| Some(path.metadata().ok()?.len())).sum()
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into()
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
