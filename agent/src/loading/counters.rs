//! A process's totals in `/proc/PID/io` and `status`.

use crate::proc::parse::field;

/// These include those of the children that it has reaped.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Io {
    pub storage_bytes: u64,
    pub call_bytes: u64,
    pub calls: u64,
    pub written_bytes: u64,
}

impl Io {
    pub fn parse(text: &str) -> Option<Self> {
        Some(Self {
            storage_bytes: field(text, "read_bytes:")?,
            call_bytes: field(text, "rchar:")?,
            calls: field(text, "syscr:")?,
            written_bytes: field(text, "wchar:")?,
        })
    }

    pub fn plus(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }

    pub fn minus(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }

    pub fn covers(self, other: Self) -> bool {
        other.minus(self) == Self::default()
    }

    fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            storage_bytes: combine(self.storage_bytes, other.storage_bytes),
            call_bytes: combine(self.call_bytes, other.call_bytes),
            calls: combine(self.calls, other.calls),
            written_bytes: combine(self.written_bytes, other.written_bytes),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Memory {
    /// The pages of mapped files that it has touched.
    pub file_bytes: u64,
    pub code_bytes: u64,
    /// The address space that is not its heap. It changes when a file is mapped.
    pub other_bytes: u64,
}

impl Memory {
    /// `None` for a process that has ended, and waits to be reaped.
    pub fn parse(status: &str) -> Option<Self> {
        let bytes = |name| Some(field(status, name)?.saturating_mul(1024));
        Some(Self {
            file_bytes: bytes("RssFile:")?,
            code_bytes: bytes("VmLib:")?,
            other_bytes: bytes("VmSize:")?.saturating_sub(bytes("VmData:")?),
        })
    }

    pub fn growth_since(self, earlier: Self) -> Self {
        Self {
            file_bytes: self.file_bytes.saturating_sub(earlier.file_bytes),
            code_bytes: self.code_bytes.saturating_sub(earlier.code_bytes),
            other_bytes: self.other_bytes.saturating_sub(earlier.other_bytes),
        }
    }
}
