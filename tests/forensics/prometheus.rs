//! Imports from a real Prometheus, and from saved answers.

mod failures;
mod past;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;
use whyidle_testkit::{Prometheus, shared_data};

use self::past::{Past, START, UTIL, fleet};
use crate::fleet::assert_has;

const RANGE: [&str; 4] = ["--since", "2026-03-01T23:00Z", "--until", "2026-03-02T01:00Z"];

struct Place(TempDir);

impl Place {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn whyidle(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_whyidle"));
        command.env_clear().env("TZ", "UTC").current_dir(self.0.path());
        command
    }

    fn import(&self, arguments: &[&str]) -> Output {
        self.whyidle().args(["import", "--out", "data"]).args(arguments).output().unwrap()
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    /// What a reading command gives, at 0.001 for a second of an A100.
    fn json(&self, arguments: &[&str]) -> Value {
        self.write("prices.csv", "gpu_model,price_per_hour\nA100,3.6\n");
        let flags = ["--data", "data", "--prices", "prices.csv", "--format", "json"];
        let output = self.whyidle().args(arguments).args(flags).output().unwrap();
        succeeded(&output);
        serde_json::from_slice(&output.stdout).unwrap()
    }

    /// The one column of the query, sorted.
    fn lines(&self, query: &str) -> Vec<String> {
        let rows: Vec<BTreeMap<String, Value>> =
            serde_json::from_value(self.json(&["sql", query])).unwrap();
        let cells = rows.iter().flat_map(BTreeMap::values);
        let mut lines: Vec<String> = cells.map(|cell| cell.as_str().unwrap().into()).collect();
        lines.sort();
        lines
    }

    fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        fn walk(path: &Path, found: &mut BTreeMap<PathBuf, Vec<u8>>) {
            match fs::read_dir(path) {
                Ok(entries) => entries.for_each(|entry| walk(&entry.unwrap().path(), found)),
                Err(_) => found.extend(fs::read(path).map(|bytes| (path.into(), bytes))),
            }
        }
        let mut found = BTreeMap::new();
        walk(&self.0.path().join("data"), &mut found);
        found
    }
}

fn said(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into()
}

fn succeeded(output: &Output) -> String {
    assert!(output.status.success(), "{}", said(output));
    said(output)
}

fn refused(output: &Output) -> String {
    assert_eq!(output.status.code(), Some(1), "{}", said(output));
    said(output)
}

const FINDINGS: &str = "
    SELECT concat_ws(' ', host, gpu_uuid, namespace, workload, cause, round(sum(gpu_seconds))::INT)
    FROM ledger GROUP BY host, gpu_uuid, namespace, workload, cause
    UNION ALL
    SELECT concat_ws(' ', 'tokens', model, sum(output_tokens)::INT, round(sum(cost), 2))
    FROM serving GROUP BY model
    UNION ALL
    SELECT concat_ws(' ', 'watts', gpu_uuid, avg(power_watts))
    FROM gpu_metrics GROUP BY gpu_uuid
    UNION ALL
    SELECT concat_ws(' ', kind, xid, gpu_uuid, strftime(ts, '%X')) FROM events";

/// Worked out from `fleet`. A server's tokens and cost end with its last scrape.
const EXPECTED: [&str; 23] = [
    "box bare qwen busy 300",
    "box bare qwen unknown 900",
    "n1 batch lab train busy 720",
    "n1 batch lab train unobserved 180",
    "n1 batch unallocated 300",
    "n1 duo web duo busy 600",
    "n1 duo web duo no_demand 570",
    "n1 duo web duo unknown 30",
    "n1 serving web chat busy 600",
    "n1 serving web chat unknown 600",
    "n1 shared one one busy 120",
    "n1 shared one one unknown 480",
    "n1 shared two two busy 120",
    "n1 shared two two unknown 480",
    "n2 mig lab nb-0 busy 135",
    "n2 mig lab nb-0 unknown 135",
    "n2 mig unallocated 930",
    "tokens llama 11700 1.17",
    "tokens phi 2000 1.2",
    "tokens qwen 390 1.17",
    "watts bare 70.0",
    "watts serving 250.5",
    "xid 31 shared 23:52:30",
];

