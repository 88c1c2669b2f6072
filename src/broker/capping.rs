//! Goes round a shard's queues when it has come to have too many unacked messages, or few enough again, and tells them.

use std::ops::Range;

use crate::queue::MessageMemory;

const QUEUES_PER_TURN: usize = 1024;

#[derive(Debug, Default)]
pub struct Capping {
    /// The first queue that may not have heard of the latest change.
    untold_from: Option<usize>,
}

impl Capping {
    pub fn has_work(&self, memory: &MessageMemory) -> bool {
        self.untold_from.is_some() || memory.should_cap() != memory.is_capping
    }

    /// The places in the shard's table whose queues are to be told in this turn.
    pub fn next_to_tell(&mut self, memory: &mut MessageMemory, places: usize) -> Range<usize> {
        if memory.should_cap() != memory.is_capping {
            (memory.is_capping, self.untold_from) = (!memory.is_capping, Some(0));
        }
        let keys = self.untold_from.map_or(0..0, |from| from..places.min(from + QUEUES_PER_TURN));
        self.untold_from = self.untold_from.and(Some(keys.end)).filter(|end| *end < places);
        keys
    }
}
