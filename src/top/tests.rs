//! The live view, drawn on ratatui's stand-in for a terminal.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::style::{Color, Modifier};
use whyidle_queries::top::{Gpu, LastMoments, Owner, Reason};

use super::reading::{Reading, Sort, why};
use super::screen::Screen;
use crate::render::text::is_active;

fn now() -> Timestamp {
    "2026-03-02T10:00:02Z".parse().unwrap()
}

fn reason(cause: &str, resource: Option<&str>, share: f64) -> Reason {
    let mut reason = Reason::default();
    reason.state = if ["busy", "unobserved"].contains(&cause) { cause } else { "idle" }.into();
    (reason.cause, reason.resource) = (cause.into(), resource.map(Into::into));
    (reason.share, reason.confidence) = (share, "high".into());
    reason.wait_chain = resource.map(|mount| format!("feeder python <- loader <- read on {mount}"));
    reason
}

/// It costs 4 an hour, and waits for `name`.
fn gpu(index: i32, name: &str, busy: f64) -> Gpu {
    let (mut gpu, mut owner) = (Gpu::default(), Owner::default());
    let figures = &mut gpu.figures;
    (figures.host, figures.gpu_index) = ("node-1".into(), Some(index));
    (figures.gpu_uuid, figures.gpu_model) = (format!("GPU-{index}"), Some("NVIDIA A10G".into()));
    (figures.last_us, figures.is_open) = (now().as_microsecond() - 2_000_000, true);
    (figures.seconds, figures.busy_share) = (10.0, Some(busy));
    (figures.memory_used_bytes, figures.memory_total_bytes) = (Some(3 << 30), Some(24 << 30));
    (figures.power_watts, figures.temperature_c) = (Some(120.0), Some(61));
    (figures.cost_per_hour, figures.idle_cost_per_hour) = (Some(4.0), Some(4.0 * (1.0 - busy)));
    owner.workload = Some(name.into());
    gpu.history = [vec![Some(1.0); 56], vec![None, Some(0.0), Some(0.5), Some(busy)]].concat();
    gpu.owners = vec![owner];
    gpu.causes =
        vec![reason("storage", Some(&format!("/{name}")), 1.0 - busy), reason("busy", None, busy)];
    gpu
}

fn reading(gpus: Vec<Gpu>) -> Reading {
    let mut moments = LastMoments::default();
    moments.gpus = gpus;
    Reading { source: "run1".into(), read_at: now(), moments }
}

fn screen(gpus: Vec<Gpu>) -> Screen {
    let mut screen = Screen::new(Sort::Gpu, TimeZone::UTC, true);
    screen.show(reading(gpus));
    screen
}

fn draw(screen: &mut Screen, (width, height): (u16, u16), now: Timestamp) -> Buffer {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| screen.draw(frame, now)).unwrap().buffer.clone()
}

fn text_of(buffer: &Buffer) -> String {
    let rows = buffer.content.chunks(usize::from(buffer.area.width).max(1));
    let rows = rows.map(|row| row.iter().map(|cell| cell.symbol()).collect::<String>());
    rows.map(|row| row.trim_end().to_owned() + "\n").collect()
}

#[track_caller]
fn assert_shows(screen: &mut Screen, size: (u16, u16), parts: &[&str]) -> String {
    let text = text_of(&draw(screen, size, now()));
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    parts.iter().for_each(|part| assert!(words.contains(part), "no \"{part}\" in:\n{text}"));
    text
}

fn press(screen: &mut Screen, keys: &[KeyCode]) {
    keys.iter().for_each(|key| assert!(screen.press((*key).into())));
}

