//! Marks from the shell, the Python helper and OpenTelemetry, under `record` and the daemon.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::net::UnixListener;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use whyidle_testkit::python_with;

use crate::agent::Job;
use crate::bench::{
    Bench, NOBODY, WHYIDLE, assert_has, clean, is_root, number, refusal, stderr, stdout, succeed,
    whyidle, workload,
};

const SOCKET: &str = "WHYIDLE_MARKS_SOCKET";
const SDK: [&str; 2] = ["opentelemetry.sdk", "opentelemetry.exporter.otlp.proto.http"];

fn package() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("python")
}

/// Gives `command` a script that has `$W` for whyidle, and `job` for `marking.py`.
fn script<'a>(command: &'a mut Command, python: &Path, text: &str) -> &'a mut Command {
    command.args(["sh", "-ec", &format!("job() {{ \"$PYTHON\" \"$JOB\" \"$@\"; }}\n{text}")]);
    command.env("W", WHYIDLE).env("PYTHON", python).env("JOB", workload("marking.py"));
    let ours = ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"];
    ours.into_iter().fold(command, Command::env_remove).env("no_proxy", "127.0.0.1")
}

/// What was stored for each name, and how many marks were dropped for each reason.
struct Stored {
    marks: BTreeMap<String, Value>,
    drops: Value,
}

impl Stored {
    fn of(bench: &Bench) -> Self {
        let mut rows = bench.rows(
            "SELECT mark AS name, count(*) AS count, epoch(min(started_at)) AS start, epoch(max(ended_at)) AS end,
                    bool_or(is_open) AS is_open, string_agg(DISTINCT source) AS source,
                    string_agg(DISTINCT run) AS run, count(pid) > 0 AS has_process
             FROM marks GROUP BY mark
             UNION ALL BY NAME
             SELECT detail, sum(count)::BIGINT AS count FROM events WHERE kind = 'marks_dropped' GROUP BY ALL",
        );
        let text = |row: &Value, column: &str| row[column].as_str().unwrap().to_owned();
        let drops = rows.extract_if(.., |row| row["name"].is_null());
        let drops = drops.map(|row| (text(&row, "detail"), row["count"].clone())).collect();
        Self { marks: rows.into_iter().map(|row| (text(&row, "name"), row)).collect(), drops }
    }

    fn names(&self) -> String {
        Vec::from_iter(self.marks.keys().cloned()).join(", ")
    }

    fn dropped(&self, reason: &str) -> f64 {
        let mut drops = self.drops.as_object().unwrap().iter();
        drops.find(|(detail, _)| detail.contains(reason)).map_or(0.0, |(_, count)| number(count))
    }

    fn seconds(&self, name: &str) -> f64 {
        number(&self.marks[name]["end"]) - number(&self.marks[name]["start"])
    }

    /// Each is a name and `start` or `end`.
    #[track_caller]
    fn assert_in_order(&self, edges: &[(&str, &str)]) {
        let times = edges.iter().map(|(name, edge)| number(&self.marks[*name][edge]));
        assert!(times.is_sorted(), "{edges:?} in {:#?}", self.marks);
    }
}

#[test]
fn the_python_helper_installs_with_pip_and_passes_its_own_tests() {
    let Some(python) = python_with(&["pip", "setuptools"]) else { return };
    let bench = Bench::shared();
    // A build writes into its source.
    succeed(Command::new("cp").arg("-r").arg(package()).arg(bench.path("source")));
    let mut pip = clean(&python);
    pip.args(["-m", "pip", "install", "--no-index", "--no-build-isolation", "--no-cache-dir"]);
    succeed(pip.arg("--target").arg(bench.path("site")).arg(bench.path("source")));
    assert!(bench.path("site/whyidle/py.typed").exists());
    // With -S, nothing but the standard library is there.
    let mut tests = clean(&python);
    tests.args(["-S", "-B"]).arg(package().join("tests/test_whyidle.py"));
    assert_has(&stderr(&succeed(tests.env("PYTHONPATH", bench.path("site")))), &["OK"]);
}

