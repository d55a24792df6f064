//! `batching`, and what a server's own gauges add to the other causes.

mod replica;

use whyidle_pipeline::tables::*;

use self::replica::{ALL, Cases, FRONT, NEVER, PORT, Replica};
use crate::scene::{FEEDER, spent, waited_for, waited_on};

fn page(running: i32, waiting: i32, requests: i64) -> ServerSample {
    ServerSample {
        running: Some(running),
        waiting: Some(waiting),
        requests: Some(requests),
        output_tokens: Some(5 * requests),
        ..ServerSample::default()
    }
}

/// Triton's, for one request that queued for 200 ms and that no gauge caught.
fn queue_time() -> ServerSample {
    ServerSample { running: None, queue_us: Some(200_000), ..page(0, 0, 1) }
}

fn refused() -> ServerSample {
    ServerSample { missing: Some("loading".into()), ..ServerSample::default() }
}

fn timed_out(state: &str, ms: i32) -> ThreadSum {
    ThreadSum { ended_by: Some("interrupt".into()), token: Some(7), ..spent(state, ms) }
}

fn tick(ms: i32) -> ThreadSum {
    ThreadSum { detail: Some("event_loop".into()), ..timed_out("epoll", ms) }
}

fn step() -> ThreadSum {
    ThreadSum { in_cuda: true, ..spent("running", 200) }
}

/// A feeder's second with one batch, after this wait.
fn batch(window: ThreadSum) -> [ThreadSum; 3] {
    [waited_for(FRONT, 600), window, step()]
}

/// A handler's second, if its request needs this first.
fn handling(work: ThreadSum) -> [ThreadSum; 3] {
    let rest_ms = 400 - work.duration_us / 1000;
    [waited_on("inbound_socket", PORT, 600), work, waited_for(FEEDER, rest_ms)]
}

const QUIET: (&str, f64) = ("no_demand high", 6.0);

