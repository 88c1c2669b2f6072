//! A queue as the key of a table.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};

use crate::catalog::PlacedQueue;

/// A queue that is found by the bytes of its name, so that its table need not hold the name beside it.
pub(super) struct ListedQueue(pub PlacedQueue);

impl ListedQueue {
    fn name(&self) -> &[u8] {
        self.0.definition.name.as_bytes()
    }
}

impl Borrow<[u8]> for ListedQueue {
    fn borrow(&self) -> &[u8] {
        self.name()
    }
}

impl Hash for ListedQueue {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl PartialEq for ListedQueue {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for ListedQueue {}
