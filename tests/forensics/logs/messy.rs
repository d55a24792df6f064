//! Logs as people keep them. None of these needs a flag.

use std::io::Write;

use flate2::write::GzEncoder;

use super::{Desk, HEADER, busy, clock, log, row, rows};
use crate::fleet::assert_has;

/// What `log(0..21)` holds.
const WHOLE: [f64; 3] = [18.0, 22.0, 0.0];

struct Case {
    name: &'static str,
    bytes: Vec<u8>,
    seconds: [f64; 3],
    /// Without one, no row may be skipped.
    note: Option<&'static str>,
}

fn case(name: &'static str, bytes: impl Into<Vec<u8>>) -> Case {
    Case { name, bytes: bytes.into(), seconds: WHOLE, note: None }
}

impl Case {
    fn host(&self) -> &str {
        self.name.trim_end_matches("-2025-06-13")
    }

    fn says(self, note: &'static str) -> Self {
        Self { note: Some(note), ..self }
    }

    fn holds(self, seconds: [f64; 3]) -> Self {
        Self { seconds, ..self }
    }
}

/// The same readings under `header`, where `form` makes a row of the time of day, the GPU and its
/// utilization.
fn written(header: &str, form: impl Fn(&str, u32, u32) -> String) -> String {
    let rows = rows(0..21, |gpu, second| form(&clock(second), gpu, busy(gpu, second)));
    format!("{header}\n{rows}")
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(bytes).collect()
}

fn encodings() -> Vec<Case> {
    let plain = log(0..21);
    let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(plain.as_bytes()).unwrap();
    let appended = utf16(&rows(9..21, row), u16::to_le_bytes);
    vec![
        case("plain", &*plain),
        case("powershell", utf16(&plain, u16::to_le_bytes)),
        case("big-endian", utf16(&plain, u16::to_be_bytes)),
        case("appended-by-powershell", [log(0..9).into_bytes(), appended].concat()),
        case("crlf", format!("\u{feff}{}", plain.replace('\n', "\r\n"))),
        case("blank-lines", plain.replace('\n', "\r\r\n")),
        case("no-last-newline", plain.trim_end()),
        case("gzip", gzip.finish().unwrap()),
    ]
}

fn columns() -> Vec<Case> {
    let dmon = "#Date Time gpu pwr sm mem\n#YYYYMMDD HH:MM:SS Idx W % %";
    let after_dates = |second| {
        let rows = rows(second..second + 1, |gpu, second| format!("{} %", busy(gpu, second)));
        format!("Fri Jun 13 {} CEST 2025\nutilization.gpu [%]\n{rows}", clock(second))
    };
    let side_by_side = (0..21).map(|at| format!("{},80,{}\n", 1_749_808_800 + at, busy(1, at)));
    vec![
        case("no-units", log(0..21).replace(" %", "").replace(" MiB", "")),
        case(
            "any-order",
            written("utilization.memory [%], utilization.gpu [%], index, timestamp", |t, g, b| {
                format!("7 %, {b} %, {g}, 2025/06/13 {t}.000")
            }),
        ),
        case(
            "repeated-columns",
            written(
                "timestamp, utilization.gpu [%], index, utilization.gpu [%], index",
                |t, g, b| format!("2025/06/13 {t}.000, {b} %, {g}, {b} %, {g}"),
            ),
        )
        .says("the first counts"),
        case("repeated-headers", (0..21).map(|at| log(at..at + 1)).collect::<String>()),
        case(
            "new-columns",
            format!(
                "{}utilization.gpu [%], timestamp, index\n{}",
                log(0..9),
                rows(9..21, |g, s| format!("{} %, 2025/06/13 {}.000, {g}", busy(g, s), clock(s)))
            ),
        ),
        case(
            "no-index",
            written("timestamp, utilization.gpu [%]", |t, g, b| {
                format!("2025/06/13 {t}.00{g}, {b} %")
            }),
        )
        .says("2 GPUs, by row order"),
        case(
            "clocks",
            written("timestamp, index, utilization.gpu [%], clocks.max.sm [MHz]", |t, g, b| {
                format!("2025/06/13 {t}.000, {g}, {b} %, 1980 MHz")
            }),
        ),
        case(
            "masked-uuids",
            written("timestamp, uuid, utilization.gpu [%]", |t, g, b| {
                format!("2025/06/13 {t}.00{g}, GPU-<redacted>, {b} %")
            }),
        )
        .says("2 GPUs, by row order"),
        case(
            "spreadsheet",
            written("Time;GPU;GPU Util (%);", |t, g, b| format!("13.06.2025 {t};{g};{b},0;")),
        )
        .says("the column \"GPU Util (%)\" is a GPU's utilization"),
        case(
            "echoed",
            written("time,gpu_id,gpu_util", |time, gpu, busy| match gpu {
                0 => format!("2025-06-13T{time}+02:00,0, {busy}"),
                _ => format!("1, {busy}"),
            }),
        )
        .says("a row without a time has the last one before it"),
        case("dates-between", (0..21).map(after_dates).collect::<String>()),
        case(
            "side-by-side",
            format!("ts,gpu0_util,gpu1_util\n{}", String::from_iter(side_by_side)),
        ),
        case(
            "kubectl",
            log(0..21)
                .lines()
                .map(|line| format!("2025-06-13T10:00:30.123456789Z {line}\n"))
                .collect::<String>(),
        ),
        case(
            "kubectl-times",
            written("2025-06-13T10:00:00.1Z utilization.gpu [%], index", |t, g, b| {
                format!("2025-06-13T{t}.000{g}+02:00 {b} %, {g}")
            }),
        ),
        case(
            "coloured",
            written("\x1b[1m#Date Time gpu sm\x1b[0m", |t, g, b| format!(" 20250613 {t} {g} {b}")),
        ),
        case("no-header", rows(0..21, row)).says("with no header, the columns are timestamp,index"),
        case("dmon", written(dmon, |t, g, b| format!(" 20250613  {t}  {g}  70  {b}  3")))
            .says("dmon, 42 samples"),
        case(
            "undated-2025-06-13",
            written("#Time gpu sm\n#HH:MM:SS Idx %", |t, g, b| format!(" {t}  {g}  {b}")),
        )
        .says("it began on 2025-06-13, as its name says"),
    ]
}

