//! A DuckDB that makes each view when a statement first names it. Making them all takes nearly half of the
//! time that a small session needs to open, and most questions use a few.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::ops::Deref;

use duckdb::{Params, Result, Row, Statement};

use crate::memory::Limits;
use crate::rules::Script;

/// Schemas that have tables with the names of views.
const OTHER_SCHEMAS: [&str; 4] = ["rules.", "evidence.", "books.", "compaction."];

pub struct Connection {
    inner: duckdb::Connection,
    /// The scripts that have not run yet. Each needs only those before it.
    offered: RefCell<Vec<&'static Script>>,
    pub limits: Cell<Option<Limits>>,
}

impl Connection {
    pub fn open_in_memory() -> Result<Self> {
        let inner = duckdb::Connection::open_in_memory()?;
        Ok(Self { inner, offered: RefCell::default(), limits: Cell::default() })
    }

    /// From now on, what these scripts make is as good as there.
    pub fn offer(&self, views: &'static [Script]) {
        self.offered.borrow_mut().extend(views);
    }

    /// For SQL that could reach a view without naming it.
    pub fn make_all(&self) -> Result<()> {
        self.make(|_| true)
    }

    pub fn prepare(&self, sql: &str) -> Result<Statement<'_>> {
        self.provide_for(sql)?.prepare(sql)
    }

    pub fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.provide_for(sql)?.execute(sql, params)
    }

    pub fn execute_batch(&self, sql: &str) -> Result<()> {
        self.provide_for(sql)?.execute_batch(sql)
    }

    pub fn query_row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> Result<T>,
    ) -> Result<T> {
        self.provide_for(sql)?.query_row(sql, params, read)
    }

    fn provide_for(&self, sql: &str) -> Result<&duckdb::Connection> {
        if self.offered.borrow().is_empty() {
            return Ok(&self.inner);
        }
        let mut named = names(sql);
        let is_open = named.contains("views")
            || ["query_table($", "query_table(getvariable"].iter().any(|it| sql.contains(it));
        let mut needed = HashSet::new();
        for script in self.offered.borrow().iter().rev() {
            if is_open || made_by(script).any(|name| named.contains(name)) {
                needed.insert(script.name);
                named.extend(names(script.sql));
            }
        }
        self.make(|script| needed.contains(script.name)).map(|()| &self.inner)
    }

    fn make(&self, is_needed: impl Fn(&Script) -> bool) -> Result<()> {
        let mut offered = self.offered.borrow_mut();
        while let Some(index) = offered.iter().position(|script| is_needed(script)) {
            self.inner.execute_batch(offered[index].sql)?;
            offered.remove(index);
        }
        Ok(())
    }
}

impl Deref for Connection {
    type Target = duckdb::Connection;

    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

fn made_by(script: &Script) -> impl Iterator<Item = &'static str> {
    let heads = script.sql.lines().filter_map(|line| {
        line.strip_prefix("CREATE VIEW ").or(line.strip_prefix("CREATE MACRO "))
    });
    heads.filter_map(|head| head.split([' ', '(']).next())
}

/// Every word that may be a view's name, outside the lines of comment.
fn names(sql: &str) -> HashSet<String> {
    let lines = sql.lines().filter(|line| !line.trim_start().starts_with("--"));
    let mut names = HashSet::new();
    for path in
        lines.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && !"_.".contains(c)))
    {
        let path = path.to_lowercase();
        if OTHER_SCHEMAS.iter().any(|schema| path.starts_with(schema)) {
            names.insert(path);
        } else {
            names.extend(path.split('.').map(str::to_owned));
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    const VIEWS: &[Script] = &[
        Script::new("base", "CREATE MACRO rules.base(n) AS n + 1;"),
        Script::new("unused", "CREATE VIEW unused AS SELECT 0;"),
        Script::new("top", "-- Not unused.\nCREATE VIEW top AS SELECT rules.base(1);"),
    ];

    #[test]
    fn a_view_is_made_with_what_it_needs_and_no_more() {
        let connection = Connection::open_in_memory().unwrap();
        connection.execute_batch("CREATE SCHEMA rules").unwrap();
        connection.offer(VIEWS);
        let number = |sql| connection.query_row(sql, [], |row| row.get::<_, i64>(0)).unwrap();
        let made = "SELECT count(*) FROM duckdb_views() WHERE NOT internal";
        assert_eq!([number(made), number("FROM main.\"TOP\""), number(made)], [0, 2, 1]);
        connection.make_all().unwrap();
        assert_eq!(number(made), 2);
    }
}
