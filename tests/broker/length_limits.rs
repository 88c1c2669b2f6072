//! Queues that hold only so many messages or bytes.

use crate::harness::methods::*;
use crate::harness::{assert_same, numbered, on_each_broker, table, with_each_stop};

#[test]
fn the_oldest_messages_make_room() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        let bodies = numbered(10, 100);
        for (queue, arguments, kept) in [
            ("count", table!("x-max-length": 3), 3),
            ("bytes", table!("x-max-length-bytes": 499), 4),
            ("both", table!("x-max-length": 5, "x-max-length-bytes": 200), 2),
            ("none", table!("x-max-length": 0), 0),
        ] {
            client.create(queue, arguments);
            client.put(queue, persistent(), &bodies);
            assert_eq!(client.depth(queue), kept as u32, "{queue}");
            assert_same(&client.drain(queue), &bodies[10 - kept..]);
        }
    });
}

#[test]
fn a_full_queue_nacks_until_it_has_room_and_unacked_messages_do_not_count() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.create("q", table!("x-max-length": 2, "x-overflow": "reject-publish"));
        assert_eq!(["a", "b", "c"].map(|body| client.offer("q", persistent(), body)), [true, true, false]);
        client.call(get("q"));
        assert_eq!(["d", "e"].map(|body| client.offer("q", persistent(), body)), [true, false]);
        client.send(reject(1));
        client.await_depth("q", 3);
        assert_eq!(client.drain("q"), ["a", "b", "d"]);
    });
}

#[test]
fn only_reject_publish_dlx_dead_letters_what_it_refuses() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.create("dead", table!());
        for overflow in ["reject-publish", "reject-publish-dlx"] {
            client.create_with_dead_letter_queue("dead", overflow, table!("x-max-length": 1, "x-overflow": overflow));
            assert_eq!(["kept", "refused"].map(|body| client.offer(overflow, persistent(), body)), [true, false]);
        }
        let letter = client.await_message("dead");
        assert_eq!(letter.text(), "refused");
        assert_eq!(letter.deaths(), ["reject-publish-dlx maxlen 1"]);
        assert_eq!(client.depth("dead"), 0);
    });
}

#[test]
fn limits_count_what_was_there_before_a_restart() {
    with_each_stop(&[], |broker, stop| {
        let mut client = broker.connect();
        let bodies = numbered(8, 100);
        client.create("dropping", table!("x-max-length-bytes": 300));
        client.create("refusing", table!("x-max-length-bytes": 300, "x-overflow": "reject-publish"));
        client.put("dropping", persistent(), &bodies[..7]);
        client.put("refusing", persistent(), &bodies[..3]);
        client.close();
        broker.restart(stop);

        let mut client = broker.connect();
        assert_eq!(["dropping", "refusing"].map(|queue| client.offer(queue, persistent(), &bodies[7])), [true, false]);
        assert_same(&client.drain("dropping"), &bodies[5..]);
        assert_same(&client.drain("refusing"), &bodies[..3]);
    });
}
