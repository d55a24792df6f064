//! A checksum of a whole Parquet file, kept in its footer. Without one, a flipped bit in a page
//! can read as another number.

use parquet::file::metadata::KeyValue;

const PREFIX: &str = "whyidle-crc32:";
const BLANK: &str = "00000000";

pub(crate) fn blank() -> KeyValue {
    KeyValue::new("whyidle.checksum".into(), format!("{PREFIX}{BLANK}"))
}

/// Makes the checksum in a finished file's footer that of its bytes.
pub fn fill_in(mut file: Vec<u8>) -> Vec<u8> {
    if let Some((at, digits)) = expected(&file) {
        file[at..at + BLANK.len()].copy_from_slice(digits.as_bytes());
    }
    file
}

/// `None` for a file without a checksum.
pub(crate) fn holds(file: &[u8]) -> Option<bool> {
    expected(file).map(|(at, digits)| file[at..].starts_with(digits.as_bytes()))
}

/// Where the digits are, and the CRC-32 of all the other bytes.
fn expected(file: &[u8]) -> Option<(usize, String)> {
    let at = file.windows(PREFIX.len()).rposition(|text| text == PREFIX.as_bytes())? + PREFIX.len();
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&file[..at]);
    hasher.update(file.get(at + BLANK.len()..)?);
    Some((at, format!("{:08x}", hasher.finalize())))
}
