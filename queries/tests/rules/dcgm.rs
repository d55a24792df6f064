//! Long means from a dcgm-exporter.

use whyidle_pipeline::tables::MigSample;

use crate::scene::{GPU, MIDNIGHT_US, Scene, Stored, assert_close};

#[test]
fn a_mean_is_an_estimate_and_shows_a_hidden_holder_only_far_from_any_known_one() {
    let mut scene = Scene::new("agent", MIDNIGHT_US, 0..300_000, None);
    scene.gpu(GPU).process(1, false);
    // Each slice's work, by half minutes. The first three have a holder from second 110 to 124.
    let slices = [
        ("exact", [0, 0, 0, 30, 20, 0, 0, 0, 0, 0]),
        ("late", [0, 0, 0, 0, 30, 20, 0, 0, 0, 0]),
        ("left and hidden", [0, 0, 0, 30, 20, 0, 0, 0, 50, 0]),
        ("before the agent", [40, 10, 0, 0, 0, 0, 0, 0, 0, 0]),
        ("brief", [0, 0, 0, 0, 0, 0, 1, 0, 0, 0]),
        ("hidden", [50; 10]),
    ];
    scene.layout(GPU, 0..300_000, &slices.map(|(name, _)| (name, 1)));
    let holders = [0, 1, 2].map(|index| (1, slices[index].0));
    for second in 0..300 {
        scene.mig_poll(
            GPU,
            second * 1000,
            if (110..125).contains(&second) { &holders } else { &[] },
        );
    }
    for (name, means) in slices {
        for (busy_percent, start_ms) in means.into_iter().zip((0..).step_by(30_000)) {
            scene.add(MigSample {
                ts: scene.at(start_ms),
                end_ts: scene.at(start_ms + 30_000),
                gpu_uuid: GPU.into(),
                mig_uuid: Some(name.into()),
                busy_percent: Some(busy_percent),
                missing: None,
                method: Some("dcgm".into()),
            });
        }
    }
    let stored = Stored::new([&scene]);
    let hidden =
        "SELECT DISTINCT mig_uuid, 1::DOUBLE FROM ledger WHERE resource LIKE 'NVML hides%'";
    assert_close(&stored.sums(hidden), &[("hidden", 1.0), ("left and hidden", 1.0)]);
    let busy =
        "SELECT confidence, 7 * sum(gpu_seconds) FROM ledger WHERE state = 'busy' GROUP BY 1";
    assert_close(&stored.sums(busy), &[("medium", 225.3)]);
}
