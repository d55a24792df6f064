//! Reads the samples of Prometheus's text format, and of OpenMetrics. It does no I/O.

use std::borrow::Cow;

/// A label takes eight times as much memory as its shortest text.
const MOST_LABELS: usize = 1024;

/// One line of a page. Its timestamp and exemplar are not kept.
#[derive(Debug, PartialEq)]
pub struct Sample<'text> {
    pub name: &'text str,
    pub labels: Vec<(&'text str, Cow<'text, str>)>,
    /// It can be infinite, or not a number.
    pub value: f64,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line}: {why}")]
pub struct BadLine {
    pub line: usize,
    pub why: &'static str,
}

impl Sample<'_> {
    /// To Prometheus, an empty label is no label.
    pub fn label(&self, name: &str) -> Option<&str> {
        let (_, value) = self.labels.iter().find(|(known, _)| *known == name)?;
        Some(value.as_ref()).filter(|value| !value.is_empty())
    }
}

/// A line that is no comment. Its name is far cheaper to read than the rest.
pub struct Line<'text> {
    text: &'text str,
    number: usize,
}

impl<'text> Line<'text> {
    pub fn name(&self) -> &'text str {
        identifier(self.text).map_or("", |(name, _)| name)
    }

    pub fn sample(&self) -> Result<Sample<'text>, BadLine> {
        sample(self.text).map_err(|why| BadLine { line: self.number, why })
    }
}

pub fn lines(page: &str) -> impl Iterator<Item = Line<'_>> {
    let lines = page.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    let lines = lines.filter(|(text, _)| !text.is_empty() && !text.starts_with('#'));
    lines.map(|(text, number)| Line { text, number })
}

/// A bad line spoils no other.
pub fn samples(page: &str) -> impl Iterator<Item = Result<Sample<'_>, BadLine>> {
    lines(page).map(|line| line.sample())
}

fn sample(text: &str) -> Result<Sample<'_>, &'static str> {
    let (name, mut rest) = identifier(text).ok_or("expected a metric's name")?;
    let mut labels = Vec::new();
    if let Some(inside) = rest.trim_start().strip_prefix('{') {
        (labels, rest) = label_set(inside)?;
    } else if !rest.starts_with(char::is_whitespace) {
        return Err("expected labels or a value after the name");
    }
    let mut words = rest.split_whitespace().take_while(|word| !word.starts_with('#'));
    let value = words.next().and_then(|word| word.parse().ok()).ok_or("the value is no number")?;
    if words.next().is_some_and(|time| time.parse::<f64>().is_err()) || words.next().is_some() {
        return Err("only a timestamp can follow the value");
    }
    Ok(Sample { name, labels, value })
}

/// Each of these returns what it has read, and the text after it.
type Parsed<'text, T> = Result<(T, &'text str), &'static str>;

fn identifier(text: &str) -> Option<(&str, &str)> {
    let is_part = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b':');
    let (name, rest) = text.split_at(text.bytes().take_while(is_part).count());
    name.starts_with(|c: char| !c.is_ascii_digit()).then_some((name, rest))
}

fn label_set(mut text: &str) -> Parsed<'_, Vec<(&str, Cow<'_, str>)>> {
    let mut labels = Vec::new();
    loop {
        if let Some(rest) = text.trim_start().strip_prefix('}') {
            return Ok((labels, rest));
        }
        if labels.len() == MOST_LABELS {
            return Err("it has too many labels");
        }
        let (name, rest) = identifier(text.trim_start()).ok_or("expected a label's name")?;
        let rest = rest.trim_start().strip_prefix('=').ok_or("expected = after a label's name")?;
        let (value, rest) = quoted(rest.trim_start())?;
        labels.push((name, value));
        text = match rest.trim_start() {
            end if end.starts_with('}') => end,
            more => more.strip_prefix(',').ok_or("expected , or } after a label")?,
        };
    }
}

fn quoted(text: &str) -> Parsed<'_, Cow<'_, str>> {
    const UNCLOSED: &str = "a label's value has no closing quote";
    let mut rest = text.strip_prefix('"').ok_or("a label's value must be in quotes")?;
    let mut value = Cow::Borrowed("");
    loop {
        let (plain, special) = rest.split_at(rest.find(['"', '\\']).ok_or(UNCLOSED)?);
        value += plain;
        if let Some(rest) = special.strip_prefix('"') {
            return Ok((value, rest));
        }
        let (meant, length) = match special.as_bytes().get(1) {
            Some(b'n') => ("\n", 2),
            Some(b'"') => ("\"", 2),
            Some(b'\\') => ("\\", 2),
            _ => ("\\", 1),
        };
        value += meant;
        rest = &special[length..];
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn every_form_of_a_sample_is_read() {
        let page = "\u{feff}# HELP up {not a sample} 1\r\n\r\nup 1\r\n\
                    vllm:wait_bucket{le=\"+Inf\", model = \"a,b} #\" ,} 1.5e+03 1700000000000\n\
                    \tpath{dir=\"C:\\\\x\\y \\\"é\\\"\\n\",pod=\"\"}-Inf\n\
                    calls_total {} 7 1700000000.5 # {trace_id=\"x\"} 1\n\
                    unknown NaN\n# EOF";
        let found: Vec<_> = samples(page).map(Result::unwrap).collect();
        let values: Vec<_> = found[..4].iter().map(|it| (it.name, it.value)).collect();
        let lowest = f64::NEG_INFINITY;
        assert_eq!(
            values,
            [("up", 1.0), ("vllm:wait_bucket", 1500.0), ("path", lowest), ("calls_total", 7.0)]
        );
        assert_eq!((found[1].label("le"), found[1].label("model")), (Some("+Inf"), Some("a,b} #")));
        assert_eq!(
            (found[2].label("dir"), found[2].label("pod")),
            (Some("C:\\x\\y \"é\"\n"), None)
        );
        assert!(found.len() == 5 && found[4].value.is_nan());
    }

    #[test]
    fn a_bad_line_is_named_and_spoils_no_other() {
        let bad = [
            ("<html>", "metric's name"),
            ("up", "after the name"),
            ("up-1", "after the name"),
            ("up{a=\"1\"}", "no number"),
            ("up 0,5", "no number"),
            ("up 1 2 3", "timestamp"),
            ("up 5 MiB", "timestamp"),
            ("up{a=1} 1", "in quotes"),
            ("up{a} 1", "expected ="),
            ("up{a=\"1\" b=\"2\"} 1", "expected ,"),
            ("up{a=\"1\",", "label's name"),
            ("up{a=\"1\\", "closing quote"),
            (&format!("up{{{}}} 1", "a=\"\",".repeat(MOST_LABELS + 1)), "too many labels"),
        ];
        for (line, why) in bad {
            let page = format!("a 1\n\n{line}\nb 2");
            let found: Vec<_> = samples(&page).collect();
            let error = found[1].as_ref().unwrap_err().to_string();
            assert!(error.starts_with("line 3: ") && error.contains(why), "{line}: {error}");
            assert!(found[0].is_ok() && found[2].is_ok());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn any_label_comes_back_and_a_line_cut_before_its_value_is_refused(
            text in "[a-c\"\\\\\n{},=# én]{1,12}",
        ) {
            let escaped = text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            let line = format!("up{{a=\"{escaped}\"}} 1");
            let whole = sample(&line).unwrap();
            prop_assert_eq!(whole.label("a"), Some(text.as_str()));
            prop_assert!(line.char_indices().all(|(at, _)| sample(&line[..at]).is_err()));
        }
    }
}
