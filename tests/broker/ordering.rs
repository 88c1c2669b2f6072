//! What a reply promises about all that came before it, whichever shards were involved.

use std::collections::BTreeSet;

use wire::amqp091::Method::*;
use wire::value::{TableBuf, Value};

use crate::harness::methods::*;
use crate::harness::{Client, on_each_broker, receives};

/// Reads one confirm, and returns the publishes that it settles.
fn next_confirmed(client: &mut Client, open: &mut BTreeSet<u64>) -> Vec<u64> {
    let reply = client.receive();
    let BasicAck { delivery_tag, multiple } = reply.method() else { panic!("expected an ack: {:?}", reply.method()) };
    assert!(open.contains(&delivery_tag), "publish {delivery_tag} is not awaiting a confirm");
    open.extract_if(if multiple { 0 } else { delivery_tag }..=delivery_tag, |_| true).collect()
}

#[test]
fn methods_take_effect_in_the_order_sent_without_anybody_waiting() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        let queues = ["a", "b", "c", "d"];
        for queue in queues {
            client.send(nowait(declare(queue)));
            client.publish("", queue, "purged");
            client.send(QueuePurge { queue, nowait: true });
            client.publish("amq.direct", queue, "not bound yet");
            client.send(nowait(bind(queue, "amq.direct", queue)));
            client.publish("amq.direct", queue, "through the binding");
            client.publish("", queue, "by name");
            client.send(unbind(queue, "amq.direct", queue));
            client.publish("amq.direct", queue, "no longer bound");
        }
        for _ in queues.iter() {
            receives!(client, QueueUnbindOk {});
        }
        for queue in queues {
            assert_eq!(client.drain(queue), ["through the binding", "by name"]);
        }
    });
}

#[test]
fn replies_come_in_the_order_of_their_requests() {
    on_each_broker(|broker| {
        let queues = broker.four_queues();
        let mut client = broker.connect();
        for queue in queues {
            client.publish("", queue, queue);
            client.send(get(queue));
            client.send(global_prefetch(5));
            client.send(get(queue));
        }
        for queue in queues {
            assert_eq!(client.receive().text(), queue);
            receives!(client, BasicQosOk {});
            receives!(client, BasicGetEmpty {});
        }
    });
}

#[test]
fn every_queue_keeps_the_order_of_every_publisher() {
    on_each_broker(|broker| {
        let queues = broker.four_queues();
        let mut publishers = broker.four_clients();
        let mut consumers = queues.map(|queue| {
            let mut consumer = broker.connect();
            consumer.call(bind(queue, "amq.fanout", ""));
            consumer.call(no_ack(consume(queue)));
            consumer
        });
        for number in 0..250 {
            for (publisher, who) in publishers.iter_mut().zip(0..) {
                publisher.publish("amq.fanout", "", [who, number]);
                publisher.flush();
            }
        }
        for consumer in &mut consumers {
            let mut received = [const { Vec::new() }; 4];
            for _ in 0..4 * 250 {
                let body = consumer.receive().0.body;
                received[usize::from(body[0])].push(body[1]);
            }
            for numbers in received {
                assert_eq!(numbers, Vec::from_iter(0..250));
            }
        }
    });
}

#[test]
fn consume_ok_precedes_the_first_delivery() {
    on_each_broker(|broker| {
        let queues = broker.four_queues();
        let mut client = broker.connect();
        for queue in queues {
            client.fill(queue, 1);
            client.send(consume(queue));
            receives!(client, BasicConsumeOk { .. });
            receives!(client, BasicDeliver { .. });
        }
    });
}

#[test]
fn earlier_acks_and_requeues_are_applied_before_cancel_ok_and_close_ok() {
    on_each_broker(|broker| {
        let queues = broker.four_queues();
        let mut observer = broker.connect();
        for queue in queues {
            observer.fill(queue, 3);
            let mut client = broker.connect();
            client.call(BasicQos { prefetch_size: 0, prefetch_count: 3, global: false });
            client.call(consume(queue));
            for _ in 0..3 {
                receives!(client, BasicDeliver { .. });
            }
            client.send(ack(1));
            client.call(cancel(queue));
            assert_eq!(observer.depth(queue), 0);

            client.send(BasicReject { delivery_tag: 3, requeue: true });
            client.call(CLOSE_CHANNEL);
            assert_eq!(observer.drain(queue), ["1", "2"]);
        }
    });
}

