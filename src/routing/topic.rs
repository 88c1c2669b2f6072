//! The topic exchange: a trie over the words of its patterns, with `*` and `#` as edges of their own.
//!
//! Every node but the root leads to a destination, because an unbind prunes the rest. A match enters each `#` once, at
//! the earliest word that reaches it, so it looks at no node twice for the same word of the key.

use std::hash::{BuildHasher, Hash, Hasher};
use std::num::NonZeroU32;

use arrayvec::ArrayVec;
use foldhash::HashSet;
use smallvec::SmallVec;

use super::destinations::Destinations;
use super::kind::KEY_BYTES;
use crate::collections::{ChunkedSlab, GradualMap};

/// The words of a key. The empty key has none, but `a.` has two.
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b'.', key).chain((!key.is_empty()).then_some(key.len()));
    ends.map(move |end| &key[std::mem::replace(&mut start, end + 1)..end])
}

/// A slab key plus one, so that a missing edge takes no extra room.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct NodeId(NonZeroU32);

impl NodeId {
    const ROOT: Self = Self(NonZeroU32::MIN);

    fn new(index: usize) -> Self {
        Self(u32::try_from(index + 1).ok().and_then(NonZeroU32::new).expect("a trie has fewer than 2^32 nodes"))
    }

    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

struct Node<D> {
    /// The edge for `*`.
    one_word: Option<NodeId>,
    /// The edge for `#`.
    any_words: Option<NodeId>,
    /// How many [`LiteralEdges`] start here. With none, a match need not hash the word.
    literal_count: u32,
    /// Those whose pattern ends here.
    destinations: Destinations<D>,
}

impl<D> Node<D> {
    const EMPTY: Self = Self { one_word: None, any_words: None, literal_count: 0, destinations: Destinations::None };

    fn is_leaf(&self) -> bool {
        self.one_word.is_none() && self.any_words.is_none() && self.literal_count == 0
    }
}

/// The edges for ordinary words, of all nodes in one table, so that a step reads one entry and follows no pointer.
#[derive(Default)]
struct LiteralEdges {
    table: GradualMap<Edge, NodeId>,
}

#[derive(PartialEq, Eq)]
struct Edge {
    parent: NodeId,
    word: SmallVec<[u8; 16]>,
}

/// This is the hash of its borrowed parts, so that a lookup need not build an edge.
impl Hash for Edge {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.parent, &*self.word).hash(state);
    }
}

impl LiteralEdges {
    #[inline]
    fn get(&self, parent: NodeId, word: &[u8]) -> Option<NodeId> {
        let hash = self.table.hasher().hash_one((parent, word));
        let found = self.table.raw_entry().from_hash(hash, |edge| edge.parent == parent && *edge.word == *word);
        found.map(|(_, child)| *child)
    }

    fn insert(&mut self, parent: NodeId, word: &[u8], child: NodeId) {
        self.table.insert(Edge { parent, word: word.into() }, child);
    }

    fn remove(&mut self, parent: NodeId, word: &[u8]) {
        self.table.remove(&Edge { parent, word: word.into() });
    }
}

pub struct Trie<D> {
    nodes: ChunkedSlab<Node<D>>,
    literals: LiteralEdges,
}

impl<D: Copy + Eq + Hash> Trie<D> {
    pub fn new() -> Self {
        let mut nodes = ChunkedSlab::default();
        assert_eq!(nodes.insert(Node::EMPTY), NodeId::ROOT.index());
        Self { nodes, literals: LiteralEdges::default() }
    }

    pub fn bind(&mut self, pattern: &[u8], destination: D) {
        let end = words(pattern).fold(NodeId::ROOT, |parent, word| {
            self.child(parent, word).unwrap_or_else(|| self.add_child(parent, word))
        });
        self.nodes[end.index()].destinations.add(destination);
    }

    pub fn unbind(&mut self, pattern: &[u8], destination: D) {
        let mut path = Vec::new();
        let mut end = NodeId::ROOT;
        for word in words(pattern) {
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
    }

    pub fn route(&self, key: &[u8], visit: &mut impl FnMut(D)) {
        self.search(key, |_, destinations| destinations.visit(visit));
    }

    /// Visits the destinations of a pattern once, however many of the keys it matches.
    pub fn route_all<'a>(&self, keys: impl Iterator<Item = &'a [u8]>, visit: &mut impl FnMut(D)) {
        let mut matched = HashSet::default();
        for key in keys {
            self.search(key, |pattern, destinations| {
                if matched.insert(pattern) {
                    destinations.visit(visit);
                }
            });
        }
    }

