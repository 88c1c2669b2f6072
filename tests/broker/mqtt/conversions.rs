//! Messages between MQTT and the other protocols, converted as RabbitMQ converts them.

use fe2o3_amqp::types::messaging::{self, ApplicationProperties, MessageAnnotations, MessageId};
use fe2o3_amqp::types::primitives::SimpleValue;
use wire::amqp091;
use wire::client::stomp::BlockingClient;
use wire::mqtt::Property::{self, *};
use wire::stomp::Command;
use wire::stream::OffsetSpecification;
use wire::value::Value;

use super::device::*;
use crate::amqp10::library_client::{self, LibraryClient, annotation};
use crate::amqp10::raw_client::RawClient;
use crate::harness::methods::{bind, with_headers};
use crate::harness::{Broker, Client, Stream, table};
use crate::streams::stream_client::bodies_of;

const PROPERTIES: [Property<'_>; 8] = [
    PayloadIsUtf8(true),
    ContentType("text/plain"),
    ResponseTopic("answers/7"),
    CorrelationData(b"c"),
    User("unit", "first"),
    User("x-origin", "roof"),
    User("unit", "second"),
    User("a", ""),
];

fn reading() -> Message {
    PROPERTIES.into_iter().fold(message("room/1", QOS_1, "21"), Message::with)
}

/// Returns a client of AMQP 0-9-1, whose queue `q` gets every message.
fn bind_queue(broker: &Broker) -> Client {
    let mut amqp = broker.connect();
    amqp.create("q", table!());
    amqp.call(bind("q", "amq.topic", "#"));
    amqp
}

#[test]
fn between_mqtt_clients_all_properties_stay_as_they_are() {
    let broker = start_broker();
    let mut device = clean("d").subscribed(&broker, "#", QOS_1);
    device.publish(reading());
    assert_eq!(device.take().properties(), PROPERTIES);
    let long = "é".repeat(200);
    let unusual =
        [ContentType(&long), ResponseTopic("a.b/*"), CorrelationData(b"\0\xff"), User(&long, "v"), User("", "")];
    device.publish(unusual.into_iter().fold(message("t", QOS_1, ""), Message::with));
    assert_eq!(device.take().properties(), unusual);
}

#[test]
fn a_worker_of_amqp091_gets_the_properties_as_its_own() {
    let broker = start_broker();
    let (mut amqp, mut device) = (bind_queue(&broker), clean("d").at(&broker));
    device.publish(reading().with(MessageExpiryInterval(60)));
    let got = amqp.await_message("q");
    let amqp091::Properties { delivery_mode, content_type, correlation_id, expiration, timestamp, .. } =
        got.properties();
    assert_eq!([content_type, correlation_id, expiration], ["text/plain", "c", "60000"].map(|it| Some(it.as_bytes())));
    assert!(delivery_mode == Some(2) && timestamp.is_some());
    let headers = ["x-reply-to-topic", "unit", "x-origin"].map(|name| got.header(name));
    assert_eq!(headers, ["answers.7", "first", "roof"].map(|text| Some(Value::text(text))));

    device.publish(message("t", QOS_0, "").with(CorrelationData(b"\xff")));
    let got = amqp.await_message("q");
    assert_eq!((got.properties().delivery_mode, got.properties().correlation_id), (Some(1), None));
    assert_eq!(got.header("x-correlation-id"), Some(Value::String(b"\xff")));
}

#[test]
fn a_subscriber_gets_the_properties_of_amqp091_and_its_delivery_mode_as_the_qos() {
    let broker = start_broker();
    let (mut amqp, mut device) = (broker.connect(), clean("d").subscribed(&broker, "room/+", QOS_2));
    let nested = table!("a": 1);
    let headers = table!("count": 7, "flag": true, "nul": "a\0", "x-hidden": "h", "x-reply-to-topic": "answers.7")
        .with("nested", Value::Table(nested.as_table()));
    let properties =
        amqp091::Properties { delivery_mode: Some(2), correlation_id: Some(b"c"), ..with_headers(&headers) };
    amqp.publish_with("amq.topic", "room.1", properties, "persistent");
    amqp.publish("amq.topic", "room.2", "without a mode");
    amqp.flush();
    let got = device.take();
    assert_eq!((&*got.topic, got.qos), ("room/1", QOS_1));
    assert_eq!(
        got.properties(),
        [ResponseTopic("answers/7"), CorrelationData(b"c"), User("count", "7"), User("flag", "true")]
    );
    assert_eq!(device.take().qos, QOS_0);
}

#[test]
fn a_consumer_of_amqp10_gets_an_address_to_reply_to_and_binary_correlation_data() {
    let broker = start_broker();
    let _amqp = bind_queue(&broker);
    clean("d").at(&broker).publish(reading());
    let mut consumer = LibraryClient::connect(broker.address());
    let mut receiver = consumer.receiver("/queues/q");
    let delivery = consumer.take(&mut receiver);
    let properties = delivery.message().properties.clone().unwrap();
    assert_eq!(library_client::text(&delivery), "21");
    assert_eq!(properties.content_type, Some("text/plain".into()));
    assert_eq!(properties.reply_to.as_deref(), Some("/exchanges/amq.topic/answers.7"));
    assert_eq!(properties.correlation_id, Some(MessageId::Binary(b"c".to_vec().into())));
    assert_eq!(annotation(&delivery, "x-origin"), Some("roof".into()));
    let own = delivery.message().application_properties.as_ref().unwrap();
    assert_eq!((own.get("unit"), own.len()), (Some(&SimpleValue::String("first".into())), 2));
}

