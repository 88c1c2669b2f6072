//! The bindings of one exchange, in the form that suits its type.

use std::fmt::Display;
use std::hash::Hash;

use wire::value::Table;

use super::ExchangeKind;
use super::consistent_hash::ConsistentHash;
use super::destinations::Destinations;
use super::direct::Direct;
use super::headers::Headers;
use super::topic::Trie;

/// A multiset of bindings: what was bound twice stays until it is unbound twice.
pub struct Router<D>(Bindings<D>);

enum Bindings<D> {
    Direct(Direct<D>),
    Fanout(Destinations<D>),
    Topic(Trie<D>),
    Headers(Headers<D>),
    ConsistentHash(ConsistentHash<D>),
}

impl<D: Copy + Eq + Hash> Router<D> {
    pub fn new(kind: ExchangeKind) -> Self {
        Self(match kind {
            ExchangeKind::Direct => Bindings::Direct(Direct::new()),
            ExchangeKind::Fanout => Bindings::Fanout(Destinations::None),
            ExchangeKind::Topic => Bindings::Topic(Trie::new()),
            ExchangeKind::Headers => Bindings::Headers(Headers::new()),
            ExchangeKind::ConsistentHash => Bindings::ConsistentHash(ConsistentHash::new()),
        })
    }

    /// Adds a binding that has passed [`ExchangeKind::check_binding`]. `name` tells the destination from all others,
    /// and unlike `destination` is the same after a restart.
    pub fn bind(&mut self, key: &[u8], arguments: Table<'_>, destination: D, name: impl Display) {
        match &mut self.0 {
            Bindings::Direct(direct) => direct.bind(key, destination),
            Bindings::Fanout(destinations) => destinations.add(destination),
            Bindings::Topic(trie) => trie.bind(key, destination),
            Bindings::Headers(headers) => headers.bind(arguments, destination),
            Bindings::ConsistentHash(hash) => hash.bind(key, destination, name),
        }
    }

    /// Undoes one [`Router::bind`]. The arguments must be the same bytes: the same fields in the same order.
    pub fn unbind(&mut self, key: &[u8], arguments: Table<'_>, destination: D) {
        match &mut self.0 {
            Bindings::Direct(direct) => direct.unbind(key, destination),
            Bindings::Fanout(destinations) => destinations.remove(destination),
            Bindings::Topic(trie) => trie.unbind(key, destination),
            Bindings::Headers(headers) => headers.unbind(arguments, destination),
            Bindings::ConsistentHash(hash) => hash.unbind(key, destination),
        }
    }

    /// Visits every destination of a message, at most once for each binding that matches.
    #[inline]
    pub fn route(&self, key: &[u8], headers: Table<'_>, visit: &mut impl FnMut(D)) {
        match &self.0 {
            Bindings::Direct(direct) => direct.route(key, visit),
            Bindings::Fanout(destinations) => destinations.visit(visit),
            Bindings::Topic(trie) => trie.route(key, visit),
            Bindings::Headers(bindings) => bindings.route(headers, visit),
            Bindings::ConsistentHash(hash) => hash.route(key, |_| true, visit),
        }
    }

    /// The same as if the bindings to destinations that are not eligible were gone.
    pub(crate) fn route_among(&self, key: &[u8], is_eligible: impl Fn(D) -> bool, visit: &mut impl FnMut(D)) {
        match &self.0 {
            Bindings::ConsistentHash(hash) => hash.route(key, is_eligible, visit),
            _ => self.route(key, Table::EMPTY, &mut |destination| {
                if is_eligible(destination) {
                    visit(destination);
                }
            }),
        }
    }

    /// The same for a direct or topic exchange and a message with several keys, all different.
    pub(crate) fn route_all<'a>(&self, keys: impl Iterator<Item = &'a [u8]>, visit: &mut impl FnMut(D)) {
        match &self.0 {
            Bindings::Topic(trie) => trie.route_all(keys, visit),
            _ => keys.for_each(|key| self.route(key, Table::EMPTY, visit)),
        }
    }
}
