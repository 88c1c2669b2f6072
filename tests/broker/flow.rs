//! Peers that are too slow or too fast hold a bounded amount and delay nobody else.

use std::io::ErrorKind;
use std::thread;
use std::time::Duration;

use springhare::limits::UNSENT_REPLY_BYTES;
use wire::amqp091::Method::*;

use crate::harness::methods::*;
use crate::harness::{eventually, on_each_broker, receives};

/// More than the kernel buffers for both directions of a socket.
const SOCKET_BYTES: usize = 32 << 20;
const BODY: &[u8] = &[0; 64 << 10];

#[test]
fn a_consumer_that_stops_reading_gets_a_bounded_amount_and_delays_nobody() {
    on_each_broker(|broker| {
        let mut stalled = broker.connect();
        let mut publisher = broker.connect();
        let mut reader = broker.connect();
        let bound = SOCKET_BYTES / BODY.len();
        let total = 2 * SOCKET_BYTES / BODY.len();
        publisher.call(declare("q"));
        stalled.call(no_ack(consume("q")));
        publisher.call(CONFIRM);
        for _ in 0..total {
            publisher.publish("", "q", BODY);
            receives!(publisher, BasicAck { .. });
        }
        let ready = publisher.depth("q") as usize;
        assert!(total - ready < bound, "the stalled consumer was sent {} messages", total - ready);

        for _ in 0..bound {
            assert!(reader.get("q").is_some());
        }
        for _ in bound..total {
            receives!(stalled, BasicDeliver { .. });
        }
        assert_eq!(publisher.depth("q"), 0);
    });
}

#[test]
fn what_was_on_its_way_to_a_stalled_consumer_returns_when_it_vanishes() {
    on_each_broker(|broker| {
        let queues = broker.four_queues();
        let mut stalled = broker.connect();
        let mut publisher = broker.connect();
        for queue in queues {
            stalled.call(bind(queue, "amq.fanout", ""));
            stalled.call(consume(queue));
        }
        publisher.call(CONFIRM);
        for _ in 0..200 {
            publisher.publish("amq.fanout", "", BODY);
            receives!(publisher, BasicAck { .. });
        }
        drop(stalled);
        eventually("all messages are back", || queues.map(|queue| publisher.depth(queue)) == [200; 4]);
    });
}

#[test]
fn connections_that_flood_each_other_s_shards_all_finish() {
    const COUNT: u32 = 30_000;
    on_each_broker(|broker| {
        let queues = broker.four_queues();
        let clients = broker.four_clients();
        thread::scope(|scope| {
            for (mut client, own) in clients.into_iter().zip(queues) {
                scope.spawn(move || {
                    client.call(no_ack(consume(own)));
                    for number in 0..COUNT {
                        client.publish("", queues[number as usize % 4], format!("{own} {}", number / 4));
                    }
                    let mut next = [0; 4];
                    for _ in 0..COUNT {
                        let text = client.receive().text();
                        let sender = queues.iter().position(|queue| text.starts_with(queue)).unwrap();
                        assert_eq!(text, format!("{} {}", queues[sender], next[sender]));
                        next[sender] += 1;
                    }
                });
            }
        });
    });
}

#[test]
fn a_publisher_that_does_not_read_its_returns_is_no_longer_read() {
    on_each_broker(|broker| {
        let mut non_reader = broker.connect();
        let failure = (0..(UNSENT_REPLY_BYTES + 2 * SOCKET_BYTES) / BODY.len()).find_map(|_| {
            non_reader.send(mandatory(publish("", "nowhere")));
            non_reader.send_content(BODY);
            non_reader.try_flush(Duration::from_secs(1)).err()
        });
        assert_eq!(failure.map(|error| error.kind()), Some(ErrorKind::WouldBlock));
        for mut other in broker.four_clients() {
            _ = other.call(declare("q"));
        }
    });
}
