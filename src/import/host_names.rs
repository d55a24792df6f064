//! The host that a file's path suggests. Dates are left out, so that a file for each day is one host.

use std::ops::Range;
use std::path::Path;

use jiff::civil::Date;

const TYPES: [&str; 8] = ["csv", "tsv", "txt", "log", "out", "dmon", "dat", "gz"];
const JOINERS: [char; 4] = ['-', '_', '.', ' '];

/// The folders of `path` below `root`, and the file's name. Where those are only dates, the nearest
/// folder that is none.
pub fn host_of(path: &Path, root: &Path) -> String {
    let stem = without_type(&path.file_name().unwrap_or_default().to_string_lossy()).to_owned();
    let folder = path.parent().unwrap_or(root);
    let mut names = undated_folders(folder.strip_prefix(root).unwrap_or("".as_ref()));
    names.extend(Some(undated(&stem)).filter(|name| !name.is_empty()));
    if names.is_empty() { undated_folders(folder).pop().unwrap_or(stem) } else { names.join("-") }
}

/// Also without what logrotate puts after the type.
fn without_type(name: &str) -> &str {
    let is_type = |(dot, _): &(usize, &str)| {
        let word = name[dot + 1..].split(['.', '-']).next().unwrap_or_default();
        *dot > 0 && TYPES.contains(&word.to_lowercase().as_str())
    };
    &name[..name.match_indices('.').find(is_type).map_or(name.len(), |(dot, _)| dot)]
}

/// Also without those of `2026/03/01`.
fn undated_folders(folder: &Path) -> Vec<String> {
    let (mut names, mut is_in_date) = (Vec::new(), false);
    for name in folder.iter().map(|name| name.to_string_lossy()) {
        let number = name.parse::<u16>().ok();
        is_in_date =
            matches!(number, Some(2015..2100)) || is_in_date && matches!(number, Some(..32));
        if !is_in_date && name != "/" && name != ".." {
            names.extend(Some(undated(&name)).filter(|name| !name.is_empty()));
        }
    }
    names
}

/// A date with a time of day names a job, and jobs that run at once are seldom on one host.
fn undated(name: &str) -> String {
    let Some((_, span)) = date_in(name) else { return name.into() };
    let (before, after) = (name[..span.start].trim_end_matches(JOINERS), &name[span.end..]);
    let rest = after.trim_start_matches(JOINERS);
    match rest.trim_start_matches('T').as_bytes() {
        [first, ..] if first.is_ascii_digit() => name.into(),
        _ if before.is_empty() => rest.into(),
        _ => format!("{before}{after}"),
    }
}

/// The last date such as 20250613 or 2025-06-13, and where it is.
pub fn date_in(name: &str) -> Option<(Date, Range<usize>)> {
    let starts = name.match_indices("20").map(|(start, _)| start);
    let starts = starts.filter(|start| !name[..*start].ends_with(|c: char| c.is_ascii_digit()));
    let spans = starts.flat_map(|start| [10, 8].map(|length| start..start + length));
    let date =
        |span: Range<usize>| Some((name.get(span.clone())?.replace('_', "-").parse().ok()?, span));
    spans.filter_map(date).last()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_keeps_its_dots_and_folders_and_loses_types_and_dates() {
        for (below, host) in [
            ("n1.CSV", "n1"),
            ("n1.lab.org.csv.gz", "n1.lab.org"),
            ("n1.log.2.gz", "n1"),
            ("n1.log-20260301", "n1"),
            ("10.0.0.7", "10.0.0.7"),
            ("a/gpu.csv", "a-gpu"),
            ("gpu_2026-03-01.csv", "gpu"),
            ("n1-20260301-gpu.csv", "n1-gpu"),
            ("2026-03-01_n1.csv", "n1"),
            ("2026-03-01/n1.csv", "n1"),
            ("2026/03/01/n1.csv", "n1"),
            ("07/gpu.csv", "07-gpu"),
            ("n1/2026-03-01.csv", "n1"),
            ("2026-03-01.csv", "logs"),
            ("gpu_20260301_143000.csv", "gpu_20260301_143000"),
        ] {
            let root = Path::new("/var/logs");
            assert_eq!(host_of(&root.join(below), root), host, "{below}");
        }
    }
}
