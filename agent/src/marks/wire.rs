//! The lines on the socket, as docs/marks.md gives them. Senders of any age must keep working.

pub const MAX_LINE_BYTES: usize = 512;
/// The agent's first line. It says that the sender has been identified, and may exit.
pub const GREETING: &str = "whyidle 1\n";

/// Times are Unix nanoseconds: unlike the monotonic clock, that one is the same in every time
/// namespace.
#[derive(Debug, PartialEq)]
pub enum Line<'a> {
    Hello {
        source: &'static str,
    },
    Begin {
        id: u64,
        time: u64,
        name: &'a str,
    },
    End {
        id: u64,
        time: u64,
    },
    Moment {
        time: u64,
        name: &'a str,
    },
    /// The run's state. An empty name ends it.
    State {
        time: u64,
        name: &'a str,
    },
    UntilExit {
        time: u64,
        name: &'a str,
    },
    Lost {
        count: u32,
    },
}

pub fn parse(line: &str) -> Option<Line<'_>> {
    let (verb, mut rest) = line.trim_ascii().split_once(' ')?;
    let mut number = || {
        let word;
        (word, rest) = rest.split_once(' ').unwrap_or((rest, ""));
        word.parse::<u64>().ok()
    };
    let parsed = match verb {
        "whyidle" if number()? == 1 => {
            Line::Hello { source: if rest == "python" { "python" } else { "command" } }
        }
        "begin" => Line::Begin { id: number()?, time: number()?, name: rest },
        "end" => Line::End { id: number()?, time: number()? },
        "moment" => Line::Moment { time: number()?, name: rest },
        "state" => Line::State { time: number()?, name: rest },
        "until_exit" => Line::UntilExit { time: number()?, name: rest },
        "lost" => Line::Lost { count: number()?.try_into().ok()? },
        _ => return None,
    };
    let needs_name = matches!(verb, "begin" | "moment" | "until_exit");
    (!needs_name || !rest.is_empty()).then_some(parsed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_the_rest_of_its_line() {
        let begin = Line::Begin { id: 7, time: 12, name: "waiting for 2 files" };
        assert_eq!(parse("begin 7 12 waiting for 2 files\r"), Some(begin));
        assert_eq!(parse("state 0"), Some(Line::State { time: 0, name: "" }));
        assert_eq!(parse("whyidle 1 go"), Some(Line::Hello { source: "command" }));
        for bad in ["", "moment 5", "moment x y", "end 1", "begin -1 0 a", "whyidle 2", "wave 1"] {
            assert_eq!(parse(bad), None, "{bad}");
        }
    }
}
