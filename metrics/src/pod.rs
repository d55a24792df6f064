//! The parts of a pod's name that Kubernetes made up.

/// What Kubernetes makes random names of. It has no vowels, so few words pass for one.
const RANDOM: &str = "bcdfghjklmnpqrstvwxz2456789";

/// The workload of a pod that the API server has not described.
pub fn guess(pod_name: &str) -> String {
    let Some(owner) = without(pod_name, |end| is_random(end, 5)) else { return pod_name.into() };
    let is_generated =
        |end: &str| is_schedule(end) || (7..=10).any(|length| is_random(end, length));
    without(owner, is_generated).unwrap_or(owner).into()
}

/// The name less its last part, if that part `is_generated`.
pub fn without(name: &str, is_generated: impl Fn(&str) -> bool) -> Option<&str> {
    let (stem, end) = name.rsplit_once('-')?;
    (!stem.is_empty() && is_generated(end)).then_some(stem)
}

pub fn is_random(text: &str, length: usize) -> bool {
    text.len() == length && text.chars().all(|c| RANDOM.contains(c))
}

/// A time of these decades in minutes or seconds since the epoch. A date such as 20261225 is neither.
pub fn is_schedule(text: &str) -> bool {
    matches!(text.parse(), Ok(26_000_000..40_000_000 | 1_500_000_000..2_000_000_000_u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_alone_loses_only_what_looks_generated() {
        let names =
            ["web-5d8f7c9b4-x7k2p", "nightly-29970720-b4wzq", "train-x7k2p", "llama-serve", "db-0"];
        assert_eq!(names.map(guess), ["web", "nightly", "train", "llama-serve", "db-0"]);
    }
}
