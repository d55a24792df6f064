//! Small pieces of text: safe names, amounts, durations and columns.

use std::borrow::Cow;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use unicode_width::UnicodeWidthStr;

const SCREEN_WIDTH: usize = 100;

/// Spells out whatever a terminal would obey: control characters and changes of direction.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_active =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_active) {
        return text.into();
    }
    let spell = |c: char| if is_active(c) { c.escape_default().to_string() } else { c.into() };
    text.chars().map(spell).collect::<String>().into()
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
    let decimals = if value > 0.0 { (1.0 - value.log10().floor()).clamp(2.0, 6.0) } else { 2.0 };
    format!("{value:.*}", decimals as usize)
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
    let mut lines: Vec<String> = Vec::new();
    for word in printable(text).split(' ') {
        match lines.last_mut() {
            Some(line) if line.width() + word.width() < SCREEN_WIDTH => {
                *line += &format!(" {word}")
            }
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
        assert_eq!(
            [0.0, 0.001, 0.5, 0.999, 1.0].map(percent),
            ["0%", "<1%", "50%", ">99%", "100%"]
        );
    }

    #[test]
    fn wide_characters_line_up() {
        let rows = [vec!["日本".to_owned(), "1".into()], vec!["a".into(), "22".into()]];
        assert_eq!(columns(&rows, &[1]), ["日本   1", "a     22"]);
    }
}
