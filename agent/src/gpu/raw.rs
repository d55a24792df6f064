//! NVML calls that nvml-wrapper lacks, or makes in a way that some drivers break.

use nvml_wrapper::{Device, Nvml};

use super::messages::Holder;

pub const SUCCESS: u32 = 0;
const INSUFFICIENT_SIZE: u32 = 7;
/// Linux's limit on process ids.
pub const MAX_PID: u32 = 1 << 22;
const MAX_HOLDERS: u32 = 65_536;

/// Words in a list entry, in the order to try. Drivers 535.43 to 535.86 wrote one word more under
/// the same symbol.
const ENTRY_WORDS: [usize; 2] = [3, 4];
const FIRST_ENTRY_WORDS: [usize; 1] = [2];

/// Calls the newest version that the library has of one process list.
macro_rules! list {
    ($nvml:expr, $device:expr, $kind:literal, $($symbol:ident: $strides:ident),+) => {
        None$(.or_else(|| {
            let call = $nvml.lib().$symbol.as_ref().ok()?;
            read_list($kind, &$strides, |count, entries| {
                // SAFETY: the handle is live, and `entries` has room for `count` of the widest entry.
                unsafe { call($device.handle(), count, entries.cast()) }
            })
        }))+
    };
}

/// The processes with a context on the device. `None` if the driver gives no list.
pub fn holders(nvml: &Nvml, device: &Device) -> Option<Vec<Holder>> {
    let compute: Vec<Holder> = list!(nvml, device, "compute",
        nvmlDeviceGetComputeRunningProcesses_v3: ENTRY_WORDS,
        nvmlDeviceGetComputeRunningProcesses_v2: ENTRY_WORDS,
        nvmlDeviceGetComputeRunningProcesses: FIRST_ENTRY_WORDS)?;
    let mps = list!(nvml, device, "mps",
        nvmlDeviceGetMPSComputeRunningProcesses_v3: ENTRY_WORDS,
        nvmlDeviceGetMPSComputeRunningProcesses_v2: ENTRY_WORDS);
    let graphics = list!(nvml, device, "graphics",
        nvmlDeviceGetGraphicsRunningProcesses_v3: ENTRY_WORDS,
        nvmlDeviceGetGraphicsRunningProcesses_v2: ENTRY_WORDS);
    Some(join(compute, mps.unwrap_or_default(), graphics.unwrap_or_default()))
}

/// Lists a process once for each MIG instance, or once. An MPS client can be in the compute list too,
/// as `M+C` in `nvidia-smi`, and it is then known as a client.
fn join(compute: Vec<Holder>, mps: Vec<Holder>, graphics: Vec<Holder>) -> Vec<Holder> {
    let mut holders = compute;
    for holder in mps.into_iter().chain(graphics) {
        let mut known = holders.iter_mut().filter(|known| known.pid == holder.pid).peekable();
        if known.peek().is_none() {
            holders.push(holder);
        } else if holder.kind == "mps" {
            for known in known {
                known.kind.clone_from(&holder.kind);
                known.memory_bytes = known.memory_bytes.max(holder.memory_bytes);
            }
        }
    }
    holders
}

fn read_list(
    kind: &str,
    strides: &[usize],
    call: impl Fn(*mut u32, *mut u64) -> u32,
) -> Option<Vec<Holder>> {
    let mut room = 64;
    // The list can grow between being told its size and asking again.
    while room <= MAX_HOLDERS {
        let (mut count, mut words) = (room, vec![0_u64; room as usize * 4]);
        match call(&mut count, words.as_mut_ptr()) {
            SUCCESS if count <= room => {
                return strides.iter().find_map(|stride| parse(kind, &words, count, *stride));
            }
            INSUFFICIENT_SIZE => room = count.max(room).saturating_mul(2),
            _ => break,
        }
    }
    None
}

/// `None` if the stride gives a pid that cannot be one.
fn parse(kind: &str, words: &[u64], count: u32, stride: usize) -> Option<Vec<Holder>> {
    let holder = |entry: &[u64]| {
        let pid = Some(entry[0] as u32).filter(|pid| (1..MAX_PID).contains(pid))?;
        // All ones means "not available".
        let memory_bytes = entry[1].try_into().ok();
        let instance = entry.get(2).map(|ids| (*ids as i32, (*ids >> 32) as i32));
        Some(Holder { pid: pid as i32, kind: kind.into(), memory_bytes, instance, mig_uuid: None })
    };
    words.chunks(stride).take(count as usize).map(holder).collect()
}

/// Every bit, by the new name of the call or the old; nvml-wrapper drops bits it does not know.
pub fn clock_event_reasons(nvml: &Nvml, device: &Device) -> Option<i64> {
    let library = nvml.lib();
    let calls = [
        &library.nvmlDeviceGetCurrentClocksEventReasons,
        &library.nvmlDeviceGetCurrentClocksThrottleReasons,
    ];
    calls.into_iter().flatten().find_map(|call| {
        let mut reasons = 0;
        // SAFETY: the handle is live, and the call writes one number.
        (unsafe { call(device.handle(), &mut reasons) } == SUCCESS).then_some(reasons as i64)
    })
}

/// Total and used bytes from a driver too old for the second version of the call. Its figure for
/// use includes the driver's reservation.
pub fn first_memory_info(nvml: &Nvml, device: &Device) -> Option<(u64, u64)> {
    let call = nvml.lib().nvmlDeviceGetMemoryInfo.as_ref().ok()?;
    let mut total_free_used = [0_u64; 3];
    // SAFETY: the handle is live, and `nvmlMemory_t` is three 64-bit numbers.
    let code = unsafe { call(device.handle(), total_free_used.as_mut_ptr().cast()) };
    (code == SUCCESS).then_some((total_free_used[0], total_free_used[2]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pids_from(driver_stride: usize, listed: u32) -> Option<Vec<i32>> {
        let driver = |count: *mut u32, words: *mut u64| {
            // SAFETY: `read_list` passes a count, and four words for each entry that it allows.
            unsafe {
                if count.replace(listed) < listed {
                    return INSUFFICIENT_SIZE;
                }
                for index in 0..listed as usize {
                    let entry = [100 + index as u64, 1 << 30, u64::MAX, 0];
                    words.add(index * driver_stride).copy_from(entry.as_ptr(), driver_stride);
                }
            }
            SUCCESS
        };
        Some(read_list("compute", &ENTRY_WORDS, driver)?.iter().map(|holder| holder.pid).collect())
    }

    #[test]
    fn both_entry_sizes_give_the_right_pids() {
        for stride in ENTRY_WORDS {
            for listed in [0, 1, 3, 200] {
                assert_eq!(pids_from(stride, listed), Some((100..100 + listed as i32).collect()));
            }
        }
    }

    #[test]
    fn an_mps_client_is_listed_once_as_such_whether_or_not_the_compute_list_has_it() {
        let list = |kind, words: &[u64]| parse(kind, words, words.len() as u32 / 2, 2).unwrap();
        let compute = list("compute", &[1, 30, 2, u64::MAX]);
        let all = join(compute, list("mps", &[2, 500, 3, 700]), list("graphics", &[1, 9, 4, 9]));
        let all: Vec<_> =
            all.iter().map(|it| (it.pid, &*it.kind, it.memory_bytes.unwrap())).collect();
        assert_eq!(all, [(1, "compute", 30), (2, "mps", 500), (3, "mps", 700), (4, "graphics", 9)]);
    }

    #[test]
    fn an_unknown_layout_gives_no_list_and_no_invented_pids() {
        assert_eq!(pids_from(2, 3), None);
    }
}
