//! Messages between STOMP and the two versions of AMQP.

use fe2o3_amqp::types::messaging::{ApplicationProperties, Message, Properties};
use fe2o3_amqp::types::primitives::SimpleValue;
use wire::amqp091;
use wire::value::Value;

use super::client::{StompClient, start_broker, text};
use crate::amqp10::library_client::{self, LibraryClient};
use crate::harness::methods::with_headers;
use crate::harness::table;

#[test]
fn a_consumer_of_amqp10_gets_the_headers_of_a_send_as_properties() {
    let broker = start_broker(1, &[]);
    let headers = [("persistent", "true"), ("content-type", "text/plain"), ("correlation-id", "c"), ("own", "7")];
    StompClient::connect(&broker).send("/queue/q", &headers, "hello");
    let mut consumer = LibraryClient::connect(broker.address());
    let mut receiver = consumer.receiver("/queues/q");
    let delivery = consumer.take(&mut receiver);
    let Message { header, properties, application_properties, .. } = delivery.message().clone();
    let properties = properties.unwrap();
    assert_eq!(library_client::text(&delivery), "hello");
    assert!(header.unwrap().durable);
    assert_eq!(properties.content_type, Some("text/plain".into()));
    assert_eq!(properties.correlation_id, Some("c".to_string().into()));
    assert_eq!(application_properties.unwrap().get("own"), Some(&SimpleValue::String("7".into())));
}

#[test]
fn a_subscriber_gets_the_data_and_the_properties_of_a_message_of_amqp10() {
    let broker = start_broker(1, &[]);
    let mut client = StompClient::connect(&broker);
    client.subscribe("s", "/queue/q", &[]);
    let bodies = ["small".to_string(), "large".repeat(2000)];
    let messages = bodies.iter().map(|body| Message {
        properties: Some(Properties::builder().message_id("m".to_string()).reply_to("/queues/answers").build()),
        application_properties: Some(ApplicationProperties::builder().insert("count", 7_i64).build()),
        ..library_client::message(body)
    });
    LibraryClient::connect(broker.address()).publish("/queues/q", messages);
    for body in bodies {
        let message = client.message();
        let headers = ["amqp-message-id", "reply-to", "persistent", "count"].map(|name| message.header(name).unwrap());
        assert_eq!(headers, ["m", "/reply-queue/answers", "true", "7"]);
        assert_eq!(text(&message), body);
    }
}

#[test]
fn receipt_and_content_length_reach_amqp_as_text() {
    let broker = start_broker(1, &[]);
    StompClient::connect(&broker).send("/queue/q", &[], "four");
    let message = broker.connect().get("q").unwrap();
    assert_eq!(message.header("content-length"), Some(Value::text("4")));
    assert_eq!(message.header("receipt"), Some(Value::text("call-1")));
}

#[test]
fn a_subscriber_gets_no_header_that_stomp_cannot_carry_or_that_the_broker_sets() {
    let broker = start_broker(1, &[]);
    let mut client = StompClient::connect(&broker);
    client.subscribe("s", "/queue/q", &[]);
    let headers = table!("kept": 1, "flag": true, "nul": "a\0b", "subscription": "x", "user-id": "admin")
        .with("content-length", Value::text("99"))
        .with("bytes", Value::Bytes(b"raw"));
    broker.connect().put(
        "q",
        amqp091::Properties { app_id: Some(b"\0"), delivery_mode: None, ..with_headers(&headers) },
        &["body"],
    );
    let names = Vec::from_iter(client.message().frame().headers().map(|(name, _)| name.escape_ascii().to_string()));
    assert_eq!(names, ["subscription", "message-id", "redelivered", "destination", "kept", "content-length"]);
}

#[test]
fn in_version_1_0_spaces_may_follow_a_colon_and_headers_are_escaped_all_the_same() {
    let broker = start_broker(1, &[]);
    let mut client = StompClient::dial(&broker).logged_in(&[("accept-version", "1.0")]);
    client.write("SUBSCRIBE\ndestination: /queue/q\n\n\0SEND\ndestination:  /queue/q\ntime: 12:30\n\nm\0");
    let message = client.message();
    assert!(String::from_utf8_lossy(message.frame().head).contains("\ntime:12\\c30\n"), "{message:?}");
    assert_eq!(message.header("subscription"), None);
}

#[test]
fn messages_that_alternate_in_their_headers_and_sizes_each_keep_their_own() {
    let broker = start_broker(1, &[]);
    let mut client = StompClient::connect(&broker);
    client.subscribe("s", "/topic/#", &[]);
    let sent = Vec::from_iter((0..600).map(|number| {
        let size = [3, 3, 3, 0, 5000, 20_000][number / 2 % 6];
        (format!("/topic/{}", number / 7), (number / 3).to_string(), (number % 10).to_string().repeat(size))
    }));
    for (destination, own, body) in &sent {
        client.post(destination, &[("own", own)], body);
    }
    for expected in sent {
        let message = client.message();
        assert!((message.header("destination").unwrap(), message.header("own").unwrap(), text(&message)) == expected);
    }
}
