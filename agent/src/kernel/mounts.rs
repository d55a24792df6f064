//! Names the mount that a file is on, as the process sees it.

use std::collections::HashMap;
use std::fs;

/// The kernel's own device numbers keep the minor in their low 20 bits.
const MINOR_BITS: u32 = 20;
const MAX_REMEMBERED: usize = 4096;

#[derive(Default)]
pub struct Mounts {
    /// By run, device and mount id. Linux gives the last two to the next container.
    names: HashMap<(String, u32, u32), Option<String>>,
}

impl Mounts {
    /// `mount_id` is 0 where only the device is known, as in a page fault.
    pub fn name(&mut self, run: &str, pid: i32, device: u32, mount_id: u32) -> Option<String> {
        if device == 0 {
            return None;
        }
        if self.names.len() >= MAX_REMEMBERED {
            self.names.clear();
        }
        // The process may be gone, or the device may lie under its container's overlay.
        let look_up = || {
            [pid.to_string(), "self".into()].iter().find_map(|process| {
                let table = fs::read(format!("/proc/{process}/mountinfo")).ok()?;
                find(&String::from_utf8_lossy(&table), device, mount_id)
            })
        };
        self.names.entry((run.into(), device, mount_id)).or_insert_with(look_up).clone()
    }

    /// Each run with a mount point that was named for it.
    pub fn named(&self) -> impl Iterator<Item = (&str, &str)> {
        self.names.iter().filter_map(|((run, ..), name)| Some((run.as_str(), name.as_deref()?)))
    }
}

/// The mount with that id; failing that, the one that shows the most of the device.
fn find(mountinfo: &str, device: u32, mount_id: u32) -> Option<String> {
    let device = format!("{}:{}", device >> MINOR_BITS, device & ((1 << MINOR_BITS) - 1));
    let of_device = mountinfo.lines().filter_map(|line| {
        let [id, _, found, root, point, _] = line.splitn(6, ' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        (found == device).then(|| (id.parse() != Ok(mount_id), root.len(), point.len(), point))
    });
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    let point = of_device.min()?.3.to_owned();
    Some(escapes.iter().fold(point, |point, (escape, plain)| point.replace(escape, plain)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = "\
30 1 259:1 /var/lib/hosts /etc/hosts rw - ext4 /dev/nvme0n1p1 rw
31 1 259:1 / /mnt/my\\040disk rw - ext4 /dev/nvme0n1p1 rw
32 1 259:1 /sets/imagenet /data rw - ext4 /dev/nvme0n1p1 rw
33 1 0:52 / /nfs rw - nfs4 files:/export rw";

    #[test]
    fn a_mount_is_found_by_id_and_else_by_device() {
        let disk = (259 << MINOR_BITS) | 1;
        assert_eq!(find(TABLE, disk, 32).as_deref(), Some("/data"));
        assert_eq!(find(TABLE, disk, 0).as_deref(), Some("/mnt/my disk"));
        assert_eq!(find(TABLE, 52, 32).as_deref(), Some("/nfs"));
        assert_eq!(find(TABLE, 53, 33), None);
    }
}
