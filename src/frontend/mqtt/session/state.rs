//! What a connection knows of its session, and how that is loaded from the catalog and saved there.

use crate::catalog::Destination;
use crate::catalog::mqtt::{InFlight, MqttSession, SessionQueue, SubscriptionTerms, subscribed_filter};
use crate::client::ClientContext;
use crate::collections::LazyBox;
use crate::frontend::mqtt::MqttFacts;
use crate::frontend::mqtt::ending::Result;
use crate::frontend::mqtt::inbound::Inbound;
use crate::frontend::mqtt::login::ConnectRequest;
use crate::frontend::mqtt::outbound::{Outbound, SlowReader};
use crate::frontend::mqtt::resources::MqttResources;
use crate::frontend::mqtt::saves::Saves;
use crate::frontend::mqtt::subscriptions::{OwnSubscription, SubscriptionTable};

/// How far a connection has come in getting its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Ownership {
    NotClaimed,
    /// The catalog has been asked for the session.
    Claimed,
    Loaded,
    /// The client has been sent its CONNACK.
    Accepted,
}

#[derive(Debug)]
pub struct SessionState {
    ownership: Ownership,
    pub(super) id: u64,
    is_clean_start: bool,
    pub(super) expiry_seconds: u32,
    /// The most messages that the client may have unacknowledged.
    pub(super) window: u16,
    /// By [`SessionQueue`], whether the connection consumes from that queue.
    has_queue: [bool; 2],
    pub(super) saves: Saves,
    pub subscriptions: SubscriptionTable,
    pub(super) inbound: LazyBox<Inbound>,
    pub outbound: LazyBox<Outbound>,
    pub(super) slow_reader: SlowReader,
}

impl SessionState {
    pub fn new(request: &ConnectRequest) -> Self {
        Self {
            ownership: Ownership::NotClaimed,
            id: 0,
            is_clean_start: request.is_clean_start,
            expiry_seconds: request.expiry_seconds,
            window: request.window,
            has_queue: [false; 2],
            saves: Saves::default(),
            subscriptions: SubscriptionTable::default(),
            inbound: LazyBox::default(),
            outbound: LazyBox::default(),
            slow_reader: SlowReader::default(),
        }
    }

    pub fn note_claim(&mut self) {
        self.ownership = Ownership::Claimed;
    }

    pub fn note_accepted(&mut self) {
        self.ownership = Ownership::Accepted;
    }

    pub fn is_claimed(&self) -> bool {
        self.ownership >= Ownership::Claimed
    }

    /// Whether the catalog has given the connection the session.
    pub fn is_loaded(&self) -> bool {
        self.ownership >= Ownership::Loaded
    }

    #[inline]
    pub fn is_accepted(&self) -> bool {
        self.ownership == Ownership::Accepted
    }

    /// Whether the session outlives this connection.
    #[inline]
    pub fn is_lasting(&self) -> bool {
        self.expiry_seconds > 0
    }

    /// Returns whether the connection has had no consumer on that queue so far.
    pub fn note_queue(&mut self, queue: SessionQueue) -> bool {
        !std::mem::replace(&mut self.has_queue[queue as usize], true)
    }

    pub fn load(&mut self, session: &MqttSession, connection: &MqttResources, core: &mut ClientContext<'_>) -> Result {
        (self.ownership, self.id, self.has_queue) = (Ownership::Loaded, session.id, session.has_queue);
        self.saves.keeps_in_flight = self.is_lasting() || session.was_present;
        let (topology, mut own) = (connection.client.topology(core.catalog)?, Vec::new());
        for queue in SessionQueue::BOTH.into_iter().filter(|queue| session.has_queue[*queue as usize]) {
            let bindings = topology.bindings_to(&Destination::Queue(queue.name(&session.client_id)));
            own.extend(bindings.filter(|binding| binding.source == connection.settings().exchange).filter_map(
                |binding| {
                    let (filter, terms) = (subscribed_filter(binding)?, SubscriptionTerms::of_binding(binding, queue));
                    Some(OwnSubscription { filter: (*filter).into(), terms, binding: binding.clone() })
                },
            ));
        }
        core.outbox.charge(own.len());
        self.subscriptions = SubscriptionTable::new(own, session.shared_subscriptions().to_vec());
        if let Some(in_flight) =
            session.extras.as_ref().map(|it| &it.in_flight).filter(|it| **it != InFlight::default())
        {
            self.inbound.get().load(in_flight);
            self.outbound.get().load(in_flight, &mut self.saves);
        }
        Ok(())
    }

    /// What is in flight at QoS 2.
    pub(super) fn in_flight(&self, core: &mut ClientContext<'_>) -> InFlight {
        let mut in_flight = InFlight::default();
        if let Some(inbound) = self.inbound.existing() {
            core.outbox.charge(inbound.save(&mut in_flight));
        }
        if let Some(outbound) = self.outbound.existing() {
            outbound.save_exactly_once(&mut in_flight);
        }
        in_flight
    }

    pub fn facts(&self, connection: &MqttResources) -> MqttFacts {
        MqttFacts {
            version: connection.output.version,
            client_id: connection.client_id().clone(),
            is_clean_start: self.is_clean_start,
            session_expiry_seconds: self.expiry_seconds,
            dropped_messages: self.slow_reader.dropped(),
            subscriptions: self.subscriptions.own().len() + self.subscriptions.shared().len(),
        }
    }
}