#[test]
fn the_kernel_alone_tells_a_window_from_work_and_from_a_hang() {
    let mut cases = Cases::default();
    let relaying = handling(spent("running", 0));
    let ended_by_a_request = ThreadSum { token: Some(7), ..waited_for(FRONT, 200) };
    for (name, window) in [
        ("sleep", spent("timer", 200)),
        ("condition", timed_out("futex", 200)),
        ("full batch", ended_by_a_request),
    ] {
        let replica = cases.listening(name, ALL, FRONT).feeder(ALL, &batch(window));
        cases.expect(replica.front(&relaying), &[QUIET, ("batching medium", 2.0)]);
    }
    let delivered = ThreadSum { state: "pipe".into(), token: Some(7), ..waited_for(FRONT, 600) };
    let replica = cases.listening("pipe", ALL, FRONT).front(&relaying);
    let replica = replica.feeder(ALL, &[delivered, timed_out("pipe", 200), step()]);
    cases.expect(replica, &[QUIET, ("batching medium", 2.0)]);
    let replica = cases.listening("loop", ALL, FEEDER).feeder(ALL, &[tick(800), step()]);
    cases.expect(replica, &[QUIET, ("batching low", 2.0)]);

    let polling = [spent("timer", 800), step()];
    for (name, work, cause) in [
        ("tokenizing", spent("running", 150), "cpu medium"),
        ("disk", spent("file", 150), "storage medium"),
        ("call", waited_on("outbound_socket", "10.0.0.5:443", 150), "network medium"),
        ("handler's sleep", spent("timer", 150), "sleep medium"),
    ] {
        let replica =
            cases.listening(name, ALL, FRONT).feeder(ALL, &polling).front(&handling(work));
        cases.expect(replica, &[QUIET, (cause, 1.5), ("batching medium", 0.5)]);
    }
    let alone = [waited_on("inbound_socket", PORT, 600), spent("timer", 200), step()];
    let replica = cases.listening("one thread that sleeps", ALL, FEEDER).feeder(ALL, &alone);
    cases.expect(replica, &[QUIET, ("sleep high", 2.0)]);

    let selecting = [waited_on("inbound_socket", PORT, 800), step()];
    let replica = cases.listening("select", ALL, FEEDER).feeder(ALL, &selecting);
    cases.expect(replica, &[QUIET, ("batching low", 2.0)]);
    let mut replica = cases.traced("one-way stream", ALL).feeder(ALL, &selecting);
    let (ts, end_ts) = (replica.scene.at(0), replica.scene.at(10_000));
    let (kind, resource) = ("request".into(), PORT.into());
    replica.scene.add(SocketSpan {
        ts,
        end_ts,
        thread: FEEDER,
        kind,
        resource,
        is_answered: false,
    });
    cases.expect(replica, &[("no_demand low", 8.0)]);

    let replica =
        cases.listening("handler polls", ALL, FRONT).feeder(ALL, &batch(spent("timer", 200)));
    let replica = replica.front(&[waited_on("inbound_socket", PORT, 600), spent("timer", 400)]);
    cases.expect(replica, &[QUIET, ("batching medium", 2.0)]);

    // Two handlers, whose answers go out together.
    for (name, second, cause) in [
        ("leader", waited_for(FEEDER, 400), "batching medium"),
        ("both sleep", spent("timer", 400), "sleep high"),
    ] {
        let replica = ALL.fold(cases.listening(name, ALL, FEEDER), |replica, second| {
            replica.socket(FRONT, "request", PORT, second * 1000 + 210..second * 1000 + 600)
        });
        let replica = replica.feeder(ALL, &alone);
        let replica = replica.front(&[waited_on("inbound_socket", PORT, 600), second]);
        cases.expect(replica, &[QUIET, (cause, 2.0)]);
    }

    let replica = cases.listening("hung", 0..1, FRONT).feeder(0..1, &batch(spent("timer", 200)));
    let replica =
        replica.feeder(1..2, &[waited_for(FRONT, 1000)]).feeder(2..10, &[spent("timer", 1000)]);
    let replica = replica.socket(FRONT, "request", PORT, 1999..10_000);
    let idle = [("no_demand high", 1.6), ("batching medium", 0.2), ("sleep high", 8.0)];
    cases.expect(replica.front(&relaying), &idle);

    // Its first request comes at once, and waits four seconds for a model that loads and rests by turns.
    let replica = cases.listening("loading", 4..10, FRONT).socket(FRONT, "request", PORT, 0..4600);
    let replica = replica.feeder(0..4, &[spent("file", 500), spent("timer", 500)]);
    let replica = replica.feeder(4..5, &[spent("timer", 400), step(), waited_for(FRONT, 400)]);
    let replica = replica.feeder(5..10, &batch(spent("timer", 200))).front(&relaying);
    let idle = [
        ("storage high", 2.0),
        ("sleep high", 2.4),
        ("batching medium", 1.0),
        ("no_demand high", 3.4),
    ];
    cases.expect(replica, &idle);

    let replica = cases
        .listening("loading in a thread", 4..10, FRONT)
        .feeder(0..4, &[waited_for(FRONT, 1000)]);
    let replica =
        replica.thread(FRONT, 0..4, &[spent("file", 1000)]).thread(FRONT, 4..10, &relaying);
    let idle = [("storage high", 4.0), ("batching medium", 1.2), ("no_demand high", 3.6)];
    cases.expect(replica.feeder(4..10, &batch(spent("timer", 200))), &idle);

    let mut notebook = cases.listening("notebook", ALL, 3).feeder(ALL, &batch(spent("timer", 200)));
    let (ts, name) = (notebook.scene.at(0), "ZMQbg/IO/0".into());
    notebook.scene.add(Thread {
        ts,
        thread: 3,
        process: FEEDER,
        name,
        started_at: ts,
        ..Thread::default()
    });
    (1..5).for_each(|port| {
        _ = notebook.scene.socket(3, "listen", &format!("port {port}"), 0..10_000)
    });
    let found = [("no_demand high", 6.0), ("sleep high", 2.0)];
    notebook.scene.cpu_samples(FEEDER, "running", true, 10);
    cases.expect(notebook.front(&relaying), &found);
    cases.check();
}

