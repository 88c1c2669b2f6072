//! What is still there after a clean stop or a kill, and what is not.

use wire::amqp091::Method::*;
use wire::amqp091::Properties;
use wire::value::{Table, TableBuf, Value};

use crate::harness::methods::*;
use crate::harness::{
    Broker, Client, Stop, assert_same, eventually, numbered, on_each_broker, on_each_broker_with, receives,
    with_each_stop,
};

#[test]
fn exchanges_and_durable_queues_survive_with_their_bindings() {
    with_each_stop(&[], |broker, stop| {
        let mut client = broker.connect();
        client.call(durable(declare_exchange("lasting", "topic")));
        client.call(declare_exchange("transient", "fanout"));
        let source = "lasting";
        let destination = "transient";
        let arguments = Table::EMPTY;
        client.call(ExchangeBind { destination, source, routing_key: "far.#", nowait: false, arguments });
        for (queue, exchange) in [("near", "lasting"), ("far", "transient"), ("built-in", "amq.topic")] {
            client.call(durable(declare(queue)));
            client.call(bind(queue, exchange, "near.*"));
        }
        client.close();
        broker.restart(stop);

        let mut client = broker.connect();
        let routes = [("lasting", "near.a"), ("lasting", "far.b"), ("amq.topic", "near.c"), ("lasting", "other")];
        client.confirmed(4, |client, number| client.publish(routes[number].0, routes[number].1, routes[number].1));
        assert_eq!(["near", "far", "built-in"].map(|queue| client.drain(queue)), [["near.a"], ["far.b"], ["near.c"]]);
        assert_eq!(client.refusal(durable(declare_exchange("transient", "fanout"))), 406);
    });
}

#[test]
fn a_queue_keeps_its_flags_and_arguments() {
    with_each_stop(&[], |broker, stop| {
        let arguments = TableBuf::default().with("x-max-length", Value::I64(5));
        let original = durable(declare_with("q", &arguments));
        broker.connect().call(original);
        broker.restart(stop);

        let mut client = broker.connect();
        for different in [durable(declare("q")), declare_with("q", &arguments), auto_delete(original)] {
            assert_eq!(client.refusal(different), 406);
        }
        client.call(original);
    });
}

#[test]
fn transient_and_exclusive_queues_are_gone_with_their_messages_and_bindings() {
    with_each_stop(&[], |broker, stop| {
        let mut owner = broker.connect();
        owner.call(declare("transient"));
        owner.call(exclusive(durable(declare("exclusive"))));
        let queues = ["transient", "exclusive"];
        for queue in queues.iter() {
            _ = owner.call(bind(queue, "amq.fanout", ""));
        }
        owner.confirmed(1, |owner, _| owner.publish_persistent("amq.fanout", "", "before"));
        restart_under(owner, broker, stop);

        let mut client = broker.connect();
        for queue in queues {
            assert_eq!(client.refusal(passive(declare(queue))), 404);
            client.call(durable(declare(queue)));
        }
        client.confirmed(1, |client, _| client.publish_persistent("amq.fanout", "", "after"));
        assert_eq!(queues.map(|queue| client.depth(queue)), [0, 0]);
    });
}

