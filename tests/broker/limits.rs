//! What a client sees at each limit, and just below it.

use std::time::Instant;

use springhare::frontend::CHANNEL_MAX;
use springhare::limits::*;
use wire::amqp091::Method::*;
use wire::amqp091::Properties;
use wire::value::{TABLE_DEPTH, TableBuf, Value};

use crate::harness::methods::*;
use crate::harness::{on_each_broker, receives};

const LARGEST_BODY: usize = BODY_BYTES as usize;

#[test]
fn the_largest_body_passes_and_a_larger_one_is_refused_from_its_header() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        let body = vec![7; LARGEST_BODY];
        client.call(declare("q"));
        client.publish("", "q", &body);
        assert!(client.get("q").unwrap().body == body);
        for (channel, size) in [(2, LARGEST_BODY + 1), (3, usize::MAX)] {
            client.on(channel).call(ChannelOpen {});
            client.send(publish("", "q"));
            client.send_header(size, Properties::default());
            receives!(client, ChannelClose { reply_code: 406, .. });
        }
        assert_eq!(client.on(1).depth("q"), 0);
    });
}

#[test]
fn headers_may_nest_to_the_limit_and_no_deeper() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        let mut publish_nested = |depth| {
            let wrap = |inner: TableBuf, _| TableBuf::default().with("k", Value::Table(inner.as_table()));
            let headers = (1..depth).fold(TableBuf::default(), wrap);
            client.send(mandatory(publish("", "nowhere")));
            client.send_header(0, Properties { headers: Some(headers.as_table()), ..Properties::default() });
            client.receive()
        };
        assert!(matches!(publish_nested(TABLE_DEPTH).method(), BasicReturn { .. }));
        assert!(matches!(publish_nested(TABLE_DEPTH + 1).method(), ConnectionClose { reply_code: 501, .. }));
    });
}

#[test]
fn every_channel_that_was_offered_opens_and_no_more() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        for channel in 2..=CHANNEL_MAX {
            client.on(channel).send(ChannelOpen {});
        }
        for _ in 2..=CHANNEL_MAX {
            receives!(client, ChannelOpenOk {});
        }
        client.on(CHANNEL_MAX + 1).send(ChannelOpen {});
        receives!(client, ConnectionClose { reply_code: 530, .. });
    });
}

#[test]
fn unfinished_bodies_are_limited_per_connection() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        let nearly_all = vec![0; LARGEST_BODY - 1];
        for channel in (2..).take(UNFINISHED_BODY_BYTES / LARGEST_BODY + 1) {
            client.on(channel).call(ChannelOpen {});
            client.send(publish("", "nowhere"));
            client.send_header(LARGEST_BODY, Properties::default());
            client.send_body(&nearly_all);
        }
        receives!(client, ChannelClose { reply_code: 406, .. });
        client.on(1).call(declare("q"));
    });
}

#[test]
fn a_transaction_is_limited_and_a_rollback_frees_its_room() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        let body = vec![0; LARGEST_BODY];
        let fitting = TRANSACTION_BYTES / LARGEST_BODY - 1;
        client.call(declare("q"));
        client.call(TxSelect {});
        client.publish("", "q", &body);
        client.call(TxRollback {});
        for _ in 0..fitting {
            client.publish("", "q", &body);
            assert_eq!(client.depth("q"), 0);
        }
        for _ in 0..2 {
            client.publish("", "q", &body);
        }
        receives!(client, ChannelClose { reply_code: 406, .. });
        assert_eq!(broker.connect().depth("q"), 0);
    });
}

#[test]
fn more_than_can_be_set_aside_may_follow_a_method_that_waits() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        let body = [0; 1024];
        let count = 3 * DEFERRED_INPUT_BYTES / body.len();
        for queue in ["a", "b", "c", "d"] {
            client.send(nowait(declare(queue)));
            for _ in 0..count {
                client.publish("", queue, body);
            }
        }
        assert_eq!(["a", "b", "c", "d"].map(|queue| client.depth(queue) as usize), [count; 4]);
    });
}

#[test]
fn peers_that_stall_while_opening_or_closing_are_dropped_and_an_idle_one_is_not() {
    on_each_broker(|broker| {
        let start = Instant::now();
        let mut idle = broker.connect();
        let mut closing = broker.connect();
        let [mut silent, mut started, mut logged_in] = [broker.dial(), broker.dial(), broker.dial()];
        started.start();
        logged_in.start();
        logged_in.log_in();
        closing.send(ChannelOpen {});
        receives!(closing, ConnectionClose { .. });
        let mut closed = broker.connect();
        closed.on(0).call(CLOSE_CONNECTION);

        assert!(silent.is_dropped());
        assert!(start.elapsed().as_millis() > u128::from(HANDSHAKE_MILLIS / 2));
        assert!(started.is_dropped() && logged_in.is_dropped() && closing.is_dropped() && closed.is_dropped());
        idle.call(declare("q"));
    });
}
