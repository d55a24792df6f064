//! `whyidle tokens`.

mod details;
mod screen;
mod words;

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use serde::Serialize;
use whyidle_pipeline::Timestamp;
use whyidle_queries::tokens::{ApiPrice, Group, KEYS, Options, Tokens};
use whyidle_queries::{Session, parse_price};

use crate::advise::words::some_of;
use crate::job::servers::called_by;
use crate::render::rows::{self, Format};
use crate::render::text::{amount, iso_time};
use crate::say;
use crate::selection::Selection;
use crate::selection::runs::Chosen;

const NO_SERVER: &str = "\
no model server was scraped in this selection, so there are no tokens to count.
Name a vLLM, SGLang, TGI, Triton or llama.cpp server with `record --scrape PORT`, the agent's scrape.targets or a pod's \
annotations, and record again, or import its series from Prometheus together with DCGM's; \
see docs/scraping.md. SGLang needs --enable-metrics, and llama-server --metrics";

#[derive(clap::Args)]
#[command(after_help = "\
Every figure is of a server's total tokens, over all its users. The all-in cost is all that the ledger charges for the \
server's GPUs, start-up and idle time included; the busy-only cost is that of the time in which kernels ran.

Examples:
  whyidle tokens --data s3://bucket/gpus --since 7d --prices prices.csv
  whyidle tokens --data run1 --api-price 0.15/0.60 --by workload,day --format csv")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// What an API charges for a million tokens: one price for input and output alike, or INPUT/OUTPUT such as 0.15/0.60
    #[arg(long, value_name = "PRICE", value_parser = parse_api_price, allow_hyphen_values = true)]
    api_price: Option<ApiPrice>,
    /// What to group by, beside the model, the GPU model and the kind of server
    #[arg(long, value_name = "KEY", value_delimiter = ',', value_parser = PossibleValuesParser::new(KEYS))]
    by: Vec<String>,
    /// How to print it
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Serialize)]
struct Json<'a> {
    start: String,
    end: String,
    currency: Option<String>,
    api_price_per_million: Option<ApiPrice>,
    groups: Vec<Dated<'a>>,
    #[serde(flatten)]
    tokens: &'a Tokens,
}

#[derive(Serialize)]
struct Dated<'a> {
    period: Option<String>,
    #[serde(flatten)]
    group: &'a Group,
}

pub fn run(args: &Args) -> Result<()> {
    let mut options = Options::default();
    (options.by, options.api_price) = (args.by.clone(), args.api_price);
    let (selection, session, tokens) = count(&args.selection, &options)?;
    let zone = selection.time_zone()?;
    tokens.warnings.iter().for_each(|warning| say(warning));
    ensure!(!tokens.groups.is_empty(), NO_SERVER);

    let (currency, mut out) = (session.currency(), BufWriter::new(io::stdout().lock()));
    match args.format {
        Format::Table => {
            let screen =
                screen::Screen { tokens: &tokens, options: &options, zone: &zone, currency };
            out.write_all(screen.text(&selection.flags()).as_bytes())?;
        }
        Format::Csv => {
            let sheet = session.token_sheet(&options)?.context(NO_SERVER)?;
            rows::write(&sheet, Format::Csv, &zone, &mut out)?;
            if tokens.totals.unpriced_hours > 0.0 {
                let hours = amount(tokens.totals.unpriced_hours);
                say(&format!("{hours} GPU-hours have no price; give --prices FILE"));
            }
        }
        Format::Json => {
            let time = |us| iso_time(Timestamp(us).to_jiff(), &zone);
            let groups = tokens.groups.iter();
            let groups =
                groups.map(|group| Dated { period: group.figures.period_us.map(time), group });
            let json = Json {
                start: time(tokens.totals.start_us),
                end: time(tokens.totals.end_us),
                currency,
                api_price_per_million: args.api_price,
                groups: groups.collect(),
                tokens: &tokens,
            };
            write!(out, "{}", crate::render::json::pretty(&json)?)?;
        }
    }
    Ok(out.flush()?)
}

/// A `--run` that served nothing stands for the servers that it called. Also gives what was read.
fn count(selection: &Selection, options: &Options) -> Result<(Selection, Session, Tokens)> {
    let chosen = Chosen::open(selection)?;
    let own = chosen.has_gpu.then(|| chosen.session.tokens(options)).transpose()?;
    let called = match &chosen.selection.run {
        Some(run) if own.as_ref().is_none_or(|own| own.groups.is_empty()) => {
            called_by(run, &chosen.session, &chosen.selection)?
        }
        _ => Vec::new(),
    };
    let peers = Vec::from_iter(called.iter().map(|it| it.call.peer.clone()));
    let Some(mut first) = called.into_iter().next() else {
        let (selection, session) = chosen.on_gpu()?;
        return Ok((selection, session, own.context(NO_SERVER)?));
    };
    first.meanwhile.run.take_if(|_| peers.len() > 1);
    let session = first.open()?;
    let (peers, host) = (some_of(&peers), first.call.host);
    let whose = match first.meanwhile.run {
        Some(_) => "that server".into(),
        None => format!("every server on {host}"),
    };
    say(&format!("the run called {peers}; showing {whose} while it ran, for all callers"));
    let tokens = session.tokens(options)?;
    Ok((first.meanwhile, session, tokens))
}

fn parse_api_price(text: &str) -> Result<ApiPrice, String> {
    const FORMS: &str =
        "give one price for a million tokens, such as 0.88, or INPUT/OUTPUT, such as 0.15/0.60";
    // 3,15 could be one price or two, and 0.15,0.60 only two.
    let pair = text.split_once('/').or(text.split_once(',').filter(|_| text.contains('.')));
    if pair.is_none() && text.contains(',') {
        return Err(format!("a comma could mean decimals or two prices; {FORMS}"));
    }
    let (input, output) = pair.unwrap_or((text, text));
    let [input, output] = [input, output].map(|price| parse_price(price).map_err(|_| FORMS));
    match (input?, output?) {
        (0.0, 0.0) => Err(format!("nothing breaks even against a free API; {FORMS}")),
        (input, output) => Ok(ApiPrice::new(input, output)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_api_has_one_price_or_two() {
        for (text, input, output) in [
            ("0.88", 0.88, 0.88),
            ("$3/$15", 3.0, 15.0),
            ("0.15,0.60", 0.15, 0.6),
            ("0,15/0,60", 0.15, 0.6),
            ("0/10", 0.0, 10.0),
        ] {
            assert_eq!(parse_api_price(text), Ok(ApiPrice::new(input, output)), "{text}");
        }
        for bad in ["", "0", "-1", "3,15", "1/", "1/2/3", "nan", "inf", "cheap"] {
            assert!(parse_api_price(bad).is_err(), "{bad}");
        }
    }
}
