//! Clients that break the protocol or do not read harm only themselves.

use std::io::Read;
use std::net::Shutdown;

use fastrand::Rng;
use wire::stream::OffsetSpecification::{First, Last, Next, Offset, Timestamp};
use wire::stream::*;

use super::stream_client::{ID, STREAM_PORT, StreamClient, assert_from, message};
use crate::harness::{Broker, Stop, Stream, numbered, on_each_broker_with, table};

const CONVERSATIONS: usize = 200;
/// Small keys and counts, and extreme numbers, which get further into a decoder than other bytes do.
const SPECIAL_BYTES: &[u8] = b"\x00\x01\x02\x04\x05\x07\x7f\x80\x90\xff";

fn frame(key: u16, version: u16, content: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    Frame { key, version, content }.encode(&mut out);
    out
}

#[test]
fn a_bad_frame_closes_its_connection_and_stores_nothing() {
    use ResponseCode::{FrameTooLarge, UnknownFrame};
    let publish = |count: u32, entries: &[u8]| frame(2, 1, &[&[ID][..], &count.to_be_bytes(), entries].concat());
    let entry = b"\0\0\0\0\0\0\0\x01\0\0\0\x03bad";
    let cases = [
        (b"\0\0\0\0".to_vec(), UnknownFrame),
        (b"\0\0\0\x03abc".to_vec(), UnknownFrame),
        (b"\x01\0\0\x01\0\x02\0\x01".to_vec(), FrameTooLarge),
        (b"\xff\xff\xff\xff".to_vec(), FrameTooLarge),
        (publish(100_001, &entry.repeat(100_001)), FrameTooLarge),
        (publish(0, entry), UnknownFrame),
        (publish(2, entry), UnknownFrame),
        (publish(u32::MAX, entry), UnknownFrame),
        (publish(2, &[&entry[..], &entry[..14]].concat()), UnknownFrame),
        (frame(2, 3, &[ID, 0, 0, 0, 0]), UnknownFrame),
        (frame(15, 1, b"\0\0\0\x01\xff\xff\xff\xff\0\x01s"), UnknownFrame),
        (frame(13, 1, b"\0\0\0\x01\0\x09s"), UnknownFrame),
        (frame(7, 1, b"\0\0\0\x01\x01\0\x01s\0\x09\0\x01"), UnknownFrame),
        (frame(3, 1, &[ID, 0, 0, 0, 0]), UnknownFrame),
    ];
    on_each_broker_with(STREAM_PORT, |broker| {
        let mut bystander = broker.stream_client();
        bystander.create("s", &[]).subscribe("s", First);
        for (bytes, expected) in &cases {
            let mut client = broker.stream_client();
            client.publish_to("s", "").connection.output().extend(bytes);
            let reply = client.connection.receive().unwrap();
            let ServerCommand::Close { correlation_id, code, .. } = reply.command() else {
                panic!("{bytes:?}: {reply:?}")
            };
            assert_eq!(code, *expected, "{bytes:?}");
            client.connection.send(ClientCommand::CloseResponse { correlation_id, code: ResponseCode::Ok });
            _ = client.connection.flush();
            assert!(client.connection.into_parts().0.ends(), "{bytes:?}");
        }
        // This one is dropped in the middle of a frame.
        let mut client = broker.stream_client();
        client.publish_to("s", "").connection.output().extend(&publish(1, entry)[..26]);
        hang_up(client);

        bystander.put(&["good"]);
        assert_eq!(bystander.read(1), [(0, "good".into())]);
    });
}

#[test]
fn another_protocol_on_the_port_is_dropped() {
    let broker = Broker::start(1, STREAM_PORT);
    for greeting in [&b"AMQP\0\0\x09\x01"[..], b"GET / HTTP/1.1\r\n\r\n", b"\x16\x03\x01\x02\0\x01\0\x01"] {
        assert!(Stream::to(broker.stream_address()).after(greeting).ends(), "{greeting:?}");
    }
    broker.stream_client().create("s", &[]).put(&["good"]);
}

/// Sends what is buffered, says that nothing more will come, and waits for the broker to close its side.
#[track_caller]
fn hang_up(mut client: StreamClient) {
    // These fail if the broker was quicker.
    _ = client.connection.flush();
    let (stream, _) = client.connection.into_parts();
    _ = stream.tcp.shutdown(Shutdown::Write);
    assert!(stream.ends());
}

