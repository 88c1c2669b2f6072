//! The channel's life: which part takes each method, and what the channel waits for.

use super::closing::Closing;
use super::content::{Assembly, WholePublish};
use super::errand::{Errand, Notes, Runner};
use super::fan_out::FanOut;
use super::firehose;
use super::job::Job;
use super::publisher::{self, Publisher, Route};
use super::settling::{Progress, Settling};
use super::subscriber::Subscriber;
use super::transaction::Transaction;
use crate::catalog::Right;
use crate::command::{Answer, Outbox, Settlement, ToChannel};
use crate::connection::census::Seat;
use crate::connection::facts::ChannelFacts;
use crate::connection::fault::{Farewell, Fault};
use crate::connection::session::{Context, Role, Session};
use crate::id::ChannelId;
use crate::message::Message;
use crate::protocol::{Frame, FrameKind, Method, MethodId, Refusal, ReplyCode};
use crate::statistics::{Meter, SharedTraffic};

#[derive(Debug)]
enum Phase {
    Ready,
    Assembling(Assembly),
    OnErrand(Errand),
    Committing {
        open_answers: usize,
    },
    /// With no answer open, the channel is in [`Session::working`].
    Working {
        job: Job,
        open_answers: usize,
    },
    AwaitingCloseOk,
    Closed,
}

#[derive(Debug)]
pub struct Channel {
    id: ChannelId,
    phase: Phase,
    /// The method that is being handled or waited for.
    current: MethodId,
    route: Route,
    publisher: Publisher,
    subscriber: Subscriber,
    transaction: Option<Transaction>,
    notes: Notes,

    /// Why it must close, if that came up while it waited for an answer. It does so once that has come.
    doom: Option<Refusal>,
    seat: Option<Seat>,
}

impl Channel {
    pub fn new(id: ChannelId, seat: Option<Seat>, vhost: SharedTraffic) -> Self {
        Self {
            id,
            phase: Phase::Ready,
            current: MethodId::default(),
            route: Route::default(),
            publisher: Publisher::new(id, Meter::new(vhost.clone())),
            subscriber: Subscriber::new(id, Meter::new(vhost)),
            transaction: None,
            notes: Notes::default(),

            doom: None,
            seat,
        }
    }

    /// Takes another id. It must not have used a queue yet.
    pub fn arrive(&mut self, id: ChannelId, vhost: &SharedTraffic) {
        (self.id, self.publisher.channel, self.subscriber.channel) = (id, id, id);
        (self.publisher.meter, self.subscriber.meter) = (Meter::new(vhost.clone()), Meter::new(vhost.clone()));
    }

    /// `None` once it is closing.
    pub fn facts(&self) -> Option<ChannelFacts> {
        self.seat.as_ref()?;
        let (facts, confirms) =
            (self.subscriber.facts(), self.publisher.confirms.as_ref().filter(|_| !self.is_transactional()));
        Some(ChannelFacts {
            confirms: confirms.is_some(),
            unconfirmed: confirms.map_or(0, |confirms| confirms.open_count()),
            uncommitted: self.transaction.as_ref().map(Transaction::size),
            traffic: facts.traffic + self.publisher.meter.own,
            ..facts
        })
    }

    #[inline]
    pub fn id(&self) -> ChannelId {
        self.id
    }

