//! SEND. The small messages of one read are copied into one allocation, and a frame whose headers are those of the frame
//! before it is not parsed again.

use memchr::memchr;
use wire::codec::Writer;
use wire::stomp::Frame;

use super::StompSession;
use super::steps::StompStep;
use crate::client::{ClientContext, ConsumerOptions, Operation, QueueDeclaration};
use crate::frontend::stomp::conversion::properties_of;
use crate::frontend::stomp::destination::{StompDestination, TEMP_QUEUE_PREFIX};
use crate::frontend::stomp::error::Result;
use crate::frontend::stomp::headers::RequestHeaders;
use crate::frontend::stomp::resources::{ReceiptId, StompResources};
use crate::frontend::stomp::subscriptions::{AckMode, consumer_tag_for};
use crate::frontend::stomp::transactions::FrameAction;
use crate::id::Name;
use crate::message::{Message, MessageBatch, PropertySummary};

/// A larger frame gets an allocation of its own.
const BATCHED_FRAME_BYTES: usize = 16 << 10;
/// A batch is published when it has this size.
const BATCH_BYTES: usize = 96 << 10;

pub type SendBatch = MessageBatch<Option<ReceiptId>>;

/// What the last SEND of a batch has led to.
#[derive(Debug, Default)]
pub struct LastSend {
    /// The frame up to its body.
    head: Vec<u8>,
    /// `None` if a frame with the same head must be parsed all the same.
    repeatable: Option<RepeatableSend>,
    address: Vec<u8>,
    properties: Vec<u8>,
}

#[derive(Clone, Copy, Debug)]
struct RepeatableSend {
    content_length: Option<usize>,
    summary: PropertySummary,
    /// In this version, the queue that the destination declares was there.
    catalog_version: u64,
}

impl StompSession {
    /// Adds the frame at the start of `input` to the batch, if it repeats the head of the last SEND. Returns its size.
    #[inline(always)]
    pub fn batch_repeated(
        &self,
        input: &[u8],
        batch: &mut SendBatch,
        connection: &StompResources,
        core: &ClientContext<'_>,
    ) -> Option<usize> {
        let last = self.last_send.existing()?;
        let known = last.repeatable.filter(|known| known.catalog_version == core.catalog.version())?;
        let rest = input[..input.len().min(largest_batched_frame(connection, core))].strip_prefix(&last.head[..])?;
        let body_bytes = match known.content_length {
            Some(length) => (rest.get(length) == Some(&0)).then_some(length)?,
            None => memchr(0, rest)?,
        };
        add_to(batch, last, known.summary, &rest[..body_bytes], None, input.len());
        Some(last.head.len() + body_bytes + 1)
    }

    /// Adds a SEND to the batch, unless it needs more than a publish or has a fault. `unread_bytes` includes the frame.
    #[inline(never)]
    pub fn batch_send(
        &mut self,
        frame: Frame<'_>,
        unread_bytes: usize,
        batch: &mut SendBatch,
        connection: &StompResources,
        core: &ClientContext<'_>,
    ) -> Option<()> {
        if frame.size() > largest_batched_frame(connection, core) || connection.affinity.is_undecided() {
            return None;
        }
        let headers = RequestHeaders::of(frame, self.terms.version);
        let destination = StompDestination::in_headers(&headers).ok()?;
        if headers.get("transaction").is_some() || self.undeclared_queue(&destination, connection, core).is_some() {
            return None;
        }
        let reply_queue = match temporary_queue_tag(&headers).ok()? {
            Some(tag) => Some(self.subscriptions.get(&tag)?.reply_queue.as_deref()?),
            None => None,
        };
        let properties = properties_of(&headers, reply_queue).ok()?;
        let summary = PropertySummary::of(&properties).ok()?;
        let (last, receipt) = (self.last_send.get(), headers.get("receipt").map(ReceiptId::from));
        let (exchange, key) = destination.route(&connection.settings);
        last.address.clear();
        last.address.short(exchange.as_bytes());
        last.address.short(key.as_bytes());
        last.properties = properties;
        last.repeatable = receipt.is_none().then(|| {
            frame.head.clone_into(&mut last.head);
            let content_length = headers.get("content-length").map(|_| frame.body.len());
            RepeatableSend { content_length, summary, catalog_version: core.catalog.version() }
        });
        add_to(batch, last, summary, frame.body, receipt, unread_bytes);
        Some(())
    }

