//! Finds where SQL statements end. DuckDB does that too, but returns only the last one's rows.

pub struct Statement<'a> {
    /// From its first word, and without its semicolon.
    pub sql: &'a str,
    pub line: usize,
}

impl Statement<'_> {
    pub fn is_query(&self) -> bool {
        let word = self.sql.split(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
        ["", "select", "from", "with", "table"].iter().any(|it| word.eq_ignore_ascii_case(it))
    }
}

#[derive(PartialEq)]
enum Token {
    /// White space, or a comment.
    Blank,
    Semicolon,
    Other,
}

/// The last needs no semicolon.
pub fn split(text: &str) -> Vec<Statement<'_>> {
    let (mut statements, mut start, mut line) = (Vec::new(), None, 1);
    for (token, from, to) in tokens(text).chain([(Token::Semicolon, text.len(), text.len())]) {
        match token {
            Token::Blank => {}
            Token::Other => start = start.or(Some((from, line))),
            Token::Semicolon => statements.extend(
                start.take().map(|(start, line)| Statement { sql: &text[start..from], line }),
            ),
        }
        line += text[from..to].matches('\n').count();
    }
    statements
}

/// Whether no statement, text or comment is left open.
pub fn is_complete(text: &str) -> bool {
    let last = tokens(text).filter(|(token, ..)| *token != Token::Blank).last();
    last.is_none_or(|(token, ..)| token == Token::Semicolon)
}

/// Each with its start and end. One that is never closed runs to the end of the text.
fn tokens(text: &str) -> impl Iterator<Item = (Token, usize, usize)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let (token, length) = next_token(&text[at..])?;
        at += length;
        Some((token, at - length, at))
    })
}

fn next_token(rest: &str) -> Option<(Token, usize)> {
    let first = rest.chars().next()?;
    let closed = |token, length: Option<usize>| match length {
        Some(length) => (token, length),
        None => (Token::Other, rest.len()),
    };
    let through = |mark: &str| Some(rest[mark.len()..].find(mark)? + 2 * mark.len());
    Some(match first {
        ';' => (Token::Semicolon, 1),
        _ if first.is_whitespace() => (Token::Blank, first.len_utf8()),
        '-' if rest.starts_with("--") => {
            (Token::Blank, rest.find(['\n', '\r']).unwrap_or(rest.len()))
        }
        '/' if rest.starts_with("/*") => closed(Token::Blank, comment_length(rest)),
        // A doubled quote reads as two texts in a row, which ends in the same place.
        '\'' | '"' => closed(Token::Other, through(&rest[..1])),
        'e' | 'E' if rest[1..].starts_with('\'') => closed(Token::Other, escaped_length(rest)),
        '$' => match dollar_mark(rest) {
            Some(mark) => closed(Token::Other, through(mark)),
            None => (Token::Other, 1),
        },
        _ if is_in_word(first) => {
            (Token::Other, rest.find(|c| !is_in_word(c) && c != '$').unwrap_or(rest.len()))
        }
        _ => (Token::Other, first.len_utf8()),
    })
}

pub fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// `$$` or `$tag$`, but not a parameter such as `$1`.
fn dollar_mark(rest: &str) -> Option<&str> {
    let end = rest[1..].find(|c| !is_in_word(c))? + 1;
    let is_mark = rest[end..].starts_with('$') && !rest[1..].starts_with(|c: char| c.is_numeric());
    is_mark.then(|| &rest[..=end])
}

/// They nest.
fn comment_length(rest: &str) -> Option<usize> {
    let (mut depth, mut at) = (1, 2);
    while depth > 0 {
        (depth, at) = match rest.as_bytes().get(at..at + 2)? {
            b"/*" => (depth + 1, at + 2),
            b"*/" => (depth - 1, at + 2),
            _ => (depth, at + 1),
        };
    }
    Some(at)
}

/// Of `E'...'`, in which a backslash escapes.
fn escaped_length(rest: &str) -> Option<usize> {
    let mut at = 2;
    loop {
        at += match rest.as_bytes().get(at..)? {
            [b'\\', ..] | [b'\'', b'\'', ..] => 2,
            [b'\'', ..] => return Some(at + 1),
            _ => 1,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_semicolon_in_text_or_a_comment_ends_nothing() {
        for sql in [
            "SELECT 'a;''b;' AS \"c;\"\"\"",
            "SELECT E'a\\';''\\'b', e'é\\é;'",
            "SELECT $$a;$$, $x$b;$$;$x$",
            "SELECT 1 /* a; /* b; */ c; */ + 2 -- it's;\n",
            "SELECT date'\\', a$b$, $1",
        ] {
            let text = format!("-- first;\n{sql};;\nFROM runs");
            let found: Vec<_> = split(&text).iter().map(|it| (it.sql, it.line)).collect();
            assert_eq!(found, [(sql, 2), ("FROM runs", 3 + sql.matches('\n').count())]);
        }
        assert!(split(" ; -- nothing\n/* at all */").is_empty());
    }

    #[test]
    fn the_prompt_waits_for_whatever_is_open() {
        assert!(["", "-- a note", "SELECT 1;", "SELECT 1; -- done"].into_iter().all(is_complete));
        let open = ["SELECT 1", "SELECT ';", "SELECT 1; /* a;", "SELECT $$;", "SELECT 1 -- ;"];
        assert!(!open.into_iter().any(is_complete));
    }

    proptest::proptest! {
        #[test]
        fn the_tokens_of_any_text_tile_it(text in "[eE'\"$;\\\\/*\\-é1 \n]{0,24}") {
            let joined: String = tokens(&text).map(|(_, from, to)| &text[from..to]).collect();
            proptest::prop_assert_eq!(&joined, &text);
        }
    }
}
