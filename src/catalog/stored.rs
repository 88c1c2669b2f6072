//! A definition as a field table, for the log. The names of these fields are a part of the stored format.

use std::sync::Arc;

use wire::value::{ArrayBuf, Table, TableBuf, Value};

use super::{
    ApplyTo, Binding, Definition, Destination, ExchangeDefinition, Parameter, Password, PasswordHashing, Pattern,
    Permission, PlacedQueue, Policy, PolicyRules, QueueDefinition, QueueKind, TopicPermission, User, VhostDefinition,
};
use crate::id::{Name, QueueHandle, QueueId, ShardId};

/// A record that is being written.
struct Fields(TableBuf);

impl Fields {
    fn of(what: &str) -> Self {
        Self(TableBuf::default()).text("is", what)
    }

    fn with(self, field: &str, value: Value<'_>) -> Self {
        Self(self.0.with(field, value))
    }

    fn text(self, field: &str, text: &str) -> Self {
        self.with(field, Value::text(text))
    }

    fn flag(self, field: &str, flag: bool) -> Self {
        self.with(field, Value::Bool(flag))
    }

    fn limit(self, field: &str, limit: Option<u64>) -> Self {
        self.with(field, limit.map_or(Value::Void, |limit| Value::I64(limit as i64)))
    }

    /// As bytes, so that they do not come out one level deeper than they were allowed in.
    fn arguments(self, arguments: &TableBuf) -> Self {
        self.with("arguments", Value::Bytes(arguments.as_table().as_bytes()))
    }

    fn rules(self, rules: PolicyRules) -> Self {
        match rules {
            PolicyRules::FirstRelease => self,
            PolicyRules::Current => self.with("rules", Value::I64(2)),
        }
    }

    fn tags(self, tags: &[Name]) -> Self {
        self.with("tags", Value::Array(tags.iter().map(|tag| Value::text(tag)).collect::<ArrayBuf>().as_array()))
    }
}

/// A record that is being read.
#[derive(Clone, Copy)]
struct Stored<'a>(Table<'a>);

impl<'a> Stored<'a> {
    fn text(self, field: &str) -> Option<&'a str> {
        self.0.get(field)?.as_text()
    }

    fn name(self, field: &str) -> Option<Name> {
        self.text(field).map(Name::from)
    }

    fn flag(self, field: &str) -> bool {
        self.0.get(field) == Some(Value::Bool(true))
    }

    fn number(self, field: &str) -> Option<u64> {
        Some(self.0.get(field)?.as_integer()? as u64)
    }

    fn bytes(self, field: &str) -> Option<&'a [u8]> {
        if let Value::Bytes(bytes) = self.0.get(field)? { Some(bytes) } else { None }
    }

    fn pattern(self, field: &str) -> Option<Pattern> {
        Pattern::new(self.text(field)?).ok()
    }

    fn arguments(self) -> Option<TableBuf> {
        Some(Table::decode(self.bytes("arguments")?).ok()?.to_buf())
    }

    fn rules(self) -> Option<PolicyRules> {
        match self.number("rules") {
            None => Some(PolicyRules::FirstRelease),
            Some(2) => Some(PolicyRules::Current),
            Some(_) => None,
        }
    }

    fn tags(self) -> Option<Vec<Name>> {
        let Value::Array(tags) = self.0.get("tags")? else { return None };
        tags.iter().map(|tag| tag.as_text().map(Name::from)).collect()
    }
}

impl Definition {
    pub fn encode(&self) -> TableBuf {
        let fields = match self {
            Self::Vhost(vhost) => Fields::of("vhost")
                .text("name", &vhost.name)
                .text("description", &vhost.description)
                .tags(&vhost.tags)
                .text("default_queue_type", vhost.default_queue_type.name())
                .flag("protected", vhost.is_protected)
                .limit("max_connections", vhost.max_connections)
                .limit("max_queues", vhost.max_queues),
            Self::User(user) => Fields::of("user")
                .text("name", &user.name)
                .text("hashing", user.password.hashing.name())
                .with("hash", Value::Bytes(&user.password.hash))
                .tags(&user.tags)
                .limit("max_connections", user.max_connections)
                .limit("max_channels", user.max_sessions),
            Self::Parameter(parameter) => {
                Fields::of("parameter").text("name", &parameter.name).text("json", &parameter.value.to_string())
            }
            Self::Permission(permission) => Fields::of("permission")
                .text("vhost", &permission.vhost)
                .text("user", &permission.user)
                .text("configure", permission.configure.as_str())
                .text("write", permission.write.as_str())
                .text("read", permission.read.as_str()),
            Self::TopicPermission(permission) => Fields::of("topic_permission")
                .text("vhost", &permission.vhost)
                .text("user", &permission.user)
                .text("exchange", &permission.exchange)
                .text("write", permission.write.as_str())
                .text("read", permission.read.as_str()),
            Self::Policy(policy) => Fields::of("policy")
                .text("vhost", &policy.vhost)
                .text("name", &policy.name)
                .flag("operator", policy.is_operator)
                .text("pattern", policy.pattern.as_str())
                .text("apply_to", policy.apply_to.name())
                .with("priority", Value::I64(policy.priority))
                .arguments(&policy.definition)
                .rules(policy.rules),
            Self::Exchange(exchange) => Fields::of("exchange")
                .text("vhost", &exchange.vhost)
                .text("name", &exchange.name)
                .text("type", exchange.type_name())
                .flag("durable", exchange.durable)
                .flag("auto_delete", exchange.auto_delete)
                .flag("internal", exchange.internal)
                .arguments(&exchange.arguments),
            Self::Queue(PlacedQueue { handle, definition: queue }) => Fields::of("queue")
                .text("vhost", &queue.vhost)
                .text("name", &queue.name)
                .with("id", Value::I64(handle.id.0 as i64))
                .flag("auto_delete", queue.auto_delete)
                .arguments(&queue.arguments),
            Self::Binding(binding) => Fields::of("binding")
                .text("vhost", &binding.vhost)
                .text("source", &binding.source)
                .text(binding.destination.kind(), binding.destination.name())
                .text("key", &binding.key)
                .arguments(&binding.arguments),
        };
        fields.0
    }

