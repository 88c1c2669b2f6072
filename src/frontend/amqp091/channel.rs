//! One channel: it passes the client's methods to its session, and writes the session's results as methods.
//!
//! An exception that a function here returns closes the whole connection. Any other has already begun to close the channel.

use wire::amqp091::frame::DeliveryHead;
use wire::amqp091::{Frame, FrameKind, Method, MethodId, ReplyCode};

use super::content::{PartialPublish, WholePublish, frame_of};
use super::exception::{CloseReason, Exception};
use super::methods;
use super::shared_state::SharedState;
use crate::client::{
    ClientContext, Completion, Delivered, DeliveryTags, GotMessage, IfUnroutable, Session, SessionEvent,
};
use crate::command::{DeliveryRun, Outbox, Settlement, ToSession};
use crate::id::{Name, SessionId};
use crate::message::SharedBytes;

#[derive(Debug)]
enum ChannelPhase {
    Open,
    ReceivingContent(PartialPublish),
    /// The session is closing.
    Closing(CloseReason),
    AwaitingCloseOk,
    Closed,
}

/// What the client is to get when the session's operation has completed.
#[derive(Debug)]
enum ExpectedReply {
    /// The client has set `nowait`, or the method has no reply.
    Nothing,
    /// A reply without fields.
    Fixed(Box<Method<'static>>),
    /// The completion tells which reply it is.
    FromCompletion,
}

#[derive(Debug)]
pub struct Channel {
    session: Session,
    phase: ChannelPhase,
    /// The method that is being handled or waited for.
    current_method: MethodId,
    expected_reply: ExpectedReply,
    /// The queue that an empty queue name stands for.
    last_declared: Option<Name>,
}

impl Channel {
    pub fn new(session: Session) -> Self {
        Self {
            session,
            phase: ChannelPhase::Open,
            current_method: MethodId::default(),
            expected_reply: ExpectedReply::Nothing,
            last_declared: None,
        }
    }

    #[inline]
    pub fn id(&self) -> SessionId {
        self.session.id()
    }

    #[inline]
    fn number(&self) -> u16 {
        self.id().number
    }

    #[inline]
    pub fn session(&self) -> &Session {
        &self.session
    }

    #[inline]
    pub fn session_mut(&mut self) -> &mut Session {
        &mut self.session
    }

    /// Whether the channel can take no frame until an answer has come or a job is done.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.session.is_busy()
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        matches!(self.phase, ChannelPhase::Closed)
    }

    #[inline]
    pub fn is_between_methods(&self) -> bool {
        matches!(self.phase, ChannelPhase::Open) && !self.session.is_busy()
    }

    /// Takes the whole publishes and the acks that lie in a row from `at` on, and moves `at` past them. It stops when the
    /// outbox's effort has reached `until`, or when the connection may have to wait. The channel must be between methods.
    #[inline(never)]
    pub fn take_publishes_and_acks(
        &mut self,
        received: &SharedBytes,
        at: &mut usize,
        until: usize,
        shared: &mut SharedState,
        context: &mut ClientContext<'_>,
    ) -> Result<(), Exception> {
        let (number, frame_max, may_publish) =
            (self.number(), shared.output.frame_max(), !shared.client.is_throttled());
        while let Some(frame) = frame_of(&received[*at..], FrameKind::Method, number, frame_max) {
            let result = match (MethodId::of(frame.kind, frame.payload), frame.payload) {
                (Some(MethodId::PUBLISH), _) if may_publish => {
                    let Some(publish) =
                        WholePublish::find(frame, &received[*at..], frame_max, context.settings.body_bytes)
                    else {
                        break;
                    };
                    let message = publish.message(received, *at);
                    *at += publish.size;
                    self.current_method = MethodId::PUBLISH;
                    self.session.publish(&message, publish.if_unroutable, &mut shared.client, context)
                }
                (Some(MethodId::ACK), &[_, _, _, _, a, b, c, d, e, f, g, h, bits]) => {
                    let tags = delivery_tags(u64::from_be_bytes([a, b, c, d, e, f, g, h]), bits & 1 == 1);
                    *at += frame.size();
                    self.current_method = MethodId::ACK;
                    self.session.settle(tags, Settlement::Ack, &mut shared.client, context.outbox)
                }
                _ => break,
            };
            context.outbox.charge(1);
            if let Err(refusal) = result {
                return self.fail(refusal.into(), shared);
            }
            if self.session.has_returned() {
                self.send_returns(shared);
                break;
            }
            if context.outbox.effort() >= until || self.session.is_busy() || shared.client.held_up_batch().is_some() {
                break;
            }
        }
        Ok(())
    }

