//! Who holds a GPU, and how much of its memory.

use crate::driver::{Device, gpu, live, machine};
use crate::library::{self, Out};
use crate::machine::gpu::{MEMORY_RESERVED_BYTES, MEMORY_TOTAL_BYTES};
use crate::{Error, Result, put};

const NO_MIG_INSTANCE: u32 = u32::MAX;
const MEMORY_V2_VERSION: u32 = size_of::<MemoryV2>() as u32 | 2 << 24;

/// `nvmlProcessInfo_v2_t`, which the `_v3` calls also use.
#[repr(C)]
struct ProcessInfo {
    pid: u32,
    used_bytes: u64,
    instance_ids: [u32; 2],
}

/// With the amount of protected memory.
#[repr(C)]
struct WideProcessInfo(ProcessInfo, u64);

/// `nvmlMemory_t`, in which `used` includes the driver's reservation.
#[repr(C)]
struct Memory {
    total: u64,
    free: u64,
    used: u64,
}

/// `nvmlMemory_v2_t`
#[repr(C)]
struct MemoryV2 {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

fn memory(device: Device) -> Result<MemoryV2> {
    let (total, reserved) = (MEMORY_TOTAL_BYTES, MEMORY_RESERVED_BYTES);
    // An allocation that is about to fail is counted for a moment.
    let used = gpu(device)?.holders().used_bytes().min(total - reserved);
    Ok(MemoryV2 {
        version: MEMORY_V2_VERSION,
        total,
        reserved,
        free: total - reserved - used,
        used,
    })
}

/// A card in MIG mode lists the holders of all its slices.
fn compute_clients(device: Device) -> Result<Vec<ProcessInfo>> {
    let (index, live) = (gpu(device)?.index, live());
    let on_card = live.slices.iter().filter(|slice| [slice.card, slice.engine].contains(&index));
    let mut engines: Vec<_> =
        on_card.map(|slice| (slice.engine, [slice.gpu_instance_id(), 0])).collect();
    if engines.is_empty() {
        engines.push((index, [NO_MIG_INSTANCE; 2]));
    }
    let mut clients = Vec::new();
    for (engine, instance_ids) in engines.into_iter().filter(|_| !live.hides_holders) {
        for (pid, used_bytes) in machine()?.gpus[engine as usize].holders().memory_by_pid() {
            clients.push(ProcessInfo { pid: pid + live.pid_offset, used_bytes, instance_ids });
        }
    }
    Ok(clients)
}

/// A client is in the compute list too: `nvidia-smi` shows its type as `M+C`.
fn mps_clients(device: Device) -> Result<Vec<ProcessInfo>> {
    let (index, live) = (gpu(device)?.index, live());
    let engines = machine()?.gpus.iter().filter(|it| it.index == index || !live.slices.is_empty());
    let pids: Vec<_> = engines.flat_map(|engine| engine.holders().mps_servers()).collect();
    let clients = if pids.is_empty() { Vec::new() } else { compute_clients(device)? };
    let is_server = |client: &ProcessInfo| pids.contains(&(client.pid - live.pid_offset));
    let servers = clients.iter().filter(|client| is_server(client));
    let served: Vec<_> = servers.map(|server| server.instance_ids).collect();
    Ok(clients
        .into_iter()
        .filter(|it| served.contains(&it.instance_ids) && !is_server(it))
        .collect())
}

fn no_clients(device: Device) -> Result<Vec<ProcessInfo>> {
    gpu(device).map(|_| Vec::new())
}

/// # Safety
/// `infos` must be NULL, or have room for `count` entries.
unsafe fn put_list<Entry>(clients: Vec<Entry>, count: &mut u32, infos: *mut Entry) -> Result<()> {
    // SAFETY: the caller vouches for the array.
    let infos = unsafe { library::array(infos, *count) }.unwrap_or_default();
    *count = clients.len() as u32;
    if infos.len() < clients.len() {
        return Err(Error::InsufficientSize);
    }
    infos.iter_mut().zip(clients).for_each(|(info, client)| _ = info.write(client));
    Ok(())
}

/// The process lists differ only in whom they list.
macro_rules! export_lists {
    ($($name:ident: $clients:ident,)*) => {
        export! {$(
            fn $name(device: Device, count: Option<&mut u32>, infos: *mut ProcessInfo) {
                let clients = $clients(device)?;
                let count = count.ok_or(Error::InvalidArgument)?;
                // SAFETY: the API requires NULL, or room for `count` entries. Wide ones overrun a
                // caller that does not expect them, as those drivers did.
                unsafe {
                    if !live().wide_entries {
                        return put_list(clients, count, infos);
                    }
                    let wide = clients.into_iter().map(|client| WideProcessInfo(client, 0));
                    put_list(wide.collect(), count, infos.cast())
                }
            }
        )*}
    };
}

export_lists! {
    nvmlDeviceGetComputeRunningProcesses_v2: compute_clients,
    nvmlDeviceGetComputeRunningProcesses_v3: compute_clients,
    nvmlDeviceGetGraphicsRunningProcesses_v2: no_clients,
    nvmlDeviceGetGraphicsRunningProcesses_v3: no_clients,
    nvmlDeviceGetMPSComputeRunningProcesses_v2: mps_clients,
    nvmlDeviceGetMPSComputeRunningProcesses_v3: mps_clients,
}

export! {
    fn nvmlDeviceGetMemoryInfo(device: Device, info: Out<Memory>) {
        let MemoryV2 { total, free, .. } = memory(device)?;
        put(info, Memory { total, free, used: total - free })
    }

    fn nvmlDeviceGetMemoryInfo_v2(device: Device, info: Out<MemoryV2>) {
        let memory = memory(device)?;
        let info = info.ok_or(Error::InvalidArgument)?;
        // SAFETY: the API requires the caller to have set this one field.
        if unsafe { (*info.as_ptr()).version } != MEMORY_V2_VERSION {
            return Err(Error::ArgumentVersionMismatch);
        }
        info.write(memory);
        Ok(())
    }
}
