//! Frames that are malformed, too large or senseless, and the limits of one connection.

use springhare::limits;
use wire::stomp::Command;

use super::client::{LISTENER, StompClient, assert_contains, start_broker};
use crate::harness::ConfiguredServer;

#[test]
fn a_malformed_frame_closes_its_connection_with_the_reason_and_the_frames_before_it_count() {
    let broker = start_broker(1, &[]);
    let cases = [
        ("SEND\nword\n\n\0".to_string(), "no colon"),
        ("SEND\nk:\\t\n\n\0".into(), "undefined escape"),
        ("SEND\ncontent-length:x\n\n\0".into(), "content-length"),
        ("SEND\ndestination:q\ncontent-length:4\n\nlonger\0".into(), "longer than content-length"),
        ("SEND\ncontent-length:4194304\n\n".into(), "at most 4194304 bytes"),
        (format!("SEND\n\n{}", "x".repeat(4 << 20)), "at most 4194304 bytes"),
        (format!("SEND\nk:{}", "x".repeat(limits::STOMP_HEAD_BYTES)), "the headers of a frame may have at most"),
        (format!("SEND\n{}\n\0", "k:v\n".repeat(limits::STOMP_HEADERS + 1)), "at most 1024 headers"),
    ];
    for (bytes, reason) in &cases {
        let mut client = StompClient::connect(&broker);
        client.post("q", &[], "good");
        client.post("q", &[], "good");
        client.write(bytes);
        assert_contains(&client.closing_error(), reason);
    }
    assert_eq!(broker.connect().drain("q"), vec!["good"; 2 * cases.len()]);
}

#[test]
fn a_senseless_frame_has_no_effect_and_leaves_the_connection_open() {
    let broker = start_broker(1, &[]);
    let mut client = StompClient::connect(&broker);
    let long = "x".repeat(256);
    let cases = [
        (Command::Send, ("message-id", "mine")),
        (Command::Send, ("priority", "256")),
        (Command::Send, ("timestamp", "noon")),
        (Command::Send, ("correlation-id", &long)),
        (Command::Send, (&long, "value")),
        (Command::Send, ("x-max-length", "ten")),
        (Command::Subscribe, ("ack", "never")),
        (Command::Subscribe, ("prefetch-count", "-1")),
        (Command::Subscribe, ("id", &long)),
        (Command::Subscribe, ("x-stream-offset", "offset=x")),
    ];
    for (command, header) in cases {
        client.0.send(command, &[("destination", "/queue/q"), header, ("receipt", "r")], b"");
        let error = client.receive();
        assert_eq!((error.header("message").unwrap(), error.header("receipt-id")), ("Invalid header".into(), None));
    }
    assert_eq!(client.refusal(Command::Subscribe, &[("destination", "q"), ("id", "/temp-queue/x")]), "Invalid id");
    assert_eq!(client.refusal(Command::Message, &[]), "Bad command");
    assert_eq!(broker.api().get("queues"), serde_json::json!([]));
    client.disconnect();
}

#[test]
fn what_would_close_a_channel_closes_the_connection() {
    let broker = start_broker(1, &[]);
    for header in [("expiration", "soon"), ("user-id", "somebody"), ("CC", "other")] {
        let mut client = StompClient::connect(&broker);
        client.post("/topic/t", &[], "");
        client.post("/topic/t", &[header], "");
        assert_contains(&client.closing_error(), "precondition_failed: PRECONDITION_FAILED - ");
    }
}

#[test]
fn the_limits_on_frames_and_messages_can_be_set() {
    let server =
        ConfiguredServer::running(&format!("{LISTENER}\nstomp.max_frame_size = 3000\nmax_message_size = 2000"));
    for (size, reason) in [(2001, "larger than configured max size 2000"), (3000, "at most 3000 bytes")] {
        let mut client = StompClient::over(server.dial("stomp")).logged_in(&[]);
        // Without `content-length`, all three frames have the same head.
        for size in [2000, 10, size] {
            client.write(format!("SEND\ndestination:q\n\n{}\0", "x".repeat(size)));
        }
        assert_contains(&client.closing_error(), reason);
    }
    assert_eq!(server.connect().depth("q"), 4);
}

#[test]
fn a_frame_with_the_most_headers_arrives_whole_and_of_repeated_ones_the_first_counts() {
    let broker = start_broker(1, &[]);
    let mut client = StompClient::connect(&broker);
    client.subscribe("s", "/topic/t", &[]);
    let headers = (0..limits::STOMP_HEADERS - 1).map(|place| format!("h{}:{place}\n", place % 1000));
    client.write(format!("SEND\ndestination:/topic/t\n{}\n\0", String::from_iter(headers)));
    let message = client.message();
    let own = message.frame().headers().filter(|(name, _)| name.starts_with(b"h"));
    assert!(own.map(|(_, value)| value.to_vec()).eq((0..1000).map(|place| place.to_string().into_bytes())));
}

#[test]
fn a_connection_has_a_limited_number_of_transactions_and_of_subscriptions() {
    let broker = start_broker(1, &[]);
    let mut client = StompClient::connect(&broker);
    for name in 0..=limits::STOMP_TRANSACTIONS {
        client.0.send(Command::Begin, &[("transaction", &name.to_string())], b"");
    }
    assert_contains(&client.closing_error(), "at most 1024 open transactions");

    let mut client = StompClient::connect(&broker);
    for id in 0..=limits::STOMP_SUBSCRIPTIONS {
        client.0.send(Command::Subscribe, &[("id", &id.to_string()), ("destination", "q")], b"");
    }
    assert_contains(&client.closing_error(), "at most 16384 subscriptions");
}
