//! A consumer. It reads the stamp of each delivery, settles it, and passes its deliveries to the checker once per turn.

use wire::amqp091::Method;
use wire::client::amqp091::{Content, Delivery};

use super::connection::Role;
use super::error::unexpected;
use super::rpc::Responder;
use super::settlement::Settlement;
use super::stamp_reader::StampReader;
use crate::delivery_checker::{DeliveryChecker, QueueChecker, Subscription};
use crate::schedule::ConsumerPace;
use crate::stamp::Stamp;
use crate::topology::Topology;
use crate::turn::{Turn, Wake};
use crate::variable_value::VariableValue;
use crate::{Error, Stats, Workload};

/// A consumer stops reading while it has this much output that the broker has not read.
const MAX_OUTPUT_BYTES: usize = 4 << 20;

pub struct Consumer<'a> {
    checker: &'a DeliveryChecker,
    sizes: VariableValue,
    /// The index of a subscription is its consumer tag.
    subscriptions: Vec<Subscription<'a>>,
    /// The delivery whose content is arriving frame by frame.
    incoming: Envelope,
    stamp_reader: StampReader,
    responder: Option<Responder>,
    /// It is `None` when consuming without acknowledgements, and after the close.
    settlement: Option<Settlement>,
    /// It is `None` at full speed.
    pace: Option<ConsumerPace>,
    /// The message on which the consumer spends its `--consumer-latency`.
    in_progress: Option<TakenMessage>,
    /// How many more messages to take.
    message_limit: u64,
    /// The queues whose messages the broker need not keep while this consumer is away.
    unguaranteed_queues: Vec<&'a QueueChecker>,
}

/// What a `basic.deliver` says about its message.
#[derive(Clone, Copy, Default)]
struct Envelope {
    subscription: usize,
    tag: u64,
    redelivered: bool,
}

/// A message that is yet to be answered and settled.
#[derive(Clone, Copy)]
struct TakenMessage {
    envelope: Envelope,
    is_ours: bool,
}

impl<'a> Consumer<'a> {
    pub fn new(index: u16, workload: &Workload, topology: &Topology, checker: &'a DeliveryChecker) -> Self {
        Self {
            checker,
            sizes: workload.body_sizes(),
            subscriptions: checker.queues[topology.queues_of(index)].iter().map(Subscription::new).collect(),
            incoming: Envelope::default(),
            stamp_reader: StampReader::default(),
            responder: workload.rpc.map(|_| Responder::new()),
            settlement: Settlement::new(workload),
            pace: ConsumerPace::new(workload.consumer_rate, workload.consumer_latencies_us()),
            in_progress: None,
            message_limit: workload.consumer_messages.map_or(u64::MAX, u64::from),
            unguaranteed_queues: topology
                .queues_of(index)
                .filter(|queue| !workload.guarantees_delivery(&topology.queues[*queue]))
                .map(|queue| &checker.queues[queue])
                .collect(),
        }
    }

    #[inline(always)]
    fn envelope(&self, consumer_tag: &[u8], tag: u64, redelivered: bool) -> Result<Envelope, Error> {
        let index = match *consumer_tag {
            [digit @ b'0'..=b'9'] => Some(usize::from(digit - b'0')),
            _ => str::from_utf8(consumer_tag).ok().and_then(|digits| digits.parse().ok()),
        };
        match index {
            Some(subscription) if subscription < self.subscriptions.len() => {
                Ok(Envelope { subscription, tag, redelivered })
            }
            _ => Err(Error::Unexpected("consumer tag")),
        }
    }

    /// Notes a complete delivery for the checker, and finishes with it unless that takes time.
    #[inline(always)]
    fn take(&mut self, envelope: Envelope, stamp: Option<Stamp>, size: u64, turn: &mut Turn<'_>) {
        if self.message_limit == 0 {
            return;
        }
        self.message_limit -= 1;
        let subscription = &mut self.subscriptions[envelope.subscription];
        let ours = stamp.filter(|stamp| stamp.run == self.checker.run);
        if let Some(stamp) = ours {
            let expected_size = self.sizes.at(stamp.intended_ns);
            turn.stats.wrong += u64::from(size != expected_size);
            subscription.add(stamp, envelope.redelivered);
            if let Some(responder) = &mut self.responder {
                responder.note_call(stamp, expected_size as usize);
            }
        } else {
            subscription.add_foreign();
        }
        let message = TakenMessage { envelope, is_ours: ours.is_some() };
        if let Some(pace) = &mut self.pace {
            pace.take(turn.now_ns);
            if pace.is_working(turn.now_ns) {
                self.in_progress = Some(message);
                return;
            }
        }
        self.finish(message, turn.out);
    }

