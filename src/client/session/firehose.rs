//! RabbitMQ's firehose: copies each publish and delivery of a traced vhost to the exchange `amq.rabbitmq.trace`.

use wire::amqp091::Properties;
use wire::value::{ArrayBuf, TableBuf, Value};

use super::publisher::Publisher;
use super::shard_set::ShardSet;
use super::subscriber::Subscriber;
use crate::catalog::{RouteTargets, TRACE_EXCHANGE};
use crate::client::{Client, ClientContext};
use crate::command::{Delivery, PublishSource, Sender};
use crate::id::{QueueHandle, SessionId};
use crate::message::Message;

/// A publish or a delivery that is to be traced.
struct TracedEvent<'a> {
    message: &'a Message,
    routing_key: &'a [u8],
    /// The one header that only this kind of event has.
    header: (&'static str, Value<'a>),
    session: SessionId,
}

#[cold]
pub fn trace_publish(
    message: &Message,
    queues: &[QueueHandle],
    publisher: &mut Publisher,
    client: &Client,
    context: &mut ClientContext<'_>,
) {
    let Ok(topology) = client.topology(context.catalog) else { return };
    let names: ArrayBuf = queues.iter().filter_map(|queue| topology.queue_name(queue.id)).map(Value::text).collect();
    let routing_key = &[b"publish.", message.address().0].concat();
    let header = ("routed_queues", Value::Array(names.as_array()));
    let event = TracedEvent { message, routing_key, header, session: publisher.session() };
    event.publish(&mut publisher.used_shards, client, context);
}

#[cold]
pub fn trace_delivery(
    delivery: &Delivery,
    queue: &str,
    subscriber: &mut Subscriber,
    client: &Client,
    context: &mut ClientContext<'_>,
) {
    let routing_key = &format!("deliver.{queue}").into_bytes();
    let header = ("redelivered", Value::I32(delivery.redelivered.into()));
    let event = TracedEvent { message: &delivery.message, routing_key, header, session: subscriber.session() };
    event.publish(&mut subscriber.used_shards, client, context);
}

impl TracedEvent<'_> {
    fn publish(&self, used_shards: &mut ShardSet, client: &Client, context: &mut ClientContext<'_>) {
        let headers = self.headers(client, &context.settings.node_name);
        let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() }.to_bytes();
        // If the original's headers were nested to the limit, the copy's are beyond it, and the message is not traced.
        if self.message.address().0 != TRACE_EXCHANGE.as_bytes()
            && let Ok(copy) =
                Message::new(TRACE_EXCHANGE.as_bytes(), self.routing_key, &properties, &self.message.payload())
            && let Ok(topology) = client.topology(context.catalog)
        {
            let mut targets = RouteTargets::default();
            topology.route_forwarded(None, &copy, &mut targets);
            let source = PublishSource { sender: Sender::Session(self.session), number: None };
            context.outbox.publish(&copy, targets.queues(), source, |shard, _| used_shards.add(shard));
        }
    }

    fn headers(&self, client: &Client, node_name: &str) -> TableBuf {
        let (exchange, routing_key) = self.message.address();
        let keys = [routing_key].into_iter().chain(self.message.keys_in("CC")).chain(self.message.keys_in("BCC"));
        let keys: ArrayBuf = keys.map(Value::String).collect();
        let (properties, connection) = (self.message.properties().to_table(), client.origin().to_string());
        TableBuf::from_iter([
            ("exchange_name", Value::String(exchange)),
            ("routing_keys", Value::Array(keys.as_array())),
            ("properties", Value::Table(properties.as_table())),
            ("node", Value::text(node_name)),
            ("vhost", Value::text(client.vhost())),
            ("connection", Value::text(&connection)),
            ("channel", Value::I32(self.session.number.into())),
            ("user", Value::text(client.user())),
            self.header,
        ])
    }
}
