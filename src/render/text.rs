//! Small pieces of text: safe names, amounts, durations and columns.

use std::borrow::Cow;
use std::fmt::Display;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use unicode_width::UnicodeWidthStr;
pub use whyidle_metrics::is_active;

const SCREEN_WIDTH: usize = 100;

/// Spells out whatever a terminal would obey.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_active) {
        return text.into();
    }
    let spell = |c: char| if is_active(c) { c.escape_default().to_string() } else { c.into() };
    text.chars().map(spell).collect::<String>().into()
}

/// Text for a cell of a CSV file. A spreadsheet would run one that begins like a formula.
pub fn inert(text: String, on_terminal: bool) -> String {
    let is_formula = text.starts_with(['=', '+', '-', '@', '\t', '\r']);
    let text = if is_formula { format!("'{text}") } else { text };
    if on_terminal { printable(&text).into() } else { text }
}

/// One word for a POSIX shell.
pub fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./:+@,".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Two decimals, or as many as it takes to show two digits: a short run costs a part of a cent.
pub fn amount(value: f64) -> String {
    format!("{value:.*}", decimals(value))
}

/// For a column of the parts of `whole`, which all get the same decimals and so line up.
pub fn part_of(whole: f64, value: f64) -> String {
    format!("{value:.*}", decimals(whole / 10.0))
}

fn decimals(value: f64) -> usize {
    if value > 0.0 { (1.0 - value.log10().floor()).clamp(2.0, 6.0) as usize } else { 2 }
}

pub fn count<N: Display + PartialEq + From<u8>>(number: N, noun: &str) -> String {
    format!("{number} {noun}{}", if number == N::from(1) { "" } else { "s" })
}

/// Such as `storage (/data)`.
pub fn with_resource(cause: &str, resource: Option<&str>) -> String {
    resource.map_or(cause.into(), |resource| format!("{cause} ({resource})"))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..0.995 => format!("{seconds:.2} s"),
        ..120.0 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{:.1} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

/// Never rounds something to nothing, or to everything.
pub fn percent(share: f64) -> String {
    match share {
        _ if share > 0.0 && share < 0.005 => "<1%".into(),
        _ if (0.995..1.0 - 1e-9).contains(&share) => ">99%".into(),
        _ => format!("{:.0}%", share * 100.0),
    }
}

/// A change, with its sign unless it rounds to nothing.
pub fn signed(change: f64, show: impl Fn(f64) -> String) -> String {
    let size = if change.abs() < 1e-9 { show(0.0) } else { show(change.abs()) };
    if !size.contains(|c| matches!(c, '1'..='9')) {
        return size;
    }
    format!("{}{size}", if change < 0.0 { '-' } else { '+' })
}

/// A screen of sections, with an empty line between those that have any lines.
pub fn paragraphs(sections: &[Vec<String>]) -> String {
    let sections = sections.iter().filter(|lines| !lines.is_empty());
    sections.map(|lines| lines.join("\n") + "\n").collect::<Vec<_>>().join("\n")
}

/// Never empty.
pub fn bar(share: f64, cells: f64) -> String {
    let eighths = ((share * cells * 8.0).round() as usize).max(1);
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

/// Printable, and cut with an ellipsis to at most `width` columns.
pub fn shortened(text: &str, width: usize) -> String {
    let text = printable(text);
    if text.width() <= width {
        return text.into();
    }
    let ends = text.char_indices().map(|(end, _)| end);
    let end = ends.take_while(|end| text[..*end].width() < width).last().unwrap_or(0);
    format!("{}…", &text[..end])
}

pub fn iso_time(time: Timestamp, zone: &TimeZone) -> String {
    time.display_with_offset(zone.to_offset(time)).to_string()
}

/// Lines up cells. The columns in `numeric` are set to the right.
pub fn columns(rows: &[Vec<String>], numeric: &[usize]) -> Vec<String> {
    let rows: Vec<Vec<_>> =
        rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let width_of = |index| {
        rows.iter().filter_map(|row| row.get(index)).map(|cell: &Cow<str>| cell.width()).max()
    };
    let widths: Vec<usize> = (0..).map_while(width_of).collect();
    let line = |row: &Vec<Cow<str>>| {
        let cells = row.iter().zip(&widths).enumerate().map(|(index, (cell, width))| {
            let padding = " ".repeat(width - cell.width());
            if numeric.contains(&index) {
                format!("{padding}{cell}")
            } else {
                format!("{cell}{padding}")
            }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// Breaks prose into indented lines that fit a screen.
pub fn wrapped(text: &str, indent: &str) -> Vec<String> {
    wrapped_to(text, indent, SCREEN_WIDTH)
}

pub fn wrapped_to(text: &str, indent: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    let text = printable(text);
    let is_unit = |word: &str| ["s", "min", "h"].contains(&word.trim_end_matches(['.', ',', ':']));
    let words: Vec<_> = text.split(' ').collect();
    for word in words.chunk_by(|_, next| is_unit(next)).map(|words| words.join(" ")) {
        match lines.last_mut() {
            Some(line) if line.width() + word.width() < width => *line += &format!(" {word}"),
            _ => lines.push(format!("{indent}{word}")),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_steer_a_terminal_or_a_shell() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é"), r"a\u{1b}[2J\n\u{202e}é");
        assert_eq!(shell_word("runs/a-1"), "runs/a-1");
        assert_eq!(shell_word("it's $HOME"), r"'it'\''s $HOME'");
    }

    #[test]
    fn small_figures_do_not_vanish() {
        assert_eq!(
            [0.0, 0.00512, 0.051, 1234.5].map(amount),
            ["0.00", "0.0051", "0.051", "1234.50"]
        );
        assert_eq!([0.3, 0.02].map(|value| part_of(0.32, value)), ["0.300", "0.020"]);
        assert_eq!(
            [0.0, 0.001, 0.5, 0.999, 1.0].map(percent),
            ["0%", "<1%", "50%", ">99%", "100%"]
        );
    }

    #[test]
    fn a_time_keeps_its_unit_on_its_line() {
        assert_eq!(wrapped_to("ready in 1.9 s.", "", 12), ["ready in", "1.9 s."]);
    }

    #[test]
    fn wide_characters_line_up() {
        let rows = [vec!["日本".to_owned(), "1".into()], vec!["a".into(), "22".into()]];
        assert_eq!(columns(&rows, &[1]), ["日本   1", "a     22"]);
        assert_eq!([6, 5, 4].map(|width| shortened("日本語", width)), ["日本語", "日本…", "日…"]);
    }
}
