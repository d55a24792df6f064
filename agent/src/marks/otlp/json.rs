//! Walks an `ExportTraceServiceRequest` in JSON, holding one span at a time.

use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::spans::{MOST_EVENTS, Span};

const WAY_TO_SPANS: [&str; 3] = ["resourceSpans", "scopeSpans", "spans"];

pub fn read(body: &[u8], take: &mut dyn FnMut(Span)) -> Result<(), String> {
    let mut input = serde_json::Deserializer::from_slice(body);
    let read =
        Level { way: &WAY_TO_SPANS, take }.deserialize(&mut input).and_then(|()| input.end());
    // The error's own text may quote the body, at any length.
    read.map_err(|error| {
        let (line, column) = (error.line(), error.column());
        format!("the body is no ExportTraceServiceRequest, at line {line}, column {column}")
    })
}

/// An object that lies on the way to the spans.
struct Level<'a> {
    way: &'a [&'a str],
    take: &'a mut dyn FnMut(Span),
}

/// An array of them.
struct Each<'a>(Level<'a>);

impl<'de> DeserializeSeed<'de> for Level<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        if !self.way.is_empty() {
            return input.deserialize_map(self);
        }
        let JsonSpan { name, start_time_unix_nano, end_time_unix_nano, events } =
            Deserialize::deserialize(input)?;
        let [start, end] = [start_time_unix_nano, end_time_unix_nano].map(|time| time.0);
        (self.take)(Span { name: name.unwrap_or_default(), start, end, events: events.0 });
        Ok(())
    }
}

impl<'de> Visitor<'de> for Level<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if key == self.way[0] {
                map.next_value_seed(Each(Level { way: &self.way[1..], take: self.take }))?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Each<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Each<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an array")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Level { way, take } = self.0;
        while items.next_element_seed(Level { way, take })?.is_some() {}
        Ok(())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct JsonSpan {
    name: Option<String>,
    start_time_unix_nano: Time,
    end_time_unix_nano: Time,
    events: Events,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct JsonEvent {
    name: Option<String>,
    time_unix_nano: Time,
}

/// A 64-bit number comes as text, or as a number.
#[derive(Default)]
struct Time(u64);

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self(0))
    }
}

impl Visitor<'_> for Time {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("nanoseconds")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_u64<E>(self, time: u64) -> Result<Self, E> {
        Ok(Self(time))
    }

    fn visit_f64<E>(self, time: f64) -> Result<Self, E> {
        Ok(Self(time as u64))
    }

    fn visit_str<E: Error>(self, time: &str) -> Result<Self, E> {
        time.parse().map(Self).map_err(E::custom)
    }
}

#[derive(Default)]
struct Events(Vec<(String, u64)>);

impl<'de> Deserialize<'de> for Events {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Events {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an array")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(JsonEvent { name, time_unix_nano }) = items.next_element()? {
            if self.0.len() < MOST_EVENTS {
                self.0.push((name.unwrap_or_default(), time_unix_nano.0));
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_come_as_text_or_numbers_and_other_fields_are_passed_over() {
        let body =
            br#"{"resourceSpans": [{"scopeSpans": null}, {"resource": {"spans": 1}, "scopeSpans": [
            {"spans": [{"name": "a", "startTimeUnixNano": "5", "endTimeUnixNano": 6, "links": [{}],
                        "events": [{"name": "b", "timeUnixNano": "18446744073709551615"}]}]}]}]}"#;
        let mut found = Vec::new();
        read(body, &mut |span| found.push(span)).unwrap();
        let events = vec![("b".into(), u64::MAX)];
        assert_eq!(found, [Span { name: "a".into(), start: 5, end: 6, events }]);
        let deep = format!(r#"{{"x": {}"#, "[".repeat(100_000));
        for bad in ["", "[]", "{} {}", r#"{"resourceSpans": {}}"#, &deep] {
            assert!(read(bad.as_bytes(), &mut drop).is_err());
        }
    }
}
