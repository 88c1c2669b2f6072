//! Drives a session: it takes the client's packets, the queues' commands and the catalog's answers.
//!
//! The session of the core does one thing at a time, and the connection has one change of the catalog open at a time.

mod closing;
mod due_work;

use wire::mqtt::{Ack, AckKind, Publish, ReasonCode};

use self::closing::ClosingProgress;
use super::SessionState;
use super::sender::RunSender;
use crate::catalog::ChangeOutcome;
use crate::client::{AckTimeout, ClientContext, Session, SessionEvent, SessionFacts};
use crate::command::{Answer, DeliveryRun, ToSession};
use crate::frontend::mqtt::ending::{MqttEnding, Result, taken_over};
use crate::frontend::mqtt::facts::counted_as;
use crate::frontend::mqtt::inbound::{Inbound, PublishContext};
use crate::frontend::mqtt::login::ConnectRequest;
use crate::frontend::mqtt::opening::Opening;
use crate::frontend::mqtt::outbound::{DeliveryContext, Outbound};
use crate::frontend::mqtt::resources::MqttResources;
use crate::frontend::mqtt::task::{PacketTask, StepOutcome, TaskKind};
use crate::id::{Millis, SessionId};
use crate::message::mqtt::TopicBuffer;
use crate::refusal::RefusalKind;

#[derive(Debug)]
pub struct ConnectedSession {
    session: Session,
    pub state: SessionState,
    task: Option<Box<PacketTask>>,
    /// Present once the session has begun to close.
    closing: Option<ClosingProgress>,
    /// Whether a task's change of the catalog is open.
    awaits_change: bool,
    is_syncing: bool,
}

impl ConnectedSession {
    pub fn open(request: ConnectRequest, connection: &MqttResources, core: &mut ClientContext<'_>) -> Result<Self> {
        Ok(Self {
            session: Session::open_uncounted(1, &connection.client, core)?,
            state: SessionState::new(&request),
            task: Some(PacketTask::new(TaskKind::Opening(Opening::new(request, connection, core)?))),
            closing: None,
            awaits_change: false,
            is_syncing: false,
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
            + self.state.outbound.existing().map_or(0, Outbound::held_bytes)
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

    /// The caller must call [`ConnectedSession::end_publishes`] before it starts a task, or returns.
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
        let may_send = self.closing.is_none() && self.state.is_accepted();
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
        if self.closing.as_mut().is_some_and(ClosingProgress::take_answer) {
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
        if let Some(inbound) = self.state.inbound.existing_mut() {
            inbound.send_replies(&mut self.session, self.closing.is_some(), &mut self.state.saves, connection);
        }
    }
}
