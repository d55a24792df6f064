//! Compaction on a real S3 server, behind a proxy that counts requests and fails on demand.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;
use whyidle_testkit::{Fault, Minio, Proxy, Request};

use crate::fleet::{Fleet, Node};
use crate::rig::shared_host;

struct Bucket {
    minio: &'static Minio,
    prefix: &'static str,
}

impl Bucket {
    fn receive(&self, nodes: &[Node]) {
        let (fleet, to) = (Fleet::new(&[]), format!("minio/{}/{}/v1", Minio::BUCKET, self.prefix));
        fleet.receive(nodes);
        self.minio.mc(&["mirror", fleet.path("data/v1").to_str().unwrap(), &to]);
    }

    fn proxy(&self) -> Proxy {
        Proxy::to(self.minio.port())
    }

    /// With an empty cache. `Err` has what it printed as it failed.
    fn run(&self, proxy: &Proxy, arguments: &[&str]) -> Result<Value, String> {
        let home = TempDir::new().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_whyidle"));
        command.env_clear().env("HOME", home.path()).env("AWS_ENDPOINT_URL", proxy.url());
        command.env("AWS_ACCESS_KEY_ID", Minio::KEY).env("AWS_SECRET_ACCESS_KEY", Minio::SECRET);
        command.env("AWS_EC2_METADATA_DISABLED", "true").args(arguments).args(["--format", "json"]);
        let output =
            command.arg(format!("--data=s3://{}/{}", Minio::BUCKET, self.prefix)).output().unwrap();
        let warnings = String::from_utf8(output.stderr).unwrap();
        output
            .status
            .success()
            .then(|| serde_json::from_slice(&output.stdout).unwrap())
            .ok_or(warnings)
    }

    fn gpu_seconds(&self, proxy: &Proxy) -> f64 {
        self.run(proxy, &["report"]).unwrap()["totals"]["gpu_seconds"].as_f64().unwrap().round()
    }
}

fn is_put(request: &Request, table: &str) -> bool {
    request.method == "PUT" && request.target.contains(&format!("/v1/{table}/"))
}

#[test]
fn a_run_that_is_cut_off_anywhere_loses_nothing_and_a_report_then_gets_two_objects() {
    let Some(minio) = Minio::shared() else { return };
    let bucket = Bucket { minio, prefix: "cut-off" };
    let (proxy, retain) = (bucket.proxy(), ["compact", "--retain", "1d"]);
    bucket.receive(&[shared_host("n1", "2026-03-10T08:00Z", 1)]);
    let is_deletion =
        |request: &Request| request.method == "DELETE" || request.target.contains("?delete");
    // Three puts store the ledger, and three seal it. Each run gets one further, or deletes only `recordings`.
    for (allowed, is_sealed) in [(2, false), (4, false), (2, false), (4, true)] {
        let mut changes = 0;
        proxy.set(move |request| {
            changes += usize::from(request.method != "GET");
            if request.method != "GET" && changes > allowed {
                Fault::Answer(403)
            } else {
                Fault::None
            }
        });
        assert!(bucket.run(&proxy, &retain).unwrap_err().contains("access is denied"));
        assert_eq!(proxy.take_requests().iter().any(is_deletion), is_sealed);
        assert_eq!(bucket.is_sealed(), is_sealed);
        assert_eq!(bucket.gpu_seconds(&proxy), 120.0);
    }
    proxy.set(|_| Fault::None);
    assert!(bucket.run(&proxy, &retain).unwrap()["deleted_objects"].as_u64() > Some(0));
    assert_eq!(bucket.objects().lines().count(), 3);

    proxy.take_requests();
    assert_eq!(bucket.gpu_seconds(&proxy), 120.0);
    let requests = proxy.take_requests();
    let tables = requests
        .iter()
        .filter(|it| it.target.ends_with(".parquet"))
        .map(|it| it.target.split('/').nth(4).unwrap());
    assert_eq!(tables.collect::<Vec<_>>(), ["ledger_facts", "ledger_hourly"]);
}

