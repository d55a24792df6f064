//! The report as GitHub-flavoured Markdown, for an issue or a wiki.

use super::document::{Document, METHOD};
use super::heat::HeatMap;
use super::table::{Cell, Kind, Table};
use super::words::counted;

pub fn text(document: &Document) -> String {
    let mut blocks = vec![
        format!("# {}", escaped(&document.headline)),
        escaped(&document.scope),
        escaped(&document.verdict),
    ];
    blocks.extend(document.notices.iter().map(|(label, text)| format!("> **{label}:** {text}")));
    if !document.findings.is_empty() {
        blocks.push("## Findings".into());
    }
    for (rank, card) in (1..).zip(&document.findings) {
        let title = format!("**{}** {}", card.cause, escaped(&card.place));
        let size = escaped(format!("{}, {}", card.size, card.detail).trim_end_matches(", "));
        let (meaning, advice) = (&card.meaning, &card.advice);
        blocks.push(format!("{rank}. {}: {size}. {meaning} {advice}", title.trim_end()));
        blocks.extend(card.chain.iter().map(|chain| format!("   {}", escaped(chain))));
    }
    blocks.extend(document.stalls.iter().chain(&document.costs).flat_map(table));
    blocks.extend(heat_map(&document.heat));
    blocks.extend(document.details.iter().chain(&document.coverage).flat_map(table));
    if !document.warnings.is_empty() {
        let items = document.warnings.iter().map(|warning| format!("- {}", escaped(warning)));
        blocks.extend(["## Warnings".into(), lines(items)]);
    }
    blocks.push("## Method".into());
    blocks.extend(METHOD.map(String::from));
    let facts = document.facts.iter().map(|(name, fact)| format!("- {name}: {}", escaped(fact)));
    // Nothing within a line can end an indented block of code, but a careless viewer may obey a tag there.
    let next = &document.next_command;
    let next = if next.contains('<') { escaped(next) } else { format!("    {next}") };
    blocks.extend([lines(facts), "Next:".into(), next]);
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n\n") + "\n"
}

fn table(table: &Table) -> [String; 4] {
    let columns = || table.columns.iter().filter(|(_, kind)| *kind != Kind::Bar);
    let rule = |kind| if matches!(kind, Kind::Number | Kind::Cost) { "--:" } else { "---" };
    let head = [
        row(columns().map(|(heading, _)| (*heading).into())),
        row(columns().map(|(_, kind)| rule(*kind).into())),
    ];
    let body = table.rows.iter();
    let body = body.map(|cells| row(cells.iter().filter(|it| it.kind != Kind::Bar).map(cell)));
    let left_out = format!("Left out: {}.", counted(table.left_out, "more row"));
    [
        format!("## {}", table.title),
        table.about.clone(),
        lines(head.into_iter().chain(body)),
        if table.left_out > 0 { left_out } else { String::new() },
    ]
}

fn cell(cell: &Cell) -> String {
    let text = match cell.kind {
        Kind::Text => escaped(&cell.text),
        Kind::Special if !cell.text.is_empty() => format!("*{}*", cell.text),
        _ => cell.text.clone(),
    };
    if cell.detail.is_empty() { text } else { format!("{text} ({})", escaped(&cell.detail)) }
}

fn heat_map(heat: &HeatMap) -> Vec<String> {
    if heat.days.is_empty() {
        return Vec::new();
    }
    let is_measured = |hour: &usize| heat.days.iter().any(|(_, day)| day[*hour].is_some());
    let head = [
        row(["Hour"].into_iter().chain(heat.days.iter().map(|day| day.0)).map(String::from)),
        row((0..=heat.days.len()).map(|_| "--:".into())),
    ];
    let body = (0..24).filter(is_measured).map(|hour| {
        let squares = heat.days.iter().map(|(_, day)| day[hour].as_ref());
        let squares = squares.map(|it| it.map_or("".into(), |it| format!("{}%", it.idle_percent)));
        row([format!("{hour:02}:00")].into_iter().chain(squares))
    });
    let title = "## Idle by hour of the week".into();
    vec![title, escaped(&heat.about), lines(head.into_iter().chain(body))]
}

fn row(cells: impl Iterator<Item = String>) -> String {
    format!("| {} |", cells.collect::<Vec<_>>().join(" | "))
}

fn lines(lines: impl Iterator<Item = String>) -> String {
    lines.collect::<Vec<_>>().join("\n")
}

/// One line that makes no tag, link, cell, emphasis or formula. Within a word, `_` is harmless.
fn escaped(text: &str) -> String {
    let letters: Vec<_> = text.chars().collect();
    let is_word = |index: usize| letters.get(index).is_some_and(|it| it.is_alphanumeric());
    let spelled = letters.iter().enumerate().map(|(index, letter)| match letter {
        '<' => "&lt;".into(),
        '>' => "&gt;".into(),
        '&' => "&amp;".into(),
        '_' if is_word(index.wrapping_sub(1)) && is_word(index + 1) => "_".into(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '#' | '~' | '$' => format!("\\{letter}"),
        _ => letter.to_string(),
    });
    spelled.collect::<String>().replace("://", "\\://").replace("www.", "www\\.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text() {
        assert_eq!(escaped("<b>a|b</b> &lt;"), r"&lt;b&gt;a\|b&lt;/b&gt; &amp;lt;");
        assert_eq!(escaped("![x](http://a) `c`"), r"!\[x\](http\://a) \`c\`");
        assert_eq!(escaped(r"_no_demand_ *x* \|"), r"\_no_demand\_ \*x\* \\\|");
    }
}
