//! Made-up pages of each server.

use super::*;

#[test]
fn vllm_adds_its_engines_and_counts_nothing_twice() {
    let reading = since_start(
        r#"
        vllm:prompt_tokens_total{engine="0",model_name="m"} 100
        vllm:prompt_tokens_total{engine="1",model_name="m"} 2e1
        vllm_prompt_tokens_total{model_name="m",engine="1"} 20
        vllm:prompt_tokens_created{engine="0",model_name="m"} 1.7e9
        vllm:prompt_tokens_cached_total{engine="0",model_name="m"} 60
        vllm:prompt_tokens_by_source_total{engine="0",model_name="m",source="local_compute"} 40
        vllm:generation_tokens_total{engine="0",model_name="m"} 9
        vllm:request_success_total{engine="0",finished_reason="stop",model_name="m"} 2
        vllm:request_success_total{engine="0",finished_reason="length",model_name="m"} 1
        vllm:e2e_request_latency_seconds_count{engine="0",model_name="m"} 3
        vllm:num_requests_running{engine="0",model_name="m"} 4
        vllm:num_requests_running{engine="1",model_name="m"} 4
        vllm:num_requests_waiting{engine="0",model_name="m"} 5
        vllm:num_requests_waiting_by_reason{engine="0",model_name="m",reason="capacity"} 5
        vllm:request_queue_time_seconds_sum{engine="0",model_name="m"} 0.25
        vllm:time_in_queue_requests_sum{engine="0",model_name="m"} 0.25
        vllm:gpu_cache_usage_perc{engine="0",model_name="m"} 0.5
        vllm:kv_cache_usage_perc{engine="0",model_name="m"} 0.5
        vllm:kv_cache_usage_perc{engine="1",model_name="m"} 0.25
        vllm:time_per_output_token_seconds_bucket{engine="0",le="0.01",model_name="m"} 2
        vllm:time_per_output_token_seconds_bucket{engine="0",le="+Inf",model_name="m"} 6
        vllm:inter_token_latency_seconds_bucket{engine="0",le="0.01",model_name="m"} 2
        vllm:inter_token_latency_seconds_bucket{engine="0",le="+Inf",model_name="m"} 6
        vllm:inter_token_latency_seconds_bucket{engine="1",le="+Inf",model_name="m"} 1
        vllm:inter_token_latency_seconds_bucket{engine="1",le="0.01",model_name="m"} 1
        vllm:request_time_per_output_token_seconds_bucket{engine="0",le="+Inf",model_name="m"} 3
        "#,
    );
    assert_eq!(reading.kind, "vllm");
    assert_eq!(
        samples(&reading),
        ["m in=120 out=9 ended=3 running=8 waiting=5 queue_us=250000 kv=0.375"]
    );
    assert_eq!(latencies(&reading), ["inter_token 0..10000 3", "inter_token 10000.. 4"]);
}

#[test]
fn vllms_old_names_are_read_alone() {
    let reading = since_start(
        r#"
        vllm:num_requests_waiting{model_name="m"} 5
        vllm:num_requests_swapped{model_name="m"} 2
        vllm:gpu_cache_usage_perc{model_name="m"} 0.5
        vllm:cpu_cache_usage_perc{model_name="m"} 0.1
        vllm:time_in_queue_requests_sum{model_name="m"} 2
        vllm:time_per_output_token_seconds_bucket{le="0.01",model_name="m"} 2
        vllm:time_per_output_token_seconds_bucket{le="+Inf",model_name="m"} 2
        "#,
    );
    assert_eq!(samples(&reading), ["m waiting=7 queue_us=2000000 kv=0.5"]);
    assert_eq!(latencies(&reading), ["inter_token 0..10000 2"]);
}

#[test]
fn sglang_adds_data_parallel_ranks_and_not_their_copies() {
    let reading = since_start(
        r#"
        sglang_generation_tokens_total{is_streaming="true",model_name="m",priority="1"} 30
        sglang_generation_tokens_total{is_streaming="true",model_name="m",priority="2"} 10
        sglang_generation_tokens_total{is_streaming="false",model_name="m",priority="1"} 2
        sglang_realtime_tokens_total{mode="decode",model_name="m"} 50
        sglang_num_requests_total{is_streaming="true",model_name="m"} 4
        sglang_num_running_reqs{dp_rank="0",model_name="m",pp_rank="0",tp_rank="0"} 3
        sglang_num_running_reqs{dp_rank="0",model_name="m",pp_rank="0",tp_rank="1"} 3
        sglang_num_running_reqs{dp_rank="0",model_name="m",pp_rank="1",tp_rank="0"} 2
        sglang_num_running_reqs{dp_rank="1",model_name="m",pp_rank="0",tp_rank="2"} 5
        sglang_num_queue_reqs{model_name="m",priority="",tp_rank="0"} 7
        sglang_num_queue_reqs{model_name="m",priority="1",tp_rank="0"} 4
        sglang_num_queue_reqs{model_name="m",priority="2",tp_rank="0"} 3
        sglang_queue_time_seconds_sum{model_name="m",moe_ep_rank="0",tp_rank="0"} 1.5
        sglang_queue_time_seconds_sum{model_name="m",moe_ep_rank="1",tp_rank="1"} 1.5
        sglang_token_usage{dp_rank="0",model_name="m",tp_rank="0"} 0.25
        sglang_token_usage{dp_rank="0",model_name="m",tp_rank="1"} 0.25
        sglang_token_usage{dp_rank="1",model_name="m",tp_rank="2"} 0.75
        "#,
    );
    assert_eq!(reading.kind, "sglang");
    assert_eq!(samples(&reading), ["m out=42 ended=4 running=8 waiting=7 queue_us=1500000 kv=0.5"]);
}

