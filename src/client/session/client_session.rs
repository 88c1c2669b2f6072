//! One ordered line of a client's work, such as a channel of AMQP 0-9-1 or a link of AMQP 1.0.
//!
//! A session does one [`Operation`] at a time. While it [is busy](Session::is_busy), its front end must hold back the
//! client's later requests. Deliveries and confirms go on meanwhile.

use super::bulk_settlement::BulkSettlement;
use super::closing::SessionClosing;
use super::fan_out::FanOut;
use super::held_request::{HeldRequest, PermissionWait};
use super::job::{JobProgress, SessionJob};
use super::on_first_use::OnFirstUse;
use super::operation_runner::{OperationRunner, OperationStep, PendingOperation};
use super::publisher::{self, Publisher};
use super::route_cache::RouteCache;
use super::subscriber::{Delivered, Subscriber};
use super::transaction::Transaction;
use super::{Completion, Confirm, CreditChange, DeliveryTags, IfUnroutable, Operation, PrefetchScope, firehose};
use crate::catalog::Right;
use crate::client::quotas::QuotaGuard;
use crate::client::{Client, ClientContext, ClientKind, Congestion, SessionFacts};
use crate::collections::LazyBox;
use crate::command::{Answer, DeliveryRun, Modification, Outbox, Settlement, ToSession};
use crate::id::{Millis, Name, SessionId};
use crate::message::{Message, MessageCopier};
use crate::refusal::{Refusal, RefusalKind};
use crate::statistics::MeterTargets;

/// What a front end must pass on to its client, apart from deliveries, confirms and returned messages.
#[derive(Debug)]
pub enum SessionEvent {
    Completed(Completion),
    /// The consumer's queue has been deleted, or its node is down.
    Cancelled {
        tag: Name,
    },
    /// The consumer's [drain](CreditChange::Drain) has ended.
    Drained {
        tag: Name,
    },
    /// A member of a stream's group is to become active, or to stop. The stream waits for
    /// [`Session::answer_consumer_update`].
    ConsumerUpdate {
        tag: Name,
        is_active: bool,
    },
}

#[derive(Debug)]
enum Activity {
    Idle,
    Awaiting(PendingOperation),
    AwaitingPermission(Box<PermissionWait>),
    Committing {
        open_answers: usize,
    },
    /// When no answer is open, the session is among its client's due jobs.
    Working {
        job: SessionJob,
        open_answers: usize,
    },
    Closed,
}

/// `Ok(None)` means that the session is busy, and that the completion will follow.
type CompletionResult = Result<Option<Completion>, Refusal>;

#[derive(Debug)]
pub struct Session {
    id: SessionId,
    activity: Activity,
    route_cache: LazyBox<RouteCache>,
    pub(super) publisher: OnFirstUse<Publisher>,
    pub(super) subscriber: OnFirstUse<Subscriber>,
    transaction: Option<Box<Transaction>>,
    /// Why the session must close, although the client has asked for nothing wrong just now.
    failure: Option<Box<Refusal>>,
    /// Counts the session against its user's limit, until it begins to close. An internal or uncounted one has none.
    quota_guard: Option<QuotaGuard>,
}

impl Session {
    /// `number` tells it from the other sessions of its connection, and is not 0.
    pub fn open(number: u16, client: &Client, context: &mut ClientContext<'_>) -> Result<Self, Refusal> {
        let quota_guard = client.take_session_quota(context)?;
        Ok(Self { quota_guard, ..Self::open_uncounted(number, client, context)? })
    }

    /// Like [`Session::open`], for a front end that counts something else against the quota of sessions.
    pub fn open_uncounted(number: u16, client: &Client, context: &mut ClientContext<'_>) -> Result<Self, Refusal> {
        debug_assert_ne!(number, 0, "0 stands for the connection itself");
        let meter = client.meter_targets(context)?;
        let id = SessionId { number, serial: context.names.serial(), ..client.id().as_session() };
        Ok(Self {
            id,
            activity: Activity::Idle,
            route_cache: LazyBox::default(),
            publisher: OnFirstUse::Unused(id, meter.clone()),
            subscriber: OnFirstUse::Unused(id, meter),
            transaction: None,
            failure: None,
            quota_guard: None,
        })
    }