#[test]
fn a_wide_screen_has_every_figure_and_the_selected_chain() {
    let mut screen = screen(vec![gpu(0, "train", 0.25), gpu(1, "serve", 1.0)]);
    let parts = [
        "LIVE as of 10:00:00 UTC, 2 s ago: run1",
        "2 GPUs, 62% busy. Burning 8.00 an hour, of which idle 3.00.",
        "GPU MODEL UTIL HISTORY MEMORY POWER TEMP COST/H IDLE/H OWNER WHY",
        "0 NVIDIA A10G 25% ███",
        "█ ▁▅▃ 3.0/24G 120W 61C 4.00 3.00 train 75% storage (/train)",
        "0.00 serve busy",
        "75% storage (/train) feeder python <- loader <- read on /train Held by train",
    ];
    assert_shows(&mut screen, (140, 24), &parts);
}

#[test]
fn hosts_of_one_pool_are_told_apart_and_an_owner_that_has_gone_holds_nothing() {
    let mut gpus = vec![gpu(0, "train", 0.25), gpu(0, "serve", 0.25)];
    for (gpu, end) in gpus.iter_mut().zip(["m4qp", "x7k2"]) {
        gpu.figures.host = format!("gke-prod-gpu-pool-a100-5d8f7c9b-{end}");
    }
    gpus[0].owners[0].has_gone = true;
    let parts = ["…-m4qp 0", "…-x7k2 0", "3.00 - 75%", "3.00 serve 75%", "Just let go by train"];
    assert_shows(&mut screen(gpus), (120, 24), &parts);
}

#[test]
fn a_narrow_screen_keeps_the_reason_and_no_size_fails() {
    let mut screen = screen((0..6).map(|index| gpu(index, "train", 0.25)).collect());
    assert_shows(&mut screen, (80, 24), &["A10G 25% ████", "3.00 train 75% storage (/train)"]);
    assert_shows(&mut screen, (30, 12), &["GPU UTIL WHY 0 25% 75% storage (/train)", "q quit"]);
    press(&mut screen, &[KeyCode::End]);
    for size in [0, 1, 2, 3, 5, 9, 17].map(|side| [(side, side), (side, 30), (90, side)]).concat() {
        draw(&mut screen, size, now());
    }
}

#[test]
fn the_selection_stays_in_sight_and_with_its_gpu() {
    let fleet =
        || (0..100).map(|index| gpu(index, "job", 1.0 - f64::from(index) / 100.0)).collect();
    let mut screen = screen(fleet());
    press(&mut screen, &[KeyCode::End, KeyCode::Down, KeyCode::Char('k')]);
    let text = assert_shows(&mut screen, (100, 24), &["98% storage", "GPU 98 on", "(99 of 100)"]);
    assert!(!text.contains("\n  0 "), "{text}");
    press(&mut screen, &[KeyCode::Char('s')]);
    screen.show(reading(fleet()));
    assert_shows(&mut screen, (100, 24), &["GPU 98 on", "(2 of 100) s sort (idle)"]);
    press(&mut screen, &[KeyCode::Char('r'), KeyCode::Home, KeyCode::PageDown]);
    assert_shows(&mut screen, (100, 24), &["GPU 11 on", "(12 of 100) s sort (idle, reversed)"]);
    assert!(!screen.press(KeyCode::Char('q').into()));
    assert!(!screen.press(KeyEvent::new(KeyCode::Char('c'), KeyModifiers::CONTROL)));
}

#[test]
fn what_is_not_live_never_looks_it() {
    let (mut silent, mut finished) = (gpu(1, "old", 0.0), gpu(0, "done", 0.5));
    silent.figures.last_us -= 3 * 3_600_000_000;
    let mut mixed = screen(vec![gpu(0, "new", 0.5), silent]);
    let parts = ["Burning 4.00 an hour", "not in these totals: 1 GPU", "0 live", "1 3.0 h ago"];
    assert_shows(&mut mixed, (140, 24), &parts);

    finished.figures.is_open = false;
    let parts = ["NOT LIVE: last seen 2 s ago, at 2026-03-02 10:00:00 UTC", "It then cost 4.00"];
    assert_shows(&mut screen(vec![finished]), (80, 24), &parts);
    // The refresh hangs.
    let later = text_of(&draw(&mut mixed, (80, 24), now() + SignedDuration::from_mins(5)));
    assert!(later.starts_with("NOT LIVE: last seen 5.0 min ago"), "{later}");
}

