//! The publishing side of a session: it sends routed messages to their queues, and tracks confirms and returns.

use std::collections::VecDeque;
use std::num::NonZeroU64;

use wire::amqp091::Properties;

use super::confirms::{Confirm, Confirms};
use super::on_first_use::SessionSide;
use super::shard_set::ShardSet;
use crate::client::Client;
use crate::command::{Outbox, PublishSource, Sender};
use crate::id::{Name, QueueHandle, SessionId};
use crate::message::{DIRECT_REPLY_TO, Message};
use crate::refusal::{Refusal, RefusalKind};
use crate::statistics::{Meter, ShardCounters, Stat, Traffic};

/// What becomes of a message that no queue is bound for. It is confirmed in either case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfUnroutable {
    Drop,
    Return,
}

/// Whether confirms may be ready, and whether the front end has been told so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ConfirmNotice {
    NothingReady,
    Due,
    Given,
}

#[derive(Debug)]
pub struct Publisher {
    session: SessionId,
    /// Present in confirm mode and in transactions.
    confirms: Option<Confirms>,
    notice: ConfirmNotice,
    /// The unroutable messages that the front end has yet to take.
    returned: VecDeque<Message>,
    meter: Meter,
    /// The shards of all queues that the session has published to.
    pub used_shards: ShardSet,
}

impl SessionSide for Publisher {
    fn new(session: SessionId, meter: Meter) -> Self {
        Self {
            session,
            confirms: None,
            notice: ConfirmNotice::NothingReady,
            returned: VecDeque::new(),
            meter,
            used_shards: ShardSet::default(),
        }
    }

    fn move_to(&mut self, session: SessionId, meter: Meter) {
        (self.session, self.meter) = (session, meter);
    }
}

impl Publisher {
    pub fn session(&self) -> SessionId {
        self.session
    }

    pub fn traffic(&self) -> Traffic {
        self.meter.own
    }

    #[inline]
    pub fn shard_counters(&self) -> &ShardCounters {
        self.meter.shard()
    }

    pub fn track_confirms(&mut self) {
        self.confirms.get_or_insert_default();
    }

    #[inline]
    pub fn tracks_confirms(&self) -> bool {
        self.confirms.is_some()
    }

    /// `None` unless it tracks confirms.
    pub fn unconfirmed_count(&self) -> Option<usize> {
        self.confirms.as_ref().map(Confirms::unconfirmed_count)
    }

    #[inline(always)]
    pub fn send(
        &mut self,
        message: &Message,
        if_unroutable: IfUnroutable,
        queues: &[QueueHandle],
        client: &mut Client,
        outbox: &mut Outbox,
    ) {
        self.meter.count(Stat::Publish, 1);
        match (queues.len() as u64, if_unroutable) {
            (0, IfUnroutable::Return) => self.return_to_client(message),
            (0, IfUnroutable::Drop) => self.meter.count(Stat::DropUnroutable, 1),
            (count, _) => self.meter.count(Stat::Route, count),
        }
        self.send_uncounted(message, queues, client, outbox);
    }

    /// Sends a stream one publish that holds this many `messages`.
    pub fn send_many(
        &mut self,
        message: &Message,
        messages: u64,
        to: QueueHandle,
        client: &mut Client,
        outbox: &mut Outbox,
    ) {
        self.meter.count(Stat::Publish, messages);
        self.meter.count(Stat::Route, messages);
        self.send_uncounted(message, &[to], client, outbox);
    }

    pub fn count_confirmed(&mut self, messages: u64) {
        self.meter.count(Stat::Confirm, messages);
    }

    #[inline(always)]
    fn send_uncounted(&mut self, message: &Message, queues: &[QueueHandle], client: &mut Client, outbox: &mut Outbox) {
        let number = self.confirms.as_ref().map(Confirms::next_number);
        let mut shards = 0;
        outbox.publish(
            message,
            queues,
            PublishSource { sender: Sender::Session(self.session), number },
            |shard, outbox| {
                shards += 1;
                self.used_shards.add(shard);
                if let Some(batch) = outbox.held_up_batch(shard) {
                    client.back_pressure.wait_for(batch);
                }
            },
        );
        if let Some(confirms) = &mut self.confirms {
            confirms.add(shards);
            if shards == 0 {
                self.note_ready_confirm();
            }
        }
    }

