//! What a user may do in a vhost.

use std::sync::Arc;

use super::Pattern;
use crate::id::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Configure,
    Write,
    Read,
}

impl Right {
    pub fn name(self) -> &'static str {
        match self {
            Self::Configure => "configure",
            Self::Write => "write",
            Self::Read => "read",
        }
    }
}

/// Patterns for the names of exchanges and queues.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Permission {
    pub vhost: Name,
    pub user: Name,
    pub configure: Pattern,
    pub write: Pattern,
    pub read: Pattern,
}

impl Permission {
    pub fn full(vhost: Name, user: Name) -> Self {
        let [configure, write, read] = std::array::from_fn(|_| Pattern::everything());
        Self { vhost, user, configure, write, read }
    }

    #[inline]
    pub fn pattern(&self, right: Right) -> &Pattern {
        match right {
            Right::Configure => &self.configure,
            Right::Write => &self.write,
            Right::Read => &self.read,
        }
    }
}

/// Patterns for the keys with which a user publishes to one topic exchange, and binds to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TopicPermission {
    pub vhost: Name,
    pub user: Name,
    pub exchange: Name,
    pub write: Pattern,
    pub read: Pattern,
}

/// All that one user has been granted in one vhost.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    pub permission: Option<Arc<Permission>>,
    pub topics: Vec<Arc<TopicPermission>>,
}
