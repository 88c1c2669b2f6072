//! Drives a session: it takes the client's packets and the queues' commands, and does whatever has stopped waiting.
//!
//! The session of the core does one thing at a time, and the connection has one change of the catalog open at a time.

use wire::mqtt::{Ack, AckKind, Publish, ReasonCode};

use super::SessionState;
use super::sender::RunSender;
use crate::catalog::ChangeOutcome;
use crate::catalog::mqtt::MqttAction;
use crate::client::{
    AckTimeout, ClientContext, Completion, DeliveryTags, Operation, Session, SessionEvent, SessionFacts,
};
use crate::command::{Answer, DeliveryRun, ToSession};
use crate::frontend::mqtt::ending::{MqttEnding, Result, taken_over};
use crate::frontend::mqtt::facts::counted_as;
use crate::frontend::mqtt::inbound::{Inbound, PublishContext};
use crate::frontend::mqtt::login::ConnectRequest;
use crate::frontend::mqtt::opening::Opening;
use crate::frontend::mqtt::outbound::DeliveryContext;
use crate::frontend::mqtt::resources::MqttResources;
use crate::frontend::mqtt::task::{PacketTask, StepOutcome, TaskKind, TaskStep};
use crate::id::{Millis, SessionId};
use crate::limits;
use crate::message::mqtt::TopicBuffer;
use crate::refusal::RefusalKind;

/// How far the session has come in closing. It goes through the stages in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SessionStage {
    Open,
    /// The messages that have been read are still routed, and what is under way is awaited.
    Finishing,
    Requeueing,
    Requeued,
    Disconnecting,
    Closed,
}

#[derive(Debug)]
pub struct ConnectedSession {
    session: Session,
    pub state: SessionState,
    task: Option<Box<PacketTask>>,
    stage: SessionStage,
    /// Whether a task's change of the catalog is open.
    awaits_change: bool,
    is_syncing: bool,
    keeps_will: bool,
}

impl ConnectedSession {
    pub fn open(request: ConnectRequest, connection: &MqttResources, core: &mut ClientContext<'_>) -> Result<Self> {
        Ok(Self {
            session: Session::open_uncounted(1, &connection.client, core)?,
            state: SessionState::new(&request),
            task: Some(PacketTask::new(TaskKind::Opening(Opening::new(request, connection, core)?))),
            stage: SessionStage::Open,
            awaits_change: false,
            is_syncing: false,
            keeps_will: false,
        })
    }

    #[inline]
    pub fn id(&self) -> SessionId {
        self.session.id()
    }

    pub fn core_facts(&self) -> Vec<SessionFacts> {
        let mut facts = Vec::from_iter(self.session.facts());
        for consumer in facts.iter_mut().flat_map(|facts| &mut facts.consumers) {
            consumer.ack_timeout = AckTimeout::NONE;
        }
        facts
    }

    pub fn held_bytes(&self) -> usize {
        self.state.inbound.existing().map_or(0, Inbound::held_bytes)
    }

    /// Whether the next packet may be parsed.
    #[inline]
    pub fn takes_packets(&self) -> bool {
        self.task.is_none() && !self.session.is_busy() && !self.state.inbound.existing().is_some_and(Inbound::is_full)
    }

    #[inline]
    pub fn holds_no_publish(&self) -> bool {
        self.state.inbound.existing().is_none_or(Inbound::holds_nothing)
    }

    pub fn begin_task(&mut self, kind: TaskKind) {
        self.task = Some(PacketTask::new(kind));
    }

    /// Follows the Session Expiry Interval of a DISCONNECT.
    pub fn change_expiry(&mut self, seconds: u32, most_seconds: u32) -> Result {
        if seconds > 0 && !self.state.is_lasting() {
            let reason = "a session that was to end with its connection cannot be made to last";
            return Err(MqttEnding::refused(ReasonCode::ProtocolError, reason));
        }
        self.state.expiry_seconds = seconds.min(most_seconds);
        Ok(())
    }

    #[inline(always)]
    fn with_inbound<T>(
        &mut self,
        connection: &mut MqttResources,
        core: &mut ClientContext<'_>,
        action: impl FnOnce(&mut Inbound, &mut PublishContext<'_, '_>) -> T,
    ) -> T {
        let SessionState { inbound, saves, id, subscriptions, .. } = &mut self.state;
        let (session, session_id, has_no_local) = (&mut self.session, *id, subscriptions.has_no_local());
        action(inbound.get(), &mut PublishContext { session, saves, connection, core, session_id, has_no_local })
    }

