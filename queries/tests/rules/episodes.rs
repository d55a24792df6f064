//! The view `idle_episodes`. Money reads as GPU-seconds.

use arrow_array::cast::AsArray;
use tempfile::TempDir;
use whyidle_pipeline::Caching;
use whyidle_queries::{Accounting, Basis, Request, Session};

use crate::scene::{GPU, MIDNIGHT_US, Scene, Stored};
use crate::site::{Node, Pod, node, server, store};

fn episodes(session: &Session) -> Vec<String> {
    let sql = "SELECT concat_ws(' ', gpu_uuid, workload, epoch(started_at)::BIGINT % 86400 || '+' || seconds::INTEGER, cause,
                      gpu_seconds::INTEGER, round(cost)::INTEGER, ended_by, if(is_warm_pool, 'warm', NULL))
               FROM idle_episodes ORDER BY gpu_uuid, workload NULLS LAST, started_at";
    let batches = session.query(sql).unwrap().batches;
    let rows = batches.iter().flat_map(|batch| batch.column(0).as_string::<i32>().iter());
    rows.map(|row| row.unwrap().to_owned()).collect()
}

#[test]
fn an_episode_is_one_owners_unbroken_idle_time_on_either_basis() {
    let labels = &[("whyidle/warm-pool", "true")];
    // One per cent of a second breaks an episode.
    let blip = Pod { work: vec![(30, 31, 1)], labels, ..server("blip", &[0], 10..80, &[]) };
    let tenants =
        vec![server("idler", &[0], 0..100, &[]), server("worker", &[0], 0..100, &[(20, 60)])];
    let nodes = [
        Node { unobserved: 50..60, ..node("a", 1, 0..100, vec![Pod { started: 10, ..blip }]) },
        node("b", 1, 0..100, tenants),
        Node { price: None, ..node("c", 1, 0..40, vec![]) },
        Node { price: None, ..node("c", 1, 60..100, vec![]) },
    ];
    let folder = TempDir::new().unwrap();
    let data = store(&nodes, folder.path());
    for (basis, idlers_seconds) in [(Basis::Reserved, 50), (Basis::Used, 30)] {
        let mut accounting = Accounting::default();
        accounting.basis = basis;
        let session = Session::open_for(
            &data,
            &Request::default(),
            &accounting,
            &Caching::default(),
            &|_| {},
        );
        let expected = [
            "a/0 blip 10+20 no_demand 20 20 work warm",
            "a/0 blip 31+19 no_demand 19 19 unobserved warm",
            "a/0 blip 60+20 no_demand 20 20 released warm",
            "a/0 0+10 unallocated 10 10 allocated",
            "a/0 80+20 unallocated 20 20 end_of_evidence",
            &format!("b/0 idler 0+100 no_demand {idlers_seconds} {idlers_seconds} end_of_evidence"),
            "b/0 worker 0+20 no_demand 10 10 work",
            "b/0 worker 60+40 no_demand 20 20 end_of_evidence",
            "c/0 0+40 unallocated 40 end_of_evidence",
            "c/0 60+40 unallocated 40 end_of_evidence",
        ];
        assert_eq!(episodes(&session.unwrap()), expected);
    }
}

#[test]
fn a_part_of_a_second_between_recordings_breaks_an_episode_and_a_seamless_handover_does_not() {
    let scenes = [("a", 0..4300), ("b", 4600..8500), ("c", 8500..12_000)].map(|(id, ms)| {
        let mut scene = Scene::new(id, MIDNIGHT_US, ms.clone(), None);
        scene.gpu(GPU).sample(GPU, ms.clone(), Some(0)).poll(GPU, ms.start, &[]);
        scene
    });
    let expected =
        ["GPU-0 0+4 unallocated 4 end_of_evidence", "GPU-0 5+7 unallocated 7 end_of_evidence"];
    assert_eq!(episodes(&Stored::new(&scenes).session), expected);
}
