//! `whyidle top --once`, the end of DATA that it reads, and its terminal. src/top/tests.rs has the screen.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;
use whyidle_pipeline::tables::*;
use whyidle_pipeline::{
    Caching, Catalog, Data, Evidence, Filter, Origin, Spooling, Tail, Timestamp, Writer,
};

use crate::fleet::{Fleet, MINUTE, Node};
use crate::sql::{priced, traced, wait};

fn picked(object: &Value, keys: &str) -> Value {
    let round = |value: &Value| match value.as_f64() {
        Some(number) if value.is_f64() => json!((number * 1000.0).round() / 1000.0),
        _ => value.clone(),
    };
    keys.split(' ').map(|key| round(object.get(key).expect(key))).collect()
}

#[test]
fn each_gpu_shows_its_own_last_moments_and_says_that_they_are_past() {
    // The job called a server, then read. The kernel's evidence stops two seconds before the GPU's.
    let mut node = priced("a", "2026-03-02T10:00:00Z", MINUTE);
    traced(&mut node, 0, "train", MINUTE, None);
    wait(&mut node, 0, ("outbound_socket", "10.0.0.5:443"), [0, 45_000]);
    wait(&mut node, 0, ("file", "/data"), [45_000, 58_000]);
    node.steady_gpu(0, "L4", Some(25)).steady_gpu(1, "L4", Some(0)).steady_gpu(2, "L4", None);
    let (ts, gpu_uuid) = (node.at(59_500), node.uuid(0));
    let (power_mw, temperature_c) = (Some(55_000), Some(48));
    node.add(GpuState { ts, gpu_uuid, power_mw, temperature_c, ..GpuState::default() });
    let mut stopped = priced("b", "2026-03-02T10:05:00Z", MINUTE);
    let (ts, kind) = (stopped.at(MINUTE), "agent_stopped".into());
    stopped.steady_gpu(0, "L4", Some(100)).add(Event { ts, kind, ..Event::default() });
    let mut long_gone = priced("c", "2026-02-02T10:00:00Z", MINUTE);
    long_gone.steady_gpu(0, "L4", Some(100));

    let output = Fleet::new(&[node, stopped, long_gone]).run("top", &["--format", "json"]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let top: Value = serde_json::from_slice(&output.stdout).unwrap();
    let gpus = top["gpus"].as_array().unwrap();
    let keys =
        "gpu_uuid end is_live seconds busy_share cause resource cost_per_hour idle_cost_per_hour";
    let (first, last) = ("2026-03-02T10:01:00+00:00", "2026-03-02T10:06:00+00:00");
    let expected = json!([
        ["GPU-a-0", first, false, 10.0, 0.25, "storage", "/data", 60.0, 45.0],
        ["GPU-a-1", first, false, 10.0, 0.0, "unallocated", null, 60.0, 60.0],
        ["GPU-a-2", first, false, 10.0, null, "unobserved", "no samples from NVML", 60.0, 0.0],
        ["GPU-b-0", last, false, 10.0, 1.0, "busy", null, 60.0, 0.0],
    ]);
    assert_eq!(gpus.iter().map(|gpu| picked(gpu, keys)).collect::<Value>(), expected);
    assert_eq!(
        picked(&gpus[0], "wait_chain power_watts temperature_c"),
        json!(["feeder train <- file I/O on /data", 55.0, 48])
    );
    let causes = gpus[0]["causes"].as_array().unwrap().iter().map(|it| picked(it, "cause share"));
    assert_eq!(causes.collect::<Value>(), json!([["storage", 0.75], ["busy", 0.25]]));
    assert_eq!(gpus[0]["owners"][0]["workload"], "train");
    assert_eq!(gpus[0]["history"], json!([vec![None; 2], vec![Some(0.25); 58]].concat()));
    // The host whose agent has stopped is left out.
    assert_eq!(picked(&top["totals"], "cost_per_hour idle_cost_per_hour"), json!([180.0, 105.0]));
    assert_eq!(top["is_live"], false);
}

#[test]
fn a_log_s_last_moments_are_its_last_and_a_rank_that_spins_is_not_called_busy() {
    let (kind, source, price_per_hour) = ("import".into(), "import".into(), Some(60.0));
    let import = Recording { kind, source, price_per_hour, ..Recording::default() };
    let mut log = Node::new("log", "log", "2026-03-02T08:00:00Z", 0..121 * MINUTE, import);
    log.gpu(0, "L4");
    for (ms, busy) in [([0, 121 * MINUTE - 5000], 100), ([121 * MINUTE - 5000, 121 * MINUTE], 20)] {
        let ([ts, end_ts], gpu_uuid) = (ms.map(|ms| log.at(ms)), log.uuid(0));
        let (busy_percent, method) = (Some(busy), "import".into());
        log.add(GpuSample { ts, end_ts, gpu_uuid, busy_percent, method, ..GpuSample::default() });
    }
    // Two ranks work for half a minute. Then the second stops, and the first spins.
    let mut job = priced("job", "2026-03-02T10:00:00Z", MINUTE);
    job.pod("train", &[]);
    for (gpu, later) in [(0, [100, 0, 95]), (1, [0, 0, 60])] {
        job.gpu(gpu, "L4").process(gpu as i64, "train");
        for ms in (0..MINUTE).step_by(1000) {
            let [busy, memory, watts] = if ms < 30_000 { [95, 45, 340] } else { later };
            let (ts, end_ts, gpu_uuid) = (job.at(ms), job.at(ms + 1000), job.uuid(gpu));
            let (busy_percent, memory_busy_percent) = (Some(busy), Some(memory));
            let sample = GpuSample { busy_percent, memory_busy_percent, ..GpuSample::default() };
            job.add(GpuSample { ts, end_ts, gpu_uuid: gpu_uuid.clone(), ..sample });
            let (power_mw, holder_count) = (Some(watts * 1000), Some(1));
            let state = GpuState { ts, power_mw, holder_count, ..GpuState::default() };
            job.add(GpuState { gpu_uuid: gpu_uuid.clone(), ..state });
            let (process, kind) = (gpu as i64, "compute".into());
            job.add(GpuHolder { ts, gpu_uuid, process, kind, ..GpuHolder::default() });
        }
    }

    let output = Fleet::new(&[log, job]).run("top", &["--format", "json"]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let top: Value = serde_json::from_slice(&output.stdout).unwrap();
    let keys = "seconds busy_share cause resource idle_cost_per_hour";
    let (spinning, imported) = (&top["gpus"][0], &top["gpus"][2]);
    assert_eq!(
        picked(spinning, keys),
        json!([10.0, 1.0, "suspected_stall", "GPU-job-1 of job", 0.0])
    );
    assert_eq!(
        picked(imported, keys),
        json!([10.0, 0.6, "unknown", "imported: no kernel evidence", 24.0])
    );
    assert_eq!(imported["history"], json!([vec![1.0; 55], vec![0.2; 5]].concat()));
}

/// A flush of a daemon that began at `start`, in minutes from midnight.
fn flush(writer: &mut Writer, host: &str, start: i64, end: i64) {
    let origin = Origin { cluster: "lab".into(), host: host.into() };
    let (ts, end_ts) = (minute(start), minute(end));
    let mut evidence = Evidence::new(host, &origin);
    evidence.add([Recording { ts, end_ts, ..Recording::default() }]);
    evidence.add([GpuSample { ts: minute(end - 1), end_ts, ..GpuSample::default() }]);
    writer.append(&evidence).unwrap();
}

fn minute(minute: i64) -> Timestamp {
    Timestamp((20_000 * 1440 + minute) * 60_000_000)
}

/// The segments that it has samples of.
fn segments(tail: &mut Tail, until: Option<i64>) -> Vec<String> {
    tail.refresh(&Filter { until: until.map(minute), ..Filter::default() }).unwrap();
    let (data, scratch) = (Data::parse(&tail.folder()).unwrap(), TempDir::new().unwrap());
    let catalog = Catalog::open(&data, &Filter::default(), scratch.path()).unwrap();
    let stem = |path: &Path| path.file_stem().unwrap().to_string_lossy().into_owned();
    let stored = catalog.files().filter(|(table, _)| table.name == "gpu_samples");
    let stored = stored.map(|(_, path)| stem(path)).filter(|name| !name.starts_with("spooled"));
    let spooled = fs::read_dir(tail.folder().join("_spool")).unwrap();
    let mut names: Vec<_> = stored.chain(spooled.map(|it| stem(&it.unwrap().path()))).collect();
    names.sort();
    names
}

#[test]
fn a_refresh_reads_as_little_of_an_old_dataset_as_of_a_new_one() {
    let (folder, scratch) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let data = Data::parse(folder.path()).unwrap();
    let mut tail = Tail::new(&data, &Caching::default(), scratch.path());
    let [mut busy, mut silent] = ["busy", "silent"].map(|name| Writer::open(&data, name).unwrap());
    flush(&mut silent, "silent", 0, 5);
    silent.finish().unwrap();
    for end in 1..=12 {
        flush(&mut busy, "busy", 0, 5 * end);
        busy.upload().unwrap();
    }
    flush(&mut busy, "busy", 0, 61);
    assert_eq!(segments(&mut tail, None), ["busy-000012", "busy-000013", "silent-000001"]);
    busy.finish().unwrap();
    assert_eq!(segments(&mut tail, Some(21)), ["busy-000004", "busy-000005", "silent-000001"]);
}

#[test]
fn a_spool_s_last_segment_outlasts_its_upload() {
    let (folder, scratch) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let [data, spool] = ["data", "spool"].map(|name| folder.path().join(name));
    let spooling = Spooling { folder: Some(spool.clone()), ..Spooling::default() };
    let mut writer = Writer::open_with(&Data::parse(&data).unwrap(), "w", &spooling).unwrap();
    let mut tail = Tail::new(&Data::parse(&spool).unwrap(), &Caching::default(), scratch.path());
    flush(&mut writer, "host", 0, 1);
    assert_eq!(segments(&mut tail, None), ["w-000001"]);
    assert!(!tail.refresh(&Filter::default()).unwrap());
    flush(&mut writer, "host", 0, 2);
    assert!(tail.refresh(&Filter::default()).unwrap());
    writer.upload().unwrap();
    assert_eq!(fs::read_dir(&spool).unwrap().count(), 0);
    assert_eq!(segments(&mut tail, None), ["w-000001"]);
}

#[cfg(target_os = "linux")]
#[test]
fn with_no_data_it_watches_the_gpus_itself_and_keeps_nothing() {
    use whyidle_gpu_sim::{Config, Simulator};

    let (driver, temporary) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let config = Config { gpus: 2, ..Config::default() };
    let simulator = Simulator::install(driver.path(), &config).unwrap();
    let top = |library: &Path| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_whyidle"));
        command
            .env_clear()
            .env("TMPDIR", temporary.path())
            .args(["top", "--nvml-lib"])
            .arg(library);
        let off = [("KUBERNETES_MODE", "off"), ("TRACE_MODE", "off"), ("DOCKER_ENABLED", "false")];
        for (name, value) in off.into_iter().chain([("SLURM_ENABLED", "false")]) {
            command.env(format!("WHYIDLE_{name}"), value);
        }
        let output = command.output().unwrap();
        assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (output.status.success(), text)
    };
    let (is_ok, text) = top(&simulator.nvml_path());
    assert!(is_ok && text.matches("Simulated").count() == 2, "{text}");
    crate::fleet::assert_has(&text, &["watched by top", "2 GPUs", "Cost unknown", "SIMULATED"]);
    let (is_ok, text) = top(&driver.path().join("absent.so"));
    assert!(!is_ok && text.contains("cannot watch this host's GPUs"), "{text}");
}

#[cfg(target_os = "linux")]
#[test]
fn the_terminal_is_given_back_however_it_ends() {
    use std::os::unix::process::ExitStatusExt;

    use crate::terminal::{Terminal, whyidle};

    const TAKEN: &str = "\x1b[?1049h";
    const GIVEN_BACK: &str = "\x1b[?1049l\x1b[?25h";
    let (data, temporary) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let start = |data: &Path| {
        let mut command = whyidle("xterm");
        command.env("TMPDIR", temporary.path()).args(["top", "--data"]).arg(data);
        let mut terminal = Terminal::start(command);
        terminal.wait_for(TAKEN);
        terminal
    };
    let finish = |terminal: &mut Terminal| {
        let (status, text) = terminal.finish();
        assert!(terminal.is_cooked() && fs::read_dir(temporary.path()).unwrap().count() == 0);
        (status.code(), status.signal(), text.rsplit_once(GIVEN_BACK).unwrap().1.to_owned())
    };
    for key in ["q", "\x03"] {
        let mut terminal = start(data.path());
        assert!(!terminal.is_cooked());
        assert_eq!(finish(terminal.type_in(key)), (Some(0), None, String::new()));
    }
    for (name, number) in [("TERM", libc::SIGTERM), ("INT", libc::SIGINT), ("HUP", libc::SIGHUP)] {
        assert_eq!(finish(start(data.path()).signal(name)), (None, Some(number), String::new()));
    }
    // With no shell to wake it, Ctrl-Z does not stop a process.
    let mut suspended = start(data.path());
    suspended.type_in("\x1a").wait_for(GIVEN_BACK).wait_for(TAKEN).wait_for("Waiting");
    assert_eq!(finish(suspended.type_in("q")).0, Some(0));
    let (code, _, message) = finish(&mut start(&data.path().join("absent")));
    assert!(code == Some(1) && message.contains("absent"), "{message}");
}
