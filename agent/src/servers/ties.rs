//! Which holders of GPUs work for which listener.

use std::collections::BTreeMap;

use crate::census::Census;
use crate::clock::SECOND_NS;
use crate::scope::Family;

const REMEMBERED_NS: u64 = 60 * SECOND_NS;

/// Generations up from a listener to the ancestor that it shares with a holder, and down from there.
pub type Path = (usize, usize);

pub struct Holder {
    pub family: Family,
    pub run: Option<String>,
    pub first_ns: u64,
    pub last_ns: u64,
}

/// Those that NVML has listed lately, by their number in the census.
#[derive(Default)]
pub struct Holders(pub BTreeMap<i64, Holder>);

impl Holders {
    pub fn note(&mut self, pids: &[i32], now_ns: u64, census: &mut Census) {
        for pid in pids {
            let number = census.past_holder(*pid, now_ns);
            if let Some(known) = self.0.get_mut(&number) {
                known.last_ns = now_ns;
            } else if let Some(family) = Family::of(*pid) {
                let run = run_of(*pid, census);
                self.0.insert(number, Holder { family, run, first_ns: now_ns, last_ns: now_ns });
            }
        }
    }

    pub fn forget_old(&mut self, now_ns: u64) {
        self.0.retain(|_, holder| now_ns < holder.last_ns + REMEMBERED_NS);
    }
}

pub fn run_of(pid: i32, census: &Census) -> Option<String> {
    let traced = census.living_processes().find(|(own, _)| *own == pid);
    traced.and_then(|(_, run)| run.cloned()).or_else(|| census.run_of(pid))
}

/// A listener that looks for its holders.
#[derive(Clone, Copy)]
pub struct Seeker<'a> {
    pub family: &'a Family,
    pub run: Option<&'a String>,
    /// It has shown a model server's metrics, or is meant to. Else it was only called.
    pub is_scraped: bool,
}

impl Seeker<'_> {
    /// `None` if the holder cannot be working for it.
    fn path_to(&self, holder: &Holder) -> Option<Path> {
        let path = self.family.path_to(&holder.family);
        let is_possible = match path {
            Some((0, 0)) => true,
            // The recorded command's GPU is shown anyway, and is no server's that it calls.
            _ if !self.is_scraped && (holder.run.is_some() || self.family.is_starter) => false,
            // As sshd's sessions do, what has moved to another cgroup leads a life of its own.
            Some((0, _)) => self.is_scraped || self.family.shares_cgroups_with(&holder.family),
            Some((_, 0)) if !holder.family.is_starter => true,
            _ if self.run.is_some() => self.run == holder.run.as_ref(),
            _ => self.family.is_kin_of(&holder.family),
        };
        is_possible.then(|| path.unwrap_or((usize::MAX, 0)))
    }

    /// The nearest holders, with how far up their common ancestor is. One that is nearer to a rival
    /// is the rival's.
    pub fn choose<'h>(
        &self,
        holders: impl Iterator<Item = (&'h i64, &'h Holder)>,
        rivals: &[Seeker],
    ) -> Option<(usize, Vec<(i64, &'h Holder)>)> {
        let candidates = holders.filter_map(|(number, holder)| {
            let path = self.path_to(holder)?;
            let mut others = rivals.iter().filter_map(|rival| rival.path_to(holder));
            let is_taken = self.is_scraped && others.any(|other| other < path);
            (!is_taken).then_some((path.0, *number, holder))
        });
        let candidates: Vec<_> = candidates.collect();
        let nearest = candidates.iter().map(|(up, ..)| *up).min()?;
        let chosen = candidates.into_iter().filter(|(up, ..)| *up == nearest);
        Some((nearest, chosen.map(|(_, number, holder)| (number, holder)).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is a process's pid and its ancestors'. Those below 100 are one group, and the first
    /// listener is the one asked about.
    fn chosen(listeners: &[&[i32]], holders: &[&[i32]], is_scraped: bool) -> Vec<i64> {
        let family = |line: &[i32]| Family::made_up(line, line[0] / 100);
        let holder = |line: &&[i32]| {
            let holder = Holder { family: family(line), run: None, first_ns: 0, last_ns: 0 };
            (i64::from(line[0]), holder)
        };
        let holders: BTreeMap<_, _> = holders.iter().map(holder).collect();
        let families: Vec<_> = listeners.iter().map(|line| family(line)).collect();
        let seekers = families.iter().map(|family| Seeker { family, run: None, is_scraped });
        let seekers: Vec<_> = seekers.collect();
        let found = seekers[0].choose(holders.iter(), &seekers);
        found.into_iter().flat_map(|(_, all)| all).map(|(number, _)| number).collect()
    }

    #[test]
    fn a_listener_has_its_descendants_else_its_nearest_kin_and_never_anothers() {
        let (server, other): (&[_], &[_]) = (&[20, 10, 1], &[30, 10, 1]);
        let workers: [&[_]; 3] = [&[22, 21, 20, 10, 1], &[23, 21, 20, 10, 1], &[31, 30, 10, 1]];
        assert_eq!(chosen(&[server], &workers, true), [22, 23]);
        assert_eq!(chosen(&[other, server], &workers, true), [31]);
        assert_eq!(chosen(&[other, server], &workers[..2], true), [0; 0]);
        // TGI's router is a sibling of its shards.
        let router: &[_] = &[24, 21, 20, 10, 1];
        assert_eq!(chosen(&[router], &workers, true), [22, 23]);
        assert_eq!(chosen(&[router], &[&[200, 1]], true), [0; 0]);
        // A gateway that is scraped leaves a server that it started its own; a caller sees both.
        let gateway: &[_] = &[10, 1];
        assert_eq!(chosen(&[gateway, server], &workers, true), [31]);
        assert_eq!(chosen(&[gateway, server], &workers, false), [22, 23, 31]);
    }
}
