//! The sizes of frames, messages and chunks in the stream protocol, and what goes on during an alarm.

use std::collections::BTreeSet;

use wire::stream::OffsetSpecification::First;
use wire::stream::{ClientCommand, Entry, List, PublishWriter, Request, ResponseCode, ServerCommand, SubBatch};

use super::stream_client::{ID, bodies_of, message};
use crate::harness::{ConfiguredServer, eventually, numbered};

fn running(config: &str) -> ConfiguredServer {
    ConfiguredServer::running(&format!("stream.listeners.tcp.1 = 127.0.0.1:0\n{config}"))
}

#[test]
fn a_large_message_and_an_empty_batch_are_refused_and_the_rest_of_their_frame_is_stored() {
    let server = running("max_message_size = 1000");
    let mut client = server.stream_client();
    let [first, large, last] = ["first", &"x".repeat(1000), "last"].map(message);
    let empty = Entry::SubBatch(SubBatch { compression: 0, records: 0, plain_bytes: 0, data: &[] });
    client.create("s", &[]).send(&[Entry::Message(&first), Entry::Message(&large), empty, Entry::Message(&last)]);

    let reply = client.connection.receive().unwrap();
    let ServerCommand::PublishError { errors, .. } = reply.command() else { panic!("{:?}", reply.command()) };
    let refused = Vec::from_iter(errors.iter().map(|error| (error.publishing_id, error.code)));
    assert_eq!(refused, [2, 3].map(|id| (id, ResponseCode::PreconditionFailed)));
    client.await_confirms(BTreeSet::from([1, 4]));
    assert_eq!(client.subscribe("s", First).read(2), [(0, "first".into()), (1, "last".into())]);
}

#[test]
fn confirms_fit_the_frame_size_that_the_client_has_chosen() {
    let server = running("");
    let mut client = server.stream_client();
    client.connection.send(ClientCommand::Tune { frame_max: 4096, heartbeat: 0 });
    let mut open = client.create("s", &[]).send_bodies(&numbered(2000, 10));
    while !open.is_empty() {
        let reply = client.connection.receive().unwrap();
        let ServerCommand::PublishConfirm { publishing_ids, .. } = reply.command() else { unreachable!() };
        assert!(publishing_ids.len() < 4096 / 8 && publishing_ids.iter().all(|id| open.remove(&id)));
    }
}

#[test]
fn a_publish_may_be_larger_than_the_frame_size_that_was_offered() {
    let server = running("");
    let (mut client, bodies) = (server.stream_client(), numbered(100, 20_000));
    let messages = Vec::from_iter(bodies.iter().map(message));
    client.create("s", &[]).send(&Vec::from_iter(messages.iter().map(|message| Entry::Message(message))));
    client.await_confirms((1..=100).collect());
    assert_eq!(bodies_of(&client.subscribe("s", First).read(100)), bodies);
}

#[test]
fn tiny_segments_do_not_make_a_chunk_of_each_message() {
    let server = running("");
    let mut client = server.stream_client();
    client.create("s", &[("stream-max-segment-size-bytes", "1")]).put(&["a", "b", "c"]);
    assert_eq!(bodies_of(&client.subscribe("s", First).next_chunk().1), ["a", "b", "c"]);
}

#[test]
fn long_names_and_too_many_filter_values_are_refused_and_the_connection_stays() {
    let server = running("");
    let mut client = server.stream_client();
    client.create("s", &[]);
    let long = "n".repeat(256);
    let (filters, named) = ([("filter.0", "red"); 1025], [("name", long.as_str())]);
    let subscribe =
        |properties| Request::Subscribe { subscription_id: ID, stream: "s", offset: First, credit: 1, properties };
    for request in [
        Request::Create { stream: &long, arguments: List::default() },
        Request::Create { stream: "t", arguments: List::new(&[("max-length-bytes", "much")]) },
        Request::QueryOffset { reference: &long, stream: "s" },
        subscribe(List::new(&filters)),
        subscribe(List::new(&named)),
    ] {
        assert_eq!(client.attempt(request), ResponseCode::PreconditionFailed);
    }
    assert_eq!(client.attempt(Request::StreamStats { stream: &long }), ResponseCode::StreamDoesNotExist);
    client.put(&["still open"]);
}

#[test]
fn during_an_alarm_a_consumer_that_stores_offsets_goes_on_and_a_publisher_waits() {
    let server = running("");
    let [mut publisher, mut consumer] = [server.stream_client(), server.stream_client()];
    let bodies = numbered(50, 10);
    publisher.create("s", &[]).put_in_chunks(1, &bodies);
    server.ctl("set_disk_free_limit 1000000GB").unwrap();
    eventually("the alarm is raised", || server.api("guest:guest", "nodes")[0]["disk_free_alarm"] == true);

    let mut open = BTreeSet::new();
    eventually("the publisher is blocked", || {
        open.extend(publisher.send_bodies(&["late"]));
        publisher.connection.flush().unwrap();
        server.ctl("-s list_connections state").unwrap().contains("blocked")
    });
    open.extend(publisher.send_bodies(&["last"]));
    publisher.connection.flush().unwrap();
    consumer.subscribe("s", First);
    for (offset, body) in (0..).zip(&bodies) {
        assert_eq!(bodies_of(&consumer.next_chunk().1), [body.as_str()]);
        consumer.connection.send(ClientCommand::StoreOffset { reference: "reader", stream: "s", offset });
    }
    consumer.connection.flush().unwrap();

    let mut leaver = server.stream_client();
    leaver.subscribe("s", First).next_chunk();
    leaver.connection.send(ClientCommand::StoreOffset { reference: "leaver", stream: "s", offset: 7 });
    leaver.connection.call(Request::Unsubscribe { subscription_id: ID }).unwrap();
    assert_eq!(server.stream_client().stored_offset("leaver", "s"), Some(7));

    server.ctl("set_disk_free_limit 1").unwrap();
    publisher.await_confirms(open);
    eventually("the last offset is stored", || publisher.stored_offset("reader", "s") == Some(49));
    assert!(!consumer.read_until("last").is_empty());
}

#[test]
fn frames_with_filter_values_that_arrive_together_keep_chunks_of_their_own() {
    let server = running("");
    let mut client = server.stream_client();
    client.create("s", &[]);
    for (first_id, colour) in [(0, "red"), (100, "green"), (200, "red")] {
        let out = client.connection.output();
        let mut frame = PublishWriter::with_filter_values(out, ID);
        for id in first_id..first_id + 100 {
            frame.add(out, id, Some(colour), Entry::Message(&message(colour)));
        }
    }
    client.await_confirms((0..300).collect());
    client.subscribe_with("s", First, 2, &[("filter.0", "red")]);
    assert_eq!(bodies_of(&client.read(200)), ["red"; 200]);
}
