//! The data directories in `tests/fixtures`, which earlier releases wrote and every later one must open.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use wire::amqp091::Properties;
use wire::mqtt::{AckKind, Packet, Property};
use wire::stream::OffsetSpecification::{First, Offset};

use crate::amqp10::library_client::{LibraryClient, annotation, delivery_count, text};
use crate::dump_and_restore::Scratch;
use crate::harness::methods::*;
use crate::harness::{Broker, Client, DataDirectory, Stop, assert_same, eventually, numbered};
use crate::mqtt::device::{MQTT_PORT, QOS_2, lasting, message};
use crate::streams::stream_client::{STREAM_PORT, assert_from};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn format_of(fixture: &Path) -> u32 {
    fixture.to_str().unwrap().rsplit_once('-').unwrap().1.parse().unwrap()
}

fn recorded(file: &Path) -> serde_json::Map<String, Value> {
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
}

/// The fixture was written with two shards, so with any other number its queues move.
#[test]
fn what_the_first_release_left_at_a_clean_stop_opens_whole() {
    opens_whole(&fixture("format-1"), Stop::Clean, &[2, 1, 3], &[]);
}

#[test]
fn what_the_first_release_left_at_a_kill_opens_whole() {
    opens_whole(&fixture("format-1"), Stop::Kill, &[2, 1, 3], &[]);
}

#[test]
fn a_single_node_of_the_second_format_opens_whole() {
    node_opens_whole(&fixture("format-2"));
}

#[test]
fn a_single_node_of_the_third_format_opens_whole() {
    node_opens_whole(&fixture("format-3"));
}

#[test]
fn a_single_node_of_the_fourth_format_opens_whole() {
    node_opens_whole(&fixture("format-4"));
}

#[test]
fn a_single_node_of_the_fifth_format_opens_whole() {
    node_opens_whole(&fixture("format-5"));
}

fn node_opens_whole(fixture: &Path) {
    for stop in [Stop::Clean, Stop::Kill] {
        opens_whole(fixture, stop, &[2, 3], &[]);
    }
}

#[test]
fn what_the_first_member_of_a_cluster_left_opens_whole() {
    member_opens_whole(&fixture("cluster-1"));
}

#[test]
fn a_member_of_the_second_format_opens_whole() {
    member_opens_whole(&fixture("cluster-2"));
}

#[test]
fn a_member_of_the_third_format_opens_whole() {
    member_opens_whole(&fixture("cluster-3"));
}

#[test]
fn a_member_of_the_fourth_format_opens_whole() {
    member_opens_whole(&fixture("cluster-4"));
}

#[test]
fn a_member_of_the_fifth_format_opens_whole() {
    member_opens_whole(&fixture("cluster-5"));
}

fn member_opens_whole(fixture: &Path) {
    let secret = fixture.join("secret");
    let options = ["--node-name", "a", "--cluster", "127.0.0.1:0", "--cluster-secret-file", secret.to_str().unwrap()];
    for stop in [Stop::Clean, Stop::Kill] {
        opens_whole(fixture, stop, &[2, 3], &options);
    }
}

#[test]
fn a_dump_of_each_has_all_of_it() {
    for fixture in (1..=5).flat_map(|format| ["format", "cluster"].map(|kind| fixture(&format!("{kind}-{format}")))) {
        for stop in [Stop::Clean, Stop::Kill] {
            let data = DataDirectory::new(data_of(&fixture, stop));
            let scratch = Scratch::new();
            let files = data.contents();
            let report = scratch.dump(data.path()).unwrap();
            assert!(!report.contains("missing"), "{report}");
            assert!(data.contents() == files, "the dump has changed the directory");
            scratch.restore().unwrap();
            has_all_of(&fixture, &scratch.path("data"), stop, &[2, 3], &[]);
        }
    }
}

#[test]
fn a_backup_of_each_format_is_restored_whole() {
    for (backup, origin) in [(1, "format-1"), (2, "format-3"), (3, "format-4"), (4, "format-5")] {
        let scratch = Scratch::new();
        fs::copy(fixture(&format!("backup-{backup}")), scratch.path("backup")).unwrap();
        scratch.restore().unwrap();
        has_all_of(&fixture(origin), &scratch.path("data"), Stop::Clean, &[2], &[]);
    }
}

fn data_of(fixture: &Path, stop: Stop) -> PathBuf {
    fixture.join(if stop == Stop::Clean { "stopped" } else { "killed" })
}

fn opens_whole(fixture: &Path, stop: Stop, shard_counts: &[usize], options: &[&str]) {
    has_all_of(fixture, &data_of(fixture, stop), stop, shard_counts, options);
}

