//! Tokens beside cost. A GPU costs 3600 an hour, so that money reads as GPU-seconds. Times are seconds.

mod yard;

use whyidle_pipeline::tables::*;
use whyidle_pipeline::{Filter, Timestamp};
use whyidle_queries::tokens::{ApiPrice, Figures, Group, Options, Tokens};
use whyidle_queries::{PriceList, Request};

use crate::fleet::assert_says;
use crate::scene::{MIDNIGHT_US, Stored, assert_close};
use yard::{Yard, made};

const PRICE: Option<f64> = Some(3600.0);

fn group<'a>(tokens: &'a Tokens, model: &str) -> &'a Group {
    let mut groups =
        tokens.groups.iter().filter(|group| group.figures.model.as_deref() == Some(model));
    let found = groups.next().expect(model);
    assert!(groups.next().is_none(), "{model} has several groups");
    found
}

#[track_caller]
fn assert_near<const N: usize>(found: [Option<f64>; N], expected: [f64; N]) {
    let is_near = |(found, expected): (&Option<f64>, f64)| {
        found.is_some_and(|it| (it - expected).abs() < 1e-6)
    };
    assert!(found.iter().zip(expected).all(is_near), "found {found:?}, expected {expected:?}");
}

fn by_model(stored: &Stored, column: &str) -> std::collections::BTreeMap<String, f64> {
    stored
        .sums(&format!("SELECT model, coalesce(sum({column}), -1)::DOUBLE FROM serving GROUP BY 1"))
}

/// No run's servers are charged more than the ledger charges it, and their causes add up.
fn assert_conserved(stored: &Stored) {
    let excess = stored.sums(
        "SELECT run, greatest(served - coalesce(charged, 0), abs(own - caused), 0)
         FROM (SELECT run, sum(gpu_seconds + unscraped_seconds) AS served, sum(cost) AS own FROM serving GROUP BY 1)
         LEFT JOIN (SELECT run, sum(gpu_seconds) AS charged FROM ledger GROUP BY 1) USING (run)
         LEFT JOIN (SELECT run, sum(cost) AS caused FROM serving_causes GROUP BY 1) USING (run)",
    );
    assert_close(&excess, &[]);
}

