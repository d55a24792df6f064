use whyidle_gpu_sim::Config;

use crate::child::Child;
use crate::rig::{Rig, sleep_us, utc_us};

const OUT_OF_MEMORY: u32 = 2;
const NOT_INITIALIZED: u32 = 3;
const NO_DEVICE: u32 = 100;
const INVALID_DEVICE: u32 = 101;
const INVALID_CONTEXT: u32 = 201;
const NOT_READY: u32 = 600;
const HOUR_US: u64 = 3_600_000_000;

#[test]
fn calls_need_init_a_device_and_a_context_on_this_thread() {
    let rig = Rig::new(Config::default());
    assert_eq!(rig.launch(1), NOT_INITIALIZED);
    assert_eq!(call!(rig.cuda, "cuInit", 0u32), 0);
    assert_eq!(rig.launch(1), INVALID_CONTEXT);
    let mut none = 0usize;
    assert_eq!(call!(rig.cuda, "cuCtxCreate_v2", &raw mut none, 0u32, 1i32), INVALID_DEVICE);

    let context = rig.context(0, 0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            assert_eq!(rig.launch(1), INVALID_CONTEXT);
            assert_eq!(call!(rig.cuda, "cuCtxSetCurrent", context), 0);
            assert_eq!(rig.launch(1), 0);
        });
    });
    assert_eq!(call!(rig.cuda, "cuCtxDestroy_v2", context), 0);
    assert_eq!(rig.launch(1), INVALID_CONTEXT);
    assert_eq!(call!(rig.cuda, "cuCtxDestroy_v2", context), INVALID_CONTEXT);
    assert_eq!(rig.holders(0), []);
}

#[test]
fn a_launch_returns_at_once_and_the_log_stops_at_the_present() {
    let rig = Rig::new(Config::default());
    rig.context(0, 0);
    let before = utc_us();
    assert_eq!(rig.launch(HOUR_US), 0);
    assert_eq!(call!(rig.cuda, "cuStreamQuery", 0usize), NOT_READY);
    sleep_us(1_000);
    let busy = rig.busy(0);
    assert_eq!(busy.len(), 1);
    assert!(before - 100_000 < busy[0].start && busy[0].end < utc_us() + 100_000, "{busy:?}");
}

#[test]
fn a_full_queue_makes_a_launch_wait() {
    let rig = Rig::new(Config::default());
    rig.context(0, 0);
    assert_eq!(rig.launch(100_000), 0);
    (0..1024).for_each(|_| assert_eq!(rig.launch(1), 0));
    assert!(rig.busy_us(0) >= 100_000);
}

#[test]
fn only_blocking_synchronization_sleeps() {
    let sleeps = || {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
        count.unwrap().trim().parse::<u32>().unwrap()
    };
    for (flags, blocks) in [(0, false), (2, false), (4, true)] {
        let rig = Rig::new(Config::default());
        // In this process, other tests' forks and mappings would put the thread to sleep.
        let job = Child::fork(|| {
            rig.context(flags, 0);
            // A page fault can sleep, and preemption can hide a wait, so the majority decides.
            let slept = (0..20).filter(|_| {
                let before = sleeps();
                rig.run(5_000);
                sleeps() > before
            });
            assert_eq!(slept.count() > 10, blocks);
            assert_eq!(call!(rig.cuda, "cuStreamQuery", 0usize), 0);
        });
        assert_eq!(job.wait(), 0, "flags {flags}");
        assert_eq!(rig.busy_us(0), 100_000);
    }
}

#[test]
fn memory_runs_out_and_comes_back() {
    let rig = Rig::new(Config::default());
    rig.context(0, 0);
    let base = rig.holders(0)[0].1;
    let (mut first, mut second, bytes) = (0u64, 0u64, 50usize << 30);
    assert_eq!(call!(rig.cuda, "cuMemAlloc_v2", &raw mut first, bytes), 0);
    assert_eq!(call!(rig.cuda, "cuMemAlloc_v2", &raw mut second, bytes), OUT_OF_MEMORY);
    assert_eq!(rig.holders(0), [(std::process::id(), base + bytes as u64)]);
    assert_eq!(call!(rig.cuda, "cuMemFree_v2", first), 0);
    assert_ne!(call!(rig.cuda, "cuMemFree_v2", first), 0);
    assert_eq!(call!(rig.cuda, "cuMemAlloc_v2", &raw mut second, bytes), 0);
}

#[test]
fn the_primary_context_lasts_until_its_last_release() {
    let rig = Rig::new(Config::default());
    assert_eq!(call!(rig.cuda, "cuInit", 0u32), 0);
    let (mut first, mut second) = (0usize, 0usize);
    assert_eq!(call!(rig.cuda, "cuDevicePrimaryCtxRetain", &raw mut first, 0i32), 0);
    assert_eq!(call!(rig.cuda, "cuDevicePrimaryCtxRetain", &raw mut second, 0i32), 0);
    assert_eq!(first, second);
    assert_eq!(rig.launch(1), INVALID_CONTEXT);
    for holders in [1, 0] {
        assert_eq!(call!(rig.cuda, "cuDevicePrimaryCtxRelease_v2", 0i32), 0);
        assert_eq!(rig.holders(0).len(), holders);
    }
}

#[test]
fn cuda_visible_devices_renumbers_the_gpus() {
    let rig = Rig::new(Config { gpus: 3, ..Config::default() });
    // SAFETY: it is only called in a forked child, which has one thread.
    let show = |list: &std::ffi::CStr| unsafe {
        libc::setenv(c"CUDA_VISIBLE_DEVICES".as_ptr(), list.as_ptr(), 1);
    };
    let renumbered = Child::fork(|| {
        show(c"2,0,7,1");
        rig.context(0, 0);
        rig.run(1_000);
        let (mut count, mut uuid) = (0i32, [0u8; 16]);
        assert_eq!(call!(rig.cuda, "cuDeviceGetCount", &raw mut count), 0);
        assert_eq!(count, 2);
        assert_eq!(call!(rig.cuda, "cuDeviceGetUuid", &raw mut uuid, 0i32), 0);
        let expected = rig.simulator.gpu_uuid(2).replace('-', "");
        assert_eq!(format!("GPU{:032x}", u128::from_be_bytes(uuid)), expected);
    });
    let hidden = Child::fork(|| {
        show(c"");
        assert_eq!(call!(rig.cuda, "cuInit", 0u32), NO_DEVICE);
    });
    assert_eq!((renumbered.wait(), hidden.wait()), (0, 0));
    assert_eq!([0, 1, 2].map(|index| rig.busy_us(index)), [0, 0, 1_000]);
}

#[test]
fn the_busy_log_is_exact_after_racing_launches_overflow_the_timeline() {
    const ROUNDS: i64 = 600_000;
    let rig = Rig::new(Config::default());
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                // Changing context keeps neighbouring kernels from merging into one span.
                let contexts = [rig.context(0, 0), rig.context(0, 0)];
                for context in contexts.into_iter().cycle().take(2 * ROUNDS as usize) {
                    assert_eq!(call!(rig.cuda, "cuCtxSetCurrent", context), 0);
                    assert_eq!(rig.launch(1), 0);
                }
                rig.synchronize();
            });
        }
    });
    assert_eq!(rig.busy_us(0), 4 * ROUNDS);
}
