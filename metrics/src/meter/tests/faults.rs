//! Restarts, series that come and go, and bad pages.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::meter::page::{LONGEST_LATENCY_US, MOST_MODELS, MOST_SERIES};

/// One vLLM engine's counters.
fn engine(number: usize, prompt: impl ToString, output: impl ToString) -> String {
    let (prompt, output) = (prompt.to_string(), output.to_string());
    format!(
        "vllm:prompt_tokens_total{{engine=\"{number}\"}} {prompt}\n\
         vllm:generation_tokens_total{{engine=\"{number}\"}} {output}\n"
    )
}

fn created(number: usize, seconds: i64) -> String {
    format!("vllm:generation_tokens_created{{engine=\"{number}\"}} {seconds}\n")
}

fn first_tokens(fast: impl ToString, all: impl ToString) -> String {
    let bucket = |bound: &str, count: String| {
        format!("vllm:time_to_first_token_seconds_bucket{{engine=\"0\",le=\"{bound}\"}} {count}\n")
    };
    bucket("0.1", fast.to_string()) + &bucket("+Inf", all.to_string())
}

/// The lines of every page but the first.
fn growth<const N: usize>(pages: [impl AsRef<str>; N]) -> Vec<String> {
    follow(pages)[1..].iter().flat_map(samples).collect()
}

/// vllm-project/vllm#29928
#[test]
fn a_stuck_gauge_brings_no_tokens_and_the_restart_no_negative_ones() {
    let stuck = engine(0, 9000, 5000) + &first_tokens(70, 80) + "vllm:num_requests_running 106\n";
    let new = engine(0, 12, 7) + &first_tokens(0, 1) + "vllm:num_requests_running 0\n";
    let [_, flat, restarted, after] = follow([&stuck, &stuck, &new, &new]);
    assert_eq!(samples(&flat), ["in=0 out=0 running=106"]);
    assert_eq!(samples(&restarted), ["in=12 out=7 running=0 reset"]);
    assert_eq!(latencies(&restarted), ["first_token 100000.. 1"]);
    assert_eq!(samples(&after), ["in=0 out=0 running=0"]);
}

#[test]
fn a_reset_takes_in_its_whole_engine_and_no_other() {
    let pages = [engine(0, 900, 5) + &engine(1, 700, 300), engine(0, 10, 8) + &engine(1, 701, 302)];
    assert_eq!(growth(pages), ["in=11 out=10 reset"]);
}

#[test]
fn a_restart_that_has_overtaken_the_old_values_is_seen_by_its_start_time() {
    let process = |start: f64| format!("process_start_time_seconds {start}\n");
    let pages = [(5, 1000.0), (8, 1000.5), (20, 1060.0), (21, 1060.0)];
    assert_eq!(
        growth(pages.map(|(tokens, start)| process(start) + &engine(0, 0, tokens))),
        ["in=0 out=3", "in=0 out=20 reset", "in=0 out=1"]
    );
    let both = |tokens, start| engine(0, 0, tokens) + &created(0, start) + &engine(1, tokens, 0);
    assert_eq!(growth([both(5, 1000), both(20, 1060)]), ["in=15 out=20 reset"]);
    assert_eq!(growth([&engine(0, 5, 5), "tgi_request_success 9\n"]), ["ended=9 reset"]);
}

#[test]
fn a_counter_that_slips_back_does_not_repeat_the_past() {
    let pages = [engine(0, 57_000_000, 9_000_000), engine(0, 56_999_999, 9_000_004)];
    assert_eq!(growth(pages), ["out=4 reset"]);
    let pages = [engine(0, 900, 500), engine(0, 3, 504)];
    assert_eq!(growth(pages.map(|page| page + &created(0, 1000))), ["in=3 out=4 reset"]);
    let queue = |seconds| format!("vllm:request_queue_time_seconds_sum {seconds}\n");
    assert_eq!(growth([queue(50.0), queue(49.9), queue(50.9)]), ["", "queue_us=1000000"]);
}

