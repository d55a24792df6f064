//! Servers that fail.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::thread;

use super::past::{START, fleet};
use super::{Place, refused, succeeded};
use crate::fleet::assert_has;

const HANGS_UP: u16 = 0;

/// Gives the replies in turn, and the last from then on. Returns its URL, and the requests' heads.
fn mock(replies: &[(u16, &str)]) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, (report, heads)) =
        (format!("http://{}", listener.local_addr().unwrap()), mpsc::channel());
    let replies: Vec<_> =
        replies.iter().map(|(status, body)| (*status, body.to_string())).collect();
    thread::spawn(move || {
        for (turn, stream) in listener.incoming().flatten().enumerate() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let _ = report
                .send(lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n"));
            let (status, body) = &replies[turn.min(replies.len() - 1)];
            if *status == HANGS_UP {
                continue;
            }
            let head = format!("HTTP/1.1 {status} -\r\nconnection: close\r\nlocation: /login");
            let _ = write!(&stream, "{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        }
    });
    (url, heads)
}

#[test]
fn a_page_that_asks_too_much_is_halved_and_other_failures_are_named() {
    const TOO_MUCH: &str =
        r#"{"error": "query processing would load too many samples into memory"}"#;
    let place = Place::new();
    place.write("token", "dummy-token\n");
    let import = |url: &str| {
        let flags = ["--token-file", "token", "--tenant", "lab", "--until", "2026-03-02T00:00Z"];
        place.import(&[&[url, "--since", "2026-03-01T23:50Z"], &flags[..]].concat())
    };
    for (reply, cause) in [
        ((422, TOO_MUCH), "narrow it with --selector"),
        ((403, "Bearer dummy-token is unknown"), "WHYIDLE_PROMETHEUS_TOKEN"),
        ((500, "Bearer dummy-token broke it"), "500"),
        ((302, ""), "redirects"),
        ((404, ""), "give the URL that"),
        ((200, "<html>"), "not in JSON"),
    ] {
        let message = refused(&import(&mock(&[reply]).0));
        assert!(message.contains(cause) && !message.contains("dummy-token"), "{message}");
    }
    assert!(place.files().is_empty());

    let answer = fleet().answer(|_| true).replacen('{', r#"{"warnings": ["a store is down"],"#, 1);
    let replies = [(503, ""), (422, TOO_MUCH), (200, &*answer), (HANGS_UP, ""), (200, &*answer)];
    let (url, heads) = mock(&replies);
    let message = succeeded(&import(&format!("{url}/prom/?dedup=true")));
    assert_has(&message, &["warns: a store is down"]);
    let heads: Vec<_> = heads.try_iter().collect();
    let pages = [(601, 600), (601, 600), (301, 300), (301, 600), (301, 600)];
    assert_eq!(heads.len(), pages.len());
    for (head, (seconds, end)) in heads.iter().zip(pages) {
        let times = format!("%5B{seconds}s%5D&time={}", START + end);
        let path = "GET /prom/api/v1/query?dedup=true&";
        assert_has(head, &[path, &times, "Bearer dummy-token", "orgid: lab"]);
    }
}
