//! The queues behind destinations, and what an operator sees of a connection.

use serde_json::json;
use wire::stomp::Command;

use super::client::{LISTENER, StompClient, assert_contains, on_each_stomp_broker, start_broker, text};
use crate::harness::methods::{declare_exchange, delete};
use crate::harness::{Broker, ConfiguredServer, Stop, eventually};

const DURABLE: &[(&str, &str)] = &[("durable", "true"), ("auto-delete", "false")];

fn queue_names(broker: &Broker) -> Vec<String> {
    let queues = broker.api().get("queues");
    queues.as_array().unwrap().iter().map(|queue| queue["name"].as_str().unwrap().into()).collect()
}

#[test]
fn a_durable_subscription_survives_a_kill_and_its_receipt_precedes_its_messages() {
    on_each_stomp_broker(|broker| {
        let mut client = StompClient::connect(broker);
        client.subscribe("audit", "/topic/orders.*", DURABLE);
        client.disconnect();
        StompClient::connect(broker).send("/topic/orders.new", &[("persistent", "true")], "kept");
        broker.restart(Stop::Kill);
        assert_eq!(queue_names(broker), ["stomp-subscription-RnPrdaI8A1TrtlL19ozYrw"]);
        let mut client = StompClient::connect(broker);
        let headers = [&[("id", "audit"), ("destination", "/topic/orders.*"), ("receipt", "r")], DURABLE].concat();
        client.0.send(Command::Subscribe, &headers, b"");
        assert_eq!(client.answer(), "RECEIPT r");
        assert_eq!(client.bodies(1), ["kept"]);
    });
}

#[test]
fn a_subscription_to_an_exchange_lasts_only_if_it_is_not_exclusive() {
    let broker = start_broker(1, &[]);
    let mut client = StompClient::connect(&broker);
    client.subscribe("a", "/exchange/amq.direct/k", &[DURABLE, &[("x-queue-name", "brief")]].concat());
    let lasting = [("x-queue-name", "lasting"), ("exclusive", "false")];
    client.subscribe("b", "/exchange/amq.direct/k", &[DURABLE, &lasting].concat());
    client.disconnect();
    assert_eq!(queue_names(&broker), ["lasting"]);
}

#[test]
fn a_subscription_that_fails_removes_its_queue_only_if_it_has_made_it() {
    on_each_stomp_broker(|broker| {
        broker.connect().store("old", &["kept"]);
        for queue in ["old", "new"] {
            let own =
                [("destination", "/exchange/none/k"), ("id", "s"), ("x-queue-name", queue), ("exclusive", "false")];
            assert_eq!(
                StompClient::connect(broker).refusal(Command::Subscribe, &[&own, DURABLE].concat()),
                "not_found"
            );
        }
        assert_eq!(queue_names(broker), ["old"]);
    });
}

#[test]
fn a_send_declares_a_durable_queue_also_for_a_transient_message_and_again_after_a_deletion() {
    on_each_stomp_broker(|broker| {
        let (mut amqp, mut client) = (broker.connect(), StompClient::connect(broker));
        for _ in 0..2 {
            for _ in 0..3 {
                client.post("/queue/q", &[("persistent", "false")], "m");
            }
            client.call(Command::Begin, &[("transaction", "round trip")]);
            amqp.await_depth("q", 3);
            assert_eq!(broker.api().get("queues/%2F/q")["durable"], true);
            amqp.call(delete("q"));
        }
    });
}

#[test]
fn a_temporary_queue_serves_all_requests_of_its_connection_and_goes_with_it() {
    on_each_stomp_broker(|broker| {
        let [mut server, mut client] = [(); 2].map(|()| StompClient::connect(broker));
        server.subscribe("s", "/queue/service", &[]);
        for body in ["a", "b", "c"] {
            client.post("/queue/service", &[("reply-to", "/temp-queue/r")], body);
        }
        client.0.flush().unwrap();
        for _ in 0..3 {
            let request = server.message();
            server.send(&request.header("reply-to").unwrap(), &[], &text(&request).to_uppercase());
        }
        assert_eq!(client.bodies(3), ["A", "B", "C"]);
        assert_eq!(queue_names(broker).len(), 2);
        client.disconnect();
        assert_eq!(queue_names(broker), ["service"]);
    });
}

#[test]
fn a_setting_names_the_exchange_behind_topics() {
    let server = ConfiguredServer::running(&format!("{LISTENER}\nstomp.default_topic_exchange = events"));
    server.connect().call(declare_exchange("events", "topic"));
    let mut client = StompClient::over(server.dial("stomp")).logged_in(&[]);
    client.subscribe("s", "/topic/a.*", &[]);
    client.send("/topic/a.b", &[], "");
    assert_eq!(client.message().header("destination").unwrap(), "/exchange/events/a.b");
}

#[test]
fn an_operator_sees_a_subscription_and_can_close_its_connection() {
    let broker = start_broker(1, &[]);
    let mut client = StompClient::connect(&broker);
    client.subscribe("s", "/queue/q", &[("ack", "client"), ("prefetch-count", "5")]);
    let api = broker.api();
    let consumers = api.get("consumers?columns=consumer_tag,ack_required,prefetch_count");
    assert_eq!(consumers, json!([{ "consumer_tag": "T_s", "ack_required": true, "prefetch_count": 5 }]));
    let connections = api.get("connections?columns=protocol,channels,frame_max");
    assert_eq!(connections, json!([{ "protocol": "STOMP 1.2", "channels": 1, "frame_max": 0 }]));
    api.with_header("x-reason", "maintenance").delete("connections/username/guest");
    assert_contains(&client.closing_error(), "connection_forced: CONNECTION_FORCED - maintenance");
    eventually("no connection is listed", || api.get("connections") == json!([]));
}
