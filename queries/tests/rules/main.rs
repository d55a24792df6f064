//! The rules on small, made-up evidence, through the real spool, Parquet and DuckDB.

mod advice;
mod batching;
mod bills;
mod conservation;
mod cuda;
mod daemon;
mod dcgm;
mod episodes;
mod events;
mod fleet;
mod imports;
mod marks;
mod mig;
mod owners;
mod phases;
mod pipelines;
mod prices;
mod scene;
mod servers;
mod serving;
mod sharing;
mod site;
mod teams;
mod tenants;
mod wakers;