#[test]
fn a_late_series_counts_from_zero_once() {
    let idle = "sglang:max_total_num_tokens{model_name=\"m\"} 9\n";
    let tokens = |is_streaming: bool, count: i32| {
        format!("sglang:generation_tokens_total{{is_streaming=\"{is_streaming}\"}} {count}\n")
    };
    let pages = [
        idle.into(),
        tokens(true, 30),
        tokens(true, 31) + &tokens(false, 8),
        tokens(true, 31),
        tokens(true, 31) + &tokens(false, 10),
        tokens(true, 2),
        tokens(true, 2) + &tokens(false, 11),
    ];
    assert_eq!(growth(pages), ["out=30", "out=9", "out=0", "out=2", "out=2 reset", "out=11"]);
}

#[test]
fn a_series_that_an_earlier_page_may_have_hidden_does_not_count_from_zero() {
    let gauge = "vllm:num_requests_running 0\n";
    let broken = format!("vllm:prompt_tokens_total{{engine=0}} 800\n{gauge}");
    assert_eq!(growth([broken, engine(0, 800, 1), engine(0, 802, 1)]), ["", "in=2 out=0"]);
    assert_eq!(growth([engine(0, "NaN", 1), engine(0, 800, 1)]), ["out=0"]);
    assert_eq!(growth([gauge, &engine(0, 57_000_000, 1)]), ["out=1"]);
}

#[test]
fn a_bad_value_is_null_and_the_next_good_one_catches_up() {
    for bad in ["NaN", "+Inf", "-Inf", "-1", "1e300", "18446744073709551615"] {
        let gauges = format!("vllm:num_requests_running {bad}\nvllm:kv_cache_usage_perc {bad}\n");
        let [_, spoiled, next] = follow([
            engine(0, 10, 10) + &first_tokens(1, 2),
            engine(0, bad, 12) + &first_tokens(bad, 3) + &gauges,
            engine(0, 15, 13) + &first_tokens(2, 4),
        ]);
        assert_eq!((samples(&spoiled), spoiled.latencies), (vec!["out=2".into()], vec![]), "{bad}");
        assert_eq!(samples(&next), ["in=5 out=1"]);
        assert_eq!(latencies(&next), ["first_token 0..100000 1", "first_token 100000.. 1"]);
    }
}

#[test]
fn an_old_name_does_not_stand_in_for_a_new_one_that_is_missing_from_one_page() {
    let old = |count: i32| format!("vllm:e2e_request_latency_seconds_count {count}\n");
    let both = |count: i32| format!("vllm:request_success_total {count}\n{}", old(count));
    assert_eq!(growth([both(1), old(2), both(3)]), ["", "ended=2"]);
}

#[test]
fn a_page_of_no_use_is_refused_with_its_reason_and_changes_nothing() {
    let many = |count: usize, label: &str| -> String {
        (0..count).map(|it| format!("vllm:prompt_tokens_total{{{label}=\"{it}\"}} 1\n")).collect()
    };
    let whole = engine(0, 1000, 1234);
    let refused = [
        ("", "no metrics of vLLM"),
        ("<html>vllm: 404</html>", "no metrics of vLLM"),
        ("go_goroutines 7\nvllmx_up 1\n", "no metrics of vLLM"),
        ("# HELP\ntgi_queue_size 1,5\n", "line 2: the value is no number"),
        (&whole[..whole.len() - 3], "cut short"),
        (&whole[..whole.len() - 9], "cut short"),
        (&format!("{whole}# HELP vllm:num"), "cut short"),
        (&many(MOST_SERIES + 1, "user"), "more than 20000 series"),
        (&many(MOST_MODELS + 1, "model_name"), "more than 256 models"),
    ];
    let mut meter = Meter::default();
    meter.read(&engine(0, 1000, 1000), second(1)).unwrap();
    for (page, why) in refused {
        let error = meter.read(page, second(2)).unwrap_err();
        assert!(error.contains(why), "{error}");
    }
    let reading = meter.read(&format!("{whole}# EOF"), second(3)).unwrap();
    assert_eq!(samples(&reading), ["in=0 out=234"]);
    assert_eq!(reading.samples[0].since_ts, Some(second(1)));
}

