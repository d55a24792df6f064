//! The kind of storage behind a mount point, from the mount table and sysfs. The mount itself is
//! never touched, since its server may be dead.

use std::fs;
use std::path::Path;

use crate::proc::files;
use crate::proc::parse::{self, Mount};

/// Volumes stack, as encryption on LVM on RAID does.
const MAX_DEPTH: u32 = 8;
/// A run's containers have mount tables of their own.
const MAX_TABLES: usize = 16;

/// Disks that a cloud serves over its network, by how their model begins.
const BY_MODEL: [(&str, &str); 5] = [
    ("Amazon Elastic Block Store", "ebs"),
    ("nvme_card-pd", "gce-pd"),
    ("PersistentDisk", "gce-pd"),
    ("MSFT NVMe Accelerator", "azure-disk"),
    ("Virtual Disk", "virtual"),
];
/// By how the device's name begins. Virtual disks claim to rotate, whatever is behind them.
const BY_NAME: [(&str, &str); 8] = [
    ("nvme", "nvme"),
    ("vd", "virtual"),
    ("xvd", "virtual"),
    ("rbd", "rbd"),
    ("nbd", "nbd"),
    ("loop", "loop"),
    ("zram", "memory"),
    ("pmem", "pmem"),
];

/// As the newest of `pids` that has such a mount sees it, else as the agent does.
pub fn kind_at(point: &str, pids: impl Iterator<Item = i32>) -> Option<String> {
    let mut pids: Vec<_> = pids.collect();
    pids.sort_unstable();
    let processes = pids.iter().rev().take(MAX_TABLES).map(i32::to_string);
    let mount = processes.chain(["self".into()]).find_map(|process| {
        let table = files::text(&format!("/proc/{process}/mountinfo"));
        // A later mount hides an earlier one.
        parse::mounts(&table).filter(|mount| mount.point == point).last()
    })?;
    Some(kind_of(&mount, Path::new("/sys")))
}

fn kind_of(mount: &Mount, sys: &Path) -> String {
    let named = || {
        // Btrfs gives its mounts device numbers of its own. A source is any text that whoever
        // mounts it likes, and must not lead out of sysfs.
        let name = mount.source.strip_prefix("/dev/").filter(|name| !name.contains('/'))?;
        disk_kind(&sys.join("class/block").join(name), MAX_DEPTH)
    };
    match mount.kind.as_str() {
        "nfs4" => "nfs".into(),
        "cifs" | "smb3" => "smb".into(),
        other if other.starts_with("fuse") => other.into(),
        other => disk_kind(&sys.join("dev/block").join(&mount.device), MAX_DEPTH)
            .or_else(named)
            .unwrap_or(other)
            .into(),
    }
}

fn disk_kind(device: &Path, depth: u32) -> Option<&'static str> {
    let mut disk = fs::canonicalize(device).ok()?;
    if disk.join("partition").exists() {
        disk.pop();
    }
    let parts = fs::read_dir(disk.join("slaves")).into_iter().flatten().flatten();
    if let Some(part) = parts.map(|entry| entry.path()).min() {
        return disk_kind(&part, depth.checked_sub(1)?);
    }
    let text = |name| fs::read_to_string(disk.join(name)).unwrap_or_default();
    let find = |table: &[(&str, &'static str)], text: &str| {
        table.iter().find(|(start, _)| text.starts_with(start)).map(|(_, kind)| *kind)
    };
    let name = disk.file_name()?.to_string_lossy();
    let known = find(&BY_MODEL, &text("device/model")).or_else(|| find(&BY_NAME, &name));
    known.or_else(|| find(&[("0", "ssd"), ("1", "hdd")], &text("queue/rotational")))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_mount_has_the_kind_of_its_disk_or_else_of_its_file_system() {
        let sys = tempfile::tempdir().unwrap();
        let at = |path: &str| {
            let path = sys.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            path
        };
        for (path, text) in [
            ("devices/nvme0n1/device/model", "Amazon Elastic Block Store   \n"),
            ("devices/nvme0n1/nvme0n1p1/partition", "1\n"),
            ("devices/nvme1n1/device/model", "Amazon EC2 NVMe Instance Storage\n"),
            ("devices/md0/queue/rotational", "1\n"),
            ("devices/sda/queue/rotational", "1\n"),
            ("devices/sdb/queue/rotational", "0\n"),
            ("devices/vda/queue/rotational", "1\n"),
        ] {
            fs::write(at(path), text).unwrap();
        }
        for (link, device) in [
            ("dev/block/259:1", "nvme0n1/nvme0n1p1"),
            ("dev/block/9:0", "md0"),
            ("devices/md0/slaves/nvme1n1", "nvme1n1"),
            ("dev/block/8:0", "sda"),
            ("class/block/sdb", "sdb"),
            ("dev/block/254:0", "vda"),
        ] {
            symlink(sys.path().join("devices").join(device), at(link)).unwrap();
        }
        let table = "\
1 0 259:1 / /ebs rw - xfs /dev/root rw
2 0 9:0 / /nvme rw - ext4 /dev/md0 rw
3 0 8:0 / /hdd rw - ext4 /dev/sda rw
4 0 0:40 / /ssd rw - btrfs /dev/sdb rw
5 0 254:0 / /virtual rw - ext4 /dev/vda rw
6 0 0:41 / /nfs rw - nfs4 files:/export rw
7 0 0:42 / /fuse.s3fs rw - fuse.s3fs bucket rw
8 0 0:43 / /lustre rw - lustre 10.0.0.1@tcp:/fs rw
9 0 0:44 / /overlay rw - overlay overlay rw
10 0 0:45 / /tmpfs rw - tmpfs /dev/../../devices/sda rw";
        let found = parse::mounts(table).map(|mount| (kind_of(&mount, sys.path()), mount.point));
        let found: Vec<_> = found.collect();
        assert_eq!(found.len(), 10);
        found.iter().for_each(|(kind, point)| assert_eq!(*kind, point[1..]));
    }
}
