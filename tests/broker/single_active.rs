//! Which consumer is the single active one, when their priorities differ.

use wire::amqp091::Method::*;
use wire::value::{TableBuf, Value};

use crate::harness::methods::*;
use crate::harness::{Broker, Client, on_each_broker};

/// Two consumers of a new queue. The first holds "a", and the second has come later, with a higher priority.
fn busy_and_preferred(broker: &Broker, queue_type: &str) -> (Client, Client) {
    let mut busy = broker.connect();
    let mut preferred = broker.connect();
    let arguments = [("x-queue-type", Value::text(queue_type)), ("x-single-active-consumer", Value::Bool(true))];
    busy.call(durable(declare_with("q", &TableBuf::from_iter(arguments))));
    busy.call(consume("q"));
    busy.publish("", "q", "a");
    assert_eq!(busy.receive().text(), "a");

    let mut method = consume("q");
    let priority = TableBuf::default().with("x-priority", Value::I32(5));
    let BasicConsume { arguments, .. } = &mut method else { unreachable!() };
    *arguments = priority.as_table();
    preferred.call(method);
    preferred.publish("", "q", "b");
    preferred.flush();
    (busy, preferred)
}

#[test]
fn on_a_quorum_queue_a_higher_priority_takes_over_once_the_active_consumer_has_settled_all() {
    on_each_broker(|broker| {
        let (mut busy, mut preferred) = busy_and_preferred(broker, "quorum");
        assert_eq!(preferred.depth("q"), 1);
        busy.send(ack(1));
        busy.flush();
        assert_eq!(preferred.receive().text(), "b");

        preferred.close();
        assert_eq!(busy.receive().text(), "b");
    });
}

#[test]
fn the_active_consumer_goes_on_if_the_one_that_would_take_over_leaves() {
    on_each_broker(|broker| {
        let (mut busy, mut preferred) = busy_and_preferred(broker, "quorum");
        preferred.call(cancel("q"));
        assert_eq!(busy.receive().text(), "b");
    });
}

#[test]
fn on_a_classic_queue_the_active_consumer_stays() {
    on_each_broker(|broker| {
        let (mut busy, _preferred) = busy_and_preferred(broker, "classic");
        assert_eq!(busy.receive().text(), "b");
    });
}
