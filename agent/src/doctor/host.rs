//! Checks of the kernel, this process's rights, and the driver.

use std::fs;
use std::os::unix::fs::MetadataExt;

use procfs::KernelVersion;

use super::{Finding, Verdict};
use crate::daemon::config::Config;
use crate::daemon::program;
use crate::{Tracing, gpu, kernel, privilege};

const BTF: &str = "/sys/kernel/btf/vmlinux";
/// The kernel's `PROC_PID_INIT_INO`.
const HOST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

pub fn kernel(config: &Config) -> Finding {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let release = release.trim();
    let name = format!("Linux {release} on {}", std::env::consts::ARCH);
    match KernelVersion::from_str(release) {
        Err(_) => Finding::new(Verdict::Warn, "the kernel's version cannot be read", "mount /proc"),
        Ok(version) if version < KernelVersion::new(5, 15, 0) && wants_ebpf(config) => {
            let detail =
                format!("{name} is too old for eBPF tracing, unless its vendor added that");
            Finding::new(Verdict::Warn, detail, "use Linux 5.15 or later")
        }
        Ok(_) => Finding::ok(name),
    }
}

pub fn btf(config: &Config) -> Finding {
    match fs::File::open(BTF) {
        _ if !wants_ebpf(config) => not_wanted(),
        Ok(_) => Finding::ok(BTF),
        Err(error) => Finding::new(
            Verdict::Warn,
            format!("{BTF}: {error}"),
            "use a kernel built with CONFIG_DEBUG_INFO_BTF=y; in a container, mount /sys/kernel/btf",
        ),
    }
}

pub fn capabilities(config: &Config) -> Finding {
    let is_used = |name: &str| wants_ebpf(config) || !["CAP_BPF", "CAP_PERFMON"].contains(&name);
    let mut missing = privilege::missing();
    missing.retain(|capability| is_used(capability.name));
    if config.tracing == Tracing::Off {
        return not_wanted();
    }
    if missing.is_empty() {
        let names = privilege::NEEDED.iter().map(|needed| needed.name).filter(|name| is_used(name));
        return Finding::ok(names.collect::<Vec<_>>().join(", "));
    }
    let losses = missing.iter().map(|one| format!("without {}, {}", one.name, one.without));
    let names = missing.iter().map(|one| one.name).collect::<Vec<_>>().join(" ");
    let fix = format!(
        "run as root, or grant {names} (systemd: AmbientCapabilities=; Docker: --cap-add; \
         Kubernetes: securityContext.capabilities.add)"
    );
    Finding::new(Verdict::Warn, losses.collect::<Vec<_>>().join("; "), fix)
}

pub fn bpf(config: &Config) -> Finding {
    if !wants_ebpf(config) {
        return not_wanted();
    }
    let (status, outcome) = match config.tracing {
        Tracing::Ebpf => (Verdict::Fail, "With trace.mode = \"ebpf\", the agent does not start"),
        _ => (Verdict::Warn, "Causes are estimated from /proc"),
    };
    let mut finding = match kernel::check() {
        Ok(()) => return Finding::ok("the programs load, and trace known waits rightly"),
        Err(kernel::Error::NoPrivilege) => {
            let fix = "run as root, or grant CAP_BPF and CAP_PERFMON";
            Finding::new(status, "this process may not load BPF programs", fix)
        }
        Err(error) => Finding::from_error(status, &error.to_string(), "please report this"),
    };
    finding.detail += &format!(". {outcome}");
    finding
}

pub fn pid_namespace(_: &Config) -> Finding {
    match fs::metadata("/proc/self/ns/pid") {
        Ok(namespace) if namespace.ino() == HOST_PID_NAMESPACE => Finding::ok("the host's"),
        Ok(_) => Finding::new(
            Verdict::Warn,
            "not the host's: GPU time of processes outside it gets no owner and no cause",
            "use `hostPID: true` in Kubernetes, or `--pid=host` with Docker",
        ),
        Err(error) => Finding::new(Verdict::Warn, format!("/proc: {error}"), "mount /proc"),
    }
}

pub fn nvml(config: &Config) -> Finding {
    let fix = "check that `nvidia-smi` works, or give --nvml-lib";
    gpu::check(program::nvml_process(config.nvml_library.as_deref()))
        .map_or_else(|error| Finding::from_error(Verdict::Fail, &error, fix), Finding::ok)
}

pub fn dcgm(config: &Config) -> Finding {
    let Some(url) = &config.dcgm.url else {
        let detail = "dcgm.url is not set; MIG slices before Hopper need it for their utilization";
        return Finding { status: Verdict::Skipped, ..Finding::ok(detail) };
    };
    gpu::dcgm::check(url).map_or_else(
        |error| Finding::from_error(Verdict::Warn, &error, "check dcgm.url"),
        Finding::ok,
    )
}

fn wants_ebpf(config: &Config) -> bool {
    matches!(config.tracing, Tracing::Auto | Tracing::Ebpf)
}

fn not_wanted() -> Finding {
    Finding { status: Verdict::Skipped, ..Finding::ok("trace.mode does not use it") }
}
