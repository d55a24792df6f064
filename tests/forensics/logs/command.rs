//! The command itself: its flags, its refusals, and importing again.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use super::{Desk, HEADER, busy, clock, log, row, rows, said};
use crate::fleet::assert_has;

/// Each file below `folder`, and when it was written.
fn files(folder: &Path) -> BTreeMap<PathBuf, SystemTime> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(Result::unwrap);
    let below = |entry: fs::DirEntry| match entry.metadata().unwrap() {
        about if about.is_dir() => files(&entry.path()),
        about => [(entry.path(), about.modified().unwrap())].into(),
    };
    entries.flat_map(below).collect()
}

/// A log whose clock drifts, as a real one's does.
fn drifting(seconds: u32) -> String {
    let row =
        |gpu, second| row(gpu, second).replace(&format!(".00{gpu}"), &format!(".{second:03}"));
    format!("{HEADER}\n{}", rows(0..seconds, row))
}

fn dmon() -> String {
    let rows =
        rows(0..20, |gpu, second| format!("  {gpu}  {}  {}", 70 + second, busy(gpu, second)));
    format!("# gpu  pwr  sm\n# Idx  W  %\n{rows}")
}

#[test]
fn importing_again_counts_nothing_twice() {
    let desk = Desk::new();
    let start = ["--start", "2025-06-13 12:00"];
    desk.write("n1.csv", drifting(21));
    desk.write("n2.txt", dmon());
    assert_has(&desk.import(&["n1.csv"]), &["Imported 1 host", "n1 2 2025-06-13 12:00:00 CEST"]);
    desk.import(&[&start[..], &["n2.txt"]].concat());
    let undated = rows(0..21, |gpu, at| format!("{} {gpu} {}", clock(at), busy(gpu, at)));
    let undated = desk.write("n3.txt", format!("#Time gpu sm\n{undated}"));
    assert_has(&desk.import(&["n3.txt"]), &["by the file's last change"]);
    let before = files(&desk.0.path().join("data"));

    desk.write("copy.csv", drifting(21).replace('\n', "\r\n"));
    desk.write("copy.txt", dmon());
    assert_has(&desk.import(&["n1.csv"]), &["Nothing changed"]);
    assert_has(&desk.import(&["--host", "n1", "copy.csv"]), &["Nothing changed"]);
    assert_has(&desk.import(&["copy.csv"]), &["the host is n1, which has", "Nothing changed"]);
    assert_has(&desk.import(&[&start[..], &["copy.txt"]].concat()), &["Nothing changed"]);
    let copied = SystemTime::now() + Duration::from_secs(3 * 86_400);
    File::options().write(true).open(undated).unwrap().set_modified(copied).unwrap();
    assert_has(&desk.import(&["n3.txt"]), &["has these very rows already", "Nothing changed"]);
    assert_eq!(files(&desk.0.path().join("data")), before);

    desk.write("n1.csv", drifting(41));
    assert_has(&desk.import(&["n1.csv"]), &["Another import of n1 has the same utilization"]);
    desk.import(&["--host", "twin", "n1.csv"]);

    // Another machine's log of the same name. The command that is given undoes it.
    desk.write("other/n1.csv", drifting(41).replace("80 %", "5 %"));
    let told = desk.import(&["other/n1.csv"]);
    assert_has(&told, &["Warning: another import of n1 has other rows from 2025-06-13 12:00:00"]);
    assert_has(&told, &["If other/n1.csv is another machine's", "--host NAME"]);
    let undo = told.lines().find(|line| line.starts_with("  find data")).unwrap();
    said(Command::new("sh").args(["-c", undo]).current_dir(desk.0.path()).output().unwrap(), true);

    // A log that grows keeps its host when a namesake turns up.
    desk.write("all/a/gpu.csv", log(0..9));
    desk.import(&["all"]);
    desk.write("all/a/gpu.csv", log(0..21));
    desk.write("all/b/gpu.csv", log(0..21));
    desk.import(&["all"]);
    let ledger = desk.ledger();
    assert_eq!(Vec::from_iter(ledger.keys()), ["a-gpu", "b-gpu", "n1", "n2", "n3", "twin"]);
    for host in ["n1", "twin"] {
        ledger[host].assert(host, 2, [34.034, 46.046, 0.0]);
    }
}

