//! Cuts a stream into lines, and a line into cells, without copying either.

use std::io::{self, Read};
use std::ops::Range;

use memchr::{memchr, memchr_iter, memchr3};

use super::prefixes;

/// Also the longest line. A longer one comes in pieces, none of which is a row.
const LOOKAHEAD_BYTES: usize = 128 << 10;
/// UTF-16 has one NUL beside each ASCII letter, or two where the byte order changes.
const HOLE_NULS: usize = 3;

pub struct Line<'a> {
    pub text: &'a [u8],
    /// Whose line it is, if a launcher has put that before it.
    pub label: Option<&'a [u8]>,
    pub number: u64,
    /// False at the end of the file, or of what a crash left.
    pub is_ended: bool,
    /// The text that follows, as far as it has been read.
    pub ahead: &'a [u8],
}

pub struct Lines<R> {
    source: R,
    buffer: Vec<u8>,
    start: usize,
    is_drained: bool,
    nuls: usize,
    line_feeds: u64,
    returns: u64,
}

impl<R: Read> Lines<R> {
    pub fn new(source: R) -> Self {
        let buffer = Vec::new();
        Self { source, buffer, start: 0, is_drained: false, nuls: 0, line_feeds: 0, returns: 0 }
    }

    #[inline]
    pub fn ahead(&mut self) -> io::Result<&[u8]> {
        if self.buffer.len() - self.start < LOOKAHEAD_BYTES {
            self.refill()?;
        }
        Ok(&self.buffer[self.start..])
    }

    fn refill(&mut self) -> io::Result<()> {
        while self.buffer.len() - self.start < LOOKAHEAD_BYTES && !self.is_drained {
            self.buffer.drain(..self.start);
            self.start = 0;
            let old = self.buffer.len();
            let mut more = self.source.by_ref().take(8 * LOOKAHEAD_BYTES as u64);
            self.is_drained = more.read_to_end(&mut self.buffer)? == 0;
            self.drop_nuls(old);
        }
        Ok(())
    }

    /// A log is ASCII, so this reads UTF-16 too, even where PowerShell has appended it to another
    /// encoding. A run of NULs, which a crash or a truncation leaves, becomes one.
    fn drop_nuls(&mut self, from: usize) {
        if memchr(0, &self.buffer[from..]).is_none() {
            self.nuls = 0;
            return;
        }
        let mut end = from;
        for at in from..self.buffer.len() {
            let byte = self.buffer[at];
            self.nuls = if byte == 0 { self.nuls + 1 } else { 0 };
            if self.nuls == 0 || self.nuls == HOLE_NULS {
                self.buffer[end] = byte;
                end += 1;
            }
        }
        self.buffer.truncate(end);
    }

    /// The next line that is not blank.
    pub fn next(&mut self) -> io::Result<Option<Line<'_>>> {
        let (range, is_plain, number, is_ended) = loop {
            let rest = self.ahead()?;
            if rest.is_empty() {
                return Ok(None);
            }
            let length = memchr3(b'\n', b'\r', 0, rest).unwrap_or(rest.len());
            let (end, is_plain) = (rest.get(length).copied(), is_plain(&rest[..length]));
            let is_blank = !is_plain && trim(&rest[..length]).1.is_empty();
            let number = 1 + if self.line_feeds > 0 { self.line_feeds } else { self.returns };
            let range = self.start..self.start + length;
            self.start = range.end + usize::from(end.is_some());
            self.line_feeds += u64::from(end == Some(b'\n'));
            self.returns += u64::from(end == Some(b'\r'));
            if !is_blank {
                break (range, is_plain, number, end.is_some_and(|end| end != 0));
            }
        };
        let (line, ahead) = (&self.buffer[range], &self.buffer[self.start..]);
        let (label, text) = if is_plain { (None, line) } else { trim(line) };
        Ok(Some(Line { text, label, number, is_ended, ahead }))
    }
}

/// The lines of [`Line::ahead`].
pub fn split(text: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    let lines = text.split(|byte| matches!(byte, b'\n' | b'\r' | 0));
    lines.map(|line| trim(line).1).filter(|line| !line.is_empty())
}

/// A short cut: a line that begins with nvidia-smi's year has nothing to [`trim`], unless a colour ends it.
fn is_plain(line: &[u8]) -> bool {
    matches!(line, [b'2', b'0', b'0'..=b'9', b'0'..=b'9', b'/', .., last] if *last != b'm')
}

/// Takes off a byte-order mark, colours, the label, and the empty cells with which a spreadsheet pads a row.
fn trim(mut line: &[u8]) -> (Option<&[u8]>, &[u8]) {
    while let [0xff | 0xfe, rest @ ..] | [0xef, 0xbb, 0xbf, rest @ ..] = line {
        line = rest;
    }
    let (label, line) = prefixes::label(prefixes::uncoloured(line));
    (label, if line.iter().all(|byte| b",;\t \x1a".contains(byte)) { &line[..0] } else { line })
}

