//! JSON that a terminal only shows. The format lets through some characters that a terminal obeys;
//! escaped, they mean the same.

use anyhow::Result;
use serde::Serialize;

use super::text::is_active;

/// Indented, with a newline at its end.
pub fn pretty(value: &impl Serialize) -> Result<String> {
    Ok(inert(serde_json::to_string_pretty(value)?) + "\n")
}

/// On one line.
pub fn compact(value: &impl Serialize) -> Result<String> {
    Ok(inert(serde_json::to_string(value)?))
}

/// Beyond ASCII's controls, which are escaped already, such characters occur only inside strings.
fn inert(json: String) -> String {
    let is_left = |c: char| c > '~' && is_active(c);
    if !json.contains(is_left) {
        return json;
    }
    let spell = |c: char| if is_left(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    json.chars().map(spell).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_a_terminal_obeys_is_escaped_and_means_the_same() {
        let name = "é\x1b\x7f\u{9b}\u{202e}\u{200f}";
        let json = super::compact(&name).unwrap();
        assert_eq!(json, r#""é\u001b\u007f\u009b\u202e\u200f""#);
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), name);
    }
}
