//! The cells of a price file that people word in many ways.

use crate::sheet::{Amount, Currency, Row, Sheet, VALID_FROM, VALID_TO, letters, yes_or_no};

pub(super) const PRICES: [&str; 2] = ["price_per_hour", "price_per_node_hour"];
const NODE_WORDS: [&str; 6] = ["node", "instance", "host", "machine", "server", "vm"];
const GPU_WORDS: [&str; 3] = ["gpu", "card", "device"];
const HOUR_WORDS: [&str; 5] = ["hour", "hourly", "hr", "h", "per"];
const OTHER_TIMES: [&str; 8] = ["sec", "min", "day", "daily", "week", "month", "year", "annual"];

/// Reads a price as people type it: `3.67`, `$3.67`, `3,67`.
pub fn parse_price(text: &str) -> Result<f64, String> {
    hourly(text, false).map(|price| price.value)
}

/// A file may have any columns of its own, and one whose title is unknown may be meant to count.
pub(super) fn tell_notes_from_selectors(sheet: &mut Sheet) {
    let is_unit = |cell: &str| {
        is_node(cell).is_ok()
            || NODE_WORDS.iter().chain(&OTHER_TIMES).any(|word| cell.contains(word))
    };
    let is_date = |cell: &str| cell.contains(|c: char| c.is_ascii_digit());
    let mut if_respelt = |column, is_meant: fn(&str) -> bool| {
        if sheet.header.has_respelt(column) {
            sheet.ignore_notes(column, is_meant);
        }
    };
    if_respelt("per", is_unit);
    if_respelt("capacity_type", |cell| capacity(cell).is_ok());
    if_respelt(VALID_FROM.0, is_date);
    if_respelt(VALID_TO.0, is_date);
    sheet.ignore_notes("spot", |cell| yes_or_no(cell).is_some() || capacity(cell).is_ok());
    sheet.ignore_notes("per_node", |cell| yes_or_no(cell).is_some());
    sheet.look_for("per", |cell| is_node(cell) == Ok(true));
    sheet.look_for("capacity_type", |cell| letters(cell) == "spot");
}

/// A row's price, and whether it is a whole node's.
pub(super) fn price(row: Row, comma_is_decimal: bool) -> Result<(Option<Amount>, bool), String> {
    let flag = |cell| yes_or_no(cell).ok_or(format!("per_node is \"{cell}\"; write true or false"));
    let per_node = row.get("per").map(is_node).or_else(|| row.get("per_node").map(flag));
    let (cell, is_per_node) = match PRICES.map(|column| row.get(column)) {
        [None, Some(cell)] => (Some(cell), true),
        [_, Some(_)] if per_node == Some(Ok(true)) => {
            return Err("it has two prices for a node; keep one".into());
        }
        [cell, Some(_)] => (cell, false),
        [cell, None] => (cell, per_node.unwrap_or(Ok(false))?),
    };
    Ok((cell.map(|cell| hourly(cell, comma_is_decimal)).transpose()?, is_per_node))
}

fn hourly(text: &str, comma_is_decimal: bool) -> Result<Amount, String> {
    let per_hour =
        text.rsplit_once('/').filter(|(_, unit)| HOUR_WORDS.contains(&letters(unit).as_str()));
    let amount = Amount::parse(per_hour.map_or(text, |(number, _)| number), comma_is_decimal)?;
    amount.filter(|price| price.value.is_sign_positive() && price.value < 1e12).ok_or_else(|| {
        format!("\"{text}\" is not a price; give a number of 0 or more, such as 3.67")
    })
}

/// `node`, `per GPU`, `instance-hour`, `USD/hour`. Any other word may be another unit of time.
fn is_node(cell: &str) -> Result<bool, String> {
    let words =
        cell.split(|c: char| !c.is_alphanumeric()).filter(|word| Currency::known(word).is_none());
    let words: Vec<_> = words.map(letters).filter(|word| !word.is_empty()).collect();
    let is_in = |list: &[&str], word: &String| list.contains(&word.trim_end_matches('s'));
    let is_known =
        |word| [&NODE_WORDS[..], &GPU_WORDS, &HOUR_WORDS].iter().any(|list| is_in(list, word));
    if !words.iter().all(is_known) {
        return Err(format!(
            "\"{cell}\" is not what an hour's price can be for; write gpu or node"
        ));
    }
    Ok(words.iter().any(|word| is_in(&NODE_WORDS, word)))
}

pub(super) fn capacity_type(row: Row) -> Result<Option<&'static str>, String> {
    match (row.pattern("capacity_type"), row.pattern("spot")) {
        (Some(cell), _) => capacity(&cell),
        (None, Some(flag)) => match yes_or_no(&flag) {
            Some(is_spot) => Ok(Some(if is_spot { "spot" } else { "on-demand" })),
            None => capacity(&flag),
        },
        (None, None) => Ok(None),
    }
}

fn capacity(cell: &str) -> Result<Option<&'static str>, String> {
    match letters(cell).as_str() {
        "spot" | "preemptible" | "lowpriority" => Ok(Some("spot")),
        "ondemand" | "regular" | "standard" | "payasyougo" => Ok(Some("on-demand")),
        "reserved" => Ok(Some("reserved")),
        "any" | "all" | "both" => Ok(None),
        _ => Err(format!(
            "\"{cell}\" is no capacity type; write spot or on-demand, or leave it empty"
        )),
    }
}
