//! Settings from a TOML file. Every error names its line.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::keys::{KEYS, Key};
use super::value::Value;
use super::{Config, Error, LABELS, nearest};

const MAX_BYTES: u64 = 256 << 10;
const MAX_QUOTED_CHARS: usize = 80;

pub fn apply(path: &Path, config: &mut Config) -> Result<(), Error> {
    let text = read(path)?;
    let source = Source { path, text: text.strip_prefix('\u{feff}').unwrap_or(&text) };
    let root = DeTable::parse(source.text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        // The line is not quoted: the wrong file may be one of credentials.
        let before = source.text.get(..offset).and_then(|text| text.rsplit('\n').next());
        let (place, column) =
            (source.place(offset), 1 + before.unwrap_or_default().chars().count());
        Error(format!("{place}: this is not TOML: {}, at column {column}", error.message()))
    })?;
    for (name, value) in in_order(root.get_ref()) {
        match value.get_ref() {
            DeValue::Table(table) if is_section(name.get_ref()) => in_order(table)
                .try_for_each(|(key, value)| source.set(name.get_ref(), key, value, config))?,
            _ => source.set("", name, value, config)?,
        }
    }
    Ok(())
}

fn read(path: &Path) -> Result<String, Error> {
    let (name, mut bytes) = (path.display(), Vec::new());
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| Error(format!("cannot read the config file {name}: {error}")))?;
    if bytes.len() as u64 > MAX_BYTES {
        let limit = MAX_BYTES >> 10;
        return Err(Error(format!("{name} is over {limit} KiB; check that it is the config file")));
    }
    let valid = str::from_utf8(&bytes).err().map(|error| error.valid_up_to());
    if let Some(offset) = valid.or_else(|| bytes.iter().position(|byte| *byte == 0)) {
        let line = line_at(&bytes, offset);
        return Err(Error(format!(
            "{name}, line {line}: this is not UTF-8 text; save it as UTF-8"
        )));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

struct Source<'a> {
    path: &'a Path,
    text: &'a str,
}

impl Source<'_> {
    fn place(&self, offset: usize) -> String {
        format!("{}, line {}", self.path.display(), line_at(self.text.as_bytes(), offset))
    }

    fn set(
        &self,
        section: &str,
        key: &Spanned<DeString>,
        value: &Spanned<DeValue>,
        config: &mut Config,
    ) -> Result<(), Error> {
        let (place, key, value) = (self.place(key.span().start), key.get_ref(), value.get_ref());
        if section == LABELS {
            return config.set_label(key, &plain(value), place);
        }
        match KEYS.iter().find(|known| parts(known) == (section, key)) {
            Some(known) => config.set(known, &plain(value), place),
            None => Err(Error(format!("{place}: {}", unknown(section, key, value.is_table())))),
        }
    }
}

fn unknown(section: &str, key: &str, is_table: bool) -> String {
    let whole = short(&if section.is_empty() { key.into() } else { format!("{section}.{key}") });
    if section.is_empty() && is_table {
        let advice = nearest(key, sections()).map_or_else(
            || format!("the sections are {}", sections().collect::<Vec<_>>().join(", ")),
            |meant| format!("did you mean [{meant}]?"),
        );
        return format!("unknown section [{whole}]; {advice}");
    }
    let spellings =
        |known: &'static Key| [known.name, parts(known).1, known.flag.trim_matches('-')];
    let near = |typed| nearest(typed, KEYS.iter().flat_map(spellings).filter(|s| !s.is_empty()));
    let meant = near(&whole).or_else(|| near(key));
    let meant = meant.and_then(|meant| KEYS.iter().find(|known| spellings(known).contains(&meant)));
    let beside = KEYS.iter().map(parts).filter(|(its_section, _)| *its_section == section);
    let advice = match meant.map(parts) {
        Some((its_section, name)) if its_section == section => format!("did you mean `{name}`?"),
        Some(("", name)) => format!("did you mean `{name}`, above the first [section]?"),
        Some((its_section, name)) => format!("did you mean `{name}` under [{its_section}]?"),
        None if section.is_empty() && is_section(key) => format!("write it as a section, [{key}]"),
        None => {
            let names: Vec<_> = beside.map(|(_, name)| name).collect();
            format!("the keys here are {}", names.join(", "))
        }
    };
    format!("unknown key `{whole}`; {advice}")
}

fn plain(value: &DeValue) -> Value {
    let number = match value {
        DeValue::String(text) => return Value::Text(text.to_string()),
        DeValue::Boolean(is_on) => return Value::Switch(*is_on),
        DeValue::Datetime(_) => return Value::Other("a date"),
        DeValue::Array(items) => {
            let texts = items.iter().map(|item| item.get_ref().as_str().map(String::from));
            return texts.collect::<Option<_>>().map_or(Value::Other("an array"), Value::List);
        }
        DeValue::Table(_) => return Value::Other("a table"),
        DeValue::Integer(n) => i64::from_str_radix(n.as_str(), n.radix()).ok().map(|n| n as f64),
        DeValue::Float(number) => number.as_str().parse().ok(),
    };
    number.map_or(Value::Other("so large a number"), Value::Number)
}

/// So that the first error in the file is the one reported.
fn in_order<'a, 'i>(
    table: &'a DeTable<'i>,
) -> impl Iterator<Item = (&'a Spanned<DeString<'i>>, &'a Spanned<DeValue<'i>>)> {
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    entries.into_iter()
}

fn parts(key: &Key) -> (&'static str, &'static str) {
    key.name.split_once('.').unwrap_or(("", key.name))
}

fn sections() -> impl Iterator<Item = &'static str> {
    let mut names: Vec<_> = KEYS.iter().map(|key| parts(key).0).chain([LABELS]).collect();
    names.dedup();
    names.into_iter().filter(|name| !name.is_empty())
}

fn is_section(name: &str) -> bool {
    sections().any(|section| section == name)
}

fn line_at(bytes: &[u8], offset: usize) -> usize {
    1 + bytes.iter().take(offset).filter(|byte| **byte == b'\n').count()
}

fn short(text: &str) -> String {
    text.chars().take(MAX_QUOTED_CHARS).collect()
}
