//! The steps of a SUBSCRIBE or an UNSUBSCRIBE: the permissions are checked, the catalog is changed, and new queues are
//! consumed. A long list of filters goes through these steps in parts.

use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;

use wire::mqtt::topic::{SHARE_PREFIX, TopicFilter};
use wire::mqtt::{
    Packet, Properties, Property, Qos, ReasonCode, RetainHandling, SubAck, Subscribe, SubscriptionOptions, Unsubscribe,
};
use wire::value::{TableBuf, Value};

use super::ending::{MqttEnding, Result, code_of, taken_over};
use super::resources::MqttResources;
use super::session::SessionState;
use super::subscriptions::OwnSubscription;
use super::task::{StepOutcome, TaskStep, check_queue_access, consume};
use crate::catalog::mqtt::{
    MqttAction, SessionQueue, SharedSubscription, SubscriptionTerms, has_too_many_levels, shared_queue_name,
    subscription_binding,
};
use crate::catalog::{Change, QueueDefinition, QueueKind, Right, arguments};
use crate::client::{ClientContext, Operation};
use crate::id::Name;
use crate::limits;
use crate::refusal::{Refusal, RefusalKind};
use crate::routing::topic_filters::binding_key_of;

const FILTERS_PER_CHANGE: usize = 256;

/// One valid filter of the packet.
#[derive(Debug)]
struct RequestedFilter {
    /// Its place in the packet.
    index: usize,
    filter: Name,
    /// In an UNSUBSCRIBE, this is the subscription's queue only if that is shared.
    queue: Name,
    is_shared: bool,
    terms: SubscriptionTerms,
    retain_handling: RetainHandling,
    is_new: bool,
}

/// The numbers are indexes into [`Subscribing::filters`].
#[derive(Debug)]
enum SubscribingStep {
    Check(usize, Operation),
    Run(usize, Operation),
    Change(Range<usize>),
}

#[derive(Debug)]
pub struct Subscribing {
    packet_id: u16,
    is_unsubscribe: bool,
    filters: Vec<RequestedFilter>,
    /// One for each filter of the packet.
    codes: Vec<ReasonCode>,
    /// How many filters have been given their steps.
    planned: usize,
    steps: VecDeque<SubscribingStep>,
    /// The step that the next outcome belongs to.
    last: Option<SubscribingStep>,
    /// The refusal that closes the connection after the SUBACK.
    fatal: Option<Refusal>,
}

impl Subscribing {
    pub fn subscribe(packet: &Subscribe<'_>, state: &SessionState, connection: &MqttResources) -> Result<Self> {
        let identifier = packet.properties.iter().find_map(|property| match property {
            Property::SubscriptionIdentifier(number) => NonZeroU32::new(number),
            _ => None,
        });
        // At QoS 2 a lasting session must get again what it has left unacknowledged, but a shared queue gives that to
        // any member.
        let highest_shared = if state.is_lasting() { Qos::AtLeastOnce } else { Qos::ExactlyOnce };
        let filters = packet.subscriptions.iter().map(|(filter, options)| {
            let qos = if filter.starts_with(SHARE_PREFIX) { options.qos.min(highest_shared) } else { options.qos };
            (filter, SubscriptionOptions { qos, ..options })
        });
        Self::new(packet.packet_id, filters, identifier, connection)
    }

    pub fn unsubscribe(packet: &Unsubscribe<'_>, connection: &MqttResources) -> Result<Self> {
        let filters = packet.filters.iter().map(|filter| (filter, SubscriptionOptions::default()));
        Ok(Self { is_unsubscribe: true, ..Self::new(packet.packet_id, filters, None, connection)? })
    }