#[test]
fn a_real_prometheus_gives_owners_slices_and_tokens_once() {
    let (past, place) = (fleet(), Place::new());
    let Some(server) = Prometheus::holding(&past.open_metrics()) else { return };
    let url = |password| format!("http://{}:{password}@{}", Prometheus::USER, server.address());
    let page = url(Prometheus::PASSWORD) + "/graph";
    let import = |flags: &[&str]| place.import(&[&[&*page], flags].concat());

    let message = refused(&place.import(&[&url("wrong-secret")]));
    assert_has(&message, &["401", &server.address()]);
    assert!(!message.contains("secret"), "{message}");
    assert_has(&refused(&import(&["--selector", "job="])), &["parse error"]);
    assert_has(&refused(&import(&["--selector", "job=dcgm"])), &["need quotes"]);
    let none = import(&[&RANGE[..], &["--selector", "job='no'"]].concat());
    assert_has(&refused(&none), &["no samples"]);
    assert!(place.files().is_empty());

    let message = succeeded(&import(&RANGE[2..]));
    assert_has(&message, &["all it has, from 2026-03-01", "`instance`", "all of its host's"]);
    assert_has(&message, &["unobserved for 2 samples"]);
    assert!(!message.contains("secret"), "{message}");
    let stored = place.files();

    // The same samples in other pages, or in files, are the same import.
    assert_has(&succeeded(&import(&RANGE)), &["Nothing changed"]);
    place.write("gpus.json", &past.answer(|name| name.starts_with("DCGM")));
    place.write("rest.json", &past.answer(|name| !name.contains("POWER")));
    assert_has(&succeeded(&place.import(&["rest.json", "gpus.json"])), &["node_load1"]);
    assert!(place.files() == stored);

    // Imports that overlap it: of a part, in steps, and by a query of one's own.
    let part = ["--since", "2026-03-01T23:53Z", "--until", "2026-03-02T00:07Z"];
    let steps = [&part[..], &["--step", "1m", "--selector", "{instance=~'box.*'}"]].concat();
    let query = format!(
        "{}/api/v1/query_range?query=max({UTIL}{{UUID='serving'}})by(UUID,Hostname)&start={START}&end={}",
        url(Prometheus::PASSWORD),
        START + 600
    );
    for output in [import(&part), import(&steps), place.import(&[&query])] {
        assert_has(&succeeded(&output), &["Imported"]);
    }
    assert_eq!(place.lines(FINDINGS), EXPECTED);
}

#[test]
fn the_report_the_statement_and_the_cost_of_a_token_follow_from_an_import() {
    let place = Place::new();
    place.write("all.json", &fleet().answer(|_| true));
    succeeded(&place.import(&["all.json"]));
    let figure = |of: &Value, key: &str| (of[key].as_f64().unwrap() * 100.0).round() / 100.0;

    let report = place.json(&["report"]);
    let figures = ["gpu_seconds", "busy_seconds", "unobserved_seconds", "cost"];
    assert_eq!(figures.map(|key| figure(&report["totals"], key)), [7200.0, 2595.0, 180.0, 7.2]);

    let statement = place.json(&["chargeback", "--by", "namespace"]);
    let lines = statement["lines"].as_array().unwrap();
    let cost = |name| figure(lines.iter().find(|line| line["name"] == name).unwrap(), "cost");
    assert_eq!(["web", "lab", "one", "two"].map(cost), [2.4, 1.17, 0.6, 0.6]);

    let tokens = place.json(&["tokens"]);
    let rows = tokens["groups"].as_array().unwrap();
    let llama = rows.iter().find(|row| row["model"] == "llama").unwrap();
    let figures = ["output_tokens_per_second", "cost_per_million_output_tokens"];
    assert_eq!(figures.map(|key| figure(llama, key)), [10.0, 100.0]);
}

#[test]
fn the_next_attempt_completes_an_import_that_was_interrupted() {
    let place = Place::new();
    place.write("all.json", &fleet().answer(|_| true));
    succeeded(&place.import(&["all.json"]));
    let whole = place.files();
    // A file in the place of a table's folder stops it after the samples and before the GPUs.
    let tables = place.0.path().join("data/v1");
    fs::remove_dir_all(&tables).unwrap();
    fs::create_dir(&tables).unwrap();
    fs::write(tables.join("gpus"), "").unwrap();
    assert_has(&refused(&place.import(&["all.json"])), &["cannot write"]);
    assert!(tables.join("gpu_samples").exists() && !tables.join("recordings").exists());
    fs::remove_file(tables.join("gpus")).unwrap();
    succeeded(&place.import(&["all.json"]));
    assert!(place.files() == whole);
}

