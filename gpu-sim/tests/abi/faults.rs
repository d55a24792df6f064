use std::io::ErrorKind;

use whyidle_gpu_sim::{Config, Simulator};

use crate::child::Child;
use crate::rig::{NOT_FOUND, PERIOD_US, Rig, sleep_us};

#[test]
fn the_minimal_library_lacks_the_other_symbols() {
    let rig = Rig::new(Config { minimal_nvml: true, ..Config::default() });
    let (device, mut rates) = (rig.device(0), [9u32; 2]);
    assert_eq!(call!(rig.nvml, "nvmlDeviceGetUtilizationRates", device, &raw mut rates), 0);
    for name in ["nvmlDeviceGetSamples", "nvmlDeviceGetName", "nvmlErrorString"] {
        // SAFETY: the symbol is not used.
        assert!(unsafe { rig.nvml.get::<*const u8>(name.as_bytes()) }.is_err(), "{name}");
    }
}

#[test]
fn a_failing_call_returns_its_code() {
    let failing =
        |name: &str, code| Config { failing: vec![(name.into(), code)], ..Config::default() };
    assert_eq!(Rig::new(failing("nvmlDeviceGetSamples", 3)).samples(0), Err(3));
    let rig = Rig::load(failing("nvmlInit_v2", 9));
    assert_eq!((call!(rig.nvml, "nvmlInit_v2"), call!(rig.nvml, "nvmlShutdown")), (9, 1));
}

#[test]
fn a_hanging_call_never_returns() {
    let rig =
        Rig::new(Config { hanging: vec!["nvmlDeviceGetSamples".into()], ..Config::default() });
    let reader = Child::fork(|| drop(rig.samples(0)));
    sleep_us(300_000);
    reader.signal(libc::SIGKILL);
    assert_eq!(reader.wait(), libc::SIGKILL);
}

#[test]
fn a_crashing_call_aborts() {
    let rig =
        Rig::new(Config { crashing: vec!["nvmlDeviceGetSamples".into()], ..Config::default() });
    let reader = Child::fork(|| {
        // SAFETY: this takes only integers. It prevents a core dump.
        unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0) };
        drop(rig.samples(0));
    });
    assert_eq!(reader.wait(), libc::SIGABRT);
}

#[test]
fn samples_can_be_dated_from_boot() {
    let rig = Rig::new(Config { boot_clock_samples: true, ..Config::default() });
    let newest = rig.samples(0).unwrap().last().unwrap().timestamp;
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    assert!((now.tv_sec - 10..=now.tv_sec).contains(&(newest / 1_000_000)), "{newest}");
}

#[test]
fn the_ring_can_stop_while_idle() {
    let rig = Rig::new(Config { ring_stops_when_idle: true, ..Config::default() });
    assert_eq!(rig.samples(0), Err(NOT_FOUND));
    rig.context(4, 0);
    rig.run(50_000);
    sleep_us(3 * PERIOD_US);
    let samples = rig.samples(0).unwrap();
    assert!(samples.len() <= 2, "{samples:?}");
    assert!(samples.iter().all(|sample| sample.value == rig.true_percent(sample.timestamp)));
    assert_eq!(rig.samples(samples.last().unwrap().timestamp), Err(NOT_FOUND));
}

#[test]
fn a_bad_configuration_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    for config in [
        Config { hanging: vec!["nvmlInit".into()], ..Config::default() },
        Config { model: "two\nlines".into(), ..Config::default() },
        Config { gpus: 65, ..Config::default() },
    ] {
        let error = Simulator::install(dir.path(), &config).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{config:?}");
    }
}
