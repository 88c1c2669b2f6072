//! An MQTT session: who has it, how long it lasts, its will, and the messages that it has in flight.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::{RetainedMessage, SubscriptionTerms};
use crate::id::{ConnectionId, Millis, NEVER, Name, NodeId};
use crate::message::mqtt::ExactlyOnceId;

/// All times are those of the wall clock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MqttSession {
    pub vhost: Name,
    pub client_id: Name,
    /// A random number that tells this session from all others, also from earlier ones with its client identifier.
    pub id: u64,
    pub presence: Presence,
    /// How long the session outlives its connection. [`MqttSession::FOR_EVER`] has no end.
    pub expiry_seconds: u32,
    /// Whether it is in the journal, as a session must be that durable queues depend on.
    pub is_stored: bool,
    /// Whether its latest connection has found it whole.
    pub was_present: bool,
    /// By [`SessionQueue`](super::SessionQueue).
    pub has_queue: [bool; 2],
    /// Most sessions have none.
    pub extras: Option<Box<SessionExtras>>,
}

impl MqttSession {
    pub const FOR_EVER: u32 = u32::MAX;

    pub fn connection(&self) -> Option<ConnectionId> {
        if let Presence::Connected { connection, .. } = self.presence { Some(connection) } else { None }
    }

    pub fn will(&self) -> Option<&Will> {
        self.extras.as_ref()?.will.as_ref()
    }

    pub fn shared_subscriptions(&self) -> &[SharedSubscription] {
        self.extras.as_ref().map_or(&[], |extras| &extras.shared_subscriptions)
    }

    pub fn ends_at(&self) -> Millis {
        if self.expiry_seconds == Self::FOR_EVER { NEVER } else { self.after_disconnecting(self.expiry_seconds) }
    }

    pub fn will_is_due_at(&self) -> Millis {
        self.will().map_or(NEVER, |will| self.after_disconnecting(will.delay_seconds).min(self.ends_at()))
    }

    /// When [`MqttAction::ExpireSession`](super::MqttAction::ExpireSession) will have an effect.
    pub fn next_deadline(&self) -> Millis {
        self.ends_at().min(self.will_is_due_at())
    }

    fn after_disconnecting(&self, seconds: u32) -> Millis {
        match self.presence {
            Presence::Connected { .. } => NEVER,
            Presence::Disconnected { since } => since.saturating_add(u64::from(seconds) * 1000),
        }
    }

    pub(in crate::catalog) fn change_extras<T>(&mut self, change: impl FnOnce(&mut SessionExtras) -> T) -> T {
        let mut extras = self.extras.take().map(|extras| *extras).unwrap_or_default();
        let result = change(&mut extras);
        self.extras = (extras != SessionExtras::default()).then(|| extras.into());
        result
    }
}

impl Hash for MqttSession {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.vhost, &self.client_id).hash(state);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// `node` and `boot` say in which run of which member the connection is. Outside a cluster both are 0.
    Connected {
        connection: ConnectionId,
        node: NodeId,
        boot: u64,
    },
    Disconnected {
        since: Millis,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SessionExtras {
    pub will: Option<Will>,
    pub shared_subscriptions: Vec<SharedSubscription>,
    pub in_flight: InFlight,
}

/// The message that the broker publishes for a client that has gone without a DISCONNECT.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Will {
    /// The message's expiry begins only when it is published.
    pub message: Arc<RetainedMessage>,
    pub is_retained: bool,
    pub delay_seconds: u32,
}

/// A session's membership in a shared subscription.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SharedSubscription {
    pub queue: Name,
    pub terms: SubscriptionTerms,
}

/// What the next connection must know of the exchanges of packets that have not ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InFlight {
    /// The sequence number of the client's latest QoS 2 message.
    pub last_sequence: u64,
    /// The client's QoS 2 messages for which no PUBREL has come.
    pub received: Vec<ReceivedRun>,
    /// The QoS 2 messages for the client, from before their PUBLISH until their queue cannot deliver them again.
    pub sent: Vec<SentMessage>,
    /// The packet identifiers of the QoS 1 messages for which no PUBACK has come, in the order of sending.
    pub unacknowledged: Vec<u16>,
}

/// Messages whose packet identifiers and sequence numbers both rise by one from each to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReceivedRun {
    pub first_packet_id: u16,
    pub first_sequence: u64,
    pub count: u16,
    /// Whether their queues are known to have them.
    pub is_confirmed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SentMessage {
    pub packet_id: u16,
    /// `None` for a retained message, which comes from no queue.
    pub message: Option<ExactlyOnceId>,
    pub stage: DeliveryStage,
}

/// How far the delivery of a QoS 2 message has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryStage {
    /// The client may have got the PUBLISH.
    Published,
    /// The client has sent PUBREC, and may have got the PUBREL.
    Released,
    /// The client has sent PUBCOMP.
    Completed,
    /// A sync has ended since, so the message's ack is on disk, or else the message is back in its queue.
    Synced,
}
