//! Made-up series, as Prometheus takes them in and as it gives them out.

use std::collections::BTreeMap;

use serde_json::json;
use whyidle_metrics::exposition;

/// 2026-03-01T23:50:00Z. The past lasts 20 minutes, with a scrape every 30 seconds.
pub const START: i64 = 1_772_409_000;
pub const UTIL: &str = "DCGM_FI_DEV_GPU_UTIL";
const ACTIVE: &str = "DCGM_FI_PROF_GR_ENGINE_ACTIVE";

type Series = (BTreeMap<String, String>, Vec<(i64, f64)>);

#[derive(Default)]
pub struct Past(Vec<Series>);

impl Past {
    /// `value` gives that of each of the 40 scrapes. Those of the second replica come 7 s later.
    pub fn add(&mut self, name: &str, labels: &str, value: impl Fn(i64) -> Option<f64>) {
        let delay = if labels.contains("replica=b") { 7 } else { 0 };
        let pairs = labels.split(' ').filter_map(|pair| pair.split_once('='));
        let pairs = pairs.chain([("__name__", name)]).map(|(a, b)| (a.into(), b.into()));
        let points = (0..40).filter_map(|at| Some((START + 30 * at + delay, value(at)?)));
        self.0.push((pairs.collect(), points.collect()));
    }

    /// A real page as every scrape, with `more` labels. Each of its counters grows by its value.
    pub fn add_page(&mut self, page: &str, more: &[(&str, &str)]) {
        for sample in exposition::samples(page).map(Result::unwrap) {
            let grows = ["_total", "_sum", "_count", "_bucket"]
                .iter()
                .any(|end| sample.name.ends_with(end));
            let value = |at| sample.value * if grows { at as f64 } else { 1.0 };
            let own = sample.labels.iter().map(|(name, value)| (*name, &**value));
            let labels = own.chain(more.iter().copied()).chain([("__name__", sample.name)]);
            let labels = labels.map(|(name, value)| (name.into(), value.into()));
            self.0
                .push((labels.collect(), (0..11).map(|at| (START + 10 * at, value(at))).collect()));
        }
    }

    pub fn open_metrics(&self) -> String {
        let mut text = String::new();
        for (labels, points) in &self.0 {
            let pairs = labels.iter().filter(|(name, _)| *name != "__name__");
            let pairs: Vec<_> = pairs.map(|(name, value)| format!("{name}={value:?}")).collect();
            for (second, value) in points {
                text +=
                    &format!("{}{{{}}} {value} {second}\n", labels["__name__"], pairs.join(","));
            }
        }
        text
    }

    pub fn answer(&self, wanted: impl Fn(&str) -> bool) -> String {
        let series = self.0.iter().filter(|(labels, _)| wanted(&labels["__name__"]));
        let series = series.map(|(labels, points)| {
            let values: Vec<_> =
                points.iter().map(|(at, it)| json!([at, it.to_string()])).collect();
            json!({"metric": labels, "values": values})
        });
        let data = json!({"resultType": "matrix", "result": series.collect::<Vec<_>>()});
        json!({"status": "success", "data": data}).to_string()
    }
}

/// Two Kubernetes nodes, and a machine outside the cluster.
pub fn fleet() -> Past {
    let mut past = Past::default();
    let card = |host: &str, gpu: &str, more: &str| {
        format!(
            "job=dcgm pod=gpu-metrics-{host} namespace=ops Hostname={host} UUID={gpu} modelName=A100 {more}"
        )
    };
    let pod = |name: &str, space: &str| format!("exported_pod={name} exported_namespace={space}");

    // A model server, seen by both of an HA pair. It restarts before scrape 25.
    let chat = "chat-5d8f7c9b4-x7k2p";
    past.add(UTIL, &card("n1", "serving", &pod(chat, "web")), |_| Some(50.0));
    past.add("DCGM_FI_DEV_POWER_USAGE", &card("n1", "serving", &pod(chat, "web")), |_| Some(250.5));
    for (replica, scrapes) in [("a", 0..40), ("b", 0..39)] {
        let labels = format!("pod={chat} namespace=web model_name=llama replica={replica}");
        let count = |at| if at < 25 { 90_000 + 300 * at } else { 300 * (at - 24) } as f64;
        past.add("vllm:generation_tokens_total", &labels, |at| {
            scrapes.contains(&at).then(|| count(at))
        });
        past.add("vllm:num_requests_running", &labels, |at| scrapes.contains(&at).then_some(2.0));
    }
    // Two servers in one pod, which stop halfway and then have no request.
    let duo = card("n1", "duo", &pod("duo", "web"));
    past.add(UTIL, &duo, |at| Some(if at < 20 { 100.0 } else { 0.0 }));
    for port in [8000, 8001] {
        let labels = format!("pod=duo namespace=web model_name=phi instance=duo:{port}");
        past.add("vllm:generation_tokens_total", &labels, |at| Some(50.0 * at.min(20) as f64));
        past.add("vllm:num_requests_running", &labels, |at| Some(f64::from(at < 20)));
    }
    // A job with a gap and a sentinel, after which the GPU is free.
    past.add(UTIL, &card("n1", "batch", &pod("train-x7k2p", "lab")), |at| match at {
        10..14 | 30.. => None,
        20 => Some(2147483632.0),
        21 => Some(f64::NAN),
        _ => Some(100.0),
    });
    past.add(UTIL, &card("n1", "batch", ""), |at| (at >= 30).then_some(0.0));
    // Time-slicing, an Xid from long ago, and a new one.
    for name in ["one", "two"] {
        past.add(UTIL, &card("n1", "shared", &pod(name, name)), |_| Some(20.0));
        let xid = |at| Some(if at < 5 { 13.0 } else { 31.0 });
        past.add("DCGM_FI_DEV_XID_ERRORS", &card("n1", "shared", &pod(name, name)), xid);
    }
    // A whole card that is carved up halfway, and then has a GPU_UTIL of 0 for its slice.
    let slice =
        card("n2", "mig", &format!("GPU_I_ID=2 GPU_I_PROFILE=3g.40gb {}", pod("nb-0", "lab")));
    past.add(UTIL, &card("n2", "mig", ""), |at| (at < 19).then_some(0.0));
    past.add(UTIL, &slice, |at| (at >= 19).then_some(0.0));
    past.add(ACTIVE, &slice, |at| (at >= 19).then_some(0.5));
    // No pods, no host names, and the names that a proxy makes of an old vLLM's.
    past.add(UTIL, "job=metal instance=box:9400 gpu=0 UUID=bare modelName=A100", |_| Some(25.0));
    past.add("DCGM_FI_DEV_POWER_USAGE", "instance=box:9400 gpu=0", |_| Some(70.0));
    let old = "job=vllm instance=box:8000 model_name=qwen";
    past.add("vllm_generation_tokens_total", old, |at| Some(10.0 * at as f64));
    past.add("vllm_gpu_cache_usage_perc", old, |_| Some(0.5));
    past.add("node_load1", "instance=box:9100", |_| Some(1.0));
    past
}
