//! One AMQP 1.0 session, which does random things with its links and tells the model all that it sees.

use std::collections::BTreeMap;
use std::mem::take;

use fastrand::Rng;
use wire::amqp10::{Performative, condition};

use super::actor::Holdings;
use super::client::{Action, ActionMix, QUEUES_IN_USE};
use super::coverage::Situation;
use super::model::{DeliveryOrder, Model, PublishOutcome};
use crate::amqp10::{Credit, Delivery, Event, Message, Outcome, Publish, Session, Settlement, WIDE_WINDOW};
use crate::features::plan::{one_in, pick};

#[derive(Clone, Copy, PartialEq)]
enum Target {
    Queue(usize),
    Fanout,
    /// Each message has its own address.
    Anonymous,
}

struct Sender {
    serial: usize,
    target: Target,
}

struct Receiver {
    queue: usize,
    settlement: Settlement,
    since: usize,
    order: DeliveryOrder,
    /// Since the last audit. Messages on their way to the link may then have been requeued unflagged.
    has_lowered_credit: bool,
    /// The messages that the client has accepted or discarded, without proof yet that the broker has applied that.
    unconfirmed_settlements: Vec<usize>,
}

impl Receiver {
    fn confirm_settlements(&mut self, model: &mut Model) {
        for number in self.unconfirmed_settlements.drain(..) {
            model.consume(self.queue, number);
        }
    }
}

/// A delivery that is not settled.
#[derive(Clone, Copy)]
struct Unsettled {
    handle: u32,
    number: usize,
}

pub struct Amqp10Session {
    session: Session,
    has_narrow_window: bool,
    /// Both by handle.
    senders: BTreeMap<u32, Sender>,
    receivers: BTreeMap<u32, Receiver>,
    /// By delivery id.
    held: BTreeMap<u32, Unsettled>,
    pub has_ended: bool,
}

/// The address of a queue, or of the fanout exchange if none is given.
fn address(queue: Option<usize>, model: &Model) -> String {
    queue.map_or("/exchanges/amq.fanout".into(), |queue| format!("/queues/{}", model.queues[queue].name))
}

impl Amqp10Session {
    pub fn begin(channel: u16, window: u32) -> Self {
        Self {
            session: Session::begin(channel, window),
            has_narrow_window: window < WIDE_WINDOW,
            senders: BTreeMap::new(),
            receivers: BTreeMap::new(),
            held: BTreeMap::new(),
            has_ended: false,
        }
    }

    pub fn take_output(&mut self) -> Vec<u8> {
        take(&mut self.session.output)
    }

    /// An action that AMQP 1.0 lacks stands for a change to a link.
    pub fn act(&mut self, action: Action, mix: &ActionMix, random: &mut Rng, model: &mut Model) {
        let in_use = model.queues.len().saturating_sub(QUEUES_IN_USE)..model.queues.len();
        let queue =
            random.choice(in_use).filter(|it| model.queues[*it].is_declared && model.queues[*it].owner.is_none());
        match (action, queue) {
            _ if self.session.is_ending() => {}
            (Action::Publish, _) => self.publish(queue.filter(|_| !one_in(random, 4)), mix, random, model),
            (Action::Consume | Action::Redeclare, Some(queue)) => self.consume(queue, random, model),
            (Action::Prefetch | Action::Commit | Action::Get, _) => self.change_credit(random, model),
            (Action::Settle, _) => {
                for _ in 0..random.u8(1..6) {
                    self.settle(random, model);
                }
            }
            (Action::Cancel | Action::Rollback, _) => {
                let handles = Vec::from_iter(self.senders.keys().chain(self.receivers.keys()));
                if let Some(handle) = random.choice(handles) {
                    self.session.detach(*handle);
                }
            }
            (Action::CloseChannel, _) => self.session.end(),
            _ => {}
        }
    }

