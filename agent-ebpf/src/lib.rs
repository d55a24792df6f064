//! The records that whyidle's BPF programs share with the agent.
//!
//! The programs themselves are in `programs/`, outside the default build; `cargo xtask ebpf`
//! compiles them into the committed [`OBJECT`]. Nothing here is a stored format.

#![no_std]

mod activity;
mod layout;
mod records;

pub use activity::*;
pub use layout::*;
pub use records::*;

/// The compiled programs. Their calls of [`CAST_PLACEHOLDER`] must be replaced before they are loaded.
#[cfg(not(target_arch = "bpf"))]
pub static OBJECT: &[u8] = {
    // The ELF parser reads headers in place.
    #[repr(C, align(8))]
    struct Aligned<Bytes: ?Sized>(Bytes);
    static ALIGNED: &Aligned<[u8]> = &Aligned(*include_bytes!("../whyidle.bpf.o"));
    &ALIGNED.0
};
