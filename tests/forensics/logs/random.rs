//! Whatever a log's form, the ledger has the time that its readings say.

use std::collections::BTreeMap;

use jiff::{Timestamp, tz::TimeZone};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::Desk;
use crate::fleet::assert_has;

const LOGS: usize = 60;
const NAMES: [&str; 5] =
    ["timestamp", "utilization.gpu [%]", "utilization.memory [%]", "power.draw [W]", "index"];
/// A little before midnight, UTC.
const START_MS: i64 = 1_749_859_180_000;

#[derive(Clone, Debug)]
struct Log {
    gpus: usize,
    step_ms: i64,
    /// Each with its lateness in milliseconds, and a utilization or none for up to 8 GPUs.
    rounds: Vec<(i64, Vec<Option<u8>>)>,
    /// The round before which the logger was down for two hours, if there are that many.
    gap_at: usize,
    /// The round at which the file begins, with the earlier ones after the last.
    first: usize,
    /// Of `NAMES`.
    order: Vec<usize>,
    header_every: usize,
    junk_every: usize,
    has_index: bool,
    has_units: bool,
    is_from_powershell: bool,
}

fn logs() -> impl Strategy<Value = Log> {
    let round = (0..9_i64, vec(proptest::option::weighted(0.95, 0..=100_u8), 8));
    let steps = proptest::sample::select(&[100, 1000, 5000, 60_000][..]);
    let readings = (1..=8_usize, steps, vec(round, 30..60), 2..90_usize, 0..30_usize);
    let order = Just(vec![0, 1, 2, 3, 4]).prop_shuffle();
    let form = (order, 1..70_usize, 5..70_usize, any::<[bool; 3]>());
    (readings, form).prop_map(|((gpus, step_ms, rounds, gap_at, first), form)| {
        let (order, header_every, junk_every, [has_index, has_units, is_from_powershell]) = form;
        Log {
            gpus,
            step_ms,
            rounds,
            gap_at,
            first,
            order,
            header_every,
            junk_every,
            has_index,
            has_units,
            is_from_powershell,
        }
    })
}

impl Log {
    fn ms(&self, round: usize) -> i64 {
        let down_ms = if round < self.gap_at { 0 } else { 7_200_000 };
        START_MS + round as i64 * self.step_ms + self.rounds[round].0 + down_ms
    }

    fn line(&self, cells: [String; 5]) -> String {
        let shown = self.order.iter().filter(|at| self.has_index || NAMES[**at] != "index");
        shown.map(|at| &*cells[*at]).collect::<Vec<_>>().join(", ") + "\n"
    }

    /// The file, and how many of its lines are no rows.
    fn bytes(&self) -> (Vec<u8>, usize) {
        let (mut text, mut junk) = (String::new(), 0);
        let unit = |unit| if self.has_units { unit } else { "" };
        for (at, round) in (self.first..self.rounds.len()).chain(0..self.first).enumerate() {
            if at % self.header_every == 0 {
                text += &self.line(NAMES.map(String::from));
            }
            for (gpu, busy) in self.rounds[round].1[..self.gpus].iter().enumerate() {
                let time = Timestamp::from_millisecond(self.ms(round) + gpu as i64).unwrap();
                let time = TimeZone::get("Europe/Paris").unwrap().to_datetime(time);
                text += &self.line([
                    time.strftime("%Y/%m/%d %T%.3f").to_string(),
                    busy.map_or("[N/A]".into(), |busy| format!("{busy}{}", unit(" %"))),
                    format!("9{}", unit(" %")),
                    format!("71.25{}", unit(" W")),
                    gpu.to_string(),
                ]);
            }
            if (at + 1) % self.junk_every == 0 {
                text += "Failed to initialize NVML: Unknown Error\n";
                junk += 1;
            }
        }
        if !self.is_from_powershell {
            return (text.into(), junk);
        }
        let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        (text.encode_utf16().flat_map(u16::to_le_bytes).collect(), junk)
    }

    /// Busy, idle and unobserved.
    fn seconds(&self, gpu: usize) -> [f64; 3] {
        let mut sums = [0.0; 3];
        let last = self.rounds.len() - 1;
        for (round, (_, readings)) in self.rounds.iter().enumerate() {
            let seconds = match round {
                _ if round < last => (self.ms(round + 1) - self.ms(round)) as f64 / 1000.0,
                _ if round == self.gap_at => 1.0,
                _ => 0.0,
            };
            match readings[gpu].filter(|_| round + 1 != self.gap_at || round == last) {
                Some(busy) => {
                    sums[0] += seconds * f64::from(busy) / 100.0;
                    sums[1] += seconds * f64::from(100 - busy) / 100.0;
                }
                None => sums[2] += seconds,
            }
        }
        sums
    }
}

#[test]
fn each_gpu_of_each_log_has_its_own_time() {
    let (desk, mut runner) = (Desk::new(), TestRunner::deterministic());
    let mut all = BTreeMap::new();
    for at in 0..LOGS {
        let (host, log) = (format!("n{at}"), logs().new_tree(&mut runner).unwrap().current());
        desk.write(&format!("logs/{host}.csv"), log.bytes().0);
        all.insert(host, log);
    }
    let said = desk.import(&["logs"]);
    let ledger = desk.ledger_by(
        "host || ' ' || (SELECT max(gpu_index) FROM evidence.gpus WHERE gpus.gpu_uuid = ledger.gpu_uuid)",
    );
    for (host, log) in &all {
        let skipped = match log.bytes().1 {
            0 => " assumed".into(),
            junk => format!(", {junk} row"),
        };
        let samples = log.gpus * log.rounds.len();
        assert_has(&said, &[&format!("{host}.csv: CSV, {samples} samples{skipped}")]);
        for gpu in 0..log.gpus {
            let name = format!("GPU {gpu} of {log:?}");
            ledger.get(&format!("{host} {gpu}")).expect(&name).assert(&name, 1, log.seconds(gpu));
        }
    }
    assert_eq!(ledger.len(), all.values().map(|log| log.gpus).sum::<usize>());
}