    fn new<'a>(
        packet_id: u16,
        given: impl Iterator<Item = (&'a str, SubscriptionOptions)> + Clone,
        identifier: Option<NonZeroU32>,
        connection: &MqttResources,
    ) -> Result<Self> {
        if given.clone().nth(limits::MQTT_SUBSCRIPTIONS).is_some() {
            let reason = format!("a packet may have {} filters", limits::MQTT_SUBSCRIPTIONS);
            return Err(MqttEnding::refused(ReasonCode::QuotaExceeded, reason));
        }
        let own_queues = SessionQueue::BOTH.map(|queue| queue.name(connection.client_id()));
        let (mut filters, mut codes) = (Vec::new(), Vec::new());
        for (index, (text, options)) in given.enumerate() {
            let Some(TopicFilter { group, filter }) =
                TopicFilter::parse(text).ok().filter(|it| !has_too_many_levels(it.filter))
            else {
                codes.push(ReasonCode::TopicFilterInvalid);
                continue;
            };
            let SubscriptionOptions { qos, no_local, retain_as_published, retain_handling } = options;
            let (filter, terms) =
                (connection.take_topic(filter), SubscriptionTerms { qos, no_local, retain_as_published, identifier });
            let queue = group.map(|group| shared_queue_name(group, &filter));
            filters.push(RequestedFilter {
                index,
                is_shared: queue.is_some(),
                queue: queue.unwrap_or_else(|| own_queues[terms.queue() as usize].clone()),
                filter: Name::from(&*filter),
                terms,
                retain_handling,
                is_new: true,
            });
            codes.push(ReasonCode::granted(qos));
        }
        let (steps, last, fatal) = Default::default();
        Ok(Self { packet_id, is_unsubscribe: false, filters, codes, planned: 0, steps, last, fatal })
    }

    pub fn next_step(
        &mut self,
        outcome: StepOutcome,
        state: &mut SessionState,
        connection: &mut MqttResources,
        core: &mut ClientContext<'_>,
    ) -> Result<TaskStep> {
        match (self.last.take(), outcome) {
            (Some(SubscribingStep::Check(number, _)), Err(refusal)) => self.refuse(number, refusal, connection),
            (Some(SubscribingStep::Change(part)), outcome) if !self.is_unsubscribe => {
                self.follow_change(part, outcome, state, connection, core)?;
            }
            (_, outcome) => outcome?,
        }
        loop {
            if self.steps.is_empty() {
                self.plan_next_part(state, connection);
            }
            let Some(step) = self.steps.pop_front() else { return self.answer(connection) };
            let next = match &step {
                SubscribingStep::Check(number, _) | SubscribingStep::Run(number, _) if self.is_refused(*number) => {
                    continue;
                }
                SubscribingStep::Check(_, operation) | SubscribingStep::Run(_, operation) => {
                    TaskStep::Run(operation.clone())
                }
                SubscribingStep::Change(part) if self.is_unsubscribe => self.unbind(part.clone(), state, connection),
                SubscribingStep::Change(part) => self.bind(part.clone(), state, connection, core),
            };
            self.last = Some(step);
            return Ok(next);
        }
    }

    fn plan_next_part(&mut self, state: &mut SessionState, connection: &MqttResources) {
        let part = self.planned..self.filters.len().min(self.planned + FILTERS_PER_CHANGE);
        self.planned = part.end;
        for (number, RequestedFilter { filter, queue, is_shared, .. }) in part.clone().zip(&self.filters[part.clone()])
        {
            let former_queue = match is_shared {
                true => state.subscriptions.find_shared(queue).map(|it| it.queue.clone()),
                false => state.subscriptions.get(filter).map(|it| it.terms.queue().name(connection.client_id())),
            };
            if self.is_unsubscribe && former_queue.is_none() {
                continue;
            }
            // Removing a binding takes the same rights as making it.
            let rights: &[_] = if self.is_unsubscribe { &[] } else { &[Right::Configure, Right::Write, Right::Read] };
            let (exchange, key) = (connection.settings().exchange.clone(), binding_key_of(filter).as_str().into());
            let checks = (rights.iter().map(|right| check_queue_access(*right, queue)))
                .chain(former_queue.map(|former| check_queue_access(Right::Write, &former)))
                .chain([Operation::CheckKey { right: Right::Read, exchange, key }]);
            self.steps.extend(checks.map(|check| SubscribingStep::Check(number, check)));
            if self.is_unsubscribe && *is_shared {
                // The last member's leaving deletes the queue, which must not look like an operator's deletion.
                self.steps.push_back(SubscribingStep::Run(number, Operation::Cancel { tag: queue.clone() }));
            }
        }
        self.steps.extend((!part.is_empty()).then_some(SubscribingStep::Change(part)));
    }

    fn is_refused(&self, number: usize) -> bool {
        self.codes[self.filters[number].index].is_error()
    }

