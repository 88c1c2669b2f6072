//! One consumer, as its session knows it.

use wire::value::TableBuf;

use super::AckTimeout;
use crate::client::delivery_window::{Congestion, DeliveryWindow};
use crate::command::{ConsumerKey, Credit, Outbox, ReadOptions, ToQueue};
use crate::id::{Name, QueueHandle};
use crate::refusal::{Refusal, RefusalKind};
use crate::statistics::CountedQueueType;

/// What a client asks for when it starts a consumer.
#[derive(Clone, Debug, Default)]
pub struct ConsumerOptions {
    /// If it is empty, the broker chooses a tag.
    pub tag: Name,
    pub queue: Name,
    pub no_ack: bool,
    pub exclusive: bool,
    /// The consumer's first credit, if the front end grants credit itself. Otherwise the session's prefetch applies.
    pub credit: Option<u32>,
    pub arguments: TableBuf,
    /// How to read a stream. Without this, the arguments say that. With it, any other queue is not found.
    pub read: Option<Box<ReadOptions>>,
}

/// A consumer's options, and what the broker has derived from them and from the queue.
#[derive(Debug)]
pub struct ConsumerTerms {
    pub options: ConsumerOptions,
    pub priority: i64,
    pub queue_type: CountedQueueType,
    pub ack_timeout: AckTimeout,
}

/// A queue that the client may consume or get from, with what its deliveries need to know of it.
#[derive(Clone, Copy, Debug)]
pub struct ReadableQueue {
    pub handle: QueueHandle,
    pub queue_type: CountedQueueType,
    /// The time within which its deliveries must be settled.
    pub ack_timeout: AckTimeout,
}

/// How a front end changes the credit of a consumer that was started with [`ConsumerOptions::credit`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CreditChange {
    /// Allows this many messages beyond those that the session has passed on so far. Messages that the queue has
    /// already sent under an earlier, higher credit still arrive.
    Set(u32),
    Add(u32),
    /// Uses the credit for the messages that are ready now, and gives up the rest.
    /// [`SessionEvent::Drained`](super::SessionEvent::Drained) follows the last of those messages.
    Drain,
}

#[derive(Debug)]
pub struct SessionConsumer {
    pub terms: ConsumerTerms,
    pub queue: QueueHandle,
    /// The queue's key for it, from the queue's answer until the cancel is sent. Nothing may be sent without the key.
    pub key: Option<ConsumerKey>,
    /// Its place among the consumers that wait for the global prefetch.
    pub place_in_line: Option<u64>,
    credit: Credit,
    /// The messages that it has been given, and the credit that drains have given up.
    delivery_count: u64,
    credit_bytes: usize,
    owed_bytes: usize,
}

impl SessionConsumer {
    pub fn new(terms: ConsumerTerms, queue: QueueHandle, credit: Credit, credit_bytes: usize) -> Self {
        Self { terms, queue, key: None, place_in_line: None, credit, delivery_count: 0, credit_bytes, owed_bytes: 0 }
    }

    /// 0 if it has none.
    pub fn prefetch(&self) -> u16 {
        if let Credit::Prefetch(count) = self.credit { count } else { 0 }
    }

    pub fn owed_bytes(&self) -> usize {
        self.owed_bytes
    }

    #[inline]
    pub fn count_deliveries(&mut self, count: u64, weight: usize, window: &mut DeliveryWindow) {
        self.delivery_count += count;
        self.owed_bytes += weight;
        window.owe(weight);
    }

    /// Returns the byte credit to the queue once half of it is used, unless the socket is congested.
    #[inline]
    pub fn return_byte_credit(&mut self, congestion: Congestion, window: &mut DeliveryWindow, outbox: &mut Outbox) {
        let Some(key) = self.key.filter(|_| 2 * self.owed_bytes >= self.credit_bytes) else { return };
        match congestion {
            Congestion::Congested => window.withhold(),
            Congestion::Clear => {
                window.repay(self.owed_bytes);
                outbox.to_queue(self.queue, ToQueue::CreditBytes(key, std::mem::take(&mut self.owed_bytes)));
            }
        }
    }

    pub fn change_credit(&mut self, change: CreditChange, outbox: &mut Outbox) -> Result<(), Refusal> {
        let (Credit::UpTo(limit), Some(key)) = (&mut self.credit, self.key) else {
            let reason = format!("consumer '{}' was not started with credit", self.terms.options.tag);
            return Err(RefusalKind::Invalid.because(reason));
        };
        *limit = match change {
            CreditChange::Set(count) => self.delivery_count + u64::from(count),
            CreditChange::Add(count) => self.delivery_count.max(*limit).saturating_add(count.into()),
            CreditChange::Drain => {
                outbox.to_queue(self.queue, ToQueue::Drain(key));
                return Ok(());
            }
        };
        outbox.to_queue(self.queue, ToQueue::SetCredit(key, *limit));
        Ok(())
    }

    /// A drain has ended, and has raised the queue's count of deliveries to this.
    pub fn note_drained(&mut self, delivery_count: u64) {
        debug_assert!(
            delivery_count >= self.delivery_count,
            "the queue counts every delivery that the session has had"
        );
        self.delivery_count = delivery_count;
    }
}
