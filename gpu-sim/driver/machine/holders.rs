//! The contexts on one GPU: whose they are, and how much memory they hold.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

const SLOTS: usize = 256;

/// A process is one word: its pid, then this flag, then its start time.
const PID_MASK: u64 = RELEASED - 1;
const RELEASED: u64 = 1 << 22;
const START_SHIFT: u32 = 23;

/// Names a context on the timeline. It is the slot's position plus one, as zero means idle.
pub type HolderId = u16;

#[repr(C)]
pub struct Holders {
    /// Slots are taken in rotation, so that recent work can still be traced to an exited process.
    turn: AtomicU64,
    slots: [Slot; SLOTS],
}

#[repr(C)]
pub struct Slot {
    process: AtomicU64,
    since: AtomicU64,
    is_mps_server: AtomicU64,
    pub memory_bytes: AtomicU64,
}

impl Holders {
    /// Takes a slot for the calling process, if one is free.
    pub fn claim(&self, now: u64) -> Option<(HolderId, &Slot)> {
        let me = living_process(std::process::id())?;
        // The kernel keeps 15 bytes of `nvidia-cuda-mps-server`.
        let is_server = std::fs::read("/proc/self/comm").is_ok_and(|it| it == b"nvidia-cuda-mps\n");
        let first = self.turn.fetch_add(1, SeqCst) as usize % SLOTS;
        (first..SLOTS).chain(0..first).find_map(|position| {
            let slot = &self.slots[position];
            let previous = slot.process.load(SeqCst);
            if holding_pid(previous).is_some() {
                return None;
            }
            slot.process.compare_exchange(previous, me, SeqCst, SeqCst).ok()?;
            slot.memory_bytes.store(0, SeqCst);
            slot.since.store(now, SeqCst);
            slot.is_mps_server.store(is_server.into(), SeqCst);
            Some((position as HolderId + 1, slot))
        })
    }

    /// Bytes held by each living process that has a context.
    pub fn memory_by_pid(&self) -> BTreeMap<u32, u64> {
        let mut held = BTreeMap::new();
        for slot in &self.slots {
            if let Some(pid) = holding_pid(slot.process.load(SeqCst)) {
                *held.entry(pid).or_default() += slot.memory_bytes.load(SeqCst);
            }
        }
        held
    }

    /// MPS is on for as long as a process of the server's name has a context.
    pub fn mps_servers(&self) -> impl Iterator<Item = u32> {
        let servers = self.slots.iter().filter(|slot| slot.is_mps_server.load(SeqCst) == 1);
        servers.filter_map(|slot| holding_pid(slot.process.load(SeqCst)))
    }

    pub fn used_bytes(&self) -> u64 {
        self.memory_by_pid().values().sum()
    }

    /// The process that `holder` named at `time`, unless the slot has changed hands since.
    pub fn pid_at(&self, holder: HolderId, time: u64) -> Option<u32> {
        let slot = self.slots.get(usize::from(holder).checked_sub(1)?)?;
        (slot.since.load(SeqCst) <= time).then(|| (slot.process.load(SeqCst) & PID_MASK) as u32)
    }
}

impl Slot {
    pub fn release(&self) {
        self.memory_bytes.store(0, SeqCst);
        self.process.fetch_or(RELEASED, SeqCst);
    }
}

fn holding_pid(process: u64) -> Option<u32> {
    let pid = (process & PID_MASK) as u32;
    let claimed = process != 0 && process & RELEASED == 0;
    (claimed && living_process(pid) == Some(process)).then_some(pid)
}

fn living_process(pid: u32) -> Option<u64> {
    // For the process's own file, the kernel would add up the times of all its threads.
    let mut file = std::fs::File::open(format!("/proc/{pid}/task/{pid}/stat")).ok()?;
    let mut stat = [0; 1024];
    let length = file.read(&mut stat).ok()?;
    // The name before the last parenthesis may hold any bytes.
    let after_name = stat[..length].rsplit(|&byte| byte == b')').next()?;
    let fields: Vec<&str> = str::from_utf8(after_name).ok()?.split_whitespace().collect();
    let (state, threads, start_ticks) = (*fields.first()?, *fields.get(17)?, fields.get(19)?);
    // A process whose main thread has exited reads as a zombie while its other threads run.
    if matches!(state, "Z" | "X") && matches!(threads, "0" | "1") {
        return None;
    }
    Some(start_ticks.parse::<u64>().ok()? << START_SHIFT | u64::from(pid))
}