    /// The session's connection has moved to another shard, before it used any queue.
    pub fn move_to(&mut self, id: SessionId, meter: &MeterTargets) {
        self.id = id;
        self.publisher.move_to(id, meter.clone());
        self.subscriber.move_to(id, meter.clone());
    }

    #[inline]
    pub fn id(&self) -> SessionId {
        self.id
    }

    /// `None` once it is closing.
    pub fn facts(&self) -> Option<SessionFacts> {
        if self.is_closing() {
            return None;
        }
        let facts = self.subscriber.read(Subscriber::facts);
        let unconfirmed = self.publisher.read(Publisher::unconfirmed_count).filter(|_| !self.is_transactional());
        Some(SessionFacts {
            confirms: unconfirmed.is_some(),
            unconfirmed: unconfirmed.unwrap_or(0),
            uncommitted: self.transaction.as_deref().map(Transaction::size),
            traffic: facts.traffic + self.publisher.read(Publisher::traffic),
            ..facts
        })
    }

    pub(super) fn is_closing(&self) -> bool {
        matches!(self.activity, Activity::Closed | Activity::Working { job: SessionJob::Close(_), .. })
    }

    /// Whether it waits for an answer, or has a job to finish.
    #[inline]
    pub fn is_busy(&self) -> bool {
        !matches!(self.activity, Activity::Idle | Activity::Closed)
    }

    #[inline]
    pub fn is_transactional(&self) -> bool {
        self.transaction.is_some()
    }

    pub fn enable_confirms(&mut self) -> Result<(), Refusal> {
        if self.is_transactional() {
            return Err(RefusalKind::Conflict.because("cannot switch from tx to confirm mode"));
        }
        self.publisher.get().track_confirms();
        Ok(())
    }

    pub fn enable_transactions(&mut self) -> Result<(), Refusal> {
        if !self.is_transactional() && self.publisher.get().unconfirmed_count().is_some() {
            return Err(RefusalKind::Conflict.because("cannot switch from confirm to tx mode"));
        }
        self.transaction.get_or_insert_default();
        self.publisher.get().track_confirms();
        Ok(())
    }

    /// Checks and routes a message. Afterwards the session may [have a returned message](Session::has_returned).
    /// If the message goes to very many queues, the session is busy, and ends with [`Completion::Done`]. It is also busy
    /// while the message waits for a remote authorizer.
    #[inline(always)]
    pub fn publish(
        &mut self,
        message: &Message,
        if_unroutable: IfUnroutable,
        client: &mut Client,
        context: &mut ClientContext<'_>,
    ) -> Result<(), Refusal> {
        debug_assert!(matches!(self.activity, Activity::Idle));
        let queues = match self.route_cache.get().route(message, client, context) {
            Ok(queues) => queues,
            Err(refusal) => return self.hold_or_refuse(message.clone(), if_unroutable, refusal, client, context),
        };
        let publisher = self.publisher.get();
        publisher.shard_counters().count_body(message.body().len() as u64);
        // One branch serves all these features, so that a publish without them pays for no second one.
        let is_observed = client.is_traced() | context.settings.interceptors.change_publishes();
        if message.names_sender() | is_observed | self.transaction.is_some() | FanOut::is_needed_for(queues) {
            return self.publish_with_features(message.clone(), if_unroutable, client, context);
        }
        if publisher.tracks_confirms() {
            publisher.shard_counters().count_publish_to_confirm();
        }
        publisher.send(message, if_unroutable, queues, client, context.outbox);
        Ok(())
    }

