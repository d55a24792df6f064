//! Reads and deletes many entries of a BPF hash map in one system call, which aya cannot.

use std::os::fd::{AsFd, AsRawFd};
use std::{io, iter};

use aya::maps::MapData;
use bytemuck::Pod;

const LOOKUP_BATCH: libc::c_long = 24;
const DELETE_BATCH: libc::c_long = 27;
const ENTRIES_PER_CALL: usize = 128;

/// The `batch` member of `union bpf_attr`.
#[derive(Default)]
#[repr(C)]
struct Request {
    in_batch: u64,
    out_batch: u64,
    keys: u64,
    values: u64,
    count: u32,
    map_fd: u32,
    elem_flags: u64,
    flags: u64,
}

/// Every entry that stays in the map meanwhile comes exactly once.
///
/// # Panics
/// If the types' sizes are not the map's.
pub fn entries<Key: Pod, Value: Pod>(map: &MapData) -> impl Iterator<Item = (Key, Value)> {
    let sizes = map.info().map(|info| [info.key_size() as usize, info.value_size() as usize]).ok();
    assert!(sizes.is_none_or(|sizes| sizes == [size_of::<Key>(), size_of::<Value>()]));
    let (mut next_bucket, mut has_ended) = (0_u32, sizes.is_none());
    let chunk = move || {
        if has_ended {
            return None;
        }
        let mut keys = vec![Key::zeroed(); ENTRIES_PER_CALL];
        let mut values = vec![Value::zeroed(); ENTRIES_PER_CALL];
        let position = (&raw mut next_bucket) as u64;
        let mut request = Request {
            in_batch: position,
            out_batch: position,
            keys: keys.as_mut_ptr() as u64,
            values: values.as_mut_ptr() as u64,
            count: ENTRIES_PER_CALL as u32,
            ..Request::default()
        };
        // SAFETY: both buffers have room for `count` items of the map's sizes, and any bytes are valid in them.
        let outcome = unsafe { call(LOOKUP_BATCH, map, &mut request) };
        has_ended = outcome.is_err();
        // The last entries come with ENOENT.
        let has_failed = outcome.is_err_and(|error| error.kind() != io::ErrorKind::NotFound);
        (!has_failed).then(|| iter::zip(keys, values).take(request.count as usize))
    };
    iter::from_fn(chunk).flatten()
}

/// Deletes in order up to the first key that fails, and returns how many went.
pub fn delete<Key: Pod>(map: &MapData, keys: &[Key]) -> usize {
    if keys.is_empty() || !map.info().is_ok_and(|info| info.key_size() as usize == size_of::<Key>())
    {
        return 0;
    }
    let mut request =
        Request { keys: keys.as_ptr() as u64, count: keys.len() as u32, ..Request::default() };
    // SAFETY: the kernel only reads `count` keys of the map's size.
    match unsafe { call(DELETE_BATCH, map, &mut request) } {
        Ok(()) => keys.len(),
        // A call that is refused outright leaves the count as it was.
        Err(_) => request.count as usize % keys.len(),
    }
}

/// # Safety
/// The request's addresses must be of buffers that fit the command.
unsafe fn call(command: libc::c_long, map: &MapData, request: &mut Request) -> io::Result<()> {
    request.map_fd = map.fd().as_fd().as_raw_fd() as u32;
    // SAFETY: the request has the kernel's layout, and the caller vouches for its buffers.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *request, size_of::<Request>()) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
