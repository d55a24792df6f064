//! A median with its spread.

use std::fmt;

/// The spread is from the lowest round to the highest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figure {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

impl Figure {
    /// Not a number, if there are no rounds.
    pub fn of<T>(rounds: &[T], value: impl Fn(&T) -> f64) -> Self {
        let mut values: Vec<_> = rounds.iter().map(value).collect();
        values.sort_by(f64::total_cmp);
        let at = |index| values.get(index).copied().unwrap_or(f64::NAN);
        let last = values.len().saturating_sub(1);
        Self { median: (at(last / 2) + at(values.len() / 2)) / 2.0, low: at(0), high: at(last) }
    }

    /// Compares two arms round by round, which cancels what a round did to both.
    pub fn of_pairs<A, B>(one: &[A], other: &[B], value: impl Fn(&A, &B) -> f64) -> Self {
        Self::of(&Vec::from_iter(one.iter().zip(other)), |(one, other)| value(one, other))
    }
}

/// A count, or anything else that is measured once.
impl From<f64> for Figure {
    fn from(value: f64) -> Self {
        Self { median: value, low: value, high: value }
    }
}

impl fmt::Display for Figure {
    /// Three significant digits of the largest value.
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { median, low, high } = *self;
        let largest = low.abs().max(high.abs());
        let is_whole = [median, low, high].iter().all(|value| value.fract() == 0.0);
        let digits =
            if is_whole { 0 } else { (2.0 - largest.log10().floor()).clamp(0.0, 4.0) as usize };
        write!(out, "{median:.digits$}")?;
        if low < high { write!(out, " ({low:.digits$} to {high:.digits$})") } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_is_the_median_and_the_extremes() {
        assert_eq!(Figure::of(&[9.5, 1.0, 2.0], |it| *it).to_string(), "2.00 (1.00 to 9.50)");
        assert_eq!(Figure::of(&[400.0, 1.0, 2.0, 4.0], |it| *it).to_string(), "3 (1 to 400)");
        assert_eq!(Figure::from(0.012_345).to_string(), "0.0123");
        assert!(Figure::of(&[], |it: &f64| *it).median.is_nan());
    }

    #[test]
    fn pairs_cancel_a_slow_round() {
        let ratio = Figure::of_pairs(&[2.0, 20.0, 4.0], &[1.0, 10.0, 2.0], |a, b| a / b);
        assert_eq!(ratio, Figure::from(2.0));
    }
}
