//! Turns the series of one GPU into its rows.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;
use whyidle_pipeline::Timestamp;
use whyidle_pipeline::tables::{Allocation, GpuSample, MigSample, MigSlice};

use super::archive::{self, ALWAYS, Series};
use super::fields::Field;
use super::labels::Owner;
use super::track::{self, Track};
use crate::import::store::Recording;

pub const IMPORT: &str = "import";
/// Bounds the memory that the samples of a long time take.
pub const SCRAPES_AT_ONCE: usize = 20_000;
const NO_VALUE: &str = "dcgm-exporter gave no valid utilization";
const NO_SERIES: &str = "the import has no utilization for this device";
/// Every other card that has MIG has seven compute slices.
const FOUR_SLICE_MODELS: [&str; 2] = ["A30", "RTX PRO 6000"];

/// A GPU instance: its id, which is reused, and its profile.
pub type Instance<'a> = (&'a str, Option<&'a str>);

/// One series of dcgm-exporter's.
pub struct Gauge<'a> {
    pub series: &'a Series,
    pub field: Field,
    /// `None` for the whole card.
    pub instance: Option<Instance<'a>>,
    pub owner: Option<Rc<Owner>>,
}

pub struct Card<'a> {
    pub uuid: String,
    pub gauges: Vec<Gauge<'a>>,
}

/// How many readings of utilization are missing, by the reason.
pub type Missing = BTreeMap<&'static str, u64>;

/// What the rest of a recording needs to know of a card.
pub struct Seen<'a> {
    /// The time for which each of its scrapes holds.
    pub scrapes: Vec<Range<i64>>,
    pub owned: Vec<(&'a Owner, Range<i64>)>,
}

impl<'a> Card<'a> {
    pub fn extent(&self) -> Range<i64> {
        archive::extent(self.gauges.iter().map(|gauge| gauge.series))
    }

    pub fn label(&self, name: &str) -> Option<&'a str> {
        self.gauges.iter().find_map(|gauge| gauge.series.labels.get(name))
    }

    pub fn instances(&self) -> BTreeSet<Instance<'a>> {
        self.gauges.iter().filter_map(|gauge| gauge.instance).collect()
    }

    pub fn track(&self, field: Field, of: Option<Instance>, times: &Range<i64>) -> Result<Track> {
        let gauges = self.gauges.iter().filter(|it| it.field == field && it.instance == of);
        Track::read(field, gauges.map(|gauge| gauge.series), times)
    }

    /// Writes its utilization, its MIG layouts and its allocations.
    pub fn write(&self, recording: &mut Recording, missing: &mut Missing) -> Result<Seen<'_>> {
        let mut leading = Vec::new();
        for gauge in self.leading_gauges() {
            let points = gauge.series.points(&ALWAYS)?;
            leading.push((gauge, points.iter().map(|point| point.us).collect::<Vec<_>>()));
        }
        let mut times: Vec<_> = leading.iter().flat_map(|(_, times)| times).copied().collect();
        times.sort_unstable();
        times.dedup();
        let scrapes = track::holds(&times);

        let (mut slices, mut owners) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for (gauge, own_times) in leading {
            let places = own_times.iter().map(|us| times.partition_point(|time| time < us));
            if let Some(instance) = gauge.instance {
                slices.entry(instance).or_default().extend(places.clone());
            }
            if let Some(owner) = &gauge.owner {
                owners.entry((gauge.instance, &**owner)).or_default().extend(places);
            }
        }
        let slices = stretches(slices);
        let edges = slices.iter().flat_map(|(_, life)| [life.start, life.end]);
        let edges = Vec::from_iter(edges.chain([0, times.len()]).collect::<BTreeSet<_>>());
        for layout in edges.windows(2) {
            let present = slices.iter().filter(|(_, life)| life.contains(&layout[0]));
            let present: Vec<_> = present.map(|(instance, _)| *instance).collect();
            let scrapes = &scrapes[layout[0]..layout[1]];
            self.write_layout(&present, &span_of(scrapes), recording)?;
            for scrapes in scrapes.chunks(SCRAPES_AT_ONCE) {
                if present.is_empty() {
                    self.write_whole(scrapes, recording, missing)?;
                }
                for instance in &present {
                    self.write_slice(*instance, scrapes, recording, missing)?;
                }
            }
        }

        let mut owned = Vec::new();
        for ((instance, owner), held) in stretches(owners) {
            let span = span_of(&scrapes[held]);
            recording.add(Allocation {
                mig_uuid: instance.map(|instance| self.mig_uuid(instance)),
                ..self.allocation(owner, &span)
            })?;
            owned.push((owner, span));
        }
        Ok(Seen { scrapes, owned })
    }

    pub fn allocation(&self, owner: &Owner, span: &Range<i64>) -> Allocation {
        Allocation {
            ts: Timestamp(span.start),
            end_ts: Timestamp(span.end),
            gpu_uuid: self.uuid.clone(),
            run: owner.run.clone(),
            units: 1,
            source: IMPORT.into(),
            ..Allocation::default()
        }
    }

    /// The series that say when each device was there, and whose it was: those of its utilization,
    /// if it has any. Other metrics may have been queried for other times, or without pods.
    fn leading_gauges(&self) -> impl Iterator<Item = &Gauge<'a>> {
        let measured = self.gauges.iter().filter(|gauge| gauge.is_utilization());
        let measured: BTreeSet<_> = measured.map(|gauge| gauge.instance).collect();
        let has_slices = !self.instances().is_empty();
        self.gauges.iter().filter(move |gauge| {
            let may_stand_in = gauge.instance.is_some() || !has_slices;
            gauge.is_utilization() || (may_stand_in && !measured.contains(&gauge.instance))
        })
    }

    fn write_whole(
        &self,
        scrapes: &[Range<i64>],
        recording: &mut Recording,
        missing: &mut Missing,
    ) -> Result<()> {
        let times = around(scrapes);
        let track = |field| self.track(field, None, &times);
        // GPU_UTIL comes first: it is NVML's figure, which the agent and nvidia-smi give too.
        let busy = [track(Field::Util)?, track(Field::EngineActive)?];
        let memory = [track(Field::MemoryUtil)?, track(Field::DramActive)?];
        for scrape in scrapes {
            let percent = percent_at(&busy, scrape.start)
                .inspect_err(|why| *missing.entry(why).or_default() += 1);
            recording.add(GpuSample {
                ts: Timestamp(scrape.start),
                end_ts: Timestamp(scrape.end),
                gpu_uuid: self.uuid.clone(),
                busy_percent: percent.ok(),
                memory_busy_percent: percent_at(&memory, scrape.start).ok(),
                method: IMPORT.into(),
                missing: percent.err().map(String::from),
            })?;
        }
        Ok(())
    }

    fn write_slice(
        &self,
        instance: Instance,
        scrapes: &[Range<i64>],
        recording: &mut Recording,
        missing: &mut Missing,
    ) -> Result<()> {
        let busy = [self.track(Field::EngineActive, Some(instance), &around(scrapes))?];
        let mig_uuid = self.mig_uuid(instance);
        for scrape in scrapes {
            let percent = percent_at(&busy, scrape.start)
                .inspect_err(|why| *missing.entry(why).or_default() += 1);
            recording.add(MigSample {
                ts: Timestamp(scrape.start),
                end_ts: Timestamp(scrape.end),
                gpu_uuid: self.uuid.clone(),
                mig_uuid: Some(mig_uuid.clone()),
                busy_percent: percent.ok(),
                missing: percent.err().map(String::from),
                method: Some(IMPORT.into()),
            })?;
        }
        Ok(())
    }

    /// The rules work out the uncarved rest, and scale down fractions that add up to more than one.
    /// So slices of unknown size share the card equally.
    fn write_layout(
        &self,
        instances: &[Instance],
        span: &Range<i64>,
        recording: &mut Recording,
    ) -> Result<()> {
        let model = self.label("modelName").unwrap_or("NVIDIA");
        let whole = if FOUR_SLICE_MODELS.iter().any(|name| model.contains(name)) { 4 } else { 7 };
        for &(id, profile) in instances {
            let slices = profile.and_then(compute_slices).unwrap_or(whole).min(whole);
            recording.add(MigSlice {
                ts: Timestamp(span.start),
                end_ts: Timestamp(span.end),
                gpu_uuid: self.uuid.clone(),
                mig_uuid: Some(self.mig_uuid((id, profile))),
                mig_model: profile.map(|profile| format!("{model} MIG {profile}")),
                gpu_instance_id: id.parse().ok(),
                fraction: f64::from(slices) / f64::from(whole),
                ..MigSlice::default()
            })?;
        }
        Ok(())
    }

    /// The exporter does not give a slice's own UUID.
    fn mig_uuid(&self, (id, profile): Instance) -> String {
        let card = self.uuid.strip_prefix("GPU-").unwrap_or(&self.uuid);
        format!("MIG-{card}/{id}/{}", profile.unwrap_or("unknown"))
    }
}

