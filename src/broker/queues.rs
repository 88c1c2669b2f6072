//! The queues of one shard.

use foldhash::HashMap;
use slab::Slab;

use crate::catalog::PlacedQueue;
use crate::command::{Outbox, Ticket, ToChannel, ToQueue};
use crate::id::{Millis, QueueId};
use crate::message::{Copier, Message};
use crate::queue::{Context, Discarded, Queue};

/// Messages that outlast two sweeps are copied out of their receive buffers. A sweep comes after this much time or
/// this many published bytes, which bounds both the memory that is pinned and the work of one sweep.
const SWEEP_MILLIS: u64 = 50;
const SWEEP_BYTES: usize = 2 << 20;
/// How many purged messages are freed in one turn.
const FREED_PER_TURN: usize = 4096;

#[derive(Debug, Default)]
pub struct Queues {
    table: Slab<Queue>,
    keys: HashMap<QueueId, usize>,
    /// The other queues of the publish that comes next.
    also_to: Vec<QueueId>,
    discarded: Discarded,
    unswept: Vec<QueueId>,
    unswept_bytes: usize,
    next_sweep: Millis,
}

impl Queues {
    pub fn create(&mut self, placed: PlacedQueue) {
        self.keys.insert(placed.handle.id, self.table.insert(Queue::new(placed)));
    }

    #[inline]
    pub fn also_to(&mut self, queue: QueueId) {
        self.also_to.push(queue);
    }

    /// A queue that is gone counts as having taken the message.
    #[inline]
    pub fn publish(&mut self, queue: QueueId, message: Message, ticket: Option<Ticket>, outbox: &mut Outbox) {
        self.unswept_bytes += message.weight();
        while let Some(other) = self.also_to.pop() {
            self.publish_to(other, message.clone(), outbox);
        }
        self.publish_to(queue, message, outbox);
        if let Some(Ticket { channel, number }) = ticket {
            outbox.to_channel(channel, ToChannel::Confirm { number, taken: true });
        }
    }

    #[inline]
    fn publish_to(&mut self, id: QueueId, message: Message, outbox: &mut Outbox) {
        let Some(&key) = self.keys.get(&id) else { return };
        let queue = &mut self.table[key];
        if queue.is_swept() {
            self.unswept.push(id);
        }
        queue.publish(message, &mut Context { outbox, discarded: &mut self.discarded });
    }

    #[inline]
    pub fn handle(&mut self, id: QueueId, command: ToQueue, outbox: &mut Outbox) {
        let Some(&key) = self.keys.get(&id) else { return Queue::handle_when_gone(command, outbox) };
        let queue = &mut self.table[key];
        queue.handle(command, &mut Context { outbox, discarded: &mut self.discarded });
        if queue.has_ended() {
            self.keys.remove(&id);
            self.table.remove(key);
        }
    }

    /// When [`Queues::tidy`] next has work.
    pub fn next_deadline(&self) -> Option<Millis> {
        if self.discarded.is_empty() { (!self.unswept.is_empty()).then_some(self.next_sweep) } else { Some(0) }
    }

    pub fn tidy(&mut self, now: Millis) {
        self.discarded.free(FREED_PER_TURN);
        if now < self.next_sweep && self.unswept_bytes < SWEEP_BYTES {
            return;
        }
        (self.next_sweep, self.unswept_bytes) = (now + SWEEP_MILLIS, 0);
        let mut copier = Copier::default();
        self.unswept.retain(|id| {
            self.keys.get(id).is_some_and(|key| {
                self.table[*key].sweep(&mut copier);
                !self.table[*key].is_swept()
            })
        });
    }
}
