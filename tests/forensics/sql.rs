//! `whyidle sql`: its examples, its scripts and its prompt. A GPU costs 60 an hour, so that money reads
//! as GPU-minutes.

use std::io::Write;
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};
use whyidle_pipeline::tables::*;

use crate::fleet::{Fleet, MINUTE, Node, assert_has};

/// A traced run of one process and thread, all with the same name, that lasts for `span_ms`.
pub fn traced(node: &mut Node, process: i64, name: &str, span_ms: i64, exit_code: Option<i32>) {
    let (ts, ended_at) = (node.at(0), exit_code.map(|_| node.at(span_ms)));
    let (run, workload, kind) = (name.to_owned(), name.to_owned(), "pod".into());
    node.add(Process {
        ts,
        process,
        pid: process as i32,
        name: Some(name.into()),
        run: Some(name.into()),
        traced: true,
        started_at: Some(ts),
        ended_at,
        ..Process::default()
    });
    node.add(Run {
        ts,
        run,
        workload,
        kind,
        started_at: ts,
        ended_at,
        exit_code,
        ..Run::default()
    });
    let (thread, name) = (process, name.into());
    node.add(Thread { ts, thread, process, name, started_at: ts, ended_at, ..Thread::default() });
}

pub fn wait(node: &mut Node, thread: i64, (state, resource): (&str, &str), ms: [i64; 2]) {
    let ([ts, end_ts], resource) = (ms.map(|ms| node.at(ms)), Some(resource.into()));
    let state = state.into();
    node.add(ThreadSpan { ts, end_ts, thread, state, resource, ..ThreadSpan::default() });
}

pub fn priced(host: &str, epoch: &str, span_ms: i64) -> Node {
    let (kind, source) = ("agent".into(), "ebpf".into());
    let recording = Recording { kind, source, price_per_hour: Some(60.0), ..Recording::default() };
    Node::new(&format!("{host} {epoch}"), host, epoch, 0..span_ms, recording)
}

/// Six minutes from 23:58 in Dhaka. On GPU 0 a job works for one, reads for three,
/// calls for two and fails. GPU 1 is given to a notebook. GPU 2 is free, and unobserved for three.
fn fleet() -> Fleet {
    let (mut node, end) = (priced("n", "2026-03-02T17:58:00Z", 6 * MINUTE), 6 * MINUTE);
    traced(&mut node, 1, "train", end, Some(1));
    wait(&mut node, 1, ("file", "/data"), [0, 4 * MINUTE]);
    wait(&mut node, 1, ("outbound_socket", "10.0.0.5:443"), [4 * MINUTE, end]);
    let (ts, gpu_uuid, gpu_model) = (node.at(0), node.uuid(0), Some("L4".into()));
    node.add(Gpu { ts, gpu_uuid, gpu_model, memory_total_bytes: Some(24 << 30), ..Gpu::default() });
    node.sample(0, 0..MINUTE, Some(100)).sample(0, MINUTE..end, Some(0));
    node.label(Some("train"), &[("team", "vision")]);
    (0..end).step_by(1000).fold(&mut node, |node, ms| node.poll(0, ms, &[(1, 1, None)]));
    let (ts, gpu_uuid) = (node.at(500), node.uuid(0));
    node.add(GpuState { ts, gpu_uuid, memory_used_bytes: Some(6 << 30), ..GpuState::default() });
    node.steady_gpu(1, "L4", Some(0)).tenant(1, "notebook", &[("team", "research")]);
    node.gpu(2, "L4").sample(2, 0..3 * MINUTE, Some(0));
    (0..end).step_by(1000).fold(&mut node, |node, ms| node.poll(2, ms, &[]));
    let (ts, gpu_uuid, kind) = (node.at(MINUTE), Some(node.uuid(0)), "xid".into());
    node.add(Event { ts, gpu_uuid, kind, xid: Some(13), count: 1, ..Event::default() });
    Fleet::new(&[node])
}

