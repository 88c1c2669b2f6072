//! What all parts of one connection share.

use std::borrow::Cow;
use std::sync::Arc;

use wire::mqtt::ReasonCode;

use super::ending::{MqttEnding, Result};
use super::packet_output::PacketOutput;
use super::{MqttSettings, sparkplug};
use crate::catalog::mqtt::{MqttAction, MqttChange, MqttSession, SessionClaim, has_too_many_levels};
use crate::client::{Client, ClientContext};
use crate::command::Proposer;
use crate::id::Name;
use crate::limits;
use crate::refusal::{Refusal, RefusalKind};

#[derive(Debug)]
pub struct MqttResources {
    pub client: Client,
    pub output: PacketOutput,
}

impl MqttResources {
    #[inline]
    pub fn settings(&self) -> &Arc<MqttSettings> {
        &self.output.settings
    }

    pub fn client_id(&self) -> &Name {
        self.client.client_id().expect("a client has its identifier before it logs in")
    }

    pub fn claim(&self) -> SessionClaim {
        SessionClaim { client_id: self.client_id().clone(), connection: self.client.id() }
    }

    /// The session in the catalog, if this connection has it.
    pub fn stored_session<'a>(&self, core: &ClientContext<'a>) -> Option<&'a Arc<MqttSession>> {
        let session = self.client.topology(core.catalog).ok()?.mqtt_sessions.get(self.client_id())?;
        (session.connection() == Some(self.client.id())).then_some(session)
    }

    /// The answer comes to the connection itself, so that its session can go on settling meanwhile.
    pub fn propose(&self, action: MqttAction, core: &mut ClientContext<'_>) {
        let change = MqttChange::new(self.client.vhost().clone(), core.wall_time(), action);
        core.outbox.propose(change.into(), Proposer::Session(self.client.id().as_session()));
    }

    /// A client's topic or filter as the broker keeps it.
    #[inline]
    pub fn take_topic<'a>(&self, topic: &'a str) -> Cow<'a, str> {
        if self.settings().translates_sparkplug { sparkplug::from_client(topic) } else { topic.into() }
    }

    /// Whether the connection stays open after this refusal of a PUBLISH or a SUBSCRIBE.
    pub fn tolerates(&self, refusal: &Refusal) -> bool {
        refusal.kind == RefusalKind::NotPermitted && !self.settings().disconnects_on_unauthorized
    }

    pub fn log_refusal(&self, what: &str, reason: &str) {
        let (peer, client_id) = (self.client.origin().peer, self.client.client_id());
        tracing::warn!(%peer, user = ?self.client.user(), ?client_id, reason, "refusing {what} of an MQTT client");
    }
}

/// Checks the topic of a PUBLISH or a will.
#[inline]
pub fn check_topic(topic: &str) -> Result {
    let invalid = |reason| Err(MqttEnding::refused(ReasonCode::TopicNameInvalid, reason));
    match wire::mqtt::topic::check_name(topic) {
        Err(error) => invalid(error.to_string()),
        Ok(()) if has_too_many_levels(topic) => invalid(format!("a topic may have {} levels", limits::TOPIC_LEVELS)),
        Ok(()) => Ok(()),
    }
}
