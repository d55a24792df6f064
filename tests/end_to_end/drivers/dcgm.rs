//! The daemon beside a dcgm-exporter, on GPUs for which NVML has no utilization.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};
use whyidle_gpu_sim::{Config, Simulator};
use whyidle_pipeline::Timestamp;
use whyidle_testkit::python_with;

use super::daemon::{await_more, change};
use super::field::carve;
use super::{NOT_SUPPORTED, failing, seconds_of};
use crate::agent::{agent_path, pause};
use crate::bench::{Bench, assert_has, clean, number, succeed};

const ACTIVE: &str = "DCGM_FI_PROF_GR_ENGINE_ACTIVE";

/// A loopback server that ends with the test process.
struct Exporter {
    port: u16,
    requests: Arc<AtomicUsize>,
}

impl Exporter {
    /// `answer` gives the status line's end and any headers, then the body.
    fn new(answer: impl Fn() -> (String, String) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let (port, requests) =
            (listener.local_addr().unwrap().port(), Arc::<AtomicUsize>::default());
        let counted = Arc::clone(&requests);
        let serve = Arc::new(move |mut client: TcpStream| -> io::Result<()> {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            counted.fetch_add(1, SeqCst);
            let (head, body) = answer();
            let length = body.len();
            write!(client, "HTTP/1.1 {head}\r\nContent-Length: {length}\r\n\r\n{body}")
        });
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let serve = Arc::clone(&serve);
                thread::spawn(move || serve(client));
            }
        });
        Self { port, requests }
    }

    fn of(page: impl Fn() -> String + Send + Sync + 'static) -> Self {
        Self::new(move || ("200 OK".into(), page()))
    }

    fn config(&self, interval_seconds: f64) -> String {
        format!("[dcgm]\nurl = '127.0.0.1:{}'\ninterval_seconds = {interval_seconds}", self.port)
    }
}

fn busy_seconds(simulator: &Simulator, engine: u32, from_us: i64, to_us: i64) -> f64 {
    let intervals = simulator.busy_intervals(engine).unwrap();
    let inside =
        intervals.iter().map(|busy| (busy.end.min(to_us) - busy.start.max(from_us)).max(0));
    inside.sum::<i64>() as f64 / 1e6
}

/// As the real one: every two seconds, the mean of the two before. Each slice has two pods.
fn measuring(simulator: Simulator) -> Exporter {
    Exporter::of(move || {
        let (uuid, end_us) = (simulator.gpu_uuid(0), Timestamp::now().0 / 2_000_000 * 2_000_000);
        let mut page = format!("DCGM_FI_DEV_POWER_USAGE{{UUID=\"{uuid}\"}} {}\n", end_us % 997);
        for (instance, engine, pod) in [(1, 1, "a"), (1, 1, "b"), (3, 2, "c"), (3, 2, "d")] {
            let mean = busy_seconds(&simulator, engine, end_us - 2_000_000, end_us) / 2.0;
            page += &format!(
                "{ACTIVE}{{UUID=\"{uuid}\",GPU_I_ID=\"{instance}\",pod=\"{pod}\"}} {mean:.6}\n"
            );
        }
        page + &format!("{ACTIVE}{{UUID=\"{uuid}\"}} 0.9\n")
    })
}

fn without_utilization(gpus: u32) -> Bench {
    let calls = ["nvmlDeviceGetSamples", "nvmlDeviceGetUtilizationRates"];
    Bench::shared_with(&Config { gpus, ..failing(&calls, NOT_SUPPORTED) })
}