fn damage() -> Vec<Case> {
    let plain = log(0..21);
    let with = |text: &str| plain.replace(&row(0, 5), text);
    let absent = |cell: &str| with(&row(0, 5).replace("80 %", cell));
    let cut = row(0, 21);
    vec![
        case("cut-line", plain.clone() + &cut[..30])
            .says("skipped 1 row: cut short (first at line 44"),
        case("cut-number", plain.clone() + &cut[..cut.len() - 5]).says("skipped 1 row: cut short"),
        case("spliced", with(&(row(0, 5)[..41].to_owned() + &row(0, 5))))
            .says("skipped 1 row: too many cells"),
        case("spliced-time", with(&(row(0, 5)[..15].to_owned() + &row(0, 5))))
            .says("skipped 1 row: a time that cannot be read"),
        case("stray-year", with(&row(0, 5).replace("2025", "2052")))
            .says("skipped 1 row: a time far"),
        case(
            "stray-first",
            plain.replacen("2025", "2020", 1).replacen(
                "MiB\n",
                &format!("MiB\n{}\n", row(0, 0)),
                1,
            ),
        )
        .says("skipped 1 row: a time far from the rest"),
        case("stray-last", format!("{plain}{}\n", cut.replace("/06/", "/08/")))
            .says("skipped 1 row: a time far from the rest"),
        case("restarted", log(0..9) + &cut[..20] + &log(9..21)).says("skipped 1 row: cut short"),
        case(
            "cut-in-the-middle",
            plain
                .replace(", 900 MiB", "")
                .replace(", memory.used [MiB]", "")
                .replace("05.000, 0, NVIDIA A10G, 80 %", "05.000, 0, NVIDIA A10G, 8"),
        )
        .says("skipped 1 row: cut short"),
        case("crash", with(&format!("{}{}{}", &cut[..20], "\0".repeat(500), row(0, 5))))
            .says("skipped 1 row: cut short"),
        case("driver-error", with("Failed to initialize NVML: Unknown Error"))
            .says("skipped 1 row: not a sample"),
        case("impossible", absent("8080 %"))
            .says("skipped 1 row: a utilization that is not from 0"),
        case("no-driver-yet", plain.replacen('\n', &"\nNo devices were found\n".repeat(300), 1))
            .says("skipped 300 rows"),
        case("processes-between", plain.replace("MiB\n", "MiB\n4242, python, 0, 900 MiB, x\n"))
            .says("skipped 42 rows"),
        case("preamble", "starting\n".repeat(600) + &plain).says("skipped 600 rows"),
        case("backwards", format!("{HEADER}\n{}{}", rows(9..21, row), rows(0..9, row)))
            .says("rows whose time goes backwards, put in order: 2"),
        case("pasted-twice", plain.repeat(2)).says("rows that repeat a GPU's time, averaged: 42"),
        case("not-available", absent("[N/A]"))
            .holds([17.2, 21.8, 1.0])
            .says("rows without a utilization, unobserved: 1"),
        case("lost", absent("[GPU is lost]")).holds([17.2, 21.8, 1.0]),
        case("gap", plain.clone() + &rows(3620..3631, row))
            .holds([26.0, 34.0, 7200.0])
            .says("gaps, unobserved: 1"),
        case("one-gpu-stops", plain.clone() + &rows(21..41, row).replace(", 1, NVIDIA", ""))
            .holds([34.0, 26.0, 20.0])
            .says("skipped 20 rows: too few cells"),
        case(
            "one-gpu-ends",
            plain.clone() + &String::from_iter((21..41).map(|at| row(0, at) + "\n")),
        )
        .holds([34.0, 26.0, 20.0])
        .says("GPUs whose rows end early, unobserved: 1"),
        case("lone-sample", log(0..1)).holds([1.0, 1.0, 0.0]),
    ]
}

#[test]
fn each_gives_its_time_and_says_what_was_done() {
    let (desk, cases) = (Desk::new(), [encodings(), columns(), damage()]);
    for case @ Case { name, bytes, note, .. } in cases.iter().flatten() {
        desk.write(name, bytes);
        let said = desk.import(&[name]);
        assert_has(&said, &[&format!("the host is {}, from the file's name", case.host())]);
        match note {
            Some(note) => assert_has(&said, &[note]),
            None => assert!(!said.contains("skipped"), "{said}"),
        }
    }
    let ledger = desk.ledger();
    for case in cases.iter().flatten() {
        let host = case.host();
        ledger[host].assert(host, 2, case.seconds);
        assert_eq!(ledger[host].first_minute, "2025-06-13 10:00", "{host}");
    }
}
