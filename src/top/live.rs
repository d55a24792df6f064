//! Runs the screen on the terminal, and gives the terminal back however that ends.

use std::io;
use std::mem::ManuallyDrop;
use std::sync::mpsc::{Receiver, Sender};
use std::{panic, thread};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use ratatui::crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, execute};

use super::TICK;
use super::feed::News;
use super::screen::Screen;

pub fn run(
    mut screen: Screen,
    (sender, news): (Sender<News>, &Receiver<News>),
    is_stopped: &dyn Fn() -> bool,
) -> Result<()> {
    // A panic's message would vanish with the other screen. Those of other threads are caught.
    let (usual, main) = (panic::take_hook(), thread::current().id());
    panic::set_hook(Box::new(move |panic| {
        if thread::current().id() == main {
            give_back();
            usual(panic);
        }
    }));
    // Apart, because crossterm's read does not return once the terminal has hung up.
    thread::Builder::new().name("whyidle-keys".into()).spawn(move || {
        while event::read().is_ok_and(|event| sender.send(News::Input(event)).is_ok()) {}
    })?;
    while let Leave::ForNow = show(&mut screen, news, is_stopped)? {
        signal_hook::low_level::raise(signal_hook::consts::SIGTSTP)?;
    }
    Ok(())
}

enum Leave {
    ForGood,
    /// Ctrl-Z, which raw mode makes a key like any other.
    ForNow,
}

fn show(
    screen: &mut Screen,
    news: &Receiver<News>,
    is_stopped: &dyn Fn() -> bool,
) -> Result<Leave> {
    let _taken = Taken::new().context("cannot take over the terminal; use --once")?;
    // Its own `drop` panics if the terminal has hung up.
    let mut terminal = ManuallyDrop::new(Terminal::new(CrosstermBackend::new(io::stdout()))?);
    let suspend = KeyEvent::new(KeyCode::Char('z'), KeyModifiers::CONTROL);
    while !is_stopped() {
        terminal.draw(|frame| screen.draw(frame, Timestamp::now()))?;
        for news in news.recv_timeout(TICK).into_iter().chain(news.try_iter()) {
            match news {
                News::Reading(reading) => screen.show(reading),
                News::Unchanged(read_at) => screen.confirm(read_at),
                News::Problem(problem) => screen.problem = Some(problem),
                News::Failed(problem) => bail!(problem),
                News::Input(Event::Key(key)) if key == suspend => return Ok(Leave::ForNow),
                News::Input(Event::Key(key)) => {
                    if key.kind != KeyEventKind::Release && !screen.press(key) {
                        return Ok(Leave::ForGood);
                    }
                }
                News::Input(_) => {}
            }
        }
    }
    Ok(Leave::ForGood)
}

/// The terminal in raw mode and on its other screen, until this is dropped.
struct Taken;

impl Taken {
    fn new() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let taken = Self;
        execute!(io::stdout(), EnterAlternateScreen, terminal::Clear(terminal::ClearType::All))?;
        Ok(taken)
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        if !thread::panicking() {
            give_back();
        }
    }
}

fn give_back() {
    let _ = terminal::disable_raw_mode();
    let _ = execute!(io::stdout(), LeaveAlternateScreen, cursor::Show);
}
