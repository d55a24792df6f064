//! All that is known of one run, and of the servers that it called.

use anyhow::Result;
use whyidle_queries::job::{Job, Phase, Usage};
use whyidle_queries::{RunName, Session};

use super::servers::{Server, servers_of};
use crate::render::text::duration;
use crate::selection::Selection;

/// Less is the rounding at a recording's edges.
const NOTABLE_SECONDS: f64 = 0.05;
const NOTABLE_SHARE: f64 = 0.01;

pub struct Story {
    pub job: Job,
    pub servers: Vec<Server>,
}

impl Story {
    pub fn read(selection: &Selection, survey: &Session, run: &RunName) -> Result<Self> {
        let job = if run.uses_gpu {
            Selection { run: Some(run.run.clone()), ..selection.clone() }.open()?.job(run)?
        } else {
            survey.job(run)?
        };
        Ok(Self { job, servers: servers_of(&run.run, survey, selection)? })
    }

    /// The run's start, or that of an allocation that came before it.
    pub fn start_us(&self) -> i64 {
        let starts = self.job.phases.iter().map(|phase| phase.start_us);
        starts.fold(self.job.about.start_us, i64::min)
    }

    /// In seconds.
    pub fn offset(&self, at_us: i64) -> f64 {
        (at_us - self.start_us()) as f64 / 1e6
    }

    pub fn phase(&self, stage: &str) -> Option<&Phase> {
        self.job.phases.iter().find(|phase| phase.stage == stage)
    }

    /// Only if the run's start was seen.
    pub fn first_kernel(&self) -> Option<f64> {
        let first = self.job.phases.iter().find(|phase| phase.stage != "unknown")?;
        Some(self.offset(first.first_kernel_us?))
    }

    pub fn first_token(&self) -> Option<f64> {
        Some(self.offset(self.phase("first_token")?.first_token_us?))
    }

    pub fn simulated(&self) -> bool {
        let servers = self.servers.iter().map(|server| &server.usage);
        servers.chain([&self.job.usage]).any(|usage| usage.totals.simulated)
    }

    /// One sentence for each thing that the evidence does not tell.
    pub fn not_known(&self) -> Vec<String> {
        let (about, usage) = (&self.job.about, &self.job.usage);
        let mut gaps = Vec::new();
        if about.is_cut {
            gaps.push("--since or --until leaves out a part of the run.".into());
        }
        if !about.has_ended {
            gaps.push("Its end: it is still running, or the recording stopped first.".into());
        }
        if self.phase("unknown").is_some() {
            gaps.push("Its phases: its start was not seen, or its work was not measured.".into());
        }
        // The last stage of a run that goes on is incomplete as a matter of course.
        let is_over = |phase: &Phase| about.has_ended || phase.end_us < about.end_us - 1_000_000;
        let partial = self.job.phases.iter().filter(|phase| !phase.is_complete && is_over(phase));
        let partial: Vec<_> =
            partial.map(|phase| phase.stage.as_str()).filter(|stage| *stage != "unknown").collect();
        if !partial.is_empty() {
            gaps.push(format!("Only a part was seen of {}.", partial.join(", ")));
        }
        gaps.extend(unexplained(usage, "the GPU"));
        if usage.totals.is_estimated {
            gaps.push("Causes are estimated from /proc; as root, eBPF measures them.".into());
        }
        for server in &self.servers {
            gaps.extend(unexplained(&server.usage, "the server's GPU"));
            let totals = &server.usage.totals;
            let unseen = server.seconds - totals.gpu_seconds / totals.gpus as f64;
            if !totals.is_shared && unseen > (NOTABLE_SHARE * server.seconds).max(0.5) {
                gaps.push(format!(
                    "The server's GPU for {} of the job: it held none, or its recording lacks that time so far.",
                    duration(unseen)
                ));
            }
            if server.kind.is_none() && server.usage.served.is_empty() {
                let peer = &server.peer;
                gaps.push(format!("The server's tokens; record with --scrape {peer}."));
            }
        }
        gaps
    }
}

fn unexplained(usage: &Usage, gpu: &str) -> Vec<String> {
    let least = NOTABLE_SECONDS.max(NOTABLE_SHARE * usage.totals.gpu_seconds);
    let notable = usage.causes.iter().filter(|cause| cause.gpu_seconds >= least);
    let sentences = notable.filter_map(|cause| {
        let (time, why) = (duration(cause.gpu_seconds), cause.resource.as_deref()?);
        match cause.cause.as_str() {
            "unknown" => Some(format!("Why {gpu} was idle for {time}: {why}.")),
            "unobserved" => Some(format!("Whether {gpu} was busy for {time}: {why}.")),
            _ => None,
        }
    });
    sentences.collect()
}
