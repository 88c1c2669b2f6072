//! Settings that change what becomes of declarations and messages: interceptors, relaxed checks and the largest size.

use std::time::SystemTime;

use wire::amqp091::Method::*;
use wire::amqp091::Properties;
use wire::value::Value;

use crate::harness::methods::*;
use crate::harness::{ConfiguredServer, table};

fn intercepting(overwrite: bool) -> ConfiguredServer {
    ConfiguredServer::running(&format!(
        "node_name = hare@here
        message_interceptors.incoming.set_header_timestamp.overwrite = {overwrite}
        message_interceptors.incoming.set_header_routing_node.overwrite = {overwrite}"
    ))
}

fn is_about_now(millis: Option<Value<'_>>) -> bool {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    millis.and_then(Value::as_integer).is_some_and(|millis| millis.abs_diff(now) < 600_000)
}

#[test]
fn a_publish_gets_its_time_and_node() {
    let server = intercepting(false);
    let mut client = server.connect();
    client.store("q", &["body"]);
    let message = client.get("q").unwrap();
    let millis = message.header("timestamp_in_ms");
    assert!(is_about_now(millis));
    assert_eq!(message.properties().timestamp, Some(millis.unwrap().as_integer().unwrap() as u64 / 1000));
    assert_eq!(message.header("x-routed-by"), Some(Value::text("hare@here")));
    assert_eq!((message.text().as_str(), message.properties().delivery_mode), ("body", Some(2)));
}

#[test]
fn the_publishers_own_values_stay_unless_they_are_to_be_overwritten() {
    for overwrite in [false, true] {
        let server = intercepting(overwrite);
        let mut client = server.connect();
        client.call(declare("q"));
        let headers = table!("timestamp_in_ms": 5, "x-routed-by": "me", "other": "kept");
        client.put("q", Properties { timestamp: Some(7), ..with_headers(&headers) }, &["body"]);
        let message = client.get("q").unwrap();
        assert_eq!(is_about_now(message.header("timestamp_in_ms")), overwrite);
        assert_eq!(message.properties().timestamp != Some(7), overwrite);
        assert_eq!(message.header("x-routed-by"), Some(Value::text(if overwrite { "hare@here" } else { "me" })));
        assert_eq!(message.header("other"), Some(Value::text("kept")));
    }
}

#[test]
fn each_delivery_gets_the_time_at_which_it_was_sent() {
    let server = ConfiguredServer::running("message_interceptors.outgoing.timestamp.enabled = true");
    let mut client = server.connect();
    // These are several times a consumer's byte credit.
    client.store("q", &vec![vec![7; 1000]; 4000]);
    assert!(is_about_now(client.get("q").unwrap().header("x-opt-rabbitmq-sent-time")));
    client.call(consume("q"));
    for _ in 1..4000 {
        assert!(is_about_now(client.receive().header("x-opt-rabbitmq-sent-time")));
    }
}

#[test]
fn relaxed_checks_let_a_quorum_queue_be_declared_as_a_classic_one() {
    let server = ConfiguredServer::running("quorum_queue.property_equivalence.relaxed_checks_on_redeclaration = true");
    let mut client = server.connect();
    client.create("q", table!("x-queue-type": "quorum", "x-max-length": 5, "x-delivery-limit": 3));
    client.put("q", persistent(), &["kept"]);
    for arguments in [table!("x-max-length": 5), table!("x-max-length": 5, "x-queue-type": "classic")] {
        let reply = client.call(auto_delete(declare_with("q", &arguments)));
        assert!(matches!(reply.method(), QueueDeclareOk { message_count: 1, .. }));
    }
    assert_eq!(server.queue("q")["type"], "quorum");

    for arguments in [table!("x-max-length": 6), table!("x-max-length": 5, "x-queue-type": "quorum")] {
        assert_eq!(client.refusal(durable(declare_with("q", &arguments))), 406);
    }
    client.create("classic", table!());
    assert_eq!(client.refusal(durable(declare_with("classic", &table!("x-queue-type": "quorum")))), 406);
    assert_eq!(client.refusal(declare("classic")), 406);
}

#[test]
fn a_message_above_the_usual_limit_of_a_connection_is_committed_and_survives_a_kill() {
    let mut server = ConfiguredServer::running("max_message_size = 536870912");
    let body = b"0123456".repeat((257 << 20) / 7);
    let mut client = server.connect();
    client.call(durable(declare("q")));
    client.call(TxSelect {});
    client.publish_persistent("", "q", &body);
    client.call(TxCommit {});
    server.start();
    assert!(server.connect().get("q").unwrap().body == body);
}
