//! A producer. It fills batches with stamped messages as they fall due, and tracks their confirms, commits or replies.

use std::ops::Range;
use std::sync::atomic::Ordering::Release;

use wire::amqp091::{Method, frame};
use wire::client::amqp091::{Content, Delivery};

use super::batch::Batch;
use super::connection::Role;
use super::error::unexpected;
use super::setup_connection::CHANNEL;
use super::stamp_reader::StampReader;
use crate::delivery_checker::{DeliveryChecker, ProducerProgress, QueueChecker};
use crate::schedule::Schedule;
use crate::stamp::Stamp;
use crate::topology::Topology;
use crate::turn::{Turn, Wake};
use crate::unconfirmed_messages::UnconfirmedMessages;
use crate::variable_value::VariableValue;
use crate::{Error, Stats, Workload};

pub struct Producer<'a> {
    run: u32,
    index: u16,
    progress: &'a ProducerProgress,
    batch: Batch,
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
    /// The RPC reply whose content is arriving. A reply stands in for the confirm of its call.
    reply: Option<StampReader>,
    max_in_flight: Option<u64>,
    /// The queues from which this run consumes the producer's messages.
    queues: Vec<&'a QueueChecker>,
    blocked: bool,
}

impl<'a> Producer<'a> {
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
            batch: Batch::new(workload, &topology.exchange, &topology.routing_keys(index))?,
            sizes: workload.body_sizes(),
            schedule: workload.schedule(index),
            next_sequence: 0,
            first_sequence: 0,
            message_limit: workload.producer_messages.map_or(u64::MAX, u64::from),
            unconfirmed: UnconfirmedMessages::default(),
            max_unconfirmed: workload.max_unanswered().map(u64::from),
            transaction_size: Some(workload.producer_tx_size).filter(|size| *size > 0),
            reply: None,
            max_in_flight: workload.in_flight_per_producer(),
            queues: checker.queues.iter().filter(|queue| queue.has_consumers() && queue.is_fed_by(index)).collect(),
            blocked: false,
        })
    }

    fn room_for_confirms(&self) -> u64 {
        self.max_unconfirmed.map_or(u64::MAX, |max| max - (self.next_sequence - self.progress.answered.get()))
    }

    /// How many more messages `--max-in-flight` allows. The queue that is furthest behind decides.
    fn room_in_flight(&self) -> u64 {
        let in_flight = || self.queues.iter().map(|queue| queue.outstanding_from(self.index)).max().unwrap_or(0);
        self.max_in_flight.map_or(u64::MAX, |max| max.saturating_sub(in_flight()))
    }

    fn take_reply(&mut self, stamp: Option<Stamp>, turn: &mut Turn<'_>) -> Result<(), Error> {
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
    fn take_answer(&mut self, tag: u64, multiple: bool, turn: &mut Turn<'_>) -> Result<u64, Error> {
        let record = |intended_ns| turn.stats.confirm_latency.record(turn.now_ns - intended_ns, 1);
        let count = self.unconfirmed.answer(tag, multiple, record)?;
        self.progress.answered.add(count);
        Ok(count)
    }

    /// Fills the batch with up to `room` messages, as far as they are due and of one size.
    fn publish(&mut self, room: u64, turn: &mut Turn<'_>) -> Wake {
        let first = self.next_sequence;
        let mut wake = Wake { on_flush: true, ..Wake::default() };
        let mut sequence = first;
        while sequence - first < room && !self.batch.is_full() {
            let intended_ns = self.schedule.as_ref().map_or(turn.now_ns, |schedule| schedule.intended_ns(sequence));
            if intended_ns > turn.now_ns {
                wake = Wake { exactly_at: Some(intended_ns), ..Wake::default() };
                break;
            }
            let stamp = Stamp { run: self.run, producer: self.index, sequence: sequence as u32, intended_ns };
            let body_bytes = self.sizes.at(stamp.wrapped_time_ns()) as usize;
            if body_bytes != self.batch.body_bytes() {
                if !self.batch.is_empty() {
                    break;
                }
                self.batch.set_body_bytes(body_bytes);
            }
            self.batch.push(stamp);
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
            frame::put_method(out, CHANNEL, &Method::TxCommit {});
        }
        self.progress.sent.set(self.next_sequence);
    }

    fn set_blocked(&mut self, reason: Option<&str>) {
        self.blocked = reason.is_some();
        *self.progress.blocked() = reason.map(String::from);
    }

    /// The sequence numbers on this connection for which the broker has not taken responsibility.
    fn unanswered(&self) -> Vec<Range<u64>> {
        if self.max_unconfirmed.is_none() {
            return Vec::from([Range { start: self.first_sequence, end: self.next_sequence }]);
        }
        self.unconfirmed.tags().map(|tag| self.first_sequence + tag - 1..self.first_sequence + tag).collect()
    }
}

