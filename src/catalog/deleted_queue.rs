//! The hidden name under which the catalog keeps a deleted queue until it has forwarded its last dead letters.

use std::sync::Arc;

use super::{PlacedQueue, QueueDefinition};

/// The first character of a hidden name. Line breaks are dropped from the names that clients give, so none of those can
/// collide with it.
const PREFIX: char = '\r';

impl QueueDefinition {
    /// Whether this queue has been deleted, and is kept only until it has forwarded its dead letters.
    pub fn is_deleted(&self) -> bool {
        self.name.starts_with(PREFIX)
    }
}

impl PlacedQueue {
    /// The same queue under the name that it has once it [is deleted](QueueDefinition::is_deleted).
    pub fn hidden(&self) -> Self {
        let name = format!("{PREFIX}{}", self.handle.id.0).as_str().into();
        Self { handle: self.handle, definition: Arc::new(QueueDefinition { name, ..(*self.definition).clone() }) }
    }
}