fn has_all_of(fixture: &Path, data: &Path, stop: Stop, shard_counts: &[usize], options: &[&str]) {
    for &shards in shard_counts {
        eprintln!("{} with --shards {shards}:", data.display());
        let mut broker = Broker::restore(data, shards, &[options, STREAM_PORT, &MQTT_PORT].concat());
        let mut client = broker.connect();
        has_its_definitions(&broker, fixture);
        shows_its_messages_as_they_were(&broker, fixture);
        if recorded(&fixture.join("messages.json")).contains_key("queues/%2F/amqp10/messages") {
            delivers_its_message_of_amqp10(&broker);
        }
        let queues = &recorded(&fixture.join("definitions.json"))["queues"];
        if queues.as_array().unwrap().iter().any(|queue| queue["name"] == "stream") {
            goes_on_with_its_stream(&broker);
        }
        if format_of(fixture) >= 5 {
            shows_what_it_keeps_for_mqtt(&broker);
            goes_on_with_its_mqtt_sessions(&broker);
        }
        flags_what_may_have_been_delivered(&mut client, stop);
        does_what_has_become_due(&mut client);
        delivers_all_that_it_held_and_no_more(&mut client);
        remembers_its_deduplication_key(&mut client);
        client.close();

        broker.stop(Stop::Clean);
        broker.data().assert_intact();
        assert!(fs::read_to_string(broker.data().path().join("format")).unwrap().ends_with("data 5\n"));
        broker.start_again(shards);
        assert_eq!(broker.connect().drain("deduplicating"), ["new"]);
    }
}

/// Later versions may add fields.
fn includes(found: &Value, expected: &Value) -> bool {
    expected.as_object().unwrap().iter().all(|(field, value)| found[field] == *value)
}

fn has_its_definitions(broker: &Broker, fixture: &Path) {
    let export = broker.api().get("definitions");
    for (kind, expected) in recorded(&fixture.join("definitions.json")) {
        let is_of_mqtt = |entry: &Value| entry.to_string().contains("mqtt-subscription-");
        let found = Vec::from_iter(export[&kind].as_array().unwrap().iter().filter(|entry| !is_of_mqtt(entry)));
        let expected = expected.as_array().unwrap();
        for entry in expected {
            assert!(found.iter().any(|found| includes(found, entry)), "{entry} is not in {}", export[&kind]);
        }
        assert_eq!(found.len(), expected.len(), "{}", export[&kind]);
    }
    for user in ["ann", "bob"] {
        assert_eq!(broker.api().logged_in(user, user).get("whoami")["name"], user);
    }
    let in_force = json!({ "delivery-limit": 5, "overflow": "reject-publish", "max-length": 700 });
    assert_eq!(broker.api().get("queues/shop/orders")["effective_policy_definition"], in_force);
}

/// Checks the messages with their properties, deadlines, due times and delivery counts.
fn shows_its_messages_as_they_were(broker: &Broker, fixture: &Path) {
    for (view, expected) in recorded(&fixture.join("messages.json")) {
        // A member opens its ports before the leaders of its queues have recovered.
        eventually("the queue has a leader", || broker.api().send("GET", &view, "").status != 503);
        let answer = broker.api().get(&view);
        let found = answer["messages"].as_array().unwrap();
        let expected = expected.as_array().unwrap();
        assert_eq!(found.len(), expected.len(), "{view}: {answer}");
        for (found, expected) in found.iter().zip(expected) {
            assert!(includes(found, expected), "{view} shows {found}, and not {expected}");
        }
    }
}

fn delivers_its_message_of_amqp10(broker: &Broker) {
    let mut client = LibraryClient::connect(broker.address());
    let mut receiver = client.receiver("/queues/amqp10");
    let delivery = client.take(&mut receiver);
    assert_eq!((text(&delivery).as_str(), delivery_count(&delivery)), ("released and failed", 1));
    assert_eq!(annotation(&delivery, "x-opt-sender"), Some("ann".into()));
    assert_eq!(annotation(&delivery, "x-opt-reason"), Some("busy".into()));
    assert_eq!(delivery.message().properties.as_ref().unwrap().subject.as_deref(), Some("subject"));
}

fn goes_on_with_its_stream(broker: &Broker) {
    let mut bodies = numbered(10, 500).split_off(4);
    bodies.extend(["red", "first of two", "second of two"].map(String::from));
    assert_from(4, &broker.stream_client().subscribe("stream", First).read(bodies.len()), &bodies);
    let blue = broker.stream_client().subscribe_with("stream", First, 1, &[("filter.0", "blue")]).read(2);
    assert_from(11, &blue, &bodies[7..]);

    let mut client = broker.stream_client();
    assert_eq!((client.stored_offset("reader", "stream"), client.sequence("writer", "stream")), (Some(7), 42));
    client.next_id = 42;
    client.publish_to("stream", "writer").put(&["duplicate", "new"]);
    assert_from(13, &client.subscribe("stream", Offset(13)).read(1), &["new".into()]);
}

