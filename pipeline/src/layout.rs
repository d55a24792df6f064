//! Where things are: `v1/<table>/date=<d>/cluster=<c>/host=<h>/<segment>.parquet`.

use std::path::{Path, PathBuf};

use jiff::civil::Date;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::{Error, Table, tables};

pub(crate) const VERSION: &str = "v1";
/// Hive, Spark and pyarrow skip a folder whose name begins with an underscore.
pub(crate) const SPOOL: &str = "_spool";

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// The place that holds evidence: DATA on the command line.
#[derive(Clone, Debug)]
pub struct Data(PathBuf);

impl Data {
    pub fn parse(location: &Path) -> Result<Self, Error> {
        let text = location.to_string_lossy();
        match text.split_once("://") {
            _ if text.is_empty() => Err(Error::EmptyName),
            Some(("file", path)) => Ok(Self(path.into())),
            Some((scheme, _)) if scheme.chars().all(|c| c.is_ascii_alphanumeric()) => {
                Err(Error::UnsupportedUrl(text.into_owned()))
            }
            _ => Ok(Self(location.to_owned())),
        }
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }
}

/// The machine that evidence comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub cluster: String,
    pub host: String,
}

/// One table's evidence for one host-day.
#[derive(Clone, Debug)]
pub(crate) struct Partition {
    pub table: &'static Table,
    pub date: Date,
    pub origin: Origin,
}

impl Partition {
    pub fn folder(&self) -> String {
        let cluster = utf8_percent_encode(&self.origin.cluster, ESCAPED);
        let host = utf8_percent_encode(&self.origin.host, ESCAPED);
        format!("{VERSION}/{}/date={}/cluster={cluster}/host={host}", self.table.name, self.date)
    }

    /// The reverse of [`Self::folder`].
    pub fn parse(folder: &str) -> Option<Self> {
        let [VERSION, table, date, cluster, host] = folder.split('/').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let value = |part: &str, prefix| {
            Some(percent_decode_str(part.strip_prefix(prefix)?).decode_utf8().ok()?.into_owned())
        };
        Some(Self {
            table: table_named(table)?,
            date: date.strip_prefix("date=")?.parse().ok()?,
            origin: Origin { cluster: value(cluster, "cluster=")?, host: value(host, "host=")? },
        })
    }
}

pub(crate) fn table_named(name: &str) -> Option<&'static Table> {
    tables::ALL.iter().copied().find(|table| table.name == name)
}
