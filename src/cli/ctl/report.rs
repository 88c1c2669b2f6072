//! The output of a verb, and how each formatter prints it.

use std::io::{self, Write};

use comfy_table::presets::UTF8_FULL;
use comfy_table::{Table, TableComponent};
use serde_json::{Value, json};

use super::call::VerbCall;
use super::cell::Cell;
use super::failure::{CtlFailure, Exit};

/// What a verb prints when it succeeds.
pub enum Report {
    Done,
    /// The verb has used the standard output for its data.
    Nothing,
    /// A line of text, which the JSON formatter puts in the field `message`.
    Message(String),
    /// A line of text, which the JSON formatter puts in the field `value`.
    Value(String),
    /// Printed as it is, whatever the formatter.
    Document(String),
    /// A separate form for each formatter. An empty text is not printed.
    Either {
        text: String,
        json: Value,
    },
    Table {
        columns: Vec<&'static str>,
        rows: Vec<Vec<Cell>>,
        has_headers: bool,
    },
}

impl Report {
    pub fn print(self, call: &VerbCall<'_>) -> Result<(), CtlFailure> {
        let text = match (call.optional("formatter"), self) {
            (Some("json"), report) => report.into_json(call)?,
            (Some("csv"), report) => report.into_grid().map(as_csv),
            (Some("pretty_table"), report) => report.into_grid().map(as_pretty_table),
            (_, report) => report.into_text(),
        };
        text.map_or(Ok(()), |text| print_line(&text))
    }

    /// The rows of a table with its headers. Any other output is one column, with a row for each line.
    fn into_grid(self) -> Option<Vec<Vec<String>>> {
        match self {
            Self::Table { rows, .. } if rows.is_empty() => None,
            Self::Table { columns, rows, has_headers } => {
                let headers = has_headers.then(|| columns.into_iter().map(String::from).collect());
                let rows = rows.into_iter().map(|row| row.into_iter().map(|cell| cell.text).collect());
                Some(headers.into_iter().chain(rows).collect())
            }
            other => Some(other.into_text()?.lines().map(|line| vec![line.into()]).collect()),
        }
    }

    fn into_text(self) -> Option<String> {
        match self {
            Self::Done | Self::Nothing => None,
            Self::Message(text) | Self::Value(text) | Self::Document(text) => Some(text),
            Self::Either { text, .. } => Some(text).filter(|text| !text.is_empty()),
            Self::Table { rows, .. } if rows.is_empty() => None,
            Self::Table { columns, rows, has_headers } => {
                let lines =
                    rows.into_iter().map(|row| Vec::from_iter(row.into_iter().map(|cell| cell.text)).join("\t"));
                Some(Vec::from_iter(has_headers.then(|| columns.join("\t")).into_iter().chain(lines)).join("\n"))
            }
        }
    }

    fn into_json(self, call: &VerbCall<'_>) -> Result<Option<String>, CtlFailure> {
        Ok(Some(match self {
            Self::Nothing => return Ok(None),
            Self::Done => json!({"node": call.node()?, "result": "ok"}).to_string(),
            Self::Message(text) => json!({"message": text}).to_string(),
            Self::Value(text) => json!({"node": call.node()?, "result": "ok", "value": text}).to_string(),
            Self::Document(text) => text,
            Self::Either { json, .. } => json.to_string(),
            // One row to a line, with the columns in order, for scripts that use grep.
            Self::Table { columns, rows, .. } => {
                let lines = rows.iter().map(|row| {
                    let fields = columns.iter().zip(row).map(|(column, cell)| format!("\"{column}\":{}", cell.json));
                    format!("{{{}}}\n", Vec::from_iter(fields).join(","))
                });
                format!("[\n{}]", Vec::from_iter(lines).join(","))
            }
        }))
    }
}

/// A spreadsheet runs a cell that starts like a formula. A `'` before it keeps a name from doing that.
fn as_csv(grid: Vec<Vec<String>>) -> String {
    let as_text =
        |cell: String| match cell.trim_start().starts_with(['=', '+', '-', '@']) && cell.parse::<i64>().is_err() {
            true => format!("'{cell}"),
            false => cell,
        };
    let mut writer = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
    for row in grid {
        writer.write_record(row.into_iter().map(as_text)).expect("the rows have one length, and go to memory");
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).trim_end().into()
}

fn as_pretty_table(grid: Vec<Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_preset(UTF8_FULL).set_style(TableComponent::VerticalLines, '│');
    table.set_style(TableComponent::HorizontalLines, '─').add_rows(grid).to_string()
}

/// Prints a line. A closed pipe, as `head` leaves it, is not a failure.
pub fn print_line(text: &str) -> Result<(), CtlFailure> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(CtlFailure::new(Exit::BadData, format!("Could not write the output: {error}")))
        }
        _ => Ok(()),
    }
}
