//! The topic exchange: a trie over the words of its binding patterns, in which `*` and `#` are edges of their own.
//!
//! Every node but the root leads to a destination, because an unbind prunes the nodes that do not. A search enters each
//! `#` node once, at the earliest word that reaches it, so it never looks at a node twice for the same word of the key.

use std::hash::Hash;
use std::num::NonZeroU32;

use arrayvec::ArrayVec;
use foldhash::HashSet;

use super::destinations::Destinations;
use super::exchange_kind::KEY_BYTES;
use super::literal_edges::LiteralEdges;
use crate::collections::ChunkedSlab;

/// The words of a key. The empty key has none, but `a.` has two.
fn words<const SEPARATOR: u8>(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|byte| *byte == SEPARATOR).take(if key.is_empty() { 0 } else { usize::MAX })
}

/// A node's key in the slab plus one, so that a missing edge takes no extra room.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct TrieNodeId(NonZeroU32);

impl TrieNodeId {
    const ROOT: Self = Self(NonZeroU32::MIN);

    fn new(index: usize) -> Self {
        Self(u32::try_from(index + 1).ok().and_then(NonZeroU32::new).expect("a trie has fewer than 2^32 nodes"))
    }

    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// The position in the trie after some words of a pattern. It is aligned so that it lies in one cache line.
#[repr(align(32))]
struct TrieNode<D> {
    /// The edge for `*`.
    one_word: Option<TrieNodeId>,
    /// The edge for `#`.
    any_words: Option<TrieNodeId>,
    /// How many [`LiteralEdges`] start here. With none, a search need not hash the word.
    literal_count: u32,
    /// The destinations whose patterns end here.
    destinations: Destinations<D>,
}

impl<D> TrieNode<D> {
    const EMPTY: Self = Self { one_word: None, any_words: None, literal_count: 0, destinations: Destinations::None };

    fn is_leaf(&self) -> bool {
        self.one_word.is_none() && self.any_words.is_none() && self.literal_count == 0
    }
}

/// An edge for an ordinary word.
struct LiteralEdge<D> {
    child: TrieNodeId,
    /// Present if only one binding lies beyond this edge, and has at most one wildcard left, as in `user.17.#`. A search
    /// then need not read the nodes, which with many bindings are not in the processor's cache.
    only_binding: Option<(PatternEnd, D)>,
}

/// What follows the last ordinary word of a pattern.
#[derive(Clone, Copy)]
enum PatternEnd {
    Nothing,
    OneWord,
    AnyWords,
}

/// The bindings of a topic exchange. With the separator `/`, the patterns are MQTT's topic filters, which have `+` in
/// place of `*`.
pub struct TopicTrie<D, const SEPARATOR: u8 = b'.'> {
    nodes: ChunkedSlab<TrieNode<D>>,
    literals: LiteralEdges<TrieNodeId, LiteralEdge<D>>,
}

impl<D: Copy + Eq + Hash, const SEPARATOR: u8> TopicTrie<D, SEPARATOR> {
    const ONE_WORD: &[u8] = if SEPARATOR == b'/' { b"+" } else { b"*" };

    pub fn new() -> Self {
        let mut nodes = ChunkedSlab::default();
        assert_eq!(nodes.insert(TrieNode::EMPTY), TrieNodeId::ROOT.index());
        Self { nodes, literals: LiteralEdges::default() }
    }

    pub fn bind(&mut self, pattern: &[u8], destination: D) {
        let end = words::<SEPARATOR>(pattern).fold(TrieNodeId::ROOT, |parent, word| {
            self.child(parent, word).unwrap_or_else(|| self.add_child(parent, word))
        });
        self.nodes[end.index()].destinations.add(destination);
        self.update_edges(pattern);
    }

    pub fn unbind(&mut self, pattern: &[u8], destination: D) {
        let mut path = Vec::new();
        let mut end = TrieNodeId::ROOT;
        for word in words::<SEPARATOR>(pattern) {
            let Some(child) = self.child(end, word) else { return };
            path.push((end, word, child));
            end = child;
        }
        self.nodes[end.index()].destinations.remove(destination);
        for (parent, word, child) in path.into_iter().rev() {
            let node = &self.nodes[child.index()];
            if !(node.is_leaf() && node.destinations.is_empty()) {
                break;
            }
            self.remove_child(parent, word, child);
        }
        self.update_edges(pattern);
    }

