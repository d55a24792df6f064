//! Time by cause.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// Seconds, or shares, by name.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Mix(BTreeMap<String, f64>);

impl Mix {
    pub fn add(&mut self, name: &str, amount: f64) {
        if amount > 0.0 {
            *self.0.entry(name.to_owned()).or_default() += amount;
        }
    }

    pub fn merge(&mut self, other: &Mix) {
        other.iter().for_each(|(name, amount)| self.add(name, amount));
    }

    pub fn without(&self, names: &[&str]) -> Mix {
        self.iter().filter(|(name, _)| !names.contains(name)).collect()
    }

    pub fn get(&self, name: &str) -> f64 {
        self.0.get(name).copied().unwrap_or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, f64)> {
        self.0.iter().map(|(name, &amount)| (name.as_str(), amount))
    }

    pub fn total(&self) -> f64 {
        self.0.values().fold(0.0, |total, amount| total + amount)
    }

    /// The same proportions with another total. An empty mix stays empty.
    pub fn scaled_to(&self, total: f64) -> Mix {
        let factor = total / self.total();
        self.iter().map(|(name, amount)| (name, amount * factor)).collect()
    }

    /// What both have of each name.
    pub fn common(&self, other: &Mix) -> Mix {
        self.iter().map(|(name, amount)| (name, amount.min(other.get(name)))).collect()
    }

    /// What this has more of.
    pub fn beyond(&self, other: &Mix) -> Mix {
        self.iter().map(|(name, amount)| (name, amount - other.get(name))).collect()
    }

    pub fn top(&self) -> Option<&str> {
        self.ranked().first().map(|&(name, _)| name)
    }

    pub fn ranked(&self) -> Vec<(&str, f64)> {
        let mut ranked: Vec<_> = self.iter().collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranked
    }
}

impl<Name: AsRef<str>> FromIterator<(Name, f64)> for Mix {
    fn from_iter<Items: IntoIterator<Item = (Name, f64)>>(items: Items) -> Mix {
        let mut mix = Mix::default();
        items.into_iter().for_each(|(name, amount)| mix.add(name.as_ref(), amount));
        mix
    }
}

/// Shares, largest first, without those under 0.1%.
impl fmt::Display for Mix {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let percent = self.scaled_to(100.0);
        let shown = percent.ranked().into_iter().filter(|&(_, percent)| percent >= 0.1);
        let parts: Vec<_> = shown.map(|(name, percent)| format!("{name} {percent:.1}%")).collect();
        formatter.write_str(&parts.join(", "))
    }
}
