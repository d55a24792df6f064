//! The evidence tables of format v1.
//!
//! Released data must stay readable: add tables, and add columns that can be NULL, but never
//! rename, retype or remove one. `docs/format.md` is generated from this folder.

mod core;
mod loading;
mod marks;
mod server_samples;
mod servers;

pub use self::core::*;
pub use self::loading::*;
pub use self::marks::*;
pub use self::server_samples::*;
pub use self::servers::*;
use crate::Table;

const GROUPS: [&[&Table]; 5] =
    [core::TABLES, servers::TABLES, server_samples::TABLES, loading::TABLES, marks::TABLES];

const COUNT: usize = {
    let (mut count, mut group) = (0, 0);
    while group < GROUPS.len() {
        (count, group) = (count + GROUPS[group].len(), group + 1);
    }
    count
};

/// Every table of the format.
pub static ALL: &[&Table] = &{
    let (mut all, mut filled, mut group) = ([GROUPS[0][0]; COUNT], 0, 0);
    while group < GROUPS.len() {
        let place = all.split_at_mut(filled).1.split_at_mut(GROUPS[group].len()).0;
        place.copy_from_slice(GROUPS[group]);
        (filled, group) = (filled + GROUPS[group].len(), group + 1);
    }
    all
};
