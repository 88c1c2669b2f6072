//! A definition as a field table, for the log. The names of these fields are a part of the stored format.

use std::sync::Arc;

use super::{Binding, Definition, Destination, ExchangeDefinition, PlacedQueue, QueueDefinition};
use crate::id::{Name, QueueHandle, QueueId, ShardId};
use crate::protocol::{Table, TableBuf, Value};

impl Definition {
    pub fn encode(&self) -> TableBuf {
        // Arguments go in as bytes, so that they do not come out one level deeper than they were allowed in.
        let start = |what, vhost: &Name, arguments: &TableBuf| {
            let arguments = Value::Bytes(arguments.as_table().as_bytes());
            TableBuf::from_iter([("is", Value::text(what)), ("vhost", Value::text(vhost)), ("arguments", arguments)])
        };
        match self {
            Self::Exchange(exchange) => start("exchange", &exchange.vhost, &exchange.arguments)
                .with("name", Value::text(&exchange.name))
                .with("type", Value::text(exchange.type_name()))
                .with("durable", Value::Bool(exchange.durable))
                .with("auto_delete", Value::Bool(exchange.auto_delete))
                .with("internal", Value::Bool(exchange.internal)),
            Self::Queue(PlacedQueue { handle, definition: queue }) => start("queue", &queue.vhost, &queue.arguments)
                .with("name", Value::text(&queue.name))
                .with("id", Value::I64(handle.id.0 as i64))
                .with("auto_delete", Value::Bool(queue.auto_delete)),
            Self::Binding(binding) => {
                let (field, destination) = match &binding.destination {
                    Destination::Queue(name) => ("queue", name),
                    Destination::Exchange(name) => ("exchange", name),
                };
                start("binding", &binding.vhost, &binding.arguments)
                    .with("source", Value::text(&binding.source))
                    .with(field, Value::text(destination))
                    .with("key", Value::text(&binding.key))
            }
        }
    }

    /// A queue's shard is not stored. It is for the caller to choose.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let table = Table::decode(bytes).ok()?;
        let name = |field| table.get(field)?.as_text().map(Name::from);
        let flag = |field| table.get(field) == Some(Value::Bool(true));
        let Value::Bytes(arguments) = table.get("arguments")? else { return None };
        let (vhost, arguments) = (name("vhost")?, Table::decode(arguments).ok()?.to_buf());
        let auto_delete = flag("auto_delete");
        Some(match table.get("is")?.as_text()? {
            "exchange" => {
                let (kind, is_delayed) = ExchangeDefinition::parse_type(&name("type")?, arguments.as_table()).ok()?;
                let (durable, internal) = (flag("durable"), flag("internal"));
                let name = name("name")?;
                Self::Exchange(Arc::new(ExchangeDefinition {
                    vhost,
                    name,
                    kind,
                    is_delayed,
                    durable,
                    auto_delete,
                    internal,
                    arguments,
                }))
            }
            "queue" => {
                let handle = QueueHandle { shard: ShardId::WRITER, id: QueueId(table.get("id")?.as_integer()? as u64) };
                let queue =
                    QueueDefinition { vhost, name: name("name")?, durable: true, auto_delete, owner: None, arguments };
                Self::Queue(PlacedQueue { handle, definition: Arc::new(queue) })
            }
            "binding" => {
                let destination =
                    name("queue").map(Destination::Queue).or(name("exchange").map(Destination::Exchange))?;
                Self::Binding(Arc::new(Binding {
                    vhost,
                    source: name("source")?,
                    destination,
                    key: name("key")?,
                    arguments,
                }))
            }
            _ => return None,
        })
    }
}
