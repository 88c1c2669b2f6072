//! Runs a broker in such a way that its log has records of every kind.

use springhare::catalog::{ApplyTo, Change, Definition, Pattern, Policy, PolicyRules};
use springhare_fuzz::{Client, InMemoryNode};
use wire::amqp091::Method::*;
use wire::amqp091::Properties;
use wire::stream::{ClientCommand, Entry, List, PublishWriter, Request, SubBatch};
use wire::value::{Table, TableBuf, Value};

pub const QUEUES: [&str; 6] = ["plain", "priorities", "quorum", "retries", "expiring", "unique"];
pub const STREAM: &str = "stream";

pub fn run() -> InMemoryNode {
    let mut node = InMemoryNode::start(Vec::new(), 1, 64 << 10, InMemoryNode::START_MILLIS).unwrap();
    let vhost = "/".into();
    let name = "dead".into();
    let pattern = Pattern::new("^[qre]").unwrap();
    let route = [("dead-letter-exchange", Value::text("")), ("dead-letter-routing-key", Value::text("plain"))];
    let apply_to = ApplyTo::Queues;
    let definition = TableBuf::from_iter(route);
    let policy = Policy {
        vhost,
        name,
        is_operator: false,
        pattern,
        apply_to,
        priority: 0,
        definition,
        rules: PolicyRules::Current,
    };
    node.propose(Change::Put(Definition::Policy(policy.into())));
    let client = node.connect();
    node.clients[client].log_in(Table::EMPTY, 0);
    declare(&mut node.clients[client]);
    for round in 0..3 {
        let headers =
            TableBuf::from_iter([("x-delay", Value::I32(5000)), ("x-deduplication-header", Value::U8(round))]);
        let headers = Some(headers.as_table());
        let expiration = (round == 1).then_some(&b"50000"[..]);
        let properties = Properties { headers, expiration, priority: Some(round), ..Properties::default() };
        publish(&mut node.clients[client], 1, "amq.fanout", "", Properties { headers: None, ..properties });
        publish(&mut node.clients[client], 1, "amq.fanout", "", properties);
        publish(&mut node.clients[client], 1, "later", "", properties);
        for queue in QUEUES {
            node.clients[client].send(1, BasicGet { queue, no_ack: false });
        }
        node.clients[client].send(1, BasicNack { delivery_tag: 0, multiple: true, requeue: round > 0 });
        node.settle();
        node.now += 100;
    }
    fill_stream(&mut node);
    assert!(node.queues().len() > QUEUES.len() && !node.clients[client].was_closed_by_broker);
    node
}

/// Leaves several segments, with sub-batches, filter values, a publisher's sequence and a stored offset.
fn fill_stream(node: &mut InMemoryNode) {
    const MESSAGE: &[u8] = b"\0\x53\x74\xc1\x05\x02\xa1\x01n\x41\0\x53\x75\xa0\x02hi";
    let (index, stream) = (node.connect_to_stream_port(0), STREAM);
    let arguments = List::new(&[("stream-max-segment-size-bytes", "200"), ("max-age", "60s")]);
    node.clients[index].request(Request::Create { stream, arguments });
    node.clients[index].request(Request::DeclarePublisher { publisher_id: 0, reference: "writer", stream });
    let mut data = Vec::new();
    Entry::Message(MESSAGE).put(&mut data);
    Entry::Message(MESSAGE).put(&mut data);
    let batch = SubBatch { compression: 0, records: 2, plain_bytes: data.len() as u32, data: &data };
    for round in 0..4 {
        let out = &mut node.clients[index].written;
        let mut frame = PublishWriter::with_filter_values(out, 0);
        frame.add(out, 2 * round, Some("red"), Entry::Message(MESSAGE));
        frame.add(out, 2 * round + 1, None, Entry::SubBatch(batch));
        ClientCommand::StoreOffset { reference: "reader", stream, offset: round }.encode(out);
        node.settle();
    }
    assert!(node.queues().iter().any(|queue| queue.stream.is_some() && queue.ready.count == 12));
}

fn declare(client: &mut Client) {
    let features: [&[_]; 6] = [
        &[],
        &[("x-max-priority", Value::U8(2)), ("x-max-length-bytes", Value::I32(1000))],
        &[("x-queue-type", Value::text("quorum")), ("x-dead-letter-strategy", Value::text("at-least-once"))],
        &[("x-delayed-retry-type", Value::text("all")), ("x-delayed-retry-min", Value::I32(5000))],
        &[("x-exact-expiry", Value::Bool(true)), ("x-message-ttl", Value::I32(60_000))],
        &[("x-deduplication-window", Value::I32(60_000))],
    ];
    let passive = false;
    let exclusive = false;
    let auto_delete = false;
    let internal = false;
    let nowait = false;
    let table = TableBuf::from_iter([("x-delayed-type", Value::text("fanout"))]);
    let exchange = "later";
    let kind = "x-delayed-message";
    let durable = true;
    let arguments = table.as_table();
    client.send(1, ExchangeDeclare { exchange, kind, passive, durable, auto_delete, internal, nowait, arguments });
    for (queue, features) in QUEUES.into_iter().zip(features) {
        let table = TableBuf::from_iter(features.iter().copied());
        client.send(
            1,
            QueueDeclare { queue, passive, durable, exclusive, auto_delete, nowait, arguments: table.as_table() },
        );
        client.send(1, QueueBind { queue, exchange: "amq.fanout", routing_key: "", nowait, arguments: Table::EMPTY });
    }
    client.send(1, QueueBind { queue: "plain", exchange, routing_key: "", nowait, arguments: Table::EMPTY });
}

pub fn publish(client: &mut Client, channel: u16, exchange: &str, key: &str, properties: Properties<'_>) {
    let exchange = exchange.as_bytes();
    let routing_key = key.as_bytes();
    client.send(channel, BasicPublish { exchange, routing_key, mandatory: false, immediate: false });
    client.send_content(channel, &Properties { delivery_mode: Some(2), ..properties }.to_bytes(), b"body");
}