    /// A queue's shard is not stored. It is for the caller to choose.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let it = Stored(Table::decode(bytes).ok()?);
        Some(match it.text("is")? {
            "vhost" => Self::Vhost(Arc::new(VhostDefinition {
                name: it.name("name")?,
                description: it.text("description")?.into(),
                tags: it.tags()?,
                default_queue_type: QueueKind::parse(it.text("default_queue_type")?)?,
                tracing: false,
                is_protected: it.flag("protected"),
                max_connections: it.number("max_connections"),
                max_queues: it.number("max_queues"),
            })),
            "user" => Self::User(Arc::new(User {
                name: it.name("name")?,
                password: Password {
                    hashing: PasswordHashing::parse(it.text("hashing")?)?,
                    hash: it.bytes("hash")?.into(),
                },
                tags: it.tags()?,
                max_connections: it.number("max_connections"),
                max_sessions: it.number("max_channels"),
            })),
            "parameter" => {
                Self::Parameter(Arc::new(Parameter { name: it.name("name")?, value: it.text("json")?.parse().ok()? }))
            }
            "permission" => Self::Permission(Arc::new(Permission {
                vhost: it.name("vhost")?,
                user: it.name("user")?,
                configure: it.pattern("configure")?,
                write: it.pattern("write")?,
                read: it.pattern("read")?,
            })),
            "topic_permission" => {
                let (vhost, user) = (it.name("vhost")?, it.name("user")?);
                let pattern = |field| Pattern::with_variables(it.text(field)?, &user, &vhost).ok();
                let (exchange, write, read) = (it.name("exchange")?, pattern("write")?, pattern("read")?);
                Self::TopicPermission(Arc::new(TopicPermission { vhost, user, exchange, write, read }))
            }
            "policy" => Self::Policy(Arc::new(Policy {
                vhost: it.name("vhost")?,
                name: it.name("name")?,
                is_operator: it.flag("operator"),
                pattern: it.pattern("pattern")?,
                apply_to: ApplyTo::parse(it.text("apply_to")?).ok()?,
                priority: it.number("priority")? as i64,
                definition: it.arguments()?,
                rules: it.rules()?,
            })),
            "exchange" => {
                let arguments = it.arguments()?;
                let (kind, is_delayed) = ExchangeDefinition::parse_type(it.text("type")?, arguments.as_table()).ok()?;
                Self::Exchange(Arc::new(ExchangeDefinition {
                    vhost: it.name("vhost")?,
                    name: it.name("name")?,
                    kind,
                    is_delayed,
                    durable: it.flag("durable"),
                    auto_delete: it.flag("auto_delete"),
                    internal: it.flag("internal"),
                    arguments,
                }))
            }
            "queue" => Self::Queue(PlacedQueue {
                handle: QueueHandle { shard: ShardId::WRITER, id: QueueId(it.number("id")?) },
                definition: Arc::new(QueueDefinition {
                    vhost: it.name("vhost")?,
                    name: it.name("name")?,
                    durable: true,
                    auto_delete: it.flag("auto_delete"),
                    owner: None,
                    arguments: it.arguments()?,
                }),
            }),
            "binding" => Self::Binding(Arc::new(Binding {
                vhost: it.name("vhost")?,
                source: it.name("source")?,
                destination: it
                    .name("queue")
                    .map(Destination::Queue)
                    .or(it.name("exchange").map(Destination::Exchange))?,
                key: it.name("key")?,
                arguments: it.arguments()?,
            })),
            _ => return None,
        })
    }
}
