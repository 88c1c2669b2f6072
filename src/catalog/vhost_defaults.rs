//! The limits and operator policies that the configuration gives to each new vhost whose name matches.

use std::collections::BTreeMap;

use wire::value::{TableBuf, Value};

use super::{ApplyTo, Definition, Pattern, Policy, PolicyRules, VhostDefinition};
use crate::id::Name;

/// The `default_limits.*` and `default_policies.*` settings. Both maps are keyed by the names that the configuration
/// gives its entries.
#[derive(Clone, Debug, Default)]
pub struct VhostDefaults {
    /// Only the first entry that matches a vhost applies.
    pub limits: BTreeMap<Name, DefaultLimits>,
    pub operator_policies: BTreeMap<Name, DefaultPolicy>,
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
}

impl VhostDefaults {
    /// The definitions to store for a new vhost: the vhost, with the default limits where it sets none itself, and then
    /// its default operator policies.
    pub fn applied_to(&self, mut vhost: VhostDefinition) -> Vec<Definition> {
        let name = vhost.name.clone();
        let matches = |pattern: &Option<Pattern>| pattern.as_ref().is_none_or(|pattern| pattern.matches(&name));
        if let Some(limits) = self.limits.values().find(|limits| matches(&limits.vhosts)) {
            vhost.max_connections = vhost.max_connections.or(limits.max_connections);
            vhost.max_queues = vhost.max_queues.or(limits.max_queues);
        }
        let policies = self.operator_policies.iter().filter(|(_, policy)| matches(&policy.vhosts));
        let policies = policies.map(|(id, policy)| Definition::Policy(policy.named(&name, id).into()));
        [Definition::Vhost(vhost.into())].into_iter().chain(policies).collect()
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
