//! Looking into queues, moving and replaying messages, and cancelling delayed ones.

use serde_json::{Value, json};
use wire::amqp091::Method::*;
use wire::amqp091::Properties;
use wire::value::TableBuf;

use crate::harness::methods::*;
use crate::harness::{Api, Broker, Client, Stop, assert_same, numbered, on_each_broker, on_each_broker_with};

fn payloads(page: &Value) -> Vec<String> {
    page["messages"].as_array().unwrap().iter().map(|message| message["payload"].as_str().unwrap().into()).collect()
}

fn shown(api: &Api, offset: usize, count: usize) -> Vec<String> {
    payloads(&api.get(&format!("queues/%2F/q/messages?offset={offset}&count={count}")))
}

fn with(name: &str, number: i32) -> TableBuf {
    TableBuf::from_iter([(name, wire::value::Value::I32(number))])
}

#[test]
fn any_position_of_a_paged_queue_can_be_seen_and_nothing_changes() {
    on_each_broker_with(&["--memory-limit", "16MiB"], |broker| {
        let api = broker.api();
        let mut client = broker.connect();
        let bodies = numbered(3000, 2000);
        client.call(durable(declare("q")));
        client.confirmed(bodies.len(), |client, number| {
            let properties = if number % 3 == 0 { Properties::default() } else { persistent() };
            client.publish_with("", "q", properties, &bodies[number]);
        });
        for offset in [0, 1234, 2990] {
            assert_same(&shown(&api, offset, 20), &bodies[offset..3000.min(offset + 20)]);
        }
        assert_eq!(shown(&api, 3000, 20), [""; 0]);
        assert!(!client.get("q").unwrap().delivery().1);
        assert_same(&client.drain("q"), &bodies[1..]);
    });
}

#[test]
fn positions_count_past_what_was_acked_out_of_order_before_a_restart() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.store("q", &["a", "b", "c", "d", "e"]);
        let tags = [(); 4].map(|()| client.await_message("q").delivery().0);
        for tag in [tags[1], tags[3]] {
            client.send(ack(tag));
        }
        client.close();
        broker.restart(Stop::Clean);
        assert_eq!(shown(&broker.api(), 1, 5), ["c", "e"]);
        let flags = broker.api().get("queues/%2F/q/messages")["messages"].as_array().unwrap().clone();
        assert_eq!(Vec::from_iter(flags.iter().map(|it| it["redelivered"] == true)), [true, true, false]);
    });
}

#[test]
fn messages_are_shown_in_the_order_of_delivery() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.create("q", with("x-max-priority", 9));
        client.put("q", with_priority(0), &["back", "low"]);
        client.settle_next("q", nack);
        client.put("q", with_priority(5), &["high"]);
        assert_eq!(shown(&broker.api(), 0, 9), ["high", "back", "low"]);
        assert_eq!(client.drain("q"), ["high", "back", "low"]);
    });
}

#[test]
fn moved_messages_keep_their_order_and_address_and_survive_a_kill() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        let bodies = numbered(700, 100);
        client.store("q", &bodies);
        client.call(durable(declare("other")));
        let moved = broker.api().call("POST", "queues/%2F/q/move", json!({ "destination": "other", "count": 600 }));
        assert_eq!((moved, client.depth("q")), (json!({ "moved": 600, "left": 0 }), 100));
        broker.restart(Stop::Kill);
        let mut client = broker.connect();
        assert!(matches!(client.get("other").unwrap().method(), BasicGetOk { routing_key: b"q", .. }));
        assert_same(&client.drain("other"), &bodies[1..600]);
    });
}

#[test]
fn what_a_full_queue_refuses_stays_where_it_was_and_uses_up_no_delivery() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.create("q", with("x-delivery-limit", 0).with("x-queue-type", wire::value::Value::text("quorum")));
        client.create("small", with("x-max-length", 2).with("x-overflow", wire::value::Value::text("reject-publish")));
        client.put("q", persistent(), &["a", "b", "c", "d", "e"]);
        let moved = broker.api().call("POST", "queues/%2F/q/move", json!({ "destination": "small" }));
        assert_eq!(moved, json!({ "moved": 2, "left": 3, "reason": "queue 'small' has reached its length limit" }));
        assert_eq!([client.drain("small"), client.drain("q")].concat(), ["a", "b", "c", "d", "e"]);
    });
}

