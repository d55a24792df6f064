//! Every scenario.

use crate::outside::Outside::{self, *};
use crate::scenario::Program::{self, Native, Python, Replay};
use crate::scenario::Scenario;

pub fn scenarios() -> Vec<Scenario> {
    [
        loaders(),
        loops(),
        files(),
        scheduling(),
        driver(),
        serving(),
        batching(),
        several_gpus(),
        replays(),
    ]
    .concat()
}

fn python(name: &'static str, command: &'static str) -> Scenario {
    Scenario::new(name, Python(command))
}

fn native(name: &'static str, kind: &'static str) -> Scenario {
    Scenario::new(name, Native(kind))
}

fn loaders() -> Vec<Scenario> {
    let torch = |name, command| Scenario { modules: &["torch"], ..python(name, command) };
    vec![
        torch("dataloader-0-network", "dataloader.py 0 network"),
        torch("dataloader-0-cpu", "dataloader.py 0 cpu"),
        torch("dataloader-0-disk", "dataloader.py 0 disk").with(Dataset),
        torch("dataloader-4-network", "dataloader.py 4 network"),
        torch("dataloader-4-cpu", "dataloader.py 4 cpu"),
        torch("dataloader-4-disk", "dataloader.py 4 disk").with(Dataset),
        torch("dataloader-relay-network", "dataloader.py 4 network relay"),
        torch("dataloader-relay-cpu", "dataloader.py 1 cpu relay"),
        torch("dataloader-one-slow", "dataloader.py 4 network one-slow"),
        torch("dataloader-half-network-half-cpu", "dataloader.py 2 network+cpu"),
    ]
}

fn loops() -> Vec<Scenario> {
    let asyncio = |name, command| python(name, command).with(TwinDecoy);
    vec![
        asyncio("asyncio-network", "event_loop.py network"),
        asyncio("asyncio-sleep", "event_loop.py sleep"),
        asyncio("asyncio-executor-disk", "event_loop.py disk").with(Dataset),
        python("thread-network", "trainer.py producer network"),
        python("thread-cpu", "trainer.py producer digest"),
        native("native-network", "network"),
        native("native-thread-cpu", "thread-cpu"),
        python("trainer-with-metrics", "trainer.py with_metrics network").with(Scraper),
        python("half-network-half-cpu", "trainer.py serial network+cpu"),
        python("half-disk-half-sleep", "trainer.py serial disk+sleep").with(Dataset),
        Scenario { periods: 2, ..python("network-then-cpu", "trainer.py changing network cpu") },
        Scenario { endless: true, ..python("endless-wait", "trainer.py hanging") },
    ]
}

fn files() -> Vec<Scenario> {
    vec![
        python("cold-read", "trainer.py serial buffered").with(Dataset),
        python("cold-mmap", "trainer.py serial mapped").with(Dataset),
        python("fuse", "trainer.py serial fuse").with(Fuse),
        python("checkpoint", "trainer.py serial checkpoint"),
        native("io-uring-file", "uring-file").with(Dataset),
        native("io-uring-socket", "uring-socket"),
    ]
}

fn scheduling() -> Vec<Scenario> {
    vec![
        Scenario { has_quota: true, ..python("cpu-quota", "trainer.py serial cpu") },
        python("noisy-neighbour", "trainer.py serial cpu").with(Neighbour),
        python("gil", "trainer.py gil"),
        Scenario { compiles: true, ..python("compiler-child", "trainer.py serial compiler") },
        python("sleep", "trainer.py serial sleep"),
        native("polling", "polling").with(Flag),
        python("file-lock", "trainer.py serial lock").with(LockHolder),
    ]
}

fn driver() -> Vec<Scenario> {
    let overlapped = |name, command| Scenario { overlapped: true, ..python(name, command) };
    vec![
        python("sync-spinning-network", "trainer.py long_kernels network spin"),
        python("sync-spinning-cpu", "trainer.py long_kernels cpu spin"),
        python("sync-blocking-network", "trainer.py long_kernels network block"),
        python("sync-blocking-cpu", "trainer.py long_kernels cpu block"),
        python("sync-yielding-sleep", "trainer.py long_kernels sleep yield"),
        overlapped("prefetch-spinning", "trainer.py prefetch spin"),
        overlapped("prefetch-blocking", "trainer.py prefetch block"),
        python("vram-alloc", "trainer.py allocating"),
        python("driver-modules", "trainer.py loading_modules"),
        python("driver-copies", "trainer.py copying"),
    ]
}

