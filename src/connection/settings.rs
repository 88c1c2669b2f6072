//! What holds for all connections of a broker.

use super::{Census, Mechanism, NodeLimits, Origin};
use crate::catalog::Catalog;
use crate::id::Name;
use crate::limits;
use crate::protocol::{TableBuf, Value};

const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

/// How the broker presents itself, and what it asks of its clients.
#[derive(Clone, Debug)]
pub struct Settings {
    pub mechanisms: Vec<Mechanism>,
    /// Clients choose their behaviour by `product` and `version`, so these name the behaviour that we implement.
    pub product: String,
    pub version: String,
    /// Unless an operator has given it another.
    pub cluster_name: String,
    pub node_name: String,
    /// Those who may connect from this host alone.
    pub loopback_users: Vec<Name>,
    pub census: Census,
    pub node_limits: NodeLimits,
    /// How long a delivery may stay unsettled, unless its queue or consumer says otherwise. 0 is for ever.
    pub consumer_timeout_millis: u64,
    /// These three are offered in `connection.tune`. With a `channel_max` of 0 the client has a free choice.
    pub channel_max: u16,
    pub frame_max: u32,
    pub heartbeat_seconds: u16,
    /// The largest frame that a client may send before `connection.tune-ok`.
    pub initial_frame_max: u32,
    pub handshake_millis: u64,
    /// The largest body of a message.
    pub body_bytes: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            mechanisms: vec![Mechanism::Plain, Mechanism::AmqPlain],
            product: "RabbitMQ".into(),
            version: "4.2.5".into(),
            cluster_name: "springhare".into(),
            node_name: "springhare@localhost".into(),
            loopback_users: vec!["guest".into()],
            census: Census::default(),
            node_limits: NodeLimits::default(),
            consumer_timeout_millis: 30 * 60_000,
            channel_max: limits::CHANNEL_MAX,
            frame_max: limits::FRAME_MAX_BYTES,
            heartbeat_seconds: limits::HEARTBEAT_SECONDS,
            initial_frame_max: limits::FRAME_MAX_BYTES,
            handshake_millis: limits::HANDSHAKE_MILLIS,
            body_bytes: limits::BODY_BYTES,
        }
    }
}

impl Settings {
    /// Anyone can write a PROXY header, so a proxy on another host cannot make a client local.
    pub fn lets_in(&self, user: &Name, from: &Origin) -> bool {
        from.peer.ip().is_loopback() && from.proxy.is_none_or(|proxy| proxy.is_loopback())
            || !self.loopback_users.contains(user)
    }

    pub(super) fn mechanisms_for(&self, origin: &Origin) -> impl Iterator<Item = Mechanism> {
        self.mechanisms.iter().copied().filter(|it| *it != Mechanism::External || origin.tls.is_some())
    }

    pub(super) fn server_properties(&self, catalog: &Catalog) -> TableBuf {
        let capabilities: TableBuf = CAPABILITIES.into_iter().map(|name| (name, Value::Bool(true))).collect();
        TableBuf::from_iter([
            ("capabilities", Value::Table(capabilities.as_table())),
            ("cluster_name", Value::text(catalog.cluster_name().unwrap_or(&self.cluster_name))),
            ("copyright", Value::text("Copyright (c) the springhare developers")),
            ("information", Value::text(concat!("springhare ", env!("CARGO_PKG_VERSION"), ", under the MIT licence"))),
            ("platform", Value::text(concat!("springhare ", env!("CARGO_PKG_VERSION")))),
            ("product", Value::text(&self.product)),
            ("version", Value::text(&self.version)),
        ])
    }
}
