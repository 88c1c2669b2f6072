//! [`Definition`], which is any one entry of the catalog, and the rules that hold for all kinds of entry.

use std::sync::Arc;

use super::mqtt::{MqttSession, RetainedMessage};
use super::{
    Binding, ExchangeDefinition, Grant, Password, PasswordHashing, Permission, PlacedQueue, Policy, TopicPermission,
    User, VhostDefinition,
};
use crate::id::Name;
use crate::limits;
use crate::refusal::{Refusal, RefusalKind};

/// A global runtime parameter: a named JSON value that operators keep in the broker. springhare itself reads only the
/// cluster's name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Parameter {
    pub name: Name,
    pub value: serde_json::Value,
}

impl Parameter {
    pub const CLUSTER_NAME: &str = "cluster_name";
}

/// One entry of the catalog.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Definition {
    Vhost(Arc<VhostDefinition>),
    User(Arc<User>),
    Parameter(Arc<Parameter>),
    Permission(Arc<Permission>),
    TopicPermission(Arc<TopicPermission>),
    Policy(Arc<Policy>),
    Exchange(Arc<ExchangeDefinition>),
    Queue(PlacedQueue),
    Binding(Arc<Binding>),
    MqttSession(Arc<MqttSession>),
    Retained(Arc<RetainedMessage>),
}

impl Definition {
    /// The vhost `/` and the user `guest`, which a new broker has unless it is configured otherwise. The password is
    /// public, so its salt need not be random.
    pub fn defaults() -> Vec<Self> {
        let root = Name::from("/");
        let guest = Name::from("guest");
        let vhost =
            VhostDefinition { name: root.clone(), description: "Default virtual host".into(), ..Default::default() };
        let password = Password::new(b"guest", [0; 4], PasswordHashing::Sha256);
        let tags = vec!["administrator".into()];
        let user = User { name: guest.clone(), password, tags, ..User::default() };
        vec![Self::Vhost(vhost.into()), Self::User(user.into()), Self::Permission(Permission::full(root, guest).into())]
    }

    pub(super) fn of_grant(grant: &Grant) -> impl Iterator<Item = Self> {
        let topics = grant.topics.iter().cloned().map(Self::TopicPermission);
        grant.permission.iter().cloned().map(Self::Permission).chain(topics)
    }

    /// The order in which entries must be restored. An entry depends only on entries of a lower rank.
    pub fn rank(&self) -> u8 {
        match self {
            Self::Vhost(_) | Self::User(_) | Self::Parameter(_) => 0,
            Self::Permission(_) | Self::TopicPermission(_) | Self::Policy(_) => 1,
            Self::Exchange(_) => 2,
            Self::Queue(_) => 3,
            Self::Binding(_) | Self::MqttSession(_) | Self::Retained(_) => 4,
        }
    }

    /// The kind and the names that tell this entry from all others. `None` for a binding, whose identity is all of its
    /// fields.
    pub fn identity(&self) -> Option<(&'static str, Vec<Name>)> {
        let (kind, names) = match self {
            Self::Vhost(it) => ("vhost", vec![&it.name]),
            Self::User(it) => ("user", vec![&it.name]),
            Self::Parameter(it) => ("parameter", vec![&it.name]),
            Self::Permission(it) => ("permission", vec![&it.vhost, &it.user]),
            Self::TopicPermission(it) => ("topic permission", vec![&it.vhost, &it.user, &it.exchange]),
            Self::Policy(it) => (if it.is_operator { "operator policy" } else { "policy" }, vec![&it.vhost, &it.name]),
            Self::Exchange(it) => ("exchange", vec![&it.vhost, &it.name]),
            Self::Queue(it) => ("queue", vec![&it.definition.vhost, &it.definition.name]),
            Self::Binding(_) => return None,
            Self::MqttSession(it) => ("MQTT session", vec![&it.vhost, &it.client_id]),
            Self::Retained(it) => {
                return Some(("retained message", vec![it.vhost.clone(), it.topic().as_str().into()]));
            }
        };
        Some((kind, names.into_iter().cloned().collect()))
    }

    /// Whether a change to this entry can affect what an open connection may do.
    pub fn concerns_connections(&self) -> bool {
        matches!(self, Self::Vhost(_) | Self::User(_) | Self::Permission(_) | Self::TopicPermission(_))
    }

    pub(super) fn check(&self) -> Result<(), Refusal> {
        if matches!(self, Self::MqttSession(_) | Self::Retained(_)) {
            return Ok(());
        }
        let Some((kind, names)) = self.identity() else { return Ok(()) };
        // Only the first two names must not be empty. The third is the exchange of a topic permission, which may be the
        // default exchange, though that has no effect.
        if names.iter().any(|name| name.len() > limits::NAME_BYTES) || names.iter().take(2).any(|name| name.is_empty())
        {
            let reason = format!("the name of a {kind} must have 1 to {} bytes", limits::NAME_BYTES);
            return Err(RefusalKind::Invalid.because(reason));
        }
        if let Self::Policy(policy) = self { policy.check() } else { Ok(()) }
    }
}
