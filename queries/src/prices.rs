//! Reads a price file: CSV with the columns `gpu_model` and `price_per_hour`, as people and
//! spreadsheets save it.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs::{UTF_8, WINDOWS_1252};

use crate::Error;

const MAX_BYTES: u64 = 4 << 20;
const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const CURRENCY_SIGNS: [char; 5] = ['$', '€', '£', '¥', '₹'];

#[derive(Debug)]
pub struct PriceList {
    pub(crate) path: PathBuf,
    pub(crate) prices: Vec<Price>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Price {
    pub line: u32,
    pub gpu_model: String,
    pub price_per_hour: f64,
}

impl PriceList {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        let prices = match File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        {
            Err(error) => Err(format!("{error}; give --prices a CSV file")),
            Ok(size) if size as u64 > MAX_BYTES => {
                Err("a price file may have at most 4 MiB".into())
            }
            Ok(_) => parse(&decode(&bytes)),
        };
        let path = path.to_owned();
        match prices {
            Ok(prices) => Ok(Self { path, prices }),
            Err(problem) => Err(Error::Prices { path, problem }),
        }
    }
}

/// By its byte order mark; else UTF-8; else what Excel saves on Western Windows.
fn decode(bytes: &[u8]) -> String {
    let (text, _, is_malformed) = UTF_8.decode(bytes);
    let text = if is_malformed { WINDOWS_1252.decode(bytes).0 } else { text };
    text.replace("\r\n", "\n").replace('\r', "\n")
}

fn parse(text: &str) -> Result<Vec<Price>, String> {
    // The right delimiter is the one under which a header appears. Rows above it are titles.
    let table = DELIMITERS.iter().find_map(|delimiter| {
        let mut rows = rows(text, *delimiter);
        let header = rows.by_ref().find_map(|(_, cells)| Header::of(&cells))?;
        Some((header, rows, *delimiter))
    });
    let (header, rows, delimiter) =
        table.ok_or("it has no header with the columns gpu_model and price_per_hour")?;
    let (mut prices, mut currency) = (Vec::new(), None);
    for (line, cells) in rows {
        let is_comment = cells.first().is_some_and(|cell| cell.starts_with('#'));
        if is_comment || cells.iter().all(String::is_empty) || Header::of(&cells).is_some() {
            continue;
        }
        let at = |problem: String| format!("line {line}: {problem}");
        if cells.iter().skip(header.width).any(|cell| !cell.is_empty()) {
            return Err(at(
                "it has more cells than the header; quote a value that has a comma".into()
            ));
        }
        let cell = |index: usize| cells.get(index).map_or("", String::as_str);
        let (gpu_model, price) = (cell(header.model), cell(header.price));
        if !gpu_model.contains(char::is_alphanumeric) {
            return Err(at("gpu_model is empty; name the model, or remove the line".into()));
        }
        let sign = price.chars().find(|c| CURRENCY_SIGNS.contains(c));
        if sign.is_some_and(|sign| *currency.get_or_insert(sign) != sign) {
            return Err(at(format!("{price} is in a second currency; use one throughout")));
        }
        let price_per_hour = parse_amount(price, delimiter == b';').map_err(at)?;
        prices.push(Price { line, gpu_model: gpu_model.into(), price_per_hour });
    }
    if prices.is_empty() {
        return Err("it has no prices; add a line such as A100,3.67".into());
    }
    Ok(prices)
}

/// The rows, each with its line number and trimmed cells.
fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = (u32, Vec<String>)> {
    let mut format = csv::ReaderBuilder::new();
    format.delimiter(delimiter).has_headers(false).flexible(true);
    format.from_reader(text.as_bytes()).into_records().flatten().map(move |record| {
        // A record's position is before any blank lines that lead up to it.
        let (line, byte) = record.position().map_or((0, 0), |at| (at.line(), at.byte()));
        let blank_lines =
            text.bytes().skip(byte as usize).take_while(|byte| *byte == b'\n').count();
        let cells = record.iter().map(|cell| cell.trim().trim_matches('"').trim().to_owned());
        (line as u32 + blank_lines as u32, cells.collect())
    })
}

