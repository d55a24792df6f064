mod dialects;
mod faults;
mod real;

use super::*;

fn second(number: i64) -> Timestamp {
    Timestamp(number * 1_000_000)
}

/// The reading of a server's first page.
fn since_start(page: &str) -> Reading {
    Meter::zero_at(second(0)).read(page, second(1)).unwrap()
}

/// The readings of pages a second apart, from a server that was already running.
fn follow<const N: usize>(pages: [impl AsRef<str>; N]) -> [Reading; N] {
    let (mut meter, mut seconds) = (Meter::default(), 1..);
    pages.map(|page| meter.read(page.as_ref(), second(seconds.next().unwrap())).unwrap())
}

/// A line for each model, without its NULLs.
fn samples(reading: &Reading) -> Vec<String> {
    let line = |row: &ServerSample| {
        let words = [
            row.model.clone(),
            row.prompt_tokens.map(|it| format!("in={it}")),
            row.output_tokens.map(|it| format!("out={it}")),
            row.requests.map(|it| format!("ended={it}")),
            row.running.map(|it| format!("running={it}")),
            row.waiting.map(|it| format!("waiting={it}")),
            row.queue_us.map(|it| format!("queue_us={it}")),
            row.kv_cache_fraction.map(|it| format!("kv={it}")),
            row.is_reset.then(|| "reset".into()),
        ];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    reading.samples.iter().map(line).collect()
}

fn bucket(row: &ServerLatency) -> String {
    let upper_us = row.upper_us.map(|it| it.to_string()).unwrap_or_default();
    format!("{} {}..{upper_us} {}", row.metric, row.lower_us, row.count)
}

fn latencies(reading: &Reading) -> Vec<String> {
    reading.latencies.iter().map(bucket).collect()
}
