//! The front end for the broker's own parts, such as the management API. It has no wire format.
//!
//! Its user sends [`InternalRequest`]s from another thread, and gets [`InternalEvent`]s back. The connection has one
//! session, in confirm mode. So each request meets the same permissions, limits and back-pressure as a client's does.

use std::collections::VecDeque;
use std::fmt;

use crate::auth::{Origin, Principal};
use crate::client::{
    Client, ClientContext, ClientKind, Completion, Confirm, Congestion, CreditChange, Delivered, DeliveryTags,
    IfUnroutable, Operation, Session, SessionEvent,
};
use crate::command::{DeliveryRun, Settlement, ToSession};
use crate::id::{ConnectionId, Name, QueueHandle, SessionId};
use crate::message::{Message, MessageCopier};
use crate::refusal::{Refusal, RefusalKind};
use crate::stream::StreamWrite;

const SESSION_NUMBER: u16 = 1;

/// For whom a connection acts, and in which vhost.
#[derive(Debug)]
pub struct InternalLogin {
    pub principal: Principal,
    pub origin: Origin,
    pub vhost: Name,
}

/// Requests are carried out in order. The first that is refused closes the connection.
#[derive(Debug)]
pub enum InternalRequest {
    /// Leads to [`InternalEvent::Completed`].
    Operation(Operation),
    /// Leads to [`InternalEvent::Confirmed`], and before that to [`InternalEvent::Returned`] if no queue is bound for it.
    Publish(Message),
    /// For a stream that [`Operation::OpenStream`] has given. Leads to [`InternalEvent::Confirmed`].
    StoreOffset {
        stream: QueueHandle,
        name: Name,
        offset: u64,
    },
    Settle(DeliveryTags, Settlement),
    ChangeCredit {
        consumer_tag: Name,
        change: CreditChange,
    },
    /// Leads to [`InternalEvent::Closed`].
    Close,
}

#[derive(Debug)]
pub enum InternalEvent {
    Completed(Completion),
    Returned(Message),
    Confirmed(Confirm),
    Delivered {
        consumer_tag: Name,
        delivery_tag: u64,
        redelivered: bool,
        message: Message,
    },
    Cancelled {
        consumer_tag: Name,
    },
    Drained {
        consumer_tag: Name,
    },
    /// The last event. The queues have applied every settlement, and have back what was not settled.
    Closed(Result<(), Refusal>),
}

/// Takes a connection's events on the shard's thread, and so must not block.
pub struct EventSink(Box<dyn FnMut(InternalEvent) + Send>);

impl EventSink {
    pub fn new(take: impl FnMut(InternalEvent) + Send + 'static) -> Self {
        Self(Box::new(take))
    }
}

impl fmt::Debug for EventSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("EventSink")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum InternalPhase {
    Open,
    /// The session is to close as soon as it is no longer busy.
    AwaitingSession,
    ClosingSession,
    DeletingQueues,
    Gone,
}

/// [`Connection`](super::Connection) describes the methods that every front end has.
#[derive(Debug)]
pub struct InternalConnection {
    phase: InternalPhase,
    client: Client,
    session: Session,
    requests: VecDeque<InternalRequest>,
    /// Whether the session is busy with an operation, rather than with a long settlement, which has no event.
    awaits_completion: bool,
    /// Why it closes, unless its user has asked for that.
    refusal: Option<Refusal>,
    events: EventSink,
}

