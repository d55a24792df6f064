//! Metrics of the scraping of model servers.

use super::{Family, Read, Sample, View};
use crate::servers::TargetHealth;

const LABELS: &[&str] = &["target", "source", "pod"];

pub(super) const FAMILIES: &[Family] = &[
    Family {
        name: "whyidle_agent_scrape_up",
        labels: LABELS,
        help: "1 if the last scrape of a model server gave metrics, else 0.",
        read: Read::Any(|view| each(view, |target| (target.state == "up").into())),
    },
    Family {
        name: "whyidle_agent_scrape_holders",
        labels: LABELS,
        help: "Processes that hold a GPU for that server. With none, its run's stand in.",
        read: Read::Any(|view| each(view, |target| target.holders as f64)),
    },
    Family {
        name: "whyidle_agent_scrapes_total",
        labels: LABELS,
        help: "Scrapes of a model server that were tried.",
        read: Read::Any(|view| each(view, |target| target.scrapes as f64)),
    },
    Family {
        name: "whyidle_agent_failed_scrapes_total",
        labels: LABELS,
        help: "Those that gave no metrics. /healthz has the last one's reason.",
        read: Read::Any(|view| each(view, |target| target.failures as f64)),
    },
];

fn each(view: &View, read: fn(&TargetHealth) -> f64) -> Vec<Sample> {
    let sample = |one: &TargetHealth| {
        (
            vec![one.target.clone(), one.source.into(), one.pod.clone().unwrap_or_default()],
            read(one),
        )
    };
    view.snapshot.into_iter().flat_map(|snapshot| &snapshot.sources.targets).map(sample).collect()
}
