use super::*;

const UID: &str = "0a1b2c3d4e5f60718293a4b5c6d7e8f9";
const ID: &str = "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff";
const OTHER: &str = "ffeeddccbbaa99887766554433221100ffeeddccbbaa99887766554433221100";

fn spelt(form: &str) -> String {
    let dashed = "0a1b2c3d-4e5f-6071-8293-a4b5c6d7e8f9";
    let form = form.replace("<U-ID>", dashed).replace("<U_ID>", &dashed.replace('-', "_"));
    form.replace("<UID>", UID).replace("<ID>", ID).replace("<OTHER>", OTHER)
}

fn place(cgroups: &str, agents: &str) -> Place {
    Place::of(&spelt(cgroups), &spelt(agents))
}

/// On v1 and v2, from a cgroup namespace, and under any other cgroup.
#[track_caller]
fn assert_form(form: &str, expected: &Place) {
    for start in ["0::", "4:cpu,cpuacct:", "0::/../..", "3:pids:/a-test/of.slice/its.service"] {
        assert_eq!(&place(&format!("{start}{form}\n"), "0::/"), expected, "{start}{form}");
    }
}

fn container(is_monitor: bool) -> Container {
    Container { id: ID.into(), is_monitor }
}

fn pod(container: Option<Container>) -> Place {
    Place::Pod { uid: UID.into(), container }
}

fn cgroup(hierarchy: u32, path: &str, unit: Option<&str>) -> Place {
    Place::Cgroup { hierarchy, path: path.into(), unit: unit.map(Into::into) }
}

#[test]
fn fault_16_every_form_of_a_pods_path_gives_the_pod_and_its_container() {
    for form in [
        "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod<U_ID>.slice/cri-containerd-<ID>.scope",
        "/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod<U_ID>.slice/crio-<ID>.scope",
        "/kubepods.slice/kubepods-pod<U_ID>.slice/cri-containerd-<ID>.scope",
        "/kubepods.slice/kubepods-pod<U_ID>.slice/docker-<ID>.scope",
        "/kubepods.slice/kubepods-pod<U_ID>.slice/crio-<ID>.scope/container",
        "/kubepods.slice/kubepods-pod<UID>.slice/cri-containerd-<ID>.scope",
        "/kubepods/burstable/pod<U-ID>/<ID>",
        "/kubepods/burstable/pod<U-ID>/<ID> (deleted)",
        "/kubepods/besteffort/pod<UID>/<ID>",
        "/kubepods/pod<U-ID>/crio-<ID>",
        "/system.slice/containerd.service/kubepods-burstable-pod<U_ID>.slice:cri-containerd:<ID>",
        // As an agent in another pod sees them.
        "/pod<U-ID>/<ID>",
        "/kubepods-burstable-pod<U_ID>.slice/cri-containerd-<ID>.scope",
        // kind, from inside its node and from the host.
        "/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod<U_ID>.slice/cri-containerd-<ID>.scope",
        "/system.slice/docker-<OTHER>.scope/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod<U_ID>.slice/cri-containerd-<ID>.scope",
        "/docker/<OTHER>/kubelet/kubepods/pod<U-ID>/<ID>",
        // What a pod runs is the pod's.
        "/kubepods/pod<U-ID>/<ID>/docker/<OTHER>",
        "/kubepods/pod<U-ID>/<ID>/system.slice/slurmstepd.scope/job_7/step_0",
    ] {
        assert_form(form, &pod(Some(container(false))));
    }
    let conmon = "/kubepods.slice/kubepods-pod<U_ID>.slice/crio-conmon-<ID>.scope";
    assert_form(conmon, &pod(Some(container(true))));
    assert_form("/kubepods/burstable/pod<U-ID>", &pod(None));
}

#[test]
fn fault_16_docker_and_podman_give_the_container() {
    for form in [
        "/docker/<ID>",
        "/system.slice/docker-<ID>.scope",
        "/system.slice/docker-<ID>.scope/system.slice/inner.service",
        "/machine.slice/libpod-<ID>.scope",
        "/machine.slice/libpod-<ID>.scope/container",
        "/libpod_parent/libpod-<ID>",
        "/machine.slice/machine-libpod_pod_<OTHER>.slice/libpod-<ID>.scope",
        "/user.slice/user-1000.slice/user@1000.service/user.slice/libpod-<ID>.scope",
        "/system.slice/web.service/libpod-payload-<ID>",
    ] {
        assert_form(form, &Place::Container(container(false)));
    }
    assert_form("/machine.slice/libpod-conmon-<ID>.scope", &Place::Container(container(true)));
}

