//! Spreading one flow over several queues, with each key kept to one of them.

use wire::amqp091::Method::ExchangeDelete;
use wire::amqp091::Properties;
use wire::value::TableBuf;

use crate::harness::methods::*;
use crate::harness::{Client, Stop, on_each_broker, table};

const QUEUES: [&str; 3] = ["a", "b", "c"];

fn set_up(client: &mut Client, arguments: &TableBuf, weights: [&str; 3]) {
    client.call(with_arguments(durable(declare_exchange("spread", "x-consistent-hash")), arguments));
    for (queue, weight) in QUEUES.into_iter().zip(weights) {
        client.call(durable(declare(queue)));
        client.call(bind(queue, "spread", weight));
    }
}

/// Which of 400 keys each queue gets.
fn shares(client: &mut Client, publish: impl Fn(&mut Client, &str)) -> [Vec<String>; 3] {
    client.confirmed(400, |client, number| publish(client, &number.to_string()));
    let shares = QUEUES.map(|queue| client.drain(queue));
    assert_eq!(shares.concat().len(), 400);
    shares
}

fn by_routing_key(client: &mut Client, key: &str) {
    client.publish("spread", key, key);
}

#[test]
fn keys_are_shared_by_weight_and_stay_put_over_a_restart_with_other_shards() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        set_up(&mut client, &table!(), ["1", "1", "2"]);
        let before = shares(&mut client, by_routing_key);
        for (share, fair) in before.iter().zip([100, 100, 200]) {
            assert!(share.len().abs_diff(fair) < 30, "{} keys in place of {fair}", share.len());
        }
        broker.stop(Stop::Kill);
        broker.start_again(3);
        assert_eq!(shares(&mut broker.connect(), by_routing_key), before);
    });
}

#[test]
fn a_header_or_a_property_can_take_the_place_of_the_routing_key() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        set_up(&mut client, &table!(), ["1"; 3]);
        let expected = shares(&mut client, by_routing_key);
        for (arguments, place) in [
            (table!("hash-header": "customer"), 0),
            (table!("hash-property": "message_id"), 1),
            (table!("hash-property": "correlation_id"), 2),
        ] {
            client.call(ExchangeDelete { exchange: "spread", if_unused: false, nowait: false });
            set_up(&mut client, &arguments, ["1"; 3]);
            let found = shares(&mut client, |client, key| {
                let values = [0, 1, 2].map(|at| if at == place { key } else { "same" });
                let headers = table!("customer": values[0]);
                let properties = Properties {
                    headers: Some(headers.as_table()),
                    message_id: Some(values[1].as_bytes()),
                    correlation_id: Some(values[2].as_bytes()),
                    ..Properties::default()
                };
                client.publish_with("spread", "same", properties, key);
            });
            assert_eq!(found, expected);
        }
    });
}

#[test]
fn messages_without_the_header_all_go_to_one_queue() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        set_up(&mut client, &table!("hash-header": "customer"), ["1"; 3]);
        assert!(shares(&mut client, by_routing_key).iter().any(|share| share.len() == 400));
    });
}

#[test]
fn a_bad_weight_or_argument_is_refused() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        set_up(&mut client, &table!(), ["1"; 3]);
        for weight in ["", "0", "-1", "1.5", "heavy"] {
            assert_eq!(client.refusal(bind("a", "spread", weight)), 406, "{weight}");
        }
        for bad in [
            table!("hash-header": 1),
            table!("hash-property": "app_id"),
            table!("hash-header": "customer", "hash-property": "message_id"),
        ] {
            assert_eq!(client.refusal(with_arguments(declare_exchange("other", "x-consistent-hash"), &bad)), 406);
        }
    });
}
