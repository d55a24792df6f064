//! Finds `libcuda` and CPython's lock in the memory of traced processes.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;

use object::{Object, ObjectSegment, ObjectSymbol, ReadCache};
use procfs::process::{MMPermissions, MMapPath, MemoryMap, Process};
use whyidle_agent_ebpf::{Landmarks, Life};

use crate::clock::MILLISECOND_NS;

/// A large memory map takes milliseconds to read, so a new program is read only at these ages,
/// and once more when it first holds a GPU.
const AGES_MS: [u64; 5] = [50, 300, 1_000, 3_000, 10_000];

/// Device and inode.
type FileId = ((i32, i32), u64);

struct Subject {
    pid: i32,
    started_ns: u64,
    surveys: usize,
    is_holder: bool,
    is_urgent: bool,
}

#[derive(Default)]
pub struct Surveyor {
    subjects: HashMap<u64, Subject>,
    /// Where `_PyRuntime` is from the start of a file's first mapping, and its size.
    python_runtimes: HashMap<FileId, Option<[u64; 2]>>,
}

impl Surveyor {
    /// Takes the life of a process's first thread.
    pub fn observe(&mut self, life: &Life) {
        if life.change == Life::EXITED {
            self.subjects.remove(&life.process);
        } else if life.change != Life::RENAMED {
            let (pid, started_ns) = (life.pid as i32, life.at_ns);
            let subject =
                Subject { pid, started_ns, surveys: 0, is_holder: false, is_urgent: false };
            self.subjects.insert(life.process, subject);
        }
    }

    pub fn note_holder(&mut self, process: u64, pid: i32) {
        if let Some(subject) = self.subjects.get_mut(&process).filter(|found| found.pid == pid) {
            subject.is_urgent |= !std::mem::replace(&mut subject.is_holder, true);
        }
    }

    /// The landmarks of the processes that are due.
    pub fn survey(&mut self, now_ns: u64) -> Vec<(u64, Landmarks)> {
        let due = self.subjects.iter_mut().filter_map(|(process, subject)| {
            let age_ms = now_ns.saturating_sub(subject.started_ns) / MILLISECOND_NS;
            let surveys = AGES_MS.partition_point(|due_ms| *due_ms <= age_ms);
            let is_older = std::mem::replace(&mut subject.surveys, surveys) < surveys;
            (std::mem::take(&mut subject.is_urgent) || is_older).then_some((*process, subject.pid))
        });
        let due: Vec<_> = due.collect();
        let found = due.into_iter().filter_map(|(process, pid)| Some((process, self.read(pid)?)));
        found.filter(|(_, landmarks)| *landmarks != Landmarks::default()).collect()
    }

    fn read(&mut self, pid: i32) -> Option<Landmarks> {
        let mut found = Landmarks::default();
        for map in Process::new(pid).and_then(|process| process.maps()).ok()? {
            let MMapPath::Path(path) = &map.pathname else { continue };
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let (start, end) = map.address;
            if name.starts_with("libcuda.so") && map.perms.contains(MMPermissions::EXECUTE) {
                // The code of one file may be mapped in adjoining pieces.
                let adjoins = found.cuda[0] + found.cuda[1] == start;
                let first = if adjoins { found.cuda[0] } else { start };
                found.cuda = [first, end - first];
            } else if map.offset == 0
                && (name.starts_with("python") || name.starts_with("libpython"))
                && let Some([distance, size]) = self.python_runtime(pid, &map, path)
            {
                found.python_runtime = [start.wrapping_add(distance), size];
            }
        }
        Some(found)
    }

    fn python_runtime(&mut self, pid: i32, map: &MemoryMap, path: &Path) -> Option<[u64; 2]> {
        let key = (map.dev, map.inode);
        if let Some(known) = self.python_runtimes.get(&key) {
            return *known;
        }
        // `map_files` reaches a deleted file too, but takes more privilege.
        let (start, end) = map.address;
        let file = File::open(format!("/proc/{pid}/map_files/{start:x}-{end:x}"))
            .or_else(|_| File::open(format!("/proc/{pid}/root{}", path.display())));
        let found = find_symbol(file.ok()?, "_PyRuntime");
        self.python_runtimes.insert(key, found);
        found
    }
}

/// An exported symbol's distance from the start of the file's image, and its size.
fn find_symbol(file: File, name: &str) -> Option<[u64; 2]> {
    let cache = ReadCache::new(file);
    let elf = object::File::parse(&cache).ok()?;
    let first = elf.segments().next()?;
    let base = first.address().checked_sub(first.file_range().0)?;
    let mut symbols = elf.dynamic_symbols();
    let symbol = symbols.find(|symbol| symbol.is_definition() && symbol.name() == Ok(name))?;
    Some([symbol.address().checked_sub(base)?, symbol.size()])
}
