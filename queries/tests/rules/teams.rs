//! Whose a run is: by its labels, or by a teams file.

use std::collections::BTreeMap;

use whyidle_pipeline::tables::{Label, Run};
use whyidle_queries::{Accounting, Error, Request, Session, TeamList};

use crate::fleet::{Fleet, assert_says, at, machine};
use crate::scene::{Scene, assert_close, sums};

type Labels<'a> = &'a [(&'a str, &'a str)];

/// Ten seconds in which each run has a GPU of its own, and one more GPU is free.
fn host(name: &str, facts: &str, runs: &[(&str, Labels)]) -> Scene {
    let mut scene = machine(name, facts, (runs.len() + 1, "T4"), 0..10);
    for (index, (run, labels)) in runs.iter().enumerate() {
        scene.run(run, run, labels).give(&format!("{name}-{index}"), run, 1, 0..10_000);
    }
    scene
}

fn open(fleet: &Fleet, keys: &[&str], teams: Option<&str>) -> Result<Session, Error> {
    let mut accounting = Accounting::default();
    accounting.team_labels = keys.iter().map(|&key| key.into()).collect();
    accounting.teams = teams.map(|text| TeamList::read(&fleet.file("teams.csv", text)).unwrap());
    fleet.open(&Request::default(), &accounting)
}

fn seconds(session: &Session) -> BTreeMap<String, f64> {
    sums(
        session,
        "SELECT concat_ws(' ', coalesce(run, cause), team), sum(gpu_seconds) FROM ledger GROUP BY 1",
    )
}

#[test]
fn the_first_label_that_a_run_has_is_its_team_and_job_ids_repeat_across_clusters() {
    let pods: [(&str, Labels); 4] = [
        ("both", &[("owner", "a"), ("namespace", "n")]),
        ("empty", &[("owner", ""), ("namespace", "n"), ("team", "t")]),
        ("none", &[]),
        ("login", &[]),
    ];
    let mut pods = host("k8s", "", &pods);
    let (run, workload, user_name) = ("login".into(), "login".into(), Some("ada".into()));
    pods.add(Run { ts: at(1), started_at: at(0), run, workload, user_name, ..Run::default() });
    let fleet = Fleet::new(&[
        pods,
        host("east", "cluster=east", &[("slurm-7", &[("account", "physics")])]),
        host("west", "cluster=west", &[("slurm-7", &[("account", "biology")])]),
    ]);
    let session = open(&fleet, &["owner", "namespace", "account", "user"], None).unwrap();
    let teams = ["both a", "empty n", "none", "login ada", "slurm-7 physics", "slurm-7 biology"];
    assert_close(
        &seconds(&session),
        &[&teams.map(|name| (name, 10.0))[..], &[("unallocated", 30.0)]].concat(),
    );
    let jobs =
        sums(&session, "SELECT cluster || ' ' || team, 1::DOUBLE FROM runs WHERE run = 'slurm-7'");
    assert_close(&jobs, &[("east physics", 1.0), ("west biology", 1.0)]);
    assert_eq!(session.teams_hash(), None);
}

#[test]
fn the_files_narrowest_row_beats_the_label_and_a_default_does_not() {
    let runs: [(&str, Labels); 7] = [
        ("filed", &[("namespace", "ML"), ("team", "old")]),
        ("pattern", &[("namespace", "ml_dev")]),
        ("eval", &[("namespace", "ml")]),
        ("tagged", &[("namespace", "ml"), ("app", "Chat")]),
        ("moved", &[("account", "lab")]),
        ("labelled", &[("namespace", "mlxdev"), ("team", "own"), ("whyidle/warm-pool", "true")]),
        ("stray", &[]),
    ];
    let mut marked = host("marked", "", &[]);
    marked.add(Label {
        ts: at(0),
        run: None,
        key: "whyidle/warm-pool".into(),
        value: "true".into(),
    });
    let fleet = Fleet::new(&[host("h", "", &runs), host("warm-1", "", &[]), marked]);
    let teams = "team,namespace,workload,account,host,label,valid_from,warm_pool
        vision,ml
        sandbox,ml_*
        quality,,eval,,,,,yes
        product,,,,,app=chat
        before,,,lab
        after,,,lab,,,DAY 00:00:04
        platform,*
        nobody,,,,warm-*,,,true";
    let session = open(&fleet, &[], Some(teams)).unwrap();
    let whole = [
        "filed vision",
        "pattern sandbox",
        "eval quality",
        "tagged product",
        "labelled own",
        "stray platform",
    ];
    let rest = [("moved before", 4.0), ("moved after", 6.0), ("unallocated", 30.0)];
    assert_close(&seconds(&session), &[&whole.map(|name| (name, 10.0))[..], &rest].concat());
    let warm = sums(
        &session,
        "SELECT coalesce(run, host), sum(gpu_seconds) FROM rules.entries WHERE is_warm_pool GROUP BY 1",
    );
    assert_close(&warm, &["eval", "labelled", "warm-1", "marked"].map(|name| (name, 10.0)));
    assert_close(
        &sums(&session, "SELECT team, 1::DOUBLE FROM runs WHERE run = 'moved'"),
        &[("after", 1.0)],
    );

    let error = open(&fleet, &[], Some("team,account\na,lab\n\nb,LAB")).err().unwrap();
    assert_says(&error.to_string(), &["teams.csv", "lines 2 and 4", "moved"]);
}

#[test]
fn a_holder_that_is_no_run_can_be_claimed_by_its_name() {
    let mut scene = Scene::job(4, 100);
    scene.gpu("other").sample("other", 0..4000, Some(100)).process(9, false).poll(
        "other",
        0,
        &[(9, Some(1))],
    );
    let fleet = Fleet::new(&[scene]);
    let session = open(&fleet, &[], Some("team,workload\nguests,p9")).unwrap();
    assert_close(&seconds(&session), &[("job", 4.0), ("pid-9 guests", 4.0)]);
}
