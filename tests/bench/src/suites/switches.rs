use anyhow::{Result, bail};

use crate::bench::Bench;
use crate::row::Row;

pub fn run(_: &Bench) -> Result<Vec<Row>> {
    bail!("not written yet")
}