fn serving() -> Vec<Scenario> {
    let endless = |name, program, modules| Scenario {
        endless: true,
        modules,
        ..Scenario::new(name, program)
    };
    let server = |name, command| endless(name, Python(command), &["zmq"]);
    let client = |pause_ms| Outside::Client { path: "/generate", pause_ms };
    let retriever = Outside::Client { path: "/retrieve", pause_ms: 1_900 };
    vec![
        server("server-no-traffic", "server.py"),
        server("server-scrapes", "server.py").with(Scraper),
        server("server-sparse-traffic", "server.py").with(client(730)).with(Scraper),
        server("server-timers", "server.py timers").with(client(1370)),
        server("server-telemetry", "server.py telemetry").with(client(1370)),
        server("server-slow-upstream", "server.py upstream").with(client(5)).with(Scraper),
        server("server-tokenizing", "server.py tokenize").with(client(5)),
        server("server-streaming", "server.py stream").with(client(430)).with(Scraper),
        server("server-headers-first", "server.py stream long-prompt").with(client(730)),
        server("server-headers-then-upstream", "server.py stream upstream").with(client(5)),
        server("server-concurrent", "server.py").with(retriever).with(client(430)),
        server("server-spinning-worker", "server.py spin").with(client(730)).with(Scraper),
        endless("notebook", Program::Notebook, &["ipykernel", "jupyter_client"]),
        endless("repl", Program::Repl, &[]),
    ]
}

fn batching() -> Vec<Scenario> {
    let server = |name, command| Scenario { endless: true, ..python(name, command) };
    let client = |pause_ms| Outside::Client { path: "/generate", pause_ms };
    let loaded = |name, command| {
        [3, 19, 47, 83].map(client).into_iter().fold(server(name, command), Scenario::with)
    };
    let light = |name, command| server(name, command).with(client(430));
    vec![
        loaded("batch-sleep", "batcher.py sleep").scraped(),
        loaded("batch-queue-unscraped", "batcher.py timeouts"),
        loaded("batch-condition-as-running", "batcher.py condition as-running").scraped(),
        loaded("batch-asyncio", "loop_batcher.py").scraped(),
        loaded("batch-select-unscraped", "select_batcher.py"),
        loaded("batch-leader-unscraped", "leader_batcher.py"),
        loaded("batch-pipe", "batcher.py pipe").scraped(),
        Scenario {
            modules: &["zmq"],
            ..light("batch-zeromq-light", "batcher.py zeromq").scraped()
        },
        light("batch-relay-light", "batcher.py relay").scraped(),
        light("batch-polling-light", "batcher.py polling").scraped(),
        server("batch-unix-socket", "batcher.py deadline unix")
            .with(LocalClient { pause_ms: 430 })
            .scraped(),
        server("batch-tokenizing", "batcher.py polling tokenize").with(client(5)).scraped(),
        server("batch-sleeping-handler", "batcher.py none nap").with(client(5)),
        loaded("batch-loading-queued", "batcher.py sleep loading").with(Dataset).scraped(),
        loaded("batch-loading-refused", "batcher.py sleep refusing").with(Dataset).scraped(),
        loaded("batch-loading-mapped", "batcher.py sleep mapping").with(Dataset).scraped(),
        server("batch-no-traffic", "loop_batcher.py").scraped(),
        server("batch-stuck-gauges", "batcher.py timeouts stuck").scraped(),
        server("batch-spinning-idle", "batcher.py spin").scraped(),
    ]
}

fn several_gpus() -> Vec<Scenario> {
    let ranks = |name, command| Scenario { gpus: 2, modules: &["torch"], ..python(name, command) };
    let mut two_jobs = Scenario { gpus: 2, ..python("two-jobs", "trainer.py producer network") };
    two_jobs.programs.push(Python("trainer.py serial disk"));
    vec![
        ranks("late-rank-network", "ranks.py network"),
        ranks("late-rank-cpu", "ranks.py cpu"),
        two_jobs.with(Dataset),
    ]
}

fn replays() -> Vec<Scenario> {
    vec![
        Scenario::new("replay-resnet50-0-workers", Replay("v100-resnet50-workers0")),
        Scenario::new("replay-resnet50-4-workers", Replay("v100-resnet50-workers4")),
        Scenario::new("replay-ddp-training", Replay("a100-ddp8-training")),
        Scenario::new("replay-qwen-inference", Replay("h100-qwen0.5b-inference")),
    ]
}