    /// Goes on with a publish that has just been routed.
    #[inline(never)]
    fn publish_with_features(
        &mut self,
        mut message: Message,
        if_unroutable: IfUnroutable,
        client: &mut Client,
        context: &mut ClientContext<'_>,
    ) -> Result<(), Refusal> {
        let (queues, interceptors) = (self.route_cache.get().last_queues(), context.settings.interceptors);
        if message.names_sender() {
            message =
                publisher::identify_sender(message, client, self.subscriber.used().and_then(Subscriber::reply_queue))?;
        }
        if interceptors.change_publishes() {
            message = interceptors.intercept_publish(&message, context.wall_time(), &context.settings.node_name);
        }
        if client.is_traced() {
            firehose::trace_publish(&message, queues, self.publisher.get(), client, context);
        }
        if let Some(transaction) = &mut self.transaction {
            return transaction.publish(message, if_unroutable, queues, client);
        }
        if self.publisher.get().tracks_confirms() {
            self.publisher.get().shard_counters().count_publish_to_confirm();
        }
        if FanOut::is_needed_for(queues) {
            let fan_out = FanOut::begin(message, queues, self.publisher.get());
            self.begin_job(SessionJob::Publish(fan_out), client);
        } else {
            self.publisher.get().send(&message, if_unroutable, queues, client, context.outbox);
        }
        Ok(())
    }

    /// Keeps a message that has been refused only because a remote authorizer must be asked first.
    #[cold]
    #[inline(never)]
    fn hold_or_refuse(
        &mut self,
        mut message: Message,
        if_unroutable: IfUnroutable,
        refusal: Refusal,
        client: &mut Client,
        context: &mut ClientContext<'_>,
    ) -> Result<(), Refusal> {
        if !client.permissions.has_open_check() {
            return Err(refusal);
        }
        if let Err(refusal) = client.transaction_memory.take(held_bytes(&message)) {
            client.permissions.take_open_check();
            return Err(refusal);
        }
        MessageCopier::default().detach(&mut message);
        self.await_permission(HeldRequest::Publish { message, if_unroutable }, client, context);
        Ok(())
    }

    fn await_permission(&mut self, request: HeldRequest, client: &mut Client, context: &ClientContext<'_>) {
        let check = client.ask_authorizer(self.id, context);
        self.activity = Activity::AwaitingPermission(PermissionWait { check, request }.into());
    }

    /// Tries a held request again, unless the remote authorizer has refused it.
    fn resume_held(
        &mut self,
        PermissionWait { check, request }: PermissionWait,
        answer: Answer,
        client: &mut Client,
        context: &mut ClientContext<'_>,
    ) -> CompletionResult {
        if let HeldRequest::Publish { message, .. } = &request {
            client.transaction_memory.give_back(held_bytes(message));
        }
        if let Answer::Refused(refusal) = answer {
            return Err(refusal);
        }
        client.allow(check, context.now);
        match request {
            HeldRequest::Operation { operation, generated_name } => {
                self.run(operation, generated_name, client, context)
            }
            HeldRequest::Publish { message, if_unroutable } => {
                self.publish(&message, if_unroutable, client, context).map(|()| None)
            }
        }
    }

    /// Whether a queue was bound for the message that was routed last.
    #[inline]
    pub fn has_routed(&self) -> bool {
        self.route_cache.existing().is_some_and(|cache| !cache.last_queues().is_empty())
    }

    /// A publish or a commit can return messages. The client must get those before any later confirm or completion.
    #[inline]
    pub fn has_returned(&self) -> bool {
        self.publisher.used().is_some_and(Publisher::has_returned)
    }

    pub fn next_returned(&mut self) -> Option<Message> {
        self.publisher.used_mut()?.next_returned()
    }

    /// True once when [`Session::next_confirm`] may have something new. Taking confirms once a turn makes them fewer.
    #[inline]
    pub fn take_confirm_notice(&mut self) -> bool {
        self.publisher.used_mut().is_some_and(Publisher::take_confirm_notice) && !self.is_transactional()
    }

