//! What `whyidle` and `whyidle-agent` both need to know about themselves and their host.

use std::borrow::Cow;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
pub(crate) use whyidle_metrics::is_active;

/// The hidden subcommand that calls [`serve_nvml`](crate::serve_nvml).
pub const NVML_SUBCOMMAND: &str = "internal-nvml";
/// Percent-encoded, a longer name would not fit in a file name.
const MAX_NAME_BYTES: usize = 80;

/// Checks the name of a cluster or a host.
pub fn parse_name(text: &str) -> Result<String, String> {
    let fits = (1..=MAX_NAME_BYTES).contains(&text.len());
    fits.then(|| text.into()).ok_or(format!("a name has 1 to {MAX_NAME_BYTES} bytes"))
}

pub fn host_name() -> String {
    let name = nix::unistd::gethostname().ok().and_then(|name| name.into_string().ok());
    name.filter(|name| !name.is_empty()).unwrap_or("unnamed".into())
}

/// Still this very program after an upgrade has replaced its file.
pub fn this_program(subcommand: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("whyidle").arg(subcommand);
    command
}

pub fn nvml_process(library: Option<&Path>) -> Command {
    let mut command = this_program(NVML_SUBCOMMAND);
    command.arg("--").args(library).env_remove("NOTIFY_SOCKET");
    command
}

/// Tracing takes descriptors for each CPU, and a service usually starts with a limit of 1,024.
pub(crate) fn raise_descriptor_limit() {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}

/// One line that a terminal only shows.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_active) {
        return text.into();
    }
    let spell = |c: char| if is_active(c) { c.escape_default().to_string() } else { c.into() };
    text.chars().map(spell).collect::<String>().into()
}
