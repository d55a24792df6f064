//! Compares what the product says of a recording with its truth.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::mix::Mix;
use crate::product::{Mode, Product, Second};
use crate::run::{DATA, TRUTH};
use crate::truth::Truth;

/// A true cause within this share of the largest also counts as the top one.
const NEAR_TIE: f64 = 0.10;

/// One recording of one scenario.
pub struct Outcome {
    /// One for each GPU and period, in that order.
    pub(crate) gpus: Vec<GpuOutcome>,
}

/// The mixes are in seconds.
pub(crate) struct GpuOutcome {
    pub truth: Truth,
    pub reported: Mix,
    /// The part of `reported` that has high confidence.
    pub high: Mix,
    pub confidences: Mix,
    pub sources: Mix,
    pub causes_with_confidence: Mix,
}

impl Outcome {
    /// Asks `product` about a folder that [`Harness::record`](crate::Harness::record) filled.
    pub fn read(product: &Product, folder: &Path) -> Result<Outcome> {
        let path = folder.join(TRUTH);
        let text = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let truths: Vec<Truth> = serde_json::from_slice(&text)?;
        let seconds = product.idle_seconds(&folder.join(DATA))?;
        Ok(Outcome {
            gpus: truths.into_iter().map(|truth| GpuOutcome::new(truth, &seconds)).collect(),
        })
    }

    /// Fails if the programs' logs explain too little to be called the truth.
    pub fn check_truth(&self) -> Result<()> {
        self.gpus.iter().try_for_each(|gpu| gpu.truth.check())
    }

    /// The sum over causes of the lesser of the true and the reported share.
    pub fn score(&self) -> f64 {
        self.score_of(|gpu| &gpu.reported)
    }

    pub fn plain_score(&self) -> f64 {
        self.score_of(|gpu| &gpu.truth.plain)
    }

    /// Whether the largest reported cause is the true one for every GPU and period, leaving
    /// `ignored` out of both.
    pub fn ranks_true_cause_first(&self, ignored: &[&str]) -> bool {
        self.gpus.iter().all(|gpu| {
            let truth = gpu.truth.causes.without(ignored).scaled_to(1.0);
            let reported = gpu.reported.without(ignored);
            let tops = truth.top().zip(reported.top());
            tops.is_some_and(|(real, named)| truth.get(real) - truth.get(named) <= NEAR_TIE)
        })
    }

    /// The confidence that the product gives to most of the idle time.
    pub fn confidence(&self) -> String {
        self.sum(|gpu| &gpu.confidences).top().unwrap_or("none").to_owned()
    }

    /// Fails if the product used other evidence than `mode` is meant to measure.
    pub fn check_source(&self, mode: Mode) -> Result<()> {
        let sources = self.sum(|gpu| &gpu.sources);
        ensure!(sources.top() == Some(mode.source()), "the product's source is {sources}");
        Ok(())
    }

    /// The largest true cause of each GPU and period, other than `ignored`.
    pub fn true_causes(&self, ignored: &[&str]) -> Vec<String> {
        let mixes = self.gpus.iter().map(|gpu| gpu.truth.causes.without(ignored));
        mixes.map(|mix| mix.top().unwrap_or("none").to_owned()).collect()
    }

    /// The true and the reported shares, a line for each.
    pub fn details(&self) -> String {
        let gpus = self.gpus.chunk_by(|a, b| a.truth.gpu_uuid == b.truth.gpu_uuid);
        let named = gpus.enumerate().flat_map(|(index, periods)| {
            periods.iter().zip(1..).map(move |(gpu, period)| match periods.len() {
                1 => (format!("GPU {index}"), gpu),
                _ => (format!("GPU {index} period {period}"), gpu),
            })
        });
        let lines = named.map(|(name, gpu)| {
            let Truth { causes, unexplained_s, .. } = &gpu.truth;
            format!(
                "  {name} true, {:.2} s and {unexplained_s:.2} s unexplained: {causes}\n  \
                 {name} reported, {:.2} s from {}: {}\n",
                causes.total(),
                gpu.reported.total(),
                gpu.sources.top().unwrap_or("nothing"),
                gpu.causes_with_confidence,
            )
        });
        lines.collect()
    }