#[test]
fn record_takes_its_commands_marks_and_spans_and_nobody_elses() {
    let Some(python) = python_with(&SDK) else { return };
    let bench = Bench::shared();
    let text = r#"
        $W mark --strict prepare
        $W mark "it's; a \"name\""
        $W mark --end
        $W mark short -- sh -c 'sleep 0.3; exit 7' || [ $? = 7 ]
        sleep 0.5
        $W mark rest
        job helper || true
        sleep 0.5
        OTEL_EXPORTER_OTLP_COMPRESSION=gzip job sdk
        job by_hand
        job flood
        echo "$WHYIDLE_MARKS_SOCKET $WHYIDLE_OTLP_ENDPOINT"
        read -r _
        exec $W mark --moment last"#;
    let mut record = bench.record(&["--quiet", "--otlp", "--price", "3600"]);
    let mut job = Job::spawn(script(&mut record, &python, text).env("PYTHONPATH", package()));
    let line = job.line();
    let (socket, endpoint) = line.split_once(' ').unwrap();
    let said = refusal(whyidle().args(["mark", "--strict", "--end"]).env(SOCKET, socket));
    assert_has(&said, &["not found among the recorded processes"]);
    let mut outsider = clean("env");
    script(&mut outsider, &python, "job one_span outsider").env("WHYIDLE_OTLP_ENDPOINT", endpoint);
    assert_eq!(stdout(&succeed(outsider.env("PYTHONDONTWRITEBYTECODE", "1"))), "403\n");
    job.tell("end");
    assert!(job.child.wait().unwrap().success());

    let stored = Stored::of(&bench);
    let names = "GET /users/{id}, first_token, flood, generate, it's; a \"name\", json, killed, last, \
                 loading, prepare, request, rest, sdk_token, short, untimely";
    assert_eq!(stored.names(), names);
    stored.assert_in_order(&[
        ("prepare", "end"),
        ("it's; a \"name\"", "start"),
        ("it's; a \"name\"", "end"),
        ("short", "start"),
        ("short", "end"),
        ("rest", "start"),
        ("loading", "end"),
        ("request", "start"),
        ("first_token", "start"),
        ("killed", "end"),
        ("generate", "start"),
        ("GET /users/{id}", "end"),
        ("sdk_token", "start"),
        ("generate", "end"),
        ("untimely", "start"),
        ("last", "start"),
        ("rest", "end"),
    ]);
    for name in ["short", "loading", "killed", "generate"] {
        assert!(stored.seconds(name) >= 0.3, "{name}: {:#?}", stored.marks);
    }
    assert_eq!(["last", "first_token", "sdk_token"].map(|name| stored.seconds(name)), [0.0; 3]);
    let whose =
        |name: &str| json!([stored.marks[name]["source"], stored.marks[name]["has_process"]]);
    let expected = [json!(["command", false]), json!(["python", true]), json!(["otlp", true])];
    assert_eq!(["rest", "loading", "generate"].map(whose), expected);
    assert!(stored.marks.values().all(|mark| mark["is_open"] == false));

    let kept = number(&stored.marks["flood"]["count"]);
    assert!((4999.0..15_000.0).contains(&kept), "{kept}");
    let dropped = ["faster", "malformed", "not found", "future"].map(|why| stored.dropped(why));
    assert_eq!(dropped, [20_000.0 - kept, 2.0, 2.0, 1.0], "{}", stored.drops);

    let json = succeed(bench.read("marks").args(["--format", "json"])).stdout;
    let grouped: Value = serde_json::from_slice(&json).unwrap();
    let rows = grouped["marks"].as_array().unwrap();
    // Before the job has a context, while it has, and after it has gone. A second costs 1.
    for name in ["short", "loading", "killed", "generate"] {
        let row = rows.iter().find(|row| row["mark"] == name).unwrap();
        let (held, innermost) =
            (number(&row["inclusive_gpu_seconds"]), number(&row["gpu_seconds"]));
        assert!((held - stored.seconds(name)).abs() < 0.25, "{row:#}");
        assert!((number(&row["cost"]) - innermost).abs() < 1e-6, "{row:#}");
    }
}

#[test]
fn marks_arrive_from_another_user_and_from_other_pid_and_time_namespaces() {
    if !is_root() {
        return;
    }
    let bench = Bench::shared();
    let mut nested = bench.record(&["--quiet"]);
    nested.args(["unshare", "--pid", "--fork", "--time", "--monotonic=9999", "--boottime=9999"]);
    let text = "$W mark --strict nested -- sleep 0.3; sleep 0.5; $W mark --strict --moment after";
    succeed(script(&mut nested, Path::new(""), text));

    // Its own copies, since the originals may be in root's home.
    let copy = bench.path("bin/whyidle");
    let mut install = clean("sh");
    let text = r#"mkdir -p bin lib/whyidle; ln "$0" bin || cp "$0" bin
        ldd "$0" | awk '/libduckdb/ { print $3 }' | xargs -r cp -t lib/whyidle"#;
    succeed(install.args(["-ec", text, WHYIDLE]).current_dir(bench.path("")));
    let long = bench.path(&"t".repeat(200));
    fs::create_dir(&long).unwrap();
    let mut sudo = bench.record(&["--quiet"]);
    sudo.arg(copy).args(["mark", "--strict", "--moment", "nobody"]);
    succeed(sudo.env("SUDO_UID", NOBODY.to_string()).env("TMPDIR", &long));
    assert_eq!(fs::read_dir(long).unwrap().count(), 0);

    let stored = Stored::of(&bench);
    assert_eq!(stored.names(), "after, nested, nobody");
    assert!(stored.seconds("nested") >= 0.3, "{:#?}", stored.marks);
    stored.assert_in_order(&[("nested", "end"), ("after", "start"), ("nobody", "start")]);
}