    /// Brings [`LiteralEdge::only_binding`] up to date along a pattern, as far as its nodes exist.
    fn update_edges(&mut self, pattern: &[u8]) {
        let mut parent = TrieNodeId::ROOT;
        for word in words::<SEPARATOR>(pattern) {
            let Some(child) = self.child(parent, word) else { return };
            if word != Self::ONE_WORD && word != b"#" {
                self.literals.insert(parent, word, LiteralEdge { child, only_binding: self.only_binding(child) });
            }
            parent = child;
        }
    }

    fn only_binding(&self, id: TrieNodeId) -> Option<(PatternEnd, D)> {
        let node = &self.nodes[id.index()];
        let has_only_wildcards = node.literal_count == 0 && node.destinations.is_empty();
        let (end, last) = match (node.one_word, node.any_words) {
            (Some(child), None) if has_only_wildcards => (PatternEnd::OneWord, &self.nodes[child.index()]),
            (None, Some(child)) if has_only_wildcards => (PatternEnd::AnyWords, &self.nodes[child.index()]),
            _ => (PatternEnd::Nothing, node),
        };
        if let Destinations::One(only) = last.destinations
            && last.is_leaf()
        {
            Some((end, only))
        } else {
            None
        }
    }

    pub fn route(&self, key: &[u8], visit: &mut impl FnMut(D)) {
        self.route_split_at::<SEPARATOR>(key, visit);
    }

    /// Like [`TopicTrie::route`], for a key whose words have another separator than those of the patterns.
    #[inline]
    pub fn route_split_at<const KEY_SEPARATOR: u8>(&self, key: &[u8], visit: &mut impl FnMut(D)) {
        self.search::<KEY_SEPARATOR>(key, |_, destinations| destinations.visit(visit));
    }

    /// Like [`TopicTrie::route`], but passes over the patterns that begin with a wildcard.
    pub fn route_by_first_word(&self, key: &[u8], visit: &mut impl FnMut(D)) {
        let found = |_, destinations: &Destinations<D>| destinations.visit(visit);
        let mut search = TrieSearch { trie: self, entered: EnteredNodes::default(), found };
        if let [first, rest @ ..] = &Vec::from_iter(words::<SEPARATOR>(key))[..] {
            search.follow_literal_edge(TrieNodeId::ROOT, first, rest);
        }
    }

    /// Visits the destinations of a pattern once, however many of the routing keys it matches.
    pub fn route_all<'a>(&self, keys: impl Iterator<Item = &'a [u8]>, visit: &mut impl FnMut(D)) {
        let mut matched = HashSet::default();
        for key in keys {
            self.search::<b'.'>(key, |pattern, destinations| {
                if matched.insert(pattern) {
                    destinations.visit(visit);
                }
            });
        }
    }

    /// Calls `found` for each pattern that matches, with a node that is unique to that pattern.
    #[inline]
    fn search<const KEY_SEPARATOR: u8>(&self, key: &[u8], found: impl FnMut(TrieNodeId, &Destinations<D>)) {
        let mut search = TrieSearch { trie: self, entered: EnteredNodes::default(), found };
        if key.len() <= KEY_BYTES {
            // Filled in place, because moving it would copy its whole capacity.
            let mut split = ArrayVec::<_, { KEY_BYTES + 1 }>::new();
            split.extend(words::<KEY_SEPARATOR>(key));
            search.arrive(TrieNodeId::ROOT, &split);
        } else {
            // A topic, or a key from `CC` or `BCC`, can be longer than a routing key.
            search.arrive(TrieNodeId::ROOT, &words::<KEY_SEPARATOR>(key).collect::<Vec<_>>());
        }
    }

    fn child(&self, parent: TrieNodeId, word: &[u8]) -> Option<TrieNodeId> {
        match word {
            _ if word == Self::ONE_WORD => self.nodes[parent.index()].one_word,
            b"#" => self.nodes[parent.index()].any_words,
            _ => self.literals.get(parent, word).map(|edge| edge.child),
        }
    }

