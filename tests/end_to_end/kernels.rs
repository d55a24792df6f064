//! The committed BPF object on other kernels, and on kernels that it cannot trace.

use std::fs;
use std::path::Path;

use whyidle_agent::privilege::NEEDED;
use whyidle_testkit::python_with;

use crate::agent::agent_path;
use crate::bench::{Bench, WHYIDLE, assert_has, clean, is_root, number, stderr, succeed, workload};
use crate::guest::Image;
use crate::programs;
use crate::steal::{alone, apply};

const SERIES: [&str; 2] = ["6.1", "6.12"];
/// Each job of `native-job guest`, its cause, and a part of that cause's resource.
const PLANTED: [(&str, &str, &str); 8] = [
    ("network", "network", "127.0.0.1:7001"),
    ("chain", "network", "127.0.0.1:7001"),
    ("hung", "network", "127.0.0.1:7002"),
    ("storage", "storage", "/disk"),
    ("sleep", "sleep", ""),
    ("cpu", "cpu", ""),
    ("throttled", "cpu_throttled", "-throttled"),
    ("server", "no_demand", "7003"),
];
/// The ways in which `guest.sh` records, and how many jobs each has.
const MODES: [(&str, usize); 3] = [("record", 4), ("daemon", 8), ("least", 5)];
const LEAST_SHARE: f64 = 0.7;

/// The guests only record. DuckDB takes minutes under emulation, so the host judges.
#[apply(alone!)]
fn debians_6_1_and_6_12_give_the_right_causes() {
    let mut bench = Bench::new();
    let Some(job) = programs::built("native-job") else { return };
    let agent = agent_path();
    let programs = [Path::new(WHYIDLE), &agent, &job, Path::new("/usr/bin/setpriv")];
    let Some(image) = Image::build(bench.path("guests"), &programs) else { return };
    let needed = NEEDED.iter().map(|capability| format!("+cap_{}", capability.bit));
    let settings = format!("CAPABILITIES={}", needed.collect::<Vec<_>>().join(","));
    let folders = SERIES.map(|series| image.boot(series, &settings)).map(|guest| guest.finish());
    bench.share();
    let mut faults = Vec::new();
    for (series, folder) in SERIES.into_iter().zip(folders) {
        let release = fs::read_to_string(folder.join("release")).unwrap();
        assert!(release.starts_with(&format!("{series}.")), "{release}");
        let health = fs::read_to_string(folder.join("paranoid.txt")).unwrap();
        assert_has(&health, &[r#""source":"proc""#, "kernel.perf_event_paranoid"]);
        for log in ["daemon.log", "least.log"] {
            let log = fs::read_to_string(folder.join(log)).unwrap();
            assert!(log.contains("listening on") && !log.contains("without shortcuts"), "{log}");
        }
        for (mode, jobs) in MODES {
            bench.data = folder.join(mode);
            let found = top_causes(&bench, &folder.join("windows"), mode);
            assert_eq!(found.len(), jobs, "{series} {mode}: {found:?}");
            for row in found {
                println!("{series} {mode}: {row}");
                let (_, cause, resource) =
                    PLANTED.iter().find(|(job, ..)| row["job"] == *job).unwrap();
                let is_right = row["cause"] == *cause
                    && row["resource"].as_str().unwrap().contains(resource)
                    && row["source"] == "ebpf"
                    && number(&row["share"]) >= LEAST_SHARE;
                faults.extend((!is_right).then(|| format!("{series} {mode}: {row}")));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// For each job, the largest part of its GPU's time that was not busy.
fn top_causes(bench: &Bench, windows: &Path, mode: &str) -> Vec<serde_json::Value> {
    bench.rows(&format!(
        "SELECT job, cause, coalesce(resource, '') AS resource, source,
                round(sum(gpu_seconds) / sum(sum(gpu_seconds)) OVER (PARTITION BY job), 3) AS share
         FROM read_csv('{}', delim = ' ', header = false) AS windows(mode, job, gpu_index, start, stop)
         JOIN (SELECT DISTINCT gpu_index, gpu_uuid FROM evidence.gpus) USING (gpu_index)
         JOIN timeline USING (gpu_uuid)
         WHERE mode = '{mode}' AND epoch(ts) >= start AND epoch(ts) < stop AND state <> 'busy'
         GROUP BY job, cause, resource, source
         QUALIFY row_number() OVER (PARTITION BY job ORDER BY sum(gpu_seconds) DESC) = 1",
        windows.display()
    ))
}

/// Records a job in a mount namespace where the shell's `script` has spoilt the kernel's BTF. The
/// recorder must say why it does not trace, store that, and still find the job's wait in `/proc`.
fn assert_refused(script: &str, reason: &str) {
    let Some(python) = python_with(&[]).filter(|_| is_root()) else { return };
    let bench = Bench::shared();
    let mut record = bench.record(&["--quiet"]);
    record.arg(&python).arg(workload("shapes.py")).args(["serial", "network"]);
    let script = format!(
        r#"use() {{ mount --bind "$SCRATCH/btf" /sys/kernel/btf/vmlinux; }}
           edit() {{ "$PYTHON" "$EDIT" "$SCRATCH/btf" "$@" && use; }}
           {script} && exec "$@""#
    );
    let mut apart = clean("unshare");
    apart.args(["--mount", "sh", "-c", &script, "sh"]).arg(record.get_program());
    bench.prepare(apart.args(record.get_args()));
    let said = stderr(&succeed(apart.env("PYTHON", python).env("EDIT", workload("edit_btf.py"))));
    assert_eq!(said.lines().count(), 1, "{said}");
    assert_has(&said, &["estimated from /proc", reason]);
    let row = bench.row(&format!(
        "SELECT list(DISTINCT source) AS sources, (SELECT min(degraded) FROM evidence.recordings) AS why,
                sum(gpu_seconds) AS seconds
         FROM ledger WHERE cause = 'network' AND resource = '127.0.0.1:{}'",
        bench.server_port
    ));
    assert_eq!(row["sources"], serde_json::json!(["proc"]));
    assert_has(row["why"].as_str().unwrap(), &[reason]);
    assert!(number(&row["seconds"]) > 1.0, "{row}");
}

macro_rules! refusals {
    ($($name:ident: $script:literal => $reason:literal;)*) => {$(
        #[test]
        fn $name() {
            assert_refused($script, $reason)
        }
    )*};
}

refusals! {
    a_kernel_without_btf: "mount -t tmpfs none /sys/kernel/btf" => "5.15 or later, built with BTF";
    btf_that_is_cut_short: "head -c 99999 /sys/kernel/btf/vmlinux > $SCRATCH/btf && use"
        => "cannot be traced (/sys/kernel/btf/vmlinux";
    btf_that_lacks_a_field: "edit rename task_struct.__state" => "has no task_struct.__state";
    fault_22_a_field_that_became_a_bit_field: "edit pack sock.sk_protocol" => "sk_protocol as a bit field";
    fault_22_a_wrong_offset_of_the_thread_id: "edit move task_struct.pid" => "please report this";
    fault_22_wrong_offsets_of_the_registers: "edit move pt_regs" => "please report this";
    fault_22_a_wrong_offset_of_the_system_call: "edit move pt_regs.orig_ax" => "a sleep in its self-check";
    fault_22_wrong_offsets_of_a_sockets_peer: "edit move sock_common" => "a socket in its self-check";
}
