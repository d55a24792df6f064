//! Gives the readings of a log their hosts and UUIDs, and hands them to the store.

use anyhow::Result;
use whyidle_pipeline::Timestamp;

use super::Settings;
use super::collector::Collector;
use super::prefixes::is_task;
use super::spans::Spans;
use crate::import::MAX_NAME_BYTES;
use crate::import::input::{Input, progress};
use crate::import::store::{Store, Stored, recorded_days};

/// Among this many rows of others, one or two of a GPU that was not there at first are damaged.
const TELLING_ROWS: u64 = 50;

/// What to add to the readings' times to make them UTC, in microseconds.
#[derive(Clone, Copy)]
pub enum Shift {
    Known(i64),
    /// From the file's last change, which is later in each copy.
    Guessed(i64),
}

pub fn store(
    log: &mut Collector,
    shift: Shift,
    input: &Input,
    settings: &Settings,
    store: &Store,
) -> Result<Vec<Stored>> {
    name_hosts_of_labels(log, input);
    log.fingerprint.add(log.tick_us.unwrap_or(0).to_le_bytes());
    for seen in &log.gpus.seen {
        log.fingerprint.add(serde_json::to_vec(&(&seen.card.host, &seen.card.about))?);
    }
    let shift_us = match shift {
        Shift::Known(us) => {
            log.fingerprint.add(us.to_le_bytes());
            us
        }
        Shift::Guessed(us) => settle(log, us, input, settings, store),
    };
    let extent_us = log.extent_us.unwrap_or_default();
    let first_us = Some(extent_us.0).filter(|_| log.is_distinctive());
    let Collector { gpus, notes, fingerprint, .. } = log;

    let mut own_host = settings.host.map(String::from);
    if own_host.is_none() && gpus.seen.iter().any(|seen| seen.card.host.is_none()) {
        let earlier = first_us.and_then(|us| store.host_of(fingerprint, Timestamp(us + shift_us)));
        let earlier = earlier.filter(|host| *host != input.host);
        notes.assume(match &earlier {
            Some(host) => format!("the host is {host}, which has these very rows already (--host)"),
            None => format!("the host is {}, from the file's name (--host)", input.host),
        });
        own_host = earlier;
    }
    let own_host = own_host.as_ref().unwrap_or(&input.host);

    let most_rows = gpus.seen.iter().map(|seen| seen.rows).max().unwrap_or(0);
    let mut hosts: Vec<(&str, Spans)> = Vec::new();
    let mut tracks = Vec::new();
    for seen in &gpus.seen {
        if seen.is_late && seen.rows <= 2 && most_rows >= TELLING_ROWS {
            notes.skip("a GPU that no other rows name", seen.rows, seen.first_line, b"");
            log.rows = log.rows.saturating_sub(seen.rows);
            tracks.push(None);
            continue;
        }
        let host = seen.card.host.as_ref().unwrap_or(own_host);
        let at = hosts.iter().position(|(name, _)| name == host).unwrap_or_else(|| {
            hosts.push((host, Spans::new(store.begin(host, fingerprint), log.tick_us)));
            hosts.len() - 1
        });
        let mut gpu = seen.card.about.clone();
        if gpu.gpu_uuid.is_empty() {
            let key = gpu.gpu_index.map(|index| index.to_string()).or(gpu.pci_bus_id.clone());
            gpu.gpu_uuid = store.made_up_uuid(host, &key.unwrap_or_default());
            notes.assume("with no UUIDs, each GPU gets one made of its host and its index".into());
        }
        tracks.push(Some((at, hosts[at].1.track(&gpu.gpu_uuid))));
        hosts[at].1.recording.gpu(gpu);
    }

    let (bar, mut done) = (progress("storing", &input.name, log.rows), 0_u64);
    std::mem::take(&mut log.sorter).drain(|mut reading| {
        done += 1;
        if done.is_multiple_of(1 << 14) {
            bar.set_position(done);
        }
        if !(extent_us.0..=extent_us.1).contains(&reading.us) {
            return Ok(());
        }
        reading.us += shift_us;
        let Some((host, gpu)) = tracks[reading.gpu as usize] else { return Ok(()) };
        hosts[host].1.push(gpu, reading, notes)
    })?;
    let mut stored = Vec::new();
    for (_, mut spans) in hosts {
        spans.finish(notes)?;
        let source = input.name.clone();
        stored.extend(spans.recording.finish()?.map(|one| Stored { source, ..one }));
    }
    Ok(stored)
}

fn name_hosts_of_labels(log: &mut Collector, input: &Input) {
    if !log.has_labels {
        return;
    }
    for host in log.gpus.seen.iter_mut().filter_map(|seen| seen.card.host.as_mut()) {
        if is_task(host.as_bytes()) {
            let room = MAX_NAME_BYTES.saturating_sub(host.len() + 1);
            *host = format!("{}-{host}", &input.host[..input.host.floor_char_boundary(room)]);
        }
    }
    log.notes
        .assume("each label before the lines, as of srun -l or pdsh, is a host (--host)".into());
}

/// The shift of a log without dates: to the day on which DATA has its rows already, else as guessed.
fn settle(
    log: &mut Collector,
    guess_us: i64,
    input: &Input,
    settings: &Settings,
    store: &Store,
) -> i64 {
    let first = Timestamp(log.extent_us.unwrap_or_default().0 + guess_us);
    // Rows that never change can be those of any day, and a bucket's days cannot be searched.
    if !log.has_changes || store.data.is_bucket() {
        log.fingerprint.add(guess_us.to_le_bytes());
    }
    let names_hosts = log.gpus.seen.iter().all(|seen| seen.card.host.is_some());
    let may_be_any = names_hosts || settings.host.is_none() && log.is_distinctive();
    let is_own = |host: String| may_be_any || host == settings.host.unwrap_or(&input.host);
    let mut days = recorded_days(&store.data).into_iter().map(|(day, _)| day);
    let earlier = days.find(|day| store.host_of(&log.fingerprint, *day).is_some_and(is_own));
    let moved_us = earlier.map_or(0, |day| day.0 - first.day_start().0);
    let start = settings.show(first.0 + moved_us);
    log.notes.assume(match earlier {
        Some(_) => format!(
            "with no dates, it is the import of {}, which has these very rows already (--start)",
            &start[..10]
        ),
        None => format!("with no dates, it began at {start}, by the file's last change (--start)"),
    });
    guess_us + moved_us
}