    fn add_child(&mut self, parent: TrieNodeId, word: &[u8]) -> TrieNodeId {
        let child = TrieNodeId::new(self.nodes.insert(TrieNode::EMPTY));
        let node = &mut self.nodes[parent.index()];
        match word {
            _ if word == Self::ONE_WORD => node.one_word = Some(child),
            b"#" => node.any_words = Some(child),
            _ => {
                node.literal_count += 1;
                self.literals.insert(parent, word, LiteralEdge { child, only_binding: None });
            }
        }
        child
    }

    fn remove_child(&mut self, parent: TrieNodeId, word: &[u8], child: TrieNodeId) {
        self.nodes.remove(child.index());
        let node = &mut self.nodes[parent.index()];
        match word {
            _ if word == Self::ONE_WORD => node.one_word = None,
            b"#" => node.any_words = None,
            _ => {
                node.literal_count -= 1;
                self.literals.remove(parent, word);
            }
        }
    }
}

/// One depth-first search for a routing key. It recurses no deeper than the longest pattern.
struct TrieSearch<'a, D, F, const SEPARATOR: u8> {
    trie: &'a TopicTrie<D, SEPARATOR>,
    entered: EnteredNodes,
    found: F,
}

impl<D: Copy + Eq + Hash, F: FnMut(TrieNodeId, &Destinations<D>), const SEPARATOR: u8> TrieSearch<'_, D, F, SEPARATOR> {
    /// Continues from a node that is not a `#`, with `rest` of the key still to match.
    fn arrive(&mut self, id: TrieNodeId, rest: &[&[u8]]) {
        let node = &self.trie.nodes[id.index()];
        if rest.is_empty() {
            (self.found)(id, &node.destinations);
        }
        self.follow_edges(id, node, rest);
    }

    /// Lets a `#` match each possible number of words. Entering the same node later in the key could find nothing new.
    fn arrive_at_any_words(&mut self, id: TrieNodeId, rest: &[&[u8]]) {
        if !self.entered.insert(id) {
            return;
        }
        let node = &self.trie.nodes[id.index()];
        (self.found)(id, &node.destinations);
        if !node.is_leaf() {
            for taken in 0..=rest.len() {
                self.follow_edges(id, node, &rest[taken..]);
            }
        }
    }

    #[inline]
    fn follow_edges(&mut self, id: TrieNodeId, node: &TrieNode<D>, rest: &[&[u8]]) {
        if let Some(child) = node.any_words {
            self.arrive_at_any_words(child, rest);
        }
        let [word, rest @ ..] = rest else { return };
        if let Some(child) = node.one_word {
            self.arrive(child, rest);
        }
        if node.literal_count > 0 {
            self.follow_literal_edge(id, word, rest);
        }
    }

    #[inline(always)]
    fn follow_literal_edge(&mut self, id: TrieNodeId, word: &[u8], rest: &[&[u8]]) {
        if let Some(&LiteralEdge { child, only_binding }) = self.trie.literals.get(id, word) {
            let Some((end, destination)) = only_binding else { return self.arrive(child, rest) };
            let is_match = match end {
                PatternEnd::Nothing => rest.is_empty(),
                PatternEnd::OneWord => rest.len() == 1,
                // `#` matches any rest. The insert only keeps the pattern from being reported twice.
                PatternEnd::AnyWords => self.entered.insert(child),
            };
            if is_match {
                (self.found)(child, &Destinations::One(destination));
            }
        }
    }
}

/// The set of `#` nodes that a search has entered. The first few need no allocation.
#[derive(Default)]
struct EnteredNodes {
    few: ArrayVec<TrieNodeId, 32>,
    more: Option<HashSet<TrieNodeId>>,
}

impl EnteredNodes {
    /// Returns whether the node was not in the set yet.
    #[inline]
    fn insert(&mut self, id: TrieNodeId) -> bool {
        !self.few.contains(&id) && (self.few.try_push(id).is_ok() || self.more.get_or_insert_default().insert(id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unbinding_everything_leaves_only_the_root() {
        let patterns = ["", "a", "a.b", "a.*.c", "a.#", "#.#.a", "a.b", "a-word-too-long-to-be-inline.*"];
        let mut trie = TopicTrie::<_>::new();
        patterns.iter().for_each(|pattern| trie.bind(pattern.as_bytes(), 1));
        patterns.iter().for_each(|pattern| trie.unbind(pattern.as_bytes(), 1));
        assert_eq!((trie.nodes.len(), trie.literals.len()), (1, 0));
    }
}
