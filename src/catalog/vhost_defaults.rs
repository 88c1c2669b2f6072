//! The limits, operator policies and users that the configuration gives to each new vhost whose name matches.

use std::collections::BTreeMap;

use wire::value::{TableBuf, Value};

use super::{ApplyTo, Definition, Password, Pattern, Permission, Policy, PolicyRules, User, VhostDefinition};
use crate::id::Name;

/// The `default_limits.*`, `default_policies.*` and `default_users.*` settings. The maps are keyed by the names that the
/// configuration gives its entries.
#[derive(Clone, Debug, Default)]
pub struct VhostDefaults {
    /// Only the first entry that matches a vhost applies.
    pub limits: BTreeMap<Name, DefaultLimits>,
    pub operator_policies: BTreeMap<Name, DefaultPolicy>,
    pub users: BTreeMap<Name, DefaultUser>,
}

/// The limits for new vhosts whose names match `vhosts`, or for all new vhosts if that is `None`.
#[derive(Clone, Debug, Default)]
pub struct DefaultLimits {
    pub vhosts: Option<Pattern>,
    pub max_connections: Option<u64>,
    pub max_queues: Option<u64>,
}

/// An operator policy for new vhosts. A pattern that is `None` matches every name.
#[derive(Clone, Debug, Default)]
pub struct DefaultPolicy {
    pub vhosts: Option<Pattern>,
    pub queues: Option<Pattern>,
    pub apply_to: Option<ApplyTo>,
    pub definition: BTreeMap<&'static str, i64>,
    /// Whether the configuration has `ha_` keys for the policy. Those are no part of its definition.
    pub asks_for_mirroring: bool,
}

/// A user who gets permissions in new vhosts. A pattern that is `None` matches every name.
#[derive(Clone, Debug, Default)]
pub struct DefaultUser {
    pub vhosts: Option<Pattern>,
    pub password: Password,
    pub tags: Vec<Name>,
    pub configure: Option<Pattern>,
    pub write: Option<Pattern>,
    pub read: Option<Pattern>,
}

impl VhostDefaults {
    /// The definitions to store for a new vhost: the vhost, with the default limits where it sets none itself, and then
    /// its default operator policies and users. A user who exists already gets only the permissions.
    pub fn applied_to(&self, mut vhost: VhostDefinition, user_exists: impl Fn(&Name) -> bool) -> Vec<Definition> {
        let name = vhost.name.clone();
        let matches = |pattern: &Option<Pattern>| pattern.as_ref().is_none_or(|pattern| pattern.matches(&name));
        if let Some(limits) = self.limits.values().find(|limits| matches(&limits.vhosts)) {
            vhost.max_connections = vhost.max_connections.or(limits.max_connections);
            vhost.max_queues = vhost.max_queues.or(limits.max_queues);
        }
        let policies = self.operator_policies.iter().filter(|(_, policy)| matches(&policy.vhosts));
        let policies = policies.map(|(id, policy)| Definition::Policy(policy.named(&name, id).into()));
        let mut definitions = Vec::from_iter([Definition::Vhost(vhost.into())].into_iter().chain(policies));
        for (id, user) in self.users.iter().filter(|(_, user)| matches(&user.vhosts)) {
            if !user_exists(id) {
                definitions.push(Definition::User(user.named(id).into()));
            }
            definitions.push(Definition::Permission(user.permission(&name, id).into()));
        }
        definitions
    }
}

impl DefaultUser {
    fn named(&self, name: &Name) -> User {
        User { name: name.clone(), password: self.password.clone(), tags: self.tags.clone(), ..User::default() }
    }

    fn permission(&self, vhost: &Name, name: &Name) -> Permission {
        let [configure, write, read] =
            [&self.configure, &self.write, &self.read].map(|it| it.clone().unwrap_or_else(Pattern::everything));
        Permission { vhost: vhost.clone(), user: name.clone(), configure, write, read }
    }
}

impl DefaultPolicy {
    fn named(&self, vhost: &Name, name: &Name) -> Policy {
        Policy {
            vhost: vhost.clone(),
            name: name.clone(),
            is_operator: true,
            pattern: self.queues.clone().unwrap_or_else(Pattern::everything),
            apply_to: self.apply_to.unwrap_or(ApplyTo::All),
            priority: 0,
            definition: TableBuf::from_iter(self.definition.iter().map(|(key, number)| (*key, Value::I64(*number)))),
            rules: PolicyRules::Current,
        }
    }
}
