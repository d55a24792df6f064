//! What the suites start this program as: loads and references that need a process of their own.

use std::process::Command;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Part {
    #[command(hide = true)]
    PingPong { threads: usize, sites: usize },
    /// Runs SQL in a bare DuckDB, the same library that whyidle links
    #[command(hide = true)]
    Duckdb { sql: String },
    /// Holds a simulated GPU with so many threads
    #[command(hide = true)]
    Crowd { active: usize, sleeping: usize },
}

impl Part {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Crowd { active, sleeping } => crate::crowd::run(active, sleeping),
            Self::PingPong { threads, sites } => crate::ping_pong::run(threads, sites),
            Self::Duckdb { sql } => Ok(duckdb::Connection::open_in_memory()?.execute_batch(&sql)?),
        }
    }
}

/// This program, as one of its parts.
pub fn command<const N: usize>(arguments: [&str; N]) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(arguments);
    Ok(command)
}
