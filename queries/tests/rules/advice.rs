//! `idle_episodes` and the advice, with worked numbers. Money reads as GPU-seconds.

use std::ops::Range;

use tempfile::TempDir;
use whyidle_queries::advice::{Advice, Options};
use whyidle_queries::{Request, Session};

use crate::site::{GIB, Node, Pod, node, server, store};

const HOUR: Range<i64> = 0..3600;

fn advise(nodes: &[Node], zone: &str, options: &Options) -> Advice {
    let folder = TempDir::new().unwrap();
    let request = Request { time_zone: Some(zone.into()), ..Request::default() };
    Session::open(&store(nodes, folder.path()), &request).unwrap().advise(options).unwrap()
}

fn seconds(hours: f64) -> f64 {
    (hours * 3600.0).round()
}

fn money(money: Option<f64>) -> String {
    money.map_or("unpriced".into(), |money| format!("{money:.0}"))
}

/// Works in the first and last minute of the hour, which leaves a lull of 3480 s.
fn sleepy(workload: &'static str, gpus: &'static [usize]) -> Pod {
    server(workload, gpus, HOUR, &[(0, 60), (3540, 3600)])
}

fn busy(workload: &'static str, gpus: &'static [usize]) -> Pod {
    server(workload, gpus, HOUR, &[(0, 3600)])
}

#[test]
fn savings_are_net_of_every_start_and_money_takes_a_whole_node() {
    let gaps: Vec<_> = (0..900).map(|step| (step * 4, step * 4 + 2)).collect();
    let loading = Pod {
        started: 0,
        waits_on: Some("file"),
        ..server("measured", &[0], 0..100, &[(40, 100)])
    };
    let job = Pod { waits_on: None, labels: &[("controller", "Job")], ..sleepy("job", &[0]) };
    let warm = Pod { labels: &[("whyidle/warm-pool", "true")], ..sleepy("labelled", &[0]) };
    let late = server("late", &[0], 3000..3600, &[(3000, 3600)]);
    let nodes = [
        node("alone", 1, HOUR, vec![sleepy("alone", &[0])]),
        node("gaps", 1, HOUR, vec![server("gaps", &[0], HOUR, &gaps)]),
        node("trainer", 1, HOUR, vec![Pod { waits_on: Some("file"), ..sleepy("trainer", &[0]) }]),
        node("job", 1, HOUR, vec![job]),
        node("nvml", 1, HOUR, vec![Pod { waits_on: None, ..sleepy("nvml", &[0]) }]),
        node("part-used", 3, HOUR, vec![sleepy("beside", &[0]), busy("hog", &[1])]),
        node("replica-1", 1, HOUR, vec![sleepy("replicas", &[0])]),
        node("replica-2", 1, HOUR, vec![server("replicas", &[0], HOUR, &[(0, 2540)])]),
        node("pair", 4, HOUR, vec![sleepy("left", &[0]), sleepy("right", &[1])]),
        node(
            "sliced",
            1,
            HOUR,
            vec![sleepy("tenant", &[0]), server("neighbour", &[0], HOUR, &[(60, 3540)])],
        ),
        // Its one lull of 400 s would save 100 s, and cost a start of 180 s.
        node("twitchy", 1, HOUR, vec![server("twitchy", &[0], HOUR, &[(0, 1000), (1400, 3600)])]),
        node(
            "measured",
            1,
            HOUR,
            vec![loading, server("measured", &[0], 100..3600, &[(100, 160), (3540, 3600)])],
        ),
        node("leaves", 2, HOUR, vec![server("leaves", &[0], 0..1800, &[(0, 600)])]),
        node("refilled", 2, HOUR, vec![Pod { started: 3000, ..late }]),
        Node { unobserved: 60..3300, ..node("blind", 1, HOUR, vec![sleepy("blind", &[0])]) },
        Node { price: None, ..node("unpriced", 1, HOUR, vec![sleepy("unpriced", &[0])]) },
        node("labelled", 1, HOUR, vec![warm]),
        node("named", 1, HOUR, vec![sleepy("named", &[0])]),
        Node { labels: &[("whyidle/warm-pool", "true")], ..node("spare", 1, HOUR, vec![]) },
        node("greedy", 2, HOUR, vec![busy("greedy", &[0, 1])]),
    ];
    let mut options = Options::default();
    options.warm_pools = vec!["ml/named".into(), "nmaed".into()];
    let advice = advise(&nodes, "UTC", &options);

    let mut found = Vec::from_iter(advice.scale_to_zero.iter().map(|it| {
        let (freed, money) = (seconds(it.gpu_hours_freed), money(it.money_saved));
        let starts =
            format!("{} x {} {}", it.cold_starts, it.cold_start_seconds, it.cold_start_source);
        format!("{}: {freed}, {money}, {starts}, {}", it.workload, it.confidence)
    }));
    found.sort();
    let expected = [
        // 3480 - 300 of cool-down - 180 of cold start; the node takes 120 more.
        "alone: 3000, 2880, 1 x 180 default, high",
        "beside: 3000, 0, 1 x 180 default, high",
        // Freed from 900 to 1800. The node goes at 900 in place of 2100, and has two GPUs.
        "leaves: 900, 2400, 0 x 180 default, high",
        // The node's four GPUs are split between the two.
        "left: 3000, 5760, 1 x 180 default, high",
        // From 160 to 3540, less 300 and 40.
        "measured: 3040, 2920, 1 x 40 measured, high",
        "nvml: 3000, 2880, 1 x 180 default, low",
        // Both wait only from 2540 to 3540.
        "replicas: 1040, 800, 1 x 180 default, high",
        "right: 3000, 5760, 1 x 180 default, high",
        // Half a card, which its neighbour kept so busy that its own wait has no cause.
        "tenant: 1500, 0, 1 x 180 default, low",
        "unpriced: 3000, unpriced, 1 x 180 default, high",
    ];
    assert_eq!(found, expected);
    let joint = advice.scale_to_zero.iter().filter(|it| it.needs_others);
    assert_eq!(Vec::from_iter(joint.map(|it| &it.workload)), ["left", "right"]);

    let empty = advice.nodes.iter().filter(|it| it.gpu_hours_freed > 0.0);
    let empty =
        empty.map(|it| format!("{}: {}, {}", it.host, money(it.money_saved), it.node_starts));
    // 2 x (3000 - 300 - 120), and 2 x (3600 - 2100).
    assert_eq!(Vec::from_iter(empty), ["refilled: 5160, 1", "leaves: 3000, 0"]);

    let saving = &advice.saving;
    assert_eq!(
        (money(saving.money_saved), money(saving.low_confidence_money)),
        ("31560".into(), "2880".into())
    );
    assert_eq!((seconds(saving.unpriced_hours), saving.cold_starts), (2880.0, 9));
    assert_eq!(seconds(saving.gpu_hours_freed), 24_480.0 + 8160.0);
    let by_cool_down =
        Vec::from_iter(advice.cool_downs.iter().map(|it| (it.cool_down_seconds, it.cold_starts)));
    // At one minute the twitchy one joins; at fifteen the replicas drop out.
    assert_eq!(by_cool_down, [(60, 10), (300, 9), (900, 8), (3600, 0)]);

    let warm = advice.warm_pools.iter().map(|it| {
        format!("{}: {}", it.workload.as_ref().or(it.host.as_ref()).unwrap(), money(it.idle_cost))
    });
    assert_eq!(Vec::from_iter(warm), ["spare: 3600", "labelled: 3480", "named: 3480"]);
    assert!(
        matches!(&advice.warnings[..], [warning] if warning.contains("nmaed")),
        "{:?}",
        advice.warnings
    );

    let unused =
        advice.unused_gpus.iter().map(|it| (it.workload.as_str(), it.gpus_per_run, it.gpu_hours));
    assert_eq!(Vec::from_iter(unused), [("greedy", 1, 1.0)]);
    assert!(advice.off_peak.is_empty() && advice.packs.is_empty() && advice.slices.is_empty());
    assert_eq!((advice.totals.weekdays_needed, advice.totals.weekend_days_needed), (3, 2));
}