    /// Begins a publish that [`Publisher::send_part`] sends, and returns its number. The publish cannot be confirmed
    /// before one more [`Publisher::answered`], which the caller gives after the last part.
    pub fn begin_in_parts(&mut self, queues: usize) -> Option<NonZeroU64> {
        self.meter.count(Stat::Publish, 1);
        self.meter.count(Stat::Route, queues as u64);
        let confirms = self.confirms.as_mut()?;
        let number = confirms.next_number();
        confirms.add(1);
        Some(number)
    }

    pub fn send_part(
        &mut self,
        message: &Message,
        number: Option<NonZeroU64>,
        queues: &[QueueHandle],
        outbox: &mut Outbox,
    ) {
        let mut shards = 0;
        outbox.publish(message, queues, PublishSource { sender: Sender::Session(self.session), number }, |shard, _| {
            shards += 1;
            self.used_shards.add(shard);
        });
        if let Some(number) = number {
            self.expect_more_answers(number.get(), shards);
        }
    }

    #[cold]
    fn return_to_client(&mut self, message: &Message) {
        let (exchange, routing_key) = message.address();
        // RabbitMQ counts a direct reply as routed even if nobody waits for it any more.
        if !(exchange.is_empty() && routing_key.starts_with(DIRECT_REPLY_TO.as_bytes())) {
            self.meter.count(Stat::ReturnUnroutable, 1);
            self.returned.push_back(message.clone());
        }
    }

    #[inline]
    pub fn has_returned(&self) -> bool {
        !self.returned.is_empty()
    }

    pub fn next_returned(&mut self) -> Option<Message> {
        self.returned.pop_front()
    }

    /// The queues of one shard have taken a publish, or one of them has refused it.
    #[inline]
    pub fn answered(&mut self, number: u64, is_taken: bool) {
        if let Some(confirms) = &mut self.confirms {
            confirms.answer(number, is_taken);
            self.note_ready_confirm();
        }
    }

    pub fn expect_more_answers(&mut self, number: u64, answers: u32) {
        if let Some(confirms) = &mut self.confirms {
            confirms.expect_more(number, answers);
        }
    }

    #[inline]
    fn note_ready_confirm(&mut self) {
        if self.notice == ConfirmNotice::NothingReady {
            self.notice = ConfirmNotice::Due;
        }
    }

    /// True once when confirms may have become ready, and then not again before [`Publisher::next_confirm`] is called.
    #[inline]
    pub fn take_confirm_notice(&mut self) -> bool {
        let is_due = self.notice == ConfirmNotice::Due;
        if is_due {
            self.notice = ConfirmNotice::Given;
        }
        is_due
    }

    pub fn next_confirm(&mut self) -> Option<Confirm> {
        self.notice = ConfirmNotice::NothingReady;
        let confirm = self.confirms.as_mut()?.next_confirm()?;
        self.meter.count(Stat::Confirm, confirm.count);
        Some(confirm)
    }

    /// Takes the confirms of a transaction, and returns whether a queue has refused one of its messages.
    pub fn take_transaction_confirms(&mut self) -> bool {
        let mut confirms = std::iter::from_fn(|| self.confirms.as_mut()?.next_confirm());
        confirms.any(|confirm| !confirm.is_accepted)
    }
}

/// Checks the property `user-id`, and fills in the address for a direct reply.
pub fn identify_sender(message: Message, client: &Client, reply_queue: Option<&Name>) -> Result<Message, Refusal> {
    let properties = message.properties();
    client.check_user_id(properties.user_id)?;
    if properties.reply_to != Some(DIRECT_REPLY_TO.as_bytes()) {
        return Ok(message);
    }
    let queue = reply_queue.ok_or_else(|| RefusalKind::Conflict.because("fast reply consumer does not exist"))?;
    Ok(message.rewritten(message.address(), &Properties { reply_to: Some(queue.as_bytes()), ..properties }))
}
