//! The ways into a stream other than its own protocol, and out of it.

use std::io::Write;

use wire::amqp091::Method::*;
use wire::codec::Writer;
use wire::stream::OffsetSpecification::First;
use wire::stream::{Entry, SubBatch};
use wire::value::Value;

use super::stream_client::{STREAM_PORT, assert_from, message};
use crate::harness::methods::*;
use crate::harness::{Broker, Stop, assert_same, numbered, on_each_broker_with, table};

#[test]
fn one_publish_reaches_streams_and_a_queue_and_survives_in_all() {
    on_each_broker_with(STREAM_PORT, |broker| {
        let bodies = numbered(200, 300);
        let mut client = broker.connect();
        client.create("all", table!("x-queue-type": "stream"));
        client.create("even", table!("x-queue-type": "stream"));
        client.create("queue", table!());
        for (queue, pattern) in [("all", "#"), ("all", "*"), ("even", "even"), ("queue", "#")] {
            client.call(bind(queue, "amq.topic", pattern));
        }
        client.confirmed(200, |client, n| client.publish_persistent("amq.topic", ["even", "odd"][n % 2], &bodies[n]));
        assert_eq!(client.get("queue").unwrap().text(), bodies[0]);
        client.call(unbind("all", "amq.topic", "*"));
        broker.restart(Stop::Kill);

        let left = broker.connect().drain("queue");
        assert_same(&left[left.len() - 199..], &bodies[1..]);
        assert_from(0, &broker.stream_client().subscribe("all", First).read(200), &bodies);
        let even = Vec::from_iter(bodies.iter().step_by(2).cloned());
        assert_from(0, &broker.stream_client().subscribe("even", First).read(100), &even);
    });
}

#[test]
fn a_transient_message_in_a_stream_survives_too() {
    let mut broker = Broker::start(1, STREAM_PORT);
    let mut client = broker.connect();
    client.create("s", table!("x-queue-type": "stream"));
    client.put("s", Default::default(), &["transient"]);
    broker.restart(Stop::Kill);
    assert_eq!(broker.stream_client().subscribe("s", First).read(1), [(0, "transient".into())]);
}

#[test]
fn dead_letters_go_to_a_stream_with_their_history() {
    on_each_broker_with(STREAM_PORT, |broker| {
        let mut client = broker.connect();
        client.create("dead", table!("x-queue-type": "stream"));
        client.create_with_dead_letter_queue("dead", "jobs", table!());
        client.put("jobs", persistent(), &["refused"]);
        client.settle_next("jobs", discard);
        let mut reader = broker.connect();
        let first = reader.consume_stream("dead", table!("x-stream-offset": "first")).receive();
        client.put("jobs", expiring("1"), &["late"]);
        let second = reader.receive();
        assert_eq!([first.text(), second.text()], ["refused", "late"]);
        assert_eq!([first.deaths(), second.deaths()], [["jobs rejected 1"], ["jobs expired 1"]]);
    });
}

#[test]
fn a_stream_takes_the_messages_of_a_transaction_only_at_its_commit() {
    on_each_broker_with(STREAM_PORT, |broker| {
        let mut client = broker.connect();
        client.create("s", table!("x-queue-type": "stream"));
        client.call(TxSelect {});
        client.publish("", "s", "rolled back");
        client.call(TxRollback {});
        client.publish("", "s", "second");
        client.publish("", "s", "third");
        client.flush();
        broker.stream_client().publish_to("s", "").put(&["first"]);
        client.call(TxCommit {});
        broker.restart(Stop::Kill);
        let records = broker.stream_client().subscribe("s", First).read(3);
        assert_from(0, &records, &["first", "second", "third"].map(String::from));
    });
}

/// Compresses in the way that has this number in the protocol.
fn compressed(compression: u8, plain: &[u8]) -> Vec<u8> {
    fn filled<W: Write>(mut encoder: W, plain: &[u8]) -> W {
        encoder.write_all(plain).unwrap();
        encoder
    }
    match compression {
        1 => filled(flate2::write::GzEncoder::new(Vec::new(), Default::default()), plain).finish().unwrap(),
        2 => filled(snap::write::FrameEncoder::new(Vec::new()), plain).into_inner().unwrap(),
        3 => filled(lz4_flex::frame::FrameEncoder::new(Vec::new()), plain).finish().unwrap(),
        4 => ruzstd::encoding::compress_to_vec(plain, ruzstd::encoding::CompressionLevel::Fastest),
        _ => plain.into(),
    }
}

#[test]
fn batches_in_every_compression_are_read_message_by_message_over_amqp() {
    let broker = Broker::start(1, STREAM_PORT);
    let bodies = numbered(50, 100);
    let mut client = broker.stream_client();
    client.create("s", &[]);
    for (compression, batch) in (0..).zip(bodies.chunks(10)) {
        let mut plain = Vec::new();
        for body in batch {
            plain.long(&message(body));
        }
        let data = &compressed(compression, &plain);
        let ids = client.send(&[Entry::SubBatch(SubBatch {
            compression,
            records: 10,
            plain_bytes: plain.len() as u32,
            data,
        })]);
        client.await_confirms(ids);
    }
    for first in [0, 13, 49] {
        let records =
            broker.connect().consume_stream("s", table!("x-stream-offset": first as i64)).read_stream(50 - first);
        assert_from(first, &records, &bodies[first..]);
    }
}

#[test]
fn a_batch_that_cannot_be_unpacked_is_one_message_at_its_last_offset() {
    let broker = Broker::start(1, STREAM_PORT);
    let mut client = broker.stream_client();
    client.create("s", &[]);
    let bomb = compressed(1, &vec![0; 1 << 20]);
    for (compression, plain_bytes, data) in
        [(0, 3, &b"bad"[..]), (1, 100, b"bad"), (4, u32::MAX, b"bad"), (7, 3, b"bad"), (1, 9, &bomb)]
    {
        let ids = client.send(&[Entry::SubBatch(SubBatch { compression, records: 3, plain_bytes, data })]);
        client.await_confirms(ids);
    }
    client.put(&["good"]);
    let mut reader = broker.connect();
    reader.consume_stream("s", table!("x-stream-offset": "first"));
    for (offset, body) in [(2, &b"bad"[..]), (5, b"bad"), (8, b"bad"), (11, b"bad"), (14, &bomb), (15, b"good")] {
        let reply = reader.receive();
        assert_eq!((reply.header("x-stream-offset"), &reply.body[..]), (Some(Value::I64(offset)), body));
    }
}
