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
    let cases: [(Headers<'_>, &[&str]); 5] = [
        (&[("x-stream-offset", "last")], &["blue"]),
        (&[("x-stream-offset", "timestamp=1")], &["plain", "red"]),
        (&[("x-stream-offset", "1h")], &["plain", "red"]),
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
fn a_stream_needs_acks_a_prefetch_count_and_a_known_offset() {
    let broker = start_broker(1, &[]);
    let refusal = |headers: Headers<'_>| {
        let stream = [("destination", "/queue/s"), ("x-queue-type", "stream")];
        StompClient::connect(&broker).refusal(Command::Subscribe, &[&stream, headers].concat())
    };
    assert_eq!(refusal(&[("prefetch-count", "10")]), "not_implemented");
    assert_eq!(refusal(&[("ack", "client")]), "precondition_failed");
    assert_eq!(refusal(&[ACKS, &[("x-stream-offset", "middle")]].concat()), "precondition_failed");
}
