//! The headers exchange: a binding's arguments name the headers that a message must carry.
//!
//! Bindings with the same arguments are tested once. A message's headers are sorted first, so that a large binding
//! against a large message is not quadratic.

use std::hash::Hash;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use smallvec::SmallVec;
use wire::value::{Table, TableBuf, Value};

use super::destinations::Destinations;
use crate::refusal::{Refusal, RefusalKind};

const MODE_ARGUMENT: &[u8] = b"x-match";

/// The value of a binding's `x-match` argument. The default is `all`.
#[derive(Clone, Copy, Default)]
pub struct MatchMode {
    /// Whether one matching header is enough.
    any: bool,
    /// Whether arguments that start with `x-` are compared too.
    with_x: bool,
}

impl MatchMode {
    pub fn of(arguments: Table<'_>) -> Result<Self, Refusal> {
        let Some(value) = arguments.get(MODE_ARGUMENT) else { return Ok(Self::default()) };
        match value.as_text() {
            Some("all") => Ok(Self { any: false, with_x: false }),
            Some("any") => Ok(Self { any: true, with_x: false }),
            Some("all-with-x") => Ok(Self { any: false, with_x: true }),
            Some("any-with-x") => Ok(Self { any: true, with_x: true }),
            _ => Err(RefusalKind::Invalid
                .because(format!("Invalid x-match field value {value}; expected all, any, all-with-x, or any-with-x"))),
        }
    }

    fn matches(self, arguments: Table<'_>, headers: &SortedHeaders<'_>) -> bool {
        let mut compared = arguments.iter().filter(|(name, _)| self.compares(name));
        let is_met = |(name, wanted)| headers.get(name).is_some_and(|found| satisfies(found, wanted));
        if self.any { compared.any(is_met) } else { compared.all(is_met) }
    }

    fn compares(self, name: &[u8]) -> bool {
        if self.with_x { name != MODE_ARGUMENT } else { !name.starts_with(b"x-") }
    }
}

/// Whether a message's header has the value that a binding wants. Like RabbitMQ, this ignores the values' wire types,
/// and reads a message's timestamps as milliseconds.
fn satisfies(header: Value<'_>, wanted: Value<'_>) -> bool {
    let number = |value: Value<'_>, per_second: i128| match value {
        Value::Timestamp(seconds) => Some(i128::from(seconds) * per_second),
        other => other.as_integer().map(i128::from),
    };
    match (header, wanted) {
        (_, Value::Void) => true,
        (Value::String(found) | Value::Bytes(found), Value::String(wanted) | Value::Bytes(wanted)) => found == wanted,
        (Value::Timestamp(_), _) | (_, Value::Timestamp(_)) => number(header, 1000) == number(wanted, 1),
        _ => header.is_equivalent(wanted),
    }
}

/// A message's headers, sorted by name for binary search.
struct SortedHeaders<'a>(SmallVec<[(&'a [u8], Value<'a>); 16]>);

impl<'a> SortedHeaders<'a> {
    fn new(headers: Table<'a>) -> Self {
        let mut sorted = Self(headers.iter().collect());
        sorted.0.sort_by_key(|&(name, _)| name);
        sorted
    }

    /// Of several headers with one name, the last counts.
    fn get(&self, wanted: &[u8]) -> Option<Value<'a>> {
        let end = self.0.partition_point(|&(name, _)| name <= wanted);
        self.0[..end].last().and_then(|&(name, value)| (name == wanted).then_some(value))
    }
}

/// The bindings of a headers exchange, grouped by their arguments. Every entry has at least one destination.
pub struct HeadersBindings<D>(IndexMap<TableBuf, (MatchMode, Destinations<D>), RandomState>);

impl<D: Copy + Eq + Hash> HeadersBindings<D> {
    pub fn new() -> Self {
        Self(IndexMap::default())
    }

    pub fn bind(&mut self, arguments: Table<'_>, destination: D) {
        let mode = MatchMode::of(arguments).unwrap_or_default();
        let (_, destinations) = self.0.entry(arguments.to_buf()).or_insert((mode, Destinations::None));
        destinations.add(destination);
    }

    pub fn unbind(&mut self, arguments: Table<'_>, destination: D) {
        let Some((index, _, (_, destinations))) = self.0.get_full_mut(&arguments.to_buf()) else { return };
        destinations.remove(destination);
        if destinations.is_empty() {
            self.0.swap_remove_index(index);
        }
    }

    pub fn route(&self, headers: Table<'_>, visit: &mut impl FnMut(D)) {
        let headers = SortedHeaders::new(headers);
        for (arguments, (mode, destinations)) in &self.0 {
            if mode.matches(arguments.as_table(), &headers) {
                destinations.visit(visit);
            }
        }
    }
}