#[test]
fn fault_16_every_form_of_a_slurm_path_gives_the_job() {
    for (form, id, uid, step) in [
        ("/slurm/uid_1000/job_12/step_0/task_1", "12", Some(1000), Some("0")),
        ("/slurm_gpu01/uid_7/job_12/step_batch", "12", Some(7), Some("batch")),
        ("/slurm/uid_7/job_12", "12", Some(7), None),
        ("/system.slice/slurmstepd.scope/job_12/step_3/user/task_0", "12", None, Some("3")),
        ("/system.slice/n1_slurmstepd.scope/job_12/step_extern/slurm", "12", None, Some("extern")),
        ("/system.slice/slurmstepd.scope/job_12/step_0/libpod-<ID>", "12", None, Some("0")),
        ("/system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_0", "s5K1KKYAYG5D00", None, Some("0")),
        ("/system.slice/slurmstepd.scope/s5K1KKYAYG5D00/", "s5K1KKYAYG5D00", None, None),
    ] {
        assert_form(form, &Place::Slurm { id: id.into(), uid, step: step.map(Into::into) });
    }
}

#[test]
fn fault_16_a_unit_is_named_and_any_other_path_is_kept_as_it_is() {
    for (path, unit) in [
        ("/system.slice/vllm.service", Some("vllm.service")),
        ("/system.slice/system-worker.slice/worker@2.service", Some("worker@2.service")),
        ("/user.slice/user-1.slice/user@1.service/app.slice/train.service", Some("train.service")),
        ("/system.slice/run-r0f3a.scope", Some("run-r0f3a.scope")),
        ("/system.slice/nomad.service/task", Some("nomad.service")),
        ("/system.slice/slurmstepd.scope/system", Some("slurmstepd.scope")),
        ("/user.slice/user-1.slice/user@1.service/mine", None),
        ("/lsf/cluster/job.17:a", None),
        ("/ci/job_12", None),
        ("/kubepods/burstable/pod12/ab", None),
        ("/tripod0a1b2c3d4e5f60718293a4b5c6d7e8f9", None),
    ] {
        assert_eq!(place(&format!("0::{path}"), "0::/"), cgroup(0, path, unit));
    }
}

#[test]
fn what_unrelated_programs_share_is_nobodys() {
    for path in [
        "/",
        "/../..",
        "/user.slice",
        "/user.slice/user-1000.slice/session-3.scope",
        "/user.slice/user-1000.slice/user@1000.service/app.slice/vte-spawn-1.scope",
        "/system.slice/ssh.service",
        // Where Slurm gives jobs no cgroups, they all stay in its own.
        "/system.slice/slurmd.service",
    ] {
        assert_eq!(place(&format!("0::{path}"), ""), Place::Shared, "{path}");
    }
    for text in ["", "junk", "0:", "x::/a", "0::"] {
        assert_eq!(place(text, ""), Place::Shared, "{text}");
    }
}

#[test]
fn on_a_hybrid_host_the_line_that_says_most_decides() {
    let unified = "0::/system.slice/containerd.service/with/a/path/that/is/longer/than/the/others";
    let v1 = "5:rdma:/\n4:memory:/kubepods/pod<U-ID>/<ID>\n1:name=systemd:/kubepods/pod<U-ID>";
    assert_eq!(place(&format!("{v1}\n{unified}"), ""), pod(Some(container(false))));
    let docker = format!("3:cpu:/docker/<ID>\n{unified}");
    assert_eq!(place(&docker, ""), Place::Container(container(false)));
    let slurm = "6:cpu:/slurm/uid_7/job_9/step_0\n5:pids:/system.slice/slurmd.service";
    let job = Place::Slurm { id: "9".into(), uid: Some(7), step: Some("0".into()) };
    assert_eq!(place(slurm, ""), job);
}

#[test]
fn what_the_agent_runs_in_owns_nothing() {
    let agents = "4:pids:/docker/<OTHER>\n0::/docker/<OTHER>/agent";
    assert_eq!(place("4:pids:/docker/<OTHER>\n0::/docker/<OTHER>", agents), Place::Shared);
    let (path, unit) = (spelt("/docker/<OTHER>/a.service"), Some("a.service"));
    let inside = format!("4:pids:{path}\n0::/docker/<OTHER>/agent");
    assert_eq!(place(&inside, agents), cgroup(4, &path, unit));
    assert_eq!(place("0::/docker/<ID>", agents), Place::Container(container(false)));
}

#[test]
fn a_cgroup_holds_those_below_it_and_not_those_that_only_start_alike() {
    let holds = |cgroups| is_within(cgroups, 4, "/a");
    assert_eq!(
        ["4:cpu:/a", "4:cpu:/a/b", "4:cpu:/ab", "0::/a"].map(holds),
        [true, true, false, false]
    );
}
