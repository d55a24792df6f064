//! Reads a window around the time, and widens it only while an episode runs off it.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, Result, bail};
use whyidle_pipeline::Timestamp;
use whyidle_queries::explain::{BASELINE_US, Episode, Extent, MINUTE_US, Scan};
use whyidle_queries::{Error, Session};

use super::clock::{Clock, utc};
use crate::say;
use crate::selection::Selection;
use crate::selection::runs::Chosen;
use crate::selection::time::{is_time_of_day, parse_moment};

const HOUR_US: i64 = 60 * MINUTE_US;
const FIRST_REACH_US: i64 = 30 * MINUTE_US;
const WIDER: i64 = 8;

/// How much is read unasked.
struct Budget {
    /// On each side of the time, to follow an episode.
    reach_us: i64,
    /// Before it, in case a GPU that does little has fallen earlier.
    guess_us: i64,
    gpu_hours: i64,
}

const RECORDED: Budget = Budget { reach_us: 32 * HOUR_US, guess_us: 4 * HOUR_US, gpu_hours: 600 };
/// An import has no threads to follow, so its ledger takes far less work.
const IMPORTED: Budget =
    Budget { reach_us: 256 * HOUR_US, guess_us: 256 * HOUR_US, gpu_hours: 10_000 };

/// One reading of DATA.
pub struct Look {
    pub selection: Selection,
    pub session: Session,
    pub extent: Extent,
    pub scan: Scan,
}

pub struct Search {
    pub at_us: Option<i64>,
    /// All hosts, near the time.
    pub first: Look,
    wider: Option<Look>,
}

/// What may be read.
struct Scope<'a> {
    selection: &'a Selection,
    us: Range<i64>,
}

impl Search {
    pub fn everywhere(selection: &Selection) -> Result<Self> {
        let (selection, session) = Chosen::open(selection)?.on_gpu()?;
        Ok(Self { at_us: None, first: Look::new(selection, session, None)?, wider: None })
    }

    pub fn at(text: &str, selection: &Selection, clock: &Clock) -> Result<Self> {
        let at = parse_moment(text, &clock.zone, jiff::Timestamp::now()).context("--at")?;
        let at_us = at.as_microsecond();
        let mut scope = Scope::of(selection)?;
        if let Some(search) = scope.search(at_us)? {
            return Ok(search);
        }
        // `--run` may be a workload's name, or the start of an id.
        let of_run;
        if selection.run.is_some() {
            of_run = Chosen::open(selection)?.on_gpu()?.0;
            scope.selection = &of_run;
            if let Some(search) = scope.search(at_us)? {
                return Ok(search);
            }
        }
        let (nearest, is_all) = scope.nearest(at_us)?;
        // An old folder's 03:12 is not today's.
        if let Some(last_us) = nearest.earlier_us.filter(|_| is_time_of_day(text)) {
            let last = Timestamp(last_us + FIRST_REACH_US).to_jiff();
            let earlier_us = parse_moment(text, &clock.zone, last)?.as_microsecond();
            if let Some(search) = scope.search(earlier_us)? {
                let asked = clock.both(at_us);
                say(&format!(
                    "nothing was recorded at {asked}, so the last {text} with data is taken"
                ));
                return Ok(search);
            }
        }
        bail!(
            "nothing was recorded at {}, or within 30 minutes of it. {} \
             Check the time and --tz, or leave out --at for the costliest episode",
            clock.both(at_us),
            coverage(&nearest, is_all, clock)
        )
    }

    /// The wider look, unless its best episode lies further from the time than the first one's.
    pub fn best(&self) -> &Look {
        let distance_us = |look: &Look| Some(look.scan.episodes.first()?.distance_us(self.at_us?));
        let is_as_near = |wider: &&Look| match (distance_us(wider), distance_us(&self.first)) {
            (Some(wider_us), Some(first_us)) => wider_us <= first_us + MINUTE_US,
            (Some(wider_us), None) => wider_us <= FIRST_REACH_US,
            (None, _) => false,
        };
        self.wider.as_ref().filter(is_as_near).unwrap_or(&self.first)
    }
}

pub fn coverage(extent: &Extent, is_all: bool, clock: &Clock) -> String {
    let span = |from_us, to_us| {
        format!("{} to {}", clock.date_and_time(from_us), clock.date_and_time(to_us))
    };
    let what = if is_all { "The data" } else { "The data around it" };
    let gap = extent.earlier_us.zip(extent.later_us);
    let gap = gap.map(|(from_us, to_us)| format!(", with a gap from {}", span(from_us, to_us)));
    format!("{what} covers {}{}.", span(extent.start_us, extent.end_us), gap.unwrap_or_default())
}

impl Look {
    fn new(selection: Selection, session: Session, at_us: Option<i64>) -> Result<Self> {
        let (extent, scan) = (session.extent(at_us)?, session.episodes(at_us)?);
        Ok(Self { selection, session, extent, scan })
    }

