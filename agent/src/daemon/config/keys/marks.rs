//! The settings of marks.

use super::{Key, Value, path, put};
use crate::marks::{parse_otlp_address, socket_address};

pub const KEYS: &[Key] = &[
    Key {
        name: "marks.socket",
        flag: "",
        meaning: "The socket on which jobs send [marks](marks.md), or `off`",
        set: |config, value| {
            let socket = if is_off(value) { None } else { Some(value.path()?) };
            if socket.as_ref().is_some_and(|path| socket_address(path.as_os_str()).is_err()) {
                return Err("give a path of at most 107 bytes, or \"off\"".into());
            }
            put(&mut config.marks.socket, socket)
        },
        get: |config| path(config.marks.socket.as_ref()).or(Some(Value::Text("off".into()))),
    },
    Key {
        name: "marks.otlp_listen",
        flag: "",
        meaning: "`127.0.0.1:PORT` on which to take [OpenTelemetry spans](marks.md#opentelemetry) as marks, or `off`",
        set: |config, value| {
            let text = value.text().map_or_else(|_| value.to_string(), |text| text.trim().into());
            let address = if is_off(value) { None } else { Some(parse_otlp_address(&text)?) };
            put(&mut config.marks.otlp, address)
        },
        get: |config| {
            Some(Value::Text(config.marks.otlp.map_or("off".into(), |at| at.to_string())))
        },
    },
];

/// YAML, and so Helm, turns `off` into a boolean.
fn is_off(value: &Value) -> bool {
    let is_word = |word: &str| ["off", "false"].contains(&&*word.trim().to_lowercase());
    matches!(value, Value::Switch(false)) || value.text().is_ok_and(is_word)
}