impl InternalConnection {
    pub fn open(
        id: ConnectionId,
        login: InternalLogin,
        events: EventSink,
        context: &mut ClientContext<'_>,
    ) -> Result<Self, Refusal> {
        let mut client = Client::new(id, login.origin, ClientKind::Internal, context.now);
        client.log_in(login.principal.into(), context.now);
        client.enter_vhost(login.vhost, context)?;
        let mut session = Session::open(SESSION_NUMBER, &client, context)?;
        session.enable_confirms()?;
        let (phase, requests) = (InternalPhase::Open, VecDeque::new());
        Ok(Self { phase, client, session, requests, awaits_completion: false, refusal: None, events })
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// [`InternalConnection::advance`] does the work.
    pub fn submit(&mut self, request: InternalRequest) {
        if self.phase == InternalPhase::Open {
            self.requests.push_back(request);
        }
    }

    fn emit(&mut self, event: InternalEvent) {
        self.events.0(event);
    }

    fn can_take_request(&self) -> bool {
        let is_ready = match self.requests.front() {
            None => false,
            Some(InternalRequest::Publish(_)) => !self.client.is_throttled(),
            Some(_) => true,
        };
        is_ready && !self.session.is_busy() && self.client.held_up_batch().is_none()
    }

    pub fn can_advance(&self) -> bool {
        self.client.has_due_jobs()
            || match self.phase {
                InternalPhase::Open => self.can_take_request(),
                InternalPhase::AwaitingSession => !self.session.is_busy(),
                InternalPhase::DeletingQueues => !self.client.awaits_deletions(),
                InternalPhase::ClosingSession | InternalPhase::Gone => false,
            }
    }

    pub fn advance(&mut self, share: usize, job_share: &mut usize, context: &mut ClientContext<'_>) {
        self.do_jobs(job_share, context);
        let until = context.outbox.effort() + share;
        self.client.check_ring(context.outbox);
        while context.outbox.effort() < until
            && self.can_take_request()
            && let Some(request) = self.requests.pop_front()
        {
            context.outbox.charge(1);
            let result = self.take_request(request, context);
            self.close_on_error(result);
        }
    }

    fn take_request(&mut self, request: InternalRequest, context: &mut ClientContext<'_>) -> Result<(), Refusal> {
        let (session, client) = (&mut self.session, &mut self.client);
        match request {
            InternalRequest::Operation(operation) => {
                self.awaits_completion = true;
                if let Some(completion) = session.start(operation, client, context)? {
                    self.complete(completion);
                }
            }
            InternalRequest::Publish(message) => {
                context.settings.check_body_size(message.body().len() as u64)?;
                session.publish(&message, IfUnroutable::Return, client, context)?;
                self.emit_returns();
            }
            InternalRequest::StoreOffset { stream, name, offset } => {
                session.write_to_stream(stream, StreamWrite::Offset { name: &name, offset }, 0, client, context.outbox);
            }
            InternalRequest::Settle(tags, settlement) => session.settle(tags, settlement, client, context.outbox)?,
            InternalRequest::ChangeCredit { consumer_tag, change } => {
                session.change_credit(&consumer_tag, change, context.outbox)?;
            }
            InternalRequest::Close => self.close(None),
        }
        Ok(())
    }

    fn emit_returns(&mut self) {
        while let Some(message) = self.session.next_returned() {
            self.emit(InternalEvent::Returned(message));
        }
    }

    fn complete(&mut self, mut completion: Completion) {
        match &mut completion {
            Completion::Closed => self.phase = InternalPhase::DeletingQueues,
            Completion::Got(got) => prepare_for_consumer(&mut got.message),
            _ => {}
        }
        if std::mem::take(&mut self.awaits_completion) {
            self.emit(InternalEvent::Completed(completion));
        }
    }

    #[inline(never)]
    pub fn deliver(&mut self, run: DeliveryRun<'_>, context: &mut ClientContext<'_>) {
        let mut events = Vec::new();
        if run.session == self.session.id() {
            self.session.deliver(run, &mut self.client, context, |delivered| {
                let Delivered { delivery_tag, redelivered, .. } = delivered;
                let (consumer_tag, mut message) = (delivered.consumer_tag.clone(), delivered.message.clone());
                prepare_for_consumer(&mut message);
                events.push(InternalEvent::Delivered { consumer_tag, delivery_tag, redelivered, message });
                // With no socket to fill up, only the consumer's credit or prefetch bounds what it is sent.
                Congestion::Clear
            });
        }
        for event in events {
            self.emit(event);
        }
    }

    pub fn handle(&mut self, to: SessionId, command: ToSession, context: &mut ClientContext<'_>) {
        match command {
            ToSession::Throttle(shard, pressure) => _ = self.client.set_throttle(shard, to, pressure),
            _ if to == self.client.id().as_session() => self.client.note_deletion(),
            // This is a late confirm for an earlier connection in the same slot.
            _ if to != self.session.id() => {}
            command => match self.session.handle(command, &mut self.client, context) {
                Ok(Some(SessionEvent::Completed(completion))) => self.complete(completion),
                Ok(Some(SessionEvent::Cancelled { tag })) => self.emit(InternalEvent::Cancelled { consumer_tag: tag }),
                Ok(Some(SessionEvent::Drained { tag })) => self.emit(InternalEvent::Drained { consumer_tag: tag }),
                Ok(Some(SessionEvent::ConsumerUpdate { .. })) => unreachable!("management joins no stream's group"),
                // A publish that has waited for a remote authorizer may have been routed just now.
                Ok(None) => self.emit_returns(),
                Err(refusal) => self.close_on_error(Err(refusal)),
            },
        }
        self.close_if_failed();
    }

    pub fn finish_turn(&mut self) {
        while let Some(confirm) = self.session.next_confirm() {
            self.emit(InternalEvent::Confirmed(confirm));
        }
    }

    pub fn tick(&mut self, context: &mut ClientContext<'_>) {
        if self.client.take_ack_deadline(context.now) {
            self.session.check_ack_timeout(&mut self.client, context.now);
            self.close_if_failed();
        }
    }

    pub fn review_access(&mut self, context: &mut ClientContext<'_>) {
        match self.client.follow_catalog(context.catalog) {
            Ok(true) => self.session.review_permissions(&mut self.client),
            Ok(false) => {}
            Err(refusal) => self.close(Some(refusal)),
        }
        self.close_if_failed();
    }

    /// Its user has gone. The requests before that are still carried out, except publishes that wait for a throttle.
    pub fn hang_up(&mut self, _: &mut ClientContext<'_>) {
        if self.client.is_throttled() {
            self.requests.retain(|request| !matches!(request, InternalRequest::Publish(_)));
        }
        self.submit(InternalRequest::Close);
    }

    /// Settlements that have been submitted are still applied, so that a message which was moved is not doubled.
    pub fn force_close(&mut self, reason: &str, _: &mut ClientContext<'_>) {
        if self.phase == InternalPhase::Open {
            self.requests.retain(|request| matches!(request, InternalRequest::Settle(..)));
            self.requests.push_back(InternalRequest::Close);
            self.refusal = Some(RefusalKind::Disconnected.because(reason));
        }
    }

    pub fn cut_off(&mut self, reason: &str, _: &mut ClientContext<'_>) {
        self.close(Some(RefusalKind::Disconnected.because(reason)));
    }

    pub fn is_settled(&self) -> bool {
        self.is_gone()
    }

    pub fn is_gone(&self) -> bool {
        self.phase == InternalPhase::Gone
    }

    fn close_if_failed(&mut self) {
        if let Some(refusal) = self.session.take_failure() {
            self.close(Some(refusal));
        }
    }

    fn close_on_error(&mut self, result: Result<(), Refusal>) {
        if let Err(refusal) = result {
            self.awaits_completion = false;
            self.close(Some(refusal));
        }
    }

    fn close(&mut self, refusal: Option<Refusal>) {
        if self.phase == InternalPhase::Open {
            self.phase = InternalPhase::AwaitingSession;
            self.refusal = self.refusal.take().or(refusal);
            self.requests.clear();
            self.client.begin_closing();
        }
    }

    fn do_jobs(&mut self, share: &mut usize, context: &mut ClientContext<'_>) {
        let until = context.outbox.effort() + *share;
        if self.phase == InternalPhase::AwaitingSession && !self.session.is_busy() {
            self.phase = InternalPhase::ClosingSession;
            self.session.close(&mut self.client);
        }
        while context.outbox.effort() < until && self.client.next_due_job().is_some() {
            if let Some(completion) =
                self.session.work(until - context.outbox.effort(), &mut self.client, context.outbox)
            {
                self.complete(completion);
            }
            context.outbox.charge(1);
        }
        self.close_if_failed();
        if self.phase == InternalPhase::DeletingQueues && self.client.delete_exclusive_queues(until, context) {
            self.finish_turn();
            self.phase = InternalPhase::Gone;
            let outcome = self.refusal.take().map_or(Ok(()), Err);
            self.emit(InternalEvent::Closed(outcome));
        }
        *share = until.saturating_sub(context.outbox.effort());
    }
}

/// Hides `BCC`, as every front end does, and lets go of the shard's receive buffer.
fn prepare_for_consumer(message: &mut Message) {
    message.remove_hidden_headers();
    MessageCopier::default().detach(message);
}
