//! A consumer. It reads the stamp of each delivery, acknowledges it, and passes its deliveries to the checker once per
//! turn.

use wire::amqp091::{Method, frame};
use wire::client::amqp091::Content;
use wire::value::Table;

use crate::connection::{Role, Turn, Wake};
use crate::delivery_checker::{ConsumerCursor, Delivery, DeliveryChecker, QueueChecker};
use crate::rpc::Responder;
use crate::schedule::RateLimiter;
use crate::setup_connection::{CHANNEL, SetupConnection};
use crate::stamp::{Stamp, StampReader};
use crate::topology::Topology;
use crate::{Error, Workload};

/// A consumer stops reading while it has this much output that the broker has not read.
const MAX_OUTPUT_BYTES: usize = 4 << 20;

pub struct Consumer<'a> {
    run: u32,
    body_bytes: u64,
    /// The index of a subscription is its consumer tag.
    subscriptions: Vec<Subscription<'a>>,
    incoming: IncomingDelivery,
    stamp_reader: StampReader,
    responder: Option<Responder>,
    /// How many deliveries one ack covers. It is `None` when consuming without acknowledgements.
    ack_every: Option<u32>,
    unacked: u32,
    last_tag: u64,
    rate_limiter: Option<RateLimiter>,
    /// How many more messages to take.
    message_limit: u64,
    is_closing: bool,
}

/// The `basic.deliver` whose content is arriving.
#[derive(Clone, Copy, Default)]
struct IncomingDelivery {
    subscription: usize,
    tag: u64,
    redelivered: bool,
}

/// A consumer's subscription to one queue.
struct Subscription<'a> {
    queue: &'a QueueChecker,
    cursor: ConsumerCursor,
    /// The deliveries of this turn.
    deliveries: Vec<Delivery>,
    /// How many messages of this turn were not sent by this run.
    foreign: u64,
}

impl<'a> Consumer<'a> {
    pub fn start(
        setup: &mut SetupConnection,
        index: u16,
        workload: &Workload,
        topology: &Topology,
        checker: &'a DeliveryChecker,
    ) -> Result<Self, Error> {
        if workload.prefetch > 0 {
            setup.call(&Method::BasicQos { prefetch_size: 0, prefetch_count: workload.prefetch, global: false })?;
        }
        let mut subscriptions = Vec::new();
        for (tag, queue) in checker.queues[topology.queues_of(index)].iter().enumerate() {
            setup.send(&Method::BasicConsume {
                queue: queue.name(),
                consumer_tag: &tag.to_string(),
                no_local: false,
                no_ack: workload.autoack,
                exclusive: false,
                nowait: false,
                arguments: Table::EMPTY,
            });
            subscriptions.push(Subscription { queue, cursor: queue.cursor(), deliveries: Vec::new(), foreign: 0 });
        }
        // Deliveries may come between the remaining `consume-ok`s, so those are read during the load.
        setup.await_reply("BasicConsume")?;
        Ok(Self {
            run: checker.run,
            body_bytes: workload.body_bytes() as u64,
            subscriptions,
            incoming: IncomingDelivery::default(),
            stamp_reader: StampReader::default(),
            responder: workload.rpc.map(|_| Responder::new(workload, setup.frame_max())),
            ack_every: (!workload.autoack).then_some(workload.multi_ack_every),
            unacked: 0,
            last_tag: 0,
            rate_limiter: workload.consumer_rate.map(RateLimiter::new),
            message_limit: workload.consumer_messages.map_or(u64::MAX, u64::from),
            is_closing: false,
        })
    }

