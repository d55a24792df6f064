//! Slurm's jobs, from their cgroups and their processes' environments. No controller is asked.

mod variables;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use self::variables::Variables;
use super::cgroup::Place;
use super::inventory::{Device, Order};
use super::{Claim, Labels, Owner, Process, Profile};
use crate::clock::{self, SECOND_NS};
use crate::patience::{Later, attempt};
use crate::{census, user};

/// For all jobs together. A process that is stuck in a page fault keeps its environment locked.
const PATIENCE: Duration = Duration::from_millis(100);
const NAME_PATIENCE: Duration = Duration::from_secs(2);
/// A process this young may not have started the job's program yet.
const YOUNG_NS: u64 = 5 * SECOND_NS;
const READS_PER_SURVEY: usize = 32;

#[derive(Clone)]
pub struct Settings {
    pub is_enabled: bool,
    pub gpu_order: Order,
}

impl Default for Settings {
    fn default() -> Self {
        Self { is_enabled: true, gpu_order: Order::default() }
    }
}

type Step = Option<String>;

struct Reading {
    step: Step,
    uid: Option<u32>,
    variables: Result<Variables, ErrorKind>,
}

#[derive(Default)]
struct Job {
    /// From its cgroup, or else the first that any of its processes had.
    number: Option<u64>,
    /// Not root's, which also runs parts of others' jobs.
    uid: Option<u32>,
    is_roots: bool,
    account_name: Option<Later<String>>,
    variables: Variables,
    /// A step's GPUs stay the job's when the step ends.
    shares: BTreeMap<Device, (u32, Option<&'static str>)>,
    known_steps: HashSet<Step>,
    tried: HashSet<(i32, u64)>,
    reading: Option<(Later<Vec<Reading>>, Instant)>,
    is_refused: bool,
}

pub struct Slurm {
    settings: Settings,
    jobs: HashMap<String, Job>,
    has_seen_a_job: bool,
}

impl Slurm {
    pub fn new(settings: Settings) -> Self {
        Self { settings, jobs: HashMap::new(), has_seen_a_job: false }
    }

    pub fn is_on(&self) -> bool {
        self.settings.is_enabled
    }

    pub fn has_jobs(&self) -> bool {
        !self.jobs.is_empty()
    }

    pub fn survey(&mut self, found: &HashMap<Owner, Vec<Process>>) {
        let deadline = Instant::now() + PATIENCE;
        self.jobs.retain(|id, _| found.contains_key(&Owner::Slurm(id.clone())));
        for (owner, processes) in found.iter().filter(|_| self.settings.is_enabled) {
            let Owner::Slurm(id) = owner else { continue };
            self.has_seen_a_job = true;
            let mut job = self.jobs.remove(id).unwrap_or_default();
            job.number = id.parse().ok().or(job.number);
            if job.reading.is_none() {
                job.read(processes, deadline);
            }
            job.learn(self.settings.gpu_order, deadline);
            // A job cannot take another's id by setting a variable.
            let is_taken = |number: u64| {
                found.contains_key(&Owner::Slurm(number.to_string()))
                    || self.jobs.values().any(|other| other.number == Some(number))
            };
            job.number = job.number.or(job.variables.job_id().filter(|id| !is_taken(*id)));
            self.jobs.insert(id.clone(), job);
        }
    }

    pub fn is_awaited(&self, id: &str) -> bool {
        let job = self.jobs.get(id).filter(|job| job.number.is_none());
        job.and_then(|job| job.reading.as_ref()).is_some_and(|(_, at)| at.elapsed() < NAME_PATIENCE)
    }

    pub fn claims(&self) -> Vec<Claim> {
        let claims = self.jobs.iter().flat_map(|(id, job)| {
            job.shares.iter().map(|(device, &(units, sharing))| Claim {
                owner: Owner::Slurm(id.clone()),
                device: device.clone(),
                units,
                sharing,
                earliest_ns: 0,
            })
        });
        claims.collect()
    }

    pub fn profile(&self, id: &str) -> Profile {
        let unknown = Job { number: id.parse().ok(), ..Job::default() };
        let job = self.jobs.get(id).unwrap_or(&unknown);
        Profile {
            run: format!("slurm-{}", job.number.map_or(id.into(), |number| number.to_string())),
            workload: job.variables.job_name(),
            user_name: job.user(),
            labels: job.variables.labels(job.number, job.user()),
            ..Profile::default()
        }
    }

