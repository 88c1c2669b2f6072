//! Makes a table of one of the API's lists.

use serde_json::Value;

use super::verb::VerbResult;
use crate::cli::ctl::call::VerbCall;
use crate::cli::ctl::cell::Cell;
use crate::cli::ctl::failure::{CtlFailure, Exit};
use crate::cli::ctl::report::Report;

/// Describes a `list_*` verb: where its rows come from, and its columns.
///
/// A column is written as `name`, as `name=/pointer` if the API has the value under another name, or as `name='text`
/// for a constant.
pub struct TableListing {
    pub rows: RowSource,
    /// The columns that are shown if the user names none.
    pub default_columns: &'static str,
    /// The other columns that the user may name.
    pub other_columns: &'static str,
}

/// Where the rows come from: a path of the API, or a function.
pub enum RowSource {
    At(&'static str),
    From(fn(&VerbCall<'_>) -> Result<Vec<Value>, CtlFailure>),
}

/// A column's name, and the source of its value.
type Column = (&'static str, &'static str);

impl TableListing {
    pub const fn fixed(path: &'static str, columns: &'static str) -> Self {
        Self { rows: RowSource::At(path), default_columns: columns, other_columns: "" }
    }

    pub fn has_choice(&self) -> bool {
        !self.other_columns.is_empty()
    }

    pub fn columns(&self) -> impl Iterator<Item = Column> {
        parse(self.default_columns).chain(parse(self.other_columns))
    }

    pub fn run(&self, call: &VerbCall<'_>) -> VerbResult {
        self.table(call, !call.has("no-table-headers"))
    }

    pub fn table(&self, call: &VerbCall<'_>, has_headers: bool) -> VerbResult {
        let columns = self.chosen(call)?;
        let items = match self.rows {
            RowSource::At(path) => call.list(path)?,
            RowSource::From(fetch) => fetch(call)?,
        };
        let rows = items.iter().map(|item| columns.iter().map(|&column| cell(item, column)).collect()).collect();
        let columns = columns.into_iter().map(|(name, _)| name).collect();
        Ok(Report::Table { columns, rows, has_headers: has_headers && !call.has("silent") })
    }

    fn chosen(&self, call: &VerbCall<'_>) -> Result<Vec<Column>, CtlFailure> {
        let words = if self.has_choice() { call.words("column") } else { Vec::new() };
        let mut chosen = Vec::new();
        for name in words.iter().flat_map(|word| word.split(',')).map(str::trim).filter(|name| !name.is_empty()) {
            let unknown = || CtlFailure::new(Exit::Usage, format!("Info key(s) {name} are not supported"));
            let column = self.columns().find(|column| column.0 == name).ok_or_else(unknown)?;
            if !chosen.contains(&column) {
                chosen.push(column);
            }
        }
        Ok(if chosen.is_empty() { parse(self.default_columns).collect() } else { chosen })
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
