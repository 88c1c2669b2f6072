//! Finds lost, duplicated and reordered messages. All threads of a run share this record of what each producer has sent
//! and what has come out of each queue.
//!
//! A message is counted before it is written, so no consumer can see one that the checker does not know. Consumers lock
//! a queue once per batch; producers only read atomics.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::Stats;
use crate::flow_record::{Arrival, FlowRecord};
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
        self.set(self.get() + amount);
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Release);
    }
}

/// The counters of one producer. They have cache lines of their own, because other threads write the neighbouring
/// producers' counters.
#[derive(Default)]
#[repr(align(128))]
pub struct ProducerProgress {
    /// How many messages the broker has to deliver. Those of a transaction count from its commit.
    pub sent: Counter,
    /// How many of the sent messages the socket has taken.
    pub written: Counter,
    /// How many messages have been acked, nacked, committed or replied to, or went with a connection.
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
    records: Mutex<Vec<FlowRecord>>,
    /// The number of deliveries, including messages that this run did not send.
    deliveries: AtomicU64,
    consumers: usize,
    finished_consumers: AtomicUsize,
    /// Messages on their way to a consumer that leaves are requeued, and not always flagged as redelivered. So another
    /// consumer may get them late.
    keeps_order: AtomicBool,
    autoack: bool,
}

/// The messages from one producer to one queue.
struct ProducerFlow {
    producer: Arc<ProducerProgress>,
    share: Share,
    /// How many have arrived or are in doubt.
    accounted_for: Counter,
}

/// Deliveries in a row whose stamps differ only by consecutive sequence numbers. At full speed these rows are long, and
/// each is timed and checked in one step.
struct DeliveryRow {
    first: Stamp,
    count: u32,
    redelivered: bool,
}

/// One consumer's view of one queue. It collects the deliveries of a turn.
pub struct Subscription<'a> {
    queue: &'a QueueChecker,
    /// For each producer, the next position that this consumer may see.
    next_positions: Vec<u64>,
    rows: Vec<DeliveryRow>,
    /// How many messages were not sent by this run. They only show that the queue makes progress.
    foreign: u64,
}

impl<'a> Subscription<'a> {
    pub fn new(queue: &'a QueueChecker) -> Self {
        Self { queue, next_positions: vec![0; queue.flows.len()], rows: Vec::new(), foreign: 0 }
    }

    pub fn queue(&self) -> &'a QueueChecker {
        self.queue
    }

    #[inline(always)]
    pub fn add(&mut self, stamp: Stamp, redelivered: bool) {
        match self.rows.last_mut() {
            Some(row) if row.stamp(row.count) == stamp && row.redelivered == redelivered => row.count += 1,
            _ => self.rows.push(DeliveryRow { first: stamp, count: 1, redelivered }),
        }
    }

    pub fn add_foreign(&mut self) {
        self.foreign += 1;
    }

    /// Counts, times and checks the deliveries since the last call.
    pub fn check(&mut self, now_ns: u64, stats: &mut Stats) {
        if self.rows.is_empty() && self.foreign == 0 {
            return;
        }
        let mut received = self.foreign;
        for rows in self.rows.chunk_by(|a, b| a.first.intended_ns == b.first.intended_ns) {
            let count = count_of(rows);
            stats.latency.record(rows[0].first.age_ns(now_ns), count);
            received += count;
        }
        stats.received += received;
        stats.foreign += std::mem::take(&mut self.foreign);
        self.queue.deliveries.fetch_add(received, Release);
        self.queue.record(&self.rows, &mut self.next_positions, stats);
        self.rows.clear();
    }
}

impl DeliveryRow {
    #[inline(always)]
    fn stamp(&self, index: u32) -> Stamp {
        Stamp { sequence: self.first.sequence.wrapping_add(index), ..self.first }
    }
}

