//! Fits the BPF object to what a newer kernel offers, where aya has no way to.

use anyhow::{Context, Result};
use object::{Object, ObjectSection, ObjectSymbol, SectionKind};
use whyidle_agent_ebpf::{CAST_PLACEHOLDER, OBJECT, SPARSE_MAP};

const NO_PREALLOC: u32 = 1;
/// In `struct bpf_map_def`, after the type, the two sizes and the number of entries.
const FLAGS_AT: u64 = 16;
/// Instructions, without the number that goes in their upper half.
const CALL_HELPER: u64 = 0x85;
const CALL_KERNEL_FUNCTION: u64 = 0x2085;
const SET_RESULT: u64 = 0xb7;

/// The default asks for nothing that Linux 5.15 lacks. The results are the same either way.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Shortcuts {
    /// Sums without a seat are allocated as they are needed, which saves over 3 MB.
    /// A kernel that can do that can also compare and swap, and so take seats.
    pub is_sparse: bool,
    pub cast: Option<Cast>,
}

/// BTF ids.
#[derive(Clone, Copy, PartialEq)]
pub struct Cast {
    /// Of `bpf_rdonly_cast`.
    pub function: u32,
    /// Of a structure that begins with a 64-bit number.
    pub word_type: u32,
}

/// The object, in words since its parser wants it aligned.
pub fn object(shortcuts: Shortcuts) -> Result<Vec<u64>> {
    let mut words = vec![0_u64; OBJECT.len().div_ceil(size_of::<u64>())];
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
    bytes[..OBJECT.len()].copy_from_slice(OBJECT);
    let elf = object::File::parse(OBJECT)?;
    if shortcuts.is_sparse {
        let map = elf.symbol_by_name(SPARSE_MAP).context(SPARSE_MAP)?;
        let section = elf.section_by_index(map.section_index().context(SPARSE_MAP)?)?;
        let at = (section.file_range().context(SPARSE_MAP)?.0 + map.address() + FLAGS_AT) as usize;
        bytes[at..at + size_of::<u32>()].copy_from_slice(&NO_PREALLOC.to_le_bytes());
    }
    // Without a cast these are never reached, but an old verifier refuses an unknown call even so.
    let cast =
        shortcuts.cast.map_or(SET_RESULT, |cast| instruction(CALL_KERNEL_FUNCTION, cast.function));
    let code = elf.sections().filter(|section| section.kind() == SectionKind::Text);
    for (start, length) in code.filter_map(|section| section.file_range()) {
        let instructions = words[start as usize / 8..][..length as usize / 8].iter_mut();
        let casts =
            instructions.filter(|found| **found == instruction(CALL_HELPER, CAST_PLACEHOLDER));
        casts.for_each(|found| *found = cast);
    }
    Ok(words)
}

fn instruction(operation: u64, number: u32) -> u64 {
    operation | u64::from(number) << 32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_flag_of_the_sparse_map_changes() {
        let [plain, sparse] =
            [false, true].map(|is_sparse| object(Shortcuts { is_sparse, cast: None }).unwrap());
        let changed =
            plain.iter().zip(&sparse).map(|(plain, sparse)| (plain ^ sparse).count_ones());
        assert_eq!(changed.sum::<u32>(), 1);
    }

    #[test]
    fn every_placeholder_becomes_the_cast_or_no_call() {
        let placeholder = instruction(CALL_HELPER, CAST_PLACEHOLDER);
        let count = OBJECT.windows(8).filter(|bytes| *bytes == placeholder.to_le_bytes()).count();
        let cast = Some(Cast { function: 77, word_type: 5 });
        let [plain, fast] =
            [None, cast].map(|cast| object(Shortcuts { is_sparse: false, cast }).unwrap());
        let changed =
            Vec::from_iter(plain.into_iter().zip(fast).filter(|(plain, fast)| plain != fast));
        assert!(count > 0);
        assert_eq!(changed, vec![(SET_RESULT, 0x4d_0000_2085); count]);
    }
}
