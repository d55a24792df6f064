use super::*;
use crate::flush::tests::{MIDNIGHT_US, flush};

fn author(party: Party) -> Author {
    Author { sender: Arc::default(), source: "python", party }
}

fn run(name: &str) -> Party {
    Party::Run(name.into())
}

fn add(book: &mut Book, party: &Party, name: &str, second: u64, until: Until) -> i64 {
    book.add(&author(party.clone()), (name, second * SECOND_NS, until), 0).unwrap()
}

fn rows(book: &mut Book, from: u64, to: u64) -> Vec<String> {
    let second = |time: whyidle_pipeline::Timestamp| (time.0 - MIDNIGHT_US) / 1_000_000 + 100;
    let text = |row: Mark| {
        let (start, end, open) = (second(row.ts), second(row.end_ts), row.is_open);
        format!("{} {} {start}-{end}{}", row.run, row.name, if open { "+" } else { "" })
    };
    book.rows(&flush(from, to), &Census::default()).into_iter().map(text).collect()
}

#[test]
fn an_open_mark_is_written_for_each_day_once_and_a_late_end_finds_its_own_day() {
    let (mut book, job) = (Book::default(), run("a"));
    let long = add(&mut book, &job, "long", 5, Until::Closed);
    let late = add(&mut book, &job, "late", 90, Until::Closed);
    add(&mut book, &job, "too early", 8, Until::Time(9 * SECOND_NS));
    assert_eq!(rows(&mut book, 99, 101), ["a long 10-101+", "a late 90-101+"]);
    book.close(late, 99 * SECOND_NS);
    add(&mut book, &job, "span", 95, Until::Time(102 * SECOND_NS));
    assert_eq!(rows(&mut book, 101, 103), ["a long 100-103+", "a late 90-99", "a span 95-102"]);
    book.close(long, 104 * SECOND_NS);
    assert_eq!(rows(&mut book, 103, 105), ["a long 100-104"]);
    assert_eq!(rows(&mut book, 105, 107), [""; 0]);
}

#[test]
fn states_that_waited_take_their_places_and_end_with_their_run_alone() {
    let (mut book, early) = (Book::default(), Party::Waiting(1));
    for (name, second) in [("fetch", 20), ("", 22), ("load", 24), ("warm", 26)] {
        add(&mut book, &early, name, second, Until::NextState);
    }
    add(&mut book, &run("b"), "other", 21, Until::NextState);
    assert_eq!(rows(&mut book, 26, 28), ["b other 21-28+"]);
    add(&mut book, &run("a"), "work", 29, Until::NextState);
    book.place_waiting(|_| Some(run("a")));
    book.end_runs(|run| (run == "a").then_some(31 * SECOND_NS));
    let expected =
        ["a fetch 20-22", "a load 24-26", "a warm 26-29", "b other 21-32+", "a work 29-31"];
    assert_eq!(rows(&mut book, 28, 32), expected);
}

#[test]
fn noisy_parties_fill_their_own_room_and_leave_some_for_a_quiet_one() {
    let mut book = Book::default();
    let mut flood = |party: Party| {
        let author = author(party);
        let mark = ("x", 20 * SECOND_NS, Until::Time(20 * SECOND_NS));
        (0..9000).filter(|_| book.add(&author, mark, 20 * SECOND_NS).is_ok()).count()
    };
    let waiting: Vec<_> = (0..8).map(|group| flood(Party::Waiting(group))).collect();
    assert_eq!(waiting, [2048, 2048, 2048, 2048, 2048, 2048, FEW, FEW]);
    assert_eq!(["a", "b", "c"].map(|name| flood(run(name))), [8192, 4096, FEW]);

    // Those that never became a run are dropped after an hour, and nothing of them is kept.
    assert_eq!(rows(&mut book, 3620, 3622).len(), 8192 + 4096 + FEW);
    let events = book.drops.events(&flush(3620, 3622), false);
    assert_eq!(events.iter().map(|event| event.count).collect::<Vec<_>>(), [6 * 2048 + 128]);
    assert_eq!((book.marks.len(), book.accounts.len()), (0, 3));
}

#[test]
fn one_process_with_many_marks_until_its_exit_neither_refuses_nor_delays_anothers() {
    let mut book = Book::default();
    let sender = Arc::new(Sender::read(std::process::id() as i32));
    let living = Author { sender, ..author(Party::Waiting(1)) };
    for _ in 0..MOST_HELD_WHILE_WAITING {
        book.add(&living, ("x", 20 * SECOND_NS, Until::Exit), 0).unwrap();
    }
    add(&mut book, &run("a"), "fetch", 21, Until::Exit);
    book.close_exited(&Runs { census: &Census::default(), scope: None }, 22 * SECOND_NS);
    assert_eq!(rows(&mut book, 22, 24), ["a fetch 21-22"]);
    assert!(book.marks.values().all(|entry| entry.until == Until::Exit));
}