    #[inline]
    pub fn take_frame(
        &mut self,
        frame: Frame<'_>,
        shared: &mut SharedState,
        context: &mut ClientContext<'_>,
    ) -> Result<(), Exception> {
        let result = match (&self.phase, frame.kind) {
            (ChannelPhase::Open, FrameKind::Method) => {
                let method = Method::decode(frame.payload)?;
                self.current_method = method.id();
                self.take_method(method, shared, context)
            }
            (ChannelPhase::ReceivingContent(_), _) => self.take_content(frame, shared, context),
            (ChannelPhase::AwaitingCloseOk, FrameKind::Method) => {
                match Method::decode(frame.payload) {
                    Ok(Method::ChannelCloseOk {}) => self.phase = ChannelPhase::Closed,
                    Ok(Method::ChannelClose { .. }) => shared.output.method(self.number(), &Method::ChannelCloseOk {}),
                    _ => {}
                }
                Ok(())
            }
            (ChannelPhase::AwaitingCloseOk, _) => Ok(()),
            _ => return Err(expected_method_frame()),
        };
        result.or_else(|exception| self.fail(exception, shared))
    }

    fn take_method(
        &mut self,
        method: Method<'_>,
        shared: &mut SharedState,
        context: &mut ClientContext<'_>,
    ) -> Result<(), Exception> {
        let (tag, multiple, settlement) = match method {
            Method::BasicAck { delivery_tag, multiple } => (delivery_tag, multiple, Settlement::Ack),
            Method::BasicNack { delivery_tag, multiple, requeue: true } => {
                (delivery_tag, multiple, Settlement::Requeue { has_failed: false })
            }
            Method::BasicNack { delivery_tag, multiple, requeue: false } => {
                (delivery_tag, multiple, Settlement::Discard)
            }
            Method::BasicReject { delivery_tag, requeue: true } => {
                (delivery_tag, false, Settlement::Requeue { has_failed: true })
            }
            Method::BasicReject { delivery_tag, requeue: false } => (delivery_tag, false, Settlement::Discard),
            _ => return self.take_other_method(method, shared, context),
        };
        Ok(self.session.settle(delivery_tags(tag, multiple), settlement, &mut shared.client, context.outbox)?)
    }

    #[inline(never)]
    fn take_other_method(
        &mut self,
        method: Method<'_>,
        shared: &mut SharedState,
        context: &mut ClientContext<'_>,
    ) -> Result<(), Exception> {
        let not_implemented = |what| Err(Exception::new(ReplyCode::NotImplemented, what));
        let reply = match method {
            Method::BasicPublish { immediate: true, .. } => return not_implemented("immediate=true"),
            Method::BasicPublish { exchange, routing_key, mandatory, .. } => {
                let if_unroutable = if mandatory { IfUnroutable::Return } else { IfUnroutable::Drop };
                self.phase = ChannelPhase::ReceivingContent(PartialPublish::new(exchange, routing_key, if_unroutable));
                None
            }
            Method::BasicRecover { requeue: false } | Method::BasicRecoverAsync { requeue: false } => {
                return not_implemented("requeue=false");
            }
            Method::BasicRecover { .. } | Method::BasicRecoverAsync { .. } => {
                let settlement = Settlement::Requeue { has_failed: false };
                self.session.settle_at_once(DeliveryTags::All, settlement, &mut shared.client, context.outbox)?;
                matches!(method, Method::BasicRecover { .. }).then_some(Method::BasicRecoverOk {})
            }
            // Some clients answer the broker's `basic.cancel`, though it asks for no answer.
            Method::BasicCancelOk { .. } => None,
            Method::ConfirmSelect { .. } => {
                self.session.enable_confirms()?;
                Some(Method::ConfirmSelectOk {})
            }
            Method::TxSelect {} => {
                self.session.enable_transactions()?;
                Some(Method::TxSelectOk {})
            }
            Method::AccessRequest { .. } => Some(Method::AccessRequestOk { ticket: 1 }),
            Method::ChannelFlow { active: true } => Some(Method::ChannelFlowOk { active: true }),
            Method::ChannelFlow { active: false } => return not_implemented("active=false"),
            Method::ChannelOpen {} => {
                return Err(Exception::new(ReplyCode::ChannelError, "second 'channel.open' seen"));
            }
            Method::ChannelClose { .. } => {
                self.close(CloseReason::Requested, shared);
                None
            }
            _ => return self.start_operation(method, shared, context),
        };
        if let Some(reply) = reply.filter(|_| !method.is_nowait()) {
            shared.output.method(self.number(), &reply);
        }
        Ok(())
    }

