//! The changes to MQTT sessions and retained messages. Each carries the time, so that all copies decide alike.

use std::sync::{Arc, OnceLock};

use super::{InFlight, MqttSession, RetainedMessage, SharedSubscription, Will};
use crate::catalog::Change;
use crate::id::{ConnectionId, Millis, Name};

#[derive(Clone, Debug)]
pub struct MqttChange {
    pub vhost: Name,
    /// The time of the proposer's wall clock.
    pub now: Millis,
    pub action: MqttAction,
    /// The session as the first copy of the catalog has left it. A node's other copies share that one if theirs is equal.
    pub resulting_session: OnceLock<Arc<MqttSession>>,
}

impl MqttChange {
    pub fn new(vhost: Name, now: Millis, action: MqttAction) -> Self {
        Self { vhost, now, action, resulting_session: OnceLock::new() }
    }
}

impl From<MqttChange> for Change {
    fn from(change: MqttChange) -> Self {
        Self::Mqtt(change.into())
    }
}

/// A session and a connection. Apart from `Connect`, an action is refused unless that connection has the session.
#[derive(Clone, Debug)]
pub struct SessionClaim {
    pub client_id: Name,
    pub connection: ConnectionId,
}

#[derive(Clone, Debug)]
pub enum MqttAction {
    /// Gives the session to the connection, and takes it from any other. `new_id` is for a session that begins.
    Connect {
        by: SessionClaim,
        new_id: u64,
        is_clean_start: bool,
        expiry_seconds: u32,
        will: Option<Will>,
    },
    /// `changes` declare queues, bind and unbind. The session then joins and leaves shared subscriptions. Whatever is
    /// refused does not stop the rest.
    Subscribe {
        by: SessionClaim,
        changes: Vec<Change>,
        joined: Vec<SharedSubscription>,
        left: Vec<Name>,
    },
    /// If the vhost has no room for all of `retained`, only the removals among them take effect, and the outcome is
    /// [`PartlyRefused`](crate::catalog::ChangeOutcome::PartlyRefused).
    Save {
        by: SessionClaim,
        in_flight: Option<InFlight>,
        retained: Vec<Arc<RetainedMessage>>,
    },
    Disconnect {
        by: SessionClaim,
        expiry_seconds: u32,
        keeps_will: bool,
        in_flight: Option<InFlight>,
    },
    /// Publishes the session's will and ends the session, as far as their times have come.
    ExpireSession {
        client_id: Name,
    },
    /// Removes the topic's retained message if its time has come.
    ExpireRetained {
        topic: Name,
    },
    /// Ends the session at once for an operator, whichever connection has it, and publishes its will.
    EndSession {
        client_id: Name,
    },
}
