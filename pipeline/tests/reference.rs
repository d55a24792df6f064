//! The table reference in `docs/format.md` follows from the declared schema.

use std::fs;

use whyidle_pipeline::{ColumnInfo, Table, tables};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/format.md");
const MARKER: &str = "<!-- Generated from pipeline/src/tables; see development.md. -->\n";

fn section(table: &Table) -> String {
    let row = |column: &ColumnInfo| {
        let nullable = if column.nullable { "?" } else { "" };
        format!("| `{}` | {}{nullable} | {} |\n", column.name, column.sql_type, column.doc)
    };
    let rows: String = table.columns.iter().skip(1).map(row).collect();
    format!(
        "\n### `{}`\n\n{}\n\n| Column | Type | Meaning |\n|---|---|---|\n{rows}",
        table.name, table.doc
    )
}

#[test]
fn the_reference_page_is_current() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (prose, _) = page.split_once(MARKER).unwrap();
    let sections: String = tables::ALL.iter().map(|table| section(table)).collect();
    let current = format!("{prose}{MARKER}{sections}");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(PAGE, current).unwrap();
    }
    assert!(page == current, "run `UPDATE_DOCS=1 cargo test --workspace --test reference`");
}