    fn start_operation(
        &mut self,
        method: Method<'_>,
        shared: &mut SharedState,
        context: &mut ClientContext<'_>,
    ) -> Result<(), Exception> {
        let (operation, fixed_reply) = methods::to_operation(method, self.last_declared.as_ref())?;
        self.expected_reply = match fixed_reply {
            _ if method.is_nowait() => ExpectedReply::Nothing,
            Some(reply) => ExpectedReply::Fixed(reply.into()),
            None => ExpectedReply::FromCompletion,
        };
        let result = self.session.start(operation, &mut shared.client, context);
        self.send_returns(shared);
        if let Some(completion) = result? {
            self.complete(completion, shared);
        }
        Ok(())
    }

    /// Sends the reply to the operation that has ended.
    fn complete(&mut self, completion: Completion, shared: &mut SharedState) {
        if let Completion::Queue { name, .. } = &completion {
            self.last_declared = Some(name.clone());
        }
        let expected = std::mem::replace(&mut self.expected_reply, ExpectedReply::Nothing);
        let reply = match (&completion, expected) {
            (Completion::Closed, _) => return self.finish_closing(shared),
            (_, ExpectedReply::Fixed(reply)) => *reply,
            (Completion::Done, _) | (_, ExpectedReply::Nothing) => return,
            (Completion::Queue { name, messages, consumers, .. }, _) => {
                Method::QueueDeclareOk { queue: name, message_count: *messages, consumer_count: *consumers }
            }
            (Completion::Purged { messages }, _) => Method::QueuePurgeOk { message_count: *messages },
            (Completion::Deleted { messages }, _) => Method::QueueDeleteOk { message_count: *messages },
            (Completion::Consuming { tag }, _) => Method::BasicConsumeOk { consumer_tag: tag },
            (Completion::Cancelled { tag }, _) => Method::BasicCancelOk { consumer_tag: tag },
            (
                Completion::Stream(_) | Completion::Leader(_) | Completion::Tracked(_) | Completion::StreamBounds(_),
                _,
            ) => {
                unreachable!("no method asks for {completion:?}")
            }
            (Completion::Empty, _) => Method::BasicGetEmpty {},
            (&Completion::Got(GotMessage { ref message, delivery_tag, redelivered, messages_left }), _) => {
                let (exchange, routing_key) = message.address();
                let get_ok = Method::BasicGetOk {
                    delivery_tag,
                    redelivered,
                    exchange,
                    routing_key,
                    message_count: messages_left,
                };
                return shared.output.message(self.number(), &get_ok, message);
            }
        };
        shared.output.method(self.number(), &reply);
    }

    fn take_content(
        &mut self,
        frame: Frame<'_>,
        shared: &mut SharedState,
        context: &mut ClientContext<'_>,
    ) -> Result<(), Exception> {
        if let ChannelPhase::ReceivingContent(publish) = &mut self.phase
            && publish.take_frame(frame, context.settings, &mut shared.unfinished_bodies)?
            && let ChannelPhase::ReceivingContent(publish) = std::mem::replace(&mut self.phase, ChannelPhase::Open)
        {
            let if_unroutable = publish.if_unroutable;
            let message = publish.release(&mut shared.unfinished_bodies).finish()?;
            self.session.publish(&message, if_unroutable, &mut shared.client, context)?;
            self.send_returns(shared);
        }
        Ok(())
    }

    #[inline(never)]
    fn send_returns(&mut self, shared: &mut SharedState) {
        let (reply_code, reply_text) = (ReplyCode::NoRoute as u16, ReplyCode::NoRoute.name().as_bytes());
        while let Some(message) = self.session.next_returned() {
            let (exchange, routing_key) = message.address();
            let method = Method::BasicReturn { reply_code, reply_text, exchange, routing_key };
            shared.output.message(self.number(), &method, &message);
        }
    }

    pub fn send_confirms(&mut self, shared: &mut SharedState) {
        while let Some(confirm) = self.session.next_confirm() {
            let (delivery_tag, multiple) = (confirm.last_number, confirm.count > 1);
            let method = match confirm.is_accepted {
                true => Method::BasicAck { delivery_tag, multiple },
                false => Method::BasicNack { delivery_tag, multiple, requeue: false },
            };
            shared.output.method(self.number(), &method);
        }
    }

