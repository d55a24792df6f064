//! A comparison as tidy CSV: one row per figure, with the names that the JSON has.

use anyhow::Result;
use serde_json::Value;

use super::Comparison;
use crate::render::cell::Cell;
use crate::render::rows::write_cells;

const PAIR: [&str; 4] = ["a", "b", "change", "relative_change"];

pub fn tidy(comparison: &Comparison) -> Result<String> {
    let figures = serde_json::to_value(&comparison.figures)?;
    let mut rows = Vec::new();
    let totals = [("total", &figures["totals"])].into_iter();
    let listed = [("cause", "causes"), ("phase", "phases"), ("model", "models")].into_iter();
    let listed = listed.flat_map(|(section, key)| {
        figures[key].as_array().into_iter().flatten().map(move |line| (section, line))
    });
    let text = |text: Option<&str>| text.map_or(Cell::Null, |text| Cell::Text(text.into()));
    let number = |value: &Value| value.as_f64().map_or(Cell::Null, Cell::Float);
    for (section, line) in totals.chain(listed) {
        for (measure, pair) in line.as_object().into_iter().flatten().filter(|it| it.1.is_object())
        {
            let mut row =
                Vec::from([Some(section), line["name"].as_str(), Some(measure)].map(text));
            row.extend(PAIR.map(|key| number(&pair[key])));
            row.extend(comparison.sides().map(|side| text(side.currency.as_deref())));
            row.push(Cell::Bool(comparison.sides().iter().any(|side| side.simulated)));
            rows.push(Ok(row));
        }
    }
    let header =
        [&["section", "name", "measure"][..], &PAIR, &["a_currency", "b_currency", "simulated"]];
    let mut out = Vec::new();
    write_cells(header.concat().into_iter().map(String::from), rows.into_iter(), &mut out)?;
    Ok(String::from_utf8(out)?)
}
