//! How a [`Definition`] is stored in the log: as a field table. The field names are part of the data format, and must
//! never change.

use std::sync::Arc;

use wire::value::{ArrayBuf, Table, TableBuf, Value};

use super::mqtt::{MqttSession, RetainedMessage};
use super::{
    ApplyTo, Binding, Definition, Destination, ExchangeDefinition, Parameter, Password, PasswordHashing, Pattern,
    Permission, PlacedQueue, Policy, PolicyRules, QueueDefinition, QueueKind, TopicPermission, User, VhostDefinition,
};
use crate::id::{Name, QueueHandle, QueueId, ShardId};

/// Builds the field table of one definition.
struct DefinitionWriter(TableBuf);

impl DefinitionWriter {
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

    /// Stores the arguments as bytes. As a nested table they would be one level deeper than when they were accepted,
    /// and could exceed the decoder's limit on nesting.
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

/// Reads the fields of one stored definition.
#[derive(Clone, Copy)]
struct DefinitionReader<'a>(Table<'a>);

impl<'a> DefinitionReader<'a> {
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
            Self::Vhost(vhost) => DefinitionWriter::of("vhost")
                .text("name", &vhost.name)
                .text("description", &vhost.description)
                .tags(&vhost.tags)
                .text("default_queue_type", vhost.default_queue_type.name())
                .flag("protected", vhost.is_protected)
                .limit("max_connections", vhost.max_connections)
                .limit("max_queues", vhost.max_queues),
            Self::User(user) => DefinitionWriter::of("user")
                .text("name", &user.name)
                .text("hashing", user.password.hashing.name())
                .with("hash", Value::Bytes(&user.password.hash))
                .tags(&user.tags)
                .limit("max_connections", user.max_connections)
                .limit("max_channels", user.max_sessions),
            Self::Parameter(parameter) => DefinitionWriter::of("parameter")
                .text("name", &parameter.name)
                .text("json", &parameter.value.to_string()),
            Self::Permission(permission) => DefinitionWriter::of("permission")
                .text("vhost", &permission.vhost)
                .text("user", &permission.user)
                .text("configure", permission.configure.as_str())
                .text("write", permission.write.as_str())
                .text("read", permission.read.as_str()),
            Self::TopicPermission(permission) => DefinitionWriter::of("topic_permission")
                .text("vhost", &permission.vhost)
                .text("user", &permission.user)
                .text("exchange", &permission.exchange)
                .text("write", permission.write.as_str())
                .text("read", permission.read.as_str()),
            Self::Policy(policy) => DefinitionWriter::of("policy")
                .text("vhost", &policy.vhost)
                .text("name", &policy.name)
                .flag("operator", policy.is_operator)
                .text("pattern", policy.pattern.as_str())
                .text("apply_to", policy.apply_to.name())
                .with("priority", Value::I64(policy.priority))
                .arguments(&policy.definition)
                .rules(policy.rules),
            Self::Exchange(exchange) => DefinitionWriter::of("exchange")
                .text("vhost", &exchange.vhost)
                .text("name", &exchange.name)
                .text("type", exchange.type_name())
                .flag("durable", exchange.durable)
                .flag("auto_delete", exchange.auto_delete)
                .flag("internal", exchange.internal)
                .arguments(&exchange.arguments),
            Self::Queue(PlacedQueue { handle, definition: queue }) => DefinitionWriter::of("queue")
                .text("vhost", &queue.vhost)
                .text("name", &queue.name)
                .with("id", Value::I64(handle.id.0 as i64))
                .flag("auto_delete", queue.auto_delete)
                .arguments(&queue.arguments),
            Self::Binding(binding) => DefinitionWriter::of("binding")
                .text("vhost", &binding.vhost)
                .text("source", &binding.source)
                .text(binding.destination.kind(), binding.destination.name())
                .text("key", &binding.key)
                .arguments(&binding.arguments),
            Self::MqttSession(session) => DefinitionWriter::of("mqtt_session")
                .text("vhost", &session.vhost)
                .text("client_id", &session.client_id)
                .with("state", Value::Bytes(&session.encode_state())),
            Self::Retained(message) => DefinitionWriter::of("retained")
                .text("vhost", &message.vhost)
                .with("message", Value::Bytes(message.stored())),
        };
        fields.0
    }

    /// `None` if the record is not a definition that this version knows. A queue's shard is not stored, so the caller
    /// must choose it.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let record = DefinitionReader(Table::decode(bytes).ok()?);
        Some(match record.text("is")? {
            "vhost" => Self::Vhost(Arc::new(VhostDefinition {
                name: record.name("name")?,
                description: record.text("description")?.into(),
                tags: record.tags()?,
                default_queue_type: QueueKind::parse(record.text("default_queue_type")?)?,
                tracing: false,
                is_protected: record.flag("protected"),
                max_connections: record.number("max_connections"),
                max_queues: record.number("max_queues"),
            })),
            "user" => Self::User(Arc::new(User {
                name: record.name("name")?,
                password: Password {
                    hashing: PasswordHashing::parse(record.text("hashing")?)?,
                    hash: record.bytes("hash")?.into(),
                },
                tags: record.tags()?,
                max_connections: record.number("max_connections"),
                max_sessions: record.number("max_channels"),
            })),
            "parameter" => Self::Parameter(Arc::new(Parameter {
                name: record.name("name")?,
                value: record.text("json")?.parse().ok()?,
            })),
            "permission" => Self::Permission(Arc::new(Permission {
                vhost: record.name("vhost")?,
                user: record.name("user")?,
                configure: record.pattern("configure")?,
                write: record.pattern("write")?,
                read: record.pattern("read")?,
            })),
            "topic_permission" => {
                let vhost = record.name("vhost")?;
                let user = record.name("user")?;
                let pattern = |field| Pattern::with_variables(record.text(field)?, &user, &vhost).ok();
                let exchange = record.name("exchange")?;
                let write = pattern("write")?;
                let read = pattern("read")?;
                Self::TopicPermission(Arc::new(TopicPermission { vhost, user, exchange, write, read }))
            }
            "policy" => Self::Policy(Arc::new(Policy {
                vhost: record.name("vhost")?,
                name: record.name("name")?,
                is_operator: record.flag("operator"),
                pattern: record.pattern("pattern")?,
                apply_to: ApplyTo::parse(record.text("apply_to")?).ok()?,
                priority: record.number("priority")? as i64,
                definition: record.arguments()?,
                rules: record.rules()?,
            })),
            "exchange" => {
                let arguments = record.arguments()?;
                let (kind, is_delayed) =
                    ExchangeDefinition::parse_type(record.text("type")?, arguments.as_table()).ok()?;
                Self::Exchange(Arc::new(ExchangeDefinition {
                    vhost: record.name("vhost")?,
                    name: record.name("name")?,
                    kind,
                    is_delayed,
                    durable: record.flag("durable"),
                    auto_delete: record.flag("auto_delete"),
                    internal: record.flag("internal"),
                    arguments,
                }))
            }
            "queue" => Self::Queue(PlacedQueue {
                handle: QueueHandle { shard: ShardId::WRITER, id: QueueId(record.number("id")?) },
                definition: Arc::new(QueueDefinition {
                    vhost: record.name("vhost")?,
                    name: record.name("name")?,
                    durable: true,
                    auto_delete: record.flag("auto_delete"),
                    owner: None,
                    arguments: record.arguments()?,
                }),
            }),
            "binding" => Self::Binding(Arc::new(Binding {
                vhost: record.name("vhost")?,
                source: record.name("source")?,
                destination: record
                    .name("queue")
                    .map(Destination::Queue)
                    .or(record.name("exchange").map(Destination::Exchange))?,
                key: record.name("key")?,
                arguments: record.arguments()?,
            })),
            "mqtt_session" => Self::MqttSession(
                MqttSession::decode(record.name("vhost")?, record.name("client_id")?, record.bytes("state")?)?.into(),
            ),
            "retained" => {
                Self::Retained(RetainedMessage::from_stored(record.name("vhost")?, record.bytes("message")?)?.into())
            }
            _ => return None,
        })
    }
}
