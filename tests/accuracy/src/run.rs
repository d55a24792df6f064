//! Records one scenario, and stores its truth beside the recording.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::Signal;
use nix::sys::wait::WaitStatus;
use tempfile::TempDir;
use whyidle_gpu_sim::{Config, Simulator};

use crate::outside::{World, cgroup::Quota};
use crate::phases::Window;
use crate::process::Group;
use crate::product::{Mode, Product};
use crate::scenario::{self, Program, Scenario};
use crate::truth::{Logs, Truth};

pub const DATA: &str = "data";
pub const TRUTH: &str = "truth.json";
const OUTPUT: &str = "output.log";
const COPY_US_PER_GIB: u64 = 250_000;
/// For imports and shutdown.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Harness {
    pub product: Product,
    /// The `native-job` binary.
    pub native: PathBuf,
    /// The length of the scored window.
    pub seconds: u32,
    /// Also work out what the plain method would answer, which takes a query.
    pub with_plain: bool,
    /// Setting it ends the run with an error, after cleaning up.
    pub interrupted: Arc<AtomicBool>,
}

/// What the programs of one run share. Fields are dropped in order: mounts before their folder.
struct Stage {
    world: World,
    quota: Option<Quota>,
    simulator: Simulator,
    python: PathBuf,
    scratch: TempDir,
    logs: TempDir,
}

impl Harness {
    /// Replaces `folder` with the recording and its truth.
    pub fn record(&self, scenario: &Scenario, mode: Mode, folder: &Path) -> Result<()> {
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
        fs::create_dir_all(folder)?;
        let mut stage = Stage::set(scenario)?;
        let output = File::options().create(true).append(true).open(folder.join(OUTPUT))?;
        let mut jobs = Vec::new();
        for (gpu, program) in scenario.programs.iter().enumerate() {
            let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
            let (data, nvml) = (folder.join(DATA), stage.simulator.nvml_path());
            let mut command =
                self.product.record(mode, &data, &nvml, scenario.is_scraped.then_some(port));
            command.env("PORT", port.to_string());
            command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
            command.env("GPU", gpu.to_string()).env("DECOYS", scenario.decoys());
            self.add_program(&mut command, program, &mut stage)?;
            jobs.push(Group::spawn(&mut command)?);
        }
        self.wait(scenario, stage.logs.path(), &jobs).map_err(|error| {
            let said = fs::read_to_string(folder.join(OUTPUT)).unwrap_or_default();
            anyhow!("{error:#}\n{}", said.trim_end())
        })?;
        drop((jobs, stage.world));

        let logs = Logs::read(stage.logs.path(), scenario.has_quota)?;
        let mut truths = Vec::new();
        for gpu in 0..scenario.gpus {
            let window = Window::read(stage.logs.path(), gpu).context("no window")?;
            let busy = stage.simulator.busy_intervals(gpu)?;
            for window_us in window.periods(scenario.periods) {
                let (causes, unexplained_s) = logs.cross(gpu, &window_us, &busy)?;
                let gpu_uuid = stage.simulator.gpu_uuid(gpu);
                let plain = match mode {
                    Mode::Ebpf if self.with_plain => {
                        self.product.plain(&folder.join(DATA), &gpu_uuid, &window_us)?
                    }
                    _ => Default::default(),
                };
                truths.push(Truth { gpu_uuid, window_us, causes, unexplained_s, plain });
            }
        }
        Ok(fs::write(folder.join(TRUTH), serde_json::to_vec_pretty(&truths)?)?)
    }

    fn add_program(
        &self,
        command: &mut Command,
        program: &Program,
        stage: &mut Stage,
    ) -> Result<()> {
        let (python, scratch) = (&stage.python, stage.scratch.path());
        command.env("CUDA", stage.simulator.cuda_path()).envs(stage.world.addresses());
        command.env("SCRATCH", scratch).env("LOGS", stage.logs.path());
        command.env("SECONDS_TO_RUN", self.seconds.to_string());
        command.env("COPY_US_PER_GIB", COPY_US_PER_GIB.to_string());
        command.env("PYTHONDONTWRITEBYTECODE", "1").env("PYTHONPATH", scenario::programs());
        // Prompts keep their history under the home folder.
        command.env("HOME", scratch);
        command.args(stage.quota.iter().flat_map(Quota::launcher));
        match program {
            Program::Python(line) => {
                let (script, arguments) = line.split_once(' ').unwrap_or((line, ""));
                command.arg(python).arg(scenario::programs().join(script));
                command.args(arguments.split_whitespace());
            }
            Program::Native(kind) => _ = command.arg(&self.native).arg(kind),
            Program::Replay(name) => {
                command.arg(&self.native).arg("replay").arg(scenario::traces()).arg(name);
            }
            Program::Repl => {
                let terminal = stage.world.typist()?;
                command.arg(python).arg("-i").arg(scenario::programs().join("interactive.py"));
                command.stdin(terminal.try_clone()?).stdout(terminal);
            }
            Program::Notebook => {
                let connection = scratch.join("kernel.json");
                command.arg(python).args(["-m", "ipykernel_launcher", "-f"]).arg(&connection);
                let mut user = Command::new(python);
                user.arg("-B").arg(scenario::programs().join("notebook_user.py")).arg(connection);
                stage.world.run(user.env("HOME", scratch).stdout(Stdio::null()))?;
            }
        }
        Ok(())
    }

    fn wait(&self, scenario: &Scenario, logs: &Path, jobs: &[Group]) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(self.seconds.into()) + PATIENCE;
        let mut terminated = false;
        loop {
            thread::sleep(Duration::from_millis(50));
            ensure!(!self.interrupted.load(Relaxed), "interrupted");
            ensure!(Instant::now() < deadline, "the program did not finish");
            let endings = jobs.iter().map(Group::ending).collect::<Result<Vec<_>>>()?;
            for ending in endings.iter().flatten() {
                let is_clean = !scenario.endless && matches!(ending, WaitStatus::Exited(_, 0));
                ensure!(terminated || is_clean, "`whyidle record` ended with {ending:?}");
            }
            if endings.iter().all(Option::is_some) {
                return Ok(());
            }
            let is_over = |gpu| Window::read(logs, gpu).is_some_and(|window| !window.is_open());
            if scenario.endless && !terminated && (0..scenario.gpus).all(is_over) {
                jobs.iter().for_each(|job| job.signal(Signal::SIGTERM));
                terminated = true;
            }
        }
    }
}

impl Stage {
    fn set(scenario: &Scenario) -> Result<Stage> {
        let scratch = TempDir::with_prefix_in("whyidle-accuracy-", "/var/tmp")?;
        // In memory, so that writing a log never waits for the disk that a scenario keeps busy.
        let logs = TempDir::with_prefix_in("whyidle-accuracy-", "/dev/shm")?;
        let config = Config {
            gpus: scenario.gpus,
            context_create_us: 150_000,
            module_load_us: 37_000,
            alloc_us_per_gib: 200_000,
            copy_us_per_gib: COPY_US_PER_GIB,
            ..Config::default()
        };
        Ok(Stage {
            world: World::start(&scenario.outside, scratch.path(), logs.path())?,
            quota: scenario.has_quota.then(Quota::create).transpose()?,
            simulator: Simulator::install(&scratch.path().join("driver"), &config)?,
            python: whyidle_testkit::find_python(scenario.modules).map_err(anyhow::Error::msg)?,
            scratch,
            logs,
        })
    }
}
