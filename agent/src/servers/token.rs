//! The bearer token that the targets of the settings share.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use reqwest::header::HeaderValue;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

const MAX_BYTES: u64 = 8 << 10;

#[derive(Clone)]
pub struct TokenFile {
    pub path: PathBuf,
    /// The reading thread holds the lock, so a file that hangs takes only one thread.
    last: Arc<Mutex<Option<HeaderValue>>>,
}

impl TokenFile {
    pub fn at(path: PathBuf) -> Self {
        Self { path, last: Arc::default() }
    }

    /// A file is read anew. A pipe, as from the shell's `<(...)`, gives its text only once.
    pub async fn header(&self) -> io::Result<HeaderValue> {
        let (mut last, path) = (Arc::clone(&self.last).lock_owned().await, self.path.clone());
        let work = move || match last.clone().filter(|_| !path.is_file()) {
            Some(header) => Ok(header),
            None => Ok(last.insert(read(&path)?).clone()),
        };
        spawn_blocking(work).await?
    }
}

fn read(path: &Path) -> io::Result<HeaderValue> {
    let mut text = String::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_string(&mut text)?;
    let token = text.trim_start_matches('\u{feff}').trim();
    let is_token = !token.is_empty() && text.len() as u64 <= MAX_BYTES;
    let header = HeaderValue::from_str(&format!("Bearer {token}")).ok().filter(|_| is_token);
    let mut header = header.ok_or(io::Error::other("it is not one line of up to 8 KiB"))?;
    header.set_sensitive(true);
    Ok(header)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn a_file_is_read_anew_and_a_pipe_serves_every_target() {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let header = |file: &TokenFile| runtime.block_on(file.clone().header());
        let folder = tempfile::tempdir().unwrap();
        let file = TokenFile::at(folder.path().join("token"));
        for (text, token) in [("a\n", "a"), ("\u{feff} b\r\n\r\n", "b")] {
            std::fs::write(&file.path, text).unwrap();
            assert_eq!(header(&file).unwrap(), format!("Bearer {token}"));
        }
        for bad in ["\n", "hunter2\nb", &"hunter2".repeat(2000)] {
            std::fs::write(&file.path, bad).unwrap();
            assert_eq!(header(&file).unwrap_err().to_string(), "it is not one line of up to 8 KiB");
        }

        let (reader, mut writer) = io::pipe().unwrap();
        writer.write_all(b"c\n").unwrap();
        drop(writer);
        let pipe = TokenFile::at(format!("/proc/self/fd/{}", reader.as_raw_fd()).into());
        assert_eq!([(); 2].map(|()| header(&pipe).unwrap()), ["Bearer c"; 2]);
    }
}
