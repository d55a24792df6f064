//! Holds a session on much evidence to a limit, past which DuckDB moves its tables to the session's temporary folder.
//!
//! Some work cannot be moved there, and fails instead. So the limit holds only for work that can be tried again with more.

use crate::Error;
use crate::connection::Connection;

/// With what DuckDB does not count, the process then stays under a gigabyte.
const FIRST_MIB: u64 = 512;
const MOST_MIB: u64 = 4096;

/// The limits to try, each twice the last. DuckDB's own, which follows the machine or the container, comes after them.
#[derive(Clone, Copy)]
pub struct Limits {
    first_mib: u64,
    most_mib: u64,
}

pub fn set_limit(connection: &Connection) -> Result<(), Error> {
    let sql = "SELECT (parse_formatted_bytes(current_setting('memory_limit')) >> 20)::UBIGINT";
    let own_mib: u64 = connection.query_row(sql, [], |row| row.get(0))?;
    connection.limits.set(Some(Limits { first_mib: FIRST_MIB, most_mib: own_mib.min(MOST_MIB) }));
    Ok(())
}

/// Leaves the limit to a user whose SQL may set one.
pub fn give_way_to(connection: &Connection, sql: &str) {
    if ["memory_limit", "max_memory"].iter().any(|name| sql.to_lowercase().contains(name)) {
        connection.limits.set(None);
    }
}

/// `work` must change nothing if it fails.
pub fn within_limit<T>(
    connection: &Connection,
    mut work: impl FnMut() -> Result<T, Error>,
) -> Result<T, Error> {
    // Taken, so that work within this work has no limit of its own to lift.
    let Some(limits) = connection.limits.take() else { return work() };
    let mut limit_mib = limits.first_mib;
    let outcome = loop {
        let is_limited = limit_mib <= limits.most_mib;
        let set = if is_limited {
            connection.execute("SET memory_limit = ?", [format!("{limit_mib} MiB")])
        } else {
            connection.execute("RESET memory_limit", [])
        };
        match set.map_err(Error::from).and_then(|_| work()) {
            Err(error) if is_limited && is_out_of_room(&error) => limit_mib *= 2,
            outcome => break outcome,
        }
    };
    connection.limits.set(Some(limits));
    let lifted = connection.execute_batch("RESET memory_limit");
    outcome.and_then(|value| Ok(lifted.map(|()| value)?))
}

/// In memory, or in the temporary folder. A commit that fails gives only the middle of DuckDB's usual message.
fn is_out_of_room(error: &Error) -> bool {
    let text = error.to_string();
    let memory =
        ["Out of Memory Error", "failed to pin block", "failed to allocate", "could not allocate"];
    let disk = ["No space left on device", "Disk quota exceeded"];
    memory.iter().chain(&disk).any(|sign| text.contains(sign))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_that_cannot_spill_gets_more_and_the_limit_is_lifted_after() {
        let connection = Connection::open_in_memory().unwrap();
        let setting = || {
            let sql = "SELECT current_setting('memory_limit')";
            connection.query_row(sql, [], |row| row.get::<_, String>(0)).unwrap()
        };
        let unlimited = setting();
        connection.limits.set(Some(Limits { first_mib: 8, most_mib: 16 }));
        let mut limits = Vec::new();
        let length: i64 = within_limit(&connection, || {
            limits.push(setting());
            let sql = "SELECT len(list(range)) FROM range(2000000)";
            Ok(connection.query_row(sql, [], |row| row.get(0))?)
        })
        .unwrap();
        assert_eq!(length, 2_000_000);
        assert_eq!(limits, ["8.0 MiB", "16.0 MiB", &unlimited]);
        assert!(setting() == unlimited && connection.limits.get().is_some());
    }
}
