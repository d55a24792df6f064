//! True cause by reported cause, in seconds.

use std::collections::{BTreeMap, BTreeSet};

use super::{Row, table};
use crate::mix::Mix;

/// Less would print as 0.0.
const LEAST_SHOWN_S: f64 = 0.05;

/// Matched time is on the diagonal. The other time of each GPU and period is spread over the
/// causes that were reported in excess, pro rata.
pub fn print(rows: &[Row]) {
    let mut matrix = BTreeMap::<String, Mix>::new();
    for gpu in rows.iter().filter_map(Row::scored).flat_map(|outcome| &outcome.gpus) {
        let truth = &gpu.truth.causes;
        let mut reported = gpu.reported.scaled_to(truth.total());
        if reported.total() == 0.0 {
            reported.add("nothing", truth.total());
        }
        let excess = reported.beyond(truth);
        for (cause, seconds) in truth.iter() {
            let matched = seconds.min(reported.get(cause));
            let line = matrix.entry(cause.to_owned()).or_default();
            line.add(cause, matched);
            line.merge(&excess.scaled_to(seconds - matched));
        }
    }

    let mut columns: Vec<_> = matrix.keys().map(String::as_str).collect();
    let shown = matrix.values().flat_map(Mix::iter).filter(|cell| cell.1 >= LEAST_SHOWN_S);
    let never_true = shown.map(|cell| cell.0).filter(|&cause| !matrix.contains_key(cause));
    columns.extend(never_true.collect::<BTreeSet<_>>());
    let cells = matrix.iter().map(|(cause, line)| {
        let cell = |&column: &&str| match line.get(column) {
            ..LEAST_SHOWN_S => String::new(),
            seconds if column == cause => format!("**{seconds:.1}**"),
            seconds => format!("{seconds:.1}"),
        };
        [cause.clone()].into_iter().chain(columns.iter().map(cell)).collect()
    });
    let head = [&["True (down) by reported (across), seconds"], &columns[..]].concat();
    table(&head, cells.collect());
}
