//! Each thread's copy of the machine's condition, so that a client's CPU time is mostly its own.
//!
//! The file is only ever replaced whole, so the one that was read is current while it has a name.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

use crate::library;
use crate::machine::live::{FILE, Live};

thread_local! {
    static COPY: RefCell<Option<(File, Live)>> = const { RefCell::new(None) };
}

pub fn refresh() {
    let is_named = |file: &File| file.metadata().is_ok_and(|found| found.nlink() > 0);
    let _ = COPY.try_with(|copy| {
        if !copy.borrow().as_ref().is_some_and(|(file, _)| is_named(file)) {
            copy.replace(read());
        }
    });
}

/// As of the last [`refresh`]. A thread that is ending has no copy.
pub fn live() -> Live {
    let copy = COPY.try_with(|copy| copy.borrow().as_ref().map(|(_, live)| live.clone()));
    copy.ok().flatten().or_else(|| Some(read()?.1)).unwrap_or_default()
}

fn read() -> Option<(File, Live)> {
    let file = File::open(library::folder()?.join(FILE)).ok()?;
    let live = Live::parse(&io::read_to_string(&file).ok()?);
    Some((file, live))
}
