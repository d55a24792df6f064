//! What both libraries need as C libraries: their own folder, and ways to hand results back.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// The CUDA version that both libraries report: 12.8.
pub const CUDA_VERSION: c_int = 12_080;

/// A pointer through which a C caller receives a value. It may be NULL.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

#[repr(C)]
struct DlInfo {
    file_name: *const c_char,
    others: [*const c_void; 3],
}

unsafe extern "C" {
    safe fn dladdr(address: *const c_void, info: &mut DlInfo) -> c_int;
}

static FOLDER: OnceLock<PathBuf> = OnceLock::new();

/// The loader may know the library by a relative path, so it is resolved before any `chdir`.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = find_folder;

extern "C" fn find_folder() {
    let mut info = DlInfo { file_name: std::ptr::null(), others: [std::ptr::null(); 3] };
    if dladdr(find_folder as *const c_void, &mut info) == 0 || info.file_name.is_null() {
        return;
    }
    // SAFETY: the loader keeps this C string for as long as the library is loaded.
    let name = unsafe { CStr::from_ptr(info.file_name) };
    if let Ok(mut path) = Path::new(OsStr::from_bytes(name.to_bytes())).canonicalize() {
        path.pop();
        FOLDER.get_or_init(|| path);
    }
}

/// The folder that holds this library, with symbolic links followed.
pub fn folder() -> Option<&'static Path> {
    FOLDER.get().map(PathBuf::as_path)
}

/// Copies as much of `text` as fits, and a NUL.
pub fn fill_c_string(buffer: &mut [MaybeUninit<u8>], text: &str) {
    let kept = text.bytes().take(buffer.len().saturating_sub(1));
    for (cell, byte) in buffer.iter_mut().zip(kept.chain([0])) {
        cell.write(byte);
    }
}

/// A C caller's array, or `None` for NULL.
///
/// # Safety
/// `start` must be NULL, or valid for `length` writes while the result is in use.
pub unsafe fn array<'a, T>(start: *mut T, length: u32) -> Option<&'a mut [MaybeUninit<T>]> {
    // SAFETY: the pointer is not NULL, and the caller vouches for the rest.
    (!start.is_null())
        .then(|| unsafe { std::slice::from_raw_parts_mut(start.cast(), length as usize) })
}
