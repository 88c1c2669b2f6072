//! The broker's end of a link on which the client receives: it passes the client's credit on to the queue, and sends
//! deliveries as that credit and the session's window allow.

use std::collections::VecDeque;

use bytes::Bytes;
use wire::amqp10::frame::TransferHead;
use wire::amqp10::{Attach, Flow, SenderSettleMode, condition};

use super::link_settlements::LinkSettlements;
use super::transfers::{DeliveryFrames, WrittenMessage, write_message};
use crate::client::{Completion, Congestion, CreditChange, Delivered, MemoryAllowance, Operation, Session};
use crate::command::{DeliveryRun, Settlement};
use crate::frontend::SocketOutput;
use crate::frontend::amqp10::LinkFacts;
use crate::frontend::amqp10::context::{ConnectionResources, LinkContext};
use crate::frontend::amqp10::error::{ErrorScope, Result};
use crate::frontend::amqp10::link_setup::{needs_no_acks, size_limit_in};
use crate::frontend::amqp10::session::SessionWindows;
use crate::id::Name;
use crate::message::{DIRECT_REPLY_TO, Message, MessageCopier};
use crate::refusal::Refusal;

/// How many responses of the management node may wait for credit.
const HELD_RESPONSES: usize = 256;

/// Where the link's deliveries come from.
#[derive(Debug)]
pub enum LinkSource {
    Queue { name: Name, consumer_tag: Name, is_stream: bool },
    Management,
}

/// A delivery that waits for the session's window, or for credit.
#[derive(Debug)]
enum HeldDelivery {
    Message { message: Message, tag: u64, redelivered: bool },
    Response(Bytes),
}

/// What the queue knows of the client's last flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum CreditState {
    Told,
    NotTold,
    /// The queue drains. Its count of deliveries will jump, so a newer flow has to wait until then.
    Draining {
        is_outdated: bool,
    },
    /// The queue has sent all that it will. The client has yet to be told that the drain has ended.
    Drained,
}

#[derive(Debug)]
pub struct OutgoingLink {
    handle: u32,
    source: LinkSource,
    /// Whether the client gets its deliveries settled, and whether the queue knows that.
    is_settled: bool,
    needs_no_acks: bool,
    max_message_bytes: usize,
    delivery_count: u32,
    credit: u32,
    credit_state: CreditState,
    wants_drain: bool,
    wants_echo: bool,
    held: VecDeque<HeldDelivery>,
    unfinished: Option<Box<DeliveryFrames>>,
    /// What the held and unfinished responses have taken from the connection's allowance.
    response_bytes: usize,
    /// The size of a message that the client cannot take. From then on, the link sends nothing.
    too_large: Option<usize>,
    pub settlements: LinkSettlements,
}

impl OutgoingLink {
    /// The link has no source until [`OutgoingLink::set_source`].
    pub fn new(attach: &Attach<'_>) -> Self {
        Self {
            handle: attach.handle,
            source: LinkSource::Management,
            is_settled: attach.snd_settle_mode == SenderSettleMode::Settled,
            needs_no_acks: needs_no_acks(attach),
            max_message_bytes: size_limit_in(attach).map_or(usize::MAX, |bytes| bytes as usize),
            delivery_count: 0,
            credit: 0,
            credit_state: CreditState::Told,
            wants_drain: false,
            wants_echo: false,
            held: VecDeque::new(),
            unfinished: None,
            response_bytes: 0,
            too_large: None,
            settlements: LinkSettlements::default(),
        }
    }

    /// Returns the settle mode that the link has.
    pub fn set_source(&mut self, source: LinkSource) -> SenderSettleMode {
        self.is_settled |= matches!(source, LinkSource::Management);
        self.needs_no_acks |= matches!(&source, LinkSource::Queue { name, .. } if name.starts_with(DIRECT_REPLY_TO));
        self.source = source;
        if self.is_settled { SenderSettleMode::Settled } else { SenderSettleMode::Unsettled }
    }

    pub fn describe(&self, facts: &mut LinkFacts) {
        (facts.delivery_count, facts.credit) = (self.delivery_count, self.credit);
        facts.unsettled = self.settlements.unsettled_count();
    }

    pub fn take_flow(&mut self, flow: &Flow<'_>) {
        if let Some(credit) = flow.link_credit {
            self.credit = credit.saturating_sub(self.delivery_count.wrapping_sub(flow.delivery_count.unwrap_or(0)));
        }
        (self.wants_drain, self.wants_echo) = (flow.drain, (self.wants_echo || flow.echo) && !flow.drain);
        self.credit_state = match self.credit_state {
            CreditState::Draining { .. } => CreditState::Draining { is_outdated: true },
            _ => CreditState::NotTold,
        };
    }

    /// The queue has ended its drain.
    pub fn note_drained(&mut self) {
        let is_outdated = self.credit_state == CreditState::Draining { is_outdated: true };
        self.credit_state = if is_outdated { CreditState::NotTold } else { CreditState::Drained };
    }

