//! Imports a definitions file. All of it is first tried on a copy of the catalog, so an invalid file changes nothing.
//!
//! As in RabbitMQ, users, permissions and policies replace those of the same name, and an exchange or queue that
//! exists stays as it is.

mod policy;
mod spread;

use std::sync::Arc;

use foldhash::HashSet;
use wire::value::Value;

use self::policy::Exporter;
use super::error::{ApiError, Result};
use super::fields::{JsonFields, missing};
use super::managed_node::{ManagedNode, ManagementOptions};
use super::parse;
use crate::catalog::mqtt::SessionQueue;
use crate::catalog::{
    Binding, Catalog, Change, ChangeOutcome, Definition, Destination, ExchangeDefinition, Parameter, Policy,
    QueueDefinition, arguments,
};
use crate::id::{Name, NodeId};
use crate::routing::ExchangeKind;

/// The global parameter that holds the hash of the files that were last loaded at a start.
pub(super) const IMPORTED_HASH: &str = "imported_definition_hash_value";

/// Imports one entry of a list.
type ImportStep = fn(&mut ImportPlan<'_>, JsonFields) -> Result<()>;

/// Each list of a file: its name, whether the file of a single vhost has it, and how to import an entry.
///
/// A list comes after those that it depends on. Limits come last, because a vhost may have more queues than its limit
/// now allows.
const LISTS: [(&str, bool, ImportStep); 10] = [
    ("vhosts", false, |plan, it| plan.vhost(it)),
    ("users", false, |plan, it| plan.user(it)),
    ("permissions", false, |plan, it| plan.put(parse::permission(it.name("vhost")?, it.name("user")?, &it)?)),
    ("topic_permissions", false, |plan, it| plan.topic_permission(it)),
    ("global_parameters", false, |plan, it| plan.global_parameter(it)),
    ("policies", true, |plan, it| plan.policy(parse::policy(it.name("vhost")?, it.name("name")?, false, &it)?)),
    ("exchanges", true, |plan, it| plan.exchange(it)),
    ("queues", true, |plan, it| plan.queue(it)),
    ("bindings", true, |plan, it| plan.binding(it)),
    ("parameters", true, |plan, it| plan.parameter(it)),
];

/// Imports a file, and returns a line for each thing that was left out. With `vhost`, the file is that of one vhost.
pub async fn import(node: &ManagedNode, file: &[u8], vhost: Option<Name>) -> Result<Vec<String>> {
    let file = Import::parse(file, vhost)?.spread_over(node.reachable_nodes().await);
    let mut left_out = Vec::new();
    node.edit(|catalog| file.plan(catalog, &node.options, &mut left_out)).await?;
    Ok(left_out)
}

/// A definitions file that has been parsed, but not yet checked against the catalog.
pub struct Import {
    file: JsonFields,
    vhost: Option<Name>,
    /// The nodes of the cluster that run.
    reachable: Vec<NodeId>,
}

impl Import {
    pub fn parse(file: &[u8], vhost: Option<Name>) -> Result<Self> {
        let file = JsonFields::parse(file)?;
        if file.keys().next().is_some() && !LISTS.iter().any(|(list, ..)| file.get(list).is_some()) {
            return Err(ApiError::bad("these are no definitions: expected lists such as users, vhosts or queues"));
        }
        Ok(Self { file, vhost, reachable: Vec::new() })
    }

    /// Lets the plan place classic queues on these nodes of a cluster.
    pub fn spread_over(self, reachable: Vec<NodeId>) -> Self {
        Self { reachable, ..self }
    }

    /// The changes that bring the file into `catalog`.
    pub fn plan(
        self,
        catalog: &Catalog,
        options: &ManagementOptions,
        left_out: &mut Vec<String>,
    ) -> Result<Vec<Change>> {
        let Self { mut file, vhost, reachable } = self;
        let exporter = Exporter::of(&file);
        let mut plan = ImportPlan {
            trial: catalog.duplicate_with(catalog.definitions_without_mqtt()),
            options,
            exporter,
            changes: Vec::new(),
            absent: HashSet::default(),
            new_vhosts: Vec::new(),
            left_out,
        };
        for (list, _, step) in LISTS.into_iter().filter(|(_, is_per_vhost, _)| *is_per_vhost || vhost.is_none()) {
            for (index, entry) in file.take_list(list)?.into_iter().enumerate() {
                let name = entry["name"].as_str().map_or(String::new(), |name| format!(" ('{name:.255}')"));
                let result = JsonFields::of(entry).and_then(|mut fields| {
                    if let Some(vhost) = &vhost {
                        fields.set("vhost", vhost.as_str());
                    }
                    step(&mut plan, fields)
                });
                result.map_err(|error| ApiError::bad(format!("entry {} of '{list}'{name}: {error}", index + 1)))?;
            }
        }
        plan.add_vhost_defaults()?;
        Ok(spread::over_nodes(plan.changes, catalog, &plan.trial, &reachable))
    }
}

/// Collects the changes of an import, and tries each on a copy of the catalog.
struct ImportPlan<'a> {
    trial: Catalog,
    options: &'a ManagementOptions,
    exporter: Exporter,
    changes: Vec<Change>,
    left_out: &'a mut Vec<String>,
    /// The exchanges and queues that were left out, each with its vhost.
    absent: HashSet<(Name, Destination)>,
    new_vhosts: Vec<Name>,
}

