//! A staged cold start against the job's own log. `--nocapture` shows the figures.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use serde_json::Value;
use whyidle_gpu_sim::Config;
use whyidle_testkit::python_with;

use crate::bench::{Bench, is_root, number, succeed, workload};
use crate::steal::{alone, apply};
use crate::unprivileged::without_privilege;

/// Sends 64 MiB of weights, in two seconds, to one client.
fn serve_weights() -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        let mut client = listener.accept().unwrap().0;
        BufReader::new(&client).lines().find(|line| line.as_ref().unwrap().is_empty());
        write!(client, "HTTP/1.0 200 OK\r\n\r\n").unwrap();
        for _ in 0..64 {
            thread::sleep(Duration::from_millis(30));
            client.write_all(&vec![7; 1 << 20]).unwrap();
        }
    });
    port
}

#[track_caller]
fn assert_near(name: &str, found: f64, logged: f64) {
    println!("{name}: {found:.2} s, logged {logged:.2} s");
    assert!((found - logged).abs() <= (logged / 10.0).max(1.0), "{name}: {found}, logged {logged}");
}

/// What `cold_start.py` printed.
struct Log(Vec<Value>);

impl Log {
    fn step(&self, name: &str) -> &Value {
        self.0.iter().find(|entry| entry["step"] == name).unwrap()
    }

    fn took(&self, first: &str, last: &str) -> f64 {
        number(&self.step(last)["end"]) - number(&self.step(first)["start"])
    }
}

/// Each stage, with the ledger's seconds in its phase and in all, and the row of `cold_starts`.
fn stages(bench: &Bench) -> Vec<Value> {
    let rows = bench.rows(
        "WITH own AS (FROM ledger WHERE run IS NOT NULL)
         SELECT phases.*, outcome, ready_seconds, ledger_seconds, ledger_cost, of_phase
         FROM phases JOIN cold_starts USING (run)
         JOIN (SELECT phase, sum(gpu_seconds) AS of_phase FROM own GROUP BY ALL) USING (phase),
              (SELECT sum(gpu_seconds) AS ledger_seconds, sum(cost) AS ledger_cost FROM own)
         ORDER BY position",
    );
    for (column, whole) in [("gpu_seconds", "ledger_seconds"), ("cost", "ledger_cost")] {
        let sum: f64 = rows.iter().map(|row| number(&row[column])).sum();
        assert!((sum - number(&rows[0][whole])).abs() < 1e-6, "{column}: {rows:?}");
    }
    assert_eq!(rows[0]["outcome"], "ready");
    rows
}

#[apply(alone!)]
fn each_stage_of_a_cold_start_is_as_the_job_logged_it() {
    let Some(python) = python_with(&[]).filter(|_| is_root()) else { return };
    let driver =
        Config { context_create_us: 1_200_000, alloc_us_per_gib: 500_000, ..Config::default() };
    let bench = Bench::with(&driver);
    let mut record = bench.record(&["--quiet", "--price", "3600"]);
    record.arg(python).arg(workload("cold_start.py")).env("WEIGHTS", serve_weights().to_string());
    record.args("imports:1.5 context fetch mapped:2.5 allocate:3 work:1.2 serve:1.2".split(' '));
    let mut job =
        record.arg("sleep:1.2").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(job.stderr.take().unwrap()).lines();
    let port: u16 = said.find_map(|line| line.unwrap().parse().ok()).unwrap();
    thread::sleep(Duration::from_millis(1500));
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    server.write_all(b"?").unwrap();
    server.read_exact(&mut [0]).unwrap();
    let output = job.wait_with_output().unwrap();
    assert!(output.status.success());
    bench.share();

    let (log, rows) = (Log(serde_json::from_slice(&output.stdout).unwrap()), stages(&bench));
    let logged = [
        ("process_start", log.took("imports", "imports")),
        ("cuda_context", log.took("context", "context")),
        ("model_load", log.took("fetch", "allocate")),
        ("first_kernel", log.took("work", "work")),
        ("first_token", log.took("asked", "serve")),
        ("work", log.took("serve", "asked")),
        ("tail", log.took("sleep", "sleep")),
    ];
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["stage"])), logged.map(|(name, _)| name));
    for (row, (name, seconds)) in rows.iter().zip(logged) {
        assert_near(name, number(&row["seconds"]), seconds);
    }
    let load = &rows[2];
    assert_near("ready", number(&load["ready_seconds"]), log.took("imports", "work"));
    // The waits for mapped weights are in page faults, outside any system call (safetensors#562).
    for (part, name) in [("download", "fetch"), ("storage", "mapped"), ("vram", "allocate")] {
        assert_near(part, number(&load[format!("{part}_seconds")]), log.took(name, name));
    }
    // The child's bytes count once, although its parent inherits them.
    let bytes = number(&log.step("mapped")["bytes"]);
    let read_share = number(&load["read_bytes"]) / bytes;
    let written_share = number(&load["written_bytes"]) / f64::from(64 << 20);
    let speed = bytes / 1e6 / log.took("mapped", "mapped");
    println!(
        "{read_share:.2} of the bytes; {} MB/s, logged {speed:.1}",
        load["read_mb_per_second"]
    );
    assert!((0.85..1.3).contains(&read_share) && (0.85..1.05).contains(&written_share), "{load}");
    assert!((0.7..1.7).contains(&(number(&load["read_mb_per_second"]) / speed)), "{load}");
    assert!(load["mount"].is_string() && load["storage_kind"].is_string(), "{load}");
}

#[test]
fn a_load_before_the_context_is_found_without_privilege() {
    let Some(python) = python_with(&[]) else { return };
    let bench = Bench::shared();
    bench.write_dataset();
    let mut record = bench.record(&["--quiet", "--price", "3600"]);
    record.arg(python).arg(workload("cold_start.py"));
    record.args("imports:1.5 mapped:2.5 context allocate:1 work:2 sleep:1.5".split(' '));
    let log =
        Log(serde_json::from_slice(&succeed(&mut without_privilege(&record)).stdout).unwrap());
    let rows = stages(&bench);
    for (phase, first, last) in
        [("model_load", "mapped", "allocate"), ("work", "work", "work"), ("tail", "sleep", "sleep")]
    {
        let row = rows.iter().find(|row| row["phase"] == phase).unwrap();
        assert_near(phase, number(&row["of_phase"]), log.took(first, last));
    }
}
