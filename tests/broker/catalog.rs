//! Queues and bindings that come and go while other connections use them.

use wire::amqp091::Method::*;
use wire::value::{TableBuf, Value};

use crate::harness::methods::*;
use crate::harness::{eventually, on_each_broker, receives};

/// How often a test runs its race.
const ROUNDS: usize = 40;

#[test]
fn a_binding_holds_for_every_connection_from_its_bind_ok_to_its_unbind_ok() {
    on_each_broker(|broker| {
        let mut owner = broker.connect();
        let mut publishers = broker.four_clients();
        for publisher in publishers.iter_mut() {
            _ = publisher.call(CONFIRM);
        }
        for round in 0..ROUNDS {
            let queue = &format!("q{round}");
            let publisher = &mut publishers[round / 4 % 4];
            owner.send(nowait(declare(queue)));
            owner.call(bind(queue, "amq.topic", "news.*"));
            publisher.send(mandatory(publish("amq.topic", "news.today")));
            publisher.send_content("m");
            receives!(publisher, BasicAck { .. });

            owner.call(unbind(queue, "amq.topic", "news.*"));
            publisher.send(mandatory(publish("amq.topic", "news.today")));
            publisher.send_content("m");
            receives!(publisher, BasicReturn { reply_code: 312, .. });
            receives!(publisher, BasicAck { .. });
            assert_eq!(owner.depth(queue), 1);
        }
    });
}

#[test]
fn connections_that_declare_the_same_queue_at_once_share_it() {
    on_each_broker(|broker| {
        let mut clients = broker.four_clients();
        for queue in (0..ROUNDS).map(|round| format!("q{round}")) {
            for client in &mut clients {
                client.send(nowait(declare(&queue)));
                client.publish("", &queue, "m");
                client.flush();
            }
            eventually("one queue has all four messages", || clients[0].depth(&queue) == 4);
        }
    });
}

#[test]
fn a_queue_of_the_same_name_inherits_neither_messages_nor_bindings_nor_acks() {
    on_each_broker(|broker| {
        for mut client in broker.four_clients() {
            client.call(declare("q"));
            client.call(bind("q", "amq.fanout", ""));
            client.fill("q", 2);
            client.call(get("q"));
            client.call(get("q"));

            client.publish("", "q", "old");
            client.send(nowait(delete("q")));
            client.send(nowait(declare("q")));
            client.publish("amq.fanout", "", "through the old binding");
            client.publish("", "q", "new");
            client.call(get("q"));
            client.send(ack(1));
            client.send(BasicNack { delivery_tag: 3, multiple: true, requeue: true });
            assert_eq!(client.drain("q"), ["new"]);
            client.call(delete("q"));
        }
    });
}

#[test]
fn a_declare_that_meets_a_dying_queue_makes_a_new_one() {
    on_each_broker(|broker| {
        let mut clients = broker.four_clients();
        for round in 0..ROUNDS {
            let client = &mut clients[round % 4];
            client.call(auto_delete(declare("q")));
            client.call(consume("q"));
            client.send(cancel("q"));
            client.send(auto_delete(declare("q")));
            client.publish("", "q", "for the new queue");
            receives!(client, BasicCancelOk { .. });
            receives!(client, QueueDeclareOk { consumer_count: 0, .. });
            assert_eq!(client.drain("q"), ["for the new queue"]);
        }
    });
}

#[test]
fn of_a_consume_and_a_delete_if_unused_exactly_one_succeeds() {
    on_each_broker(|broker| {
        for round in 0..ROUNDS {
            let queue = format!("q{round}");
            let mut consumer = broker.connect();
            let mut deleter = broker.connect();
            consumer.call(declare(&queue));
            consumer.send(consume(&queue));
            deleter.send(if_unused(delete(&queue)));
            if round % 2 == 0 {
                deleter.flush();
            }
            consumer.flush();
            match (deleter.receive().method(), consumer.receive().method()) {
                (QueueDeleteOk { .. }, ChannelClose { reply_code: 404, .. }) => {}
                (ChannelClose { reply_code: 406, .. }, BasicConsumeOk { .. }) => {}
                other => panic!("{other:?}"),
            }
        }
    });
}

#[test]
fn exclusive_queues_are_gone_before_their_connection_hears_that_it_is_closed() {
    on_each_broker(|broker| {
        let mut owner = broker.connect();
        owner.call(exclusive(declare("mine")));
        for round in 0..ROUNDS {
            let mut next = broker.connect();
            if round % 2 == 0 {
                owner.on(0).call(CLOSE_CONNECTION);
            } else {
                owner.send(ChannelOpen {});
                receives!(owner, ConnectionClose { reply_code: 504, .. });
            }
            next.call(exclusive(declare("mine")));
            owner = next;
        }
    });
}

#[test]
fn a_client_that_vanishes_in_mid_declare_leaves_no_exclusive_queue() {
    on_each_broker(|broker| {
        for queue in (0..ROUNDS).map(|round| format!("q{round}")) {
            let mut owner = broker.connect();
            owner.send(exclusive(declare(&queue)));
            owner.flush();
            drop(owner);
            eventually("the name is free", || {
                let mut other = broker.connect();
                other.send(declare(&queue));
                matches!(other.receive().method(), QueueDeclareOk { .. })
            });
        }
    });
}

#[test]
fn a_dying_queue_does_not_make_a_different_declare_inequivalent() {
    on_each_broker(|broker| {
        let [mut one, mut other, ..] = broker.four_clients();
        for round in 0..150 {
            let name = format!("q{round}");
            let arguments = TableBuf::default().with("x-max-length", Value::U8(1));
            one.call(declare(&name));
            one.send(delete(&name));
            other.send(delete(&name));
            other.send(declare_with(&name, &arguments));
            one.flush();
            receives!(other, QueueDeleteOk { .. });
            receives!(other, QueueDeclareOk { .. });
            receives!(one, QueueDeleteOk { .. });
        }
    });
}
