use std::ptr::null_mut;

use whyidle_gpu_sim::{Config, Simulator};

use crate::rig::{INSUFFICIENT_SIZE, NOT_FOUND, PERIOD_US, Rig, Sample, sleep_us, utc_us};

#[test]
fn init_is_reference_counted() {
    let rig = Rig::load(Config::default());
    let count = || {
        let mut count = 0u32;
        (call!(rig.nvml, "nvmlDeviceGetCount_v2", &raw mut count), count)
    };
    assert_eq!(count(), (1, 0));
    assert_eq!(call!(rig.nvml, "nvmlInit_v2"), 0);
    assert_eq!(call!(rig.nvml, "nvmlInitWithFlags", 0u32), 0);
    assert_eq!(call!(rig.nvml, "nvmlShutdown"), 0);
    assert_eq!(count(), (0, 1));
    assert_eq!(call!(rig.nvml, "nvmlShutdown"), 0);
    assert_eq!(count(), (1, 0));
    assert_eq!(call!(rig.nvml, "nvmlShutdown"), 1);

    let again = Simulator::install(rig.dir.path(), &Config { gpus: 2, ..Config::default() });
    assert_ne!(again.unwrap().gpu_uuid(0), rig.simulator.gpu_uuid(0));
    assert_eq!(call!(rig.nvml, "nvmlInit_v2"), 0);
    assert_eq!(count(), (0, 2));
}

#[test]
fn samples_read_during_a_job_match_the_busy_log() {
    let rig = Rig::new(Config::default());
    rig.context(4, 0);
    let mut samples = rig.samples(0).unwrap();
    for (busy_us, idle_us) in [(31_300, 90_000), (410_000, 7_000), (1_100, 2 * PERIOD_US)] {
        assert_eq!(rig.launch(busy_us), 0);
        samples.extend(rig.samples(samples.last().unwrap().timestamp).unwrap_or_default());
        rig.synchronize();
        sleep_us(idle_us);
    }
    samples.extend(rig.samples(samples.last().unwrap().timestamp).unwrap());

    assert!(samples.windows(2).all(|pair| pair[1].timestamp - pair[0].timestamp == PERIOD_US));
    assert!(samples.iter().any(|sample| sample.value == 100));
    for sample in samples {
        assert_eq!(sample.value, rig.true_percent(sample.timestamp), "{sample:?}");
    }
}

#[test]
fn the_ring_keeps_the_newest_72_samples() {
    let rig = Rig::new(Config::default());
    let first = rig.samples(0).unwrap();
    sleep_us(2 * PERIOD_US);
    let before = utc_us();
    let later = rig.samples(first[0].timestamp).unwrap();
    assert_eq!((first.len(), later.len()), (72, 72));
    assert!(later[0].timestamp > first[1].timestamp, "an unread sample must be lost");
    assert!((before - 2 * PERIOD_US..utc_us() + PERIOD_US).contains(&later[71].timestamp));

    let future = later[71].timestamp + 1_000 * PERIOD_US;
    assert_eq!(rig.samples(future), Err(NOT_FOUND));
    let (device, mut kind, mut count) = (rig.device(0), 0u32, 0u32);
    let (kind, size, none) = (&raw mut kind, &raw mut count, null_mut::<Sample>());
    assert_eq!(call!(rig.nvml, "nvmlDeviceGetSamples", device, 1u32, future, kind, size, none), 0);
    assert_eq!(count, 72);
}

#[test]
fn utilization_rates_cover_only_the_last_period() {
    let rig = Rig::new(Config::default());
    let (device, mut rates) = (rig.device(0), [9u32; 2]);
    rig.context(4, 0);
    rig.run(PERIOD_US as u64);
    sleep_us(2 * PERIOD_US);
    assert_eq!(call!(rig.nvml, "nvmlDeviceGetUtilizationRates", device, &raw mut rates), 0);
    assert_eq!(rates, [0, 0]);
    assert_eq!(rig.launch(3_600_000_000), 0);
    sleep_us(2 * PERIOD_US);
    assert_eq!(call!(rig.nvml, "nvmlDeviceGetUtilizationRates", device, &raw mut rates), 0);
    assert_eq!(rates, [100, 40]);
}

#[test]
fn an_idle_holder_is_listed_but_has_no_utilization() {
    let rig = Rig::new(Config::default());
    rig.context(0, 0);
    let (device, mut count, mut entries) = (rig.device(0), 0u32, [[0u64; 4]; 72]);
    let (size, none, buffer) = (&raw mut count, null_mut::<u8>(), entries.as_mut_ptr());
    let listed = call!(rig.nvml, "nvmlDeviceGetComputeRunningProcesses_v2", device, size, none);
    assert_eq!((listed, count), (INSUFFICIENT_SIZE, 1));
    let counted = call!(rig.nvml, "nvmlDeviceGetProcessUtilization", device, none, size, 0u64);
    assert_eq!((counted, count), (INSUFFICIENT_SIZE, 72));
    let read = call!(rig.nvml, "nvmlDeviceGetProcessUtilization", device, buffer, size, 0u64);
    assert_eq!(read, NOT_FOUND);
}