    /// As in RabbitMQ, a missing permission in a SUBSCRIBE refuses all later filters too, and then closes the
    /// connection.
    fn refuse(&mut self, number: usize, refusal: Refusal, connection: &MqttResources) {
        let (index, code) = (self.filters[number].index, code_of(&refusal));
        if code == ReasonCode::NotAuthorized && !self.is_unsubscribe && !connection.tolerates(&refusal) {
            self.codes[index..].fill(code);
            self.fatal = Some(refusal);
            return;
        }
        if !self.codes.contains(&code) {
            let what = if self.is_unsubscribe { "an UNSUBSCRIBE" } else { "a subscription" };
            connection.log_refusal(what, &refusal.reason);
        }
        self.codes[index] = code;
    }

    /// The table gets the new terms first, since a message may come before the catalog's answer does.
    fn bind(
        &mut self,
        part: Range<usize>,
        state: &mut SessionState,
        connection: &MqttResources,
        core: &ClientContext<'_>,
    ) -> TaskStep {
        let (mut changes, mut joined, mut declared) = (Vec::new(), Vec::new(), Vec::new());
        let (source, by) = ((connection.client.vhost(), &connection.settings().exchange), Some(connection.client.id()));
        for number in part {
            if self.is_refused(number) {
                continue;
            }
            let request = &mut self.filters[number];
            match check_room(request, state).and_then(|()| new_queue(request, state, connection, core)) {
                Err(refusal) => {
                    self.refuse(number, refusal, connection);
                    continue;
                }
                Ok(Some(queue)) if !declared.contains(&queue.name) => {
                    core.settings.quotas.count_declare();
                    declared.push(queue.name.clone());
                    changes.push(Change::DeclareQueue(queue.into()));
                }
                Ok(_) => {}
            }
            let RequestedFilter { filter, queue, terms, is_shared, .. } = &*request;
            let binding = Arc::new(subscription_binding(source, queue.clone(), filter, (!is_shared).then_some(*terms)));
            changes.push(Change::Bind { binding: binding.clone(), by });
            if *is_shared {
                let subscription = SharedSubscription { queue: queue.clone(), terms: *terms };
                request.is_new = state.subscriptions.find_shared(queue).is_none();
                state.subscriptions.join(subscription.clone());
                joined.retain(|it: &SharedSubscription| it.queue != subscription.queue);
                joined.push(subscription);
            } else if let Some(replaced) = state.subscriptions.insert(OwnSubscription {
                filter: filter.clone(),
                terms: *terms,
                binding: binding.clone(),
            }) {
                request.is_new = false;
                changes
                    .extend((replaced.binding != binding).then_some(Change::Unbind { binding: replaced.binding, by }));
            }
        }
        TaskStep::Propose(MqttAction::Subscribe { by: connection.claim(), changes, joined, left: Vec::new() })
    }

    /// Reads from the catalog which subscriptions have been made, and starts their consumers and retained messages.
    fn follow_change(
        &mut self,
        part: Range<usize>,
        outcome: StepOutcome,
        state: &mut SessionState,
        connection: &MqttResources,
        core: &ClientContext<'_>,
    ) -> Result {
        let session = connection.stored_session(core).ok_or_else(taken_over)?;
        let (topology, by) = (connection.client.topology(core.catalog)?, Some(connection.client.id()));
        for number in part {
            let RequestedFilter { filter, queue, is_shared, terms, retain_handling, is_new, .. } =
                &self.filters[number];
            if self.is_refused(number) {
                continue;
            }
            let is_made = match is_shared {
                true => session.shared_subscriptions().iter().any(|it| it.queue == *queue),
                false => state.subscriptions.get(filter).is_some_and(|it| topology.has_binding(&it.binding, by)),
            };
            if !is_made {
                if *is_shared {
                    state.subscriptions.leave(queue);
                } else {
                    state.subscriptions.remove(filter);
                }
                let refusal = outcome.clone().err().unwrap_or_else(|| topology.no_queue(queue));
                self.refuse(number, refusal, connection);
                continue;
            }
            let needs_consumer = if *is_shared { *is_new } else { state.note_queue(terms.queue()) };
            if needs_consumer {
                self.steps.push_back(SubscribingStep::Run(number, consume(queue)));
            }
            let wants_retained = match retain_handling {
                RetainHandling::Always => true,
                RetainHandling::IfNew => *is_new,
                RetainHandling::Never => false,
            };
            if wants_retained && !is_shared && topology.retained.count() > 0 {
                state.outbound.get().send_retained(filter, *terms);
            }
        }
        Ok(())
    }