impl Gauge<'_> {
    /// Some exporters give every MIG instance a GPU_UTIL of 0.
    pub fn is_utilization(&self) -> bool {
        self.field == Field::EngineActive || (self.field == Field::Util && self.instance.is_none())
    }
}

/// The stretches of scrapes in which each thing was seen. One lasts through a time without
/// scrapes, and through a single scrape that lacks the thing.
fn stretches<T: Copy>(places: BTreeMap<T, Vec<usize>>) -> Vec<(T, Range<usize>)> {
    let mut found = Vec::new();
    for (thing, mut places) in places {
        places.sort_unstable();
        let unbroken = places.chunk_by(|before, after| after - before <= 2);
        found.extend(unbroken.map(|places| (thing, places[0]..places[places.len() - 1] + 1)));
    }
    found
}

fn span_of(scrapes: &[Range<i64>]) -> Range<i64> {
    scrapes[0].start..scrapes[scrapes.len() - 1].end
}

/// With room for the samples that hold into these scrapes, and that show for how long.
pub fn around(scrapes: &[Range<i64>]) -> Range<i64> {
    let margin = (10 * (scrapes[0].end - scrapes[0].start)).max(3_600_000_000);
    span_of(scrapes).start - margin..span_of(scrapes).end + margin
}

/// From the first track that has one, or why none has.
fn percent_at(tracks: &[Track], us: i64) -> Result<i32, &'static str> {
    let has_sample = || tracks.iter().any(|track| track.sample_at(us).is_some());
    let percent = tracks.iter().find_map(|track| track.at(us));
    percent
        .map(|percent| percent as i32)
        .ok_or_else(|| if has_sample() { NO_VALUE } else { NO_SERIES })
}

/// A profile is such as `3g.40gb`, `1c.3g.40gb` or `1g.10gb+me`.
fn compute_slices(profile: &str) -> Option<u8> {
    profile.split('.').find_map(|part| part.strip_suffix('g')?.parse().ok()).filter(|n| *n > 0)
}
