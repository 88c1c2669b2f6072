//! The steps from a successful login to the CONNACK and the consumers of a session that is taken up again.

use std::collections::VecDeque;

use wire::mqtt::{ConnAck, Packet, Properties, Property, ReasonCode};

use super::ending::{Result, taken_over};
use super::login::ConnectRequest;
use super::resources::MqttResources;
use super::session::SessionState;
use super::task::{StepOutcome, TaskStep, check_queue_access, consume};
use crate::catalog::Right;
use crate::catalog::mqtt::{MqttAction, SessionQueue};
use crate::client::{ClientContext, Operation, PrefetchScope};
use crate::id::{Millis, Name};
use crate::message::mqtt::routing_key_of;
use crate::refusal::RefusalKind;

/// How often a connection looks whether the session's earlier connection has let go of the queue.
const RETRY_MILLIS: u64 = 10;

#[derive(Debug)]
enum OpeningStep {
    Run(Operation),
    CheckWill(Name),
    Claim,
    Consume(Name),
    Accept,
}

#[derive(Debug)]
pub struct Opening {
    request: ConnectRequest,
    steps: VecDeque<OpeningStep>,
    /// The step that the next outcome belongs to.
    last: Option<OpeningStep>,
    gives_up_at: Millis,
}

impl Opening {
    pub fn new(request: ConnectRequest, connection: &MqttResources, core: &ClientContext<'_>) -> Result<Self> {
        let prefetch = Operation::SetPrefetch { count: request.window, scope: PrefetchScope::EachConsumer };
        let mut steps = VecDeque::from([OpeningStep::Run(prefetch)]);
        let topology = connection.client.topology(core.catalog)?;
        // A client needs the rights to the queues that it deletes or reads, before it may take them from another.
        let right = if request.is_clean_start { Right::Configure } else { Right::Read };
        let own = SessionQueue::BOTH.map(|queue| queue.name(connection.client_id()));
        let shared = topology.mqtt_sessions.get(connection.client_id()).map_or(&[][..], |it| it.shared_subscriptions());
        for name in own.into_iter().chain(shared.iter().map(|subscription| subscription.queue.clone())) {
            if topology.find_queue(name.as_bytes()).is_some_and(|queue| queue.definition.durable) {
                steps.push_back(OpeningStep::Run(check_queue_access(right, &name)));
            }
        }
        if let Some(will) = &request.will {
            steps.push_back(OpeningStep::CheckWill(routing_key_of(&will.message.topic()).as_str().into()));
        }
        steps.push_back(OpeningStep::Claim);
        Ok(Self { request, steps, last: None, gives_up_at: core.now + connection.settings().login_millis })
    }

    pub fn next_step(
        &mut self,
        outcome: StepOutcome,
        state: &mut SessionState,
        connection: &mut MqttResources,
        core: &mut ClientContext<'_>,
    ) -> Result<TaskStep> {
        match (self.last.take(), outcome) {
            // As in RabbitMQ, a will that may not be published does not keep its client out.
            (Some(OpeningStep::CheckWill(_)), Err(refusal)) => {
                connection.log_refusal("the will", &refusal.reason);
                self.request.will = None;
            }
            (Some(step @ OpeningStep::Consume(_)), Err(refusal)) if refusal.kind == RefusalKind::AccessRefused => {
                if core.now >= self.gives_up_at {
                    return Err(RefusalKind::Unavailable.because(refusal.reason).into());
                }
                self.steps.push_front(step);
                return Ok(TaskStep::Pause { millis: RETRY_MILLIS });
            }
            (_, Err(refusal)) => return Err(refusal.into()),
            (Some(OpeningStep::Claim), Ok(())) => self.take_session_up(state, connection, core)?,
            (_, Ok(())) => {}
        }
        while let Some(step) = self.steps.pop_front() {
            return Ok(match self.last.insert(step) {
                OpeningStep::Run(operation) => TaskStep::Run(operation.clone()),
                OpeningStep::Consume(queue) => TaskStep::Run(consume(queue)),
                OpeningStep::CheckWill(key) => {
                    let exchange = connection.settings().exchange.clone();
                    TaskStep::Run(Operation::CheckKey { right: Right::Write, exchange, key: key.clone() })
                }
                OpeningStep::Claim => {
                    state.note_claim();
                    TaskStep::Propose(MqttAction::Connect {
                        by: connection.claim(),
                        new_id: core.names.random(),
                        is_clean_start: self.request.is_clean_start,
                        expiry_seconds: self.request.expiry_seconds,
                        will: self.request.will.take(),
                    })
                }
                OpeningStep::Accept => {
                    self.accept(state, connection, core)?;
                    continue;
                }
            });
        }
        Ok(TaskStep::Finish)
    }

    /// The QoS 1 queue is consumed before the CONNACK, so that a client is refused while that queue is down. Its
    /// prefetch bounds what arrives meanwhile.
    fn take_session_up(
        &mut self,
        state: &mut SessionState,
        connection: &MqttResources,
        core: &mut ClientContext<'_>,
    ) -> Result {
        let session = connection.stored_session(core).ok_or_else(taken_over)?;
        state.load(session, connection, core)?;
        let [qos0, qos1] = SessionQueue::BOTH.map(|queue| {
            session.has_queue[queue as usize].then(|| OpeningStep::Consume(queue.name(connection.client_id())))
        });
        let shared = session.shared_subscriptions().iter().map(|it| OpeningStep::Consume(it.queue.clone()));
        self.steps.extend(qos1.into_iter().chain([OpeningStep::Accept]).chain(qos0).chain(shared));
        Ok(())
    }

    fn accept(&self, state: &mut SessionState, connection: &mut MqttResources, core: &ClientContext<'_>) -> Result {
        let session = connection.stored_session(core).ok_or_else(taken_over)?;
        let (request, settings) = (&self.request, connection.settings());
        let properties = [
            Some(Property::TopicAliasMaximum(settings.topic_alias_maximum)),
            Some(Property::MaximumPacketSize(settings.max_packet_bytes_authenticated as u32)),
            request.is_expiry_shortened.then_some(Property::SessionExpiryInterval(request.expiry_seconds)),
            request.has_assigned_id.then_some(Property::AssignedClientIdentifier(&session.client_id)),
            (!settings.retains_messages).then_some(Property::RetainAvailable(false)),
        ];
        let mut buffer = Vec::new();
        let properties = Properties::write(&mut buffer, properties.into_iter().flatten());
        let accepted = ConnAck { session_present: session.was_present, code: ReasonCode::Success, properties };
        connection.output.send(Packet::ConnAck(accepted));
        state.note_accepted();
        let (client, client_id) = (&connection.client, &session.client_id);
        tracing::info!(peer = %client.origin().peer, user = ?client.user(), vhost = ?client.vhost(), ?client_id, "MQTT connection opened");
        Ok(())
    }
}
