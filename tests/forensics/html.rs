//! `report --html` and `--format markdown`. `browser.cjs` looks at the page in Chromium.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use whyidle_pipeline::tables::*;
use whyidle_testkit::{installed, skip};

use crate::fleet::{Fleet, MINUTE, Node, assert_has};

const HOSTILE: &str = "<script>document.title='x'</script><img src=x>|*";

/// Two minutes of two GPUs: one is a quarter busy for a team, and one has no price and no holder.
fn fleet() -> Fleet {
    let mut node = Node::daemon("node-1", "2026-03-01T23:29:00Z", 2);
    node.steady_gpu(0, "Simulated A100", Some(25)).process(0, HOSTILE);
    node.tenant(0, HOSTILE, &[("team", "vision")]).steady_gpu(1, "Odd <b>Card</b>", Some(0));
    let (ts, end_ts, gpu_uuid) = (node.at(30_000), node.at(90_000), node.uuid(0));
    let (name, run) = (format!("epoch {HOSTILE}"), HOSTILE.to_owned());
    node.add(Mark { ts, end_ts, name, run, source: "command".into(), ..Mark::default() });
    let (kind, detail) = ("oom_kill".into(), format!("killed {HOSTILE}"));
    node.add(Event { ts: node.at(60_000), kind, detail, count: 1, ..Event::default() });
    let (ts, power_mw, temperature_c) = (node.at(60_500), Some(250_000), Some(61));
    node.add(GpuState { ts, gpu_uuid, power_mw, temperature_c, ..GpuState::default() });
    let fleet = Fleet::new(&[node]);
    fleet.write("prices.csv", "gpu_model,price_per_hour,currency\nA100,60,USD\n");
    fleet
}

/// A week of a server that is a fifth busy, with a reading of power each hour; and a minute of 33 more GPUs.
fn imports() -> Fleet {
    let node = |host, ms| {
        let (kind, source) = ("import".into(), "import".into());
        Node::new(
            host,
            host,
            "2026-03-02T00:00:00Z",
            0..ms,
            Recording { kind, source, ..Recording::default() },
        )
    };
    let (hour, week) = (60 * MINUTE, 7 * 1440 * MINUTE);
    let (mut long, mut wide) =
        (node("pool-a100-long.internal", week), node("pool-a100-wide.internal", MINUTE));
    long.gpu(0, "A10G").sample(0, 0..week, Some(20)).tenant(0, "chat", &[]);
    let (kind, run) = (Some("vllm".into()), Some("chat".into()));
    long.add(Server { ts: long.at(0), kind, run, ..Server::default() });
    for ms in (0..week).step_by(hour as usize) {
        let (ts, gpu_uuid) = (long.at(ms + hour / 2), long.uuid(0));
        long.add(GpuState { ts, gpu_uuid, power_mw: Some(90_000), ..GpuState::default() });
        let (since_ts, ts, output_tokens) =
            (Some(long.at(ms)), long.at(ms + hour), Some(500 * 3600));
        long.add(ServerSample { ts, since_ts, output_tokens, ..ServerSample::default() });
    }
    for gpu in 0..33 {
        wide.gpu(gpu, "T4").sample(gpu, 0..MINUTE, Some(100));
    }
    Fleet::new(&[long, wide])
}

fn chromium() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).map(|it| it.join("chromium")).find(|it| it.is_file());
    if found.is_none() {
        skip("needs chromium on PATH");
    }
    found
}

#[track_caller]
fn succeed(command: &mut Command) {
    let output = command.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    let [out, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{out}{errors}");
}

#[test]
fn the_markdown_has_the_figures_and_the_pages_work_in_a_browser() {
    let fleet = fleet();
    let page = fleet.write("report.html", "an older report");
    let flags = "--prices prices.csv --tz Asia/Kolkata --format markdown --html report.html";
    let output = fleet.run("report", &flags.split(' ').collect::<Vec<_>>());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let markdown = String::from_utf8(output.stdout).unwrap();
    assert_has(
        &markdown,
        &[
            "# 88% of GPU time was idle, at a cost of at least 1.50 USD",
            "> **SIMULATED:**",
            "> **Unpriced:** 0.033 GPU-hours have no price",
            "| vision | 1 | 120.0 | 25% | 75% | unknown | 2.00 | 1.50 |",
            "| *Held by nobody* | 1 | 120.0 | 0% | 100% | unallocated | unpriced | unpriced |",
            r"| &lt;script&gt;document.title='x'&lt;/script&gt;&lt;img src=x&gt;\|\* (vision) |",
            // It is Sunday in UTC.
            "| Hour | Mon | | --: | --: | | 04:00 | 88% | | 05:00 | 88% |",
        ],
    );
    assert!(!markdown.contains("<script") && !markdown.contains("<b>"));

    let output = imports().run("report", &["--tz", "Asia/Kathmandu", "--html", "-"]);
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.ends_with("</html>\n"), "{}", String::from_utf8_lossy(&output.stderr));
    assert_has(&text, &["It was 80% on weekdays from 08:00 to 18:00, and 80% at other times."]);
    let imported = fleet.write("imported.html", &text);

    let (Some(chromium), Some(modules)) = (chromium(), installed("web/node_modules")) else {
        return;
    };
    let mut node = Command::new("node");
    node.arg("tests/forensics/browser.cjs").args([&chromium, &page, &imported]).arg(HOSTILE);
    succeed(node.env("NODE_PATH", modules));
}

#[test]
fn the_pages_scripts_pass_the_type_checker() {
    let Some(checker) = installed("web/node_modules/.bin/tsc") else { return };
    succeed(Command::new(checker).args(["--project", "templates/report"]));
}

/// DATA is empty, so a complaint about the file shows that it came first.
#[test]
fn a_file_that_cannot_be_written_fails_first_and_a_failure_changes_no_file() {
    let fleet = Fleet::new(&[]);
    let kept = fleet.write("kept.html", "an older report");
    let listing = |folder: &Path| fs::read_dir(folder).unwrap().count();
    let before = listing(&fleet.path(""));
    for path in
        ["missing/report.html", ".", "new/", "kept.html/inside.html", "kept.html", "new.html"]
    {
        let output = fleet.run("report", &["--html", path]);
        assert!(!output.status.success() && output.stdout.is_empty());
        let is_about_the_file = String::from_utf8_lossy(&output.stderr).contains("cannot write");
        assert_eq!(is_about_the_file, !["kept.html", "new.html"].contains(&path), "{output:?}");
    }
    assert_eq!(fs::read_to_string(kept).unwrap(), "an older report");
    assert_eq!(listing(&fleet.path("")), before);
}
