//! A producer. It copies one encoded message into batches, stamps each copy, and tracks the confirms.

use std::sync::atomic::Ordering::Release;

use wire::amqp091::{ContentHeader, DIRECT_REPLY_TO, Method, Properties, frame};
use wire::client::amqp091::{ChannelWriter, Content};

use crate::connection::{Confirm, Role, Turn, Wake};
use crate::delivery_checker::{DeliveryChecker, ProducerProgress, QueueChecker};
use crate::schedule::Schedule;
use crate::setup_connection::{CHANNEL, SetupConnection};
use crate::stamp::{Stamp, StampReader};
use crate::topology::Topology;
use crate::unconfirmed_messages::UnconfirmedMessages;
use crate::{Error, Flag, Workload, rpc};

const BATCH_BYTES: usize = 128 << 10;

pub struct Producer<'a> {
    run: u32,
    index: u16,
    progress: &'a ProducerProgress,
    template: MessageTemplate,
    schedule: Option<Schedule>,
    /// How many messages to send in all.
    message_limit: u64,
    unconfirmed: UnconfirmedMessages,
    max_unconfirmed: Option<u64>,
    /// The RPC reply whose content is arriving. A reply stands in for the confirm of its call.
    reply: Option<StampReader>,
    max_in_flight: Option<u64>,
    /// The queues from which this run consumes the producer's messages.
    queues: Vec<&'a QueueChecker>,
    blocked: bool,
    returned: u64,
}

/// The encoded frames of a message, which are copied for each publish.
struct MessageTemplate {
    /// The method frame for each routing key. They are used in turn.
    publishes: Vec<Vec<u8>>,
    next_publish: usize,
    content: Vec<u8>,
    stamp_offset: usize,
}

impl MessageTemplate {
    fn new(workload: &Workload, exchange: &str, routing_keys: &[String], frame_max: u32) -> Self {
        let publish = |routing_key: &String| {
            let method = Method::BasicPublish {
                exchange: exchange.as_bytes(),
                routing_key: routing_key.as_bytes(),
                mandatory: workload.flags.contains(&Flag::Mandatory),
                immediate: false,
            };
            let mut bytes = Vec::new();
            frame::put_method(&mut bytes, CHANNEL, &method);
            bytes
        };
        let properties = Properties {
            delivery_mode: workload.is_persistent().then_some(2),
            reply_to: workload.rpc.map(|_| DIRECT_REPLY_TO.as_bytes()),
            ..Properties::default()
        };
        // Random, so that nothing on the way gains from compressing it.
        let mut body = vec![0; workload.body_bytes()];
        fastrand::fill(&mut body);

        let properties = properties.to_bytes();
        let mut content = Vec::new();
        ChannelWriter::new(&mut content, CHANNEL, frame_max).content(&properties, &body);
        let header_frame_bytes = frame::OVERHEAD_BYTES + ContentHeader::FIXED_BYTES + properties.len();
        let stamp_offset = header_frame_bytes + frame::HEAD_BYTES;
        Self { publishes: routing_keys.iter().map(publish).collect(), next_publish: 0, content, stamp_offset }
    }

    fn bytes(&self) -> usize {
        self.publishes[self.next_publish].len() + self.content.len()
    }

    #[inline]
    fn put(&mut self, out: &mut Vec<u8>, stamp: Stamp) {
        out.extend_from_slice(&self.publishes[self.next_publish]);
        self.next_publish = if self.next_publish + 1 == self.publishes.len() { 0 } else { self.next_publish + 1 };
        let offset = out.len() + self.stamp_offset;
        out.extend_from_slice(&self.content);
        out[offset..offset + Stamp::BYTES].copy_from_slice(&stamp.to_bytes());
    }
}

impl<'a> Producer<'a> {
    pub fn start(
        setup: &mut SetupConnection,
        index: u16,
        workload: &Workload,
        topology: &Topology,
        checker: &'a DeliveryChecker,
    ) -> Result<Self, Error> {
        if workload.confirm.is_some() {
            setup.call(&Method::ConfirmSelect { nowait: false })?;
        }
        if workload.rpc.is_some() {
            rpc::consume_replies(setup)?;
        }
        Ok(Self {
            run: checker.run,
            index,
            progress: &checker.producers[usize::from(index)],
            template: MessageTemplate::new(
                workload,
                &topology.exchange,
                &topology.routing_keys(index),
                setup.frame_max(),
            ),
            schedule: workload.rate.map(|rate| Schedule::new(rate, index, workload.producers)),
            message_limit: workload.producer_messages.map_or(u64::MAX, u64::from),
            unconfirmed: UnconfirmedMessages::default(),
            max_unconfirmed: workload.max_unanswered().map(u64::from),
            reply: None,
            max_in_flight: workload.in_flight_per_producer(),
            queues: checker.queues.iter().filter(|queue| queue.has_consumers() && queue.is_fed_by(index)).collect(),
            blocked: false,
            returned: 0,
        })
    }

