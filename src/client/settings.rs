//! The settings that hold for the clients of every protocol.

use super::{ConnectionQuotas, Interceptors, NodeLimits};
use crate::auth::LoginPolicy;
use crate::id::Name;
use crate::limits;
use crate::refusal::{Refusal, RefusalKind};

/// How the broker presents itself, and what it asks of its clients.
#[derive(Clone, Debug)]
pub struct ClientSettings {
    pub login: LoginPolicy,
    /// Clients choose their behaviour by `product` and `version`, so these name the behaviour that we implement.
    pub product: String,
    pub version: String,
    /// The cluster has this name until an operator gives it another.
    pub cluster_name: String,
    pub node_name: String,
    /// The vhost of a client that names none.
    pub default_vhost: Name,
    pub quotas: ConnectionQuotas,
    pub node_limits: NodeLimits,
    /// How long a delivery may stay unsettled, unless its queue or consumer says otherwise. 0 means no limit.
    pub consumer_timeout_millis: u64,
    /// The largest body of a message.
    pub body_bytes: u64,
    /// The memory that the retained messages of one vhost may take on this node.
    pub retained_memory_bytes: usize,
    /// Whether a client may declare an existing quorum queue as a classic queue.
    pub relaxes_redeclaration: bool,
    pub interceptors: Interceptors,
}

impl Default for ClientSettings {
    fn default() -> Self {
        Self {
            login: LoginPolicy::default(),
            product: "RabbitMQ".into(),
            version: "4.2.5".into(),
            cluster_name: "springhare".into(),
            node_name: "springhare@localhost".into(),
            default_vhost: "/".into(),
            quotas: ConnectionQuotas::default(),
            node_limits: NodeLimits::default(),
            consumer_timeout_millis: 30 * 60_000,
            body_bytes: limits::BODY_BYTES,
            retained_memory_bytes: usize::MAX,
            relaxes_redeclaration: false,
            interceptors: Interceptors::default(),
        }
    }
}

impl ClientSettings {
    /// A front end calls this as soon as it knows the size, so that it never collects a body that is too large.
    pub fn check_body_size(&self, size: u64) -> Result<(), Refusal> {
        if size > self.body_bytes {
            let reason = format!("message size {size} is larger than configured max size {}", self.body_bytes);
            return Err(RefusalKind::OverLimit.because(reason));
        }
        Ok(())
    }
}
