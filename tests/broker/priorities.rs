//! Queues that serve the urgent first.

use crate::harness::methods::*;
use crate::harness::{assert_same, numbered, on_each_broker, table, with_each_stop};

#[test]
fn higher_priorities_go_first_and_those_above_the_maximum_count_as_that() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.create("q", table!("x-max-priority": 5));
        client.put("q", persistent(), &["none"]);
        for priority in [0, 5, 1, 200, 3] {
            client.put("q", with_priority(priority), &[priority.to_string()]);
        }
        assert_eq!(client.drain("q"), ["5", "200", "3", "1", "none", "0"]);
    });
}

#[test]
fn a_requeued_message_goes_to_the_front_of_its_own_priority() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.create("q", table!("x-max-priority": 5));
        client.put("q", with_priority(1), &["requeued", "behind"]);
        client.call(get("q"));
        client.put("q", with_priority(2), &["urgent"]);
        client.send(reject(1));
        client.await_depth("q", 3);
        assert_eq!(client.drain("q"), ["urgent", "requeued", "behind"]);
    });
}

#[test]
fn a_message_expires_behind_one_of_a_higher_priority() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.create("q", table!("x-max-priority": 5));
        client.put("q", with_priority(5), &["urgent"]);
        client.put("q", expiring("10"), &["expired"]);
        client.await_depth("q", 1);
        assert_eq!(client.drain("q"), ["urgent"]);
    });
}

#[test]
fn all_256_priorities_keep_their_order_over_a_restart() {
    with_each_stop(&["--segment-size", "64KiB"], |broker, stop| {
        let mut client = broker.connect();
        let bodies = numbered(768, 200);
        client.create("q", table!("x-max-priority": 255));
        client.confirmed(bodies.len(), |client, number| {
            client.publish_with("", "q", with_priority(number as u8), &bodies[number]);
        });
        client.close();
        broker.stop(stop);
        broker.start_again(3);
        let expected = (0..256).rev().flat_map(|priority| bodies.iter().skip(priority).step_by(256).cloned());
        assert_same(&broker.connect().drain("q"), &Vec::from_iter(expected));
    });
}