#[test]
fn a_message_keeps_its_route_its_properties_and_a_body_of_any_size() {
    let headers = TableBuf::default().with("colour", Value::text("red")).with("count", Value::I64(-3));
    let properties = Properties {
        content_type: Some(b"text/plain"),
        content_encoding: Some(b"identity"),
        headers: Some(headers.as_table()),
        delivery_mode: Some(2),
        priority: Some(7),
        correlation_id: Some(b"request"),
        reply_to: Some(b"answers"),
        expiration: Some(b"86400000"),
        message_id: Some(b"id"),
        timestamp: Some(1_700_000_000),
        kind: Some(b"order"),
        user_id: Some(b"guest"),
        app_id: Some(b"shop"),
        cluster_id: Some(b"cluster"),
    };
    let bodies = [0, 1, 4096, 300_000].map(|size| Vec::from_iter((0..size).map(|index| (index % 251) as u8)));
    with_each_stop(&["--segment-size", "64KiB"], |broker, stop| {
        let mut client = broker.connect();
        client.call(durable(declare("q")));
        client.call(bind("q", "amq.topic", "#"));
        client.confirmed(4, |client, number| client.publish_with("amq.topic", "a.b", properties, &bodies[number]));
        client.close();
        broker.restart(stop);

        let mut client = broker.connect();
        for body in &bodies {
            let message = client.get("q").unwrap();
            assert!(matches!(message.method(), BasicGetOk { exchange: b"amq.topic", routing_key: b"a.b", .. }));
            assert_eq!(message.encoded_properties(), properties.to_bytes());
            assert!(message.body == *body, "the body of {} bytes has changed", body.len());
        }
    });
}

#[test]
fn only_persistent_messages_survive_and_new_ones_queue_behind_them() {
    with_each_stop(&[], |broker, stop| {
        let mut client = broker.connect();
        client.store("q", &["a"]);
        client.confirmed(1, |client, _| client.publish("", "q", "transient"));
        client.store("q", &["b", "c"]);
        client.close();
        broker.restart(stop);
        broker.connect().store("q", &["d"]);
        broker.restart(stop);
        assert_eq!(broker.connect().drain("q"), ["a", "b", "c", "d"]);
    });
}

#[test]
fn messages_keep_their_order_whatever_the_number_of_shards() {
    with_each_stop(&["--segment-size", "64KiB"], |broker, stop| {
        let queues = ["q0", "q1", "q2", "q3", "q4"];
        let bodies = numbered(200, 500);
        for (batch, shards) in bodies.chunks(50).zip([3, 1, 4, 2]) {
            let mut client = broker.connect();
            for queue in queues.iter() {
                client.store(queue, batch);
            }
            client.close();
            broker.stop(stop);
            broker.start_again(shards);
        }
        let mut client = broker.connect();
        for queue in queues.iter() {
            assert_same(&client.drain(queue), &bodies);
        }
    });
}

#[test]
fn a_clean_stop_flags_exactly_the_delivered_messages_and_a_kill_flags_all() {
    with_each_stop(&[], |broker, stop| {
        let mut client = broker.connect();
        client.store("q", &["requeued", "acked", "unacked", "fresh", "fresh too"]);
        for _ in 0..3 {
            _ = client.call(get("q"));
        }
        client.call(TxSelect {});
        client.send(BasicReject { delivery_tag: 1, requeue: true });
        client.send(ack(2));
        client.call(TxCommit {});
        restart_under(client, broker, stop);
        // The flags must outlast a run in which nothing is delivered.
        broker.restart(Stop::Clean);

        let mut client = broker.connect();
        let killed = stop == Stop::Kill;
        for (body, flag) in [("requeued", true), ("unacked", true), ("fresh", killed), ("fresh too", killed)] {
            let message = client.get("q").unwrap();
            assert_eq!((&*message.text(), message.delivery().1), (body, flag));
        }
    });
}

#[test]
fn what_was_settled_before_a_clean_stop_stays_gone() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.store("q", &["taken", "kept", "acked", "rejected", "waiting"]);
        client.get("q");
        for _ in 0..3 {
            _ = client.call(get("q"));
        }
        client.send(ack(3));
        client.send(BasicReject { delivery_tag: 4, requeue: false });
        client.store("streamed", &["a", "b"]);
        client.call(no_ack(consume("streamed")));
        for _ in 0..2 {
            receives!(client, BasicDeliver { .. });
        }
        client.close();
        broker.restart(Stop::Clean);

        let mut client = broker.connect();
        assert_eq!(client.drain("q"), ["kept", "waiting"]);
        assert_eq!(client.depth("streamed"), 0);
    });
}

