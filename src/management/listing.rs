//! Filtering, sorting, paging and the choice of columns, which every list of the API supports.

use std::cmp::Ordering;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::call::{ApiCall, ApiReply, reply, reply_of_about};
use super::error::{ApiError, Result};
use crate::catalog::Pattern;

/// The space that is reserved for each row of a reply. Most rows take less.
const ROW_BYTES: usize = 1200;
const PAGE_SIZE: usize = 100;
const LARGEST_PAGE: usize = 500;

/// One row of a list. It writes its fields one by one, so that columns which were not requested cost nothing.
pub trait Row {
    fn name(&self) -> &str;
    fn write<M: SerializeMap>(&self, out: &mut RowWriter<'_, M>) -> std::result::Result<(), M::Error>;
}

impl Row for Value {
    fn name(&self) -> &str {
        self["name"].as_str().unwrap_or_default()
    }

    fn write<M: SerializeMap>(&self, out: &mut RowWriter<'_, M>) -> std::result::Result<(), M::Error> {
        self.as_object().into_iter().flatten().try_for_each(|(name, value)| out.put(name, value))
    }
}

/// Writes the fields of a [`Row`], and skips those that were not requested.
pub struct RowWriter<'a, M> {
    map: M,
    /// The requested columns. An empty list means all.
    columns: &'a [&'a str],
}

impl<M: SerializeMap> RowWriter<'_, M> {
    #[inline]
    pub fn put(&mut self, name: &str, value: impl Serialize) -> std::result::Result<(), M::Error> {
        if self.columns.is_empty() || self.columns.contains(&name) {
            return self.map.serialize_entry(name, &value);
        }
        let inner: Vec<_> = self.columns.iter().filter_map(|it| it.strip_prefix(name)?.strip_prefix('.')).collect();
        if inner.is_empty() { Ok(()) } else { self.map.serialize_entry(name, &pick(json!(value), &inner)) }
    }
}

fn pick(value: Value, columns: &[&str]) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(|item| pick(item, columns)).collect(),
        Value::Object(_) => json!(WithColumns(&value, columns)),
        other => other,
    }
}

/// Serialises a row with only the given columns, or with all if none are given.
pub struct WithColumns<'a, R>(pub &'a R, pub &'a [&'a str]);

impl<R: Row> Serialize for WithColumns<'_, R> {
    fn serialize<S: Serializer>(&self, out: S) -> std::result::Result<S::Ok, S::Error> {
        let mut cells = RowWriter { map: out.serialize_map(None)?, columns: self.1 };
        self.0.write(&mut cells)?;
        cells.map.end()
    }
}

/// RabbitMQ's reply to a request for one page of a list.
#[derive(Serialize)]
struct ListPage<T> {
    filtered_count: usize,
    item_count: usize,
    items: Vec<T>,
    page: usize,
    page_count: usize,
    page_size: usize,
    total_count: usize,
}

fn columns(call: &ApiCall) -> Vec<&str> {
    columns_in(call, "columns").collect()
}

fn columns_in<'a>(call: &'a ApiCall, parameter: &str) -> impl Iterator<Item = &'a str> {
    call.query.get(parameter).into_iter().flat_map(|it| it.split(',')).filter(|it| !it.is_empty())
}

fn cell(row: &impl Row, column: &str) -> Value {
    let picked = json!(WithColumns(row, &[column]));
    column.split('.').fold(&picked, |value, name| &value[name]).clone()
}

pub fn one(call: &ApiCall, row: &impl Row) -> ApiReply {
    reply(WithColumns(row, &columns(call)))
}

/// Replies with the rows, filtered, sorted and paged as the query asks. `rows` must be in their default order.
pub fn list<R: Row>(call: &ApiCall, rows: impl IntoIterator<Item = R>) -> ApiReply {
    let mut rows = Vec::from_iter(rows);
    let columns = columns(call);
    let paging = paging(call)?;
    let total_count = rows.len();
    if let Some(name) = call.query.get("name").filter(|name| paging.is_some() && !name.is_empty()) {
        let text = if call.flag("use_regex") { name.into() } else { fancy_regex::escape(name) };
        let pattern = Pattern::new(&format!("(?i){text}"))?;
        let others: Vec<_> = columns_in(call, "name_also_in").collect();
        let is_in = |row: &R, column| cell(row, column).as_str().is_some_and(|text| pattern.matches(text));
        rows.retain(|row| pattern.matches(row.name()) || others.iter().any(|column| is_in(row, column)));
    }
    let mut items: Vec<_> = rows.iter().map(|row| WithColumns(row, &columns)).collect();
    if let Some(column) = call.query.get("sort").filter(|column| !column.is_empty()) {
        items.sort_by_cached_key(|item| SortKey::of(item.0, column));
    }
    if call.flag("sort_reverse") {
        items.reverse();
    }
    let Some((page, page_size)) = paging else { return reply_of_about(items.len() * ROW_BYTES, items) };
    let filtered_count = items.len();
    let start = (page - 1).saturating_mul(page_size);
    if page > 1 && start >= filtered_count {
        let reason = format!("Page out of range, page: {page} page size: {page_size}, len: {filtered_count}");
        return Err(ApiError::PageOutOfRange(reason));
    }
    let items: Vec<_> = items.into_iter().skip(start).take(page_size).collect();
    let item_count = items.len();
    let page_count = filtered_count.div_ceil(page_size);
    reply(ListPage { filtered_count, item_count, items, page, page_count, page_size, total_count })
}

fn paging(call: &ApiCall) -> Result<Option<(usize, usize)>> {
    match (call.option("page"), call.option("page_size").map(|size| size.unwrap_or(PAGE_SIZE))) {
        (Ok(None), _) => Ok(None),
        (Ok(Some(page @ 1..)), Ok(size @ 1..=LARGEST_PAGE)) => Ok(Some((page, size))),
        _ => Err(ApiError::BadPage(format!("page must be at least 1, and page_size from 1 to {LARGEST_PAGE}"))),
    }
}

/// The value of the column by which rows are sorted. A missing value counts as 0, and numbers come before text.
enum SortKey {
    Number(f64),
    Text(String),
}

impl SortKey {
    fn of(row: &impl Row, column: &str) -> Self {
        match cell(row, column) {
            Value::Null => Self::Number(0.0),
            Value::Number(number) => Self::Number(number.as_f64().unwrap_or_default()),
            Value::String(text) => Self::Text(text),
            other => Self::Text(other.to_string()),
        }
    }
}

impl Ord for SortKey {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Number(one), Self::Number(other)) => one.total_cmp(other),
            (Self::Text(one), Self::Text(other)) => one.cmp(other),
            (Self::Number(_), Self::Text(_)) => Ordering::Less,
            (Self::Text(_), Self::Number(_)) => Ordering::Greater,
        }
    }
}

impl PartialOrd for SortKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for SortKey {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for SortKey {}
