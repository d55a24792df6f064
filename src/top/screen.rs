//! What the live view shows, and what each key does to it. It touches no terminal.

use clap::ValueEnum;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;
use unicode_width::UnicodeWidthStr;
use whyidle_queries::top::Gpu;

use super::details;
use super::reading::{Reading, Sort, why};
use super::table::{self, Column};
use crate::render::text::{shortened, wrapped_to};

/// The table gets this many rows before the details get any.
const LEAST_ROWS: usize = 4;
const DETAIL_LINES: usize = 8;
const BOLD: Style = Style::new().add_modifier(Modifier::BOLD);
const DIM: Style = Style::new().add_modifier(Modifier::DIM);

pub struct Screen {
    reading: Option<Reading>,
    /// Why the last refresh gave nothing.
    pub problem: Option<String>,
    zone: TimeZone,
    has_colour: bool,
    sort: Sort,
    is_reversed: bool,
    selected: usize,
    /// The first row in sight, and how many are.
    first: usize,
    page: usize,
}

impl Screen {
    pub fn new(sort: Sort, zone: TimeZone, has_colour: bool) -> Self {
        let (reading, problem, is_reversed) = (None, None, false);
        Self {
            reading,
            problem,
            zone,
            has_colour,
            sort,
            is_reversed,
            selected: 0,
            first: 0,
            page: 1,
        }
    }

    fn gpus(&self) -> &[Gpu] {
        self.reading.as_ref().map_or(&[], |reading| &reading.moments.gpus)
    }

    pub fn show(&mut self, reading: Reading) {
        self.problem = None;
        self.rearrange(|screen| screen.reading = Some(reading));
    }

    /// The evidence has been found the same, so it is older than it was.
    pub fn confirm(&mut self, read_at: Timestamp) {
        self.reading.iter_mut().for_each(|reading| reading.read_at = read_at);
    }

    /// The selection stays with its GPU.
    fn rearrange(&mut self, change: impl FnOnce(&mut Self)) {
        let uuid = self.gpus().get(self.selected).map(|gpu| gpu.figures.gpu_uuid.clone());
        change(self);
        if let Some(reading) = &mut self.reading {
            reading.sort(self.sort, self.is_reversed);
        }
        let is_selected = |gpu: &Gpu| Some(&gpu.figures.gpu_uuid) == uuid.as_ref();
        self.selected = self.gpus().iter().position(is_selected).unwrap_or(0);
    }

