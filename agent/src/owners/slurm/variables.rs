//! The few variables of a Slurm job's environment that are kept. The rest is never stored.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read};

use crate::owners::Labels;
use crate::owners::device::DeviceId;
use crate::owners::inventory::{Device, Order};

const KEPT: [&str; 12] = [
    "SLURM_JOB_ID",
    "SLURM_JOB_NAME",
    "SLURM_JOB_ACCOUNT",
    "SLURM_JOB_USER",
    "SLURM_JOB_PARTITION",
    "SLURM_JOB_NUM_NODES",
    "SLURM_JOB_GPUS",
    "SLURM_STEP_GPUS",
    "SLURM_SHARDS_ON_NODE",
    "SLURM_JOBID",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE",
];
/// Linux gives a program at most 6 MiB of arguments and environment.
const MAX_BYTES: u64 = 6 << 20;
const MAX_NAME_CHARS: usize = 256;
const MAX_DEVICES: usize = 256;

#[derive(Clone, Default)]
pub struct Variables(HashMap<&'static str, String>);

/// A device, the job's units of it, and how it is shared.
pub type Share = (Device, u32, Option<&'static str>);

impl Variables {
    /// From the bytes of `/proc/PID/environ`. As for `getenv`, the first of a name counts.
    pub fn read(environ: impl Read) -> io::Result<Self> {
        let mut kept = HashMap::new();
        for entry in BufReader::new(environ.take(MAX_BYTES)).split(0) {
            if let Some((name, value)) = String::from_utf8_lossy(&entry?).split_once('=')
                && let Some(name) = KEPT.into_iter().find(|known| *known == name)
            {
                kept.entry(name).or_insert_with(|| value.to_owned());
            }
        }
        Ok(Self(kept))
    }

    pub fn of_this_process() -> Self {
        let value = |name| Some((name, std::env::var_os(name)?.to_string_lossy().into_owned()));
        Self(KEPT.into_iter().filter_map(value).collect())
    }

    /// Whether Slurm has set any of them.
    pub fn is_of_a_job(&self) -> bool {
        self.0.keys().any(|name| name.starts_with("SLURM_"))
    }

    /// Takes those of `later` that it lacks.
    pub fn fill(&mut self, later: Self) {
        later.0.into_iter().for_each(|(name, value)| _ = self.0.entry(name).or_insert(value));
    }

    pub fn job_id(&self) -> Option<u64> {
        self.number("SLURM_JOB_ID").or(self.number("SLURM_JOBID"))
    }

    pub fn job_name(&self) -> Option<String> {
        self.text("SLURM_JOB_NAME")
    }

    pub fn user(&self) -> Option<String> {
        self.text("SLURM_JOB_USER")
    }

    pub fn labels(&self, job_id: Option<u64>, user: Option<String>) -> Labels {
        let all = [
            ("account", self.text("SLURM_JOB_ACCOUNT")),
            ("job_id", job_id.map(|id| id.to_string())),
            ("partition", self.text("SLURM_JOB_PARTITION")),
            ("user", user),
        ];
        all.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()
    }

    /// What this node has given to the job, as far as a process of this step knows it.
    pub fn shares(&self, step: Option<&str>, order: Order) -> Vec<Share> {
        let is_srun = step.is_none_or(|step| step.parse::<u32>().is_ok());
        let is_batch = !is_srun || step.is_none();
        // `srun` hands the first node's SLURM_JOB_GPUS on to every node, and `sbatch` the
        // SLURM_STEP_GPUS of the step that called it.
        let is_alone = self.number("SLURM_JOB_NUM_NODES").is_none_or(|nodes| nodes <= 1);
        let of_step = self.list("SLURM_STEP_GPUS").filter(|_| is_srun);
        let of_job = || self.list("SLURM_JOB_GPUS").filter(|_| is_batch || is_alone);
        let Some(numbers) = of_step.or_else(of_job) else { return Vec::new() };
        // Its numbers count from 0 inside the job. But it alone has the UUIDs of MIG slices.
        let visible = self.list("CUDA_VISIBLE_DEVICES").filter(|all| all.len() == numbers.len());
        let device = |(at, number): (usize, &&str)| {
            let uuid = visible.as_ref().map(|all| all[at]).filter(|id| id.starts_with("MIG-"));
            let listed = number.parse().ok().map(|position| Device::Listed { position, order });
            let named = |id| DeviceId::parse(id).map(Device::Id);
            uuid.and_then(named).or(listed).or_else(|| named(number))
        };
        let shards = self.number("SLURM_SHARDS_ON_NODE").filter(|shards| *shards > 0);
        let (units, sharing) = match (shards, self.number("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE")) {
            (Some(shards), _) => (shards.div_ceil(numbers.len() as u64), Some("time-slicing")),
            (_, Some(percent @ 1..=100)) => (percent, Some("mps")),
            _ => (1, None),
        };
        let units = units.try_into().unwrap_or(u32::MAX);
        numbers.iter().enumerate().filter_map(device).map(|one| (one, units, sharing)).collect()
    }

    fn text(&self, name: &str) -> Option<String> {
        let text = self.0.get(name).filter(|text| !text.is_empty())?;
        Some(text.chars().take(MAX_NAME_CHARS).collect())
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.0.get(name)?.trim().parse().ok()
    }

    fn list(&self, name: &str) -> Option<Vec<&str>> {
        let text = self.0.get(name).filter(|text| !text.is_empty())?;
        let items = text.split(',').map(str::trim).take(MAX_DEVICES);
        Some(items.map(|item| if item.len() > MAX_NAME_CHARS { "" } else { item }).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(words: &str) -> Variables {
        Variables::read(words.replace(' ', "\0").as_bytes()).unwrap()
    }

    #[test]
    fn only_listed_variables_are_kept() {
        let environ = b"TOKEN=s\0SLURM_JOB_NAME=a=\xff b\0SLURM_JWT=s\0junk\0SLURM_JOB_NAME=c\0";
        let found = Variables::read(&environ[..]).unwrap();
        assert_eq!((found.0.len(), found.job_name().unwrap().as_str()), (1, "a=\u{fffd} b"));
        assert!(!read("CUDA_VISIBLE_DEVICES=0").is_of_a_job());
        assert_eq!(read("SLURM_JOB_ID=../1").job_id(), None);
    }

    #[test]
    fn a_step_tells_only_of_this_nodes_gpus() {
        for (step, words, expected) in [
            ("batch", "SLURM_JOB_GPUS=2,3 CUDA_VISIBLE_DEVICES=0,1", "GPU 2 x1, GPU 3 x1"),
            ("batch", "SLURM_JOB_GPUS=2 SLURM_JOB_NUM_NODES=2 SLURM_STEP_GPUS=5", "GPU 2 x1"),
            ("0", "SLURM_JOB_GPUS=2 SLURM_JOB_NUM_NODES=2 SLURM_STEP_GPUS=5", "GPU 5 x1"),
            ("0", "SLURM_JOB_GPUS=2 SLURM_JOB_NUM_NODES=2", ""),
            ("0", "SLURM_JOB_GPUS=2 SLURM_JOB_NUM_NODES=1", "GPU 2 x1"),
            ("batch", "SLURM_JOB_GPUS=0,4 CUDA_VISIBLE_DEVICES=0,MIG-y", "GPU 0 x1, MIG-y x1"),
            ("batch", "SLURM_JOB_GPUS=1 SLURM_SHARDS_ON_NODE=3", "GPU 1 x3 time-slicing"),
            ("0", "SLURM_STEP_GPUS=1 CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=25", "GPU 1 x25 mps"),
            ("batch", "SLURM_JOB_GPUS=NoDevFiles", ""),
            ("batch", "SLURM_JOB_GPUS= SLURM_SHARDS_ON_NODE=1 CUDA_VISIBLE_DEVICES=0", ""),
        ] {
            let text = |(device, units, sharing): Share| {
                format!("{device} x{units} {}", sharing.unwrap_or_default()).trim().to_owned()
            };
            let shares = read(words).shares(Some(step), Order::Index).into_iter().map(text);
            assert_eq!(Vec::from_iter(shares).join(", "), expected, "{words}");
        }
    }
}
