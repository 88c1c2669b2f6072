//! Brings the policies that the first release stored under the current [`PolicyRules`], while every queue keeps its
//! limits.
//!
//! Where the current rules would change a queue, ordinary policies make up for that, so that an operator can see,
//! export and delete them. The result depends only on the catalog, so several nodes may propose it at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use wire::value::TableBuf;

use super::{
    ApplyTo, Catalog, EffectivePolicies, Pattern, Policy, PolicyRules, PolicySet, QueueDefinition, QueueKind,
    QueueSettings, Topology, arguments,
};
use crate::id::Name;
use crate::limits;
use crate::refusal::Refusal;

/// The policies that the upgrade must store. `added` must be stored before `rewritten`, so that a crash in between
/// changes no queue.
#[derive(Debug, Default)]
pub struct PolicyUpgrade {
    /// New policies that keep the limits of queues which the current rules would change.
    pub added: Vec<Arc<Policy>>,
    /// The old policies, now under the current rules.
    pub rewritten: Vec<Arc<Policy>>,
}

/// Works out the upgrade, and changes nothing. The result is empty if no policy has the first release's rules.
pub fn upgrade_policies(catalog: &Catalog) -> Result<PolicyUpgrade, Refusal> {
    let mut upgrade = PolicyUpgrade::default();
    for vhost in catalog.vhosts() {
        let outdated = vhost.topology.policies().iter().filter(|policy| policy.rules == PolicyRules::FirstRelease);
        let rewritten = Vec::from_iter(outdated.map(|it| Arc::new(with_current_rules(it))));
        if !rewritten.is_empty() {
            let mut dry_run = UpgradeDryRun::new(&vhost.topology, &rewritten);
            let copies = dry_run.copy_for_classic_queues();
            upgrade.added.extend(dry_run.list_remaining_queues()?.into_iter().chain(copies));
            upgrade.rewritten.extend(rewritten);
        }
    }
    Ok(upgrade)
}

fn with_current_rules(policy: &Policy) -> Policy {
    Policy { rules: PolicyRules::Current, ..policy.clone() }
}

/// A dry run of the upgrade in one vhost: its topology as it is, and its policies as they would be afterwards.
struct UpgradeDryRun<'a> {
    before: &'a Topology,
    after: PolicySet,
}

/// A queue whose limits the upgrade would change, with the policies that apply to it before and after.
struct ChangedQueue<'a> {
    queue: &'a QueueDefinition,
    before: EffectivePolicies,
    after: EffectivePolicies,
}

impl<'a> UpgradeDryRun<'a> {
    fn new(before: &'a Topology, rewritten: &[Arc<Policy>]) -> Self {
        let mut after = before.policies().clone();
        for policy in rewritten {
            after.put(policy.clone());
        }
        Self { before, after }
    }

