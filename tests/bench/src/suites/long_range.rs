//! The memory of `report` on a day of evidence. It takes minutes, so it runs once.

use anyhow::Result;

use super::attribution::{Input, MOST_MEGABYTES};
use crate::bench::Bench;
use crate::row::Row;

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let (gpus, hours) = if bench.is_smoke { (1, 3) } else { (8, 24) };
    let cost = Input::new(bench, None, gpus, hours * 60)?.report(bench)?;
    let measure = |what| format!("The made-up fleet's mix, {} GPU-hours: {what}", gpus * hours);
    Ok(vec![
        Row::new(measure("GPU-hours a CPU-second"), f64::from(gpus * hours) / cost.cpu_s),
        Row::new(measure("peak memory, MB"), cost.megabytes).at_most(MOST_MEGABYTES),
    ])
}
