//! The bindings of one exchange, in the form that suits its type.

use std::fmt::Display;
use std::hash::Hash;

use wire::value::Table;

use super::ExchangeKind;
use super::consistent_hash::ConsistentHash;
use super::destinations::Destinations;
use super::direct::DirectBindings;
use super::headers::HeadersBindings;
use super::topic::TopicTrie;

/// Finds the destinations of a message among the bindings of one exchange. It is a multiset: what was bound twice stays
/// until it is unbound twice.
pub struct Router<D>(BindingIndex<D>);

/// The bindings of one exchange, in the structure that suits its type.
enum BindingIndex<D> {
    Direct(DirectBindings<D>),
    Fanout(Destinations<D>),
    Topic(Box<TopicTrie<D>>),
    Headers(HeadersBindings<D>),
    ConsistentHash(ConsistentHash<D>),
}

impl<D: Copy + Eq + Hash> Router<D> {
    pub fn new(kind: ExchangeKind) -> Self {
        Self(match kind {
            ExchangeKind::Direct => BindingIndex::Direct(DirectBindings::new()),
            ExchangeKind::Fanout => BindingIndex::Fanout(Destinations::None),
            ExchangeKind::Topic => BindingIndex::Topic(TopicTrie::new().into()),
            ExchangeKind::Headers => BindingIndex::Headers(HeadersBindings::new()),
            ExchangeKind::ConsistentHash => BindingIndex::ConsistentHash(ConsistentHash::new()),
        })
    }

    /// Adds a binding that has passed [`ExchangeKind::check_binding`]. `name` identifies the destination for consistent
    /// hashing, and unlike `destination` it must be the same after a restart.
    pub fn bind(&mut self, key: &[u8], arguments: Table<'_>, destination: D, name: impl Display) {
        match &mut self.0 {
            BindingIndex::Direct(direct) => direct.bind(key, destination),
            BindingIndex::Fanout(destinations) => destinations.add(destination),
            BindingIndex::Topic(trie) => trie.bind(key, destination),
            BindingIndex::Headers(headers) => headers.bind(arguments, destination),
            BindingIndex::ConsistentHash(hash) => hash.bind(key, destination, name),
        }
    }

    /// Undoes one [`Router::bind`]. The arguments must be the same bytes: the same fields in the same order.
    pub fn unbind(&mut self, key: &[u8], arguments: Table<'_>, destination: D) {
        match &mut self.0 {
            BindingIndex::Direct(direct) => direct.unbind(key, destination),
            BindingIndex::Fanout(destinations) => destinations.remove(destination),
            BindingIndex::Topic(trie) => trie.unbind(key, destination),
            BindingIndex::Headers(headers) => headers.unbind(arguments, destination),
            BindingIndex::ConsistentHash(hash) => hash.unbind(key, destination),
        }
    }

    /// Visits every destination of a message, at most once for each binding that matches.
    #[inline]
    pub fn route(&self, key: &[u8], headers: Table<'_>, visit: &mut impl FnMut(D)) {
        match &self.0 {
            BindingIndex::Direct(direct) => direct.route(key, visit),
            BindingIndex::Fanout(destinations) => destinations.visit(visit),
            BindingIndex::Topic(trie) => trie.route(key, visit),
            BindingIndex::Headers(bindings) => _ = bindings.route(headers, visit),
            BindingIndex::ConsistentHash(hash) => hash.route(key, |_| true, visit),
        }
    }

    /// Like [`Router::route`], for a headers exchange. Returns how many lookups and comparisons that took.
    pub(crate) fn route_by_headers(&self, headers: Table<'_>, visit: &mut impl FnMut(D)) -> usize {
        if let BindingIndex::Headers(bindings) = &self.0 { bindings.route(headers, visit) } else { 0 }
    }

    /// Like [`Router::route`] without headers, as if the bindings to destinations that are not eligible did not exist.
    pub(crate) fn route_among(&self, key: &[u8], is_eligible: impl Fn(D) -> bool, visit: &mut impl FnMut(D)) {
        match &self.0 {
            BindingIndex::ConsistentHash(hash) => hash.route(key, is_eligible, visit),
            _ => self.route(key, Table::EMPTY, &mut |destination| {
                if is_eligible(destination) {
                    visit(destination);
                }
            }),
        }
    }

    /// Like [`Router::route`], for a direct or topic exchange and a message with several distinct routing keys.
    pub(crate) fn route_all<'a>(&self, keys: impl Iterator<Item = &'a [u8]>, visit: &mut impl FnMut(D)) {
        match &self.0 {
            BindingIndex::Topic(trie) => trie.route_all(keys, visit),
            _ => keys.for_each(|key| self.route(key, Table::EMPTY, visit)),
        }
    }
}
