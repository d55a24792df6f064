//! Turns results into text. Names come from users' programs, and stay text wherever they are shown.

mod cell;
pub mod report;
pub mod rows;
pub mod text;