    /// Calls `found` for each node at which a pattern that matches would end.
    #[inline]
    fn search(&self, key: &[u8], found: impl FnMut(NodeId, &Destinations<D>)) {
        let mut search = Search { trie: self, entered: Entered::default(), found };
        if key.len() <= KEY_BYTES {
            // Filled in place, because moving it would copy its whole capacity.
            let mut split = ArrayVec::<_, { KEY_BYTES + 1 }>::new();
            split.extend(words(key));
            search.arrive(NodeId::ROOT, &split);
        } else {
            // The keys in `CC` and `BCC` are long strings.
            search.arrive(NodeId::ROOT, &words(key).collect::<Vec<_>>());
        }
    }

    fn child(&self, parent: NodeId, word: &[u8]) -> Option<NodeId> {
        match word {
            b"*" => self.nodes[parent.index()].one_word,
            b"#" => self.nodes[parent.index()].any_words,
            _ => self.literals.get(parent, word),
        }
    }

    fn add_child(&mut self, parent: NodeId, word: &[u8]) -> NodeId {
        let child = NodeId::new(self.nodes.insert(Node::EMPTY));
        let node = &mut self.nodes[parent.index()];
        match word {
            b"*" => node.one_word = Some(child),
            b"#" => node.any_words = Some(child),
            _ => {
                node.literal_count += 1;
                self.literals.insert(parent, word, child);
            }
        }
        child
    }

    fn remove_child(&mut self, parent: NodeId, word: &[u8], child: NodeId) {
        self.nodes.remove(child.index());
        let node = &mut self.nodes[parent.index()];
        match word {
            b"*" => node.one_word = None,
            b"#" => node.any_words = None,
            _ => {
                node.literal_count -= 1;
                self.literals.remove(parent, word);
            }
        }
    }
}

/// One match, depth first. It recurses no deeper than the longest pattern.
struct Search<'a, D, F> {
    trie: &'a Trie<D>,
    entered: Entered,
    found: F,
}

impl<D: Copy + Eq + Hash, F: FnMut(NodeId, &Destinations<D>)> Search<'_, D, F> {
    /// Goes on from a node that is no `#`, with `rest` of the key still to match.
    fn arrive(&mut self, id: NodeId, rest: &[&[u8]]) {
        let node = &self.trie.nodes[id.index()];
        if rest.is_empty() {
            (self.found)(id, &node.destinations);
        }
        self.follow_edges(id, node, rest);
    }

    /// Lets a `#` take each number of words. Entering it again later in the key could find nothing new.
    fn arrive_at_any_words(&mut self, id: NodeId, rest: &[&[u8]]) {
        if !self.entered.insert(id) {
            return;
        }
        let node = &self.trie.nodes[id.index()];
        (self.found)(id, &node.destinations);
        if !node.is_leaf() {
            (0..=rest.len()).for_each(|taken| self.follow_edges(id, node, &rest[taken..]));
        }
    }

    #[inline]
    fn follow_edges(&mut self, id: NodeId, node: &Node<D>, rest: &[&[u8]]) {
        if let Some(child) = node.any_words {
            self.arrive_at_any_words(child, rest);
        }
        let [word, rest @ ..] = rest else { return };
        if let Some(child) = node.one_word {
            self.arrive(child, rest);
        }
        if node.literal_count > 0
            && let Some(child) = self.trie.literals.get(id, word)
        {
            self.arrive(child, rest);
        }
    }
}

/// The `#` nodes that a match has entered. The first few need no allocation.
#[derive(Default)]
struct Entered {
    few: ArrayVec<NodeId, 32>,
    more: Option<HashSet<NodeId>>,
}

impl Entered {
    /// Whether the node is new.
    #[inline]
    fn insert(&mut self, id: NodeId) -> bool {
        !self.few.contains(&id) && (self.few.try_push(id).is_ok() || self.more.get_or_insert_default().insert(id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unbinding_everything_leaves_only_the_root() {
        let patterns = ["", "a", "a.b", "a.*.c", "a.#", "#.#.a", "a.b", "a-word-too-long-to-be-inline.*"];
        let mut trie = Trie::new();
        patterns.iter().for_each(|pattern| trie.bind(pattern.as_bytes(), 1));
        patterns.iter().for_each(|pattern| trie.unbind(pattern.as_bytes(), 1));
        assert_eq!((trie.nodes.len(), trie.literals.table.len()), (1, 0));
    }
}