#[test]
fn a_server_that_never_ends_its_last_line_may_end_with_a_comment() {
    let page = |tokens| engine(0, 0, tokens) + "# TYPE http_request_duration_seconds histogram";
    assert_eq!(growth([page(1), page(4)]), ["in=0 out=3"]);
}

#[test]
fn series_that_keep_changing_do_not_pile_up() {
    let mut meter = Meter::default();
    for page in 0..12 {
        let users = page * 3000..(page + 1) * 3000;
        let text: String =
            users.map(|it| format!("tgi_request_success{{u=\"{it}\"}} 1\n")).collect();
        let reading = meter.read(&text, second(page)).unwrap();
        assert_eq!(reading.samples[0].requests, (page > 0).then_some(3000));
        assert!(meter.counters.keys().count() <= MOST_SERIES + 3000);
    }
}

/// With 256 requests in hand, Triton's microseconds come to this much in five days.
#[test]
fn a_busy_servers_sums_of_times_are_believed_for_years() {
    let page =
        |more: i64| format!("nv_inference_queue_duration_us {}\n", 110_000_000_000_000 + more);
    assert_eq!(growth([page(0), page(250)]), ["queue_us=250"]);
}

#[test]
fn a_bound_too_large_to_store_is_no_bound() {
    let page = first_tokens(1, 5) + &first_tokens(4, 5).replace("0.1", "1e18");
    assert_eq!(
        latencies(&since_start(&page)),
        ["first_token 0..100000 1", "first_token 100000.. 4"]
    );
}