    fn room_for_confirms(&self) -> u64 {
        self.max_unconfirmed.map_or(u64::MAX, |max| max - (self.progress.sent.get() - self.progress.answered.get()))
    }

    /// How many more messages `--max-in-flight` allows. The queue that is furthest behind decides.
    fn room_in_flight(&self) -> u64 {
        let in_flight = || self.queues.iter().map(|queue| queue.outstanding_from(self.index)).max().unwrap_or(0);
        self.max_in_flight.map_or(u64::MAX, |max| max.saturating_sub(in_flight()))
    }

    fn take_reply(&mut self, stamp: Stamp, turn: &mut Turn<'_>) -> Result<(), Error> {
        let unexpected_reply = || Error::Unexpected("reply to no open call");
        let is_ours = (stamp.run, stamp.producer) == (self.run, self.index);
        let sequence =
            stamp.sequence_among(self.progress.sent.get()).filter(|_| is_ours).ok_or_else(unexpected_reply)?;
        let record = |intended_ns| turn.stats.round_trip.record(turn.now_ns - intended_ns, 1);
        self.unconfirmed.answer(sequence + 1, false, record).map_err(|_| unexpected_reply())?;
        turn.stats.replied += 1;
        self.progress.answered.add(1);
        Ok(())
    }

    /// Sends one batch of up to `room` messages, as far as they are due.
    fn publish(&mut self, room: u64, turn: &mut Turn<'_>) -> Wake {
        let first = self.progress.sent.get();
        let end = first + room.min(BATCH_BYTES.div_ceil(self.template.bytes()) as u64);
        let mut wake = Wake { on_flush: true, ..Wake::default() };
        let mut sequence = first;
        while sequence < end {
            let intended_ns = self.schedule.map_or(turn.now_ns, |schedule| schedule.intended_ns(sequence));
            if intended_ns > turn.now_ns {
                wake = Wake { exactly_at: Some(intended_ns), ..Wake::default() };
                break;
            }
            let stamp = Stamp { run: self.run, producer: self.index, sequence: sequence as u32, intended_ns };
            self.template.put(turn.out, stamp);
            if self.max_unconfirmed.is_some() {
                self.unconfirmed.push(intended_ns);
            }
            if self.schedule.is_some() {
                turn.stats.send_delay.record(turn.now_ns - intended_ns, 1);
            }
            sequence += 1;
        }
        self.progress.sent.add(sequence - first);
        turn.stats.sent += sequence - first;
        wake
    }
}

impl Role for Producer<'_> {
    fn accepts_input(&self, _: &Turn<'_>) -> bool {
        true
    }

    fn on_method(&mut self, method: &Method<'_>) -> Result<(), Error> {
        match *method {
            Method::BasicDeliver { .. } => self.reply = Some(StampReader::default()),
            Method::BasicReturn { .. } => self.returned += 1,
            Method::ConnectionBlocked { reason } => {
                self.blocked = true;
                *self.progress.blocked() = Some(reason.into());
            }
            Method::ConnectionUnblocked {} => {
                self.blocked = false;
                *self.progress.blocked() = None;
            }
            other => return Err(Error::from_method(other)),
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

    fn on_confirm(&mut self, Confirm { tag, multiple, is_ack }: Confirm, turn: &mut Turn<'_>) -> Result<(), Error> {
        let latency = &mut turn.stats.confirm_latency;
        let count =
            self.unconfirmed.answer(tag, multiple, |intended_ns| latency.record(turn.now_ns - intended_ns, 1))?;
        if is_ack {
            turn.stats.confirmed += count;
        } else {
            turn.stats.nacked += count;
            self.progress.nacked.add(count);
        }
        self.progress.answered.add(count);
        Ok(())
    }

    fn on_turn(&mut self, turn: &mut Turn<'_>) -> Wake {
        turn.stats.returned += std::mem::take(&mut self.returned);
        let left = self.message_limit - self.progress.sent.get();
        if left == 0 {
            self.progress.finished.store(true, Release);
            return Wake::default();
        }
        if self.blocked || !turn.out.is_empty() {
            return Wake { on_flush: true, ..Wake::default() };
        }
        match (self.room_for_confirms(), self.room_in_flight()) {
            (0, _) => Wake::default(),
            (_, 0) => Wake { on_arrival: true, ..Wake::default() },
            (confirms, in_flight) => self.publish(left.min(confirms).min(in_flight), turn),
        }
    }

    fn on_flushed(&mut self) {
        self.progress.written.add(self.progress.sent.get() - self.progress.written.get());
    }

    fn drain(&mut self) {
        self.message_limit = self.progress.sent.get();
    }

    fn before_close(&mut self, _: &mut Vec<u8>) {
        self.drain();
    }

    fn wants_to_close(&self) -> bool {
        false
    }
}