#[test]
fn gauges_confirm_a_window_and_stand_in_for_requests_that_the_kernel_misses() {
    let mut cases = Cases::default();
    let (relaying, windowed) = (handling(spent("running", 0)), batch(spent("timer", 200)));
    let replica =
        cases.listening("one glimpse", ALL, FRONT).feeder(ALL, &windowed).front(&relaying);
    let replica = replica.scraped(|second| page(0, i32::from(second % 5 == 4), 1));
    cases.expect(replica, &[QUIET, ("batching high", 2.0)]);

    let replica = cases.listening("aliased", ALL, FRONT).feeder(ALL, &windowed).front(&relaying);
    cases.expect(replica.scraped(|_| page(0, 0, 1)), &[QUIET, ("batching medium", 2.0)]);

    let leading = [waited_on("inbound_socket", PORT, 600), spent("timer", 200), step()];
    let replica = cases.listening("the handler leads the batch", ALL, FEEDER).feeder(ALL, &leading);
    cases.expect(replica.scraped(|_| queue_time()), &[QUIET, ("batching high", 2.0)]);

    let replica =
        cases.listening("work comes first", ALL, FRONT).feeder(ALL, &batch(waited_for(FRONT, 200)));
    let replica = replica.front(&handling(spent("running", 200))).scraped(|_| page(0, 1, 1));
    cases.expect(replica, &[QUIET, ("cpu high", 2.0)]);

    let estimated = [("no_demand medium", 6.0), ("batching medium", 2.0)];
    let replica = cases.traced("unix socket", ALL).feeder(ALL, &windowed).front(&relaying);
    let replica = replica.socket(FRONT, "listen", PORT, 0..10_000).scraped(|_| page(0, 0, 1));
    cases.expect(replica, &estimated);
    let replica =
        cases.traced("always on a timer", ALL).feeder(ALL, &[spent("timer", 800), step()]);
    cases.expect(replica.scraped(|_| queue_time()), &estimated);
    cases.expect(cases.untraced("untraced", ALL).stranger().scraped(|_| queue_time()), &estimated);
    let replica = cases.untraced("untraced, running", ALL).stranger().scraped(|_| page(1, 0, 1));
    cases.expect(replica, &[("unknown low", 8.0)]);
    let replica = cases.untraced("untraced, idle", NEVER).stranger().scraped(|_| page(0, 0, 0));
    cases.expect(replica, &[("no_demand medium", 10.0)]);

    // The second in which it became ready is still the load's.
    let replica = cases.listening("503", NEVER, FRONT).feeder(0..5, &[spent("timer", 1000)]);
    let replica = replica.feeder(5..10, &[tick(1000)]);
    let replica = replica.scraped(|second| if second < 5 { refused() } else { page(0, 0, 0) });
    cases.expect(
        replica,
        &[("sleep high", 5.0), ("no_demand medium", 1.0), ("no_demand high", 4.0)],
    );
    let replica = cases.untraced("untraced, queued for the model", 4..10).stranger();
    let replica = replica.scraped(|second| if second < 4 { page(0, 3, 0) } else { queue_time() });
    cases.expect(
        replica,
        &[("unknown low", 4.8), ("no_demand medium", 3.0), ("batching medium", 1.0)],
    );

    let replica = cases.listening("queued, never served", NEVER, FRONT);
    let replica = replica.feeder(ALL, &[spent("timer", 1000)]);
    let replica = replica.scraped(|second| page(0, if second < 3 { 0 } else { 4 }, 0));
    cases.expect(replica, &[("no_demand high", 3.0), ("sleep high", 7.0)]);

    // A scrape catches the very first window, before the server has counted anything.
    let replica = cases.listening("first batch", 2..10, FRONT).front(&relaying);
    let replica = replica.feeder(0..2, &[waited_for(FRONT, 1000)]).feeder(2..10, &windowed);
    let replica = replica.scraped(|second| page(0, i32::from(second > 0), i64::from(second > 1)));
    cases.expect(replica, &[("no_demand high", 6.8), ("batching high", 1.6)]);
    cases.check();
}