#[test]
fn evidence_that_stops_coming_turns_dim_and_loses_its_colours() {
    let mut screen = screen(vec![gpu(0, "a", 0.1), gpu(1, "b", 0.1)]);
    let looks = |screen: &mut Screen, now| {
        let buffer = draw(screen, (80, 24), now);
        let is_dim = buffer[(2, 5)].modifier.contains(Modifier::DIM);
        let is_red = buffer.content.iter().any(|cell| cell.fg == Color::Red);
        (text_of(&buffer)[..8].to_owned(), is_dim, is_red)
    };
    assert_eq!(looks(&mut screen, now()), ("LIVE as ".into(), false, true));
    let later = now() + SignedDuration::from_secs(9);
    screen.confirm(later);
    assert_eq!(looks(&mut screen, later), ("NOT LIVE".into(), true, false));
}

#[test]
fn a_host_between_two_uploads_stays_in_the_totals() {
    let mut late = gpu(1, "late", 0.5);
    late.figures.last_us -= 238_000_000;
    let parts = ["PARTLY LIVE: 1 of 2 GPUs last seen up to 4.0 min ago", "Burning 8.00 an hour"];
    assert_shows(&mut screen(vec![gpu(0, "new", 0.5), late]), (140, 24), &parts);
}

#[test]
fn a_fault_comes_first_and_pending_evidence_last() {
    let mut pending = reason("unknown", Some("no kernel evidence yet"), 0.6);
    pending.is_pending = true;
    let mut gpu = gpu(0, "job", 0.0);
    let mut cause_of = |causes: &[Reason]| {
        gpu.causes = causes.to_vec();
        why(&gpu).unwrap().reason.cause.clone()
    };
    assert_eq!(cause_of(&[pending.clone(), reason("cpu", None, 0.4)]), "cpu");
    assert_eq!(cause_of(&[pending, reason("busy", None, 0.4)]), "unknown");
    assert_eq!(cause_of(&[reason("busy", None, 0.97), reason("cpu", None, 0.03)]), "busy");
    assert_eq!(
        cause_of(&[reason("cpu", None, 0.99), reason("gpu_fault", None, 0.01)]),
        "gpu_fault"
    );
}

#[test]
fn no_color_is_honoured() {
    let is_coloured = |has_colour| {
        let mut screen = Screen::new(Sort::Gpu, TimeZone::UTC, has_colour);
        screen.show(reading(vec![gpu(0, "a", 0.1), gpu(1, "b", 0.1)]));
        draw(&mut screen, (80, 24), now()).content.iter().any(|cell| cell.fg != Color::Reset)
    };
    assert_eq!([true, false].map(is_coloured), [true, false]);
}

#[test]
fn names_are_spelled_out() {
    let name = "\x1b[2J\u{9b}\u{202e}";
    let mut gpus = vec![gpu(0, name, 0.5), gpu(1, "plain", 0.5)];
    (gpus[0].figures.host, gpus[0].figures.gpu_model) = (name.into(), Some(name.into()));
    let (mut hostile, mut screen) = (reading(gpus), screen(Vec::new()));
    (hostile.source, hostile.moments.currency) = (name.into(), Some(name.into()));
    hostile.moments.warnings.push(name.into());
    screen.show(hostile);
    screen.problem = Some(name.into());
    let text = assert_shows(&mut screen, (300, 30), &[]);
    assert!(!text.contains(|c| c != '\n' && is_active(c)), "{text:?}");
    // Three in the heading, four in the table, five in the details, and the warning.
    assert_eq!(text.matches(r"\u{1b}[2J\u{9b}\u{202e}").count(), 13, "{text}");
}
