//! Pages from real servers. The figures were read from the files, and the buckets subtracted with awk.

use std::fs;

use super::*;

/// A file, its kind, its samples, and for each histogram its total, its rows and its fullest bucket.
type Case = (&'static str, &'static str, &'static [&'static str], &'static [&'static str]);

const CASES: &[Case] = &[
    (
        "llamacpp-after-direct",
        "llama.cpp",
        &["in=8969 out=4499 running=0 waiting=0"],
        &["4499 in 1: inter_token 75749..75749 4499"],
    ),
    (
        "llamacpp-after-sharedprefix",
        "llama.cpp",
        &["in=22615 out=2479 running=0 waiting=0"],
        &["2479 in 1: inter_token 117401..117401 2479"],
    ),
    (
        "sglang-busy",
        "sglang",
        &["meta-llama/Llama-3.1-8B-Instruct in=8128902 out=7557572 ended=11228 running=162 \
           waiting=2826 kv=0.28"],
        &[
            "11008 in 13: first_token 30000000.. 8495",
            "7400757 in 19: inter_token 75000..100000 4516782",
            "11228 in 10: request 60000000.. 9715",
        ],
    ),
    ("tgi-counters-gauges", "tgi", &["ended=109 running=0 waiting=0"], &[]),
    (
        "triton-8-models",
        "triton",
        &[
            "densenet_onnx ended=3 waiting=0 queue_us=145",
            "inception_graphdef ended=0 waiting=0 queue_us=0",
            "simple ended=0 waiting=0 queue_us=0",
            "simple_dyna_sequence ended=0 waiting=0 queue_us=0",
            "simple_identity ended=0 waiting=0 queue_us=0",
            "simple_int8 ended=0 waiting=0 queue_us=0",
            "simple_sequence ended=0 waiting=0 queue_us=0",
            "simple_string ended=0 waiting=0 queue_us=0",
        ],
        &["3 in 1: request 442655..442655 3"],
    ),
    ("triton-trtllm", "triton", &["tensorrt_llm running=0 waiting=1 kv=0.4875"], &[]),
    (
        "vllm-v0-2024",
        "vllm",
        &["facebook/opt-125m in=5 out=7 ended=1 running=0 waiting=0 kv=0"],
        &[
            "1 in 1: first_token 250000..500000 1",
            "6 in 1: inter_token 25000..50000 6",
            "1 in 1: request 0..1000000 1",
        ],
    ),
    (
        "vllm-v1-kserve",
        "vllm",
        &["TinyLlama in=283082 out=236368 ended=11208 running=0 waiting=0 queue_us=69373638 kv=0"],
        &[
            "11208 in 3: first_token 10000..20000 11153",
            "225160 in 3: inter_token 0..10000 221202",
            "11208 in 3: request 0..300000 10223",
        ],
    ),
    (
        "vllm-v1-qwen-coder",
        "vllm",
        &["qwen36-coder in=0 out=0 ended=0 running=0 waiting=0 queue_us=0 kv=0"],
        &[],
    ),
    (
        "vllm-v1-qwen0.5b-l4",
        "vllm",
        &["Qwen/Qwen2.5-0.5B-Instruct in=0 out=0 ended=0 running=0 waiting=0 queue_us=0 kv=0"],
        &[],
    ),
    (
        "vllm-v1-tinyllama",
        "vllm",
        &[
            "TinyLlama/TinyLlama-1.1B-Chat-v1.0 in=0 out=0 ended=0 running=0 waiting=0 queue_us=0 kv=0",
        ],
        &[],
    ),
    (
        "vllm-v1-waiting-by-reason",
        "vllm",
        &["Qwen/Qwen3.6-35B-A3B in=57351109 out=1799939 ended=12218 running=0 waiting=0 \
           queue_us=12834238085 kv=0"],
        &[
            "12218 in 12: first_token 1000000..2500000 4973",
            "1787721 in 1: inter_token 0..10000 1787721",
            "12218 in 12: request 2500000..5000000 3289",
        ],
    ),
];

fn histograms(reading: &Reading) -> Vec<String> {
    let summary = |rows: &[ServerLatency]| {
        let total: i64 = rows.iter().map(|row| row.count).sum();
        let fullest = rows.iter().max_by_key(|row| row.count).unwrap();
        format!("{total} in {}: {}", rows.len(), bucket(fullest))
    };
    reading.latencies.chunk_by(|a, b| a.metric == b.metric).map(summary).collect()
}

#[test]
fn every_real_page_gives_its_numbers() {
    let Some(folder) = whyidle_testkit::shared_data("inference-metrics") else { return };
    assert_eq!(fs::read_dir(&folder).unwrap().count(), CASES.len(), "a file has no case");
    for &(file, kind, expected_samples, expected_histograms) in CASES {
        let page = fs::read_to_string(folder.join(format!("{file}.prom"))).unwrap();
        for page in [&page, &page.replace(':', "_"), &page.replace('\n', "\r\n")] {
            let reading = since_start(page);
            assert_eq!(reading.kind, kind, "{file}");
            assert_eq!(samples(&reading), expected_samples, "{file}");
            assert_eq!(histograms(&reading), expected_histograms, "{file}");
        }
        let [first, again] = follow([&page, &page]);
        let counts = |row: &ServerSample| [row.prompt_tokens, row.output_tokens, row.requests];
        assert!(first.samples.iter().flat_map(counts).all(|count| count.is_none()), "{file}");
        assert!(again.samples.iter().flat_map(counts).flatten().all(|count| count == 0), "{file}");
        assert!(first.latencies.is_empty() && again.latencies.is_empty(), "{file}");
    }
}
