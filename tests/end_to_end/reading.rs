//! `report` and `sql`, as a person and a script meet them.

use std::fs;

use serde_json::{Value, json};
use whyidle_testkit::python_with;

use crate::bench::{
    Bench, WHYIDLE, assert_has, clean, number, refusal, stderr, stdout, succeed, whyidle,
};

fn recorded(flags: &[&str]) -> Option<Bench> {
    let python = python_with(&[])?;
    let bench = Bench::shared();
    bench.record_shape(&python, flags, &["serial", "sleep"], "2");
    Some(bench)
}

fn report_json(bench: &Bench, flags: &[&str]) -> Value {
    serde_json::from_slice(
        &succeed(bench.read("report").args(["--format", "json"]).args(flags)).stdout,
    )
    .unwrap()
}

#[test]
fn the_report_gives_a_verdict_causes_findings_and_a_next_command_that_works() {
    let Some(mut bench) = recorded(&["--price", "3.67"]) else { return };
    let odd_name = bench.path("it's run[1]*");
    fs::rename(&bench.data, &odd_name).unwrap();
    bench.data = odd_name;
    let screen = stdout(&succeed(&mut bench.read("report")));
    assert_has(screen.lines().next().unwrap(), &["held", "busy", "idle", "Cost 0.00"]);
    assert_has(&screen, &["SIMULATED", "█", "\n1. "]);
    let next = screen.lines().last().unwrap().strip_prefix("Next: whyidle").unwrap();
    let answer = succeed(clean("sh").arg("-c").arg(format!("\"$0\"{next}")).arg(WHYIDLE));
    assert!(stdout(&answer).lines().count() > 1 && !stdout(&answer).contains("no rows"));
}

#[test]
fn a_price_file_overrides_the_recorded_price_and_no_price_is_null() {
    let Some(priced) = recorded(&["--price", "3.67"]) else { return };
    let hourly = |report: Value| {
        number(&report["totals"]["cost"]) / number(&report["totals"]["gpu_seconds"]) * 3600.0
    };
    assert!((hourly(report_json(&priced, &[])) - 3.67).abs() < 1e-9);
    let file = priced.path("prices.csv");
    let flags = ["--prices", file.to_str().unwrap()];
    fs::write(&file, "gpu_model,price_per_hour\nA10,1\nA100,2\na100 80gb,2.5\n").unwrap();
    assert!((hourly(report_json(&priced, &flags)) - 2.5).abs() < 1e-9);
    fs::write(&file, "gpu_model,price_per_hour\nA100,2\nA100,3\n").unwrap();
    assert_has(&refusal(priced.read("report").args(flags)), &["prices.csv", "lines 2 and 3"]);
    drop(priced);

    let Some(unpriced) = recorded(&[]) else { return };
    let totals = &report_json(&unpriced, &[])["totals"];
    assert!(totals["cost"].is_null() && number(&totals["unpriced_hours"]) > 0.0, "{totals}");
    assert_has(&stdout(&succeed(&mut unpriced.read("report"))), &["GPU-hours unpriced"]);
    let output = succeed(unpriced.read("sql").arg("SELECT sum(cost) FROM ledger"));
    assert_has(&(stdout(&output) + &stderr(&output)), &["NULL\n", "GPU-hours have no price"]);
}

#[test]
fn labels_fill_the_owner_columns_and_stay_text() {
    let (team, workload) = ("=cmd|'x'", "a\x1b[2J\"; DROP VIEW ledger; --");
    let labels = [
        format!("--label=team={team}"),
        format!("--label=workload={workload}"),
        "--label=k=v=w".into(),
    ];
    let Some(bench) = recorded(&labels.each_ref().map(String::as_str)) else { return };
    let query =
        "SELECT DISTINCT team, workload, labels['k'] AS k FROM ledger WHERE run IS NOT NULL";
    assert_eq!(bench.row(query), json!({ "team": team, "workload": workload, "k": "v=w" }));
    assert_has(&stdout(&succeed(bench.read("sql").args(["--format", "csv", query]))), &["\n'=cmd"]);
    for screen in [succeed(&mut bench.read("report")), succeed(bench.read("sql").arg(query))] {
        assert_has(&stdout(&screen), &[r"a\u{1b}[2J"]);
    }
}

#[test]
fn sql_has_the_contracts_columns_lists_its_views_and_explains_every_cause() {
    let Some(bench) = recorded(&[]) else { return };
    let contract = "ts,cluster,host,gpu_uuid,gpu_model,mig_uuid,team,namespace,workload,run,\
                    state,cause,resource,phase,source,confidence,gpu_seconds,cost";
    for view in ["ledger", "timeline"] {
        let csv = stdout(&succeed(bench.read("sql").args([
            "--format",
            "csv",
            &format!("FROM {view} LIMIT 0"),
        ])));
        assert!(csv.starts_with(contract), "{csv}");
    }
    assert_has(
        &stdout(&succeed(&mut bench.read("sql"))),
        &["ledger\n", "causes\n", "evidence.thread_sums\n"],
    );
    let unexplained =
        "SELECT cause FROM (SELECT cause FROM ledger UNION SELECT cause FROM rules.meanings)
                       ANTI JOIN (FROM causes WHERE detected) USING (cause)";
    assert_eq!(bench.rows(unexplained), Vec::<Value>::new());
    let views = bench.rows("FROM views");
    let copy = |view: &Value| {
        format!("CREATE TEMP TABLE \"copy of {0}\" AS FROM {0};", view["name"].as_str().unwrap())
    };
    let copies: String = views.iter().map(copy).collect();
    let copied =
        bench.row(&format!("{copies} SELECT count(*) AS n FROM duckdb_tables() WHERE temporary"));
    assert_eq!(copied["n"], views.len());
}

