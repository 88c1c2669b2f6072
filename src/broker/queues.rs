//! The queues of one shard: publishing to several at once, and the housekeeping that goes round them.

use foldhash::HashMap;
use slab::Slab;

use super::throttle::Throttle;
use crate::catalog::PlacedQueue;
use crate::command::{Outbox, Ticket, ToChannel, ToQueue};
use crate::id::{ChannelId, Millis, QueueId, ShardId};
use crate::message::{Copier, Message};
use crate::queue::{Context, Entry, Fetched, Queue, Recovered, Storage};
use crate::store::Claim;

/// Messages that outlast two sweeps are copied out of their receive buffers. A sweep comes after this much time or
/// this many published bytes, which bounds both the memory that is pinned and the work of one sweep.
const SWEEP_MILLIS: u64 = 50;
const SWEEP_BYTES: usize = 2 << 20;
/// How many purged messages are freed in one turn.
const FREED_PER_TURN: usize = 4096;
/// How much is paged out in one turn, and how many queues are asked for it.
const PAGED_BYTES_PER_TURN: usize = 1 << 20;
const PAGED_QUEUES_PER_TURN: usize = 256;
/// How long paging rests after it has been round all queues in vain.
const PAGING_REST_MILLIS: u64 = 5;

pub struct Queues {
    table: Slab<Queue>,
    keys: HashMap<QueueId, usize>,
    pub storage: Storage,
    pub throttle: Throttle,
    /// The other queues of the publish that comes next.
    also_to: Vec<QueueId>,
    admitted: Vec<(QueueId, usize, Entry)>,
    claims: Vec<Claim>,
    unswept: Vec<QueueId>,
    unswept_bytes: usize,
    next_sweep: Millis,
    paging_cursor: usize,
    paged_in_round: usize,
    next_paging: Millis,
}

impl Queues {
    pub fn new(shard: ShardId, storage: Storage) -> Self {
        Self {
            table: Slab::new(),
            keys: HashMap::default(),
            storage,
            throttle: Throttle::new(shard),
            also_to: Vec::new(),
            admitted: Vec::new(),
            claims: Vec::new(),
            unswept: Vec::new(),
            unswept_bytes: 0,
            next_sweep: 0,
            paging_cursor: 0,
            paged_in_round: 0,
            next_paging: 0,
        }
    }

    pub fn create(&mut self, placed: PlacedQueue, recovered: Recovered) {
        self.keys.insert(placed.handle.id, self.table.insert(Queue::new(placed, recovered)));
    }

    #[inline]
    pub fn also_to(&mut self, queue: QueueId) {
        self.also_to.push(queue);
    }

    /// A queue that is gone counts as having taken the message.
    #[inline]
    pub fn publish(&mut self, queue: QueueId, message: Message, ticket: Ticket, outbox: &mut Outbox) {
        self.unswept_bytes += message.weight();
        while let Some(other) = self.also_to.pop() {
            let admitted = self.admit(other, message.clone());
            self.admitted.extend(admitted);
        }
        let last = self.admit(queue, message);
        let is_stored = !self.claims.is_empty();
        if is_stored {
            let message = last.iter().chain(&self.admitted).find_map(|(.., entry)| entry.message.as_ref());
            let message = message.expect("a claim comes with an entry");
            message.with_stored_form(|payload| self.storage.store.append(&self.claims, payload));
            self.claims.clear();
        }
        while let Some(other) = self.admitted.pop() {
            self.enqueue(other, ticket.channel, outbox);
        }
        if let Some(last) = last {
            self.enqueue(last, ticket.channel, outbox);
        }
        match ticket.number.map(|number| ToChannel::Confirm { number, taken: true }) {
            Some(confirm) if is_stored => self.storage.reply_after_sync(ticket.channel, confirm, outbox),
            Some(confirm) => outbox.to_channel(ticket.channel, confirm),
            None => {}
        }
    }

    #[inline]
    fn admit(&mut self, id: QueueId, message: Message) -> Option<(QueueId, usize, Entry)> {
        let key = *self.keys.get(&id)?;
        let queue = &mut self.table[key];
        if queue.is_swept() {
            self.unswept.push(id);
        }
        Some((id, key, queue.admit(message, &mut self.claims, &mut self.storage)))
    }

    #[inline]
    fn enqueue(&mut self, (id, key, entry): (QueueId, usize, Entry), by: ChannelId, outbox: &mut Outbox) {
        let (queue, is_stored) = (&mut self.table[key], entry.place.is_some());
        queue.enqueue(entry, &mut Context { outbox, storage: &mut self.storage });
        self.throttle.published(by, id, is_stored, || queue.has_backlog(), &self.storage, outbox);
    }

    #[inline]
    pub fn handle(&mut self, id: QueueId, command: ToQueue, outbox: &mut Outbox) {
        let Some(&key) = self.keys.get(&id) else { return Queue::handle_when_gone(command, outbox) };
        let queue = &mut self.table[key];
        queue.handle(command, &mut Context { outbox, storage: &mut self.storage });
        if queue.has_ended() {
            self.keys.remove(&id);
            self.table.remove(key);
        }
    }

    pub fn load(&mut self, id: QueueId, fetched: &Fetched, outbox: &mut Outbox) {
        if let Some(&key) = self.keys.get(&id) {
            self.table[key].load(fetched, &mut Context { outbox, storage: &mut self.storage });
        }
    }

    pub fn note_deliveries(&mut self) {
        self.table.iter_mut().for_each(|(_, queue)| queue.note_deliveries(&mut self.storage));
    }

    /// When [`Queues::tidy`] next has work.
    pub fn next_deadline(&self) -> Option<Millis> {
        let deadlines = [
            self.storage.has_discarded().then_some(0),
            self.should_page_out().then_some(self.next_paging),
            (!self.unswept.is_empty()).then_some(self.next_sweep),
        ];
        deadlines.into_iter().flatten().min()
    }

    pub fn tidy(&mut self, now: Millis, outbox: &mut Outbox) {
        self.storage.free_discarded(FREED_PER_TURN);
        if self.should_page_out() && now >= self.next_paging {
            self.page_out(now);
        }
        if now >= self.next_sweep || self.unswept_bytes >= SWEEP_BYTES {
            self.sweep(now);
        }
        let has_backlog = |id| self.keys.get(&id).is_some_and(|key| self.table[*key].has_backlog());
        self.throttle.review(has_backlog, &self.storage, outbox);
    }

    fn should_page_out(&self) -> bool {
        self.storage.memory.is_short() && self.throttle.lets_page_out(&self.storage)
    }

    /// Goes round the queues. Those that are being drained are spared for as long as the others have enough.
    fn page_out(&mut self, now: Millis) {
        let (mut freed, spares_drained) = (0, !self.storage.memory.is_exhausted());
        for _ in 0..PAGED_QUEUES_PER_TURN {
            let queue = self.table.get_mut(self.paging_cursor).filter(|queue| queue.has_backlog() || !spares_drained);
            let paged = queue.map_or(0, |queue| queue.page_out(PAGED_BYTES_PER_TURN - freed, &mut self.storage));
            (freed, self.paged_in_round) = (freed + paged, self.paged_in_round + paged);
            self.paging_cursor += 1;
            if self.paging_cursor >= self.table.capacity() {
                self.paging_cursor = 0;
                if std::mem::take(&mut self.paged_in_round) == 0 {
                    self.next_paging = now + PAGING_REST_MILLIS;
                    return;
                }
            }
            if freed >= PAGED_BYTES_PER_TURN {
                return;
            }
        }
    }

    fn sweep(&mut self, now: Millis) {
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
