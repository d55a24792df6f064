//! Xids, the driver's error reports, through one event set for all GPUs.
//!
//! nvml-wrapper frees the whole set when one GPU cannot be added, so these are raw calls.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use nvml_wrapper::Nvml;

use super::device::Reader;
use super::messages::{Message, Xid};
use super::raw::SUCCESS;
use super::worker::Link;
use crate::clock;

const XID_CRITICAL_ERROR: u64 = 0x8;
/// The codes that mean that this GPU will never give events: not supported, function not found.
const NEVER: [u32; 2] = [3, 13];
/// Xids that come within this time are summed.
const BATCH: Duration = Duration::from_millis(250);

/// `nvmlEventData_t`
#[repr(C)]
struct EventData {
    device: usize,
    kind: u64,
    data: u64,
    gpu_instance_id: u32,
    compute_instance_id: u32,
}

pub struct Xids<'nvml> {
    nvml: &'nvml Nvml,
    /// The address of the event set, which the process keeps until it ends.
    set: OnceLock<Option<usize>>,
    uuids: Mutex<HashMap<usize, String>>,
}

impl<'nvml> Xids<'nvml> {
    pub fn new(nvml: &'nvml Nvml) -> Self {
        Self { nvml, set: OnceLock::new(), uuids: Mutex::default() }
    }

    /// False if it is worth trying again. Earlier events are not replayed.
    pub fn register(&self, reader: &Reader) -> bool {
        // Only `watch` makes the set, so that a hang in that call stops no sampling.
        let Some(set) = self.set.get() else { return false };
        let (Some(set), Ok(register)) = (*set, &self.nvml.lib().nvmlDeviceRegisterEvents) else {
            return true;
        };
        // SAFETY: the handle is only passed back to NVML.
        let handle = unsafe { reader.device.handle() };
        let uuid = reader.gpu.gpu_uuid.clone();
        self.uuids.lock().unwrap_or_else(PoisonError::into_inner).insert(handle as usize, uuid);
        // SAFETY: the handle and the set are live.
        let code = unsafe { register(handle, XID_CRITICAL_ERROR, set as *mut _) };
        code == SUCCESS || NEVER.contains(&code)
    }

    pub fn watch(&self, link: &Link) {
        let library = self.nvml.lib();
        let set = *self.set.get_or_init(|| {
            let (create, mut set) =
                (library.nvmlEventSetCreate.as_ref().ok()?, std::ptr::null_mut());
            // SAFETY: the call writes one pointer.
            (unsafe { create(&mut set) } == SUCCESS).then_some(set as usize)
        });
        let Some(set) = set else { return };
        let mut is_last = false;
        while !is_last {
            // Sleeping here, not in NVML, lets the process end at once. The set queues meanwhile.
            let now_ns = clock::now_ns();
            let due_ns = (now_ns + 1).next_multiple_of(BATCH.as_nanos() as u64);
            is_last = link.closes_within(Duration::from_nanos(due_ns - now_ns));
            // A wait wakes a CPU once more, but NVML does not promise to look without one.
            let wait_ms = u32::from(is_last || due_ns.is_multiple_of(clock::SECOND_NS));
            link.send(self.drain(set, wait_ms).into_iter().map(Message::Xid));
        }
        if let Ok(free) = &library.nvmlEventSetFree {
            // SAFETY: the set is live, and the GPUs' threads register nothing once the link closes.
            unsafe { free(set as *mut _) };
        }
    }

    fn drain(&self, set: usize, wait_ms: u32) -> Vec<Xid> {
        let library = self.nvml.lib();
        let Ok(wait) = library.nvmlEventSetWait_v2.as_ref().or(library.nvmlEventSetWait.as_ref())
        else {
            return Vec::new();
        };
        let (started, mut counts) = (Instant::now(), BTreeMap::new());
        while started.elapsed() < BATCH {
            let (gpu_instance_id, compute_instance_id) = (u32::MAX, u32::MAX);
            let mut event =
                EventData { device: 0, kind: 0, data: 0, gpu_instance_id, compute_instance_id };
            // SAFETY: the set is live, and the call writes at most an `nvmlEventData_t`.
            if unsafe { wait(set as *mut _, (&raw mut event).cast(), wait_ms) } != SUCCESS {
                break;
            }
            if event.kind & XID_CRITICAL_ERROR != 0 {
                let key = (event.device, event.gpu_instance_id, event.data);
                counts.entry(key).or_insert_with(|| (clock::now_ns(), 0)).1 += 1;
            }
        }
        let uuids = self.uuids.lock().unwrap_or_else(PoisonError::into_inner);
        let named = counts.into_iter().filter_map(|((device, instance, xid), (at_ns, count))| {
            let (gpu_uuid, gpu_instance_id) =
                (uuids.get(&device)?.clone(), instance.try_into().ok());
            Some(Xid { gpu_uuid, gpu_instance_id, xid, at_ns, count })
        });
        named.collect()
    }
}
