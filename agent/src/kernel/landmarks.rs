//! Finds `libcuda`, CPython's lock and the code around them in the memory of traced processes.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use object::{Object, ObjectSegment, ObjectSymbol, ReadCache};
use procfs::FromRead;
use procfs::process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps, Process};
use whyidle_agent_ebpf::{Landmarks, Life};

use crate::clock::MILLISECOND_NS;
use crate::patience::{self, Later};
use crate::proc::{files, parse};

/// A large memory map takes milliseconds to read. So a program's is read each time that its age has
/// doubled, within these bounds, until `libcuda` shows; and when it first holds a GPU.
const LEAST_PAUSE_NS: u64 = 50 * MILLISECOND_NS;
const MOST_PAUSE_NS: u64 = 60_000 * MILLISECOND_NS;

/// That would miss the making of a context. So in between, the size of its code is looked at, which
/// takes some 30 µs: the pause grows with its age, and with the number of processes.
const LEAST_PEEK_NS: u64 = 200 * MILLISECOND_NS;
const PEEK_PER_PROCESS_NS: u64 = 20 * MILLISECOND_NS;
const AGE_PER_PEEK: u64 = 50;

/// Python often lies on a network mount.
const PATIENCE: Duration = Duration::from_millis(200);
const MAX_REMEMBERED: usize = 256;

/// Device, inode and the length of its first mapping: containers come and go, and reuse the first two.
type FileId = ((i32, i32), u64, u64);

struct Subject {
    pid: i32,
    started_ns: u64,
    due_ns: u64,
    is_holder: bool,
    cuda: [u64; 2],
    peeked_ns: u64,
    code_kib: Option<u64>,
}

impl Subject {
    fn has_new_code(&mut self, now_ns: u64, least_pause_ns: u64) -> bool {
        let pause_ns = least_pause_ns.max(now_ns.saturating_sub(self.started_ns) / AGE_PER_PEEK);
        if self.cuda[1] != 0 || now_ns < self.peeked_ns + pause_ns {
            return false;
        }
        self.peeked_ns = now_ns;
        let code_kib = parse::field(&files::text(&format!("/proc/{}/status", self.pid)), "VmLib:");
        std::mem::replace(&mut self.code_kib, code_kib) != code_kib
    }
}

/// What one reading of a process's memory map found.
pub struct Survey {
    pub process: u64,
    pub landmarks: Landmarks,
    /// Its `libcuda`, once it holds a GPU.
    pub holders_cuda: Option<MappedFile>,
}

pub struct MappedFile {
    pub pid: i32,
    address: (u64, u64),
    path: PathBuf,
}

impl MappedFile {
    /// `map_files` reaches a deleted file too, but takes more privilege.
    pub fn open(&self) -> io::Result<File> {
        let Self { pid, address: (start, end), path } = self;
        File::open(format!("/proc/{pid}/map_files/{start:x}-{end:x}"))
            .or_else(|_| File::open(format!("/proc/{pid}/root{}", path.display())))
    }
}

#[derive(Default)]
pub struct Surveyor {
    subjects: HashMap<u64, Subject>,
    symbols: Symbols,
}

#[derive(Default)]
struct Symbols {
    /// Where `_PyRuntime` is from the start of a file's first mapping, and its size. The outer
    /// `None` is a file that did not open.
    python_runtimes: HashMap<FileId, Later<Option<Option<[u64; 2]>>>>,
    /// A file of the process that was last surveyed is still being read.
    is_waiting: bool,
}

impl Surveyor {
    /// Takes the life of a process's first thread.
    pub fn observe(&mut self, life: &Life) {
        if life.change == Life::EXITED {
            self.subjects.remove(&life.process);
        } else if life.change != Life::RENAMED {
            let (pid, started_ns) = (life.pid as i32, life.at_ns);
            let subject = Subject {
                pid,
                started_ns,
                due_ns: started_ns + LEAST_PAUSE_NS,
                is_holder: false,
                cuda: [0; 2],
                peeked_ns: started_ns,
                code_kib: None,
            };
            // A process that is found has its libraries loaded.
            let due_ns = if life.change == Life::FOUND { 0 } else { subject.due_ns };
            self.subjects.insert(life.process, Subject { due_ns, ..subject });
        }
    }

