//! The file that `--html` names. It is written whole or not at all.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf, is_separator};

use anyhow::{Context, Result};
use tempfile::{Builder, NamedTempFile};

use crate::say;

const STDOUT: &str = "-";

pub struct Destination(PathBuf);

impl Destination {
    /// Fails now if writing would fail later, and leaves nothing behind.
    pub fn check(path: &Path) -> Result<Self> {
        if path == Path::new(STDOUT) {
            return Ok(Self(path.into()));
        }
        // A link stays a link.
        let destination = Self(fs::canonicalize(path).unwrap_or_else(|_| path.to_owned()));
        destination.probe().with_context(|| destination.complaint())?;
        Ok(destination)
    }

    pub fn is_stdout(&self) -> bool {
        self.0 == Path::new(STDOUT)
    }

    pub fn write(&self, text: &str) -> Result<()> {
        self.replace(text).with_context(|| self.complaint())?;
        say(&format!("wrote {} ({} kB)", self.0.display(), text.len().div_ceil(1000)));
        Ok(())
    }

    fn probe(&self) -> io::Result<()> {
        if self.0.is_dir() || self.0.to_string_lossy().ends_with(is_separator) {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        if self.is_stream() {
            return Ok(());
        }
        match OpenOptions::new().append(true).open(&self.0) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => self.draft().map(drop),
        }
    }

    fn replace(&self, text: &str) -> io::Result<()> {
        if self.is_stream() {
            return fs::write(&self.0, text);
        }
        let mut draft = self.draft()?;
        if let Ok(old) = self.0.metadata() {
            draft.as_file().set_permissions(old.permissions())?;
        }
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(&self.0)?;
        Ok(())
    }

    /// A pipe or a device, which must not be renamed over.
    fn is_stream(&self) -> bool {
        self.0.metadata().is_ok_and(|found| !found.is_file())
    }

    /// With the permissions of any new file, where a temporary one would be private.
    fn draft(&self) -> io::Result<NamedTempFile> {
        let folder = self.0.parent().unwrap_or(Path::new("."));
        Builder::new().prefix(".whyidle-").make_in(folder, |path| fs::File::create_new(path))
    }

    fn complaint(&self) -> String {
        format!("cannot write {}; give --html a file that you can write to", self.0.display())
    }
}
