//! Turns results into text. Names come from users' programs, and stay text wherever they are shown.

pub mod cell;
pub mod json;
pub mod report;
pub mod rows;
pub mod text;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum TableOrJson {
    #[default]
    Table,
    Json,
}
