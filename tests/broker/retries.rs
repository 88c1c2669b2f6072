//! Requeued messages that wait before they come again.

use std::time::Instant;

use wire::amqp091::Method::*;
use wire::value::Value;

use crate::harness::methods::*;
use crate::harness::{HOUR, on_each_broker, table, with_each_stop};

#[test]
fn the_wait_grows_with_the_count_until_the_delivery_limit() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.create("dead", table!());
        for kind in ["classic", "quorum"] {
            let arguments = table!(
                "x-queue-type": kind,
                "x-delayed-retry-type": "all",
                "x-delayed-retry-min": 100,
                "x-delayed-retry-max": 250,
                "x-delivery-limit": 3,
            );
            client.create_with_dead_letter_queue("dead", kind, arguments);
            client.put(kind, persistent(), &["job"]);
            let mut message = client.await_message(kind);
            for (count, wait_millis) in [(1, 100), (2, 200), (3, 250)] {
                let start = Instant::now();
                client.send(nack(message.delivery().0));
                message = client.await_message(kind);
                assert!(start.elapsed().as_millis() >= wait_millis, "retry {count} came after {:?}", start.elapsed());
                assert_eq!(message.header("x-delivery-count").and_then(Value::as_integer), Some(count));
            }
            client.send(nack(message.delivery().0));
            assert_eq!(client.await_message("dead").deaths(), [format!("{kind} delivery_limit 1")]);
        }
    });
}

#[test]
fn the_type_says_which_requeues_wait() {
    on_each_broker(|broker| {
        for (kind, back_at_once) in [
            ("disabled", &["rejected", "nacked", "lost"][..]),
            ("failed", &["nacked"]),
            ("returned", &["rejected", "lost"]),
            ("all", &[]),
        ] {
            let mut client = broker.connect();
            client.create(kind, table!("x-delayed-retry-type": kind, "x-delayed-retry-min": HOUR));
            client.put(kind, persistent(), &["rejected", "nacked", "lost"]);
            for _ in 0..3 {
                _ = client.call(get(kind));
            }
            client.send(reject(1));
            client.send(nack(2));
            client.close();
            assert_eq!(broker.connect().drain(kind), back_at_once, "{kind}");
        }
    });
}

#[test]
fn a_waiting_retry_lets_others_pass_and_keeps_its_time_and_count_over_a_restart() {
    with_each_stop(&[], |broker, stop| {
        let mut client = broker.connect();
        client.create("q", table!("x-delayed-retry-type": "all", "x-delayed-retry-min": 2000));
        client.put("q", persistent(), &["failing"]);
        let start = Instant::now();
        client.settle_next("q", reject);
        client.put("q", persistent(), &["next"]);
        client.close();
        broker.restart(stop);

        let mut client = broker.connect();
        let mut messages = [(); 2].map(|()| client.await_message("q"));
        assert!(start.elapsed().as_millis() >= 2000);
        messages.sort_by_key(|message| message.text());
        assert_eq!(messages[0].header("x-delivery-count").and_then(Value::as_integer), Some(1));
        assert_eq!(messages.map(|message| message.text()), ["failing", "next"]);
    });
}

#[test]
fn a_purge_takes_waiting_retries_too() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.create("q", table!("x-delayed-retry-type": "all", "x-delayed-retry-min": 1000));
        client.put("q", persistent(), &["old"]);
        client.settle_next("q", reject);
        assert_eq!(client.call(purge("q")).method(), QueuePurgeOk { message_count: 1 });
        client.put("q", persistent(), &["new"]);
        client.settle_next("q", reject);
        assert_eq!(client.await_message("q").text(), "new");
    });
}
