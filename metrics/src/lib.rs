//! Reads Prometheus metrics and the names in their labels, so that the agent's scrapes and an
//! import give the same rows. It does no I/O, and builds anywhere.

pub mod exposition;
pub mod meter;
pub mod model;
pub mod pod;

/// Whether a terminal would obey it: a control character or a change of direction.
pub fn is_active(c: char) -> bool {
    let is_mark = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}');
    c.is_control() || is_mark || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
