//! `whyidle job --format json`.

use jiff::tz::TimeZone;
use serde::Serialize;
use whyidle_pipeline::Timestamp;
use whyidle_queries::job::{About, Phase, Usage};
use whyidle_queries::marks::Mark;

use super::servers::Server;
use super::story::Story;
use crate::render::text::iso_time;

#[derive(Serialize)]
pub struct Document<'a> {
    #[serde(flatten)]
    about: &'a About,
    start: String,
    end: String,
    seconds: f64,
    first_kernel_seconds: Option<f64>,
    first_token_seconds: Option<f64>,
    #[serde(flatten)]
    usage: &'a Usage,
    phases: Vec<Placed<'a, Phase>>,
    marks: Vec<Placed<'a, Mark>>,
    servers: &'a [Server],
    not_known: Vec<String>,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct Placed<'a, T> {
    #[serde(flatten)]
    row: &'a T,
    /// From the run's start to its own.
    offset_seconds: Option<f64>,
}

pub fn document<'a>(story: &'a Story, zone: &TimeZone) -> Document<'a> {
    let job = &story.job;
    let time = |us| iso_time(Timestamp(us).to_jiff(), zone);
    let phase = |row: &'a Phase| Placed { row, offset_seconds: Some(story.offset(row.start_us)) };
    let mark = |row: &'a Mark| Placed {
        row,
        offset_seconds: row.figures.first_us.map(|us| story.offset(us)),
    };
    Document {
        about: &job.about,
        start: time(story.start_us()),
        end: time(job.about.end_us),
        seconds: story.offset(job.about.end_us),
        first_kernel_seconds: story.first_kernel(),
        first_token_seconds: story.first_token(),
        usage: &job.usage,
        phases: job.phases.iter().map(phase).collect(),
        marks: job.marks.iter().map(mark).collect(),
        servers: &story.servers,
        not_known: story.not_known(),
        warnings: &job.warnings,
    }
}
