//! Events, copies, and the time that the driver itself takes.

use std::time::Instant;

use whyidle_gpu_sim::Config;

use crate::rig::Rig;

const INVALID_VALUE: u32 = 1;
const INVALID_CONTEXT: u32 = 201;
const INVALID_HANDLE: u32 = 400;
const NOT_READY: u32 = 600;
const HOUR_US: u64 = 3_600_000_000;
const GIB: usize = 1 << 30;

fn thread_cpu_us() -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
    time.tv_sec * 1_000_000 + time.tv_nsec / 1_000
}

#[track_caller]
fn assert_takes(expected_us: i64, call: impl FnOnce() -> u32) {
    let (start, cpu_before_us) = (Instant::now(), thread_cpu_us());
    assert_eq!(call(), 0);
    let (wall_us, cpu_us) = (start.elapsed().as_micros() as i64, thread_cpu_us() - cpu_before_us);
    assert!(wall_us >= expected_us - 1, "{wall_us} µs");
    assert!(cpu_us > expected_us / 50 && cpu_us < wall_us * 9 / 10, "{cpu_us} of {wall_us} µs");
}

#[test]
fn driver_work_partly_spins_partly_blocks_and_runs_no_kernel() {
    let rig = Rig::new(Config {
        context_create_us: 80_000,
        module_load_us: 60_000,
        alloc_us_per_gib: 50_000,
        copy_us_per_gib: 100_000,
        ..Config::default()
    });
    let (mut handle, mut device, mut host) = (0usize, 0u64, 0u8);
    let host = &raw mut host;
    assert_eq!(call!(rig.cuda, "cuInit", 0u32), 0);
    assert_takes(80_000, || call!(rig.cuda, "cuCtxCreate_v2", &raw mut handle, 0u32, 0i32));
    assert_takes(60_000, || call!(rig.cuda, "cuModuleLoadData", &raw mut handle, host));
    assert_takes(100_000, || call!(rig.cuda, "cuMemAlloc_v2", &raw mut device, 2 * GIB));
    assert_takes(50_000, || call!(rig.cuda, "cuMemcpyHtoD_v2", device, host, GIB / 2));
    assert_takes(50_000, || call!(rig.cuda, "cuMemcpyHtoD_v2_ptds", device, host, GIB / 2));
    assert_takes(50_000, || call!(rig.cuda, "cuMemcpyDtoH_v2", host, device, GIB / 2));
    assert_takes(50_000, || call!(rig.cuda, "cuMemcpyDtoH_v2_ptds", host, device, GIB / 2));
    assert_eq!(rig.busy_us(0), 0);
}

#[test]
fn a_copy_waits_for_kernels_and_stays_inside_its_allocation() {
    let rig = Rig::new(Config::default());
    rig.context(0, 0);
    let (mut device, mut host) = (0u64, [0u8; 1024]);
    let host = host.as_mut_ptr();
    assert_eq!(call!(rig.cuda, "cuMemAlloc_v2", &raw mut device, 1024usize), 0);
    assert_eq!(rig.launch(30_000), 0);
    assert_eq!(call!(rig.cuda, "cuMemcpyDtoH_v2", host, device + 24, 1000usize), 0);
    assert_eq!(call!(rig.cuda, "cuStreamQuery", 0usize), 0);
    for outside in [device - 1, device + 25, u64::MAX] {
        assert_eq!(call!(rig.cuda, "cuMemcpyHtoD_v2", outside, host, 1000usize), INVALID_VALUE);
    }
    assert_eq!(call!(rig.cuda, "cuMemcpyHtoD_v2", device, 0usize, 1usize), INVALID_VALUE);
}

#[test]
fn an_event_waits_only_for_the_work_before_it() {
    for flags in [0u32, 1] {
        let rig = Rig::new(Config::default());
        rig.context(0, 0);
        let mut event = 0usize;
        assert_eq!(call!(rig.cuda, "cuEventCreate", &raw mut event, 8u32), INVALID_VALUE);
        assert_eq!(call!(rig.cuda, "cuEventCreate", &raw mut event, flags), 0);
        assert_eq!(call!(rig.cuda, "cuEventSynchronize", event), 0);
        assert_eq!(rig.launch(30_000), 0);
        assert_eq!(call!(rig.cuda, "cuEventRecord", event, 0usize), 0);
        assert_eq!(rig.launch(HOUR_US), 0);
        assert_eq!(call!(rig.cuda, "cuEventSynchronize", event), 0);
        assert!(rig.busy_us(0) >= 30_000);
        assert_eq!(call!(rig.cuda, "cuStreamQuery", 0usize), NOT_READY);
        assert_eq!(call!(rig.cuda, "cuEventDestroy_v2", event), 0);
        assert_eq!(call!(rig.cuda, "cuEventSynchronize", event), INVALID_HANDLE);
    }
}

#[test]
fn a_context_is_synchronized_by_its_handle_or_as_the_current_one() {
    let rig = Rig::new(Config::default());
    let context = rig.context(0, 0);
    for handle in [context, 0] {
        assert_eq!(rig.launch(20_000), 0);
        assert_eq!(call!(rig.cuda, "cuCtxSynchronize_v2", handle), 0);
        assert_eq!(call!(rig.cuda, "cuStreamQuery", 0usize), 0);
    }
    assert_eq!(call!(rig.cuda, "cuCtxSynchronize_v2", 1usize), INVALID_CONTEXT);
}
