use std::process::{Command, Stdio};

use super::*;
use crate::Sources;
use crate::owners::cgroup::Place;
use crate::proc::parse::Stat;

fn without_sources(start_ns: u64) -> Scope {
    let mut sources = Sources::default();
    (sources.slurm.is_enabled, sources.docker.is_enabled) = (false, false);
    sources.kubernetes.mode = crate::owners::kubernetes::Mode::Off;
    Scope::new(Owners::start(&sources, "test", |_| ()), (Clock::read(), start_ns), |_| ())
}

#[test]
fn a_job_is_let_go_only_after_an_hour_without_a_gpu_and_then_comes_back_as_another_run() {
    let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let (pid, start_ns) = (child.id() as i32, clock::now_ns());
    let (mut scope, mut census) = (without_sources(start_ns), Census::default());
    let mut runs_at = |minutes: u64, holds: bool| {
        let now_ns = start_ns + minutes * 60 * SECOND_NS;
        let adopted = scope.admit(holds.then_some(pid).into_iter(), now_ns, &mut census).adopt;
        scope.review(now_ns, &mut census);
        (Vec::from_iter(scope.jobs.iter().map(|job| job.row.run.clone())), adopted)
    };
    let (first, adopted) = runs_at(0, true);
    assert_eq!((first.len(), adopted), (1, vec![pid]));
    assert_eq!(runs_at(50, true), (first.clone(), vec![]));
    assert_eq!(runs_at(100, false).0, first);
    assert_eq!(runs_at(111, false).0.len(), 0);
    assert_eq!(runs_at(200, true), (vec![format!("{}-2", first[0])], vec![pid]));
    child.wait().unwrap();
}

#[test]
fn an_ended_run_is_kept_until_a_flush_is_not_lost() {
    let mut scope = without_sources(0);
    let mut job = Job::new(Tie::Kin(Kin::Group(1)), Default::default(), 0, 0);
    job.end(10 * SECOND_NS);
    scope.ended.push(job);
    let origin = whyidle_pipeline::Origin { cluster: "c".into(), host: "h".into() };
    let kept = [(12, false), (60, true), (900, true), (902, false)].map(|(second, repeat)| {
        let (clock, now_ns) = (Clock::with_offset(0), second * SECOND_NS);
        let flush = Flush { clock, now_ns, start_ns: 0, from_ns: 0, to_ns: now_ns, repeat };
        scope.flush(&flush, &mut Evidence::new("id", &origin));
        scope.ended.len()
    });
    assert_eq!(kept, [1, 1, 1, 0]);
}

#[test]
fn a_container_that_was_given_no_gpu_starts_shortly_before_its_holder() {
    let (mut scope, now_ns) = (without_sources(0), 90_000 * SECOND_NS);
    let ticks = |second| second * procfs::ticks_per_second();
    // No process has these pids.
    for (pid, second) in [(i32::MAX - 2, 1000), (i32::MAX - 1, 89_900), (i32::MAX, 89_990)] {
        let stat = Stat { start_ticks: ticks(second), name: "a".into(), ..Stat::default() };
        let place = Place::of(&format!("0::/docker/{}", "a".repeat(64)), "");
        scope.processes.insert(pid, table::Entry { stat, place, ..Default::default() });
    }
    for holders in [&[i32::MAX][..], &[]] {
        scope.renew_owned(holders, now_ns, &Census::default());
        assert!(
            scope.jobs[0].started_ns.abs_diff(crate::census::start_ns(ticks(89_900))) < SECOND_NS
        );
    }
}
