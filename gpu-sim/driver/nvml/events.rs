//! Event sets, which carry Xids.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::driver::{self, Device, gpu, live, machine};
use crate::library::Out;
use crate::{Error, put};

const XID_CRITICAL_ERROR: u64 = 0x8;
const NO_MIG_INSTANCE: u32 = u32::MAX;
const LOOK_EVERY: Duration = Duration::from_millis(5);

/// For each GPU in the set, how many of its Xids are past.
type EventSet = Mutex<BTreeMap<u32, u32>>;

/// `nvmlEventData_t`
#[repr(C)]
struct EventData {
    device: Device,
    kind: u64,
    data: u64,
    instance_ids: [u32; 2],
}

fn xids_of(gpu: u32) -> impl Iterator<Item = u32> {
    let own = live().xids.into_iter().filter(move |xid| xid.gpu == gpu);
    own.flat_map(|xid| std::iter::repeat_n(xid.number, xid.times as usize))
}

fn take(set: &EventSet) -> Option<(u32, u32)> {
    let mut past = set.lock().unwrap_or_else(PoisonError::into_inner);
    past.iter_mut().find_map(|(gpu, past)| {
        let number = xids_of(*gpu).nth(*past as usize)?;
        *past += 1;
        Some((*gpu, number))
    })
}

export! {
    fn nvmlEventSetCreate(set: Out<Box<EventSet>>) {
        machine()?;
        put(set, Box::default())
    }

    // The set is leaked: another thread may still be waiting on it.
    fn nvmlEventSetFree(set: Option<&EventSet>) {
        set.ok_or(Error::InvalidArgument)?.lock().unwrap_or_else(PoisonError::into_inner).clear();
        Ok(())
    }

    fn nvmlDeviceRegisterEvents(device: Device, kinds: u64, set: Option<&EventSet>) {
        let index = gpu(device)?.index;
        if kinds != XID_CRITICAL_ERROR {
            return Err(Error::NotSupported);
        }
        let mut past = set.ok_or(Error::InvalidArgument)?.lock().unwrap_or_else(PoisonError::into_inner);
        past.entry(index).or_insert_with(|| xids_of(index).count() as u32);
        Ok(())
    }

    fn nvmlEventSetWait_v2(set: Option<&EventSet>, event: Out<EventData>, timeout_ms: u32) {
        let set = set.ok_or(Error::InvalidArgument)?;
        let deadline = Instant::now() + Duration::from_millis(timeout_ms.into());
        let (index, number) = loop {
            match (take(set), deadline.checked_duration_since(Instant::now())) {
                (Some(found), _) => break found,
                (None, Some(left)) => std::thread::sleep(left.min(LOOK_EVERY)),
                (None, None) => return Err(Error::Timeout),
            }
            crate::watched::refresh();
        };
        put(event, EventData {
            device: driver::handle(&machine()?.gpus[index as usize]),
            kind: XID_CRITICAL_ERROR,
            data: number.into(),
            instance_ids: [NO_MIG_INSTANCE; 2],
        })
    }
}