#[test]
fn strangers_reservations_quick_starts_and_losses_are_told_apart() {
    let time = || 0..1200;
    let sleepy = |name| server(name, &[0], time(), &[(0, 60), (1140, 1200)]);
    let shell = |pod| Pod { kind: "slurm", labels: &[], ..pod };
    let fresh = |name, work| Pod { started: 0, ..server(name, &[0], time(), work) };
    let step = Pod { waits_on: None, labels: &[("controller", "Workflow")], ..sleepy("step") };
    // Each lull frees 20 s, and would cost its node a start of 120 s.
    let work: Vec<_> = (0..5).map(|step| (step * 100, step * 100 + 19)).collect();
    let restless = Pod { started: 0, ..server("restless", &[0], 0..419, &work) };
    let nodes = [
        node("idle-shell", 1, time(), vec![shell(sleepy("bash"))]),
        node("busy-shell", 1, time(), vec![shell(server("bash", &[0], time(), &[(0, 1200)]))]),
        Node { capacity_type: "reserved", ..node("prepaid", 1, time(), vec![sleepy("prepaid")]) },
        node("quick", 1, time(), vec![fresh("quick", &[(0, 60), (1140, 1200)])]),
        node("unasked", 1, time(), vec![fresh("unasked", &[(600, 1200)])]),
        node("step", 1, time(), vec![step]),
        node("restless", 1, 0..800, vec![restless]),
    ];
    let mut options = Options::default();
    options.cool_down = std::time::Duration::from_secs(60);
    let advice = advise(&nodes, "UTC", &options);

    let found = advice.scale_to_zero.iter().map(|it| {
        let (freed, money) = (seconds(it.gpu_hours_freed), money(it.money_saved));
        format!(
            "{}: {freed}, {money}, {} {}",
            it.workload, it.cold_start_seconds, it.empties_a_node
        )
    });
    let expected = [
        "quick: 1019, 899, 1 true",
        "bash: 840, 720, 180 true",
        "unasked: 539, 419, 1 true",
        "prepaid: 840, 0, 180 true",
        "restless: 80, 0, 1 true",
    ];
    assert_eq!(Vec::from_iter(found), expected);
    // Once its pod has gone, the node saves 800 - 419 - 60, whatever scaling would have lost before.
    let empty = &advice.nodes[0];
    assert_eq!((empty.host.as_str(), money(empty.money_saved).as_str()), ("restless", "321"));
    assert!(matches!(&advice.warnings[..], [warning] if warning.contains("reserved")));
}