fn shows_what_it_keeps_for_mqtt(broker: &Broker) {
    let reader = broker.api().get("mqtt/sessions/%2F/reader");
    let since = reader["disconnected_at"].as_u64().unwrap();
    assert_eq!(reader["expires_at"], since + 315_360_000_000);
    assert!(includes(&reader["will"], &json!({ "topic": "reader/state", "due_at": since + 315_359_999_000 })));
    let subscriptions = [
        json!({ "filter": "$share/workers/jobs", "qos": 1 }),
        json!({ "filter": "plant/+/heat", "qos": 2, "no_local": true, "retain_as_published": true }),
        json!({ "filter": "v1.2/news", "qos": 0 }),
    ];
    for (index, expected) in subscriptions.iter().enumerate() {
        assert!(includes(&reader["subscriptions"][index], expected), "{reader}");
    }
    eventually("the sensor is away", || broker.api().get("mqtt/sessions/%2F/sensor")["connected"] == false);

    let retained = &broker.api().get("mqtt/retained/%2F")["messages"];
    let properties = json!({ "content_type": "text/plain", "user_properties": [["unit", "°C"]] });
    assert!(includes(&retained[0], &json!({ "topic": "plant/2/heat", "payload": "queued", "properties": properties })));
    assert!(retained[1]["topic"] == "v1.2/info" && retained[1]["expires_at"].is_u64(), "{retained}");
}

fn goes_on_with_its_mqtt_sessions(broker: &Broker) {
    let mut sensor = lasting("sensor").at(broker);
    sensor.publish(message("plant/1/heat", QOS_2, "unreleased").numbered(1).repeated());
    sensor.publish(message("plant/1/heat", QOS_2, "new"));

    let mut reader = lasting("reader").at(broker);
    assert!(sensor.connack().session_present && reader.connack().session_present);
    // The reader had sent PUBREC for the first message, so only its PUBREL comes again.
    reader.client.await_packet(|packet| matches!(packet, Packet::Ack(ack) if ack.kind == AckKind::PubRel)).unwrap();
    let (jobs, heat): (Vec<_>, Vec<_>) = (0..5).map(|_| reader.take()).partition(|it| it.topic == "jobs");
    assert_eq!(jobs[0].text, "job");
    assert_eq!(Vec::from_iter(heat.iter().map(|it| &it.text)), ["sent", "queued", "unreleased", "new"]);
    assert!(heat[0].dup && heat[1].retain && heat[1].properties().contains(&Property::SubscriptionIdentifier(7)));
}

fn flags_what_may_have_been_delivered(client: &mut Client, stop: Stop) {
    for (body, is_flagged) in [("unacked", true), ("fresh", stop == Stop::Kill)] {
        let message = client.get("delivered").unwrap();
        assert_eq!((message.text().as_str(), message.delivery().1), (body, is_flagged));
    }
}

fn does_what_has_become_due(client: &mut Client) {
    assert_eq!(client.settle_next("due", ack).text(), "near");
    let retried = client.settle_next("retried", ack);
    assert_eq!(retried.text(), "from retried");
    assert_eq!(retried.header("x-delivery-count").and_then(|count| count.as_integer()), Some(1));
    assert_eq!(client.settle_next("dead", ack).deaths(), ["rejecting rejected 1"]);
    assert_eq!(client.settle_next("dead", ack).deaths(), ["expired expired 1"]);
    // This dead letter was held because its target had no binding.
    client.call(bind("dead", "nowhere", ""));
    assert_eq!(client.settle_next("dead", ack).deaths(), ["holding rejected 1"]);
}

fn delivers_all_that_it_held_and_no_more(client: &mut Client) {
    let bodies = numbered(60, 2000);
    assert_same(&client.drain("sealed"), &bodies);
    assert_same(&client.drain("compacted"), &Vec::from_iter(bodies.into_iter().step_by(10)));
    for (queue, bodies) in [
        ("left", &["shared"][..]),
        ("right", &["shared"]),
        ("dressed", &["dressed"]),
        ("lasting", &["lasting"]),
        ("quorum", &["urgent", "requeued twice"]),
        ("priorities", &["priority 9", "priority 5", "priority 1"]),
    ] {
        assert_eq!(client.drain(queue), bodies, "{queue}");
    }
    for queue in ["purged", "delivered", "expired", "rejecting", "holding", "dead", "retrying", "retried", "due"] {
        assert_eq!(client.depth(queue), 0, "{queue}");
    }
}

fn remembers_its_deduplication_key(client: &mut Client) {
    for key in ["seen", "new"] {
        client.put("deduplicating", Properties { message_id: Some(key.as_bytes()), ..persistent() }, &[key]);
    }
}