impl Bucket {
    fn objects(&self) -> String {
        self.minio.mc(&["ls", "--recursive", &format!("minio/{}/{}/", Minio::BUCKET, self.prefix)])
    }

    fn is_sealed(&self) -> bool {
        let folder = TempDir::new().unwrap();
        let ledger = format!("minio/{}/{}/v1/ledger", Minio::BUCKET, self.prefix);
        self.minio.mc(&["mirror", &ledger, folder.path().to_str().unwrap()]);
        let file = std::fs::read(&crate::rig::files(folder.path())[0]).unwrap();
        String::from_utf8_lossy(&file).contains("\"is_sealed\":true")
    }
}

/// It has worked out the ledger, and is held up before its first put until a rival has stored more and deleted the evidence.
#[test]
fn a_slow_run_does_not_overwrite_the_ledger_of_evidence_that_has_gone() {
    let Some(minio) = Minio::shared() else { return };
    let bucket = Bucket { minio, prefix: "slow" };
    bucket.receive(&[shared_host("n1", "2026-03-10T08:00Z", 1)]);
    let (slow, quick) = (bucket.proxy(), bucket.proxy());
    bucket.run(&quick, &["compact"]).unwrap();
    let is_held = Arc::new(AtomicBool::new(false));
    let hold = is_held.clone();
    slow.set(move |request| {
        hold.fetch_or(is_put(request, "ledger"), Ordering::SeqCst);
        while hold.load(Ordering::SeqCst) {
            thread::sleep(Duration::from_millis(20));
        }
        Fault::None
    });
    thread::scope(|scope| {
        let run = scope.spawn(|| bucket.run(&slow, &["compact", "--treat", "80=data"]));
        while !is_held.load(Ordering::SeqCst) && !run.is_finished() {
            thread::sleep(Duration::from_millis(20));
        }
        bucket.receive(&[shared_host("n1", "2026-03-10T08:01Z", 1)]);
        // The put that stores the hours works, and its answer is lost.
        let mut is_first = true;
        quick.set(move |request| {
            let is_lost = is_put(request, "ledger_hourly") && std::mem::take(&mut is_first);
            if is_lost { Fault::AnswerAfter(500) } else { Fault::None }
        });
        let expired = bucket.run(&quick, &["compact", "--retain", "1d"]);
        is_held.store(false, Ordering::SeqCst);
        assert_eq!(expired.unwrap()["expired"], 1);
        assert_eq!(run.join().unwrap().unwrap()["final"], 1);
    });
    assert_eq!(bucket.gpu_seconds(&quick), 240.0);
}

#[test]
fn a_cold_reports_requests_grow_with_its_days_and_not_with_the_bucket() {
    let Some(minio) = Minio::shared() else { return };
    let bucket = Bucket { minio, prefix: "requests" };
    let proxy = bucket.proxy();
    let store = |days: &[u32]| {
        let node = |day| shared_host("n1", &format!("2026-03-{day:02}T08:00Z"), 1);
        bucket.receive(&Vec::from_iter(days.iter().map(node)));
        bucket.run(&proxy, &["compact"]).unwrap();
    };
    // The listings, and the downloads.
    let requests = |until: &str| {
        proxy.take_requests();
        let range = ["report", "--since", "2026-03-10T00:00Z", "--until", until];
        bucket.run(&proxy, &range).unwrap();
        let requests = proxy.take_requests();
        let lists = requests.iter().filter(|it| it.target.contains("list-type")).count();
        (lists, requests.len() - lists)
    };
    store(&[10, 11]);
    let (lists, downloads) = requests("2026-03-11T00:00Z");
    assert!(lists <= 15 && downloads == 2, "{lists} and {downloads}");
    store(&[1, 12, 20]);
    assert_eq!(requests("2026-03-11T00:00Z"), (lists, 2));
    // A further day of `recordings` and of the ledger's three tables.
    assert_eq!(requests("2026-03-12T00:00Z"), (lists + 4, 4));
}
