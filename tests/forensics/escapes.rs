//! Every name holds what a terminal would obey, and no command lets it through to one.

#![cfg(target_os = "linux")]

use std::fs;
use std::os::unix::fs::PermissionsExt;

use whyidle_pipeline::tables::*;

use crate::fleet::{Fleet, assert_has};
use crate::sql::{priced, traced, wait};
use crate::terminal::{Terminal, whyidle};

/// A C0 sequence, a C1 one, a bell, a return, and two changes of direction.
const PLANTED: &str = "\x1b[2J\u{9b}1m\x07\r\u{202e}\u{2067}";
const SPELLED: &str = r"\u{1b}[2J";

/// A model server that loads from a mount for 10 s, works for 10 s, and waits for a peer for 10 s.
fn fleet() -> Fleet {
    let name = |kind: &str| format!("{kind}{PLANTED}");
    let (mut node, run) = (priced(&name("h"), "2026-03-02T10:00:00Z", 30_000), name("r"));
    traced(&mut node, 1, &run, 30_000, Some(0));
    wait(&mut node, 1, ("file", &name("/m")), [0, 20_000]);
    wait(&mut node, 1, ("outbound_socket", &name("p")), [20_000, 30_000]);
    node.gpu(0, &name("g")).sample(0, 0..10_000, Some(0));
    node.sample(0, 10_000..20_000, Some(90)).sample(0, 20_000..30_000, Some(0));
    (1..30).fold(&mut node, |node, second| node.poll(0, second * 1000, &[(1, 1 << 30, None)]));
    node.steady_gpu(1, &name("g"), Some(0)).tenant(1, &name("u"), &[("team", &name("t"))]);
    node.label(Some(&run), &[("team", &name("t")), ("namespace", &name("n"))]);
    let (ts, end_ts, server) = (node.at(0), node.at(30_000), 1);
    node.add(Mark { ts, end_ts, name: name("k"), run: run.clone(), ..Mark::default() });
    node.add(Event { ts, kind: name("e"), detail: name("d"), count: 1, ..Event::default() });
    let (kind, process, run) = (Some(name("s")), Some(1), Some(run));
    node.add(Server { ts, server, kind, port: 8000, process, run, ..Server::default() });
    let (model, output_tokens) = (Some(name("m")), Some(100));
    let sample = ServerSample { server, model, output_tokens, ..ServerSample::default() };
    node.add(ServerSample { ts: end_ts, since_ts: Some(ts), ..sample });
    let fleet = Fleet::new(&[node]);
    fs::rename(fleet.path("data"), fleet.path(name("data"))).unwrap();
    fleet.write(&format!("{}/{}.parquet", name("data"), name("stray")), "");
    fleet
}

/// What a terminal receives while `typed` is typed.
fn on_terminal(fleet: &Fleet, words: &[&str], typed: &str) -> String {
    let mut command = whyidle("dumb");
    command.current_dir(fleet.path("")).args(words);
    command
        .env("WHYIDLE_DATA", format!("data{PLANTED}"))
        .env("XDG_STATE_HOME", fleet.path("state"));
    let (status, text) = Terminal::start(command).type_in(typed).finish();
    assert!(status.success(), "{words:?}: {text}");
    let is_active = |c: char| c != '\n' && (c.is_control() || "\u{202e}\u{2067}".contains(c));
    assert!(!text.contains(is_active), "{words:?}: {text:?}");
    text
}

fn assert_spelled(fleet: &Fleet, commands: &[&[&str]]) {
    for words in commands {
        let text = on_terminal(fleet, words, "");
        let mut screen = text.lines().filter(|line| !line.starts_with("whyidle: "));
        let has_name = |line: &str| line.contains("u{1b}") || line.contains(r"\u001b[2J");
        assert!(screen.any(has_name), "{words:?} shows no name: {text}");
    }
}

/// The tests of `report`'s table, `chargeback`, `advise`, `job` and `tokens` have such names themselves.
#[test]
fn no_screen_lets_a_name_steer_the_terminal() {
    let markdown = ["report", "--format", "markdown"];
    assert_spelled(&fleet(), &[&markdown, &["top"], &["explain", "--show-sql"], &["info"]]);
}

#[test]
fn nor_does_json_whose_own_escapes_leave_some_out() {
    let json = |command| [command, "--format", "json"];
    assert_spelled(&fleet(), &[&json("explain"), &json("info")]);
}

#[test]
fn nor_does_the_name_of_a_file_or_a_cell_of_a_log() {
    let (fleet, name) = (fleet(), |ending| format!("f{PLANTED}{ending}"));
    let cell = PLANTED.replace('\r', "");
    let log = format!(
        "timestamp, name, utilization.gpu [%], {cell}\n2026/03/02 10:00:00.000, {cell}, 5 %, 1\n\
         {cell}, {cell}, {cell}, 1\n2026/03/02 10:00:01.000, {cell}, 5 %, 1\n"
    );
    fleet.write(&name(".csv"), &log);
    let commands: [&[&str]; 3] = [
        &["import", "--out", &name("-imported"), &name(".csv")],
        &["pull", "--out", &name("-pulled")],
        &["export", "--view", "causes", "--out", &name(".parquet")],
    ];
    assert_spelled(&fleet, &commands);
}

#[test]
fn nor_does_the_prompt_which_outlives_errors_and_keeps_a_private_history() {
    let fleet = fleet();
    let typed = "SELECT gpu_model::INTEGER FROM gpu_metrics;\n.nonsense\n\
                 CREATE TABLE wide AS PIVOT (SELECT host, [gpu_model] AS list FROM gpu_metrics) ON host USING first(list);\n\
                 FROM\nwide;\n.format csv\nFROM wide;\n.format json\nFROM wide;\n.quit\n";
    let text = on_terminal(&fleet, &["sql"], typed);
    assert_has(
        &text,
        &["Could not convert string 'g\\u{1b}", ".nonsense is no command", "stray\\u{1b}"],
    );
    // The column's name, in a table and in CSV.
    assert_eq!(text.matches(&format!("h{SPELLED}")).count(), 2, "{text}");
    assert_has(&text, &[r#"[{"h\u001b[2J\u009b1m\u0007\r\u202e\u2067":["g"#]);
    let history = fleet.path("state/whyidle/sql_history");
    assert!(fs::read_to_string(&history).unwrap().contains("\nFROM\\nwide;\n.format csv\n"));
    assert_eq!(history.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}