#[test]
fn a_subscriber_gets_the_sections_of_amqp10_as_properties() {
    let broker = start_broker();
    let mut device = clean("d").subscribed(&broker, "room/+", QOS_1);
    let properties = messaging::Properties::builder().reply_to("/exchanges/amq.topic/answers.%C3%A9");
    let sent = messaging::Message {
        message_annotations: Some(MessageAnnotations::builder().insert("x-origin", "roof").build()),
        properties: Some(properties.correlation_id(7_u64).content_type("text/plain").build()),
        application_properties: Some(ApplicationProperties::builder().insert("count", 7_i64).build()),
        ..library_client::message("21")
    };
    LibraryClient::connect(broker.address()).publish("/exchanges/amq.topic/room.1", [sent]);
    let got = device.take();
    assert_eq!((&*got.topic, &*got.text, got.qos), ("room/1", "21", QOS_1));
    let (own, user) =
        ([ContentType("text/plain"), ResponseTopic("answers/é"), CorrelationData(b"7")], User("count", "7"));
    assert_eq!(got.properties(), [&own[..], &[User("x-origin", "roof"), user]].concat());
}

#[test]
fn a_browser_talks_to_a_device_by_stomp_and_a_stream_keeps_what_the_device_says() {
    let broker = Broker::start(2, &[&MQTT_PORT[..], &["--stomp", "127.0.0.1:0", "--stream", "127.0.0.1:0"]].concat());
    let mut history = broker.stream_client();
    history.create("history", &[]);
    broker.connect().call(bind("history", "amq.topic", "room.*"));
    let mut browser = BlockingClient::new(Stream::to(broker.address_for("stomp")));
    browser.connect(&[("accept-version", "1.2")]).unwrap();
    browser.call(Command::Subscribe, &[("id", "s"), ("destination", "/topic/room.*")], b"").unwrap();

    let mut device = clean("d").subscribed(&broker, "orders/#", QOS_1);
    device.publish(reading());
    let shown = browser.receive().unwrap();
    let headers = ["destination", "content-type", "unit"].map(|name| shown.header(name).unwrap());
    assert_eq!((headers, &shown.body[..]), (["/topic/room.1", "text/plain", "first"].map(String::from), &b"21"[..]));
    assert_eq!(bodies_of(&history.subscribe("history", OffsetSpecification::First).read(1)), ["21"]);

    browser
        .call(Command::Send, &[("destination", "/topic/orders.1"), ("persistent", "true"), ("by", "ann")], b"off")
        .unwrap();
    let got = device.take();
    assert_eq!((&*got.topic, &*got.text, got.qos), ("orders/1", "off", QOS_1));
    assert!(got.properties().contains(&User("by", "ann")));
}

#[test]
fn a_subscriber_gets_floats_and_empty_values_in_the_words_of_rabbitmq() {
    let broker = start_broker();
    let (mut amqp, mut device) = (broker.connect(), clean("d").subscribed(&broker, "t", QOS_0));
    let headers = table!().with("a", Value::F32(10.0)).with("b", Value::F64(-0.25)).with("c", Value::Void);
    amqp.publish_with("amq.topic", "t", with_headers(&headers), "");
    amqp.flush();
    assert_eq!(
        device.take().properties(),
        [User("a", "1.00000000000000000000e+01"), User("b", "-2.50000000000000000000e-01"), User("c", "")]
    );
}

#[test]
fn a_dead_letter_has_no_expiry_any_more() {
    let broker = start_broker();
    let (mut amqp, mut device) = (broker.connect(), clean("d").subscribed(&broker, "lost", QOS_1));
    amqp.create("q", table!("x-dead-letter-exchange": "amq.topic", "x-dead-letter-routing-key": "lost"));
    amqp.call(bind("q", "amq.topic", "t"));
    clean("p").at(&broker).publish(message("t", QOS_1, "late").with(MessageExpiryInterval(0)).with(User("a", "b")));
    assert_eq!(device.take().properties(), [User("a", "b")]);
}

#[test]
fn a_dead_letter_keeps_its_address_to_reply_to() {
    let broker = start_broker();
    let mut amqp = broker.connect();
    amqp.create("dead", table!());
    amqp.create_with_dead_letter_queue("dead", "q", table!("x-message-ttl": 0));
    amqp.call(bind("q", "amq.topic", "#"));
    clean("d").at(&broker).publish(reading());
    let letter = RawClient::dead_letter(broker.address());
    assert_eq!(letter.sections().properties().unwrap().reply_to, Some("/exchanges/amq.topic/answers.7"));
}
