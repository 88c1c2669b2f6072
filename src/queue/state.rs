//! The queue's state machine: what it does with each command.

use std::ops::Range;

use super::consumers::{Consumer, Consumers};
use super::entry::Entry;
use super::ready::{Discarded, Ready};
use super::unacked::Unacked;
use crate::catalog::Change;
use crate::catalog::{PlacedQueue, arguments};
use crate::command::{Answer, Outbox, Proposer, Receipt, Request, Settlement, ToChannel, ToQueue};
use crate::id::ChannelId;
use crate::message::{Copier, Message};
use crate::protocol::{ReplyCode, Value};

/// Where a queue's effects go.
pub struct Context<'a> {
    pub outbox: &'a mut Outbox,
    pub discarded: &'a mut Discarded,
}

#[derive(Debug)]
pub struct Queue {
    placed: PlacedQueue,
    ready: Ready,
    unacked: Unacked,
    consumers: Consumers,
    next_position: u64,
    /// The positions that the next sweep copies out of their receive buffers.
    lingering: Range<u64>,
    ended: bool,
}

impl Queue {
    pub fn new(placed: PlacedQueue) -> Self {
        let single_active = arguments::SINGLE_ACTIVE_CONSUMER.of(&placed.definition) == Some(Value::Bool(true));
        Self {
            placed,
            ready: Ready::default(),
            unacked: Unacked::default(),
            consumers: Consumers::new(single_active),
            next_position: 0,
            lingering: 0..0,
            ended: false,
        }
    }

    /// A queue that has ended must be dropped, and given no further command.
    pub fn has_ended(&self) -> bool {
        self.ended
    }

    #[inline]
    pub fn publish(&mut self, message: Message, context: &mut Context<'_>) {
        self.ready.push(Entry { message, position: self.next_position, redelivered: false });
        self.next_position += 1;
        self.dispatch(context);
    }

    #[inline]
    pub fn handle(&mut self, command: ToQueue, context: &mut Context<'_>) {
        match command {
            ToQueue::Settle(receipt, settlement) => self.settle(receipt, settlement),
            ToQueue::Credit(consumer, bytes) => self.consumers.credit(consumer, bytes),
            ToQueue::MustBorrow(consumer, must_borrow) => self.consumers.set_must_borrow(consumer, must_borrow),
            ToQueue::Pause(consumer) => self.consumers.pause(consumer),
            ToQueue::Deny(consumer) => self.consumers.deny(consumer),
            ToQueue::Lend { consumer, lender, was_asked } => {
                let mut used = false;
                self.consumers.lend(consumer, was_asked, |consumer| {
                    if let Some(entry) = self.ready.pop() {
                        deliver(entry, consumer, true, &mut self.unacked, context.outbox);
                        used = true;
                    }
                });
                if !used {
                    context.outbox.to_channel(lender, ToChannel::Repay);
                }
            }
            ToQueue::Request(channel, request) => {
                let answer = self.answer(channel, request, context);
                if self.ended {
                    return self.end(Some((channel, answer)), context);
                }
                context.outbox.answer(channel, answer);
            }
        }
        self.dispatch(context);
    }

    /// What a command for a queue that no longer exists leads to.
    pub fn handle_when_gone(command: ToQueue, outbox: &mut Outbox) {
        match command {
            ToQueue::Request(channel, _) => outbox.answer(channel, Answer::Gone),
            ToQueue::Lend { lender, .. } => outbox.to_channel(lender, ToChannel::Repay),
            ToQueue::Settle(..)
            | ToQueue::Credit(..)
            | ToQueue::MustBorrow(..)
            | ToQueue::Deny(_)
            | ToQueue::Pause(_) => {}
        }
    }

