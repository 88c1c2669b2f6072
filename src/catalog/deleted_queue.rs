//! The hidden name under which the catalog keeps a deleted queue until its dead letters have left.

use std::sync::Arc;

use super::{PlacedQueue, QueueDefinition};

/// What such a name starts with. No name that a client gives can, because line breaks are dropped from it.
const PREFIX: char = '\r';

impl QueueDefinition {
    /// Whether it has been deleted, and is kept only until its dead letters have left.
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