    /// Replies to a message in RPC mode, and settles it.
    #[inline(always)]
    fn finish(&mut self, TakenMessage { envelope, is_ours }: TakenMessage, out: &mut Vec<u8>) {
        if let Some(responder) = self.responder.as_ref().filter(|_| is_ours) {
            responder.reply(out);
        }
        if let Some(settlement) = &mut self.settlement {
            settlement.add(envelope.tag, envelope.redelivered, out);
        }
    }

    fn check_deliveries(&mut self, now_ns: u64, stats: &mut Stats) {
        for subscription in &mut self.subscriptions {
            subscription.check(now_ns, stats);
        }
    }

    /// Excuses the messages that were sent so far, if they may have gone with a connection, a queue or a node.
    fn doubt_unguaranteed_messages(&self) {
        for queue in &self.unguaranteed_queues {
            queue.note_all_in_doubt();
        }
    }
}

impl Role for Consumer<'_> {
    fn on_connected(&mut self, frame_max: u32) {
        if let Some(responder) = &mut self.responder {
            responder.set_frame_max(frame_max);
        }
        self.doubt_unguaranteed_messages();
    }

    fn on_disconnected(&mut self, now_ns: u64, stats: &mut Stats) {
        self.check_deliveries(now_ns, stats);
        self.in_progress = None;
        if let Some(settlement) = &mut self.settlement {
            settlement.reset();
        }
        for subscription in &self.subscriptions {
            subscription.queue().note_consumer_disconnected();
        }
    }

    fn least_body_bytes(&self) -> u64 {
        self.sizes.least()
    }

    fn before_input(&mut self, turn: &mut Turn<'_>) {
        // Messages that are requeued for ever could keep the last ones from arriving.
        if let Some(settlement) = self.settlement.as_mut().filter(|settlement| settlement.requeues_forever())
            && !self.checker.producers.is_empty()
            && self.checker.have_producers_finished()
        {
            settlement.ack_redeliveries();
        }
        let is_working = self.pace.as_ref().is_some_and(|pace| pace.is_working(turn.now_ns));
        if let Some(message) = self.in_progress.take_if(|_| !is_working) {
            self.finish(message, turn.out);
        }
    }

    #[inline]
    fn accepts_input(&self, turn: &Turn<'_>) -> bool {
        turn.out.len() < MAX_OUTPUT_BYTES && self.pace.as_ref().is_none_or(|pace| pace.is_ready(turn.now_ns))
    }

    #[inline(always)]
    fn on_delivery(&mut self, delivery: Delivery<'_>, turn: &mut Turn<'_>) -> Result<(), Error> {
        let envelope = self.envelope(delivery.consumer_tag, delivery.delivery_tag, delivery.redelivered)?;
        if let Some(responder) = &mut self.responder {
            responder.note_address(delivery.properties)?;
        }
        self.take(envelope, Stamp::of_body(delivery.body), delivery.body.len() as u64, turn);
        Ok(())
    }

    fn on_method(&mut self, method: &Method<'_>, _: &mut Turn<'_>) -> Result<(), Error> {
        match *method {
            Method::BasicDeliver { consumer_tag, delivery_tag, redelivered, .. } => {
                self.incoming = self.envelope(consumer_tag, delivery_tag, redelivered)?;
            }
            Method::BasicConsumeOk { .. }
            | Method::TxCommitOk {}
            | Method::ConnectionBlocked { .. }
            | Method::ConnectionUnblocked {} => {}
            _ => return Err(unexpected(method)),
        }
        Ok(())
    }

    fn on_content(&mut self, content: Content<'_>, turn: &mut Turn<'_>) -> Result<(), Error> {
        if let (Some(responder), Content::Header { properties, .. }) = (&mut self.responder, content) {
            responder.note_address(properties)?;
        }
        self.stamp_reader.push(content);
        if content.is_last() {
            self.take(self.incoming, self.stamp_reader.stamp(), self.stamp_reader.body_size(), turn);
        }
        Ok(())
    }

    fn on_turn(&mut self, turn: &mut Turn<'_>) -> Wake {
        self.check_deliveries(turn.now_ns, turn.stats);
        let wake = self.pace.as_ref().map(|pace| pace.wake(turn.now_ns)).unwrap_or_default();
        Wake { on_flush: turn.out.len() >= MAX_OUTPUT_BYTES, ..wake }
    }

    fn drain(&mut self) {
        self.pace = None;
    }

    /// Deliveries that still arrive are checked, so that a late duplicate is seen, but they are no longer answered.
    fn before_close(&mut self, out: &mut Vec<u8>) {
        if let Some(message) = self.in_progress.take() {
            self.finish(message, out);
        }
        if let Some(mut settlement) = self.settlement.take() {
            settlement.flush(out);
        }
        if self.message_limit == 0 {
            for subscription in &self.subscriptions {
                subscription.queue().note_consumer_finished();
            }
        }
        self.responder = None;
        self.drain();
    }

    fn wants_to_close(&self) -> bool {
        self.message_limit == 0 && self.in_progress.is_none()
    }
}
