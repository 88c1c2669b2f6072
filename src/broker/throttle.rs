//! Back-pressure on publishers when a shard is short of memory or disk, or its log is behind.
//!
//! A connection is throttled only if one of its publishes adds to the shortage, and only until the shortage eases. So
//! publishers whose queues are being drained continue during an alarm.

use foldhash::HashMap;

use crate::command::{Outbox, Pressure, ToSession};
use crate::id::{QueueId, SessionId, ShardId};
use crate::queue::ShardStorage;

/// Why one publisher is throttled: the pressure, and the publish that added to it.
#[derive(Debug)]
struct ThrottleReason {
    pressure: Pressure,
    queue: QueueId,
    is_stored: bool,
}

/// The publishers that this shard has asked to wait.
#[derive(Debug)]
pub struct Throttle {
    shard: ShardId,
    disk_is_short: bool,
    /// Whether the memory limit is so low that every publisher must wait.
    blocks_all: bool,
    /// By the session that published. That session's whole connection waits.
    throttled: HashMap<SessionId, ThrottleReason>,
}

impl Throttle {
    pub fn new(shard: ShardId) -> Self {
        Self { shard, disk_is_short: false, blocks_all: false, throttled: HashMap::default() }
    }

    pub fn disk_is_short(&self) -> bool {
        self.disk_is_short
    }

    pub fn set_disk_is_short(&mut self, is_short: bool) {
        self.disk_is_short = is_short;
    }

    pub fn blocks_all(&self) -> bool {
        self.blocks_all
    }

    pub fn set_blocks_all(&mut self, blocks_all: bool) {
        self.blocks_all = blocks_all;
    }

    /// Whether the disk can take paged-out messages now.
    pub fn lets_page_out(&self, storage: &ShardStorage) -> bool {
        !self.disk_is_short && storage.store.unwritten_bytes() < storage.store.unwritten_limit_bytes()
    }

    /// The shortage that a publish adds to, if any. `is_stored` tells whether the message was written to the log.
    #[inline(always)]
    fn pressure(
        &self,
        is_stored: bool,
        unwritten_limit: usize,
        has_backlog: impl Fn() -> bool,
        storage: &ShardStorage,
    ) -> Option<Pressure> {
        if is_stored && storage.store.is_failing() || self.disk_is_short && has_backlog() {
            Some(Pressure::LowOnDisk)
        } else if self.blocks_all || storage.memory.is_exhausted() && has_backlog() {
            Some(Pressure::LowOnMemory)
        } else {
            (is_stored && storage.store.unwritten_bytes() > unwritten_limit).then_some(Pressure::Writing)
        }
    }

    /// Whether a memory or disk alarm would block a publisher to such a queue.
    pub fn is_alarmed(&self, has_backlog: bool, storage: &ShardStorage) -> bool {
        self.pressure(true, usize::MAX, || has_backlog, storage).is_some()
    }

    /// Throttles the session `by` if its publish has added to a shortage.
    #[inline(always)]
    pub fn published(
        &mut self,
        by: SessionId,
        queue: QueueId,
        is_stored: bool,
        has_backlog: impl Fn() -> bool,
        storage: &ShardStorage,
        outbox: &mut Outbox,
    ) {
        if let Some(pressure) = self.pressure(is_stored, storage.store.unwritten_limit_bytes(), has_backlog, storage) {
            self.throttle(by, ThrottleReason { pressure, queue, is_stored }, outbox);
        }
    }

    #[cold]
    fn throttle(&mut self, session: SessionId, reason: ThrottleReason, outbox: &mut Outbox) {
        self.throttled.entry(session).or_insert_with(|| {
            outbox.to_session(session, ToSession::Throttle(self.shard, Some(reason.pressure)));
            reason
        });
    }

    /// Releases the publishers whose shortage has passed. A log that was behind must first have caught up by half.
    pub fn review(&mut self, has_backlog: impl Fn(QueueId) -> bool, storage: &ShardStorage, outbox: &mut Outbox) {
        if self.throttled.is_empty() {
            return;
        }
        let mut throttled = std::mem::take(&mut self.throttled);
        throttled.retain(|session, reason| {
            let pressure = self.pressure(
                reason.is_stored,
                storage.store.unwritten_limit_bytes() / 2,
                || has_backlog(reason.queue),
                storage,
            );
            if pressure != Some(reason.pressure) {
                outbox.to_session(*session, ToSession::Throttle(self.shard, pressure));
            }
            let Some(pressure) = pressure else { return false };
            reason.pressure = pressure;
            true
        });
        self.throttled = throttled;
    }
}