#[test]
fn tgis_tokens_are_the_sums_of_histograms() {
    let reading = since_start(
        r#"
        tgi_request_count 4
        tgi_request_success 2
        tgi_request_input_length_sum 50
        tgi_request_input_length_count 3
        tgi_request_generated_tokens_bucket{le="+Inf"} 2
        tgi_request_generated_tokens_sum 20
        tgi_request_queue_duration_sum 0.000125
        tgi_batch_current_size 1
        tgi_queue_size 6
        tgi_request_mean_time_per_token_duration_bucket{le="0.00015000000000000001"} 2
        tgi_request_mean_time_per_token_duration_bucket{le="+Inf"} 2
        tgi_request_duration_bucket{le="1"} 0
        tgi_request_duration_bucket{le="2"} 2
        tgi_request_duration_bucket{le="+Inf"} 2
        "#,
    );
    assert_eq!(reading.kind, "tgi");
    assert_eq!(samples(&reading), ["in=50 out=20 ended=2 running=1 waiting=6 queue_us=125"]);
    assert_eq!(latencies(&reading), ["inter_token 0..150 2", "request 1000000..2000000 2"]);
}

#[test]
fn triton_has_a_row_for_each_model_and_speaks_for_its_back_ends() {
    let reading = since_start(
        r#"
        vllm:generation_tokens_total{model="chat",version="1"} 70
        vllm:num_requests_waiting{model="chat",version="1"} 2
        vllm:e2e_request_latency_seconds_count{model="chat",version="1"} 1
        vllm:e2e_request_latency_seconds_bucket{model="chat",version="1",le="+Inf"} 1
        nv_inference_request_success{model="chat",version="1"} 1
        nv_inference_request_duration_us{model="chat",version="1"} 900
        nv_inference_pending_request_count{model="chat",version="1"} 1
        nv_inference_request_success{model="resnet",version="1"} 3
        nv_inference_request_success{model="resnet",version="2"} 1
        nv_inference_count{model="resnet",version="1"} 24
        nv_inference_request_duration_us{model="resnet",version="1"} 3000
        nv_inference_request_duration_us{model="resnet",version="2"} 5000
        nv_inference_queue_duration_us{model="resnet",version="2"} 400
        nv_inference_first_response_histogram_ms_bucket{model="trt",version="1",le="100"} 5
        nv_inference_first_response_histogram_ms_bucket{model="trt",version="1",le="+Inf"} 5
        nv_llm_input_token_len_sum{model="trt",response_metric_type="total_input_tokens"} 11
        nv_llm_output_token_len_sum{model="trt",response_metric_type="total_output_tokens"} 12
        nv_trt_llm_request_metrics{model="trt",request_type="max"} 512
        nv_trt_llm_request_metrics{model="trt",request_type="scheduled"} 2
        nv_trt_llm_request_metrics{model="trt",request_type="active"} 3
        nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="used",model="trt"} 25
        nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="max",model="trt"} 100
        nv_gpu_utilization{gpu_uuid="GPU-1"} 0.5
        "#,
    );
    assert_eq!(reading.kind, "triton");
    assert_eq!(
        samples(&reading),
        [
            "chat out=70 ended=1 waiting=3",
            "resnet ended=4 queue_us=400",
            "trt in=11 out=12 running=3 kv=0.25"
        ]
    );
    assert_eq!(
        latencies(&reading),
        ["request 0.. 1", "request 2000..2000 4", "first_token 0..100000 5"]
    );
    let models: Vec<_> = reading.latencies.iter().flat_map(|row| row.model.clone()).collect();
    assert_eq!(models, ["chat", "resnet", "trt"]);
}

#[test]
fn llama_cpp_gives_the_mean_time_of_the_tokens_since_the_last_page() {
    let page = |tokens: i32, seconds: f64| {
        format!(
            "llamacpp:prompt_tokens_total {tokens}\nllamacpp:prompt_tokens_cached_total {tokens}\n\
             llamacpp:prompt_tokens_seconds 99\nllamacpp:tokens_predicted_total {tokens}\n\
             llamacpp:tokens_predicted_seconds_total {seconds}\n\
             llamacpp:requests_processing 2\nllamacpp:requests_deferred 1\n"
        )
    };
    let [first, next, idle] = follow([page(100, 10.0), page(150, 11.0), page(150, 11.0)]);
    assert_eq!((first.kind, first.samples[0].since_ts), ("llama.cpp", None));
    assert_eq!(samples(&first), ["running=2 waiting=1"]);
    assert_eq!((next.samples[0].since_ts, next.samples[0].ts), (Some(second(1)), second(2)));
    assert_eq!(samples(&next), ["in=100 out=50 running=2 waiting=1"]);
    assert_eq!(latencies(&next), ["inter_token 20000..20000 50"]);
    assert!(idle.latencies.is_empty());
}

#[test]
fn models_whose_paths_end_alike_share_a_row() {
    let reading = since_start(
        r#"
        vllm:num_requests_running{model_name="/a/final"} 1
        vllm:num_requests_running{model_name="/b/final/"} 2
        vllm:num_requests_running{model_name="org/a \"b\",{c}"} 4
        "#,
    );
    assert_eq!(samples(&reading), ["final running=3", r#"org/a "b",{c} running=4"#]);
}
