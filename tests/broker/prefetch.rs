//! One prefetch window for a channel whose queues live on different shards.

use wire::amqp091::Method::*;

use crate::harness::methods::*;
use crate::harness::{Client, eventually, on_each_broker, receives};

/// Subscribes without waiting, so that all which arrives afterwards is a delivery.
fn subscribe(client: &mut Client, queues: [&str; 4]) {
    for queue in queues {
        client.send(nowait(consume(queue)));
    }
    client.flush();
}

#[test]
fn idle_queues_do_not_hold_a_window_of_one_that_a_busy_queue_needs() {
    on_each_broker(|broker| {
        let queues = broker.four_queues();
        let mut publisher = broker.connect();
        let mut consumer = broker.connect();
        consumer.call(global_prefetch(1));
        subscribe(&mut consumer, queues);
        for busy in queues {
            for number in 0..50 {
                publisher.publish("", busy, number.to_string());
            }
            publisher.flush();
            for number in 0..50 {
                let message = consumer.receive();
                assert_eq!(message.text(), number.to_string());
                eventually("just one message is out", || publisher.depth(busy) == 49 - number);
                consumer.send(ack(message.delivery().0));
            }
        }
    });
}

#[test]
fn four_busy_queues_fill_the_window_and_never_exceed_it() {
    on_each_broker(|broker| {
        let queues = broker.four_queues();
        let mut observer = broker.connect();
        let mut consumer = broker.connect();
        for queue in queues.iter() {
            observer.fill(queue, 30);
        }
        consumer.call(global_prefetch(6));
        subscribe(&mut consumer, queues);
        for delivered in (6..=120).step_by(6) {
            for _ in 0..6 {
                receives!(consumer, BasicDeliver { .. });
            }
            // A seventh delivery would arrive ahead of these answers.
            assert_eq!(queues.map(|queue| consumer.depth(queue)).iter().sum::<u32>(), 120 - delivered);
            consumer.send(multiple(ack(delivered.into())));
        }
    });
}

#[test]
fn a_busy_queue_does_not_starve_the_others_of_the_window() {
    on_each_broker(|broker| {
        let queues = broker.four_queues();
        let mut publisher = broker.connect();
        let mut consumer = broker.connect();
        publisher.fill(queues[0], 5000);
        consumer.call(global_prefetch(1));
        subscribe(&mut consumer, queues);
        for queue in queues[1..].iter() {
            publisher.publish("", queue, "rare");
        }
        publisher.flush();
        let mut rare = 0;
        while rare < 3 {
            let message = consumer.receive();
            rare += u32::from(message.text() == "rare");
            consumer.send(ack(message.delivery().0));
        }
        assert!(publisher.depth(queues[0]) > 0);
    });
}

#[test]
fn a_deleted_queue_does_not_take_the_window_with_it() {
    on_each_broker(|broker| {
        let queues = broker.four_queues();
        let mut other = broker.connect();
        let mut consumer = broker.connect();
        consumer.call(global_prefetch(1));
        for queue in queues.iter() {
            _ = consumer.call(consume(queue));
        }
        for queue in queues {
            other.publish("", queue, queue);
            other.publish("", queue, "waits for the window");
            other.flush();
            let message = consumer.receive();
            assert_eq!(message.text(), queue);
            other.call(delete(queue));
            consumer.send(ack(message.delivery().0));
        }
    });
}
