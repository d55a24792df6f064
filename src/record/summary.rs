//! The summary that `record` prints. It is worked out in a process of its own, so that running out
//! of memory on a long recording cannot change the job's exit status.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Result;
use jiff::tz::TimeZone;
use whyidle_agent::Recorded;
use whyidle_pipeline::Origin;
use whyidle_queries::{Error, Session};

use super::signals::Relay;
use crate::job::servers::servers_of;
use crate::job::{Story, screen};
use crate::render::text::{paragraphs, printable, shell_word};
use crate::selection::Selection;
use crate::selection::runs::Runs;
use crate::{render, report, say};

pub const SUBCOMMAND: &str = "internal-summary";
const PATIENCE: Duration = Duration::from_secs(30);
/// A scheduler that has sent SIGTERM sends SIGKILL soon after.
const PATIENCE_AFTER_A_SIGNAL: Duration = Duration::from_secs(4);

pub fn print(data: PathBuf, origin: Origin, recorded: Recorded, relay: &mut Relay) {
    let mut command = super::this_program(SUBCOMMAND);
    let mut data_flag = std::ffi::OsString::from("--data=");
    data_flag.push(&data);
    command.arg(data_flag).arg(format!("--run={}", recorded.run));
    // These only spare reading the rest of a shared folder.
    command.arg(format!("--since={}", recorded.started_at.to_jiff()));
    command.arg(format!("--cluster={}", origin.cluster)).arg(format!("--host={}", origin.host));
    let patience = if relay.was_asked_to_end { PATIENCE_AFTER_A_SIGNAL } else { PATIENCE };
    let helper = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn();
    if !helper.is_ok_and(|helper| relay.sees_through(helper, patience)) {
        let run = Selection { data, run: Some(recorded.run), ..Selection::default() };
        say(&format!("recorded; for the summary, run `whyidle report {}`", run.flags()));
    }
}

/// The whole of the summary's process.
pub fn serve(selection: &Selection) -> Result<()> {
    let whole = Selection { data: selection.data.clone(), ..Selection::default() };
    let run = selection.run.as_deref().unwrap_or_default();
    let job = format!("whyidle job {} {}", whole.flags(), shell_word(run));
    let text = match selection.open() {
        Err(error) if matches!(error.downcast_ref(), Some(Error::RunUsedNoGpu { .. })) => {
            of_client(selection, run, &job)?
        }
        session => Some(of_holder(selection, &session?, run, &job)?),
    };
    match text {
        Some(text) => write!(io::stderr(), "\n{text}")?,
        None => say(&format!(
            "the command was not seen using a GPU; `whyidle report {}` shows all of this host's",
            whole.flags()
        )),
    }
    Ok(())
}

fn of_holder(selection: &Selection, session: &Session, run: &str, job: &str) -> Result<String> {
    let found = session.report()?;
    session.skipped().iter().for_each(|skipped| say(skipped));
    let mut sections = render::report::sections(&found, &TimeZone::UTC);
    sections.extend(screen::servers(&servers_of(run, session, selection)?));
    let data = selection.data.clone();
    let own = Selection { data, run: Some(run.into()), ..Selection::default() };
    let next = [format!("Next: {}", report::next_command(&found, &own)), format!("  or: {job}")];
    sections.push(next.iter().map(|line| printable(line).into()).collect());
    Ok(paragraphs(&sections))
}

/// A client holds no GPU, but its server does.
fn of_client(selection: &Selection, run: &str, job: &str) -> Result<Option<String>> {
    let runs = Runs::of(selection)?;
    let Some(run) = runs.find(run).ok().filter(|run| !run.uses_gpu) else { return Ok(None) };
    let story = Story::read(&runs.selection, &runs.session, run)?;
    Ok((!story.servers.is_empty()).then(|| screen::screen(&story, &TimeZone::UTC, job)))
}
