//! Real servers with a batching window, scraped by `whyidle record`, against their own logs.

use whyidle_accuracy::Mode;

use crate::accuracy::check;
use crate::steal::{alone, apply};

#[apply(alone!)]
fn a_window_of_200_ms_under_load_is_batching() {
    check("batch-sleep", Mode::Ebpf, "batching");
}

#[apply(alone!)]
fn with_no_load_it_is_no_demand_though_its_feeder_answers_the_scrapes() {
    check("batch-no-traffic", Mode::Ebpf, "no_demand");
}

#[apply(alone!)]
fn fault_18_an_idle_worker_that_spins_is_no_demand() {
    check("batch-spinning-idle", Mode::Proc, "no_demand");
}

#[apply(alone!)]
fn fault_19_gauges_that_are_stuck_are_no_demand() {
    check("batch-stuck-gauges", Mode::Ebpf, "no_demand");
}
