//! Copies each publish and delivery of a traced vhost to `amq.rabbitmq.trace`.

use super::publisher::Publisher;
use super::reach::Reach;
use super::subscriber::Subscriber;
use crate::catalog::{TRACE_EXCHANGE, Targets};
use crate::command::{Delivery, Sender, Ticket};
use crate::connection::session::{Context, Session};
use crate::id::{ChannelId, QueueHandle};
use crate::message::Message;
use crate::protocol::{ArrayBuf, Properties, TableBuf, Value};

#[cold]
pub fn trace_publish(
    message: &Message,
    queues: &[QueueHandle],
    by: &mut Publisher,
    session: &Session,
    context: &mut Context<'_>,
) {
    let Ok(topology) = session.topology(context.catalog) else { return };
    let names: ArrayBuf = queues.iter().filter_map(|queue| topology.queue_name(queue.id)).map(Value::text).collect();
    let key = [b"publish.", message.address().0].concat();
    trace(
        message,
        &key,
        ("routed_queues", Value::Array(names.as_array())),
        (by.channel, &mut by.reach),
        session,
        context,
    );
}

#[cold]
pub fn trace_delivery(
    delivery: &Delivery,
    queue: &str,
    to: &mut Subscriber,
    session: &Session,
    context: &mut Context<'_>,
) {
    let (key, redelivered) = (format!("deliver.{queue}"), Value::I32(delivery.redelivered.into()));
    trace(
        &delivery.message,
        key.as_bytes(),
        ("redelivered", redelivered),
        (to.channel, &mut to.reach),
        session,
        context,
    );
}

fn trace(
    message: &Message,
    key: &[u8],
    detail: (&str, Value<'_>),
    (channel, reach): (ChannelId, &mut Reach),
    session: &Session,
    context: &mut Context<'_>,
) {
    let (exchange, routing_key) = message.address();
    let keys = [routing_key].into_iter().chain(message.keys_in("CC")).chain(message.keys_in("BCC"));
    let keys: ArrayBuf = keys.map(Value::String).collect();
    let (properties, connection) = (message.properties().to_table(), session.origin.to_string());
    let headers = TableBuf::from_iter([
        ("exchange_name", Value::String(exchange)),
        ("routing_keys", Value::Array(keys.as_array())),
        ("properties", Value::Table(properties.as_table())),
        ("node", Value::text(&context.settings.node_name)),
        ("vhost", Value::text(&session.vhost)),
        ("connection", Value::text(&connection)),
        ("channel", Value::I32(channel.number.into())),
        ("user", Value::text(&session.user)),
        detail,
    ]);
    let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() }.to_bytes();
    // Headers that were nested to the limit are now beyond it, and such a message is not traced.
    if exchange != TRACE_EXCHANGE.as_bytes()
        && let Ok(copy) = Message::new(TRACE_EXCHANGE.as_bytes(), key, &properties, message.body())
        && let Ok(topology) = session.topology(context.catalog)
    {
        let mut targets = Targets::default();
        topology.route_forwarded(None, &copy, &mut targets);
        let ticket = Ticket { sender: Sender::Channel(channel), number: None };
        context.outbox.publish(copy, targets.queues(), ticket, |shard, _| reach.add(shard));
    }
}