/// The frames of a client that uses every command.
fn conversation() -> Vec<Vec<u8>> {
    let (stream, reference, name) = ("s", "app", "super");
    let keys = List::new(&["0", "1"]);
    let arguments = List::new(&[("max-age", "1h"), ("max-length-bytes", "99999"), ("stream-filter-size-bytes", "32")]);
    let group = List::new(&[("single-active-consumer", "true"), ("name", "g"), ("super-stream", "super")]);
    let filter = List::new(&[("filter.0", "eu"), ("match-unfiltered", "true")]);
    let request = |request| ClientCommand::Request { correlation_id: 1, request };
    let subscribe = |subscription_id, stream, offset, properties| {
        request(Request::Subscribe { subscription_id, stream, offset, credit: 2, properties })
    };
    let mut publish = Vec::new();
    let mut writer = PublishWriter::with_filter_values(&mut publish, ID);
    writer.add(&mut publish, 1, Some("eu"), Entry::Message(&message("one")));
    let batch = SubBatch { compression: 0, records: 1, plain_bytes: 10, data: b"\0\0\0\x06\0\x53\x75\xa0\x01b" };
    writer.add(&mut publish, 2, None, Entry::SubBatch(batch));
    let commands = [
        request(Request::ExchangeCommandVersions { commands: List::new(&[CommandVersions::DELIVER]) }),
        request(Request::Create { stream: "other", arguments }),
        request(Request::CreateSuperStream {
            name,
            partitions: List::new(&["p0", "p1"]),
            binding_keys: keys,
            arguments,
        }),
        request(Request::DeclarePublisher { publisher_id: ID, reference: "", stream }),
        request(Request::DeclarePublisher { publisher_id: 2, reference, stream }),
        subscribe(0, stream, Offset(1), filter),
        subscribe(1, stream, Timestamp(1), List::default()),
        subscribe(2, "p1", Next, group),
        ClientCommand::ConsumerUpdateResponse { correlation_id: 1, code: ResponseCode::Ok, offset: Last },
        ClientCommand::decode(Frame::parse(&publish, u32::MAX).unwrap().unwrap()).unwrap(),
        ClientCommand::Credit { subscription_id: 0, credit: 1 },
        ClientCommand::StoreOffset { reference, stream, offset: 1 },
        request(Request::QueryOffset { reference, stream }),
        request(Request::QueryPublisherSequence { reference, stream }),
        request(Request::Metadata { streams: List::new(&["s", "p0"]) }),
        request(Request::StreamStats { stream }),
        request(Request::Route { routing_key: "1", super_stream: name }),
        request(Request::Partitions { super_stream: name }),
        ClientCommand::Heartbeat {},
        request(Request::Unsubscribe { subscription_id: 1 }),
        request(Request::DeletePublisher { publisher_id: ID }),
        request(Request::Delete { stream: "absent" }),
        request(Request::DeleteSuperStream { name: "absent" }),
    ];
    let encoded = |command: &ClientCommand<'_>| {
        let mut out = Vec::new();
        command.encode(&mut out);
        out
    };
    commands.iter().map(encoded).collect()
}

fn mutate(frames: &mut Vec<Vec<u8>>, random: &mut Rng) {
    let (one, other) = (random.usize(..frames.len()), random.usize(..frames.len()));
    // The size stays right, so that the frames after a changed one are read too.
    let at = random.usize(4..frames[one].len());
    match random.u8(..6) {
        0 => frames.swap(one, other),
        1 => frames.insert(other, frames[one].clone()),
        2 => _ = frames.remove(one),
        3 => frames[one][at] ^= 1 << random.u8(..8),
        _ => frames[one][at] = *random.choice(SPECIAL_BYTES).unwrap(),
    }
}

#[test]
fn conversations_with_random_changes_harm_no_other_client_and_no_file() {
    let mut broker = Broker::start(2, STREAM_PORT);
    let bodies = numbered(2, 100);
    let mut bystander = broker.stream_client();
    bystander.create("s", &[]);
    bystander.create("untouched", &[]).subscribe("untouched", First).put(&bodies[..1]);
    let (valid, mut random) = (conversation(), Rng::with_seed(1));
    for _ in 0..CONVERSATIONS {
        let mut frames = valid.clone();
        for _ in 0..random.u8(1..4) {
            mutate(&mut frames, &mut random);
        }
        let mut client = broker.stream_client();
        client.connection.output().extend(frames.concat());
        // The broker answers this only after all that is before it, or it closes the connection.
        _ = client.connection.call(Request::Close { code: ResponseCode::Ok, reason: "" });
        hang_up(client);
    }
    bystander.put(&bodies[1..]);
    assert_from(0, &bystander.read(2), &bodies);

    // Whatever was stored, a reader over AMQP gets past it.
    broker.stream_client().publish_to("s", "").put(&["end"]);
    let mut reader = broker.connect();
    reader.consume_stream("s", table!("x-stream-offset": "first"));
    while reader.receive().body != b"end" {}
    broker.stop(Stop::Clean);
    broker.data().assert_intact();
    broker.start_again(2);
}

fn anonymous_memory_mib(broker: &Broker) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", broker.process_id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.split_whitespace().next().unwrap().parse::<u64>().unwrap() >> 10
}

#[test]
fn readers_that_never_read_take_bounded_memory_and_hold_up_no_other() {
    let mut broker = Broker::start(1, STREAM_PORT);
    let mut writer = broker.stream_client();
    let body = vec![b'.'; 250_000];
    writer.create("s", &[]);
    for _ in 0..100 {
        writer.put(&[&body; 4]);
    }
    broker.restart(Stop::Clean);

    let before_mib = anonymous_memory_mib(&broker);
    let mut idle = [0, 100, 200].map(|offset| {
        let mut client = broker.stream_client();
        client.subscribe_with("s", Offset(offset), i16::MAX as u16, &[]);
        client.connection.into_parts().0
    });
    let mut idle_over_amqp = broker.connect();
    idle_over_amqp.consume_stream("s", table!("x-stream-offset": "first"));
    let mut reader = broker.stream_client();
    reader.subscribe("s", Offset(200));
    while reader.next_chunk().0.end_offset() < 400 {}
    let grown_mib = anonymous_memory_mib(&broker).saturating_sub(before_mib);
    assert!(grown_mib < 50, "the broker has grown by {grown_mib} MiB, for a stream of 95");
    idle[2].read_exact(&mut vec![0; 40_000_000]).expect("a reader that was idle gets its messages");
}
