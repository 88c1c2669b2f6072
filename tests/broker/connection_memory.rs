//! What connections hold counts towards the memory limit, and only those that hold too much for too long pay for it.

use std::thread;

use wire::amqp091::Method::*;
use wire::amqp091::Properties;

use crate::harness::methods::*;
use crate::harness::{Broker, Client, TIMEOUT, assert_same, eventually, numbered, on_each_broker, receives};

const MIB: usize = 1 << 20;

/// A broker whose connections may hold 18 MiB together.
fn small_broker() -> Broker {
    Broker::start(1, &["--memory-limit", "64MiB"])
}

#[track_caller]
fn assert_served(client: &mut Client) {
    let bodies = [numbered(1, 100), numbered(1, MIB)].concat();
    client.store("orders", &bodies);
    assert_same(&client.drain("orders"), &bodies);
}

/// Sends the first half of a 2 MiB message on each of this many channels.
fn begin_messages(client: &mut Client, channels: u16) {
    for channel in 2..2 + channels {
        _ = client.on(channel).call(ChannelOpen {});
    }
    for channel in 2..2 + channels {
        client.on(channel).send(publish("", "orders"));
        client.send_header(2 * MIB, Properties::default());
        client.send_body(&[0; MIB]);
    }
    client.flush();
}

#[test]
fn a_client_that_begins_ever_more_messages_is_closed_and_told_why() {
    let broker = small_broker();
    let mut hoarder = broker.connect();
    let mut bystander = broker.connect();
    begin_messages(&mut hoarder, 60);
    receives!(hoarder, ConnectionClose { reply_code: 506, .. });
    assert_served(&mut bystander);
}

#[test]
fn of_clients_that_stall_in_mid_message_only_as_many_are_closed_as_it_takes() {
    let broker = small_broker();
    let mut bystander = broker.connect();
    let hoarders = [8, 8, 4].map(|channels| {
        let mut hoarder = broker.connect();
        begin_messages(&mut hoarder, channels);
        hoarder
    });
    assert_served(&mut bystander);
    let connections = || broker.api().get("connections").as_array().unwrap().len();
    eventually("one is closed", || connections() < 1 + hoarders.len());
    assert_served(&mut bystander);
    assert_eq!(connections(), hoarders.len());
}

#[test]
fn clients_that_never_read_their_returns_are_dropped() {
    let broker = small_broker();
    thread::scope(|scope| {
        for mut non_reader in (0..4).map(|_| broker.connect()) {
            scope.spawn(move || {
                for _ in 0..40 {
                    non_reader.send(mandatory(publish("", "nowhere")));
                    non_reader.send_content([0; MIB]);
                }
                _ = non_reader.try_flush(TIMEOUT / 5);
            });
        }
        eventually("one is dropped", || broker.log().contains("short of memory"));
        assert_served(&mut broker.connect());
    });
}

#[test]
fn publishers_whose_large_messages_exceed_the_budget_together_all_finish() {
    let broker = small_broker();
    broker.connect().call(declare("large"));
    thread::scope(|scope| {
        for mut client in (0..8).map(|_| broker.connect()) {
            scope.spawn(move || client.put("large", Properties::default(), &numbered(2, 8 * MIB)));
        }
    });
    assert_eq!(broker.connect().depth("large"), 16);
}

#[test]
fn a_transaction_of_many_steps_commits_whole_and_in_order() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        let bodies = numbered(3000, 20);
        client.store("done", &["earlier"]);
        client.call(durable(declare("orders")));
        client.call(TxSelect {});
        let (tag, _) = client.call(get("done")).delivery();
        client.send(ack(tag));
        for _ in 0..3000 {
            client.publish("", "nowhere", "dropped");
        }
        for body in bodies.iter() {
            client.publish_persistent("", "orders", body);
        }
        client.call(TxCommit {});
        client.close();

        let mut reader = broker.connect();
        assert_same(&reader.drain("orders"), &bodies);
        assert_eq!(reader.depth("done"), 0);
    });
}
