//! How many threads DuckDB gets, and how many sessions run at once. On a short recording the rules are hundreds of statements over a few
//! rows each, and handing those between threads costs more than it gains.

use std::panic::resume_unwind;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{iter, thread};

use crate::Error;
use crate::connection::Connection;

const FEW_BYTES: u64 = 1 << 20;
const FEW_GPUS: i64 = 8;
const FEW_GPU_SECONDS: f64 = 3600.0;

pub fn use_every_core(connection: &Connection) -> Result<(), Error> {
    Ok(connection.execute_batch("RESET threads")?)
}

pub fn narrow_for_few_bytes<'a>(
    connection: &Connection,
    files: impl Iterator<Item = &'a Path>,
) -> Result<(), Error> {
    if are_few_bytes(files) {
        connection.execute_batch("SET threads = 1")?;
    }
    Ok(())
}

pub fn are_few_bytes<'a>(files: impl Iterator<Item = &'a Path>) -> bool {
    files.map(|path| path.metadata().map_or(0, |file| file.len())).sum::<u64>() <= FEW_BYTES
}

/// Idle GPUs take few bytes, but as many rows of the ledger as busy ones.
pub fn widen_for_much_time(connection: &Connection) -> Result<(), Error> {
    let sql = "SELECT coalesce(sum(end_us - start_us), 0) / 1e6 FROM rules.wanted";
    let seconds: f64 = connection.query_row(sql, [], |row| row.get(0))?;
    if seconds > FEW_GPU_SECONDS { use_every_core(connection) } else { Ok(()) }
}

/// Runs the hourly rules. An hour of one host is too little to share, and a thread that waits for another spins.
pub fn by_the_hour(
    connection: &Connection,
    work: impl FnOnce() -> Result<(), Error>,
) -> Result<(), Error> {
    let sql = "SELECT coalesce(max(gpus), 0), current_setting('threads')::BIGINT FROM (
        SELECT count(DISTINCT gpu_uuid) AS gpus
        FROM (SELECT gpu_uuid, unnest(rules.hours_of(start_us, end_us)) AS hour FROM rules.recorded) GROUP BY hour
    )";
    let (gpus, threads): (i64, i64) = connection.query_row(sql, [], |row| row.try_into())?;
    if gpus > FEW_GPUS || threads == 1 {
        return work();
    }
    connection.execute_batch("SET threads = 1")?;
    let outcome = work();
    let restored = connection.execute("SET threads = ?", [threads]);
    outcome.and(restored.map(drop).map_err(Error::from))
}

/// Each job is a session, whose memory counts more than the cores that it leaves unused.
pub fn default_jobs() -> usize {
    thread::available_parallelism().map_or(1, usize::from).min(4)
}

/// Works on up to `jobs` items at once, and keeps their order.
pub fn each<T: Sync, R: Send>(items: &[T], jobs: usize, work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let take = || {
        let index = next.fetch_add(1, Ordering::Relaxed);
        items.get(index).map(|item| (index, work(item)))
    };
    let mut results: Vec<_> = thread::scope(|scope| {
        // DuckDB plans by recursion, and is used to the stack of a main thread.
        let worker = || thread::Builder::new().stack_size(16 << 20);
        let spawn =
            |_| worker().spawn_scoped(scope, || iter::from_fn(take).collect::<Vec<_>>()).ok();
        let workers: Vec<_> = (0..jobs.min(items.len())).filter_map(spawn).collect();
        let join = |worker: thread::ScopedJoinHandle<_>| {
            worker.join().unwrap_or_else(|it| resume_unwind(it))
        };
        workers.into_iter().flat_map(join).collect()
    });
    // Where no thread could be started.
    results.extend(iter::from_fn(take));
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
