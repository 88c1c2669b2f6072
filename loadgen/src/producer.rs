//! A producer. It fills batches with stamped messages as they fall due, and tracks their confirms, commits or replies.

use std::ops::{Range, RangeInclusive};
use std::sync::atomic::Ordering::Release;

use crate::connection::Role;
use crate::delivery_checker::{DeliveryChecker, ProducerProgress, QueueChecker};
use crate::endpoint::{Endpoint, Input, Publisher};
use crate::schedule::Schedule;
use crate::stamp::Stamp;
use crate::topology::Topology;
use crate::turn::{Turn, Wake};
use crate::unconfirmed_messages::UnconfirmedMessages;
use crate::variable_value::VariableValue;
use crate::{Error, Stats, Workload};

/// A producer counts as blocked once it has had no credit for this long. Shorter waits are normal flow control.
const BLOCKED_AFTER_NS: u64 = 1_000_000_000;

/// What a broker says about a published message.
#[derive(Clone, Copy)]
pub enum Answer {
    Ack,
    /// An ack for a mandatory message that no queue took.
    Return,
    Nack,
}

pub struct Producer<'a, E: Endpoint> {
    run: u32,
    index: u16,
    progress: &'a ProducerProgress,
    publisher: E::Publisher,
    sizes: VariableValue,
    schedule: Option<Schedule>,
    /// The next sequence number. It is ahead of `progress.sent` by the messages of the open transaction.
    next_sequence: u64,
    /// The sequence number of the first message on this connection.
    first_sequence: u64,
    /// How many messages to send in all.
    message_limit: u64,
    unconfirmed: UnconfirmedMessages,
    max_unconfirmed: Option<u64>,
    transaction_size: Option<u64>,
    max_in_flight: Option<u64>,
    /// The queues from which this run consumes the producer's messages.
    queues: Vec<&'a QueueChecker>,
    blocked: bool,
    without_credit_since_ns: Option<u64>,
}

impl<'a, E: Endpoint> Producer<'a, E> {
    pub fn new(
        index: u16,
        workload: &Workload,
        topology: &Topology,
        checker: &'a DeliveryChecker,
    ) -> Result<Self, Error> {
        Ok(Self {
            run: checker.run,
            index,
            progress: &checker.producers[usize::from(index)],
            publisher: E::Publisher::new(workload, &topology.exchange, &topology.routing_keys(index))?,
            sizes: workload.body_sizes(),
            schedule: workload.schedule(index),
            next_sequence: 0,
            first_sequence: 0,
            message_limit: workload.producer_messages.map_or(u64::MAX, u64::from),
            unconfirmed: UnconfirmedMessages::default(),
            max_unconfirmed: workload.max_unanswered().map(u64::from),
            transaction_size: Some(workload.producer_tx_size).filter(|size| *size > 0),
            max_in_flight: workload.in_flight_per_producer(),
            queues: checker.queues.iter().filter(|queue| queue.has_consumers() && queue.is_fed_by(index)).collect(),
            blocked: false,
            without_credit_since_ns: None,
        })
    }

    pub fn publisher(&mut self) -> &mut E::Publisher {
        &mut self.publisher
    }

    fn room_for_confirms(&self) -> u64 {
        self.max_unconfirmed.map_or(u64::MAX, |max| max - (self.next_sequence - self.progress.answered.get()))
    }

    /// How many more messages `--max-in-flight` allows. The queue that is furthest behind decides.
    fn room_in_flight(&self) -> u64 {
        let in_flight = || self.queues.iter().map(|queue| queue.outstanding_from(self.index)).max().unwrap_or(0);
        self.max_in_flight.map_or(u64::MAX, |max| max.saturating_sub(in_flight()))
    }

    /// A reply stands in for the confirm of its call.
    pub fn take_reply(&mut self, stamp: Option<Stamp>, turn: &mut Turn<'_>) -> Result<(), Error> {
        let unexpected_reply = || Error::Unexpected("reply to no open call");
        let ours = stamp.filter(|stamp| (stamp.run, stamp.producer) == (self.run, self.index));
        let sequence = ours.and_then(|stamp| stamp.sequence_among(self.next_sequence)).ok_or_else(unexpected_reply)?;
        let record = |intended_ns| turn.stats.round_trip.record(turn.now_ns - intended_ns, 1);
        self.unconfirmed.answer(sequence + 1, false, record).map_err(|_| unexpected_reply())?;
        turn.stats.replied += 1;
        self.progress.answered.add(1);
        Ok(())
    }