#[test]
fn the_daemon_keeps_marks_from_before_a_job_has_a_gpu_and_hands_its_socket_on() {
    let Some(python) = python_with(&[]) else { return };
    let bench = Bench::shared();
    let socket = bench.path("run/marks.sock");
    let start = |socket: &Path| {
        let mut command = bench.agent_command(&[], "trace.mode = 'proc'\nmarks.otlp_listen = 0");
        bench.start_agent(command.env(SOCKET, socket))
    };
    let first = start(&socket);
    first.wait_until("it takes marks", |agent| agent.log().contains("taking marks"));
    let log = first.log();
    let endpoint = log.split_once("taking spans at ").unwrap().1.lines().next().unwrap();
    let job = |text| {
        let mut command = clean("env");
        bench.prepare(script(&mut command, &python, text));
        command.env(SOCKET, &socket).env("WHYIDLE_OTLP_ENDPOINT", endpoint);
        Job::spawn(command.env("PYTHONPATH", package())).ready()
    };
    let mut server = job("$W mark fetching; job one_span early >&2; $W mark starting; job serve");
    let _stranger = job("$W mark stranger; $W mark --end; echo ready; read -r _");
    server.tell("take the GPU");
    first.wait_for("whyidle_agent_runs", |runs| runs == 1.0);
    succeed(whyidle().args(["mark", "--strict", "--end"]).env(SOCKET, &socket));
    server.tell("exit");
    assert!(server.child.wait().unwrap().success());
    first.wait_for("whyidle_agent_runs", |runs| runs == 0.0);

    let second = start(&socket);
    second.wait_until("it waits", |agent| agent.log().contains("another agent takes the marks"));
    first.stop();
    second.wait_until("it takes over", |agent| agent.log().contains("taking marks"));
    succeed(whyidle().args(["mark", "--strict", "--end"]).env(SOCKET, &socket));
    second.stop();
    assert!(!socket.exists());

    fs::write(&socket, "someone's file").unwrap();
    let hindered = start(&socket);
    hindered.wait_until("it warns", |agent| agent.log().contains("no marks until"));
    assert!(!hindered.get("/healthz").contains("marks"));
    hindered.stop();
    assert_eq!(fs::read_to_string(&socket).unwrap(), "someone's file");

    let stored = Stored::of(&bench);
    assert_eq!(stored.names(), "early, fetching, imports, last, serving, starting");
    let run = &stored.marks["serving"]["run"];
    assert!(stored.marks.values().all(|mark| mark["run"] == *run && mark["is_open"] == false));
    stored.assert_in_order(&[
        ("fetching", "start"),
        ("early", "end"),
        ("fetching", "end"),
        ("starting", "start"),
        ("imports", "start"),
        ("last", "start"),
        ("starting", "end"),
    ]);
    assert_eq!(stored.dropped("in no run"), 1.0, "{}", stored.drops);
    let screen = stdout(&succeed(bench.read("marks").args(["--under", "serving"])));
    assert_has(&screen, &["The idlest mark is serving", "Under serving: ", "\nlast "]);
    assert!(!screen.contains("imports"), "{screen}");
}

#[test]
fn without_an_agent_a_script_goes_on_unless_it_is_strict() {
    let bench = Bench::shared();
    let mark = |socket: &str, words: &[&str]| {
        let mut command = whyidle();
        command.arg("mark").args(words).env(SOCKET, bench.path(socket));
        command
    };
    let output = succeed(&mut mark("none", &["loading", "--", "echo", "ran"]));
    assert_eq!((stdout(&output).as_str(), stderr(&output).lines().count()), ("ran\n", 1));
    assert_eq!(stderr(&succeed(&mut mark("none", &["--quiet", "--end"]))), "");
    let said = refusal(&mut mark("none", &["--strict", "loading", "--", "echo", "ran"]));
    assert_has(&said, &["no agent listens at", "/none"]);

    let _hung = UnixListener::bind(bench.path("hung")).unwrap();
    assert_has(&stderr(&succeed(&mut mark("hung", &["loading"]))), &["does not answer"]);

    let status = |words: &[&str]| mark("none", words).output().unwrap().status;
    assert_eq!(status(&["a", "--", "sh", "-c", "kill $$"]).signal(), Some(libc::SIGTERM));
    assert_eq!(status(&["a", "--", "/no/such/program"]).code(), Some(127));
    for name in ["", "two\nlines", &"x".repeat(129)] {
        assert_eq!(status(&[name]).code(), Some(2));
    }
}
