//! Where a pull goes. Nothing is there until all is, and nothing that was there is replaced.

use std::fs;
use std::io::Write;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::{NamedTempFile, TempDir};
use whyidle_pipeline::Data;

use super::manifest;

pub struct Target {
    folder: PathBuf,
    /// The list that maps a redacted folder's names back.
    pub pseudonyms: Option<PathBuf>,
}

impl Target {
    /// Finds what would fail, before anything is downloaded. `pseudonyms` is set for a redacted
    /// folder, and holds the list's path if the user chose one.
    pub fn new(out: &Path, pseudonyms: Option<Option<&Path>>) -> Result<Self> {
        let data = Data::parse(out)?;
        ensure!(!data.is_bucket(), "--out is a folder on this machine, and {data} is a bucket");
        let folder = resolved(data.folder())?;
        let beside = || PathBuf::from(format!("{}.pseudonyms.csv", folder.display()));
        let pseudonyms = pseudonyms.map(|chosen| chosen.map_or_else(beside, Path::to_owned));
        let target = Self { folder, pseudonyms };
        ensure!(
            target.folder.symlink_metadata().is_err()
                || fs::read_dir(&target.folder).is_ok_and(|mut files| files.next().is_none()),
            "{} exists, and is not an empty folder; remove it, or give another --out",
            out.display()
        );
        if let Some(path) = &target.pseudonyms {
            let shown = path.display();
            ensure!(
                !resolved(path)?.starts_with(&target.folder),
                "{shown} would travel with the folder; give --pseudonyms a file outside it"
            );
            ensure!(
                path.symlink_metadata().is_err(),
                "{shown} exists, and may be the only key to another folder; move it, or give --pseudonyms"
            );
            file_near(path)?;
        }
        target.begin()?;
        Ok(target)
    }

    /// A hidden folder on the same file system, which is removed when it is dropped.
    pub fn begin(&self) -> Result<TempDir> {
        TempDir::with_prefix_in(".whyidle-pull-", nearest(&self.folder))
            .with_context(|| self.cannot_write())
    }

    pub fn finish(&self, draft: TempDir, pseudonyms: Option<Vec<u8>>) -> Result<()> {
        if let Some((path, list)) = self.pseudonyms.as_ref().zip(pseudonyms) {
            let mut file = file_near(path)?;
            let mut write = || {
                file.write_all(&list)?;
                fs::create_dir_all(resolved(path)?.parent().unwrap_or(path))?;
                anyhow::Ok(())
            };
            let written = write().and_then(|()| Ok(file.persist_noclobber(path)?));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        self.move_in(draft.path()).with_context(|| self.cannot_write()).inspect_err(|_| {
            self.pseudonyms.iter().for_each(|path| drop(fs::remove_file(path)));
        })
    }

    fn move_in(&self, draft: &Path) -> Result<()> {
        if !self.folder.exists() {
            fs::create_dir_all(self.folder.parent().unwrap_or(&self.folder))?;
            return Ok(fs::rename(draft, &self.folder)?);
        }
        // An empty folder may be a mount point, or somebody's current one. The evidence goes
        // first, which fails if another pull has come between.
        for name in ["v1", manifest::NAME, manifest::PRICES, manifest::BILL, manifest::TEAMS] {
            if draft.join(name).exists() {
                fs::rename(draft.join(name), self.folder.join(name))?;
            }
        }
        Ok(())
    }

    pub fn cannot_write(&self) -> String {
        format!("cannot pull into {}", self.folder.display())
    }
}

/// Only its owner can read it.
fn file_near(path: &Path) -> Result<NamedTempFile> {
    NamedTempFile::new_in(nearest(&resolved(path)?))
        .with_context(|| format!("cannot write {}; give another --pseudonyms", path.display()))
}

fn nearest(path: &Path) -> &Path {
    path.ancestors().find(|folder| folder.exists()).unwrap_or(path)
}

/// Absolute, with the links in the part of it that exists followed.
fn resolved(path: &Path) -> Result<PathBuf> {
    let path = path::absolute(path)?;
    let existing = nearest(&path);
    Ok(existing
        .canonicalize()?
        .components()
        .chain(path.strip_prefix(existing)?.components())
        .collect())
}
