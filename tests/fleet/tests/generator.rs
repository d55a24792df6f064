//! The generator's two kinds of fleet, as `whyidle` reads them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;

const GENERATOR: &str = env!("CARGO_BIN_EXE_whyidle-fleet");
/// Two hosts of two clusters, across a midnight.
const SMALL: &str = "--hosts 2 --gpus 3 --clusters 2 --minutes 8 --until 2026-03-01T00:04";
const GPU_SECONDS: f64 = 2.0 * 3.0 * 8.0 * 60.0;
/// Three H100s and three A100s.
const COST: f64 = 3.0 * (6.0 + 3.6) * 8.0 / 60.0;

struct Fleet(TempDir);

impl Fleet {
    fn new(flags: &str) -> Self {
        let fleet = Self(TempDir::new().unwrap());
        succeeded(fleet.generate(flags));
        fleet
    }

    fn run(&self, program: &Path, arguments: &[&str]) -> Output {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", self.0.path()).current_dir(self.0.path());
        let output = command.args(arguments).output();
        output.expect("build whyidle first: cargo test --workspace --no-run")
    }

    fn generate(&self, flags: &str) -> Output {
        let flags = format!("--out data --prices prices.csv {flags}");
        self.run(GENERATOR.as_ref(), &Vec::from_iter(flags.split_whitespace()))
    }

    #[track_caller]
    fn read(&self, arguments: &[&str]) -> String {
        let arguments = [arguments, &["--data", "data", "--prices", "prices.csv"]].concat();
        succeeded(self.run(&Path::new(GENERATOR).with_file_name("whyidle"), &arguments))
    }

    #[track_caller]
    fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.read(&[arguments, &["--format", "json"]].concat())).unwrap()
    }

    /// The row of `summary.sql`, once it is known to conserve and to have the planted causes.
    #[track_caller]
    fn summary(&self, basis: &str) -> Value {
        let found = self.json(&["sql", "--basis", basis, include_str!("summary.sql")])[0].take();
        for (column, expected) in [
            ("shortest_minute", 60.0),
            ("longest_minute", 60.0),
            ("gpu_seconds", GPU_SECONDS),
            ("cost", COST),
            ("clusters", 2.0),
            // The first host restarts on each day.
            ("down_seconds", 2.0 * 3.0 * 60.0),
        ] {
            assert!((number(&found[column]) - expected).abs() < 1e-6, "{column} of {found}");
        }
        let planted = json!([
            "allocated_unused: research/notebooks/notebook",
            "cpu data-worker: vision/vision-train/augmenter",
            "network 10.0.0.5:443: vision/vision-train/detector",
            "no_demand port 8000: language/language-serve/chat",
            "no_demand port 8000: search/search-serve/embedder",
            "storage /corpus: language/language-train/pretrain",
            "storage /data: speech/speech-train/transcriber",
            "unallocated: ",
        ]);
        assert_eq!(found["causes"], planted);
        // A notebook shares a server's card, and does nothing there.
        assert_eq!(number(&found["notebooks_busy_seconds"]) > 0.0, basis == "reserved", "{found}");
        found
    }

    fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let (mut files, mut folders) = (BTreeMap::new(), vec![self.0.path().join("data")]);
        while let Some(folder) = folders.pop() {
            for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_dir() {
                    folders.push(path);
                } else {
                    let name = path.strip_prefix(self.0.path()).unwrap().into();
                    files.insert(name, fs::read(path).unwrap());
                }
            }
        }
        files
    }
}

#[track_caller]
fn succeeded(output: Output) -> String {
    let warnings = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !warnings.contains("warning"), "{warnings}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn both_kinds_conserve_have_the_planted_causes_and_charge_the_same_runs() {
    let fleets = ["", "--compacted"].map(|kind| Fleet::new(&format!("{SMALL} {kind}")));
    for basis in ["reserved", "used"] {
        let [evidence, stored] = fleets.each_ref().map(|fleet| fleet.summary(basis));
        assert_eq!(evidence["runs"], stored["runs"], "on the basis {basis}");
    }
}

#[test]
fn the_reading_commands_take_both_kinds() {
    for kind in ["", "--compacted"] {
        let fleet = Fleet::new(&format!("{SMALL} {kind}"));
        let report = fleet.json(&["report"]);
        assert!((number(&report["totals"]["gpu_seconds"]) - GPU_SECONDS).abs() < 1e-6, "{report}");
        assert!((number(&report["totals"]["cost"]) - COST).abs() < 1e-6, "{report}");
        let statement = fleet.read(&["chargeback"]);
        assert!(
            statement.contains("vision") && statement.contains(&format!("{COST:.2}")),
            "{statement}"
        );
        fleet.read(&["report", "--html", "report.html"]);
        let page = fs::read_to_string(fleet.0.path().join("report.html")).unwrap();
        assert!(page.contains("transcriber") && page.contains("Simulated H100"), "{kind}");
    }
}

#[test]
fn copies_are_hosts_of_their_own() {
    let fleet = Fleet::new(&format!("{SMALL} --compacted --distinct 1"));
    let sql = "SELECT cluster, host, count(DISTINCT gpu_uuid) AS gpus, round(sum(gpu_seconds)) AS seconds, round(sum(cost), 6) AS cost
               FROM ledger GROUP BY ALL ORDER BY ALL";
    assert_eq!(
        fleet.read(&["sql", "--format", "csv", sql]).lines().skip(1).collect::<Vec<_>>(),
        ["cluster-0,node-000,3,1440.0,2.4", "cluster-1,node-001,3,1440.0,2.4"]
    );
    let sql = "SELECT count(DISTINCT (host, name)) = count(DISTINCT name) AS are_own
               FROM (SELECT host, unnest([run, gpu_uuid]) AS name FROM ledger_hourly) WHERE name IS NOT NULL";
    assert_eq!(fleet.json(&["sql", sql])[0]["are_own"], true);
}

#[test]
fn a_seed_gives_the_same_bytes_and_another_does_not() {
    for kind in ["", "--compacted"] {
        let [one, again, other] =
            [7, 7, 8].map(|seed| Fleet::new(&format!("{SMALL} {kind} --seed {seed}")).files());
        assert!(one == again && one != other, "{kind}");
    }
}

#[test]
fn it_refuses_too_much_evidence_and_data_that_is_not_empty() {
    let fleet = Fleet::new("--hosts 1 --gpus 1 --minutes 1");
    let before = fleet.files();
    for (flags, why) in [
        ("--hosts 125 --days 30", "give --compacted"),
        ("--minutes 1", "is not empty"),
        ("--minutes 1 --compacted", "is not empty"),
        ("--until soon", "give a time"),
    ] {
        let output = fleet.generate(flags);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(why), "{flags}: {message}");
    }
    assert!(fleet.files() == before);
}