/// The cells of one line.
#[derive(Default)]
pub struct Cells(Vec<Range<usize>>);

impl Cells {
    /// A space stands for any run of white space.
    pub const DELIMITERS: [u8; 5] = *b",;\t| ";

    pub fn of(line: &[u8], delimiter: u8) -> Vec<&[u8]> {
        let mut cells = Self::default();
        cells.cut(line, delimiter);
        (0..cells.len()).map(|at| cells.get(line, at)).collect()
    }

    pub fn cut(&mut self, line: &[u8], delimiter: u8) {
        self.0.clear();
        let time_end = prefixes::time_length(line);
        if delimiter != b' ' && time_end.is_none() && self.cut_unquoted(line, delimiter) {
            return;
        }
        self.0.clear();
        let mut start = 0;
        let mut cell_to = |end: usize| {
            if delimiter != b' ' || end > start {
                self.0.push(start..end);
            }
            start = end + 1;
        };
        // A spreadsheet that expects another delimiter quotes the whole line.
        let quotes = memchr(b'"', line).map_or(0, |_| memchr_iter(b'"', line).count());
        let has_quotes = quotes > 2 || quotes > 0 && !matches!(line, [b'"', .., b'"']);
        let mut is_quoted = false;
        for (at, &byte) in line.iter().enumerate() {
            if (byte == delimiter || byte == b'\t' && delimiter == b' ') && !is_quoted
                || time_end == Some(at)
            {
                cell_to(at);
            } else if has_quotes && byte == b'"' {
                is_quoted = !is_quoted;
            }
        }
        cell_to(line.len());
    }

    /// A short cut, eight bytes at a time. False if the line has a quote.
    fn cut_unquoted(&mut self, line: &[u8], delimiter: u8) -> bool {
        let (words, rest) = line.as_chunks::<8>();
        let last = rest.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte));
        let (mut start, mut quotes) = (0, 0);
        for at in 0..=words.len() {
            let word = words.get(at).map_or(last, |word| u64::from_le_bytes(*word));
            quotes |= places_of(b'"', word);
            let mut places = places_of(delimiter, word);
            while places != 0 {
                let end = at * 8 + places.trailing_zeros() as usize / 8;
                self.0.push(start..end);
                (start, places) = (end + 1, places & (places - 1));
            }
        }
        self.0.push(start..line.len());
        quotes == 0
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Makes room for a first cell that the line lacks.
    pub fn indent(&mut self) {
        self.0.insert(0, 0..0);
    }

    /// Whether there are `width` cells, and after them only empty ones.
    pub fn has_width(&self, line: &[u8], width: usize) -> bool {
        self.len() >= width && (width..self.len()).all(|at| self.get(line, at).is_empty())
    }

    #[inline]
    pub fn get<'a>(&self, line: &'a [u8], at: usize) -> &'a [u8] {
        let mut cell = &line[self.0[at].clone()];
        while let [b' ' | b'\t' | b'"' | b'\'', rest @ ..] = cell {
            cell = rest;
        }
        while let [rest @ .., b' ' | b'\t' | b'"' | b'\''] = cell {
            cell = rest;
        }
        cell
    }
}

/// The top bit of each byte of `word` that is `byte`.
fn places_of(byte: u8, word: u64) -> u64 {
    const LOW_BITS: u64 = u64::from_ne_bytes([0x7f; 8]);
    let difference = word ^ u64::from_ne_bytes([byte; 8]);
    !(((difference & LOW_BITS) + LOW_BITS) | difference | LOW_BITS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encodings_can_change_and_holes_end_a_line() {
        let wide = "\u{feff}b\r\n\r\n".encode_utf16().flat_map(u16::to_le_bytes);
        let bytes: Vec<u8> = b"a\n".iter().copied().chain(wide).chain(*b"c\0\0\0\0\0d").collect();
        let (mut lines, mut all) = (Lines::new(&bytes[..]), Vec::new());
        while let Some(line) = lines.next().unwrap() {
            all.push((line.text[0] as char, line.text.len(), line.number, line.is_ended));
        }
        let wanted = [('a', 1, 1, true), ('b', 1, 2, true), ('c', 1, 4, false), ('d', 1, 4, false)];
        assert_eq!(all, wanted);
    }

    #[test]
    fn quotes_hold_a_cell_together_unless_they_hold_the_line() {
        assert_eq!(Cells::of(br#""a, b", "c""#, b','), [&b"a, b"[..], b"c"]);
        assert_eq!(Cells::of(br#""a, b""#, b','), [b"a", b"b"]);
        assert_eq!(Cells::of(b"  0 \t 7 ", b' '), [b"0", b"7"]);
    }

    proptest::proptest! {
        #[test]
        fn a_line_without_quotes_is_cut_at_each_delimiter(line in "[-+,a¬\\x00]{0,40}") {
            let wanted = Vec::from_iter(line.split(',').map(str::as_bytes));
            assert_eq!(Cells::of(line.as_bytes(), b','), wanted);
        }
    }
}
