//! The account of a run, shared by its threads: what each producer has sent, and what has come out of each queue.
//!
//! A message is entered before it is written, so no consumer can see one that the ledger does not know. Consumers
//! lock a queue once per batch; producers only read atomics.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::Tally;
use crate::arrivals::Arrivals;
use crate::stamp::Stamp;
use crate::topology::{Share, Sources};

/// A number with one writer at a time.
#[derive(Default)]
pub struct Count(AtomicU64);

impl Count {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Acquire)
    }

    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.store(self.get() + amount, Release);
    }
}

/// On cache lines of its own, because neighbours are written by other threads.
#[derive(Default)]
#[repr(align(128))]
pub struct ProducerAccount {
    pub sent: Count,
    /// Those of `sent` that the socket has taken.
    pub written: Count,
    /// Acked or nacked.
    pub answered: Count,
    pub nacked: Count,
    /// Set once `sent` is final.
    pub finished: AtomicBool,
    blocked: Mutex<Option<String>>,
}

impl ProducerAccount {
    /// Why the broker has blocked the producer, if it has.
    pub fn blocked(&self) -> MutexGuard<'_, Option<String>> {
        self.blocked.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct QueueAccount {
    name: String,
    sources: Sources,
    /// One for each source.
    streams: Vec<Stream>,
    arrivals: Mutex<Vec<Arrivals>>,
    /// Of anybody's messages.
    deliveries: AtomicU64,
    consumers: usize,
    departed: AtomicUsize,
    autoack: bool,
}

struct Stream {
    producer: Arc<ProducerAccount>,
    share: Share,
    arrived: Count,
}

/// A message of this run, as a consumer saw it.
#[derive(Clone, Copy)]
pub struct Delivery {
    pub stamp: Stamp,
    pub redelivered: bool,
}

/// How far one consumer has come in each stream of one queue.
pub struct Cursor(Vec<u64>);

impl QueueAccount {
    pub fn new(
        name: &str,
        sources: Sources,
        producers: &[Arc<ProducerAccount>],
        consumers: usize,
        autoack: bool,
    ) -> Self {
        let stream = |index| Stream {
            producer: Arc::clone(&producers[usize::from(index)]),
            share: sources.share,
            arrived: Count::default(),
        };
        Self {
            name: name.into(),
            sources,
            streams: sources.iter().map(stream).collect(),
            arrivals: Mutex::new(sources.iter().map(|_| Arrivals::default()).collect()),
            deliveries: AtomicU64::new(0),
            consumers,
            departed: AtomicUsize::new(0),
            autoack,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn cursor(&self) -> Cursor {
        Cursor(vec![0; self.streams.len()])
    }

    /// Checks what one consumer got, in the order in which it did. The `foreign` ones only show that the queue moves.
    pub fn record(&self, deliveries: &[Delivery], foreign: u64, cursor: &mut Cursor, tally: &mut Tally) {
        self.deliveries.fetch_add(deliveries.len() as u64 + foreign, Release);
        // What was on its way to a consumer that left goes back into the queue, not always flagged as redelivered.
        let keeps_order = self.departed.load(Acquire) == 0;
        let mut arrivals = self.arrivals.lock().unwrap_or_else(PoisonError::into_inner);
        for batch in deliveries.chunk_by(|a, b| a.stamp.producer == b.stamp.producer) {
            let Some(position) = self.sources.position(batch[0].stamp.producer) else {
                tally.wrong += batch.len() as u64;
                continue;
            };
            let (stream, arrivals, next) = (&self.streams[position], &mut arrivals[position], &mut cursor.0[position]);
            let (sent, before) = (stream.producer.sent.get(), arrivals.distinct());
            for delivery in batch {
                match delivery.stamp.sequence_among(sent).and_then(|sequence| stream.share.position(sequence)) {
                    None => tally.wrong += 1,
                    Some(sequence) if !arrivals.record(sequence) => tally.duplicated += 1,
                    Some(sequence) if sequence >= *next => *next = sequence + 1,
                    Some(_) => tally.reordered += u64::from(keeps_order && !delivery.redelivered),
                }
            }
            stream.arrived.add(arrivals.distinct() - before);
        }
    }

    /// A consumer has taken all the messages that it was to take.
    pub fn depart(&self) {
        self.departed.fetch_add(1, Release);
    }

    pub fn has_consumers(&self) -> bool {
        self.departed.load(Acquire) < self.consumers
    }

    /// Whether all that goes in has to come out. A consumer that leaves without acks takes messages with it.
    fn is_drained(&self) -> bool {
        if self.autoack { self.consumers > 0 && self.departed.load(Acquire) == 0 } else { self.has_consumers() }
    }

    pub fn deliveries(&self) -> u64 {
        self.deliveries.load(Acquire)
    }

    pub fn is_fed_by(&self, producer: u16) -> bool {
        self.sources.position(producer).is_some()
    }

    /// How many messages this producer has sent since the last that the consumers got.
    pub fn owed_from(&self, producer: u16) -> u64 {
        let position = self.sources.position(producer).filter(|_| self.is_drained());
        position.map_or(0, |position| self.streams[position].owed() * self.sources.share.one_in)
    }

    pub fn owed(&self) -> u64 {
        if self.is_drained() { self.streams.iter().map(Stream::owed).sum() } else { 0 }
    }

    /// Meaningful once the queue has been given the time to deliver.
    pub fn lost(&self) -> u64 {
        if self.is_drained() || self.consumers != 1 {
            return self.owed();
        }
        // The rest is still in the queue, but an only consumer should have seen no gap.
        let arrivals = self.arrivals.lock().unwrap_or_else(PoisonError::into_inner);
        let streams = self.streams.iter().zip(arrivals.iter());
        streams.map(|(stream, arrivals)| arrivals.skipped().saturating_sub(stream.producer.nacked.get())).sum()
    }
}

impl Stream {
    fn owed(&self) -> u64 {
        let settled = self.arrived.get() + self.producer.nacked.get();
        self.share.of(self.producer.sent.get()).saturating_sub(settled)
    }
}

pub struct Ledger {
    /// What this run's stamps carry.
    pub run: u32,
    pub producers: Vec<Arc<ProducerAccount>>,
    pub queues: Vec<QueueAccount>,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A queue to which one producer has sent five messages.
    fn queue(consumers: usize) -> QueueAccount {
        let producer = Arc::new(ProducerAccount::default());
        producer.sent.add(5);
        QueueAccount::new("q", Sources::new(0, 1, 1), &[producer], consumers, false)
    }

    /// Hands each consumer its sequence numbers, and returns how many were lost, duplicated, reordered and wrong.
    fn verdict(queue: &QueueAccount, consumers: &[&[u32]]) -> [u64; 4] {
        let mut tally = Tally::default();
        for sequences in consumers {
            let stamps = sequences.iter().map(|&sequence| Stamp { run: 0, producer: 0, sequence, intended_ns: 0 });
            let deliveries: Vec<_> = stamps.map(|stamp| Delivery { stamp, redelivered: false }).collect();
            queue.record(&deliveries, 0, &mut queue.cursor(), &mut tally);
        }
        [queue.lost(), tally.duplicated, tally.reordered, tally.wrong]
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
        let producer = Arc::new(ProducerAccount::default());
        producer.sent.add(8);
        let mut sources = Sources::new(0, 1, 1);
        sources.share = Share { first: 1, one_in: 3 };
        let queue = QueueAccount::new("q", sources, &[producer], 1, false);
        assert_eq!(verdict(&queue, &[&[1, 2, 7]]), [1, 0, 0, 1]);
    }

    #[test]
    fn a_consumer_that_leaves_early_misses_only_what_it_skipped() {
        let queue = queue(1);
        queue.depart();
        assert_eq!(verdict(&queue, &[&[0, 2]]), [1, 0, 0, 0]);
    }
}
