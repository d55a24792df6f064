//! Reads the JSON of Prometheus's query API, one series at a time.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{BufReader, Read};

use anyhow::{Result, anyhow, bail};
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::archive::Point;

/// From the year 2001 to 2100. Milliseconds are far beyond it.
const BELIEVABLE_SECONDS: std::ops::Range<f64> = 1e9..4.1e9;

/// Takes the labels and the samples of a series.
type Take<'a> = dyn FnMut(BTreeMap<String, String>, Vec<Point>) -> Result<()> + 'a;

/// Gives each series to `take`, and returns a warning of the server's, if it gave any.
///
/// The text may be several answers, one after another or in a list, or only their `result`.
pub fn read(text: impl Read, take: &mut Take) -> Result<Option<String>> {
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(text));
    let mut walk = Walk { take, failure: None, warning: None, has_result: false };
    loop {
        match (&mut walk).deserialize(&mut json) {
            _ if let Some(failure) = walk.failure.take() => return Err(failure),
            Err(error) if error.is_eof() => bail!("the answer is cut short; get it again"),
            Err(error) if error.is_io() => return Err(std::io::Error::from(error).into()),
            Err(error) => bail!("it is not the JSON of a Prometheus query: {error}"),
            Ok(()) if json.end().is_err() => {}
            Ok(()) if walk.has_result => return Ok(walk.warning),
            Ok(()) => bail!("it has no `data.result`; give an answer of /api/v1/query_range"),
        }
    }
}

struct Walk<'a> {
    take: &'a mut Take<'a>,
    /// Ours, where serde's errors are only text.
    failure: Option<anyhow::Error>,
    warning: Option<String>,
    has_result: bool,
}

impl Walk<'_> {
    fn fail<E: de::Error>(&mut self, failure: anyhow::Error) -> E {
        self.failure = Some(failure);
        E::custom("stopped")
    }
}

impl<'de> DeserializeSeed<'de> for &mut Walk<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Walk<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("series with labels and values")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(&mut *self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let (mut labels, mut points) = (None, Vec::new());
        while let Some(key) = fields.next_key::<String>()? {
            self.has_result |= key == "result" || key == "metric";
            match key.as_str() {
                "data" | "result" => fields.next_value_seed(&mut *self)?,
                "metric" => labels = Some(as_text(fields.next_value()?)),
                "values" => points = fields.next_value::<Option<_>>()?.unwrap_or_default(),
                "value" => points = vec![fields.next_value()?],
                "warnings" => {
                    let warnings: Option<Vec<String>> = fields.next_value()?;
                    self.warning = warnings.into_iter().flatten().next().or(self.warning.take());
                }
                "error" => {
                    let error: Option<String> = fields.next_value()?;
                    if let Some(error) = error.filter(|error| !error.is_empty()) {
                        return Err(self.fail(anyhow!("the query had failed: {error:.300}")));
                    }
                }
                _ => _ = fields.next_value::<IgnoredAny>()?,
            }
        }
        let Some(labels) = labels else { return Ok(()) };
        (self.take)(labels, points).map_err(|failure| self.fail(failure))
    }
}

/// A script that saves a table again can make a number of a label, or a null of a missing one.
fn as_text(labels: BTreeMap<String, Value>) -> BTreeMap<String, String> {
    let text = |(name, value)| match value {
        Value::Null => None,
        Value::String(text) => Some((name, text)),
        other => Some((name, other.to_string())),
    };
    labels.into_iter().filter_map(text).collect()
}

impl<'de> Deserialize<'de> for Point {
    fn deserialize<D: de::Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        let (Number(seconds), Number(value)) = Deserialize::deserialize(json)?;
        if !BELIEVABLE_SECONDS.contains(&seconds) {
            return Err(de::Error::custom(format!("{seconds} is no time in seconds since 1970")));
        }
        // Prometheus keeps milliseconds.
        Ok(Self { us: (seconds * 1e3).round() as i64 * 1000, value })
    }
}

/// The API quotes its values, since JSON has no NaN.
struct Number(f64);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: de::Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_any(Self(f64::NAN))
    }
}

impl Visitor<'_> for Number {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a number")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        text.parse().map(Self).map_err(|_| E::custom(format!("\"{text:.40}\" is no number")))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Self, E> {
        Ok(Self(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self, E> {
        Ok(Self(number as f64))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self, E> {
        Ok(Self(number as f64))
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(Self(f64::NAN))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SERIES: &str = r#"{"values": [[1700000000.5, "7"], [1700000015, "NaN"]], "metric": {}}"#;

    fn points(text: &str) -> Result<Vec<String>> {
        let mut found = Vec::new();
        read(text.as_bytes(), &mut |_, points| {
            found.extend(points.iter().map(|point| format!("{} {}", point.us, point.value)));
            Ok(())
        })?;
        Ok(found)
    }

    #[test]
    fn answers_are_read_as_scripts_save_them() {
        let answer = format!(r#"{{"status": "success", "data": {{"result": [{SERIES}]}}}}"#);
        let once = ["1700000000500000 7", "1700000015000000 NaN"];
        assert_eq!(points(&answer).unwrap(), once);
        assert_eq!(points(&format!("[{SERIES}]\n")).unwrap(), once);
        for twice in [format!("{answer}\r\n{answer}"), format!("[{answer},{answer}]")] {
            assert_eq!(points(&twice).unwrap(), [once, once].concat());
        }
        let instant =
            r#"{"result": [{"metric": {"gpu": 0, "pod": null}, "value": [1700000000, 3]}]}"#;
        assert_eq!(points(instant).unwrap(), ["1700000000000000 3"]);
    }

    #[test]
    fn other_json_is_refused_with_its_cause() {
        for (text, cause) in [
            (&SERIES[..30], "cut short"),
            (&format!("{SERIES} and more"), "line 1"),
            (r#"{"status": "error", "error": "parse error"}"#, "had failed: parse error"),
            (r#"{"panels": []}"#, "no `data.result`"),
            (r#"{"data": {"result": [1700000000, "1"]}}"#, "expected series"),
            (&SERIES.replace("1700000015", "1700000015000"), "seconds since 1970"),
            (&SERIES.replace("NaN", "high"), "\"high\" is no number"),
            (&"[".repeat(10_000), "recursion"),
        ] {
            let message = points(text).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
