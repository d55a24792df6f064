//! Boots one of Debian's kernels under QEMU's emulation, with no network, and brings back what
//! `tests/workloads/guest.sh` leaves.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use whyidle_testkit::{skip, tools_folder};

use crate::bench::{clean, stdout, succeed, workload};

const LIMIT_SECONDS: &str = "400";
const DISK_BYTES: u64 = 16 << 20;

pub struct Image {
    tools: PathBuf,
    folder: PathBuf,
}

pub struct Guest {
    qemu: Child,
    folder: PathBuf,
}

impl Image {
    /// An initramfs with `programs` in `/bin`. `None`, after a skip, without the tools.
    pub fn build(folder: PathBuf, programs: &[&Path]) -> Option<Self> {
        let tools = tools_folder().map(|tools| tools.join("kernels"));
        let Some(tools) = tools.filter(|tools| tools.join("stamp").exists()) else {
            skip("needs QEMU and Debian's kernels; `cargo xtask setup` fetches them");
            return None;
        };
        let root = folder.join("root");
        for part in ["bin", "lib64"] {
            fs::create_dir_all(root.join(part)).unwrap();
        }
        fs::copy(tools.join("busybox"), root.join("bin/busybox")).unwrap();
        fs::copy(workload("guest.sh"), root.join("init")).unwrap();
        for program in programs {
            let copy = root.join("bin").join(program.file_name().unwrap());
            succeed(clean("strip").arg("-o").arg(copy).arg(program));
            let libraries = stdout(&succeed(clean("ldd").arg(program)));
            let paths = libraries
                .lines()
                .filter_map(|line| Some(Path::new(&line[line.find('/')?..line.rfind(" (")?])));
            for path in paths {
                fs::copy(path, root.join("lib64").join(path.file_name().unwrap())).unwrap();
            }
        }
        let pack = "find . | bin/busybox cpio -o -H newc -R 0:0 > ../initramfs";
        succeed(clean("sh").args(["-c", pack]).current_dir(&root));
        Some(Self { tools, folder })
    }

    /// `settings` become the environment of the guest's first process.
    pub fn boot(&self, series: &str, settings: &str) -> Guest {
        let folder = self.folder.join(series);
        fs::create_dir(&folder).unwrap();
        File::create(folder.join("disk")).unwrap().set_len(DISK_BYTES).unwrap();
        let console = File::create(folder.join("console")).unwrap();
        let mut qemu = clean("timeout");
        qemu.arg(LIMIT_SECONDS).arg(self.tools.join("qemu")).current_dir(&folder);
        // With a thread for each CPU, QEMU 7.2 can hang or crash a kernel that patches its own code,
        // as switching a tracepoint on or off does.
        qemu.args(["-accel", "tcg,thread=single", "-cpu", "max", "-smp", "2", "-m", "1500"]);
        qemu.args(["-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"]);
        // The one disk driver that these kernels have built in. The limit makes its reads slow.
        qemu.args(["-drive", "id=disk,file=disk,format=raw,if=none,throttling.iops-read=15"]);
        qemu.args(["-device", "nvme,drive=disk,serial=1", "-initrd", "../initramfs"]);
        qemu.arg("-kernel").arg(self.tools.join(format!("vmlinuz-{series}")));
        let options = "console=ttyS0 quiet panic=-1 mitigations=off LD_LIBRARY_PATH=/lib64";
        qemu.arg("-append").arg(format!("{options} {settings}"));
        let qemu = qemu.stdout(console.try_clone().unwrap()).stderr(console).spawn().unwrap();
        Guest { qemu, folder }
    }
}

impl Guest {
    /// Prints the console, and returns the folder with what the guest left.
    pub fn finish(mut self) -> PathBuf {
        let status = self.qemu.wait().unwrap();
        println!("{}", String::from_utf8_lossy(&fs::read(self.folder.join("console")).unwrap()));
        assert!(status.success(), "QEMU: {status}");
        succeed(Command::new("tar").args(["-xf", "disk"]).current_dir(&self.folder));
        self.folder
    }
}