    fn publish(&mut self, queue: Option<usize>, mix: &ActionMix, random: &mut Rng, model: &mut Model) {
        let address = address(queue, model);
        let is_anonymous = queue.is_none_or(|queue| model.queues[queue].is_lossless) && one_in(random, 3);
        let target = if is_anonymous { Target::Anonymous } else { queue.map_or(Target::Fanout, Target::Queue) };
        let existing = self.senders.iter().find(|(handle, it)| it.target == target && self.session.is_usable(**handle));
        let handle = existing.map(|(handle, _)| *handle).unwrap_or_else(|| {
            let handle = self.session.attach_sender((!is_anonymous).then_some(&address));
            self.senders.insert(handle, Sender { serial: model.serial(), target });
            handle
        });
        for _ in 0..pick(random, [1, 1, 3, 12]) {
            let is_aborted = one_in(random, 10);
            let outcome = if is_aborted { PublishOutcome::Uncommitted } else { PublishOutcome::Sent };
            let number = model.publish(self.senders[&handle].serial, queue, mix.body_bytes(random), outcome);
            let to = is_anonymous.then_some(address.as_str());
            let body = &model.body(number);
            let payload = Message { is_durable: random.bool(), delay_millis: None, to, body }.encode();
            let frame_bytes = payload.len().div_ceil(pick(random, [1, 1, 2, 7])).min(8000);
            let settlement = if one_in(random, 4) { Settlement::Settled } else { Settlement::Unsettled };
            model.coverage.note_if(is_aborted, Situation::AbortedTransfer);
            model.coverage.note_if(frame_bytes < payload.len(), Situation::TransferOverManyFrames);
            self.session.publish(handle, Publish { number, payload, settlement, frame_bytes, is_aborted });
        }
    }

    fn consume(&mut self, queue: usize, random: &mut Rng, model: &mut Model) {
        let plan = &model.queues[queue];
        let settlement = if !plan.is_lossless && random.bool() { Settlement::Settled } else { Settlement::Unsettled };
        let handle = self.session.attach_receiver(&plan.name, settlement, pick(random, [0, 0, 0, 1]));
        self.session.set_credit(handle, Credit::Keep(pick(random, [0, 1, 3, 20, 1000])));
        let receiver = Receiver {
            queue,
            settlement,
            since: model.now(),
            order: DeliveryOrder::default(),
            has_lowered_credit: false,
            unconfirmed_settlements: Vec::new(),
        };
        self.receivers.insert(handle, receiver);
    }

    fn change_credit(&mut self, random: &mut Rng, model: &mut Model) {
        let usable = Vec::from_iter(self.receivers.iter_mut().filter(|(handle, _)| self.session.is_usable(**handle)));
        let Some((&handle, receiver)) = random.choice(usable) else { return };
        let count = pick(random, [0, 1, 1, 3, 20, 1000]);
        let is_lowered = count < self.session.credit(handle);
        let drains = one_in(random, 3);
        receiver.has_lowered_credit |= is_lowered;
        model.coverage.note_if(is_lowered, Situation::LoweredCredit);
        model.coverage.note_if(drains, Situation::Drain);
        self.session.set_credit(handle, if drains { Credit::Drain(count) } else { Credit::Keep(count) });
    }

    /// Gives any outcome to one delivery, or to all up to it.
    fn settle(&mut self, random: &mut Rng, model: &mut Model) {
        use Outcome::*;
        let usable = Vec::from_iter(self.held.iter().filter(|(_, held)| self.session.is_usable(held.handle)));
        let Some((&last, _)) = random.choice(usable) else { return };
        // A range must not cover a delivery of which the client cannot tell whether the broker still holds it.
        let may_cover_all = self.receivers.keys().all(|handle| self.session.is_usable(*handle))
            && !self.session.has_incomplete_delivery();
        let first = if may_cover_all && one_in(random, 3) { *self.held.keys().next().unwrap() } else { last };
        let outcome =
            pick(random, [Accepted, Accepted, Accepted, Rejected, Released, Failed, Undeliverable, Annotated(1)]);
        self.session.settle(first..=last, outcome);
        model.coverage.note(match outcome {
            Accepted => Situation::AcceptedDelivery,
            Rejected => Situation::RejectedDelivery,
            Released => Situation::ReleasedDelivery,
            Failed | Undeliverable | Annotated(_) => Situation::ModifiedDelivery,
        });
        for (_, Unsettled { handle, number }) in self.held.extract_if(first..=last, |_, _| true) {
            if !outcome.requeues() {
                let receiver = self.receivers.get_mut(&handle).unwrap();
                model.may_consume(receiver.queue, number);
                receiver.unconfirmed_settlements.push(number);
            }
        }
    }

