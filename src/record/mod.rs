//! `whyidle record`. Whatever goes wrong with the recording, the command runs and decides the exit status.

mod signals;
pub mod summary;
mod witness;

use std::ffi::OsString;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::{self, Command};

use anyhow::{Result, anyhow};
use whyidle_agent::daemon::program::{host_name, nvml_process, parse_name, this_program};
use whyidle_agent::{Options, Recorder, Sources, User};
use whyidle_pipeline::{Data, Origin};

use self::signals::Relay;
use crate::say;

#[derive(clap::Args)]
#[command(after_help = "\
Without root, causes are estimated by sampling /proc. With root, eBPF measures them.
Under sudo, COMMAND runs as you and the files are yours:
  sudo -E env PATH=\"$PATH\" whyidle record --out run1 -- python train.py")]
pub struct Args {
    /// The folder, or s3://, gs:// or az:// URL, to write to. Many recordings can share one
    #[arg(long, env = "WHYIDLE_DATA", value_name = "DATA")]
    out: PathBuf,
    /// The driver's libnvidia-ml.so.1, if the loader does not find it
    #[arg(long, value_name = "FILE")]
    nvml_lib: Option<PathBuf>,
    /// The price of one GPU for one hour
    #[arg(long, value_parser = whyidle_queries::parse_price, allow_negative_numbers = true)]
    price: Option<f64>,
    /// A label for the run; can be repeated. team, namespace and workload fill those columns
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label)]
    label: Vec<(String, String)>,
    /// The cluster to store it under
    #[arg(long, env = "WHYIDLE_CLUSTER", value_name = "NAME", default_value = "default", value_parser = parse_name)]
    cluster: String,
    /// The host to store it under [default: this machine's name]
    #[arg(long, env = "WHYIDLE_HOST", value_name = "NAME", value_parser = parse_name)]
    host: Option<String>,
    /// Time CUDA's synchronize and allocation calls. Use it when a job works while its GPU does
    #[arg(long)]
    cuda_probes: bool,
    #[command(flatten)]
    servers: whyidle_agent::servers::Flags,
    #[command(flatten)]
    marks: whyidle_agent::marks::Flags,
    /// Print no summary
    #[arg(long)]
    quiet: bool,
    /// The job, with its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.into(), value.into()))
        .ok_or("a label is KEY=VALUE, such as team=vision")
}

pub fn run(args: &Args) -> ! {
    let user = User::behind_sudo();
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]);
    if let Some(user) = &user {
        user.adopt(&mut command);
    }
    signals::survive_file_size_limit();
    let host = args.host.clone().unwrap_or_else(host_name);
    let origin = Origin { cluster: args.cluster.clone(), host };
    let prepared = catch_unwind(AssertUnwindSafe(|| prepare(args, &origin, user.clone())));
    let recorder =
        prepared.unwrap_or_else(|_| Err(anyhow!("the recorder crashed; please report this")));
    let recorder =
        recorder.inspect_err(|error| say(&format!("the command runs unrecorded: {error:#}")));

    let mut relay = Relay::install(&mut command);
    let spawned = match recorder {
        Ok(recorder) => recorder.spawn(&mut command).map(|(child, running)| (child, Some(running))),
        Err(_) => command.spawn().map(|child| (child, None)),
    };
    let (child, running) = spawned.unwrap_or_else(|error| refuse(args, &error, user.is_some()));
    let exit = relay.wait(child);
    match running.map(|running| running.finish(exit.code())).transpose() {
        Ok(Some(recorded)) if !args.quiet => {
            summary::print(args.out.clone(), origin, recorded, &mut relay);
        }
        Ok(_) => {}
        Err(error) => say(&format!("{error:#}")),
    }
    exit.now()
}

fn prepare(args: &Args, origin: &Origin, user: Option<User>) -> Result<Recorder> {
    let options = Options {
        data: Data::parse(&args.out)?,
        origin: origin.clone(),
        nvml_process: nvml_process(args.nvml_lib.as_deref()),
        workload: whyidle_agent::workload_name(&args.command),
        labels: args.label.clone(),
        price_per_hour: args.price,
        cuda_probes: args.cuda_probes,
        user,
        warn: say,
    };
    Recorder::prepare_with(options, Sources::of_command(&args.servers, &args.marks))
}

/// Exits as a shell does when it cannot start a command.
fn refuse(args: &Args, error: &io::Error, under_sudo: bool) -> ! {
    let is_missing = error.kind() == io::ErrorKind::NotFound;
    let advice = match (is_missing, under_sudo) {
        (true, true) => {
            "sudo resets PATH, so give the full path or use `sudo -E env PATH=\"$PATH\" whyidle ...`"
        }
        (true, false) => "check its name and your PATH",
        (false, _) => "check that it is a program which you may run",
    };
    say(&format!("cannot run {}: {error}; {advice}", args.command[0].display()));
    process::exit(if is_missing { 127 } else { 126 })
}
