//! A bad argument is refused with 406, in words that name it and say what it expects.

use wire::amqp091::Method;
use wire::value::TableBuf;

use crate::harness::methods::*;
use crate::harness::{Client, on_each_broker, table};

/// The last argument is the bad one.
#[track_caller]
fn assert_refused(client: &mut Client, method: Method<'_>, arguments: &TableBuf, expected: &str) {
    let name = str::from_utf8(arguments.as_table().iter().last().unwrap().0).unwrap();
    client.send(with_arguments(durable(method), arguments));
    let (code, text) = client.await_channel_close();
    assert!(code == 406 && text.contains(name) && text.contains(expected), "{name}: {code} {text}");
}

#[test]
fn a_bad_queue_argument_is_refused_by_name() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        for (arguments, expected) in [
            (table!("x-message-ttl": -1), "an integer from 0"),
            (table!("x-message-ttl": "60000"), "an integer from 0"),
            (table!("x-expires": 0), "an integer from 1"),
            (table!("x-max-length": -1), "at least 0"),
            (table!("x-max-length-bytes": true), "at least 0"),
            (table!("x-overflow": "drop-tail"), "drop-head, reject-publish"),
            (table!("x-dead-letter-exchange": 1), "a string"),
            (table!("x-dead-letter-routing-key": "key"), "x-dead-letter-exchange"),
            (table!("x-max-priority": 256), "from 0 to 255"),
            (table!("x-queue-type": "lazy"), "classic, quorum, stream"),
            (table!("x-queue-type": "quorum", "x-max-priority": 5), "quorum"),
            (table!("x-queue-type": "quorum", "x-dead-letter-strategy": "twice"), "at-least-once"),
            (table!("x-delivery-limit": 5), "classic"),
            (table!("x-delayed-retry-min": 5, "x-delayed-retry-type": "some"), "failed"),
            (table!("x-delayed-retry-type": "all"), "x-delayed-retry-min"),
            (table!("x-delayed-retry-type": "all", "x-delayed-retry-min": -1), "an integer"),
            (table!("x-delayed-retry-type": "all", "x-delayed-retry-min": 9, "x-delayed-retry-max": 5), "retry-min"),
            (table!("x-exact-expiry": "yes"), "a boolean"),
            (table!("x-deduplication-window": 0), "an integer from 1"),
        ] {
            assert_refused(&mut client, declare("q"), &arguments, expected);
        }
    });
}

#[test]
fn a_bad_argument_of_a_delayed_exchange_is_refused_by_name() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        let method = declare_exchange("later", "x-delayed-message");
        assert_eq!(client.refusal(method), 406);
        for kind in ["x-delayed-message", "sideways"] {
            assert_refused(&mut client, method, &table!("x-delayed-type": kind), "direct");
        }
    });
}