/// Known names with any labels and values, among lines of any text.
fn wild_page() -> impl Strategy<Value = String> {
    let name = "vllm:(generation_tokens_(total|created)|num_requests_running|kv_cache_usage_perc\
        |request_queue_time_seconds_sum)|llamacpp:tokens_predicted(_seconds)?_total\
        |nv_inference_(request_success|request_duration_us)|tgi_queue_size|process_start_time_seconds";
    let number = r"[0-9]{1,4}|[0-9]{1,20}|-?[0-9](\.[0-9])?(e-?[0-9]{1,3})?|-?NaN|[+-]Inf";
    let labels = r#"((engine|tp_rank|model_name|x)="[01/é]?",){0,2}"#;
    let text = |pattern| prop::string::string_regex(pattern).unwrap();
    let sample = (text(name), text(labels), text(number))
        .prop_map(|(name, labels, value)| format!("{name}{{{labels}}} {value}\n"));
    let bucket = (text(labels), text(number), text(number), text(number)).prop_map(
        |(labels, bound, below, all)| {
            let name = format!("vllm:e2e_request_latency_seconds_bucket{{{labels}");
            format!("{name}le=\"{bound}\"}} {below}\n{name}le=\"+Inf\"}} {all}\n")
        },
    );
    let noise = text(r#"(tgi_queue_size)?([{}=",\\# a1\n]|.){0,12}"#);
    let line = prop_oneof![6 => sample, 2 => bucket, 1 => noise];
    prop::collection::vec(line, 0..10).prop_map(|lines| lines.concat())
}

#[derive(Clone, Debug)]
enum Event {
    Serve(usize, i64),
    /// Just after a scrape, since what a server counts between its last scrape and its end is lost.
    Restart(usize, i64),
    Scrape,
    ScrapeCut(prop::sample::Index),
    ScrapeSpoiled(prop::sample::Index, &'static str),
    ScrapeTwice,
}

fn event() -> impl Strategy<Value = Event> {
    let bad = prop::sample::select(&["NaN", "-5", "+Inf", "1e19", "x"][..]);
    prop_oneof![
        (0..2usize, 0..5000i64).prop_map(|(engine, tokens)| Event::Serve(engine, tokens)),
        (0..2usize, 0..5000i64).prop_map(|(engine, tokens)| Event::Restart(engine, tokens)),
        Just(Event::Scrape),
        any::<prop::sample::Index>().prop_map(Event::ScrapeCut),
        (any::<prop::sample::Index>(), bad).prop_map(|(at, bad)| Event::ScrapeSpoiled(at, bad)),
        Just(Event::ScrapeTwice),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn no_page_panics_or_gives_a_figure_out_of_range(
        pages in prop::collection::vec(wild_page(), 1..5),
        is_from_zero: bool,
    ) {
        let mut meter = if is_from_zero { Meter::zero_at(second(0)) } else { Meter::default() };
        for (page, at) in pages.iter().zip(1..) {
            let Ok(reading) = meter.read(page, second(at)) else { continue };
            prop_assert!(!reading.samples.is_empty());
            for row in reading.samples {
                let counts = [row.prompt_tokens, row.output_tokens, row.requests, row.queue_us];
                prop_assert!(counts.iter().flatten().all(|count| *count >= 0));
                prop_assert!([row.running, row.waiting].iter().flatten().all(|count| *count >= 0));
                prop_assert!(row.kv_cache_fraction.is_none_or(|share| (0.0..=1.0).contains(&share)));
            }
            for ServerLatency { lower_us, upper_us, count, .. } in reading.latencies {
                let bounds = [0, lower_us, upper_us.unwrap_or(lower_us), LONGEST_LATENCY_US as i64];
                prop_assert!(count > 0 && bounds.is_sorted(), "{count} in {bounds:?}");
            }
        }
    }

    #[test]
    fn the_rows_add_up_to_what_was_served(events in prop::collection::vec(event(), 0..30)) {
        // Each engine's tokens and start.
        let mut engines = [(0, 0); 2];
        let page = |engines: &[(i64, i64); 2]| -> String {
            let part = |(number, &(tokens, start)): (usize, &(i64, i64))| {
                created(number, start) + &engine(number, 3 * tokens, tokens)
            };
            engines.iter().enumerate().map(part).collect::<String>()
                + &first_tokens(engines[0].0 / 2, engines[0].0)
        };
        let (mut meter, mut readings) = (Meter::zero_at(second(0)), Vec::new());
        let mut read = |page: &str| {
            readings.extend(meter.read(page, second(readings.len() as i64 + 1)));
        };
        let mut served = [0; 2];
        read(&page(&engines));
        for event in events {
            let whole = page(&engines);
            match event {
                Event::Serve(engine, tokens) => {
                    engines[engine].0 += tokens;
                    served[engine] += tokens;
                }
                Event::Restart(engine, tokens) => {
                    read(&whole);
                    engines[engine] = (tokens, engines[engine].1 + 60);
                    served[engine] += tokens;
                    read(&page(&engines));
                }
                Event::Scrape => read(&whole),
                Event::ScrapeCut(at) => read(&whole[..at.index(whole.len())]),
                Event::ScrapeSpoiled(at, bad) => {
                    let lines: Vec<_> = whole.lines().collect();
                    let line = at.get(&lines);
                    let (series, _) = line.rsplit_once(' ').unwrap();
                    read(&whole.replace(line, &format!("{series} {bad}")));
                }
                Event::ScrapeTwice => read(&whole.repeat(2)),
            }
        }
        read(&page(&engines));

        let samples = || readings.iter().flat_map(|reading| &reading.samples);
        let counts: [Vec<i64>; 3] = [
            samples().flat_map(|row| row.prompt_tokens).collect(),
            samples().flat_map(|row| row.output_tokens).collect(),
            readings.iter().flat_map(|reading| &reading.latencies).map(|row| row.count).collect(),
        ];
        prop_assert!(counts.iter().flatten().all(|&count| count >= 0));
        let all = served[0] + served[1];
        prop_assert_eq!(counts.map(|counts| counts.iter().sum::<i64>()), [3 * all, all, served[0]]);
    }
}
