//! Writes a host as its agent would have: through the spool, in a segment for each five minutes.

use anyhow::Result;
use whyidle_pipeline::tables::{Allocation, Process, Recording, SocketSpan, Thread};
use whyidle_pipeline::{Data, Evidence, Spooling, Writer};

use crate::cast::{FEEDER, PORT, Role, WORKER};
use crate::inventory::Inventory;
use crate::plan::{DAY, Host, Life, Minutes, Stint, at, cut};
use crate::replay::Replay;
use crate::seconds::Seconds;

/// It divides a day, so no segment has two dates.
const SEGMENT_MINUTES: i64 = 5;

pub fn write(data: &Data, host: &Host, replay: Option<&Replay>) -> Result<()> {
    // A bucket's default spool is that of this machine's own agent.
    let spool = tempfile::TempDir::with_prefix("whyidle-")?;
    let spooling = Spooling { folder: Some(spool.path().into()), ..Spooling::default() };
    for life in &host.lives {
        let mut writer = Writer::open_with(data, &life.id, &spooling)?;
        for span in cut(&life.span, SEGMENT_MINUTES) {
            writer.append(&segment(host, life, &span, replay))?;
            writer.upload()?;
        }
        writer.finish()?;
    }
    Ok(())
}

fn segment(host: &Host, life: &Life, span: &Minutes, replay: Option<&Replay>) -> Evidence {
    let mut evidence = Evidence::new(&life.id, &host.origin);
    // A row that grows is written again from the same start: the recording's, or the day's.
    let since = life.span.start.max(span.start - span.start % DAY);
    let Inventory { recording, gpus, runs, labels } = Inventory::new(host, span);
    evidence.add([Recording { ts: at(since), ..recording }]).add(gpus).add(runs).add(labels);
    let mut seconds = Seconds::default();
    for (stint, part) in host.stints_in(span) {
        let so_far = stint.span.start.max(since)..part.end;
        evidence.add(stint.pods.iter().map(|pod| Allocation {
            ts: at(so_far.start),
            end_ts: at(so_far.end),
            gpu_uuid: host.gpu_uuids[stint.gpu].clone(),
            mig_uuid: None,
            run: pod.run.clone(),
            units: 1,
            sharing: (stint.pods.len() > 1).then(|| "time-slicing".into()),
            source: "kubelet".into(),
            is_identified: true,
        }));
        if let Some(replay) = replay {
            replay.add(&mut evidence, host, stint, &part);
            continue;
        }
        describe_holder(&mut evidence, life, stint, &part, &so_far);
        part.for_each(|minute| seconds.add_minute(host, stint, minute));
    }
    seconds.move_into(&mut evidence);
    evidence
}

fn describe_holder(
    evidence: &mut Evidence,
    life: &Life,
    stint: &Stint,
    part: &Minutes,
    so_far: &Minutes,
) {
    let Some(pod) = stint.holder() else { return };
    let (ts, process, started_at) = (at(part.start), pod.process, at(stint.span.start));
    let ended_at = (stint.span.end == part.end).then_some(at(part.end));
    let thread = |thread: i64, name: &str| Thread {
        ts,
        thread,
        process,
        tid: 1000 + thread as i32,
        name: name.into(),
        started_at,
        ended_at,
        has_called_cuda: Some(thread == process),
    };
    evidence.add([thread(process, FEEDER)]).add([Process {
        ts,
        process,
        pid: 1000 + process as i32,
        name: Some(FEEDER.into()),
        run: Some(pod.run.clone()),
        traced: true,
        started_at: Some(started_at),
        ended_at,
        traced_at: (stint.span.start < life.span.start).then_some(at(life.span.start)),
        ..Process::default()
    }]);
    if pod.workload.role == Role::Server {
        evidence.add([SocketSpan {
            ts: at(so_far.start),
            end_ts: at(so_far.end),
            thread: process,
            kind: "listen".into(),
            resource: PORT.into(),
            is_answered: false,
        }]);
    } else {
        evidence.add([thread(process + 1, WORKER)]);
    }
}
