//! The short form of `cargo xtask accuracy`: one scenario for each cause and hard case, and only
//! the top cause is checked.

use tempfile::TempDir;
use whyidle_accuracy::{Harness, Mode, Outcome, Product, scenarios};
use whyidle_testkit::skip;

use crate::bench::{WHYIDLE, is_root};
use crate::programs;
use crate::steal::{alone, apply};
use crate::turn::Turn;

const SECONDS: u32 = 3;
const ATTEMPTS: usize = 2;
/// A busy machine adds this to any scenario.
const NOISE: &str = "cpu_contention";

/// `planted` is the true top cause of the first GPU.
pub fn check(name: &str, mode: Mode, planted: &str) {
    let scenario = scenarios().into_iter().find(|scenario| scenario.name == name).unwrap();
    if mode != Mode::Proc && !is_root() {
        return;
    }
    let mut turn = Some(Turn::alone());
    if let Some(why) = scenario.obstacle() {
        return skip(&why);
    }
    let Some(native) = programs::built("native-job") else { return };
    let harness = Harness {
        product: Product(WHYIDLE.into()),
        native,
        seconds: SECONDS,
        with_plain: false,
        interrupted: Default::default(),
    };
    let folder = TempDir::with_prefix_in("whyidle-test-", "/var/tmp").unwrap();
    let ignored: &[&str] = if planted == NOISE { &[] } else { &[NOISE] };
    for _ in 0..ATTEMPTS {
        let turn = turn.take().unwrap_or_else(Turn::alone);
        harness.record(&scenario, mode, folder.path()).unwrap();
        turn.share();
        let outcome = Outcome::read(&harness.product, folder.path()).unwrap();
        print!("{name}:\n{}", outcome.details());
        outcome.check_source(mode).unwrap();
        if outcome.true_causes(ignored)[0] == planted && outcome.ranks_true_cause_first(ignored) {
            return;
        }
    }
    panic!("{planted} was not both the true and the reported top cause of {name}");
}

macro_rules! cases {
    ($($test:ident: $scenario:literal, $mode:ident, $planted:literal;)*) => {$(
        #[apply(alone!)]
        fn $test() {
            check($scenario, Mode::$mode, $planted);
        }
    )*};
}

cases! {
    workers_behind_a_relay_thread: "dataloader-relay-network", Ebpf, "network";
    an_event_loop_with_decoy_tasks: "asyncio-network", Ebpf, "network";
    a_trainer_with_a_metrics_port: "trainer-with-metrics", Ebpf, "network";
    a_wait_that_never_ends: "endless-wait", Ebpf, "network";
    fault_20_a_cold_mapped_file: "cold-mmap", Ebpf, "storage";
    fuse: "fuse", Ebpf, "storage";
    a_checkpoint: "checkpoint", Ebpf, "storage";
    io_uring: "io-uring-file", Ebpf, "storage";
    a_cpu_quota: "cpu-quota", Ebpf, "cpu_throttled";
    a_noisy_neighbour: "noisy-neighbour", Ebpf, "cpu_contention";
    the_gil: "gil", Ebpf, "gil";
    a_compiler_child: "compiler-child", Ebpf, "cpu";
    sleep_between_long_kernels: "sync-yielding-sleep", Ebpf, "sleep";
    polling: "polling", Ebpf, "polling";
    a_file_lock: "file-lock", Ebpf, "lock";
    allocating_device_memory: "vram-alloc", Ebpf, "vram_alloc";
    copies_in_the_driver: "driver-copies", Ebpf, "driver";
    a_server_with_telemetry: "server-telemetry", Ebpf, "no_demand";
    a_server_with_a_slow_upstream: "server-slow-upstream", Ebpf, "network";
    a_server_with_a_spinning_worker: "server-spinning-worker", Ebpf, "no_demand";
    a_notebook: "notebook", Ebpf, "no_demand";
    a_late_rank: "late-rank-cpu", Ebpf, "peer_wait";
    a_hidden_prefetch_with_probes: "prefetch-spinning", Probes, "cpu";
    network_without_privilege: "native-network", Proc, "network";
    cpu_without_privilege: "sync-spinning-cpu", Proc, "cpu";
    storage_without_privilege: "cold-read", Proc, "storage";
}