    /// The caller must call [`ConnectedSession::end_publishes`] before it takes another kind of packet, or returns.
    #[inline]
    pub fn take_publish(
        &mut self,
        publish: Publish<'_>,
        connection: &mut MqttResources,
        core: &mut ClientContext<'_>,
    ) -> Result {
        self.with_inbound(connection, core, |inbound, at| inbound.take_publish(publish, at))
    }

    #[inline]
    pub fn end_publishes(&mut self, connection: &mut MqttResources, core: &mut ClientContext<'_>) -> Result {
        if self.state.inbound.existing().is_none() {
            return Ok(());
        }
        self.with_inbound(connection, core, Inbound::route_batch)
    }

    #[inline]
    pub fn take_ack(&mut self, ack: Ack<'_>, connection: &mut MqttResources, core: &mut ClientContext<'_>) {
        core.outbox.charge(1);
        let SessionState { inbound, outbound, saves, window, .. } = &mut self.state;
        if ack.kind == AckKind::PubRel {
            return inbound.get().release(ack.packet_id, saves);
        }
        outbound.get().take_ack(
            ack,
            &mut DeliveryContext { output: &mut connection.output, saves, window: *window, now: core.wall_time() },
        );
    }

    #[inline]
    pub fn deliver(&mut self, run: DeliveryRun<'_>, connection: &mut MqttResources, core: &mut ClientContext<'_>) {
        let may_send = self.stage == SessionStage::Open && self.state.is_accepted();
        let dropped_before = self.state.slow_reader.dropped();
        let mut sender =
            RunSender { state: &mut self.state, output: &mut connection.output, may_send, now: core.wall_time() };
        let mut buffer = TopicBuffer::default();
        self.session.deliver(run, &mut connection.client, core, |delivered| sender.take(delivered, &mut buffer));
        self.state.slow_reader.report(&connection.client);
        let protocol = counted_as(connection.output.version);
        core.counters[protocol as usize].count_dropped(self.state.slow_reader.dropped() - dropped_before);
    }

    /// Takes a command for the session of the core.
    pub fn handle(
        &mut self,
        command: ToSession,
        connection: &mut MqttResources,
        core: &mut ClientContext<'_>,
    ) -> Result {
        let was_busy = self.session.is_busy();
        match self.session.handle(command, &mut connection.client, core) {
            Ok(Some(SessionEvent::Cancelled { tag })) => {
                let reason = format!("queue '{tag}' has been deleted, or its node is down");
                Err(MqttEnding::refused(ReasonCode::ImplementationSpecificError, reason))
            }
            outcome if was_busy && !self.session.is_busy() => self.end_wait(outcome.map(drop), connection, core),
            _ => Ok(()),
        }
    }

    /// The session of the core is idle again.
    fn end_wait(
        &mut self,
        outcome: StepOutcome,
        connection: &mut MqttResources,
        core: &mut ClientContext<'_>,
    ) -> Result {
        if std::mem::take(&mut self.is_syncing) {
            self.state.outbound.get().end_sync();
        } else if self.state.inbound.existing().is_some_and(Inbound::is_waiting) {
            self.with_inbound(connection, core, |inbound, at| inbound.end_wait(outcome, at))?;
        } else if let Some(task) = &mut self.task {
            task.outcome = Some(outcome);
        }
        Ok(())
    }

    /// Takes the catalog's answer to the connection's open change.
    pub fn take_answer(&mut self, answer: Answer, connection: &MqttResources) -> Result {
        if self.stage == SessionStage::Disconnecting {
            self.stage = SessionStage::Closed;
            return Ok(());
        }
        if matches!(answer, Answer::Refused(_)) {
            self.give_up();
        }
        let is_save = !std::mem::take(&mut self.awaits_change);
        if is_save {
            self.state.saves.finish();
        }
        let outcome = match answer {
            Answer::Refused(refusal) if refusal.kind == RefusalKind::Locked => return Err(taken_over()),
            Answer::Refused(refusal) => return Err(refusal.into()),
            Answer::Changed(ChangeOutcome::PartlyRefused(refusal)) => Err(refusal),
            _ => Ok(()),
        };
        match (outcome, &mut self.task) {
            (Err(refusal), _) if is_save => {
                self.state.inbound.get().refuse_retained(refusal, &self.state.saves, connection)?
            }
            (outcome, Some(task)) if !is_save => task.outcome = Some(outcome),
            _ => {}
        }
        Ok(())
    }

    /// Drops all that waits for a save, because the session is another connection's, or this node may not route.
    pub fn give_up(&mut self) {
        self.state.saves.give_up();
        if let Some(inbound) = self.state.inbound.existing_mut() {
            inbound.drop_held();
        }
    }

