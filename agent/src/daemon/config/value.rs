//! A setting's value, before its key gives it a meaning. An error says what is expected.

use std::ffi::OsString;
use std::fmt::{self, Display, Write};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use crate::daemon::program::is_active;

pub enum Value {
    Text(String),
    Number(f64),
    Switch(bool),
    List(Vec<String>),
    /// From a flag or a variable, which have no types.
    Untyped(OsString),
    /// Something that no key takes, such as "a date".
    Other(&'static str),
}

impl Value {
    pub fn text(&self) -> Result<&str, String> {
        match self {
            Self::Text(text) if text.contains('\0') => Err("take out the NUL character".into()),
            Self::Text(text) => Ok(text),
            Self::Untyped(text) => text.to_str().ok_or("give text in UTF-8".into()),
            _ => Err("give text in quotes".into()),
        }
    }

    pub fn path(&self) -> Result<PathBuf, String> {
        let path: PathBuf = match self {
            Self::Untyped(text) => text.into(),
            _ => self.text()?.into(),
        };
        if path.starts_with("~") {
            return Err("`~` is not expanded here; give the full path".into());
        }
        if path.as_os_str().is_empty() { Err("give a path".into()) } else { Ok(path) }
    }

    pub fn number(&self, range: RangeInclusive<f64>, unit: &str) -> Result<f64, String> {
        let number = match self {
            Self::Number(number) => Some(*number),
            Self::Untyped(text) => text.to_str().and_then(|text| text.trim().parse().ok()),
            _ => None,
        };
        number.filter(|number| range.contains(number)).ok_or_else(|| {
            format!("give {unit} from {} to {}{}", range.start(), range.end(), self.unquoted())
        })
    }

    pub fn switch(&self) -> Result<bool, String> {
        let word = match self {
            Self::Switch(is_on) => return Ok(*is_on),
            Self::Untyped(text) => text.to_string_lossy().trim().to_lowercase(),
            _ => String::new(),
        };
        match word.as_str() {
            "true" | "1" | "yes" | "on" => Ok(true),
            "false" | "0" | "no" | "off" => Ok(false),
            _ => Err(format!("give true or false{}", self.unquoted())),
        }
    }

    /// An array, or text with commas between its items.
    pub fn list(&self) -> Result<Vec<String>, String> {
        if let Self::List(items) = self {
            return Ok(items.iter().map(|item| item.trim().into()).collect());
        }
        let text = self.text().map_err(|_| r#"give an array of text, as in ["a", "b"]"#)?;
        Ok(text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect())
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, String> {
        let word = self.text().unwrap_or_default().trim();
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
        found.map(|(_, choice)| *choice).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| format!("\"{name}\"")).collect();
            format!("give one of {}", names.join(", "))
        })
    }

    /// The reverse of [`Self::choice`].
    pub fn naming<T: PartialEq>(chosen: T, choices: &[(&str, T)]) -> Option<Self> {
        let (name, _) = choices.iter().find(|(_, choice)| *choice == chosen)?;
        Some(Self::Text((*name).into()))
    }

    fn unquoted(&self) -> &'static str {
        if matches!(self, Self::Text(_)) { ", without quotes" } else { "" }
    }
}

/// As TOML writes it, on one line that is safe for a terminal.
impl Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let text = match self {
            Self::Number(number) if number.abs() > 1e18 => return write!(out, "{number:e}"),
            Self::Number(number) => return number.fmt(out),
            Self::Switch(is_on) => return is_on.fmt(out),
            Self::List(items) => {
                let items = items.iter().map(|item| Self::Text(item.clone()).to_string());
                return write!(out, "[{}]", items.collect::<Vec<_>>().join(", "));
            }
            Self::Other(kind) => return kind.fmt(out),
            Self::Text(text) => text.into(),
            Self::Untyped(text) => text.to_string_lossy(),
        };
        out.write_char('"')?;
        text.chars().try_for_each(|c| match c {
            '"' | '\\' => write!(out, "\\{c}"),
            _ if is_active(c) => write!(out, "\\u{:04X}", u32::from(c)),
            _ => out.write_char(c),
        })?;
        out.write_char('"')
    }
}