    /// Takes any command from a queue or the catalog, except a delivery.
    #[inline]
    pub fn handle(
        &mut self,
        command: ToSession,
        shared: &mut SharedState,
        context: &mut ClientContext<'_>,
    ) -> Result<(), Exception> {
        match command {
            ToSession::Confirm { number, taken } => self.session.note_confirm(number.get(), taken),
            command => return self.handle_other(command, shared, context),
        }
        Ok(())
    }

    #[inline(always)]
    pub fn deliver(&mut self, run: DeliveryRun<'_>, shared: &mut SharedState, context: &mut ClientContext<'_>) {
        let (channel, output) = (self.number(), &mut shared.output);
        self.session.deliver(
            run,
            &mut shared.client,
            context,
            #[inline(always)]
            |delivered: Delivered<'_>| {
                let Delivered { consumer_tag, delivery_tag, redelivered, message } = delivered;
                let head = DeliveryHead { channel, consumer_tag: consumer_tag.as_bytes(), delivery_tag, redelivered };
                output.delivery(head, message);
                output.socket.congestion()
            },
        );
    }

    #[inline(never)]
    fn handle_other(
        &mut self,
        command: ToSession,
        shared: &mut SharedState,
        context: &mut ClientContext<'_>,
    ) -> Result<(), Exception> {
        let result = self.session.handle(command, &mut shared.client, context);
        self.send_returns(shared);
        match result {
            Ok(Some(SessionEvent::Completed(completion))) => self.complete(completion, shared),
            Ok(Some(SessionEvent::Cancelled { tag })) if shared.capabilities.consumer_cancel_notify => {
                shared.output.method(self.number(), &Method::BasicCancel { consumer_tag: &tag, nowait: true });
            }
            Ok(_) => {}
            Err(refusal) => self.fail(refusal.into(), shared)?,
        }
        self.close_if_failed(shared);
        Ok(())
    }

    /// Does the step of its session's job that is due.
    pub fn work(&mut self, most: usize, shared: &mut SharedState, outbox: &mut Outbox) {
        if let Some(completion) = self.session.work(most, &mut shared.client, outbox) {
            self.complete(completion, shared);
        }
        self.close_if_failed(shared);
    }

    /// Closes the channel if its session has an overdue delivery, or has lost the permission to consume.
    pub fn close_if_failed(&mut self, shared: &mut SharedState) {
        if let Some(refusal) = self.session.take_failure() {
            self.close_for(refusal.into(), shared);
        }
    }

    #[cold]
    fn fail(&mut self, exception: Exception, shared: &mut SharedState) -> Result<(), Exception> {
        self.expected_reply = ExpectedReply::Nothing;
        let exception = exception.caused_by(self.current_method);
        if exception.closes_connection() {
            return Err(exception);
        }
        self.close_for(exception, shared);
        Ok(())
    }

    fn close_for(&mut self, exception: Exception, shared: &mut SharedState) {
        let (peer, user, reason) = (shared.client.origin().peer, shared.client.user(), exception.to_string());
        tracing::warn!(%peer, ?user, channel = self.number(), reason, "closing channel");
        self.close(CloseReason::Exception(exception), shared);
    }

    /// Closes a channel that is not waiting, because its connection closes.
    pub fn close_silently(&mut self, shared: &mut SharedState) {
        match self.phase {
            ChannelPhase::AwaitingCloseOk | ChannelPhase::Closed => self.phase = ChannelPhase::Closed,
            _ => self.close(CloseReason::Silent, shared),
        }
    }

    fn close(&mut self, reason: CloseReason, shared: &mut SharedState) {
        if let ChannelPhase::ReceivingContent(publish) =
            std::mem::replace(&mut self.phase, ChannelPhase::Closing(reason))
        {
            publish.release(&mut shared.unfinished_bodies);
        }
        self.session.close(&mut shared.client);
    }

    fn finish_closing(&mut self, shared: &mut SharedState) {
        self.send_confirms(shared);
        let ChannelPhase::Closing(reason) = std::mem::replace(&mut self.phase, ChannelPhase::Closed) else {
            unreachable!("a session closes only when its channel does");
        };
        reason.send(self.number(), &mut shared.output);
        if let CloseReason::Exception(_) = reason {
            self.phase = ChannelPhase::AwaitingCloseOk;
        }
    }
}

#[inline]
fn delivery_tags(tag: u64, multiple: bool) -> DeliveryTags {
    match (multiple, tag) {
        (false, _) => DeliveryTags::One(tag),
        (true, 0) => DeliveryTags::All,
        (true, _) => DeliveryTags::UpTo(tag),
    }
}

#[cold]
pub fn expected_method_frame() -> Exception {
    Exception::new(ReplyCode::UnexpectedFrame, "expected method frame, got non method frame instead")
}
