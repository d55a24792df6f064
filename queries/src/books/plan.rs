//! Chooses for each host-day the coarsest source that answers exactly: its hours, its minutes or its evidence.

use std::collections::BTreeSet;
use std::path::PathBuf;

use whyidle_pipeline::{Filter, HostDay, Part, Stored, Timestamp};

use super::{Need, Reader, ties};
use crate::Error;
use crate::compaction::stamp::{Contents, Recipe, Stamp, evidence, has_recording, written};
use crate::compaction::work::{HOUR, MINUTE};

/// A day of eight GPUs.
const MOST_JOINT_GPU_SECONDS: f64 = 8.0 * 86_400.0;

/// The ledger of a host-day, or of several that had to be worked out together, as files on this machine.
#[derive(Clone, Default)]
pub struct Book {
    pub days: Vec<HostDay>,
    pub contents: Contents,
    pub facts: PathBuf,
    pub rows: PathBuf,
    /// Of `rows`, in seconds.
    pub step: i64,
    /// `None` if it was worked out for this reader.
    pub recipe: Option<Recipe>,
    /// Whether all its evidence is there, and may be read.
    pub has_evidence: bool,
    /// Whether it is only of evidence that arrived after the host-day had expired.
    pub is_late: bool,
    /// Whether its rows can hold time that is another's, or that its facts do not know.
    pub is_contested: bool,
}

impl Book {
    fn of(day: &HostDay) -> Self {
        Self { days: vec![day.clone()], step: MINUTE, has_evidence: true, ..Self::default() }
    }

    /// Whether rows of a whole step would have time from both sides of `edge`.
    fn is_cut_by(&self, edge: Timestamp, step: i64) -> bool {
        let is_inside =
            self.contents.gpus.iter().any(|it| it.start_us < edge.0 && edge.0 < it.end_us);
        is_inside && edge.0 % (step * 1_000_000) != 0
    }
}

fn edges(filter: &Filter) -> impl Iterator<Item = Timestamp> {
    filter.since.into_iter().chain(filter.until)
}

