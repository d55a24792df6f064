//! What one answer of a dcgm-exporter says about utilization.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use whyidle_metrics::exposition;

use super::Problem;

/// A ratio, and a mean over the exporter's interval. DCGM has since given the field the second name.
const ENGINE_ACTIVE: [&str; 2] =
    ["DCGM_FI_PROF_GR_ENGINE_ACTIVE", "DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO"];
/// A percentage, of at most the last second. Some exporters give every MIG instance a 0 for it.
const GPU_UTIL: &str = "DCGM_FI_DEV_GPU_UTIL";
const ENERGY: &str = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION";
const OWN_METRIC: &str = "whyidle_agent_info";

const IS_WHYIDLE: &str = "dcgm.url names a whyidle agent";
const NO_METRICS: &str = "dcgm-exporter gives no DCGM metrics";

/// A card's UUID, and one of its GPU instances.
pub type Device = (String, Option<i32>);

#[derive(Debug)]
pub struct Page {
    pub busy_percent: BTreeMap<Device, i32>,
    /// Of all its values. It changes when the exporter has collected, and not when pods do.
    pub fingerprint: u64,
    /// Whether it has a value that grows even on an idle GPU.
    pub must_change: bool,
}

impl Page {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let (mut busy_percent, mut coarse) = (BTreeMap::new(), BTreeMap::new());
        let (mut values, mut must_change, mut first_bad) = (BTreeSet::new(), false, None);
        for sample in exposition::samples(text) {
            let Ok(sample) = sample.map_err(|bad| _ = first_bad.get_or_insert(bad)) else {
                continue;
            };
            if sample.name == OWN_METRIC {
                let fix = "give dcgm-exporter's own address, usually port 9400";
                return Err(Problem::new(IS_WHYIDLE, "it only repeats NVML", fix));
            }
            let Some(device) = device(&sample) else { continue };
            values.insert((sample.name, device.clone(), sample.value.to_bits()));
            // DCGM's marks for "no value" are huge numbers.
            must_change |= sample.name == ENERGY && (1.0..1e14).contains(&sample.value);
            let (readings, percent) = match sample.name {
                name if ENGINE_ACTIVE.contains(&name) => (&mut busy_percent, sample.value * 100.0),
                GPU_UTIL if device.1.is_none() => (&mut coarse, sample.value),
                _ => continue,
            };
            if (0.0..100.5).contains(&percent) {
                // A shared device has a series for each pod, with its whole value or with a part.
                let known: &mut i32 = readings.entry(device).or_default();
                *known = (percent.round() as i32).max(*known);
            }
        }
        if values.is_empty() {
            let found = first_bad.map_or("no series has a GPU's UUID".into(), |it| it.to_string());
            let fix = "check that dcgm.url ends in /metrics, and look in the exporter's log";
            return Err(Problem::new(NO_METRICS, found, fix));
        }
        coarse.append(&mut busy_percent);
        let fingerprint = BuildHasherDefault::<DefaultHasher>::new().hash_one(values);
        Ok(Self { busy_percent: coarse, fingerprint, must_change })
    }
}

fn device(sample: &exposition::Sample) -> Option<Device> {
    let uuid = sample.label("UUID").or(sample.label("uuid"))?;
    let instance = sample.label("GPU_I_ID").map(str::parse).transpose().ok()?;
    sample.name.starts_with("DCGM_").then(|| (uuid.into(), instance))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ACTIVE: &str = ENGINE_ACTIVE[0];

    fn readings(text: &str) -> Vec<String> {
        let found = Page::parse(text).unwrap().busy_percent.into_iter();
        found.map(|((uuid, instance), percent)| format!("{uuid} {instance:?} {percent}")).collect()
    }

    #[test]
    fn each_device_gets_its_best_reading_once() {
        let page = format!(
            r#"{GPU_UTIL}{{UUID="a"}} 91
               {ACTIVE}{{UUID="a",pod="one"}} 0.156205
               {ACTIVE}{{UUID="a",pod="two"}} 0.156205
               {ACTIVE}{{UUID="a",GPU_I_ID="13"}} 1.000012
               {GPU_UTIL}{{UUID="a",GPU_I_ID="5"}} 0
               {GPU_UTIL}{{uuid="b",GPU_I_ID=""}} 40
               {GPU_UTIL}{{uuid="b",pod="one"}} 10
               DCGM_FI_DEV_NAME{{UUID="b"}} Tesla T4
               {ACTIVE}{{UUID="b"}} 140737488355328.000000"#
        );
        assert_eq!(readings(&page), ["a None 16", "a Some(13) 100", "b None 40"]);
    }

    #[test]
    fn a_sentinel_or_an_impossible_value_is_no_reading() {
        let marks = ["2147483632", "9223372036854775794", "140737488355328.0", "NaN", "+Inf", "-1"];
        for (name, too_high) in [(ACTIVE, "1.29"), (GPU_UTIL, "101")] {
            for value in marks.into_iter().chain([too_high]) {
                assert_eq!(readings(&format!("{name}{{UUID=\"a\"}} {value}")), [""; 0], "{value}");
            }
        }
    }

    #[test]
    fn only_a_new_value_makes_a_new_page() {
        let of = |text: String| Page::parse(&text).unwrap().fingerprint;
        let page = |pod: &str, energy: u32| {
            format!("{ACTIVE}{{UUID=\"a\",pod=\"{pod}\"}} 0\n{ENERGY}{{UUID=\"a\"}} {energy}\n")
        };
        assert_eq!(of(page("one", 5)), of(page("two", 5) + &page("three", 5) + "go_threads 9"));
        assert_ne!(of(page("one", 5)), of(page("one", 6)));
    }

    #[test]
    fn another_kind_of_page_is_refused_with_its_reason() {
        let own = format!("{GPU_UTIL}{{UUID=\"a\"}} 5\n{OWN_METRIC}{{version=\"1\"}} 1");
        assert_eq!(Page::parse(&own).unwrap_err().reason, IS_WHYIDLE);
        for (text, detail) in [("", "UUID"), ("node_load1 2", "UUID"), ("\n<html>", "line 2")] {
            let problem = Page::parse(text).unwrap_err();
            assert!(problem.reason == NO_METRICS && problem.detail.contains(detail), "{problem:?}");
        }
    }
}
