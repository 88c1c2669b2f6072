//! The `mqtt.*` settings that apply to a connection once it is accepted. The defaults are RabbitMQ's.

use crate::catalog::QueueKind;
use crate::id::Name;
use crate::limits;

#[derive(Clone, Debug)]
pub struct MqttSettings {
    /// The vhost of a client for which neither its user name nor a global parameter names one.
    pub vhost: Name,
    /// The topic exchange through which all messages go.
    pub exchange: Name,
    /// Whether a client without credentials logs in as `anonymous_login_user`.
    pub allows_anonymous: bool,
    /// Whether a client without credentials logs in as the user whom its verified certificate names.
    pub logs_in_by_certificate: bool,
    /// Whether a colon is part of a user name. Otherwise the name is read as `vhost:user`.
    pub ignores_colons_in_username: bool,
    /// Whether a PUBLISH or SUBSCRIBE that is not permitted closes the connection.
    pub disconnects_on_unauthorized: bool,
    /// The time that a client has to log in.
    pub login_millis: u64,
    /// The longest Session Expiry Interval. As in the protocol, `u32::MAX` means that a session never expires.
    pub max_session_expiry_seconds: u32,
    /// The most unacknowledged messages that a client is sent. It is at least 1.
    pub prefetch: u16,
    /// The type of the queue of a lasting session's subscriptions above QoS 0, which is classic or quorum.
    pub durable_queue_kind: QueueKind,
    /// How many QoS 0 messages may wait for a slow client without a lasting session. `None` if none is ever dropped.
    pub mailbox_soft_limit: Option<u32>,
    pub max_packet_bytes_unauthenticated: usize,
    pub max_packet_bytes_authenticated: usize,
    /// The most topic aliases in each direction.
    pub topic_alias_maximum: u16,
    /// Whether messages are retained at all.
    pub retains_messages: bool,
    /// Whether the topics `spAv1.0/...` and `spBv1.0/...` have the routing keys `spAv1___0...` and `spBv1___0...`.
    pub translates_sparkplug: bool,
    /// Whether each published message gets the annotation `x-opt-mqtt-client-id`.
    pub annotates_client_id: bool,
}

impl Default for MqttSettings {
    fn default() -> Self {
        Self {
            vhost: "/".into(),
            exchange: "amq.topic".into(),
            allows_anonymous: true,
            logs_in_by_certificate: false,
            ignores_colons_in_username: false,
            disconnects_on_unauthorized: true,
            login_millis: limits::HANDSHAKE_MILLIS,
            max_session_expiry_seconds: 86_400,
            prefetch: 10,
            durable_queue_kind: QueueKind::Classic,
            mailbox_soft_limit: Some(200),
            max_packet_bytes_unauthenticated: 64 << 10,
            max_packet_bytes_authenticated: 16 << 20,
            topic_alias_maximum: 16,
            retains_messages: true,
            translates_sparkplug: false,
            annotates_client_id: false,
        }
    }
}
