//! Finds the time that a side names, and reads it.

use anyhow::{Context, Result, ensure};
use jiff::tz::TimeZone;
use serde::Serialize;
use whyidle_pipeline::{Data, Timestamp};
use whyidle_queries::diff::{Owner, Side};

use super::name::Named;
use crate::job::servers::called_by;
use crate::render::text::{iso_time, shell_word};
use crate::selection::Selection;
use crate::selection::runs::Runs;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Run,
    /// That of a run which held no GPU itself.
    Server,
    Period,
    Data,
}

/// A side, and the flags that read it.
pub struct Target {
    pub kind: Kind,
    pub selection: Selection,
    /// As it was given.
    name: String,
    title: String,
    run: Option<String>,
    /// Whose time counts; everyone's if there is none.
    holders: Vec<String>,
    pub next_command: String,
}

/// What one side is.
#[derive(Serialize)]
pub struct About {
    name: String,
    kind: Kind,
    run: Option<String>,
    /// Of what was recorded.
    start: String,
    end: String,
    gpu_models: Option<String>,
    pub currency: Option<String>,
    pub simulated: bool,
    #[serde(skip)]
    pub title: String,
}

impl Target {
    /// `runs` keeps those of DATA for the other side.
    pub fn find(name: &str, selection: &Selection, runs: &mut Option<Runs>) -> Result<Self> {
        let mut selection = selection.clone();
        let (has_data, zone) = (!selection.data.as_os_str().is_empty(), selection.time_zone()?);
        let (kind, title) = match Named::parse(name, has_data, &zone, jiff::Timestamp::now())? {
            Named::Data => {
                selection.data = name.into();
                (Kind::Data, Data::parse(&selection.data)?.to_string())
            }
            Named::Period(period) => {
                ensure!(
                    selection.since.is_none() && selection.until.is_none(),
                    "it is a period; drop --since and --until, or give it as START..END"
                );
                [selection.since, selection.until] =
                    [period.start, period.end].map(|it| Some(it.to_string()));
                (Kind::Period, period.title())
            }
            Named::Run => {
                ensure!(selection.run.is_none(), "it names a run; drop --run");
                let runs = match runs {
                    Some(runs) => runs,
                    None => runs.insert(Runs::of(&selection)?),
                };
                return Self::of_run(name, runs, selection);
            }
        };
        let next_command = format!("whyidle report {}", selection.flags());
        let (run, holders) = (selection.run.clone(), Vec::from_iter(selection.run.clone()));
        Ok(Self { kind, selection, name: name.into(), title, run, holders, next_command })
    }

    fn of_run(name: &str, runs: &Runs, mut selection: Selection) -> Result<Self> {
        let run = runs.find(name)?;
        let narrowed = runs.narrowed_to(run)?;
        let runs = narrowed.as_ref().unwrap_or(runs);
        selection.cluster.clone_from(&runs.selection.cluster);
        let next_command = format!("whyidle job {} {}", selection.flags(), shell_word(&run.run));
        let title = match run.workload.as_ref().filter(|workload| **workload != run.run) {
            Some(workload) => format!("run {} of {workload}", run.run),
            None => format!("run {}", run.run),
        };
        let (kind, title, holders, selection) = if run.uses_gpu {
            selection.run = Some(run.run.clone());
            (Kind::Run, title, vec![run.run.clone()], selection)
        } else {
            let called = called_by(&run.run, &runs.session, &selection)?.into_iter().next();
            let mut called = called.with_context(|| {
                format!("{title} was not seen using a GPU or calling a server on one")
            })?;
            called.open()?;
            let title = format!("the server at {}, during {title}", called.call.peer);
            (Kind::Server, title, called.runs, called.meanwhile)
        };
        let (name, run) = (name.into(), Some(run.run.clone()));
        Ok(Self { kind, selection, name, title, run, holders, next_command })
    }

    pub fn read(&self, workload: Option<&str>, team: Option<&str>) -> Result<Side> {
        let mut owner = Owner::default();
        owner.runs.clone_from(&self.holders);
        (owner.workload, owner.team) = (workload.map(Into::into), team.map(Into::into));
        self.selection.open_allowing_empty()?.side(&owner)?.with_context(|| {
            let narrowed = [("workload", workload), ("team", team)].into_iter();
            let whose = narrowed.filter_map(|(key, name)| Some(format!(" of the {key} {}", name?)));
            let all = Selection { data: self.selection.data.clone(), ..Selection::default() };
            format!(
                "{} has no GPU time{}; `whyidle report {}` shows what was recorded",
                self.title,
                whose.collect::<Vec<_>>().join(" and"),
                all.flags()
            )
        })
    }

    pub fn about(&self, side: &Side, zone: &TimeZone) -> About {
        let totals = &side.totals;
        let [start, end] = [totals.start_us, totals.end_us].map(|us| Timestamp(us).to_jiff());
        let mut title = self.title.clone();
        if self.kind != Kind::Period {
            title += &start.to_zoned_datetime(zone.clone()).strftime(", %F %R %Z").to_string();
        }
        title.extend(totals.gpu_models.as_ref().map(|models| format!(", on {models}")));
        About {
            name: self.name.clone(),
            kind: self.kind,
            run: self.run.clone(),
            start: iso_time(start, zone),
            end: iso_time(end, zone),
            gpu_models: totals.gpu_models.clone(),
            currency: side.currency(),
            simulated: totals.simulated,
            title,
        }
    }
}