    /// The queues whose limits differ under the new policies, sorted by name.
    fn changed_queues(&self) -> Vec<ChangedQueue<'a>> {
        let limits_of = |queue: &QueueDefinition, policies: &EffectivePolicies| {
            let ack_timeout = policies.resolve(&arguments::CONSUMER_TIMEOUT, queue).and_then(|it| it.as_integer());
            (QueueSettings::of(queue, policies), ack_timeout)
        };
        let all = self.before.queues().map(|placed| {
            let queue = &*placed.definition;
            ChangedQueue { queue, before: self.before.policies().for_queue(queue), after: self.after.for_queue(queue) }
        });
        let mut changed =
            Vec::from_iter(all.filter(|it| limits_of(it.queue, &it.before) != limits_of(it.queue, &it.after)));
        changed.sort_by_key(|it| &it.queue.name);
        changed
    }

    /// Whether a new policy can have this name.
    fn is_name_available(&self, name: &str) -> bool {
        name.len() <= limits::NAME_BYTES && self.after.iter().all(|policy| policy.name.as_str() != name)
    }

    /// Copies each policy that would no longer reach a classic queue because it has one of springhare's extended keys.
    /// The copy's `apply-to` names classic queues, so it also covers queues that are declared later.
    fn copy_for_classic_queues(&mut self) -> Vec<Arc<Policy>> {
        let mut copies = Vec::new();
        for ChangedQueue { queue, before, .. } in self.changed_queues() {
            for policy in before.regular.iter().chain(&before.operator).map(|it| with_current_rules(it)) {
                let name = format!("{} (classic queues)", policy.name);
                if !policy.reaches(queue.kind()) && self.is_name_available(&name) {
                    let copy =
                        Arc::new(Policy { name: name.as_str().into(), apply_to: ApplyTo::ClassicQueues, ..policy });
                    self.after.put(copy.clone());
                    copies.push(copy);
                }
            }
        }
        copies
    }

    /// Makes policies for the queues that would still change. Their patterns list the queues by name, and their
    /// definitions are what those queues had before.
    fn list_remaining_queues(&mut self) -> Result<Vec<Arc<Policy>>, Refusal> {
        let mut groups = BTreeMap::<_, (Policy, Vec<&Name>)>::new();
        for ChangedQueue { queue, before, after } in self.changed_queues() {
            for (before, after) in [(before.regular, after.regular), (before.operator, after.operator)] {
                let Some(policy) = replacement(queue, before.as_deref(), after.as_deref()) else { continue };
                let definition = policy.definition.as_table().as_bytes().to_vec();
                let key = (policy.is_operator, policy.apply_to.name(), policy.priority, definition);
                groups.entry(key).or_insert((policy, Vec::new())).1.push(&queue.name);
            }
        }
        let mut added = Vec::new();
        let mut number = 0;
        for (policy, queues) in groups.into_values() {
            for pattern in patterns_for(&queues) {
                let name = loop {
                    number += 1;
                    let name = format!("kept-by-upgrade-{number}");
                    if self.is_name_available(&name) {
                        break name.as_str().into();
                    }
                };
                added.push(Arc::new(Policy { name, pattern: Pattern::new(&pattern)?, ..policy.clone() }));
            }
        }
        Ok(added)
    }
}

/// A policy that outranks `after` and gives the queue what `before` gave it, or `None` if none is needed. The caller
/// sets its name and pattern.
fn replacement(queue: &QueueDefinition, before: Option<&Policy>, after: Option<&Policy>) -> Option<Policy> {
    // In the first release a queue's own `x-overflow` took precedence over a policy on quorum queues too.
    let overridden = arguments::OVERFLOW.of(queue).map(|_| arguments::OVERFLOW.policy_key().as_bytes());
    let keys = before.iter().flat_map(|policy| policy.definition.as_table().iter());
    let kept: TableBuf = keys.filter(|(key, _)| Some(*key) != overridden).collect();
    let outranked = after.or(before)?;
    if after.is_some_and(|policy| policy.definition == kept) {
        return None;
    }
    Some(Policy {
        apply_to: if queue.kind() == QueueKind::Quorum { ApplyTo::QuorumQueues } else { ApplyTo::ClassicQueues },
        priority: outranked.priority.saturating_add(1),
        definition: if kept.as_table().is_empty() { Policy::neutral_definition() } else { kept },
        ..with_current_rules(outranked)
    })
}

