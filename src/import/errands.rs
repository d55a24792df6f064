//! Work that goes on in other threads while an importer reads.

use std::collections::VecDeque;
use std::panic::resume_unwind;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};

/// Each holds its rows in memory.
const MOST_AT_ONCE: usize = 4;

/// The first of them to fail makes a later call fail.
#[derive(Default)]
pub struct Errands(VecDeque<JoinHandle<Result<()>>>);

impl Errands {
    pub fn start(&mut self, work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        self.wait_until_at_most(MOST_AT_ONCE - 1)?;
        self.0.push_back(thread::Builder::new().spawn(work).context("cannot start a thread")?);
        Ok(())
    }

    pub fn finish(&mut self) -> Result<()> {
        self.wait_until_at_most(0)
    }

    fn wait_until_at_most(&mut self, count: usize) -> Result<()> {
        while self.0.len() > count
            && let Some(errand) = self.0.pop_front()
        {
            errand.join().unwrap_or_else(|panic| resume_unwind(panic))?;
        }
        Ok(())
    }
}

/// One that is cut off by the program's end would leave half a file.
impl Drop for Errands {
    fn drop(&mut self) {
        self.0.drain(..).for_each(|errand| drop(errand.join()));
    }
}
