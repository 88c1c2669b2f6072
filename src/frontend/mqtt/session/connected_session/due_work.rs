//! Does whatever has stopped waiting for a save, for room in the client's window, or for the session of the core.

use wire::mqtt::ReasonCode;

use super::ConnectedSession;
use crate::catalog::mqtt::MqttAction;
use crate::client::{ClientContext, Completion, DeliveryTags, Operation};
use crate::frontend::mqtt::ending::{MqttEnding, Result};
use crate::frontend::mqtt::inbound::Inbound;
use crate::frontend::mqtt::outbound::DeliveryContext;
use crate::frontend::mqtt::resources::MqttResources;
use crate::frontend::mqtt::session::SessionState;
use crate::frontend::mqtt::task::{TaskKind, TaskStep};
use crate::limits;

#[derive(Clone, Copy, Debug)]
enum DueWork {
    /// A step of the core's job, such as requeueing.
    Job,
    Settle,
    /// A held message is checked or routed.
    Route,
    Send,
    TaskStep,
    /// A step of the search for retained messages.
    Search,
    ReturnCredit,
    /// The acks of QoS 2 messages are synced.
    Sync,
    /// Comes after all that could add to it.
    Save,
    Requeue,
    Disconnect,
}

impl ConnectedSession {
    /// What [`ConnectedSession::work`] would do next.
    #[inline]
    fn next_work(&self, connection: &MqttResources) -> Option<DueWork> {
        let (state, client) = (&self.state, &connection.client);
        let (inbound, outbound) = (state.inbound.existing(), state.outbound.existing());
        let (is_idle, is_open) = (!self.session.is_busy(), self.closing.is_none());
        let may_send = is_open && state.is_accepted();
        let is_quiet = || is_idle && !self.awaits_change && state.saves.are_all_finished() && self.holds_no_publish();
        let is_congested = || connection.output.is_congested() || outbound.is_some_and(|it| it.is_congested());
        Some(match &self.closing {
            _ if client.has_due_jobs() => DueWork::Job,
            Some(closing) if closing.may_disconnect() => DueWork::Disconnect,
            Some(closing) if closing.has_begun_requeueing() => return None,
            _ if is_idle && outbound.is_some_and(|it| it.has_settlements()) => DueWork::Settle,
            _ if is_idle && inbound.is_some_and(|it| it.can_go_on(&state.saves, client)) => DueWork::Route,
            _ if may_send && outbound.is_some_and(|it| it.can_go_on(&state.saves, state.window)) => DueWork::Send,
            _ if self.task.as_ref().is_some_and(|task| task.outcome.is_some()) && is_quiet() => DueWork::TaskStep,
            _ if may_send && self.task.is_none() && outbound.is_some_and(|it| it.can_search(&connection.output)) => {
                DueWork::Search
            }
            _ if is_open && client.is_withholding_credit() && !is_congested() => DueWork::ReturnCredit,
            _ if is_open && is_idle && self.task.is_none() && outbound.is_some_and(|it| it.needs_sync()) => {
                DueWork::Sync
            }
            _ if state.saves.is_due() && !self.awaits_change => DueWork::Save,
            Some(_) if is_quiet() => DueWork::Requeue,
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
                    Some(Completion::Closed) => {
                        self.closing.as_mut().expect("the session has asked for it").end_requeueing()
                    }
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
            DueWork::Requeue => self.requeue(connection),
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
}