    pub fn next_confirm(&mut self) -> Option<Confirm> {
        if self.is_transactional() { None } else { self.publisher.used_mut()?.next_confirm() }
    }

    /// If that is very many deliveries, the session is busy afterwards, and ends with [`Completion::Done`].
    #[inline(always)]
    pub fn settle(
        &mut self,
        tags: DeliveryTags,
        settlement: Settlement,
        client: &mut Client,
        outbox: &mut Outbox,
    ) -> Result<(), Refusal> {
        let Some(transaction) = &mut self.transaction else {
            return self.settle_at_once(tags, settlement, client, outbox);
        };
        if let Some(last_tag) = transaction.settle(tags, settlement, self.subscriber.get(), outbox)? {
            self.begin_job(SessionJob::SettleInTransaction { last_tag, settlement }, client);
        }
        Ok(())
    }

    /// Like [`Session::settle`], but never as a part of a transaction.
    #[inline(always)]
    pub fn settle_at_once(
        &mut self,
        tags: DeliveryTags,
        settlement: Settlement,
        client: &mut Client,
        outbox: &mut Outbox,
    ) -> Result<(), Refusal> {
        debug_assert!(matches!(self.activity, Activity::Idle));
        if let Some(last_tag) = self.subscriber.get().settle(tags, settlement, outbox)? {
            self.begin_job(SessionJob::Settle(BulkSettlement::new(last_tag, settlement)), client);
        }
        Ok(())
    }

    /// Settles one delivery with a modification. This is never a part of a transaction.
    pub fn modify(&mut self, tag: u64, modification: Modification, outbox: &mut Outbox) -> Result<(), Refusal> {
        self.subscriber.get().modify(tag, modification, outbox)
    }

    /// The queue that the session's consumer of direct replies reads.
    pub fn reply_queue(&self) -> Option<&Name> {
        self.subscriber.used()?.reply_queue()
    }

    pub fn change_credit(&mut self, tag: &str, change: CreditChange, outbox: &mut Outbox) -> Result<(), Refusal> {
        self.subscriber.get().change_credit(tag, change, outbox)
    }

    pub fn start(
        &mut self,
        operation: Operation,
        client: &mut Client,
        context: &mut ClientContext<'_>,
    ) -> CompletionResult {
        self.run(operation, None, client, context)
    }

    fn run(
        &mut self,
        operation: Operation,
        generated_name: Option<Name>,
        client: &mut Client,
        context: &mut ClientContext<'_>,
    ) -> CompletionResult {
        debug_assert!(matches!(self.activity, Activity::Idle));
        let for_retry = client.permissions.are_remote().then(|| operation.clone());
        let mut runner =
            OperationRunner { session: self.id, subscriber: self.subscriber.get(), client, context, generated_name };
        let step = match operation {
            Operation::DeclareExchange(request) => runner.declare_exchange(request),
            Operation::CheckExchange(name) => runner.check_exchange(&name),
            Operation::CheckPublish(exchange) => runner.check_publish(&exchange),
            Operation::CheckAccess(right, name) => runner.check_access(right, &name),
            Operation::CheckKey { right, exchange, key } => runner.check_key(right, &exchange, &key),
            Operation::DeleteExchange { name, if_unused } => runner.delete_exchange(&name, if_unused),
            Operation::Bind(request) => runner.bind(request),
            Operation::Unbind(request) => runner.unbind(request),
            Operation::DeclareQueue(request) => runner.declare_queue(request),
            Operation::CheckQueue(name) => runner.check_queue(&name),
            Operation::PurgeQueue(name) => runner.purge_queue(&name),
            Operation::DeleteQueue { name, if_unused, if_empty } => runner.delete_queue(&name, if_unused, if_empty),
            Operation::Get { queue, no_ack } => runner.get(&queue, no_ack),
            Operation::Consume(options) => runner.consume(options),
            Operation::Cancel { tag } => runner.cancel(tag),
            Operation::OpenStream { name, right } => runner.open_stream(&name, right),
            Operation::QueryStream { name, query } => runner.query_stream(name, query),
            Operation::FindLeader(queue) => runner.find_leader(queue),
            Operation::SetPrefetch { count, scope } => {
                return Ok(self.set_prefetch(count, scope, client, context.outbox));
            }
            Operation::Sync => Ok(runner.sync()),
            Operation::Commit | Operation::RollBack if self.transaction.is_none() => {
                Err(RefusalKind::Conflict.because("channel is not transactional"))
            }
            Operation::Commit => return self.commit_step(client, context.outbox),
            Operation::RollBack => {
                self.begin_job(SessionJob::RollBack, client);
                return Ok(None);
            }
        };
        let generated_name = runner.generated_name;
        if let Some(operation) = for_retry.filter(|_| client.permissions.has_open_check()) {
            self.await_permission(HeldRequest::Operation { operation, generated_name }, client, context);
            return Ok(None);
        }
        Ok(self.follow(step?))
    }

