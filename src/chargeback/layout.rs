//! The words and cells that the table and the HTML page share.

use whyidle_queries::chargeback::{Amount, Category, Figures, Kind, Line, Money, Part, Waste};

use super::document::Document;
use crate::render::text::{amount, percent, with_resource};

/// A line, or the total, in the table of lines.
pub struct Row<'a> {
    pub depth: usize,
    pub title: String,
    pub is_named: bool,
    pub figures: &'a Figures,
    /// One for each of [`Grid::headings`].
    pub cells: Vec<String>,
}

/// The table of lines. It has only the columns that hold something.
pub struct Grid<'a> {
    pub key: String,
    pub headings: Vec<&'static str>,
    pub rows: Vec<Row<'a>>,
    /// Absent if it would repeat the only line.
    pub total: Option<Row<'a>>,
}

const COST_COLUMNS: [(&str, &[Category]); 6] = [
    ("Busy", &[Category::Busy]),
    ("Idle", &[Category::Idle]),
    ("Warm pool", &[Category::WarmPool]),
    ("Unobserved", &[Category::Unobserved]),
    ("Unallocated", &[Category::Unallocated]),
    ("Bill only", &[Category::NoAgent, Category::Other]),
];

impl<'a> Grid<'a> {
    pub fn of(document: &'a Document) -> Self {
        let total = &document.statement.total;
        let sum = |figures: &Figures, categories: &[Category]| {
            categories.iter().map(|category| figures.categories[category]).sum::<Amount>()
        };
        let mut columns = COST_COLUMNS.to_vec();
        columns.retain(|(_, categories)| !sum(total, categories).is_empty());
        let has_prices = total.amount.cost().is_some();
        let has_unpriced = has_prices && document.unpriced_hours > 0.0;
        let has_change = has_prices && document.earlier.is_some();
        let cells = |figures: &Figures| {
            let mut cells = vec![time(&figures.amount)];
            cells.extend(has_unpriced.then(|| match figures.amount.unpriced_hours() {
                0.0 => "-".into(),
                unpriced => hours(unpriced),
            }));
            // Without any price, hours are all that can be compared.
            cells.extend(columns.iter().map(|(_, categories)| match sum(figures, categories) {
                part if part.is_empty() => "-".into(),
                part if has_prices => cost(&part),
                part => format!("{} h", time(&part)),
            }));
            cells.push(cost(&figures.amount));
            cells.extend(has_change.then(|| change(figures)));
            cells
        };
        let mut headings = vec!["GPU-hours"];
        headings.extend(has_unpriced.then_some("Unpriced h"));
        headings.extend(columns.iter().map(|(heading, _)| *heading).chain(["Total"]));
        headings.extend(has_change.then_some("Change"));

        let row = |depth, title, is_named, figures| Row {
            depth,
            title,
            is_named,
            figures,
            cells: cells(figures),
        };
        let rows = paths(&document.statement.lines).into_iter().map(|path| {
            let line = path[path.len() - 1];
            row(path.len() - 1, title(line), line.kind == Kind::Named, &line.figures)
        });
        let keys: Vec<_> = document.group_by.iter().map(|key| key.noun()).collect();
        Self {
            key: keys.join(" / "),
            headings,
            rows: rows.collect(),
            total: document.only.is_none().then(|| row(0, "Total".into(), false, total)),
        }
    }
}

/// Every line, each after its ancestors, with the lines that lead to it.
pub fn paths(lines: &[Line]) -> Vec<Vec<&Line>> {
    let mut all = Vec::new();
    for line in lines {
        all.push(vec![line]);
        all.extend(paths(&line.lines).into_iter().map(|path| [vec![line], path].concat()));
    }
    all
}

/// Lines without a name are in brackets. A name that could pass for one, or for the total, is quoted.
pub fn title(line: &Line) -> String {
    match (line.kind, &line.name) {
        (_, Some(name))
            if name.starts_with(|c: char| "(\"".contains(c) || c.is_whitespace())
                || name.trim().eq_ignore_ascii_case("total") =>
        {
            format!("\"{name}\"")
        }
        (_, Some(name)) => name.clone(),
        (Kind::OwnerUnknown, _) => "(owner unknown)".into(),
        (Kind::Unallocated, _) => "(unallocated)".into(),
        (Kind::NoAgent, _) => "(billed, no agent)".into(),
        (Kind::Other, _) => "(other charges)".into(),
        _ => format!("(no {})", line.key.noun()),
    }
}

