//! What the user is told about targets.

use std::time::{Duration, Instant};

use super::follower::Follower;
use super::roster::Entry;
use super::settings::{Settings, Target};
use crate::clock::Clock;

/// A restart is no news.
const GRACE: Duration = Duration::from_secs(60);
/// For a server to add its routes.
const MISTAKE_GRACE: Duration = Duration::from_secs(5);
/// A target that comes and goes is reported no more often.
const QUIET: Duration = Duration::from_secs(3600);

/// For the daemon's log: once for each outage.
pub fn of_outage(entry: &mut Entry) -> Option<String> {
    let (miss, since) = entry.miss.as_ref().filter(|_| entry.is_shown())?;
    let is_new =
        entry.warned.is_none_or(|(at, has_recovered)| has_recovered && at.elapsed() > QUIET);
    if !is_new || (miss.is_passing() && since.elapsed() < GRACE) {
        return None;
    }
    entry.warned = Some((Instant::now(), false));
    let pod = entry.health.pod.as_ref().map(|pod| format!(" of pod {pod}")).unwrap_or_default();
    Some(format!("{}{pod} gives no metrics: {}", entry.health.target, miss.explain()))
}

/// For `record`, so that a long run is not made in vain.
pub fn of_mistake(entry: &mut Entry) -> Option<String> {
    let (miss, since) = entry.miss.as_ref()?;
    (miss.is_mistake() && since.elapsed() > MISTAKE_GRACE).then(|| of_outage(entry))?
}

/// For the end of `record`.
pub fn of_result(entry: &Entry) -> Option<String> {
    let target = &entry.health.target;
    match (&entry.telling_miss, entry.health.kind) {
        (_, Some(_)) if entry.was_tied => entry.has_lost_tokens.then(|| {
            format!(
                "the server at {target} was at work when it was last read, so its last tokens may \
                 be missing; let it run for two more scrapes after its last reply"
            )
        }),
        (_, Some(_)) => Some(format!(
            "no GPU was found for the server at {target}, so its tokens have no cost; it must \
             hold one on this host, and another user's server takes sudo"
        )),
        (Some(miss), None) => Some(format!("{target} never gave metrics: {}", miss.explain())),
        (None, None) => Some(format!("{target} never gave metrics: the command ended first")),
    }
}

/// For `doctor`: what each target of the settings is, or "cause; fix".
pub fn check(settings: &Settings) -> Vec<Result<String, String>> {
    let examine = async |target: &Target| {
        let scrape =
            Follower::new(target.clone(), settings, Clock::read(), u64::MAX).scrape().await;
        let name = target.name();
        let kind = scrape.outcome.map_err(|miss| format!("{name}: {}", miss.explain()))?.kind;
        let listener = scrape.listener.ok_or_else(|| {
            format!(
                "{name}: {kind} answers, but its process was not found, so its tokens have no \
                 cost; scrape only this host's servers, as root or with CAP_SYS_PTRACE"
            )
        })?;
        Ok(format!("{kind} at {name} (pid {})", listener.pid()))
    };
    let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => return vec![Err(error.to_string())],
    };
    let found =
        runtime.block_on(futures_util::future::join_all(settings.targets.iter().map(examine)));
    runtime.shutdown_background();
    found
}
