//! Queues that take each key once, so that a publisher can resend without care.

use wire::amqp091::Properties;

use crate::harness::methods::*;
use crate::harness::{Client, HOUR, Stop, assert_same, numbered, on_each_broker, sleep_millis, table, with_each_stop};

fn with_id(id: &str) -> Properties<'_> {
    Properties { message_id: Some(id.as_bytes()), ..persistent() }
}

fn publish_once(client: &mut Client, body: &str) {
    client.publish_with("", "q", with_id(body), body);
}

#[test]
fn the_key_is_the_header_or_else_the_message_id() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        let header = table!("x-deduplication-header": "key");
        client.create("q", table!("x-deduplication-window": HOUR));
        client.put("q", with_id("id"), &["by id", "dropped"]);
        client.put("q", Properties { message_id: Some(b"id"), ..with_headers(&header) }, &["by header"]);
        client.put("q", Properties { message_id: Some(b"other"), ..with_headers(&header) }, &["dropped"]);
        client.put("q", persistent(), &["no key", "no key"]);
        assert_eq!(client.drain("q"), ["by id", "by header", "no key", "no key"]);
    });
}

#[test]
fn a_key_is_forgotten_after_the_window() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.create("q", table!("x-deduplication-window": 100));
        client.put("q", with_id("id"), &["first"]);
        sleep_millis(150);
        client.put("q", with_id("id"), &["second"]);
        assert_eq!(client.drain("q"), ["first", "second"]);
    });
}

#[test]
fn a_refused_message_may_be_sent_again() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.create("q", table!("x-deduplication-window": HOUR, "x-max-length": 1, "x-overflow": "reject-publish"));
        assert_eq!(["a", "b", "a"].map(|id| client.offer("q", with_id(id), id)), [true, false, true]);
        assert_eq!(client.drain("q"), ["a"]);
        assert!(client.offer("q", with_id("b"), "b"));
        assert_eq!(client.drain("q"), ["b"]);
    });
}

#[test]
fn a_key_outlives_its_message_and_a_restart() {
    with_each_stop(&[], |broker, stop| {
        let mut client = broker.connect();
        for queue in ["other", "another", "q"] {
            client.create(queue, table!("x-deduplication-window": HOUR));
        }
        client.put("q", with_id("old"), &["consumed"]);
        assert_eq!(client.drain("q"), ["consumed"]);
        client.put("q", with_id("new"), &["kept"]);
        client.close();
        broker.stop(stop);
        broker.start_again(2);

        let mut client = broker.connect();
        for id in ["old", "new"] {
            client.put("q", with_id(id), &["dropped"]);
        }
        assert_eq!(client.drain("q"), ["kept"]);
    });
}

#[test]
fn resending_everything_after_each_kill_leaves_each_message_once() {
    on_each_broker(|broker| {
        let bodies = numbered(2000, 100);
        broker.connect().create("q", table!("x-deduplication-window": HOUR));
        for (count, millis) in [(500, 0), (1000, 5), (1500, 20)] {
            let mut client = broker.connect();
            for body in bodies[..count].iter() {
                publish_once(&mut client, body);
            }
            client.flush();
            sleep_millis(millis);
            broker.restart(Stop::Kill);
        }
        let mut client = broker.connect();
        client.confirmed(bodies.len(), |client, number| publish_once(client, &bodies[number]));
        assert_same(&client.drain("q"), &bodies);
    });
}
