//! The names of models.

use std::borrow::Cow;

use crate::is_active;

const MAX_CHARS: usize = 200;

/// One that a user gave.
pub fn parse(text: &str) -> Result<String, String> {
    let name = text.trim();
    if name.contains(is_active) || !(1..=MAX_CHARS).contains(&name.chars().count()) {
        return Err(format!("a model's name is 1 to {MAX_CHARS} printable characters"));
    }
    Ok(name.into())
}

/// One that a server gave. That is a path unless it was told otherwise, and paths are not stored.
pub fn shorten(name: &str) -> String {
    let name = &*without_secrets(name);
    let is_file = name.ends_with(".gguf");
    let is_path = is_file || ["/", "./", "../", "~/"].iter().any(|start| name.starts_with(start));
    let mut parts = name.rsplit('/').filter(|part| !part.is_empty());
    // Hugging Face's cache has `models--OWNER--NAME/snapshots/HASH`.
    let short: Cow<_> = match parts.clone().find_map(|part| part.strip_prefix("models--")) {
        _ if !is_path => name.into(),
        Some(cached) if !is_file => cached.replacen("--", "/", 1).into(),
        _ => parts.next().unwrap_or(name).into(),
    };
    let printable = |c| if is_active(c) { char::REPLACEMENT_CHARACTER } else { c };
    short.chars().take(MAX_CHARS).map(printable).collect()
}

/// A URL loses its credentials and its query.
fn without_secrets(name: &str) -> Cow<'_, str> {
    let Some((scheme, rest)) = name.split_once("://") else { return name.into() };
    let rest = rest.split(['?', '#']).next().unwrap_or_default();
    let host = rest.split('/').next().and_then(|host| host.rfind('@')).map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[host..]).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_servers_name_for_its_model_is_kept_short_printable_and_without_folders() {
        for (given, name) in [
            ("org/name:Q4", "org/name:Q4"),
            ("/home/ann/models/llama-8b/", "llama-8b"),
            ("ann/tiny.gguf", "tiny.gguf"),
            ("./tuned/", "tuned"),
            ("s3://key:hunter2@models/a@2?sig=hunter2", "s3://models/a@2"),
            ("https://hub.test/q4.gguf?token=hunter2", "q4.gguf"),
            ("/data/hub/models--org--a-b/snapshots/0a1b", "org/a-b"),
            ("/data/hub/models--org--a-b/snapshots/0a1b/q4.gguf", "q4.gguf"),
            ("a\x1b[2J", "a\u{fffd}[2J"),
            (&"é".repeat(500), &"é".repeat(200)),
        ] {
            assert_eq!(shorten(given), name);
        }
    }
}