    pub fn note_holder(&mut self, process: u64) {
        if let Some(subject) = self.subjects.get_mut(&process).filter(|found| !found.is_holder) {
            (subject.is_holder, subject.due_ns) = (true, 0);
        }
    }

    /// Where a holder has the code of `libcuda`.
    pub fn holders_cuda(&self, process: u64) -> Option<[u64; 2]> {
        self.subjects.get(&process).filter(|found| found.is_holder).map(|found| found.cuda)
    }

    /// The landmarks of the processes that are due.
    pub fn survey(&mut self, now_ns: u64) -> Vec<Survey> {
        let peek_ns = LEAST_PEEK_NS.max(self.subjects.len() as u64 * PEEK_PER_PROCESS_NS);
        let found = self.subjects.iter_mut().filter_map(|(process, subject)| {
            if !subject.has_new_code(now_ns, peek_ns) && now_ns < subject.due_ns {
                return None;
            }
            let (found, cuda) = self.symbols.landmarks_of(subject.pid).unwrap_or_default();
            let pause_ns =
                now_ns.saturating_sub(subject.started_ns).clamp(LEAST_PAUSE_NS, MOST_PAUSE_NS);
            let is_complete = !std::mem::take(&mut self.symbols.is_waiting) && found.cuda[1] != 0;
            subject.due_ns = if is_complete { u64::MAX } else { now_ns + pause_ns };
            subject.cuda = found.cuda;
            let holders_cuda = cuda.filter(|_| subject.is_holder);
            let survey = Survey { process: *process, landmarks: found, holders_cuda };
            (found.cuda[1] != 0 || found.python_runtime[1] != 0).then_some(survey)
        });
        found.collect()
    }
}

impl Symbols {
    fn landmarks_of(&mut self, pid: i32) -> Option<(Landmarks, Option<MappedFile>)> {
        let (mut found, mut cuda) = (Landmarks::default(), None);
        let process = Process::new(pid).ok()?;
        let program = process.exe().unwrap_or_default();
        // One file name that is not UTF-8 must not hide the others.
        let maps = std::fs::read(format!("/proc/{pid}/maps")).ok()?;
        for map in MemoryMaps::from_read(String::from_utf8_lossy(&maps).as_bytes()).ok()? {
            let path = match &map.pathname {
                MMapPath::Path(path) => path,
                MMapPath::Vdso => Path::new("vdso"),
                _ => continue,
            };
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let is = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
            if map.offset == 0
                && is(&["python", "libpython"])
                && let Some([distance, size]) = self.python_runtime(pid, &map, path)
            {
                found.python_runtime = [map.address.0.wrapping_add(distance), size];
            }
            let code = match () {
                _ if !map.perms.contains(MMPermissions::EXECUTE) => continue,
                _ if is(&["libcuda.so"]) => {
                    cuda = Some(MappedFile { pid, address: map.address, path: path.into() });
                    &mut found.cuda
                }
                _ if is(&["libc.so", "libc-2", "ld-musl"]) => &mut found.system[0],
                _ if is(&["libpthread"]) => &mut found.system[1],
                _ if is(&["vdso"]) => &mut found.system[2],
                _ if is(&["libpython3."]) => &mut found.program[1],
                _ if path == program => &mut found.program[0],
                _ => continue,
            };
            // The code of one file may be mapped in adjoining pieces.
            let (start, end) = map.address;
            let first = if code[0] + code[1] == start { code[0] } else { start };
            *code = [first, end - first];
        }
        Some((found, cuda))
    }

    fn python_runtime(&mut self, pid: i32, map: &MemoryMap, path: &Path) -> Option<[u64; 2]> {
        let key = (map.dev, map.inode, map.address.1 - map.address.0);
        if self.python_runtimes.len() >= MAX_REMEMBERED {
            self.python_runtimes.retain(|_, known| known.get().is_none());
        }
        let file = MappedFile { pid, address: map.address, path: path.into() };
        let read = move || Some(find_symbol(file.open().ok()?, "_PyRuntime"));
        let known =
            self.python_runtimes.entry(key).or_insert_with(|| patience::attempt(PATIENCE, read));
        self.is_waiting |= known.get().is_none();
        // The file may open through another process.
        let found = *known.get()?;
        found.or_else(|| self.python_runtimes.remove(&key).and(None))?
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
