//! The prompt, with its history and its dot commands.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, anyhow, bail};
use clap::ValueEnum;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};
use whyidle_queries::Error;

use super::runner::Runner;
use super::words::Words;
use super::{examples, statements};
use crate::render::rows::Format;
use crate::render::text::{columns, is_active, shortened};
use crate::say;
use crate::selection::Selection;

/// Each with its argument and its purpose.
pub const COMMANDS: [[&str; 3]; 7] = [
    [".views", "[NAME]", "List the views, or one view's columns"],
    [".examples", "", "List the named queries"],
    [".example", "NAME", "Run one. Up then brings it back, to be changed"],
    [".read", "FILE", "Run the statements of a file"],
    [".format", "table|csv|json", "Say how rows are printed"],
    [".help", "", "Show this"],
    [".quit", "", "Leave, as Ctrl-D does"],
];
const QUITS: [&str; 6] = [".quit", ".exit", ".q", "quit", "exit", "\\q"];
const HISTORY_ENTRIES: usize = 1000;

/// Whether it needs no semicolon.
pub fn is_command(input: &str) -> bool {
    let input = input.trim();
    input.starts_with('.') || input == "help" || QUITS.contains(&input)
}

struct Prompt {
    runner: Runner,
    editor: Editor<Words, FileHistory>,
    history: Option<PathBuf>,
    /// Set by Ctrl-C while a statement runs.
    is_stopped: Arc<AtomicBool>,
}

pub fn run(selection: &Selection, format: Format) -> Result<()> {
    let mut prompt = Prompt::new(Runner::open(selection, format, "")?)?;
    say(
        "end a statement with a semicolon. Tab completes, .help lists the commands, and Ctrl-D leaves",
    );
    loop {
        let input = match prompt.editor.readline("whyidle> ") {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(ReadlineError::Io(error)) if error.kind() == io::ErrorKind::InvalidData => {
                say("that was not UTF-8");
                continue;
            }
            input => input.context("cannot read the terminal")?,
        };
        if QUITS.contains(&input.trim().trim_end_matches(';')) {
            return Ok(());
        }
        prompt.remember(&input);
        prompt.is_stopped.store(false, Ordering::Relaxed);
        let outcome = if is_command(&input) { prompt.obey(&input) } else { prompt.query(&input) };
        let Err(error) = outcome else { continue };
        match error.downcast_ref() {
            _ if prompt.is_stopped.load(Ordering::Relaxed) => {
                let _ = writeln!(io::stderr());
                say("stopped");
            }
            Some(Error::Query(message)) => say(message),
            _ => say(&format!("{error:#}")),
        }
        // The rules cannot go on from where they were stopped.
        if matches!(error.downcast_ref(), Some(Error::Engine(_))) {
            say("the ledger was left unfinished, so the session begins again, without its tables");
            prompt.runner = Runner::open(selection, prompt.runner.format, "")?;
        }
    }
}

impl Prompt {
    fn new(runner: Runner) -> Result<Self> {
        let is_stopped = Arc::new(AtomicBool::new(false));
        signal_hook::flag::register(signal_hook::consts::SIGINT, Arc::clone(&is_stopped))?;
        let config = Config::builder().completion_type(CompletionType::List);
        let mut editor = Editor::with_config(config.max_history_size(HISTORY_ENTRIES)?.build())?;
        editor.set_helper(Some(Words(runner.views()?)));
        let history = history_file().filter(|path| {
            let loaded = make_private(path).and_then(|()| Ok(editor.load_history(path)?));
            let tell =
                |error: &_| say(&format!("no history is kept in {}: {error}", path.display()));
            loaded.inspect_err(tell).is_ok()
        });
        Ok(Self { runner, editor, history, is_stopped })
    }

    /// At once, so that a session that is killed loses nothing. What a terminal would obey is not kept,
    /// since the editor shows an entry as it is.
    fn remember(&mut self, input: &str) {
        if input.contains(|c| is_active(c) && c != '\n' && c != '\t') {
            return;
        }
        let _ = self.editor.add_history_entry(input.trim());
        if let Some(path) = &self.history {
            let _ = self.editor.append_history(path);
        }
    }

    fn obey(&mut self, input: &str) -> Result<()> {
        let line = input.trim().trim_end_matches(';');
        let words: Vec<_> = line.split_whitespace().collect();
        let lines = match words[..] {
            [".help" | "help"] => {
                let row = |[name, argument, purpose]: [&str; 3]| {
                    vec![format!("{name} {argument}"), purpose.into()]
                };
                columns(&COMMANDS.map(row), &[])
            }
            [".views" | ".tables"] => {
                let views = self.runner.views()?.into_iter();
                let rows = views.map(|[name, about, _]| vec![name, shortened(&about, 70)]);
                columns(&rows.collect::<Vec<_>>(), &[])
            }
            [".views", name] => return self.runner.list_views(Some(name)),
            [".examples"] => return examples::list(Format::Table, &mut io::stdout().lock()),
            [".example", name] => {
                let sql = examples::named(name).map_err(|problem| anyhow!(problem))?.sql;
                writeln!(io::stdout(), "{sql}")?;
                self.remember(sql);
                return self.query(sql);
            }
            [".read", _, ..] if words[1] != "-" => {
                let name = line[".read".len()..].trim().trim_matches(['\'', '"']);
                return self.query(&super::input::read(Path::new(name))?);
            }
            [".format", name] => {
                let format = Format::from_str(name, true).ok();
                self.runner.format = format.context("the formats are table, csv and json")?;
                return Ok(());
            }
            _ => match COMMANDS.iter().find(|[name, ..]| words.first() == Some(name)) {
                Some([name, argument, _]) => bail!("give {name} {argument}"),
                None => bail!("{} is no command; .help lists them", input.trim()),
            },
        };
        Ok(writeln!(io::stdout(), "{}", lines.join("\n"))?)
    }

    fn query(&mut self, input: &str) -> Result<()> {
        let (interrupt, is_stopped) = (self.runner.session.interrupter(), &*self.is_stopped);
        let (running, has_ended) = std::sync::mpsc::channel::<()>();
        self.runner.has_printed = false;
        thread::scope(|scope| {
            // The rules are many statements, and an interrupt between two of them is forgotten.
            scope.spawn(move || {
                let tick = || has_ended.recv_timeout(Duration::from_millis(10));
                while tick() == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
                    if is_stopped.load(Ordering::Relaxed) {
                        interrupt();
                    }
                }
            });
            let _running = running;
            let statements = statements::split(input);
            statements.iter().try_for_each(|it| self.runner.run(it, Stoppable(is_stopped)))
        })?;
        // The statement may have made a view.
        if let Ok(views) = self.runner.views() {
            self.editor.set_helper(Some(Words(views)));
        }
        Ok(())
    }
}

/// Stdout, until Ctrl-C.
struct Stoppable<'a>(&'a AtomicBool);

impl Write for Stoppable<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.load(Ordering::Relaxed) {
            return Err(io::Error::other("stopped"));
        }
        io::stdout().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

fn history_file() -> Option<PathBuf> {
    let named = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let state = named.or_else(|| Some(env::home_dir()?.join(".local/state")))?;
    Some(state.join("whyidle/sql_history"))
}

/// Queries name people's jobs and teams.
fn make_private(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    File::options().append(true).create(true).mode(0o600).open(path)?;
    Ok(())
}
