//! Checks that the model servers in the settings give metrics, and that their processes are found.

use super::{Finding, Verdict};
use crate::daemon::config::Config;

pub fn targets(config: &Config) -> Finding {
    if config.servers.targets.is_empty() {
        let detail = "scrape.targets is not set; tokens need it, or a pod's annotations";
        return Finding { status: Verdict::Skipped, ..Finding::ok(detail) };
    }
    let (mut details, mut fixes) = (Vec::new(), Vec::new());
    let found = crate::servers::check(&config.servers);
    for outcome in &found {
        let (detail, fix) = match outcome {
            Ok(detail) => (detail.as_str(), None),
            Err(problem) => {
                let (cause, fix) = problem.rsplit_once("; ").unwrap_or((problem, "try again"));
                (cause, Some(fix))
            }
        };
        details.push(detail);
        fixes.extend(fix.filter(|fix| !fixes.contains(fix)));
    }
    match fixes.is_empty() {
        true => Finding::ok(details.join("; ")),
        false => Finding::new(Verdict::Warn, details.join("; "), fixes.join("; ")),
    }
}
