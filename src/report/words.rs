//! Names of bounded size, and figures in the units of one report.

use jiff::tz::TimeZone;
use whyidle_pipeline::Timestamp;

use crate::render::text::{amount, part_of, printable};

const NAME_BYTES: usize = 200;
const SENTENCE_BYTES: usize = 700;

pub fn name(text: &str) -> String {
    cut(text, NAME_BYTES)
}

pub fn sentence(text: &str) -> String {
    cut(text, SENTENCE_BYTES)
}

/// Printable, and at most about `bytes` long once it is escaped as HTML or JSON.
fn cut(text: &str, bytes: usize) -> String {
    let text = printable(text);
    let mut size = 0;
    let past = text.char_indices().find(|(_, letter)| {
        size += if "<>&\"'\\".contains(*letter) { 6 } else { letter.len_utf8() };
        size > bytes
    });
    past.map_or_else(|| text.to_string(), |(end, _)| format!("{}…", &text[..end]))
}

pub fn chain(text: &str) -> String {
    sentence(&text.replace(" <- ", " ← "))
}

/// With commas between the thousands.
pub fn grouped(number: impl ToString) -> String {
    let mut text = number.to_string();
    let start = usize::from(text.starts_with('-'));
    let mut end = text.find('.').unwrap_or(text.len());
    while end > start + 3 {
        end -= 3;
        text.insert(end, ',');
    }
    text
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// One unit of time and one number of decimals for all tables, so that their columns compare.
pub struct Units<'a> {
    pub gpu_seconds: f64,
    pub cost: Option<f64>,
    pub currency: Option<&'a str>,
    pub zone: &'a TimeZone,
}

impl Units<'_> {
    fn unit(&self) -> (&'static str, f64) {
        match self.gpu_seconds {
            ..600.0 => ("GPU-seconds", 1.0),
            ..36_000.0 => ("GPU-minutes", 60.0),
            _ => ("GPU-hours", 3600.0),
        }
    }

    pub fn time_heading(&self) -> &'static str {
        self.unit().0
    }

    pub fn time(&self, seconds: f64) -> String {
        match seconds / self.unit().1 {
            value if value > 0.0 && value < 0.05 => "<0.1".into(),
            value => grouped(format!("{value:.1}")),
        }
    }

    pub fn time_with_unit(&self, seconds: f64) -> String {
        format!("{} {}", self.time(seconds), self.time_heading())
    }

    /// For a column.
    pub fn cost(&self, cost: f64) -> String {
        let figure = part_of(self.cost.unwrap_or(cost), cost);
        match figure.strip_suffix('0') {
            Some(zeros) if cost > 0.0 && figure.parse() == Ok(0.0) => format!("<{zeros}1"),
            _ => grouped(figure),
        }
    }

    /// For a sentence: with its currency, and from a thousand on without cents.
    pub fn money(&self, cost: f64) -> String {
        let figure = grouped(if cost >= 1000.0 { format!("{cost:.0}") } else { amount(cost) });
        self.currency.map_or(figure.clone(), |code| format!("{figure} {}", name(code)))
    }

    pub fn moment(&self, us: i64) -> String {
        Timestamp(us).to_jiff().to_zoned_datetime(self.zone.clone()).strftime("%F %T").to_string()
    }
}
