//! Keeps a DATA that several users share writable by all of them.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

/// Creates a folder and its missing ancestors, each with its parent's mode and, if allowed, owner.
pub fn create_like_parent(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    create_like_parent(parent)?;
    match fs::create_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(()),
        created => created?,
    }
    // By descriptor, so that root cannot be led elsewhere by a link put in its place.
    let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
    if let (Ok(created), Ok(model)) =
        (File::options().read(true).custom_flags(flags).open(folder), parent.metadata())
    {
        let _ = fchown(&created, Some(model.uid()), Some(model.gid()));
        let _ = created.set_permissions(model.permissions());
    }
    Ok(())
}

/// Passes if `folder` does not exist yet. Only trying is exact on a network file system.
pub fn check_writable(folder: &Path, unique_name: &str) -> io::Result<()> {
    let probe = folder.join(format!(".{unique_name}"));
    match File::create_new(&probe) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        created => created.and_then(|_| fs::remove_file(probe)),
    }
}
