//! Tracing libraries put addresses and ids into names, which no person chose to have stored.

use uuid::Uuid;

use crate::marks::limits::MAX_NAME_BYTES;

const UUID_BYTES: usize = 36;
/// Half a trace id.
const SHORTEST_HEX_ID: usize = 16;
const ID: &str = "{id}";

/// Without the credentials, query and numbers of a URL, or any long hexadecimal id.
pub fn without_ids(name: &str) -> String {
    let name = &name[..name.floor_char_boundary(8 * MAX_NAME_BYTES)];
    let words: Vec<_> = name.split_whitespace().map(|word| hide_hex(&hide_url(word))).collect();
    let name = if words.is_empty() { "unnamed".into() } else { words.join(" ") };
    name[..name.floor_char_boundary(MAX_NAME_BYTES)].into()
}

fn hide_url(word: &str) -> String {
    if !word.starts_with('/') && !word.contains("://") {
        return word.into();
    }
    let parts = word.split(['?', '#']).next().unwrap_or_default().split('/').enumerate();
    let parts = parts.map(|(at, part)| match part.rsplit_once('@') {
        Some((_, host)) if at == 2 && word.contains("://") => host,
        _ if !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit()) => ID,
        _ => part,
    });
    parts.collect::<Vec<_>>().join("/")
}

fn hide_hex(word: &str) -> String {
    let (mut hidden, mut rest) = (String::new(), word);
    while let Some(start) = rest.find(|c: char| c.is_ascii_hexdigit()) {
        hidden += &rest[..start];
        rest = &rest[start..];
        let is_uuid = rest.get(..UUID_BYTES).is_some_and(|text| Uuid::try_parse(text).is_ok());
        let digits = rest.bytes().take_while(u8::is_ascii_hexdigit).count();
        let (found, after) = rest.split_at(if is_uuid { UUID_BYTES } else { digits });
        hidden += if found.len() >= SHORTEST_HEX_ID { ID } else { found };
        rest = after;
    }
    hidden + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_and_secrets_go_and_chosen_names_stay() {
        for (name, kept) in [
            ("GET /users/1234/files?token=s3cret", "GET /users/{id}/files"),
            ("https://me:pw@hub.test:443/v1/7#x", "https://hub.test:443/v1/{id}"),
            ("job-123e4567-e89b-12d3-a456-426614174000-done", "job-{id}-done"),
            ("cmpl-4bf92f3577b34da6 of 2026-01-02-03-04", "cmpl-{id} of 2026-01-02-03-04"),
            ("load meta-llama/Llama-3.1-8B, shard 2?", "load meta-llama/Llama-3.1-8B, shard 2?"),
            (" \n", "unnamed"),
        ] {
            assert_eq!(without_ids(name), kept);
        }
    }
}
