//! Tells mapped data, such as weights, from libraries, whose pages are faulted in just the same.

use std::collections::HashMap;

use nix::time::ClockId;

use crate::clock;
use crate::proc::{files, parse};

pub const LARGE_BYTES: u64 = 8 << 20;
/// Reading mappings, a millisecond or two with PyTorch, takes at most one part in this many of a core.
const PAUSE_PER_COST: u64 = 200;
/// Devices, shared memory and the C library's own data.
const NO_DATA: [&str; 6] =
    ["/dev/", "/sys/", "/memfd:", "/SYSV", "/usr/lib/locale/", "/usr/lib64/locale/"];

#[derive(Default)]
pub struct Maps {
    due_ns: u64,
}

impl Maps {
    /// `None` if it is too soon to look again. The file's name is not kept.
    pub fn mount_of_largest_file(&mut self, pid: i32) -> Option<Option<String>> {
        if clock::now_ns() < self.due_ns {
            return None;
        }
        let used_ns = || clock::read_ns(ClockId::CLOCK_THREAD_CPUTIME_ID);
        let before_ns = used_ns();
        let maps = files::text(&format!("/proc/{pid}/maps"));
        let mount = largest_file(&maps)
            .and_then(|path| mount_of(path, &files::text(&format!("/proc/{pid}/mountinfo"))));
        self.due_ns = clock::now_ns() + used_ns().saturating_sub(before_ns) * PAUSE_PER_COST;
        Some(mount)
    }
}

fn largest_file(maps: &str) -> Option<&str> {
    let mut files = HashMap::<&str, (u64, bool)>::new();
    for (path, bytes, is_code) in maps.lines().filter_map(mapping) {
        let file = files.entry(path).or_default();
        *file = (file.0.saturating_add(bytes), file.1 || is_code);
    }
    let data = files.into_iter().filter(|(path, (bytes, is_code))| {
        *bytes >= LARGE_BYTES && !is_code && !NO_DATA.iter().any(|start| path.starts_with(start))
    });
    Some(data.max_by_key(|(path, (bytes, _))| (*bytes, *path))?.0)
}

/// A mapped file's path, the size of the mapping, and whether it is a library's.
fn mapping(line: &str) -> Option<(&str, u64, bool)> {
    let (fields, path) = line.split_at(line.find('/')?);
    let mut fields = fields.split(' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let address = |text| u64::from_str_radix(text, 16).ok();
    // The loader maps a whole library before it makes a part of it executable.
    let is_code = fields.next()?.contains('x') || path.ends_with(".so") || path.contains(".so.");
    Some((path, address(end)?.checked_sub(address(start)?)?, is_code))
}

fn mount_of(path: &str, mountinfo: &str) -> Option<String> {
    let points = parse::mounts(mountinfo).map(|mount| mount.point);
    points.filter(|point| std::path::Path::new(path).starts_with(point)).max_by_key(String::len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_are_told_from_libraries_and_shared_memory() {
        let libraries = "\
10000000-50000000 r--p 00000000 fe:00 11   /opt/python
50000000-51000000 r-xp 40000000 fe:00 11   /opt/python
60000000-a0000000 r--p 00000000 fe:00 12   /lib/libcublas.so.12
a0000000-e0000000 rw-s 00000000 00:19 13   /dev/shm/torch_1
e0000000-e0001000 r--p 00000000 fe:00 14   /models/tokenizer.json
f0000000-ff000000 rw-p 00000000 00:00 0";
        assert_eq!(largest_file(libraries), None);
        let all = format!("{libraries}\n1000000-2000000 r--s 0 00:33 15   /models 2/a.safetensors");
        let mounts = "\
1 0 0:1 / / rw - overlay overlay rw
2 1 0:2 / /models rw - tmpfs tmpfs rw
3 1 0:51 / /models\\0402 rw - nfs4 files:/export rw";
        assert_eq!(mount_of(largest_file(&all).unwrap(), mounts).as_deref(), Some("/models 2"));
    }
}
