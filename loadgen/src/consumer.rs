//! A consumer. It reads the stamp of each delivery, settles it, and passes its deliveries to the checker once per turn.

use crate::connection::Role;
use crate::delivery_checker::{DeliveryChecker, QueueChecker, Subscription};
use crate::endpoint::{Endpoint, Input, Subscriber};
use crate::schedule::ConsumerPace;
use crate::settlement::Settlement;
use crate::stamp::Stamp;
use crate::topology::{QueueKind, Topology};
use crate::turn::{Turn, Wake};
use crate::variable_value::VariableValue;
use crate::{Error, Stats, Workload};

/// A consumer stops reading while it has this much output that the broker has not read.
const MAX_OUTPUT_BYTES: usize = 4 << 20;

pub struct Consumer<'a, E: Endpoint> {
    subscriber: E::Subscriber,
    checker: &'a DeliveryChecker,
    sizes: VariableValue,
    subscriptions: Vec<Subscription<'a>>,
    /// In RPC mode, the body of the reply to the latest call. It is as large as the call, and has the same stamp.
    reply: Option<Vec<u8>>,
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

/// What a delivery says about its message.
#[derive(Clone, Copy, Default)]
pub struct Envelope {
    pub subscription: usize,
    /// The number by which the delivery is settled.
    pub tag: u64,
    pub redelivered: bool,
}

/// A message that is yet to be answered and settled.
#[derive(Clone, Copy)]
struct TakenMessage {
    envelope: Envelope,
    is_ours: bool,
}

impl<'a, E: Endpoint> Consumer<'a, E> {
    pub fn new(index: u16, workload: &Workload, topology: &Topology, checker: &'a DeliveryChecker) -> Self {
        Self {
            checker,
            sizes: workload.body_sizes(),
            subscriptions: checker.queues[topology.checkers_of(index)].iter().map(Subscription::new).collect(),
            subscriber: E::Subscriber::new(workload),
            reply: workload.rpc.map(|_| Vec::new()),
            settlement: Settlement::new(workload),
            pace: ConsumerPace::new(workload.consumer_rate, workload.consumer_latencies_us()),
            in_progress: None,
            message_limit: workload.consumer_messages.map_or(u64::MAX, u64::from),
            unguaranteed_queues: topology
                .queues_of(index)
                .zip(&checker.queues[topology.checkers_of(index)])
                .filter(|_| topology.kind != QueueKind::Stream)
                .filter(|(queue, _)| !workload.guarantees_delivery(&topology.queues[*queue]))
                .map(|(_, checker)| checker)
                .collect(),
        }
    }

    #[inline]
    pub fn subscriber(&mut self) -> &mut E::Subscriber {
        &mut self.subscriber
    }

    #[inline]
    pub fn subscription_count(&self) -> usize {
        self.subscriptions.len()
    }

    #[inline]
    pub fn answers_calls(&self) -> bool {
        self.reply.is_some()
    }

    /// Notes a complete delivery for the checker, and finishes with it unless that takes time.
    #[inline(always)]
    pub fn take(&mut self, envelope: Envelope, stamp: Option<Stamp>, size: u64, turn: &mut Turn<'_>) {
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
            if let Some(reply) = &mut self.reply {
                reply.resize(expected_size as usize, 0);
                reply[..Stamp::BYTES].copy_from_slice(&stamp.to_bytes());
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
        if let Some(reply) = self.reply.as_ref().filter(|_| is_ours) {
            self.subscriber.reply(reply, out);
        }
        self.subscriber.finish(envelope, self.settlement.as_mut(), out);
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

impl<E: Endpoint> Role for Consumer<'_, E> {
    type Endpoint = E;

    fn on_connected(&mut self, negotiated: E::Negotiated) {
        self.subscriber.on_connected(negotiated);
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
    fn next_input(&mut self, endpoint: &mut E, turn: &mut Turn<'_>) -> Result<Input, Error> {
        endpoint.next_for_consumer(self, turn)
    }

    fn on_turn(&mut self, turn: &mut Turn<'_>) -> Wake {
        self.check_deliveries(turn.now_ns, turn.stats);
        self.subscriber.apply_flow_control(turn.out);
        let wake = self.pace.as_ref().map(|pace| pace.wake(turn.now_ns)).unwrap_or_default();
        Wake { on_flush: turn.out.len() >= MAX_OUTPUT_BYTES, ..wake }
    }

    fn drain(&mut self) {
        self.pace = None;
    }

    /// Deliveries that still arrive are checked, so that a late duplicate is seen, but they are no longer answered.
    fn close(&mut self, out: &mut Vec<u8>) {
        if let Some(message) = self.in_progress.take() {
            self.finish(message, out);
        }
        self.subscriber.close(self.settlement.take(), out);
        if self.message_limit == 0 {
            for subscription in &self.subscriptions {
                subscription.queue().note_consumer_finished();
            }
        }
        self.reply = None;
        self.drain();
    }

    fn wants_to_close(&self) -> bool {
        self.message_limit == 0 && self.in_progress.is_none()
    }
}