#[test]
fn purged_messages_never_return_but_an_unacked_one_does() {
    with_each_stop(&[], |broker, stop| {
        let mut client = broker.connect();
        client.store("q", &["unacked", "purged", "purged too"]);
        client.call(get("q"));
        client.call(purge("q"));
        restart_under(client, broker, stop);
        assert_eq!(broker.connect().drain("q"), ["unacked"]);
    });
}

#[test]
fn deleted_queues_exchanges_and_bindings_never_return() {
    with_each_stop(&[], |broker, stop| {
        let mut client = broker.connect();
        client.call(durable(declare_exchange("deleted", "fanout")));
        for queue in ["deleted", "reborn", "unbound"] {
            client.store(queue, &["old"]);
            client.call(bind(queue, "amq.fanout", ""));
        }
        client.call(delete("reborn"));
        client.store("reborn", &["new"]);
        client.call(unbind("unbound", "amq.fanout", ""));
        client.call(ExchangeDelete { exchange: "deleted", if_unused: false, nowait: false });
        client.call(delete("deleted"));
        restart_under(client, broker, stop);

        let mut client = broker.connect();
        assert_eq!(client.refusal(passive(declare("deleted"))), 404);
        assert_eq!(client.refusal(passive(declare_exchange("deleted", "fanout"))), 404);
        client.call(durable(declare("deleted")));
        client.confirmed(1, |client, _| client.publish("amq.fanout", "", "unroutable"));
        assert_eq!(["reborn", "unbound"].map(|queue| client.drain(queue)), [["new"], ["old"]]);
        assert_eq!(client.depth("deleted"), 0);
    });
}

#[test]
fn only_what_a_transaction_has_committed_counts() {
    with_each_stop(&[], |broker, stop| {
        let queues = ["q0", "q1", "q2", "q3"];
        let mut client = broker.connect();
        for queue in queues {
            client.store(queue, &["acked", "ack not committed"]);
            client.call(bind(queue, "amq.fanout", ""));
        }
        client.call(TxSelect {});
        client.publish_persistent("amq.fanout", "", "rolled back");
        client.call(TxRollback {});
        let mut ack_and_publish = |body| {
            for queue in queues {
                let (tag, _) = client.call(get(queue)).delivery();
                client.send(ack(tag));
            }
            client.publish_persistent("amq.fanout", "", body);
            client.call(if body == "committed" { TxCommit {} } else { passive(declare("q0")) });
        };
        ack_and_publish("committed");
        ack_and_publish("not committed");
        restart_under(client, broker, stop);

        let mut client = broker.connect();
        for queue in queues.iter() {
            assert_eq!(client.drain(queue), ["ack not committed", "committed"]);
        }
    });
}

#[test]
fn with_a_relaxed_sync_confirms_do_not_wait_and_a_clean_stop_loses_nothing() {
    on_each_broker_with(&["--sync-interval", "60000"], |broker| {
        let bodies = numbered(100, 100);
        broker.connect().store("q", &bodies);
        broker.restart(Stop::Clean);
        assert_same(&broker.connect().drain("q"), &bodies);
    });
}

#[test]
fn a_persistent_message_is_written_even_if_nobody_waits_for_a_confirm() {
    on_each_broker_with(&["--segment-size", "64KiB"], |broker| {
        let mut client = broker.connect();
        client.call(durable(declare("q")));
        client.publish_persistent("", "q", "unconfirmed");
        client.flush();
        eventually("the message is in a file", || !broker.data().find_text("unconfirmed").is_empty());
        broker.restart(Stop::Kill);
        assert_eq!(broker.connect().drain("q"), ["unconfirmed"]);
    });
}

/// Restarts the broker while a client is still connected.
fn restart_under(mut client: Client, broker: &mut Broker, stop: Stop) {
    std::thread::scope(|scope| {
        // The client answers the broker's close, so that a clean stop need not wait for it.
        scope.spawn(move || client.try_receive().map(|_| drop(client)));
        broker.restart(stop);
    });
}