#[test]
fn a_window_keeps_its_local_time_when_clocks_go_back() {
    // 01:30 to 03:15 in Paris, from Saturday 26 October to Monday. Sunday has 02:00 to 03:00 twice.
    let nights = [(19, -1800, 4500), (20, -1800, 8100), (21, 1800, 8100)].map(|(day, from, to)| {
        let (start, end) = (day * 86_400 + from, day * 86_400 + to);
        let api = server("api", &[0], start..end, &[(start, start + 900)]);
        node("h", 1, start..end, vec![api])
    });
    let advice = advise(&nights, "Europe/Paris", &Options::default());
    let windows = advice.off_peak.iter().filter(|it| it.workload.is_some());
    let windows =
        windows.map(|it| format!("{} {}-{} on {}", it.days, it.from, it.to, it.quiet_days));
    assert_eq!(Vec::from_iter(windows), ["daily 01:45-03:15 on 3"]);
}

#[test]
fn off_peak_windows_are_local_cross_midnight_and_tell_weekends_apart() {
    // In India, 18:00 to 20:00 UTC is 23:30 to 01:30. These are Thursday's night to Monday's.
    let nights = (3..8).flat_map(|day| {
        let start = day * 86_400 + 18 * 3600;
        let (time, end) = (start..start + 7200, start + 7200);
        let nightly =
            server("nightly", &[0], time.clone(), &[(start, start + 900), (end - 1800, end)]);
        // Saturday's and Sunday's small hours.
        let work = if day == 4 || day == 5 { start + 1800 } else { end };
        let office = server("office", &[1], time.clone(), &[(start, work)]);
        [node("h", 2, time, vec![nightly, office])]
    });
    let advice = advise(&Vec::from_iter(nights), "Asia/Kolkata", &Options::default());
    let windows = advice.off_peak.iter().map(|it| {
        let name = it.workload.as_ref().or(it.host.as_ref()).unwrap();
        format!("{name} {} {}-{} on {}", it.days, it.from, it.to, it.quiet_days)
    });
    let expected = [
        "nightly daily 23:45-01:00 on 5",
        "office weekends 00:00-01:30 on 2",
        "h weekends 00:00-01:00 on 2",
    ];
    assert_eq!(Vec::from_iter(windows), expected);
}

#[test]
fn peaks_decide_what_fits_a_slice_or_a_shared_card() {
    let small = |workload, gpus, gib, work: (i64, i64, i32)| Pod {
        memory_bytes: gib * GIB,
        work: vec![work],
        ..server(workload, gpus, 0..1200, &[])
    };
    let a10g = vec![
        small("morning", &[0], 9, (0, 600, 70)),
        small("clashes", &[1], 8, (300, 900, 70)),
        small("evening", &[2], 7, (600, 1200, 70)),
        // Quiet enough to join anyone, but too large.
        small("large", &[3], 18, (0, 1200, 1)),
    ];
    let a100 = vec![
        small("tiny", &[0], 4, (0, 1200, 10)),
        // 8 GiB and headroom do not fit the 1g.10gb.
        small("roomy", &[1], 8, (0, 1200, 10)),
        small("peaky", &[2], 4, (60, 120, 30)),
        small("full", &[3], 4, (60, 120, 90)),
        Pod { time: 900..1200, started: 900, ..small("new", &[4], 4, (900, 1200, 10)) },
    ];
    let model = ("NVIDIA A100-SXM4-80GB", 80 * GIB);
    let nodes = [node("a10g", 4, 0..1200, a10g), Node { model, ..node("a100", 5, 0..1200, a100) }];
    let mut options = Options::default();
    options.min_observed = std::time::Duration::from_secs(1200);
    let advice = advise(&nodes, "UTC", &options);

    let slices = advice
        .slices
        .iter()
        .map(|it| format!("{} {} x{}", it.workload, it.profile, it.slices_per_gpu));
    assert_eq!(Vec::from_iter(slices), ["tiny 1g.10gb x7", "roomy 1g.20gb x4", "peaky 3g.40gb x2"]);
    let packs = advice.packs.iter().map(|it| {
        let names =
            Vec::from_iter(it.tenants.iter().map(|tenant| tenant.workload.as_str())).join("+");
        format!("{names} {:.2} {}", it.pack.peak_busy, it.pack.sharing)
    });
    assert_eq!(
        Vec::from_iter(packs),
        ["roomy+tiny+peaky 0.50 mps", "morning+evening 0.70 time-slicing"]
    );
    assert_eq!(advice.totals.workloads_too_new_to_size, 1);
}
