//! Whatever was recorded, each GPU's minute adds up to the time covered, and its cost to that time's price.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use whyidle_pipeline::tables::{Allocation, GpuProcessSample, ThreadSum};

use crate::scene::{MIDNIGHT_US, Scene, Stored, spent};

const GPUS: [&str; 2] = ["GPU-0", "GPU-1"];
const SLICES: [&str; 3] = ["MIG-a", "MIG-b", "MIG-c"];
const PRICE: f64 = 3.67;
const THREADS: i64 = 4;
/// Recordings fall in three minutes, with a midnight after the first.
const EPOCH_US: i64 = MIDNIGHT_US - 60_000_000;
const STATES: [&str; 9] = [
    "running",
    "runnable",
    "futex",
    "pipe",
    "gil",
    "child",
    "file",
    "outbound_socket",
    "gpu_device",
];

#[derive(Clone, Debug)]
pub struct Plan {
    pub start_ms: i64,
    length_ms: i64,
    gpu_count: usize,
    /// Gap before it, length and value.
    samples: Vec<(i64, i64, Option<i32>)>,
    /// Time since the last, and holders with their memory.
    polls: Vec<(i64, BTreeMap<i64, Option<i64>>)>,
    /// Thread and activity. They need not add up to a second.
    parts: Vec<(i64, ThreadSum)>,
    /// Of the first GPU: gap before it, length, and slices with their sevenths, which may be too many.
    layouts: Vec<(i64, i64, BTreeMap<&'static str, u8>)>,
    /// Time since the start, and number.
    xids: Vec<(i64, i64)>,
    /// Run, units, start, length, and whether its processes are known. Run 0 is the recording's own.
    grants: Vec<(u8, i32, i64, i64, bool)>,
    /// Process, time since the start, and percent.
    uses: Vec<(i64, i64, i32)>,
}

fn part() -> impl Strategy<Value = (i64, ThreadSum)> {
    let ended_by = prop::option::of(prop::sample::select(&["thread", "interrupt", "outsider"][..]));
    (
        1..=THREADS,
        prop::sample::select(&STATES[..]),
        0..700,
        ended_by,
        1..=THREADS + 1,
        any::<bool>(),
    )
        .prop_map(|(thread, state, ms, ended_by, waker, in_cuda)| {
            let waker = (ended_by == Some("thread")).then_some(waker);
            (
                thread,
                ThreadSum {
                    waker,
                    in_cuda,
                    ended_by: ended_by.map(Into::into),
                    ..spent(state, ms)
                },
            )
        })
}

pub fn plan() -> impl Strategy<Value = Plan> {
    let gap = prop_oneof![3 => Just(0), 1 => 0..5000_i64];
    let sample =
        (gap, 1..9000_i64, prop::option::weighted(0.9, prop_oneof![Just(0), Just(100), 0..=100]));
    let holders =
        prop::collection::btree_map(1..THREADS + 4, prop::option::weighted(0.8, 0..1000_i64), 0..4);
    let slices = prop::collection::btree_map(prop::sample::select(&SLICES[..]), 1..=4_u8, 0..=3);
    (
        (30_000..90_000_i64, prop_oneof![1..2000_i64, 1..80_000_i64], 1..=GPUS.len()),
        prop::collection::vec(sample, 0..25),
        prop::collection::vec((1..20_000_i64, holders), 0..6),
        prop::collection::vec(part(), 0..16),
        prop::collection::vec(
            (prop_oneof![Just(0), -500..3000_i64], 600..30_000_i64, slices),
            0..4,
        ),
        prop::collection::vec((0..60_000_i64, prop::sample::select(&[13_i64, 48, 79][..])), 0..3),
        prop::collection::vec((0..3_u8, 1..4, 0..40_000_i64, 1..60_000_i64, any::<bool>()), 0..4),
        prop::collection::vec((1..THREADS + 4, 0..60_000_i64, 0..=100), 0..12),
    )
        .prop_map(
            |(
                (start_ms, length_ms, gpu_count),
                samples,
                polls,
                parts,
                layouts,
                xids,
                grants,
                uses,
            )| Plan {
                start_ms,
                length_ms,
                gpu_count,
                samples,
                polls,
                parts,
                layouts,
                xids,
                grants,
                uses,
            },
        )
}

pub fn scene(id: usize, plan: &Plan) -> Scene {
    let span_ms = plan.start_ms..plan.start_ms + plan.length_ms;
    fill(Scene::new(&id.to_string(), EPOCH_US, span_ms, Some(PRICE)), id, plan)
}

fn import(id: usize, plan: &Plan) -> Scene {
    let span_ms = plan.start_ms..plan.start_ms + plan.length_ms;
    let bare = Plan { polls: Vec::new(), parts: Vec::new(), uses: Vec::new(), ..plan.clone() };
    fill(Scene::imported(&id.to_string(), EPOCH_US, span_ms, Some(PRICE)), id, &bare)
}

fn fill(mut scene: Scene, id: usize, plan: &Plan) -> Scene {
    for gpu in &GPUS[..plan.gpu_count] {
        scene.gpu(gpu);
        plan.samples.iter().fold(plan.start_ms - 150, |at_ms, (gap_ms, length_ms, busy)| {
            scene.sample(gpu, at_ms + gap_ms..at_ms + gap_ms + length_ms, *busy);
            at_ms + gap_ms + length_ms
        });
        plan.polls.iter().fold(plan.start_ms, |at_ms, (step_ms, holders)| {
            scene.poll(gpu, at_ms, &holders.clone().into_iter().collect::<Vec<_>>());
            at_ms + step_ms
        });
    }
    carve(&mut scene, plan);
    share(&mut scene, id, plan);
    plan.xids.iter().for_each(|(ms, xid)| _ = scene.event("xid", plan.start_ms + ms, Some(*xid)));
    // The last holder has no row in `processes`.
    (1..THREADS + 3).for_each(|process| _ = scene.process(process, process <= THREADS));
    plan.parts
        .iter()
        .for_each(|(thread, part)| _ = scene.always(*thread, std::slice::from_ref(part)));
    scene
}

fn share(scene: &mut Scene, id: usize, plan: &Plan) {
    for &(run, units, ms, length_ms, is_identified) in &plan.grants {
        let run = if run == 0 { id.to_string() } else { format!("pod-{run}") };
        let [ts, end_ts] = [ms, ms + length_ms].map(|ms| scene.at(plan.start_ms + ms));
        let row = Allocation { ts, end_ts, run, units, is_identified, ..Allocation::default() };
        scene.add(Allocation { gpu_uuid: GPUS[plan.gpu_count - 1].into(), ..row });
    }
    for &(process, ms, busy_percent) in &plan.uses {
        let (ts, gpu_uuid) = (scene.at(plan.start_ms + ms), GPUS[plan.gpu_count - 1].into());
        scene.add(GpuProcessSample { ts, gpu_uuid, process, busy_percent, ..Default::default() });
    }
}

fn carve(scene: &mut Scene, plan: &Plan) {
    plan.layouts.iter().fold(plan.start_ms, |at_ms, (gap_ms, length_ms, slices)| {
        let (start_ms, end_ms) = (at_ms + gap_ms, at_ms + gap_ms + length_ms);
        let slices: Vec<_> = slices.clone().into_iter().collect();
        scene.layout(GPUS[0], start_ms..end_ms, &slices);
        let names = slices.iter().map(|(name, _)| Some(*name)).chain([None]);
        for (name, (_, length_ms, busy)) in names.zip(&plan.samples) {
            scene.mig_sample(
                (GPUS[0], name),
                start_ms..end_ms.min(start_ms + length_ms * 3),
                *busy,
            );
        }
        let holders: Vec<_> =
            (1..).zip(slices.iter().map(|(name, _)| *name).cycle()).take(4).collect();
        scene.mig_poll(GPUS[0], start_ms + 7, &holders);
        end_ms
    });
}

/// Covered seconds by GPU and minute, counted a millisecond at a time.
fn covered(plans: &[Plan]) -> BTreeMap<String, f64> {
    let mut seconds = BTreeMap::new();
    for (index, gpu) in GPUS.iter().enumerate() {
        let covers = |ms: &i64| {
            plans.iter().any(|plan| {
                index < plan.gpu_count && (0..plan.length_ms).contains(&(ms - plan.start_ms))
            })
        };
        for minute in 0..3 {
            let ms = (minute * 60_000..(minute + 1) * 60_000).filter(covers).count();
            let name = format!("{gpu} {}", EPOCH_US + minute * 60_000_000);
            seconds.extend((ms > 0).then_some((name, ms as f64 / 1000.0)));
        }
    }
    seconds
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 40,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_ledger_conserves(
        recorded in prop::collection::vec(plan(), 1..4),
        imported in prop_oneof![Just(Vec::new()), prop::collection::vec(plan(), 1..4)],
    ) {
        let plans = [&recorded[..], &imported].concat();
        let build = |(id, plan)| if id < recorded.len() { scene(id, plan) } else { import(id, plan) };
        let scenes: Vec<_> = plans.iter().enumerate().map(build).collect();
        let (stored, expected) = (Stored::new(&scenes), covered(&plans));
        let by_use = "(SELECT *, make_timestamptz(second // 60 * 60000000) AS ts FROM rules.attributed)";
        let by_agents = ("(FROM ledger WHERE source <> 'import')", "gpu_seconds", 1.0, &covered(&recorded));
        for (table, column, per_second, expected) in [
            ("ledger", "gpu_seconds", 1.0, &expected), ("ledger", "cost", PRICE / 3600.0, &expected),
            (by_use, "used_seconds", 1.0, &expected), by_agents,
        ] {
            let found = stored.sums(&format!("SELECT gpu_uuid || ' ' || epoch_us(ts), sum({column}) FROM {table} GROUP BY 1"));
            prop_assert!(found.keys().eq(expected.keys()), "{found:?}, expected {expected:?}");
            for (minute, seconds) in expected {
                prop_assert!((found[minute] / per_second - seconds).abs() < 1e-9, "{column} of {minute}: {found:?}");
            }
        }
        let malformed = stored.sums(
            "SELECT cause, gpu_seconds FROM timeline LEFT JOIN (SELECT cause, state AS due FROM causes) USING (cause)
             WHERE (gpu_seconds > 0 AND gpu_seconds <= 1.000001 AND state = due
                    AND confidence IN ('high', 'medium', 'low') AND source IN ('ebpf', 'nvml', 'import')) IS NOT TRUE",
        );
        prop_assert!(malformed.is_empty(), "{malformed:?}");
    }
}
