//! Which shard a connection should live on: that of the first queue which it uses, so that its messages need no ring.
//!
//! Until that first use no queue has heard of the connection, and it can move without a word to anyone. It does not
//! move to a shard that is crowded, or all clients of one busy queue would do their reading and writing on one core.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;

use crate::catalog::{Targets, Topology};
use crate::id::ShardId;
use crate::message::Message;
use crate::protocol::{Frame, FrameKind, Method};

/// A connection moves only to a shard that has fewer than this many residents more than its own.
const CROWD: usize = 4;

/// How many connections that use queues each shard has.
#[derive(Clone, Debug, Default)]
pub struct Residents(Arc<Mutex<HashMap<ShardId, usize>>>);

impl Residents {
    fn settle(&self, here: ShardId, wish: ShardId) -> Home {
        let mut counts = self.counts();
        let count = |shard| counts.get(&shard).copied().unwrap_or(0);
        let shard = if count(wish) < count(here) + CROWD { wish } else { here };
        *counts.entry(shard).or_default() += 1;
        Home { shard, residents: self.clone() }
    }

    fn counts(&self) -> MutexGuard<'_, HashMap<ShardId, usize>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Counts as a resident until it is dropped.
#[derive(Debug)]
pub struct Home {
    shard: ShardId,
    residents: Residents,
}

impl Drop for Home {
    fn drop(&mut self) {
        self.residents.counts().entry(self.shard).and_modify(|count| *count -= 1);
    }
}

#[derive(Debug, Default)]
pub enum Mobility {
    #[default]
    Fixed,
    /// It has used no queue yet.
    Free(Residents),
    Decided {
        home: Home,
        is_leaving: bool,
    },
}

impl Mobility {
    #[inline]
    pub fn is_free(&self) -> bool {
        matches!(self, Self::Free(_))
    }

    #[inline]
    pub fn is_leaving(&self) -> bool {
        self.destination().is_some()
    }

    #[inline]
    pub fn destination(&self) -> Option<ShardId> {
        if let Self::Decided { home, is_leaving: true } = self { Some(home.shard) } else { None }
    }

    /// Chooses a home if `frame` is the first use of a queue.
    pub fn decide(&mut self, frame: Frame<'_>, topology: &Topology, here: ShardId, can_leave: impl Fn() -> bool) {
        if let (Self::Free(residents), Some(wish)) = (&*self, wish(frame, topology, here)) {
            let home = residents.settle(here, if can_leave() { wish } else { here });
            *self = Self::Decided { is_leaving: home.shard != here, home };
        }
    }

    /// It has arrived, or closes before it could leave.
    pub fn stay(&mut self) {
        if let Self::Decided { is_leaving, .. } = self {
            *is_leaving = false;
        }
    }
}

/// If `frame` publishes, consumes or gets: the one shard that has its queues, or else `here`.
fn wish(frame: Frame<'_>, topology: &Topology, here: ShardId) -> Option<ShardId> {
    let shard = match (frame.kind, Method::decode(frame.payload).ok()?) {
        (FrameKind::Method, Method::BasicConsume { queue, .. } | Method::BasicGet { queue, .. }) => {
            topology.find_queue(queue.as_bytes()).map(|queue| queue.handle.shard)
        }
        (FrameKind::Method, Method::BasicPublish { exchange, routing_key, .. }) => {
            only_shard(exchange, routing_key, topology)
        }
        _ => return None,
    };
    Some(shard.unwrap_or(here))
}

fn only_shard(exchange: &[u8], routing_key: &[u8], topology: &Topology) -> Option<ShardId> {
    let mut targets = Targets::default();
    topology.route_forwarded(None, &Message::new(exchange, routing_key, &[0, 0], b"").ok()?, &mut targets);
    let (first, last) = (targets.queues().first()?, targets.queues().last()?);
    (first.shard == last.shard).then_some(first.shard)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clients_of_one_busy_queue_stay_spread_over_the_shards() {
        let residents = Residents::default();
        let homes: Vec<_> = (0..100).map(|number| residents.settle(ShardId(number % 2), ShardId(0))).collect();
        assert_eq!(homes.iter().filter(|home| home.shard == ShardId(0)).count(), 52);
        drop(homes);
        assert_eq!(residents.settle(ShardId(1), ShardId(0)).shard, ShardId(0));
    }
}
