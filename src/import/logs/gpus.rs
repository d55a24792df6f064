//! Which GPU a row is about.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use whyidle_pipeline::tables::Gpu;

use super::fields::{Field, absence, value};
use super::layout::{Group, index};
use crate::import::MAX_NAME_BYTES;

const NAMING: [Field; 5] = [Field::Host, Field::Uuid, Field::Index, Field::Bus, Field::Model];
const MOST_CARDS: usize = 8192;

/// A GPU as rows describe it. Rows without an index describe several GPUs alike.
#[derive(Clone, Debug)]
pub struct Card {
    pub host: Option<String>,
    /// Its UUID is empty if the log has none.
    pub about: Gpu,
}

impl Card {
    pub fn is_named(&self) -> bool {
        let Gpu { gpu_uuid, gpu_index, pci_bus_id, .. } = &self.about;
        !gpu_uuid.is_empty() || gpu_index.is_some() || pci_bus_id.is_some()
    }
}

#[derive(Debug)]
pub struct Seen {
    pub card: Card,
    pub rows: u64,
    pub first_line: u64,
    pub last_us: i64,
    pub last_values: [i32; Field::MEASURES],
    /// The utilization of the row before the last.
    pub earlier_busy: i32,
    /// Whether another GPU had two rows before this one had any.
    pub is_late: bool,
}

#[derive(Default)]
pub struct Gpus {
    pub seen: Vec<Seen>,
    /// Each with its GPU for each place in a round of rows.
    cards: Vec<(Card, Vec<Option<u32>>)>,
    /// The number of each card's host.
    hosts_of_cards: Vec<usize>,
    hosts: HashMap<Option<String>, usize>,
    by_cells: HashMap<Vec<u8>, u32>,
    key: Vec<u8>,
    /// Each card's key, and the card of the row that last followed one of its own.
    successions: Vec<(Vec<u8>, u32)>,
    last_card: u32,
}

impl Gpus {
    /// The number of the card that a row describes, and whether that tells which GPU it is.
    pub fn card<'a>(
        &mut self,
        group: &Group,
        cell: impl Fn(Field) -> Option<&'a [u8]>,
    ) -> Result<(u32, bool)> {
        self.key.clear();
        self.key.extend(group.index.map(|index| index as u8));
        for field in NAMING {
            self.key.push(b'\n');
            if let Some(cell) = cell(field) {
                self.key.extend_from_slice(cell);
            }
        }
        // Rows come in rounds, so a guess mostly saves the hashing.
        let guess = self.successions.get(self.last_card as usize).map(|(_, next)| *next);
        let guess = guess.filter(|guess| self.successions[*guess as usize].0 == self.key);
        if let Some(known) = guess.or_else(|| self.by_cells.get(&self.key).copied()) {
            self.successions[self.last_card as usize].1 = known;
            self.last_card = known;
            return Ok((known, self.cards[known as usize].0.is_named()));
        }
        ensure!(
            self.cards.len() < MOST_CARDS,
            "it names over {MOST_CARDS} GPUs; split it, or say with --columns what its columns are"
        );
        let text = |field| {
            let cell = cell(field).filter(|cell| absence(cell).is_none())?;
            let text = String::from_utf8_lossy(cell);
            Some(text[..text.floor_char_boundary(MAX_NAME_BYTES)].to_owned())
        };
        let amount = |field| value(cell(field)?, field, group.column(field)?.scale);
        // People mask UUIDs before they share a log.
        let is_real = |uuid: &String| {
            let rest = uuid.trim_start_matches("GPU").to_lowercase();
            rest.contains(|letter| !"-0x*.".contains(letter))
                && !["<", "redact", "mask"].iter().any(|mark| rest.contains(mark))
        };
        let about = Gpu {
            gpu_uuid: text(Field::Uuid).filter(is_real).unwrap_or_default(),
            gpu_model: text(Field::Model),
            gpu_index: group.index.or(cell(Field::Index).and_then(index)),
            pci_bus_id: text(Field::Bus),
            driver_version: text(Field::Driver),
            memory_total_bytes: amount(Field::MemoryTotal).map(|mib| (mib * 1_048_576.0) as i64),
            power_limit_mw: amount(Field::PowerLimit).map(|mw| mw as i32),
            ..Gpu::default()
        };
        let (card, number) = (Card { host: text(Field::Host), about }, self.cards.len() as u32);
        let is_named = card.is_named();
        self.by_cells.insert(self.key.clone(), number);
        self.successions.push((self.key.clone(), number));
        let hosts = self.hosts.len();
        self.hosts_of_cards.push(*self.hosts.entry(card.host.clone()).or_insert(hosts));
        self.cards.push((card, Vec::new()));
        Ok((number, is_named))
    }

    /// Hosts are numbered from 0, as they turn up.
    pub fn host(&self, card: u32) -> usize {
        self.hosts_of_cards[card as usize]
    }

    /// The GPU of a row that describes `card`, and is at `place` in its round.
    pub fn gpu(&mut self, card: u32, place: usize, line: u64) -> u32 {
        let (card, places) = &mut self.cards[card as usize];
        if places.len() <= place {
            places.resize(place + 1, None);
        }
        *places[place].get_or_insert_with(|| {
            let mut card = card.clone();
            if !card.is_named() {
                card.about.gpu_index = Some(place as i32);
            }
            admit(&mut self.seen, card, line) as u32
        })
    }
}

/// A lost GPU's rows have errors in place of its UUID and its name, and keep its index.
fn admit(seen: &mut Vec<Seen>, card: Card, first_line: u64) -> usize {
    let is_same = |other: &Seen| {
        let (this, that) = (&card.about, &other.card.about);
        card.host == other.card.host
            && match (this.gpu_index, that.gpu_index) {
                _ if !this.gpu_uuid.is_empty() && !that.gpu_uuid.is_empty() => {
                    this.gpu_uuid == that.gpu_uuid
                }
                (Some(this), Some(that)) => this == that,
                _ => this.pci_bus_id.is_some() && this.pci_bus_id == that.pci_bus_id,
            }
    };
    if let Some(at) = seen.iter().rposition(is_same) {
        let known = &mut seen[at].card.about;
        known.gpu_model = known.gpu_model.take().or(card.about.gpu_model);
        if known.gpu_uuid.is_empty() {
            known.gpu_uuid = card.about.gpu_uuid;
        }
        return at;
    }
    let is_late = seen.iter().any(|other| other.rows >= 2);
    let last_values = [-1; Field::MEASURES];
    seen.push(Seen {
        card,
        rows: 0,
        first_line,
        last_us: i64::MIN,
        last_values,
        earlier_busy: -1,
        is_late,
    });
    seen.len() - 1
}
