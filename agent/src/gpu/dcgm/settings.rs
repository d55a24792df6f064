//! Where the exporter is, and how often it collects.

use std::time::Duration;

use reqwest::Url;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Without one, nothing is read.
    pub url: Option<Url>,
    /// The exporter's `--collect-interval`, which its page does not tell.
    pub interval: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { url: None, interval: Duration::from_secs(30) }
    }
}

/// `None` for `off`. The scheme and the path may be left out.
pub fn parse_url(text: &str) -> Result<Option<Url>, String> {
    let text = text.trim();
    if text.eq_ignore_ascii_case("off") {
        return Ok(None);
    }
    let advice = "give an address such as \"http://127.0.0.1:9400/metrics\", or \"off\"";
    crate::http::parse_url(text, advice).map(Some)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_completed_or_refused() {
        let parsed = |text| parse_url(text).map(|url| url.map(String::from));
        for text in ["localhost:9400", " http://localhost:9400/ ", "localhost:9400/metrics"] {
            assert_eq!(parsed(text), Ok(Some("http://localhost:9400/metrics".into())));
        }
        assert_eq!(parsed("https://[::1]/gpu"), Ok(Some("https://[::1]/gpu".into())));
        assert_eq!(parsed("OFF"), Ok(None));
        for text in
            ["", "9400", "true", ":9400", "file:///x", "localhost:x", "http://a:b@localhost"]
        {
            assert!(parsed(text).is_err(), "{text}");
        }
    }
}