#[test]
fn answers_that_cannot_be_read_store_nothing() {
    let (past, place) = (fleet(), Place::new());
    let util = past.answer(|name| name == UTIL);
    let nameless = util.replace("__name__", "was");
    place.write("good.json", &util);
    for (text, cause) in [
        (&util[..util.len() / 2], "cut short"),
        (&nameless, "--metric"),
        (&past.open_metrics(), "one page of /metrics"),
        (&util.replace("UUID", "was"), "without sum or avg"),
    ] {
        place.write("bad.json", text);
        assert_has(&refused(&place.import(&["good.json", "bad.json"])), &[cause]);
    }
    let mut charted = Past::default();
    charted.add(UTIL, "UUID=a", |_| Some(0.8));
    place.write("gpu_util.json", &charted.answer(|_| true).replace("__name__", "was"));
    assert_has(&refused(&place.import(&["gpu_util.json"])), &["divided by 100"]);
    charted.add("vllm:generation_tokens_total", "pod=a", |at| Some(100.0 + (at % 2) as f64));
    place.write("rate.json", &charted.answer(|name| name != UTIL));
    assert_has(&refused(&place.import(&["good.json", "rate.json"])), &["it is no counter"]);
    assert_has(&refused(&place.import(&["127.0.0.1:9"])), &["such as http://"]);
    place.write("vllm.json", &past.answer(|name| name.starts_with("vllm")));
    assert_has(&refused(&place.import(&["vllm.json"])), &["in the same command"]);
    assert!(place.files().is_empty());

    place.write("gpu-util.json", &nameless);
    assert_has(&succeeded(&place.import(&["gpu-util.json"])), &["taken as DCGM_FI_DEV_GPU_UTIL"]);
}

#[test]
fn worker_pods_and_a_doubtful_team_are_named() {
    let (mut past, place) = (Past::default(), Place::new());
    for pod in ["llm-0", "llm-0-1"] {
        past.add(UTIL, &format!("UUID={pod} exported_pod={pod} team=ops"), |_| Some(80.0));
    }
    past.add("vllm:generation_tokens_total", "pod=llm-0", |at| Some(at as f64));
    place.write("all.json", &past.answer(|_| true));
    let message = succeeded(&place.import(&["all.json"]));
    assert_has(&message, &["such as llm-0-1 of llm-0", "the label `team`"]);
}

#[test]
fn real_pages_give_their_owners_utilization_and_tokens() {
    let Some(dcgm) = shared_data("dcgm") else { return };
    let Some(servers) = shared_data("inference-metrics") else { return };
    let page =
        |folder: &Path, name| fs::read_to_string(folder.join(format!("{name}.prom"))).unwrap();
    let (mut past, place) = (Past::default(), Place::new());
    for name in ["a100-mig", "h100x8-pod-labels", "l4-full", "t4-busy", "vgpu-a100"] {
        past.add_page(
            &page(&dcgm, format!("exporter-{name}")),
            &[("Hostname", name), ("job", name)],
        );
    }
    for name in [
        "llamacpp-after-direct",
        "sglang-busy",
        "vllm-v0-2024",
        "vllm-v1-kserve",
        "vllm-v1-waiting-by-reason",
    ] {
        past.add_page(&page(&servers, name.into()), &[("pod", name)]);
        past.add_page(
            &format!("{UTIL} 100"),
            &[("Hostname", "serving"), ("UUID", name), ("pod", name)],
        );
    }
    place.write("pages.json", &past.answer(|_| true));
    let instant = dcgm.join("prometheus-instant-query-gpu-util.json");
    succeeded(&place.import(&["pages.json"]));
    succeeded(&place.import(&[instant.to_str().unwrap()]));
    let query = "
        SELECT concat_ws(' ', host, workload, cause, round(sum(gpu_seconds))::INT)
        FROM ledger WHERE host <> 'serving' GROUP BY host, workload, cause
        UNION ALL
        SELECT concat_ws(' ', workload, sum(prompt_tokens)::INT, sum(output_tokens)::INT)
        FROM serving GROUP BY workload";
    // Eleven scrapes of 10 s, between which the counters grow ten times.
    let expected = [
        "a100-mig busy 16",
        "a100-mig unallocated 94",
        "gpu-node-1 unallocated 7",
        "gpu-node-1 vllm-agg-0-vllmdecodeworker unknown 1",
        "gpu-node-2 unallocated 8",
        "h100x8-pod-labels unallocated 770",
        "h100x8-pod-labels vllm-agg-0-vllmdecodeworker unknown 110",
        "l4-full unknown 110",
        "llamacpp-after-direct 89690 44990",
        "sglang-busy 81289020 75575720",
        "t4-busy busy 100",
        "t4-busy unknown 10",
        "vgpu-a100 unknown 110",
        "vllm-v0-2024 50 70",
        "vllm-v1-kserve 2830820 2363680",
        "vllm-v1-waiting-by-reason 573511090 17999390",
    ];
    assert_eq!(place.lines(query), expected);
}
