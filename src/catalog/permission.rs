//! What a user may do in a vhost.

use std::sync::Arc;

use super::Pattern;
use crate::id::Name;

/// The three kinds of access that a permission grants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

/// A user's permission in a vhost: for each [`Right`], a pattern for the names of exchanges and queues.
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

/// Patterns for the routing keys with which a user may publish to one topic exchange (`write`) and bind to it (`read`).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TopicPermission {
    pub vhost: Name,
    pub user: Name,
    pub exchange: Name,
    pub write: Pattern,
    pub read: Pattern,
}

/// The permission and the topic permissions that one user has in one vhost.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    pub permission: Option<Arc<Permission>>,
    pub topics: Vec<Arc<TopicPermission>>,
}
