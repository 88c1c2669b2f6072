//! Makes a table of one of the API's lists.

use serde_json::Value;

use super::verb::Outcome;
use crate::cli::ctl::call::Call;
use crate::cli::ctl::cell::Cell;
use crate::cli::ctl::failure::{Exit, Failure};
use crate::cli::ctl::report::Report;

/// A column is written `name`, or `name=/pointer` if the API has it elsewhere, or `name='text` if it is always that.
pub struct Listing {
    pub rows: Rows,
    /// The columns that are shown if the user names none.
    pub usual: &'static str,
    /// The others that the user may name.
    pub further: &'static str,
}

pub enum Rows {
    At(&'static str),
    From(fn(&Call<'_>) -> Result<Vec<Value>, Failure>),
}

type Column = (&'static str, &'static str);

impl Listing {
    pub const fn fixed(path: &'static str, columns: &'static str) -> Self {
        Self { rows: Rows::At(path), usual: columns, further: "" }
    }

    pub fn has_choice(&self) -> bool {
        !self.further.is_empty()
    }

    pub fn columns(&self) -> impl Iterator<Item = Column> {
        parse(self.usual).chain(parse(self.further))
    }

    pub fn run(&self, call: &Call<'_>) -> Outcome {
        self.table(call, !call.has("no-table-headers"))
    }

    pub fn table(&self, call: &Call<'_>, has_headers: bool) -> Outcome {
        let columns = self.chosen(call)?;
        let items = match self.rows {
            Rows::At(path) => call.list(path)?,
            Rows::From(fetch) => fetch(call)?,
        };
        let rows = items.iter().map(|item| columns.iter().map(|&column| cell(item, column)).collect()).collect();
        let columns = columns.into_iter().map(|(name, _)| name).collect();
        Ok(Report::Table { columns, rows, has_headers: has_headers && !call.has("silent") })
    }

    fn chosen(&self, call: &Call<'_>) -> Result<Vec<Column>, Failure> {
        let words = if self.has_choice() { call.words("column") } else { Vec::new() };
        let mut chosen = Vec::new();
        for name in words.iter().flat_map(|word| word.split(',')).map(str::trim).filter(|name| !name.is_empty()) {
            let unknown = || Failure::new(Exit::Usage, format!("Info key(s) {name} are not supported"));
            let column = self.columns().find(|column| column.0 == name).ok_or_else(unknown)?;
            if !chosen.contains(&column) {
                chosen.push(column);
            }
        }
        Ok(if chosen.is_empty() { parse(self.usual).collect() } else { chosen })
    }
}

fn parse(columns: &'static str) -> impl Iterator<Item = Column> {
    columns.split_whitespace().map(|column| column.split_once('=').unwrap_or((column, "")))
}

fn cell(item: &Value, (name, source): Column) -> Cell {
    match source.strip_prefix('\'') {
        Some(text) => Cell::new(name, &text.into()),
        None if source.is_empty() => Cell::new(name, &item[name]),
        None => Cell::new(name, item.pointer(source).unwrap_or(&Value::Null)),
    }
}