pub fn part_title(part: &Part) -> String {
    match part.category {
        Category::WarmPool if part.is_shared => "share of the warm pool".into(),
        Category::Unallocated if part.is_shared => "share of unallocated".into(),
        Category::WarmPool => format!("warm pool: {}", part.cause),
        Category::Idle => format!("idle: {}", part.cause),
        Category::NoAgent => format!("no agent: {}", part.cause),
        _ => part.cause.clone(),
    }
}

pub fn waste_title(waste: &Waste) -> String {
    let mut title = with_resource(&waste.cause, waste.resource.as_deref());
    title.extend(waste.workload.iter().map(|workload| format!(" in {workload}")));
    title += &format!(": {} GPU-hours", time(&waste.amount));
    title.extend(waste.amount.cost().map(|cost| format!(", cost {cost}")));
    title
}

pub fn heading(document: &Document) -> String {
    let key = document.group_by[0].noun();
    match &document.only {
        Some(name) => format!("GPU statement for {key} {name}"),
        None => format!("GPU statement by {key}"),
    }
}

/// The total with its currency, or that it is unknown.
pub fn total(document: &Document) -> String {
    match (document.statement.total.amount.cost(), &document.currency) {
        (Some(cost), Some(currency)) => format!("{cost} {currency}"),
        (Some(cost), None) => cost.to_string(),
        (None, _) => "unknown".into(),
    }
}

/// The part of the total in each category that has any: of its cost, or without prices of its time.
pub fn shares(figures: &Figures) -> Vec<(Category, Amount, f64)> {
    let is_priced = figures.amount.exact_cost().is_some_and(|cost| cost != 0.0);
    let size = |amount: &Amount| match is_priced {
        true => amount.exact_cost().unwrap_or(0.0).max(0.0),
        false => amount.gpu_hours(),
    };
    let all: f64 = figures.categories.values().map(size).sum();
    let held = figures.categories.iter().filter(|(_, amount)| !amount.is_empty());
    held.map(|(category, amount)| (*category, *amount, size(amount) / all.max(f64::MIN_POSITIVE)))
        .collect()
}

pub fn category_title(category: Category) -> &'static str {
    match category {
        Category::WarmPool => "warm pool",
        Category::NoAgent => "billed with no agent",
        Category::Other => "other charges",
        other => other.name(),
    }
}

/// The change from the period before, as a sentence.
pub fn comparison(document: &Document) -> Option<String> {
    let (earlier, total) = (document.earlier.as_ref()?, &document.statement.total);
    let name = earlier.period.name().unwrap_or("the period before".into());
    let so_far = if document.is_in_progress { " so far" } else { "" };
    Some(match (total.previous_cost, total.change) {
        _ if earlier.usage.is_none() => format!("No data for {name}."),
        (Some(_), Some(change)) if change.units() == 0 => format!("No change{so_far} from {name}."),
        (Some(before), Some(change)) if before.units() > 0 => {
            let share = percent((change.to_f64() / before.to_f64()).abs());
            let way = if change.units() > 0 { "more" } else { "less" };
            format!("{}{so_far}, {share} {way} than {name} ({before}).", signed(change))
        }
        (Some(before), Some(change)) => format!("{}{so_far} on {name} ({before}).", signed(change)),
        _ => return None,
    })
}

pub fn cost(amount: &Amount) -> String {
    amount.cost().map_or("unpriced".into(), |cost| cost.to_string())
}

/// A bill may not say how much time it charges for.
pub fn time(amount: &Amount) -> String {
    if amount.gpu_hours() > 0.0 { hours(amount.gpu_hours()) } else { "-".into() }
}

pub fn hours(hours: f64) -> String {
    match hours {
        0.0 => "0".into(),
        ..1e-6 => "<0.000001".into(),
        _ => amount(hours),
    }
}

fn change(figures: &Figures) -> String {
    match (figures.change, figures.amount.cost()) {
        (Some(change), _) => signed(change),
        (None, None) => "-".into(),
        (None, _) => "no data".into(),
    }
}

fn signed(money: Money) -> String {
    format!("{}{money}", if money.units() > 0 { "+" } else { "" })
}