    /// Notes a [failure](Session::take_failure) if the client may no longer read one of its queues.
    pub fn review_permissions(&mut self, connection: &mut MqttResources) {
        self.session.review_permissions(&mut connection.client);
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        self.task.as_ref()?.resumes_at
    }

    pub fn tick(&mut self, now: Millis) -> Result {
        if let Some(task) = &mut self.task
            && task.resumes_at.take_if(|time| now >= *time).is_some()
        {
            task.outcome = Some(Ok(()));
        }
        if let Some(inbound) = self.state.inbound.existing_mut() {
            inbound.shrink();
        }
        match self.state.outbound.existing_mut() {
            Some(outbound) if outbound.is_unused() => self.state.outbound.clear(),
            Some(outbound) => outbound.shrink(),
            None => {}
        }
        self.session.take_failure().map_or(Ok(()), |refusal| Err(refusal.into()))
    }

    #[inline]
    pub fn send_replies(&mut self, connection: &mut MqttResources) {
        if let Some(inbound) = self.state.inbound.existing_mut().filter(|_| self.stage != SessionStage::Closed) {
            inbound.send_replies(
                &mut self.session,
                self.stage != SessionStage::Open,
                &mut self.state.saves,
                connection,
            );
        }
    }

    pub fn begin_closing(&mut self, ending: &MqttEnding) {
        self.keeps_will = ending.keeps_will() && self.state.is_accepted();
        (self.stage, self.task) = (SessionStage::Finishing, None);
    }

    pub fn is_closed(&self) -> bool {
        self.stage == SessionStage::Closed
    }

    /// What [`ConnectedSession::work`] would do next.
    #[inline]
    fn next_work(&self, connection: &MqttResources) -> Option<DueWork> {
        let (state, client) = (&self.state, &connection.client);
        let (inbound, outbound) = (state.inbound.existing(), state.outbound.existing());
        let (is_idle, is_open) = (!self.session.is_busy(), self.stage == SessionStage::Open);
        let may_send = is_open && state.is_accepted();
        let is_quiet = || is_idle && !self.awaits_change && state.saves.are_all_finished() && self.holds_no_publish();
        Some(match self.stage {
            _ if client.has_due_jobs() => DueWork::Job,
            SessionStage::Requeued => DueWork::Disconnect,
            SessionStage::Requeueing | SessionStage::Disconnecting | SessionStage::Closed => return None,
            _ if is_idle && outbound.is_some_and(|it| it.has_settlements()) => DueWork::Settle,
            _ if is_idle && inbound.is_some_and(|it| it.can_go_on(&state.saves, client)) => DueWork::Route,
            _ if may_send && outbound.is_some_and(|it| it.can_go_on(&state.saves, state.window)) => DueWork::Send,
            _ if self.task.as_ref().is_some_and(|task| task.outcome.is_some()) && is_quiet() => DueWork::TaskStep,
            _ if may_send && self.task.is_none() && outbound.is_some_and(|it| it.can_search(&connection.output)) => {
                DueWork::Search
            }
            _ if is_open && client.is_withholding_credit() && !connection.output.is_congested() => {
                DueWork::ReturnCredit
            }
            _ if is_open && is_idle && self.task.is_none() && outbound.is_some_and(|it| it.needs_sync()) => {
                DueWork::Sync
            }
            _ if state.saves.is_due() && !self.awaits_change => DueWork::Save,
            SessionStage::Finishing if is_quiet() => DueWork::Requeue,
            _ => return None,
        })
    }

    #[inline]
    pub fn has_work(&self, connection: &MqttResources) -> bool {
        self.next_work(connection).is_some()
    }

    /// Works until nothing is due, or until the outbox's effort has reached `until`.
    #[inline]
    pub fn work(&mut self, until: usize, connection: &mut MqttResources, core: &mut ClientContext<'_>) -> Result {
        while core.outbox.effort() < until
            && let Some(work) = self.next_work(connection)
        {
            core.outbox.charge(1);
            self.do_work(work, until, connection, core)?;
        }
        Ok(())
    }

