//! The shards that a session has sent commands to. It must hear from each before it says that all is done.

use crate::command::{BarrierKind, Command, Outbox};
use crate::id::{SessionId, ShardId};

/// One bit for each shard. Beyond 64 shards several share a bit, which costs only a needless barrier.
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

    /// Returns how many answers to expect.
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