    /// Handles a complete delivery: notes it for the checker, replies to it in RPC mode, and acks it.
    #[inline]
    fn take(&mut self, turn: &mut Turn<'_>) {
        let IncomingDelivery { subscription, tag, redelivered } = self.incoming;
        let subscription = &mut self.subscriptions[subscription];
        let size = self.stamp_reader.body_size();
        let stamp = self.stamp_reader.stamp();
        if size < Stamp::BYTES as u64 || stamp.run != self.run {
            subscription.foreign += 1;
        } else {
            turn.stats.wrong += u64::from(size != self.body_bytes);
            subscription.deliveries.push(Delivery { stamp, redelivered });
            if let Some(responder) = self.responder.as_mut().filter(|_| !self.is_closing) {
                responder.reply(stamp, turn.out);
            }
        }
        self.message_limit -= 1;
        if let Some(rate_limiter) = &mut self.rate_limiter {
            rate_limiter.take(turn.now_ns);
        }
        if let Some(every) = self.ack_every.filter(|_| !self.is_closing) {
            self.unacked += 1;
            self.last_tag = tag;
            if self.unacked >= every {
                self.ack(turn.out);
            }
        }
    }

    #[inline]
    fn ack(&mut self, out: &mut Vec<u8>) {
        frame::put_method(out, CHANNEL, &Method::BasicAck { delivery_tag: self.last_tag, multiple: self.unacked > 1 });
        self.unacked = 0;
    }

    /// When the next message may be taken, if that is not now.
    #[inline]
    fn paused_until_ns(&self, now_ns: u64) -> Option<u64> {
        self.rate_limiter.as_ref().map(RateLimiter::next_ns).filter(|next_ns| *next_ns > now_ns)
    }
}

impl Role for Consumer<'_> {
    #[inline]
    fn accepts_input(&self, turn: &Turn<'_>) -> bool {
        turn.out.len() < MAX_OUTPUT_BYTES && self.paused_until_ns(turn.now_ns).is_none()
    }

    #[inline]
    fn on_method(&mut self, method: &Method<'_>) -> Result<(), Error> {
        match *method {
            Method::BasicDeliver { consumer_tag, delivery_tag, redelivered, .. } => {
                let index = consumer_tag.iter().try_fold(0, |index: usize, digit| {
                    index.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)? as usize)
                });
                let Some(subscription) = index.filter(|index| *index < self.subscriptions.len()) else {
                    return Err(Error::Unexpected("consumer tag"));
                };
                self.incoming = IncomingDelivery { subscription, tag: delivery_tag, redelivered };
                Ok(())
            }
            Method::BasicConsumeOk { .. } | Method::ConnectionBlocked { .. } | Method::ConnectionUnblocked {} => Ok(()),
            other => Err(Error::from_method(other)),
        }
    }

    #[inline]
    fn on_content(&mut self, content: Content<'_>, turn: &mut Turn<'_>) -> Result<(), Error> {
        if let Some(responder) = &mut self.responder {
            responder.note_address(content)?;
        }
        self.stamp_reader.push(content);
        if content.is_last() && self.message_limit > 0 {
            self.take(turn);
        }
        Ok(())
    }

    fn on_turn(&mut self, turn: &mut Turn<'_>) -> Wake {
        for Subscription { queue, cursor, deliveries, foreign } in &mut self.subscriptions {
            if deliveries.is_empty() && *foreign == 0 {
                continue;
            }
            for batch in deliveries.chunk_by(|a, b| a.stamp.intended_ns == b.stamp.intended_ns) {
                turn.stats.latency.record(batch[0].stamp.age_ns(turn.now_ns), batch.len() as u64);
            }
            turn.stats.received += deliveries.len() as u64 + *foreign;
            turn.stats.foreign += *foreign;
            queue.record(deliveries, std::mem::take(foreign), cursor, turn.stats);
            deliveries.clear();
        }
        let on_flush = turn.out.len() >= MAX_OUTPUT_BYTES;
        Wake { roughly_at: self.paused_until_ns(turn.now_ns), on_flush, ..Wake::default() }
    }

    fn drain(&mut self) {
        self.rate_limiter = None;
    }

    /// Deliveries that still arrive are checked, so that a late duplicate is seen, but they are no longer acknowledged.
    fn before_close(&mut self, out: &mut Vec<u8>) {
        if self.unacked > 0 {
            self.ack(out);
        }
        if self.message_limit == 0 {
            for subscription in &self.subscriptions {
                subscription.queue.note_consumer_finished();
            }
        }
        self.drain();
        self.is_closing = true;
    }

    fn wants_to_close(&self) -> bool {
        self.message_limit == 0
    }
}
