//! The causes in families. A family shares a hue in `templates/report/colours.css`, and bars stack in this order.

pub const FAMILIES: &[(&str, &[&str])] = &[
    ("Working", &["busy"]),
    ("Waiting for data", &["storage", "network", "peer_wait"]),
    ("Host", &["cpu", "gil", "cpu_contention", "cpu_throttled", "memory_pressure"]),
    ("Program", &["sleep", "polling", "lock"]),
    ("Device", &["driver", "vram_alloc", "gpu_fault"]),
    ("No work", &["batching", "no_demand", "allocated_unused", "unallocated"]),
    ("Not known", &["unknown", "unobserved"]),
];

pub fn all() -> impl Iterator<Item = &'static str> {
    FAMILIES.iter().flat_map(|(_, causes)| causes.iter().copied())
}

/// A cause that is not listed stands with `unknown`.
pub fn position(cause: &str) -> usize {
    let find = |name| all().position(|listed| listed == name);
    find(cause).or_else(|| find("unknown")).unwrap_or_default()
}

/// For the top of the page, whose reader may not know the ledger's names.
pub fn in_plain_words(cause: &str) -> &str {
    match cause {
        "busy" => "Busy",
        "storage" => "Waiting for storage",
        "network" => "Waiting for the network",
        "peer_wait" => "Waiting for another rank",
        "cpu" => "Waiting for CPU work",
        "gil" => "Waiting for Python's lock",
        "cpu_contention" => "Too few CPU cores",
        "cpu_throttled" => "Held back by a CPU limit",
        "memory_pressure" => "Short of host memory",
        "sleep" => "Sleeping",
        "polling" => "Polling",
        "lock" => "Waiting for a lock",
        "driver" => "Waiting for the driver",
        "vram_alloc" => "Allocating GPU memory",
        "gpu_fault" => "GPU fault",
        "batching" => "Filling a batch",
        "no_demand" => "No demand",
        "allocated_unused" => "Reserved, not used",
        "unallocated" => "Held by nobody",
        "unknown" => "Idle, cause not known",
        "unobserved" => "Not measured",
        "suspected_stall" => "Suspected stall",
        other => other,
    }
}