    pub fn receive(&mut self, performative: Performative<'_>, payload: &[u8], model: &mut Model) {
        for event in self.session.receive(performative, payload) {
            match event {
                Event::Attached(handle) => {
                    if let Some(receiver) = self.receivers.get(&handle) {
                        model.queues[receiver.queue].has_had_consumer = true;
                    }
                }
                Event::Outcome { number, outcome } => {
                    let (outcome, situation) = match outcome {
                        Outcome::Accepted => (PublishOutcome::Confirmed, Situation::AcceptedPublish),
                        Outcome::Released => (PublishOutcome::Unroutable, Situation::ReleasedPublish),
                        _ => (PublishOutcome::Nacked, Situation::RejectedPublish),
                    };
                    model.set_outcome(number, outcome);
                    model.coverage.note(situation);
                }
                Event::Delivery(delivery) => self.on_delivery(&delivery, model),
                Event::Detached { handle, condition } => self.on_detach(handle, condition.as_deref(), model),
                Event::Ended { condition } => {
                    assert_eq!(condition, None, "the broker ends a session");
                    for receiver in self.receivers.values_mut() {
                        receiver.confirm_settlements(model);
                    }
                    model.coverage.note(Situation::SessionEnd);
                    self.end(model);
                }
            }
        }
    }

    fn on_delivery(&mut self, delivery: &Delivery, model: &mut Model) {
        let Receiver { queue, settlement, order, .. } = self.receivers.get_mut(&delivery.handle).unwrap();
        let number = model.deliver(*queue, &delivery.body(), delivery.is_redelivered(), false, order);
        assert_eq!(delivery.mark(), None, "a classic queue has annotated message {number}");
        model.coverage.note_if(self.has_narrow_window, Situation::DeliveryInNarrowWindow);
        match settlement {
            Settlement::Settled => model.consume(*queue, number),
            Settlement::Unsettled => _ = self.held.insert(delivery.id, Unsettled { handle: delivery.handle, number }),
        }
    }

    fn on_detach(&mut self, handle: u32, condition: Option<&str>, model: &mut Model) {
        let queue = match self.senders.remove(&handle) {
            Some(Sender { target: Target::Queue(queue), .. }) => Some(queue),
            Some(_) => None,
            None => {
                let mut receiver = self.receivers.remove(&handle).unwrap();
                receiver.confirm_settlements(model);
                self.held.retain(|_, held| held.handle != handle);
                self.end_receiver(&receiver, model);
                Some(receiver.queue)
            }
        };
        match (condition, queue) {
            (None, _) => model.coverage.note(Situation::Detach),
            (Some(condition::NOT_FOUND | condition::RESOURCE_DELETED), Some(queue)) => {
                model.queues[queue].was_reported_missing = true;
                model.coverage.note(Situation::DetachByBroker);
            }
            (Some(condition), _) => panic!("link {handle} is detached with {condition}"),
        }
    }

    fn end_receiver(&self, receiver: &Receiver, model: &mut Model) {
        let queue = receiver.queue;
        model.queues[queue].may_be_deleted |= model.queues[queue].auto_deletes;
        model.close_consumer(queue, receiver.since);
        // Settled deliveries that wait for the window are lost with their link.
        if receiver.settlement == Settlement::Settled && self.has_narrow_window {
            model.start_lossy_operation(queue);
        }
    }

    /// Notes that the client has disconnected, and so will not see the settled deliveries on their way to it.
    pub fn on_client_lost(&self, model: &mut Model) {
        for receiver in self.receivers.values().filter(|it| it.settlement == Settlement::Settled) {
            model.start_lossy_operation(receiver.queue);
        }
    }

    /// Notes that the broker has ended the session.
    pub fn end(&mut self, model: &mut Model) {
        for receiver in take(&mut self.receivers).values() {
            self.end_receiver(receiver, model);
        }
        self.has_ended = true;
    }

    pub fn check_idle(&mut self, holdings: &mut Holdings, model: &mut Model) {
        self.session.check_idle();
        for (handle, receiver) in &mut self.receivers {
            receiver.confirm_settlements(model);
            if take(&mut receiver.has_lowered_credit) {
                model.close_consumer(receiver.queue, receiver.since);
            }
            holdings.consumers.push((receiver.queue, self.session.credit(*handle) > 0));
        }
        holdings.deliveries.extend(self.held.values().map(|held| (self.receivers[&held.handle].queue, held.number)));
    }
}
