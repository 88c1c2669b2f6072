//! Tells a shard's queues when the cap on unacked messages starts or ends. The cap applies while the shard has too many
//! unacked messages, and limits the consumers that have no prefetch.

use std::ops::Range;

use crate::queue::MessageMemory;

const QUEUES_PER_TURN: usize = 1024;

/// Tracks which queues have been told of the latest change, so that each turn tells a bounded number.
#[derive(Debug, Default)]
pub struct UnackedCapNotifier {
    /// The key of the first queue that may not have been told.
    next_key: Option<usize>,
}

impl UnackedCapNotifier {
    pub fn has_work(&self, memory: &MessageMemory) -> bool {
        self.next_key.is_some() || memory.should_cap() != memory.is_capping
    }

    /// Starts or ends the cap if that is due, and returns the keys of the queues to tell in this turn. All keys are
    /// below `key_bound`.
    pub fn next_to_notify(&mut self, memory: &mut MessageMemory, key_bound: usize) -> Range<usize> {
        if memory.should_cap() != memory.is_capping {
            memory.is_capping = !memory.is_capping;
            self.next_key = Some(0);
        }
        let Some(from) = self.next_key else { return 0..0 };
        let end = key_bound.min(from + QUEUES_PER_TURN);
        self.next_key = (end < key_bound).then_some(end);
        from..end
    }
}