struct Header {
    model: usize,
    price: usize,
    width: usize,
}

impl Header {
    fn of(cells: &[String]) -> Option<Self> {
        let letters =
            |cell: &String| cell.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase();
        let column = |name| cells.iter().position(|cell| letters(cell) == name);
        let width = cells.iter().rposition(|cell| !cell.is_empty())? + 1;
        Some(Self { model: column("gpumodel")?, price: column("priceperhour")?, width })
    }
}

/// Reads a price as people type it: `3.67`, `$3.67`, `3,67`.
pub fn parse_price(text: &str) -> Result<f64, String> {
    parse_amount(text, false)
}

/// A file with semicolons comes from a place where the comma is the decimal mark.
fn parse_amount(text: &str, comma_is_decimal: bool) -> Result<f64, String> {
    let digits = text.replace(|c: char| c.is_whitespace() || CURRENCY_SIGNS.contains(&c), "");
    let plain = match (digits.rfind(','), digits.rfind('.')) {
        (Some(comma), Some(point)) if comma < point => digits.replace(',', ""),
        (Some(comma), None)
            if !comma_is_decimal && digits.len() - comma == 4 && !digits.starts_with('0') =>
        {
            return Err(format!(
                "the comma in {text} could mark decimals or thousands; use a point"
            ));
        }
        (Some(_), _) => digits.replace('.', "").replace(',', "."),
        (None, _) => digits,
    };
    let price =
        plain.parse().ok().filter(|price: &f64| price.is_finite() && price.is_sign_positive());
    price.ok_or_else(|| {
        format!("\"{text}\" is not a price; give a number of 0 or more, such as 3.67")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prices(bytes: &[u8]) -> Result<Vec<(String, f64)>, String> {
        let found = parse(&decode(bytes))?;
        Ok(found.into_iter().map(|price| (price.gpu_model, price.price_per_hour)).collect())
    }

    #[test]
    fn files_as_spreadsheets_save_them_give_the_same_prices() {
        let plain = "gpu_model,price_per_hour\nA100,3.67\nH100,1200.5\n";
        let utf16: Vec<u8> =
            format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let files: [&[u8]; 6] = [
            plain.as_bytes(),
            &utf16,
            b"\xef\xbb\xbfGPU Model,Price per hour,note\r\nA100,$3.67,\r\n\r\nH100,\"$1,200.50\",x",
            b"Prices 2026;\n;\ngpu_model;price_per_hour\nA100;3,67 \x80\nH100;1.200,5 \x80\n",
            b"price_per_hour\tgpu_model\r 3.67 \t A100 \r1200.5\tH100\r",
            b"# list prices\ngpu_model, price_per_hour\n# old\nA100, 3.67\nH100, 1200.5,\n",
        ];
        for file in files {
            assert_eq!(prices(file), Ok(vec![("A100".into(), 3.67), ("H100".into(), 1200.5)]));
        }
    }

    #[test]
    fn a_bad_line_is_named() {
        for (line, problem) in [
            ("A100,3,67", "more cells"),
            ("A100,\"1,234\"", "decimals or thousands"),
            ("A100,-1", "not a price"),
            ("A100,NaN", "not a price"),
            ("A100,", "not a price"),
            (",3", "gpu_model is empty"),
            ("A100,€3", "second currency"),
        ] {
            let error = prices(format!("gpu_model,price_per_hour\nT4,$1\n\n{line}").as_bytes())
                .unwrap_err();
            assert!(error.starts_with("line 4: ") && error.contains(problem), "{error}");
        }
        assert!(prices(b"model,price\nA100,3").unwrap_err().contains("no header"));
    }
}