    pub(crate) fn sum(&self, part: impl Fn(&GpuOutcome) -> &Mix) -> Mix {
        self.gpus.iter().flat_map(|gpu| part(gpu).iter()).collect()
    }

    fn score_of(&self, answer: impl Fn(&GpuOutcome) -> &Mix) -> f64 {
        let matched = self.gpus.iter().map(|gpu| {
            let truth = &gpu.truth.causes;
            truth.common(&answer(gpu).scaled_to(truth.total())).total()
        });
        matched.sum::<f64>() / self.sum(|gpu| &gpu.truth.causes).total()
    }
}

impl GpuOutcome {
    fn new(truth: Truth, seconds: &[Second]) -> GpuOutcome {
        let [mut reported, mut high, mut confidences, mut sources, mut causes_with_confidence] =
            <[Mix; 5]>::default();
        for second in seconds {
            if second.gpu_uuid != truth.gpu_uuid || !truth.window_us.contains(&second.ts_us) {
                continue;
            }
            let Second { cause, gpu_seconds, .. } = second;
            let confidence = second.confidence.as_deref().unwrap_or("none");
            reported.add(cause, *gpu_seconds);
            if confidence == "high" {
                high.add(cause, *gpu_seconds);
            }
            confidences.add(confidence, *gpu_seconds);
            sources.add(second.source.as_deref().unwrap_or("none"), *gpu_seconds);
            causes_with_confidence.add(&format!("{cause} ({confidence})"), *gpu_seconds);
        }
        GpuOutcome { truth, reported, high, confidences, sources, causes_with_confidence }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Causes = &'static [(&'static str, f64)];

    fn outcome(gpus: &[(Causes, Causes)]) -> Outcome {
        let gpu = |&(causes, reported): &(Causes, Causes)| {
            let truth = Truth {
                gpu_uuid: String::new(),
                window_us: 0..1,
                causes: causes.iter().copied().collect(),
                unexplained_s: 0.0,
                plain: Mix::default(),
            };
            GpuOutcome {
                reported: reported.iter().copied().collect(),
                ..GpuOutcome::new(truth, &[])
            }
        };
        Outcome { gpus: gpus.iter().map(gpu).collect() }
    }

    #[test]
    fn gpus_are_scored_apart_and_weighted_by_idle_time() {
        let outcome =
            outcome(&[(&[("cpu", 6.0)], &[("cpu", 1.0), ("gil", 1.0)]), (&[("gil", 2.0)], &[])]);
        assert_eq!(outcome.score(), 3.0 / 8.0);
        assert!(!outcome.ranks_true_cause_first(&[]));
    }

    #[test]
    fn a_cause_in_the_wrong_period_scores_nothing() {
        let score = |reported: [&str; 2]| {
            let seconds = [0, 1].map(|index| Second {
                ts_us: index as i64,
                gpu_uuid: String::new(),
                cause: reported[index].into(),
                confidence: None,
                source: None,
                gpu_seconds: 1.0,
            });
            let period = |(window_us, cause)| {
                let truth = Truth {
                    gpu_uuid: String::new(),
                    window_us,
                    causes: Mix::from_iter([(cause, 1.0)]),
                    unexplained_s: 0.0,
                    plain: Mix::default(),
                };
                GpuOutcome::new(truth, &seconds)
            };
            Outcome { gpus: [(0..1, "network"), (1..2, "cpu")].map(period).into() }.score()
        };
        assert_eq!(score(["network", "cpu"]), 1.0);
        assert_eq!(score(["cpu", "network"]), 0.0);
    }

    #[test]
    fn either_cause_of_a_near_tie_may_come_first() {
        let first = |truth| outcome(&[(truth, &[("gil", 1.0)])]).ranks_true_cause_first(&[]);
        assert!(first(&[("cpu", 5.4), ("gil", 4.6)]));
        assert!(!first(&[("cpu", 5.6), ("gil", 4.4)]));
    }
}