    /// False if the key ends the program.
    pub fn press(&mut self, key: KeyEvent) -> bool {
        let (at, last) = (self.selected, self.gpus().len().saturating_sub(1));
        match key.code {
            KeyCode::Char('c' | 'd') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                return false;
            }
            KeyCode::Char('q' | 'Q') | KeyCode::Esc => return false,
            KeyCode::Up | KeyCode::Char('k') => self.selected = at.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => self.selected = last.min(at + 1),
            KeyCode::PageUp => self.selected = at.saturating_sub(self.page),
            KeyCode::PageDown => self.selected = last.min(at + self.page),
            KeyCode::Home | KeyCode::Char('g') => self.selected = 0,
            KeyCode::End | KeyCode::Char('G') => self.selected = last,
            KeyCode::Char('r') => self.rearrange(|screen| screen.is_reversed ^= true),
            KeyCode::Char('s') => self.rearrange(|screen| {
                let sorts = Sort::value_variants().iter().cycle();
                let next = sorts.skip_while(|sort| **sort != screen.sort).nth(1);
                screen.sort = next.copied().unwrap_or_default();
            }),
            _ => {}
        }
        true
    }

    pub fn draw(&mut self, frame: &mut Frame, now: Timestamp) {
        let area = frame.area();
        let (width, height) = (usize::from(area.width), usize::from(area.height));
        let room = height.saturating_sub(1);
        let mut lines = self.body(now, width, room);
        lines.resize(room, Line::default());
        lines.push(Line::styled(shortened(&self.keys(), width), DIM));
        frame.render_widget(Paragraph::new(lines), area);
    }

    fn body(&mut self, now: Timestamp, width: usize, height: usize) -> Vec<Line<'static>> {
        let Some(reading) = &self.reading else {
            let problem = self.problem.iter().flat_map(|problem| prose(problem, width, DIM));
            return prose("Waiting for the first seconds of evidence...", width, BOLD)
                .into_iter()
                .chain(problem)
                .collect();
        };
        let (heading, yellow) = (reading.heading(now, &self.zone), self.colour(Color::Yellow));
        let freshness = if reading.is_all_live(now) { self.colour(Color::Green) } else { yellow };
        let mut lines = vec![Line::styled(shortened(&heading[0], width), freshness.patch(BOLD))];
        lines.extend(prose(&heading[1], width, BOLD));
        lines.extend(heading[2..].iter().map(|it| Line::styled(shortened(it, width), yellow)));
        let problem = self.problem.iter().map(|problem| format!("Cannot refresh: {problem}"));
        lines
            .extend(problem.map(|it| Line::styled(shortened(&it, width), self.colour(Color::Red))));
        if height > 2 * DETAIL_LINES {
            lines.push(Line::default());
        }

        let gpus = &reading.moments.gpus;
        let room = height.saturating_sub(lines.len() + 1);
        self.page = room.saturating_sub(DETAIL_LINES).max(LEAST_ROWS.min(room)).max(1);
        self.first = (self.first.min(gpus.len().saturating_sub(self.page)))
            .clamp((self.selected + 1).saturating_sub(self.page), self.selected);
        let mut rows = table::fitted(reading, now, width).into_iter();
        let titles = rows.next().into_iter().flatten().map(|(_, title)| title);
        lines.push(Line::styled(titles.collect::<String>(), BOLD));
        for (index, row) in rows.enumerate().skip(self.first).take(self.page) {
            let (gpu, is_selected) = (&gpus[index], index == self.selected);
            let style = |column| match column {
                _ if is_selected => Style::new().add_modifier(Modifier::REVERSED),
                _ if !reading.is_live(gpu, now) => DIM,
                Column::Util | Column::History | Column::Why => self.colour(colour_of(gpu)),
                _ => Style::new(),
            };
            lines.push(row.into_iter().map(|(it, cell)| Span::styled(cell, style(it))).collect());
        }

        let details = gpus.get(self.selected).map(|gpu| details::lines(reading, gpu, now));
        if let Some((title, rest)) = details.as_ref().and_then(|lines| lines.split_first()) {
            let rule = "─".repeat(width.saturating_sub(title.width() + 4));
            lines.push(Line::styled(shortened(&format!("── {title} {rule}"), width), BOLD));
            lines.extend(rest.iter().flat_map(|line| prose(line, width, Style::new())));
        }
        let warnings = reading.moments.warnings.iter();
        lines.push(Line::default());
        lines.extend(warnings.flat_map(|it| prose(&format!("Warning: {it}"), width, yellow)));
        lines
    }

    fn keys(&self) -> String {
        let sort = self.sort.to_possible_value().map(|value| value.get_name().to_owned());
        let order = if self.is_reversed { ", reversed" } else { "" };
        let mut keys = "q quit  ↑↓ select".to_owned();
        if self.gpus().len() > self.page {
            keys += &format!(" ({} of {})", self.selected + 1, self.gpus().len());
        }
        keys += &format!("  s sort ({}{order})  r reverse", sort.unwrap_or_default());
        keys
    }

    fn colour(&self, colour: Color) -> Style {
        if self.has_colour { Style::new().fg(colour) } else { Style::new() }
    }
}

/// The words say the same, so nothing depends on it.
fn colour_of(gpu: &Gpu) -> Color {
    match why(gpu).map(|why| (why.reason.cause.as_str(), why.share)) {
        Some(("busy", _)) => Color::Green,
        Some(("unallocated", _)) => Color::Cyan,
        Some(("unobserved", _)) | None => Color::Reset,
        Some(("gpu_fault", _) | (_, 0.5..)) => Color::Red,
        Some(_) => Color::Yellow,
    }
}

/// Broken to the screen's width, at the text's own indent.
fn prose(text: &str, width: usize, style: Style) -> Vec<Line<'static>> {
    let words = text.trim_start_matches(' ');
    let lines = wrapped_to(words, &text[..text.len() - words.len()], width);
    lines.iter().map(|line| Line::styled(shortened(line, width), style)).collect()
}