    #[inline(always)]
    pub fn is_full(batch: &SendBatch) -> bool {
        batch.bytes() >= BATCH_BYTES
    }

    /// Empties the batch. The messages that cannot be published now become steps.
    pub fn publish_batch(
        &mut self,
        batch: &mut SendBatch,
        connection: &mut StompResources,
        core: &mut ClientContext<'_>,
    ) -> Result {
        if batch.is_empty() {
            return Ok(());
        }
        let mut messages = batch.drain();
        while let Some((message, receipt)) = messages.next_if(|_| true) {
            if self.is_busy() || connection.client.is_throttled() {
                self.steps.push_back(StompStep::Act(FrameAction::Publish(message, receipt)));
            } else {
                self.publish(&message, receipt, connection, core)?;
            }
        }
        self.send_due_receipts(connection);
        Ok(())
    }

    /// Makes the steps for a SEND that no batch has taken.
    pub(super) fn plan_send(
        &mut self,
        headers: &RequestHeaders<'_>,
        body: &[u8],
        connection: &StompResources,
        core: &ClientContext<'_>,
    ) -> Result {
        let destination = StompDestination::in_headers(headers)?;
        let transaction = headers.name("transaction")?;
        if let Some(transaction) = transaction {
            self.transactions.get().check_is_open(transaction)?;
        }
        let reply_tag = temporary_queue_tag(headers)?;
        let reply_queue = reply_tag.as_ref().and_then(|tag| self.subscriptions.get(tag)?.reply_queue.clone());
        let properties = properties_of(headers, reply_queue.as_deref())?;
        let (exchange, key) = destination.route(&connection.settings);
        core.settings.check_body_size(body.len() as u64)?;
        let message = Message::new(exchange.as_bytes(), key.as_bytes(), &properties, body)?;
        // Here `persistent` is about the message, so it says nothing of the queue.
        self.plan_declaration(&destination, headers.flag("durable"), headers, connection, core)?;
        if connection.affinity.is_undecided() {
            self.steps.push_back(StompStep::ChooseShard(message.clone()));
        }
        if let Some(tag) = reply_tag.filter(|_| reply_queue.is_none()) {
            self.subscriptions.add(tag.clone(), AckMode::Auto, None, self.terms.version)?;
            let queue = QueueDeclaration { exclusive: true, auto_delete: true, ..QueueDeclaration::default() };
            self.steps.push_back(StompStep::Run(Operation::DeclareQueue(queue)));
            self.steps.push_back(StompStep::Consume(ConsumerOptions { tag, no_ack: true, ..Default::default() }));
        }
        let action = FrameAction::Publish(message, headers.get("receipt").map(ReceiptId::from));
        self.steps.push_back(match transaction {
            Some(transaction) => StompStep::Hold(transaction.into(), action),
            None => StompStep::Act(action),
        });
        Ok(())
    }
}

/// A frame of this size is within every limit.
#[inline(always)]
fn largest_batched_frame(connection: &StompResources, core: &ClientContext<'_>) -> usize {
    BATCHED_FRAME_BYTES.min(connection.settings.max_frame_bytes).min(core.settings.body_bytes as usize)
}

#[inline(always)]
fn add_to(
    batch: &mut SendBatch,
    send: &LastSend,
    summary: PropertySummary,
    body: &[u8],
    receipt: Option<ReceiptId>,
    unread_bytes: usize,
) {
    if batch.is_empty() {
        batch.reserve(unread_bytes.min(BATCH_BYTES + BATCHED_FRAME_BYTES));
    }
    batch.push(&send.address, &send.properties, summary, [body, &[], &[]], receipt);
}

/// The consumer tag of the temporary queue that `reply-to` names, if it names one.
fn temporary_queue_tag(headers: &RequestHeaders<'_>) -> Result<Option<Name>> {
    if !headers.get("reply-to").is_some_and(|value| value.starts_with(TEMP_QUEUE_PREFIX.as_bytes())) {
        return Ok(None);
    }
    Ok(headers.name("reply-to")?.map(consumer_tag_for))
}