impl ImportPlan<'_> {
    fn make(&mut self, change: Change) -> Result<()> {
        let limits = &self.options.settings.node_limits;
        match &change {
            Change::DeclareQueue(queue) => limits.check_queue(queue, &self.trial)?,
            Change::DeclareExchange(exchange) => limits.check_exchange(exchange, &self.trial)?,
            _ => {}
        }
        match self.trial.apply(&change)? {
            (ChangeOutcome::QueueExists(_, Some(difference)), _) => self.keep_current(&difference.reason),
            (_, effects) if effects.is_empty() => {}
            _ => self.changes.push(change),
        }
        Ok(())
    }

    fn keep_current(&mut self, difference: &str) {
        self.left_out.push(format!("{difference}; it stays as it is"));
    }

    fn put(&mut self, definition: Definition) -> Result<()> {
        self.make(Change::Put(definition))
    }

    fn leave_out(&mut self, vhost: Name, what: Destination, reason: &str) -> Result<()> {
        self.left_out.push(format!("{} '{}' in vhost '{vhost}', and its bindings: {reason}", what.kind(), what.name()));
        self.absent.insert((vhost, what));
        Ok(())
    }

    fn vhost(&mut self, fields: JsonFields) -> Result<()> {
        let name = fields.name("name")?;
        if self.trial.vhost(&name).is_err() {
            self.new_vhosts.push(name.clone());
        }
        self.put(Definition::Vhost(parse::vhost(name, &fields, &self.trial, self.options)?.into()))
    }

    /// Gives new vhosts the configured default limits, operator policies and users, unless the file has set its own.
    fn add_vhost_defaults(&mut self) -> Result<()> {
        for name in std::mem::take(&mut self.new_vhosts) {
            let vhost = self.trial.vhost(&name)?;
            let own =
                HashSet::from_iter(vhost.topology.policies().iter().filter(|it| it.is_operator).map(|it| &it.name));
            let user_exists = |user: &Name| self.trial.user(user.as_bytes()).is_some();
            let mut defaults = self.options.vhost_defaults.applied_to((*vhost.definition).clone(), user_exists);
            defaults.retain(|it| !matches!(it, Definition::Policy(policy) if own.contains(&policy.name)));
            defaults.retain(|it| !matches!(it, Definition::Permission(permission) if vhost.admits(&permission.user)));
            defaults.into_iter().try_for_each(|definition| self.put(definition))?;
        }
        Ok(())
    }

    fn user(&mut self, mut fields: JsonFields) -> Result<()> {
        if fields.get("tags").is_none() {
            fields.set("tags", "");
        }
        self.put(Definition::User(parse::user(fields.name("name")?, &fields, &self.trial, self.options)?.into()))
    }

    fn topic_permission(&mut self, fields: JsonFields) -> Result<()> {
        self.put(Definition::TopicPermission(
            parse::topic_permission(fields.name("vhost")?, fields.name("user")?, &fields)?.into(),
        ))
    }

    fn global_parameter(&mut self, fields: JsonFields) -> Result<()> {
        let name = fields.name("name")?;
        let value = fields.get("value").cloned().unwrap_or_default();
        // These belong to the cluster that wrote the file.
        if matches!(name.as_str(), "internal_cluster_id" | IMPORTED_HASH) {
            return Ok(());
        }
        self.put(Definition::Parameter(Arc::new(Parameter { name, value })))
    }

    fn policy(&mut self, policy: Policy) -> Result<()> {
        let policies = policy::translate(policy, self.exporter, self.left_out);
        policies.into_iter().try_for_each(|policy| self.put(Definition::Policy(policy.into())))
    }

    fn exchange(&mut self, fields: JsonFields) -> Result<()> {
        let vhost = fields.name("vhost")?;
        let name = Name::without_line_breaks(&fields.name("name")?);
        let arguments = fields.table("arguments")?;
        let kind = fields.required("type")?;
        let current = self.trial.topology(&vhost)?.find_exchange(name.as_bytes());
        if name.is_empty() || name.starts_with("amq.") && current.is_some() {
            return Ok(());
        }
        let routes_as = ExchangeDefinition::routing_type(kind, arguments.as_table());
        if name.starts_with("amq.") {
            return self.leave_out(vhost, Destination::Exchange(name), "its name is reserved");
        }
        if routes_as.starts_with("x-") && ExchangeKind::parse(routes_as).is_none() {
            let reason = format!("there is no exchange type {routes_as}");
            return self.leave_out(vhost, Destination::Exchange(name), &reason);
        }
        let (kind, is_delayed) = ExchangeDefinition::parse_type(kind, arguments.as_table())?;
        let durable = fields.flag("durable")?.unwrap_or(true);
        let auto_delete = fields.flag("auto_delete")?.unwrap_or(false);
        let internal = fields.flag("internal")?.unwrap_or(false);
        let exchange = ExchangeDefinition { vhost, name, kind, is_delayed, durable, auto_delete, internal, arguments };
        match current.map(|current| exchange.check_equivalent(&current.definition)) {
            None => self.make(Change::DeclareExchange(exchange.into()))?,
            Some(Err(difference)) => self.keep_current(&difference.reason),
            Some(Ok(())) => {}
        }
        Ok(())
    }

    fn queue(&mut self, fields: JsonFields) -> Result<()> {
        let vhost = fields.name("vhost")?;
        let name = Name::without_line_breaks(&fields.name("name")?);
        let mut arguments = fields.table("arguments")?;
        let key = arguments::QUEUE_TYPE.name;
        let kind =
            arguments.as_table().get(key).map(|kind| kind.to_string()).or(fields.text("type")?.map(String::from));
        match kind.as_deref() {
            _ if name.is_empty() => return Err(missing("name")),
            _ if name.starts_with("amq.") => {
                return self.leave_out(vhost, Destination::Queue(name), "its name is reserved");
            }
            Some("rabbit_mqtt_qos0_queue") => {
                return self.leave_out(vhost, Destination::Queue(name), "it ends with its MQTT connection");
            }
            // RabbitMQ 3.13 writes this for a queue that was declared with no type.
            Some("undefined") => arguments = arguments.as_table().with_replaced(key, Value::text("classic")),
            Some(kind) => arguments = arguments.as_table().with_replaced(key, Value::text(kind)),
            None => {}
        }
        // An export shows the expiry of an MQTT session as an argument that the session's queue does not have.
        let current = self.trial.topology(&vhost)?.find_queue(name.as_bytes());
        if SessionQueue::client_id_in(&name).is_some()
            && current.is_some_and(|queue| arguments::EXPIRES.of(&queue.definition).is_none())
        {
            let others = arguments.as_table().iter().filter(|(key, _)| *key != arguments::EXPIRES.name.as_bytes());
            arguments = others.collect();
        }
        let durable = fields.flag("durable")?.unwrap_or(true);
        let auto_delete = fields.flag("auto_delete")?.unwrap_or(false);
        self.make(Change::DeclareQueue(Arc::new(QueueDefinition {
            vhost,
            name,
            durable,
            auto_delete,
            owner: None,
            arguments,
        })))
    }

    fn binding(&mut self, fields: JsonFields) -> Result<()> {
        let vhost = fields.name("vhost")?;
        let source = Name::without_line_breaks(&fields.name("source")?);
        let name = Name::without_line_breaks(&fields.name("destination")?);
        let destination = match fields.required("destination_type")? {
            "queue" => Destination::Queue(name),
            "exchange" => Destination::Exchange(name),
            _ => return Err(ApiError::bad("'destination_type' must be queue or exchange")),
        };
        let ends = [Destination::Exchange(source.clone()), destination.clone()];
        if source.is_empty() || ends.into_iter().any(|end| self.absent.contains(&(vhost.clone(), end))) {
            return Ok(());
        }
        // A plugin's own exchange, such as amq.rabbitmq.event, is not in the file although its bindings are.
        if source.starts_with("amq.") && self.trial.topology(&vhost)?.find_exchange(source.as_bytes()).is_none() {
            return self.leave_out(vhost, Destination::Exchange(source), "it comes from a plugin");
        }
        let key = fields.short("routing_key")?.unwrap_or_default();
        let arguments = fields.table("arguments")?;
        let binding = Binding::new(vhost, source, destination, key, arguments.as_table());
        self.make(Change::Bind { binding: binding.into(), by: None })
    }

    fn parameter(&mut self, fields: JsonFields) -> Result<()> {
        let vhost = fields.name("vhost")?;
        let name = fields.name("name")?;
        match fields.required("component")? {
            "operator_policy" => self.policy(parse::policy(vhost, name, true, &fields.object("value")?)?),
            "vhost-limits" => {
                let mut vhost = (*self.trial.vhost(&vhost)?.definition).clone();
                let limits = fields.object("value")?;
                for limit in limits.keys() {
                    *parse::vhost_limit_mut(&mut vhost, limit)? = limits.limit(limit)?;
                }
                self.put(Definition::Vhost(vhost.into()))
            }
            component => {
                self.left_out.push(format!("{component} '{name}' in vhost '{vhost}': there is no such plugin"));
                Ok(())
            }
        }
    }
}