impl Reader<'_> {
    /// `None` if the evidence is all there, and no stored ledger is of use.
    pub fn plan(&mut self) -> Result<Option<Vec<Book>>, Error> {
        let (mut stored, mut unmade) = self.sort_out()?;
        self.round_edges(&stored);
        let is_too_coarse = |book: &mut Book| {
            let cuts_episode = |edge: Timestamp| {
                let is_inside =
                    book.contents.episodes.is_some_and(|(from, to)| from < edge.0 && edge.0 < to);
                is_inside && self.need.includes(Need::REPORT)
            };
            book.has_evidence
                && edges(&self.filter).any(|it| book.is_cut_by(it, MINUTE) || cuts_episode(it))
        };
        unmade.extend(stored.extract_if(.., is_too_coarse).map(|book| Book::of(&book.days[0])));
        let has_all_evidence = stored.iter().all(|book| book.has_evidence);
        if !self.is_stored_only
            && has_all_evidence
            && (stored.is_empty() || self.need.includes(Need::SUMMARIES))
        {
            return Ok(None);
        }
        for book in &mut stored {
            let is_cut = edges(&self.filter).any(|edge| book.is_cut_by(edge, HOUR));
            book.step = if is_cut || self.need.includes(Need::MINUTES) { MINUTE } else { HOUR };
        }
        let (mut books, failed) = self.with_rows(stored)?;
        unmade.extend(failed);
        books.extend(self.work_out(unmade)?);
        self.untie(books).map(Some)
    }

    /// Into the host-days whose stored ledger holds, and those that must be worked out.
    fn sort_out(&mut self) -> Result<(Vec<Book>, Vec<Book>), Error> {
        let days: Vec<_> =
            self.stock.days.keys().filter(|day| self.filter.keeps_day(day)).cloned().collect();
        let all_facts = self.fetch(days.iter().map(|day| (day, Part::Facts)))?;
        let (mut stored, mut unmade, mut untreated) = (Vec::new(), Vec::new(), 0);
        for (day, facts) in days.iter().zip(all_facts) {
            let entries = evidence(&self.stock, day);
            let (Some(stamp), Some(path)) = (Stamp::of(&facts), facts.path()) else {
                let has_evidence = has_recording(entries);
                unmade.extend(has_evidence.then(|| Book::of(day)));
                // With --compacted it may be one that is being stored for the first time.
                if !has_evidence && !self.is_stored_only && self.stock.days[day].has_ledger() {
                    self.warn_unusable(day, &facts, false);
                } else {
                    self.warn_if_unusable(day, &facts, has_evidence);
                }
                continue;
            };
            let is_final =
                self.is_stored_only || stamp.is_sealed || stamp.has_lost_evidence(&self.stock, day);
            if !is_final && !stamp.is_current(&self.stock, day, self.treatments) {
                unmade.push(Book::of(day));
                continue;
            }
            if is_final && has_recording(entries.iter().filter(|entry| !stamp.covers(entry))) {
                unmade.push(Book {
                    is_late: true,
                    has_evidence: false,
                    contents: stamp.contents.clone().unwrap_or_default(),
                    ..Book::of(day)
                });
            }
            untreated += usize::from(stamp.recipe.treat != written(self.treatments));
            let (contents, facts) = (stamp.contents.unwrap_or_default(), path.to_owned());
            stored.push(Book {
                contents,
                facts,
                recipe: Some(stamp.recipe),
                has_evidence: !is_final,
                ..Book::of(day)
            });
        }
        if untreated > 0 {
            self.warnings.push(format!(
                "some stored host-days ({untreated}) were made with another --treat, and are read as they are"
            ));
        }
        Ok((stored, unmade))
    }

    /// Where no evidence can tell the seconds of an edge's minute, the edge moves to that minute's start.
    fn round_edges(&mut self, stored: &[Book]) {
        for (flag, edge) in
            [("--since", &mut self.filter.since), ("--until", &mut self.filter.until)]
        {
            let Some(edge) = edge else { continue };
            if stored.iter().any(|book| !book.has_evidence && book.is_cut_by(*edge, MINUTE)) {
                edge.0 -= edge.0.rem_euclid(MINUTE * 1_000_000);
                let sentence = format!(
                    "{flag} is taken as {}: the evidence of that day has expired, and its ledger has whole minutes",
                    edge.to_jiff()
                );
                self.warnings.extend((!self.is_stored_only).then_some(sentence));
            }
        }
    }

    /// Fetches each book's rows at its step. Also gives those whose evidence must stand in.
    pub fn with_rows(&mut self, books: Vec<Book>) -> Result<(Vec<Book>, Vec<Book>), Error> {
        let part = |book: &Book| if book.step == HOUR { Part::Hours } else { Part::Minutes };
        let files = self.fetch(books.iter().map(|book| (&book.days[0], part(book))))?;
        let (mut sound, mut unmade, mut again) = (Vec::new(), Vec::new(), Vec::new());
        for (book, file) in books.into_iter().zip(files) {
            let recipe = Stamp::of(&file).map(|stamp| stamp.recipe);
            let rows = file.path().filter(|_| recipe.is_some()).map(PathBuf::from);
            match rows {
                Some(rows) if recipe == book.recipe => sound.push(Book { rows, ..book }),
                _ if book.has_evidence => {
                    self.warn_if_unusable(&book.days[0], &file, true);
                    unmade.push(Book::of(&book.days[0]));
                }
                _ if book.step == HOUR => again.push(Book { step: MINUTE, ..book }),
                // A run is storing it now, or died doing so. Its minutes are the first to be new.
                Some(rows) => sound.push(Book { rows, is_contested: true, ..book }),
                None => self.warn_unusable(&book.days[0], &file, false),
            }
        }
        if !again.is_empty() {
            sound.extend(self.with_rows(again)?.0);
        }
        Ok((sound, unmade))
    }

    /// Works out together what shares a GPU or a stall. Without the evidence, GPUs are settled by the minute.
    fn untie(&mut self, books: Vec<Book>) -> Result<Vec<Book>, Error> {
        let mut pairs = ties::sharing_a_gpu(&books);
        let settled: Vec<_> = ties::groups(&pairs)
            .into_iter()
            .filter(|group| group.iter().any(|it| !books[*it].has_evidence))
            .collect();
        let contested: BTreeSet<_> = settled.into_iter().flatten().collect();
        if self.need.includes(Need::REPORT) {
            pairs.extend(self.within_reach(&books, ties::sharing_a_job(&books)));
        }
        let is_open = |index: &usize| books[*index].has_evidence && !contested.contains(index);
        pairs.retain(|(one, other)| is_open(one) && is_open(other));
        let mut books: Vec<_> = books.into_iter().map(Some).collect();
        let mut take = |index: usize| books[index].take().expect("no book is in two groups");
        let joint = ties::groups(&pairs).into_iter().map(|group| {
            let days: Vec<_> = group.into_iter().flat_map(|index| take(index).days).collect();
            Book { days: days.clone(), ..Book::of(&days[0]) }
        });
        let mut unmade: Vec<_> = joint.collect();
        let contested =
            contested.into_iter().map(|index| Book { is_contested: true, ..take(index) });
        let (coarse, mut result): (Vec<_>, Vec<_>) = contested.partition(|book| book.step == HOUR);
        let (finer, failed) =
            self.with_rows(coarse.into_iter().map(|book| Book { step: MINUTE, ..book }).collect())?;
        unmade.extend(failed.into_iter().map(|book| Book { is_contested: true, ..book }));
        result.extend(books.into_iter().flatten().chain(finer).chain(self.work_out(unmade)?));
        Ok(result)
    }

    /// Without the pairs of a job that is too large to work out at once.
    fn within_reach(
        &mut self,
        books: &[Book],
        mut pairs: Vec<(usize, usize)>,
    ) -> Vec<(usize, usize)> {
        let seconds = |group: &Vec<usize>| {
            group.iter().map(|it| books[*it].contents.gpu_seconds).sum::<f64>()
        };
        let large = ties::groups(&pairs)
            .into_iter()
            .filter(|group| seconds(group) > MOST_JOINT_GPU_SECONDS);
        let large: BTreeSet<_> = large.flatten().collect();
        pairs.retain(|(one, _)| !large.contains(one));
        if let Some(last) =
            large.iter().map(|it| books[*it].days[0].date).max().filter(|_| !self.is_stored_only)
        {
            self.warnings.push(format!(
                "on {} host-days, up to {last}, a GPU of a job on several hosts seems to have waited; `whyidle explain` finds a late rank on another host",
                large.len()
            ));
        }
        pairs
    }

    fn warn_if_unusable(&mut self, day: &HostDay, file: &Stored, has_evidence: bool) {
        if file.exists() && Stamp::of(file).is_none() {
            self.warn_unusable(day, file, has_evidence);
        }
    }

    fn warn_unusable(&mut self, day: &HostDay, file: &Stored, has_evidence: bool) {
        let fix = match (has_evidence, self.is_stored_only) {
            (true, _) => "`whyidle compact --force` makes it again",
            (_, true) => {
                "restore it, or let `whyidle compact --force` make it again if its evidence is left"
            }
            _ => "restore it from a backup",
        };
        let (problem, fix) = match file.note() {
            Some(_) => ("is in a later format", "upgrade whyidle"),
            None if file.exists() => ("is damaged", fix),
            None => ("lacks an object", fix),
        };
        let effect = if has_evidence { "its evidence is read" } else { "that day is left out" };
        self.skipped.push(format!("the stored ledger of {day} {problem}, so {effect}; {fix}"));
    }
}