impl Role for Producer<'_> {
    fn on_connected(&mut self, frame_max: u32) {
        self.batch.set_frame_max(frame_max);
    }

    /// Nothing is sent again. The unanswered messages may or may not arrive.
    fn on_disconnected(&mut self, _: u64, _: &mut Stats) {
        self.progress.sent.set(self.next_sequence);
        let unanswered = self.unanswered();
        for queue in &self.queues {
            queue.note_in_doubt(self.index, &unanswered);
        }
        self.progress.answered.set(self.next_sequence);
        self.first_sequence = self.next_sequence;
        self.unconfirmed = UnconfirmedMessages::default();
        self.set_blocked(None);
        self.on_flushed();
    }

    fn accepts_input(&self, _: &Turn<'_>) -> bool {
        true
    }

    fn on_delivery(&mut self, delivery: Delivery<'_>, turn: &mut Turn<'_>) -> Result<(), Error> {
        self.take_reply(Stamp::of_body(delivery.body), turn)
    }

    fn on_method(&mut self, method: &Method<'_>, turn: &mut Turn<'_>) -> Result<(), Error> {
        match *method {
            Method::BasicAck { delivery_tag, multiple } => {
                turn.stats.confirmed += self.take_answer(delivery_tag, multiple, turn)?;
            }
            Method::BasicNack { delivery_tag, multiple, .. } => {
                let count = self.take_answer(delivery_tag, multiple, turn)?;
                turn.stats.nacked += count;
                self.progress.nacked.add(count);
            }
            // Nothing is published while a commit is open, so it covers all that is unanswered.
            Method::TxCommitOk {} => turn.stats.confirmed += self.take_answer(0, true, turn)?,
            Method::BasicDeliver { .. } => self.reply = Some(StampReader::default()),
            Method::BasicReturn { .. } => turn.stats.returned += 1,
            Method::ConnectionBlocked { reason } => self.set_blocked(Some(reason)),
            Method::ConnectionUnblocked {} => self.set_blocked(None),
            _ => return Err(unexpected(method)),
        }
        Ok(())
    }

    /// Only an RPC reply is read. The content of a returned message is ignored.
    fn on_content(&mut self, content: Content<'_>, turn: &mut Turn<'_>) -> Result<(), Error> {
        let Some(reply) = &mut self.reply else { return Ok(()) };
        reply.push(content);
        if content.is_last() {
            let stamp = reply.stamp();
            self.reply = None;
            self.take_reply(stamp, turn)?;
        }
        Ok(())
    }

    fn on_turn(&mut self, turn: &mut Turn<'_>) -> Wake {
        let left = self.message_limit - self.next_sequence;
        if left == 0 {
            self.release(turn.out);
            self.progress.finished.store(true, Release);
            return Wake::default();
        }
        if self.blocked || !turn.out.is_empty() || !self.batch.is_empty() {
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
        self.release(turn.out);
        wake
    }

    fn batch(&self) -> &[u8] {
        self.batch.as_bytes()
    }

    fn on_flushed(&mut self) {
        self.batch.clear();
        self.progress.written.set(self.progress.sent.get());
    }

    fn drain(&mut self) {
        self.message_limit = self.next_sequence;
    }

    fn before_close(&mut self, out: &mut Vec<u8>) {
        self.drain();
        self.release(out);
    }

    fn wants_to_close(&self) -> bool {
        false
    }
}