#[test]
fn each_gpu_second_and_each_token_counts_once() {
    let mut yard = Yard::new("daemon", 0..120, PRICE);
    // Tensor-parallel on two cards, in a pod that was given a third. A second target names no model.
    yard.card("tp0", 100, &[(1, 0..120)]).card("tp1", 100, &[(2, 0..120)]).card("tp2", 0, &[]);
    yard.pod("tp", &["tp0", "tp1", "tp2"], &[(1, 0..120), (2, 0..120), (3, 0..120)]);
    yard.server(1, "vllm", "tp", 3, &[1, 2]).scrapes(1, 0..120, 40, made("parallel", 1001));
    let unnamed = ServerSample { model: None, ..made("", 250) };
    yard.server(2, "vllm", "tp", 3, &[1, 2]).scrapes(2, 5..115, 10, unnamed);
    // Two servers of one run on one card, half busy. The run's trainer has another.
    yard.card("pair", 50, &[(4, 0..120), (5, 0..120)]).card("trainer", 100, &[(6, 0..120)]);
    yard.pod("pair", &[], &[(4, 0..120), (5, 0..120), (6, 0..120)]);
    yard.server(4, "llama.cpp", "pair", 4, &[4]).scrapes(4, 0..120, 60, made("much", 300));
    yard.server(5, "llama.cpp", "pair", 5, &[5]).scrapes(5, 0..120, 60, made("little", 100));
    // Triton counts only requests, and has a quarter of a time-sliced card.
    yard.card("sliced", 40, &[(7, 0..120)]).pod("triton", &["sliced"], &[(7, 0..120)]);
    yard.scene.run("neighbour", "neighbour", &[]).give("sliced", "neighbour", 3, 0..120_000);
    let asked = |model, requests| ServerSample {
        prompt_tokens: None,
        output_tokens: None,
        requests: Some(requests),
        ..made(model, 0)
    };
    yard.server(7, "triton", "triton", 7, &[7])
        .scrapes(7, 0..120, 60, asked("resnet", 21))
        .scrapes(7, 0..120, 60, asked("unused", 0));
    yard.pod("cpu", &[], &[(8, 0..120)]).server(8, "tgi", "cpu", 8, &[]).scrapes(
        8,
        0..120,
        60,
        made("no gpu", 60),
    );
    // The daemon scrapes, and `record` wins the card under another name. Both scrape for a while.
    yard.card("both", 100, &[(9, 0..120)]).pod("group", &[], &[(9, 0..120)]);
    yard.server(9, "sglang", "group", 9, &[9]).scrapes(9, 0..120, 10, made("twice", 100));
    let mut record = Yard::new("record", 30..90, PRICE);
    record.card("both", 100, &[(9, 0..120)]).command("command", 9, 0..120);
    record.server(1, "sglang", "command", 9, &[9]).scrapes(1, 33..63, 15, made("twice", 150));

    // Two servers of other hosts have one port and one model.
    for server in [10, 11] {
        let (ts, kind) = (yard.at(0), Some("vllm".into()));
        yard.scene.add(Server { ts, server, kind, port: 9000, ..Server::default() });
        yard.scrapes(server, 0..120, 60, made("remote", 10));
    }
    // After a reboot another server has the pid of the one on the CPU.
    let mut later = Yard::new("later", 200..210, PRICE);
    later.card("later", 100, &[(8, 200..210)]).command("later", 8, 200..210);
    later.server(8, "tgi", "later", 8, &[8]).scrape(8, 200..210, made("same pid", 5));

    let stored = Stored::new([&yard.scene, &record.scene, &later.scene]);
    assert_conserved(&stored);
    let costs = [
        ("parallel", 360.0),
        ("much", 75.0),
        ("little", 45.0),
        ("resnet", 21.0),
        ("unused", 9.0),
        ("no gpu", -1.0),
        ("twice", 120.0),
        ("remote", -1.0),
        ("same pid", 10.0),
    ];
    assert_close(&by_model(&stored, "cost"), &costs);
    let counts = [
        ("parallel", 3003.0),
        ("much", 600.0),
        ("little", 200.0),
        ("resnet", -1.0),
        ("unused", -1.0),
        ("no gpu", 120.0),
        ("twice", 1200.0),
        ("remote", 40.0),
        ("same pid", 5.0),
    ];
    assert_eq!(
        by_model(&stored, "output_tokens"),
        counts.map(|(model, count)| (model.into(), count)).into()
    );
    let runs =
        stored.sums("SELECT run, sum(output_tokens) FROM serving WHERE model = 'twice' GROUP BY 1");
    assert_close(&runs, &[("group", 600.0), ("command", 600.0)]);

    let tokens = stored.session.tokens(&Options::default()).unwrap();
    let Group { figures: parallel, gap, .. } = group(&tokens, "parallel");
    assert_near(
        [
            parallel.output_tokens_per_second,
            parallel.output_tokens_per_gpu_second,
            parallel.gpus_per_server,
            parallel.cost_per_busy_second,
        ],
        [3003.0 / 120.0, 3003.0 / 360.0, 3.0, 1.5],
    );
    assert_eq!(
        gap.iter().map(|gap| (gap.cause.as_str(), gap.cost)).collect::<Vec<_>>(),
        [("allocated_unused", Some(120.0))]
    );
    let [resnet, unused, loose] =
        ["resnet", "unused", "no gpu"].map(|model| &group(&tokens, model).figures);
    assert_near([resnet.cost_per_request, loose.output_tokens_per_second], [0.5, 1.0]);
    assert_eq!(
        [resnet.cost_per_million_tokens, unused.cost_per_request, loose.cost_per_million_tokens],
        [None; 3]
    );
    assert_eq!(tokens.warnings.len(), 1, "{:?}", tokens.warnings);
    assert_says(&tokens.warnings[0], &["port 8008 and 1 more", "no GPU is tied"]);
}

