//! The settings of the scraping of model servers.

use std::time::Duration;

use super::{Key, Value, path, put};
use crate::servers::settings::{Annotations, INTERVAL_SECONDS, MAX_TARGETS, Target};
use crate::servers::token::TokenFile;

const ANNOTATIONS: &[(&str, Annotations)] =
    &[("all", Annotations::All), ("own", Annotations::Own), ("off", Annotations::Off)];

pub const KEYS: &[Key] = &[
    Key {
        name: "scrape.targets",
        flag: "",
        meaning: "This host's [model servers](scraping.md): each a port or a URL, after an optional `MODEL=`. A variable has commas between them",
        set: |config, value| put(&mut config.servers.targets, targets(value)?),
        get: |config| {
            Some(Value::List(config.servers.targets.iter().map(Target::to_text).collect()))
        },
    },
    Key {
        name: "scrape.annotations",
        flag: "",
        meaning: "Which [annotations of pods](scraping.md#pods) name more of them: `all`, only whyidle's `own`, or `off`",
        // YAML, and so Helm, turns `off` into a boolean.
        set: |config, value| {
            let switched = value.switch().map(|is_on| ANNOTATIONS[if is_on { 0 } else { 2 }].1);
            put(&mut config.servers.annotations, switched.or_else(|_| value.choice(ANNOTATIONS))?)
        },
        get: |config| Value::naming(config.servers.annotations, ANNOTATIONS),
    },
    Key {
        name: "scrape.interval_seconds",
        flag: "",
        meaning: "The longest time between two scrapes of a server",
        set: |config, value| put(&mut config.servers.interval, seconds(value)?),
        get: |config| Some(Value::Number(config.servers.interval.as_secs_f64())),
    },
    Key {
        name: "scrape.timeout_seconds",
        flag: "",
        meaning: "How long a server has for its whole page",
        set: |config, value| put(&mut config.servers.timeout, seconds(value)?),
        get: |config| Some(Value::Number(config.servers.timeout.as_secs_f64())),
    },
    Key {
        name: "scrape.token_file",
        flag: "",
        meaning: "A file with a bearer token for `scrape.targets`. Pods are never sent it",
        set: |config, value| {
            put(&mut config.servers.token_file, Some(TokenFile::at(value.path()?)))
        },
        get: |config| path(config.servers.token_file.as_ref().map(|file| &file.path)),
    },
];

fn targets(value: &Value) -> Result<Vec<Target>, String> {
    let items = match value {
        Value::Number(port) => vec![port.to_string()],
        _ => value.list().map_err(|_| r#"give an array of text, as in ["8000", "8001"]"#)?,
    };
    if items.len() > MAX_TARGETS {
        return Err(format!("give at most {MAX_TARGETS} targets"));
    }
    let parse = |(text, at): (&String, usize)| {
        Target::parse(text).map_err(|why| format!("for target {at}, {why}"))
    };
    items.iter().zip(1..).map(parse).collect()
}

fn seconds(value: &Value) -> Result<Duration, String> {
    value.number(INTERVAL_SECONDS, "a number of seconds").map(Duration::from_secs_f64)
}