#[test]
fn the_slices_of_an_a100_get_their_busy_time_when_it_happened() {
    let Some(python) = python_with(&[]) else { return };
    let bench = Bench::shared_with(&Config { gpus: 3, ..Config::default() });
    change(&bench, carve);
    let exporter = measuring(bench.simulator.clone());
    let agent = bench.agent(&exporter.config(2.0));
    await_more(&agent, &bench.simulator.gpu_uuid(0), "idle", 1.5);
    bench.job(&[], &python, &["pulses.py", "1", "0.3", "0.1"], 4).child.wait().unwrap();
    pause(5.0);
    assert!(!agent.stop().contains("dcgm"));

    let row = bench.row(&format!(
        "WITH work AS (SELECT *, gpu_seconds * 7 / 3 AS seconds FROM timeline WHERE state = 'busy')
         SELECT sum(seconds) AS busy, sum(seconds * (epoch(ts) + 0.5)) / sum(seconds) AS middle,
                list(DISTINCT (mig_uuid = '{}') || ' ' || confidence) AS kinds,
                sum(seconds) FILTER (run IS NOT NULL) AS owned,
                (SELECT count(*) FROM timeline WHERE resource LIKE 'NVML hides%') AS hidden,
                (SELECT sum(gpu_seconds) * 7 / 5 FROM timeline WHERE resource LIKE '%not measured it yet') AS tail,
                (SELECT sum(gpu_seconds) FROM timeline WHERE state = 'unobserved' AND resource NOT LIKE '%yet') AS lost,
                (SELECT count(*) FROM (
                     FROM evidence.mig_samples QUALIFY ts <> lag(end_ts) OVER (PARTITION BY mig_uuid ORDER BY ts)
                 )) AS seams
         FROM work",
        bench.simulator.mig_uuid(1)
    ));
    let truth = bench.simulator.busy_intervals(1).unwrap();
    let middle = (truth[0].start + truth[truth.len() - 1].end) as f64 / 2e6;
    let busy = busy_seconds(&bench.simulator, 1, 0, i64::MAX);
    assert!((number(&row["busy"]) / busy - 1.0).abs() < 0.15, "{busy}: {row}");
    // Dating a value from its scrape onward would put the work two seconds late.
    assert!((number(&row["middle"]) - middle).abs() < 1.0, "{middle}: {row}");
    assert!(number(&row["owned"]) > busy / 2.0, "{row}");
    assert!(number(&row["tail"]) < 3.0 && row["lost"].as_f64().unwrap_or(0.0) < 1.5, "{row}");
    assert_eq!(
        [&row["kinds"], &row["hidden"], &row["seams"]],
        [&json!(["true medium"]), &json!(0), &json!(0)]
    );
}

#[test]
fn nvmls_own_figures_win_and_the_exporter_is_then_not_even_asked() {
    let bench = Bench::shared_with(&Config { gpus: 4, ..Config::default() });
    change(&bench, |live| {
        carve(live);
        live.has_gpm = true;
    });
    let exporter = Exporter::of(String::new);
    let agent = bench.agent(&exporter.config(0.5));
    await_more(&agent, &bench.simulator.gpu_uuid(0), "idle", 2.0);
    agent.stop();
    assert_eq!(exporter.requests.load(SeqCst), 0);
}

#[test]
fn a_whole_card_is_measured_between_outages_and_each_problem_is_told_once() {
    let bench = without_utilization(2);
    let [card, blank] = [0, 1].map(|index| bench.simulator.gpu_uuid(index));
    let page = format!(
        "DCGM_FI_DEV_GPU_UTIL{{UUID=\"{card}\"}} 25\nDCGM_FI_DEV_GPU_UTIL{{UUID=\"{blank}\"}} 2147483634\n"
    );
    let status = Arc::new(Mutex::new("200 OK"));
    let shared = Arc::clone(&status);
    let exporter = Exporter::new(move || (shared.lock().unwrap().to_string(), page.clone()));
    let agent = bench.agent(&exporter.config(0.5));
    for (next, state, seconds) in
        [("503 Unavailable", "busy", 0.4), ("200 OK", "unobserved", 1.0)].repeat(2)
    {
        await_more(&agent, &card, state, seconds);
        *status.lock().unwrap() = next;
    }
    let log = agent.stop();
    assert_eq!(
        [log.matches("503 Service").count(), log.matches("for this device").count()],
        [1, 1],
        "{log}"
    );

    let row = bench.row(&format!(
        "SELECT sum(gpu_seconds) FILTER (state = 'busy') AS busy, sum(gpu_seconds) FILTER (state = 'idle') AS idle,
                sum(gpu_seconds) FILTER (gpu_uuid = '{card}' AND resource LIKE '%HTTP error') AS down,
                sum(gpu_seconds) FILTER (gpu_uuid = '{blank}' AND resource LIKE '%for this device') AS blank,
                (SELECT count(*) FROM events WHERE kind = 'dcgm_problem') AS events,
                (SELECT list(DISTINCT method) FROM evidence.gpu_samples) AS methods
         FROM ledger"
    ));
    assert!((number(&row["idle"]) / number(&row["busy"]) - 3.0).abs() < 1e-3, "{row}");
    assert!(number(&row["down"]) > 1.0 && number(&row["blank"]) > 2.0, "{row}");
    assert_eq!([&row["events"], &row["methods"]], [&json!(2), &json!(["dcgm"])]);
}