    /// The window that it would take to see more, and the host if only one calls for it.
    fn wants(&self, at_us: i64, window: &Range<i64>) -> Option<(Range<i64>, Option<&str>)> {
        let budget = if self.extent.is_imported { IMPORTED } else { RECORDED };
        let (mut wanted, mut hosts) = (window.clone(), BTreeSet::new());
        let further_back = at_us - (at_us - window.start) * WIDER;
        let goes_back = self.extent.start_us <= window.start;
        let goes_on = self.extent.end_us >= window.end;
        let has_fallen = |it: &Episode| it.dips.iter().any(|dip| dip.baseline_us.is_some());

        let best = self.scan.episodes.first();
        if let Some(episode) = best.filter(|it| !it.dips[0].is_steady) {
            if goes_back && episode.start_us < window.start + MINUTE_US {
                wanted.start = further_back;
            } else if goes_back && has_fallen(episode) {
                wanted.start = window.start.min(episode.start_us - BASELINE_US);
            }
            if goes_on && episode.end_us > window.end - MINUTE_US && !episode.is_free() {
                wanted.end = at_us + (window.end - at_us) * WIDER;
            }
            // A stall takes the late rank's host too, whichever that turns out to be.
            let own = episode.dips.iter();
            hosts.extend(own.map(|dip| dip.late_gpu_uuid.is_none().then_some(&*dip.host)));
        }
        let has_news =
            best.is_some_and(|it| has_fallen(it) && it.distance_us(at_us) <= 5 * MINUTE_US);
        if goes_back && !has_news && at_us - window.start < budget.guess_us {
            for host in &self.scan.low_hosts {
                wanted.start = further_back.max(at_us - budget.guess_us).min(wanted.start);
                hosts.insert(Some(host));
            }
        }

        let wanted = wanted.start.max(at_us - budget.reach_us).min(window.start)
            ..wanted.end.min(at_us + budget.reach_us).max(window.end);
        let host = if hosts.len() == 1 { hosts.pop_first()? } else { None };
        let counts = self.scan.gpu_counts.iter().filter(|it| host.is_none_or(|host| host == it.0));
        let gpus: i64 = counts.map(|it| it.1).sum();
        (gpus * (wanted.end - wanted.start) / HOUR_US <= budget.gpu_hours).then_some((wanted, host))
    }
}

impl<'a> Scope<'a> {
    /// A pulled folder has bounds of its own.
    fn of(selection: &'a Selection) -> Result<Self> {
        let [since, until] = selection.settled()?.range()?;
        let (since, until) =
            (since.unwrap_or(jiff::Timestamp::UNIX_EPOCH), until.unwrap_or(jiff::Timestamp::MAX));
        Ok(Self { selection, us: since.as_microsecond()..until.as_microsecond() })
    }

    /// `None` if nothing was recorded near that time.
    fn search(&self, at_us: i64) -> Result<Option<Search>> {
        let mut window = self.around(at_us, FIRST_REACH_US);
        let look = |window: &Range<i64>, host: Option<&str>| {
            let opened = self.open(window, host)?;
            opened
                .map(|(selection, session)| Look::new(selection, session, Some(at_us)))
                .transpose()
        };
        let Some(first) = look(&window, None)? else { return Ok(None) };
        let mut wider = None;
        while let Some((wanted, host)) = wider.as_ref().unwrap_or(&first).wants(at_us, &window)
            && self.within(&wanted) != window
        {
            window = self.within(&wanted);
            let Some(next) = look(&window, host)? else { break };
            wider = Some(next);
        }
        Ok(Some(Search { at_us: Some(at_us), first, wider }))
    }

    /// What is covered around a time that is not, and whether that is all of it.
    fn nearest(&self, at_us: i64) -> Result<(Extent, bool)> {
        // A folder costs no download.
        let is_remote = self.selection.data.to_string_lossy().contains("://");
        for days in [1, 8, 64].into_iter().filter(|_| is_remote) {
            if let Some((_, session)) = self.open(&self.around(at_us, days * 24 * HOUR_US), None)? {
                return Ok((session.extent(Some(at_us))?, false));
            }
        }
        Ok((self.selection.open()?.extent(Some(at_us))?, true))
    }

    fn around(&self, at_us: i64, reach_us: i64) -> Range<i64> {
        self.within(&(at_us - reach_us..at_us + reach_us))
    }

    fn within(&self, us: &Range<i64>) -> Range<i64> {
        us.start.max(self.us.start)..us.end.min(self.us.end)
    }

    fn open(&self, us: &Range<i64>, host: Option<&str>) -> Result<Option<(Selection, Session)>> {
        if us.is_empty() {
            return Ok(None);
        }
        let host = host.map(str::to_owned).or(self.selection.host.clone());
        let (since, until) = (Some(utc(us.start)), Some(utc(us.end)));
        let selection = Selection { since, until, host, ..self.selection.clone() };
        match selection.open() {
            Ok(session) => Ok(Some((selection, session))),
            Err(error) if error.downcast_ref().is_some_and(has_nothing) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

fn has_nothing(error: &Error) -> bool {
    error.is_empty_selection() || matches!(error, Error::RunUsedNoGpu { .. })
}
