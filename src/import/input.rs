//! The files that the command line names, as streams of bytes that can be read more than once.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use flate2::bufread::MultiGzDecoder;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use whyidle_pipeline::Data;

use super::MAX_NAME_BYTES;
use super::host_names::host_of;
use crate::render::text::shortened;
use crate::say;

pub struct Input {
    /// For messages.
    pub name: String,
    /// The host that its name suggests.
    pub host: String,
    pub modified: SystemTime,
    /// Whether only its folder was named.
    pub is_from_folder: bool,
    path: PathBuf,
    /// What a pipe gave.
    copy: Option<File>,
}

impl Input {
    /// Undoes gzip, and shows progress until it is dropped.
    pub fn open(&self) -> Result<Box<dyn Read>> {
        let mut file =
            self.copy.as_ref().map_or_else(|| File::open(&self.path), File::try_clone)?;
        file.rewind()?;
        let bar = progress("reading", &self.name, file.metadata()?.len());
        let mut bytes = BufReader::new(bar.wrap_read(file));
        let is_gzip = bytes.fill_buf()?.starts_with(&[0x1f, 0x8b]);
        Ok(if is_gzip { Box::new(MultiGzDecoder::new(bytes)) } else { Box::new(bytes) })
    }

    fn piped(name: &str, mut pipe: impl Read) -> io::Result<Self> {
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut pipe, &mut copy)?;
        Ok(Self {
            name: name.into(),
            host: "stdin".into(),
            modified: SystemTime::now(),
            is_from_folder: false,
            path: PathBuf::new(),
            copy: Some(copy),
        })
    }
}

/// indicatif draws nothing unless stderr is a terminal.
pub fn progress(verb: &str, name: &str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {bar:30} {percent}%, {eta} left");
    ProgressBar::new(total)
        .with_style(style.expect("the template is fixed"))
        .with_message(format!("{verb} {}", shortened(name, 40)))
        .with_finish(ProgressFinish::AndClear)
}

/// Each file once. A folder gives those below it, without hidden ones and without DATA.
pub fn expand(paths: &[PathBuf], data: &Data) -> Result<Vec<Input>> {
    let (mut inputs, mut seen) = (Vec::new(), HashSet::from_iter(data.folder().canonicalize()));
    for path in paths {
        if path.as_os_str() == "-" {
            let input = Input::piped("standard input", io::stdin().lock());
            inputs.push(input.context("cannot keep a copy of standard input")?);
        } else {
            collect(path, None, &mut seen, &mut inputs)?;
        }
    }
    tell_namesakes_apart(&mut inputs);
    for input in &mut inputs {
        input.host.truncate(input.host.floor_char_boundary(MAX_NAME_BYTES));
    }
    Ok(inputs)
}

/// `root` is the folder that was named, if `path` was not.
fn collect(
    path: &Path,
    root: Option<&Path>,
    seen: &mut HashSet<PathBuf>,
    inputs: &mut Vec<Input>,
) -> Result<()> {
    let (name, is_from_folder) = (path.display().to_string(), root.is_some());
    let failure = || format!("cannot read {name}");
    if is_from_folder && path.is_symlink() && !path.exists() {
        say(&format!("{name}: passed over, since it is a link to nothing"));
        return Ok(());
    }
    let about = fs::metadata(path).with_context(failure)?;
    if !about.is_file() && !about.is_dir() {
        if !is_from_folder {
            let input = File::open(path).and_then(|pipe| Input::piped(&name, pipe));
            inputs.push(input.with_context(failure)?);
        }
        return Ok(());
    }
    let real = path.canonicalize().with_context(failure)?;
    // DATA may well be the folder that holds the logs.
    let is_data = is_from_folder && real.ends_with("v1") && real.join("recordings").is_dir();
    if is_data || seen.contains(&real) && (is_from_folder || about.is_file()) {
        return Ok(());
    }
    seen.insert(real);
    let whole = std::path::absolute(path).with_context(failure)?;
    if about.is_file() {
        // With its folders, a file keeps its host when a namesake turns up beside it.
        let host = host_of(&whole, root.or(whole.parent()).unwrap_or(&whole));
        let (path, modified) = (whole, about.modified().with_context(failure)?);
        inputs.push(Input { name, host, modified, is_from_folder, path, copy: None });
        return Ok(());
    }
    let entries = fs::read_dir(path).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut entries = entries.with_context(failure)?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    let root = root.or(Some(&whole));
    entries.iter().try_for_each(|entry| collect(&entry.path(), root, seen, inputs))
}

/// `a/gpu.csv` and `b/gpu.csv` would be one host, whose GPUs would hide each other's time.
fn tell_namesakes_apart(inputs: &mut [Input]) {
    let mut namesakes = HashMap::<String, Vec<&mut Input>>::new();
    for input in inputs.iter_mut().filter(|input| input.copy.is_none()) {
        namesakes.entry(input.host.clone()).or_default().push(input);
    }
    for inputs in namesakes.into_values() {
        let first = inputs[0].path.clone();
        let mut folders = first.ancestors().skip(1);
        let common = folders.find(|above| inputs.iter().all(|input| input.path.starts_with(above)));
        let Some(common) = common else { continue };
        let hosts: Vec<_> = inputs.iter().map(|input| host_of(&input.path, common)).collect();
        if hosts.iter().any(|host| *host != hosts[0]) {
            inputs.into_iter().zip(hosts).for_each(|(input, host)| input.host = host);
        }
    }
}
