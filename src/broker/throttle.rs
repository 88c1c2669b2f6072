//! Which publishers a shard has asked to wait, and why.
//!
//! Only a publish that adds to what is short gets its connection throttled, and only until that eases. So publishers
//! whose queues are being drained go on during an alarm.

use foldhash::HashMap;

use crate::command::{Outbox, Pressure, ToSession};
use crate::id::{QueueId, SessionId, ShardId};
use crate::queue::ShardStorage;

#[derive(Debug)]
struct Throttled {
    pressure: Pressure,
    queue: QueueId,
    is_stored: bool,
}

#[derive(Debug)]
pub struct Throttle {
    shard: ShardId,
    pub disk_is_short: bool,
    /// By the session that has published. Its whole connection waits.
    throttled: HashMap<SessionId, Throttled>,
}

impl Throttle {
    pub fn new(shard: ShardId) -> Self {
        Self { shard, disk_is_short: false, throttled: HashMap::default() }
    }

    /// Whether paging out would be of any use now.
    pub fn lets_page_out(&self, storage: &ShardStorage) -> bool {
        !self.disk_is_short && storage.store.unwritten_bytes() < storage.store.unwritten_limit_bytes()
    }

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
        } else if storage.memory.is_exhausted() && has_backlog() {
            Some(Pressure::LowOnMemory)
        } else {
            (is_stored && storage.store.unwritten_bytes() > unwritten_limit).then_some(Pressure::Writing)
        }
    }

    /// Whether a publisher to such a queue would be blocked.
    pub fn is_alarmed(&self, has_backlog: bool, storage: &ShardStorage) -> bool {
        self.pressure(true, usize::MAX, || has_backlog, storage).is_some()
    }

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
            self.hold(by, Throttled { pressure, queue, is_stored }, outbox);
        }
    }

    #[cold]
    fn hold(&mut self, session: SessionId, why: Throttled, outbox: &mut Outbox) {
        self.throttled.entry(session).or_insert_with(|| {
            outbox.to_session(session, ToSession::Throttle(self.shard, Some(why.pressure)));
            why
        });
    }

    /// Lets go of those whose reason has passed. The log must have caught up by half.
    pub fn review(&mut self, has_backlog: impl Fn(QueueId) -> bool, storage: &ShardStorage, outbox: &mut Outbox) {
        if self.throttled.is_empty() {
            return;
        }
        let mut throttled = std::mem::take(&mut self.throttled);
        throttled.retain(|session, entry| {
            let pressure = self.pressure(
                entry.is_stored,
                storage.store.unwritten_limit_bytes() / 2,
                || has_backlog(entry.queue),
                storage,
            );
            if pressure != Some(entry.pressure) {
                outbox.to_session(*session, ToSession::Throttle(self.shard, pressure));
            }
            pressure.inspect(|pressure| entry.pressure = *pressure).is_some()
        });
        self.throttled = throttled;
    }
}
