//! Rows through the spool into Parquet, and back out through the catalog.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::SystemTime;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;
use whyidle_pipeline::tables::{GpuSample, Recording};
use whyidle_pipeline::{Catalog, Data, Evidence, Filter, Origin, Timestamp, Writer};

const DAY: i64 = 86_400_000_000;

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn data(&self) -> Data {
        Data::parse(self.0.path()).unwrap()
    }

    fn writer(&self, name: &str) -> Writer {
        Writer::open(&self.data(), name).unwrap()
    }

    fn segments(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.0.path().join("_spool")).into_iter().flatten();
        entries.map(|entry| entry.unwrap().path()).collect()
    }

    /// The `ts` and `end_ts` of a table's rows.
    fn intervals(&self, table: &str, filter: &Filter) -> Vec<(i64, i64)> {
        let scratch = TempDir::new().unwrap();
        let catalog = Catalog::open(&self.data(), filter, scratch.path()).unwrap();
        assert_eq!(catalog.skipped, [""; 0]);
        let files = catalog.files().filter(|(found, _)| found.name == table);
        let batches = files.flat_map(|(_, path)| {
            ParquetRecordBatchReaderBuilder::try_new(File::open(path).unwrap())
                .unwrap()
                .build()
                .unwrap()
        });
        let rows = batches.map(Result::unwrap).flat_map(|batch| {
            let times =
                |name| batch[name].as_primitive::<TimestampMicrosecondType>().values().to_vec();
            times("ts").into_iter().zip(times("end_ts"))
        });
        rows.collect()
    }

    fn samples(&self) -> Vec<(i64, i64)> {
        self.intervals("gpu_samples", &Filter::default())
    }
}

/// A heartbeat up to `end`, and one sample that ends there.
fn flush(host: &str, start: i64, end: i64) -> Evidence {
    let mut evidence = Evidence::new("r", &Origin { cluster: "c".into(), host: host.into() });
    evidence.add([Recording { end_ts: Timestamp(end), ..Recording::default() }]);
    evidence.add([GpuSample {
        ts: Timestamp(start),
        end_ts: Timestamp(end),
        ..GpuSample::default()
    }]);
    evidence
}

#[test]
fn rows_are_sorted_cut_at_midnight_and_superseded() {
    let folder = Folder::new();
    let mut writer = folder.writer("w");
    for (start, end) in [(5, 6), (1, 2), (DAY - 1, 2 * DAY + 1)] {
        writer.append(&flush("h", start, end)).unwrap();
    }
    writer.finish().unwrap();
    assert_eq!(
        folder.samples(),
        [(1, 2), (5, 6), (DAY - 1, DAY), (DAY, 2 * DAY), (2 * DAY, 2 * DAY + 1)]
    );
    let first_day = Filter { until: Some(Timestamp(DAY)), ..Filter::default() };
    assert_eq!(folder.intervals("recordings", &first_day), [(0, DAY)]);
    assert!(
        folder
            .0
            .path()
            .join("v1/gpu_samples/date=1970-01-02/cluster=c/host=h/w-000001.parquet")
            .is_file()
    );
}

#[test]
fn any_host_name_stays_inside_its_folder_and_can_be_asked_for() {
    let (folder, hosts) = (Folder::new(), ["..", "../../x", "a b=%41#1", "nœud*"]);
    let mut writer = folder.writer("w");
    (0..).zip(hosts).for_each(|(index, host)| writer.append(&flush(host, index, 9)).unwrap());
    writer.finish().unwrap();
    for (index, host) in (0..).zip(hosts) {
        let filter = Filter { host: Some(host.into()), ..Filter::default() };
        assert_eq!(folder.intervals("gpu_samples", &filter), [(index, 9)]);
    }
}

#[test]
fn a_segment_that_is_both_stored_and_spooled_counts_once() {
    let folder = Folder::new();
    let mut writer = folder.writer("w");
    writer.append(&flush("h", 1, 2)).unwrap();
    let segment = folder.segments().remove(0);
    let bytes = fs::read(&segment).unwrap();
    writer.upload().unwrap();
    // As after a crash between the upload and the removal.
    fs::write(&segment, bytes).unwrap();
    assert_eq!(folder.samples(), [(1, 2)]);
    folder.writer("next").finish().unwrap();
    assert_eq!((folder.samples(), folder.segments()), (vec![(1, 2)], vec![]));
}

#[test]
fn a_live_writers_segment_is_left_alone() {
    let folder = Folder::new();
    let mut live = folder.writer("live");
    live.append(&flush("h", 1, 2)).unwrap();
    folder.writer("other").finish().unwrap();
    live.append(&flush("h", 2, 3)).unwrap();
    live.finish().unwrap();
    assert_eq!(folder.samples(), [(1, 2), (2, 3)]);
}

#[test]
fn an_unlocked_segment_from_another_machine_is_adopted_only_once_it_is_old() {
    let folder = Folder::new();
    folder.writer("remote").append(&flush("h", 1, 2)).unwrap();
    let segment = File::options().write(true).open(&folder.segments()[0]).unwrap();
    segment.write_all_at(b"x", "whyidle spool v1\n".len() as u64).unwrap();
    folder.writer("soon").finish().unwrap();
    assert_eq!(folder.segments().len(), 1);
    segment.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    folder.writer("later").finish().unwrap();
    assert_eq!((folder.samples(), folder.segments()), (vec![(1, 2)], vec![]));
}

#[test]
fn evidence_stays_in_the_spool_until_it_is_stored() {
    let folder = Folder::new();
    let mut writer = folder.writer("w");
    writer.append(&flush("h", 1, 2)).unwrap();
    let obstacle = folder.0.path().join("v1");
    fs::write(&obstacle, "").unwrap();
    assert!(writer.upload().unwrap_err().to_string().contains("stays in the spool"));
    fs::remove_file(obstacle).unwrap();
    writer.finish().unwrap();
    assert_eq!((folder.samples(), folder.segments()), (vec![(1, 2)], vec![]));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_torn_tail_loses_only_the_append_that_it_cuts(at in 0.0..1.0, zero_filled: bool) {
        let folder = Folder::new();
        let mut writer = folder.writer("w");
        let mut ends = Vec::new();
        for index in 0..5 {
            writer.append(&flush("h", index, index + 1)).unwrap();
            ends.push(fs::metadata(&folder.segments()[0]).unwrap().len());
        }
        drop(writer);
        let cut = ends[0] + ((ends[4] - ends[0] - 16) as f64 * at) as u64;
        let segment = File::options().write(true).open(&folder.segments()[0]).unwrap();
        segment.set_len(cut).unwrap();
        if zero_filled {
            segment.set_len(ends[4]).unwrap();
        }
        let whole = ends.iter().filter(|end| **end <= cut).count() as i64;
        prop_assert_eq!(folder.samples(), (0..whole).map(|index| (index, index + 1)).collect::<Vec<_>>());
    }
}
