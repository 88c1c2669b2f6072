//! The exchanges that are bound to one queue or exchange.

use foldhash::HashSet;

/// A set of exchanges' keys. Most queues are bound to at most one exchange, which then costs no allocation.
#[derive(Default)]
pub enum SourceSet {
    #[default]
    None,
    One(u32),
    Many(Box<HashSet<u32>>),
}

impl SourceSet {
    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    pub fn insert(&mut self, key: u32) {
        match self {
            Self::None => *self = Self::One(key),
            Self::One(only) if *only == key => {}
            Self::One(only) => *self = Self::Many(HashSet::from_iter([*only, key]).into()),
            Self::Many(keys) => _ = keys.insert(key),
        }
    }

    pub fn remove(&mut self, key: u32) {
        match self {
            Self::One(only) if *only == key => *self = Self::None,
            Self::None | Self::One(_) => {}
            Self::Many(keys) => _ = keys.remove(&key),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        let (one, many) = match self {
            Self::None => (None, None),
            Self::One(only) => (Some(*only), None),
            Self::Many(keys) => (None, Some(keys.iter().copied())),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }
}