    fn do_work(
        &mut self,
        work: DueWork,
        until: usize,
        connection: &mut MqttResources,
        core: &mut ClientContext<'_>,
    ) -> Result {
        let SessionState { outbound, saves, window, id, .. } = &mut self.state;
        let (window, now) = (*window, core.wall_time());
        match work {
            DueWork::Job => {
                connection.client.next_due_job();
                match self.session.work(
                    until.saturating_sub(core.outbox.effort()).max(1),
                    &mut connection.client,
                    core.outbox,
                ) {
                    Some(Completion::Closed) => self.stage = SessionStage::Requeued,
                    Some(_) => self.end_wait(Ok(()), connection, core)?,
                    None => {}
                }
            }
            DueWork::Settle => {
                for (tag, settlement) in outbound.get().take_settlements() {
                    self.session.settle(DeliveryTags::One(tag), settlement, &mut connection.client, core.outbox)?;
                }
            }
            DueWork::Route => self.with_inbound(connection, core, Inbound::go_on)?,
            DueWork::Send => {
                outbound.get().go_on(&mut DeliveryContext { output: &mut connection.output, saves, window, now })
            }
            DueWork::TaskStep => self.take_task_step(connection, core)?,
            DueWork::Search => {
                let retained = &connection.client.topology(core.catalog)?.retained;
                outbound.get().search(
                    retained,
                    *id,
                    &mut DeliveryContext { output: &mut connection.output, saves, window, now },
                );
            }
            DueWork::ReturnCredit => {
                connection.client.stop_withholding_credit();
                self.session.return_all_byte_credit(&mut connection.client, core.outbox);
            }
            DueWork::Sync => {
                outbound.get().begin_sync();
                self.is_syncing = true;
                if self.session.start(Operation::Sync, &mut connection.client, core)?.is_some() {
                    self.end_wait(Ok(()), connection, core)?;
                }
            }
            DueWork::Save => self.save(connection, core)?,
            DueWork::Requeue => {
                self.send_replies(connection);
                self.session.close(&mut connection.client);
                self.stage = SessionStage::Requeueing;
            }
            DueWork::Disconnect => self.disconnect(connection, core),
        }
        Ok(())
    }

    fn take_task_step(&mut self, connection: &mut MqttResources, core: &mut ClientContext<'_>) -> Result {
        let task = self.task.as_mut().expect("a step is due only for a task");
        let outcome = task.outcome.take().expect("a step is due only when the last has ended");
        let step = match &mut task.kind {
            TaskKind::Opening(opening) => opening.next_step(outcome, &mut self.state, connection, core)?,
            TaskKind::Subscribing(subscribing) => subscribing.next_step(outcome, &mut self.state, connection, core)?,
        };
        match step {
            TaskStep::Run(operation) => {
                task.outcome =
                    self.session.start(operation, &mut connection.client, core).transpose().map(|it| it.map(drop));
            }
            TaskStep::Propose(action) => {
                self.awaits_change = true;
                connection.propose(action, core);
            }
            TaskStep::Pause { millis } => task.resumes_at = Some(core.now + millis),
            TaskStep::Finish => self.task = None,
        }
        Ok(())
    }

    fn save(&mut self, connection: &MqttResources, core: &mut ClientContext<'_>) -> Result {
        let in_flight = self.state.saves.begin().then(|| self.state.in_flight(core));
        if in_flight.as_ref().is_some_and(|in_flight| in_flight.received.len() > limits::UNRELEASED_RUNS) {
            self.give_up();
            self.state.saves.finish();
            let reason = "too many QoS 2 messages wait for their PUBREL";
            return Err(MqttEnding::refused(ReasonCode::ReceiveMaximumExceeded, reason));
        }
        let retained = self.state.inbound.existing_mut().map(Inbound::take_unsaved).unwrap_or_default();
        connection.propose(MqttAction::Save { by: connection.claim(), in_flight, retained }, core);
        Ok(())
    }

    fn disconnect(&mut self, connection: &mut MqttResources, core: &mut ClientContext<'_>) {
        if !self.state.is_claimed() {
            self.stage = SessionStage::Closed;
            return;
        }
        let in_flight = (self.state.is_accepted() && self.state.saves.keeps_in_flight).then(|| {
            let mut in_flight = self.state.in_flight(core);
            if let Some(outbound) = self.state.outbound.existing() {
                outbound.save_at_least_once(&mut in_flight);
            }
            in_flight
        });
        let (by, expiry_seconds) = (connection.claim(), self.state.expiry_seconds);
        connection.propose(MqttAction::Disconnect { by, expiry_seconds, keeps_will: self.keeps_will, in_flight }, core);
        self.stage = SessionStage::Disconnecting;
    }
}

#[derive(Clone, Copy, Debug)]
enum DueWork {
    Job,
    Settle,
    Route,
    Send,
    TaskStep,
    Search,
    ReturnCredit,
    Sync,
    Save,
    Requeue,
    Disconnect,
}
