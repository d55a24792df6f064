//! Names the run of a job that the daemon has found.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use whyidle_pipeline::tables::Run;

use super::kin::{self, Kin, Processes};
use crate::clock::SECOND_NS;
use crate::owners::cgroup::Place;
use crate::patience::within;
use crate::{census, host, user, workload};

/// A service can be up for weeks before it starts a holder, and has not waited for the GPU so long.
pub const LONGEST_LEAD_NS: u64 = 600 * SECOND_NS;
/// A process that is stuck in a page fault keeps its arguments locked, and users may be in LDAP.
const PATIENCE: Duration = Duration::from_millis(500);
/// Programs that only start the one that matters.
const WRAPPERS: [&str; 16] = [
    "sh",
    "bash",
    "dash",
    "zsh",
    "ash",
    "sudo",
    "su",
    "env",
    "nohup",
    "time",
    "timeout",
    "tini",
    "docker-init",
    "dumb-init",
    "systemd",
    "slurmstepd",
];

/// The run's row without its times, and when it started.
pub fn describe(kin: &Kin, holder: i32, members: &[i32], processes: &Processes) -> (Run, u64) {
    let start_ticks = |pid: &i32| processes[pid].stat.start_ticks;
    let started_ns = start_ns(start_ticks(&holder), members.iter().map(start_ticks));

    // The same for two agents at once, and after a restart if that process still lives.
    let oldest = members.iter().map(|pid| (start_ticks(pid), *pid)).min();
    let (oldest_ticks, oldest) = oldest.unwrap_or_default();
    let hash =
        host::fingerprint(&format!("{} {oldest_ticks}", host::boot_id().unwrap_or_default()), 5);
    let service = unit_of(&processes[&holder].place).filter(|unit| unit.ends_with(".service"));
    let row = Run {
        run: format!("job-{oldest}-{hash}"),
        kind: if kin.is_cgroup() { "cgroup" } else { "group" }.into(),
        workload: service.map_or_else(|| command(holder, members, processes), Into::into),
        user_name: user_of(holder),
        ..Run::default()
    };
    (row, started_ns)
}

/// When a run that was given no GPU began to wait for one, from its processes' starts in ticks.
pub fn start_ns(holder: u64, members: impl Iterator<Item = u64>) -> u64 {
    let holder_ns = census::start_ns(holder);
    let starts = members.map(census::start_ns).filter(|ns| ns + LONGEST_LEAD_NS >= holder_ns);
    starts.min().unwrap_or(holder_ns)
}

/// The unit that the cgroup is in, and the cgroup itself unless it is that unit's.
pub fn labels(place: &Place) -> BTreeMap<String, String> {
    let Place::Cgroup { path, unit, .. } = place else { return BTreeMap::new() };
    let all = [("unit", unit.as_ref()), ("cgroup", unit_of(place).is_none().then_some(path))];
    all.into_iter().filter_map(|(key, value)| Some((key.into(), value?.clone()))).collect()
}

/// The unit whose own cgroup this is.
fn unit_of(place: &Place) -> Option<&str> {
    let Place::Cgroup { path, unit, .. } = place else { return None };
    unit.as_deref().filter(|unit| path.rsplit('/').next() == Some(unit))
}

/// The name of the program that started the holder, among the job's.
pub fn command(holder: i32, members: &[i32], processes: &Processes) -> String {
    let is_inside = |pid: &i32| *pid == holder || members.contains(pid);
    let inside = kin::lineage(holder, processes).take_while(|(pid, _)| is_inside(pid));
    let (pids, names): (Vec<_>, Vec<_>) =
        inside.map(|(pid, entry)| (pid, entry.stat.name.clone())).unzip();
    let commands = within(PATIENCE, || Vec::from_iter(pids.into_iter().map(name_of_command)));
    let commands = commands.into_iter().flatten().chain(std::iter::repeat(None));
    outermost(names.into_iter().zip(commands).collect())
}

pub fn user_of(pid: i32) -> Option<String> {
    let uid = procfs::process::Process::new(pid).and_then(|process| process.status()).ok()?.ruid;
    Some(within(PATIENCE, move || user::name_of_id(uid)).unwrap_or(uid.to_string()))
}

/// Of the holder and its ancestors, the topmost that is more than a wrapper: as a shell that runs
/// a script is. Each comes as the kernel names it, and as its command line does.
fn outermost(line: Vec<(String, Option<String>)>) -> String {
    let is_more = |(own, command): &(String, Option<String>)| {
        !WRAPPERS.contains(&&**own)
            || (own.ends_with("sh") && command.as_ref().is_some_and(|name| name.ends_with(".sh")))
    };
    let (own, command) = line.iter().rfind(|names| is_more(names)).unwrap_or(&line[0]).clone();
    command.unwrap_or(own)
}

fn name_of_command(pid: i32) -> Option<String> {
    let line = std::fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    let words = line.split(|byte| *byte == 0).map(|word| OsString::from_vec(word.to_vec()));
    let words: Vec<_> = words.collect();
    // A program that sets its own title puts all of it, arguments too, into the first word.
    let is_title = words[0].as_encoded_bytes().iter().any(u8::is_ascii_whitespace);
    Some(workload::name(&words)).filter(|name| !is_title && !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_names_its_steps_and_a_bare_wrapper_does_not() {
        for (parent, command, expected) in [
            ("bash", "bash pipe.sh", "bash pipe.sh"),
            ("bash", "bash", "python prep.py"),
            ("timeout", "timeout prep.py", "python prep.py"),
        ] {
            let line = [("python", "python prep.py"), (parent, command)];
            assert_eq!(
                outermost(line.map(|(own, name)| (own.into(), Some(name.into()))).into()),
                expected
            );
        }
    }
}
