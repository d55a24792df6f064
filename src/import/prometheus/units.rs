//! Spots what a dashboard's query has done to a metric: a share for a percentage, a rate for a counter.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::archive::Point;
use super::fields::Field;

/// Fewer can be restarts.
const TELLING_FALLS: u64 = 10;

#[derive(Default)]
pub struct Units {
    /// Of `GPU_UTIL`, which DCGM gives in whole percents.
    has_fractions: bool,
    has_percents: bool,
    is_guessed: bool,
    /// How often each counter of tokens fell and rose.
    moves: BTreeMap<String, [u64; 2]>,
}

impl Units {
    /// `is_guessed` if only a query or a file's name says what the metric is.
    pub fn add(&mut self, name: &str, points: &[Point], is_guessed: bool) {
        if Field::named(name) == Some(Field::Util) {
            let any = |test: fn(f64) -> bool| points.iter().any(|point| test(point.value));
            self.has_fractions |= any(|value| value > 0.0 && value < 1.0);
            self.has_percents |= any(|value| value > 1.0 && value <= 100.0);
            self.is_guessed |= is_guessed;
        } else if name.contains("token") && name.ends_with("_total") {
            let [falls, rises] = self.moves.entry(name.into()).or_default();
            for pair in points.windows(2).filter(|pair| pair[0].us < pair[1].us) {
                *falls += u64::from(pair[1].value < pair[0].value);
                *rises += u64::from(pair[1].value > pair[0].value);
            }
        }
    }

    pub fn check(&self, notes: &mut BTreeSet<String>) -> Result<()> {
        if self.has_fractions && !self.has_percents {
            const DOUBT: &str =
                "DCGM_FI_DEV_GPU_UTIL is never over 1, as if it were divided by 100";
            ensure!(
                !self.is_guessed,
                "{DOUBT}. For shares from 0 to 1, give --metric DCGM_FI_PROF_GR_ENGINE_ACTIVE; for \
                 percents, --metric DCGM_FI_DEV_GPU_UTIL"
            );
            notes.insert(format!("{DOUBT}; it is read as percents all the same"));
        }
        for (name, [falls, rises]) in &self.moves {
            ensure!(
                *falls < TELLING_FALLS || falls * 3 < *rises,
                "{name} falls {falls} times and rises {rises} times, so it is no counter; query it \
                 without rate, increase or sum"
            );
        }
        Ok(())
    }
}