fn count_of(rows: &[DeliveryRow]) -> u64 {
    rows.iter().map(|row| u64::from(row.count)).sum()
}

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
            accounted_for: Counter::default(),
        };
        Self {
            name: name.into(),
            sources,
            flows: sources.iter().map(flow).collect(),
            records: Mutex::new(sources.iter().map(|_| FlowRecord::default()).collect()),
            deliveries: AtomicU64::new(0),
            consumers,
            finished_consumers: AtomicUsize::new(0),
            keeps_order: AtomicBool::new(true),
            autoack,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    fn records(&self) -> MutexGuard<'_, Vec<FlowRecord>> {
        self.records.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Checks one consumer's deliveries, in the order of their arrival.
    fn record(&self, rows: &[DeliveryRow], next_positions: &mut [u64], stats: &mut Stats) {
        let keeps_order = self.keeps_order.load(Acquire);
        let mut records = self.records();
        for rows in rows.chunk_by(|a, b| a.first.producer == b.first.producer) {
            let Some(source) = self.sources.position(rows[0].first.producer) else {
                stats.wrong += count_of(rows);
                continue;
            };
            let (flow, record, next) = (&self.flows[source], &mut records[source], &mut next_positions[source]);
            let sent = flow.producer.sent.get();
            for row in rows {
                if let Some(first) = row.first.sequence_among(sent).filter(|_| flow.share.is_all() && !row.redelivered)
                    && let end = first + u64::from(row.count)
                    && end <= sent
                    && record.append(first..end)
                {
                    *next = end;
                    continue;
                }
                for index in 0..row.count {
                    let sequence = row.stamp(index).sequence_among(sent);
                    let Some(position) = sequence.and_then(|sequence| flow.share.position(sequence)) else {
                        stats.wrong += 1;
                        continue;
                    };
                    match record.record(position, row.redelivered) {
                        Arrival::First if position >= *next => *next = position + 1,
                        Arrival::First => stats.reordered += u64::from(keeps_order && !row.redelivered),
                        Arrival::OutOfDoubt => {}
                        Arrival::Redelivery => stats.redelivered += 1,
                        Arrival::Duplicate => stats.duplicated += 1,
                    }
                }
            }
            flow.accounted_for.set(record.accounted_for());
        }
    }

    /// Notes that a consumer has reached its `--cmessages` count.
    pub fn note_consumer_finished(&self) {
        self.keeps_order.store(false, Release);
        self.finished_consumers.fetch_add(1, Release);
    }

    pub fn note_consumer_disconnected(&self) {
        if self.consumers > 1 {
            self.keeps_order.store(false, Release);
        }
    }

    /// Notes that these messages of a producer need not arrive.
    pub fn note_in_doubt(&self, producer: u16, sequences: &[Range<u64>]) {
        let Some(source) = self.sources.position(producer) else { return };
        let (flow, record) = (&self.flows[source], &mut self.records()[source]);
        record.add_doubt(sequences.iter().map(|range| flow.share.of(range.start)..flow.share.of(range.end)));
        flow.accounted_for.set(record.accounted_for());
    }

    /// Notes that no message that has been sent so far needs to arrive.
    pub fn note_all_in_doubt(&self) {
        for (producer, flow) in self.sources.iter().zip(&self.flows) {
            self.note_in_doubt(producer, &[Range { start: 0, end: flow.producer.sent.get() }]);
        }
    }

    /// How many messages are in doubt and have not arrived.
    pub fn in_doubt(&self) -> u64 {
        self.records().iter().map(FlowRecord::in_doubt).sum()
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
        let records = self.records();
        let flows = self.flows.iter().zip(records.iter());
        flows.map(|(flow, record)| record.skipped().saturating_sub(flow.producer.nacked.get())).sum()
    }
}

impl ProducerFlow {
    fn outstanding(&self) -> u64 {
        let settled = self.accounted_for.get() + self.producer.nacked.get();
        self.share.of(self.producer.sent.get()).saturating_sub(settled)
    }
}

/// The progress of every producer, and the checker of every queue that has consumers.
pub struct DeliveryChecker {
    /// The random id in this run's stamps.
    pub run: u32,
    pub producers: Vec<Arc<ProducerProgress>>,
    pub queues: Vec<QueueChecker>,
    disconnected_clients: AtomicUsize,
}

impl DeliveryChecker {
    pub fn new(producers: Vec<Arc<ProducerProgress>>, queues: Vec<QueueChecker>) -> Self {
        Self { run: fastrand::u32(1..), producers, queues, disconnected_clients: AtomicUsize::new(0) }
    }

    pub fn have_producers_finished(&self) -> bool {
        self.producers.iter().all(|producer| producer.finished.load(Acquire))
    }

    pub fn note_disconnected(&self) {
        self.disconnected_clients.fetch_add(1, Release);
    }

    pub fn note_reconnected(&self) {
        self.disconnected_clients.fetch_sub(1, Release);
    }

    /// How many producers and consumers are trying to reconnect.
    pub fn disconnected_clients(&self) -> usize {
        self.disconnected_clients.load(Acquire)
    }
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
            let mut subscription = Subscription::new(queue);
            for &sequence in *sequences {
                subscription.add(Stamp { run: 0, producer: 0, sequence, intended_ns: 0 }, false);
            }
            subscription.check(0, &mut stats);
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
    fn a_message_in_doubt_may_come_late_or_never_but_any_other_is_lost() {
        let queue = queue(1);
        queue.note_in_doubt(0, &[2..3, 3..4]);
        assert_eq!(verdict(&queue, &[&[0, 4, 2]]), [1, 0, 0, 0]);
        assert_eq!(queue.in_doubt(), 1);
    }

    #[test]
    fn a_consumer_that_leaves_early_misses_only_what_it_skipped() {
        let queue = queue(1);
        queue.note_consumer_finished();
        assert_eq!(verdict(&queue, &[&[0, 2]]), [1, 0, 0, 0]);
    }
}
