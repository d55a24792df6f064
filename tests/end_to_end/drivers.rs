//! Drivers that lack calls, refuse them, use another clock, hang or crash.

mod daemon;
mod dcgm;
mod faults;
mod field;
mod sharing;

use whyidle_gpu_sim::Config;
use whyidle_testkit::python_with;

use crate::bench::{Bench, assert_has, number, stderr, stdout, succeed, whyidle};
use crate::steal::{alone, apply};

const NOT_SUPPORTED: u32 = 3;
const SENSORS: [&str; 7] = [
    "memory_used_bytes",
    "power_watts",
    "energy_joules",
    "temperature_c",
    "sm_clock_mhz",
    "memory_clock_mhz",
    "clock_event_reasons",
];

fn failing(symbols: &[&str], code: u32) -> Config {
    Config {
        failing: symbols.iter().map(|symbol| ((*symbol).into(), code)).collect(),
        ..Config::default()
    }
}

/// Records a job that is busy 40% of the time, and checks its busy time to within `tolerance`.
fn record_on(config: &Config, tolerance: f64) -> Option<Bench> {
    let python = python_with(&[])?;
    let bench = Bench::with(config);
    bench.record_shape(&python, &[], &["serial", "sleep"], "5");
    let ratio = bench.busy_ratio(0);
    assert!((ratio - 1.0).abs() <= tolerance, "{ratio}");
    assert!(seconds_of(&bench, "state = 'unobserved'") < 0.3);
    Some(bench)
}

fn seconds_of(bench: &Bench, condition: &str) -> f64 {
    number(
        &bench.row(&format!("SELECT sum(if({condition}, gpu_seconds, 0)) AS s FROM ledger"))["s"],
    )
}

fn filled_sensors(bench: &Bench) -> Vec<&'static str> {
    let counts = bench.row("SELECT count(COLUMNS(*)) FROM gpu_metrics");
    SENSORS.into_iter().filter(|sensor| number(&counts[sensor]) > 0.0).collect()
}

#[apply(alone!)]
fn a_whole_driver_fills_every_column() {
    let Some(bench) = record_on(&Config::default(), 0.02) else { return };
    assert_eq!(filled_sensors(&bench), SENSORS);
    let row = bench.row(
        "SELECT (SELECT list(DISTINCT method) FROM evidence.gpu_samples) AS methods,
                (SELECT max(memory_bytes) FROM evidence.gpu_holders) AS held,
                (SELECT median(busy_percent) FROM evidence.gpu_process_samples) AS used",
    );
    assert_eq!(row["methods"], serde_json::json!(["ring"]));
    assert!(number(&row["held"]) > 0.0 && (20.0..=60.0).contains(&number(&row["used"])), "{row}");
    assert_eq!(
        seconds_of(
            &bench,
            "workload IS DISTINCT FROM (SELECT workload FROM runs) AND state = 'idle'"
        ),
        0.0
    );
}

#[apply(alone!)]
fn six_calls_are_enough() {
    let Some(bench) = record_on(&Config { minimal_nvml: true, ..Config::default() }, 0.1) else {
        return;
    };
    assert_eq!(filled_sensors(&bench), [""; 0]);
    // Without a list of processes, nothing shows that the GPU was free.
    assert_eq!(seconds_of(&bench, "cause = 'unallocated' OR gpu_model IS NOT NULL"), 0.0);
    assert_eq!(seconds_of(&bench, "state = 'idle' AND confidence <> 'low'"), 0.0);
}

#[apply(alone!)]
fn an_unsupported_call_empties_only_its_own_column() {
    let symbols = [
        "nvmlDeviceGetMemoryInfo",
        "nvmlDeviceGetMemoryInfo_v2",
        "nvmlDeviceGetPowerUsage",
        "nvmlDeviceGetProcessUtilization",
        "nvmlDeviceGetComputeRunningProcesses_v3",
    ];
    let Some(bench) = record_on(&failing(&symbols, NOT_SUPPORTED), 0.02) else { return };
    assert_eq!(filled_sensors(&bench), SENSORS[2..]);
    assert!(seconds_of(&bench, "run IS NOT NULL") > 4.0);
}

#[apply(alone!)]
fn samples_dated_from_boot_are_placed_right() {
    record_on(&Config { boot_clock_samples: true, ..Config::default() }, 0.02);
}

#[apply(alone!)]
fn a_ring_that_stops_on_an_idle_gpu_is_idle_time() {
    let bench = Bench::with(&Config { ring_stops_when_idle: true, ..Config::default() });
    let output = succeed(bench.record(&[]).args(["sleep", "3"]));
    assert_has(&stderr(&output), &["not seen using a GPU", "whyidle report --data"]);
    assert!(seconds_of(&bench, "cause = 'unallocated'") > 2.7);
}

#[test]
fn a_gpu_without_utilization_is_unobserved_and_keeps_its_owner() {
    let Some(python) = python_with(&[]) else { return };
    let bench = Bench::shared_with(&failing(
        &["nvmlDeviceGetSamples", "nvmlDeviceGetUtilizationRates"],
        NOT_SUPPORTED,
    ));
    bench.record_shape(&python, &["--price", "1"], &["serial", "sleep"], "2");
    assert_eq!(seconds_of(&bench, "state <> 'unobserved' OR cost IS NULL"), 0.0);
    assert!(
        seconds_of(&bench, "run IS NOT NULL AND resource LIKE 'NVML has no utilization%'") > 1.5
    );
}

#[test]
fn a_driver_that_hangs_or_crashes_leaves_unobserved_time_and_a_finished_job() {
    let call = || vec!["nvmlDeviceGetUtilizationRates".to_owned()];
    let hanging = Config { hanging: call(), ..Config::default() };
    let crashing = Config { crashing: call(), ..Config::default() };
    for (config, warning) in [(hanging, "NVML does not answer"), (crashing, "NVML keeps crashing")]
    {
        let bench = Bench::shared_with(&config);
        let output = bench.record(&[]).args(["sh", "-c", "sleep 2; exit 7"]).output().unwrap();
        assert_eq!(output.status.code(), Some(7));
        assert_has(&stderr(&output), &[warning]);
        assert_eq!(seconds_of(&bench, "state <> 'unobserved'"), 0.0);
        assert_has(&stderr(&succeed(&mut bench.read("report"))), &[warning]);
    }
}

#[test]
fn each_way_that_nvml_fails_to_start_has_its_own_message_and_the_job_runs() {
    let check = |record: &mut std::process::Command, message: &str| {
        let output = record.args(["sh", "-c", "echo ran; exit 3"]).output().unwrap();
        assert_eq!((output.status.code(), stdout(&output).as_str()), (Some(3), "ran\n"));
        assert_eq!(stderr(&output).lines().count(), 1, "{}", stderr(&output));
        assert_has(&stderr(&output), &["runs unrecorded", message]);
    };
    for (code, message) in [(9, "modprobe"), (18, "upgraded"), (999, "/dev/nvidia")] {
        let bench = Bench::shared_with(&failing(&["nvmlInit_v2"], code));
        check(&mut bench.record(&[]), message);
        assert!(!bench.data.exists());
    }
    let bench = Bench::shared();
    for (library, message) in
        [(bench.path("absent.so"), "--nvml-lib"), (bench.simulator.cuda_path(), "is not NVML")]
    {
        check(
            whyidle()
                .arg("record")
                .arg("--out")
                .arg(&bench.data)
                .arg("--nvml-lib")
                .arg(library)
                .arg("--"),
            message,
        );
    }
}