/// The fewest patterns that match exactly these names, within the limit on a pattern's length.
fn patterns_for(names: &[&Name]) -> Vec<String> {
    let mut lists = Vec::<String>::new();
    for name in names.iter().map(|name| fancy_regex::escape(name)) {
        match lists.last_mut().filter(|list| list.len() + name.len() + "^(|)$".len() <= limits::PATTERN_BYTES) {
            Some(list) => list.extend(["|", &name]),
            None => lists.push(name.into()),
        }
    }
    lists.into_iter().map(|list| format!("^({list})$")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::{Change, Definition};
    use wire::value::Value;

    fn put(catalog: &mut Catalog, policy: Arc<Policy>) {
        let stored = Definition::Policy(policy).encode();
        catalog.apply(&Change::Put(Definition::decode(stored.as_table().as_bytes()).unwrap())).unwrap();
    }

    fn catalog_with(policies: &[Policy], queues: impl IntoIterator<Item = (String, TableBuf)>) -> Catalog {
        let mut catalog = Catalog::new(1, 1);
        assert!(Definition::defaults().iter().all(|definition| catalog.restore(definition)));
        policies.iter().for_each(|policy| put(&mut catalog, policy.clone().into()));
        for (name, arguments) in queues {
            let (vhost, name) = ("/".into(), name.as_str().into());
            let queue = QueueDefinition { vhost, name, durable: true, auto_delete: false, owner: None, arguments };
            catalog.apply(&Change::DeclareQueue(queue.into())).unwrap();
        }
        catalog
    }

    fn old_policy(name: &str, priority: i64, keys: &[(&str, Value<'_>)]) -> Policy {
        Policy {
            vhost: "/".into(),
            name: name.into(),
            is_operator: false,
            pattern: Pattern::everything(),
            apply_to: ApplyTo::All,
            priority,
            definition: keys.iter().copied().collect(),
            rules: PolicyRules::FirstRelease,
        }
    }

    fn settings(catalog: &Catalog) -> BTreeMap<Name, QueueSettings> {
        let topology = catalog.topology("/").unwrap();
        let of = |queue: &QueueDefinition| QueueSettings::of(queue, &topology.policies().for_queue(queue));
        topology.queues().map(|queue| (queue.definition.name.clone(), of(&queue.definition))).collect()
    }

    /// Returns how many policies were added.
    fn upgrade_keeps_settings(mut catalog: Catalog) -> usize {
        let (before, PolicyUpgrade { added, rewritten }) = (settings(&catalog), upgrade_policies(&catalog).unwrap());
        added.iter().chain(&rewritten).for_each(|policy| put(&mut catalog, policy.clone()));
        assert_eq!(settings(&catalog), before, "with {added:#?} for {rewritten:#?}");
        assert!(upgrade_policies(&catalog).unwrap().rewritten.is_empty());
        added.len()
    }

    fn quorum() -> TableBuf {
        TableBuf::default().with("x-queue-type", Value::text("quorum"))
    }

    #[test]
    fn every_queue_keeps_its_settings_under_any_three_policies() {
        let keys = [
            ("max-length-bytes", Value::I64(9)),
            ("queue-version", Value::I64(2)),
            ("overflow", Value::text("drop-head")),
            ("delivery-limit", Value::I64(3)),
            ("dead-letter-strategy", Value::text("at-least-once")),
            ("stream-filter-size-bytes", Value::I64(32)),
        ];
        let rejects = |table: TableBuf| table.with("x-overflow", Value::text("reject-publish"));
        let retries = [("x-delayed-retry-type", Value::text("all")), ("x-delayed-retry-min", Value::I64(5))];
        let arguments = [
            TableBuf::default(),
            rejects(TableBuf::default()),
            retries.into_iter().collect(),
            quorum(),
            rejects(quorum()),
        ];
        let queues = Vec::from_iter(arguments.into_iter().enumerate().map(|(number, it)| (format!("q.{number}"), it)));
        for first in keys {
            for second in keys {
                for operators in &keys[..4] {
                    // With equal priorities the names decide, and the second sorts between the first and its copy.
                    for priority in [0, 1] {
                        let operator = old_policy("cap", 0, &[*operators, ("max-length", Value::I64(7))]);
                        let policies = [
                            old_policy("a", priority, &[first, ("message-ttl", Value::I64(50))]),
                            old_policy("a (b)", 0, &[second, ("expires", Value::I64(60))]),
                            Policy { is_operator: true, ..operator },
                        ];
                        upgrade_keeps_settings(catalog_with(&policies, queues.clone()));
                    }
                }
            }
        }
    }

    #[test]
    fn nothing_is_added_if_no_queue_would_change() {
        let policy = old_policy("version", 0, &[("queue-version", Value::I64(2))]);
        assert_eq!(upgrade_keeps_settings(catalog_with(&[policy], [("q".into(), quorum())])), 0);
    }

    #[test]
    fn names_that_do_not_fit_one_pattern_are_spread_over_several() {
        let policy = old_policy("ttl", 0, &[("queue-version", Value::I64(2)), ("message-ttl", Value::I64(50))]);
        let queues = (0..300).map(|number| (format!(r"{number}[\w]é|(.*)${}", "x".repeat(40)), quorum()));
        assert_eq!(upgrade_keeps_settings(catalog_with(&[policy], queues)), 3);
    }
}