#[test]
fn a_message_that_is_moved_back_within_its_deduplication_window_is_not_lost() {
    on_each_broker(|broker| {
        let api = broker.api();
        let mut client = broker.connect();
        client.create("q", with("x-deduplication-window", 600_000));
        client.call(durable(declare("parked")));
        client.put("q", Properties { message_id: Some(b"1"), ..persistent() }, &["payment"]);
        api.call("POST", "queues/%2F/q/move", json!({ "destination": "parked" }));
        let back = api.call("POST", "queues/%2F/parked/move", json!({ "destination": "q" }));
        let reason = "queue 'q' has refused messages, as it does duplicates";
        assert_eq!(back, json!({ "moved": 0, "left": 1, "reason": reason }));
        assert_eq!(client.drain("parked"), ["payment"]);
    });
}

#[test]
fn dead_letters_are_replayed_to_their_own_queues_alone() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.store("dead", &["never died"]);
        for queue in ["fails", "works"] {
            client.create_with_dead_letter_queue("dead", queue, with("x-deduplication-window", 600_000));
            client.call(bind(queue, "amq.direct", "job"));
        }
        let with_id = Properties { message_id: Some(b"1"), ..persistent() };
        client.confirmed(1, |client, _| client.publish_with("amq.direct", "job", with_id, "task"));
        for round in 1..=2 {
            client.settle_next("fails", discard);
            client.await_depth("dead", 2);
            let replayed = broker.api().call("POST", "queues/%2F/dead/replay", json!({}));
            let reason = "some messages are not dead letters";
            assert_eq!((round, replayed), (round, json!({ "moved": 1, "left": 1, "reason": reason })));
        }
        let task = client.get("fails").unwrap();
        assert!(matches!(task.method(), BasicGetOk { exchange: b"amq.direct", routing_key: b"job", .. }));
        assert_eq!(task.deaths(), ["fails rejected 2"]);
        assert_eq!([client.drain("works"), client.drain("dead")], [["task"], ["never died"]]);
    });
}

fn delay(client: &mut Client, messages: &[(&str, i32)]) {
    client.confirmed(messages.len(), |client, number| {
        let (body, millis) = messages[number];
        let headers = with("x-delay", millis);
        client.publish_with(
            "later",
            "q",
            Properties { message_id: Some(body.as_bytes()), ..with_headers(&headers) },
            body,
        );
    });
}

fn with_delayed_exchange(broker: &Broker) -> Client {
    broker.api().put(
        "exchanges/%2F/later",
        json!({ "type": "x-delayed-message", "arguments": { "x-delayed-type": "direct" } }),
    );
    let mut client = broker.connect();
    client.call(durable(declare("q")));
    client.call(bind("q", "later", "q"));
    client
}

#[test]
fn delayed_messages_are_listed_and_those_cancelled_stay_gone() {
    on_each_broker(|broker| {
        delay(
            &mut with_delayed_exchange(broker),
            &[("a", 9_000_000), ("b", 600_000), ("c", 9_000_000), ("d", 9_000_000)],
        );
        let path = "exchanges/%2F/later/delayed";
        let page = broker.api().get(path);
        assert_eq!(payloads(&page), ["a", "b", "c", "d"]);
        assert_eq!(broker.api().delete(&format!("{path}?message_id=b")), json!({ "cancelled": 1 }));
        broker.restart(Stop::Kill);
        let third = format!("{path}/{}", page["messages"][2]["id"].as_str().unwrap());
        assert_eq!([(); 2].map(|()| broker.api().send("DELETE", &third, "").status), [204, 404]);
        broker.restart(Stop::Kill);
        assert_eq!(payloads(&broker.api().get(path)), ["a", "d"]);
        assert_eq!(broker.api().delete(path), json!({ "cancelled": 2 }));
        assert_eq!(broker.api().get("exchanges/%2F/later")["messages_delayed"], 0);
    });
}

#[test]
fn the_neighbours_of_a_cancelled_message_still_arrive() {
    on_each_broker(|broker| {
        let mut client = with_delayed_exchange(broker);
        delay(&mut client, &[("a", 2500), ("b", 2500), ("c", 2500)]);
        // On a machine so slow that it was due already, nothing is cancelled.
        let cancelled = broker.api().delete("exchanges/%2F/later/delayed?message_id=b")["cancelled"] == 1;
        let expected: &[_] = if cancelled { &["a", "c"] } else { &["a", "b", "c"] };
        client.await_depth("q", expected.len() as u32);
        assert_eq!(client.drain("q"), expected);
    });
}
