//! Opening a connection, and closing it.

use wire::amqp091::Method::*;

use crate::harness::methods::*;
use crate::harness::{on_each_broker, on_each_broker_with, receives};

#[test]
fn a_0_9_client_is_served_as_if_it_spoke_0_9_1() {
    on_each_broker(|broker| {
        let mut client = broker.dial();
        client.send_bytes(b"AMQP\x01\x01\x00\x09");
        receives!(client, ConnectionStart { major: 0, minor: 9, .. });
        client.log_in();
        client.open(8192);
        client.call(declare("q"));
    });
}

#[test]
fn a_0_8_client_is_sent_a_protocol_header_and_dropped() {
    on_each_broker(|broker| {
        for header in [b"AMQP\x01\x01\x08\x00", b"AMQP\x01\x01\x09\x01"] {
            let mut client = broker.dial();
            client.send_bytes(header);
            let answer = client.rest();
            assert!(answer.len() == 8 && answer.starts_with(b"AMQP"), "{answer:?}");
        }
    });
}

#[test]
fn bodies_are_cut_to_a_frame_max_of_4096() {
    on_each_broker(|broker| {
        let mut large_frames = broker.connect();
        let mut small_frames = broker.dial();
        small_frames.start();
        small_frames.log_in();
        small_frames.open(4096);
        small_frames.call(declare("q"));
        small_frames.call(no_ack(consume("q")));
        for size in [4087, 4088, 4089, 2 * 4088, 300_000] {
            let body = Vec::from_iter((0..size).map(|at| (at % 251) as u8));
            small_frames.publish("", "q", &body);
            large_frames.publish("", "q", &body);
            large_frames.flush();
            assert!(small_frames.receive().body == body && small_frames.receive().body == body, "{size} bytes");
        }
    });
}

#[test]
fn a_frame_max_below_4096_is_refused() {
    on_each_broker(|broker| {
        let mut client = broker.dial();
        client.start();
        client.log_in();
        client.send(ConnectionTuneOk { channel_max: 1, frame_max: 4095, heartbeat: 0 });
        client.send(ConnectionOpen { vhost: "/" });
        assert!(client.is_dropped());
    });
}

#[test]
fn rabbit_cr_demo_is_off_by_default() {
    on_each_broker(|broker| {
        let mut client = broker.dial();
        assert!(!client.start().contains("RABBIT-CR-DEMO"));
        client.send_start_ok("RABBIT-CR-DEMO", b"guest");
        assert!(client.is_dropped());
    });
}

#[test]
fn rabbit_cr_demo_asks_for_the_password_once_it_is_switched_on() {
    on_each_broker_with(&["--auth-mechanisms", "PLAIN,AMQPLAIN,RABBIT-CR-DEMO"], |broker| {
        let answering = |response| {
            let mut client = broker.dial();
            assert!(client.start().contains("RABBIT-CR-DEMO"));
            client.send_start_ok("RABBIT-CR-DEMO", b"guest");
            receives!(client, ConnectionSecure { challenge: b"Please tell me your password" });
            client.send(ConnectionSecureOk { response });
            client
        };
        receives!(answering(b"My password is wrong"), ConnectionClose { reply_code: 403, .. });

        let mut client = answering(b"My password is guest");
        receives!(client, ConnectionTune { .. });
        client.open(8192);
    });
}

#[test]
fn a_client_that_closes_is_answered_until_it_hangs_up() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.on(0).call(CLOSE_CONNECTION);
        client.call(CLOSE_CONNECTION);
        client.hang_up();
    });
}
