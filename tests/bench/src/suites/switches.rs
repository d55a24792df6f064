//! The time that each tracer adds to a context switch.

use anyhow::{Result, ensure};
use whyidle_testkit::job::Job;

use crate::bench::Bench;
use crate::daemon::{Host, check_traced};
use crate::figure::Figure;
use crate::peer::Peer;
use crate::row::Row;
use crate::{empty_hooks, parts, run_time};

/// Threads, and the descriptors that each waits on in turn.
const SIZES: [(usize, usize); 3] = [(2, 1), (20, 1), (2, 2)];
/// The quickest of so many bursts counts: whatever else the machine does only adds.
const BURSTS: usize = 9;

#[derive(Clone, Copy)]
enum Arm {
    Off,
    Empty,
    Peer(&'static str),
    Whyidle,
}

/// Nanoseconds for each switch.
struct Times {
    cpu: f64,
    bpf: f64,
    /// Of a twin that the tracer was not asked to follow.
    untraced_cpu: f64,
    untraced_bpf: f64,
}

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (threads, sites) in &SIZES[..if bench.is_smoke { 1 } else { SIZES.len() }] {
        rows.extend(of_ring(bench, *threads, *sites)?);
    }
    Ok(rows)
}

fn of_ring(bench: &Bench, threads: usize, sites: usize) -> Result<Vec<Row>> {
    let host = Host::new(bench, 1)?;
    let ring = || parts::command(["ping-pong", &threads.to_string(), &sites.to_string()]);
    let mut rings = Rings {
        traced: Job::spawn(host.give(&mut ring()?, 0)).ready(),
        untraced: Job::spawn(ring()?.env_remove("CUDA")).ready(),
        switches: if bench.is_smoke { 200 } else { 5_000 },
    };
    let arms = [Arm::Off, Arm::Empty, Arm::Peer("offcputime"), Arm::Peer("runqlat"), Arm::Whyidle];
    let [off, empty, offcputime, runqlat, whyidle] = bench.interleave(arms, |arm| match *arm {
        Arm::Off => rings.time(None),
        Arm::Empty => {
            let _hooks = empty_hooks::attach()?;
            rings.time(Some(std::process::id()))
        }
        Arm::Peer(name) => {
            let peer = Peer::start(name, rings.traced.child.id())?;
            let times = rings.time(Some(peer.child.id()))?;
            peer.stop().map(|()| times)
        }
        Arm::Whyidle => {
            let agent = host.start_agent(bench, &[])?;
            agent.wait_for("whyidle_agent_traced_threads", |count| count > 0.0);
            let times = rings.time(Some(agent.pid()))?;
            check_traced(&agent, threads)?;
            let runs = agent.metric("whyidle_agent_runs");
            ensure!(runs == Some(1.0), "the agent follows {runs:?} runs, not the one holder");
            agent.stop();
            Ok(times)
        }
    })?;

    let waits = if sites == 1 { "" } else { ", two waits in turn" };
    let row =
        |measure: &str, figure| Row::new(format!("{threads} threads{waits}: {measure}"), figure);
    let mut rows = vec![row("a switch with no tracer, ns", Figure::of(&off, |it| it.cpu))];
    let added =
        |arm: &[Times]| Vec::from_iter(arm.iter().zip(&off).map(|(on, off)| on.cpu - off.cpu));
    for (name, arm) in [("offcputime", &offcputime), ("runqlat", &runqlat), ("whyidle", &whyidle)] {
        rows.push(row(&format!("added by {name}, ns"), Figure::of(&added(arm), |ns| *ns)));
        rows.push(row(&format!("BPF run time of {name}, ns"), Figure::of(arm, |it| it.bpf)));
    }
    let by_time = Figure::of_pairs(&added(&whyidle), &added(&offcputime), |we, peer| we / peer);
    let by_count = Figure::of_pairs(&whyidle, &offcputime, |we, peer| we.bpf / peer.bpf);
    let untraced = |arm| Figure::of(arm, |it: &Times| it.untraced_bpf);
    let slowed = Figure::of_pairs(&whyidle, &off, |on, off| on.untraced_cpu - off.untraced_cpu);
    let own = Figure::of_pairs(&whyidle, &empty, |we, empty| we.untraced_bpf - empty.untraced_bpf);
    rows.extend([
        row("whyidle over offcputime, by added time", by_time).at_most(0.25),
        row("whyidle over offcputime, by BPF run time", by_count).at_most(0.25),
        row("untraced, added by whyidle, ns", slowed),
        row("untraced, BPF run time of two empty programs, ns", untraced(&empty)),
        row("untraced, BPF run time of offcputime, ns", untraced(&offcputime)),
        row("untraced, BPF run time of runqlat, ns", untraced(&runqlat)),
        row("untraced, BPF run time of whyidle, ns", untraced(&whyidle)).at_most(100.0),
        row("untraced, BPF run time of whyidle less that of the empty programs, ns", own),
    ]);
    Ok(rows)
}

struct Rings {
    traced: Job,
    untraced: Job,
    switches: usize,
}

impl Rings {
    fn time(&mut self, tracer: Option<u32>) -> Result<Times> {
        let switches = self.switches;
        let time = |ring: &mut Job| -> Result<(f64, f64)> {
            let mut burst = || -> Result<f64> {
                ring.tell(&switches.to_string());
                Ok(ring.line().parse()?)
            };
            let (mut cpu, mut bpf) = (f64::INFINITY, f64::INFINITY);
            for _ in 0..BURSTS {
                cpu = cpu.min(burst()?);
                // The arm with no tracer does as many bursts, so that it is as warm.
                let counted = match tracer {
                    Some(pid) => run_time::of_programs(pid, &mut burst)?.0,
                    None => burst().map(|_| 0.0)?,
                };
                bpf = bpf.min(counted / switches as f64);
            }
            Ok((cpu, bpf))
        };
        let ((cpu, bpf), (untraced_cpu, untraced_bpf)) =
            (time(&mut self.traced)?, time(&mut self.untraced)?);
        Ok(Times { cpu, bpf, untraced_cpu, untraced_bpf })
    }
}