#[test]
fn field_faults_18_to_20_a_spin_stuck_gauges_and_mapped_weights() {
    let mut cases = Cases::default();
    let replica = cases.traced("spinning", NEVER).feeder(ALL, &[spent("yield", 1000)]);
    cases.expect(replica.scraped(|_| page(0, 0, 0)), &[("no_demand high", 10.0)]);

    // Stuck, and then restarted.
    let stuck = |second| match second {
        ..7 => page(106, 7, 0),
        _ => ServerSample { is_reset: second == 7, ..page(0, 0, 0) },
    };
    let replica = cases.listening("stuck", NEVER, FRONT).feeder(ALL, &[timed_out("futex", 1000)]);
    cases.expect(replica.scraped(stuck), &[("no_demand medium", 7.0), ("no_demand high", 3.0)]);
    let replica = cases.untraced("untraced, stuck", NEVER).stranger().scraped(stuck);
    cases.expect(replica, &[("no_demand low", 7.0), ("no_demand medium", 3.0)]);

    let faulting = ThreadSum { detail: Some("fault".into()), ..spent("file", 1000) };
    let replica = cases.listening("mapped", NEVER, FRONT).feeder(ALL, &[faulting]);
    cases.expect(replica.scraped(|_| page(0, 4, 0)), &[("storage high", 10.0)]);
    cases.check();
}

#[test]
fn the_agents_own_scrapes_are_no_demand_and_hide_none() {
    let mut cases = Cases::default();
    // Slow scrapes that wake the feeder, amid the GPU's work or with none.
    let answer = |replica: Replica| {
        let spans = ALL.map(|second| second * 1000 + 901..second * 1000 + 989);
        let replica = spans.fold(replica, |replica, ms| replica.socket(FRONT, "request", PORT, ms));
        replica.socket(FRONT, "listen", PORT, 0..10_000).scraped(|_| page(0, 0, 0))
    };
    let replica = cases
        .traced("only scrapes", NEVER)
        .feeder(ALL, &[waited_for(FRONT, 912), spent("timer", 88)]);
    cases.expect(answer(replica.front(&[tick(1000)])), &[("no_demand high", 10.0)]);
    let replica = cases.traced("trainer", ALL).feeder(ALL, &[spent("timer", 800), step()]);
    cases.expect(answer(replica), &[("sleep high", 8.0)]);

    // The feeder reads each scrape, and never answers it.
    let replica = cases.listening("given up", NEVER, FEEDER).feeder(ALL, &[spent("timer", 1000)]);
    let replica = replica.socket(FEEDER, "request", PORT, 901..10_000);
    let late = ServerSample { missing: Some("timed out".into()), ..ServerSample::default() };
    cases.expect(replica.scraped(|_| late.clone()), &[("no_demand medium", 10.0)]);

    // One thread serves a real request first, for which the scrape has to wait.
    let replica = cases.listening("in turn", ALL, FEEDER).feeder(ALL, &[tick(800), step()]);
    let replica = ALL.fold(replica, |replica, second| {
        replica.socket(FEEDER, "request", PORT, second * 1000 + 985..second * 1000 + 989)
    });
    let replica = replica.scraped_from(100, |_| page(0, 0, 1));
    cases.expect(replica, &[QUIET, ("batching low", 2.0)]);
    cases.check();
}
