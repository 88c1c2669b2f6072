//! Channels that leave a delivery unacked for too long.

use std::time::{Duration, Instant};

use wire::amqp091::Method::*;

use crate::harness::methods::*;
use crate::harness::{Client, on_each_broker, on_each_broker_with, receives, sleep_millis, table};

#[track_caller]
fn times_out_after(client: &mut Client, millis: u64) {
    let (code, text) = client.await_channel_close();
    let start = "PRECONDITION_FAILED - delivery acknowledgement on channel 1 timed out.";
    assert!(code == 406 && text.starts_with(&format!("{start} Timeout value used: {millis} ms.")), "{code} {text}");
}

#[test]
fn a_late_ack_closes_the_channel_and_the_message_comes_again() {
    on_each_broker_with(&["--consumer-timeout", "300"], |broker| {
        let [_, queue, ..] = broker.four_queues();
        let mut client = broker.connect();
        client.fill(queue, 1);
        let start = Instant::now();
        client.call(consume(queue));
        assert_eq!(client.receive().delivery(), (1, false));
        times_out_after(&mut client, 300);
        assert!(start.elapsed() >= Duration::from_millis(300));

        assert_eq!(client.call(get(queue)).delivery(), (1, true));
        times_out_after(&mut client, 300);
        assert_eq!(client.drain(queue), ["0"]);
    });
}

#[test]
fn the_consumers_timeout_goes_before_the_queues_and_that_before_the_brokers() {
    on_each_broker_with(&["--consumer-timeout", "10"], |broker| {
        let mut client = broker.connect();
        client.call(declare_with("q", &table!("x-consumer-timeout": 100)));
        client.fill("q", 1);
        for (arguments, millis) in [(table!(), 100), (table!("x-consumer-timeout": 200), 200)] {
            client.call(with_arguments(consume("q"), &arguments));
            receives!(client, BasicDeliver { .. });
            times_out_after(&mut client, millis);
        }
    });
}

#[test]
fn only_the_overdue_channel_is_closed() {
    on_each_broker(|broker| {
        let [acked, unlimited, automatic, late] = broker.four_queues();
        let mut client = broker.connect();
        let short = table!("x-consumer-timeout": 1000);
        for queue in [acked, unlimited, automatic, late] {
            client.fill(queue, 1);
        }
        client.on(2).call(ChannelOpen {});
        for method in [
            with_arguments(consume(unlimited), &table!("x-consumer-timeout": 0)),
            with_arguments(no_ack(consume(automatic)), &short),
            with_arguments(consume(acked), &short),
        ] {
            client.call(method);
            receives!(client, BasicDeliver { .. });
        }
        client.send(ack(3));
        client.on(1).call(with_arguments(consume(late), &short));
        receives!(client, BasicDeliver { .. });
        times_out_after(&mut client, 1000);
        assert_eq!([acked, unlimited, automatic, late].map(|queue| client.on(2).depth(queue)), [0, 0, 0, 1]);
    });
}

#[test]
fn an_ack_that_is_rolled_back_does_not_count() {
    on_each_broker_with(&["--consumer-timeout", "1000"], |broker| {
        let mut client = broker.connect();
        client.call(declare("q"));
        client.fill("q", 1);
        client.call(TxSelect {});
        client.call(get("q"));
        client.send(ack(1));
        client.flush();
        sleep_millis(1400);
        client.call(TxRollback {});
        times_out_after(&mut client, 1000);
    });
}

#[test]
fn a_timeout_that_is_no_duration_is_refused() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.call(declare("q"));
        for bad in [table!("x-consumer-timeout": -1), table!("x-consumer-timeout": "soon")] {
            for method in [declare("other"), consume("q")] {
                client.send(with_arguments(method, &bad));
                let (code, text) = client.await_channel_close();
                assert!(code == 406 && text.contains("x-consumer-timeout") && text.contains("at least 0"), "{text}");
            }
        }
    });
}
