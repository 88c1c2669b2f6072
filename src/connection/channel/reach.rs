//! The shards that a channel has sent something to, and so must hear from before it says that all is done.

use crate::command::{BarrierKind, Command, Outbox};
use crate::id::{ChannelId, ShardId};

/// One bit for each shard. Beyond 64 shards several share a bit, which costs only a needless question.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reach(u64);

impl Reach {
    #[inline]
    pub fn add(&mut self, shard: ShardId) {
        self.0 |= bit(shard);
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Returns how many answers to expect.
    pub fn send_barriers(self, channel: ChannelId, kind: BarrierKind, outbox: &mut Outbox) -> usize {
        let mut count = 0;
        for shard in ShardId::all(outbox.shards()).filter(|shard| self.0 & bit(*shard) != 0) {
            outbox.send(shard, Command::Barrier { channel, kind });
            count += 1;
        }
        count
    }
}

#[inline]
fn bit(shard: ShardId) -> u64 {
    1 << (shard.0 % 64)
}
