//! A query's rows as a table, CSV or JSON.

use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use jiff::tz::TimeZone;
use whyidle_queries::Answer;

use super::cell::Cell;
use super::json;
use super::text::{columns, inert, wrapped};

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
}

pub fn write(answer: &Answer, format: Format, zone: &TimeZone, out: &mut impl Write) -> Result<()> {
    match format {
        Format::Table => write_table(answer, zone, out),
        Format::Csv => write_cells(names(answer), rows(answer, zone), out),
        Format::Json => write_json(answer, zone, out),
    }
}

/// Each row as a heading, with its other cells as paragraphs below.
pub fn write_listing(answer: &Answer, zone: &TimeZone, out: &mut impl Write) -> Result<()> {
    for row in rows(answer, zone) {
        for (index, cell) in row?.iter().enumerate() {
            writeln!(
                out,
                "{}",
                wrapped(&cell.plain(), if index == 0 { "" } else { "    " }).join("\n")
            )?;
        }
    }
    Ok(())
}

fn names(answer: &Answer) -> impl Iterator<Item = String> {
    answer.schema.fields().iter().map(|field| field.name().clone())
}

fn rows(answer: &Answer, zone: &TimeZone) -> impl Iterator<Item = Result<Vec<Cell>>> {
    answer.batches.iter().flat_map(move |batch| {
        let cells =
            move |row| batch.columns().iter().map(|column| Cell::of(column, row, zone)).collect();
        (0..batch.num_rows()).map(cells)
    })
}

fn write_table(answer: &Answer, zone: &TimeZone, out: &mut impl Write) -> Result<()> {
    let show = |cell: &Cell| match cell {
        Cell::Null => "NULL".into(),
        // Sums of doubles end in noise, which CSV and JSON keep.
        Cell::Float(value) if value.abs() >= 1e-4 && value.abs() < 1e9 => {
            format!("{:?}", (value * 1e6).round() / 1e6)
        }
        Cell::Float(value) if (1e-9..1e-4).contains(&value.abs()) => {
            format!("{value:.*}", (2.0 - value.abs().log10().floor()) as usize)
        }
        cell => cell.plain(),
    };
    let mut table = vec![names(answer).collect()];
    for row in rows(answer, zone) {
        table.push(row?.iter().map(show).collect());
    }
    let fields = answer.schema.fields().iter().enumerate();
    let numeric: Vec<_> =
        fields.filter(|(_, f)| f.data_type().is_numeric()).map(|(index, _)| index).collect();
    for line in columns(&table, &numeric) {
        writeln!(out, "{line}")?;
    }
    if table.len() == 1 {
        writeln!(out, "(no rows)")?;
    }
    Ok(())
}

/// As CSV.
pub fn write_cells(
    names: impl Iterator<Item = String>,
    rows: impl Iterator<Item = Result<Vec<Cell>>>,
    out: &mut impl Write,
) -> Result<()> {
    let on_terminal = io::stdout().is_terminal();
    let inert = |text| inert(text, on_terminal);
    let show = |cell: Cell| match cell {
        Cell::Text(_) | Cell::List(_) | Cell::Object(_) => inert(cell.plain()),
        cell => cell.plain(),
    };
    let mut csv = csv::Writer::from_writer(out);
    let unwrap_io = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    csv.write_record(names.map(inert)).map_err(unwrap_io)?;
    for row in rows {
        csv.write_record(row?.into_iter().map(show)).map_err(unwrap_io)?;
    }
    Ok(csv.flush()?)
}

/// An array with one object a line.
fn write_json(answer: &Answer, zone: &TimeZone, out: &mut impl Write) -> Result<()> {
    // Most parsers keep only the last of two equal keys.
    let mut taken = HashSet::new();
    let distinct = |name: String| {
        let numbered = (1..).map(|number| format!("{name}_{number}"));
        [name.clone()].into_iter().chain(numbered).find(|key| taken.insert(key.clone()))
    };
    let keys: Vec<_> = names(answer).filter_map(distinct).collect();
    write!(out, "[")?;
    for (index, row) in rows(answer, zone).enumerate() {
        let object = Cell::Object(keys.iter().cloned().zip(row?).collect());
        write!(out, "{}{}", if index == 0 { "" } else { ",\n " }, json::compact(&object)?)?;
    }
    Ok(writeln!(out, "]")?)
}