#[test]
fn sql_keeps_the_types_of_its_values() {
    let Some(bench) = recorded(&[]) else { return };
    let query = "SELECT 170141183460469231731687303715884105::HUGEINT AS n, -1.50 AS d, NULL AS n, [1, NULL] AS l,
                        {a: TIMESTAMPTZ '2026-07-01 12:00:00+00'} AS s, DATE '2026-07-01' AS day,
                        hour(TIMESTAMPTZ '2026-07-01 12:00:00+00') AS h";
    let output =
        succeed(bench.read("sql").args(["--format", "json", "--tz", "Europe/Paris", query]));
    let expected = r#"[{"n":170141183460469231731687303715884105,"d":-1.50,"n_1":null,"l":[1,null],"s":{"a":"2026-07-01T14:00:00+02:00"},"day":"2026-07-01","h":14}]"#;
    assert_eq!(stdout(&output).trim(), expected);
}

#[test]
fn filters_narrow_the_time_and_never_give_an_empty_answer() {
    let Some(bench) = recorded(&["--host", "node-1", "--cluster", "lab"]) else { return };
    let row = bench.row("SELECT min(ts) + INTERVAL 1 SECOND AS since, min(ts) + INTERVAL 1500 MILLISECOND AS until FROM timeline");
    let (since, until) = (row["since"].as_str().unwrap(), row["until"].as_str().unwrap());
    let narrow = report_json(
        &bench,
        &["--since", since, "--until", until, "--host", "node-1", "--cluster", "lab"],
    );
    assert!((number(&narrow["totals"]["gpu_seconds"]) - 0.5).abs() < 1e-9, "{narrow}");
    for flags in
        [["--host", "node-2"], ["--cluster", "x"], ["--until", "2020-01-01"], ["--until", "10m"]]
    {
        assert_has(&refusal(bench.read("sql").args(flags).arg("FROM ledger")), &["nothing in"]);
    }
    assert_has(
        &refusal(bench.read("report").args(["--since", "soon"])),
        &["--since", "not a time"],
    );
    assert_has(&refusal(bench.read("report").args(["--tz", "Mars/Base"])), &["Europe/Paris"]);
    succeed(whyidle().arg("report").env("WHYIDLE_DATA", &bench.data));
}

#[test]
fn bad_sql_gets_duckdbs_reason_and_a_way_forward() {
    let Some(bench) = recorded(&[]) else { return };
    for (query, reason) in [
        ("SELEKT 1", "syntax error"),
        ("SELECT nope FROM ledger", "nope"),
        ("FROM legder", "ledger"),
        ("SELECT cause::INTEGER FROM ledger", "Conversion"),
        ("SELECT if(range = 900000, error('late'), 1) FROM range(1000000)", "late"),
        ("FROM 'https://127.0.0.1:1/x.parquet'", "httpfs"),
    ] {
        assert_has(&refusal(bench.read("sql").arg(query)), &[reason, "lists the views"]);
    }
    assert_has(&refusal(bench.read("sql").arg(" ; ")), &["empty"]);
}

#[test]
fn data_that_is_missing_empty_foreign_damaged_or_newer_is_named() {
    let mut bench = Bench::shared();
    let cases = [
        ("missing", None, "does not exist"),
        ("empty", Some(""), "holds no recording"),
        ("foreign", Some("sales.parquet"), "not whyidle data"),
        ("damaged", Some("v1/recordings/date=2026-01-01/cluster=c/host=h/a.parquet"), "cut short"),
        ("newer", Some("v2/recordings/a.parquet"), "upgrade whyidle"),
    ];
    for (name, content, message) in cases {
        bench.data = bench.path(name);
        if let Some(content) = content {
            let (folder, file) = content.rsplit_once('/').unwrap_or(("", content));
            fs::create_dir_all(bench.data.join(folder)).unwrap();
            if !file.is_empty() {
                fs::write(bench.data.join(content), "PAR1").unwrap();
            }
        }
        assert_has(&refusal(&mut bench.read("report")), &[name, message]);
        assert_has(&refusal(bench.read("sql").arg("FROM ledger")), &[name, message]);
    }
}

#[test]
fn a_damaged_file_is_skipped_aloud_and_its_time_is_unobserved() {
    let Some(bench) = recorded(&[]) else { return };
    succeed(
        clean("find")
            .arg(bench.data.join("v1/gpu_samples"))
            .args(["-type", "f", "-exec", "truncate", "-s", "99", "{}", "+"]),
    );
    let output =
        succeed(bench.read("sql").args(["--format", "csv", "SELECT DISTINCT state FROM ledger"]));
    assert_eq!(stdout(&output), "state\nunobserved\n");
    assert_has(&stderr(&output), &["skipped", "gpu_samples"]);
    assert_has(report_json(&bench, &[])["warnings"][0].as_str().unwrap(), &["skipped"]);
}