#[test]
fn series_that_name_no_model_add_no_time_and_take_no_cost() {
    let mut yard = Yard::new("daemon", 0..60, PRICE);
    let gauges = ServerSample { running: Some(3), ..ServerSample::default() };
    for (server, name, models) in [(1, "one", &["sole"][..]), (2, "two", &["a", "b"])] {
        yard.card(name, 50, &[(server, 0..60)]).pod(name, &[name], &[(server, 0..60)]);
        yard.server(server, "vllm", name, server, &[server]);
        yard.scrapes(server, 0..60, 10, gauges.clone());
        models.iter().for_each(|model| _ = yard.scrapes(server, 0..60, 10, made(model, 100)));
    }
    let (ts, metric) = (yard.at(10), "first_token".into());
    yard.scene.add(ServerLatency { ts, server: 1, metric, count: 4, ..ServerLatency::default() });

    let stored = Stored::new([&yard.scene]);
    let rates = by_model(&stored, "output_tokens_per_second");
    assert_close(&rates, &[("sole", 10.0), ("a", 10.0), ("b", 10.0)]);
    assert_close(&by_model(&stored, "cost"), &[("sole", 60.0), ("a", 30.0), ("b", 30.0)]);
    assert_close(&stored.sums("SELECT model, count FROM serving_latencies"), &[("sole", 4.0)]);
}

/// Field fault 19 is the model `stuck`.
#[test]
fn a_server_that_is_down_costs_and_one_that_is_not_scraped_is_left_out() {
    let mut yard = Yard::new("daemon", 0..120, PRICE);
    // It loads for 30 s, serves until it is killed just after a scrape at 60 s, and is back at 90 s.
    yard.card("restarts", 50, &[(1, 10..62), (2, 75..120)]).pod(
        "restarts",
        &["restarts"],
        &[(1, 5..62), (2, 70..120)],
    );
    yard.server(1, "vllm", "restarts", 1, &[1]).silent(1, 5..31, "loading").scrape(
        1,
        5..40,
        made("restarts", 100),
    );
    yard.scrapes(1, 40..60, 10, made("restarts", 100));
    yard.server(2, "vllm", "restarts", 2, &[2]).silent(2, 70..91, "not listening").scrape(
        2,
        70..100,
        made("restarts", 100),
    );
    yard.scrapes(2, 100..120, 10, made("restarts", 100));
    // It is found at 40 s with its counters running, and its scrapes fail from 100 s on.
    yard.card("late", 100, &[(3, 0..120)]).pod("late", &["late"], &[(3, 0..120)]).server(
        3,
        "vllm",
        "late",
        3,
        &[3],
    );
    let first = ServerSample {
        ts: yard.at(40),
        server: 3,
        model: Some("late".into()),
        ..ServerSample::default()
    };
    yard.scene.add(first);
    yard.scrapes(3, 40..100, 30, made("late", 300)).silent(3, 110..120, "timed out");
    // Its run trains on the card first.
    yard.card("task", 100, &[(4, 0..50), (5, 70..120)]).pod(
        "task",
        &["task"],
        &[(4, 0..50), (5, 60..120)],
    );
    yard.server(5, "vllm", "task", 5, &[5]).scrape(5, 60..120, made("task", 700));
    yard.card("stuck", 0, &[(6, 0..120)]).pod("stuck", &["stuck"], &[(6, 0..120)]).server(
        6,
        "vllm",
        "stuck",
        6,
        &[6],
    );
    let stuck = ServerSample { running: Some(106), waiting: Some(4), ..made("stuck", 0) };
    yard.scrapes(6, 0..90, 10, stuck).scrape(
        6,
        90..100,
        ServerSample { is_reset: true, ..made("stuck", 0) },
    );
    // With its card idle, no token is missed when it stops answering.
    yard.silent(6, 105..120, "timed out");

    let stored = Stored::new([&yard.scene]);
    assert_conserved(&stored);
    assert_close(
        &by_model(&stored, "cost"),
        &[("restarts", 118.0), ("late", 60.0), ("task", 70.0), ("stuck", 120.0)],
    );
    assert_close(&by_model(&stored, "unscraped_cost"), &[("restarts", 2.0), ("late", 60.0)]);
    assert_close(&by_model(&stored, "down_cost"), &[("restarts", 58.0), ("task", 20.0)]);
    assert_close(
        &by_model(&stored, "replica_seconds"),
        &[("restarts", 118.0), ("late", 60.0), ("task", 70.0), ("stuck", 120.0)],
    );
    assert_close(
        &by_model(&stored, "output_tokens"),
        &[("restarts", 600.0), ("late", 600.0), ("task", 700.0)],
    );
    let rows = "SELECT 'wrong', count(*)::DOUBLE FROM serving
                WHERE model = 'stuck' AND (output_tokens IS DISTINCT FROM 0 OR cost_per_million_output_tokens IS NOT NULL)";
    assert_close(&stored.sums(rows), &[]);

    let mut options = Options::default();
    options.api_price = Some(ApiPrice::new(1e4, 1e5));
    let tokens = stored.session.tokens(&options).unwrap();
    let [late, stuck] = ["late", "stuck"].map(|model| &group(&tokens, model).figures);
    assert_near([late.cost_per_million_output_tokens, late.output_tokens_per_second], [1e5, 10.0]);
    assert_eq!(
        [
            stuck.cost_per_million_output_tokens,
            stuck.busy_cost_per_million_tokens,
            stuck.cost_per_request,
            stuck.headroom
        ],
        [None; 4]
    );
    assert_eq!(
        [late.cheaper.as_deref(), stuck.cheaper.as_deref()],
        [Some("self_hosting"), Some("api")]
    );
    assert_near(
        [
            late.api_cost,
            late.break_even_tokens_per_second,
            stuck.break_even_output_tokens_per_second,
        ],
        [72.0, 25.0, 10.0],
    );
    let cause = group(&tokens, "stuck").gap.first().map(|gap| gap.cause.as_str());
    assert_eq!(cause, Some("no_demand"));
    assert_says(
        &tokens.warnings.join("\n"),
        &["port 8003: it was not scraped", "port 8006: it reported running requests"],
    );
}

