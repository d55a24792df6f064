//! Names and figures as the advice writes them.

pub fn name(namespace: Option<&str>, workload: &str) -> String {
    namespace.map_or(workload.into(), |namespace| format!("{namespace}/{workload}"))
}

/// As the flags and Kubernetes take it, such as `1m30s`.
pub fn span(seconds: i64) -> String {
    let parts = [(seconds / 3600, "h"), (seconds / 60 % 60, "m"), (seconds % 60, "s")];
    let parts = parts.iter().filter(|(number, _)| *number > 0);
    let text: String = parts.map(|(number, unit)| format!("{number}{unit}")).collect();
    if text.is_empty() { "0s".into() } else { text }
}

pub fn gib(bytes: i64) -> String {
    format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30))
}

/// A few names, and how many more there are.
pub fn some_of(names: &[String]) -> String {
    match names.split_at_checked(4) {
        Some((first, rest)) if !rest.is_empty() => {
            format!("{} and {} more", first.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}