/// Hours become minutes, and sums lose their noise.
fn row_in_minutes(row: &serde_json::Map<String, Value>, columns: &str) -> Value {
    let cell = |name: &str| match row.get(name).unwrap_or_else(|| panic!("no {name} in {row:?}")) {
        Value::Number(number) => {
            let scale = if name.ends_with("hours") { 60.0 } else { 1.0 };
            json!((number.as_f64().unwrap() * scale).round() as i64)
        }
        other => other.clone(),
    };
    columns.split(' ').map(cell).collect()
}

#[test]
fn every_example_answers_its_question() {
    let cases = json!([
        [
            "idle-causes",
            "cause gpu_hours percent_of_idle cost",
            [
                ["allocated_unused", 6, 43, 6],
                ["storage", 3, 21, 3],
                ["unallocated", 3, 21, 3],
                ["network", 2, 14, 2]
            ]
        ],
        [
            "teams",
            "team gpu_hours busy_percent cost idle_cost",
            [["research", 6, 0, 6, 6], ["vision", 6, 17, 6, 5], [null, 3, null, 3, 0]]
        ],
        [
            "workloads",
            "workload idle_gpu_hours idle_cost main_cause",
            [["notebook", 6, 6, "allocated_unused"], ["train", 5, 5, "storage"]]
        ],
        [
            "gpus",
            "gpu_uuid gpu_hours busy_percent idle_cost",
            [["GPU-n-1", 6, 0, 6], ["GPU-n-2", 6, 0, 3], ["GPU-n-0", 6, 17, 5]]
        ],
        [
            "daily",
            "day gpu_hours busy_percent cost idle_cost",
            [["2026-03-02", 6, 17, 6, 5], ["2026-03-03", 12, 0, 12, 9]]
        ],
        ["hour-of-day", "hour idle_percent idle_gpu_hours", [[0, 100, 9], [23, 83, 5]]],
        [
            "unused-allocations",
            "team workload gpus gpu_hours cost",
            [["research", "notebook", 1, 6, 6]]
        ],
        [
            "longest-idle",
            "started_at minutes workload cause cost",
            [
                ["2026-03-02T23:58:00+06:00", 6, "notebook", "allocated_unused", 6],
                ["2026-03-02T23:59:00+06:00", 5, "train", "storage", 5]
            ]
        ],
        [
            "slow-dependencies",
            "cause resource workloads gpu_hours",
            [["storage", "/data", 1, 3], ["network", "10.0.0.5:443", 1, 2]]
        ],
        [
            "wait-chains",
            "chain gpu_hours",
            [["feeder train <- file I/O on /data", 3], ["feeder train <- call to 10.0.0.5:443", 2]]
        ],
        ["failed-runs", "run exit_code gpu_hours cost", [["train", 1, 6, 6]]],
        ["gpu-faults", "gpu_uuid kind xid is_fatal events", [["GPU-n-0", "xid", 13, false, 1]]],
        ["memory-headroom", "gpu_uuid peak_gib total_gib peak_percent", [["GPU-n-0", 6, 24, 25]]],
        ["coverage", "cause missing gpu_hours", [["unobserved", "no samples from NVML", 3]]],
    ]);
    let (fleet, cases) = (fleet(), cases.as_array().unwrap());
    let listed = fleet.run("sql", &["--examples", "--format", "json"]);
    let listed: Vec<Value> = serde_json::from_slice(&listed.stdout).unwrap();
    let names: Vec<_> = listed.iter().map(|example| example["name"].as_str().unwrap()).collect();
    assert_eq!(names, cases.iter().map(|case| case[0].as_str().unwrap()).collect::<Vec<_>>());

    let mut flags = vec!["--format", "json", "--tz", "Asia/Dhaka"];
    flags.extend(names.iter().flat_map(|name| ["--example", name]));
    let output = fleet.run("sql", &flags);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let answers = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    let answers: Vec<Vec<_>> = answers.map(Result::unwrap).collect();
    assert_eq!(answers.len(), cases.len());
    for (case, rows) in cases.iter().zip(answers) {
        let rows = rows.iter().map(|row| row_in_minutes(row, case[1].as_str().unwrap()));
        assert_eq!(rows.collect::<Value>(), case[2], "{}", case[0]);
    }
}