    /// Times the messages that an ack, a nack or a commit answers, and counts them.
    pub fn take_answer(&mut self, answer: Answer, tag: u64, multiple: bool, turn: &mut Turn<'_>) -> Result<(), Error> {
        let record = |intended_ns| turn.stats.confirm_latency.record(turn.now_ns - intended_ns, 1);
        let count = self.unconfirmed.answer(tag, multiple, record)?;
        self.count_answers(answer, count, turn.stats);
        Ok(())
    }

    /// Times and counts those messages with these tags that had no answer yet.
    pub fn take_answers(&mut self, answer: Answer, tags: RangeInclusive<u64>, turn: &mut Turn<'_>) {
        let record = |intended_ns| turn.stats.confirm_latency.record(turn.now_ns - intended_ns, 1);
        let count = self.unconfirmed.answer_range(tags, record);
        self.count_answers(answer, count, turn.stats);
    }

    fn count_answers(&self, answer: Answer, count: u64, stats: &mut Stats) {
        self.progress.answered.add(count);
        match answer {
            Answer::Ack => stats.confirmed += count,
            Answer::Return => {
                stats.confirmed += count;
                stats.returned += count;
            }
            Answer::Nack => {
                stats.nacked += count;
                self.progress.nacked.add(count);
            }
        }
    }

    /// Fills the batch with up to `room` messages, as far as they are due and of one size.
    fn publish(&mut self, room: u64, turn: &mut Turn<'_>) -> Wake {
        let first = self.next_sequence;
        let mut wake = Wake { on_flush: true, ..Wake::default() };
        let mut sequence = first;
        while sequence - first < room && !self.publisher.is_full() {
            let intended_ns = self.schedule.as_ref().map_or(turn.now_ns, |schedule| schedule.intended_ns(sequence));
            if intended_ns > turn.now_ns {
                wake = Wake { exactly_at: Some(intended_ns), ..Wake::default() };
                break;
            }
            let stamp = Stamp { run: self.run, producer: self.index, sequence: sequence as u32, intended_ns };
            let body_bytes = self.sizes.at(stamp.wrapped_time_ns()) as usize;
            if body_bytes != self.publisher.body_bytes() {
                if !self.publisher.is_empty() {
                    break;
                }
                self.publisher.set_body_bytes(body_bytes);
            }
            self.publisher.push(stamp);
            if self.max_unconfirmed.is_some() {
                self.unconfirmed.push(intended_ns);
            }
            if self.schedule.is_some() {
                turn.stats.send_delay.record(turn.now_ns - intended_ns, 1);
            }
            sequence += 1;
        }
        self.next_sequence = sequence;
        turn.stats.sent += sequence - first;
        wake
    }

    /// Tells the checker of the messages that the broker now has to deliver. Those of a transaction count from its
    /// commit, which is sent when the transaction is full or the last.
    fn release(&mut self, out: &mut Vec<u8>) {
        let held = self.next_sequence - self.progress.sent.get();
        if let Some(size) = self.transaction_size {
            if held == 0 || held < size && self.next_sequence < self.message_limit {
                return;
            }
            self.publisher.commit(out);
        }
        self.progress.sent.set(self.next_sequence);
    }

    pub fn set_blocked(&mut self, reason: Option<&str>) {
        self.blocked = reason.is_some();
        *self.progress.blocked() = reason.map(String::from);
    }

