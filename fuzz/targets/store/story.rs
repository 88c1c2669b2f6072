//! The life of a broker that leaves records of every kind in its log.

use springhare::catalog::{ApplyTo, Change, Definition, Pattern, Policy, PolicyRules};
use springhare_fuzz::{Client, Rig};
use wire::amqp091::Method::*;
use wire::amqp091::Properties;
use wire::value::{Table, TableBuf, Value};

pub const QUEUES: [&str; 6] = ["plain", "priorities", "quorum", "retries", "expiring", "unique"];

pub fn live() -> Rig {
    let mut rig = Rig::start(Vec::new(), 1, 64 << 10, Rig::DAWN).unwrap();
    let (vhost, name, pattern) = ("/".into(), "dead".into(), Pattern::new("^[qre]").unwrap());
    let route = [("dead-letter-exchange", Value::text("")), ("dead-letter-routing-key", Value::text("plain"))];
    let (apply_to, definition) = (ApplyTo::Queues, TableBuf::from_iter(route));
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
    rig.propose(Change::Put(Definition::Policy(policy.into())));
    let client = rig.connect();
    rig.clients[client].log_in(Table::EMPTY, 0);
    declare(&mut rig.clients[client]);
    for round in 0..3 {
        let headers =
            TableBuf::from_iter([("x-delay", Value::I32(5000)), ("x-deduplication-header", Value::U8(round))]);
        let (headers, expiration) = (Some(headers.as_table()), (round == 1).then_some(&b"50000"[..]));
        let properties = Properties { headers, expiration, priority: Some(round), ..Properties::default() };
        publish(&mut rig.clients[client], 1, "amq.fanout", "", Properties { headers: None, ..properties });
        publish(&mut rig.clients[client], 1, "amq.fanout", "", properties);
        publish(&mut rig.clients[client], 1, "later", "", properties);
        for queue in QUEUES {
            rig.clients[client].send(1, BasicGet { queue, no_ack: false });
        }
        rig.clients[client].send(1, BasicNack { delivery_tag: 0, multiple: true, requeue: round > 0 });
        rig.settle();
        rig.now += 100;
    }
    rig.settle();
    assert!(rig.queues().len() > QUEUES.len() && !rig.clients[client].was_told_to_go);
    rig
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
    let (passive, exclusive, auto_delete, internal, nowait) = Default::default();
    let table = TableBuf::from_iter([("x-delayed-type", Value::text("fanout"))]);
    let (exchange, kind, durable, arguments) = ("later", "x-delayed-message", true, table.as_table());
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