#[test]
fn a_period_takes_its_part_of_tokens_prices_energy_and_latencies() {
    let mut yard = Yard::new("daemon", 0..150, None);
    let steady = |yard: &mut Yard, server, name: &str, busy_percent| {
        yard.card(name, busy_percent, &[(server, 0..150)]).pod(name, &[name], &[(server, 0..150)]);
        yard.server(server, "vllm", name, server, &[server]);
    };
    // 200 W by a counter that begins again at 70 s, where the readings of 100 W stand in.
    yard.meter = |second| (Some(100_000), Some(second % 70 * 200_000));
    steady(&mut yard, 1, "counter", 100);
    yard.scrapes(1, 0..150, 50, made("counter", 500));
    let bucket = |ts, lower_us, upper_us, count| {
        let (model, metric) = (Some("counter".into()), "first_token".into());
        ServerLatency { ts, server: 1, model, metric, lower_us, upper_us, count }
    };
    let (early, late) = (yard.at(50), yard.at(100));
    yard.scene
        .add(bucket(early, 0, Some(100_000), 100))
        .add(bucket(late, 100_000, Some(200_000), 58))
        .add(bucket(late, 200_000, None, 2));
    // 300 W, with no counter. It is full for its last 30 s.
    yard.meter = |_| (Some(300_000), None);
    steady(&mut yard, 2, "queue", 100);
    let queued = |tokens| ServerSample { waiting: Some(9), ..made("queue", tokens) };
    yard.scrapes(2, 0..80, 10, made("queue", 100)).scrape(2, 80..90, queued(100)).scrapes(
        2,
        90..150,
        10,
        queued(500),
    );
    // Requests wait for a batch window, with the card mostly idle.
    steady(&mut yard, 3, "window", 25);
    yard.scrapes(3, 0..150, 10, ServerSample { waiting: Some(2), ..made("window", 100) });

    let folder = tempfile::TempDir::new().unwrap();
    let path = folder.path().join("prices.csv");
    std::fs::write(&path, "gpu_model,price_per_hour,valid_from\ncard,3600,2024-10-04T00:01:15Z\n")
        .unwrap();
    let [since, until] = [30, 120].map(|second| Some(Timestamp(MIDNIGHT_US + second * 1_000_000)));
    let filter = Filter { since, until, ..Filter::default() };
    let request =
        Request { filter, prices: Some(PriceList::read(&path).unwrap()), ..Request::default() };
    let stored = Stored::asking([&yard.scene], &request);
    assert_conserved(&stored);
    let minutes = stored.sums("SELECT minute(ts)::VARCHAR, sum(output_tokens) FROM serving WHERE model = 'counter' GROUP BY 1");
    assert_close(&minutes, &[("0", 300.0), ("1", 600.0)]);

    let row = stored.sums(
        "UNPIVOT (
             SELECT tokens_per_second, busy_share_of_uptime, cost_per_busy_second, cost_per_request, cost_per_million_tokens,
                    busy_cost_per_million_output_tokens, joules_per_output_token
             FROM serving WHERE model = 'window' AND cost IS NOT NULL
         ) ON *",
    );
    let expected = [
        ("tokens_per_second", 30.0),
        ("busy_share_of_uptime", 0.25),
        ("cost_per_busy_second", 4.0),
        ("cost_per_request", 5.0),
        ("cost_per_million_tokens", 1e5 / 3.0),
        ("busy_cost_per_million_output_tokens", 25_000.0),
        ("joules_per_output_token", 30.0),
    ];
    assert_close(&row, &expected);

    let tokens = stored.session.tokens(&Options::default()).unwrap();
    let Group { figures: counter, latencies, .. } = group(&tokens, "counter");
    assert_near(
        [counter.cost, Some(counter.unpriced_hours), counter.cost_per_million_output_tokens],
        [45.0, 45.0 / 3600.0, 1e5],
    );
    assert_near(
        [counter.energy_joules, counter.joules_per_output_token],
        [17_900.0, 17_900.0 / 900.0],
    );
    let [latency] = &latencies[..] else { panic!("{latencies:?}") };
    let percentiles =
        [latency.count, latency.p50_seconds, latency.p95_seconds, latency.p99_seconds];
    assert_near(
        percentiles.map(Some),
        [100.0, 0.1 + 0.1 * 10.0 / 58.0, 0.1 + 0.1 * 55.0 / 58.0, 0.2],
    );
    assert_eq!(latency.open_from_seconds, Some(0.2));

    let [queue, window] = ["queue", "window"].map(|model| &group(&tokens, model).figures);
    let methods =
        [counter, queue, window].map(|figures: &Figures| figures.headroom_method.as_str());
    assert_eq!(methods, ["unknown", "measured", "at_least"]);
    assert_near(
        [queue.capacity_per_second, queue.full_share, queue.watts_per_gpu],
        [50.0, 1.0 / 3.0, 300.0],
    );
    assert_near([window.capacity_per_second, window.headroom], [40.0, 3.0]);
}

