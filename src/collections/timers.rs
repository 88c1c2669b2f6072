//! One deadline for each of many keys, such as the queues of a shard. A key without a deadline costs nothing.

use std::collections::BTreeSet;
use std::hash::Hash;

use super::GradualMap;
use crate::id::{Millis, NEVER};

/// A set of timers, at most one for each key, ordered by their deadlines.
#[derive(Debug)]
pub struct Timers<K> {
    by_time: BTreeSet<(Millis, K)>,
    deadlines: GradualMap<K, Millis>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { by_time: BTreeSet::new(), deadlines: GradualMap::default() }
    }
}

impl<K: Copy + Ord + Hash> Timers<K> {
    /// The earliest deadline, or [`NEVER`] if no timer is set.
    pub fn next_deadline(&self) -> Millis {
        self.by_time.first().map_or(NEVER, |(deadline, _)| *deadline)
    }

    /// Makes the key's timer fire at `deadline` at the latest. An earlier deadline is kept, so the owner must expect a
    /// timer to fire early, and schedule it again then.
    #[inline]
    pub fn schedule(&mut self, key: K, deadline: Millis) {
        let current = self.deadlines.get(&key).copied().unwrap_or(NEVER);
        if deadline < current {
            self.by_time.remove(&(current, key));
            self.by_time.insert((deadline, key));
            self.deadlines.insert(key, deadline);
        }
    }

    pub fn cancel(&mut self, key: K) {
        if let Some(deadline) = self.deadlines.remove(&key) {
            self.by_time.remove(&(deadline, key));
        }
    }

    /// Removes the timer that has been due for longest.
    pub fn pop_due(&mut self, now: Millis) -> Option<K> {
        let &(_, key) = self.by_time.first().filter(|(deadline, _)| *deadline <= now)?;
        self.cancel(key);
        Some(key)
    }

    pub fn take_due(&mut self, now: Millis, most: usize) -> Vec<K> {
        std::iter::from_fn(|| self.pop_due(now)).take(most).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_fire_once_in_the_order_of_their_earliest_deadlines() {
        let mut timers = Timers::default();
        for (key, deadline) in [('a', 30), ('b', 20), ('a', 10), ('b', 40), ('c', 15), ('d', 21), ('e', NEVER)] {
            timers.schedule(key, deadline);
        }
        timers.cancel('c');
        assert_eq!(timers.take_due(20, 9), ['a', 'b']);
        assert_eq!((timers.next_deadline(), timers.take_due(NEVER, 9)), (21, vec!['d']));
    }
}
