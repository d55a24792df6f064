//! What a launcher or a terminal puts before each line of a program's output.

use crate::import::MAX_NAME_BYTES;

const LEVELS: [&str; 7] = ["trace", "debug", "info", "notice", "warn", "warning", "error"];
/// A longer number is a time.
const TASK_DIGITS: usize = 6;

/// The `0` of `srun -l`, the `n1` of pdsh or the pod of `kubectl logs --prefix`, and the rest.
pub fn label(line: &[u8]) -> (Option<&[u8]>, &[u8]) {
    let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
    let text = line.trim_ascii_start();
    let pod = text.strip_prefix(b"[pod/");
    let text = pod.unwrap_or(text);
    let (name, rest) = text.split_at(text.iter().take_while(is_in_name).count());
    let rest = match (pod, rest) {
        (None, [b':', rest @ ..]) if matches!(rest, [] | [b' ', ..]) => Some(rest),
        (Some(_), _) => memchr::memchr(b']', rest).map(|end| &rest[end + 1..]),
        _ => None,
    };
    let most = || if is_task(name) { TASK_DIGITS } else { MAX_NAME_BYTES };
    let Some(rest) = rest.filter(|_| (1..=most()).contains(&name.len())) else {
        return (None, line);
    };
    let is_level = LEVELS.iter().any(|level| name.eq_ignore_ascii_case(level.as_bytes()));
    (Some(name).filter(|_| !is_level), rest.trim_ascii_start())
}

/// Without the colour codes at its two ends.
pub fn uncoloured(mut line: &[u8]) -> &[u8] {
    let is_setting = |byte: &&u8| byte.is_ascii_digit() || **byte == b';';
    while let [0x1b, b'[', rest @ ..] = line
        && let [b'm', rest @ ..] = &rest[rest.iter().take_while(is_setting).count()..]
    {
        line = rest;
    }
    while let [rest @ .., b'm'] = line
        && let [rest @ .., 0x1b, b'['] =
            &rest[..rest.len() - rest.iter().rev().take_while(is_setting).count()]
    {
        line = rest;
    }
    line
}

/// Whether a label is a task's number, which says nothing outside its own job.
pub fn is_task(label: &[u8]) -> bool {
    label.iter().all(u8::is_ascii_digit)
}

/// The length of the time that `kubectl logs --timestamps` and `docker logs -t` put before a line.
pub fn time_length(line: &[u8]) -> Option<usize> {
    let [b'2', _, _, _, b'-', _, _, b'-', _, _, b'T', ..] = line else { return None };
    let length = line.iter().position(|byte| b" ,;\t|".contains(byte))?;
    let has_zone = matches!(line[..length], [.., b'Z'] | [.., b'+' | b'-', _, _, b':', _, _]);
    let is_own_cell = b",;\t|".contains(line[length..].iter().find(|byte| **byte != b' ')?);
    (has_zone && !is_own_cell).then_some(length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_is_told_from_a_first_cell() {
        for (line, name, rest) in [
            (" 3: 80 %", Some("3"), "80 %"),
            ("n1.lab: 80 %", Some("n1.lab"), "80 %"),
            ("[pod/train-0/main] 80 %", Some("train-0"), "80 %"),
            ("INFO: 80 %", None, "80 %"),
            ("12:00:00, 80 %", None, "12:00:00, 80 %"),
            ("1749808800: 80 %", None, "1749808800: 80 %"),
        ] {
            assert_eq!(label(line.as_bytes()), (name.map(str::as_bytes), rest.as_bytes()));
        }
        assert_eq!(uncoloured(b"\x1b[1m\x1b[0;32m# gpu sm\x1b[m"), b"# gpu sm");
        let ends = ["Z 0, 80", "+01:00 0, 80", "Z, 0, 80", "Z | 0 | 80", " +0100, 0, 80"];
        let lengths = ends.map(|end| time_length(format!("2026-03-02T09:00:00{end}").as_bytes()));
        assert_eq!(lengths, [Some(20), Some(25), None, None, None]);
    }
}
