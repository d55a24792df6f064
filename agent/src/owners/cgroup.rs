//! Whose a process is, by its cgroups. Nothing here reads a file.
//!
//! Only the parts of a path are matched, never its start: a cgroup namespace hides the start, and
//! nested clusters add to it.

/// Services in which people log in, or which start unrelated programs.
const SHARED_SERVICES: [&str; 12] = [
    "user@",
    "ssh.",
    "sshd.",
    "ssh@",
    "sshd@",
    "getty@",
    "serial-getty@",
    "cron.",
    "crond.",
    "atd.",
    "rc-local.",
    "slurmd.",
];
const LOGIN_SCOPES: [&str; 6] =
    ["session-", "init.", "vte-spawn-", "tmux-spawn-", "ptyxis-spawn-", "app-"];

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Place {
    /// The root, a slice, a login session, or the agent's own cgroup: unrelated programs share it.
    #[default]
    Shared,
    /// A systemd unit, or a form that is not known. `unit` is the innermost unit in the path.
    Cgroup {
        hierarchy: u32,
        path: String,
        unit: Option<String>,
    },
    Container(Container),
    /// `id` is the job's number, or else its SLUID.
    Slurm {
        id: String,
        uid: Option<u32>,
        step: Option<String>,
    },
    /// `uid` is 32 lower-case hex digits.
    Pod {
        uid: String,
        container: Option<Container>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Container {
    /// 64 hex digits.
    pub id: String,
    /// The cgroup is that of the container's conmon.
    pub is_monitor: bool,
}

impl Place {
    /// From the text of the process's `/proc/PID/cgroup`, and of the agent's. Whatever the agent
    /// itself runs in owns nothing.
    pub fn of(cgroups: &str, agents: &str) -> Self {
        let place = |(hierarchy, path)| {
            let agents = lines(agents).find(|(own, _)| *own == hierarchy).map(|(_, path)| path);
            Self::at(hierarchy, path, agents.unwrap_or_default())
        };
        // On a hybrid host, only some hierarchies may name the container.
        lines(cgroups).map(place).max_by_key(Self::precision).unwrap_or_default()
    }

    fn at(hierarchy: u32, path: &str, agents: &str) -> Self {
        let names: Vec<_> = path.split('/').collect();
        let common = names.iter().zip(agents.split('/')).take_while(|(a, b)| **a == *b).count();
        let own = &names[common..];
        // The outermost owner is the one that was given the GPU.
        let scheduled = (common..names.len()).find_map(|at| {
            let (above, below) = (&names[..at], &names[at + 1..]);
            pod(names[at], below).or_else(|| slurm_job(above, names[at], below))
        });
        let contained = || own.iter().find_map(|name| container(name)).map(Self::Container);
        scheduled.or_else(contained).unwrap_or_else(|| match own.last() {
            Some(last) if !is_shared(last) => {
                let unit = own.iter().rfind(|name| is_unit(name) && !is_shared(name));
                Self::Cgroup { hierarchy, path: path.into(), unit: unit.map(|unit| (*unit).into()) }
            }
            _ => Self::Shared,
        })
    }

    fn precision(&self) -> (u8, usize) {
        match self {
            Self::Shared => (0, 0),
            Self::Cgroup { path, .. } => (1, path.len()),
            Self::Container(_) => (2, 0),
            Self::Slurm { uid, step, .. } => (3, uid.iter().count() + step.iter().count()),
            Self::Pod { container, .. } => (4, container.iter().count()),
        }
    }

    pub fn container(&self) -> Option<&Container> {
        match self {
            Self::Container(container) => Some(container),
            Self::Pod { container, .. } => container.as_ref(),
            _ => None,
        }
    }
}

/// Whether a process is in the cgroup `outer`, or below it.
pub fn is_within(cgroups: &str, hierarchy: u32, outer: &str) -> bool {
    let mut rests = lines(cgroups).filter(|(id, _)| *id == hierarchy);
    let rest = rests.find_map(|(_, path)| path.strip_prefix(outer));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The hierarchies and paths in `/proc/PID/cgroup`. A path can hold colons.
fn lines(text: &str) -> impl Iterator<Item = (u32, &str)> {
    text.lines().filter_map(|line| {
        let (hierarchy, rest) = line.split_once(':')?;
        let path = rest.split_once(':')?.1;
        Some((hierarchy.parse().ok()?, path.strip_suffix(" (deleted)").unwrap_or(path)))
    })
}

/// `pod<UID>`, `kubepods-…-pod<UID>.slice`, or that with `:RUNTIME:<ID>`.
fn pod(name: &str, below: &[&str]) -> Option<Place> {
    let slice = name.split(':').next()?;
    let (before, uid) = slice.strip_suffix(".slice").unwrap_or(slice).rsplit_once("pod")?;
    let uid = uid.replace(['-', '_'], "").to_ascii_lowercase();
    let is_kubelets = before.is_empty() || (before.contains("kubepods") && before.ends_with('-'));
    let container = || [name].iter().chain(below).find_map(|name| container(name));
    (is_kubelets && is_hex(&uid, 32)).then(|| Place::Pod { uid, container: container() })
}

/// `<ID>`, or `RUNTIME-<ID>.scope` and its like.
fn container(name: &str) -> Option<Container> {
    let name = name.strip_suffix(".scope").unwrap_or(name);
    let (runtime, id) = name.rsplit_once(['-', ':']).unwrap_or(("", name));
    is_hex(id, 64).then(|| Container { id: id.into(), is_monitor: runtime.ends_with("conmon") })
}

/// `job_<J>`, or from Slurm 26.05 a SLUID.
fn slurm_job(above: &[&str], name: &str, below: &[&str]) -> Option<Place> {
    let parent = above.last()?;
    let uid = parent.strip_prefix("uid_").and_then(|uid| uid.parse().ok());
    let is_slurms = uid.is_some() || above.iter().any(|name| name.contains("slurm"));
    let number = name.strip_prefix("job_").and_then(|id| id.parse::<u64>().ok());
    let id = match number {
        Some(number) if is_slurms => number.to_string(),
        _ if parent.ends_with("slurmstepd.scope") && !["", "system"].contains(&name) => name.into(),
        _ => return None,
    };
    let step = below.first().and_then(|name| name.strip_prefix("step_")).map(Into::into);
    Some(Place::Slurm { id, uid, step })
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_unit(name: &str) -> bool {
    name.ends_with(".service") || name.ends_with(".scope")
}

fn is_shared(name: &str) -> bool {
    let is = |prefixes: &[&str], ending| {
        name.ends_with(ending) && prefixes.iter().any(|prefix| name.starts_with(prefix))
    };
    // From inside a cgroup namespace, the root is a row of `..`.
    ["", ".."].contains(&name)
        || name.ends_with(".slice")
        || is(&SHARED_SERVICES, ".service")
        || is(&LOGIN_SCOPES, ".scope")
}

#[cfg(test)]
mod tests;