    /// Whether the channel can take no frame until an answer has come or a job is done.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        matches!(self.phase, Phase::OnErrand(_) | Phase::Committing { .. } | Phase::Working { .. })
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        matches!(self.phase, Phase::Closed)
    }

    #[inline]
    pub fn is_between_methods(&self) -> bool {
        matches!(self.phase, Phase::Ready)
    }

    pub fn is_transactional(&self) -> bool {
        self.transaction.is_some()
    }

    /// An error that is returned, here and below, is one that closes the connection.
    #[inline]
    pub fn take_publish(
        &mut self,
        publish: &WholePublish<'_>,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Fault> {
        self.current = MethodId::PUBLISH;
        let result = match publish.message() {
            Ok(message) => self.publish(message, publish.mandatory, session, context),
            Err(refusal) => Err(refusal),
        };
        result.or_else(|refusal| self.fail(refusal, session))
    }

    #[inline]
    pub fn take_frame(
        &mut self,
        frame: Frame<'_>,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Fault> {
        let result = match (&self.phase, frame.kind) {
            (Phase::Ready, FrameKind::Method) => {
                let method = Method::decode(frame.payload).map_err(Refusal::from)?;
                self.current = method.id();
                self.take_method(method, session, context)
            }
            (Phase::Assembling(_), _) => self.take_content(frame, session, context),
            (Phase::AwaitingCloseOk, FrameKind::Method) => {
                match Method::decode(frame.payload) {
                    Ok(Method::ChannelCloseOk {}) => self.phase = Phase::Closed,
                    Ok(Method::ChannelClose { .. }) => {
                        session.output.method(self.id.number, &Method::ChannelCloseOk {})
                    }
                    _ => {}
                }
                Ok(())
            }
            (Phase::AwaitingCloseOk, _) => Ok(()),
            _ => {
                return Err(ReplyCode::UnexpectedFrame
                    .because("expected method frame, got non method frame instead")
                    .into());
            }
        };
        result.or_else(|refusal| self.fail(refusal, session))
    }

    #[inline]
    fn take_method(
        &mut self,
        method: Method<'_>,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let requeue_or_discard =
            |requeue, has_failed| if requeue { Settlement::Requeue { has_failed } } else { Settlement::Discard };
        let (tag, multiple, settlement) = match method {
            Method::BasicAck { delivery_tag, multiple } => (delivery_tag, multiple, Settlement::Ack),
            Method::BasicNack { delivery_tag, multiple, requeue } => {
                (delivery_tag, multiple, requeue_or_discard(requeue, false))
            }
            Method::BasicReject { delivery_tag, requeue } => (delivery_tag, false, requeue_or_discard(requeue, true)),
            _ => {
                if let Some(reply) = self.take_other_method(method, session, context)?.filter(|_| !method.is_nowait()) {
                    session.output.method(self.id.number, &reply);
                }
                return Ok(());
            }
        };
        let Some(transaction) = &mut self.transaction else {
            return self.settle(tag, multiple, settlement, session, context.outbox);
        };
        if let Some(last_tag) = transaction.settle(tag, multiple, settlement, &mut self.subscriber, context.outbox)? {
            self.await_step(Job::SettleInTransaction { last_tag, settlement }, 0, session);
        }
        Ok(())
    }

    #[inline(always)]
    fn settle(
        &mut self,
        tag: u64,
        multiple: bool,
        settlement: Settlement,
        session: &mut Session,
        outbox: &mut Outbox,
    ) -> Result<(), Refusal> {
        if let Some(last_tag) = self.subscriber.settle(tag, multiple, settlement, outbox)? {
            self.await_step(Job::Settle(Settling::new(last_tag, settlement)), 0, session);
        }
        Ok(())
    }

    /// Returns the reply, if there is one at once.
    fn take_other_method(
        &mut self,
        method: Method<'_>,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<Option<Method<'static>>, Refusal> {
        let not_implemented = |what: &str| Err(ReplyCode::NotImplemented.because(what));
        let precondition = |what: &str| Err(ReplyCode::PreconditionFailed.because(what));
        match (method, &mut self.transaction) {
            (Method::BasicPublish { immediate: true, .. }, _) => not_implemented("immediate=true"),
            (Method::BasicPublish { exchange, routing_key, mandatory, .. }, _) => {
                self.phase = Phase::Assembling(Assembly::new(exchange, routing_key, mandatory));
                Ok(None)
            }
            (Method::BasicQos { prefetch_size: 1.., .. }, _) => not_implemented("prefetch_size!=0"),
            (Method::BasicQos { prefetch_count, global, .. }, _) => {
                if self.subscriber.set_prefetch(prefetch_count, global, context.outbox)
                    && self.subscriber.has_consumers()
                {
                    self.await_step(Job::SwitchPrefetch { from: 0 }, 0, session);
                    return Ok(None);
                }
                Ok(Some(Method::BasicQosOk {}))
            }
            (Method::BasicRecover { requeue: false } | Method::BasicRecoverAsync { requeue: false }, _) => {
                not_implemented("requeue=false")
            }
            (Method::BasicRecover { .. } | Method::BasicRecoverAsync { .. }, _) => {
                self.settle(0, true, Settlement::Requeue { has_failed: false }, session, context.outbox)?;
                Ok(matches!(method, Method::BasicRecover { .. }).then_some(Method::BasicRecoverOk {}))
            }
            // Some clients answer the broker's `basic.cancel`, though it asks for no answer.
            (Method::BasicCancelOk { .. }, _) => Ok(None),
            (Method::ConfirmSelect { .. }, Some(_)) => precondition("cannot switch from tx to confirm mode"),
            (Method::ConfirmSelect { .. }, None) => {
                self.publisher.confirms.get_or_insert_default();
                Ok(Some(Method::ConfirmSelectOk {}))
            }
            (Method::TxSelect {}, None) if self.publisher.confirms.is_some() => {
                precondition("cannot switch from confirm to tx mode")
            }
            (Method::TxSelect {}, transaction) => {
                transaction.get_or_insert_default();
                self.publisher.confirms.get_or_insert_default();
                Ok(Some(Method::TxSelectOk {}))
            }
            (Method::TxCommit {} | Method::TxRollback {}, None) => precondition("channel is not transactional"),
            (Method::TxCommit {}, Some(_)) => self.commit(0, true, session, context.outbox).map(|()| None),
            (Method::TxRollback {}, Some(_)) => {
                self.await_step(Job::RollBack, 0, session);
                Ok(None)
            }
            (Method::AccessRequest { .. }, _) => Ok(Some(Method::AccessRequestOk { ticket: 1 })),
            (Method::ChannelFlow { active: true }, _) => Ok(Some(Method::ChannelFlowOk { active: true })),
            (Method::ChannelFlow { active: false }, _) => not_implemented("active=false"),
            (Method::ChannelOpen {}, _) => Err(ReplyCode::ChannelError.because("second 'channel.open' seen")),
            (Method::ChannelClose { .. }, _) => {
                self.close(Farewell::CloseOk, session);
                Ok(None)
            }
            _ => self.run(session, context, |runner| runner.start(method)).map(|()| None),
        }
    }

    fn take_content(
        &mut self,
        frame: Frame<'_>,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        if let Phase::Assembling(assembly) = &mut self.phase
            && assembly.take_frame(frame, context.settings.body_bytes, &mut session.unfinished_bodies)?
            && let Phase::Assembling(assembly) = std::mem::replace(&mut self.phase, Phase::Ready)
        {
            let mandatory = assembly.mandatory;
            self.publish(assembly.release(&mut session.unfinished_bodies).finish()?, mandatory, session, context)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn publish(
        &mut self,
        mut message: Message,
        mandatory: bool,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let queues = self.route.find(&message, session, context)?;
        if message.names_sender() {
            message = publisher::sign(message, session, self.subscriber.reply_queue())?;
        }
        if session.is_traced {
            firehose::trace_publish(&message, queues, &mut self.publisher, session, context);
        }
        if let Some(transaction) = &mut self.transaction {
            return transaction.publish(message, mandatory, queues, session);
        }
        if FanOut::is_needed_for(queues) {
            let fan_out = FanOut::begin(message, queues, &mut self.publisher);
            self.publish_in_steps(fan_out, session);
        } else {
            self.publisher.send(message, mandatory, queues, session, context.outbox);
        }
        Ok(())
    }

    /// Kept out of line, so that a job takes no room in the frame of a publish.
    #[cold]
    #[inline(never)]
    fn publish_in_steps(&mut self, fan_out: Box<FanOut>, session: &mut Session) {
        self.await_step(Job::Publish(fan_out), 0, session);
    }

    #[inline]
    pub fn handle(
        &mut self,
        command: ToChannel,
        session: &mut Session,
        context: &mut Context<'_>,
    ) -> Result<(), Fault> {
        match command {
            ToChannel::Deliver { to, delivery, was_lent } => match self.phase {
                Phase::Working { job: Job::Close(..), .. } => self.subscriber.bounce(to, delivery, context.outbox),
                _ => {
                    if session.is_traced {
                        let queue = self.subscriber.queue_of(to).clone();
                        firehose::trace_delivery(&delivery, &queue, &mut self.subscriber, session, context);
                    }
                    self.subscriber.deliver(to, delivery, was_lent, session, context);
                }
            },
            ToChannel::Confirm { number, taken } => self.publisher.answered(number.get(), taken),
            ToChannel::MoreConfirms(number, more) => {
                self.publisher.confirms.iter_mut().for_each(|confirms| confirms.expect(number.get(), more));
            }
            ToChannel::Borrow(subscription) => self.subscriber.borrow(subscription, context.outbox),
            ToChannel::Repay => self.subscriber.repay(context.outbox),
            ToChannel::Cancelled(subscription) => self.subscriber.cancelled_by_queue(subscription, session),
            ToChannel::Throttle(..) => unreachable!("the connection takes these"),
            ToChannel::Answer(answer) => {
                self.take_answer(answer, session, context).or_else(|refusal| self.fail(refusal, session))?;
                self.close_if_doomed(session);
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn take_answer(&mut self, answer: Answer, session: &mut Session, context: &mut Context<'_>) -> Result<(), Refusal> {
        match std::mem::replace(&mut self.phase, Phase::Ready) {
            Phase::OnErrand(errand) => return self.run(session, context, |runner| runner.finish(errand, answer)),
            Phase::Committing { open_answers } => {
                return self.commit(open_answers - 1, false, session, context.outbox);
            }
            Phase::Working { job, open_answers } => self.await_step(job, open_answers - 1, session),
            other => unreachable!("{answer:?} came to a channel that is {other:?}"),
        }
        Ok(())
    }

    fn run(
        &mut self,
        session: &mut Session,
        context: &mut Context<'_>,
        step: impl FnOnce(&mut Runner<'_, '_>) -> Result<Option<Errand>, Refusal>,
    ) -> Result<(), Refusal> {
        let Self { id: channel, notes, subscriber, .. } = self;
        let next = step(&mut Runner { channel: *channel, notes, subscriber, session, context })?;
        self.phase = next.map_or(Phase::Ready, Phase::OnErrand);
        Ok(())
    }

    /// Sends a transaction step by step, each when the queues have the one before safe, and then says `commit-ok`.
    fn commit(
        &mut self,
        mut open_answers: usize,
        begins: bool,
        session: &mut Session,
        outbox: &mut Outbox,
    ) -> Result<(), Refusal> {
        if let Some(transaction) =
            self.transaction.as_mut().filter(|it| open_answers == 0 && (begins || !it.is_empty()))
        {
            open_answers = transaction.commit_step(&mut self.publisher, &mut self.subscriber, session, outbox);
        }
        if open_answers > 0 {
            self.phase = Phase::Committing { open_answers };
        } else if self.publisher.has_been_refused() {
            return Err(ReplyCode::PreconditionFailed.because("partial tx completion"));
        } else {
            session.output.method(self.id.number, &Method::TxCommitOk {});
        }
        Ok(())
    }

    /// True once between two calls of [`Channel::send_confirms`], if that may have something to send.
    #[inline]
    pub fn has_news_of_confirms(&mut self) -> bool {
        self.publisher.take_news() && !self.is_transactional()
    }

    pub fn send_confirms(&mut self, session: &mut Session) {
        if !self.is_transactional() {
            self.publisher.send_confirms(&mut session.output);
        }
    }

    pub fn return_credit(&mut self, session: &mut Session, context: &mut Context<'_>) {
        self.subscriber.return_credit(session, context.outbox);
    }

    /// Closes the channel if a delivery is overdue, and else tells the session when one will be.
    pub fn time_out_acks(&mut self, session: &mut Session, context: &mut Context<'_>) {
        match self.subscriber.deliveries.first_deadline() {
            // The overdue delivery may be among those that are being settled.
            Some(deadline) if matches!(self.phase, Phase::Working { .. }) => session.expect_ack_by(deadline.at),
            Some(deadline) if context.now > deadline.at => {
                self.doom = Some(deadline.timeout.exceeded_on(self.id.number))
            }
            Some(deadline) => session.expect_ack_by(deadline.at),
            None => {}
        }
        self.close_if_doomed(session);
    }

    pub fn review_consumers(&mut self, session: &mut Session) {
        let verdict = self.subscriber.queues().try_for_each(|queue| session.rights.on_queue(Right::Read, queue));
        if let Err(refusal) = verdict {
            self.doom = Some(refusal);
            self.close_if_doomed(session);
        }
    }

    fn close_if_doomed(&mut self, session: &mut Session) {
        if let Some(refusal) = self.doom.take_if(|_| matches!(self.phase, Phase::Ready | Phase::Assembling(_))) {
            self.close_for(refusal.into(), session);
        }
    }

    #[cold]
    fn fail(&mut self, refusal: Refusal, session: &mut Session) -> Result<(), Fault> {
        let fault = Fault { refusal, method: self.current };
        if fault.refusal.code.closes_connection() {
            return Err(fault);
        }
        self.close_for(fault, session);
        Ok(())
    }

    fn close_for(&mut self, fault: Fault, session: &mut Session) {
        let reason = fault.refusal.to_string();
        tracing::warn!(peer = %session.origin.peer, user = ?session.user, channel = self.id.number, reason, "closing channel");
        self.close(Farewell::Close(fault), session);
    }

    /// Closes a channel that is not waiting, because its connection closes.
    pub fn close_silently(&mut self, session: &mut Session) {
        match self.phase {
            Phase::AwaitingCloseOk | Phase::Closed => self.phase = Phase::Closed,
            _ => self.close(Farewell::Nothing, session),
        }
    }

    fn close(&mut self, farewell: Farewell, session: &mut Session) {
        if let Phase::Assembling(assembly) = std::mem::replace(&mut self.phase, Phase::Closed) {
            assembly.release(&mut session.unfinished_bodies);
        }
        self.seat = None;
        // What an operator has failed to move goes back as it was, and comes no nearer to a delivery limit.
        let settlement =
            if session.role == Role::Client { Settlement::Requeue { has_failed: true } } else { Settlement::Unseen };
        self.await_step(Job::Close(Closing::new(settlement, self.publisher.reach), farewell), 0, session);
    }

    /// The job's next step is due once `open_answers` have come.
    #[cold]
    fn await_step(&mut self, job: Job, open_answers: usize, session: &mut Session) {
        self.phase = Phase::Working { job, open_answers };
        if open_answers == 0 {
            session.working.push_back(self.id.number);
        }
    }

    /// Does the step that is due. It deals with at most `most` deliveries, publishes or consumers.
    pub fn work(&mut self, most: usize, session: &mut Session, outbox: &mut Outbox) {
        let Phase::Working { mut job, .. } = std::mem::replace(&mut self.phase, Phase::Ready) else {
            unreachable!("only a channel with a job is listed as working");
        };
        match (
            job.step(most, &mut self.publisher, &mut self.subscriber, self.transaction.as_mut(), session, outbox),
            job,
        ) {
            (Progress::Unfinished { open_answers }, job) => self.await_step(job, open_answers, session),
            (Progress::Done, Job::Settle(_) | Job::SettleInTransaction { .. } | Job::Publish(_)) => {}
            (Progress::Done, Job::SwitchPrefetch { .. }) => {
                session.output.method(self.id.number, &Method::BasicQosOk {})
            }
            (Progress::Done, Job::RollBack) => session.output.method(self.id.number, &Method::TxRollbackOk {}),
            (Progress::Done, Job::Close(_, farewell)) => {
                self.send_confirms(session);
                self.publisher.confirms = None;
                farewell.say(self.id.number, &mut session.output);
                self.phase =
                    if matches!(farewell, Farewell::Close(_)) { Phase::AwaitingCloseOk } else { Phase::Closed };
            }
        }
        self.close_if_doomed(session);
    }
}
