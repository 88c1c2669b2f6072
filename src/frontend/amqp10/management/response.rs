//! The responses of the management node.

use wire::amqp10::{Encode, MessageProperties, Value, ValueBuf, put_array, put_descriptor, section};

use crate::catalog::{Catalog, PlacedQueue};
use crate::message::amqp10::put_table_as_map;

#[derive(Debug)]
pub struct ManagementResponse {
    status: u16,
    body: ValueBuf,
}

impl ManagementResponse {
    pub fn new(status: u16, body: ValueBuf) -> Self {
        Self { status, body }
    }

    pub fn no_content() -> Self {
        Self::new(204, ValueBuf::of(&Value::Null))
    }

    pub fn failure(status: u16, reason: &str) -> Self {
        Self::new(status, ValueBuf::of(&reason))
    }

    pub fn message_count(messages: u32) -> Self {
        Self::new(200, object([("message_count", Value::Ulong(messages.into()))]))
    }

    /// In a cluster, the leader that this names is the replica that was chosen to lead first.
    pub fn queue(
        status: u16,
        queue: &PlacedQueue,
        (messages, consumers): (u32, u32),
        catalog: &Catalog,
        own_node: &str,
    ) -> Self {
        let definition = &queue.definition;
        let placed = catalog.membership().and_then(|it| Some((it.members(), &it.placement(queue.handle.id)?.hosts)));
        let leader = placed.map_or(own_node, |(members, hosts)| members.name(hosts.first()));
        let nodes =
            placed.map_or(vec![own_node], |(members, hosts)| hosts.all().map(|it| members.name(it.node())).collect());
        let replicas = ValueBuf::with(|out| put_array(out, Value::String(""), nodes.into_iter().map(Value::String)));
        let kind = definition.kind().name();
        let arguments = definition.arguments.as_table().with_replaced("x-queue-type", wire::value::Value::text(kind));
        let arguments = ValueBuf::with(|out| put_table_as_map(out, arguments.as_table()));
        let description = object([
            ("name", Value::String(&definition.name)),
            ("vhost", Value::String(&definition.vhost)),
            ("type", Value::String(kind)),
            ("durable", Value::Bool(definition.durable)),
            ("auto_delete", Value::Bool(definition.auto_delete)),
            ("exclusive", Value::Bool(definition.owner.is_some())),
            ("arguments", arguments.as_value()),
            ("message_count", Value::Ulong(messages.into())),
            ("consumer_count", Value::Uint(consumers)),
            ("leader", Value::String(leader)),
            ("replicas", replicas.as_value()),
        ]);
        Self::new(status, description)
    }

    pub fn encode(&self, request_id: Value<'_>) -> Vec<u8> {
        let (mut out, status) = (Vec::new(), self.status.to_string());
        MessageProperties { subject: Some(&status), correlation_id: request_id, ..Default::default() }.encode(&mut out);
        put_descriptor(&mut out, section::APPLICATION_PROPERTIES);
        object([("http:response", Value::String("1.1"))]).as_value().encode(&mut out);
        put_descriptor(&mut out, section::AMQP_VALUE);
        self.body.as_value().encode(&mut out);
        out
    }
}

/// A map whose keys are strings.
pub fn object<'a>(fields: impl IntoIterator<Item = (&'a str, Value<'a>)>) -> ValueBuf {
    ValueBuf::map(fields.into_iter().map(|(name, value)| (Value::String(name), value)))
}
