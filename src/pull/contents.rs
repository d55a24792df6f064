//! Fills a folder with evidence, prices and its manifest.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::path::Path;

use anyhow::Result;
use arrow_array::RecordBatch;
use indicatif::{ProgressBar, ProgressFinish};
use jiff::tz::TimeZone;
use whyidle_pipeline::tables::Recording;
use whyidle_pipeline::{Data, DirectWriter, Evidence, Origin, to_parquet};
use whyidle_queries::Answer;
use whyidle_queries::pull::Pull;

use super::columns;
use super::manifest::{BILL, Manifest, PRICES, TEAMS};
use super::pseudonyms::{Kind, Pseudonyms};
use crate::render::rows::{self, Format};
use crate::selection::Selection;

pub struct Contents<'a> {
    pub pull: &'a Pull<'a>,
    pub folder: &'a Path,
    pub pseudonyms: Option<Pseudonyms>,
}

impl Contents<'_> {
    /// Returns how many hosts it has.
    pub fn write(&mut self, selection: &Selection, manifest: &mut Manifest) -> Result<usize> {
        let hosts = self.evidence()?;
        self.prices_and_teams(selection)?;
        if selection.bill_path().is_some() {
            self.sheet(BILL, self.pull.bill()?)?;
            self.sightings()?;
        }
        if let Some(pseudonyms) = &mut self.pseudonyms {
            columns::redact_manifest(manifest, pseudonyms);
        }
        manifest.write(self.folder)?;
        Ok(hosts)
    }

    fn evidence(&mut self) -> Result<usize> {
        let (parts, mut hosts) = (self.pull.parts()?, HashSet::new());
        let progress = ProgressBar::new(parts.len() as u64).with_finish(ProgressFinish::AndClear);
        let plain_names = plain_names(parts.iter().map(|part| part.object.name()).collect());
        for part in progress.wrap_iter(parts.iter()) {
            let (object, origin) = (&part.object, part.object.origin());
            hosts.insert((&origin.cluster, &origin.host));
            let key = match self.pseudonyms {
                Some(_) => object.key_as(self.origin(origin), &plain_names[object.name()]),
                None => object.key.to_owned(),
            };
            let bytes = if part.is_whole && self.pseudonyms.is_none() {
                fs::read(object.path)?
            } else {
                to_parquet(&self.redacted(object.table().name, self.pull.rows(object)?)?)?
            };
            let path = self.folder.join(key);
            fs::create_dir_all(path.parent().unwrap_or(self.folder))?;
            fs::write(path, bytes)?;
        }
        Ok(hosts.len())
    }

    /// The user's own files where they will mean the same, else what they said.
    fn prices_and_teams(&mut self, selection: &Selection) -> Result<()> {
        let names = self.pseudonyms.as_ref().map(Pseudonyms::all);
        let (prices, teams) = self.pull.prices_and_teams(names.into_iter().flatten())?;
        let is_utc = selection.time_zone()? == TimeZone::UTC;
        let given =
            [(PRICES, selection.price_file(), prices), (TEAMS, selection.teams_file(), teams)];
        for (name, path, sheet) in given {
            let Some(path) = path else { continue };
            // A pipe has been read, and a date without a zone was read in --tz.
            if self.pseudonyms.is_none() && path.is_file() && (is_utc || !sheet.has_dates) {
                fs::write(self.folder.join(name), fs::read(path)?)?;
            } else {
                self.sheet(name, sheet.rows)?;
            }
        }
        Ok(())
    }

    /// A sheet of which no row applies is left out.
    fn sheet(&mut self, name: &str, mut answer: Answer) -> Result<()> {
        if answer.batches.iter().all(|batch| batch.num_rows() == 0) {
            return Ok(());
        }
        answer.batches = self.redacted(name, answer.batches)?;
        let mut text = Vec::new();
        rows::write(&answer, Format::Csv, &TimeZone::UTC, &mut text)?;
        Ok(fs::write(self.folder.join(name), text)?)
    }

    /// When billed machines were up on other days, which decides when a long charge arose. Without
    /// GPUs, these recordings add nothing to the ledger.
    fn sightings(&mut self) -> Result<()> {
        let writer = DirectWriter::open(&Data::parse(self.folder)?)?;
        for (number, seen) in self.pull.sightings()?.into_iter().enumerate() {
            let origin = self.origin(&Origin { cluster: seen.cluster, host: seen.host });
            let mut evidence =
                Evidence::new(&self.name(Kind::Recording, &seen.recording_id), &origin);
            evidence.add([Recording {
                ts: whyidle_pipeline::Timestamp(seen.start_us),
                end_ts: whyidle_pipeline::Timestamp(seen.end_us),
                boot_id: seen.boot_id.map(|id| self.name(Kind::Name, &id)),
                instance_id: seen.instance_id.map(|id| self.name(Kind::Instance, &id)),
                kind: seen.kind,
                cluster_name: origin.cluster,
                host_name: origin.host,
                ..Recording::default()
            }]);
            writer.put(&format!("sighting-{number:06}"), evidence)?;
        }
        Ok(())
    }

    fn redacted(&mut self, table: &str, batches: Vec<RecordBatch>) -> Result<Vec<RecordBatch>> {
        let Some(pseudonyms) = &mut self.pseudonyms else { return Ok(batches) };
        batches.iter().map(|batch| columns::redact(table, batch, pseudonyms)).collect()
    }

    fn origin(&mut self, Origin { cluster, host }: &Origin) -> Origin {
        Origin { cluster: self.name(Kind::Cluster, cluster), host: self.name(Kind::Host, host) }
    }

    fn name(&mut self, kind: Kind, name: &str) -> String {
        self.pseudonyms.as_mut().map_or(name, |pseudonyms| pseudonyms.of(kind, name)).to_owned()
    }
}

/// Names are `<writer>-<number>`, and `top` finds a writer's last segment by them. These tell the
/// same, and no more.
fn plain_names(names: BTreeSet<&str>) -> HashMap<&str, String> {
    let mut writers = HashMap::new();
    let plain = names.into_iter().enumerate().map(|(number, name)| {
        let next = writers.len();
        let writer = writers.entry(name.rsplit_once('-').map_or(name, |it| it.0)).or_insert(next);
        (name, format!("writer{writer}-{number:08}"))
    });
    plain.collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn plain_names_keep_each_writers_segments_together_and_in_order() {
        let names = ["host-a-000009", "host-a-000010", "host-b-000001", "odd"];
        let plain = super::plain_names(names.into());
        assert_eq!(
            names.map(|name| plain[name].as_str()),
            ["writer0-00000000", "writer0-00000001", "writer1-00000002", "writer2-00000003"]
        );
    }
}