    #[inline(always)]
    pub fn deliver(&mut self, run: DeliveryRun<'_>, session: &mut Session, context: &mut LinkContext<'_, '_>) {
        let ConnectionResources { client, output, max_frame_bytes, .. } = &mut *context.connection;
        let windows = &mut *context.windows;
        session.deliver(
            run,
            client,
            context.core,
            #[inline(always)]
            |delivered: Delivered<'_>| {
                let Delivered { delivery_tag: tag, redelivered, message, .. } = delivered;
                if !self.has_unsent() && self.may_begin_delivery() && windows.is_open() {
                    self.send_message((message, redelivered), tag, windows, *max_frame_bytes, output);
                } else {
                    self.hold(message, tag, redelivered);
                }
                // While deliveries wait here, the queue gets no credit for more bytes.
                if self.has_unsent() { Congestion::Congested } else { output.congestion() }
            },
        );
    }

    #[inline(never)]
    fn hold(&mut self, message: &Message, tag: u64, redelivered: bool) {
        let mut message = message.clone();
        MessageCopier::default().detach(&mut message);
        self.held.push_back(HeldDelivery::Message { message, tag, redelivered });
    }

    pub fn add_response(&mut self, response: Bytes, allowance: &mut MemoryAllowance) -> Result {
        if self.held.len() >= HELD_RESPONSES {
            let reason = "too many responses of the management node wait for credit";
            return Err(ErrorScope::Session.error(condition::RESOURCE_LIMIT_EXCEEDED, reason));
        }
        let too_large =
            |refusal: Refusal| ErrorScope::Session.error(condition::RESOURCE_LIMIT_EXCEEDED, refusal.reason);
        allowance.take(response.len()).map_err(too_large)?;
        self.response_bytes += response.len();
        self.held.push_back(HeldDelivery::Response(response));
        Ok(())
    }

    pub fn response_bytes(&self) -> usize {
        self.response_bytes
    }

    fn release_sent_responses(&mut self, allowance: &mut MemoryAllowance) {
        if self.response_bytes > 0 && self.unfinished.is_none() {
            let size = |held: &HeldDelivery| if let HeldDelivery::Response(bytes) = held { bytes.len() } else { 0 };
            let held_bytes = self.held.iter().map(size).sum();
            allowance.give_back(std::mem::replace(&mut self.response_bytes, held_bytes) - held_bytes);
        }
    }

    pub fn is_for_management(&self) -> bool {
        matches!(self.source, LinkSource::Management)
    }

    #[inline(always)]
    pub fn has_unsent(&self) -> bool {
        !self.held.is_empty() || self.unfinished.is_some()
    }

    /// A message that the queue has given up is sent even if the client has lowered its credit meanwhile, as the
    /// standard allows for messages in flight. It could otherwise be lost.
    #[inline(always)]
    fn may_begin_delivery(&self) -> bool {
        (self.credit > 0 || self.needs_no_acks && !self.is_for_management()) && self.too_large.is_none()
    }

    /// Whether the link has a frame to send, if the session's window is open.
    pub fn has_frame(&self) -> bool {
        self.unfinished.is_some() || !self.held.is_empty() && self.may_begin_delivery()
    }

    #[inline(always)]
    fn head(&self, windows: &SessionWindows) -> TransferHead {
        let (channel, delivery_id) = (windows.channel(), windows.next_delivery_id() as u32);
        TransferHead { channel, handle: self.handle, delivery_id, settled: self.is_settled, more: false }
    }

    /// Sends the message, or its first frame. The window must be open.
    #[inline(always)]
    fn send_message(
        &mut self,
        message: (&Message, bool),
        tag: u64,
        windows: &mut SessionWindows,
        max_frame_bytes: usize,
        output: &mut SocketOutput,
    ) {
        match write_message(self.head(windows), message, self.max_message_bytes, max_frame_bytes, output) {
            WrittenMessage::Whole => windows.count_sent(),
            WrittenMessage::NeedsFrames(frames) => self.send_frame(frames, windows, max_frame_bytes, output),
            WrittenMessage::TooLarge(size) => {
                self.too_large = Some(size);
                return self.send_back(tag);
            }
        }
        if !self.is_settled {
            self.settlements.add(windows.next_delivery_id(), tag);
        } else if !self.needs_no_acks {
            self.settlements.settle_later(tag, Settlement::Sent);
        }
        self.count_delivery(windows);
    }

    #[inline(always)]
    fn count_delivery(&mut self, windows: &mut SessionWindows) {
        windows.count_delivery();
        self.delivery_count = self.delivery_count.wrapping_add(1);
        self.credit = self.credit.saturating_sub(1);
    }

    fn send_frame(
        &mut self,
        mut frames: Box<DeliveryFrames>,
        windows: &mut SessionWindows,
        max_frame_bytes: usize,
        output: &mut SocketOutput,
    ) {
        windows.count_sent();
        self.unfinished = frames.write_next(max_frame_bytes, output).then_some(frames);
    }

    fn send_back(&mut self, tag: u64) {
        if !self.needs_no_acks {
            self.settlements.settle_later(tag, Settlement::Unseen);
        }
    }

    /// Gives the queue back what the client has not been sent.
    pub fn send_back_held(&mut self) {
        while let Some(held) = self.held.pop_front() {
            if let HeldDelivery::Message { tag, .. } = held {
                self.send_back(tag);
            }
        }
    }

    /// Whether messages wait that the client no longer has credit for. Other consumers may want them. A stream
    /// would not deliver them again, so its messages stay here until there is credit.
    fn has_surplus(&self) -> bool {
        !self.held.is_empty()
            && !self.may_begin_delivery()
            && matches!(self.source, LinkSource::Queue { is_stream: false, .. })
    }

    fn ends_drain(&self) -> bool {
        self.credit_state == CreditState::Drained && !self.has_frame()
    }

    #[inline]
    pub fn has_work(&self, windows: &SessionWindows) -> bool {
        self.settlements.has_waiting()
            || self.too_large.is_some()
            || self.credit_state == CreditState::NotTold
            || self.has_frame() && windows.is_open()
            || self.has_surplus()
            || self.wants_echo
            || self.ends_drain()
    }

    /// Does one piece of its work. The session must be idle.
    pub fn step(&mut self, session: &mut Session, context: &mut LinkContext<'_, '_>) -> Result {
        if self.settlements.has_waiting() {
            return self.settlements.settle_next(session, context);
        }
        if let Some(size) = self.too_large {
            let reason = format!("a message of {size} bytes exceeds the link's max-message-size");
            return Err(ErrorScope::Session.error(condition::MESSAGE_SIZE_EXCEEDED, reason));
        }
        if self.credit_state == CreditState::NotTold {
            return self.tell_queue(session, context);
        }
        if self.has_surplus() {
            self.send_back_held();
        } else if self.has_frame() && context.windows.is_open() {
            self.send_next_frame(context);
            self.release_sent_responses(&mut context.connection.unsent_responses);
        } else {
            return self.count_available(session, context);
        }
        if !self.has_unsent() && context.connection.output.congestion() == Congestion::Clear {
            session.return_all_byte_credit(&mut context.connection.client, context.core.outbox);
        } else if !self.has_unsent() {
            context.connection.client.withhold_credit();
        }
        Ok(())
    }

    fn send_next_frame(&mut self, context: &mut LinkContext<'_, '_>) {
        let ConnectionResources { output, max_frame_bytes, .. } = &mut *context.connection;
        let windows = &mut *context.windows;
        if let Some(frames) = self.unfinished.take() {
            return self.send_frame(frames, windows, *max_frame_bytes, output);
        }
        match self.held.pop_front() {
            Some(HeldDelivery::Message { message, tag, redelivered }) => {
                self.send_message((&message, redelivered), tag, windows, *max_frame_bytes, output)
            }
            Some(HeldDelivery::Response(bytes)) if bytes.len() > self.max_message_bytes => {
                self.too_large = Some(bytes.len())
            }
            Some(HeldDelivery::Response(bytes)) => {
                self.send_frame(
                    DeliveryFrames::new(self.head(windows), bytes).into(),
                    windows,
                    *max_frame_bytes,
                    output,
                );
                self.count_delivery(windows);
            }
            None => {}
        }
    }

    fn tell_queue(&mut self, session: &mut Session, context: &mut LinkContext<'_, '_>) -> Result {
        let LinkSource::Queue { consumer_tag, .. } = &self.source else {
            self.credit_state = if self.wants_drain { CreditState::Drained } else { CreditState::Told };
            return Ok(());
        };
        self.credit_state =
            if self.wants_drain { CreditState::Draining { is_outdated: false } } else { CreditState::Told };
        let beyond_held = self.credit.saturating_sub(self.held.len() as u32);
        session.change_credit(consumer_tag, CreditChange::Set(beyond_held), context.core.outbox)?;
        if self.wants_drain {
            session.change_credit(consumer_tag, CreditChange::Drain, context.core.outbox)?;
        }
        Ok(())
    }

    /// Asks the queue how many messages it has, for the flow that answers an echo or ends a drain.
    fn count_available(&mut self, session: &mut Session, context: &mut LinkContext<'_, '_>) -> Result {
        let LinkSource::Queue { name, .. } = &self.source else {
            self.send_flow(self.held.len() as u32, context);
            return Ok(());
        };
        let completion =
            session.start(Operation::CheckQueue(name.clone()), &mut context.connection.client, context.core)?;
        if let Some(Completion::Queue { messages, .. }) = completion {
            self.send_flow(messages, context);
        }
        Ok(())
    }

    pub fn send_flow(&mut self, available: u32, context: &mut LinkContext<'_, '_>) {
        let drain = self.ends_drain();
        if drain {
            self.delivery_count = self.delivery_count.wrapping_add(std::mem::take(&mut self.credit));
            (self.credit_state, self.wants_drain) = (CreditState::Told, false);
        }
        if std::mem::take(&mut self.wants_echo) || drain {
            let (delivery_count, link_credit) = (Some(self.delivery_count), Some(self.credit));
            let (handle, available) = (Some(self.handle), Some(available));
            let flow = Flow { handle, delivery_count, link_credit, available, drain, ..context.windows.flow() };
            context.send(&flow);
        }
    }
}
