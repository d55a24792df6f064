//! Statements and prices, on evidence whose cost is known.

mod chargeback;
mod cold_starts;
mod diff;
mod fleet;
mod formats;
mod invoice;
mod job;
mod prices;
mod starts;
mod tokens;