/// With nothing to send, its stdin stays open until it has ended.
fn piped(fleet: &Fleet, flags: &[&str], stdin: Option<&str>) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_whyidle"));
    command.args(["sql", "--format", "csv", "--data"]).arg(fleet.path("data")).args(flags);
    // Written before it starts, so that no load on this machine makes it late.
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(stdin.unwrap_or_default().as_bytes()).unwrap();
    let _open = stdin.is_none().then_some(writer);
    command.stdin(reader).stderr(Stdio::piped()).output().unwrap()
}

fn texts(output: Output) -> (Option<i32>, String, String) {
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code(), text(output.stdout), text(output.stderr))
}

#[test]
fn a_script_prints_each_result_and_stops_at_the_line_that_fails() {
    let fleet = fleet();
    let script = "CREATE TABLE t AS SELECT 'a;b' AS x; -- it's one\nFROM t;\n\
                  SELECT count(*) AS \"Count\" FROM t;\n\nFROM nowhere;\nSELECT 'not reached'";
    let (code, stdout, stderr) = texts(piped(&fleet, &[], Some(script)));
    assert_eq!((code, stdout.as_str()), (Some(1), "x\na;b\n\nCount\n1\n"));
    assert_has(&stderr, &["stdin, line 5", "nowhere"]);

    let utf16: Vec<_> =
        "\u{feff}SELECT 'é' AS x".encode_utf16().flat_map(u16::to_le_bytes).collect();
    std::fs::write(fleet.path("q.sql"), utf16).unwrap();
    assert_eq!(texts(fleet.run("sql", &["q.sql"])).1, "x\né\n");

    std::fs::write(fleet.path("binary.sql"), b"PAR1\0\xff").unwrap();
    for (flags, problem) in [
        (&["-f", "binary.sql"][..], "binary.sql is not text"),
        (&["-f", "absent.sql"], "cannot read absent.sql"),
        (&["-f", "/dev/zero"], "over 16 MiB"),
        (&["-"], "stdin holds no SQL statement"),
        (&["-f", "q.sql", "FROM runs"], "cannot be used with"),
        (&["--example", "none"], "the examples are idle-causes"),
    ] {
        let (code, stdout, stderr) = texts(fleet.run("sql", flags));
        assert!(code != Some(0) && stdout.is_empty() && stderr.contains(problem), "{stderr}");
    }
}

#[test]
fn a_stdin_that_stays_open_and_silent_lists_the_views() {
    let (code, stdout, stderr) = texts(piped(&fleet(), &[], None));
    assert!(code == Some(0) && stdout.starts_with("name,description,columns\nledger,"), "{stderr}");
    assert_has(&stderr, &["no SQL has come on stdin"]);
}

#[cfg(target_os = "linux")]
#[test]
fn the_prompt_stops_a_query_at_ctrl_c_and_recalls_it_in_the_next_session() {
    use crate::terminal::{Terminal, whyidle};

    let fleet = fleet();
    fleet.write("my.sql", "SELECT 'from a ' || 'file'");
    let prompt = || {
        let mut command = whyidle("xterm");
        command.current_dir(fleet.path("")).args(["sql", "--data", "data"]);
        command.env("XDG_STATE_HOME", fleet.path("state"));
        let mut terminal = Terminal::start(command);
        terminal.wait_for("whyidle> ");
        terminal
    };
    let mut first = prompt();
    first.type_in("SELECT 'be' || 'gun'; SELECT sum(hash(range)) FROM range(1e15::BIGINT);\r");
    first.wait_for("begun").signal("INT").wait_for("stopped").wait_for("whyidle> ");
    first.type_in(".read my.sql\r").wait_for("from a file").wait_for("whyidle> ");
    assert!(first.type_in("\x04").finish().0.success() && first.is_cooked());
    prompt().type_in("\x1b[A").wait_for(".read my.sql").type_in("\x1b[A").wait_for("range(1e15");
}