    fn follow(&mut self, step: OperationStep) -> Option<Completion> {
        match step {
            OperationStep::Completed(completion) => Some(completion),
            OperationStep::Pending(pending) => {
                self.activity = Activity::Awaiting(pending);
                None
            }
        }
    }

    fn set_prefetch(
        &mut self,
        count: u16,
        scope: PrefetchScope,
        client: &mut Client,
        outbox: &mut Outbox,
    ) -> Option<Completion> {
        if self.subscriber.get().set_prefetch(count, scope, outbox) && self.subscriber.get().has_consumers() {
            self.begin_job(SessionJob::SwitchPrefetch { from: 0 }, client);
            return None;
        }
        Some(Completion::Done)
    }

    /// Sends the next part of the transaction. Each part is sent when the queues have made the one before it safe.
    fn commit_step(&mut self, client: &mut Client, outbox: &mut Outbox) -> CompletionResult {
        let transaction = self.transaction.as_mut().expect("only a transactional session commits");
        match transaction.commit_step(self.publisher.get(), self.subscriber.get(), client, outbox) {
            0 => self.finish_commit(),
            open_answers => {
                self.activity = Activity::Committing { open_answers };
                Ok(None)
            }
        }
    }

    fn finish_commit(&mut self) -> CompletionResult {
        if self.publisher.get().take_transaction_confirms() {
            return Err(RefusalKind::Conflict.because("partial tx completion"));
        }
        Ok(Some(Completion::Done))
    }

