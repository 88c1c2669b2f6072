//! A producer: copies one encoded message into batches, stamps each copy, and follows up the confirms.

use std::sync::atomic::Ordering::Release;

use wire::amqp091::{ContentHeader, DIRECT_REPLY_TO, Method, Properties, frame};
use wire::client::amqp091::{ChannelWriter, Content};

use crate::confirms::Confirms;
use crate::connection::{Role, Turn, Wake};
use crate::ledger::{Ledger, ProducerAccount, QueueAccount};
use crate::schedule::Schedule;
use crate::session::{CHANNEL, Session};
use crate::stamp::{Stamp, StampReader};
use crate::topology::Topology;
use crate::{Error, Flag, Workload, rpc};

const BATCH_BYTES: usize = 128 << 10;

pub struct Producer<'a> {
    run: u32,
    index: u16,
    account: &'a ProducerAccount,
    template: Template,
    schedule: Option<Schedule>,
    /// How many messages to send in all.
    quota: u64,
    confirms: Confirms,
    max_unconfirmed: Option<u64>,
    /// The RPC reply whose content is arriving. A reply stands in for the confirm of its call.
    reply: Option<StampReader>,
    max_in_flight: Option<u64>,
    /// The queues from which this run consumes the producer's messages.
    queues: Vec<&'a QueueAccount>,
    blocked: bool,
    returned: u64,
}

/// The frames of a message.
struct Template {
    /// The method frame for each routing key. They are used in turn.
    publishes: Vec<Vec<u8>>,
    next_publish: usize,
    content: Vec<u8>,
    stamp_offset: usize,
}

impl Template {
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
        session: &mut Session,
        index: u16,
        workload: &Workload,
        topology: &Topology,
        ledger: &'a Ledger,
    ) -> Result<Self, Error> {
        if workload.confirm.is_some() {
            session.call(&Method::ConfirmSelect { nowait: false })?;
        }
        if workload.rpc.is_some() {
            rpc::await_replies(session)?;
        }
        Ok(Self {
            run: ledger.run,
            index,
            account: &ledger.producers[usize::from(index)],
            template: Template::new(workload, &topology.exchange, &topology.routing_keys(index), session.frame_max()),
            schedule: workload.rate.map(|rate| Schedule::new(rate, index, workload.producers)),
            quota: workload.producer_messages.map_or(u64::MAX, u64::from),
            confirms: Confirms::default(),
            max_unconfirmed: workload.max_unanswered().map(u64::from),
            reply: None,
            max_in_flight: workload.in_flight_per_producer(),
            queues: ledger.queues.iter().filter(|queue| queue.has_consumers() && queue.is_fed_by(index)).collect(),
            blocked: false,
            returned: 0,
        })
    }

    fn room_for_confirms(&self) -> u64 {
        self.max_unconfirmed.map_or(u64::MAX, |max| max - (self.account.sent.get() - self.account.answered.get()))
    }

    /// The slowest queue sets the pace.
    fn room_in_flight(&self) -> u64 {
        let in_flight = || self.queues.iter().map(|queue| queue.owed_from(self.index)).max().unwrap_or(0);
        self.max_in_flight.map_or(u64::MAX, |max| max.saturating_sub(in_flight()))
    }

    fn take_reply(&mut self, stamp: Stamp, turn: &mut Turn<'_>) -> Result<(), Error> {
        let stray = || Error::Unexpected("reply to no open call");
        let is_ours = (stamp.run, stamp.producer) == (self.run, self.index);
        let sequence = stamp.sequence_among(self.account.sent.get()).filter(|_| is_ours).ok_or_else(stray)?;
        let record = |intended_ns| turn.tally.round_trip.record(turn.now_ns - intended_ns, 1);
        self.confirms.answer(sequence + 1, false, record).map_err(|_| stray())?;
        turn.tally.replied += 1;
        self.account.answered.add(1);
        Ok(())
    }

    /// Sends one batch of up to `room` messages, as far as they are due.
    fn publish(&mut self, room: u64, turn: &mut Turn<'_>) -> Wake {
        let first = self.account.sent.get();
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
                self.confirms.push(intended_ns);
            }
            if self.schedule.is_some() {
                turn.tally.send_delay.record(turn.now_ns - intended_ns, 1);
            }
            sequence += 1;
        }
        self.account.sent.add(sequence - first);
        turn.tally.sent += sequence - first;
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
                (self.blocked, *self.account.blocked()) = (true, Some(reason.into()))
            }
            Method::ConnectionUnblocked {} => (self.blocked, *self.account.blocked()) = (false, None),
            other => return Err(Error::from_method(other)),
        }
        Ok(())
    }

    /// The content of a returned message is of no interest.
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

    fn on_confirm(&mut self, tag: u64, multiple: bool, acked: bool, turn: &mut Turn<'_>) -> Result<(), Error> {
        let latency = &mut turn.tally.confirm_latency;
        let count = self.confirms.answer(tag, multiple, |intended_ns| latency.record(turn.now_ns - intended_ns, 1))?;
        if acked {
            turn.tally.confirmed += count;
        } else {
            turn.tally.nacked += count;
            self.account.nacked.add(count);
        }
        self.account.answered.add(count);
        Ok(())
    }

    fn act(&mut self, turn: &mut Turn<'_>) -> Wake {
        turn.tally.returned += std::mem::take(&mut self.returned);
        let left = self.quota - self.account.sent.get();
        if left == 0 {
            self.account.finished.store(true, Release);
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
        self.account.written.add(self.account.sent.get() - self.account.written.get());
    }

    fn drain(&mut self) {
        self.quota = self.account.sent.get();
    }

    fn leave(&mut self, _: &mut Vec<u8>) {
        self.drain();
    }

    fn wants_to_leave(&self) -> bool {
        false
    }
}