#[test]
fn deliveries_that_find_their_consumer_gone_return_to_their_place_unflagged() {
    on_each_broker(|broker| {
        let queues = broker.four_queues();
        let mut observer = broker.connect();
        let mut client = broker.connect();
        for (queue, is_closing) in [false, true].into_iter().flat_map(|closing| queues.map(|queue| (queue, closing))) {
            observer.fill(queue, 300);
            client.send(nowait(no_ack(consume(queue))));
            client.send(if is_closing { CLOSE_CHANNEL } else { cancel(queue) });
            let mut messages = Vec::from_iter(
                std::iter::repeat_with(|| client.receive())
                    .take_while(|reply| matches!(reply.method(), BasicDeliver { .. })),
            );
            messages.extend(std::iter::from_fn(|| observer.get(queue)));

            let seen = Vec::from_iter(messages.iter().map(|message| (message.text(), message.delivery().1)));
            assert_eq!(
                seen,
                Vec::from_iter((0..300).map(|number| (number.to_string(), false))),
                "closing: {is_closing}"
            );
            if is_closing {
                client.call(ChannelOpen {});
            }
        }
    });
}

#[test]
fn a_confirm_covers_only_publishes_that_their_queues_have_taken() {
    on_each_broker(|broker| {
        let queues = broker.four_queues();
        let mut publisher = broker.connect();
        let mut observer = broker.connect();
        publisher.call(CONFIRM);
        let mut open = BTreeSet::from_iter(1..=2000);
        let mut confirmed = [0; 4];
        for tag in open.iter() {
            publisher.publish("", queues[*tag as usize % 4], "m");
        }
        while !open.is_empty() {
            for tag in next_confirmed(&mut publisher, &mut open) {
                confirmed[tag as usize % 4] += 1;
            }
            for (queue, count) in queues.iter().zip(confirmed) {
                assert!(observer.depth(queue) >= count);
            }
        }
        assert_eq!(queues.map(|queue| publisher.depth(queue)), [500; 4]);
    });
}

#[test]
fn publishes_are_confirmed_even_if_their_queues_are_deleted_meanwhile() {
    on_each_broker(|broker| {
        let queues = broker.four_queues();
        let mut publisher = broker.connect();
        let mut deleter = broker.connect();
        for queue in queues.iter() {
            _ = publisher.call(bind(queue, "amq.fanout", ""));
        }
        publisher.call(CONFIRM);
        for queue in queues {
            for _ in 0..1000 {
                publisher.publish("amq.fanout", "", "m");
            }
            publisher.flush();
            deleter.call(delete(queue));
        }
        let mut open = BTreeSet::from_iter(1..=4000);
        while !open.is_empty() {
            next_confirmed(&mut publisher, &mut open);
        }
    });
}

#[test]
fn commit_ok_follows_the_publishes_and_requeues_of_its_transaction() {
    on_each_broker(|broker| {
        let queues = broker.four_queues();
        let mut client = broker.connect();
        let mut observer = broker.connect();
        client.call(TxSelect {});
        for queue in queues.iter() {
            for _ in 0..100 {
                client.publish("", queue, "m");
            }
        }
        client.call(TxCommit {});
        assert_eq!(queues.map(|queue| observer.depth(queue)), [100; 4]);

        for queue in queues.iter().chain(&queues) {
            _ = client.call(get(queue));
        }
        client.send(multiple(ack(4)));
        client.send(BasicNack { delivery_tag: 8, multiple: true, requeue: true });
        client.call(TxCommit {});
        assert_eq!(queues.map(|queue| observer.depth(queue)), [99; 4]);
        client.close();
        assert_eq!(queues.map(|queue| observer.depth(queue)), [99; 4]);
    });
}

#[test]
fn the_next_single_active_consumer_starts_with_what_the_last_one_held() {
    on_each_broker(|broker| {
        let [mut first, mut second, ..] = broker.four_clients();
        let arguments = TableBuf::default().with("x-single-active-consumer", Value::Bool(true));
        first.call(declare_with("q", &arguments));
        first.call(BasicQos { prefetch_size: 0, prefetch_count: 2, global: false });
        first.call(consume("q"));
        second.call(consume("q"));
        for body in ["a", "b", "c"].iter() {
            first.publish("", "q", body);
        }
        assert_eq!([first.receive().text(), first.receive().text()], ["a", "b"]);
        first.hang_up();
        assert_eq!([(); 3].map(|()| second.receive().text()), ["a", "b", "c"]);
    });
}
