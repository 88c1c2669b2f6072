//! Finds lost, duplicated and reordered messages. All threads of a run share this record of what each producer has sent
//! and what has come out of each queue.
//!
//! A message is counted before it is written, so no consumer can see one that the checker does not know. Consumers lock
//! a queue once per batch; producers only read atomics.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::Stats;
use crate::received_set::ReceivedSet;
use crate::stamp::Stamp;
use crate::topology::{Share, Sources};

/// An atomic counter that has one writer at a time, and so needs no read-modify-write instruction.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Acquire)
    }

    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.store(self.get() + amount, Release);
    }
}

/// The counters of one producer. They have cache lines of their own, because other threads write the neighbouring
/// producers' counters.
#[derive(Default)]
#[repr(align(128))]
pub struct ProducerProgress {
    pub sent: Counter,
    /// How many of the sent messages the socket has taken.
    pub written: Counter,
    /// How many messages have been acked, nacked or replied to.
    pub answered: Counter,
    pub nacked: Counter,
    /// Set once `sent` is final.
    pub finished: AtomicBool,
    blocked: Mutex<Option<String>>,
}

impl ProducerProgress {
    /// Why the broker has blocked the producer, if it has.
    pub fn blocked(&self) -> MutexGuard<'_, Option<String>> {
        self.blocked.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Checks the deliveries of one queue against what its producers have sent.
pub struct QueueChecker {
    name: String,
    sources: Sources,
    /// One flow for each producer in `sources`.
    flows: Vec<ProducerFlow>,
    received_sets: Mutex<Vec<ReceivedSet>>,
    /// The number of deliveries, including messages that this run did not send.
    deliveries: AtomicU64,
    consumers: usize,
    finished_consumers: AtomicUsize,
    autoack: bool,
}

/// The messages from one producer to one queue.
struct ProducerFlow {
    producer: Arc<ProducerProgress>,
    share: Share,
    arrived: Counter,
}

/// A message of this run, as a consumer saw it.
#[derive(Clone, Copy)]
pub struct Delivery {
    pub stamp: Stamp,
    pub redelivered: bool,
}

/// For one consumer of one queue, the next sequence number that it may see from each producer.
pub struct ConsumerCursor(Vec<u64>);

impl QueueChecker {
    pub fn new(
        name: &str,
        sources: Sources,
        producers: &[Arc<ProducerProgress>],
        consumers: usize,
        autoack: bool,
    ) -> Self {
        let flow = |index| ProducerFlow {
            producer: Arc::clone(&producers[usize::from(index)]),
            share: sources.share,
            arrived: Counter::default(),
        };
        Self {
            name: name.into(),
            sources,
            flows: sources.iter().map(flow).collect(),
            received_sets: Mutex::new(sources.iter().map(|_| ReceivedSet::default()).collect()),
            deliveries: AtomicU64::new(0),
            consumers,
            finished_consumers: AtomicUsize::new(0),
            autoack,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn cursor(&self) -> ConsumerCursor {
        ConsumerCursor(vec![0; self.flows.len()])
    }

    /// Checks one consumer's deliveries, in the order of their arrival. `foreign` counts the messages of other runs,
    /// which only show that the queue makes progress.
    pub fn record(&self, deliveries: &[Delivery], foreign: u64, cursor: &mut ConsumerCursor, stats: &mut Stats) {
        self.deliveries.fetch_add(deliveries.len() as u64 + foreign, Release);
        // Messages on their way to a consumer that finished are requeued, and not always flagged as redelivered.
        let keeps_order = self.finished_consumers.load(Acquire) == 0;
        let mut received_sets = self.received_sets.lock().unwrap_or_else(PoisonError::into_inner);
        for batch in deliveries.chunk_by(|a, b| a.stamp.producer == b.stamp.producer) {
            let Some(position) = self.sources.position(batch[0].stamp.producer) else {
                stats.wrong += batch.len() as u64;
                continue;
            };
            let flow = &self.flows[position];
            let received_sets = &mut received_sets[position];
            let next = &mut cursor.0[position];
            let sent = flow.producer.sent.get();
            let before = received_sets.distinct();
            for delivery in batch {
                match delivery.stamp.sequence_among(sent).and_then(|sequence| flow.share.position(sequence)) {
                    None => stats.wrong += 1,
                    Some(sequence) if !received_sets.record(sequence) => stats.duplicated += 1,
                    Some(sequence) if sequence >= *next => *next = sequence + 1,
                    Some(_) => stats.reordered += u64::from(keeps_order && !delivery.redelivered),
                }
            }
            flow.arrived.add(received_sets.distinct() - before);
        }
    }

    /// Notes that a consumer has reached its `--cmessages` count.
    pub fn note_consumer_finished(&self) {
        self.finished_consumers.fetch_add(1, Release);
    }

    pub fn has_consumers(&self) -> bool {
        self.finished_consumers.load(Acquire) < self.consumers
    }

    /// Whether every message of the queue must reach a consumer. A no-ack consumer that finishes early drops the
    /// messages that were on their way to it.
    fn must_deliver_all(&self) -> bool {
        if self.autoack {
            self.consumers > 0 && self.finished_consumers.load(Acquire) == 0
        } else {
            self.has_consumers()
        }
    }

    pub fn deliveries(&self) -> u64 {
        self.deliveries.load(Acquire)
    }

    pub fn is_fed_by(&self, producer: u16) -> bool {
        self.sources.position(producer).is_some()
    }

    /// How many messages this producer has sent beyond those that the consumers have received.
    pub fn outstanding_from(&self, producer: u16) -> u64 {
        let position = self.sources.position(producer).filter(|_| self.must_deliver_all());
        position.map_or(0, |position| self.flows[position].outstanding() * self.sources.share.one_in)
    }

    pub fn outstanding(&self) -> u64 {
        if self.must_deliver_all() { self.flows.iter().map(ProducerFlow::outstanding).sum() } else { 0 }
    }

    /// How many messages are lost. This is meaningful only after the queue has had time to deliver everything.
    pub fn lost(&self) -> u64 {
        if self.must_deliver_all() || self.consumers != 1 {
            return self.outstanding();
        }
        // The remaining messages are still in the queue, but a sole consumer should have seen no gap.
        let received_sets = self.received_sets.lock().unwrap_or_else(PoisonError::into_inner);
        let flows = self.flows.iter().zip(received_sets.iter());
        flows.map(|(flow, received_sets)| received_sets.skipped().saturating_sub(flow.producer.nacked.get())).sum()
    }
}

impl ProducerFlow {
    fn outstanding(&self) -> u64 {
        let settled = self.arrived.get() + self.producer.nacked.get();
        self.share.of(self.producer.sent.get()).saturating_sub(settled)
    }
}

/// The progress of every producer, and the checker of every queue that has consumers.
pub struct DeliveryChecker {
    /// The random id in this run's stamps.
    pub run: u32,
    pub producers: Vec<Arc<ProducerProgress>>,
    pub queues: Vec<QueueChecker>,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A queue to which one producer has sent five messages.
    fn queue(consumers: usize) -> QueueChecker {
        let producer = Arc::new(ProducerProgress::default());
        producer.sent.add(5);
        QueueChecker::new("q", Sources::new(0, 1, 1), &[producer], consumers, false)
    }

    /// Hands each consumer its sequence numbers, and returns how many were lost, duplicated, reordered and wrong.
    fn verdict(queue: &QueueChecker, consumers: &[&[u32]]) -> [u64; 4] {
        let mut stats = Stats::default();
        for sequences in consumers {
            let stamps = sequences.iter().map(|&sequence| Stamp { run: 0, producer: 0, sequence, intended_ns: 0 });
            let deliveries: Vec<_> = stamps.map(|stamp| Delivery { stamp, redelivered: false }).collect();
            queue.record(&deliveries, 0, &mut queue.cursor(), &mut stats);
        }
        [queue.lost(), stats.duplicated, stats.reordered, stats.wrong]
    }

    #[test]
    fn consumers_that_share_a_queue_may_overtake_each_other() {
        assert_eq!(verdict(&queue(2), &[&[1, 3, 4], &[0, 2]]), [0, 0, 0, 0]);
    }

    #[test]
    fn a_duplicate_at_another_consumer_does_not_hide_a_loss() {
        assert_eq!(verdict(&queue(2), &[&[0, 1, 2], &[2, 3]]), [1, 1, 0, 0]);
    }

    #[test]
    fn one_consumer_must_see_a_producer_in_order() {
        assert_eq!(verdict(&queue(1), &[&[0, 2, 1, 3, 4]]), [0, 0, 1, 0]);
    }

    #[test]
    fn a_message_that_was_never_sent_is_wrong() {
        assert_eq!(verdict(&queue(1), &[&[0, 1, 2, 3, 4, 5]]), [0, 0, 0, 1]);
    }

    #[test]
    fn a_queue_with_a_share_of_the_messages_is_owed_those_and_no_others() {
        let producer = Arc::new(ProducerProgress::default());
        producer.sent.add(8);
        let mut sources = Sources::new(0, 1, 1);
        sources.share = Share { first: 1, one_in: 3 };
        let queue = QueueChecker::new("q", sources, &[producer], 1, false);
        assert_eq!(verdict(&queue, &[&[1, 2, 7]]), [1, 0, 0, 1]);
    }

    #[test]
    fn a_consumer_that_leaves_early_misses_only_what_it_skipped() {
        let queue = queue(1);
        queue.note_consumer_finished();
        assert_eq!(verdict(&queue, &[&[0, 2]]), [1, 0, 0, 0]);
    }
}