/// A daemon runs across midnight, with scrapes that lie across it and across the cut.
#[test]
fn periods_that_meet_count_nothing_twice() {
    // Each day's files describe the card, the pod and the server again.
    let [mut eve, mut yard] = [-60..0, 0..60].map(|day| Yard::new("daemon", day, PRICE));
    for day in [&mut eve, &mut yard] {
        day.card("card", 50, &[(1, -61..60)]).pod("pod", &["card"], &[(1, -61..60)]);
        day.server(1, "vllm", "pod", 1, &[1]);
    }
    yard.scrapes(1, -60..60, 40, made("model", 1001));
    let between = |since: Option<i64>, until: Option<i64>| {
        let [since, until] = [since, until].map(|second| second.map(|second| yard.at(second)));
        let filter = Filter { since, until, ..Filter::default() };
        Stored::asking([&eve.scene, &yard.scene], &Request { filter, ..Request::default() }).sums(
            "UNPIVOT (SELECT sum(COLUMNS(['output_tokens', 'cost', 'unscraped_cost'])) FROM serving) ON *",
        )
    };
    assert_close(&between(None, Some(7)), &[("output_tokens", 1677.0), ("cost", 67.0)]);
    assert_close(&between(Some(7), None), &[("output_tokens", 1326.0), ("cost", 53.0)]);
    // The scrape across midnight is in the next day's files. Its cost is left out with its tokens.
    assert_close(
        &between(None, Some(0)),
        &[("output_tokens", 1001.0), ("cost", 40.0), ("unscraped_cost", 20.0)],
    );
}