    fn produce(&mut self, turn: &mut Turn<'_>) -> Wake {
        let left = self.message_limit - self.next_sequence;
        if left == 0 {
            self.release(turn.out);
            self.progress.finished.store(true, Release);
            return Wake { on_flush: !self.publisher.is_empty(), ..Wake::default() };
        }
        if self.blocked || !turn.out.is_empty() || !self.publisher.is_empty() {
            return Wake { on_flush: true, ..Wake::default() };
        }
        let room = left.min(self.room_for_confirms());
        if room == 0 {
            return Wake::default();
        }
        let room = room.min(self.room_in_flight());
        if room == 0 {
            return Wake { on_arrival: true, ..Wake::default() };
        }
        let wake = self.publish(room, turn);
        self.publisher.apply_flow_control(turn.out);
        self.release(turn.out);
        wake
    }

    /// Counts the producer as blocked while the broker withholds credit, so that the watchdog finds a stall.
    fn watch_credit(&mut self, now_ns: u64) -> Wake {
        if !self.publisher.lacks_credit() || self.next_sequence == self.message_limit {
            if self.without_credit_since_ns.take().is_some() && self.blocked {
                self.set_blocked(None);
            }
            return Wake::default();
        }
        let blocked_at_ns = *self.without_credit_since_ns.get_or_insert(now_ns) + BLOCKED_AFTER_NS;
        if now_ns < blocked_at_ns {
            return Wake::roughly(blocked_at_ns);
        }
        self.set_blocked(Some("no link credit, or no room in the session window"));
        Wake::default()
    }

    /// Whether the producer has consumers in this run, and they have all left or have got all that it will send.
    pub fn is_no_longer_needed(&self) -> bool {
        let has_sent_all = self.next_sequence == self.message_limit;
        let is_served =
            |queue: &&QueueChecker| !queue.has_consumers() || has_sent_all && queue.outstanding_from(self.index) == 0;
        !self.queues.is_empty() && self.queues.iter().all(is_served)
    }

    /// Stops for good, because the broker takes no more messages.
    pub fn give_up(&mut self) {
        self.drain();
        self.abandon_unanswered();
    }

    /// Nothing is sent again. The unanswered messages may or may not arrive.
    fn abandon_unanswered(&mut self) {
        self.progress.sent.set(self.next_sequence);
        let unanswered = self.unanswered();
        for queue in &self.queues {
            queue.note_in_doubt(self.index, &unanswered);
        }
        self.progress.answered.set(self.next_sequence);
        self.progress.written.set(self.next_sequence);
        self.first_sequence = self.next_sequence;
        self.unconfirmed = UnconfirmedMessages::default();
        self.without_credit_since_ns = None;
        self.set_blocked(None);
    }

    /// The sequence numbers on this connection for which the broker has not taken responsibility.
    fn unanswered(&self) -> Vec<Range<u64>> {
        if self.max_unconfirmed.is_none() {
            return Vec::from([Range { start: self.first_sequence, end: self.next_sequence }]);
        }
        self.unconfirmed.tags().map(|tag| self.first_sequence + tag - 1..self.first_sequence + tag).collect()
    }
}

impl<E: Endpoint> Role for Producer<'_, E> {
    type Endpoint = E;

    fn on_connected(&mut self, negotiated: E::Negotiated) {
        self.publisher.on_connected(negotiated);
    }

    fn on_disconnected(&mut self, _: u64, _: &mut Stats) {
        self.abandon_unanswered();
    }

    fn accepts_input(&self, _: &Turn<'_>) -> bool {
        true
    }

    fn next_input(&mut self, endpoint: &mut E, turn: &mut Turn<'_>) -> Result<Input, Error> {
        endpoint.next_for_producer(self, turn)
    }

    fn on_turn(&mut self, turn: &mut Turn<'_>) -> Wake {
        self.publisher.apply_flow_control(turn.out);
        self.watch_credit(turn.now_ns).or(self.produce(turn))
    }

    fn batch(&self) -> &[u8] {
        self.publisher.as_bytes()
    }

    fn on_flushed(&mut self) {
        self.publisher.on_written();
        if self.publisher.is_empty() {
            self.progress.written.set(self.progress.sent.get());
        }
    }

    fn drain(&mut self) {
        self.message_limit = self.next_sequence;
    }

    fn close(&mut self, out: &mut Vec<u8>) {
        self.drain();
        self.release(out);
        self.publisher.close(out);
    }

    fn wants_to_close(&self) -> bool {
        false
    }
}
