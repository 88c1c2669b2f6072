//! Counts the writes to one shard's log, and announces the count, so that the other nodes can later tell whether this
//! node has come back with an older copy of its data. Only a count that is synced is announced.

use std::collections::VecDeque;

use super::history::{raise_write_count, write_count};
use super::message::{CATALOG, PeerMessage};
use super::outbox::PeerOutbox;
use crate::id::{Millis, NEVER, ShardId};
use crate::store::{LogPosition, Store};

/// The least time between two announcements of one shard's count.
const ANNOUNCEMENT_MILLIS: u64 = 10;

/// Counts the turns in which one shard has asked for a sync, and tells the other nodes how far the synced count is.
pub struct WriteCounter {
    shard: ShardId,
    boot: u64,
    token: u64,
    /// The mark of the last record that raised the count.
    counted: LogPosition,
    /// The counts that have been written, each with the position that must be synced before it is announced.
    unsynced: VecDeque<(LogPosition, u64)>,
    synced: u64,
    is_announced: bool,
    may_announce_at: Millis,
}

impl WriteCounter {
    /// Everything in `store` must be synced.
    pub fn new(shard: ShardId, boot: u64, token: u64, store: &Store) -> Self {
        Self {
            shard,
            boot,
            token,
            counted: store.sync_requested(),
            unsynced: VecDeque::new(),
            synced: write_count(store),
            is_announced: false,
            may_announce_at: 0,
        }
    }

    /// Has the count sent again, because a node has become reachable or may have missed the last announcement.
    pub fn announce_again(&mut self) {
        self.is_announced = false;
    }

    pub fn next_deadline(&self) -> Millis {
        if self.is_announced { NEVER } else { self.may_announce_at }
    }

    /// Must come last in a turn, so that the count shares its sync with the writes of that turn.
    pub fn run(&mut self, now: Millis, store: &mut Store, peer_outbox: &mut PeerOutbox) {
        if store.sync_requested() > self.counted {
            raise_write_count(store);
            self.counted = store.request_sync();
            // While the disk fails, only the latest count is worth keeping.
            self.unsynced.pop_back_if(|_| store.is_failing());
            self.unsynced.push_back((self.counted, write_count(store)));
        }
        while let Some((_, count)) = self.unsynced.pop_front_if(|(mark, _)| store.is_safe(*mark)) {
            debug_assert!(count >= self.synced, "the synced write count never goes back");
            self.synced = count;
            self.is_announced = false;
        }
        if now >= self.next_deadline() {
            self.is_announced = true;
            self.may_announce_at = now + ANNOUNCEMENT_MILLIS;
            let me = peer_outbox.me();
            for node in peer_outbox.reachable().into_iter().filter(|node| *node != me) {
                let synced =
                    PeerMessage::Synced { boot: self.boot, token: self.token, shard: self.shard, count: self.synced };
                peer_outbox.send(node, CATALOG, synced);
            }
        }
    }
}
