//! Input that arrives in pieces, stops halfway or is not AMQP. Only its sender suffers.

use std::thread;
use std::time::Duration;

use wire::amqp091::Method::*;
use wire::amqp091::{FrameKind, PROTOCOL_HEADER, Properties};

use crate::harness::methods::*;
use crate::harness::{Client, eventually, on_each_broker, receives};

/// This pause is long enough for the broker to read two writes separately.
const PAUSE: Duration = Duration::from_millis(1);

/// A client does something wrong while it holds a message of each queue, and while each shard has a bystander.
fn loses_only_its_connection(code: u16, offend: impl Fn(&mut Client) + Sync) {
    on_each_broker(|broker| {
        let queues = broker.four_queues();
        let mut bystanders = broker.four_clients();
        let mut offender = broker.connect();
        for queue in queues {
            offender.fill(queue, 1);
            offender.call(get(queue));
        }
        offend(&mut offender);
        let reply = offender.receive();
        assert!(
            matches!(reply.method(), ConnectionClose { reply_code, .. } if reply_code == code),
            "{:?}",
            reply.method()
        );
        for (bystander, queue) in bystanders.iter_mut().zip(queues) {
            eventually("the message is back", || bystander.depth(queue) == 1);
            assert_eq!(bystander.get(queue).unwrap().delivery(), (1, true));
        }
    });
}

#[test]
fn a_wrong_end_marker_is_a_frame_error() {
    loses_only_its_connection(501, |client| client.send_bytes(&[8, 0, 0, 0, 0, 0, 0, 0]));
}

#[test]
fn a_frame_that_announces_four_gigabytes_is_a_frame_error_at_once() {
    loses_only_its_connection(501, |client| client.send_bytes(&[3, 0, 1, 255, 255, 255, 255]));
}

#[test]
fn a_method_that_ends_early_is_a_frame_error() {
    loses_only_its_connection(501, |client| client.send_frame(FrameKind::Method, &[0, 60, 0, 80, 0, 0]));
}

#[test]
fn a_table_that_claims_more_than_its_frame_holds_is_a_frame_error() {
    let declare = [0, 50, 0, 10, 0, 0, 1, b'q', 0, 255, 255, 255, 255];
    loses_only_its_connection(501, |client| client.send_frame(FrameKind::Method, &declare));
}

#[test]
fn a_name_that_is_not_utf_8_is_a_frame_error() {
    let declare = [0, 50, 0, 10, 0, 0, 1, 0xFF, 0, 0, 0, 0, 0];
    loses_only_its_connection(501, |client| client.send_frame(FrameKind::Method, &declare));
}

#[test]
fn properties_that_are_announced_and_missing_are_a_frame_error() {
    loses_only_its_connection(501, |client| {
        client.send(publish("", "q0"));
        client.send_frame(FrameKind::Header, &[0, 60, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80, 0]);
    });
}

#[test]
fn a_body_longer_than_announced_is_a_frame_error() {
    loses_only_its_connection(501, |client| {
        client.send(publish("", "q0"));
        client.send_header(2, Properties::default());
        client.send_body(b"three");
    });
}

#[test]
fn a_method_in_the_middle_of_a_body_is_unexpected() {
    loses_only_its_connection(505, |client| {
        client.send(publish("", "q0"));
        client.send_header(10, Properties::default());
        client.send_body(b"half");
        client.send(ack(1));
    });
}

#[test]
fn a_channel_that_was_never_opened_is_a_channel_error() {
    loses_only_its_connection(504, |client| client.on(7).send(ack(1)));
}

#[test]
fn an_unknown_delivery_tag_costs_only_its_channel() {
    on_each_broker(|broker| {
        let queues = broker.four_queues();
        let mut client = broker.connect();
        for queue in queues {
            client.fill(queue, 1);
            client.call(get(queue));
        }
        client.send(ack(u64::MAX));
        receives!(client, ChannelClose { reply_code: 406, .. });
        client.send(ChannelCloseOk {});
        client.on(2).call(ChannelOpen {});
        eventually("the messages are back", || queues.map(|queue| client.depth(queue)) == [1; 4]);
    });
}

#[test]
fn a_client_that_vanishes_at_any_byte_of_a_message_publishes_nothing() {
    on_each_broker(|broker| {
        let mut observer = broker.connect();
        observer.call(declare("q"));
        observer.fill("q", 1);
        observer.publish("", "q", "unfinished");
        let message = observer.take_unsent();
        for length in 0..message.len() {
            let mut client = broker.connect();
            client.call(get("q")).delivery();
            client.send_bytes(&message[..length]);
            client.flush();
            drop(client);
            eventually("the message that it held is back", || observer.depth("q") > 0);
        }
        assert_eq!(observer.drain("q"), ["0"]);
    });
}

#[test]
fn input_may_be_split_at_any_byte() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.call(declare("q"));
        client.send(publish("", "q"));
        client.send_header(10, Properties { message_id: Some(b"id"), ..Properties::default() });
        client.send_body(b"two ");
        client.send_frame(FrameKind::Body, b"frames");
        client.on(0).send_frame(FrameKind::Heartbeat, b"");
        client.on(1).send(BasicGet { queue: "q", no_ack: true });
        let input = client.take_unsent();
        for split in 1..input.len() {
            client.send_bytes(&input[..split]);
            client.flush();
            thread::sleep(PAUSE);
            client.send_bytes(&input[split..]);
            assert_eq!(client.receive().text(), "two frames", "split at {split}");
        }
    });
}

#[test]
fn a_handshake_may_arrive_one_byte_at_a_time() {
    on_each_broker(|broker| {
        let mut client = broker.dial();
        client.send_bytes(PROTOCOL_HEADER);
        client.send_start_ok("PLAIN", b"\0guest\0guest");
        for byte in client.take_unsent() {
            client.send_bytes(&[byte]);
            client.flush();
            thread::sleep(PAUSE);
        }
        receives!(client, ConnectionStart { .. });
        receives!(client, ConnectionTune { .. });
    });
}

#[test]
fn conversations_with_random_damage_leave_the_broker_serving_others() {
    on_each_broker(|broker| {
        let mut bystanders = broker.four_clients();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let mut client = broker.connect();
            for method in [auto_delete(declare("q")), bind("q", "amq.topic", "#"), CONFIRM, global_prefetch(1)] {
                client.send(method);
            }
            client.publish("amq.topic", "a.b", "first");
            client.publish("", "q", "second");
            for method in [get("q"), consume("q"), ack(1), BasicRecover { requeue: true }, cancel("q"), CLOSE_CHANNEL] {
                client.send(method);
            }
            let mut input = client.take_unsent();
            let at = random.usize(..input.len());
            input[at] ^= 1 << random.u8(..8);
            client.send_bytes(&input);
            client.hang_up();
        }
        for bystander in &mut bystanders {
            bystander.call(declare("untouched"));
            bystander.publish("", "untouched", "m");
            assert_eq!(bystander.drain("untouched"), ["m"]);
        }
    });
}
