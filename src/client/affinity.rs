//! Chooses the shard that a connection lives on: that of the first queue which it uses, so that its messages need no ring.
//!
//! Until that first use no queue has heard of the connection, so it can move without telling anyone. It does not move to
//! a shard that is crowded. Otherwise all clients of one busy queue would do their reading and writing on one core.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;

use crate::catalog::{RouteTargets, Topology};
use crate::id::ShardId;
use crate::message::Message;

/// A connection does not move to a shard that has this many connections more than its own.
const MOST_IMBALANCE: usize = 4;

/// How many connections that use queues each shard has.
#[derive(Clone, Debug, Default)]
pub struct ShardPopulation(Arc<Mutex<HashMap<ShardId, usize>>>);

impl ShardPopulation {
    fn choose(&self, here: ShardId, preferred: ShardId) -> ShardChoice {
        let mut counts = self.counts();
        let count = |shard| counts.get(&shard).copied().unwrap_or(0);
        let shard = if count(preferred) < count(here) + MOST_IMBALANCE { preferred } else { here };
        *counts.entry(shard).or_default() += 1;
        ShardChoice { shard, population: self.clone() }
    }

    fn counts(&self) -> MutexGuard<'_, HashMap<ShardId, usize>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Counts a connection for its shard until it is dropped.
#[derive(Debug)]
pub struct ShardChoice {
    shard: ShardId,
    population: ShardPopulation,
}

impl Drop for ShardChoice {
    fn drop(&mut self) {
        if let Some(count) = self.population.counts().get_mut(&self.shard) {
            *count -= 1;
        }
    }
}

/// The request with which a connection first uses a queue.
#[derive(Clone, Copy, Debug)]
pub enum FirstUse<'a> {
    Publish { exchange: &'a [u8], routing_key: &'a [u8] },
    Read { queue: &'a str },
}

impl FirstUse<'_> {
    /// The shard that has all the queues which the request uses, if there is one.
    fn shard(self, topology: &Topology) -> Option<ShardId> {
        match self {
            Self::Read { queue } => Some(topology.find_queue(queue.as_bytes())?.handle.shard),
            Self::Publish { exchange, routing_key } => {
                let mut targets = RouteTargets::default();
                topology.route_forwarded(None, &Message::new(exchange, routing_key, &[0, 0], b"").ok()?, &mut targets);
                let (first, last) = (targets.queues().first()?, targets.queues().last()?);
                (first.shard == last.shard).then_some(first.shard)
            }
        }
    }
}

#[derive(Debug, Default)]
pub enum ShardAffinity {
    /// The connection never moves.
    #[default]
    Fixed,
    /// The connection has used no queue yet.
    Undecided(ShardPopulation),
    Decided {
        choice: ShardChoice,
        is_leaving: bool,
    },
}

impl ShardAffinity {
    #[inline]
    pub fn is_undecided(&self) -> bool {
        matches!(self, Self::Undecided(_))
    }

    /// The shard that the connection waits to be taken to.
    #[inline]
    pub fn destination(&self) -> Option<ShardId> {
        if let Self::Decided { choice, is_leaving: true } = self { Some(choice.shard) } else { None }
    }

    /// Without a `first_use`, the connection cannot move at present, and so stays for good.
    pub fn decide(&mut self, first_use: Option<FirstUse<'_>>, topology: &Topology, here: ShardId) {
        if let Self::Undecided(population) = self {
            let preferred = first_use.and_then(|first_use| first_use.shard(topology)).unwrap_or(here);
            let choice = population.choose(here, preferred);
            *self = Self::Decided { is_leaving: choice.shard != here, choice };
        }
    }

    /// The connection has arrived, or closes before it could leave.
    pub fn stay(&mut self) {
        if let Self::Decided { is_leaving, .. } = self {
            *is_leaving = false;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clients_of_one_busy_queue_stay_spread_over_the_shards() {
        let population = ShardPopulation::default();
        let choices: Vec<_> = (0..100).map(|number| population.choose(ShardId(number % 2), ShardId(0))).collect();
        assert_eq!(choices.iter().filter(|choice| choice.shard == ShardId(0)).count(), 52);
        drop(choices);
        assert_eq!(population.choose(ShardId(1), ShardId(0)).shard, ShardId(0));
    }
}