    /// `None` until there has been a job.
    pub fn state(&self) -> Option<Result<(), String>> {
        let problem = "the environment of Slurm jobs cannot be read, so their names, accounts and GPUs are unknown; give the agent CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH";
        let is_refused = self.jobs.values().any(|job| job.is_refused);
        self.has_seen_a_job.then(|| if is_refused { Err(problem.into()) } else { Ok(()) })
    }
}

impl Job {
    /// Each step is read once, from its oldest process that has Slurm's variables: `slurmstepd`
    /// started that one, and later ones get whatever the user's script has set.
    fn read(&mut self, processes: &[Process], deadline: Instant) {
        let living: HashSet<_> = processes.iter().map(|one| (one.pid, one.start_ticks)).collect();
        self.tried.retain(|one| living.contains(one));
        let (mut due, mut steps, now_ns) = (Vec::new(), HashSet::new(), clock::now_ns());
        for process in processes {
            let Place::Slurm { uid, step, .. } = process.place else { continue };
            self.uid = uid.filter(|uid| *uid != 0).or(self.uid);
            steps.insert(step);
            let identity = (process.pid, process.start_ticks);
            if process.name != "slurmstepd"
                && due.len() < READS_PER_SURVEY
                && !self.known_steps.contains(step)
                && !self.tried.contains(&identity)
            {
                let is_old = census::start_ns(process.start_ticks) + YOUNG_NS < now_ns;
                self.tried.extend(is_old.then_some(identity));
                due.push((process.pid, step.clone()));
            }
        }
        self.known_steps.retain(|step| steps.contains(step));
        if !due.is_empty() {
            let readings = attempt(left_until(deadline), || read_steps(due));
            self.reading = Some((readings, Instant::now()));
        }
    }

    fn learn(&mut self, order: Order, deadline: Instant) {
        let done = self.reading.take_if(|(readings, _)| readings.get().is_some());
        for reading in done.iter().filter_map(|(readings, _)| readings.get()).flatten() {
            let Reading { step, uid, variables } = reading;
            self.uid = self.uid.or(uid.filter(|uid| *uid != 0));
            match variables {
                Ok(variables) if variables.is_of_a_job() => {
                    for (device, units, sharing) in variables.shares(step.as_deref(), order) {
                        let share = self.shares.entry(device).or_insert((units, sharing));
                        share.0 = if share.1 == sharing { share.0.max(units) } else { share.0 };
                    }
                    self.is_roots |= *uid == Some(0);
                    self.variables.fill(variables.clone());
                    self.known_steps.insert(step.clone());
                    self.is_refused = false;
                }
                Err(ErrorKind::PermissionDenied) => self.is_refused = !self.variables.is_of_a_job(),
                _ => {}
            }
        }
        if let (Some(uid), None) = (self.uid, &self.account_name) {
            self.account_name = Some(attempt(left_until(deadline), move || user::name_of_id(uid)));
        }
    }

    /// The uid cannot be forged. The variable serves where this host has no name for it.
    fn user(&self) -> Option<String> {
        let name = self.account_name.as_ref().and_then(|name| name.get());
        let name = name.filter(|name| name.parse::<u32>().is_err()).cloned();
        let name = name.or_else(|| self.variables.user());
        name.or(self.uid.map(|uid| uid.to_string())).or(self.is_roots.then(|| "root".into()))
    }
}

fn left_until(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now())
}

fn read_steps(due: Vec<(i32, Step)>) -> Vec<Reading> {
    let (mut readings, mut known) = (Vec::new(), HashSet::new());
    for (pid, step) in due {
        if known.contains(&step) {
            continue;
        }
        let variables = File::open(format!("/proc/{pid}/environ")).and_then(Variables::read);
        known.extend(variables.as_ref().is_ok_and(Variables::is_of_a_job).then(|| step.clone()));
        let status = procfs::process::Process::new(pid).and_then(|process| process.status());
        let uid = status.ok().map(|status| status.ruid);
        readings.push(Reading { step, uid, variables: variables.map_err(|error| error.kind()) });
    }
    readings
}

/// The labels of the job that this process runs in, if any.
pub fn own_labels(user_name: &str) -> Labels {
    let variables = Variables::of_this_process();
    let labels = variables.job_id().map(|id| variables.labels(Some(id), Some(user_name.into())));
    labels.unwrap_or_default()
}