    /// Hands ready messages to consumers until one or the other runs out.
    #[inline]
    fn dispatch(&mut self, context: &mut Context<'_>) {
        while self.ready.len() > self.consumers.reserved()
            && self.consumers.serve_next(|consumer| {
                if consumer.must_borrow {
                    context.outbox.to_channel(consumer.channel, ToChannel::Borrow(consumer.subscription));
                } else if let Some(entry) = self.ready.pop() {
                    deliver(entry, consumer, false, &mut self.unacked, context.outbox);
                }
            })
        {}
    }

    #[inline]
    fn settle(&mut self, receipt: Receipt, settlement: Settlement) {
        let Some((mut entry, holder)) = self.unacked.take(receipt) else { return };
        if let Some(holder) = holder {
            self.consumers.release(holder);
        }
        match settlement {
            Settlement::Ack | Settlement::Discard => {}
            Settlement::Requeue | Settlement::Unseen => {
                entry.redelivered |= settlement == Settlement::Requeue;
                self.ready.put_back(entry);
            }
        }
    }

    fn answer(&mut self, channel: ChannelId, request: Request, context: &mut Context<'_>) -> Answer {
        let counted =
            Answer::Counted { messages: saturated(self.ready.len()), consumers: saturated(self.consumers.len()) };
        let resource = self.placed.definition.resource();
        let refused = |code: ReplyCode, state: &str| Answer::Refused(code.because(format!("{resource} {state}")));
        match request {
            Request::Count => counted,
            Request::Get => self.ready.pop().map_or(Answer::Empty, |entry| Answer::Got {
                delivery: self.unacked.hand_out(entry, None),
                messages_left: saturated(self.ready.len()),
            }),
            Request::Consume(subscription) => match self.consumers.add(channel, subscription) {
                Some(key) => Answer::Consuming(key),
                None => refused(ReplyCode::AccessRefused, "in exclusive use"),
            },
            Request::Cancel(consumer) => {
                self.consumers.remove(consumer);
                self.ended = self.placed.definition.auto_delete && self.consumers.len() == 0;
                Answer::Done
            }
            Request::Purge => {
                context.discarded.add(std::mem::take(&mut self.ready));
                counted
            }
            Request::Delete { if_empty: true, .. } if self.ready.len() > 0 => {
                refused(ReplyCode::PreconditionFailed, "not empty")
            }
            Request::Delete { if_unused: true, .. } if self.consumers.len() > 0 => {
                refused(ReplyCode::PreconditionFailed, "in use")
            }
            Request::Delete { .. } => {
                self.ended = true;
                counted
            }
        }
    }

    /// The last answer waits until every shard has forgotten the queue.
    fn end(&mut self, last_answer: Option<(ChannelId, Answer)>, context: &mut Context<'_>) {
        for consumer in self.consumers.iter() {
            context.outbox.to_channel(consumer.channel, ToChannel::Cancelled(consumer.subscription));
        }
        context.discarded.add(std::mem::take(&mut self.ready));
        let proposer = Proposer::Queue(self.placed.handle.shard, last_answer);
        context.outbox.propose(Change::ForgetQueue(self.placed.clone()), proposer);
    }

    /// Whether the queue has had no publish since its last sweep but one, and so borrows no receive buffer.
    #[inline]
    pub fn is_swept(&self) -> bool {
        self.lingering.start == self.next_position
    }

    /// Copies out the messages that have stayed since the sweep before, so that they pin no receive buffer.
    pub fn sweep(&mut self, copier: &mut Copier) {
        self.ready.detach(self.lingering.clone(), copier);
        self.unacked.detach_before(self.lingering.end, copier);
        self.lingering = self.lingering.end..self.next_position;
        if self.is_swept() {
            self.ready.shrink();
            self.unacked.shrink();
        }
    }
}

#[inline]
fn deliver(entry: Entry, consumer: &mut Consumer, was_lent: bool, unacked: &mut Unacked, outbox: &mut Outbox) {
    let holder = consumer.charge(entry.message.weight());
    let delivery = unacked.hand_out(entry, Some(holder));
    outbox.to_channel(consumer.channel, ToChannel::Deliver { to: consumer.subscription, delivery, was_lent });
}

fn saturated(count: usize) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
