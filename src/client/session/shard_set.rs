//! The shards that a session has sent commands to. To learn that those commands have been executed, the session sends
//! each shard a [`Command::Barrier`] and waits for the answers.

use crate::command::{BarrierKind, Command, Outbox};
use crate::id::{SessionId, ShardId};

/// A set of shards as a bit mask. Beyond 64 shards several share a bit, which costs only a needless barrier.
#[derive(Clone, Copy, Debug, Default)]
pub struct ShardSet(u64);

impl ShardSet {
    #[inline]
    pub fn add(&mut self, shard: ShardId) {
        self.0 |= bit(shard);
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Sends a barrier to each shard in the set, and returns how many answers to expect.
    pub fn send_barriers(self, session: SessionId, kind: BarrierKind, outbox: &mut Outbox) -> usize {
        let mut count = 0;
        for shard in ShardId::all(outbox.shards()).filter(|shard| self.0 & bit(*shard) != 0) {
            outbox.send(shard, Command::Barrier { session, kind });
            count += 1;
        }
        count
    }
}

#[inline]
fn bit(shard: ShardId) -> u64 {
    1 << (shard.0 % 64)
}