    fn unbind(&mut self, part: Range<usize>, state: &mut SessionState, connection: &MqttResources) -> TaskStep {
        let (mut changes, mut left) = (Vec::new(), Vec::new());
        for RequestedFilter { index, filter, queue, is_shared, .. } in &self.filters[part] {
            if self.codes[*index].is_error() {
                continue;
            }
            if *is_shared && state.subscriptions.leave(queue) {
                left.push(queue.clone());
            } else if let Some(removed) = (!is_shared).then(|| state.subscriptions.remove(filter)).flatten() {
                changes.push(Change::Unbind { binding: removed.binding, by: Some(connection.client.id()) });
                if let Some(outbound) = state.outbound.existing_mut() {
                    outbound.stop_retained(filter);
                }
            } else {
                self.codes[*index] = ReasonCode::NoSubscriptionExisted;
            }
        }
        TaskStep::Propose(MqttAction::Subscribe { by: connection.claim(), changes, joined: Vec::new(), left })
    }

    fn answer(&mut self, connection: &mut MqttResources) -> Result<TaskStep> {
        let codes = Vec::from_iter(self.codes.iter().map(|code| code.number()));
        let ack = SubAck { packet_id: self.packet_id, properties: Properties::NONE, codes: &codes };
        connection.output.send(if self.is_unsubscribe { Packet::UnsubAck(ack) } else { Packet::SubAck(ack) });
        self.fatal.take().map_or(Ok(TaskStep::Finish), |refusal| Err(refusal.into()))
    }
}

fn check_room(request: &RequestedFilter, state: &SessionState) -> std::result::Result<(), Refusal> {
    let table = &state.subscriptions;
    let has_room = match request.is_shared {
        true => table.shared().len() < limits::SHARED_SUBSCRIPTIONS || table.find_shared(&request.queue).is_some(),
        false => table.has_room_for(&request.filter),
    };
    let (own, bytes, shared) = (limits::MQTT_SUBSCRIPTIONS, limits::MQTT_FILTER_BYTES, limits::SHARED_SUBSCRIPTIONS);
    let reason =
        || format!("a session may have {own} subscriptions with {bytes} bytes of filters, and {shared} shared ones");
    if has_room { Ok(()) } else { Err(RefusalKind::OverLimit.because(reason())) }
}

/// The subscription's queue, if it has yet to be declared.
fn new_queue(
    request: &RequestedFilter,
    state: &SessionState,
    connection: &MqttResources,
    core: &ClientContext<'_>,
) -> std::result::Result<Option<QueueDefinition>, Refusal> {
    let vhost = core.catalog.vhost(connection.client.vhost())?;
    // Another session may end before this change is applied, and take the queue of a shared subscription with it.
    if !request.is_shared && vhost.topology.find_queue(request.queue.as_bytes()).is_some() {
        return Ok(None);
    }
    let durable = request.is_shared || state.is_lasting();
    let mut arguments = TableBuf::default();
    match (connection.settings().durable_queue_kind, vhost.definition.default_queue_type) {
        _ if !durable => {}
        (QueueKind::Quorum, _) => {
            arguments.push(arguments::QUEUE_TYPE.name, Value::text(QueueKind::Quorum.name()));
            // Each lost connection counts as a failed delivery, and a device may lose any number of them.
            arguments.push(arguments::DELIVERY_LIMIT.name, Value::I64(-1));
        }
        (_, QueueKind::Classic) => {}
        // As in RabbitMQ, the vhost's default type does not apply.
        _ => arguments.push(arguments::QUEUE_TYPE.name, Value::text(QueueKind::Classic.name())),
    }
    let (vhost, name, owner) =
        (vhost.definition.name.clone(), request.queue.clone(), (!durable).then_some(connection.client.id()));
    let queue = QueueDefinition { vhost, name, durable, auto_delete: false, owner, arguments };
    core.settings.node_limits.check_queue(&queue, core.catalog).map(|()| Some(queue))
}
