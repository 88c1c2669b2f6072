//! Streams through STOMP.

use wire::stomp::Command;

use super::client::{Headers, StompClient, start_broker};

const ACKS: Headers<'_> = &[("ack", "client"), ("prefetch-count", "10")];

#[test]
fn a_subscriber_chooses_where_it_starts_and_which_values_it_wants() {
    let broker = start_broker(1, &[]);
    let mut sender = StompClient::connect(&broker);
    sender.send("/queue/s", &[("x-queue-type", "stream"), ("x-max-age", "1D")], "plain");
    for colour in ["red", "green", "blue"] {
        sender.send("/queue/s", &[("x-stream-filter-value", colour)], colour);
    }
    let first = ("x-stream-offset", "first");
    let cases: [(Headers<'_>, &[&str]); 4] = [
        (&[("x-stream-offset", "last")], &["blue"]),
        (&[("x-stream-offset", "timestamp=1")], &["plain", "red"]),
        (&[first, ("x-stream-filter", "red,blue")], &["red", "blue"]),
        (&[first, ("x-stream-filter", "green"), ("x-stream-match-unfiltered", "true")], &["plain", "green"]),
    ];
    for (headers, expected) in cases {
        let mut client = StompClient::connect(&broker);
        client.subscribe("s", "/amq/queue/s", &[ACKS, headers].concat());
        assert_eq!(client.bodies(expected.len()), expected, "{headers:?}");
    }
}

#[test]
fn a_stream_needs_acks_and_a_prefetch_count() {
    let broker = start_broker(1, &[]);
    let refusal = |headers: Headers<'_>| {
        let stream = [("destination", "/queue/s"), ("x-queue-type", "stream")];
        StompClient::connect(&broker).refusal(Command::Subscribe, &[&stream, headers].concat())
    };
    assert_eq!(refusal(&[("prefetch-count", "10")]), "not_implemented");
    assert_eq!(refusal(&[("ack", "client")]), "precondition_failed");
}

#[test]
fn a_header_with_an_unknown_value_leaves_the_default_in_force() {
    let broker = start_broker(1, &[]);
    let mut sender = StompClient::connect(&broker);
    sender.send("/queue/s", &[("x-queue-type", "stream")], "old");
    for header in [("x-stream-offset", "0"), ("x-stream-offset", "1h"), ("x-stream-match-unfiltered", "yes")] {
        let mut client = StompClient::connect(&broker);
        client.subscribe("s", "/amq/queue/s", &[ACKS, &[header]].concat());
        sender.send("/queue/s", &[], header.1);
        assert_eq!(client.bodies(1), [header.1]);
    }
}
