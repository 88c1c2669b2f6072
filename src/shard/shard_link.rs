//! The rings between shards: one bounded single-producer ring for each ordered pair.
//!
//! A shard never waits for a full ring. It keeps the overflow, so two shards that flood each other cannot deadlock.

use std::collections::VecDeque;

use rtrb::{Consumer, Producer, PushError, RingBuffer};

use crate::id::ShardId;

/// A ring holds whole batches, of which each is the work of a turn.
const RING_BATCHES: usize = 4;

/// One shard's end of the two rings between it and another shard.
#[derive(Debug)]
pub struct ShardLink<T> {
    outgoing: Producer<T>,
    /// The items for which `outgoing` had no room, in order.
    overflow: VecDeque<T>,
    incoming: Consumer<T>,
}

impl<T> ShardLink<T> {
    /// Sends the overflow and then `item`, as far as the ring has room. Returns whether anything was sent.
    pub fn send(&mut self, item: Option<T>) -> bool {
        if let Some(item) = item {
            self.overflow.push_back(item);
        }
        let waiting = self.overflow.len();
        while let Some(item) = self.overflow.pop_front() {
            if let Err(PushError::Full(item)) = self.outgoing.push(item) {
                self.overflow.push_front(item);
                break;
            }
        }
        self.overflow.len() < waiting
    }

    /// How many items wait for room in the ring.
    pub fn overflow(&self) -> usize {
        self.overflow.len()
    }

    pub fn is_backed_up(&self) -> bool {
        !self.overflow.is_empty()
    }

    /// Whether [`ShardLink::send`] could move some of the overflow.
    pub fn can_catch_up(&self) -> bool {
        self.is_backed_up() && !self.outgoing.is_full()
    }

    pub fn has_incoming(&self) -> bool {
        !self.incoming.is_empty()
    }

    /// Calls `take` for the items that have arrived, up to the capacity of one ring. Returns whether the ring may have
    /// been full, in which case the sender may be waiting for room.
    pub fn receive(&mut self, mut take: impl FnMut(T)) -> bool {
        for _ in 0..RING_BATCHES {
            let Ok(item) = self.incoming.pop() else { return false };
            take(item);
        }
        true
    }
}

/// Makes the rings between all shards. Returns, for each shard, its links to all the others.
pub fn link_shards<T>(shards: usize) -> Vec<Vec<(ShardId, ShardLink<T>)>> {
    let mut links: Vec<Vec<_>> = (0..shards).map(|_| Vec::new()).collect();
    for (low, high) in ShardId::all(shards).flat_map(|high| ShardId::all(high.index()).map(move |low| (low, high))) {
        let (up, from_below) = RingBuffer::new(RING_BATCHES);
        let (down, from_above) = RingBuffer::new(RING_BATCHES);
        links[low.index()].push((high, ShardLink { outgoing: up, overflow: VecDeque::new(), incoming: from_above }));
        links[high.index()].push((low, ShardLink { outgoing: down, overflow: VecDeque::new(), incoming: from_below }));
    }
    links
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_ring_keeps_the_overflow_in_order() {
        let (mut links, mut received) = (link_shards(2), Vec::new());
        let (mut left, mut right) = (links[0].remove(0).1, links[1].remove(0).1);
        (0..18).for_each(|number| _ = left.send(Some(number)));
        assert!(left.is_backed_up() && !left.can_catch_up());
        while right.receive(|number| received.push(number)) {
            left.send(None);
        }
        assert!(received.into_iter().eq(0..18));
        assert!(!left.is_backed_up());
    }
}