#[test]
fn an_exporter_that_hangs_delays_neither_sampling_nor_the_end() {
    let bench = without_utilization(1);
    let exporter = Exporter::of(|| {
        pause(60.0);
        String::new()
    });
    let agent = bench.agent(&exporter.config(30.0));
    agent.wait_until("a warning", |agent| agent.log().contains("dcgm-exporter does not answer"));
    assert_eq!(agent.stop().matches("dcgm-exporter").count(), 1);
    let row = bench.row(
        "SELECT (SELECT max(gap) FROM (SELECT epoch(ts - lag(ts) OVER (ORDER BY ts)) AS gap FROM evidence.gpu_states)) AS gap,
                sum(gpu_seconds) FILTER (resource = 'dcgm-exporter does not answer') AS told FROM ledger",
    );
    assert!(number(&row["gap"]) < 4.0 && number(&row["told"]) > 5.0, "{row}");
    assert_eq!(seconds_of(&bench, "state <> 'unobserved'"), 0.0);
}

#[test]
fn the_doctor_tells_a_good_exporter_from_each_bad_one_and_goes_nowhere_else() {
    let bench = Bench::shared_with(&Config { gpus: 3, ..Config::default() });
    let elsewhere = Exporter::of(String::new);
    let examine = |port: u16| -> Value {
        let mut doctor = clean(agent_path());
        doctor.args(["doctor", "--format", "json", "--nvml-lib"]).arg(bench.simulator.nvml_path());
        doctor.arg("--spool").arg(bench.path("spool")).env("WHYIDLE_TRACE_MODE", "off");
        doctor.env("WHYIDLE_DCGM_URL", format!("http://127.0.0.1:{port}"));
        for name in ["http_proxy", "HTTP_PROXY", "ALL_PROXY"] {
            doctor.env(name, format!("http://127.0.0.1:{}", elsewhere.port));
        }
        doctor.env_remove("no_proxy").env_remove("NO_PROXY");
        let report: Value = serde_json::from_slice(&succeed(&mut doctor).stdout).unwrap();
        report["checks"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["check"] == "dcgm")
            .unwrap()
            .clone()
    };
    let good = examine(measuring(bench.simulator.clone()).port);
    assert_has(&good.to_string(), &["\"ok\"", "1 GPU and 2 MIG instances"]);

    let moved = format!("302 Found\r\nLocation: http://127.0.0.1:{}/metrics", elsewhere.port);
    let cut_short = "200 OK\r\nTransfer-Encoding: chunked";
    let own = bench.agent("[metrics]\ndcgm_names = true");
    let bad = [
        (Exporter::new(move || (moved.clone(), String::new())).port, "302"),
        (Exporter::new(|| (cut_short.into(), "ff\r\nDCGM".into())).port, "does not answer"),
        (Exporter::of(|| "# \n".repeat(3 << 20)).port, "over 8 MiB"),
        (Exporter::of(|| "<html>".into()).port, "no DCGM metrics"),
        (Exporter::of(|| "DCGM_FI_DEV_GPU_TEMP{UUID=\"a\"} 40".into()).port, ACTIVE),
        (own.port, "names a whyidle agent"),
    ];
    for (port, message) in bad {
        assert_has(&examine(port).to_string(), &["\"warn\"", message]);
    }
    assert_eq!(elsewhere.requests.load(SeqCst), 0);
}
