use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use whyidle_gpu_sim::Config;

use crate::child::{Child, sleep_until_killed};
use crate::rig::{Rig, sleep_us, wait_for};

#[test]
fn a_killed_holder_leaves_the_list_and_its_work_stays_in_the_log() {
    let rig = Rig::new(Config { gpus: 2, ..Config::default() });
    std::fs::set_permissions(rig.dir.path(), Permissions::from_mode(0o755)).unwrap();
    let job = Child::fork(|| {
        // Under root, this makes the job and its reader different users.
        // SAFETY: `setuid` has no preconditions.
        unsafe { libc::setuid(65534) };
        rig.context(0, 1);
        rig.run(30_000);
        sleep_until_killed();
    });
    wait_for(|| rig.busy_us(1) == 30_000);
    assert_eq!(rig.holders(1), [(job.pid(), 416 << 20)]);
    assert_eq!(rig.holders(0), []);

    job.signal(libc::SIGKILL);
    assert_eq!(job.wait(), libc::SIGKILL);
    assert_eq!(rig.holders(1), [], "a zombie holds nothing");
    assert_eq!((rig.busy_us(0), rig.busy_us(1)), (0, 30_000));
}

#[test]
fn a_forked_child_is_no_holder_and_cannot_use_cuda() {
    let rig = Rig::new(Config::default());
    rig.context(0, 0);
    let worker = Child::fork(|| {
        assert_eq!((rig.launch(1_000), call!(rig.cuda, "cuInit", 0u32)), (3, 3));
        assert_eq!(rig.holders(0), [(std::os::unix::process::parent_id(), 416 << 20)]);
    });
    assert_eq!(worker.wait(), 0);
    assert_eq!(rig.busy(0), []);
}

#[test]
fn a_process_of_the_mps_servers_name_makes_the_others_on_its_gpu_its_clients() {
    let rig = Rig::new(Config { gpus: 2, ..Config::default() });
    let clients = |gpu| rig.listed("nvmlDeviceGetMPSComputeRunningProcesses_v3", gpu);
    let job = Child::fork(|| {
        (0..2).for_each(|gpu| _ = rig.context(0, gpu));
        sleep_until_killed();
    });
    let server = Child::fork(|| {
        std::fs::write("/proc/self/comm", "nvidia-cuda-mps-server").unwrap();
        rig.context(0, 0);
        sleep_until_killed();
    });
    wait_for(|| rig.holders(0).len() == 2 && rig.holders(1) == [(job.pid(), 416 << 20)]);
    assert_eq!((clients(0), clients(1)), (vec![(job.pid(), 416 << 20)], vec![]));
    drop(server);
    assert_eq!(clients(0), []);
}

#[test]
fn processes_queue_behind_each_other() {
    let rig = Rig::new(Config::default());
    let job = || {
        rig.context(4, 0);
        (0..2_000).for_each(|_| assert_eq!(rig.launch(50), 0));
        rig.synchronize();
    };
    let jobs = [Child::fork(job), Child::fork(job)];
    assert_eq!(jobs.each_ref().map(Child::wait), [0, 0]);
    assert_eq!(rig.busy_us(0), 200_000);
    assert!(rig.busy(0).windows(2).all(|pair| pair[0].end < pair[1].start));
}

#[test]
fn clients_stopped_or_killed_in_mid_launch_hold_up_nobody() {
    let rig = Rig::new(Config::default());
    let mut victims = Vec::new();
    for signal in [libc::SIGSTOP, libc::SIGKILL].repeat(10) {
        let before = rig.busy_us(0);
        let victim = Child::fork(|| {
            rig.context(0, 0);
            while rig.launch(1) == 0 {}
        });
        wait_for(|| rig.busy_us(0) > before + 2_000);
        victim.signal(signal);
        victims.push(victim);
    }
    drop(victims);
    sleep_us(50_000);
    let before = rig.busy_us(0);
    rig.context(0, 0);
    rig.run(1_000);
    assert_eq!(rig.busy_us(0), before + 1_000);
}