#[test]
fn flags_supply_what_a_file_lacks() {
    let desk = Desk::new();
    desk.write("a/gpu.csv", log(0..21));
    desk.write("b/gpu.csv", log(0..21));
    let told = desk.import(&["a", "b"]);
    assert_has(
        &told,
        &["local time zone, Europe/Paris (--tz)", "with no UUIDs", "Imported 2 hosts"],
    );
    let told = desk.import(&["--host", "tokyo", "--tz", "Asia/Tokyo", "a/gpu.csv"]);
    assert!(!told.contains("(--tz)") && !told.contains("(--host)"), "{told}");

    desk.write("bare.csv", rows(0..21, row).replace(" %", ""));
    assert_has(&desk.refusal(&["bare.csv"]), &["--columns timestamp,index,name,-,memory.used"]);
    desk.import(&["--columns", "timestamp, index, -, utilization.gpu, memory.used", "bare.csv"]);

    desk.write("dmon.txt", dmon());
    assert_has(&desk.refusal(&["dmon.txt"]), &["say when it began with --start"]);
    desk.import(&["--start", "2025-01-01 08:00", "--interval", "5s", "dmon.txt"]);

    // Clocks in Paris go back at 03:00.
    let minutes = (0..60).chain(0..61);
    let autumn = minutes.map(|at| format!("2025/10/26 {:02}:{:02}:00, 50\n", 2 + at / 60, at % 60));
    desk.write("autumn.csv", format!("timestamp, utilization.gpu\n{}", String::from_iter(autumn)));
    desk.import(&["autumn.csv"]);

    let mut piped = desk.whyidle(&["import", "--data", "data", "--host", "piped", "-"]);
    said(piped.stdin(File::open(desk.0.path().join("a/gpu.csv")).unwrap()).output().unwrap(), true);
    let mut by_default = desk.whyidle(&["import", "--host", "default", "a/gpu.csv"]);
    assert_has(&said(by_default.output().unwrap(), false), &["--out <DATA>"]);
    said(by_default.env("WHYIDLE_DATA", "data").output().unwrap(), true);

    // A launcher's labels tell hosts apart, also where their rows have no index and come mixed.
    let labelled = |text: &str, labels: [&str; 2]| {
        String::from_iter(text.lines().flat_map(|line| labels.map(|it| format!("{it}: {line}\n"))))
    };
    desk.write("srun.out", labelled(&log(0..21), [" 9", "10"]));
    let unindexed = log(0..21).replace(" index,", "").replace(" 0, N", " N").replace(" 1, N", " N");
    desk.write("pdsh.out", labelled(&unindexed, ["p1", "p2"]));
    let told = desk.import(&["srun.out", "pdsh.out"]);
    assert_has(&told, &["each label before the lines", "Imported 4 hosts"]);

    let other = |gpu, second| row(gpu, second).replace(".00", ".30").replace(" 80 %", " 0 %");
    let mixed = (0..41).map(|at| format!("{}\n{}\n", row(0, at), other(0, at)));
    desk.write("mixed.out", format!("{HEADER}\n{}", String::from_iter(mixed)));
    assert_has(&desk.import(&["mixed.out"]), &["as where two hosts write to one file"]);

    desk.write("days/n1_2025-06-13.csv", log(0..11));
    desk.write("days/n1_2025-06-14.csv", log(10..21).replace("/13", "/14"));
    assert_has(&desk.import(&["days"]), &["Imported 1 host"]);

    let ledger = desk.ledger();
    let hosts = ["a-gpu", "b-gpu", "tokyo", "bare", "piped", "default"];
    for host in hosts.into_iter().chain(["srun-9", "srun-10", "p1", "p2", "n1"]) {
        ledger[host].assert(host, 2, [18.0, 22.0, 0.0]);
    }
    ledger["dmon"].assert("dmon", 2, [90.0, 110.0, 0.0]);
    ledger["autumn"].assert("autumn", 1, [3600.0, 3600.0, 0.0]);
    assert_eq!(
        ["a-gpu", "tokyo", "dmon", "autumn"].map(|host| &ledger[host].first_minute),
        ["2025-06-13 10:00", "2025-06-13 03:00", "2025-01-01 07:00", "2025-10-26 00:00"]
    );
}

#[test]
fn a_refusal_names_the_cause_and_stores_nothing() {
    let desk = Desk::new();
    for (text, cause) in [
        ("", "it is empty"),
        (HEADER, "a header and no rows"),
        ("Dear all,\nthe GPUs are idle.\n", "it is not the output of"),
        ("PK\x03\x04", "unpack it"),
        ("timestamp, power.draw [W]\n2025/06/13 12:00:00.000, 70 W\n", "Log utilization.gpu"),
        ("# gpu pid type sm\n# Idx # C/G %\n 0 4242 C 90\n", "nvidia-smi pmon"),
        ("timestamp, utilization.gpu [%]\nnoon, 80 %\n", "such as \"noon\", cannot be read"),
        ("```json\n{\"resultType\": \"matrix\"}\n```\n", "keep only the JSON"),
        ("#Date gpu sm\n#YYYYMMDD Idx %\n20250613 0 90\n20250613 0 90\n", "--start"),
    ] {
        desk.write("bad.csv", text);
        assert_has(&desk.refusal(&["bad.csv"]), &["bad.csv", cause]);
    }
    desk.write("rows.csv", rows(0..21, row));
    for (flag, value, cause) in [
        ("--columns", "timestamp,utilization.gpu", "has 2 names, but the rows have 5 cells"),
        ("--columns", "timestamp,index", "names no utilization"),
        ("--tz", "Mars/Olympus", "no known time zone"),
        ("--start", "soon", "is not a time"),
        ("--host", "", "a name has 1 to 80 bytes"),
    ] {
        assert_has(&desk.refusal(&[flag, value, "rows.csv"]), &[cause]);
    }
    assert_has(&desk.refusal(&["rows.csv", "missing.csv"]), &["cannot read missing.csv"]);
    assert_eq!(files(&desk.0.path().join("data")), BTreeMap::new());
}

#[test]
fn a_bad_file_does_not_hold_up_the_others() {
    let desk = Desk::new();
    desk.write("n1.csv", log(0..21));
    desk.write("README.md", "Our logs.\n");
    desk.write("cpu.csv", "timestamp, cpu_util\n2025/06/13 12:00:00, 70\n");
    desk.write("sums.csv", "first_time,mean_util\n2025/06/13 12:00:00,70\n2026/01/05 08:00:00,9\n");
    let told = desk.refusal(&["README.md", "n1.csv"]);
    assert_has(&told, &["Imported 1 host", "1 of 2 files could not be imported"]);
    // A folder may hold other files, and DATA itself.
    let told = desk.import(&["."]);
    assert_has(&told, &["README.md: passed over", "cpu.csv: passed over", "Nothing changed"]);
    assert_has(&told, &["sums.csv: passed over, since it looks like a summary"]);
    assert!(!told.contains("parquet"), "{told}");
}
