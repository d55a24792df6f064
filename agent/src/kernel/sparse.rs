//! Has the kernel allocate the entries of the large maps as they are needed, which saves some 9 MB.

use anyhow::{Context, Result};
use object::{Object, ObjectSection, ObjectSymbol};
use whyidle_agent_ebpf::{OBJECT, SPARSE_MAPS};

const NO_PREALLOC: u32 = 1;
/// In `struct bpf_map_def`, after the type, the two sizes and the number of entries.
const FLAGS_AT: u64 = 16;

/// The BPF object, in words since its parser wants it aligned. aya cannot change a map's flags at load.
pub fn object(is_sparse: bool) -> Result<Vec<u64>> {
    let mut words = vec![0; OBJECT.len().div_ceil(size_of::<u64>())];
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
    bytes[..OBJECT.len()].copy_from_slice(OBJECT);
    let elf = object::File::parse(OBJECT)?;
    for name in SPARSE_MAPS.into_iter().filter(|_| is_sparse) {
        let map = elf.symbol_by_name(name).context(name)?;
        let section = elf.section_by_index(map.section_index().context(name)?)?;
        let at = (section.file_range().context(name)?.0 + map.address() + FLAGS_AT) as usize;
        bytes[at..at + size_of::<u32>()].copy_from_slice(&NO_PREALLOC.to_le_bytes());
    }
    Ok(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_flag_of_each_sparse_map_changes() {
        let [plain, sparse] = [false, true].map(|is_sparse| object(is_sparse).unwrap());
        assert!(bytemuck::cast_slice::<_, u8>(&plain).starts_with(OBJECT));
        let changed =
            plain.iter().zip(&sparse).map(|(plain, sparse)| (plain ^ sparse).count_ones());
        assert_eq!(changed.sum::<u32>() as usize, SPARSE_MAPS.len());
    }
}
