//! The headers exchange: a binding's arguments name the headers that a message must carry.
//!
//! An index finds the bindings that may match, and only those are tested. Bindings with the same arguments count as one.
//! A message's headers are sorted first, so that a large binding against a large message is not quadratic.

use std::hash::Hash;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use smallvec::SmallVec;
use wire::value::{Table, TableBuf, Value};

use super::destinations::Destinations;
use super::headers_index::{HeaderField, HeadersIndex};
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

    /// Passes on each list of conditions that makes the binding match if all of them hold.
    fn for_each_clause(self, arguments: Table<'_>, mut visit: impl FnMut(&[HeaderField<'_>])) {
        let mut conditions = Vec::from_iter(arguments.iter().filter(|(name, _)| self.compares(name)));
        conditions.sort_by_key(|&(name, _)| name);
        if self.any { conditions.chunks(1).for_each(visit) } else { visit(&conditions) }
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

/// A message's headers, sorted by name for binary search. Of several headers with one name, only the last is kept.
struct SortedHeaders<'a>(SmallVec<[HeaderField<'a>; 16]>);

impl<'a> SortedHeaders<'a> {
    fn new(headers: Table<'a>) -> Self {
        let mut sorted = Self(headers.iter().collect());
        sorted.0.reverse();
        sorted.0.sort_by_key(|&(name, _)| name);
        sorted.0.dedup_by_key(|(name, _)| *name);
        sorted
    }

    fn get(&self, wanted: &[u8]) -> Option<Value<'a>> {
        self.0.binary_search_by_key(&wanted, |&(name, _)| name).ok().map(|position| self.0[position].1)
    }
}

/// The bindings of a headers exchange.
pub struct HeadersBindings<D> {
    /// Every entry has at least one destination. The index knows an entry by its position.
    by_arguments: IndexMap<TableBuf, (MatchMode, Destinations<D>), RandomState>,
    index: Box<HeadersIndex>,
}

impl<D: Copy + Eq + Hash> HeadersBindings<D> {
    pub fn new() -> Self {
        Self { by_arguments: IndexMap::default(), index: Box::default() }
    }

    pub fn bind(&mut self, arguments: Table<'_>, destination: D) {
        let entry = self.by_arguments.entry(arguments.to_buf());
        let position = entry.index();
        let (_, destinations) = entry.or_insert_with(|| {
            let mode = MatchMode::of(arguments).unwrap_or_default();
            mode.for_each_clause(arguments, |clause| self.index.add(clause, position));
            (mode, Destinations::None)
        });
        destinations.add(destination);
    }

    pub fn unbind(&mut self, arguments: Table<'_>, destination: D) {
        let Some((position, _, (mode, destinations))) = self.by_arguments.get_full_mut(&arguments.to_buf()) else {
            return;
        };
        destinations.remove(destination);
        if !destinations.is_empty() {
            return;
        }
        mode.for_each_clause(arguments, |clause| self.index.remove(clause, position));
        self.by_arguments.swap_remove_index(position);
        // The last entry has moved into the gap.
        if let Some((moved, (mode, _))) = self.by_arguments.get_index(position) {
            mode.for_each_clause(moved.as_table(), |clause| {
                self.index.remove(clause, self.by_arguments.len());
                self.index.add(clause, position);
            });
        }
    }

    /// Returns how many lookups and comparisons that took.
    pub fn route(&self, headers: Table<'_>, visit: &mut impl FnMut(D)) -> usize {
        let headers = SortedHeaders::new(headers);
        let (candidates, lookups) = self.index.candidates(&headers.0);
        for &position in &candidates {
            let (arguments, (mode, destinations)) =
                self.by_arguments.get_index(position).expect("the index follows the entries");
            if mode.matches(arguments.as_table(), &headers) {
                destinations.visit(visit);
            }
        }
        lookups + candidates.len()
    }
}
