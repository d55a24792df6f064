//! A file whose lock ends when it is dropped.

use std::fs::File;
use std::ops::Deref;

/// Closing is not enough: a child that another thread has just forked shares the lock until it
/// executes, and other writers would pass the segment over as a live one's.
pub(crate) struct Locked(pub File);

impl Deref for Locked {
    type Target = File;

    fn deref(&self) -> &File {
        &self.0
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lock_ends_though_a_copy_of_the_descriptor_is_open() {
        let named = tempfile::NamedTempFile::new().unwrap();
        let file = Locked(named.reopen().unwrap());
        file.lock().unwrap();
        let _inherited = file.try_clone().unwrap();
        assert!(named.as_file().try_lock().is_err());
        drop(file);
        assert!(named.as_file().try_lock().is_ok());
    }
}
