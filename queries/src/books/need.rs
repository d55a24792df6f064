//! What a question takes to answer.

/// The default is the evidence, which answers anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Need(u8);

/// The views that stored ledgers answer, beside those that need only their hours.
const WORDS: &[(Need, &[&str])] = &[
    (Need::MINUTES, &["ledger", "wait_chains"]),
    (Need::FINDINGS, &["events", "suspected_stalls"]),
    (Need::SUMMARIES, &["serving", "cold_starts", "views"]),
    (
        Need::EVIDENCE,
        &[
            "timeline",
            "idle_episodes",
            "gpu_metrics",
            "phases",
            "marks",
            "marked_time",
            "serving_causes",
            "serving_latencies",
            "evidence",
            "rules",
            "query",
            "query_table",
        ],
    ),
];

impl Default for Need {
    fn default() -> Self {
        Self::EVIDENCE
    }
}

impl Need {
    /// Time and cost by the hour, as a statement has them.
    pub const HOURS: Self = Self(32);
    pub const MINUTES: Self = Self(32 | 1);
    /// The hours, with events and suspected stalls.
    pub const FINDINGS: Self = Self(32 | 2);
    /// What [`Session::report`](crate::Session::report) takes: the same, but for the runs' labels and teams.
    pub const REPORT: Self = Self(2);
    /// The findings and the minutes, with marks and each minute's readings.
    pub const OVERVIEW: Self = Self(32 | 4 | 2 | 1);
    /// The minutes, with `serving` and `cold_starts` as they are stored: cut at midnight, and to whole minutes.
    pub const METERS: Self = Self(32 | 8 | 1);
    /// Those two uncut, from evidence, while there is all of it.
    pub const SUMMARIES: Self = Self(32 | 16 | 8 | 2 | 1);
    pub const EVIDENCE: Self = Self(u8::MAX);

    /// By the views that it names. In doubt, a word is taken for a view.
    pub fn of_sql(sql: &str) -> Self {
        let lower = sql.to_lowercase();
        let tokens = tokens(&lower);
        let pairs = || [""].iter().chain(&tokens).zip(&tokens);
        let aliases: Vec<_> =
            pairs().filter(|(before, _)| **before == "as").map(|it| it.1).collect();
        let names = pairs().enumerate().filter_map(|(index, (before, token))| {
            let next = tokens.get(index + 1).copied().unwrap_or_default();
            // `IS DISTINCT FROM` opens no list of tables.
            let is_comparison = index > 1 && tokens[index - 2] == "distinct";
            let is_placed = ["from", "join", "(", ",", "."].contains(before) && !is_comparison;
            match token.strip_prefix('\'') {
                // A string can stand for a table's name.
                Some(text) => {
                    (is_placed && *before != "(").then(|| text.split('.').next()).flatten()
                }
                None if *token == "query" => (next == "(").then_some(*token),
                None => (is_placed || !aliases.contains(&token)).then_some(*token),
            }
        });
        let need =
            |word: &str| WORDS.iter().find(|(_, words)| words.contains(&word)).map(|it| it.0);
        names.filter_map(need).fold(Self::HOURS, Self::and)
    }

    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn includes(self, other: Self) -> bool {
        self.and(other) == self
    }
}

/// Words, quoted names and marks, outside comments. A string keeps its opening quote.
fn tokens(mut sql: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    // Escapes and dollar quotes could hide where a string ends, so then every word counts.
    let is_plain = !sql.contains(['\\', '$']);
    while let Some(first) = sql.chars().next() {
        let mut pairs = [("--", "\n"), ("/*", "*/"), ("'", "'"), ("\"", "\"")].into_iter();
        if let Some((open, close)) = pairs.find(|(open, _)| is_plain && sql.starts_with(open)) {
            let (inside, rest) =
                sql[open.len()..].split_once(close).unwrap_or((&sql[open.len()..], ""));
            tokens.extend(
                (open == close).then(|| if open == "'" { &sql[..=inside.len()] } else { inside }),
            );
            sql = rest;
        } else {
            let end = sql.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(sql.len());
            let (token, rest) = sql.split_at(end.max(first.len_utf8()));
            tokens.extend((!first.is_whitespace()).then_some(token));
            sql = rest;
        }
    }
    tokens
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_needs_what_its_views_do() {
        for (sql, need) in [
            ("SELECT phase, sum(cost) FROM ledger_hourly JOIN causes USING (cause)", Need::HOURS),
            (
                "FROM main.\"LEDGER\" WHERE resource = 'no kernel evidence' -- no timeline",
                Need::MINUTES,
            ),
            ("/* it's */ FROM events, ledger_hourly", Need::FINDINGS),
            (
                "SELECT count(phase) AS phases FROM ledger WHERE run IS DISTINCT FROM 'marks' ORDER BY phases",
                Need::MINUTES,
            ),
            ("SELECT count(*) AS phases FROM phases", Need::EVIDENCE),
            ("FROM serving", Need::SUMMARIES),
            ("SELECT 'it''s', \"é's\" FROM timeline", Need::EVIDENCE),
            ("FROM 'timeline'", Need::EVIDENCE),
            ("SELECT e'\\'' FROM timeline", Need::EVIDENCE),
            ("FROM evidence.events", Need::EVIDENCE),
            ("FROM query('FROM time' || 'line')", Need::EVIDENCE),
        ] {
            assert_eq!(Need::of_sql(sql), need, "{sql}");
        }
    }
}