    /// Takes deliveries from a queue. `pass_on` sends one to the client, and returns whether the connection is now
    /// congested. A session that is closing sends them back instead.
    #[inline(always)]
    pub fn deliver(
        &mut self,
        run: DeliveryRun<'_>,
        client: &mut Client,
        context: &mut ClientContext<'_>,
        mut pass_on: impl FnMut(Delivered<'_>) -> Congestion,
    ) {
        let subscriber = self.subscriber.get();
        if let Activity::Working { job: SessionJob::Close(_), .. } = self.activity {
            subscriber.send_back(run, context.outbox);
        } else if client.is_traced() | context.settings.interceptors.sent_time {
            trace_and_deliver(run, subscriber, client, context, &mut pass_on);
        } else {
            subscriber.deliver(run.subscription, run.deliveries(), client, context, pass_on);
        }
    }

    /// Returns the byte credit that was withheld while the connection was congested.
    pub fn return_all_byte_credit(&mut self, client: &mut Client, outbox: &mut Outbox) {
        if let Some(subscriber) = self.subscriber.used_mut() {
            subscriber.return_all_byte_credit(client, outbox);
        }
    }

    /// Takes a [`ToSession::Confirm`].
    #[inline]
    pub fn note_confirm(&mut self, number: u64, is_taken: bool) {
        if !matches!(self.activity, Activity::Closed) {
            self.publisher.get().answered(number, is_taken);
        }
    }

    /// Takes any command except a delivery and a throttle. An error is the refusal of the operation under way.
    #[inline(never)]
    pub fn handle(
        &mut self,
        command: ToSession,
        client: &mut Client,
        context: &mut ClientContext<'_>,
    ) -> Result<Option<SessionEvent>, Refusal> {
        match command {
            ToSession::Confirm { number, taken } => self.note_confirm(number.get(), taken),
            ToSession::MoreConfirms(number, more) => self.publisher.get().expect_more_answers(number.get(), more),
            ToSession::Borrow(subscription) => self.subscriber.get().lend(subscription, context.outbox),
            ToSession::Repay => self.subscriber.get().take_repayment(context.outbox),
            ToSession::Cancelled(subscription) => {
                let tag = self.subscriber.get().cancelled_by_queue(subscription, client);
                return Ok(tag.map(|tag| SessionEvent::Cancelled { tag }));
            }
            ToSession::Drained(subscription, delivery_count) => {
                return Ok(Some(SessionEvent::Drained {
                    tag: self.subscriber.get().drained(subscription, delivery_count),
                }));
            }
            ToSession::ConsumerUpdate(subscription, is_active) => {
                let tag = self.subscriber.get().tag_if_consuming(subscription).filter(|_| !self.is_closing());
                return Ok(tag.map(|tag| SessionEvent::ConsumerUpdate { tag, is_active }));
            }
            ToSession::ReadUpTo(..) => unreachable!("a proxy takes {command:?}"),
            ToSession::Answer(answer) => {
                return Ok(self.take_answer(answer, client, context)?.map(SessionEvent::Completed));
            }
            ToSession::Deliver { .. } | ToSession::Throttle(..) => unreachable!("the front end takes {command:?}"),
        }
        Ok(None)
    }

    fn take_answer(
        &mut self,
        answer: Answer,
        client: &mut Client,
        context: &mut ClientContext<'_>,
    ) -> CompletionResult {
        match std::mem::replace(&mut self.activity, Activity::Idle) {
            Activity::Awaiting(pending) => {
                let mut runner = OperationRunner {
                    session: self.id,
                    subscriber: self.subscriber.get(),
                    client,
                    context,
                    generated_name: None,
                };
                let step = runner.finish(pending, answer)?;
                return Ok(self.follow(step));
            }
            Activity::AwaitingPermission(wait) => return self.resume_held(*wait, answer, client, context),
            Activity::Committing { open_answers: 1 }
                if self.transaction.as_deref().is_some_and(Transaction::is_empty) =>
            {
                return self.finish_commit();
            }
            Activity::Committing { open_answers: 1 } => return self.commit_step(client, context.outbox),
            Activity::Committing { open_answers } => {
                self.activity = Activity::Committing { open_answers: open_answers - 1 }
            }
            Activity::Working { job, open_answers } => self.continue_job(job, open_answers - 1, client),
            activity @ (Activity::Idle | Activity::Closed) => {
                unreachable!("{answer:?} came to a session that is {activity:?}")
            }
        }
        Ok(None)
    }

    /// Notes a [failure](Session::take_failure) if a delivery is overdue. Otherwise tells the client when one will be.
    pub fn check_ack_timeout(&mut self, client: &mut Client, now: Millis) {
        let Some(deadline) = self.subscriber.used().and_then(|it| it.unsettled.first_deadline()) else { return };
        // A job may be about to settle the overdue delivery.
        if now > deadline.at && !matches!(self.activity, Activity::Working { .. }) {
            self.failure = Some(deadline.timeout.exceeded_on(self.id.number).into());
        } else {
            client.expect_ack_by(deadline.at);
        }
    }

    /// The user's permissions have changed. Notes a [failure](Session::take_failure) if the session consumes from a queue
    /// that the user may no longer read. As in RabbitMQ, a remote authorizer is not asked about running consumers.
    pub fn review_permissions(&mut self, client: &mut Client) {
        self.route_cache.clear();
        if client.permissions.are_remote() {
            return;
        }
        let mut queues = self.subscriber.used().into_iter().flat_map(Subscriber::queues);
        let verdict = queues.try_for_each(|queue| client.permissions.check_queue(Right::Read, queue));
        if let Err(refusal) = verdict {
            self.failure = Some(refusal.into());
        }
    }

    /// Why the front end must close the session. A busy session tells that only once it is idle again.
    pub fn take_failure(&mut self) -> Option<Refusal> {
        self.failure.take_if(|_| matches!(self.activity, Activity::Idle)).map(|refusal| *refusal)
    }

    /// Begins to close an idle session. It requeues what is unsettled, cancels its consumers, and ends with
    /// [`Completion::Closed`].
    pub fn close(&mut self, client: &mut Client) {
        debug_assert!(matches!(self.activity, Activity::Idle));
        self.quota_guard = None;
        let settlement = match client.kind() {
            ClientKind::Network => Settlement::Requeue { has_failed: true },
            // What an operator has failed to move goes back as it was, and comes no nearer to a delivery limit.
            ClientKind::Internal => Settlement::Unseen,
        };
        let closing = SessionClosing::new(settlement, self.publisher.get().used_shards);
        self.begin_job(SessionJob::Close(closing), client);
    }

    #[cold]
    fn begin_job(&mut self, job: SessionJob, client: &mut Client) {
        self.continue_job(job, 0, client);
    }

    /// The job's next step is due once `open_answers` have come.
    fn continue_job(&mut self, job: SessionJob, open_answers: usize, client: &mut Client) {
        self.activity = Activity::Working { job, open_answers };
        if open_answers == 0 {
            client.schedule_job(self.id.number);
        }
    }

    /// Does the step of its job that [is due](Client::next_due_job), for at most `most` deliveries, publishes or
    /// consumers. Returns the completion if that was the last step.
    pub fn work(&mut self, most: usize, client: &mut Client, outbox: &mut Outbox) -> Option<Completion> {
        let Activity::Working { mut job, .. } = std::mem::replace(&mut self.activity, Activity::Idle) else {
            unreachable!("only a session with a job is due to work");
        };
        match (
            job.step(
                most,
                self.publisher.get(),
                self.subscriber.get(),
                self.transaction.as_deref_mut(),
                client,
                outbox,
            ),
            job,
        ) {
            (JobProgress::Unfinished { open_answers }, job) => {
                self.continue_job(job, open_answers, client);
                None
            }
            (JobProgress::Done, SessionJob::Close(_)) => {
                debug_assert_eq!(
                    self.subscriber.read(|it| it.unsettled.len()),
                    0,
                    "a closed session has requeued everything"
                );
                self.activity = Activity::Closed;
                Some(Completion::Closed)
            }
            (JobProgress::Done, _) => Some(Completion::Done),
        }
    }
}

#[cold]
#[inline(never)]
fn trace_and_deliver(
    run: DeliveryRun<'_>,
    subscriber: &mut Subscriber,
    client: &mut Client,
    context: &mut ClientContext<'_>,
    pass_on: &mut dyn FnMut(Delivered<'_>) -> Congestion,
) {
    for (delivery, was_lent) in run.deliveries() {
        if client.is_traced() {
            let queue = subscriber.queue_of(run.subscription).clone();
            firehose::trace_delivery(delivery, &queue, subscriber, client, context);
        }
        // The byte credit is counted by the size that the message had in its queue, so this is a copy.
        let mut message = delivery.message.clone();
        context.settings.interceptors.intercept_delivery(&mut message, context.wall_time());
        let pass_on = |delivered: Delivered<'_>| pass_on(Delivered { message: &message, ..delivered });
        subscriber.deliver(run.subscription, [(delivery, was_lent)], client, context, pass_on);
    }
}

fn held_bytes(message: &Message) -> usize {
    message.property_bytes().len() + message.body().len()
}
